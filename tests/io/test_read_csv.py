import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.io import DataError, read_csv, unpack
from headrace.io.formats.csv.records import Records
from tests.io.helpers import failure, quick, rows

CLEAN = [{"id": "1", "name": "Tea"}, {"id": "2", "name": "Rye"}]


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n1,Tea\n2,Rye\n",
        "id,name\n1,Tea\n2,Rye",
        "\ufeffid,name\n1,Tea\n2,Rye\n",
        '\ufeff"id","name"\n"1","Tea"\n"2","Rye"\n',
        "id,name\r\n1,Tea\r\n2,Rye\r\n",
        "id,name\r1,Tea\r2,Rye\r",
        "id,name\r\n1,Tea\n2,Rye\r",
        "\n  \n,\nid,name\n\n1,Tea\n   \n,\n , \n,,,\n2,Rye\n\n",
        "id,name,\n1,Tea,\n2,Rye,\n",
        "id,name,,\n1,Tea,,\n2,Rye,,\n",
        "id,name\n1,Tea,\n2,Rye,\n",
        "id,name,\n1,Tea\n2,Rye\n",
        "id;name\n1;Tea\n;\n2;Rye\n",
        "id\tname\n1\tTea\n\t\n2\tRye\n",
        "id|name\n1|Tea\n2|Rye\n",
        "id, name\n1, Tea\n2, Rye\n",
        'id; "name"\n1; "Tea"\n2; Rye\n',
        "id| name\n1| Tea\n2| Rye\n",
        "id\t name\n1\t Tea\n2\t Rye\n",
        "id, name, \n1, Tea, \n2, Rye, \n",
        " id ,name \n1,Tea\n2,Rye\n",
        "sep=;\nid;name\n1;Tea\n2;Rye\n",
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(save, text):
    assert rows(read_csv(save(text))) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"a,b,c";d\n1,5;2\n', {"a,b,c": "1,5", "d": "2"}),
        ("last, first\tage\nLee, Al\t3\n", {"last, first": "Lee, Al", "age": "3"}),
        ('"two\nlines";b\n1;2\n', {"two\nlines": "1", "b": "2"}),
        ('size 5";b\n1;2\n', {'size 5"': "1", "b": "2"}),
        ('a,b\n x ,5" disk\n', {"a": " x ", "b": '5" disk'}),
        ('a,b\n"",""\n', {"a": "", "b": ""}),
        ("a,b\n,x\n", {"a": "", "b": "x"}),
        (",a\n0,x\n", {"": "0", "a": "x"}),
        ("a,b\nx\u2028y,\x0c\x00\n", {"a": "x\u2028y", "b": "\x0c\x00"}),
    ],
)
def test_awkward_but_sound_files(save, text, expected):
    assert rows(read_csv(save(text))) == [expected]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a,b\n1,2\n3\n", 3, "1 cell, but the header has 2"),
        ("a,b\n1,2\n3,4,5\n", 3, "3 cells, but the header has 2"),
        ("a,b\n1,2\nLee, Al,\n", 3, "3 cells"),
        ("a,b\n1,2\n1,200,\n", 3, "3 cells"),
        ("a,b,\n1,2,3\n", 2, "no name holds a value"),
        ('a,b\n1,"x\ny"\n2,"open\n3,4\n', 4, "never closed"),
        ('a,b\n1,"x"y\n', 2, "follows a closing quote"),
        ("\na,b,a\n1,2,3\n", 2, "more than one column named 'a'"),
        ("a,,,b\n1,2,3,4\n", 1, "no name"),
        ("a\0,\0b\0\n\0", 1, "encoding="),
        ("a,b;c\n1,2;3\n", 1, "delimiter="),
        ("Sales\nid,name\n1,Tea\n", 2, "skip_rows="),
        ("Sales\nMarch\n\nid;name\n1;Tea\n", 4, "skip_rows="),
        ("Sales,,\nid,name,qty\n1,Tea,2\n", 2, "skip_rows="),
    ],
)
def test_a_malformed_file_is_an_error_with_its_line(save, text, line, words):
    path = save(text)
    error = failure(read_csv(path), DataError)
    assert error.place == f"{path}, line {line}"
    assert words in str(error)


@pytest.mark.parametrize("good", ["1,2\n", '1,"2"\r\n'])
@pytest.mark.parametrize("bad", ["1\n2,3,4\n", "1,2,3,4,5\n", "1\n", "1,2,3", '1,"2', '1,"2"3\n'])
def test_bad_rows_are_found_in_a_later_block(save, good, bad):
    error = failure(read_csv(save("a,b\n" + good * 20_000 + bad)), DataError)
    assert error.place.endswith("line 20002")


@settings(quick, max_examples=200)
@given(
    header=st.sampled_from(["a,b\n1,2\n", "a, b\n1, 2\n", "a\n1\n"]),
    lines=st.lists(
        st.sampled_from(
            ["1,2", '1,"2"', '"",""', '1,"x\ny"', ",", "", "1", '1, "2"', '1,"2",', '1,"']
        )
    ),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    block=st.integers(8, 40),
)
def test_a_whole_block_reads_as_its_lines_do(save, monkeypatch, header, lines, end, block):
    path = save(header + "".join(line + end for line in lines))

    def outcome():
        bad = []
        result = (read_csv(path, rejects=bad.extend) >> list).safe_run()
        return repr((result, [] if "Failure" in repr(result) else bad))

    monkeypatch.setattr(unpack, "_BLOCK", block)
    quickly = outcome()
    with monkeypatch.context() as patch:
        patch.setattr(Records, "columns", lambda *_: None)
        assert quickly == outcome()


@pytest.mark.parametrize("text", ["", "\ufeff", "\n \n"])
def test_an_empty_file_is_an_error_unless_allowed(save, text):
    assert "allow_empty=True" in str(failure(read_csv(save(text)), DataError))
    assert rows(read_csv(save(text), allow_empty=True)) == []


def test_a_header_alone_is_no_rows(save):
    assert rows(read_csv(save("a,b\n"))) == []


def test_skipped_lines_are_counted(save):
    path = save('A "title\n\nid,name\n\n1,Tea\n,\n2,Rye\n')
    trace = (read_csv(path, skip_rows=1) >> list).trace()
    assert trace.result.value == CLEAN
    [step] = [step for step in trace.steps if step.skipped]
    assert (step.rows_out, step.skipped) == (2, {"skip_rows": 1, "blank": 3})


def test_a_delimiter_settles_a_file_of_one_column(save):
    assert rows(read_csv(save("a\nx;y\n"), delimiter=",")) == [{"a": "x;y"}]
    assert rows(read_csv(save("a\nx,y\n", "one.TSV"))) == [{"a": "x,y"}]


def test_ragged_rows_can_be_rejected(save):
    bad = []
    assert rows(read_csv(save("id,name\n1,Tea\n3\n2,Rye\n"), rejects=bad.extend)) == CLEAN
    assert [(each.item, each.position) for each in bad] == [(["3"], 1)]


def test_the_encoding_is_never_guessed(save):
    path = save("a\nx\nThé\n".encode("cp1252"))
    error = failure(read_csv(path), DataError)
    assert error.place.endswith("line 3")
    assert "encoding=" in str(error)
    assert rows(read_csv(path, encoding="cp1252"))[1] == {"a": "Thé"}
    assert rows(read_csv(save("a\nThé\n".encode("utf-16")), encoding="utf-16")) == [{"a": "Thé"}]


@pytest.mark.parametrize("quote", ["", '"'])
def test_the_field_limit_is_ours_alone_and_adjustable(save, quote):
    before = csv.field_size_limit()
    path = save(f"a,b\n1,{quote}{'x' * 200_000}{quote}\n")
    assert len(rows(read_csv(path, max_field=200_000))[0]["b"]) == 200_000
    assert "max_field=" in str(failure(read_csv(path, max_field=199_999), DataError))
    assert csv.field_size_limit() == before


def test_the_default_field_limit_is_16_mib(save):
    error = failure(read_csv(save(f"a\n{'x' * (16 * 2**20 + 1)}\n")), DataError)
    assert "line 2: a cell is longer than 16,777,216" in str(error)


def test_a_source_opens_afresh_on_every_run(save, tmp_path):
    source = read_csv(tmp_path / "data.csv")
    assert "data.csv" in str(failure(source, FileNotFoundError))
    for text in ("1", "2"):
        save(f"a\n{text}\n")
        assert rows(source) == [{"a": text}]


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"delimiter": "||"}, ValueError),
        ({"skip_rows": -1}, ValueError),
        ({"encoding": "utf-99"}, LookupError),
        ({"decimal": ","}, TypeError),
        ({"into": dict}, TypeError),
        ({"missing": "n/a"}, TypeError),
        ({"header": "id"}, TypeError),
    ],
)
def test_mistakes_fail_while_building(options, kind):
    with pytest.raises(kind):
        read_csv("missing.csv", **options)


@quick
@given(
    table=st.lists(st.lists(st.text('x é",;\r\n', max_size=5), min_size=2, max_size=2), max_size=5),
    block=st.integers(1, 9),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_reads_what_the_csv_module_writes_at_any_block_size(
    save, monkeypatch, table, block, delimiter, quoting
):
    monkeypatch.setattr(unpack, "_BLOCK", block)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([["n", "a", "b"], *(["1", *cells] for cells in table)])
    assert rows(read_csv(save(text.getvalue()))) == [{"n": "1", "a": a, "b": b} for a, b in table]


@pytest.mark.reference
def test_csv_spectrum(reference):
    paths = sorted((reference / "data" / "csv-spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        assert rows(read_csv(path)) == json.loads(path.with_suffix(".json").read_bytes()), path


def test_skipping_every_line_is_named_as_the_cause(save):
    assert "after skip_rows=5" in str(failure(read_csv(save("a\n1\n"), skip_rows=5), DataError))


@pytest.mark.parametrize("line", ["1,2\n", '1,"2"\r\n'])
def test_ordinary_rows_are_taken_a_block_at_a_time(save, monkeypatch, line):
    one_by_one, cells = [], Records.cells
    monkeypatch.setattr(Records, "cells", lambda *given: one_by_one.append(1) or cells(*given))
    assert len(rows(read_csv(save("a,b\n" + line * 50_000)))) == 50_000
    assert 0 < len(one_by_one) < 5000
