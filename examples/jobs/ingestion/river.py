"""The operators that readings.ingest names."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Reading(NamedTuple):
    gauge: str
    centimetres: int


def parse(row: dict[str, str]) -> Reading:
    return Reading(row["gauge"], int(row["centimetres"]))


class Plausible:
    """A class is built with its section of the configuration."""

    def __init__(self, section: Mapping[str, Any]) -> None:
        self.most: int = section["most"]

    def __call__(self, reading: Reading) -> bool:
        return 0 <= reading.centimetres <= self.most


def below_the_bank(reading: Reading) -> bool:
    return reading.centimetres < 200


def in_metres(reading: Reading) -> dict[str, object]:
    return {"gauge": reading.gauge, "metres": reading.centimetres / 100}
