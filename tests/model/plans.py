"""Random plans, as data that both the model and the real engine can be given."""

from dataclasses import dataclass, field
from itertools import count
from zlib import crc32


class Boom(Exception):
    pass


class Halt(BaseException):
    pass


@dataclass(eq=False)
class Part:
    kind: str
    name: str
    parts: list = field(default_factory=list)
    options: dict = field(default_factory=dict)

    def walk(self):
        yield self
        for part in self.parts:
            yield from part.walk()

    def __getitem__(self, option):
        return self.options.get(option)

    def __repr__(self):
        options = [f"{key}={value}" for key, value in self.options.items() if value is not None]
        return f"{self.name}({', '.join([*map(repr, self.parts), *options])})"


def number(value):
    return sum(map(number, value)) if isinstance(value, tuple | list) else value


def mixed(name, value):
    """A step's result. Different rows stay different, so a fault can aim at one of them."""
    return crc32(f"{name} {number(value)}".encode())


def rows_for(part, value):
    seed = 0 if part["style"] == "source" else number(value)
    return [mixed(part.name, seed + n) for n in range(part["rows"])]


def is_bad(part, row):
    return bool(part["picky"]) and number(row) % part["picky"] == 0


REGROUPINGS = "batch", "prefetch", "within", "each_batch", "each_batch within"
OF_ONE = "retry", "recover", "ensure"
CALM = "group", "zip", "spread", "then", "tap", "when", "graph", "or_else", *OF_ONE


class Generator:
    """`where` holds what a part is in: "scope", "item", "loop", or "no sink" if a step follows."""

    def __init__(self, random):
        self.random = random
        self.numbers = count()

    def part(self, kind, *parts, **options):
        number = next(self.numbers)
        if kind == "chain" and number % 4 == 0:  # It is cut out of a longer pipeline.
            options["excerpt"] = "until" if number % 8 else "step"
        if kind == "regroup":
            options["by"] = REGROUPINGS[number % len(REGROUPINGS)]
            options["workers"] = None if options["by"] == "batch" else 3  # The others read ahead.
        if kind == "each" and options["workers"] == 3:
            options["policy"] = (None, "key", "window")[number % 3]
        if kind == "each" and parts[0].kind == "call" and number % 2:
            options["is_batched"] = True
        return Part(kind, f"{kind}{number}", list(parts), options)

    def pick(self, *choices):
        return self.random.choice(choices)

    def plan(self):
        depth = self.pick(1, 2, 3, 3, 4, 4, 5)
        if self.random.random() < 0.2:
            return self.calm(depth, frozenset(), self.pick("plain", "plain", "async", None))
        if self.random.random() < 0.25:
            plan = self.part("atomic", self.step(depth, frozenset({"scope"})))
        else:
            plan = self.step(depth, frozenset())
        return self.part("timeout", plan) if self.random.random() < 0.2 else plan

    def leaf(self, where):
        style = self.pick("plain", "plain", "plain", "plain", "async", "hidden", "awaitable")
        picky = self.pick(None, None, 3, 5) if "rejects" in where else self.pick(*[None] * 14, 4)
        if "no sink" not in where and self.random.random() < 0.4:
            return self.part("save", style=style, appends=self.pick(True, False), picky=picky)
        return self.part("call", style=style, picky=picky)

    def calm(self, depth, where, style):
        """Only of what can be generated, with few of the calls that make that code hand over."""
        if depth <= 0:
            leaf = self.leaf(where if self.random.random() < 0.3 else where | {"no sink"})
            if self.random.random() < 0.9:
                leaf.options["style"] = style or self.pick("plain", "async")
            return leaf
        if style is None and "loop" not in where:
            return self.part("on_loop", self.calm(depth, where | {"loop"}, style))
        kind = self.pick(*["chain"] * 3, "group", *CALM)
        before = {"no sink"} if "scope" in where and self.random.random() < 0.8 else set()
        a = self.calm(depth - self.pick(1, 1, 2), where | before, style)
        b, c = (self.calm(depth - self.pick(1, 1, 2), where, style) for _ in range(2))
        if kind in ("graph", "zip"):
            guard = self.pick(None, "retry", "recover") if kind == "graph" else None
            return self.part(kind, a, b, c, at_once=False, guard=guard)
        if kind == "group":
            return self.part(kind, a, b, at_once=style == "async")
        return self.part(kind, a) if kind in OF_ONE else self.part(kind, a, b)

    def step(self, depth, where):
        if depth <= 0:
            return self.leaf(where)
        if self.random.random() < 0.15:
            return self.calm(min(depth, 3), where, self.pick("plain", "plain", "async"))
        kind = self.pick(
            *["leaf", "chain", "chain", "group", "group", "then", "tap", "when", "bind", "runs"],
            *["runs", "retry", "retry", "recover", "timeout", "timeout", "atomic", "atomic"],
            *["graph", "or_else", "fail_fast", "on_loop", "on_loop", "using", "limited", "ensure"],
            *["flow"] * 9,
        )

        def inner(*more):
            return self.step(depth - self.pick(1, 1, 2), where | set(more))

        # Mostly left out, since a step after a sink inside a scope only gets the plan refused.
        before = ["no sink"] if "scope" in where and self.random.random() < 0.9 else []
        match kind:
            case "leaf":
                return self.leaf(where)
            case "chain" | "then" | "tap" | "bind":
                return self.part(kind, inner(*before), inner())
            case "group":
                return self.part(kind, inner(), inner(), at_once=self.pick(True, False))
            case "when" | "or_else" | "fail_fast":
                return self.part(kind, inner(), inner())
            case "graph":
                # The first part is shared by the other two, of which one may be tried again.
                guard = self.pick(None, "retry", "recover", "timeout")
                parts = inner(*before), inner(), inner()
                graph = self.part(kind, *parts, at_once=self.pick(True, False), guard=guard)
                graph.options["fail_fast"] = graph["at_once"] and int(graph.name[5:]) % 2 == 0
                return graph
            case "using":
                return self.part(kind, inner(), style=self.pick("plain", "async"))
            case "on_loop":
                return self.part(kind, inner("loop"))
            case "runs" if "loop" in where:  # There `run` could not await.
                return self.part(kind, inner(), inner(), style="async")
            case "runs" if self.random.random() < 0.4:  # Such as are inlined.
                return self.part(kind, self.step(0, where), self.step(0, where), style="plain")
            case "runs":
                return self.part(kind, inner(), inner(), style=self.pick("plain", "plain", "async"))
            case "atomic":
                return self.part(kind, inner("scope"))
            case "flow":
                return self.flow(depth, where)
        return self.part(kind, inner())

    def flow(self, depth, where):
        style = self.pick("list", "generator", "generator", "async", "source")
        rejects = self.rejects() if style == "source" else {}
        picky = self.pick(3, 5) if rejects else None
        source = self.part(
            "rows", style=style, rows=self.pick(0, 1, 3, 4, 5), picky=picky, **rejects
        )
        end = self.end(depth, where)
        if end.kind == "fork":
            where |= {"scope"}
        steps = self.stream_steps(depth, where)
        if self.random.random() < 0.15 and not any(step.kind == "relay" for step in steps):
            steps.insert(self.random.randint(0, len(steps)), self.part("started"))
        # A step that reads a generator by itself is the one to close it.
        reader = next(step for step in [*steps, end] if step.kind != "started")
        if reader.kind not in ("relay", "list", "sink", "drop", "gather"):
            source.options["closed"] = True
        if self.random.random() < 0.15:
            source.options["using"] = self.pick("plain", "async")
        if end.kind == "gather" and self.random.random() < 0.4:
            is_async = "loop" in where or self.pick(True, False)  # There `with` could not await.
            return self.part("flow", source, *steps, end, streamed="async" if is_async else "plain")
        flow = self.part("flow", source, *steps, end)
        stages = any(part.kind in ("save", "sink") or part["rejects"] for part in flow.walk())
        if end.kind == "list" and len(steps) % 2 and not stages and "loop" not in where:
            flow.options["streamed"] = "head"
        return flow

    def rejects(self):
        if self.random.random() < 0.5:
            return {}
        limit = self.pick(None, None, None, 1, 0.4, 1.0)
        return {"rejects": self.pick("replaces", "appends"), "limit": limit}

    def stream_steps(self, depth, where):
        return [self.stream_step(depth, where) for _ in range(self.pick(0, 1, 1, 2, 2, 3))]

    def stream_step(self, depth, where):
        kind = self.pick(*["each"] * 6, "keep", "validate", "take", "regroup", "relay")
        if kind == "keep" and next(self.numbers) % 2:
            kind = "regroup"
        match kind:
            case "each":
                rejects = self.rejects()
                inside = where | {"item"} | ({"rejects"} if rejects else set())
                step = self.step(depth - self.pick(1, 2, 3), inside)
                return self.part(kind, step, workers=self.pick(1, 1, 1, 3), **rejects)
            case "validate":
                rejects = self.rejects()
                return self.part(kind, picky=4 if rejects else 23, **rejects)
            case "take":
                return self.part(kind, count=self.pick(1, 2, 9))
        return self.part(kind)

    def end(self, depth, where):
        kind = self.pick(
            "list", "list", "fold", "fold", *["sink"] * 4, "fork", "fork", *["gather"] * 3
        )
        if self.random.random() < 0.02:
            return self.part("drop")
        if kind == "fork" and depth > 1:
            inside = where | {"scope"}
            branches = [
                self.part("branch", *self.stream_steps(depth - 1, inside), self.end(1, inside))
                for _ in range(2)
            ]
            for branch in branches:
                if branch.parts[-1].kind == "drop":
                    branch.parts[-1] = self.part("list")
            return self.part(kind, *branches)
        if kind == "sink" and "no sink" not in where:
            styles = ["appends"] if "item" in where else ["appends", "replaces", "file"]
            return self.part(kind, style=self.pick(*styles))
        return self.part(kind if kind in ("fold", "gather") else "list")
