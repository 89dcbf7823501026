"""Change a table so that it takes the rows: add columns, and widen types. No value changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from headrace.extend import check_cancelled
from headrace.io.records.schema import spelling
from headrace.io.sql.dialects.base import Dialect, Refusal, Run
from headrace.io.sql.tables import Column, SqlTable, SqlType, matching
from headrace.io.sql.write.batches import RowBatch, StoredColumn
from headrace.io.sql.write.new_columns import NewColumn, column_type, merged
from headrace.io.sql.write.pending_rows import PendingRows
from headrace.io.sql.write.value_checks import fits, locally_fitted
from headrace.io.sql.write.value_rules import Rules


class Changes(NamedTuple):
    table: SqlTable  # as it was
    added: list[str]
    widened: list[Column]
    refused: set[int]  # the rows that the database has refused since


def evolve(
    dialect: Dialect, table: SqlTable, pending: PendingRows, key: Sequence[str], updates: bool
) -> Changes | None:
    known = {spelling(column.name) for column in table.columns}
    has_every_column = known.issuperset(map(spelling, pending.columns()))
    if has_every_column and not _widenings(dialect, table, pending):
        return None
    pending.sift(partial(_problem, dialect, table, key, updates))
    pending.adopt_source_types(dialect, [n for n in pending.columns() if spelling(n) not in known])
    wanted = pending.columns()
    new = {name: column for name, column in wanted.items() if spelling(name) not in known}
    await_values(pending, new, key)
    kept = merged({name: new[name] for name in pending.columns() if name in new})
    added = {name: column_type(each, dialect.family, is_key=False) for name, each in kept.items()}
    widened = _widenings(dialect, table, pending)
    if not (added or widened):
        return None
    if dialect.family == "mysql" and len(table.stores) > 1:
        raise Refusal("evolve=True cannot change a view; write to its table")
    with dialect.altering(dialect.quote(*table.id)) as run:
        for column, choices in widened.items():
            kind = _keeping_values(dialect, run, table, column, choices)
            dialect.widen(run, table, column, kind)
        for name, sql in added.items():
            dialect.add_column(run, table, name, sql)
    return Changes(table, list(added), list(widened), set())


def take_back(dialect: Dialect, changes: Changes, pending: PendingRows) -> None:
    """Undo what only the rows needed that the database then refused, as for a duplicate key."""

    def problem(batch: RowBatch) -> str | None:
        numbers = range(batch.first, batch.first + batch.rows)
        return None if changes.refused.isdisjoint(numbers) else "refused"

    pending.sift(problem)
    await_values(pending, pending.columns(), ())
    given = set(map(spelling, pending.columns()))
    too_narrow = _widenings(dialect, changes.table, pending)
    dialect.take_back(
        changes.table,
        [name for name in changes.added if spelling(name) not in given],
        [column for column in changes.widened if column not in too_narrow],
    )


def _problem(
    dialect: Dialect, table: SqlTable, key: Sequence[str], updates: bool, batch: RowBatch
) -> str | None:
    """Why some of these rows would be bad however the table were changed."""
    check_cancelled()
    columns, keys = matching(batch.names, table.columns), set(map(spelling, key))
    given = set(map(spelling, batch.names))
    for name in [*key, *(each.name for each in table.columns if each.is_required and not updates)]:
        if spelling(name) not in given and (name in key or not dialect.has_triggers(table)):
            return f"column {name!r}: the {'key' if name in key else 'value'} is missing"
    for name, cells in zip(batch.names, batch.columns, strict=True):
        if spelling(name) in keys and None in cells.values:
            return f"column {name!r}: the key is missing"
        if (column := columns.get(name)) is None:
            continue
        own, *wider = _choices(dialect, table, column, cells.kinds)
        try:
            values = locally_fitted(cells, own, Rules(dialect.family), is_alone=batch.rows == 1)
        except Refusal as refusal:
            if not any(fits(cells, each, dialect.family) for each in wider):
                return f"column {name!r}: {refusal}"
        else:
            if column.is_required and None in values and not dialect.has_triggers(table):
                return f"column {name!r}: the value is missing"
    return None


def await_values(pending: PendingRows, new: Mapping[str, NewColumn], key: Sequence[str]) -> None:
    """Nulls say nothing of a new column's type, so it is left out until it has a value."""
    unknown = {name for name, (kinds, sql) in new.items() if not (kinds or sql)}
    keys = set(map(spelling, key))
    pending.leave_out({name for name in unknown if spelling(name) not in keys})


def would_widen(dialect: Dialect, table: SqlTable, column: Column, cells: StoredColumn) -> bool:
    """Whether `evolve` would widen the column for these values."""
    own, *wider = _choices(dialect, table, column, cells.kinds)
    return bool(wider) and any(_takers(dialect, cells, own, wider))


def _widenings(
    dialect: Dialect, table: SqlTable, pending: PendingRows
) -> dict[Column, list[SqlType]]:
    """The columns that are too narrow, each with the types that would do, the narrowest first."""
    columns = matching(pending.columns(), table.columns)
    kinds: dict[Column, set[str]] = {}
    for name, wanted in pending.columns().items():
        if name in columns:
            kinds.setdefault(columns[name], set()).update(wanted.kinds)
    choices = {column: _choices(dialect, table, column, kinds[column]) for column in kinds}
    found = {}
    for batch in pending.batches():
        check_cancelled()
        for name, cells in zip(() if batch.problem else batch.names, batch.columns, strict=False):
            if (column := columns.get(name)) and len(choices[column]) > 1:
                own, *wider = choices[column]
                for takers in filter(None, _takers(dialect, cells, own, wider)):
                    if both := [each for each in choices[column] if each in takers]:
                        found[column] = choices[column] = both
    return found


def _choices(dialect: Dialect, table: SqlTable, column: Column, kinds: Set[str]) -> list[SqlType]:
    """As in a new table, a column is of floats only if floats are what it gets."""
    own, *wider = dialect.choices(table, column)
    gets_floats = "float" in kinds and kinds <= {"float", "int", "not finite"}
    return [own, *(each for each in wider if gets_floats or each.holds != "float")]


def _takers(
    dialect: Dialect, cells: StoredColumn, own: SqlType, wider: list[SqlType]
) -> Iterator[list[SqlType]]:
    """For each value that `own` refuses, the types that take it. For a bad one there are none."""
    if fits(cells, own, dialect.family):
        return
    for value in cells.values:
        is_number = not isinstance(value, float | Decimal) or Decimal(value).is_finite()
        if is_number and not fits(alone := StoredColumn.of([value]), own, dialect.family):
            yield [each for each in wider if fits(alone, each, dialect.family)]


def _keeping_values(
    dialect: Dialect, run: Run, table: SqlTable, column: Column, choices: list[SqlType]
) -> SqlType:
    """The first type that changes none of the values that are there. Only a float could."""
    beyond = f"{dialect.quote(column.name)} NOT BETWEEN -{2**53} AND {2**53}"
    query = f"SELECT 1 FROM {dialect.quote(*table.id)} WHERE {beyond} LIMIT 1"
    for choice in choices:
        if choice.holds != "float" or not run(query).first():
            return choice
    raise Refusal(f"no type holds both the old and the new values of {column.name!r}")
