"""Input that is not the data never replaces data."""

import gzip
import os
from pathlib import Path

import pytest

from headrace import each, flatten, fork, keep
from headrace.io import (
    DataError,
    read_csv,
    read_jsonl,
    read_lines,
    write_csv,
    write_jsonl,
    write_lines,
)
from tests.io.helpers import failure, rows
from tests.io.test_locations import zipped
from tests.support import every_way, same

GOOD = [{"id": "1"}]
NOTHING = [
    (read_jsonl, ""),
    (read_jsonl, "\n"),
    (read_lines, ""),
    (read_csv, "id,name\n"),
    (read_csv, "permission denied for table users\n"),
]


@pytest.fixture
def target(tmp_path):
    write_csv(path := tmp_path / "out.csv").run(GOOD)
    return path


@pytest.mark.parametrize(("read", "text"), NOTHING)
@pytest.mark.parametrize("write", [write_csv, write_jsonl, write_lines])
def test_a_source_with_no_rows_empties_no_file_unless_allowed(save, target, read, text, write):
    error = (read(save(text)) >> write(target)).safe_run().error
    assert (error.place, "allow_empty=True" in str(error)) == (str(save(text)), True)
    assert (rows(read_csv(target)), len(os.listdir(target.parent))) == (GOOD, 2)
    (read(save(text), allow_empty=True) >> write(target)).run()
    assert target.read_text() == ""


@every_way
@pytest.mark.parametrize(
    "arrange",
    [
        lambda read, write: read >> list >> write,
        lambda read, write: read >> fork(write, list),
        lambda read, write: (read.with_retry() >> each(same, workers=2) >> write).atomic(),
        lambda read, write: (read >> write).with_timeout(30).with_retry(initial_delay=0),
        lambda read, write: read >> list >> (lambda rows: write.run(rows)),
        lambda read, write: (lambda _: "a") >> each(lambda _: read.run()) >> flatten >> write,
    ],
)
def test_whatever_stands_between_them(run, web, target, arrange):
    with pytest.raises(DataError, match="gave no rows"):
        run(arrange(read_jsonl(web.serve("/a.jsonl", 204)), write_csv(target, ["id"])))
    assert rows(read_csv(target)) == GOOD


def test_nor_an_object(save, bucket):
    write_csv(target := f"{bucket}/a.csv.gz").run(GOOD)
    assert (read_csv(save("id\n")) >> write_csv(target)).safe_run().error
    assert rows(read_csv(target)) == GOOD


def test_where_no_data_is_at_stake_no_rows_are_no_problem(save, target, tmp_path):
    for _ in range(2):
        (read_csv(save("id\n")) >> write_csv(tmp_path / "new.csv.gz", ["id"])).run()
    assert rows(read_csv(save("id\n"), rejects=write_csv(target))) == []
    write_csv(target).run(GOOD)
    (read_csv(save("id\n1\n")) >> keep(lambda row: False) >> write_csv(target)).run()
    assert target.read_text() == ""


def test_an_empty_first_attempt_is_forgotten(web, target):
    read = read_jsonl(web.serve("/a.jsonl", 204, "{}\n"))
    (read >> keep(bool) >> write_csv(target)).with_retry(initial_delay=0).run()
    assert target.read_text() == ""


@pytest.mark.parametrize(
    "page",
    [
        "<!DOCTYPE html>\n<html>\n<body>Sign in</body>\n",
        '\ufeff\r\n  <html lang="en"><meta content="a,b"></html>',
        "<!-- portal -->\n<p>Sign in</p>\n",
        '<?xml version="1.0"?>\n<Error>AccessDenied</Error>\n',
    ],
)
@pytest.mark.parametrize("read", [read_csv, read_jsonl, read_lines])
def test_a_page_is_refused_from_anywhere(save, web, page, read):
    places = save(page), save(gzip.compress(page.encode()), "a.csv.gz"), web.serve("/a.csv", page)
    for place in places:
        assert "HTML" in str(failure(read(place), DataError))


def test_but_its_lines_can_be_asked_for_and_columns_may_look_like_tags(save):
    assert rows(read_lines(save("<html>\n", "index.html"))) == ["<html>"]
    assert rows(read_csv(save("<TITLE>,<DATE>\na,b\n"))) == [{"<TITLE>": "a", "<DATE>": "b"}]


def export(day, count=20_000):
    return "id,day\n" + "".join(f"{n:06},{day}\n" for n in range(count))


def reading_while(path, change):
    changes = [change]

    def day_of(row):
        while changes:
            changes.pop()(path)
        return row["day"]

    return read_csv(path) >> each(day_of)


def overwrite_start(path):
    with open(path, "r+") as file:
        file.write(export("tue", 2))


def append(text):
    def change(path):
        with open(path, "a") as file:
            file.write(text)

    return change


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text(""),
        lambda path: path.write_text(export("tue")),
        lambda path: path.write_text(export("tue", 30_000)),
        lambda path: os.truncate(path, 7 + 11 * 10_000),
        overwrite_start,
        append("020000,mo"),
    ],
)
def test_a_file_that_changes_during_the_read_is_an_error(save, change):
    assert "cut or rewritten" in str(failure(reading_while(save(export("mon")), change), DataError))


@pytest.mark.parametrize(
    ("change", "more"),
    [
        (append("020000,mon\n"), 1),
        (Path.touch, 0),
        (Path.unlink, 0),
        (lambda path: write_lines(path).run(["other"]), 0),
    ],
)
def test_a_log_may_grow_and_a_file_may_be_replaced_whole(save, change, more):
    assert rows(reading_while(save(export("mon")), change)) == ["mon"] * (20_000 + more)


def test_what_comes_with_the_data_in_a_zip_is_skipped_and_counted(save):
    extras = dict.fromkeys(["README.txt", "a/desktop.ini", "LICENSE", "notes.pdf"], "Made\ntoday\n")
    trace = (read_csv(save(zipped({"a.csv": "id\n1\n", **extras}), "a.zip")) >> list).trace()
    assert (trace.result.value, trace["read_csv"].skipped) == (GOOD, {"zip member": 4})


def test_a_member_that_may_be_either_needs_a_word(save):
    path = save(zipped({"a.csv": "id\n1\n", "about.txt": "id\n2\n"}), "a.zip")
    assert "member about.txt: it may not be data" in str(
        error := failure(read_csv(path), DataError)
    )
    assert "pass members='*.csv'" in str(error)
    assert (rows(read_csv(path, members="*.csv")), len(rows(read_csv(path, members="*")))) == (
        GOOD,
        2,
    )
    assert "no member matches" in str(failure(read_csv(path, members="*.tsv"), DataError))
