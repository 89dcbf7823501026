"""`VALIDATE` operators as stream steps."""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutine
from typing import Any

from headrace import Node, Rejected, Valid, Validated, each, fold, validate
from headrace.jobs.assembly import AnyNode, Outlet, Steps
from headrace.jobs.custom import Custom, record_of
from headrace.jobs.outcomes import Flagged


def mandatory(custom: Custom, label: str, rejects: AnyNode | None, limit: float | None) -> Steps:
    first, verdict = _judging(custom, _verdict)
    if rejects is None:
        return [*first, validate(verdict).named(label)]
    # No label, since a reject gives its step's name, which must not change with the job's layout.
    sink = each(as_record) >> rejects if first else rejects
    return [*first, validate(verdict, rejects=sink, max_rejects=limit)]


def optional(custom: Custom, label: str) -> Steps:
    first, marked = _judging(custom, _marked)
    counting = Outlet(fold(Flagged(custom.name, 0), count_failures))
    return [*first, each(marked).named(label), counting, each(pass_on)]


def _judging(custom: Custom, judge: Callable[..., Any]) -> tuple[list[AnyNode], AnyNode]:
    first, function = custom.per_record()
    return first, Node(partial(_asking, function, partial(judge, custom.name))).named(custom.name)


def _asking(check: Callable[[Any], Any], judge: Callable[[Any, Any], Any], item: Any) -> Any:
    answer = check(item)
    return _awaiting(answer, judge, item) if iscoroutine(answer) else judge(answer, item)


async def _awaiting(answer: Any, judge: Callable[[Any, Any], Any], item: Any) -> Any:
    return judge(await answer, item)


def _verdict(name: str, answer: Any, item: Any) -> Validated[Any, Any]:
    if isinstance(answer, Validated):
        return answer
    if answer not in (True, False):
        raise TypeError(f"{name} must return a bool or a Validated, not {type(answer).__name__}")
    if answer:
        return Validated.valid(record_of(item))
    return Validated.invalid(f"{name} returned False")


def _marked(name: str, answer: Any, item: Any) -> tuple[Any, bool]:
    result = _verdict(name, answer, item).result
    return (result.value, True) if isinstance(result, Valid) else (record_of(item), False)


def as_record(rejected: Rejected) -> Rejected:
    return rejected._replace(item=record_of(rejected.item))


def count_failures(flagged: Flagged, marked: tuple[Any, bool]) -> Flagged:
    return flagged if marked[1] else Flagged(flagged.validator, flagged.rows + 1)


def pass_on(marked: tuple[Any, bool]) -> Any:
    return marked[0]
