"""Runs the examples in the README and the manual.

A page's `python` blocks run in order, as one module. A `text` block straight after one is its
output, in which `...` matches anything. `pycon` blocks are doctests. `py` blocks are not run.
"""

import doctest
import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name)
def test_examples_give_the_output_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        kind, code, shown = block.groups()
        line = text.count("\n", 0, block.start()) + 1
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
            test.globs = vars(module)
            result = doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False)
            assert not result.failed, capsys.readouterr().out
            continue
        exec(compile("\n" * line + code, str(page), "exec"), vars(module))
        printed = capsys.readouterr().out
        if shown is not None:
            assert doctest.OutputChecker().check_output(shown, printed, FLAGS), f"{line}: {printed}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`]*`", "", page.read_text("utf-8"), flags=re.M | re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
