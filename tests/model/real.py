"""A random plan as a real pipeline, whose steps log what they do and act out the fault."""

import asyncio
import sys
import threading
import time
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from functools import reduce
from operator import itemgetter

from headrace import (
    Extract,
    Node,
    Reader,
    Validated,
    batch,
    combine,
    each,
    each_batch,
    ensure,
    flatten,
    fold,
    fork,
    graph,
    identity,
    keep,
    parallel,
    prefetch,
    spread,
    stage,
    take,
    validate,
    when,
)
from headrace._core.runtime.region import current
from headrace.extend import sink, source
from headrace.io import write_lines
from tests.model.naive import ATTEMPTS
from tests.model.plans import Boom, Halt, is_bad, mixed, number, rows_for
from tests.support import PATIENCE, time_out_now


def generated(frame):
    """What kind of generated code this is; empty if it is none."""
    return frame.f_code.co_filename.rpartition(" ")[0]


@Node
def left_out(value):
    raise AssertionError("this step is no part of the excerpt")


class World:
    """What one run did. `cancel` is how to cancel it from outside, if there is a way."""

    def __init__(self, fault, hangs):
        self.fault, self.hangs, self.chances = fault, hangs, [True]
        self.calls, self.published, self.fates, self.open_sources = [], [], [], []
        self.paths, self.resources, self.misuses = Counter(), [], []
        self.over = threading.Event()
        self.cancel = None

    def call(self, part, value):
        """Log a call, and fail if it is the one. Gives a token if it must wait to be abandoned."""
        self.calls.append(call := (part.name, number(value)))
        if not self.fault or call != self.fault[1:]:
            return None
        if self.fault.kind != "always" and not (self.chances and self.chances.pop()):
            return None
        token = current().token
        if self.fault.kind == "timeout":
            time_out_now()
        elif self.fault.kind == "halt" and self.cancel:
            self.cancel()
        elif self.fault.kind == "halt":
            raise KeyboardInterrupt if self.hangs and part["style"] == "plain" else Halt
        else:
            raise (NameError if self.fault.kind == "bug" else Boom)(part.name)
        return token

    def visit(self, part, value, is_awaited=False):
        """A call that somebody `is_awaited` by cannot hang, but it lingers."""
        if token := self.call(part, value):
            if asyncio._get_running_loop():
                return  # On the loop, which has to go on for anything to be cancelled.
            token.listen((cancelled := threading.Event()).set)
            is_stuck = self.hangs and self.fault.kind == "timeout" and not is_awaited
            assert (self.over if is_stuck else cancelled).wait(PATIENCE)
            time.sleep(0.005 * is_awaited)

    async def visit_async(self, part, value):
        await asyncio.sleep(0)
        if self.call(part, value):
            await asyncio.Event().wait()

    def stage(self, name, content, appends):
        self.fates.append(fate := [])

        def publish():
            fate.append("published")
            self.published.append((name, content))

        stage(publish=publish, discard=lambda: fate.append("discarded"), appends=appends)


class Resource:
    """The world as the steps inside one use of a resource see it. It knows of their calls."""

    def __init__(self, world, owner):
        self._world, self._owner, self._entered_by = world, owner, owner()
        self._running, self._is_left = [], False
        world.resources.append(self)

    def __getattr__(self, name):
        return getattr(self._world, name)

    @contextmanager
    def _calling(self, part):
        self._running.append(part.name)
        if self._is_left:
            self.misuses.append(f"{part.name} began after its resource was left")
        try:
            yield
        finally:
            self._running.remove(part.name)

    def visit(self, part, value, is_awaited=True):
        with self._calling(part):
            self._world.visit(part, value, is_awaited)

    async def visit_async(self, part, value):
        with self._calling(part):
            try:
                await self._world.visit_async(part, value)
            except asyncio.CancelledError:
                await asyncio.sleep(0.002)
                raise

    def leave(self, error):
        if self._owner() != self._entered_by:
            self.misuses.append("a resource was not left by its owner")
        if not isinstance(error, KeyboardInterrupt):
            self._is_left = True
            self.misuses.extend(f"{name} outlived its resource" for name in self._running)
        self.resources.remove(self)


class Builder:
    """Set `world` before each run."""

    world: World

    def __init__(self, folder):
        self.folder = folder

    def build(self, part):
        return getattr(self, part.kind)(part, *map(self.build, part.parts))

    def leaf(self, part, finish):
        def plain(value):
            self.world.paths[generated(sys._getframe(1))] += 1
            self.world.visit(part, value)
            return finish(value)

        async def later(value):
            await self.world.visit_async(part, value)
            return finish(value)

        class Awaitable:
            def __init__(self, value):
                self.value = value

            def __await__(self):
                return later(self.value).__await__()

        styles = {"plain": plain, "async": later, "hidden": lambda value: later(value)}
        styles["awaitable"] = Awaitable
        return Node(styles[part["style"]]).named(part.name)

    def call(self, part):
        def finish(value):
            if is_bad(part, value):
                raise Boom(part.name)
            return mixed(part.name, value)

        return self.leaf(part, finish)

    def save(self, part):
        def finish(value):
            self.world.stage(part.name, number(value), part["appends"])
            if is_bad(part, value):
                raise Boom(part.name)
            return mixed(part.name, value)

        return self.leaf(part, finish)

    def chain(self, part, a, b):
        if part["excerpt"] == "step":
            return (left_out >> (a >> b).named(part.name) >> left_out).step(part.name)
        if part["excerpt"] == "until":
            last = combine(left_out, b.with_rate(1e9).named(part.name)).on_failure(left_out)
            return (a >> last >> left_out).until(part.name)
        return a >> b

    def then(self, part, a, b):
        return a.then(b).named(part.name)

    def tap(self, part, a, b):
        return a.tap(b)

    def bind(self, part, a, b):
        return a.flat_map(lambda _: b)

    def group(self, part, a, b):
        return a | b if part["at_once"] else a & b

    def zip(self, part, a, b, c):
        return (a & b & c).zip(3)

    def spread(self, part, a, b):
        return combine(a, b) >> spread(lambda left, right: (left, right))

    def when(self, part, a, b):
        return when(lambda value: number(value) % 2, a).otherwise(b)

    def runs(self, part, a, b):
        async def later(value):
            return await b.run_async(await a.run_async(value))

        return Node(later if part["style"] == "async" else lambda value: b.run(a.run(value)))

    def retry(self, part, a):
        return a.with_retry(max_attempts=ATTEMPTS, initial_delay=0)

    def recover(self, part, a):
        return a.on_failure(lambda error: -1)

    def or_else(self, part, a, b):
        return a.or_else(b)

    def fail_fast(self, part, a, b):
        return parallel(a, b, fail_fast=True)

    def on_loop(self, part, a):
        return a.on_loop()

    def limited(self, part, a):
        return a.with_rate(1e9)

    def ensure(self, part, a):
        return ensure(a >> Validated.valid)

    def graph(self, part, a, b, c):
        def join(given):
            shared = given >> a
            left = getattr(self, part["guard"])(part, shared >> b) if part["guard"] else shared >> b
            if part["at_once"]:
                return parallel(left, shared >> c, fail_fast=part["fail_fast"] or False)
            return combine(left, shared >> c)

        return graph(join)

    def using(self, part, a):
        """The steps are built again for each use, so that each call knows which it is inside."""

        @contextmanager
        def opened(owner=threading.get_ident):
            inside = copy(self)
            inside.world = resource = Resource(self.world, owner)
            try:
                yield inside.source(part) if part["using"] else inside.build(part.parts[0])
            finally:
                resource.leave(sys.exception())

        @asynccontextmanager
        async def opened_async():
            with opened(asyncio.current_task) as node:
                try:
                    yield node
                finally:
                    await asyncio.sleep(0)

        kind = part["using"] or part["style"]
        return Reader(identity).using((lambda: opened()) if kind == "plain" else opened_async)

    def gather(self, part):
        async def gather(rows):
            return [row async for row in rows] if hasattr(rows, "__aiter__") else list(rows)

        return Node(gather)

    def timeout(self, part, a):
        return a.with_timeout(PATIENCE * 2)

    def atomic(self, part, a):
        return a.atomic()

    def flow(self, part, *steps):
        if part["streamed"]:
            steps = steps[:-1]
        count = 99
        if part["streamed"] == "head" and part.parts[-2].kind == "take":
            steps, count = steps[:-1], part.parts[-2]["count"]
        flow = reduce(lambda a, b: self.retry(part, a) if b is None else a >> b, steps)

        def read(value):
            with flow.stream(value) as rows:
                return list(rows)

        async def read_async(value):
            async with flow.stream(value) as rows:
                return [row async for row in rows]

        readers = {"plain": read, "async": read_async, "head": lambda x: flow.head(count, x)}
        return Node(readers[part["streamed"]]) if part["streamed"] else flow

    branch = flow

    def started(self, part):
        return None

    def rejects(self, part):
        def set_aside(rows):
            items = tuple(number(row.item) for row in rows)
            self.world.stage(part.name, items, part["rejects"] == "appends")

        return {"rejects": set_aside, "max_rejects": part["limit"]} if part["rejects"] else {}

    def visiting(self, part, rows):
        world = self.world
        world.open_sources.append(part)
        try:
            for row in rows:
                world.visit(part, row)
                yield row
        finally:
            world.open_sources.remove(part)

    def rows(self, part):
        return self.using(part, self.source(part)) if part["using"] else self.source(part)

    def source(self, part):
        def generate(value):
            return self.visiting(part, rows_for(part, value))

        async def arrive(value):
            world = self.world
            world.open_sources.append(part)
            try:
                for row in rows_for(part, value):
                    await world.visit_async(part, row)
                    yield row
            finally:
                world.open_sources.remove(part)

        def read(reading):
            for row in generate(None):
                if is_bad(part, row):
                    reading.reject(row, "bad")
                else:
                    yield row

        if part["style"] == "source":
            return source(read, name=part.name, **self.rejects(part))
        if part["style"] == "async":
            return Node(arrive) >> take(99)  # A plain function could not read it.
        return Node(generate if part["style"] == "generator" else lambda x: list(generate(x)))

    def each(self, part, step):
        policies = {"key": {"key": lambda row: number(row) % 2}, "window": {"window": 3}}
        options = {"workers": part["workers"], "ordered": True, **self.rejects(part)}
        options |= policies.get(part["policy"], {})
        if part["is_batched"]:
            of_one = itemgetter(0) >> step >> (lambda result: [result])
            return each_batch(of_one, 1, **options).named(part.name)
        return each(step, **options).named(part.name)

    def validate(self, part):
        def check(row):
            return Validated.invalid("bad") if is_bad(part, row) else Validated.valid(row)

        return validate(check, **self.rejects(part)).named(part.name)

    def keep(self, part):
        return keep(lambda row: self.world.visit(part, row) or number(row) % 3).named(part.name)

    def take(self, part):
        return take(part["count"])

    def regroup(self, part):
        return {
            "batch": batch(2) >> flatten,
            "prefetch": prefetch(2),
            "within": batch(2, within=0.001) >> flatten,
            "each_batch": each_batch(tuple, 2, workers=3),
            "each_batch within": each_batch(tuple, 2, within=0.001),
        }[part["by"]]

    def relay(self, part):
        return Node(lambda rows: self.visiting(part, rows))

    def list(self, part):
        return Node(list)

    def fold(self, part):
        return fold(0, lambda total, row: self.world.visit(part, row) or total + number(row))

    def drop(self, part):
        return Extract(0)

    def sink(self, part):
        def write(rows):
            numbers = map(number, self.visiting(part, rows))
            if part["style"] == "file":
                return write_lines(self.folder / part.name).run(numbers).rows
            self.world.stage(part.name, draft := tuple(numbers), part["style"] == "appends")
            return len(draft)

        return sink(write, name=part.name)

    def fork(self, part, *branches):
        return fork(*branches)
