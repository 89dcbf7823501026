"""Writing a site as straight-line source."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from opcode import opmap
from types import FunctionType, MethodType, NoneType
from typing import Any, Literal, TypeAlias, TypeVar, cast

from headrace._engine.runtime.codegen import BUILT_IN, constant, generate
from headrace._engine.shortcut.handover import Handover, Point, Unusual
from headrace._engine.site import Site
from headrace._plan import one_shot
from headrace._plan import records as r
from headrace._plan.functions import underlying

#: Code that is "bare" has no region. Otherwise it runs in a `Trial`: where it may "block", or on
#: the "loop" of an async run, where it may call plain steps only if it is inside "on_loop".
Place: TypeAlias = Literal["bare", "block", "loop", "on_loop"]

#: Writes the lines that take a site from the first variable to the second. They may be the same.
Writer: TypeAlias = Callable[["Code", Site[Any], str, str], None]
W = TypeVar("W", bound=Writer)

_WRITERS: dict[type[r.Plan], Writer] = {}
MOST_LINES = 1000
_DEEPEST = 20  # Writing is recursive, and Python limits indentation too.
_YIELD = opmap["YIELD_VALUE"]  # Every `await` has one.
_DISTURBED = "left or token.cancelled"


def writes(*kinds: type[r.Plan]) -> Callable[[W], W]:
    """Say how records of these kinds are generated. Any other is left to its handler."""

    def register(writer: W) -> W:
        _WRITERS.update(dict.fromkeys(kinds, writer))
        return writer

    return register


def may_be_written(plan: r.Plan) -> bool:
    return type(plan) in _WRITERS and plan.depth < _DEEPEST and not (plan.has_sink or plan.wires)


class NeedsHandlers(Exception):
    """A site cannot be generated for this place."""


class Code:
    """Lines that take the variable `value` to `result`.

    Unless they are bare, they also read `trial`, `left` (its `__dict__`) and `token`.
    """

    def __init__(self, site: Site, place: Place, value: str, prefix: str) -> None:
        """Raises `NeedsHandlers` if any part of `site` does. Its own names begin with `prefix`."""
        self.place, self.awaits = place, False
        self.graphs: dict[int, Any] = {}  # What the writers of each open graph share, by its key.
        self._prefix = prefix
        self.lines: list[tuple[str, Point]] = []
        self.names: dict[str, Any] = {}
        self._indent = self._count = 0
        self._has_called = False
        self._begun: tuple[Site, ...] = (site,)
        self._finished: tuple[tuple[Site, str], ...] = ()
        self._lasting: tuple[tuple[Site, str], ...] = ()
        self._temporaries: list[str] = []
        self.variables = ["result", "fresh"]
        self._reusable = {"None"}
        if place != "bare":
            self.expect("not token.cancelled")
        if self.is_on_loop:
            self.expect_reusable(value)
        self._begun = ()
        self.part(site, value, "result")

    @property
    def is_on_loop(self) -> bool:
        return self.place in ("loop", "on_loop")

    def part(self, site: Site, given: str, into: str | None = None) -> str:
        """Write `site`. Gives the variable of its result, which is a new one without `into`."""
        if (writer := _WRITERS.get(type(site.plan))) is None or site.watch is not None:
            raise NeedsHandlers
        into = into or self.variable()
        outer = self._begun, self._finished, self._temporaries
        self._begun, self._temporaries = (*self._begun, site), []
        writer(self, site, given, into)
        temporaries = self._temporaries
        self._begun, self._finished, self._temporaries = outer
        self._finished += ((site, into),)
        if temporaries and self._begun:  # A value may be large, and must not outlast its use.
            self.line(f"{' = '.join(temporaries)} = None")
        return into

    def lasting_part(self, site: Site, into: str) -> None:
        """As `part`, for one whose result outlasts the part that first needs it."""
        self.part(site, "None", into)
        self._lasting, self._finished = self._lasting + self._finished[-1:], self._finished[:-1]

    def variable(self) -> str:
        """One that is cleared when the part that is being written ends."""
        self._temporaries.append(name := self._new_name("v"))
        self.variables.append(name)
        return name

    def bind(self, value: object) -> str:
        """A name for `value`, since the source must hold nothing of a user's."""
        self.names[name := self._new_name("bound")] = value
        return name

    def _new_name(self, stem: str) -> str:
        self._count += 1
        return f"{self._prefix}{stem}{self._count}"

    def line(self, text: str, **point: Any) -> None:
        if len(self.lines) >= MOST_LINES or self._indent > 4 * _DEEPEST:
            raise NeedsHandlers
        here = Point(self._begun, self._lasting + self._finished, self.place != "bare", **point)
        self.lines.append(("    " * self._indent + text, here))

    def assign(self, into: str, expression: str, *, is_reusable: bool = False) -> None:
        if into != expression:
            self.line(f"{into} = {expression}")
            self._note(into, is_reusable or expression in self._reusable)

    def _note(self, variable: str, is_reusable: bool) -> None:
        (self._reusable.add if is_reusable else self._reusable.discard)(variable)

    @contextmanager
    def block(self, header: str, **point: Any) -> Iterator[None]:
        """Lines that may not run, so that nothing after them can count on what they found."""
        self.line(header, **point)
        finished, reusable = self._finished, self._reusable.copy()
        self._indent += 1
        yield
        self._indent -= 1
        self._finished, self._reusable = finished, self._reusable & reusable

    def expect(self, condition: str) -> None:
        """Leave the rest to the handlers unless `condition` holds."""
        self.line(f"if not ({condition}): raise Unusual")

    def expect_reusable(self, variable: str) -> None:
        """For a value that is about to be read twice, or dropped."""
        if variable in self._reusable:
            return
        text, point = self.lines[-1] if self.lines else ("", None)
        if point and point.result == variable and text.startswith("    " * self._indent + "if"):
            self.lines[-1] = text.replace("ordinary", "reusable"), point  # One check does both.
        else:
            self.line(f"if {self._is_odd(variable, 'reusable')}: raise Unusual")
        self._note(variable, True)

    def call(self, expression: str, into: str, likely: type | None, *, awaits: bool) -> None:
        """The call of a user's function, whose result is `likely` to be of some class."""
        if not (self.is_on_loop if awaits else self.place != "loop"):
            raise NeedsHandlers
        self.awaits |= awaits
        self._before_call(may_pause=awaits and _may_pause(cast(r.Call, self._begun[-1].plan).fn))
        self.line(f"{into} = {'await ' * awaits}{expression}", calls=True)
        # On the loop, a stream inside a tuple decides where the next step must run.
        is_strict = self.is_on_loop
        odd = self._is_odd(into, "reusable" if is_strict else "ordinary")
        if likely is NoneType:
            odd = f"{into} is not None and {odd}"
        elif likely is not None and likely in BUILT_IN:  # No proxy is to be expected here.
            odd = f"{into}.__class__ is not {constant(likely)} and {odd}"
        if self.place != "bare":
            odd += f" or {_DISTURBED}"
        self.line(f"if {odd}: raise Unusual", result=into)
        self._note(into, is_strict)

    def start(self, expression: str, condition: str) -> str:
        """Await work that the part's handler can adopt, as it must unless `condition` holds."""
        self.awaits, work = True, self.variable()
        self._before_call(may_pause=True)
        self.line(f"{work} = await {expression}", calls=True)
        self.line(f"if not {work}.{condition} or {_DISTURBED}: raise Unusual", result=work)
        return work

    def _before_call(self, *, may_pause: bool) -> None:
        """In a pause, an earlier step's task may run. It must not pass for part of this step."""
        if may_pause and self._has_called:
            self.line("trial = trial.successor(); left = trial.__dict__; enter(trial)")
        self._has_called = True

    def _is_odd(self, variable: str, judge: str) -> str:
        # `seen` is the class of the last value that passed, so one comparison clears the next.
        # Not by `__class__`, for which a lazy proxy would load the object that it stands for.
        self.names[seen := self._new_name("seen")] = None
        return f"type({variable}) is not {seen} and not {judge}({seen!r}, {variable})"


def _may_pause(function: object) -> bool:
    """Whether an async function could let the loop run anything else."""
    if type(function := underlying(function)) is MethodType:
        function = function.__func__
    return type(function) is not FunctionType or _YIELD in function.__code__.co_code[::2]


def function_of(
    title: str, template: str, codes: Iterable[Code], names: dict[str, Any]
) -> Callable[..., Any]:
    """What `template` defines, with one of `codes` in place of each of its lines `BODY`.

    It must catch any `Exception` there as `error`. A line `HAND_OVER` then makes the `rest`.
    """
    source: list[str] = []
    points, waiting = {}, iter(codes)
    for line in template.splitlines():
        indent = line.removesuffix(word := line.lstrip())
        if word == "BODY":
            names = names | (code := next(waiting)).names
            for text, point in code.lines:
                source.append(indent + text)
                points[len(source)] = point
        elif word == "HAND_OVER":
            source.append(f"{indent}rest = handover(error, locals())")
            # A generator that a later step drops must close then, and not with this frame.
            source.append(f"{indent}{' = '.join(code.variables)} = None")
        else:
            source.append(line)
    function = generate(title, "\n".join(source) + "\n", names)
    if points:
        seen = function.__globals__
        seen.update(ordinary=partial(_ordinary, seen), reusable=partial(_reusable, seen))
        seen.update(Unusual=Unusual, handover=partial(Handover, points))
    return function


def _ordinary(seen: dict[str, Any], name: str, value: object) -> bool:
    if one_shot.usage(type(value)) not in one_shot.REUSABLE:
        return False
    seen[name] = type(value)
    return True


def _reusable(seen: dict[str, Any], name: str, value: object) -> bool:
    """As `_ordinary`, but a tuple has to be searched every time."""
    if issubclass(type(value), tuple):
        return not one_shot.iterators(value)
    return _ordinary(seen, name, value)
