"""What can be learned about a user's callable without calling it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, Literal, TypeAlias

from headrace._values.errors import WiringError

Passing: TypeAlias = Literal["value", "nothing", "optional", "spread"]

_CO_VARARGS = 0x04
_CO_ASYNC = 0x80 | 0x200  # A coroutine, or an async generator.


def underlying(fn: object) -> object:
    while isinstance(fn, partial):
        fn = fn.func
    return fn


def name_of(fn: object) -> str:
    """A function's name. Never its `repr`, which for a partial or an object can hold secrets."""
    fn = underlying(fn)
    name = getattr(fn, "__name__", None)
    return name if isinstance(name, str) else type(fn).__name__


def is_async(fn: object) -> bool:
    """Whether a call only makes a coroutine or an async generator, and so cannot block."""
    if type(fn) is FunctionType:
        return fn.__code__.co_flags & _CO_ASYNC > 0
    if isinstance(fn, partial):
        return is_async(fn.func)
    code = getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)
    return type(code) is CodeType and code.co_flags & _CO_ASYNC > 0


def arity(fn: object) -> tuple[int, float] | None:
    """The fewest and most positional arguments of a plain function; None for anything else."""
    if not isinstance(fn, FunctionType):
        return None
    code = fn.__code__
    most = float("inf") if code.co_flags & _CO_VARARGS else code.co_argcount
    return code.co_argcount - len(fn.__defaults__ or ()), most


def keywords(arguments: dict[str, Any], fn: Any) -> dict[str, Any]:
    """From the `locals()` of `fn`, its keyword-only arguments.

    It spells them out, and does not take `**options`, so that `help` and completion show them.
    """
    return {name: arguments[name] for name in getattr(fn, "__wrapped__", fn).__kwdefaults__}


def source_passing(fn: Callable[..., object]) -> Passing:
    """Whether a source wants its input, does not, or has a default for it."""
    import inspect

    try:
        signature = inspect.signature(fn)
    except ValueError:
        return "optional"
    positional = [p for p in signature.parameters.values() if p.kind < p.KEYWORD_ONLY]
    if not positional:
        return "nothing"
    first = positional[0]
    needed = first.default is first.empty and first.kind is not first.VAR_POSITIONAL
    return "value" if needed else "optional"


def adapt(fn: Callable[..., Any], passing: Passing) -> Callable[[Any], Any]:
    """`fn`, which does not simply take a value, as a function of exactly one argument."""
    return partial(_ADAPTERS[passing], fn)


def _nothing(fn: Callable[[], Any], value: object) -> Any:
    return fn()


def _optional(fn: Callable[..., Any], value: object) -> Any:
    if value is None:
        return fn()
    try:
        return fn(value)
    except TypeError as error:
        # Builtins such as `time.time` have no signature, so this is the only way to find out.
        if not (isinstance(fn, BuiltinFunctionType) and "takes no arguments" in str(error)):
            raise
    return fn()


def _spread(fn: Callable[..., Any], values: Any) -> Any:
    if type(values) is not tuple and isinstance(values, Mapping | Set | str | bytes):
        advice = " For keywords, write `lambda row: fn(**row)`." * isinstance(values, Mapping)
        raise WiringError(f"spread needs a tuple or a list, not a {type(values).__name__}.{advice}")
    return fn(*values)


_ADAPTERS = {"nothing": _nothing, "optional": _optional, "spread": _spread}
