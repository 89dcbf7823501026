"""One run's use of a journal: whether its results still hold, and which belongs to an input."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from threading import Lock
from time import time
from typing import Any
from weakref import WeakKeyDictionary

from headrace._core.plan import text
from headrace._core.rules import notes
from headrace._publishing.receipts import Receipt
from headrace._resuming.failed_input import lasting_name
from headrace._resuming.fingerprint import Fingerprint
from headrace._resuming.journal import OF_VERSION_1, Journal, JournalError
from headrace._resuming.keys import CanonicalReprOfVersion1
from headrace._resuming.point import Changes, Point
from headrace._resuming.recording import Recording, spelled
from headrace._resuming.records import Checkpoint, Preview, Resumable, checkpoints, one_name
from headrace._values.errors import WiringError, failures

_MOST_LISTED = 5
_MANY = 20  # So many unused results are worth a word.
_WATCHED = frozenset({1, _MANY, 500})  # The results after which a checkpoint is looked at again.


class Session:
    def __init__(self, plan: Resumable) -> None:
        self._plan, self._lock = plan, Lock()
        self.journal = journal = Journal(plan.journal, is_trial=isinstance(plan, Preview))
        self._tallies: set[str] = set()
        self._asked_with: str | None = None  # The token with which a success is being reused.
        self._reused: tuple[float | None, int] | None = None
        self._may_leave_unused = plan.if_stale == "redo"
        try:
            if journal.finished is not None:
                self._go_on_after_success()
            self._stored, self._counts = journal.checkpoints(), journal.counts()
            self._named = {name: self._point(record) for name, record in checkpoints(plan).items()}
            self._points = {point.plan: point for point in self._named.values()}
            self._late = WeakKeyDictionary[Checkpoint, Point]()
            self._review_start()
            journal.forget_failures()
            journal.index()
            self._offered = journal.on_offer()
        except BaseException:
            with suppress(JournalError):
                self._undo_reuse()
            self._put_away()
            raise

    def digest(self, words: str) -> str:
        """A digest of `words`. It is salted, since they may hold a password."""
        data = words.encode(errors="backslashreplace")
        return blake2b(data, key=self.journal.salt, digest_size=16).hexdigest()

    def _given_tokens(self) -> list[str]:
        """The tokens in `accept=`, and in the environment for a job that a scheduler starts."""
        return f"{self._plan.accept},{os.environ.get('HEADRACE_ACCEPT')}".split(",")

    def _reuse_token(self, despite: str = "") -> str:
        """Its first half stands for the journal, and its second for the run that finished last."""
        return self.digest("finished")[:6] + self.digest(f"{self.journal.finished!r}{despite}")[:6]

    def _go_on_after_success(self) -> None:
        """Unless told otherwise a run starts afresh, or a scheduled job would serve old answers."""
        journal, given = self.journal, self._given_tokens()
        token, after_append = self._reuse_token(), self._reuse_token(despite="an append")
        self._asked_with = next((each for each in (after_append, token) if each in given), None)
        if not (self._asked_with or self._plan.keep):
            if any(each.startswith(token[:6]) for each in given):
                raise _refusal(_OLD_TOKEN.format(journal.name, token), token)
            return journal.clear()
        if journal.appending and self._asked_with != after_append:
            raise _refusal(_APPENDED.format(journal.name, after_append), after_append)
        self._reused = journal.finished, journal.appending
        if self._asked_with:  # The token speaks for its age too.
            journal.begin(journal.finished or time())
        journal.mark_appending(False)
        journal.mark_finished(None)

    def _undo_reuse(self) -> None:
        """A run that is refused must not pass for a failed one, which the next would resume."""
        if self._reused is not None:
            self.journal.mark_finished(self._reused[0])
            self.journal.mark_appending(bool(self._reused[1]))

    def _point(self, plan: Checkpoint) -> Point:
        stored = self._stored[name] if (name := text.subject(plan)) in self._counts else {}
        return Point(plan, self.journal.salt, self.digest, stored)

    def look_up(
        self, plan: Checkpoint, value: object, outer: Recording | None
    ) -> tuple[bytes, str, list[Any]]:
        """The key of this input, its spelling, and a list of its result if there is one."""
        point = self._points.get(plan) or self._late_point(plan)
        spelling = spelled(value, plan, point.canonical)
        if len(point.canonical.met) != point.reviewed:
            self._review_input(point)
        stored = self.journal.take(key := point.key(spelling))
        if stored is None and point.canonical.has_left_out_a_cache and point.name in self._counts:
            stored = self.journal.take(point.key(spelled(value, plan, CanonicalReprOfVersion1())))
        if stored is None:
            if point.is_unmatched and not (point.has_reused or self._may_leave_unused or outer):
                self._consent_to_leave(_UNMATCHED.format(_MANY, point.name))
            return key, spelling, []
        point.has_reused = True
        try:
            result = pickle.loads(stored[1])
        except Exception as error:
            if self._plan.if_stale == "redo":
                return key, spelling, []
            raise JournalError(
                f"a result of {point.name!r} in {self.journal.name} can no longer be loaded. Put "
                "its class back under the name and in the module that it had, or pass "
                'if_stale="redo" to work it out again.'
            ) from error
        if outer:
            outer.inner.append(stored[0])
        return key, spelling, [result]

    def record(
        self,
        plan: Checkpoint,
        key: bytes,
        result: object,
        outer: Recording | None,
        inner: Sequence[int] = (),
    ) -> Any:
        """Gives the copy that a later run would get."""
        point = self._points.get(plan) or self._late[plan]
        try:
            copy = pickle.loads(stored := pickle.dumps(result, 5))
        except Exception as error:
            raise WiringError(
                f"the checkpoint {point.name!r} gave a {type(result).__name__} that cannot be "
                "pickled and loaded again. Return plain data, or an instance of a class that is "
                "defined at the top level of a module."
            ) from error
        if (recorded := next(point.recorded)) in _WATCHED:
            point.is_unmatched = min(recorded, self._counts.get(point.name, 0)) >= _MANY
            if recorded == 1 or point.was_set():  # Now, since a kill would leave no time for it.
                self._allow_own_changes(point)
        number = self.journal.add(point.name, key, stored, inner)
        if outer:
            outer.inner.append(number)
        return copy

    def _late_point(self, plan: Checkpoint) -> Point:
        """The point of a checkpoint that was made during the run, perhaps anew for each item."""
        with self._lock:
            if (point := self._late.get(plan)) is None:
                if (point := self._named.get(text.subject(plan))) is None:
                    point = self._point(plan)
                    if any(each.has_begun for each in self._named.values()):
                        point.parts.clear()  # Their calls may have changed any of it.
                    self._named[point.name] = point
                elif point.identity != Fingerprint(plan, self.digest, shallow=True).parts:
                    raise one_name(point.name)
                self._late[plan] = point
            return point

    def _review_start(self) -> None:
        plan, journal = self._plan, self.journal
        points, reasons = list(self._named.values()), {}
        age = time() - journal.began
        is_old = bool(self._counts) and age > plan.max_age and not self._asked_with
        if is_old:
            reasons["age"] = f"it is {_duration(age)} old, and max_age is {_duration(plan.max_age)}"
        if journal.appending:
            reasons["append"] = _APPENDING
        self._review(points, reasons)
        for name in list(self._counts) if is_old and plan.if_stale == "redo" else ():
            self._discard(name)
        for point in (each for each in points if each.name in self._counts):
            self._describe(point)
        if is_old or not self._counts:
            journal.begin(time())
        if journal.appending:
            journal.begin(journal.began + 0.001)  # So that its token covers no later append.
            journal.mark_appending(False)

    def _review_input(self, point: Point) -> None:
        with self._lock:
            if len(met := point.canonical.met.copy()) == point.reviewed:
                return
            point.read_input(met, self._tallies)
            self._review([point], {})
            gone = sorted(self._counts.keys() - self._named)
            if gone and point.name not in self._stored and not point.has_begun:
                names = _listed(map(repr, gone))
                self._consent_to_leave(_RENAMED.format(names, point.name, gone[0]))
            self._describe(point)
            point.reviewed = len(met)

    def _review(self, points: list[Point], reasons: dict[str, str]) -> None:
        """Refuse, discard or accept the results of those that have changed."""
        changes = {}
        for point in points:
            _refuse_unknown(point)
            if point.name in self._counts and (found := point.changes()):
                changes[point.name] = found
        # Version 1 compared less, so there a difference may be none, and the user must decide.
        redone = [
            name
            for name in changes
            if self._plan.if_stale == "redo" and OF_VERSION_1 not in self._named[name].stored
        ]
        self._consent({name: changes[name] for name in changes if name not in redone}, reasons)
        for name in redone:
            self._discard(name)

    def _consent_to_leave(self, reason: str) -> None:
        self._consent({}, {reason: reason})
        self._may_leave_unused = True

    def _discard(self, name: str) -> None:
        self.journal.discard(name)
        del self._counts[name]
        if name in self._named:
            self._named[name].stored.clear()

    def _describe(self, point: Point) -> None:
        point.adopt()
        self.journal.describe(point.name, point.stored)

    def _allow_own_changes(self, point: Point) -> None:
        with self._lock:
            point.allow_own_changes(self._tallies)
            self.journal.describe(point.name, point.stored)

    def _consent(self, changes: dict[str, Changes], reasons: dict[str, str]) -> None:
        """Raise unless the options overrule all of this.

        A token's first half stands for what has changed, and its second for what that now is.
        """
        plan, is_doubt = self._plan, "append" in reasons
        if plan.if_stale == "redo":
            reasons = {"append": _APPENDING} if is_doubt else {}
        if not (changes or reasons):
            return
        found = [(name, *each) for name in changes for each in sorted(changes[name].items())]
        before = [(name, label, old[0]) for name, label, (old, _) in found]
        half = self.digest(repr((self.journal.began, before, list(reasons))))[:6]
        token = half + self.digest(repr([new for _, _, (_, new) in found]))[:6]
        given = self._given_tokens()
        if token in given or half in given:
            return
        said = [
            f"the checkpoint {name!r} has changed in "
            + _listed(map(self._named[name].fingerprint.shown, labels))
            for name, labels in changes.items()
        ]
        said += reasons.values()
        if any(each.startswith(half) for each in given):
            said.append(_AGAIN)
            token = half
        token = ",".join(filter(None, [self._asked_with, token]))
        raise _refusal(
            f"cannot resume from {self.journal.name}, which holds {_results(self._counts)}: "
            f'{"; ".join(said)}. To go on with it all the same, pass accept="{token}" to '
            f"resumable, or set HEADRACE_ACCEPT={token}. To do the work again, delete the file"
            + ("." if is_doubt or plan.if_stale == "redo" else ', or pass if_stale="redo".'),
            token,
        )

    def succeed(self, *, has_rejects: bool) -> None:
        journal, unused = self.journal, self.journal.on_offer()
        # A trial on a few items must not cost the results of all the others.
        was_trial = not self._may_leave_unused and unused >= _MANY and 2 * unused > self._offered
        if self._plan.keep:
            journal.mark_finished(time())
        elif was_trial:
            _warn(_FEW_USED.format(journal.name, unused))
        elif has_rejects and journal.counts():
            journal.mark_finished(time())
            _warn(_REJECTED.format(journal.name, self._reuse_token()))
        else:
            return journal.delete()
        self._leave()

    def fail(self, receipts: list[Receipt], error: BaseException) -> None:
        """Leave the journal for the next run, and say so on `error`."""
        journal = self.journal
        try:
            if journal.appending and all(each.state == "not published" for each in receipts):
                journal.mark_appending(False)
            if isinstance(error, JournalError):
                return self._undo_reuse()
            self._keep_inputs(error)
            if journal.appending:
                notes.add_note(error, f"{journal.name} is kept, but {_APPENDING}")
            elif counts := journal.counts():
                notes.add_note(
                    error, f"running again will resume: {journal.name} holds {_results(counts)}"
                )
        finally:
            self._leave()

    def _keep_inputs(self, error: BaseException) -> None:
        for note in (note for each in failures(error) for note in notes.blames(each)):
            name = lasting_name(note.plan)
            try:
                given = None if note.given is notes.UNKNOWN else pickle.dumps(note.given, 5)
                self.journal.add_failure(name, given)
            except Exception:  # It does not pickle, or is too large for SQLite.
                self.journal.add_failure(name, None)

    def _leave(self) -> None:
        try:
            with suppress(JournalError):  # The run's own error says as much.
                for point in list(self._named.values()):
                    if point.has_begun or point.stored:
                        self._allow_own_changes(point)
        finally:
            self._put_away()

    def _put_away(self) -> None:
        with suppress(JournalError):
            if self.journal.is_empty():
                self.journal.delete()
        self.journal.close()


def _refuse_unknown(point: Point) -> None:
    found, problems = point.fingerprint, []
    if found.outside and point.plan.version is None:
        problems.append(_NEEDS_VERSION.format(_listed(found.outside)))
    if found.opaque:
        problems.append(_NEEDS_TRUST.format(_listed(found.opaque)))
    if problems:
        raise WiringError(f"the checkpoint {point.name!r} {' It also '.join(problems)}")


def _refusal(message: str, token: str) -> JournalError:
    error = JournalError(message)
    error.token = token
    return error


def _warn(message: str) -> None:
    import logging

    logging.getLogger("headrace").warning("headrace: %s", message)


_FEW_USED = (
    "{} is kept, since this run used few of its results, and a full run could use the other {}. "
    "Delete it if there will be none."
)
_REJECTED = (
    "{0} is kept, since this run rejected rows. To run again and pay only for those, pass "
    'accept="{1}" to resumable, or set HEADRACE_ACCEPT={1}. Otherwise the next run starts afresh.'
)
_OLD_TOKEN = (
    "the token was for an earlier run of {0}. To reuse the results of the latest, pass "
    'accept="{1}" to resumable, or set HEADRACE_ACCEPT={1}. To start afresh, leave the token out.'
)
_APPENDED = (
    "cannot reuse {0}, since its run has published an append, and another would double those rows. "
    "Upsert or replace instead. Once the rows are removed, or the sink is changed, pass "
    'accept="{1}" to resumable, or set HEADRACE_ACCEPT={1}. To start afresh, delete the file.'
)
_NEEDS_TRUST = (
    "reaches objects that cannot be compared between runs: {}. Name them or their classes, as in "
    "checkpoint(trust=[client]), and put what their results depend on into version=."
)
_APPENDING = (
    "its run ended while an append was being published, and another would double any rows that "
    "arrived, so look for them first, and remove them if you run again"
)
_AGAIN = (
    "that has changed again since the token was given, as a start time would, so this token "
    "covers whatever it is next"
)
_NEEDS_VERSION = (
    "reaches what headrace cannot compare between runs: {}. Say what its "
    'results depend on, as in checkpoint(version=MODEL) or checkpoint(version="1"), and keep that '
    "up to date."
)
_RENAMED = (
    "it has results of {}, which would go unused, and none of {!r} (if that is only a new name, "
    "add .named({!r}) to the checkpoint)"
)
_UNMATCHED = (
    "none is for any of the first {} inputs of {!r}, so all may be paid for again (if an earlier "
    "step puts a time, a random id or a new field into them, add that after the checkpoint)"
)


def _listed(words: Iterable[str]) -> str:
    every = list(dict.fromkeys(words))
    more = len(every) - _MOST_LISTED
    return ", ".join(every[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


def _results(counts: dict[str, int]) -> str:
    return f"{(total := sum(counts.values())):,} result{'s' * (total != 1)}"


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds:.4g} s"
