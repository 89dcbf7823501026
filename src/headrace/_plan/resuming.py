"""Building `checkpoint` and `resumable`."""

from __future__ import annotations

from datetime import timedelta
from os import PathLike
from typing import Literal, TypedDict, Unpack

from headrace._plan.records import Plan


class ResumeOptions(TypedDict, total=False):
    max_age: float | timedelta
    if_stale: Literal["refuse", "redo"]
    accept: str | None


def checkpoint(plan: Plan, version: object) -> Plan:
    raise NotImplementedError


def resumable(plan: Plan, journal: str | PathLike[str], **options: Unpack[ResumeOptions]) -> Plan:
    raise NotImplementedError
