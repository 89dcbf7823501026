"""All that a checkpoint's results depend on besides its input, in parts that a user can name."""

from __future__ import annotations

import builtins
import os
import re
import sys
import types
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from inspect import get_annotations
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, cast, get_type_hints

from headrace._core.plan import records as r
from headrace._core.plan.build import Planned
from headrace._core.plan.walk import walk
from headrace._observing.watch import Observed
from headrace._resuming import bytecode, libraries
from headrace._resuming.keys import SCALARS, CanonicalRepr, NoKey
from headrace._resuming.records import Checkpoint

# These decide whether and when a result comes, and not what it is. No fallback's answer is kept.
_NO_CHANGE = r.Retry | r.Timeout | r.Limited | r.OnLoop | Observed | r.Recover
_IGNORED_FIELDS = frozenset(
    {"parts", "label", "name", "fn", "key", "package", "is_load", "trust"}
    | {"workers", "rate", "executor", "chunk_size", "fail_fast", "window"}
    | {"calls_nothing", "reads_ahead"}
)
# Part of the journal's format: the digests in journals were made with these.
_OF_EVERY_CALL = {"is_sink": False, "place": None, "replaces": False}
_DECLARATIONS = ("_fields", "_member_map_", "__pydantic_fields__", "model_fields", "model_config")
# attrs writes a number into `__hash__` that differs in every process.
_BOOKKEEPING = ("_abc_impl", "__hash__", "__annotate__", "__annotate_func__")
_METHODS = (FunctionType, staticmethod, classmethod, property)
_PLAIN_BASES = ("builtins", "abc", "typing", "enum")
_PICKING = frozenset({"getattr", "vars", "__dict__"})
_IN_TEMPLATE = re.compile(r"\{[\w ]*\.([\w.]+)")  # As in "{document.title}".

#: In the label of a part, it comes before the digest of each key that leads to it.
ASIDE = "\t"
# Each entry of a small dict or an object is a part, which tells a counter from the prompt by it.
_MOST_ENTRIES, _MOST_LEVELS = 50, 3
_LONG = 2**16
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)  # From Python 3.15.


class Fingerprint(CanonicalRepr):
    """`parts` maps words such as "the global PROMPT" to digests.

    `outside` lists what only `version=` can speak for, and `opaque` the objects that cannot be
    compared, and need `trust=`.

    Of a class's methods and a module's attributes, only those that some reached code names are
    followed, so that mending another is no change.
    With `shallow`, no global or attribute is followed.
    """

    def __init__(
        self, plan: Checkpoint, digest: Callable[[str], str], *, shallow: bool = False
    ) -> None:
        super().__init__()
        self.parts: dict[str, str] = {}
        self.outside: dict[str, None] = {}
        self.opaque: dict[str, None] = {}
        self._trust = libraries.Trusted(
            each for point in walk(plan) if isinstance(point, Checkpoint) for each in point.trust
        )
        self._is_in_library_object = self._is_in_annotation = False
        self._texts: set[str] = set()  # The parts that are a str.
        self._name_of: dict[str, str] = {}  # For the parts that are a global or an attribute.
        self._assigned: set[str] = set()
        self._handed_on: set[str] = set()
        self._objects: list[tuple[object, str]] = []  # Whose method is a step, and its `self`.
        self._digest, self._package, self._shallow = digest, plan.package, shallow
        self._within = "its steps"
        self._labels = Counter[str]()
        self._seen: dict[int, tuple[str, object]] = {}  # Holds each, so that no id is used again.
        self._pending: list[tuple[str, Any]] = []
        self._names: set[str] = set()
        self._owners: list[Any] = []  # What has attributes that count only if they are named.
        self._followed: set[tuple[int, str]] = set()
        self._keys: dict[str, Any] = {}
        self._may_split = True
        self.parts["its version="] = digest(CanonicalRepr().of(plan.version))
        self._add("its steps", plan.parts[0])
        self._settle()

    def extend(self, met: Iterable[object]) -> None:
        """Take in the classes of an input."""
        for each in met:
            if self._is_own(each.__module__):
                self._any(each)
        self._settle()

    def is_setting(self, label: str) -> bool:
        """Whether this is a text that only other code assigns, and so no state of the step's."""
        return label in self._texts and self._name_of.get(label) not in self._assigned

    def shown(self, label: str) -> str:
        """A part's label for a message. A key may be a secret, and shows only if code names it."""
        words, *asides = label.split(ASIDE)
        names = [self._keys[each] for each in asides if self._keys.get(each) in self._names]
        return f"{words} ({'.'.join(names)})" if names else words

    def _label(self, words: str) -> str:
        self._labels[words] += 1
        return words if (count := self._labels[words]) == 1 else f"{words} ({count})"

    def _add(self, words: str, value: object) -> str:
        self._pending.append((label := self._label(words), value))
        return label

    def _settle(self) -> None:
        while self._pending or self._follow_attributes():
            self._within, value = self._pending.pop(0)
            try:
                self._is_in_annotation = type(value) is _Annotations
                self._may_split = not self._is_in_annotation
                spelled = self.of(dict(value) if self._is_in_annotation else value)
            except Exception:  # It may be a proxy, or another thread may be changing it.
                spelled = self._refuse("a value that cannot be read through")
            self.parts[self._within] = self._digest(spelled)
            self._names.update(".".join(_IN_TEMPLATE.findall(spelled)).split("."))
            if isinstance(value, str):
                self._texts.add(self._within)

    def _any(self, value: Any) -> str:
        if type(value) is _LAZY_IMPORT:
            value = value.resolve()
        if self._trust and type(value) not in SCALARS and self._trust.covers(value):
            return self._trusted(value)
        if type(value) is bytes and len(value) > _LONG:  # Such as the content of an array.
            return blake2b(value).hexdigest()
        if not (self._may_split and type(value) in (dict, tuple, list, set, frozenset)):
            return super()._any(value)
        is_small = len(value) <= _MOST_ENTRIES and self._within.count(ASIDE) < _MOST_LEVELS
        if is_small and type(value) is dict and SCALARS.issuperset(map(type, value)):
            for key, entry in value.copy().items():
                self._keys[aside := self._digest(ascii(key))[:8]] = key
                self._add(f"{self._within}{ASIDE}{aside}", entry)
            return self._call("keys", value)
        self._may_split = is_small and type(value) is tuple
        try:
            return super()._any(value)
        finally:
            self._may_split = True

    def _flag(self, what: str) -> str:
        if not self._is_in_annotation:
            self.outside[f"{what} (in {self.shown(self._within)})"] = None
        return f"?{what}"

    def _refuse(self, what: str) -> str:
        if not self._is_in_annotation:
            self.opaque[f"{what} (in {self.shown(self._within)})"] = None
        return f"?{what}"

    def _trusted(self, value: Any) -> str:
        """Describe a trusted object: the user's code in it, but not its state."""
        if isinstance(value, type):
            return self._flag(f"the class {value.__qualname__}")
        spelled = self._flag(_described(type(value)))
        if self._is_own(type(value).__module__):
            spelled += self._object(type(value))
        state = getattr(value, "__dict__", {}) if callable(value) else {}
        functions = [each for each in state.values() if isinstance(each, FunctionType)]
        return spelled + self._any([state.get("__wrapped__"), *functions])

    def _is_own(self, module: object) -> bool:
        top = str(module).partition(".")[0]
        return (top == self._package != "headrace") or not libraries.is_library(str(module))

    def _library(self, module: object, name: str | None = None) -> str:
        if str(module).startswith("headrace._") and not str(module).startswith("headrace._values"):
            module = "headrace"  # So that moving a private module is no change.
        written = f"{module}.{name}" if name else str(module)
        if not libraries.is_self_contained(str(module)) or name in libraries.OUTWARD_FUNCTIONS:
            self._flag(name if name and hasattr(builtins, name) else written)
        return f"<{written}>"

    def _object(self, value: Any) -> str:
        if isinstance(value, Planned | r.Plan):
            return self._plan(value._plan if isinstance(value, Planned) else value)
        if libraries.is_inert(type(value)):
            return "<inert>"
        if (
            self._is_in_annotation
            and isinstance(value, type)
            and not self._is_own(value.__module__)
        ):
            return f"<{value.__module__}.{value.__qualname__}>"  # There it is only a name.
        if id(value) not in self._seen:
            self._seen[id(value)] = "<itself>", value
            if isinstance(value, FunctionType | type | ModuleType):
                self._seen[id(value)] = self._definition(value), value
            else:
                self._seen[id(value)] = self._digest(self._instance(value)), value
        return self._seen[id(value)][0]

    def _plan(self, plan: r.Plan) -> str:
        while isinstance(plan, _NO_CHANGE):
            plan = plan.parts[0]
        inside = ",".join(map(self._plan, plan.members()))
        if isinstance(plan, r.Chain):
            return inside
        if plan.kind == "source":
            self._flag(f"the source {plan.title()}")
        elif isinstance(plan, r.Call) and isinstance(plan.fn, FunctionType):
            inside += self._any(plan.fn)
        elif isinstance(plan, r.Call) and self._is_plain_method(method := cast(Any, plan.fn)):
            self._objects.append((method.__self__, method.__code__.co_varnames[0]))
            inside += self._any(method.__func__)
        elif isinstance(plan, r.Call):
            inside += self._add(f"the configuration of {plan.name}", plan.fn)
        fields = {name: v for name, v in plan._values().items() if name not in _IGNORED_FIELDS}
        if type(plan) is r.Call:
            fields |= _OF_EVERY_CALL
        return f"{plan.kind}[{inside}]{self._any(fields)}"

    def _is_plain_method(self, fn: object) -> bool:
        """Whether all that can use its object is the user's code, and all its state in a dict."""
        if (
            self._shallow
            or not isinstance(fn, MethodType)
            or not isinstance(fn.__func__, FunctionType)
        ):
            return False
        bases = type(fn.__self__).__mro__[:-1]
        is_plain = (self._is_own(b.__module__) and "__slots__" not in vars(b) for b in bases)
        return fn.__func__.__code__.co_argcount > 0 and all(is_plain)

    def _instance(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, MethodType):
            return self._call("method", (value.__func__, value.__self__))
        if isinstance(value, property):
            return self._call("property", (value.fget, value.fset))
        if isinstance(value, cached_property):
            return self._any(value.func)
        if isinstance(value, BuiltinFunctionType) and value.__module__:
            return self._library(value.__module__, value.__name__)
        if kind.__module__ in ("builtins", "functools") and hasattr(value, "__wrapped__"):
            return self._any(value.__wrapped__)  # A static method, a class method or a cache.
        if isinstance(value, Mapping) and kind.__module__ == "builtins":
            return self._any(dict(value))
        if (kind.__module__, kind.__name__) == ("argparse", "Namespace"):
            self._owners.append(value)
            return self._any(vars(value)) if self._shallow else "<arguments>"
        if isinstance(value, GetSetDescriptorType | MemberDescriptorType):
            return f"<attribute {value.__name__}>"
        if value is os.environ:
            return self._flag("the environment")
        return self._by_value(value)

    def _by_value(self, value: Any) -> str:
        """Describe a library's object by its value. If any part has none, the whole is reported."""
        kind, was_inside = type(value), self._is_in_library_object
        if not (self._is_own(kind.__module__) or libraries.is_self_contained(kind.__module__)):
            self._flag(_described(kind))
            self._is_in_library_object = True
        may_split, self._may_split = (
            self._may_split,
            self._may_split and not self._is_in_library_object,
        )
        try:
            if isinstance(value, Mapping) and kind.__module__ == "configparser":
                return self._any(dict(value))
            return super()._object(value)
        except (NoKey, RecursionError):
            if was_inside:
                del self._seen[id(value)]
                raise
            return self._refuse(_described(kind))
        finally:
            self._is_in_library_object, self._may_split = was_inside, may_split

    def _definition(self, value: FunctionType | type | ModuleType) -> str:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            self._owners.append(value)
            return "<module>" if self._is_own(value.__name__) else self._library(value.__name__)
        if not self._is_own(value.__module__):
            return self._library(value.__module__, value.__qualname__)
        self._owners.append(value)
        outline = value.__module__, value.__bases__, self._implied(value)
        return self._add(f"the class {value.__qualname__}", outline)

    def _implied(self, kind: type) -> list[str]:
        """The attributes that are used although no code names them."""
        # A library's base class may call any method, as a visitor's does.
        hooks = _hooks_of_pydantic(kind)
        known = (*_PLAIN_BASES, "pydantic.main") if hooks else _PLAIN_BASES
        is_driven = not all(
            self._is_own(base.__module__) or base.__module__ in known for base in kind.__mro__
        )
        return sorted(
            name
            for name, value in vars(kind).items()
            if name in _DECLARATIONS
            or name in hooks
            or (isinstance(value, _METHODS) and (is_driven or name.startswith("__")))
            if name not in _BOOKKEEPING
        )

    def _function(self, fn: FunctionType) -> str:
        module = fn.__globals__.get("__name__")  # A decorator copies `__module__`.
        cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
        closure = {key: _content(cell) for key, cell in cells.items()}
        if not self._is_own(module):
            spelled = self._library(module, fn.__code__.co_name)
            # What a library's function has closed over is as much its state as an object's is.
            spelled += self._any(list(closure.values()))
            functions = [each for each in closure.values() if isinstance(each, FunctionType)]
            return spelled + self._any([getattr(fn, "__wrapped__", None), *functions])
        name = fn.__qualname__.removesuffix(".__wrapped__").rpartition("<locals>.")[2]
        if fn.__qualname__.startswith("__create_fn__"):  # Every dataclass has one of this name.
            name = self._within
        code = bytecode.read(fn.__code__)
        self.parts["the version of Python"] = self._digest(str(sys.implementation.cache_tag))
        self._names.update(code.attributes, _PICKING.intersection(code.globals))
        self._assigned.update(code.assigned)
        self._handed_on.update(code.handed_on)
        self._owners.append(fn)
        within, label = self._within, self._label(f"the code of {name}")
        self._pending.append((label, (code.shape, self._imported(code, fn, label))))
        self._within = label
        for method in sorted(libraries.OUTWARD_METHODS.intersection(code.methods)):
            self._flag(f".{method}()")
        for key in code.globals:
            if key not in fn.__globals__ and key in libraries.OUTWARD_FUNCTIONS:
                self._flag(key)
            self._follow_global(fn.__globals__, key)
        self._within = within
        self._add(f"a default of {name}", (fn.__defaults__, fn.__kwdefaults__))
        for key, value in closure.items():
            self._add(f"{key}, in the closure of {name}", value)
        self._add(f"an attribute of {name}", vars(fn))
        return label

    def _imported(self, code: bytecode.Reading, fn: FunctionType, label: str) -> list[object]:
        found: list[object] = []
        for module, names, level in code.imports:
            if level or self._is_own(module) or libraries.is_self_contained(module):
                with suppress(Exception):  # The step will meet the same error.
                    found.append(__import__(module, fn.__globals__, None, names or (), level))
            else:
                self.outside[f"{module} (in {label})"] = None
        return found

    def _follow_global(self, namespace: Mapping[str, Any], name: str) -> None:
        self._follow(namespace, name, f"the global {name}", namespace.get(name))

    def _follow(self, owner: object, name: str, words: str, value: object) -> None:
        if not self._shallow and (id(owner), name) not in self._followed:
            self._followed.add((id(owner), name))
            self._name_of[self._add(words, value)] = name

    def _follow_attributes(self) -> bool:
        """Queue the attributes that reached code names. Gives whether any were new."""
        for owner, variable in self._objects:
            self._follow_object(owner, variable)
        for owner in () if self._shallow else self._owners:
            if isinstance(owner, type):
                self._follow_class(owner)
            elif isinstance(owner, ModuleType):
                self._follow_module(owner)
            elif not isinstance(owner, FunctionType):
                if self._names & _PICKING:
                    self._follow(owner, "__dict__", "the arguments", vars(owner))
                for name in sorted(self._names & vars(owner).keys()):
                    self._follow(owner, name, f"the argument {name}", vars(owner)[name])
            elif self._names & {"__doc__", "getdoc"}:
                self._follow(owner, "__doc__", f"the docstring of {owner.__name__}", owner.__doc__)
        return bool(self._pending)

    def _follow_module(self, module: ModuleType) -> None:
        self._within, named = f"the module {module.__name__}", self._names & vars(module).keys()
        if not self._is_own(module.__name__):
            for name in sorted(named & libraries.OUTWARD_ATTRIBUTES):
                self._flag(f"{module.__name__}.{name}")
            return
        if self._names & _PICKING or not named:
            self._flag("whichever attributes are picked as it runs")
        for name in sorted(named):
            self._follow_global(vars(module), name)

    def _follow_object(self, owner: object, variable: str) -> None:
        """A job's object also holds its other steps' settings, and things like its start time."""
        kind, state = type(owner), vars(owner)
        if self._handed_on & {"self", variable} or self._names & {*_PICKING, "__class__"}:
            self._follow(owner, "", f"the {kind.__name__} object", owner)
        self._follow_class(kind, but={"__init__", "__post_init__"})  # The state shows their work.
        # A name of the class's is a part too, since the object may come to override it.
        for name in sorted(self._names & {*state, *dir(kind)}):
            self._follow(
                owner, name, f"the attribute {name} of {kind.__name__}", state.get(name, ...)
            )

    def _follow_class(self, kind: type, but: Collection[str] = ()) -> None:
        own = [base for base in kind.__mro__ if self._is_own(base.__module__)]
        names = {name for base in own for name in vars(base) if name not in _BOOKKEEPING}
        used = {name for name in names if "getattr" in self._names and not name.startswith("__")}
        used |= names & (self._names | self._assigned)
        # Data may be read with no code naming it, as by `vars` or for a schema.
        used.update(
            name for base in own for name, value in vars(base).items() if _is_data(name, value)
        )
        if (id(kind), "__annotations__") not in self._followed:
            self._follow(
                kind,
                "__annotations__",
                f"the annotations of {kind.__qualname__}",
                _annotations(kind, own),
            )
        for name in sorted(used.union(*map(self._implied, own)).difference(but)):
            definitions = [vars(base)[name] for base in own if name in vars(base)]
            self._follow(kind, name, f"{kind.__qualname__}.{name}", definitions)


def _described(kind: type) -> str:
    return f"a {str(kind.__module__).partition('.')[0]}.{kind.__name__}"


def _is_data(name: str, value: object) -> bool:
    """Neither a method or another descriptor, nor what Python or a library keeps for itself."""
    return not (name.startswith("__") or name in _BOOKKEEPING or hasattr(type(value), "__get__"))


class _Annotations(dict[str, object]):
    pass


def _annotations(kind: type, own: Iterable[type]) -> _Annotations:
    """Describe a class's annotations, and what a dataclass or a TypedDict adds to them."""
    found = _Annotations()
    try:
        found |= get_type_hints(kind, include_extras=True)
    except Exception:  # One names what only a type checker imports, so they are compared as text.
        for base in own:
            with suppress(NameError):
                found |= {f"{base.__name__}.{k}": v for k, v in get_annotations(base).items()}
    for name, field in getattr(kind, "__dataclass_fields__", {}).items():
        found[f"{name} metadata"] = dict(field.metadata)
    found["required"] = getattr(kind, "__required_keys__", None)
    return found


def _hooks_of_pydantic(kind: type) -> set[str]:
    """What it calls or reads in a model. The docstring goes into the schema, and so the prompt."""
    if (decorators := getattr(kind, "__pydantic_decorators__", None)) is None:
        return set()
    declared = (getattr(decorators, group) for group in decorators.__dataclass_fields__)
    overrides = (
        name
        for name, v in vars(kind).items()
        if name.startswith("model_") and isinstance(v, _METHODS)
    )
    return {"__doc__"}.union(overrides, *declared)


def _content(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
