"""The hidden files in which outputs are written, and the removal of those that a kill has left."""

import os
import re
import socket
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

_NAME = re.compile(r"\..*\.(?P<system>[0-9a-f]{8})-(?P<pid>\d+)\.[0-9a-f]{16}\.tmp", re.DOTALL)
_ABANDONED_AFTER = 24 * 3600  # seconds, for a draft whose process we cannot ask about
_PAUSE_PER_FILE = 0.001  # seconds, so that many outputs in one folder do not each list it

_next_sweep: dict[Path, float] = {}


def new_draft(folder: Path, target: Path) -> Path:
    """The path for a new draft, whose name says which process writes it."""
    _sweep(folder)
    return folder / f".{target.name[:40]}.{_system()}-{os.getpid()}.{os.urandom(8).hex()}.tmp"


@cache
def _system() -> str:
    """An id for this host and PID namespace, since containers may share a host's name."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(f'{socket.gethostname()} {namespace}'.encode()):08x}"


def _sweep(folder: Path) -> None:
    if time.monotonic() < _next_sweep.get(folder, 0):
        return
    with suppress(OSError):
        names = os.listdir(folder)
        if len(names) > 100:
            _next_sweep[folder] = time.monotonic() + len(names) * _PAUSE_PER_FILE
        for found in filter(None, map(_NAME.fullmatch, names)):
            with suppress(OSError):
                if _is_abandoned(folder / found[0], found["system"], found["pid"]):
                    os.unlink(folder / found[0])


def _is_abandoned(draft: Path, system: str, pid: str) -> bool:
    if system != _system() or os.name != "posix":  # On Windows, signal 0 is Ctrl-C.
        return time.time() - draft.stat().st_mtime > _ABANDONED_AFTER
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return False
