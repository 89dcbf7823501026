"""The record of one run."""

from __future__ import annotations

import sys
from typing import Any, Generic, TypeVar

from headrace._observing import diagram, html, summary
from headrace._observing.observer import Observer
from headrace._observing.step import Step
from headrace._values.result import Failure, Result

A = TypeVar("A")
Out = TypeVar("Out", covariant=True)


class Trace(Generic[Out]):
    """A run's `result`, and a tree of `Step`s under `root`.

    >>> from headrace import each, keep
    >>> trace = (each(int) >> keep(bool) >> sum).trace(["1", "0", "2"])
    >>> trace.result, trace["keep(bool)"].filtered
    (Success(value=3), 1)

    Its text, JSON and diagrams give an error's type and place, but no message and no value, since
    those can hold users' data. If the result is a lazy stream, the counts grow as it is read.
    """

    def __init__(self, result: Result[Out], root: Step) -> None:
        self._result = result
        self.root = root

    @property
    def result(self) -> Result[Out]:
        """`Success(value)` or `Failure(error)`."""
        return self._result

    @property
    def steps(self) -> list[Step]:
        """Every step, in the order written."""
        return list(self.root.walk())

    def __getitem__(self, name: str) -> Step:
        """The one step of this name."""
        found = [step for step in self.root.walk() if step.name == name]
        if len(found) != 1:
            names = ", ".join(dict.fromkeys(step.name for step in self.root.walk()))
            raise KeyError(f"{len(found)} steps are named {name!r}; the names are {names}")
        return found[0]

    def to_json(self) -> str:
        """The tree of steps as JSON."""
        import json

        return json.dumps(_plain(self.root), indent=2)

    def to_mermaid(self) -> str:
        """The pipeline's Mermaid flowchart, with counts, times and the failed step marked."""
        return diagram.mermaid(self.root)

    def to_dot(self) -> str:
        """The pipeline's Graphviz graph, with counts, times and the failed step marked."""
        return diagram.dot(self.root)

    def _repr_html_(self) -> str:
        return html.boxes(self.root)

    def __repr__(self) -> str:
        rows = []
        # `print` would fail on a pipe in a Windows code page.
        is_unicode = "utf" in (getattr(sys.stdout, "encoding", None) or "utf-8").lower()
        branches = ("├─ ", "│  ", "└─ ", "   ") if is_unicode else ("|- ", "|  ", "`- ", "   ")
        pending = [(self.root, "", "")]
        while pending:
            step, lead, indent = pending.pop()
            name = summary.title(step) + (f" {step.place}" if step.place else "")
            rows.append((lead + " ".join(name.splitlines()), ", ".join(summary.facts(step))))
            for index, child in enumerate(reversed(step.children)):
                tick, rail = branches[:2] if index else branches[2:]
                pending.append((child, indent + tick, indent + rail))
        width = min(max(len(name) for name, _ in rows), 60)
        return "\n".join(f"{name:{width}}  {facts}" for name, facts in rows)


def _plain(step: Step) -> dict[str, Any]:
    error = step.error_type and {"type": step.error_type, "line": step.error_line}
    return {
        "name": step.name,
        "kind": step.kind,
        "path": step.path,
        "place": step.place,
        "status": step.status,
        "seconds": round(step.seconds, 6),
        "attempts": step.attempts,
        "error": error,
        **summary.counts(step),
        **({"skipped": step.skipped} if step.skipped else {}),
        "children": [_plain(child) for child in step.children],
    }


class Recorder(Observer):
    """Keeps the first step that starts, which holds all the others."""

    _root: Step | None = None

    def started(self, step: Step) -> None:
        self._root = self._root or step

    def trace(self, result: Result[A]) -> Trace[A]:
        if self._root is None:  # It was refused before any step began.
            assert isinstance(result, Failure)
            raise result.error
        return Trace(result, self._root)
