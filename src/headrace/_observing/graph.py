"""The boxes, arrows and frames of a pipeline, in no particular diagram language."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from headrace._core.plan import records as r
from headrace._core.plan.walk import walk
from headrace._observing import summary
from headrace._observing.step import Step


@dataclass(eq=False)
class Box:
    number: int
    lines: list[str]
    shape: Literal["step", "place", "test", "junction", "frame"]
    status: str = ""
    inside: list[Box] = field(default_factory=list)


class Arrow(NamedTuple):
    start: Box
    end: Box
    label: str = ""
    aside: bool = False


class _Ends(NamedTuple):
    entry: Box | None  # None for a wire, which no arrow leads into.
    exits: list[Box]


class Graph:
    def __init__(self, root: Step) -> None:
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []
        self._count = 0
        self._has_run = root.status != "not run"
        self._wires: dict[tuple[int, int | None], list[Box]] = {}
        self._draw(root, self.boxes)

    def _add(self, into: list[Box], box: Box) -> Box:
        self._count = box.number = self._count + 1
        into.append(box)
        return box

    def _box(self, step: Step, into: list[Box], shape: Literal["step", "test", "frame"]) -> Box:
        lines, status = [summary.title(step)], ""
        if self._has_run:
            facts = summary.facts(step)
            lines += [", ".join(facts[:2]), *facts[2:]]
            status = step.status if step.status != "failed" or summary.is_origin(step) else ""
        return self._add(into, Box(0, lines, shape, status))

    def _junction(self, label: str, into: list[Box]) -> Box:
        return self._add(into, Box(0, [label], "junction"))

    def _link(
        self, starts: list[Box], end: Box | None, label: str = "", aside: bool = False
    ) -> None:
        self.arrows += [Arrow(start, end, label, aside) for start in starts if end is not None]

    def _draw(self, step: Step, into: list[Box]) -> _Ends:
        plan, children, is_fork = step._plan, step.children, step.kind == "fork"
        if plan.is_step and not is_fork:
            return self._single(step, into)
        if isinstance(plan, r.Input | r.Shared):
            return _Ends(None, self._wires.get((plan.key, getattr(plan, "index", None)), []))
        if isinstance(plan, r.Ensure) or (plan.is_framed and not children):
            return _Ends(box := self._box(step, into, "step"), [box])
        if plan.label or plan.is_framed:
            into = self._box(step, into, "frame").inside
        if isinstance(plan, r.Graph):
            return self._graph(plan, children, into)
        if isinstance(plan, r.Branch):
            return self._branch(children, into)
        parts = [self._draw(child, into) for child in children]
        first = parts[0]
        match plan:
            case r.Chain() | r.Group(operator="then"):
                label, exits = "" if isinstance(plan, r.Chain) else "then", first.exits
                for part in parts[1:]:
                    if part.entry is None:  # Its value is passed on only after the step before.
                        part = self._joined(part, into)
                    self._link(exits, part.entry, label)
                    exits = part.exits
                return _Ends(first.entry, exits)
            case r.Group() if not any(part.entry for part in parts):
                merge = self._junction(plan.title(), into)
                self._link([box for part in parts for box in part.exits], merge)
                return _Ends(None, [merge])
            case r.Recover():
                other = parts[1] if parts[1].entry else self._joined(parts[1], into)
                self._link(first.exits, other.entry, "on failure", aside=True)
                return _Ends(first.entry, first.exits + other.exits)
            case r.Tap():
                self._link([point := self._junction("", into)], first.entry, "tap", aside=True)
                return _Ends(point, [point])
            case r.Bind():
                chooser, *chosen = parts[1:]
                self._link(first.exits, chooser.entry, "flat_map")
                for part in chosen:
                    self._link(chooser.exits, part.entry, "chose")
                return _Ends(
                    first.entry, [box for part in chosen or [chooser] for box in part.exits]
                )
            case _ if is_fork or len(parts) > 1 or isinstance(plan, r.Group):
                is_group = isinstance(plan, r.Group)
                split = (
                    self._junction(plan.title(), into)
                    if is_group
                    else self._box(step, into, "step")
                )
                merge = self._junction("", into)
                for part in parts:
                    self._link([split], part.entry)
                    self._link(part.exits, merge)
                return _Ends(split, [merge])
        return first

    def _graph(self, plan: r.Graph, children: list[Step], into: list[Box]) -> _Ends:
        inputs = (each for each in walk(plan) if isinstance(each, r.Input))
        name = next((each.name for each in inputs if each.key == plan.key), "")
        self._wires[plan.key, None] = [given := self._junction(name, into)]
        for index, child in enumerate(children):
            self._wires[plan.key, index] = exits = self._draw(child, into).exits
        return _Ends(given, exits)

    def _joined(self, wire: _Ends, into: list[Box]) -> _Ends:
        self._link(wire.exits, point := self._junction("", into))
        return _Ends(point, [point])

    def _single(self, step: Step, into: list[Box]) -> _Ends:
        runs = list(step._entries.values())
        children = [child for child in step.children if child not in runs]
        rejects = children.pop() if summary.keeps_rejects(step) else None
        if children and step.kind == "each":
            inside = self._box(step, into, "frame").inside
            ends = self._draw(children[0], inside)
            ends = ends if ends.entry else self._joined(ends, inside)
        else:
            box = self._box(step, into, "step")
            ends = _Ends(box, [box])
            for child in children:
                self._link([box], self._draw(child, into).entry, "per item", aside=True)
        assert ends.entry is not None
        for run in runs:
            self._link([ends.entry], self._draw(run, into).entry, "runs", aside=True)
        if step.place is not None:
            place = self._add(into, Box(0, [step.place], "place"))
            pair = (place, ends.entry) if step.kind == "source" else (ends.entry, place)
            self.arrows.append(Arrow(*pair))
        if rejects is not None:
            self._link(ends.exits, self._draw(rejects, into).entry, "rejects", aside=True)
        return ends

    def _branch(self, children: list[Step], into: list[Box]) -> _Ends:
        *cases, otherwise = children
        tests = [self._box(test, into, "test") for test in cases[::2]]
        for case, box in zip(cases[::2], tests, strict=True):
            if case._plan.wires:
                self._link(self._draw(case, into).exits, box)
        steps = [self._draw(step, into) for step in [*cases[1::2], otherwise]]
        steps = [step if step.entry else self._joined(step, into) for step in steps]
        for test, step, other in zip(tests, steps, [*tests[1:], steps[-1].entry], strict=False):
            self._link([test], step.entry, "yes")
            self._link([test], other, "no")
        return _Ends(tests[0], [box for step in steps for box in step.exits])
