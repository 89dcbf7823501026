"""PostgreSQL, whose types are open-ended: domains, arrays and ranges of any other, and more."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from headrace.io.errors import excerpt
from headrace.io.records.columns import UnparsedColumn
from headrace.io.sql.database import reason, sqlstate
from headrace.io.sql.dialects.base import Dialect, Loader, Refusal, Run
from headrace.io.sql.dialects.postgresql_copy import Copier
from headrace.io.sql.tables import Column, Reference, SqlTable, SqlType, TypeFamily, holds_of

# So that values are printed in full, and in the one form that drivers read.
EXACT_OUTPUT = (
    "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; "
    "SET LOCAL extra_float_digits = 3"
)

_BUILT_IN: dict[str, TypeFamily] = {
    "text|varchar|bpchar": "text",
    "bytea": "bytes",
    "bool": "bool",
    "int[248]": "int",
    "numeric": "decimal",
    "float[48]": "float",
    "date": "date",
    "timestamp(tz)?": "datetime",
    "time(tz)?": "time",
    "interval": "interval",
    "jsonb?": "json",
    "uuid|inet|cidr|macaddr8?|xml|(var)?bit|tsvector|tsquery|jsonpath": "literal",
}
_TYPE = """
SELECT typname, typnamespace = 'pg_catalog'::regnamespace, typtype, typcategory, typlen, typdelim,
    typtypmod, format_type(t.oid, %s),
    CASE WHEN typtype = 'd' THEN typbasetype
        WHEN typinput = 'array_in'::regproc THEN typelem
        WHEN typtype = 'r' THEN (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
        -- Through JSON, since the column is there only from version 14.
        WHEN typtype = 'm' THEN (SELECT rngtypid FROM pg_range r
            WHERE to_jsonb(r) ->> 'rngmultitypid' = t.oid::text)
    END
FROM pg_type t WHERE t.oid = %s
"""
_COLUMNS = r"""
SELECT attname, atttypid, atttypmod, attnotnull AND NOT atthasdef AND attidentity = '',
    CASE WHEN attidentity <> '' THEN pg_get_serial_sequence(attrelid::regclass::text, attname)
        ELSE substring(pg_get_expr(adbin, adrelid) FROM '^nextval[(]''([^'']*)''::regclass[)]$')
    END,
    (SELECT typname FROM pg_type t WHERE t.oid = atttypid AND typtype = 'd'),
    attidentity = 'a' OR attgenerated <> ''
FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# A table, with the tables under a view and the partitions under a table.
_STORES = """
WITH RECURSIVE part(id) AS (
    SELECT %s::oid UNION
    SELECT under FROM part, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = id UNION
        SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
        WHERE ev_class = id AND ev_type = '1' AND classid = 'pg_rewrite'::regclass
            AND refclassid = 'pg_class'::regclass
    ) AS found(under)
)
SELECT nspname, relname FROM part JOIN pg_class c ON c.oid = id
JOIN pg_namespace n ON n.oid = relnamespace
"""
_COLLATION = """
SELECT collation_schema, collation_name FROM information_schema.columns
WHERE (table_schema, table_name, column_name) = (%s, %s, %s) AND collation_name IS NOT NULL
"""
_PINNED = """
SELECT attname,
    EXISTS (SELECT FROM pg_index
        WHERE indrelid = attrelid AND indisunique AND attnum = ANY(indkey)),
    EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = attrelid AND contype = 'f' AND attnum = ANY(conkey))
    OR attname IN (SELECT column_name FROM information_schema.column_column_usage
        WHERE (table_schema, table_name) = (nspname, relname))
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = %s AND relname = %s AND attnum > 0
"""
# The columns that are unique by themselves, in a table where nothing can change or drop a row.
_UNIQUE = """
SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
JOIN pg_class t ON t.oid = indrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = %s AND relname = %s AND indisunique AND indimmediate AND indnkeyatts = 1
    AND indpred IS NULL AND NOT (relhasrules OR relrowsecurity OR relhassubclass)
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.oid AND NOT tgisinternal)
    AND has_column_privilege(t.oid, attnum, 'SELECT')
"""
_REPEATS = """
SELECT place - 1 FROM (
    SELECT *, row_number() OVER (PARTITION BY given ORDER BY place) AS turn
    FROM unnest(%s::{type}[]) WITH ORDINALITY AS each(given, place) WHERE given IS NOT NULL
) AS numbered WHERE turn > 1 OR EXISTS (SELECT FROM {table} t WHERE t.{column} = numbered.given)
"""
_REFERENCES = """
SELECT cn.nspname, c.relname, pn.nspname, p.relname, condeferred AND confdeltype = 'a',
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY(conkey)
        ORDER BY array_position(conkey, attnum)),
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = confrelid
        AND attnum = ANY(confkey) ORDER BY array_position(confkey, attnum))
FROM pg_constraint
JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE contype = 'f'
"""


class PostgreSQL(Dialect):
    family = "postgresql"
    with_defaults = Dialect.with_defaults.removesuffix(")") + " OR domain_name IS NOT NULL)"

    def begin(self) -> None:
        self._types: dict[tuple[int, int], SqlType] = {}
        self._deferred: list[Reference] = []
        self._held: set[str] = set()  # the sequences that would roll back
        self.run(EXACT_OUTPUT)

    def home(self) -> tuple[str, str]:
        started, database, schema = self.run(
            "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database(), "
            "current_schema()"
        ).one()
        return f"{started} {database}", schema or ""

    def describe(self, schema: str | None, name: str) -> SqlTable | None:
        if (found := self._find(schema, name)) is None:
            if name != name.lower() and self._find(schema, name.lower()):
                raise Refusal(
                    f"there is no such table, but there is {name.lower()!r}, as PostgreSQL folds "
                    "a name that is not quoted; give that name, or create this table first"
                )
            return None
        oid, schema, name = found
        columns = [
            Column(column, self._type(type_id, modifier), is_required, False, *more)
            for column, type_id, modifier, is_required, *more in self.run(_COLUMNS, (oid,)).all()
        ]
        columns = [replace(c, is_numbered=bool(c.sequence)) for c in columns]
        return SqlTable((schema, name), columns, frozenset(map(tuple, self.run(_STORES, (oid,)))))

    def _find(self, schema: str | None, name: str) -> tuple[int, str, str] | None:
        # Not `to_regclass`, whose cache may not know yet of a table that another run has created.
        found: tuple[int, str, str] | None = self.run(
            "SELECT c.oid, nspname, relname FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = relnamespace, "
            "array_position(COALESCE(%s::name[], current_schemas(true)), nspname) AS position "
            "WHERE relname = %s::name AND position IS NOT NULL ORDER BY position",
            (schema and [schema], name),
        ).first()
        return found

    def defined_type(self, definition: Any) -> SqlType | None:
        query = "SELECT typtype = 'p' FROM pg_type WHERE oid = %s"  # No column has a pseudo-type.
        return (
            self._type(*definition) if self.run(query, definition[:1]).scalar() is False else None
        )

    def repeats(
        self, table: SqlTable, columns: Sequence[Column], cells: Sequence[Collection[Any]]
    ) -> list[int]:
        unique = self.run(_UNIQUE, table.id).scalars().all()
        for column, values in zip(columns, cells, strict=True):
            if column.name in unique and column.type.holds in ("int", "text"):
                name, kind = self.quote(column.name), column.type.sql
                query = _REPEATS.format(table=self.quote(*table.id), column=name, type=kind)
                if found := self.run(query, (list(values),)).scalars().all():
                    return list(found)
        return []

    def _type(self, oid: int, modifier: int) -> SqlType:
        if (oid, modifier) not in self._types:
            self._types[oid, modifier] = self._read_type(oid, modifier)
        return self._types[oid, modifier]

    def _read_type(self, oid: int, modifier: int) -> SqlType:
        name, is_built_in, form, category, length, delimiter, own_modifier, sql, inner = self.run(
            _TYPE, (modifier, oid)
        ).one()
        if form == "d":
            return self._type(inner, own_modifier)
        if inner:
            holds: TypeFamily = "range" if form == "r" else "multirange" if form == "m" else "array"
            return SqlType(holds, sql, item=self._type(inner, modifier))
        holds = "enum" if form == "e" else holds_of(name, _BUILT_IN if is_built_in else {}, "other")
        kind = SqlType(holds, sql, has_zone=name.endswith("tz"), delimiter=delimiter)
        numbers = [int(number) for number in re.findall(r"-?\d+", sql)]
        match holds:
            case "int" | "float":
                return replace(kind, size=length * 8)
            case "text" | "decimal" if numbers:
                return replace(kind, size=numbers[0], places=numbers[-1])
            case "datetime" | "time" | "interval":
                return replace(kind, places=numbers[0] if numbers else 6)
            case "enum":
                labels = self.run("SELECT enumlabel FROM pg_enum WHERE enumtypid = %s", (oid,))
                return replace(kind, labels=frozenset(labels.scalars()))
            case "other" if category in "SZ":  # text, in which even case and spacing count
                return replace(kind, is_fixed=True)
        return kind

    def references(self) -> list[Reference]:
        found = [
            (Reference((a, b), columns, (c, d), to), is_deferred)
            for a, b, c, d, is_deferred, columns, to in self.run(_REFERENCES)
        ]
        self._deferred = [reference for reference, is_deferred in found if is_deferred]
        return [reference for reference, _ in found]

    @contextmanager
    def seeing_all_rows(self, table: SqlTable, references: Sequence[Reference]) -> Iterator[None]:
        from sqlalchemy.exc import DBAPIError

        self.run("SET LOCAL row_security = off")  # A query that a policy would filter then fails.
        try:
            yield
        except DBAPIError as error:
            if sqlstate(error.orig) != "42501":
                raise
            raise Refusal(
                "mode='replace' must see every row of the table, and of those that refer to it: "
                f"{reason(error.orig)}; use mode='upsert', or a role that can"
            ) from error.orig
        self.run("SET LOCAL row_security TO DEFAULT")

    def may_dangle(self, reference: Reference) -> bool:
        return reference in self._deferred

    def deferred_check(self, tables: Sequence[SqlTable]) -> Callable[[], None]:
        from sqlalchemy.exc import DBAPIError

        def check() -> None:
            try:  # Rolled back, so that they are deferred again for whatever is written next.
                self.run("SAVEPOINT deferred; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO deferred")
            except DBAPIError as error:
                if self.is_about_a_row(error.orig):
                    # With no row to name, only its key can lead to it.
                    raise Refusal(reason(error.orig, with_key=True)) from error.orig
                raise

        return check

    def lock_name(self, number: int) -> None:
        self.run(f"SELECT pg_advisory_xact_lock({number})")

    def lock_rows(self, table: SqlTable) -> None:
        self.run(f"LOCK TABLE {self.quote(*table.id)} IN EXCLUSIVE MODE")

    def create(self, name: str, definition: str, columns: Sequence[str]) -> None:
        self._check_names(columns)
        super().create(name, definition, columns)

    def add_column(self, run: Run, table: SqlTable, name: str, sql: str) -> None:
        self._check_names([name])
        super().add_column(run, table, name, sql)

    def _check_names(self, columns: Sequence[str]) -> None:
        query = "SELECT name FROM unnest(%s::text[]) AS name WHERE name::name::text <> name"
        if too_long := self.run(query, (list(columns),)).scalar():
            raise Refusal(f"the name {excerpt(too_long)} is too long for a column; shorten it")

    def type_choices(self, column: Column) -> list[SqlType]:
        kind, exact = column.type, SqlType("decimal", "numeric")
        if column.domain or column.sequence:  # whose checks or numbers would be left behind
            return [kind]
        match kind.holds:
            case "int":
                longer = [SqlType("int", "bigint", 64)] * (kind.size != 64)
                return [kind, *longer, SqlType("float", "double precision", 64), exact]
            case "decimal" if kind.size:
                return [kind, exact]
            case "text" if kind.sql.startswith("character varying("):
                return [kind, SqlType("text", "text")]
            case "datetime" | "time" if kind.places != 6:
                return [kind, replace(kind, sql=re.sub(r"\(\d\)", "", kind.sql), places=6)]
        return [kind]

    def pinned(self, table: SqlTable) -> tuple[set[str], set[str]]:
        found = self.run(_PINNED, table.id).all()
        return {each[0] for each in found if each[1]}, {each[0] for each in found if each[2]}

    @contextmanager
    def altering(self, table: str) -> Iterator[Run]:
        self.run(f"LOCK TABLE {table} IN ACCESS EXCLUSIVE MODE")
        yield self.run

    def widen(self, run: Run, table: SqlTable, column: Column, kind: SqlType) -> None:
        # Unless it is given again, the collation goes back to the default.
        collation = run(_COLLATION, (*table.id, column.name)).first()
        sql = f"{kind.sql} COLLATE {self.quote(*collation)}" if collation else kind.sql
        run(f"ALTER TABLE {self.quote(*table.id)} ALTER {self.quote(column.name)} TYPE {sql}")

    def loader(self, table: SqlTable) -> Loader:
        return Copier(self, table).load

    def insert(
        self, head: str, marks: Sequence[str], tail: str, columns: Sequence[Collection[Any]]
    ) -> None:
        # One statement could not update a row twice. The driver sends them all without waiting.
        rows = list(zip(*columns, strict=True))

        def is_news(record: logging.LogRecord) -> bool:
            """After a row has failed, psycopg warns that it did not send the rest."""
            return not record.getMessage().endswith("pipeline aborted")

        (log := logging.getLogger("psycopg")).addFilter(is_news)
        try:
            self.run(f"{head} VALUES ({', '.join(marks)}){tail}", rows)
        finally:
            log.removeFilter(is_news)

    def stored_forms(self, kind: SqlType, texts: list[str]) -> list[tuple[str, str]]:
        meant = "CAST(given AS interval)" if kind.holds == "interval" else "given"
        stored = f"CAST(given AS {kind.sql.replace('%', '%%')})"
        query = f"SELECT concat({meant}), concat({stored}) FROM unnest(%s::text[]) AS given"
        return list(self.run(query, (texts,)))

    def skipped_time(self, columns: Sequence[Collection[Any]]) -> str | None:
        if self._is_in_utc:
            return None
        values = (
            v
            for each in columns
            for v in (each.texts if isinstance(each, UnparsedColumn) else each)
        )
        naive = "|".join(
            t for t in map(str, filter(None, values)) if not t[19:].strip(".0123456789")
        )
        query = (
            "SELECT t FROM unnest(string_to_array(%s, '|')) AS t "
            "WHERE t::timestamp::timestamptz::timestamp <> t::timestamp LIMIT 1"
        )
        skipped: str | None = self.run(query, (naive,)).scalar()
        return skipped

    @cached_property
    def _is_in_utc(self) -> bool:
        return self.run("SHOW TimeZone").scalar() in ("UTC", "Etc/UTC", "GMT")

    def is_about_a_row(self, error: Any) -> bool:
        state = sqlstate(error)
        # Bad data, a constraint, a view's check, a value too large for an index, and RAISE.
        is_refusal = state.startswith(("22", "23", "44", "54000", "P0001"))
        # A type may report its bad text with any code, such as that of a syntax error.
        is_bad_text = state.startswith(("42", "0A")) and (
            _parameter(error) is not None or _is_at_a_literal(error)
        )
        return is_refusal or is_bad_text or super().is_about_a_row(error)

    def position_at_fault(self, error: Any, columns: Sequence[Column]) -> int | None:
        domain = getattr(getattr(error, "diag", None), "datatype_name", None)
        found = [n for n, column in enumerate(columns) if domain and column.domain == domain]
        return found[0] if len(found) == 1 else _parameter(error)

    def follow(self, sequence: str, *, may_fail: bool) -> None:
        query = (
            "SELECT has_sequence_privilege(%s, 'SELECT') AND has_sequence_privilege(%s, 'UPDATE')"
        )
        highest = self.highest.pop(sequence, None)
        if highest is None or not self.run(query, (sequence, sequence)).scalar():
            return
        name, values = sequence.replace("%", "%%"), {"n": highest, "name": sequence}
        if_behind = (
            f"FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid, {name} "
            "WHERE seqrelid = %(name)s::regclass AND seqincrement > 0 "
            "AND %(n)s BETWEEN last_value + is_called::int::numeric AND seqmax"
        )
        if may_fail and sequence not in self._held:
            query = f"SELECT seqincrement {if_behind} AND pg_has_role(relowner, 'USAGE')"
            if step := self.run(query, values).scalar():
                # This changes nothing, but from then on a rollback undoes `setval` too.
                self.run(f"ALTER SEQUENCE {name} INCREMENT BY {step}")
                self._held.add(sequence)
        self.run(f"SELECT setval(seqrelid, %(n)s) {if_behind}", values)


def _is_at_a_literal(error: Any) -> bool:
    """psycopg2 binds nothing: it writes the values into the statement."""
    statement = getattr(getattr(error, "cursor", None), "query", None)
    if not statement or not (position := error.diag.statement_position):
        return False
    return str(statement, "utf-8", "replace").startswith(("'", "E'"), int(position) - 1)


def _parameter(error: Any) -> int | None:
    context = getattr(getattr(error, "diag", None), "context", None) or ""
    found = re.search(r"portal.* \$(\d+)", context)
    return int(found[1]) - 1 if found else None
