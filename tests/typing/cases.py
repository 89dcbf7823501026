"""Reads what a file of cases expects, and compares a checker's complaints with that.

Every statement must be accepted, unless it ends in `# type: ignore[code]`. Then it must be
refused, by mypy with that code. Comments on the lines above a statement add to this:

    # gap in pyrefly, ty: <heading>   These checkers get it wrong, as known_gaps.md explains there.
    # mypy names: <type> and <type>   mypy's complaint holds both, and no `Never`.
"""

import ast
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

REFUSAL = re.compile(r"  # type: ignore(?:\[(.*?)\])?")
GAP = re.compile(r"# gap in ([a-z, ]+)(?:: (.+))?")
NAMES = re.compile(r"# mypy names: (.+) and (.+)")
# The checker has lost a type, which it would say of a line that fits, too.
LOST_TYPE = re.compile(r"reportUnknown|implicit-any")


@dataclass
class Case:
    is_miswired: bool = False
    codes: set[str] = field(default_factory=set)
    gaps: dict[str, str] = field(default_factory=dict)
    names: tuple[str, ...] = ()


class CaseFile:
    def __init__(self, name, text):
        self.name = name
        self.unmarked = REFUSAL.sub("", text)
        self._lines = text.splitlines()
        self._starts = {}
        for node in ast.walk(ast.parse(text)):  # Inner statements come later, and so win.
            if isinstance(node, ast.stmt):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                self._starts |= dict.fromkeys(range(first, node.end_lineno + 1), first)
        self.cases = defaultdict(Case)
        above = Case()
        for number, line in enumerate(map(str.strip, self._lines), 1):
            if gap := GAP.fullmatch(line):
                above.gaps |= dict.fromkeys(gap[1].split(", "), gap[2])
            elif names := NAMES.fullmatch(line):
                above.names = names.groups()
            elif self._starts.get(number) == number:
                self.cases[number], above = above, Case()
            if refusal := REFUSAL.search(line):
                case = self.cases[self._starts[number]]
                case.is_miswired = True
                case.codes.update(re.findall(r"[\w-]+", refusal[1] or ""))

    def disagreements(self, checker, complaints):
        by_start = defaultdict(list)
        for complaint in complaints:
            by_start[self._starts.get(complaint.line, complaint.line)].append(complaint)
        for start in sorted({*self.cases, *by_start}):
            if problem := _problem(self.cases[start], checker, by_start[start]):
                said = "".join(f"\n    [{each.code}] {each.message}" for each in by_start[start])
                yield f"{self.name}:{start}: {problem}: {self._lines[start - 1].strip()}{said}"


def _problem(case, checker, complaints):
    if case.is_miswired:
        is_wrong = all(LOST_TYPE.match(each.code) for each in complaints)
    else:
        is_wrong = bool(complaints)
    if checker in case.gaps:
        return None if is_wrong else "this gap has closed"
    if is_wrong:
        return "missed miswiring" if case.is_miswired else "false error"
    if checker == "mypy":
        if case.codes and case.codes != {each.code for each in complaints}:
            return "refused with another code"
        said = " ".join(each.message for each in complaints)
        if case.names and ("Never" in said or not all(name in said for name in case.names)):
            return "unhelpful message"
    return None


def disagreements(checker, run, files, folder):
    """Each place where `run`, on copies of the files without their marks, differs from them."""
    for file in files:
        (folder / file.name).write_text(file.unmarked, "utf-8")
    complaints = defaultdict(list)
    for complaint in run(folder):
        complaints[Path(complaint.file).name].append(complaint)
    for file in files:
        yield from file.disagreements(checker, complaints.pop(file.name, ()))
    for elsewhere in complaints.values():
        yield from map(str, elsewhere)
