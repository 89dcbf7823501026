"""The command's options and its help."""

import re
from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence

_EXAMPLES = """\
examples:
  headrace run config.json                    a connector job
  headrace run jobs.yml daily_sales           one of a file's mapping jobs
  headrace run daily_sales                    the same, from config/rhykane.yml
  headrace run jobs.yml logs --workers 4      a job with a glob, on four processes
  headrace run job.ingest --config prod.conf  an ingestion job
  headrace run my_package.etl:pipeline        a pipeline written in Python
  headrace run etl.py:job --set day=2031-04-05
  headrace check jobs.yml                     find mistakes, and read no data
  headrace graph job.ingest --config prod.conf --format dot

exit status: 0 done, 1 the run failed, 2 a bad job or bad usage,
75 the run failed and may succeed later, 130 interrupted, 143 terminated
"""


def parse(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser(
        prog="headrace",
        description="Run, check and draw job files and Python pipelines.",
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    version = _version() if any(each.startswith("--v") for each in argv) else ""  # It is slow.
    parser.add_argument("--version", action="version", version=f"headrace {version}")
    parser.add_argument("--config_json", metavar="PATH", help="run this connector job")
    _add_traceback(parser, default=False)
    commands = parser.add_subparsers(dest="command", title="commands")

    def command(name: str, purpose: str) -> ArgumentParser:
        sub = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose.capitalize()}.",
            epilog=_EXAMPLES,
            formatter_class=RawDescriptionHelpFormatter,
        )
        _add_job(sub)
        return sub

    run = command("run", "run a job")
    _add_running(run)
    command("check", "find a job's mistakes without reading data")
    graph = command("graph", "print a job's diagram")
    graph.add_argument(
        "--format", choices=["mermaid", "dot"], default="mermaid", help="default: mermaid"
    )

    arguments = parser.parse_args(argv)
    if (arguments.command is None) == (arguments.config_json is None):
        parser.error("give a command (run, check or graph), or else --config_json")
    if arguments.command is None:
        arguments.command = "run"
        run.parse_args(["--", arguments.config_json], arguments)
    return arguments


def _add_job(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("job", metavar="JOB", help="a job file, a job's name in rhykane.yml, or module:pipeline")
    add("name", metavar="NAME", nargs="?", help="which of a YAML file's jobs")
    add("--config", metavar="FILE", help="an ingestion job's HOCON configuration")
    add(
        "--at",
        metavar="TIME",
        help="an ingestion job's period, as 2031-04-05T06 in UTC (default: the last complete one)",
    )
    add(
        "--set",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="a field of the record that a Python job takes; may repeat",
    )
    add("--config-dir", metavar="FOLDER", help="where rhykane.yml is (default: config)")
    _add_traceback(parser, default=SUPPRESS)


def _add_running(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--trace", metavar="FILE", help="write each step's status, time and counts as JSON")
    add(
        "--progress", action=BooleanOptionalAction, help="show live counts (default: in a terminal)"
    )
    add("--timeout", metavar="SECONDS", type=_seconds, help="stop the run after this long")
    add(
        "--log-level",
        type=str.upper,
        choices=["DEBUG", "INFO", "WARNING", "ERROR"],
        help="show log lines from this level up, with their times",
    )
    partitions = parser.add_argument_group("for a mapping job with a glob")
    add = partitions.add_mutually_exclusive_group().add_argument
    add("--workers", metavar="N", type=_count, help="map the files on N processes")
    add("--dask", metavar="ADDRESS", help="map the files on this Dask scheduler's workers")
    partitions.add_argument(
        "--skip-existing", action="store_true", help="do only the files that have no output yet"
    )


def _add_traceback(parser: ArgumentParser, default: object) -> None:
    parser.add_argument(
        "--traceback", action="store_true", default=default, help="show an error's traceback"
    )


def _setting(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name and sign):
        raise ArgumentTypeError("expected NAME=VALUE, such as day=2031-04-05")
    return name, value


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a number from 1 up, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text) or not float(text):
        raise ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return float(text)


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("headrace")
    except metadata.PackageNotFoundError:  # It is vendored or frozen, and not installed.
        return "(version unknown)"
