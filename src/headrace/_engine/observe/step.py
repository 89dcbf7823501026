"""What is known about one step of an observed run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

from headrace._engine.lazy import lazy
from headrace._plan import records as r
from headrace._plan import text
from headrace._plan.walk import members

Status: TypeAlias = Literal["not run", "running", "ok", "failed", "stopped"]

_MOST_CHOICES = 20
_SUMMED = ("_starts", "_seconds", "rows_in", "rows_out", "filtered", "rejected")
_LATEST = ("error_type", "error_line", "_reads", "_writes")


class Step:
    """One entry of a trace. It is updated while the run goes on.

    - `name`, `kind`, `parent` and `children` give the structure; `path` is the step's place in
      the pipeline, and `place` the file or table that it touches.
    - `status` is "not run", "running", "ok", "failed", or "stopped": cut short by another step.
    - `seconds` is the step's own time, without that of the stream it read. For a chain, a group
      or a wrapper it is the time from start to finish.
    - `attempts` counts its starts: retries, or items where `repeats` is true.
    - `error` is its last exception, `error_type` that type's name, and `error_line` the file and
      line that raised it.
    - `rows_in`, `rows_out`, `filtered`, `rejected` and `skipped` (by reason) count the rows of
      its last attempt, or of all items.
    """

    # These change with every row, and slots are the quickest to change.
    __slots__ = ("__dict__", "__weakref__", "_seconds", "filtered", "rows_in", "rows_out")

    def __init__(
        self, plan: r.Plan, parent: Step | None, path: str, *, repeats: bool = False
    ) -> None:
        while isinstance(plan, r.Observed):
            plan = plan.parts[0]
        self.name = text.name(plan)
        self.kind = "sink" if isinstance(plan, r.Call) and plan.is_sink else plan.kind
        self.place = text.place(plan)
        self.parent = parent
        self.path = path
        self.repeats = repeats
        self.status: Status = "not run"
        self.error: BaseException | None = None
        self.error_type: str | None = None
        self.error_line: str | None = None
        self.rows_in = self.rows_out = self.filtered = self.rejected = 0
        self.skipped: dict[str, int] = {}
        self._plan = plan
        self._starts = 0
        self._seconds = 0.0
        self._has_own_time = isinstance(plan, r.Call | r.Constant | r.Streaming)
        self._reads = self._writes = False
        self._share: Callable[[], float] | None = None
        self._choices: dict[str, Step] = {}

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
        return [step for step in self._members if step is not None] + [*self._choices.values()]

    def walk(self) -> Iterator[Step]:
        """This step and all those inside it, in the order written."""
        pending = [self]
        while pending:
            yield (step := pending.pop())
            pending += reversed(step.children)

    @lazy
    def _members(self) -> list[Step | None]:
        """None for a plain function of a stream step, which is counted as that step."""
        plan, plans = self._plan, members(self._plan)
        per_item = plan.functions if isinstance(plan, r.Streaming) else 0
        return [
            None
            if index < per_item and isinstance(member, r.Call) and not member.is_sink
            else self._child(member, text.role(plan, index, len(plans)), index < per_item)
            for index, member in enumerate(plans)
        ]

    def _child(self, plan: r.Plan, role: str | None, repeats: bool) -> Step:
        label = self._plan.label and repr(self._plan.label)
        path = " > ".join(part for part in (self.path, label, role) if part)
        return Step(plan, self, path, repeats=self.repeats or repeats)

    def _chosen(self, plan: r.Plan) -> Step | None:
        """The entry for a node that flat_map picked. Nodes that read alike share one."""
        key = text.expression(plan)
        if key not in self._choices and len(self._choices) < _MOST_CHOICES:
            return self._choices.setdefault(key, self._child(plan, "flat_map", False))
        return self._choices.get(key)

    def _counts(self) -> dict[str, Any]:
        """What another process needs for `_absorb`."""
        return {name: getattr(self, name) for name in (*_SUMMED, *_LATEST, "status", "skipped")}

    def _absorb(self, counts: dict[str, Any]) -> None:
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
