"""MariaDB, which unless told otherwise cuts values, renumbers key 0 and updates the wrong row."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from headrace.io.records.columns import UnparsedColumn, listed
from headrace.io.sql.dialects.base import Dialect, Refusal, Run, mentions
from headrace.io.sql.tables import (
    Column,
    Reference,
    SqlTable,
    SqlType,
    TableId,
    TypeFamily,
    holds_of,
)

_TYPES: dict[str, TypeFamily] = {
    "(var)?char|.*text": "text",
    "(var)?binary|.*blob|geom.*|(multi)?(point|linestring|polygon)": "bytes",
    "(tiny|small|medium|big)?int": "int",
    "decimal": "decimal",
    "float|double": "float",
    "date": "date",
    "datetime|timestamp": "datetime",
    "time": "interval",
    "year": "year",
    "bit": "bits",
    "enum": "enum",
    "set": "set",
    "json": "json",
    "inet[46]|uuid": "literal",
}
# Those that are not an IntegrityError or a DataError: a subquery of many rows (see `on_conflict`),
# bad values, no default, a view's check, a bad geometry, no partition, SIGNAL, overflow, CHECK.
_ROW_ERRORS = {1242, 1292, 1364, 1367, 1369, 1416, 1526, 1644, 1690, 3819, 4025}
_NO_SUCH_TABLE, _NO_SAVEPOINTS, _NOT_ROLLED_BACK = 1146, 1178, 1196
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_THE_TABLE = "table_schema = %s AND table_name = %s"


class MariaDB(Dialect):
    family = "mysql"

    def begin(self) -> None:
        self._made: list[tuple[str, str | None]] = []  # tables, and columns of other tables
        self._widened: dict[tuple[str, Column], str] = {}  # with the definition that each had
        self._unneeded: set[tuple[str, object]] = set()  # those to undo even after a commit
        self.run(
            "SET SESSION autocommit = 0, sql_mode = CONCAT(REPLACE(@@sql_mode, "
            "'EMPTY_STRING_IS_NULL', ''), ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')"
        )
        self._schema, self._packet, logs_statements = self.run(
            "SELECT DATABASE(), @@max_allowed_packet, @@log_bin AND @@binlog_format = 'STATEMENT'"
        ).one()
        # A snapshot would hide the tables that are created meanwhile, and others' latest rows.
        if not logs_statements:
            self.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def home(self) -> tuple[str, str]:
        server = self.run("SELECT CONCAT_WS(' ', @@hostname, @@port, @@datadir)").scalar()
        return server, self._schema or ""

    def describe(self, schema: str | None, name: str) -> SqlTable | None:
        if (found := self._find((schema or self._schema, name))) is None:
            return None
        checks = self.run(
            "SELECT check_clause FROM information_schema.check_constraints "
            "WHERE constraint_schema = %s" + " AND table_name = %s" * self._is_mariadb,
            found[: 1 + self._is_mariadb],
        )
        # MariaDB's JSON is a LONGTEXT with such a check.
        json = {m[1] for (c,) in checks if (m := re.fullmatch(r'json_valid\([`"](.*)[`"]\)', c))}
        columns = []
        for column, base, not_null, has_default, extra, *details in self.run(
            "SELECT column_name, data_type, is_nullable = 'NO', "
            "column_default IS NOT NULL OR extra <> '', extra, column_type, "
            "COALESCE(character_maximum_length, numeric_precision), "
            "COALESCE(numeric_scale, datetime_precision) "
            f"FROM information_schema.columns WHERE {_THE_TABLE} ORDER BY ordinal_position",
            found,
        ):
            kind = _column_type("json" if column in json else base, *details)
            makes_up = not_null and (base == "timestamp" or (base == "enum" and not has_default))
            columns.append(
                Column(
                    column,
                    kind,
                    not_null and not has_default,
                    makes_up,
                    is_generated=bool(re.search("(VIRTUAL|STORED) GENERATED", extra)),
                    is_numbered="auto_increment" in extra,
                )
            )
        return SqlTable(found, columns, frozenset(self._stores(found)))

    def defined_type(self, definition: Any) -> SqlType | None:
        return self.type_choices(Column("", _column_type(*definition), False))[0]

    def begin_batch(self) -> None:
        from sqlalchemy.exc import DBAPIError

        self._has_savepoint = True
        try:
            super().begin_batch()
        except DBAPIError as error:  # A trigger has written to an Aria table.
            if error.orig is None or error.orig.args[0] != _NO_SAVEPOINTS:
                raise
            self._has_savepoint = False

    def end_batch(self) -> None:
        """No RELEASE is needed, since the next batch's savepoint replaces this one."""

    def undo_batch(self) -> str | None:
        if self._has_savepoint:
            super().undo_batch()
            if _NOT_ROLLED_BACK not in [code for _, code, _ in self.run("SHOW WARNINGS")]:
                return None
        return "a trigger has written to a table that cannot roll back; convert that to InnoDB"

    @property
    def _is_mariadb(self) -> bool:
        return getattr(self.connection.dialect, "is_mariadb", False)

    def _find(self, table: TableId) -> TableId | None:
        query = f"SELECT table_schema, table_name FROM information_schema.tables WHERE {_THE_TABLE}"
        return next(((schema, name) for schema, name in self.run(query, table).all()), None)

    def _stores(self, table: TableId) -> set[TableId]:
        """The table and, if it is a view, all that it is made of. Each must roll back."""
        engine, rolls_back = self.run(
            "SELECT engine, transactions = 'YES' FROM information_schema.tables "
            f"LEFT JOIN information_schema.engines USING (engine) WHERE {_THE_TABLE}",
            table,
        ).one()
        if rolls_back:
            return {table}
        if engine:
            raise Refusal(f"{engine} cannot roll back; convert {table[1]!r} to InnoDB")
        query = f"SELECT view_definition FROM information_schema.views WHERE {_THE_TABLE}"
        if not (definition := self.run(query, table).scalar()):
            raise Refusal(
                f"cannot tell whether the view {table[1]!r} can roll back; "
                "grant SHOW VIEW on it, or write to its table"
            )
        # The server keeps a definition with every name in full.
        pairs = set(re.findall(r"`((?:[^`]|``)+)`(?:\.`((?:[^`]|``)+)`)?", definition))
        parts = {self._find((a.replace("``", "`"), b.replace("``", "`"))) for a, b in pairs if b}
        return {table}.union(*(self._stores(part) for part in parts if part and part != table))

    def references(self) -> list[Reference]:
        keys: dict[object, Reference] = {}
        for name, column, to, *tables in self.run(
            "SELECT constraint_name, column_name, referenced_column_name, "
            "table_schema, table_name, "
            "referenced_table_schema, referenced_table_name "
            "FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL "
            # The server opens each table that it looks at, so its own are left out.
            "AND table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')"
        ):
            child, parent = (tables[0], tables[1]), (tables[2], tables[3])
            key = keys.setdefault((child, name), Reference(child, [], parent, []))
            key.columns.append(column)
            key.parent_columns.append(to)
        return list(keys.values())

    def lock_name(self, number: int) -> None:
        self.run(f"SELECT GET_LOCK('headrace {number}', 86400)")

    def lock_rows(self, table: SqlTable) -> None:
        self.run(f"SELECT COUNT(*) FROM {self.quote(*table.id)} FOR UPDATE")

    def create(self, name: str, definition: str, columns: Sequence[str]) -> None:
        # CREATE commits all before it, so it gets a connection of its own. The collation keeps
        # "a", "A" and "a " apart as keys.
        collation = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
        statement = f"CREATE TABLE IF NOT EXISTS {name} ({definition})"
        with self.database.connect(to_write=True) as other:
            other.exec_driver_sql(f"{statement} ENGINE=InnoDB COLLATE={collation}", ())
        self._made.append((name, None))

    def type_choices(self, column: Column) -> list[SqlType]:
        kind = column.type
        sign = " unsigned" * ("unsigned" in kind.sql)
        exact = SqlType("decimal", f"decimal(65, 30){sign}", 65, 30)
        size, places = kind.size or 0, kind.places or 0
        match kind.holds:
            case "int" if not kind.sql.startswith("tinyint(1)"):  # which is BOOLEAN
                bits = _BITS[re.split(r"\W", kind.sql)[0]]
                longer = [SqlType("int", f"bigint{sign}", 64 + bool(sign))] * (bits < 64)
                inexact = SqlType("float", f"double{sign}", 64)
                return [replace(kind, size=bits + bool(sign)), *longer, inexact, exact]
            case "decimal" if size - places <= 35 and places <= 30:
                return [kind, exact]
            case "text" if not kind.is_fixed and kind.sql != "longtext":
                can_be_key = [SqlType("text", "varchar(255)", 255)] * (size < 255)
                return [kind, *can_be_key, SqlType("text", "longtext")]
            case "datetime" if places < 6 and kind.sql.startswith("datetime"):
                return [kind, replace(kind, sql="datetime(6)", places=6)]
        return [kind]

    def pinned(self, table: SqlTable) -> tuple[set[str], set[str]]:
        def found(what: str, where: str, condition: str) -> set[str]:
            query = f"SELECT {what} FROM information_schema.{where} WHERE {condition}"
            return set(self.run(query, table.id).scalars())

        refers = f"{_THE_TABLE} AND referenced_table_name IS NOT NULL"
        is_referred_to = "referenced_table_schema = %s AND referenced_table_name = %s"
        formulas = " ".join(filter(None, found("generation_expression", "columns", _THE_TABLE)))
        return found("column_name", "statistics", f"{_THE_TABLE} AND NOT non_unique"), {
            *found("column_name", "key_column_usage", refers),
            *found("referenced_column_name", "key_column_usage", is_referred_to),
            *(c.name for c in table.columns if mentions(formulas, c.name.replace("`", "``"))),
        }

    @contextmanager
    def altering(self, table: str) -> Iterator[Run]:
        """On a connection of its own, since LOCK and ALTER commit all before them."""
        with self.database.connect(to_write=True) as other:

            def run(statement: str, parameters: Any = ()) -> Any:
                return other.exec_driver_sql(statement, parameters)

            # The wait has an end, as it may be for a lock that our own transaction holds.
            run(
                "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', "
                "sql_quote_show_create = 1, lock_wait_timeout = 60"
            )
            run(f"LOCK TABLES {table} WRITE")
            yield run

    def widen(self, run: Run, table: SqlTable, column: Column, kind: SqlType) -> None:
        # MODIFY drops whatever it does not repeat: the default, NOT NULL, a check, the collation.
        name = self.quote(*table.id)
        quoted = f"`{column.name.replace('`', '``')}`"
        pattern = rf"^  {re.escape(f'{quoted} {column.type.sql}')}( .*?)?,?$"
        rests = re.findall(pattern, run(f"SHOW CREATE TABLE {name}").one()[1], re.MULTILINE)
        if len(rests) != 1:
            raise Refusal(f"cannot find the definition of {column.name!r}, to widen it")
        definition = f"{quoted} {kind.sql}{rests[0]}".replace("%", "%%")
        run(f"ALTER TABLE {name} MODIFY {definition}")
        old = f"{quoted} {column.type.sql}{rests[0]}".replace("%", "%%")
        self._widened.setdefault((name, column), old)

    def add_column(self, run: Run, table: SqlTable, name: str, sql: str) -> None:
        super().add_column(run, table, name, sql)
        self._made.append((self.quote(*table.id), self.quote(name)))

    def take_back(self, table: SqlTable, added: list[str], widened: list[Column]) -> None:
        """Leave the changes for `undo`, since our own transaction is still using the table."""
        name = self.quote(*table.id)
        self._unneeded.update((name, each) for each in [*map(self.quote, added), *widened])

    def undo(self, *, has_committed: bool) -> None:
        from sqlalchemy.exc import SQLAlchemyError

        def alter(table: str, part: object, unless: str, statement: str) -> None:
            if has_committed and (table, part) not in self._unneeded:
                return
            with suppress(OSError, SQLAlchemyError), self.altering(table) as run:
                # Another run may have found the change and used it in the meantime.
                if not run(f"SELECT 1 FROM {table} WHERE {unless} LIMIT 1").first():
                    run(statement)

        for (table, column), definition in self._widened.items():
            # Strict mode refuses a value that is too long or too large, but rounds a fraction.
            name, places = self.quote(column.name), column.type.places or 0
            number = f"MICROSECOND({name}) * 0.000001" if column.type.holds == "datetime" else name
            is_finer = (
                "0" if column.type.holds == "text" else f"{number} <> ROUND({number}, {places})"
            )
            alter(table, column, is_finer, f"ALTER TABLE {table} MODIFY {definition}")
        for table, added in reversed(self._made):
            drop = f"ALTER TABLE {table} DROP COLUMN {added}" if added else f"DROP TABLE {table}"
            alter(table, added, f"{added or 1} IS NOT NULL", drop)

    @contextmanager
    def seeing_all_rows(self, table: SqlTable, references: Sequence[Reference]) -> Iterator[None]:
        """The catalogue hides the foreign keys of a table on which the user has no right.

        But the server opens each table that a DELETE may cascade to, and counts those it opens.
        """
        name = self.quote(*table.id)
        reaches_others = self._opened_by(f"DELETE FROM {name}") > self._opened_by(
            f"SELECT 1 FROM {name}"
        )
        if reaches_others and not self._sees_what_it_reaches(table, references):
            raise Refusal(
                "mode='replace' would reach other tables, by a foreign key or a trigger, that "
                "this user may not see; use mode='upsert', or grant it SELECT on all of their "
                "database"
            )
        yield

    def _opened_by(self, statement: str) -> int:
        status = "SHOW SESSION STATUS WHERE variable_name RLIKE 'table_open_cache_(hits|misses)'"
        counts = []
        for _ in range(3):  # The first may also open the tables of statistics.
            self.run(f"{statement} WHERE false").close()
            counts.append(sum(int(count) for _, count in self.run(status)))
        return min(counts[1] - counts[0], counts[2] - counts[1])

    def _sees_what_it_reaches(self, table: SqlTable, references: Sequence[Reference]) -> bool:
        from sqlalchemy.exc import DBAPIError

        try:
            self.run(f"SELECT 1 FROM {self.quote(table.id[0], 'headrace: no such table')}")
        except DBAPIError as error:
            if error.orig is None or error.orig.args[0] != _NO_SUCH_TABLE:
                return False  # Only a user who may read the whole database is told that.
        triggers = (
            "SELECT 1 FROM information_schema.triggers "
            "WHERE event_object_schema = %s AND event_object_table = %s"
        )
        return bool(references) or any(self.run(triggers, each).first() for each in table.stores)

    def clear(self, table: SqlTable, *, refers_to_itself: bool) -> int:
        if not refers_to_itself:
            return super().clear(table, refers_to_itself=False)
        # MariaDB checks row by row, so it would not delete a row before those that refer to it.
        self.run("SET @checks = @@foreign_key_checks, foreign_key_checks = 0")
        deleted = super().clear(table, refers_to_itself=True)
        self.run("SET foreign_key_checks = @checks")
        return deleted

    def check_key(self, table: SqlTable, key: Sequence[Column]) -> None:
        indexes: dict[str, set[str]] = {}
        for index, column in self.run(
            "SELECT index_name, column_name FROM information_schema.statistics "
            f"WHERE {_THE_TABLE} AND NOT non_unique",
            table.id,
        ):
            indexes.setdefault(index, set()).add(column)
        if set(names := [column.name for column in key]) not in indexes.values():
            raise Refusal(f"upsert needs a primary key or a unique constraint on {listed(names)}")

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        # This clause takes a row that matches any unique index. If its key is another, the
        # subquery of two rows makes the statement fail.
        same = " AND ".join(f"{column} = VALUES({column})" for column in key)
        guard = f"IF({same}, 1, (SELECT 1 UNION ALL SELECT 2))"
        changes = [f"{key[0]} = IF({guard}, {key[0]}, {key[0]})"]
        changes += [f"{column} = VALUES({column})" for column in others]
        return f" ON DUPLICATE KEY UPDATE {', '.join(changes)}"

    def insert(
        self, head: str, marks: Sequence[str], tail: str, columns: Sequence[Collection[Any]]
    ) -> None:
        """One statement for all the rows, which is put together a column at a time."""
        cursor: Any
        with closing(self.connection.connection.cursor()) as cursor:
            literals = [_literals(cursor, column) for column in columns]
            head, tail = cursor.mogrify(head, ()), cursor.mogrify(tail, ())
        rows = "),(".join(map(",".join, zip(*literals, strict=True)))
        del literals
        self._send(f"{head} VALUES ({rows}){tail}")

    def change(self, statement: str, parameters: tuple[Any, ...]) -> int:
        cursor: Any
        with closing(self.connection.connection.cursor()) as cursor:
            return self._send(cursor.mogrify(statement, parameters))

    def _send(self, statement: str) -> int:
        # The server hangs up on a statement that is larger than a packet.
        if len(statement) > self._packet // 5 and len(statement.encode()) + 2 > self._packet:
            raise Refusal(f"the row is larger than max_allowed_packet, {self._packet:,} bytes")
        whole = {"no_parameters": True}
        return self.connection.exec_driver_sql(statement, execution_options=whole).rowcount

    def is_about_a_row(self, error: Any) -> bool:
        return super().is_about_a_row(error) or any(code in _ROW_ERRORS for code in error.args[:1])


def _literals(cursor: Any, column: Collection[Any]) -> list[str]:
    if isinstance(column, UnparsedColumn):
        return [f"'{text}'" if text else "NULL" for text in column.texts]
    literals: list[str] = cursor.mogrify("\x1f".join(["%s"] * len(column)), tuple(column)).split(
        "\x1f"
    )
    if len(literals) > len(column):  # a value holds the separator
        return [cursor.mogrify("%s", (value,)) for value in column]
    return literals


def _column_type(base: str, sql: str, size: int | None, places: int | None) -> SqlType:
    holds = holds_of(base, _TYPES, "unknown")
    if holds == "float":
        size = 32 if base == "float" else 64
    elif holds == "int":
        size = None  # the server checks the range, and names the column
    labels = re.findall(r"'((?:[^']|'')*)'", sql) if holds in ("enum", "set") else []
    return SqlType(
        holds,
        sql,
        size,
        places,
        is_fixed=base in ("char", "binary"),
        labels=frozenset(label.replace("''", "'").replace("\\\\", "\\") for label in labels),
    )
