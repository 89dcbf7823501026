"""Refuse an option of the wrong type while the pipeline is built.

One table serves all of io, since an option's name means the same in every source and sink.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from inspect import signature
from typing import Any, TypeVar

from headrace import RetryConfig

F = TypeVar("F", bound=Callable[..., Any])


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _are_names(value: Any) -> bool:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return is_list and all(isinstance(each, str) for each in value)


def _maps_names_to(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, Mapping) and _are_names(list(v)) and all(map(test, v.values()))


def _are_sheets(value: object) -> bool:
    sheets = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(each, str | int) for each in sheets)


_KINDS: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("text", "delimiter encoding escape file_column members password quote table where", _is(str)),
    ("a whole number", "max_field max_line max_size skip_rows", _is(int)),
    ("a number of seconds", "timeout", _is(int, float)),
    ("True or False", "allow_empty drop_other_sheets evolve fill_merged", _is(int)),
    ("True or False", "pad spreadsheet unique_names", _is(int)),
    ("text, or a list of texts", "at by date_format key", lambda v: _is(str)(v) or _are_names(v)),
    ("a list of texts", "missing", _are_names),
    ("True, False or a list of names", "header", lambda v: type(v) is bool or _are_names(v)),
    ("a name, a position or a list of them", "sheet", _are_sheets),
    ("a list of names, or a record class", "columns", _is(Iterable, type)),
    ("a dict", "json params", _is(Mapping)),
    ("a dict of texts", "headers rename", _maps_names_to(_is(str, bytes))),
    ("a dict of functions", "converters", _maps_names_to(callable)),
    ("a function", "delete_when", callable),
    ("a function, or False", "next_page", lambda v: callable(v) or v is False),
    ("a function, or a user and password", "auth", lambda v: callable(v) or type(v) is tuple),
    ("a RetryConfig", "retry", _is(RetryConfig)),
]
_OPTIONS = {name: (kind, test) for kind, names, test in _KINDS for name in names.split()}


def checks_options(build: F) -> F:
    parameters = signature(build).parameters

    @wraps(build)
    def checked(*arguments: Any, **options: Any) -> Any:
        for name, value in [*zip(parameters, arguments, strict=False), *options.items()]:
            if name in _OPTIONS and name in parameters and value is not parameters[name].default:
                kind, test = _OPTIONS[name]
                if not (test(value) or (value is None and name == "quote")):
                    # Not its value, which may be a secret.
                    raise TypeError(f"{name}= takes {kind}, not this {type(value).__name__}")
        return build(*arguments, **options)

    return checked  # type: ignore[return-value]
