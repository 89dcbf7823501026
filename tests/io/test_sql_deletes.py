"""Replacing a part of a table, and an upsert that deletes and clears."""

import random
from dataclasses import dataclass
from datetime import date, datetime

import pytest

from headrace import Extract, fork, keep
from headrace.io import DataError, StoreError, read_csv, read_sql, write_sql
from tests.io.helpers import rows, then_raise
from tests.servers import execute

SALES = "CREATE TABLE sales (id integer PRIMARY KEY, day date, shop varchar(9), note varchar(9))"
DAYS = [date(2031, 4, n) for n in (1, 2, 3)]
FROM_THE_SECOND = {"where": "day >= :first -- 100%", "params": {"first": DAYS[1]}}


def table(database):
    return {row["id"]: row for row in rows(read_sql(database, "sales"))}


def sale(n, day=1, **more):
    return {"id": n, "day": date(2031, 4, day), **more}


def modelled(old, options, new):
    """The table afterwards, or None if the write is refused."""
    blank, by = dict.fromkeys(["id", "day", "shop", "note"]), options.get("by")

    def is_replaced(row):
        if by:
            return any(all(row[name] == each[name] for name in by) for each in new)
        return row["day"] is not None and row["day"] >= DAYS[1]

    if options["mode"] == "replace":
        kept = {n: row for n, row in old.items() if not is_replaced(row)}
        whole = kept | {row["id"]: blank | row for row in new}
        return whole if len(whole) == len(kept) + len(new) and all(map(is_replaced, new)) else None
    found = dict(old)
    for row in new:
        before = found.pop(row["id"], blank)
        if row.get("note") != "gone":
            found[row["id"]] = (blank if options["absent"] == "null" else before) | row
    return found


def test_every_database_agrees_with_a_dict(database):
    execute(database, SALES)
    model, chance, refused = {}, random.Random(5), 0
    upsert = {"mode": "upsert", "key": "id", "delete_when": lambda row: row.get("note") == "gone"}
    ways = [
        {"mode": "replace", "by": ["day"]},
        {"mode": "replace", "by": ["day", "shop"]},
        {"mode": "replace", **FROM_THE_SECOND},
        upsert | {"absent": "keep"},
        upsert | {"absent": "null"},
    ]
    for _ in range(100):
        options, new = chance.choice(ways), []
        for _ in range(chance.randrange(5)):
            row = {"id": chance.randrange(20), "day": chance.choice([*DAYS, *DAYS[1:], None])}
            row["shop"] = chance.choice(["a", "b%", None])
            new.append(row | chance.choice([{}, {"note": "kept"}, {"note": "gone"}]))
        expected = modelled(model, options, new)
        error = getattr(write_sql(database, "sales", **options).safe_run(new), "error", None)
        assert type(error) is (DataError if expected is None else type(None)), (options, new, error)
        model, refused = model if error else expected, refused + bool(error)
        assert table(database) == model, (options, new)
    assert 10 < refused < 50


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_leaves_out_its_group_replaces_none(database, order):
    execute(database, SALES)
    write_sql(database, "sales").run([sale(1, shop=None)])
    with pytest.raises(DataError, match="outside"):
        write_sql(database, "sales", "replace", by="shop").run(
            [sale(2, shop="a"), sale(3)][::order]
        )
    assert [*table(database)] == [1]


def test_groups_are_found_from_text_and_across_batches(database, save):
    execute(database, SALES)
    write_sql(database, "sales").run([sale(n, 1 + n % 2, shop=f"s{n}") for n in range(900)])
    lines = [f"{n + 1000},2031-04-01,s{n % 450 * 2}" for n in range(30_000)]
    source = read_csv(save("\n".join(["ID,Day,Shop", *lines])))
    for _ in range(2):
        (source >> write_sql(database, "sales", "replace", by=["day", "shop"])).run()
        counts = execute(database, "SELECT count(*) FROM sales GROUP BY day ORDER BY day")
        assert counts == [(30_000,), (450,)]


def test_sqlite_finds_a_time_however_it_is_written(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    execute(url, "CREATE TABLE t (at datetime PRIMARY KEY, n int)")
    old = "INSERT OR REPLACE INTO t VALUES ('2031-04-01T09:00', 1)"
    new = [{"at": datetime(2031, 4, 1, 9), "n": 2}]
    for options, left in [
        ({"mode": "upsert", "key": "at", "delete_when": bool}, []),
        ({"mode": "replace", "by": "at"}, [(2,)]),
    ]:
        execute(url, old)
        write_sql(url, "t", **options).run(new)
        assert execute(url, "SELECT n FROM t") == left


@pytest.mark.parametrize("rejects", [None, list])
def test_a_row_outside_the_slice_is_named_and_nothing_changes(database, rejects):
    write_sql(database, "sales", key="id").run([sale(1), sale(2, 2)])
    before, new = table(database), [sale(n, 1 if n == 61 else 3) for n in range(10, 110)]
    new[3]["day"] = "never" if rejects else DAYS[2]
    with pytest.raises(DataError, match="row 52: the row lies outside"):
        write_sql(database, "sales", "replace", **FROM_THE_SECOND, rejects=rejects).run(new)
    assert table(database) == before


def test_no_slice_is_emptied_by_a_failure_an_empty_export_or_rejects(database, save):
    write_sql(database, "sales", key="id").run([sale(1), sale(2, 2)])
    before, part = table(database), write_sql(database, "sales", "replace", **FROM_THE_SECOND)
    by_day = write_sql(database, "sales", "replace", by="day", rejects=list)
    for job, problem in [
        (Extract(lambda: then_raise([sale(3, 2)], KeyError("cut"))) >> part, "cut"),
        (read_csv(save("id,day\n")) >> part, "not emptied"),
        (Extract([sale(3), sale("x", 2)]) >> by_day, "every new row for 2031-04-02 was rejected"),
    ]:
        assert problem in str(job.safe_run().error)
        assert table(database) == before
    assert by_day.run([sale(3), sale("x"), {"id": 4, "day": "never"}]).rows == 1
    assert set(table(database)) == {2, 3}


@pytest.mark.parametrize("rule", ["CASCADE", "SET NULL", "RESTRICT"])
def test_a_slice_harms_no_row_that_refers_to_it(database, rule):
    refers = f"sale integer, FOREIGN KEY (sale) REFERENCES sales (id) ON DELETE {rule}"
    execute(database, SALES, f"CREATE TABLE lines_ (day date, {refers})")
    write_sql(database, "sales").run([sale(1), sale(2, 2)])
    write_sql(database, "lines_").run([{"day": DAYS[0], "sale": 1}])
    sales, lines = (write_sql(database, name, "replace", by="day") for name in ("sales", "lines_"))
    sales.run([sale(3, 2)])
    with pytest.raises(StoreError, match="'lines_' refers to"):
        sales.run([sale(4)])
    both = fork(keep(lambda r: "id" in r) >> sales, keep(lambda r: "sale" in r) >> lines)
    both.run([sale(4), {"day": DAYS[0], "sale": 4}])
    assert (set(table(database)), execute(database, "SELECT sale FROM lines_")) == ({3, 4}, [(4,)])


def test_a_slice_harms_no_row_of_its_own_table(database):
    refers = "FOREIGN KEY (boss) REFERENCES sales (id) ON DELETE CASCADE"
    execute(database, f"CREATE TABLE sales (id int PRIMARY KEY, day date, boss int, {refers})")
    write_sql(database, "sales").run([sale(1, 2), sale(2, 2, boss=1), sale(3, boss=1)])
    part = write_sql(database, "sales", "replace", where="day IN :days", params={"days": DAYS[1:]})
    assert "refers to" in str(part.safe_run([sale(1, 2)]).error)
    write_sql(database, "sales", "upsert", "id", delete_when=bool).run([{"id": 3}])
    assert part.run([sale(1, 2)]).rows == len(table(database)) == 1


@dataclass
class Change:
    id: object
    note: str | None
    gone: bool = False


def test_deletes_go_with_records_rejects_evolving_and_a_missing_table(database):
    bad = []
    options = {"delete_when": lambda row: row.gone, "evolve": True, "rejects": bad.extend}
    sink = write_sql(database, "sales", "upsert", "id", columns=["id", "note"], **options)
    assert (
        write_sql(database, "sales", "upsert", "id", **options).run([Change(1, "", True)]).rows == 0
    )
    sink.run([Change(1, "a"), Change(2, "b"), Change(1, None, True), Change(3, "c")])
    done = sink.run([Change(2, None, True), Change("x", None, True), Change(None, None, True)])
    assert (done.rows, [each.item["id"] for each in bad]) == (1, ["x", None])
    assert table(database) == {3: {"id": 3, "note": "c"}}


def test_absent_clears_only_the_columns_that_are_named(database):
    write_sql(database, "sales", key="id").run([sale(1, shop="a", note="b")])
    write_sql(database, "sales", "upsert", "id", absent="null", columns=["id", "note"]).run(
        [{"id": 1}]
    )
    assert table(database) == {1: sale(1, shop="a", note=None)}


def test_text_is_not_taken_for_true(tmp_path):
    sink = write_sql(tmp_path / "a.db", "t", "upsert", "id", delete_when=lambda row: row["gone"])
    with pytest.raises(TypeError, match="True or False, not 'false'"):
        sink.run([{"id": 1, "gone": "false"}])


@pytest.mark.parametrize(
    "options",
    [
        {"by": "day"},
        {"mode": "replace", "by": []},
        {"mode": "replace", "where": ""},
        {"mode": "replace", "by": "day", "where": "1 = 1"},
        {"mode": "replace", "where": "day = :day"},
        {"mode": "replace", "params": {"day": 1}},
        {"mode": "replace", "delete_when": bool},
        {"absent": "null"},
        {"mode": "upsert", "key": "id", "absent": None},
    ],
)
def test_options_that_do_not_go_together_are_refused(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        write_sql("sqlite:///never.db", "t", **options)


def test_a_name_in_double_quotes_is_a_column_everywhere(database):
    write_sql(database, "sales").run([sale(1), sale(2, 2)])
    options = {"mode": "replace", "params": {"first": DAYS[1]}}
    write_sql(database, "sales", where='"day" >= :first', **options).run([sale(3, 2)])
    misspelt = write_sql(database, "sales", where='"dya" >= :first', **options)
    assert "dya" in str(misspelt.safe_run([sale(4, 2)]).error)
    assert set(table(database)) == {1, 3}


@pytest.mark.parametrize(
    ("kind", "old"),
    [
        ("date", "2031-04-02"),
        ("datetime", "2031-04-02T03:00"),
        ("datetime", "2031-04-02 03:00:00+02:00"),
    ],
)
def test_sqlite_is_not_left_to_compare_unlike_times_as_text(tmp_path, kind, old):
    url, first = f"sqlite:///{tmp_path}/a.db", {"first": datetime(2031, 4, 2)}
    execute(url, f"CREATE TABLE t (at {kind})", f"INSERT INTO t VALUES ('{old}')")
    with pytest.raises(StoreError, match="put datetime"):
        write_sql(url, "t", "replace", where="at >= :first", params=first).run([])
    write_sql(url, "t", "replace", where="datetime(at) >= datetime(:first)", params=first).run([])
    assert execute(url, "SELECT * FROM t") == []
