"""What a record class asks for, and the careful way to build one from named values."""

from __future__ import annotations

import dataclasses
import json
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, NamedTuple, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from headrace.io.errors import excerpt
from headrace.io.records import models
from headrace.io.records.columns import listed
from headrace.io.records.converters import Converted, Converters, convert
from headrace.io.records.exact import JSON_NULL
from headrace.io.records.origin import REJECT_COLUMNS, UNPARSED
from headrace.io.records.render import field_names
from headrace.io.records.values import JSON, MARKERS, JsonNumber, Notation, Parse, choice, untyped

_ABSENT = object()  # the default of a field that is left out when its record is made
_LIKE_A_MARKER = re.compile(
    r"#?n[/.]?a\.?|nan|nil|null|none|missing|\\n|[-.?\u2014]+", re.IGNORECASE
)


class Problems(ValueError):
    """Every reason why a row is not a record, as `args`."""


def reasons(error: ValueError) -> tuple[str, ...]:
    """Why a row is bad: its cells, or what the record's own checks raised."""
    if isinstance(error, Problems):
        return error.args
    return models.validation_problems(error) or (str(error) or type(error).__name__,)


class Field(NamedTuple):
    name: str
    kind: Any  # with `| None` taken off
    optional: bool
    default: Callable[[], object] | None
    parse: Parse


def is_record(kind: object) -> bool:
    return isinstance(kind, type) and (
        is_typeddict(kind) or field_names(kind) is not None or models.is_model(kind)
    )


def plain_type(hint: Any) -> tuple[Any, bool]:
    """The type inside `| None`, a NewType or an alias, and whether None is allowed."""
    if isinstance(hint, dataclasses.InitVar):
        return plain_type(hint.type)
    for inner in ("__supertype__", "__value__"):
        if not isinstance(hint, type) and hasattr(hint, inner):
            return plain_type(getattr(hint, inner))
    if get_origin(hint) in (typing.Final, typing.Annotated):
        return plain_type(get_args(hint)[0])
    if get_origin(hint) in (Union, types.UnionType):
        others = [arg for arg in get_args(hint) if arg is not type(None)]
        if len(others) == 1:
            return plain_type(others[0])[0], True
    return models.moment_type(hint), get_origin(hint) is Literal and None in get_args(hint)


@lru_cache(4096)
def spelling(name: object) -> str:
    """A column's name without its case, spacing and joining marks."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


class Schema:
    """The fields of a dataclass, NamedTuple, TypedDict, pydantic model or attrs class."""

    def __init__(
        self,
        into: type,
        notation: Notation = JSON,
        *,
        from_text: bool = False,
        converters: Converters | None = None,
        nested: dict[type, Schema] | None = None,
    ) -> None:
        if not is_record(into):
            raise TypeError(
                "into must be a dataclass, a NamedTuple, a TypedDict, a pydantic model or an attrs "
                f"class, not {into!r}"
            )
        self.into = into
        self.notation = notation
        self._from_text = from_text  # so there is no None, and an empty cell stands for it
        self._converters = converters or {}
        self._match_keys = lru_cache(64)(partial(self.match, sparse=True))
        self.keys_among = lru_cache(8)(self._keys_among)
        self._nested = {} if nested is None else nested
        if nested is not None:
            nested[into] = self
        self._model: dict[str, models.ModelField] = {}
        self.fields = self._fields()
        self._names = {field.name for field in self.fields}
        self._spellings = set(map(spelling, self._names))
        aliases = {spelling(k): spelling(name) for name, f in self._model.items() for k in f.keys}
        self._aliases = {k: name for k, name in aliases.items() if k not in self._spellings}

    def __reduce__(self) -> tuple[Any, ...]:
        make = partial(Schema, from_text=self._from_text, converters=self._converters)
        return make, (self.into, self.notation)

    def _fields(self) -> list[Field]:
        try:
            if models.is_model(self.into):
                self._model = models.model_fields(self.into)
                hints = {name: field.hint for name, field in self._model.items()}
            else:
                hints = get_type_hints(self.into, localns={self.into.__name__: self.into})
        except NameError as error:
            raise TypeError(
                f"cannot tell the types of {self.into.__name__}'s fields: {error}; "
                "define or import them at the top of its module"
            ) from None
        fields = []
        converters = {spelling(name): each for name, each in self._converters.items()}
        for name, default in _defaults(self.into, hints, self._model).items():
            kind, optional = plain_type(hints.get(name, Any))
            own = converters.pop(spelling(name), None)
            try:
                parse = partial(convert, own) if own else self._parser(kind)
                fields.append(Field(name, Converted if own else kind, optional, default, parse))
            except TypeError as error:
                raise TypeError(f"{self.into.__name__}.{name}: {error}") from None
        if unknown := [name for name in self._converters if spelling(name) in converters]:
            raise TypeError(f"{self.into.__name__} has no field {listed(unknown)}, for converters=")
        return fields

    @cached_property
    def make(self) -> Callable[..., Any]:
        """Builds a record from one value for each field."""
        into, names = self.into, [field.name for field in self.fields]
        if self._model or is_typeddict(into):
            keys = [field.keys[0] for field in self._model.values()] or names
            build: Callable[[dict[str, Any]], Any] = models.builder(into) if self._model else dict
            return lambda *values: build(
                {
                    key: value
                    for key, value in zip(keys, values, strict=True)
                    if value is not _ABSENT
                }
            )
        code = getattr(into.__init__, "__code__", None)  # type: ignore[misc]
        if issubclass(into, tuple) or (
            code and list(code.co_varnames[1 : code.co_argcount]) == names
        ):
            return into
        return lambda *values: into(**dict(zip(names, values, strict=True)))

    def match(self, columns: Sequence[str], *, sparse: bool = False) -> list[int | None]:
        """Each field's position among `columns`. If `sparse`, optional fields may be missing."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for position, column in enumerate(columns):
            if column in self._names:
                exact.setdefault(column, [position])
            else:
                loose.setdefault(self._spelling(column), []).append(position)
        positions: list[int | None] = []
        missing, problems = [], []
        for field in self.fields:
            alike = exact.get(field.name) or loose.get(spelling(field.name), [])
            if len(alike) > 1:
                names = listed([columns[position] for position in alike])
                problems.append(f"the columns {names} all match the field {field.name!r}")
            if not alike and not field.default and not (sparse and field.optional):
                missing.append(field.name)
            positions.append(alike[0] if alike else None)
        if not sparse and not self.knows_any(columns):  # defaults alone do not make a record
            missing = [field.name for field in self.fields]
        if missing:
            problems.append(f"there is no column for {listed(missing)} among {listed(columns)}")
        if problems:
            raise Problems(*problems)
        return positions

    def _keys_among(self, keys: frozenset[str]) -> list[str] | None:
        """Each field's key in any row that has some of `keys`; None if that depends on the row."""
        alike: dict[str, list[str]] = {}
        for key in keys:
            alike.setdefault(self._spelling(key), []).append(key)
        found = [alike.get(spelling(field.name), [field.name]) for field in self.fields]
        if len(self._spellings) < len(self.fields) or any(len(each) > 1 for each in found):
            return None
        return [key for [key] in found]

    def knows_any(self, columns: Sequence[str]) -> bool:
        return not self._spellings.isdisjoint(map(self._spelling, columns))

    def field_for(self, column: str) -> Field | None:
        spelled = self._spelling(column)
        return next((field for field in self.fields if spelling(field.name) == spelled), None)

    def _spelling(self, column: str) -> str:
        """The spelling by which a column matches a field. `_line` does not match `line`."""
        if column in (*REJECT_COLUMNS, UNPARSED) and column not in self._names:
            return column
        return self._aliases.get(spelled := spelling(column), spelled)

    def values(
        self, columns: Sequence[str], positions: Sequence[int | None], cells: Sequence[Any]
    ) -> list[Any]:
        """One value for each field, or else every problem."""
        values, problems = [], []
        for field, position in zip(self.fields, positions, strict=True):
            if position is None:
                values.append(field.default() if field.default else None)
                continue
            try:
                values.append(self.value(field, cells[position]))
            except ValueError as error:
                problems.append(f"column {columns[position]!r}: {error}")
        if problems:
            raise Problems(*problems)
        return values

    def from_mapping(self, row: Mapping[str, Any]) -> Any:
        keys = tuple(row)
        return self.make(*self.values(keys, self._match_keys(keys), list(row.values())))

    def value(self, field: Field, cell: Any) -> Any:
        if type(cell) is field.kind is int:
            return cell
        is_text = field.kind in (str, Any, object)
        if cell is JSON_NULL and field.kind not in (Any, object):  # A type has one way to be None.
            cell = None
        if cell is None or (isinstance(cell, str) and not is_text and not cell.strip()):
            if field.optional:
                return None
            if field.default:
                return field.default()
            try:
                return field.parse(cell)  # a Literal or an Enum may allow ""
            except ValueError:
                raise ValueError("the value is missing") from None
        if self._from_text and field.optional and cell == "":
            return None
        try:
            return parsed(field.parse, cell)
        except ValueError as error:
            may_be_marker = self._from_text and (field.optional or field.default)
            marker = cell.strip() if may_be_marker and isinstance(cell, str) else None
            if field.optional and self.notation.knows_markers and marker in MARKERS:
                return None
            if marker and _LIKE_A_MARKER.fullmatch(marker):
                hint = f"if that means no value, pass missing={[marker]!r}"
                raise ValueError(f"{error}; {hint}") from None
            raise

    def _parser(self, kind: Any) -> Parse:
        origin, args = get_origin(kind) or kind, get_args(kind)
        if kind in (Any, object):
            return untyped
        if parse := self.notation.parsers.get(kind):
            return parse
        if origin is Literal:
            return choice(arg for arg in args if arg is not None)
        if isinstance(kind, type) and issubclass(kind, Enum):
            return choice(kind)
        # What is nested is JSON, whatever the notation of the file around it.
        if is_record(kind):
            return partial(_from_json, dict, partial(_nested_record, self._schema_of(kind)))
        if origin in (list, Sequence) or (origin is tuple and (not args or args[-1] is ...)):
            item = self._item_parser(args[0] if args else Any)
            collect = tuple if origin is tuple else list
            return partial(_from_json, list, lambda items: collect(map(item, items)))
        if origin in (dict, Mapping):
            key, item = map(self._item_parser, args or (Any, Any))
            return partial(_from_json, dict, lambda d: {key(k): item(v) for k, v in d.items()})
        if models.is_pydantic(self.into) and not {date, datetime} & set(args):
            return untyped  # such as a URL, which the model reads itself
        raise TypeError(
            f"cannot read a value of type {getattr(kind, '__name__', kind)}; "
            "read it as str, or give a file's reader converters="
        )

    def _schema_of(self, kind: type) -> Schema:
        if kind not in self._nested:  # a class may hold itself
            Schema(kind, nested=self._nested)
        return self._nested[kind]

    def _item_parser(self, hint: Any) -> Parse:
        kind, optional = plain_type(hint)
        parse = JSON.parsers.get(kind) or self._parser(kind)

        def parse_item(item: object) -> object:
            try:
                return None if item is None and optional else parsed(parse, item)
            except ValueError as error:
                raise ValueError(f"has a bad item: {error}") from None

        return parse_item


def _defaults(
    into: Any, hints: dict[str, Any], model: dict[str, models.ModelField]
) -> dict[str, Callable[[], object] | None]:
    """For each field that a new record takes, a function that gives its default."""

    def constant(value: object) -> Callable[[], object]:
        return lambda: value

    if models.is_model(into):
        return {name: None if f.is_required else constant(_ABSENT) for name, f in model.items()}
    if is_typeddict(into):
        # __required_keys__ misses the marks in postponed annotations.
        marks: dict[str, object] = {
            k: get_origin(v) for k, v in get_type_hints(into, include_extras=True).items()
        }
        return {
            name: None
            if mark is Required or (name in into.__required_keys__ and mark is not NotRequired)
            else constant(_ABSENT)
            for name, mark in marks.items()
        }
    if issubclass(into, tuple):
        given = into._field_defaults
        return {n: constant(given[n]) if n in given else None for n in field_names(into) or ()}
    defaults: dict[str, Callable[[], object] | None] = {}
    for name, field in into.__dataclass_fields__.items():
        if field.init and typing.ClassVar not in (hints[name], get_origin(hints[name])):
            if field.default_factory is not dataclasses.MISSING:
                defaults[name] = field.default_factory
            else:
                defaults[name] = (
                    None if field.default is dataclasses.MISSING else constant(field.default)
                )
    return defaults


def parsed(parse: Parse, value: object) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        shown = value if isinstance(value, Decimal) else excerpt(value)
        raise ValueError(f"{shown} {error}") from None


def _from_json(container: type, convert: Parse, value: object) -> object:
    if isinstance(value, str):
        try:
            value = json.loads(value, parse_float=JsonNumber)
        except (ValueError, ArithmeticError, RecursionError):
            raise ValueError("is not JSON") from None
    if not isinstance(value, container):
        raise ValueError(f"is not a JSON {'array' if container is list else 'object'}")
    return convert(value)


def _nested_record(schema: Schema, fields: dict[str, Any]) -> object:
    try:
        return schema.from_mapping(fields)
    except ValueError as error:
        why = "; ".join(reasons(error))
        raise ValueError(f"is not a valid {schema.into.__name__}: {why}") from None
