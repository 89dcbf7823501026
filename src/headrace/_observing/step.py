"""What is known about one step of an observed run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from headrace._core.plan import pickling, text
from headrace._core.plan import records as r
from headrace._core.runtime.cached import cached

Status: TypeAlias = Literal["not run", "running", "ok", "failed", "stopped"]

_MOST_ENTRIES = 20
_ROWS = ("rows_in", "rows_out", "filtered", "rejected", "discarded")
_SUMMED = ("_starts", "_seconds", "reused", *_ROWS)
_LATEST = ("error_type", "error_line", "_reads", "_writes")


class Tally(NamedTuple):
    """The counts of a step and of all inside it, to be added to another's."""

    counts: dict[str, Any]
    members: list[Tally | None]
    entries: list[tuple[r.Plan | pickling.Packed, Tally]]


class Step:
    """One entry of a trace. It is updated while the run goes on.

    - `name`, `kind`, `parent` and `children` give the structure; `path` is the step's place in
      the pipeline, and `place` the file or table that it touches. The pipelines that a step ran
      come last among its children.
    - `status` is "not run", "running", "ok", "failed", or "stopped": cut short by another step.
    - `seconds` is the step's own time, without that of the stream it read. For a chain, a group
      or a wrapper it is the time from start to finish.
    - `attempts` counts its starts: retries, or items where `repeats` is true.
    - `error` is its last exception, `error_type` that type's name, and `error_line` the file and
      line that raised it.
    - `rows_in`, `rows_out`, `filtered`, `rejected` and `skipped` (by reason) count the rows of
      its last attempt, or of all items. Of a sink's `rows_in`, `discarded` were staged in a commit
      scope and then not published.
    - `reused` counts the results that a checkpoint took from its journal, over all attempts.
    """

    # These change with every row, and slots are the quickest to change.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_seconds",
        "_starts",
        "filtered",
        "rows_in",
        "rows_out",
        "status",
    )

    def __init__(
        self, plan: r.Plan, parent: Step | None, path: str, *, repeats: bool = False
    ) -> None:
        while plan.kind == "observed":
            plan = plan.parts[0]
        self.name = text.name(plan)
        self.kind = plan.kind
        self.place = text.place(plan)
        self.parent = parent
        self.path = path
        self.repeats = repeats
        self.status: Status = "not run"
        self.error: BaseException | None = None
        self.error_type: str | None = None
        self.error_line: str | None = None
        self.rows_in = self.rows_out = self.filtered = self.rejected = 0
        self.discarded = self.reused = 0
        self.skipped: dict[str, int] = {}
        self._plan = plan
        self._starts = 0
        self._seconds = 0.0
        self._has_own_time = plan.is_step
        self._reads = self._writes = False
        self._share: Callable[[], float] | None = None
        self._entries: dict[object, Step] = {}

    @property
    def seconds(self) -> float:
        return max(self._seconds, 0.0)

    @property
    def attempts(self) -> int:
        return self.children[0]._starts if isinstance(self._plan, r.Retry) else self._starts

    @property
    def share_read(self) -> float | None:
        """From 0 to 1, for a source that knows its size."""
        share = self._share
        if share is None:
            return None
        return 1.0 if self.status == "ok" else share()

    @property
    def children(self) -> list[Step]:
        members = (step for step in self._members if step is not None)
        return [*members, *self._entries.copy().values()]

    def walk(self) -> Iterator[Step]:
        """This step and all those inside it, in the order written."""
        pending = [self]
        while pending:
            yield (step := pending.pop())
            pending += reversed(step.children)

    @cached
    def _members(self) -> list[Step | None]:
        """A step for each member, but None for a stream step's plain function, counted with it."""
        plan, plans, per_item = self._plan, self._plan.members(), self._plan.functions
        return [
            None
            if index < per_item and type(member) is r.Call
            else self._child(member, plan.role(index, len(plans)), index < per_item)
            for index, member in enumerate(plans)
        ]

    def _child(self, plan: r.Plan, role: str | None, repeats: bool) -> Step:
        label = self._plan.label and repr(self._plan.label)
        path = " > ".join(part for part in (self.path, label, role) if part)
        return Step(plan, self, path, repeats=self.repeats or repeats)

    def _entry_for(self, plan: r.Plan) -> Step:
        """The entry for a node that flat_map picked, or that this step ran.

        Nodes that read alike share one. Past the limit, so do those that are built alike.
        """
        key: object = text.expression(plan)
        is_merged = key not in self._entries and len(self._entries) >= _MOST_ENTRIES
        if is_merged:
            key = _shape(plan)
        if key not in self._entries:
            is_picked = not (self._plan.is_step or self._plan.is_wrapper)
            entry = self._child(
                plan, self._plan.kind if is_picked else "run", is_merged or not is_picked
            )
            for step in entry.walk() if is_merged else ():
                step.place = step.place and "other places"
            self._entries.setdefault(key, entry)
        return self._entries[key]

    def _start_again(self) -> None:
        """Forget the rows of an earlier attempt, also in what this step runs again and again."""
        inside = [child.walk() for child in self.children if child.repeats]
        for step in chain([self], *inside):
            step.rows_in = step.rows_out = step.filtered = step.rejected = step.discarded = 0
            step.skipped = {}

    def _tally(self, *, portable: bool = False) -> Tally:
        """Its counts. A `portable` tally holds none of the user's functions, so it pickles."""
        return Tally(
            {name: getattr(self, name) for name in (*_SUMMED, *_LATEST, "status", "skipped")},
            [member._tally(portable=portable) if member else None for member in self._members],
            [
                (
                    pickling.pack(entry._plan, _outline) if portable else entry._plan,
                    entry._tally(portable=portable),
                )
                for entry in self._entries.copy().values()
            ],
        )

    def _absorb(self, tally: Tally, *, only_runs: bool = False) -> None:
        for sent, inner in tally.entries:
            plan = sent if isinstance(sent, r.Plan) else pickling.unpack(sent)
            self._entry_for(plan)._absorb(inner)
        if only_runs:
            return
        for member, counted in zip(self._members, tally.members, strict=True):
            if member is not None and counted is not None:
                member._absorb(counted)
        counts = tally.counts
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + counts[name])
        for name in _LATEST:
            setattr(self, name, counts[name] or getattr(self, name))
        for reason, count in counts["skipped"].items():
            self.skipped[reason] = self.skipped.get(reason, 0) + count
        if self.status != "ok" and counts["status"] != "not run":
            self.status = counts["status"]

    def __repr__(self) -> str:
        return f"<Step {self.name!r}: {self.status}>"


def _shape(plan: r.Plan) -> object:
    return plan.kind, tuple(map(_shape, plan.members()))


def _outline(record: r.Plan, fields: dict[str, Any]) -> dict[str, Any]:
    """Enough of its fields to name and draw it, with none of the user's functions or values."""
    kept: dict[str, Any] = {name: v if _is_plain(v) else None for name, v in fields.items()}
    match record:
        case r.Constant():
            kept.update(label=text.name(record), value=None)
        case r.Retry():
            kept.update(config=record.config.__replace__(on=Exception))
        case r.Limited():
            kept.update(rate=record.rate.per_second)
    return kept


def _is_plain(value: object) -> bool:
    is_text = type(value) is tuple and all(type(each) is str for each in value)
    return is_text or isinstance(value, str | int | float)
