"""One run's use of a journal: whether its results still hold, and which belongs to an input."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from threading import Lock
from time import time
from typing import Any
from weakref import WeakKeyDictionary

from headrace._engine.rules import notes
from headrace._engine.rules.journal import Journal, JournalError
from headrace._engine.rules.ledger import Receipt
from headrace._engine.rules.recording import spelled
from headrace._plan import records as r
from headrace._plan import resuming, text
from headrace._plan.fingerprint import Fingerprint
from headrace._plan.first_step import lasting_name
from headrace._plan.keys import Speller
from headrace._values.errors import WiringError, failures

_MOST_LISTED = 5


class Point:
    """A checkpoint, as one run knows it."""

    def __init__(self, plan: r.Checkpoint, session: Session) -> None:
        self.plan, self.name = plan, text.subject(plan)
        self.fingerprint = Fingerprint(plan, session.digest)
        self.identity = Fingerprint(plan, session.digest, shallow=True).parts
        self.hasher = blake2b(ascii(self.name).encode(), key=session.journal.salt, digest_size=16)
        self.speller = Speller()
        self.reviewed = -1  # How many of the classes in its inputs are in the fingerprint.


class Session:
    def __init__(self, plan: r.Resumable) -> None:
        self._plan, self._lock = plan, Lock()
        self.journal = journal = Journal(plan.journal)
        try:
            self._stored, self._counts = journal.checkpoints(), journal.counts()
            found = resuming.checkpoints(plan)
            self._named = {name: Point(record, self) for name, record in found.items()}
            self._points = {point.plan: point for point in self._named.values()}
            self._late = WeakKeyDictionary[r.Checkpoint, Point]()
            self._review(*self._named.values(), is_start=True)
            journal.forget_failures()
            journal.index()
        except BaseException:
            self._put_away()
            raise

    def digest(self, words: str) -> str:
        """Salted, since what it stands for may be a password."""
        data = words.encode(errors="backslashreplace")
        return blake2b(data, key=self.journal.salt, digest_size=16).hexdigest()

    def look_up(self, plan: r.Checkpoint, value: object) -> tuple[bytes, str, list[Any]]:
        """The key of this input, its spelling, and a list of its result if there is one."""
        point = self._points.get(plan) or self._late_point(plan)
        spelling = spelled(value, plan, point.speller)
        if len(point.speller.met) != point.reviewed:
            self._review_input(point)
        hasher = point.hasher.copy()
        hasher.update(spelling.encode())
        if (stored := self.journal.take(key := hasher.digest())) is None:
            return key, spelling, []
        try:
            return key, spelling, [pickle.loads(stored)]
        except Exception as error:
            if self._plan.if_stale == "redo":
                return key, spelling, []
            raise JournalError(
                f"a result of {point.name!r} in {self.journal.name} can no longer be loaded. Put "
                "its class back under the name and in the module that it had, or pass "
                'if_stale="redo" to work it out again.'
            ) from error

    def record(self, plan: r.Checkpoint, key: bytes, result: object) -> Any:
        """Gives the copy that a later run would get."""
        name = (self._points.get(plan) or self._late[plan]).name
        try:
            copy = pickle.loads(stored := pickle.dumps(result, 5))
        except Exception as error:
            raise WiringError(
                f"the checkpoint {name!r} gave a {type(result).__name__} that cannot be pickled "
                "and loaded again. Return plain data, or an instance of a class that is defined "
                "at the top level of a module."
            ) from error
        self.journal.add(name, key, stored)
        return copy

    def _late_point(self, plan: r.Checkpoint) -> Point:
        """For one that `using`, `flat_map` or a step has made, perhaps anew for each item."""
        with self._lock:
            if (point := self._late.get(plan)) is None:
                if (point := self._named.get(text.subject(plan))) is None:
                    point = Point(plan, self)
                    self._review(point)
                    self._named[point.name] = point
                elif point.identity != Fingerprint(plan, self.digest, shallow=True).parts:
                    raise resuming.one_name(point.name)
                self._late[plan] = point
            return point

    def _review_input(self, point: Point) -> None:
        """A step may call the methods of its input, which nothing else leads to."""
        with self._lock:
            point.fingerprint.extend(met := point.speller.met.copy())
            self._review(point)
            point.reviewed = len(met)

    def _review(self, *points: Point, is_start: bool = False) -> None:
        """Refuse, discard or accept what no longer holds, and store what holds from now on."""
        plan, journal = self._plan, self.journal
        stale = {point.name: reason for point in points if (reason := self._change(point))}
        reasons, outdated = list(stale.values()), list(stale)
        if is_start and self._counts:
            reasons += self._renamed()
            if (age := time() - journal.began) > plan.max_age:
                reasons.append(
                    f"it is {_duration(age)} old, and max_age is {_duration(plan.max_age)}"
                )
                outdated = list(self._counts)
        if plan.if_stale == "redo":
            reasons = []
        doubts = [_APPENDING] if is_start and journal.appending else []
        if reasons or doubts:
            sides = [(self._stored.get(each.name), each.fingerprint.parts) for each in points]
            token = self.digest(repr((journal.began, sides, outdated, doubts)))[:10]
            if plan.accept != token:
                raise self._refusal(reasons, doubts, token)
        for name in outdated if plan.if_stale == "redo" else ():
            journal.discard(name)
            del self._counts[name]
        for point in points:
            parts = point.fingerprint.parts
            old = self._stored.get(point.name, {}) if point.name in self._counts else {}
            new = {label: [one] for label, one in parts.items() if one not in old.get(label, ())}
            self._stored[point.name] = old | new
            journal.describe(point.name, old | new)
        if is_start and (not self._counts or time() - journal.began > plan.max_age):
            journal.begin_now()
        if doubts:
            journal.mark_appending(False)

    def _change(self, point: Point) -> str | None:
        fingerprint, old = point.fingerprint, self._stored.get(point.name, {})
        if fingerprint.unknown and point.plan.version is None:
            raise WiringError(
                f"the checkpoint {point.name!r} reaches what headrace cannot compare between runs: "
                f"{_listed(fingerprint.unknown)}. Say what its results depend on, as in "
                'checkpoint(version=MODEL) or checkpoint(version="1"), and keep that up to date.'
            )
        # A part can come or go only if the one that leads to it changes.
        changed = [
            part for part, new in fingerprint.parts.items() if new not in old.get(part, [new])
        ]
        if not (changed and point.name in self._counts):
            return None
        return f"the checkpoint {point.name!r} has changed in {_listed(changed)}"

    def _renamed(self) -> list[str]:
        gone, new = self._counts.keys() - self._named, self._named.keys() - self._stored
        if not (gone and new):
            return []
        return [
            f"it has results of {_listed(map(repr, sorted(gone)))}, which would go unused, and "
            f"none of {_listed(map(repr, sorted(new)))} (if that is only a new name, add "
            f".named({min(gone)!r}) to the checkpoint)"
        ]

    def _refusal(self, reasons: list[str], doubts: list[str], token: str) -> JournalError:
        way_out = 'delete the file, or pass if_stale="redo"'
        error = JournalError(
            f"cannot resume from {self.journal.name}, which holds {_results(self._counts)}: "
            f"{'; '.join(reasons + doubts)}. To go on with it all the same, pass "
            f'accept="{token}" to resumable. To do the work again, '
            f"{'delete the file' if doubts else way_out}."
        )
        error.token = token
        return error

    def fail(self, receipts: list[Receipt], error: BaseException) -> None:
        """Leave the journal for the next run, and say so on `error`."""
        journal = self.journal
        try:
            if journal.appending and all(each.state == "not published" for each in receipts):
                journal.mark_appending(False)
            if isinstance(error, JournalError):
                return
            self._allow_own_changes()
            self._keep_inputs(error)
            if journal.appending:
                notes.add_note(error, f"{journal.name} is kept, but {_APPENDING}")
            elif counts := journal.counts():
                notes.add_note(
                    error, f"running again will resume: {journal.name} holds {_results(counts)}"
                )
        finally:
            self._put_away()

    def _keep_inputs(self, error: BaseException) -> None:
        for note in (note for each in failures(error) for note in notes.blames(each)):
            name = lasting_name(note.plan)
            try:
                given = None if note.given is notes.UNKNOWN else pickle.dumps(note.given, 5)
                self.journal.add_failure(name, given)
            except Exception:  # It does not pickle, or is too large for SQLite.
                self.journal.add_failure(name, None)

    def _allow_own_changes(self) -> None:
        """A step may count its calls or fill a cache, which a rerun in this process will see."""
        for name, point in self._named.copy().items():
            (now := Fingerprint(point.plan, self.digest)).extend(point.speller.met.copy())
            parts = self._stored[name]
            for label in point.fingerprint.parts.keys() & now.parts.keys() & parts.keys():
                if now.parts[label] != point.fingerprint.parts[label]:
                    parts[label] = [parts[label][0], now.parts[label]]
            self.journal.describe(name, parts)

    def _put_away(self) -> None:
        with suppress(JournalError):
            if self.journal.is_empty():
                self.journal.delete()
        self.journal.close()


_APPENDING = (
    "its run ended while an append was being published, and another would double any rows that "
    "arrived, so look for them first, and remove them if you run again"
)


def _listed(words: Iterable[str]) -> str:
    every = list(words)
    more = len(every) - _MOST_LISTED
    return ", ".join(every[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


def _results(counts: dict[str, int]) -> str:
    return f"{(total := sum(counts.values())):,} result{'s' * (total != 1)}"


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds:.4g} s"
