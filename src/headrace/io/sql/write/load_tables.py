"""Move pending rows into their tables in a safe order, inside a transaction."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from headrace.extend import SharedTargetError, Writing
from headrace.io.errors import DataError, StoreError, refused_by_sink
from headrace.io.output import Written
from headrace.io.records.columns import listed
from headrace.io.records.schema import spelling
from headrace.io.replacing import refuse_emptying
from headrace.io.sql.database import Database, quote, split_table
from headrace.io.sql.dialects import DIALECTS
from headrace.io.sql.dialects.base import Dialect, Refusal
from headrace.io.sql.tables import Column, SqlTable, TableId, matching
from headrace.io.sql.write import slices
from headrace.io.sql.write.clearing import clear, clear_slices
from headrace.io.sql.write.evolving import Changes, await_values, evolve, take_back
from headrace.io.sql.write.inserting import Inserter
from headrace.io.sql.write.pending_rows import PendingRows
from headrace.io.sql.write.transaction import Transaction

Mode = Literal["append", "replace", "upsert"]


@dataclass(frozen=True)
class Target:
    database: Database
    table: str
    mode: Mode
    key: tuple[str, ...]
    evolves: bool
    by: tuple[str, ...] = ()
    where: str | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    nulls_absent: bool = False

    @property
    def is_emptied(self) -> bool:
        return self.mode == "replace" and not (self.by or self.where)

    def __str__(self) -> str:
        return f"{self.database}, table {self.table}"

    def exists(self) -> bool:
        return bool(self.select("count(*)", "WHERE 1 = 0"))

    def holds_rows(self) -> bool:
        return bool(self.select("1", "LIMIT 1"))

    def columns_with_rows(self) -> list[str]:
        return [name for row in self.select("*", "LIMIT 1") for name in row]

    def may_pad(self) -> Callable[[str], bool]:
        """For one write, a test of whether a row that leaves out a column may get a None there.

        An upsert sends no such cell unless it is to clear the column. An insert sends NULL, which
        must hide no default. That asks the database once, and only if some row does leave one out.
        """
        if self.mode == "upsert":
            return lambda name: True
        defaults = cache(self.columns_with_defaults)
        return lambda name: spelling(name) not in defaults()

    def columns_with_defaults(self) -> set[str]:
        """The spellings of those that might not get NULL when a row leaves them out."""
        try:
            connection = self.database.connect(to_write=False)
        except FileNotFoundError:
            return set()
        with connection, self.errors():
            query = DIALECTS[self.database.family].with_defaults
            found = connection.exec_driver_sql(query, split_table(self.table)[1:]).scalars()
            return set(map(spelling, found))

    def select(self, columns: str, clauses: str, *values: object) -> Sequence[Any]:
        """Rows by name, or none if the table is missing. `?` in `clauses` marks a value."""
        from sqlalchemy import inspect

        schema, name = split_table(self.table)
        try:
            connection = self.database.connect(to_write=False)
        except FileNotFoundError:
            return []
        with connection, self.errors():
            if not inspect(connection).has_table(name, schema):
                return []
            clauses = clauses.replace("?", DIALECTS[self.database.family].mark)
            query = f"SELECT {columns} FROM {quote(connection, schema, name)} {clauses}"
            return connection.exec_driver_sql(query, values).mappings().all()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            with self.database.errors(str(self)):
                yield
        except Refusal as refusal:
            raise StoreError(f"{self}: {refusal}") from None


@dataclass(frozen=True)
class Filling:
    """One sink's rows on their way into its table."""

    target: Target
    pending: PendingRows
    writing: Writing | None
    written: Written

    def count(self, rows: int) -> None:
        """Inside a scope the sink returns its summary before the database has seen any row."""
        object.__setattr__(self.written, "rows", rows)


def fill_tables(transaction: Transaction, fillings: Sequence[Filling]) -> None:
    """Write all that the sinks on one database hold, in the order that foreign keys need.

    Every DELETE comes before any INSERT, or a cascade would take new rows with it.
    """
    tables: dict[TableId, SqlTable] = {}
    groups: dict[TableId, list[Filling]] = {}
    changes: dict[TableId, Changes] = {}
    # Sorted, so that runs take their locks in one order, whichever of their sinks ended first.
    for filling in sorted(fillings, key=lambda filling: filling.target.table):
        if table := _open(transaction, filling, changes):
            tables[table.id] = table
            groups.setdefault(table.id, []).append(filling)
        elif filling.writing:
            _reject_all(filling, filling.writing)
    if not tables:
        return
    with fillings[0].target.errors():
        ordered = _parents_first(transaction, list(tables.values()))
        check = transaction.dialect.deferred_check(ordered)
    replaced = [table for table in ordered if transaction.modes[table.id] == "replace"]
    emptied = [table for table in replaced if groups[table.id][0].target.is_emptied]
    had_rows, parts = set(), dict[TableId, slices.Replacement]()
    for table in reversed(replaced):
        (filling,) = groups[table.id]
        with filling.target.errors():
            if table in emptied:
                is_changed = clear(transaction, table, emptied)
            else:
                parts[table.id] = _replacement(transaction.dialect, table, filling)
                is_changed = clear_slices(transaction, table, parts[table.id].slices)
            if is_changed:
                had_rows.add(table.id)
    for table in ordered:
        for filling in groups[table.id]:
            # Another sink may need the changes that this one has made.
            made = changes.get(table.id) if len(groups[table.id]) == 1 else None
            with filling.target.errors():
                _fill(transaction, filling, table, made, parts.get(table.id))
            if table.id in had_rows and not filling.written.rows:  # All were rejected.
                refuse_emptying(filling.target, lambda: True)
    _check_deferred(check, [group[0].target for group in groups.values()])


def _open(
    transaction: Transaction, filling: Filling, changes: dict[TableId, Changes]
) -> SqlTable | None:
    """Find, create or evolve the table. None if there is nothing to create it from."""
    target, wanted = filling.target, filling.pending.columns()
    given = set(map(spelling, wanted))
    for option, names in (("key", target.key), ("by", target.by)):
        if wanted and (missing := [name for name in names if spelling(name) not in given]):
            raise DataError(
                str(target), f"the rows have no {listed(missing)}, which {option}= names"
            )
    with target.errors():
        is_exclusive = (
            target.mode == "replace" or target.evolves or not transaction.table(target.table)
        )
        transaction.claim(target.table, is_exclusive=is_exclusive)
        if is_exclusive and wanted and not transaction.table(target.table):
            filling.pending.adopt_source_types(transaction.dialect, wanted)
            if target.evolves:
                await_values(filling.pending, filling.pending.columns(), target.key)
            transaction.create(target.table, filling.pending.columns(), target.key)
        elif target.evolves and (table := transaction.table(target.table)):
            updates = target.mode == "upsert"
            if made := evolve(transaction.dialect, table, filling.pending, target.key, updates):
                changes[table.id] = made
            transaction.forget_tables()
        if (table := transaction.table(target.table)) is None:
            return None
    if table.id in transaction.modes and "replace" in (transaction.modes[table.id], target.mode):
        raise SharedTargetError(f"two sinks write {target}, and one of them replaces its rows")
    transaction.modes[table.id] = target.mode
    return table


def _parents_first(transaction: Transaction, tables: list[SqlTable]) -> list[SqlTable]:
    """Each table after those that it refers to. Tables in a cycle keep their order."""
    if len(tables) == 1:
        return tables
    parents: dict[TableId, set[TableId]] = {}
    for child, _, parent, _ in transaction.references:
        parents.setdefault(child, set()).add(parent)
    waiting = {table.id: table for table in tables}
    ordered = []
    while waiting:
        held = {store for table in waiting.values() for store in table.stores}
        ready = [
            table
            for table in waiting.values()
            if all(held.isdisjoint(parents.get(s, set()) - table.stores) for s in table.stores)
        ]
        ordered += [waiting.pop(table.id) for table in ready or list(waiting.values())[:1]]
    return ordered


def _replacement(dialect: Dialect, table: SqlTable, filling: Filling) -> slices.Replacement:
    target = filling.target
    if target.where:
        stated = slices.stated(dialect, table, target.where, target.params)
        return slices.Replacement(dialect, table, [stated])
    by = list(_match(target.by, table.columns, target).values())
    groups = slices.of_groups(dialect, by, filling.pending.batches())
    return slices.Replacement(dialect, table, groups, by if filling.writing else ())


def _fill(
    transaction: Transaction,
    filling: Filling,
    table: SqlTable,
    changes: Changes | None,
    replacement: slices.Replacement | None,
) -> None:
    target, dialect, pending = filling.target, transaction.dialect, filling.pending
    wanted = pending.columns()
    columns = _match(
        [*dict.fromkeys([*wanted, *target.key])] if wanted or pending.rows else [],
        table.columns,
        target,
    )
    if target.mode == "upsert" and columns:
        dialect.check_key(table, [columns[name] for name in target.key])
    cleared = _cleared_if_absent(table, pending) if target.nulls_absent and wanted else []
    # SQLite checks a foreign key after the statement, and the others after each row.
    is_ordered = dialect.family == "sqlite" and any(
        each.child == each.parent == table.id for each in transaction.references
    )
    inserter = Inserter(
        dialect,
        table,
        {column.name: column for column in cleared} | columns,
        target.key,
        str(target),
        filling.writing,
        updates=target.mode == "upsert",
        row_by_row=is_ordered,
        evolves=target.evolves,
        refused=changes.refused if changes else None,
    )
    with filling.writing or nullcontext():
        if replacement:
            rows = replacement.write(inserter, pending, str(target))
        else:
            rows = sum(map(inserter.write, pending.batches(cleared)))
    filling.count(rows)
    if changes and changes.refused:
        take_back(dialect, changes, pending)


def _cleared_if_absent(table: SqlTable, pending: PendingRows) -> list[Column]:
    named = pending.named and matching(pending.named, table.columns).values()
    return [each for each in named or table.columns if not (each.is_generated or each.is_numbered)]


def _reject_all(filling: Filling, writing: Writing) -> None:
    """With no row to make a table from, there are only bad ones and deletes, or none."""
    with writing:
        for batch in filling.pending.batches():
            if batch.deletes:
                writing.accept(batch.rows)
                continue
            error = refused_by_sink(f"{filling.target}, row {batch.first}", str(batch.problem))
            writing.reject(batch.item, error)
    filling.count(0)


def _match(wanted: Collection[str], columns: Sequence[Column], target: Target) -> dict[str, Column]:
    found = matching(wanted, columns)
    if missing := [name for name in wanted if name not in found]:
        advice = "spell it as the table does" if target.evolves else "evolve=True adds it"
        raise DataError(
            str(target),
            f"there is no column for {listed(missing)}, as the table has only "
            f"{listed([each.name for each in columns])}; {advice}, or name the columns= to write",
        )
    if made := [name for name, each in found.items() if each.is_generated]:
        problem = f"the table generates {listed(made)} itself; name the other columns= to write"
        raise DataError(str(target), problem)
    return found


def _check_deferred(check: Callable[[], None], targets: list[Target]) -> None:
    with targets[0].errors():
        try:
            check()
        except Refusal as refusal:
            place = targets[0] if len(targets) == 1 else targets[0].database
            raise DataError(str(place), str(refusal)) from refusal.__cause__
