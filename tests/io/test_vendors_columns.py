import inspect
from dataclasses import dataclass
from fractions import Fraction

import pytest

from headrace import fork, io
from headrace.io import DataError, Glob, read_csv, read_excel, write_csv, write_excel
from tests.io.helpers import failure, rows

SACKS = [{"Korn": "rye", "Gewicht ": w} for w in ("1/2 kg", "heavy", "3 kg")]
OPTIONS = {
    "rename": {"Korn": "grain", "gewicht": "kilos", "Poids": "kilos"},
    "converters": {"kilos": lambda text: Fraction(text.removesuffix(" kg"))},
}


@dataclass
class Sack:
    grain: str
    kilos: Fraction | None


@pytest.mark.parametrize("into", [None, Sack])
@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ("csv", "line 3"),
        ("jsonl", "line 2"),
        ("json", "item 2"),
        ("excel", "row 3"),
        ("parquet", "row 2"),
    ],
)
def test_columns_are_renamed_and_converted_and_a_failure_is_a_bad_cell(tmp_path, kind, place, into):
    path, bad = tmp_path / ("a.xlsx" if kind == "excel" else f"a.{kind}"), []
    getattr(io, f"write_{kind}")(path).run(SACKS)
    read, make = getattr(io, f"read_{kind}"), into or dict
    assert rows(read(path, into, **OPTIONS, rejects=bad.extend)) == [
        make(grain="rye", kilos=kilos) for kilos in (Fraction(1, 2), 3)
    ]
    assert [list(each.item.values()) for each in bad] == [["rye", "heavy"]]
    assert "Korn" in bad[0].item  # as the file has it, so that the same reader takes it back
    error = failure(read(path, into, **OPTIONS), DataError)
    assert error.place.startswith(str(path))
    assert error.place.endswith(place)
    assert error.problems[0].startswith(("column 'Gewicht", "column 'kilos'"))
    assert "'heavy' is refused by its converter (ValueError: Invalid literal" in error.problems[0]


def test_converted_values_reach_a_table_as_they_are(save, tmp_path):
    source = read_csv(save("a,b\n1,1\n"), converters={"a": int}, rename={"b": "c"})
    (source >> io.write_sql(tmp_path / "a.db", "t")).run()
    assert rows(io.read_sql(tmp_path / "a.db", "t")) == [{"a": 1, "c": "1"}]


def test_an_empty_cell_of_an_optional_field_needs_no_converter(save):
    assert rows(read_csv(save("grain,Poids\nrye,\n"), Sack, **OPTIONS)) == [Sack("rye", None)]


def test_mistakes_lose_no_column_and_reject_no_row(save):
    both = save("Korn,Gewicht,Poids\nrye,1,2\n")
    assert "would all be 'kilos'" in str(failure(read_csv(both, **OPTIONS), DataError))
    lines = save('{"kilos": "1", "Poids": "2"}\n', "a.jsonl")
    assert "would all be 'kilos'" in str(failure(io.read_jsonl(lines, **OPTIONS), DataError))
    assert "names 'kilo'" in str(failure(read_csv(both, converters={"kilo": int}), DataError))
    renamed = read_csv(save("Korn,Netto\nrye,1\n", "b.csv"), Sack, **OPTIONS)
    assert "finds no column for 'kilos'" in str(failure(renamed, DataError))
    with pytest.raises(TypeError, match="no field 'kilo', for rename"):
        read_csv(both, Sack, rename={"Poids": "kilo"}, converters={"kilos": int})
    with pytest.raises(TypeError, match="no field 'kilo'"):
        read_csv(both, Sack, converters={"kilo": int, "kilos": int})
    failure(read_csv(both, converters={"Korn": lambda c: eval("typo")}, rejects=list), NameError)


def test_a_glob_may_match_nothing_if_its_folder_is_there(tmp_path):
    assert rows(read_csv(Glob(tmp_path / "*.csv", allow_empty=True))) == []
    assert rows(io.read_parquet([Glob(tmp_path / "*.parquet")], allow_empty=True)) == []
    failure(read_csv(Glob(tmp_path / "gone/*.csv"), allow_empty=True), FileNotFoundError)
    (out := write_csv(tmp_path / "out.txt")).run(SACKS)
    nothing = read_csv(Glob(tmp_path / "*.csv", allow_empty=True))
    assert "not emptied" in str((nothing >> out).safe_run().error)


def test_several_sheets_are_one_source(tmp_path):
    path = tmp_path / "a.xlsx"
    fork(*(write_excel(path, [name], sheet=name) for name in "abc")).run([{"a": 1, "b": 2, "c": 3}])
    assert rows(read_excel(path, sheet=["c", 0, "a"])) == [{"c": 3}, {"a": 1}]
    assert "no sheet 'd'" in str(failure(read_excel(path, sheet=["a", "d"]), DataError))


BUILDERS = [name for name in io.__all__ if name.startswith(("read_", "write_", "Url"))]


@pytest.mark.parametrize("name", [name for name in BUILDERS if name != "read_new"])
def test_an_option_of_the_wrong_type_is_named(name):
    build = getattr(io, name)
    given = (
        ["sqlite:///a.db", "t"]
        if "sql" in name
        else ["http://127.0.0.1/a" if name == "Url" else "a"]
    )
    for option in list(inspect.signature(build).parameters)[len(given) :]:
        takes_a_function = option in ("auth", "delete_when", "next_page", "rejects")
        for wrong in [object()] if takes_a_function else [object(), lambda: None]:
            with pytest.raises((TypeError, ValueError), match=option):
                build(*given, **{option: wrong})


def test_the_same_reader_takes_its_rejects_back(save, tmp_path):
    options, fixed = {"rename": {"Line": "n"}, "converters": {"n": int}}, tmp_path / "fix.csv"
    rows(read_csv(save("Line\n1\nx\n"), **options, rejects=io.write_rejects(fixed)))
    fixed.write_bytes(fixed.read_bytes().replace(b"\nx,", b"\n2,"))
    assert [row["n"] for row in rows(read_csv(fixed, **options))] == [2]
