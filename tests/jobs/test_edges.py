"""Job files and the command change no value, and replace no data with nothing."""

from pathlib import Path

import pytest

from headrace.jobs import load, mapping
from headrace.jobs.connectors.jdbc import translate
from headrace.jobs.documents.hocon_file import read_hocon
from headrace.jobs.documents.yaml_file import read_yaml

STEPS = """
    from typing import Any, Optional
    from headrace import *
    def day(day: str): ...
    def days(days: list[str | None]): ...
    def untyped(day): ...
    def maybe(day: "str | None"): ...
    def optional(day: Optional[str]): ...
    def anything(day: Any): ...
    def ignoring(_): ...
    def default(day=None): ...
"""


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("pipeline", "step"),
    [
        ("Node(day) >> str", "day"),
        ("Node(days).with_retry()", "days"),
        ("Extract(1) | untyped", "untyped"),
        ("each(str) >> list", "each(str)"),
        ("combine(maybe, optional, anything, ignoring, default, Extract(list))", None),
    ],
)
def test_the_command_gives_no_step_a_none_that_it_cannot_take(
    headrace, write, command, pipeline, step
):
    write("etl.py", f"{STEPS}    job = {pipeline}\n")
    ran = headrace(command, "etl.py:job")
    assert (ran.status, f"the step {step!r} needs an input" in ran.err) == (
        2 * bool(step),
        bool(step),
    )


@pytest.mark.parametrize(("kind", "text"), [("json", ""), ("io", ""), ("csv", "a,b\n")])
def test_a_mapping_job_empties_no_output_unless_allowed(write, kind, text):
    def job(**opts):
        opts |= {"headers": True} if kind == "csv" else {}
        source = {"path": write("in", text), "type": kind, "opts": opts}
        return mapping(source=source, destination={"path": write("out", "old"), "type": "json"})

    assert "allow_empty" in str(job().safe_run().error)
    assert Path("out").read_text() == "old"
    job(allow_empty=True).run()
    assert Path("out").read_text() == ""


def test_an_error_quotes_a_cell_as_it_is(write):
    job = mapping(
        transforms={"values": {"n": "to_integer"}},
        source={
            "path": write("in", "n\nencoding=utf8\n"),
            "type": "csv",
            "opts": {"headers": True},
        },
        destination={"path": "out", "type": "json"},
    )
    assert "'encoding=utf8'" in str(job.safe_run().error)


def test_an_ingestion_job_takes_the_options_of_read_csv(write):
    write("in.tsv", '1\t"Old" mill\n2\tNA\n3\n')
    operators = "headrace.jobs.operators"
    script = f"""JOB "j" SOURCE USING "{operators}.read_tsv" AS "i"
        SINK USING "{operators}.write_csv" AS "o" END"""
    config = """
        i.input { path = in.tsv, header = [n, name], quote = null, pad = true, missing = [NA] }
        o.output.path = out.csv
    """
    load(write("j.ingest", script), config=write("j.conf", config)).run()
    assert Path("out.csv").read_text() == 'n,name\n1,"""Old"" mill"\n2,\n3,\n'


def test_yaml_reads_a_code_as_text_where_ruby_does(write):
    document = read_yaml(write("a.yml", "[12E3, 1.5e3, 0o17, -007, 1.5e+3, 0.5, 0, 12]"))
    assert document.data == ["12E3", "1.5e3", "0o17", "-007", 1500.0, 0.5, 0, 12]


def test_a_variable_is_filled_in_once(write, monkeypatch):
    monkeypatch.setenv("PW", secret := "a$${b}${c}$")
    document = read_hocon(write("a.conf", 'bare = ${PW}, quoted = "${PW}"'))
    document.expand()
    assert (document.data, document.problems) == ({"bare": secret, "quoted": secret}, {})


def test_a_hash_sign_ends_no_jdbc_url():
    url = translate("jdbc:postgresql://h/d?ApplicationName=job#1&ssl=true", None, "u", "p")
    assert dict(url.query) == {"application_name": "job#1", "sslmode": "verify-full"}
