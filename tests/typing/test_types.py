"""Types are behaviour: each checker must accept, and refuse, exactly what the cases say."""

import re

import pytest

from tests.typing.cases import GAP, CaseFile, disagreements
from tests.typing.checkers import CHECKERS, HERE, ROOT, Complaint

KNOWN_GAPS = (HERE / "known_gaps.md").read_text("utf-8")
FILES = [CaseFile(path.name, path.read_text("utf-8")) for path in sorted(HERE.glob("*_cases.py"))]


def examples(name, text):
    return CaseFile(name, "".join(re.findall(r"^```py(?:thon)?\n(.*?)^```", text, re.M | re.S)))


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_checker_agrees(checker, tmp_path):
    assert FILES
    pages = ["docs/types.md"]
    if checker in ("mypy", "pyright"):
        pages += ["README.md", "docs/tutorial.md"]
    files = [*FILES, examples("gap_cases.py", KNOWN_GAPS)]
    for page in (ROOT / name for name in pages):
        files.append(examples(f"{page.stem.lower()}_cases.py", page.read_text("utf-8")))
    found = list(disagreements(checker, CHECKERS[checker], files, tmp_path))
    assert not found, "\n".join(found)


def test_each_gap_is_shown_without_headrace():
    assert "import headrace" not in KNOWN_GAPS
    assert "from headrace" not in KNOWN_GAPS
    shown = {
        (checker, section.partition("\n")[0])
        for section in KNOWN_GAPS.split("\n## ")[1:]
        for checkers, _ in GAP.findall(section)
        for checker in checkers.split(", ")
    }
    listed = {gap for file in FILES for case in file.cases.values() for gap in case.gaps.items()}
    assert listed <= shown
    assert {heading for _, heading in listed} == {heading for _, heading in shown}


@pytest.mark.parametrize(
    ("text", "code", "message", "problem"),
    [
        ("a >> b", "operator", "", "false error"),
        ("a >> b  # type: ignore[operator]", None, "", "missed miswiring"),
        ("a >> b  # type: ignore[operator]", "reportUnknownMemberType", "", "missed miswiring"),
        ("a >> b  # type: ignore[operator]", "arg-type", "", "refused with another code"),
        ("# gap in ty: x\na >> b", "operator", "", "false error"),
        ("# gap in mypy: x\na >> b", None, "", "this gap has closed"),
        ("# gap in mypy: x\na >> b  # type: ignore", "operator", "", "this gap has closed"),
        ("# mypy names: A and B\na >> b  # type: ignore", "operator", "A", "unhelpful message"),
        ("# mypy names: A and B\na  # type: ignore", "operator", "A B Never", "unhelpful message"),
    ],
)
def test_a_disagreement_is_reported(text, code, message, problem):
    complaints = [Complaint("a.py", text.count("\n") + 1, code, message)] if code else []
    [found] = CaseFile("a.py", text).disagreements("mypy", complaints)
    assert problem in found
