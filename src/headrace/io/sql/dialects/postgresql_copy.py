"""PostgreSQL's COPY, for those tables in which it does just what an INSERT for each row would."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Collection, Sequence
from contextlib import closing
from functools import cached_property
from itertools import pairwise
from typing import Any

from headrace.io.records.columns import UnparsedColumn
from headrace.io.sql.database import may_pass, sqlstate
from headrace.io.sql.dialects.base import Dialect, Refusal
from headrace.io.sql.tables import Column, SqlTable

FEWEST_ROWS = 32

# COPY ignores rules and views. What looks at the table's other rows would see them at another
# moment: a trigger, a policy, a function, a reference to itself.
_FACTS = """
SELECT relkind = 'r' AND NOT relhasrules AND NOT relrowsecurity
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.oid AND NOT tgisinternal)
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid
        AND (confrelid = t.oid OR condeferrable AND contype <> 'f'))
    AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_proc'::regclass
        AND (classid, objid) IN (
            SELECT tableoid, oid FROM pg_constraint WHERE conrelid = t.oid UNION ALL
            SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = t.oid)),
    ARRAY(SELECT attname::text FROM pg_attribute JOIN pg_constraint ON confrelid = attrelid
        WHERE attrelid = t.oid AND attnum = ANY(confkey))
FROM pg_class t JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = %s AND relname = %s
"""
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_NULL = "\\N"


class Copier:
    def __init__(self, dialect: Dialect, table: SqlTable) -> None:
        self._dialect, self._table = dialect, table
        self._name = dialect.quote(*table.id)
        self._is_usable = dialect.connection.dialect.driver in ("psycopg", "psycopg2")

    def load(
        self, columns: Sequence[Column], cells: Sequence[Collection[Any]], key: Sequence[Column]
    ) -> int | None:
        """Add the rows or, given a `key`, upsert them. None if that is left to INSERT.

        Any error is a `Refusal`, so that smaller batches go on to INSERT, which words it.
        """
        count = len(cells[0])
        if count < FEWEST_ROWS or not self._suits(columns, key):
            return None
        texts = list(map(_texts, cells))
        cuts = _cuts([texts[columns.index(each)] for each in key], count)
        if len(cuts) - 1 > count // FEWEST_ROWS:
            return None
        try:
            if key:
                self._upsert(columns, texts, key, cuts)
            else:
                self._copy(f"{self._name} ({', '.join(self._quoted(columns))})", texts)
        except UnicodeEncodeError:
            raise Refusal("a character cannot be sent") from None
        except Exception as error:
            cause = getattr(error, "orig", error)
            if not (state := sqlstate(cause)) or may_pass(cause):
                raise
            # Two spellings of one key are 21000. Another cause, as a missing right, would recur.
            self._is_usable = state == "21000" or self._dialect.is_about_a_row(cause)
            raise Refusal("COPY has failed") from None
        return count

    def _suits(self, columns: Sequence[Column], key: Sequence[Column]) -> bool:
        is_plain, referred_to = self._facts
        changed = {column.name for column in columns if key and column not in key}
        return self._is_usable and is_plain and changed.isdisjoint(referred_to)

    @cached_property
    def _facts(self) -> tuple[bool, list[str]]:
        return tuple(self._dialect.run(_FACTS, self._table.id).one())

    def _quoted(self, columns: Sequence[Column]) -> list[str]:
        return [self._dialect.quote(column.name) for column in columns]

    def _upsert(
        self,
        columns: Sequence[Column],
        texts: list[Sequence[str]],
        key: Sequence[Column],
        cuts: list[int],
    ) -> None:
        run, names, keys = self._dialect.run, self._quoted(columns), self._quoted(key)
        # Sinks of one shape share it, since each table holds locks until the commit.
        shape = repr((self._name, names, [column.type.sql for column in columns]))
        staging = f"pg_temp.headrace_{hashlib.sha256(shape.encode()).hexdigest()[:32]}"
        listed, own = ", ".join(names), ", ".join(f"c{n}" for n in range(len(names)))
        run(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {staging} (place, {own}) ON COMMIT DROP "
            f"AS SELECT 0, {listed} FROM {self._name} WITH NO DATA"
        )
        self._copy(staging, [list(map(str, range(cuts[-1]))), *texts])
        update = self._dialect.on_conflict(keys, [name for name in names if name not in keys])
        for start, end in pairwise(cuts):
            run(
                f"INSERT INTO {self._name} ({listed}) SELECT {own} FROM {staging} "
                f"WHERE place >= {start} AND place < {end} ORDER BY place{update}"
            )
        run(f"TRUNCATE {staging}")

    def _copy(self, target: str, texts: list[Sequence[str]]) -> None:
        statement = f"COPY {target} FROM STDIN".replace("%%", "%")
        data = "\n".join(map("\t".join, zip(*texts, strict=True))) + "\n"
        cursor: Any
        with closing(self._dialect.connection.connection.cursor()) as cursor:
            if self._dialect.connection.dialect.driver == "psycopg2":
                data.encode()  # whose error the driver would turn into one of the server's
                cursor.copy_expert(statement, io.StringIO(data), 2**16)
            else:
                with cursor.copy(statement) as copy:
                    copy.write(data)


def _cuts(keys: list[Sequence[str]], count: int) -> list[int]:
    """Where to divide the rows, since one statement cannot update a row twice."""
    rows: Sequence[object] = keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))
    cuts, seen = [0], set[object]()
    if len(set(rows)) < len(rows):
        for place, row in enumerate(rows):
            if row in seen:
                cuts.append(place)
                seen.clear()
            seen.add(row)
    return [*cuts, count]


def _texts(column: Collection[Any]) -> Sequence[str]:
    if isinstance(column, UnparsedColumn):
        return column.texts if all(column.texts) else [text or _NULL for text in column.texts]
    texts: Sequence[Any] = column if isinstance(column, list) else list(column)
    try:
        whole = "".join(texts)
    except TypeError:
        texts = [
            each if each is None else f"\\x{each.hex()}" if type(each) is bytes else str(each)
            for each in texts
        ]
        whole = "".join(filter(None, texts))
    else:
        if not any(mark in whole for mark in _ESCAPES):
            return texts
    for mark, escape in _ESCAPES.items():
        if mark in whole:
            texts = [text and text.replace(mark, escape) for text in texts]
    return [_NULL if text is None else text for text in texts]
