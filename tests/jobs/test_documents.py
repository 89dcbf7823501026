import json
import pickle
import shutil
import traceback
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import Node
from headrace.jobs import JobError, load
from headrace.jobs.documents.hocon_file import read_hocon
from headrace.jobs.documents.json_file import read_json
from headrace.jobs.documents.yaml_file import read_yaml


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(kind, text):
        (tmp_path / "job").write_bytes(text if isinstance(text, bytes) else text.encode())
        document = {"json": read_json, "yaml": read_yaml, "hocon": read_hocon}[kind]("job")
        document.expand()
        document.finish()
        return document

    return read


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [("json", '{"a": "é",\n"b": 2}\n'), ("yaml", "a: é\nb: 2\n"), ("hocon", "a = é\nb = 2\n")],
)
def test_files_as_people_save_them(read, kind, text, bom, ending):
    assert read(kind, bom + text.replace("\n", ending)).data == {"a": "é", "b": 2}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: :title", "title"),
        ("a: [:x, :y]", ["x", "y"]),
        ("a: {id: :code, :desc: :title}", {"id": "code", "desc": "title"}),
        ('a: {"id":1}', {"id": 1}),
        (':a: :"unit price"', "unit price"),
        ('a: ":"', ":"),
        ('a: ":smile"', ":smile"),
        ("a: no", "no"),
        ("a: 007", "007"),
        ("a: =", "="),
        ("a: {2031: x, null: y}", {"2031": "x", "null": "y"}),
        ("b: &b {x: 1, y: 2}\na: {y: 3, <<: *b}", {"x": 1, "y": 3}),
        ("b: &b {x: 1}\nc: &c {x: 2, y: 2}\na: {<<: [*b, *c], y: 3}", {"x": 1, "y": 3}),
    ],
)
def test_yaml_values(read, text, expected):
    assert read("yaml", text).data["a"] == expected


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGES = "a0: &a0 {}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("json", '{"a": "hunter2",\n"b": 2,\n\n}', "job:2: JSON allows no trailing comma"),
        ("json", '{"a": [\n1,\n]}', "job:2: JSON allows no trailing comma"),
        ("json", '{\n// hunter2\n"a": 1}', "job:2:1: JSON allows no comments"),
        ("json", '{"a": "hunter2",\n"a": 2}', "job:2: the key 'a' is given twice"),
        ("json", '{"a": "C:\\data"}', "in a path, write /"),
        ("json", "[" * 101 + "]" * 101, "nested more than 100"),
        ("json", "[" * 500_000, "nested more than 100|Expecting value"),
        ("json", " " * (2**20 + 1), "larger than 1 MiB"),
        ("json", '{"a": "é"}'.encode("utf-16"), "not UTF-8"),
        ("yaml", "a:\n\tpassword: hunter2", "job:2:1: YAML allows no tab"),
        ("yaml", "a: hunter2\na: hunter2", "job:2: the key 'a' is given twice"),
        ("yaml", 'a: "hunter2\nb: 1\n', "from line 1"),
        ("yaml", "a:\xa0x\nb: 1", "line 1 has a no-break space"),
        ("json", "\n", "the file is empty"),
        ("yaml", "a: *hunter2", "job:1:4: found undefined alias"),
        ("yaml", "a: !hunter2", "job:1: YAML tags"),
        ("yaml", "a: 1\nb: \x00", "job:2: a control character"),
        ("yaml", "a: !!python/object/apply:os.getcwd []", "job:1: YAML tags"),
        ("yaml", "a: {name}.csv", "job:1:"),
        ("yaml", "a: &a [*a]", "nested more than 100"),
        ("yaml", "a: &a {<<: *a}", "nested more than 100"),
        ("yaml", "[" * 500_000, "nested more than 100"),
        ("yaml", "- " * 5_000, "nested more than 100"),
        ("yaml", ALIASES, "once aliases are expanded"),
        ("yaml", MERGES, "once aliases are expanded"),
        ("yaml", "a: 1\nb: x${HEADRACE_UNSET}", "job:2: b: .* HEADRACE_UNSET is not set"),
        ("hocon", "a {\n  path = s3://bucket/key\n}", "job:2: a.path: read as 's3:'"),
        ("hocon", "a = 1\nb = hunter2@x", "job:2:12: .* double quotes"),
        ("hocon", "a = ${HEADRACE_UNSET}", "job:1:5: could not resolve"),
        ("hocon", "[1]", "found a list"),
        ("hocon", "a." * 150 + "a = 1", "nested more than 100"),
        ("hocon", "a {" * 5_000, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_have_a_place_and_show_no_value(read, kind, text, message):
    with pytest.raises(JobError, match=message) as caught:
        read(kind, text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_an_include_is_never_fetched(read, web):
    with pytest.raises(JobError, match=r"job:1:.*not supported"):
        read("hocon", f'include url("{web.serve("/more.conf", "a = 1")}")')
    assert web.requests == []


def test_variables(read, monkeypatch):
    monkeypatch.setenv("FOLDER", "/data")
    assert read("yaml", "a: ${FOLDER}/x $${FOLDER} $5").data == {"a": "/data/x ${FOLDER} $5"}
    assert read("json", '["${FOLDER}"]').data == ["/data"]
    assert read("hocon", 'a = ${FOLDER}/x, b = "${FOLDER}"').data == {"a": "/data/x", "b": "/data"}


def test_json_lines_are_found(read):
    document = read("json", '{"a": [\n{"b": "}\\",["},\n{\n"b": 2}],\n"c": 1}')
    assert [document.line(path) for path in [("a", 0, "b"), ("a", 1, "b"), ("c",)]] == [2, 4, 5]


def test_a_job_error_survives_pickling():
    error = pickle.loads(pickle.dumps(JobError("one", "two")))
    assert (str(error), error.problems) == ("one\ntwo", ("one", "two"))


EXAMPLES = Path(__file__).parents[2] / "examples/jobs"
words = st.sampled_from(["", "csv", "custom", "jdbc", "nest", "path", "import", "daily", "a.b"])
junk = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


def damaged(value, draw):
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 9)) == 9:
        return draw(junk)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = damaged(value[key], draw)
    return copy


@pytest.mark.parametrize(
    ("read", "file"),
    [
        (read_json, "connector/config.json"),
        (read_yaml, "mapping/config/rhykane.yml"),
        (read_hocon, "ingestion/local.conf"),
    ],
)
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.data())
def test_any_damage_gives_a_pipeline_or_a_job_error(read, file, data):
    name = Path(file).name
    Path(name).write_text(json.dumps(damaged(read(str(EXAMPLES / file)).data, data.draw)))
    if read is read_hocon:
        for part in ("readings.ingest", "river.py"):
            shutil.copy(EXAMPLES / "ingestion" / part, part)
    arguments = {read_json: [name], read_yaml: [name, "sales"]}
    try:
        result = load(*arguments.get(read, ["readings.ingest", None, name]))
    except JobError as error:
        result = error
    assert isinstance(result, Node) or str(result).startswith((name, "readings.ingest"))
