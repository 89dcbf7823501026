import sys

import pytest

import headrace
from headrace.extend import require
from tests.support import output_of


def test_importing_is_light_and_starts_nothing():
    code = """
        import sys
        before = set(sys.modules)
        import headrace
        print(*set(sys.modules) - before)
        (headrace.each(abs) >> headrace.fork(sum, max)).run([1])
        print(*set(sys.modules) - before)
    """
    imported, used = (set(line.split()) for line in output_of(code).splitlines())
    assert not imported & {"threading", "socket", "headrace._core.handlers"}
    assert not used & {"asyncio", "logging", "inspect", "headrace.io"}
    assert {name.partition(".")[0] for name in used} <= {"headrace", *sys.stdlib_module_names}


CORE_PROGRAM = """
    import asyncio, sys
    from headrace import Extract, Load, Node, Reader, Transform, Validated, Writer
    from headrace import combine, ensure, graph, parallel, spread, when

    async def later(n):
        return n

    @graph
    def diamond(given):
        top = given >> later
        return combine(top >> abs, top >> abs) >> spread(max)

    plain = when(bool, abs).otherwise(Transform(int).with_retry()).or_else(abs).on_failure(str)
    whole = plain >> parallel(diamond, Node(later).with_timeout(60)) >> sum >> (Node(abs) & abs)
    whole = Extract(1) >> whole.tap(len) >> ensure(Validated.valid) >> Load(min)
    for _ in range(3):
        assert Reader(lambda n: plain).provide(0).run(-1) == 1
        assert whole.run() == asyncio.run(whole.run_async()) == 2
        assert Node(int).with_retry(initial_delay=0).safe_run("x").error and repr(whole)
    print(*(name for name in sys.modules if name.startswith("headrace.")))
"""


def test_a_program_that_uses_only_the_core_loads_no_layer():
    loaded = output_of(CORE_PROGRAM).split()
    assert {name.split(".")[1] for name in loaded} == {"_core", "_values"}


@pytest.mark.parametrize("name", headrace.__all__)
def test_every_public_name_is_listed(name):
    assert name in dir(headrace)
    assert hasattr(headrace, name)


@pytest.mark.parametrize("name", ["Observer", "Step", "Trace", "stage", "fork", "JournalError"])
def test_late_names_load_in_any_order(name):
    assert output_of(f"from headrace import {name}; print({name}.__name__)") == f"{name}\n"


def test_a_missing_extra_is_named_in_one_line():
    with pytest.raises(ImportError, match=r"^absent\.part is missing: .* headrace\[s3\]$"):
        require("absent.part", "s3")
