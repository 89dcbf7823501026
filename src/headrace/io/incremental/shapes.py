"""The fields of the rows, by which a change to the query or the class is told from one to a row."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

from headrace.extend import Block
from headrace.io.incremental.digests import digest, fields_of

Fields: TypeAlias = dict[str, list[str]]  # for each name, the types that its values had

_WHOLE = ""  # the name of a row that has no fields
_CROWD = 10  # dicts, of which it is hard to believe that an update gave each the same new key
_SAMPLE = 100  # rows whose types are looked at, besides the first with each set of names


class Shape:
    """That of one run's rows, beside the `old` one."""

    def __init__(self, old: Fields | None) -> None:
        self._old = old or {}
        self._types: dict[str, set[str]] = {}
        self._gains: dict[Hashable, frozenset[str]] = {}
        self._made_anew: set[str] = set()
        self._rows = 0
        self.is_fixed = True  # Unlike dicts, records and blocks do not gain a field by an update.

    def gains_of(self, row: Any) -> frozenset[str]:
        """Note a row or a block. Gives the names that the last run's rows did not have."""
        kind = type(row)
        layout: Any = tuple(row) if kind is dict else row.names if kind is Block else kind
        if kind is not dict and kind is not Block and not hasattr(kind, "__match_args__"):
            layout = kind, *(fields_of(row) or ())
        self._rows += 1
        if self._rows <= _SAMPLE or layout not in self._gains:
            self._gains[layout] = self._look_at(row)
        return self._gains[layout]

    def _look_at(self, row: Any) -> frozenset[str]:
        if type(row) is Block:
            values = (next((v for v in column if v is not None), None) for column in row.columns)
            fields: Mapping[Any, Any] = dict(zip(row.names, values, strict=True))
        else:
            fields = {_WHOLE: row} if (found := fields_of(row)) is None else found
            self.is_fixed = self.is_fixed and _has_fixed_fields(type(row))
            self._made_anew.update(_made_anew(type(row)))
        for name, value in fields.items():
            types = self._types.setdefault(str(name), set())
            if value is not None:
                types.add(_type_of(value))
        return frozenset(map(str, fields)).difference(self._old) if self._old else frozenset()

    def all_have_gained(self, names: frozenset[str]) -> bool:
        """Whether the source has gained these fields, and not just a row, by being updated."""
        return (self.is_fixed or self._rows >= _CROWD) and all(
            map(names.issubset, self._gains.values())
        )

    def change(self, *, has_matches: bool) -> str | None:
        """What about the fields could make rows that were loaded seem new."""
        old, now = self._old, self._types
        if not (old and now) or (has_matches and not self.is_fixed):
            return None
        if _WHOLE in old or _WHOLE in now:
            is_same = has_matches or now.get(_WHOLE, set()).intersection(old.get(_WHOLE, ()))
            return None if is_same else "the rows are of another type"
        for name, types in old.items():
            if name not in now:
                return f"the field {name!r} is gone"
            if types and now[name] and now[name].isdisjoint(types):
                return f"the field {name!r} has values of another type"
        if not self.is_fixed and (gained := now.keys() - old.keys()):
            return f"the field {min(gained)!r} is new"
        if self._made_anew and not has_matches:
            name = min(self._made_anew)
            return f"the field {name!r} has a default_factory, and not compare=False"
        return None

    def fields(self) -> Fields:
        found = {name: sorted(t) or self._old.get(name, []) for name, t in self._types.items()}
        return found or self._old


def _type_of(value: object) -> str:
    if (fields := fields_of(value)) is not None:
        return digest(set(map(str, fields)))[:8]  # not the names, which at this depth may be data
    return f"tuple of {len(value)}" if type(value) is tuple else type(value).__name__


def _has_fixed_fields(kind: Any) -> bool:
    if hasattr(kind, "model_dump"):
        has_factory = any(field.default_factory for field in kind.model_fields.values())
        return not has_factory and kind.model_config.get("extra") != "allow"
    return not issubclass(kind, Mapping)


def _made_anew(kind: type) -> list[str]:
    """The fields that may be different each time that the same row is read."""
    steady = dataclasses.MISSING, list, dict, set, tuple
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field.name for field in fields if field.compare and field.default_factory not in steady]
