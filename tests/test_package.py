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
    assert not imported & {"threading", "socket", "headrace._engine"}
    assert not used & {"asyncio", "logging", "inspect", "headrace.io"}
    assert {name.partition(".")[0] for name in used} <= {"headrace", *sys.stdlib_module_names}


@pytest.mark.parametrize("name", headrace.__all__)
def test_every_public_name_is_listed(name):
    assert name in dir(headrace)
    assert hasattr(headrace, name)


@pytest.mark.parametrize("name", ["Observer", "Step", "Trace", "stage"])
def test_late_names_load_in_any_order(name):
    assert output_of(f"from headrace import {name}; print({name}.__name__)") == f"{name}\n"


def test_a_missing_extra_is_named_in_one_line():
    with pytest.raises(ImportError, match=r"^absent\.part is missing: .* headrace\[s3\]$"):
        require("absent.part", "s3")
