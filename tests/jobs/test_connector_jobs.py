import json
import pickle
import re
import traceback
from pathlib import Path

import pytest
from sqlalchemy import make_url

from headrace.io import StoreError
from headrace.jobs import JobError, load
from headrace.jobs.connectors.jdbc import translate
from tests.servers import execute, new_database, real

BOTH = "TO_UPPER", "UNIQUE_WORD_COUNT"
TEXT = "The cat, the hat.\n\nStraße  THE\n"


def file(path):
    return {"type": "file", "config": {"path": path}}


def jdbc(database, table, query="", **more):
    url = make_url(database)
    kind = url.get_backend_name().replace("mariadb", more.pop("mariadb", "mariadb"))
    if kind == "sqlite":
        config = {"url": f"jdbc:sqlite:{url.database}"}
    else:
        config = {"url": f"jdbc:{kind}://{url.host}:{url.port}{query}", "database": url.database}
        config |= {"user": url.username, "password": url.password}
    config |= {"tablename": table, "driver": "com.mysql.jdbc.Driver", **more}
    return {"type": "jdbc", "config": config}


def custom(path, /, **config):
    return {"type": "custom", "config": {"import": path, **config}}


def job(reader, transforms, writer):
    listed = [{"type": each} if isinstance(each, str) else each for each in transforms]
    data = {"reader": {"connector": reader}, "transform": listed, "writer": {"connector": writer}}
    Path("job.json").write_text(json.dumps(data, indent=2))
    return load("job.json")


def text_of(written):
    return Path(written.location).read_text(encoding="utf-8")


def test_each_transform_has_the_original_input_and_its_own_file(write):
    upper, counts = job(file(write("in.txt", TEXT)), BOTH, file("out/")).run()
    assert re.fullmatch(r"out/TO_UPPER[0-9a-f]{32}\.txt", upper.location)
    assert re.fullmatch(r"out/UNIQUE_WORD_COUNT[0-9a-f]{32}\.txt", counts.location)
    assert text_of(upper) == "THE CAT, THE HAT.\n\nSTRASSE  THE\n"
    assert text_of(counts) == "the\t3\ncat,\t1\nhat.\t1\nstraße\t1\n"


@pytest.mark.reference
def test_the_job_in_python_etls_readme(reference, write, headrace):
    [readme] = reference.glob("*/001_*")
    printed = re.search(r"^  \{$.*?^  \}$", readme.read_text(), re.DOTALL | re.MULTILINE)[0]
    write("input/file/input.txt", "tea\n")
    ran = headrace("--config_json", write("config.json", printed.replace("/path/to/", "")))
    assert Path(ran.out.strip()).read_text() == "TEA\n"


def test_several_inputs_are_each_read_once(write, web):
    paths = [write("a.txt", "one"), web.serve("/b.txt", "one two\n")]
    upper, counts = job(file(paths), BOTH, file("out")).run()
    assert (text_of(upper), text_of(counts)) == ("ONE\nONE TWO\n", "one\t2\ntwo\t1\n")
    assert len(web.requests) == 1


def test_each_of_several_inputs_is_checked_before_the_run():
    with pytest.raises(JobError, match=r"a\.xlsx: \.xlsx files are not supported as text"):
        job(file(["a.xlsx", "b.txt"]), BOTH, file("out"))


def test_every_run_has_a_new_file_even_after_pickling(write):
    pipeline = job(file([write("in.txt", ""), "in.txt"]), ["TO_UPPER"], file("out"))
    first, second = pipeline.run(), pickle.loads(pickle.dumps(pipeline)).run()
    assert first.location != second.location
    assert text_of(first) == text_of(second) == ""


def test_custom_connectors_and_transforms(write):
    write(
        "parts.py",
        """\
        class Repeat:
            def __init__(self, config): self.config = config
            def __call__(self): return [self.config["path"]] * self.config["times"]
        def backwards(line): return line[::-1]
        def keep(records): return list(records)
        """,
    )
    reader = custom("parts.Repeat", path="ab", times=2)
    pipeline = job(reader, [custom("parts.backwards"), "UNIQUE_WORD_COUNT"], custom("parts:keep"))
    assert pipeline.run() == (["ba", "ba"], [("ab", 2)])


def test_a_failed_transform_publishes_no_output(write):
    pipeline = job(file(write("in.txt", "1\nx\n")), ["TO_UPPER", custom("json.loads")], file("o"))
    with pytest.raises(ValueError, match="Expecting value"):
        pipeline.run()
    assert sorted(path.name for path in Path().iterdir()) == ["in.txt", "job.json"]


@pytest.mark.parametrize("scheme", ["mariadb", "mysql"])
def test_reading_a_table(database, scheme):
    execute(
        database,
        "CREATE TABLE notes (id INTEGER, body VARCHAR(50), at VARCHAR(9))",
        "INSERT INTO notes VALUES (1, 'Tea, tea', 'a :30'), (2, NULL, 'a :30'), (3, 'no', 'x')",
    )
    reader = jdbc(database, "notes", where="at LIKE '% :30' -- mornings", mariadb=scheme)
    pipeline = job(reader, BOTH, file("out"))
    upper, counts = pickle.loads(pickle.dumps(pipeline)).run()
    assert text_of(upper) == 'id,body,at\n1,"TEA, TEA",A :30\n2,,A :30\n'
    assert text_of(counts) == "tea,\t1\ntea\t1\na\t2\n:30\t2\n"
    assert "sluice-gate" not in repr(pipeline) + pipeline.to_mermaid()


def test_writing_appends_to_a_table_for_each_transform(database, write):
    several = job(file(write("in.txt", "b a b\n")), BOTH, jdbc(database, "out"))
    several.run()
    several.run()
    assert execute(database, "SELECT line FROM out_to_upper") == [("B A B",)] * 2
    counts = execute(database, "SELECT word, count FROM out_unique_word_count")
    assert sorted(counts) == [("a", 1), ("a", 1), ("b", 2), ("b", 2)]


def test_from_table_to_table_in_one_database(database):
    execute(database, "CREATE TABLE a (n INTEGER, s TEXT)", "INSERT INTO a VALUES (1, 'x')")
    job(jdbc(database, "a"), ["TO_UPPER"], jdbc(database, "b")).run()
    job(jdbc(database, "a"), BOTH, jdbc(database, "c")).run()
    assert execute(database, "SELECT n, s FROM b") == [(1, "X")]
    assert execute(database, "SELECT n, s FROM c_to_upper") == [(1, "X")]


@pytest.mark.parametrize("kind", real("postgresql"))
def test_the_current_schema(kind, folder):
    with new_database(kind, folder) as database:
        execute(database, "CREATE SCHEMA mill", "CREATE TABLE mill.t AS SELECT 'x'::text AS s")
        reader = jdbc(database, "t", "?currentSchema=mill")
        assert text_of(job(reader, ["TO_UPPER"], file("out")).run()) == "s\nX\n"


@pytest.mark.parametrize("kind", real("postgresql", "mariadb"))
def test_asking_for_tls_refuses_a_server_without_a_trusted_certificate(kind, folder):
    with new_database(kind, folder) as database:
        execute(database, "CREATE TABLE t (s TEXT)")
        assert job(jdbc(database, "t", "?useSSL=false"), ["TO_UPPER"], file("out")).run().rows == 0
        with pytest.raises(StoreError, match=r"(?i)ssl|certificate"):
            job(jdbc(database, "t", "?useSSL=true"), ["TO_UPPER"], file("out")).run()


@pytest.mark.parametrize(
    ("url", "query"),
    [
        ("postgresql://h/d?ssl=true", {"sslmode": "verify-full"}),
        ("postgresql://h/d?ssl", {"sslmode": "verify-full"}),
        ("postgresql://h/d?ssl=true&sslmode=require", {"sslmode": "require"}),
        ("postgresql://h/d?ssl=false", {}),
        ("postgresql://h/d?currentSchema=a%20-cb", {"options": "-csearch_path=a\\ -cb"}),
        ("mysql://h/d?useUnicode=true", {}),
        ("mysql://h/d?useSSL=false", {"ssl_disabled": "true"}),
        ("mysql://h/d?useSSL=true", {"ssl_check_hostname": "false"}),
        ("mysql://h/d?useSSL=false&requireSSL=true", {"ssl_check_hostname": "false"}),
        (
            "mysql://h/d?sslMode=VERIFY_CA&serverSslCert=/ca",
            {"ssl_check_hostname": "false", "ssl_ca": "/ca"},
        ),
        (
            "mariadb://h/d?useSsl=true&serverSslCert=/ca",
            {"ssl_check_hostname": "true", "ssl_ca": "/ca"},
        ),
    ],
)
def test_url_options(url, query):
    assert translate(f"jdbc:{url}", "default", None, None).query == query


def test_a_driver_that_cannot_insist_on_tls_is_refused(monkeypatch):
    monkeypatch.setattr("headrace.jobs.connectors.jdbc.version", lambda name: "1.1.3")
    with pytest.raises(ValueError, match=r"PyMySQL 1\.2 or later"):
        translate("jdbc:mysql://h/d?useSSL=true", None, None, None)


def test_credentials_need_no_escaping():
    url = translate("jdbc:mysql://h:3307?user=me", "shop", None, "p@ss/w:rd?")
    assert (url.username, url.password, url.port, url.database) == (
        "me",
        "p@ss/w:rd?",
        3307,
        "shop",
    )


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("jdbc:oracle:thin:me/hunter2@h", "starts with one of jdbc:mysql:"),
        ("jdbc:mysql://h:hunter2/d", "host:port"),
        ("jdbc:mysql://h/d?password=hunter2&useSLL=true", "'useSLL' is not supported; did you"),
        ("jdbc:mysql://h/d?password=a&hunter2", "without a value"),
        ("jdbc:mysql://h/d?useSSL=maybe", "true or false"),
        ("jdbc:mysql://h/other", "names the database 'other', but `database` is 'd'"),
        ("jdbc:sqlite::memory:", "path of a file"),
    ],
)
def test_bad_urls(url, message):
    reader = {"type": "jdbc", "config": {"url": url, "tablename": "t", "database": "d"}}
    with pytest.raises(JobError, match=message) as caught:
        job(reader, ["TO_UPPER"], file("out"))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_every_mistake_is_reported_at_once_with_its_line(write):
    text = """{
      "reader": {"connector": {"type": "jdbc", "config": {
        "url": "jdbc:sqlite:x", "table_name": "t"}}},
      "transform": [
        {"type": "TO_UPER"},
        {"type": "custom", "config": {"import": "no_such.f"}},
        {"type": "custom"},
        "TO_UPPER"
      ],
      "writer": {"connector": {"type": "file"}}
    }"""
    with pytest.raises(JobError) as caught:
        load(write("job.JSON", text))
    assert caught.value.problems == (
        "job.JSON:3: reader.connector.config.table_name: unknown key 'table_name'; "
        "did you mean 'tablename'?",
        "job.JSON:4: transform[3]: expected keys and values, found a single value",
        "job.JSON:5: transform[0].type: unknown type 'TO_UPER'; did you mean 'TO_UPPER'?",
        "job.JSON:6: transform[1].config: cannot import 'no_such.f': there is no module 'no_such'",
        "job.JSON:7: transform[2].config: missing",
        "job.JSON:10: writer.connector.config: missing",
    )


@pytest.mark.parametrize(
    "text", ["[]", "null", "{}", '{"reader": 1, "transform": [], "writer": {}}']
)
def test_json_that_is_no_job(write, text):
    with pytest.raises(JobError, match=r"^job\.json"):
        load(write("job.json", text))


def test_a_path_of_the_wrong_type():
    with pytest.raises(JobError, match=r"reader\.connector\.config\.path: expected text in quotes"):
        job(file(False), ["TO_UPPER"], file("out"))


def test_a_custom_transform_that_cannot_be_built(write):
    write("ops.py", "class Cut:\n def __init__(s, c): c['width']\n def __call__(s, line): ...")
    with pytest.raises(JobError, match=r"transform\[0\]\.config: KeyError: 'width'"):
        job(file("in.txt"), [custom("ops.Cut")], file("out"))
