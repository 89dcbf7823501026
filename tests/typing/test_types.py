"""Types are behaviour: both checkers must accept, and refuse, exactly what the cases say."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASES = sorted(map(str, HERE.glob("*_cases.py")))


@pytest.mark.parametrize(
    "command",
    [
        ["mypy", "--strict", *CASES],
        ["basedpyright", "--project", str(HERE), "--pythonpath", sys.executable, *CASES],
    ],
    ids=["mypy", "pyright"],
)
def test_the_checker_agrees(command):
    assert CASES
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=HERE.parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
