"""Pipelines as people write them, each beside the same written by hand."""

import asyncio
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import NamedTuple

import toolz

from headrace import Node, Validated, combine, each, graph, parallel, spread, validate, when
from tests.benchmarks.bench_core import calls, inc, inc_later, retry_by_hand, runs
from tests.benchmarks.harness import Figure, best

ROWS = list(range(20_000))


def add(a, b):
    return a + b


def dec(n):
    return n - 1


def is_odd(n):
    return n % 2


def note(n):
    pass


def fails(n):
    raise ValueError


def mixed_by_hand(n):
    n = inc(inc(n))
    n = add(inc(n), inc(n))
    note(n)
    n = inc(n) if is_odd(n) else dec(n)
    return inc(inc(n))


def mixed():
    start = (Node(inc) >> inc).named("start")
    middle = ((Node(inc) & inc) >> spread(add)).tap(note)
    return start >> middle >> when(is_odd, inc).otherwise(dec) >> inc >> inc


def mixed_in_toolz():
    return toolz.compose_left(
        toolz.compose_left(inc, inc),
        toolz.juxt(inc, inc),
        lambda pair: add(*pair),
        partial(toolz.do, note),
        lambda n: inc(n) if is_odd(n) else dec(n),
        inc,
        inc,
    )


@graph
def diamonds(given):
    top = given >> inc
    waist = combine(top >> inc, top >> inc) >> spread(add)
    return combine(waist >> inc, waist >> inc) >> spread(add)


def diamonds_by_hand(n):
    top = inc(n)
    waist = add(inc(top), inc(top))
    return add(inc(waist), inc(waist))


def guarded_by_hand(step):
    def guarded(n):
        try:
            return inc(step(inc(n)))
        except ValueError:
            return inc(n)

    return guarded


class Sale(NamedTuple):
    item: str
    count: int


def parse(row):
    return Sale(row["item"].strip(), int(row["count"]))


def check(sale):
    return Validated.valid(sale) if sale.count >= 0 else Validated.invalid("a negative count")


def total(sale):
    return sale.count * 3


def validated_by_hand(rows):
    totals = []
    for row in rows:
        if (sale := parse(row)).count < 0:
            raise ValueError("a negative count")
        totals.append(total(sale))
    return totals


def compared(work, by_hand, node, target="", value=1, count=20_000):
    assert node.run(value) == node.run(value) == by_hand(value)
    hand, ours = best(calls(by_hand, count, value), runs(node, count, value), rounds=15)
    each_one = ours / count / (len(value) if isinstance(value, list) else 1)
    return Figure(f"{work} / by hand", ours / hand, target, f"{each_one * 1e9:,.0f} ns")


def compared_async(work, by_hand, node, count=2000):
    async def theirs():
        for _ in repeat(None, count):
            await by_hand(1)

    async def piped():
        for _ in repeat(None, count):
            await node.run_async(1)

    with asyncio.Runner() as runner:
        assert runner.run(node.run_async(1)) == runner.run(by_hand(1))
        hand, ours = best(lambda: runner.run(theirs()), lambda: runner.run(piped()), rounds=15)
    return Figure(f"{work} / by hand", ours / hand, "", f"{ours / count * 1e9:,.0f} ns")


async def gathered(n):
    return tuple(await asyncio.gather(inc_later(n), inc_later(n), inc_later(n)))


async def pausing(n):
    await asyncio.sleep(0)
    return n + 1


async def gathered_pausing(n):
    return tuple(await asyncio.gather(pausing(n), pausing(n), pausing(n)))


def alternating(step):
    async def by_hand(n):
        return inc(await step(inc(await step(inc(await step(inc(await step(inc(n)))))))))

    return by_hand, (
        Node(inc) >> step >> inc >> step >> inc >> step >> inc >> step >> inc
    ).on_loop()


def measure() -> Iterator[Figure]:
    node, theirs = mixed(), mixed_in_toolz()
    yield compared("ten steps with &, tap, when and a named part", mixed_by_hand, node)
    assert theirs(1) == node.run(1)
    pure, ours = best(calls(theirs, 20_000), runs(node, 20_000), rounds=15)
    yield Figure("the same / toolz", ours / pure, "<= 0.5")

    pair = combine(inc, inc) >> spread(add)
    yield compared("combine and spread", lambda n: add(inc(n), inc(n)), pair)
    yield compared(
        "zip of three", lambda n: (inc(n), inc(n), inc(n)), (Node(inc) & inc & inc).zip()
    )
    yield compared("a graph of two diamonds", diamonds_by_hand, diamonds)
    # An attempt that may be repeated needs a region, and a failure is noted, logged and handled.
    for step, outcome, count in (inc, "succeed", 20_000), (fails, "fail", 500):
        steps, by_hand = Node(inc) >> step >> inc, guarded_by_hand(step)
        recovered = steps.on_failure(lambda error: 2)
        yield compared(f"on_failure of 3 steps that {outcome}", by_hand, recovered, "", 1, count)
        yield compared(
            f"or_else of 3 steps that {outcome}", by_hand, steps.or_else(inc), "", 1, count
        )
    yield compared("or_else of the ten steps", mixed_by_hand, node.or_else(inc), "")

    def over_rows(work, by_hand, step, target, rows=ROWS):
        return compared(work, by_hand, step >> list, target, rows, count=1)

    both = each(Node(inc) >> inc)
    yield over_rows("each(a >> b)", lambda rows: [inc(inc(n)) for n in rows], both, "<= 2")
    yield over_rows(
        "each(step.with_retry())",
        lambda rows: [retry_by_hand(n) for n in rows],
        each(Node(inc).with_retry()),
        "<= 5",
    )
    yield over_rows(
        "each of the ten steps", lambda rows: [*map(mixed_by_hand, rows)], each(node), ""
    )
    sales = [{"item": " tea ", "count": str(n)} for n in ROWS]
    checked = each(parse) >> validate(check) >> each(total)
    yield over_rows("parse, validate and total each row", validated_by_hand, checked, "", sales)

    yield compared_async(
        "parallel of 3 async steps", gathered, parallel(*[inc_later] * 3), count=300
    )
    yield compared_async(
        "the same, if each pauses", gathered_pausing, parallel(*[pausing] * 3), count=300
    )
    yield compared_async("9 async and on_loop steps", *alternating(inc_later))
    yield compared_async("the same, if each async one pauses", *alternating(pausing), 200)

    yield compared("the ten steps in a commit scope", mixed_by_hand, node.atomic(), count=2000)

    hand, ours = best(calls(mixed_by_hand, 200), calls(lambda n: mixed().run(n), 200), rounds=15)
    yield Figure(
        "building the ten steps and running them once / by hand",
        ours / hand,
        "",
        f"{ours * 5e3:.0f} us",
    )
