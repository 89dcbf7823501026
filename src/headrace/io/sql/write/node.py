"""Append to, replace or upsert a table, in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

from headrace import Load, WiringError
from headrace.extend import Bookmark, RejectsSink, Writing, bookmarks, check_bookmarks, sink, stage
from headrace.io.option_types import checks_options
from headrace.io.output import Written
from headrace.io.records.columns import Columns, column_names
from headrace.io.replacing import refuse_emptying, refuse_unrelated
from headrace.io.sql.database import Database, DatabaseUrl, split_table
from headrace.io.sql.read.parameters import parameter_names
from headrace.io.sql.write.load_tables import Filling, Mode, Target, fill_tables
from headrace.io.sql.write.pending_rows import PendingRows
from headrace.io.sql.write.transaction import Transaction


@checks_options
def write_sql(
    url: DatabaseUrl,
    table: str,
    mode: Mode = "append",
    key: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    where: str | None = None,
    params: Mapping[str, object] | None = None,
    delete_when: Callable[[Any], bool | None] | None = None,
    absent: Literal["keep", "null"] = "keep",
    columns: Columns | None = None,
    evolve: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Load[Iterable[object], Written]:
    """Write dicts or records to a table, which is created if it is missing.

    >>> stock = write_sql("sqlite:///shop.db", "stock", mode="upsert", key="item")
    >>> stock.run([{"item": "Tea", "on_hand": 12}])
    Written(location='sqlite:///shop.db, table stock', rows=1)

    "replace" swaps the table's rows and keeps its definition. "upsert" updates the rows whose
    `key` is already there. `key` is also the primary key of a new table. `columns` (names, or a
    record class) selects what is written, and lets a table be created when there are no rows.
    `evolve=True` adds the columns that the table lacks, and widens those that are too narrow.

    With `by`, "replace" deletes only the rows that share those columns' values with a new row.
    With `where`, a condition whose `:names` are in `params`, it deletes only the rows that meet
    that, and refuses a new row that does not. An upsert deletes the row with that key in place of
    one for which `delete_when` is true, and with `absent="null"` clears what a row leaves out.

    A row that a column would change, or that the database refuses, is a `DataError`, or goes to
    the sink `rejects`.
    """
    database = Database(url)
    if database.family == "other":
        raise ValueError(f"write_sql supports SQLite, PostgreSQL and MariaDB, not {database}")
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be 'append', 'replace' or 'upsert', not {mode!r}")
    keys, groups = ((each,) if isinstance(each, str) else tuple(each or ()) for each in (key, by))
    if absent not in ("keep", "null"):
        raise ValueError(f"absent must be 'keep' or 'null', not {absent!r}")
    if (delete_when or absent == "null") and mode != "upsert":
        raise ValueError("delete_when= and absent= are for mode='upsert'")
    if (by, where) != (None, None) and (mode != "replace" or bool(groups) == bool(where)):
        raise ValueError("by= or else where= names the part of a table for mode='replace'")
    if (asked := parameter_names(where or "", database.family)) != set(params or ()):
        raise ValueError(f"params= must fill the :names in where=, which are {sorted(asked)}")
    if mode == "upsert" and not keys:
        raise ValueError("mode='upsert' needs key=, the column or columns that identify a row")
    split_table(table)
    names = None if columns is None else column_names(columns)
    record = columns if isinstance(columns, type) else None
    params = dict(params or {})
    target = Target(database, table, mode, keys, evolve, groups, where, params, absent == "null")
    write = partial(_write, target, names, record, delete_when)
    return sink(
        write,
        name="write_sql",
        place=str(target),
        replaces=mode == "replace" and database,
        rejects=rejects,
        max_rejects=max_rejects,
    )


def _write(
    target: Target,
    columns: Sequence[str] | None,
    record: type | None,
    delete_when: Callable[[Any], object] | None,
    rows: Iterable[object],
    writing: Writing | None = None,
) -> Written:
    if target.mode == "replace":
        check_bookmarks(partial(_refuse_replacing, target))
    if target.database.family != "sqlite":  # so that a wrong URL shows before the rows are made
        target.database.connect(to_write=True).close()
    pending = PendingRows(
        columns,
        record,
        str(target),
        keeps_bad_rows=writing is not None,
        may_pad=target.may_pad(),
        remembers_absent=not target.nulls_absent,
    )
    try:
        pending.fill(rows, target.key, delete_when)
        if target.is_emptied and not pending.rows:
            refuse_emptying(target, target.holds_rows)
        elif target.mode == "replace" and target.evolves:  # Otherwise each column must be there.
            refuse_unrelated(target, pending.columns(), target.columns_with_rows)
        for bookmark in bookmarks():
            if hasattr(bookmark, "note_table"):
                bookmark.note_table(target, has_rows=pending.rows > 0)
    except BaseException:
        pending.close()
        raise
    written = Written(str(target), pending.rows)
    output = _Output(Filling(target, pending, writing, written))
    stage(
        prepare=output.prepare,
        publish=output.publish,
        discard=output.discard,
        name=str(target),
        appends=target.mode == "append",
        upserts=target.mode == "upsert",
        first=True,
        transaction=Transaction.key(target.database),
        may_reject=writing is not None,
    )
    return written


def _refuse_replacing(target: Target, bookmark: Bookmark[Any]) -> None:
    raise WiringError(
        f"mode='replace' would leave {target} with only the rows that are new since "
        f"{bookmark.name}. Use mode='append' or 'upsert' or, if it holds other rows, replace it "
        "outside this .atomic()."
    )


class _Output:
    """One run's rows, which join the transaction of the other sinks on their database."""

    def __init__(self, filling: Filling) -> None:
        self._filling = filling
        self._transaction: Transaction | None = None

    def prepare(self, shared: dict[Any, Any]) -> Callable[[], None] | None:
        """The first sink on a database fills the tables, once all the others have joined."""
        target = self._filling.target
        with target.errors():
            self._transaction = Transaction.of(target.database, shared)
        waiting = shared.setdefault(self._transaction, [])
        waiting.append(self._filling)
        return partial(self._fill, waiting) if len(waiting) == 1 else None

    def _fill(self, waiting: list[Filling]) -> None:
        assert self._transaction is not None
        fill_tables(self._transaction, waiting)
        waiting.clear()  # for the rejects sinks, which join in a later round

    def publish(self) -> None:
        assert self._transaction is not None
        self._filling.pending.close()
        with self._filling.target.errors():
            self._transaction.commit()

    def discard(self) -> None:
        self._filling.pending.close()
        if self._transaction is not None:
            self._transaction.roll_back()
