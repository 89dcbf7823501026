"""From a transform's name and arguments, as a job gives them, to a one-argument function."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from headrace.jobs.documents.schema import complaints
from headrace.jobs.errors import hint
from headrace.jobs.imports import import_object
from headrace.jobs.transforms import lists, rows, scalars, times

_FUNCTIONS = (
    *(scalars.identity, scalars.to_string, scalars.to_symbol, scalars.to_boolean),
    *(scalars.to_integer, scalars.to_float, scalars.to_decimal, scalars.round_up),
    *(scalars.upcase, scalars.split, scalars.as_json),
    *(times.to_date, times.to_datetime, times.parse_period),
    *(times.seconds_to_iso, times.military_to_iso),
    *(rows.rename_keys, rows.copy_keys, rows.accept_keys, rows.reject_keys),
    *(rows.set_default, rows.deep_merge, rows.nest, rows.unwrap, rows.fold),
    *(rows.map_keys, rows.map_values, rows.map_value),
    *(rows.stringify_keys, rows.deep_stringify_keys),
    *(lists.map_array, lists.to_tuples, lists.extract_key, lists.insert_key, lists.add_keys),
    *(lists.wrap, lists.group, lists.ungroup, lists.combine),
)
TRANSFORMS: dict[str, Any] = {function.__name__: function for function in _FUNCTIONS} | {
    "to_time": times.to_datetime,
    "symbolize_keys": rows.stringify_keys,
    "deep_symbolize_keys": rows.deep_stringify_keys,
}
_NEED_RUBY = {"eval_values", "constructor_inject", "set_ivars", "guard", "is", "not"}
_ARGUMENTS = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


@dataclass(frozen=True, repr=False)
class Step:
    """A transform with its arguments."""

    name: str
    function: Any
    args: tuple[Any, ...] = ()

    def __call__(self, value: Any, /) -> Any:
        return self.function(value, *self.args)

    @property
    def __name__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<transform {self.name}>"


def bind(name: object, args: Sequence[Any]) -> Step:
    """The named transform with checked arguments, or a `ValueError` that says what is wrong."""
    function = _find(name)
    label = name if isinstance(name, str) else getattr(name, "__name__", type(name).__name__)
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return Step(label, function, tuple(args))
    parameters = list(signature.parameters.values())[1:]
    positional = [each for each in parameters if each.kind < each.KEYWORD_ONLY]
    several = len(positional) > 1 or any(each.kind is each.VAR_POSITIONAL for each in positional)
    if several and len(args) == 1 and isinstance(args[0], list | tuple):
        args = args[0]
    try:
        signature.bind(None, *args)
    except TypeError:
        expected = ", ".join(each.name for each in positional) or "no arguments"
        raise ValueError(f"{label} takes {expected}, but was given {len(args)}") from None
    if function in _FUNCTIONS:
        args = [_checked(label, *pair) for pair in zip(parameters, args, strict=False)]
    return Step(label, function, tuple(args))


def _find(name: object) -> Any:
    if not isinstance(name, str):
        function = name
    elif name in TRANSFORMS:
        function = TRANSFORMS[name]
    elif name in _NEED_RUBY:
        raise ValueError(f"{name} needs Ruby objects; name a Python function by its import path")
    elif "." in name or ":" in name:
        function = import_object(name)
    else:
        raise ValueError(f"unknown transform {name!r}{hint(name, TRANSFORMS)}")
    if not callable(function):
        raise ValueError(f"expected a transform, found a value of type {type(function).__name__}")
    return function


def _checked(name: str, parameter: inspect.Parameter, argument: Any) -> Any:
    if parameter.annotation is rows.Function:
        steps = tuple(bind(name, args) for _, name, args in calls(argument))
        return steps[0] if len(steps) == 1 else Step(name, in_turn, (steps,))
    if parameter.annotation == list[str]:
        argument = rows.list_of(argument)
    try:
        return _adapter(parameter.annotation).validate_python([argument])[0]
    except ValidationError as error:
        problems = (
            ".".join(map(str, [parameter.name, *path[1:]])) + f": {message}"
            for path, message in complaints(error, [argument])
        )
        raise ValueError(f"{name}: {'; '.join(problems)}") from None


@cache
def _adapter(annotation: Any) -> TypeAdapter[list[Any]]:
    # Wrapped in a list because pydantic refuses a config for a bare TypedDict.
    return TypeAdapter(list[annotation], config=_ARGUMENTS)


def in_turn(value: Any, steps: Sequence[Step]) -> Any:
    for step in steps:
        value = step(value)
    return value


def calls(entry: Any) -> Iterator[tuple[tuple[str | int, ...], Any, Sequence[Any]]]:
    """The position, name and arguments of each transform in a job's entry.

    An entry is a name, a mapping from names to arguments, or a list of those and of
    `[name, argument, ...]` lists.
    """
    if isinstance(entry, dict):
        for name, argument in entry.items():
            yield (name,), name, () if argument is None else (argument,)
    elif isinstance(entry, list | tuple):
        for index, item in enumerate(entry):
            if isinstance(item, list | tuple) and item:
                yield (index,), item[0], item[1:]
            else:
                yield from (((index, *path), name, args) for path, name, args in calls(item))
    elif entry is not None:
        yield (), entry, ()
