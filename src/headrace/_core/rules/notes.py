"""Saying where an error came from, on the error itself."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from types import AsyncGeneratorType, FrameType, GeneratorType, TracebackType
from typing import TYPE_CHECKING, Any, Protocol

from headrace._core.plan import one_shot, text
from headrace._core.plan.build import Planned
from headrace._core.plan.records import Plan
from headrace._core.runtime.region import Region, Run
from headrace._values.errors import failures

_PREFIX = "headrace: "
_MOST_NOTES = 8
_MOST_LISTED = 10
_ALSO_FAILED = "also failed (see .also_failed): "

# Iterators that call the user's functions, and leave no frame of their own in a traceback.
_FRAMELESS = (map, filter, starmap)


if TYPE_CHECKING:

    class Located(Protocol):
        """A record at its place in a pipeline."""

        repeats: bool

        @property
        def plan(self) -> Plan: ...
        def path(self) -> str: ...


class _Clock:
    """A counter that orders events, to tell which came during a run. It is quicker than a clock."""

    __slots__ = ("now",)

    def __init__(self) -> None:
        self.now = 0

    def tick(self) -> int:
        self.now = now = self.now + 1
        return now


clock = _Clock()


class _Beside(tuple[BaseException, ...]):
    """An error's `also_failed`. `tick` says when it was set, so that a later run can drop it."""

    tick: int

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)  # Another process has a clock of its own.


class Blame(str):
    """The note that names a failing step. It holds that step's input, where nothing prints it."""

    plan: Plan
    given: object

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def reworded(self, text: str) -> Blame:
        vars(note := Blame(text)).update(vars(self))
        return note


UNKNOWN: Any = object()  # For an input that was not seen, or that can be read only once.


class StepStopped(RuntimeError):
    """Carries a step's `StopIteration`, which generators and coroutines cannot raise."""

    in_stream = False


def carried(error: Exception) -> Exception:
    if not isinstance(error, StopIteration):
        return error
    carrier = StepStopped("a step raised StopIteration")
    carrier.__cause__ = error
    return carrier


def original(error: Any) -> Any:
    """The `StopIteration` itself, wherever it can no longer be taken for the end of a stream."""
    if not isinstance(error, StepStopped) or error.in_stream or error.__cause__ is None:
        return error
    for note in _whole_notes(error):
        _append(error.__cause__, note)
    if beside := failures(error)[1:]:
        vars(error.__cause__)["also_failed"] = beside
    return error.__cause__


def _whole_notes(error: BaseException) -> list[str]:
    notes = vars(error).get("__notes__")
    if not isinstance(notes, list):
        return []
    return [note for note in notes if isinstance(note, str) and note.startswith(_PREFIX)]


def own_notes(error: BaseException) -> list[str]:
    return [note.removeprefix(_PREFIX) for note in _whole_notes(error)]


def blames(error: BaseException) -> list[Blame]:
    """The notes that hold an input, the latest first."""
    return [note for note in reversed(_whole_notes(error)) if isinstance(note, Blame)]


def add_note(error: BaseException, note: str) -> None:
    _append(error, _PREFIX + note)


def _append(error: BaseException, note: str) -> None:
    # Through `vars`, since `add_note` sets an attribute, which a frozen dataclass refuses.
    notes = vars(error).setdefault("__notes__", [])
    if isinstance(notes, list):
        if notes:  # The same exception object may be raised again and again.
            ours = _whole_notes(error)
            _remove_notes(error, {*ours[: 1 - _MOST_NOTES], note}.intersection(ours))
        notes.append(note)


def blame(
    error: BaseException, site: Located, run: Run, given: object = UNKNOWN, *, reading: bool = False
) -> Any:
    """Note the step that raised `error`, unless one further in has claimed it. Gives that step."""
    # A run inside a step may be reading a stream of the run around it.
    around: Run | None = run
    while around is not None:
        if claimed := around.blamed.get(id(error)):
            return claimed[1]
        around = around.outer
    _drop_stale_failures(error, run)
    origin = _lazy_origin(error, run)
    culprit, given = origin or (site, given)
    run.blamed[id(error)] = error, culprit
    how = "by the input of" if reading and origin is None else "in"
    note = Blame(f"{_PREFIX}raised {how} {describe(culprit)}")
    note.plan, note.given = culprit.plan, UNKNOWN if one_shot.iterators(given) else given
    _append(error, note)
    return culprit


def _drop_stale_failures(error: BaseException, run: Run) -> None:
    """An exception object that is raised again must not bring along what once failed beside it."""
    if isinstance(beside := vars(error).get("also_failed"), _Beside) and beside.tick <= run.since:
        vars(error).pop("also_failed", None)
        old = [note for note in _whole_notes(error) if note.startswith(_PREFIX + _ALSO_FAILED)]
        _remove_notes(error, old)


def _remove_notes(error: BaseException, old: Iterable[str]) -> None:
    for note in old:
        with suppress(ValueError):  # Another thread has raised the same object.
            vars(error)["__notes__"].remove(note)


def advise(error: BaseException, given: object, run: Run) -> None:
    """Name the likely slip behind an error that a step's input, or its thread, caused."""
    if isinstance(error, TypeError) and isinstance(given, Planned):
        add_note(
            error,
            "the input is a node, not its result. To run the node that a function builds, write "
            "a.flat_map(build) for a >> build, or each(lambda item: build(item).run()).",
        )
    if run.is_async and not run.on_loop() and any(map(_wants_the_loops_thread, error.args[:1])):
        add_note(
            error,
            "under run_async, plain steps run on other threads. To call them on the event loop's "
            "own, add .on_loop() to the step or the pipeline.",
        )


def _wants_the_loops_thread(message: object) -> bool:
    """Neither asyncio nor sqlite3 has a class for this. A miss costs only the advice."""
    signs = "no running event loop", "no current event loop", "thread-safe", "that same thread"
    return isinstance(message, str) and any(sign in message for sign in signs)


class Progress:
    """A mark that tells what has been done in a region, for an error that cuts the region short."""

    def note_on(self, error: BaseException) -> None:
        raise NotImplementedError


def note_progress(error: BaseException, region: Region) -> None:
    for mark in region.marks.copy().values():
        if isinstance(mark, Progress):
            mark.note_on(error)


def describe(site: Located) -> str:
    path = site.path()
    return f"step {text.name(site.plan)!r}" + (f" ({path})" if path else "")


def at_item(error: Exception, position: int) -> None:
    if isinstance(error, StepStopped):
        error.in_stream = True
    for note in [n for n in _whole_notes(error) if n.startswith(_PREFIX + "raised ")][-1:]:
        _remove_notes(error, [note])
        longer = f"{note}, at item {position}"
        _append(error, note.reworded(longer) if isinstance(note, Blame) else longer)


def forget(error: BaseException, run: Run) -> None:
    """Let go of an error that has been handled, so that it is blamed afresh if raised again."""
    for each in failures(error):
        if id(each) not in run.shared_errors:
            run.blamed.pop(id(each), None)
    if isinstance(beside := vars(error).get("also_failed"), _Beside):
        beside.tick = 0


def also_failed(error: BaseException, others: Sequence[BaseException]) -> None:
    """Keep on `error` the failures that cannot be raised beside it."""
    new = {id(each): each for other in others for each in failures(other) if each is not error}
    if not new:
        return
    lines = [_summary(each) for each in new.values()]
    replaced = set(lines)
    earlier = [each for each in failures(error)[1:] if _summary(each) not in replaced]
    vars(error)["also_failed"] = beside = _Beside((*earlier, *new.values()))
    beside.tick = clock.tick()
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    add_note(error, _ALSO_FAILED + "; ".join(lines))


def _summary(error: BaseException) -> str:
    # No message, since that can quote the input.
    where = [note for note in own_notes(error) if note.startswith("raised ")][-1:]
    line = source_line(error)
    return " ".join([type(error).__name__, *where]) + (f" at {line}" if line else "")


def remember_generator(value: Any, given: object, site: Located, run: Run) -> Any:
    """Let `blame` recognise the errors of a step's lazy result, whoever is pulling it."""
    if type(value) in _FRAMELESS:
        value = (item for item in value)
    if type(value) in (GeneratorType, AsyncGeneratorType) and (frame := _frame_of(value)):
        if site.repeats:  # Known by its code alone, or there would be an entry for each row.
            run.generators[frame.f_code, None] = (site, UNKNOWN), None
        else:
            key, known = (frame.f_code, id(frame)), run.generators
            # An iterator cannot be replayed, and holding it would keep it from being closed.
            origin = site, UNKNOWN if one_shot.iterators(given) else given
            known[key] = origin, weakref.ref(value, lambda _: known.pop(key, None))
    return value


def _frame_of(generator: Any) -> Any:
    return generator.gi_frame if hasattr(generator, "gi_frame") else generator.ag_frame


def _lazy_origin(error: BaseException, run: Run) -> tuple[Located, object] | None:
    """The innermost step whose generator `error` has ended, and its input."""
    origin = None
    for entry in _entries(error) if run.generators else ():
        code = entry.tb_frame.f_code
        maker, reference = run.generators.get((code, id(entry.tb_frame)), (None, None))
        if maker is None or (generator := reference()) is None or _frame_of(generator) is not None:
            maker, _ = run.generators.get((code, None), (None, None))
        origin = maker or origin
    return origin


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _users_entries(error: BaseException) -> list[TracebackType]:
    return [entry for entry in _entries(error) if not is_ours(entry.tb_frame)]


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("headrace._")


def source_line(error: BaseException) -> str | None:
    """The file and line at which `error` was raised."""
    for entry in _users_entries(error)[-1:]:
        return f"{os.path.basename(entry.tb_frame.f_code.co_filename)}:{entry.tb_lineno}"
    return None


def hide_engine(error: BaseException, most: int | None = None) -> None:
    """Leave only the user's frames in the traceback. The notes tell where in the pipeline."""
    causes = [error.__cause__] if isinstance(error, StepStopped) and error.__cause__ else []
    for each in (*failures(error), *causes):
        kept = None
        for entry in reversed(_users_entries(each)[:most]):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        BaseException.with_traceback(each, kept)


class Blaming:
    """Blames `site` for what its block raises. `contextmanager` would fail on a frozen error."""

    __slots__ = ("given", "run", "site")

    def __init__(self, site: Located, run: Run, given: object = UNKNOWN) -> None:
        self.site = site
        self.run = run
        self.given = given

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            blame(error, self.site, self.run, self.given)
