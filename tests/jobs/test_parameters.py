import pytest

ETL = """
    from dataclasses import dataclass
    from datetime import date
    from pathlib import Path
    from headrace import Extract, Node, Reader, Wire, graph, requires

    @dataclass
    class Day:
        day: date

    @dataclass
    class Night(Day):
        batch_size: int = 100
        dry_run: bool = False
        note: str | None = None

        def __post_init__(self):
            if self.batch_size < 1:
                raise ValueError("batch_size must be positive")

    @dataclass
    class Inbox:
        folder: Path

    @Reader
    def named(inbox: Inbox):
        return Extract(inbox.folder.name)

    def show(night: Night):
        return night

    @Reader
    def start(day: Day):
        return Extract(day.day.year)

    @requires
    def finish(night: Night, year: int):
        return night

    @graph
    def wired(night: Wire[Night]):
        return night.map(lambda night: night)

    reader, node = (start >> finish).map(Node.atomic), (Node(show) & repr).map(lambda pair: pair[0])
    untyped = Reader(lambda config: Extract(config))
"""


@pytest.fixture(autouse=True)
def _etl(write):
    write("etl.py", ETL)


@pytest.mark.parametrize("job", ["reader", "node", "wired"])
def test_fields_are_read_as_cells_are(headrace, job):
    ran = headrace(
        "run",
        f"etl.py:{job}",
        "--set",
        "day=2031-04-05",
        "--set",
        "dry-run=yes",
        "--set",
        "note=a=b",
    )
    assert ran.status == 0, ran.err
    assert (
        "Night(day=datetime.date(2031, 4, 5), batch_size=100, dry_run=True, note='a=b')" in ran.out
    )


@pytest.mark.parametrize("command", ["run", "check"])
def test_every_mistake_is_listed_before_anything_runs(headrace, command):
    settings = ["batch_size=ten", "dryrun=1", "dry_run=0", "nite=x"]
    ran = headrace(command, "etl.py:reader", *(f"--set={each}" for each in settings))
    assert (ran.status, ran.out) == (2, "")
    for problem in (
        "--set day=VALUE is needed",
        "--set batch_size: 'ten' is not a whole number",
        "--set dry_run is given more than once",
        "--set nite: Night has no such field",
    ):
        assert problem in ran.err


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["etl.py:node", "--set=day=2031-04-05", "--set=batch_size=0"], "must be positive"),
        (["etl.py:untyped", "--set=day=2031-04-05"], "annotate the parameter"),
        (["etl.py:node", "--set=day"], "expected NAME=VALUE"),
        (["job.yml", "--set=day=2031-04-05"], "only for jobs written in Python"),
    ],
)
def test_other_mistakes(headrace, arguments, problem):
    ran = headrace("run", *arguments)
    assert ran.status == 2
    assert problem in ran.err


def test_a_field_may_be_a_path(headrace):
    assert "inbox" in headrace("run", "etl.py:named", "--set", "folder=data/inbox").out
    assert headrace("run", "etl.py:named", "--set", "folder=").status == 2
