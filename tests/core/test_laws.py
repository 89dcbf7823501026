"""The monad laws, and agreement with a naive interpreter on random plans."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import Extract, Node, Reader, Validated, Writer, combine, parallel, when
from tests.support import run_async, run_sync, run_traced, same, same_later

numbers = st.integers(-5, 5)
words = st.lists(st.sampled_from("abc"), max_size=2)


def checked(k):
    return lambda n: Validated.valid(n + k) if (n + k) % 3 else Validated.invalid(n, k)


MONADS = {
    "Validated": (Validated.valid, numbers.map(checked), same),
    "Writer": (
        lambda n: Writer([], n),
        st.builds(lambda log, k: lambda n: Writer([*log, n], n * k), words, numbers),
        Writer.run,
    ),
    "Reader": (
        lambda n: Reader(lambda _: n),
        numbers.map(lambda k: lambda n: Reader(lambda config: n * k + config)),
        lambda reader: reader.provide(7),
    ),
    "Node": (
        Extract,
        numbers.map(lambda k: lambda n: Node(lambda given: n * k + given)),
        lambda node: node.run(7),
    ),
}


@pytest.mark.parametrize(("unit", "arrows", "look"), MONADS.values(), ids=MONADS)
@given(data=st.data(), n=numbers)
def test_monad_laws(unit, arrows, look, data, n):
    f, g, h = (data.draw(arrows) for _ in range(3))
    m = h(n)
    assert look(unit(n).flat_map(f)) == look(f(n))
    assert look(m.flat_map(unit)) == look(m)
    assert look(m.flat_map(f).flat_map(g)) == look(m.flat_map(lambda x: f(x).flat_map(g)))
    assert look(m.map(abs)) == look(m.flat_map(lambda x: unit(abs(x))))


def number(value):
    return sum(map(number, value)) if isinstance(value, tuple) else value


def leaf(kind, k):
    def step(value):
        if kind == "fail" and number(value) % 3 == 0:
            raise (KeyError if k % 2 else OSError)(k)
        return number(value) * 2 + k

    return step


trees = st.recursive(
    st.tuples(st.sampled_from(["plain", "fail", "fail", "async", "hidden", "constant"]), numbers),
    lambda inner: st.one_of(
        st.tuples(
            st.sampled_from([">>", ">>", "pair", "flat", "then", "tap", "when", "bind"]),
            inner,
            inner,
        ),
        st.tuples(st.sampled_from(["retry", "recover", "timeout", "named", "atomic"]), inner),
    ),
    max_leaves=10,
)


def naive(tree, x):
    match tree:
        case ("constant", k):
            return k
        case (kind, int(k)):
            return leaf(kind, k)(x)
        case (">>", a, b):
            return naive(b, naive(a, x))
        case ("pair" | "flat", a, b):
            return naive(a, x), naive(b, x)
        case ("then", a, b):
            return (naive(a, x), naive(b, x))[1]
        case ("tap", a, b):
            return (result := naive(a, x), naive(b, result))[0]
        case ("when", a, b):
            return naive(a if number(x) % 2 else b, x)
        case ("bind", a, b):
            return naive(b, x) if number(naive(a, x)) % 2 else 0
        case ("recover", a):
            try:
                return naive(a, x)
            except Exception as error:
                return error.args[0]
    return naive(tree[1], x)


def build(tree, together):
    kind, *rest = tree
    if isinstance(k := rest[0], int):
        step = leaf(kind, k)

        async def later(value):
            return await same_later(step(value))

        if kind == "constant":
            return Extract(k)
        return Node({"async": later, "hidden": lambda value: later(value)}.get(kind, step))
    a, b = [*(build(part, together) for part in rest), None][:2]
    return {
        ">>": lambda: a >> b,
        "pair": lambda: a | b if together else a & b,
        "flat": lambda: (parallel if together else combine)(a, b),
        "then": lambda: a.then(b),
        "tap": lambda: a.tap(b),
        "when": lambda: when(lambda x: number(x) % 2, a).otherwise(b),
        "bind": lambda: a.flat_map(lambda result: b if number(result) % 2 else Extract(0)),
        "retry": lambda: a.with_retry(max_attempts=2, initial_delay=0),
        "recover": lambda: a.on_failure(lambda error: error.args[0]),
        "timeout": lambda: a.with_timeout(60),
        "named": lambda: a.named("name"),
        "atomic": lambda: a.atomic(),
    }[kind]()


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (KeyError, OSError) as error:
        return type(error), error.args


@settings(max_examples=250)
@given(trees, numbers, st.booleans())
def test_random_plans_agree_with_a_naive_interpreter(tree, x, together):
    node, expected = build(tree, together), outcome(naive, tree, x)
    for run in (run_sync, run_sync, run_async, run_traced):
        assert outcome(run, node, x) == expected


@given(trees, trees, trees, numbers)
def test_connecting_is_associative(a, b, c, x):
    a, b, c = (build(tree, False) for tree in (a, b, c))
    left, right = (a >> b) >> c, a >> (b >> c)
    assert outcome(left.run, x) == outcome(right.run, x)
    assert repr(left) == repr(right)
