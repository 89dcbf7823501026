"""Typing cases for readers as steps, for narrowing, and for `patched`. Never executed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeGuard, assert_type

from typing_extensions import TypeIs

from headrace import (
    Extract,
    Node,
    Pipeline,
    Reader,
    Rejected,
    Transform,
    Validated,
    combine,
    each,
    each_batch,
    identity,
    keep,
    parallel,
    requires,
    spread,
    validate,
    when,
)
from headrace.testing import patched


@dataclass
class Settings:
    rate: float


@requires
def bill(settings: Settings, kilos: int) -> float:
    return kilos * settings.rate


@requires
async def bill_all(settings: Settings, kilos: list[int]) -> list[float]:
    return [each * settings.rate for each in kilos]


@requires
def is_dear(settings: Settings, kilos: int) -> bool:
    return kilos * settings.rate > 9


@requires
def check(settings: Settings, text: str) -> Validated[str, int]:
    return Validated.valid(len(text))


def label(kilos: int) -> str:
    return f"{kilos} kg"


def size(text: str) -> int:
    return len(text)


def is_odd(n: int) -> bool:
    return n % 2 == 1


def excuse(error: OSError) -> str:
    return str(error.errno)


def nothing(error: Exception) -> None: ...


settings, numbers, words = Settings(2), Extract([1]), Extract(["a"])

patient = bill.with_timeout(5, abandon=False).with_retry(on=OSError).with_rate(5).named("bill")
assert_type(patient.checkpoint(version="1").on_loop(), Reader[Settings, Node[int, float]])
assert_type(bill.on_failure(nothing), Reader[Settings, Pipeline[int, float | None]])
assert_type(bill.on_failure(excuse, on=OSError), Reader[Settings, Pipeline[int, float | str]])
assert_type(bill.or_else(label), Reader[Settings, Pipeline[int, float | str]])
assert_type(bill.or_else(bill), Reader[Settings, Pipeline[int, float]])
assert_type((numbers >> each(patient, workers=8)).provide(settings).run(), Iterator[float])
assert_type((numbers >> each_batch(bill_all, 8)).provide(settings).run(), Iterator[float])
assert_type((numbers >> keep(is_dear)).provide(settings).run(), Iterator[int])
assert_type((words >> validate(check)).provide(settings).run(), Iterator[int])
assert_type(combine(bill, label), Reader[Settings, Pipeline[int, tuple[float, str]]])
assert_type(
    parallel(label, bill, is_dear), Reader[Settings, Pipeline[int, tuple[str, float, bool]]]
)
assert_type(when(is_dear, label).otherwise(bill), Reader[Settings, Pipeline[int, str | float]])
assert_type(when(is_odd, label).otherwise(bill), Reader[Settings, Pipeline[int, str | float]])
assert_type(when(is_odd, bill).otherwise(label), Reader[Settings, Pipeline[int, float | str]])

words >> each(bill)  # type: ignore[operator]
each(bill).provide("settings")  # type: ignore[arg-type]
bill.with_retry(attempts=3)  # type: ignore[call-overload]
# gap in pyrefly, ty: Different inputs
bill.with_rate(1, cost=size)  # type: ignore[arg-type]
# gap in pyrefly, ty: Different inputs
bill.or_else(size)  # type: ignore[arg-type]
combine(bill, label).provide(settings).run("a")  # type: ignore[arg-type]
when(is_dear, label).otherwise(size)  # type: ignore[arg-type]
Reader[Settings, float](lambda settings: settings.rate).with_timeout(1)  # type: ignore[misc]


def is_text(row: object) -> TypeGuard[str]:
    return isinstance(row, str)


def is_number(row: int | str) -> TypeIs[int]:
    return isinstance(row, int)


def mixed(count: int) -> list[int | str]:
    return [count, "a"]


assert_type(Node(mixed) >> keep(is_text), Pipeline[int, Iterator[str]])
assert_type(Node(mixed).keep(is_text), Pipeline[int, Iterator[str]])
assert_type(Node(mixed) >> keep(is_number), Pipeline[int, Iterator[int]])
assert_type((numbers >> keep(bool)).run(), Iterator[int])
assert_type((numbers >> keep(bool) >> sum).run(), int)
assert_type(mixed >> keep(bool), Pipeline[int, Iterator[int | str]])


def report(rejects: Iterable[Rejected[str]]) -> None:
    for reject in rejects:
        assert_type(reject.item, str)


assert_type((words >> each(size, rejects=report)).run(), Iterator[int])
numbers.each(label, rejects=report)  # type: ignore[arg-type]


def line(text: str, kilos: int, is_rush: bool = False) -> str:
    return f"{text} {kilos} {is_rush}"


def double(n: int) -> int:
    return n * 2


# gap in ty: Default arguments
assert_type(combine(label, double) >> spread(line), Pipeline[int, str])
assert_type(combine(label, double, is_odd) >> spread(line), Pipeline[int, str])
combine(label, label) >> spread(line)  # type: ignore[arg-type]
Extract({"text": "a", "kilos": 1}) >> spread(line)  # type: ignore[operator]

patched(Transform(label), hex)
patched(size, len)
patched(bill, float)
patched("size", label)
patched(Transform(label), size)  # type: ignore[arg-type]


def repeat(word: str, times: int) -> str:
    return word * times


# mypy names: Callable[[str, int], str] and Callable[[int, str], Eventually[str]]
combine(size, identity) >> spread(repeat)  # type: ignore[arg-type]
