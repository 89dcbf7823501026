"""Hourly and daily partitions, and the configuration section that knows which one is being run."""

import glob
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from headrace.io.locations import Glob, Location
from headrace.jobs.errors import JobError

PERIODS = {
    "hourly": (timedelta(hours=1), "%Y/%m/%d/%H"),
    "daily": (timedelta(days=1), "%Y/%m/%d"),
}


class Section(dict[str, Any]):
    """An operator's part of an ingestion job's configuration, as a nested dict.

    >>> section = Section({"input": {"path": "logs", "frequency": "daily"}}, datetime(2031, 4, 5))
    >>> section["input"]["path"], section.path("input")
    ('logs', 'logs/2031/04/05')

    `at` is a moment, in UTC, in the period that is being run.
    """

    def __init__(self, values: Mapping[str, Any], at: datetime) -> None:
        super().__init__(values)
        self.at = at

    def path(self, block: str) -> str:
        """The block's `path` or, if it has a `frequency`, this period's folder under that path."""
        path, frequency = str(self[block]["path"]), self[block].get("frequency")
        if frequency is None:
            return path
        if frequency not in PERIODS:
            raise ValueError(f"{block}.frequency must be hourly or daily, not {frequency!r}")
        return f"{path.rstrip('/')}/{self.at.strftime(PERIODS[frequency][1])}"

    def period(self, frequency: str) -> tuple[datetime, datetime]:
        """The start of the period that is being run, and the start of the next."""
        length, pattern = PERIODS[frequency]
        start = datetime.strptime(self.at.strftime(pattern), pattern).replace(tzinfo=UTC)
        return start, start + length


class PeriodFolder(Glob):
    """The files under a folder, but for markers such as `_SUCCESS` and `_temporary/`."""

    def __init__(self, folder: str) -> None:
        super().__init__(f"{glob.escape(folder)}/**/*")
        self._folder = folder

    def __str__(self) -> str:
        return self._folder

    def files(self) -> list[Location]:
        if data := [file for file in super().files() if not self._is_marker(file)]:
            return data
        raise FileNotFoundError(f"there is no data file in {self}")

    def _is_marker(self, file: Location) -> bool:
        inside = Path(str(file)).relative_to(Path(self._folder).expanduser())
        return any(part.startswith("_") for part in inside.parts)


def as_datetime(at: object) -> datetime | None:
    """The value of `at=` or `--at` as a datetime. A day stands for its start."""
    if at is None or isinstance(at, datetime):
        return at
    if isinstance(at, date):
        return datetime.combine(at, time())
    if isinstance(at, str):
        with suppress(ValueError):
            return datetime.fromisoformat(at)
    raise JobError(f"expected a period such as 2031-04-05 or 2031-04-05T06, not {at!r}")


def moment(at: datetime | None, frequency: str | None) -> datetime:
    """`at` in UTC, or by default a moment in the last period that is complete."""
    if at is None:
        return datetime.now(UTC) - (PERIODS[frequency][0] if frequency else timedelta())
    return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
