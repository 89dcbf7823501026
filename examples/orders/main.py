"""Total each order's items, and average the totals by month.

With no arguments, this runs on the sample beside it.
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from pathlib import Path

from accounts import Origin, Status, summary
from job import Input, Settings, job

SAMPLE = Path(__file__).parent / "sample"


def member_of(kind: type[Enum]) -> Callable[[str], Enum]:
    """Parses an option by a member's name or value, in any letter case."""
    members = {text.lower(): member for member in kind for text in (member.name, member.value)}

    def parse(text: str) -> Enum:
        if (member := members.get(text.strip().lower())) is None:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(members)}")
        return member

    return parse


def parse_settings(arguments: Sequence[str] | None) -> Settings:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--orders", metavar="LOCATION", help="a path or a URL")
    add("--items", metavar="LOCATION", help="a path or a URL")
    for flag, kind, values in (
        ("--status", Status, "pending, complete or cancelled"),
        ("--origin", Origin, "O (online) or P (paraphysical)"),
    ):
        add(flag, type=member_of(kind), action="append", default=[], help=f"{values}; may repeat")
    add("--out", metavar="DIR", type=Path, default=Path("out"), help="default: out")
    add = parser.add_argument_group("for files that were saved another way").add_argument
    add("--skip-rows", metavar=("ORDERS", "ITEMS"), nargs=2, type=int, default=(0, 0))
    add("--decimal", metavar="MARK", choices=[".", ","], default=".", help="',' for 19,90")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--encoding", default="utf-8", help="such as cp1252 or utf-16")
    given = parser.parse_args(arguments)

    locations = [given.orders, given.items]
    if locations == [None, None]:
        locations = [str(SAMPLE / "orders.csv"), str(SAMPLE / "order_items.csv")]
    elif None in locations:
        parser.error("give both --orders and --items, or neither")
    orders, items = (
        Input(location, skip, given.decimal, given.date_format, given.encoding)
        for location, skip in zip(locations, given.skip_rows, strict=True)
    )
    return Settings(orders, items, given.out, given.status, given.origin)


def in_our_terms(error: BaseException) -> str:
    """A message with this command's options in place of `read_csv`'s keywords."""
    # This job never takes an empty file, and its headers always show their separator.
    message = re.sub("; to allow it.*|, or else delimiter=", "", str(error))
    keywords = r"\b(skip_rows|decimal|date_format|encoding)=('.'|\d+)?"
    return re.sub(keywords, lambda m: f"--{m[1].replace('_', '-')} {m[2] or ''}".strip(), message)


def main(arguments: Sequence[str] | None = None) -> int:
    settings = parse_settings(arguments)
    try:
        report = job.provide(settings).run()
    except (OSError, ValueError, LookupError, ImportError) as error:
        # The files are read at the same time, so both may have failed.
        for failure in (error, *getattr(error, "also_failed", ())):
            print(f"error: {in_our_terms(failure)}", file=sys.stderr)
        return 1
    print(summary(report))
    print(f"Wrote order_totals.csv, monthly_averages.csv and orders.sqlite in {settings.out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
