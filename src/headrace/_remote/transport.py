"""Carrying results and errors between processes, so that one bad value fails only its item."""

from __future__ import annotations

import pickle
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from headrace._core.plan.records import Plan
from headrace._core.plan.walk import walk
from headrace._core.rules import notes
from headrace._core.runtime.effects import Outcome
from headrace._values.errors import RemoteError, failures


class RemoteTraceback(Exception):
    """The `__cause__` of an error from another process: its traceback there, as text."""


class _Error(NamedTuple):
    payload: bytes | None
    summary: str
    traceback: str
    notes: list[str]
    also_failed: list[_Error]
    # By the note that blames a step, its number in a walk of the task's plan, and its input.
    inputs: dict[str, tuple[int, bytes | None]]


def dump_outcomes(outcomes: Sequence[Outcome], plan: Plan) -> list[bytes | _Error]:
    dumped: list[bytes | _Error] = []
    for value, error in outcomes:
        try:
            dumped.append(_dumps(value) if error is None else _dump_error(error, plan))
        except Exception as problem:
            problem.add_note("The step's result could not be pickled, to send it back.")
            dumped.append(_dump_error(problem, plan))
    return dumped


def load_outcomes(dumped: Sequence[bytes | _Error], plan: Plan) -> list[Outcome]:
    outcomes = []
    for each in dumped:
        try:
            if isinstance(each, bytes):
                outcomes.append(Outcome(pickle.loads(each)))
            else:
                outcomes.append(Outcome(None, _load(each, plan)))
        except Exception as problem:
            outcomes.append(Outcome(None, problem))
    return outcomes


def _dumps(value: object) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        # A class that came here by value, as Dask sends those of `__main__`, goes back that way.
        if "cloudpickle" not in sys.modules:
            raise
    return bytes(sys.modules["cloudpickle"].dumps(value))


def _dump_error(error: BaseException, plan: Plan) -> _Error:
    notes.hide_engine(error)
    beside = [_dump_error(each, plan) for each in failures(error)[1:]]
    vars(error).pop("also_failed", None)
    payload = None
    for candidate in (error, _Bare(error)):
        # Many exceptions pickle without complaint, and then fail to load or change their message.
        with suppress(Exception):
            copy = pickle.loads(dumped := _dumps(candidate))
            if type(copy) is type(error) and str(copy) == str(error):
                payload = dumped
                break
    summary = traceback.format_exception_only(error)[0].strip()
    text = "".join(traceback.format_exception(error))
    return _Error(payload, summary, text, notes.own_notes(error), beside, _inputs(error, plan))


def _inputs(error: BaseException, plan: Plan) -> dict[str, tuple[int, bytes | None]]:
    numbers = {record: number for number, record in enumerate(walk(plan))}
    inputs: dict[str, tuple[int, bytes | None]] = {}
    for note in (note for note in notes.blames(error) if note.plan in numbers):
        given = None
        with suppress(Exception):
            given = None if note.given is notes.UNKNOWN else _dumps(note.given)
        inputs[str(note)] = numbers[note.plan], given
    return inputs


def _with_input(note: str, dumped: _Error, plan: Plan) -> str:
    if note not in dumped.inputs:
        return note
    (number, given), blame = dumped.inputs[note], notes.Blame(note)
    blame.plan, blame.given = list(walk(plan))[number], notes.UNKNOWN
    with suppress(Exception):
        blame.given = notes.UNKNOWN if given is None else pickle.loads(given)
    return blame


def _load(dumped: _Error, plan: Plan) -> BaseException:
    error: BaseException = RemoteError(dumped.summary)
    if dumped.payload is not None:
        with suppress(Exception):
            error = pickle.loads(dumped.payload)
    for note in dumped.notes:
        notes.add_note(error, note)
    if dumped.inputs and isinstance(written := vars(error).get("__notes__"), list):
        written[:] = [_with_input(note, dumped, plan) for note in written]
    if dumped.also_failed:
        vars(error)["also_failed"] = tuple(_load(each, plan) for each in dumped.also_failed)
    # Not by assignment, which a frozen dataclass refuses.
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(f"\n{dumped.traceback}"))
    return error


class _Bare:
    """Pickles an exception without calling its `__init__` again."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self._error), self._error.args, vars(self._error))


def _rebuild(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> object:
    error = kind.__new__(kind, *args)
    vars(error).update(state)
    return error
