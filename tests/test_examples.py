"""Each example script prints what its docstring says."""

import ast
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT

EXAMPLES = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("examples/tour/*.py")])


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_it_prints_what_it_says(path, tmp_path):
    _, promised = ast.get_docstring(ast.parse(path.read_text())).split("Prints:\n")
    done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.returncode) == ("", 0)
    assert done.stdout.strip() == textwrap.dedent(promised)
