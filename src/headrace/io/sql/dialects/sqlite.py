"""SQLite, where a column's declared type is only a name that decides what it converts."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, takewhile
from typing import Any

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

# The first that matches counts, as in SQLite's own rules for affinity.
_DECLARED: dict[str, TypeFamily] = {
    ".*(INTERVAL|POINT).*": "other",
    ".*INT.*": "int",
    ".*(CHAR|CLOB|TEXT).*": "text",
    ".*BLOB.*|": "any",
    ".*(REAL|FLOA|DOUB).*": "float",
    "BOOL.*": "bool",
    "(DEC|NUM).*": "decimal",
    "(DATETIME|TIMESTAMP).*": "datetime",
    "DATE": "date",
    "JSONB?": "json",
}
_CELLS_IN_A_STATEMENT = 4000
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)  # SQLite folds only these


class SQLite(Dialect):
    family = "sqlite"
    mark = "?"
    with_defaults = (
        'SELECT name FROM pragma_table_info(?) WHERE dflt_value NOTNULL OR "notnull" OR pk'
    )

    def begin(self) -> None:
        self._widened: set[tuple[TableId, str]] = set()
        self.run("PRAGMA foreign_keys = ON")
        # EXCLUSIVE, so that a reader cannot make the commit fail after files were published.
        # That locks the whole file, so `lock_name` and `lock_rows` have nothing to do.
        self.run("BEGIN EXCLUSIVE")

    def home(self) -> tuple[str, str]:
        return self.run("SELECT file FROM pragma_database_list").scalar(), "main"

    def describe(self, schema: str | None, name: str) -> SqlTable | None:
        query = 'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?, ?)'
        if not (found := self.run(query, (name, schema or "main")).all()):
            return None
        keys = Counter(declared.upper() for _, declared, _, _, in_key, _ in found if in_key)
        is_numbered = keys == {"INTEGER": 1}  # such a key is the rowid, which SQLite fills in
        columns = []
        for column, declared, not_null, default, in_key, hidden in found:
            holds = holds_of(declared.upper(), _DECLARED, "other")
            if (_id(name), column) in self._widened:
                holds = "decimal"
            needs_value = not is_numbered if in_key else bool(not_null)
            columns.append(
                Column(
                    column,
                    SqlType(holds, declared),
                    is_required=needs_value and default is None and hidden < 2,
                    lets_null_by=needs_value and not not_null,
                    is_generated=hidden > 1,
                )
            )
        return SqlTable(_id(name), columns, frozenset({_id(name)}))

    def references(self) -> list[Reference]:
        keys: dict[object, Reference] = {}
        for child, number, parent, column, to in self.run(
            'SELECT t.name, k.id, k."table", k."from", coalesce(k."to", '
            '(SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1)) '
            "FROM sqlite_master t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table'"
        ):
            key = keys.setdefault((child, number), Reference(_id(child), [], _id(parent), []))
            key.columns.append(column)
            key.parent_columns.append(to)
        return list(keys.values())

    def type_choices(self, column: Column) -> list[SqlType]:
        kind = column.type
        return [kind, SqlType("decimal", kind.sql)] if kind.holds == "int" else [kind]

    def pinned(self, table: SqlTable) -> tuple[set[str], set[str]]:
        keys = self.run(
            "SELECT name FROM pragma_table_info(:t) WHERE pk UNION "
            'SELECT "from" FROM pragma_foreign_key_list(:t) UNION '
            "SELECT c.name FROM pragma_index_list(:t) i, pragma_index_info(i.name) c "
            'WHERE i."unique"',
            {"t": table.id[1]},
        ).scalars()
        formulas = " ".join(
            map(_enclosed, re.split(r"(?i)\bAS\s*(?=\()", self._definition(table))[1:])
        )
        is_strict = self._is_strict(table)
        return set(keys), {c.name for c in table.columns if is_strict or mentions(formulas, c.name)}

    def _is_strict(self, table: SqlTable) -> bool:
        return mentions(self._definition(table).rpartition(")")[2], "STRICT")

    def add_column(self, run: Run, table: SqlTable, name: str, sql: str) -> None:
        if self._is_strict(table) and sql not in ("INTEGER", "REAL", "BLOB"):
            sql = "INTEGER" if sql == "BOOLEAN" else "TEXT"
        super().add_column(run, table, name, sql)

    def widen(self, run: Run, table: SqlTable, column: Column, kind: SqlType) -> None:
        """An INTEGER column stores a fraction just as a DECIMAL does. Only our check must yield."""
        self._widened.add((table.id, column.name))

    def deferred_check(self, tables: Sequence[SqlTable]) -> Callable[[], None]:
        """SQLite can only list all broken references, and some may have been there before."""
        deferring = [t for t in tables if re.search(r"\bDEFERRED\b", self._definition(t), re.I)]
        query = "SELECT count(*) FROM pragma_foreign_key_check(?)"

        def broken() -> int:
            return sum(self.run(query, table.id[1:]).scalar() for table in deferring)

        before = broken()

        def check() -> None:
            if broken() > before:
                raise Refusal("FOREIGN KEY constraint failed")

        return check

    def _definition(self, table: SqlTable) -> str:
        query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
        return self.run(query, table.id[1:]).scalar() or ""

    def verb(self, verb: str, table: SqlTable) -> str:
        """A table may declare that a conflict drops the row, or deletes the other one."""
        definition = self._definition(table)
        # OR ABORT is added only where needed, since it also overrules what triggers do.
        return f"{verb} OR ABORT" if re.search(r"\bON\s+CONFLICT\b", definition, re.I) else verb

    def insert(
        self, head: str, marks: Sequence[str], tail: str, columns: Sequence[Collection[Any]]
    ) -> None:
        """Many rows to a statement, which is much quicker than a statement for each."""
        width, row = len(marks), f"({', '.join(marks)})"
        cells: list[Any] = [None] * (width * len(columns[0]))
        for n, column in enumerate(columns):
            cells[n::width] = column
        step = max(1, _CELLS_IN_A_STATEMENT // width) * width
        for start in range(0, len(cells), step):
            part = tuple(cells[start : start + step])
            self.run(f"{head} VALUES {', '.join([row] * (len(part) // width))}{tail}", part)

    def undo_batch(self) -> str | None:
        driver: Any = self.connection.connection.driver_connection
        return super().undo_batch() if driver.in_transaction else "that undoes the whole write"


def _enclosed(sql: str) -> str:
    """Up to the bracket that closes the first."""
    depths = accumulate((mark == "(") - (mark == ")") for mark in sql)
    return sql[: len(list(takewhile(bool, depths)))]


def _id(name: str) -> TableId:
    return "main", name.translate(_LOWER)
