"""CSV as people publish it: it reads, or the error names an option with which it then does."""

import ast
import csv
import io
import re
import zipfile
from dataclasses import make_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from random import Random

import pytest

from headrace.io import DataError, read_csv, unpack, write_csv
from headrace.io.formats.csv.splitting import Splitter
from headrace.jobs import mapping
from tests.io.helpers import failure, rows


def record(**fields):
    return make_dataclass("Row", fields.items())


def values(source):
    return [list((row if type(row) is dict else vars(row)).values()) for row in rows(source)]


JOINED = 'n\tname\n1\t"Mill pond\n2\tWeir\n3\tPipe 6"\n'

# The text, the cause that is named, the option that is named first, and what is then read.
NEEDS_AN_OPTION = [
    ("7,oats\n8,rye\n", "header seems", {"header": False}, [["7", "oats"], ["8", "rye"]]),
    ("1,1,a\n2,1,b\n", "header seems", {"header": False}, [["1", "1", "a"], ["2", "1", "b"]]),
    ("2031-04-05;a\n2031-04-06;b\n", "header seems", {"header": False}, None),
    ('"7","oats"\n"8","rye"\n', "header seems", {"header": False}, [["7", "oats"], ["8", "rye"]]),
    (JOINED, "joins 3", {"quote": None}, [["1", '"Mill pond'], ["2", "Weir"], ["3", 'Pipe 6"']]),
    (JOINED.replace("\t", ","), "joins 3", {"quote": None}, None),
    ('n\tname\n1\t"Old" mill\n', "closing quote", {"quote": None}, [["1", '"Old" mill']]),
    ('n\tname\n1\t"Old mill\n', "never closed", {"quote": None}, [["1", '"Old mill']]),
    ('n,name\n1,"the \\"old\\" mill"\n', "escaped", {"escape": "\\"}, [["1", 'the "old" mill']]),
    ("a,b,c\n1,2,3\n4,5\n", "2 cells", {"pad": True}, [["1", "2", "3"], ["4", "5", ""]]),
    ("a,b,a\n1,2,3\n", "named 'a'", {"unique_names": True}, [["1", "2", "3"]]),
    ("a,,,b\n1,2,3,4\n", "no name", {"unique_names": True}, [["1", "2", "3", "4"]]),
    ("a,b,\n1,x,\n2,y,z\n", "no name", {"unique_names": True}, [["1", "x", ""], ["2", "y", "z"]]),
    ("Stock,,\nn,item,qty\n1,rye,3\n", "title", {"skip_rows": 1}, [["1", "rye", "3"]]),
    ("Stock\n\nn;item\n1;rye\n", "title", {"skip_rows": 2}, [["1", "rye"]]),
]


@pytest.mark.parametrize(("text", "cause", "options", "expected"), NEEDS_AN_OPTION)
def test_a_refusal_names_its_cause_and_an_option_that_reads_the_file(
    save, text, cause, options, expected
):
    message = failure(read_csv(path := save(text)), DataError).problems[0]
    name, value = re.search(r"pass (\w+)=('.*?'|\w+)", message).groups()
    assert (cause in message, {name: ast.literal_eval(value)}) == (True, options)
    read = values(read_csv(path, **options))
    assert read == expected or (expected is None and len(read) >= 2)


@pytest.mark.parametrize(("text", "cause", "options", "expected"), NEEDS_AN_OPTION[4:])
def test_so_it_does_in_a_mapping_job(save, tmp_path, text, cause, options, expected):
    def job(**opts):
        source = {"path": save(text), "type": "csv", "opts": {"headers": True, **opts}}
        return mapping(source=source, destination={"path": tmp_path / "out", "type": "json"})

    ((option, value),) = options.items()
    option = option.replace("quote", "quote_char")
    assert f"set opts.{option} to " in str(job().safe_run().error)
    assert job(**{option: value}).run().rows == len(expected or "abc")


def test_the_other_reading_of_an_ambiguous_file(save):
    assert values(read_csv(save(JOINED), quote='"')) == [["1", "Mill pond\n2\tWeir\n3\tPipe 6"]]
    assert rows(read_csv(save("a,5\nx,6\n"), header=True)) == [{"a": "x", "5": "6"}]


@pytest.mark.parametrize(
    "text",
    [
        "item,2029,2030,2035\nrye,5,4,3\n",
        "0,1,2\n7,7,7\n",
        "n,2030\n1,5\n",
        "item,2030\nrye,plenty\n",
        'n,address\n1,"2 Mill Lane\nLeeds, UK"\n',
        'n\tnote\n"1"\t"a\n2\tb"\n',
    ],
)
def test_files_that_only_resemble_those_need_no_option(save, text):
    assert len(rows(read_csv(save(text)))) == 1


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize(
    "table",
    [
        [{"item": "rye", "5": "6"}],
        [{"2031-04-05": "2031-04-06"}],
        [{"n": "1", "note": "a\n2\tb"}, {"n": "1", "note": "a\n2,b"}],
        [{"<html>": "x"}],
    ],
)
def test_what_we_write_reads_back_with_no_option(tmp_path, name, table):
    write_csv(tmp_path / name).run(table)
    assert rows(read_csv(tmp_path / name)) == table


def test_a_file_with_no_header_takes_its_names_from_elsewhere(save):
    path = save('7;"oats\n;"\n8;rye\n')
    assert rows(read_csv(path, header=False))[0] == {"column_1": "7", "column_2": "oats\n;"}
    assert rows(read_csv(path, header=["n", "item"]))[1] == {"n": "8", "item": "rye"}
    assert values(read_csv(path, record(n=int, item=str), header=False))[1] == [8, "rye"]
    assert "header=False" in str(failure(read_csv(save("a,b\nc,d\n"), record(n=int)), DataError))


def test_a_record_class_finds_the_line_of_its_header(save):
    error = failure(
        read_csv(save("Stock,April\nmade,today\nn,item\n1,a\n"), record(n=int)), DataError
    )
    assert "line 3: pass skip_rows=2" in str(error)


def test_a_bad_quote_is_one_reject_only_where_the_next_row_is_certain(save):
    bad = []
    path = save('n,name\n1,a\n2,"Old" mill\n3,b\n')
    assert values(read_csv(path, rejects=bad.extend)) == [["1", "a"], ["3", "b"]]
    assert [row.item for row in bad] == ['2,"Old" mill']
    for doubtful in ('2,"Old\n3,"mill\n', '"2"x,"Old\n3,mill"\n', '2,"Old\n'):
        assert failure(read_csv(save(f"n,name\n1,a\n{doubtful}"), rejects=list), DataError)


def test_an_escape_leaves_other_backslashes_alone(save):
    path = save('a,b,c\n\\N,"C:\\dir\\\\",x\\,y\\\nz\n')
    assert values(read_csv(path, escape="\\")) == [["\\N", "C:\\dir\\", "x,y\nz"]]


@pytest.mark.parametrize(
    "text", ["a,b,,,\n1,x,,,\n2,y\n", "a,b\n1,x\n2,y,,,\n", "a,b\n1,x,\n2,y\n", "a,b\n1,x\n2,y,\n"]
)
def test_empty_cells_past_the_last_column_are_no_problem(save, text):
    assert values(read_csv(save(text))) == [["1", "x"], ["2", "y"]]


@pytest.mark.parametrize(
    "text",
    ["n,x,qty,x\n1,a,3,b\n", "n,,,qty\n1,a,b,3\n", "n,qty,\n1,3,look\n", ",n,qty\n0,1,3\n"],
)
def test_columns_that_a_record_does_not_need_may_have_any_names(save, text):
    assert values(read_csv(save(text), record(n=int, qty=int))) == [[1, 3]]


def test_but_not_those_that_it_needs_nor_a_row_that_has_shifted(save):
    path = save("x,n,x,x_2,\na,1,b,c,d\n")
    assert "unique_names=" in str(failure(read_csv(path, record(x=str)), DataError))
    assert list(rows(read_csv(path, unique_names=True))[0]) == ["x", "n", "x_3", "x_2", "column_5"]
    shifted = read_csv(save("name,town,\nLee, Al,Leeds,\n"), record(name=str, town=str))
    assert "needs quotes" in str(failure(shifted, DataError))


class Continent(Enum):
    NORTH_AMERICA = "NA"


def test_markers_of_a_missing_value(save):
    path = save("a,b,c,d\nNA,NA,NA,NA\n\\N,\\N,NULL,NULL\n")
    into = record(a=int | None, b=date | None, c=str | None, d=Continent | None)
    assert values(read_csv(path, into)) == [
        [None, None, "NA", Continent.NORTH_AMERICA],
        [None, None, "NULL", None],
    ]
    assert failure(read_csv(path, record(a=int)), DataError)
    assert failure(read_csv(path, into, missing=[]), DataError)
    path, into = save("a,b\nn/a,n/a\n"), record(a=int | None, b=str | None)
    assert "pass missing=['n/a']" in str(failure(read_csv(path, into), DataError))
    assert values(read_csv(path, into, missing=["n/a"])) == [[None, None]]
    assert values(read_csv(path, missing=["n/a"])) == [["", ""]]


def moment(save, text, **options):
    source = read_csv(save(f"at\n{text}\n"), record(at=datetime), **options)
    result = (source >> list).safe_run()
    return result.value[0].at if hasattr(result, "value") else str(result.error)


def test_a_zone_is_kept_or_refused_and_no_digit_is_dropped(save):
    noon = datetime(2031, 4, 5, 12, 0, 0, 250_000, UTC)
    assert moment(save, "2031-04-05 12:00:00.25 UTC") == noon
    by_name = {"date_format": "%d/%m/%Y %H:%M:%S.%f %Z"}
    assert moment(save, "05/04/2031 12:00:00.25 GMT", **by_name) == noon
    assert "not a date" in moment(save, "05/04/2031 12:00:00.25 CST", **by_name)
    assert "not a valid" in moment(save, "2031-04-05 12:00:00 CET")
    assert "finer fraction" in moment(save, "2031-04-05 12:00:00.123456789")
    assert moment(save, "2031-04-05 12:00:00.2500000Z") == noon


def test_several_date_formats_may_not_disagree(save):
    assert "takes a list" in moment(save, "05/04/2031 12:00", date_format="%d/%m/%Y")
    both = {"date_format": ["%d/%m/%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y"]}
    assert moment(save, "05/04/2031 12:00", **both) == datetime(2031, 4, 5, 12)
    assert moment(save, "04/04/2031", **both) == datetime(2031, 4, 4)
    assert "and another in '%m/%d/%Y'" in moment(save, "05/04/2031", **both)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,204.50", {"thousands": ","}),
        ("$1,204.50", {"thousands": ","}),
        ("1.204,50", {"thousands": ".", "decimal": ","}),
        ("1\xa0204,50 €", {"thousands": " ", "decimal": ","}),
        ("1'204.50", {"thousands": "'"}),
    ],
)
def test_grouped_digits_need_the_option_that_the_error_names(save, text, options):
    path, into = save(f'n\n"{text}"\n'), record(n=Decimal)
    named = ", ".join(f"{name}={value!r}" for name, value in options.items())
    assert f"pass {named}" in str(failure(read_csv(path, into), DataError))
    assert values(read_csv(path, into, **options)) == [[Decimal("1204.50")]]


@pytest.mark.parametrize("text", ["1,20", "12,3456", "0,123", ",123", "1.2,345", "$$1"])
def test_a_mark_that_does_not_group_thousands_is_refused(save, text):
    assert failure(read_csv(save(f'n\n"{text}"\n'), record(n=Decimal), thousands=","), DataError)


def test_a_column_may_not_mix_currencies(save):
    source = read_csv(save("n\n$1\n2\n€3\n"), record(n=int), thousands=",")
    assert "line 4: column 'n': '€3' is not in $" in str(failure(source, DataError))


def test_a_record_has_a_limit_as_a_line_does(save):
    path = save('a,b\n1,"' + "x\n" * 60 + '"\n')
    assert "line 2: the record" in str(failure(read_csv(path, max_line=100), DataError))
    assert len(rows(read_csv(path, max_line=200))) == 1
    endless = save("a,b\n" + '"x\n",' * 5000)
    assert "far more cells" in str(failure(read_csv(endless), DataError))


@pytest.mark.parametrize("is_quick", [True, False])
def test_the_parser_agrees_with_the_csv_module_on_random_text(save, monkeypatch, is_quick):
    if not is_quick:
        monkeypatch.setattr("headrace.io.formats.csv.records.QuickSplitter", Splitter)
    random, outcomes = Random(is_quick), set()
    for _ in range(1500):
        monkeypatch.setattr(unpack, "_BLOCK", random.randint(1, 30))
        pieces = ["x", "é ", ",", ",", '"', '""', ',"', '",', "\n", "\r\n", "\r", "\\", "\0"]
        body = "".join(random.choices(pieces, k=random.randint(0, 12)))
        try:
            table = list(csv.reader(io.StringIO(body, newline=""), strict=True))
        except csv.Error:
            table = None
        source = read_csv(
            save(body), header=list("abcdefghijklm"), pad=True, quote='"', delimiter=","
        )
        outcomes.add(table is None)
        if table is None:
            assert failure(source, DataError), repr(body)
            continue
        # Blank rows are skipped, and the others padded.
        theirs = [row + [""] * (13 - len(row)) for row in table if "".join(row).strip()]
        assert [row for row in values(source) if "".join(row).strip()] == theirs, repr(body)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "text",
    [
        "id,amount,note\n2,1,200,\n1,5,a\n",
        "id,amount,note\n1,5,a\n3,19,90,\n",
        "id,amount,note\n1,5,a\n3,-1,200,\n",
        "id,amount,note\n1,5,a\n3,$1,200,\n",
        "id,amount,\n1,5,\n2,1,200\n",
    ],
)
def test_a_number_that_its_comma_cuts_in_two_is_refused(save, text):
    assert "needs quotes" in str(
        failure(read_csv(save(text), record(id=int, amount=str)), DataError)
    )


@pytest.mark.parametrize(
    "text",
    [
        '{\n  "error": "unauthorized"\n}\n',
        '[{"id": 1},\n{"id": 2}]',
        '<form action="/in">\nName\n',
        "<b>Warning</b>: no connection\nat line 3\n",
        "<Error>\n<Code>AccessDenied</Code>\n</Error>\n",
    ],
)
def test_an_error_response_is_no_table(save, text):
    assert "not " in str(failure(read_csv(save(text)), DataError))


@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [
        ("Sales report,,\nid,2023,2024\nAl,1,3\n", {}, "skip_rows=1"),
        ("Report\nid,2023,2024\nAl,1,3\n", {}, "skip_rows=1"),
        ("Report\nMade Monday\n\nid,name,qty\n1,Al,3\n", {}, "skip_rows=3"),
        ("Sales report, 2024\nid;name;qty\n1;Al;3\n", {}, "skip_rows=1"),
        ("a;b\n1;2\n", {"header": ["a", "b"], "delimiter": ","}, "delimiter=';'"),
        ("1,2,3\n4,5,6\n", {"header": ["a", "b"]}, "a name for each column"),
        ("a,b\n1,2\n".encode("utf-16-be"), {}, "utf-16-be"),
        ('"12 High St",5\nLow Rd,6\nMid Rd,7\n', {}, "header=False"),
        ('Al,"1,200"\nBo,300\nCy,400\n', {}, "header=False"),
        ("Al,NA,3\nBo,4,5\nCy,6,7\n", {}, "header=False"),
    ],
)
def test_the_advice_names_the_true_cause(save, text, options, advice):
    assert advice in str(failure(read_csv(save(text), **options), DataError))


def test_decimal_commas_are_not_taken_for_separators(save):
    assert values(read_csv(save("1,5;2,5\n3,5;4,5\n"), header=False))[0] == ["1,5", "2,5"]


@pytest.mark.parametrize("row", [{"name": "3M, Inc", "2023": "1", "2024": "5"}, {"<p>": "1"}])
def test_awkward_names_read_back(tmp_path, row):
    write_csv(tmp_path / "a.csv").run([row])
    assert rows(read_csv(tmp_path / "a.csv")) == [row]


@pytest.mark.parametrize(("kind", "cell"), [(time, "10:00:00.123456789"), (int, "1$2")])
def test_a_value_is_not_read_in_part(save, kind, cell):
    assert "column 'n'" in str(
        failure(read_csv(save(f"n\n{cell}\n"), record(n=kind), thousands=","), DataError)
    )


def test_a_long_cell_is_read_by_blocks_and_its_lines_are_counted(save):
    text = 'a,b\n1,"' + 'x""\r\n' * 50_000 + '"\n2,y,z\n'
    assert "line 50003:" in str(failure(read_csv(save(text)), DataError))
    assert "far more cells" in str(failure(read_csv(save("a,b\n" + "xy," * 10**6)), DataError))


def test_a_zip_with_only_a_readme_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("README_FIRST.txt", "Hello\nthere\n")
    assert "no member looks like data" in str(failure(read_csv(tmp_path / "a.zip"), DataError))
