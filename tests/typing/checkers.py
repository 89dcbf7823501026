"""Runs a type checker over a folder, on this checkout's source, and gives its complaints."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SOURCE = str(ROOT / "src")


class Complaint(NamedTuple):
    file: str
    line: int
    code: str
    message: str


def _output(folder, *command):
    done = subprocess.run(
        [sys.executable, "-m", *map(str, command)],
        cwd=folder,
        env=os.environ | {"MYPYPATH": SOURCE},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    assert done.stdout, done.stderr
    return done.stdout


def mypy(folder):
    options = ["--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache"]
    for line in _output(folder, "mypy", *options, "--output", "json", ".").splitlines():
        if (found := json.loads(line))["severity"] == "error":
            yield Complaint(found["file"], found["line"], found["code"], found["message"])


def pyright(folder):
    settings = json.loads((HERE / "pyrightconfig.json").read_text()) | {"extraPaths": [SOURCE]}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    output = _output(folder, "basedpyright", "--pythonpath", sys.executable, "--outputjson")
    for found in json.loads(output)["generalDiagnostics"]:
        line = found["range"]["start"]["line"] + 1
        yield Complaint(found["file"], line, found.get("rule", ""), found["message"])


def pyrefly(folder):
    (folder / "pyrefly.toml").touch()
    options = ["--python-interpreter-path", sys.executable, "--search-path", SOURCE]
    output = _output(folder, "pyrefly", "check", *options, "--output-format", "json")
    for found in json.loads(output)["errors"]:
        yield Complaint(found["path"], found["line"], found["name"], found["description"])


def ty(folder):
    options = ["--python", sys.executable, "--extra-search-path", SOURCE, "."]
    for found in json.loads(_output(folder, "ty", "check", *options, "--output-format", "gitlab")):
        place = found["location"]
        line = place["positions"]["begin"]["line"]
        yield Complaint(place["path"], line, found["check_name"], found["description"])


CHECKERS = {"mypy": mypy, "pyright": pyright, "pyrefly": pyrefly, "ty": ty}
