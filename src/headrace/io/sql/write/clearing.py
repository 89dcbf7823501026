"""Deleting a table's rows, unless that would delete, change or orphan any others."""

from __future__ import annotations

from headrace.io.records.columns import listed
from headrace.io.sql.dialects.base import Refusal
from headrace.io.sql.tables import Reference, SqlTable
from headrace.io.sql.write.slices import Slice
from headrace.io.sql.write.transaction import Transaction


def clear(transaction: Transaction, table: SqlTable, replaced: list[SqlTable]) -> bool:
    """Empty the table, and give whether it had any rows."""
    dialect, quote = transaction.dialect, transaction.dialect.quote
    emptied = {store for each in replaced for store in each.stores}
    references = [each for each in transaction.references if each.parent in table.stores]
    others = [r for r in references if r.child not in emptied and not dialect.may_dangle(r)]
    if others:
        dialect.lock_rows(table)

    def has_rows(key: Reference) -> bool:
        refers = " AND ".join(f"{quote(column)} IS NOT NULL" for column in key.columns)
        query = f"SELECT 1 FROM {quote(*key.child)} WHERE {refers} LIMIT 1"
        return dialect.run(query).first() is not None

    with dialect.seeing_all_rows(table, references):
        _refuse_harming(list(filter(has_rows, others)))
        is_own_parent = any(each.child in table.stores for each in references)
        return dialect.clear(table, refers_to_itself=is_own_parent) > 0


def clear_slices(transaction: Transaction, table: SqlTable, slices: list[Slice]) -> bool:
    """Delete the rows in these slices, and give whether there were any."""
    dialect, quote, deleted = transaction.dialect, transaction.dialect.quote, 0
    references = [each for each in transaction.references if each.parent in table.stores]
    if others := [each for each in references if not dialect.may_dangle(each)]:
        dialect.lock_rows(table)

    def refers_into(part: Slice, key: Reference) -> bool:
        ours, theirs = (", ".join(map(quote, each)) for each in (key.columns, key.parent_columns))
        refers = f"({ours}) IN (SELECT {theirs} FROM {quote(*table.id)} WHERE {part.condition})"
        parameters = part.parameters
        if key.child in table.stores:  # A row of the slice may refer to another.
            refers += f" AND {part.condition} IS NOT TRUE"
            parameters = parameters * 2 if isinstance(parameters, tuple) else parameters
        query = f"SELECT 1 FROM {quote(*key.child)} WHERE {refers} LIMIT 1"
        return dialect.run(query, parameters).first() is not None

    with dialect.seeing_all_rows(table, references):
        for part in slices:
            _refuse_harming([key for key in others if refers_into(part, key)])
            statement = f"DELETE FROM {quote(*table.id)} WHERE {part.condition}"
            deleted += dialect.run(statement, part.parameters).rowcount
    return deleted > 0


def _refuse_harming(references: list[Reference]) -> None:
    if harmed := sorted({each.child[1] for each in references}):
        raise Refusal(
            f"mode='replace' would delete rows that {listed(harmed)} refers to; use "
            "mode='upsert', or replace those tables too, in one fork or atomic()"
        )
