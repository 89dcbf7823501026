"""Files on this machine."""

import errno
import glob
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from headrace.io.locations.base import Content, Draft, Location, claim

_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2}


class LocalFile(Location):
    def __init__(self, path: str) -> None:
        self._given = path

    def __str__(self) -> str:
        return self._given

    @property
    def _path(self) -> str:
        return os.path.expanduser(self._given)

    @contextmanager
    def open(self) -> Iterator[Content]:
        with open(self._path, "rb") as file:
            yield Content(file, os.fstat(file.fileno()).st_size if file.seekable() else None)

    def exists(self) -> bool:
        try:
            return not stat.S_ISDIR(os.stat(self._path).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return False

    @property
    def is_device(self) -> bool:
        path = self._path
        return path in _STANDARD or (os.path.exists(path) and not os.path.isfile(path))

    def draft(self) -> Draft:
        path = self._path
        if os.path.isdir(path) or path.endswith(("/", os.sep)):
            raise IsADirectoryError(errno.EISDIR, "Expected a file, but this is a folder", path)
        if self.is_device:
            return _DeviceDraft(path)
        return _FileDraft(Path(os.path.realpath(path)))

    def matches(self) -> Iterable[str]:
        return filter(os.path.isfile, glob.iglob(self._path, recursive=True))


class _FileDraft(Draft):
    """A hidden file beside the target, which takes its place in one rename."""

    is_in_place = True

    def __init__(self, target: Path) -> None:
        self._target = target
        # Missing folders are made only on publishing, so that a failed run leaves nothing.
        folder = next(parent for parent in target.parents if parent.exists())
        self._path = folder / f".{target.name[:40]}.{os.urandom(8).hex()}.tmp"
        try:
            self._old: os.stat_result | None = target.stat()
        except FileNotFoundError:
            self._old = None
        mode = 0o600 if self._old else 0o666
        self.file = open(  # noqa: SIM115
            self._path, "xb", opener=lambda path, flags: os.open(path, flags, mode)
        )

    def finish(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        if self._old:
            # Anyone may keep a group that they are in; only root may keep another owner.
            with suppress(OSError, AttributeError):
                os.chown(self._path, -1, self._old.st_gid)
                os.chown(self._path, self._old.st_uid, -1)
            self._path.chmod(stat.S_IMODE(self._old.st_mode))

    def prepare(self, shared: dict[Any, Any]) -> None:
        claim(shared, str(self._target))

    def publish(self) -> None:
        self._target.parent.mkdir(parents=True, exist_ok=True)
        os.replace(self._path, self._target)
        # The rename is durable once its folder is. Not every system can sync a folder.
        with suppress(OSError):
            folder = os.open(self._target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def discard(self) -> None:
        with suppress(OSError):  # closing flushes, which fails again on a full disk
            self.file.close()
        self._path.unlink(missing_ok=True)


class _DeviceDraft(Draft):
    """For a pipe or a device such as /dev/stdout, which a rename would destroy."""

    def __init__(self, target: str) -> None:
        self._target = target
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def finish(self) -> None:
        self.file.seek(0)

    def prepare(self, shared: dict[Any, Any]) -> None:
        pass

    def publish(self) -> None:
        # Opened anew, a redirected stdout would have a position of its own, and be overwritten.
        own = _STANDARD.get(self._target)
        if own:
            (sys.stdout if own == 1 else sys.stderr).flush()
        with self.file, open(own or self._target, "wb", closefd=not own) as device:
            shutil.copyfileobj(self.file, device)

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()
