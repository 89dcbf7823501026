"""What `write_sql` asks of a database, with the answers that two of the three share."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from headrace.io.sql.database import Database, Family, quote
from headrace.io.sql.tables import Column, Reference, SqlTable, SqlType, TableId

if TYPE_CHECKING:
    from sqlalchemy import Connection

# Takes columns, their values and an upsert's key. Gives the rows written, or None if it declines.
Loader: TypeAlias = Callable[
    [Sequence[Column], Sequence[Collection[Any]], Sequence[Column]], int | None
]
Run: TypeAlias = Callable[..., Any]  # a statement, and perhaps its parameters


def mentions(sql: str, name: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql, re.IGNORECASE) is not None


class Refusal(ValueError):
    """Why rows cannot be stored as they are. It does not know which of them is at fault."""


class Dialect(ABC):
    """One connection that writes."""

    family: ClassVar[Family]
    mark: ClassVar[str] = "%s"
    #: Finds the columns that might not get NULL when a row leaves them out, in any schema.
    with_defaults: ClassVar[str] = (
        "SELECT column_name FROM information_schema.columns "
        "JOIN information_schema.tables USING (table_schema, table_name) "
        "WHERE table_name = %s AND (table_type <> 'BASE TABLE' OR is_nullable = 'NO' "
        "OR coalesce(column_default, 'NULL') <> 'NULL')"
    )

    def __init__(self, database: Database, connection: Connection) -> None:
        self.database = database
        self.connection = connection
        self._pinned: dict[TableId, tuple[set[str], set[str]]] = {}
        self.highest: dict[str, int] = {}  # by sequence, the highest id that it must move past

    def run(self, statement: str, parameters: Any = ()) -> Any:
        return self.connection.exec_driver_sql(statement, parameters)

    def quote(self, *parts: str | None) -> str:
        return quote(self.connection, *parts)

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def home(self) -> tuple[str, str]:
        """Where the connection leads, however its URL is spelled, and the schema of a new table."""

    @abstractmethod
    def describe(self, schema: str | None, name: str) -> SqlTable | None:
        """None if there is no such table. A `Refusal` if it cannot be written safely."""

    @abstractmethod
    def references(self) -> list[Reference]:
        """Every foreign key of the database."""

    def lock_name(self, number: int) -> None:  # noqa: B027
        """Wait for other runs that are creating or replacing the table with this number."""

    def lock_rows(self, table: SqlTable) -> None:  # noqa: B027
        """Keep others from adding a row that refers to one of these."""

    def is_about_a_row(self, error: Any) -> bool:
        """Whether the driver's error is the fault of a row, rather than of the table or server."""
        return type(error).__name__ in ("IntegrityError", "DataError")

    def has_triggers(self, table: SqlTable) -> bool:
        """Whether the table has a trigger that might fill in a value that a row lacks."""
        query = (
            "SELECT 1 FROM information_schema.triggers WHERE action_timing <> 'AFTER' "
            "AND event_object_schema = %s AND event_object_table = %s"
        )
        return self.family != "sqlite" and self.run(query, table.id).first() is not None

    def begin_batch(self) -> None:
        self.run("SAVEPOINT batch")

    def end_batch(self) -> None:
        self.run("RELEASE SAVEPOINT batch")

    def undo_batch(self) -> str | None:
        """Roll back a refused batch. Gives a reason if the write cannot go on afterwards."""
        self.run("ROLLBACK TO SAVEPOINT batch")
        return None

    def repeats(
        self, table: SqlTable, columns: Sequence[Column], cells: Sequence[Collection[Any]]
    ) -> list[int]:
        """The places of rows that repeat a unique value, if that is quick to find out."""
        return []

    def defined_type(self, definition: Any) -> SqlType | None:
        """The type that `read_sql` has noted of a column in another database of this family."""
        return None

    def create(self, name: str, definition: str, columns: Sequence[str]) -> None:
        self.run(f"CREATE TABLE IF NOT EXISTS {name} ({definition})")

    @abstractmethod
    def type_choices(self, column: Column) -> list[SqlType]:
        """Its own type with all its limits, and then ever wider ones that it can be given."""

    @abstractmethod
    def pinned(self, table: SqlTable) -> tuple[set[str], set[str]]:
        """The columns of its unique keys, and those whose very type something depends on."""

    def choices(self, table: SqlTable, column: Column) -> list[SqlType]:
        """Those of `type_choices` that the rest of the table allows."""
        if table.id not in self._pinned:
            self._pinned[table.id] = self.pinned(table)
        keys, fixed = self._pinned[table.id]
        own, *wider = self.type_choices(column)
        if column.name in fixed or column.is_generated:
            return [own]
        is_key = column.name in keys or column.is_numbered
        return [own, *(each for each in wider if not is_key or each.holds == own.holds)]

    @contextmanager
    def altering(self, table: str) -> Iterator[Run]:
        """Lock out other writers of this quoted table, and give a function to run statements."""
        yield self.run

    @abstractmethod
    def widen(self, run: Run, table: SqlTable, column: Column, kind: SqlType) -> None: ...

    def add_column(self, run: Run, table: SqlTable, name: str, sql: str) -> None:
        run(f"ALTER TABLE {self.quote(*table.id)} ADD COLUMN {self.quote(name)} {sql}")

    def take_back(self, table: SqlTable, added: list[str], widened: list[Column]) -> None:
        """Drop the `added` columns and narrow the `widened` ones again, as no row needs them."""
        for name in added:
            self.run(f"ALTER TABLE {self.quote(*table.id)} DROP COLUMN {self.quote(name)}")
        for column in widened:
            self.widen(self.run, table, column, column.type)

    @contextmanager
    def seeing_all_rows(self, table: SqlTable, references: Sequence[Reference]) -> Iterator[None]:
        """For emptying the table: it raises if that might reach rows that are hidden from us."""
        yield

    def clear(self, table: SqlTable, *, refers_to_itself: bool) -> int:
        """Gives the number of rows that were deleted."""
        # Not DROP or TRUNCATE, which MariaDB cannot roll back.
        return self.change(f"DELETE FROM {self.quote(*table.id)}", ())

    def may_dangle(self, reference: Reference) -> bool:
        """Whether the parent's rows may be gone until the commit, with no harm to the child's."""
        return False

    def check_key(self, table: SqlTable, key: Sequence[Column]) -> None:
        """Fail unless the key is unique, which planning an upsert finds out."""
        name, listed = self.quote(*table.id), ", ".join(self.quote(each.name) for each in key)
        self.run(
            f"EXPLAIN INSERT INTO {name} ({listed}) SELECT {listed} FROM {name} WHERE true "
            f"ON CONFLICT ({listed}) DO NOTHING"
        ).close()

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        """The clause that makes an INSERT update the row with its key, and no other."""
        changes = ", ".join(f"{column} = excluded.{column}" for column in others or key)
        return f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"

    def verb(self, verb: str, table: SqlTable) -> str:
        return verb

    @abstractmethod
    def insert(
        self, head: str, marks: Sequence[str], tail: str, columns: Sequence[Collection[Any]]
    ) -> None:
        """Do what the statement `head VALUES (marks) tail` would for each row."""

    def loader(self, table: SqlTable) -> Loader:
        """A quicker way into the table than `insert`, for the batches that it suits."""
        return lambda columns, cells, key: None

    def change(self, statement: str, parameters: tuple[Any, ...]) -> int:
        """Run an INSERT or an UPDATE, and give the number of rows that it matched."""
        return int(self.run(statement, parameters).rowcount)

    def stored_forms(self, kind: SqlType, texts: list[str]) -> list[tuple[str, str]]:
        """For each text, what it stands for and what a column of this type would give back."""
        raise NotImplementedError

    def skipped_time(self, columns: Sequence[Collection[Any]]) -> str | None:
        """One of these times that has no zone, and that the session's clocks jump over."""
        return None

    def position_at_fault(self, error: Any, columns: Sequence[Column]) -> int | None:
        """Which of a statement's columns the driver's error is about, if its words do not say."""
        return None

    def follow(self, sequence: str, *, may_fail: bool) -> None:  # noqa: B027
        """Move a sequence past its `highest` id. If `may_fail`, a rollback should undo that."""

    def deferred_check(self, tables: Sequence[SqlTable]) -> Callable[[], None]:
        """Call this before writing. Its result checks the deferred constraints afterwards."""
        return lambda: None

    def undo(self, *, has_committed: bool) -> None:  # noqa: B027
        """Remove what a rollback has left, or what could not be taken back before the commit."""
