"""`VALIDATE` operators as stream steps."""

from functools import partial
from typing import Any

from headrace import Node, Valid, Validated, each, fold, validate
from headrace.jobs.assembly import AnyNode, Outlet, Steps
from headrace.jobs.custom import Custom
from headrace.jobs.outcomes import Flagged


def mandatory(custom: Custom, rejects: AnyNode | None) -> Steps:
    return [custom.as_step(partial(_refusing, custom.name, rejects))]


def optional(custom: Custom) -> Steps:
    marking = custom.as_step(partial(_marking, custom.name))
    return [marking, Outlet(fold(Flagged(custom.name, 0), count_failures)), each(pass_on)]


def _refusing(name: str, rejects: AnyNode | None, check: AnyNode) -> AnyNode:
    return validate(Node(partial(_verdict, name, check)).named(name), rejects=rejects)


def _marking(name: str, check: AnyNode) -> AnyNode:
    return each(Node(partial(_marked, name, check)).named(name))


def _verdict(name: str, check: AnyNode, record: Any) -> Validated[Any, Any]:
    answer = check(record)
    if isinstance(answer, Validated):
        return answer
    if answer not in (True, False):
        raise TypeError(f"{name} must return a bool or a Validated, not {type(answer).__name__}")
    return Validated.valid(record) if answer else Validated.invalid(f"{name} returned False")


def _marked(name: str, check: AnyNode, record: Any) -> tuple[Any, bool]:
    result = _verdict(name, check, record).result
    return (result.value, True) if isinstance(result, Valid) else (record, False)


def count_failures(flagged: Flagged, marked: tuple[Any, bool]) -> Flagged:
    return flagged if marked[1] else Flagged(flagged.validator, flagged.rows + 1)


def pass_on(marked: tuple[Any, bool]) -> Any:
    return marked[0]
