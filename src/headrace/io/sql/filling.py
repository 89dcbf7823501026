"""Move spooled rows into their tables, inside a transaction."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from headrace.extend import check_cancelled
from headrace.io.errors import DataError, StoreError
from headrace.io.records.columns import listed
from headrace.io.records.schema import spelling
from headrace.io.sql.database import Database, quote, split_table
from headrace.io.sql.parsing import reading_text
from headrace.io.sql.spool import Batch, Spool, convert
from headrace.io.sql.transaction import Transaction
from headrace.io.sql.value_checks import fitter

Mode = Literal["append", "replace", "upsert"]


@dataclass(frozen=True)
class Target:
    database: Database
    table: str
    mode: Mode
    key: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.database}, table {self.table}"


def fill_tables(transaction: Transaction, outputs: Iterable[tuple[Target, Spool]]) -> None:
    """Write all that the sinks on one database hold, in the order that foreign keys need.

    Every DELETE comes before any INSERT, or a cascade would take new rows with it.
    """
    # Sorted, so that runs take their locks in one order, whichever of their sinks ended first.
    outputs = sorted(outputs, key=lambda output: output[0].table)
    for (one, _), (other, _) in pairwise(outputs):
        if one.table == other.table and "replace" in (one.mode, other.mode):
            raise ValueError(f"two sinks write {one}, and one of them replaces its rows")
    fillings = [_Filling(transaction, *output) for output in outputs]
    fillings = _parents_first([filling for filling in fillings if filling.open()])
    for filling in reversed(fillings):
        filling.clear()
    for filling in fillings:
        filling.fill()


def _parents_first(fillings: list[_Filling]) -> list[_Filling]:
    """Each table after those that it refers to. Tables in a cycle keep their order."""
    waiting = {filling: filling.parents() if len(fillings) > 1 else set() for filling in fillings}
    ordered = []
    while waiting:
        names = {filling.name for filling in waiting}
        ready = (filling for filling, parents in waiting.items() if parents.isdisjoint(names))
        ordered.append(next(ready, next(iter(waiting))))
        del waiting[ordered[-1]]
    return ordered


class _Filling:
    """One sink's rows on their way into its table."""

    def __init__(self, transaction: Transaction, target: Target, spool: Spool) -> None:
        self._transaction = transaction
        self._target = target
        self._spool = spool
        self._place = str(target)
        self._family = target.database.family
        self._schema, self.name = split_table(target.table)
        self._columns: dict[str, Any] = {}

    def open(self) -> bool:
        """Find or create the table, and check it. False if there is nothing to create it from."""
        from sqlalchemy import inspect

        target, transaction = self._target, self._transaction
        wanted = self._spool.columns()
        if wanted and (missing := [name for name in target.key if name not in wanted]):
            raise DataError(self._place, f"the rows have no {listed(missing)}, which key= names")
        with target.database.errors(self._place):
            if target.mode == "replace" or not transaction.has_table(target.table):
                transaction.lock(target.table)
                if not transaction.has_table(target.table):
                    if not wanted:
                        return False
                    transaction.create(target.table, wanted, target.key)
            inspector = inspect(transaction.connection)
            self._columns = self._match(wanted, inspector.get_columns(self.name, self._schema))
            if self._family == "mysql":
                self._check_engine(inspector.get_table_options(self.name, self._schema))
                if target.mode == "upsert" and wanted:
                    self._check_key(inspector, {self._columns[k]["name"] for k in target.key})
        return True

    def parents(self) -> set[str]:
        """The other tables that this one refers to."""
        from sqlalchemy import inspect

        with self._target.database.errors(self._place):
            keys = inspect(self._transaction.connection).get_foreign_keys(self.name, self._schema)
        return {key["referred_table"] for key in keys} - {self.name}

    def clear(self) -> None:
        if self._target.mode == "replace":  # not DROP or TRUNCATE, which MariaDB cannot roll back
            with self._target.database.errors(self._place):
                self._transaction.run(f"DELETE FROM {self._transaction.name(self._target.table)}")

    def fill(self) -> None:
        with self._target.database.errors(self._place):
            for batch in self._spool.batches():
                check_cancelled()
                self._fit(batch, self._columns)
                self._insert(batch, self._columns)

    def _match(self, wanted: Iterable[str], columns: Sequence[Any]) -> dict[str, Any]:
        """The table's column for each of the rows' names, whatever its case or spacing."""
        if self._family == "mysql":  # where SQLAlchemy leaves a backtick escaped
            columns = [{**c, "name": c["name"].replace("``", "`")} for c in columns]
        exact = {column["name"]: column for column in columns}
        loose: dict[str, Any] = {}
        for name, column in exact.items():  # a name that fits two columns fits neither
            loose[spelling(name)] = None if spelling(name) in loose else column
        found = {name: exact.get(name) or loose.get(spelling(name)) for name in wanted}
        if missing := [name for name, column in found.items() if column is None]:
            raise DataError(
                self._place,
                f"there is no column for {listed(missing)}, as the table has only "
                f"{listed([column['name'] for column in columns])}; "
                "add it, or name the columns= to write",
            )
        return found

    def _check_engine(self, options: dict[str, Any]) -> None:
        engine = options.get("mysql_engine") or options.get("mariadb_engine") or "InnoDB"
        if engine.lower() in ("myisam", "aria", "memory", "csv", "archive"):
            raise StoreError(f"{self._place}: {engine} cannot roll back; convert it to InnoDB")

    def _check_key(self, inspector: Any, key: set[str]) -> None:
        """The others refuse an upsert with no such index, where MariaDB would add duplicates."""
        schema, name = self._schema, self.name
        unique = [i["column_names"] for i in inspector.get_indexes(name, schema) if i["unique"]]
        unique.append(inspector.get_pk_constraint(name, schema)["constrained_columns"])
        if key not in map(set, unique):
            raise StoreError(
                f"{self._place}: upsert needs a primary key or a unique constraint on "
                f"{listed(self._target.key)}"
            )

    def _fit(self, batch: Batch, columns: dict[str, Any]) -> None:
        first, names, kinds, cells = batch
        width = len(names)
        if len({columns[name]["name"] for name in names}) < width:
            raise DataError(f"{self._place}, row {first}", f"two of {listed(names)} are one column")
        for n, name in enumerate(names):
            column = columns[name]["type"]
            fit = fitter(column, self._family, kinds[n])
            if "text" in kinds[n]:
                fit = reading_text(column, self._family, fit)
            if fit:
                cells[n::width] = convert(fit, cells[n::width], self._place, first, name)
        for name in self._target.key:  # NULL equals nothing, so such a row would be doubled
            values = cells[names.index(name) :: width] if name in names else [None]
            if None in values:
                place = f"{self._place}, row {first + values.index(None)}"
                raise DataError(place, f"column {name!r}: the key is missing")

    def _insert(self, batch: Batch, columns: dict[str, Any]) -> None:
        transaction, cells, width = self._transaction, batch.cells, len(batch.names)
        quoted = {n: quote(transaction.connection, columns[n]["name"]) for n in batch.names}
        head = f"INSERT INTO {transaction.name(self._target.table)} ({', '.join(quoted.values())})"
        tail = self._on_conflict(quoted) if self._target.mode == "upsert" else ""
        mark = "?" if transaction.connection.dialect.paramstyle == "qmark" else "%s"
        row = f"({', '.join([mark] * width)})"
        # SQLite is much quicker with many rows to a statement. PyMySQL makes such statements
        # itself, but then forgets to unescape a % that follows the values.
        if self._family == "sqlite" or (self._family == "mysql" and "%" in tail):
            step = max(1, 4000 // width) * width
            for start in range(0, len(cells), step):
                part = tuple(cells[start : start + step])
                rows = ", ".join([row] * (len(part) // width))
                transaction.run(f"{head} VALUES {rows}{tail}", part)
        else:
            transaction.run(
                f"{head} VALUES {row}{tail}", list(zip(*[iter(cells)] * width, strict=True))
            )

    def _on_conflict(self, quoted: dict[str, str]) -> str:
        key = [quoted[name] for name in self._target.key]
        updated = [column for column in quoted.values() if column not in key] or key
        if self._family == "mysql":
            return " ON DUPLICATE KEY UPDATE " + ", ".join(f"{c} = VALUES({c})" for c in updated)
        changes = ", ".join(f"{column} = excluded.{column}" for column in updated)
        return f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
