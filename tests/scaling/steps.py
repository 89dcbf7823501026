"""Steps that another process can import."""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from headrace import each, stage
from headrace.io import read_csv, read_jsonl, write_csv


class TwoArguments(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class HoldsALock(Exception):
    def __init__(self):
        super().__init__("locked out")
        self.lock = threading.Lock()


def awkward(kind):
    if kind == "result":
        return threading.Lock()
    errors = {"arguments": TwoArguments(7, "no"), "frozen": Frozen(7), "lock": HoldsALock()}
    if kind in errors:
        raise errors[kind]
    return kind


def pid(value):
    return os.getpid()


def lazily(value):
    yield value


def append_line(path):
    def publish():
        with open(path, "a") as file:
            file.write("line\n")

    stage(publish=publish, discard=list, appends=True)


def convert(folder, location):
    """Copies one partition. The first worker to reach the fourth stops half-way, to be killed."""

    def shout(rows):
        for number, row in enumerate(rows):
            if number == 100 and location.endswith("3.csv") and not Path(folder, "victim").exists():
                Path(folder, "pid").write_text(str(os.getpid()))
                Path(folder, "pid").rename(Path(folder, "victim"))
                time.sleep(120)
            yield {"id": row["id"], "name": row["name"].upper()}

    target = location.replace("/in/", f"/{Path(folder).name}/")
    return (read_csv(location) >> shout >> write_csv(target)).run().rows


def fail_or_append(path):
    if path is None:
        raise OSError
    time.sleep(0.2)  # So that the failure beside it is known first.
    append_line(path)


def result_of(unloadable):
    return TwoArguments(7, "no") if unloadable else None


class Prefixed(Exception):
    def __init__(self, reason):
        super().__init__(f"refused: {reason}")


def refuse(reason):
    raise Prefixed(reason)


def read_numbers(file):
    return read_jsonl(file, rejects=list)


def count_numbers(file):
    return len((read_numbers(file) >> each(lambda row: row) >> list).run())


def append_when_told(folder):
    (folder / "started").touch()
    try:
        while not (folder / "go").exists():
            time.sleep(0.01)
        append_line(folder / "log")
    finally:
        (folder / "ended").touch()
