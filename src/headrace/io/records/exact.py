"""Values that keep what their source said, where Python's own types would lose it."""

from __future__ import annotations

from datetime import datetime, timedelta
from enum import Enum
from typing import Any


class JsonNull(Enum):
    """JSON's `null` as the whole value of a database's column, where None is SQL's NULL."""

    JSON_NULL = None

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.name


JSON_NULL = JsonNull.JSON_NULL


class JsonString(str):
    """A JSON string from a database. Other text that goes into a JSON column is taken for JSON."""


class SpelledFloat(float):
    """A JSON number whose `text`, such as 1.10, is not how Python prints it."""

    text: str


class SpelledInterval(timedelta):
    """An interval such as 36 hours, which to PostgreSQL is not a day and 12 hours."""

    text: str

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.days, self.seconds, self.microseconds), vars(self)

    def __repr__(self) -> str:
        return repr(self + timedelta())


class SpelledDatetime(datetime):
    """A datetime with its `text` in SQLite, where another spelling would be another key."""

    text: str | None = None  # None in the result of arithmetic

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return *super().__reduce_ex__(4), vars(self)

    def __repr__(self) -> str:
        return repr(datetime.combine(self.date(), self.timetz()))


class Verbatim(str):
    """The database's text for a value, where a plain `str` would be NULL or a JSON string."""


class TooFine(str):
    """The text of one of pandas' times, which has nanoseconds."""
