import gzip
import pickle
import shutil
import subprocess
import traceback
import zipfile
from pathlib import Path

import cloudpickle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.io import DataError, Written, read_lines, write_lines
from headrace.jobs import JobError, load, mapping, transform
from headrace.jobs.mappings.resolving import Transforms

TSV = "id\tdesc\ttotal\nr1\tTea\t100\n"
JOB = """\
tea:
  transforms:
    row:
      rename_keys: {id: :record_id, desc: :title, total: :amount}
      accept_keys: [:record_id, :title, :amount]
    values:
      amount: [:to_decimal, :to_float]
  source: {%s, type: csv, opts: {col_sep: "\\t", headers: true}}
  destination: {%s, type: csv}
"""
LOCAL = JOB % ("path: data.tsv", "path: data.csv")


def run(data, transforms=None, kind="csv", opts=None, to="json", to_opts=None):
    Path("in").write_text(data, encoding="utf-8")
    opts = {"headers": True} if opts is None and kind == "csv" else opts
    mapping(
        transforms=transforms,
        source={"path": "in", "type": kind, "opts": opts},
        destination={"path": "out", "type": to, "opts": to_opts},
    ).run()
    return Path("out").read_text(encoding="utf-8")


def test_from_bucket_to_bucket(bucket, s3, write):
    name = bucket.removeprefix("s3://")
    s3.put_object(Bucket=name, Key="a b/data.tsv.gz", Body=gzip.compress(TSV.encode()))
    places = f"bucket: {name}, key: a b/data.tsv.gz", f"bucket: {name}, key: data.csv"
    assert load(write("job.yml", JOB % places)).run() == Written(f"{bucket}/data.csv", 1)
    assert s3.get_object(Bucket=name, Key="data.csv")["Body"].read() == b"r1,Tea,100.0\n"


@pytest.mark.reference
def test_the_job_in_rhykanes_readme_runs_as_printed(reference, s3, write, headrace):
    [readme] = reference.glob("*/004_*")
    printed = readme.read_text().partition("# sample yml config\n")[2].partition("\nRhykane")[0]
    write("config/rhykane.yml", printed)
    for name in ("foo", "bar"):
        s3.create_bucket(Bucket=name)
    s3.put_object(Bucket="foo", Key="data.tsv", Body=TSV.encode())
    s3.delete_object(Bucket="bar", Key="data.csv")
    assert headrace("run", "mapping_job")[:2] == (0, "s3://bar/data.csv\n")
    assert s3.get_object(Bucket="bar", Key="data.csv")["Body"].read() == b"r1,Tea,100.0\n"


def test_a_job_composes_retries_draws_and_pickles(write, web):
    url = web.serve("/data.tsv", 503, TSV)
    job = load(write("JOB.YML", JOB % (f'path: "{url}?token=hunter2"', "path: data.csv")))
    then = job.with_retry(initial_delay=0) >> (lambda written: written.rows)
    assert (then.run(), len(web.requests)) == (1, 2)
    for copy in (pickle.loads(pickle.dumps(job)), pickle.loads(cloudpickle.dumps(job))):
        assert copy.run() == Written("data.csv", 1)
    assert "data.csv" in job.to_mermaid()
    assert "hunter2" not in job.to_mermaid() + repr(job)


def test_each_member_of_a_zip_has_its_own_header(write):
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("a.tsv", TSV)
        archive.writestr("b.tsv", "total\tid\tdesc\n2.5\tr2\tOats\n")
    load(write("job.yml", JOB % ("path: data.zip", "path: out.csv.gz"))).run()
    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == b"r1,Tea,100.0\nr2,Oats,2.5\n"


@pytest.mark.skipif(not shutil.which("zip"), reason="zipfile cannot encrypt")
def test_a_password_opens_a_zip(write):
    subprocess.run(["zip", "-qP", "hunter2", "data.zip", write("a.tsv", TSV)], check=True)
    load(write("job.yml", JOB % ("path: data.zip, password: hunter2", "path: out"))).run()
    assert Path("out").read_text() == "r1,Tea,100.0\n"


def test_row_transforms_run_in_order_and_then_values():
    transforms = {
        "values": {"extra": "as_json", "n": ["to_integer", {"builtins.pow": 2}]},
        "row": [
            {"copy_keys": {"a": "n"}},
            {"set_default": {"b": "none"}},
            ["nest", ["extra", ["a", "b"]]],
        ],
    }
    assert run("a,b\n3,\n", transforms, to="csv") == '9,"{""a"":""3"",""b"":""none""}"\n'


def test_symbols_in_python_values():
    assert (
        run("a\n1\n", {"row": {":rename_keys": {"a": ":b"}}}, ":csv", {"headers": True})
        == '{"b":"1"}\n'
    )


def test_json_lines_keep_their_numbers():
    line = '{"a":12345678901234567890.123456789,"b":123456789012345678901234567890,"c":"é"}\n'
    assert run(line, kind="json") == line
    assert run('{"a":1.10}', kind="json", opts={"decimal_class": "BigDecimal"}) == '{"a":1.10}\n'
    assert run('{"a":"1"}\n{}', {"values": {"a": "to_integer"}}, "json") == '{"a":1}\n{"a":null}\n'


def test_json_options():
    nan = {"allow_nan": True}
    assert run("[NaN]\n", kind="json", opts=nan, to_opts=nan) == "[NaN]\n"
    with pytest.raises(DataError, match=r"in, line 1: .*allow_nan"):
        run("[NaN]\n", kind="json")
    with pytest.raises(DataError, match=r"in, line 2: .*more than 2 deep"):
        run("[[],[],[]]\n[[[]]]\n", kind="json", opts={"max_nesting": 2})
    assert run("[" * 101 + "]" * 101, kind="json", opts={"max_nesting": False}).count("[") == 101


def test_lines_pass_through():
    assert run(' a,"b\n\nc\n', kind="io", to="io") == ' a,"b\n\nc\n'


def test_cells_without_headers_go_by_number():
    assert run("a,1\n", {"values": {1: "to_float"}}, opts={}, to="csv") == "a,1.0\n"
    with pytest.raises(DataError, match=r"line 1, accept_keys: .* not a row with named columns"):
        run("a,1\n", {"row": {"accept_keys": ["a"]}}, opts={})


@pytest.mark.parametrize("first", [{}, {"set_default": {"z": 1}}])
@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ({"values": {"totl": "to_float"}}, "names 'totl'.*did you mean 'total'"),
        ({"row": {"accept_keys": ["totals"]}}, r"matches none of the columns, which are \['id'"),
        ({"values": {"total": "to_float"}}, "in, line 4, column 'total', to_float: '12abc' is not"),
    ],
)
def test_a_failed_job_says_where_and_publishes_nothing(first, transforms, message, folder):
    Path("out").write_text("old")
    transforms = {**transforms, "row": first | transforms.get("row", {})}
    with pytest.raises(DataError, match=message):
        run('id,total\n"two\nlines",1\nr2,12abc\n', transforms)
    assert Path("out").read_text() == "old"
    assert sorted(path.name for path in folder.iterdir()) == ["in", "out"]


def test_an_error_page_in_place_of_the_data_empties_nothing():
    with pytest.raises(DataError, match="matches none"):
        run("Access denied\n", {"row": {"accept_keys": ["id"]}})


def test_a_users_error_keeps_its_type_and_gains_the_line():
    with pytest.raises(ZeroDivisionError) as caught:
        run("n\n1\n0\n", {"values": {"n": [int, lambda n: 1 / n]}})
    assert "while mapping in, line 3, column 'n', <lambda>" in caught.value.__notes__


def test_every_mistake_is_reported_at_once_with_its_line(write):
    job = """\
        job:
          transforms:
            row:
              renam_keys: {a: b}
              eval_values: []
            values:
              a: [to_float, to_dat]
          source:
            path: in.zip
            pasword: hunter2
            type: csv
            opts:
              colsep: ";"
              return_headers: true
              quote_char: hunter2
          destination:
            bucket: b
            type: cvs
    """
    with pytest.raises(JobError) as caught:
        load(write("job.yml", job))
    assert caught.value.problems == (
        "job.yml:4: job.transforms.row.renam_keys: unknown transform 'renam_keys'; "
        "did you mean 'rename_keys'?",
        "job.yml:5: job.transforms.row.eval_values: eval_values needs Ruby objects; "
        "name a Python function by its import path",
        "job.yml:7: job.transforms.values.a[1]: unknown transform 'to_dat'; "
        "did you mean 'to_date'?",
        "job.yml:10: job.source.pasword: unknown key 'pasword'; did you mean 'password'?",
        "job.yml:13: job.source.opts.colsep: unknown key 'colsep'; did you mean 'col_sep'?",
        "job.yml:14: job.source.opts.return_headers: the option 'return_headers' is not supported",
        "job.yml:15: job.source.opts.quote_char: String should have at most 1 character",
        "job.yml:16: job.destination: give either bucket and key, or path",
        "job.yml:18: job.destination.type: unknown type 'cvs'; expected one of: csv, json, io",
    )
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", None, "expected named jobs"),
        ("source: {type: csv}", None, "the job needs a name"),
        (LOCAL + LOCAL.replace("tea", "oats"), None, "name one of its jobs: tea, oats"),
        (LOCAL, "tae", "no job 'tae'"),
        (LOCAL.replace("destination", "destinaton"), None, r"did you mean 'destination'\?$"),
        (LOCAL.replace('"\\t"', "'\\t'"), None, "a backslash and a t"),
        (JOB % ("path: a", "path: b.zip"), None, "tea.destination: .*can only be read"),
        (JOB % ("path: 'nope://a/b'", "path: b"), None, "tea.source: .*nope:// is no store"),
        ("job: {source: 1, destination: }", None, "source: expected keys(.|\n)*type: missing"),
    ],
)
def test_bad_job_files(write, text, name, message):
    with pytest.raises(JobError, match=message):
        load(write("job.yml", text), name)


def test_templates_and_other_jobs_are_left_alone(write, monkeypatch):
    monkeypatch.setenv("TARGET", "out")
    text = """\
        lines: &lines {type: io}
        copy:
          source: {<<: *lines, path: in}
          destination:
            <<: *lines
            path: ${TARGET}/copy
    """
    write_lines("in").run(["a"])
    load(write("job.yaml", text)).run()
    assert list(read_lines("out/copy").run()) == ["a"]
    write("job.yaml", Path("job.yaml").read_text() + 'other: {source: "${HEADRACE_UNSET}"}')
    assert load("job.yaml", "copy").run().rows == 1


names = st.sampled_from(["a", "b", "c", "d", "it's {x}\n"])
name_lists = st.lists(names, max_size=4)
row_steps = st.one_of(
    st.tuples(st.sampled_from(["rename_keys", "copy_keys"]), st.dictionaries(names, names)),
    st.tuples(st.sampled_from(["accept_keys", "reject_keys"]), name_lists),
    st.tuples(st.sampled_from(["set_default", "deep_merge"]), st.dictionaries(names, st.just("7"))),
    st.tuples(st.just("nest"), names, name_lists),
    st.tuples(st.just("unwrap"), names),
    st.tuples(st.sampled_from(["map_keys", "map_values"]), st.sampled_from(["upcase", "split"])),
    st.tuples(st.sampled_from(["identity", "symbolize_keys", "deep_stringify_keys"])),
)
value_steps = st.lists(
    st.sampled_from(["to_integer", "to_float", "to_string", "as_json"]), max_size=2
)
cells = st.sampled_from([None, "1", "2.5", " 3 ", "x", "nan", 0, 1.5])


def one_by_one(row, steps, values):
    for step in steps:
        row = step(row)
        if step.name == "accept_keys" and not row:
            raise ValueError("nothing is left")
    for key, chain in values:
        value = row[key]
        for step in chain:
            value = step(value)
        row = row | {key: value}
    return row


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.dictionaries(names, cells, min_size=3),
    st.lists(row_steps, max_size=4),
    st.dictionaries(names, value_steps, max_size=2),
)
def test_resolving_equals_applying_the_transforms_one_by_one(row, calls, chains):
    steps = tuple(transform(*call) for call in calls)
    values = tuple((key, tuple(map(transform, chain))) for key, chain in chains.items())

    def resolved():
        [result] = Transforms(steps, values).resolve("f", list(row))([(2, list(row.values()))])
        return result

    try:
        expected = one_by_one(row, steps, values)
    except (ValueError, KeyError):
        with pytest.raises(DataError):
            resolved()
    else:
        assert repr(resolved()) == repr(expected)


@pytest.mark.parametrize("opts", [{"strip": True}, {"skip_lines": "#"}, {"col_sep": ","}])
@pytest.mark.parametrize("separator", ";\t|")
def test_another_separator_is_never_read_as_one_column(opts, separator):
    with pytest.raises(DataError, match=r"but no ','; check opts\.col_sep"):
        run(f"a{separator}b\n1{separator}2\n", opts={"headers": True, **opts})


def test_one_quoted_header_may_hold_the_separator():
    assert run('"a,b"\n1\n', opts={"headers": True, "col_sep": ","}) == '{"ab":"1"}\n'


@pytest.mark.parametrize(
    "row",
    [
        {"reject_keys": ["Card No"]},
        {"accept_keys": ["id", "Card No"]},
        {"rename_keys": {"Card No": "card"}},
        {"copy_keys": {"Card No": "card"}},
    ],
)
def test_a_key_spelled_as_in_the_file_is_not_taken_for_an_absent_one(row):
    with pytest.raises(DataError, match="names 'Card No', but that column is called 'card_no'"):
        run("id,Card No\n1,2\n", {"row": row})


def test_a_key_may_be_given_in_both_spellings():
    row = {"rename_keys": {"ID": "id"}, "reject_keys": ["Card No", "card_no"]}
    assert run("id,Card No\n1,2\n", {"row": row}) == '{"id":"1"}\n'


def test_a_row_transform_that_forgets_to_answer():
    with pytest.raises(DataError, match="line 2, <lambda>: it returned None"):
        run("a\n1\n", {"row": lambda row: row.update(b=2)})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("path: 2031.10", "source.path: expected text in quotes"),
        ("path: 2031_10", "source.path: expected text in quotes"),
        ("path: a.zip, password: 1.0e+5", "source.password: expected text in quotes"),
        ("path: a.zip, password:hunter", "source: an unknown key has no value"),
        ("path: a.zip, password: ab,hunter", "source: an unknown key has no value"),
    ],
)
def test_text_that_yaml_would_change_is_refused_and_not_shown(write, source, message):
    with pytest.raises(JobError, match=message) as caught:
        load(write("job.yml", JOB % (source, "path: out")))
    assert "hunter" not in str(caught.value)


def test_a_misspelled_job_with_an_anchor_is_not_taken_for_a_template(write, headrace):
    other = "other: {source: &s {path: a, type: io}, destinaton: {path: b, type: io}}"
    ran = headrace("check", write("job.yml", LOCAL + other))
    assert ran.status == 2
    assert "did you mean 'destination'" in ran.err
