"""Append to, replace or upsert a table, in one transaction."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from headrace import Load
from headrace.extend import check_cancelled, sink, stage
from headrace.io.errors import DataError, StoreError
from headrace.io.output import Written, each_row
from headrace.io.records.columns import Columns, column_names, listed
from headrace.io.records.schema import spelling
from headrace.io.sql.database import Database, DatabaseUrl, Family, quote, split_table
from headrace.io.sql.fitting import fitter
from headrace.io.sql.parsing import reading_text
from headrace.io.sql.spool import Batch, Spool, convert
from headrace.io.sql.transaction import Transaction

Mode = Literal["append", "replace", "upsert"]


def write_sql(
    url: DatabaseUrl,
    table: str,
    mode: Mode = "append",
    key: str | Sequence[str] | None = None,
    *,
    columns: Columns | None = None,
) -> Load[Iterable[object], Written]:
    """Write dicts or records to a table, which is created if it is missing.

    >>> stock = write_sql("sqlite:///shop.db", "stock", mode="upsert", key="item")
    >>> stock.run([{"item": "Tea", "on_hand": 12}])
    Written(location='sqlite:///shop.db, table stock', rows=1)

    "replace" swaps the table's rows and keeps its definition. "upsert" updates the rows whose
    `key` is already there. `key` is also the primary key of a new table. `columns` (names, or a
    record class) selects what is written, and lets a table be created when there are no rows.
    """
    database = Database(url)
    if database.family == "other":
        raise ValueError(f"write_sql supports SQLite, PostgreSQL and MariaDB, not {database}")
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be 'append', 'replace' or 'upsert', not {mode!r}")
    keys = (key,) if isinstance(key, str) else tuple(key or ())
    if mode == "upsert" and not keys:
        raise ValueError("mode='upsert' needs key=, the column or columns that identify a row")
    split_table(table)
    names = None if columns is None else column_names(columns)
    record = columns if isinstance(columns, type) else None
    target = _Target(database, table, mode, keys, names, record)
    return sink(target.write, name="write_sql", place=str(target))


@dataclass(frozen=True)
class _Target:
    database: Database
    table: str
    mode: Mode
    key: tuple[str, ...]
    columns: tuple[str, ...] | None
    record: type | None

    def __str__(self) -> str:
        return f"{self.database}, table {self.table}"

    def write(self, rows: Iterable[object]) -> Written:
        if self.database.family != "sqlite":  # so that a wrong URL shows before the rows are made
            self.database.connect(to_write=True).close()
        spool = Spool(self.columns, self.record, str(self))
        try:
            spool.fill(each_row(rows, self))
        except BaseException:
            spool.close()
            raise
        load = _Load(self, spool)
        stage(
            prepare=load.prepare,
            publish=load.publish,
            discard=load.discard,
            name=str(self),
            appends=self.mode == "append",
            first=True,
        )
        return Written(str(self), spool.rows)


class _Load:
    """One run's rows on their way into the table."""

    _transaction: Transaction

    def __init__(self, target: _Target, spool: Spool) -> None:
        self._target = target
        self._spool = spool
        self._place = str(target)
        self._family: Family = target.database.family
        self._joined = False

    def prepare(self, shared: dict[Any, Any]) -> None:
        database = self._target.database
        identity = (Transaction, database.identity())
        is_new = identity not in shared
        if is_new:
            shared[identity] = Transaction(database)
        self._transaction, self._joined = shared[identity], True
        with database.errors(self._place):
            if is_new:
                self._transaction.begin()
            self._load()
        self._spool.close()

    def publish(self) -> None:
        with self._target.database.errors(self._place):
            self._transaction.commit()

    def discard(self) -> None:
        self._spool.close()
        if self._joined:
            self._transaction.roll_back()

    def _load(self) -> None:
        from sqlalchemy import inspect

        target, transaction = self._target, self._transaction
        replaces = target.mode == "replace"
        if target.table in transaction.tables and (replaces or transaction.tables[target.table]):
            raise ValueError(f"two sinks write {target}, and one of them replaces its rows")
        transaction.tables[target.table] = replaces
        wanted = self._spool.columns()
        if wanted and (missing := [name for name in target.key if name not in wanted]):
            raise DataError(self._place, f"the rows have no {listed(missing)}, which key= names")

        schema, name = split_table(target.table)
        if replaces or not transaction.has_table(target.table):
            transaction.lock(target.table)
            if not transaction.has_table(target.table):
                if not wanted:
                    return
                transaction.create(target.table, wanted, target.key)
        inspector = inspect(transaction.connection)
        columns = self._match(wanted, inspector.get_columns(name, schema))
        if self._family == "mysql":
            self._check_engine(inspector.get_table_options(name, schema))
        if target.mode == "upsert" and self._family == "mysql" and wanted:
            self._check_key(inspector, {columns[part]["name"] for part in target.key})
        if replaces:  # not DROP or TRUNCATE, which MariaDB cannot roll back
            transaction.run(f"DELETE FROM {transaction.name(target.table)}")
        for batch in self._spool.batches():
            check_cancelled()
            self._fit(batch, columns)
            self._insert(batch, columns)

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
        schema, name = split_table(self._target.table)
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
