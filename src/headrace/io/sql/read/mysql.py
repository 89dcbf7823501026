"""MariaDB's drivers, which get only what the server prints. So the query must ask for more."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from typing import Any

from headrace.io.records.values import Parse
from headrace.io.sql.exact_values import shortest_single

_FLOAT, _TIMESTAMP, _ANY_PLACES = 4, 7, 31  # the protocol's codes
_HAS_LIMIT = re.compile(r"\b(limit\s+[\d%]|fetch\s+(first|next))(%?\(\w+\)s|[^()])*$", re.I)

# Where clocks go back, two instants print alike. The one that its text does not lead back to gets
# its offset, in seconds.
_WITH_OFFSET = (
    "CONCAT({0}, IF(UNIX_TIMESTAMP({0}) <> UNIX_TIMESTAMP(CAST({0} AS DATETIME(6))), CONCAT('|', "
    "TIMESTAMPDIFF(SECOND, '1970-01-01', {0}) - FLOOR(UNIX_TIMESTAMP({0}))), ''))"
)


def adapt(connection: Any, restorers: dict[str, Parse], codes: dict[str, object]) -> None:
    """Have the next query send every value in full, and note how to read them, and their types."""
    from sqlalchemy import event

    # The server otherwise hangs up on a reader that keeps it waiting a minute.
    connection.exec_driver_sql("SET SESSION net_write_timeout = 31536000")
    query = "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)"
    is_steady = re.fullmatch(r"UTC|[+-].*", connection.exec_driver_sql(query).scalar())
    quote = connection.dialect.identifier_preparer.quote_identifier

    def in_full(column: Any) -> str:
        name, code, places = column[0], column[1], column[5]
        codes[name] = code
        if (code, places) == (_FLOAT, _ANY_PLACES):  # of which only six digits are printed
            restorers[name] = shortest_single
            return f"{quote(name)} * 1e0"
        if code == _TIMESTAMP and not is_steady:
            restorers[name] = _timestamp
            return _WITH_OFFSET.format(quote(name))
        return str(quote(name))

    def rewrite(_: object, cursor: Any, query: str, values: Any, *more: object) -> tuple[str, Any]:
        inner = query.rstrip("; \t\r\n") + "\n"
        if re.search(r"\b(order|group)\s+by\b", inner, re.I) and not _HAS_LIMIT.search(inner):
            inner += f"LIMIT {2**64 - 1}"  # without which a subquery loses its order
        try:
            cursor.execute(f"SELECT * FROM ({inner}) AS q LIMIT 0", values)
            columns = [f"{in_full(column)} AS {quote(column[0])}" for column in cursor.description]
            cursor.fetchall()
        except connection.dialect.loaded_dbapi.Error:  # such as CALL, or a mistake of the user's
            return query, values
        return f"SELECT {', '.join(columns)} FROM ({inner}) AS q" if restorers else query, values

    event.listen(connection, "before_cursor_execute", rewrite, retval=True)


def abandon(connection: Any) -> bool:
    """Whether rows were left unread. PyMySQL would read them all before it let go."""
    unread: Any = getattr(connection, "_result", None)
    if was_reading := getattr(unread, "unbuffered_active", False):
        unread.unbuffered_active = unread.has_next = False
    return was_reading


def _timestamp(text: str) -> datetime:
    clock, _, offset = text.partition("|")
    zone = timezone(timedelta(seconds=int(offset))) if offset else None
    return datetime.fromisoformat(clock).replace(tzinfo=zone)
