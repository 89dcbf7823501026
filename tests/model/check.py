"""Holding the engine to the model, for one seed."""

import asyncio
import os
import warnings
from collections import Counter
from contextlib import ExitStack
from random import Random
from traceback import extract_tb
from unittest.mock import patch

import anyio

from headrace import Failure, StepTimeout, WiringError
from headrace._core.compiler import steps
from headrace._core.rules.notes import blames
from headrace._core.runner import Runner
from headrace._core.runtime import shared_loop, spare_loops
from headrace._streams import items, rows
from tests.model.naive import Fault, Model
from tests.model.plans import Boom, Generator, Halt
from tests.model.real import Builder, World
from tests.support import busy_threads, eventually, notes


def check_seed(seed, folder):
    """Gives counts of what was tried, for the caller to see that the plans are varied enough."""
    random = Random(seed)
    plan, value = Generator(random).plan(), random.randrange(1000)
    fault, hangs = choose_fault(Model(plan, value), random), random.random() < 0.5
    model = Model(plan, value, fault)
    seen = Counter(plans=1, undecided=model.undecided, loose=bool(model.loose_calls))
    seen.update([f"fault {fault and fault.kind}", f"ends in {type(model.error).__name__}"])
    seen.update(published=bool(model.published))
    seen.update(f"streamed {part['streamed']}" for part in plan.walk() if part["streamed"])
    seen.update(f"excerpt by {part['excerpt']}" for part in plan.walk() if part["excerpt"])
    seen.update(f"regrouped by {part['by']}" for part in plan.walk() if part["by"])
    seen.update(f"with a {part['policy']}" for part in plan.walk() if part["policy"])
    noted = {}
    for paths, ways in WAYS:
        with ExitStack() as stack:
            for switch in (*paths(), counting_helpers(seen)):
                stack.enter_context(switch)
            builder = Builder(folder)
            try:
                node = builder.build(plan)
            except WiringError as error:
                assert "after a sink" in str(error)  # noqa: PT017
                return Counter(plans=1, unbuilt=1)
            for way in ways:
                if way is in_anyio_scope and not (fault and fault.kind == "halt"):
                    continue
                builder.world = world = World(fault, hangs)
                world.file_sinks = {part.name for part in plan.walk() if part["style"] == "file"}
                try:
                    result, error, files = observe(way, node, value, world, folder)
                    compare(model, world, result, error, files)
                    if is_repeatable(plan, model) and error is not None:
                        compare_errors(error, noted.setdefault(way, error))
                except AssertionError as error:
                    error.add_note(f"seed {seed}, {way.__name__}, {paths.__name__}")
                    error.add_note(f"{plan}\ninput {value}, {fault}")
                    raise
                generated = Counter({path: n for path, n in world.paths.items() if path})
                assert paths is not fast_paths_off or not generated
                seen += generated
    return seen


def choose_fault(clean, random):
    # Of a call that is made twice, nobody can say which comes first.
    calls = [call for call, count in Counter(clean.calls).items() if count == 1]
    calls = [call for call in calls if call[0] not in clean.loose_calls]
    kind = random.choice([None, "once", "once", "always", "bug", "timeout", "timeout", "halt"])
    if kind == "timeout":
        timed = [call for call in calls if call in clean.under_timeout]
        kind, calls = (kind, timed) if timed else ("once", calls)
    return Fault(kind, *random.choice(calls)) if kind and calls else None


def fast_paths_off():
    return [
        patch.dict(steps._METHODS, clear=True),
        patch.object(items, "needs_handlers", lambda site, opened: True),
        patch.object(rows, "_fuses", lambda last, site: False),
    ]


def as_shipped():
    return []


def generated_at_once():
    """Nothing is learnt from a first run, so the code meets every surprise."""
    never = property(lambda runner: False, lambda runner, value: None)
    always = property(lambda runner: True, lambda runner, value: None)
    facts = {"has_run": always, "_needs_a_run": never}
    return [patch.object(Runner, name, fact, create=True) for name, fact in facts.items()]


def counting_helpers(seen):
    """Generated code calls these only when something is unusual."""

    def counted(name):
        real = steps._HELPERS[name]
        return lambda *arguments: seen.update([f"carried on by {name}"]) or real(*arguments)

    names = "blame", "drive", "may_recover", "next_delay", "settle"
    return patch.dict(steps._HELPERS, {name: counted(name) for name in names})


def is_repeatable(plan, model):
    """Whether no race can decide what an error says."""
    races = any(
        part["at_once"] or part["workers"] == 3 or part.kind in ("fork", "fail_fast", "timeout")
        for part in plan.walk()
    )
    return not (races or model.undecided or (model.fault and model.fault.kind == "halt"))


def compare_errors(error, plain):
    """Their notes, the inputs that those hold, and the user's frame that raised them."""
    assert notes(error) == notes(plain), (notes(error), notes(plain))
    for ours, theirs in zip(blames(error), blames(plain), strict=True):
        if type(theirs.given) in (int, tuple):
            assert ours.given == theirs.given
    if isinstance(error, Boom | NameError):
        raisers = [extract_tb(each.__traceback__)[-1] for each in (error, plain)]
        assert raisers[0] == raisers[1]


def sync(node, value, world):
    return node.run(value)


def awaited(node, value, world):
    async def main():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        world.cancel = lambda: loop.call_soon_threadsafe(task.cancel)
        try:
            return await node.run_async(value)
        finally:
            await outlive(world)

    return asyncio.run(main())


async def outlive(world):
    """As in a server, the loop outlives the work that was abandoned."""
    end_run(world)
    while busy_threads() or world.resources:
        await asyncio.sleep(0.001)


def end_run(world):
    """Only a timeout and Ctrl-C return before a resource is left."""
    is_ctrl_c = world.fault and world.fault.kind == "halt" and not world.cancel
    may_be_open = is_ctrl_c or (world.fault and world.fault.kind == "timeout")
    if world.resources and not (may_be_open or world.over.is_set()):
        world.misuses.append("the run returned before a resource was left")
    world.over.set()


def in_anyio_scope(node, value, world):
    """Such a scope cancels its task again at every await."""

    async def main():
        loop = asyncio.get_running_loop()
        try:
            with anyio.CancelScope() as scope:
                world.cancel = lambda: loop.call_soon_threadsafe(scope.cancel)
                return await node.run_async(value)
            raise asyncio.CancelledError
        finally:
            await outlive(world)

    return asyncio.run(main())


def traced(node, value, world):
    world.trace = node.trace(value)
    if isinstance(world.trace.result, Failure):
        raise world.trace.result.error
    return world.trace.result.value


# The second plain run meets the classes that the first has learnt.
WAYS = [
    (fast_paths_off, [sync, awaited, traced]),
    (as_shipped, [sync, sync, awaited, traced, in_anyio_scope]),
    (generated_at_once, [sync, awaited]),
]


def observe(way, node, value, world, folder):
    """Run, see that nothing is left behind, and give the result, the error and the files."""
    loop, _ = shared_loop.get()
    descriptors = open_descriptors()
    result = error = None
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = way(node, value, world)
        except (Exception, Halt, KeyboardInterrupt, asyncio.CancelledError) as raised:
            error = raised
        end_run(world)
        eventually(lambda: not (busy_threads() or asyncio.all_tasks(loop)))
    files = {}
    for path in folder.iterdir():
        files[path.name] = tuple(map(int, path.read_text().split()))
        path.unlink()
    assert [name for name in files if name.endswith(".tmp")] == []
    assert open_descriptors() <= descriptors
    assert [fate for fate in world.fates if len(fate) != 1] == []
    assert (warnings_given := [str(each.message) for each in warned]) == [], warnings_given
    assert (world.resources, world.misuses) == ([], []), world.misuses
    assert [part.name for part in world.open_sources if part["closed"]] == []
    return result, error, files


def open_descriptors():
    """Without those of the spare loops, which are kept to be used again."""
    return len(os.listdir("/proc/self/fd")) - 3 * len(spare_loops.spares)


def kind_of(error):
    if isinstance(error, Halt | KeyboardInterrupt | asyncio.CancelledError):
        return "halted"
    return type(error).__name__, error.args if isinstance(error, Boom | NameError) else None


def compare(model, world, result, error, files):
    kind = world.fault and world.fault.kind
    assert kind == "halt" or kind_of(error) != "halted"
    assert kind == "timeout" or not isinstance(error, StepTimeout)
    assert not isinstance(error, AssertionError | AttributeError | RuntimeError), repr(error)
    if model.undecided:
        return
    assert (result, kind_of(error)) == (model.result, kind_of(model.error)), (result, error)
    if isinstance(error, Boom) and error.args[0].startswith(("call", "save")):
        assert f"raised in step {error.args[0]!r}" in notes(error)

    def certain(events, loose):
        return Counter(event for event in events if event[0] not in loose)

    ours, theirs = (certain(each.calls, model.loose_calls) for each in (world, model))
    assert ours == theirs, f"calls: too many {ours - theirs}, missing {theirs - ours}"

    on_disk = {name for name, _ in model.published} & world.file_sinks
    latest = {name: content for name, content in model.published if name in on_disk}
    expected = [*(each for each in model.published if each[0] not in on_disk), *latest.items()]
    ours = certain([*world.published, *files.items()], model.loose_outputs)
    theirs = certain(expected, model.loose_outputs)
    assert ours == theirs, f"published: too many {ours - theirs}, missing {theirs - ours}"

    if hasattr(world, "trace") and not model.retried:
        counts = Counter()
        for step in world.trace.steps:
            counts[step.name] += step.rejected + step.filtered
        # A call that has timed out still returns, and may be counted.
        loose = model.loose_calls | {kind == "timeout" and world.fault.name}
        assert certain((+counts).items(), loose) == certain(model.counts.items(), loose)
