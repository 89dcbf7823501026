"""Files on this machine."""

import errno
import glob
import io
import os
import re
import shutil
import stat
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from headrace.io.locations.base import Content, CopiedDraft, Draft, Location, claim
from headrace.io.locations.change_detection import SteadyFile
from headrace.io.locations.drafts import new_draft


class LocalFile(Location):
    def __init__(self, path: str) -> None:
        self._given = path

    @classmethod
    def at_url(cls, url: str) -> "LocalFile":
        from urllib.request import url2pathname

        host, _, path = url.partition("://")[2].partition("/")
        if host.lower() not in ("", "localhost"):
            raise ValueError("expected file:///folder/name, with three slashes")
        return cls(url2pathname("/" + path.replace("?", "%3F").replace("#", "%23")))

    def __str__(self) -> str:
        return self._given

    @property
    def path(self) -> str:
        return os.path.expanduser(self._given)

    @property
    def identity(self) -> str:
        return os.path.realpath(self.path)

    @contextmanager
    def open(self) -> Iterator[Content]:
        with io.BufferedReader(SteadyFile(self.path)) as file:
            yield Content(file, os.fstat(file.fileno()).st_size if file.seekable() else None)

    def exists(self) -> bool:
        try:
            return not stat.S_ISDIR(os.stat(self.path).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return False

    @property
    def is_device(self) -> bool:
        path = self.path
        return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))

    def draft(self) -> Draft:
        path = self.path
        if os.path.isdir(path) or path.endswith(("/", os.sep)):
            raise IsADirectoryError(errno.EISDIR, "Expected a file, but this is a folder", path)
        if self.is_device:
            return _DeviceDraft(path)
        return _FileDraft(Path(os.path.realpath(path)))

    def matches(self) -> Iterable[str]:
        return filter(os.path.isfile, glob.iglob(self.path, recursive=True))

    def has_its_folder(self) -> bool:
        return os.path.isdir(os.path.dirname(re.split(r"[*?[]", self.path)[0]) or ".")


def _descriptor(path: str) -> int | None:
    """The open file of this process that `path` names, as /dev/stdout and /dev/fd/1 do."""
    for _ in range(10):
        path = os.path.abspath(path)
        if found := re.fullmatch(rf"/(?:dev|proc/self|proc/{os.getpid()})/fd/(\d+)", path):
            return int(found[1])
        if not os.path.islink(path):
            break
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return None


def _copy_access(old: Path, new: Path) -> None:
    """Let those read `new` who could read `old`, or else fewer of them."""
    try:
        was = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(was.st_mode)
    # Anyone may keep a group that they are in; only root may keep another owner.
    with suppress(OSError, AttributeError):
        os.chown(new, -1, was.st_gid)
        os.chown(new, was.st_uid, -1)
    is_copied = _copy_attributes(old, new)
    if not is_copied or new.stat().st_gid != was.st_gid:
        # The group's bits now speak of other people, so give them only what everyone had.
        shared = mode & mode >> 3 & 0o7 if is_copied else 0
        mode = mode & 0o700 | shared << 3 | shared
    new.chmod(mode)


def _copy_attributes(old: Path, new: Path) -> bool:
    """Copy the extended attributes, and tell whether the access control list is the same."""
    try:
        names, inherited = os.listxattr(old), os.listxattr(new)
    except (AttributeError, OSError):  # Neither this system nor this disk has any.
        return True
    is_same = True
    for name in {*names, *(name for name in inherited if "acl" in name)} - {"security.capability"}:
        try:
            if name in names:
                os.setxattr(new, name, os.getxattr(old, name))
            else:
                os.removexattr(new, name)
        except OSError:
            is_same &= "acl" not in name
    return is_same


class _FileDraft(Draft):
    """A hidden file beside the target, which takes its place in one rename."""

    is_in_place = True

    def __init__(self, target: Path) -> None:
        self._target = target
        # Missing folders are made only on publishing, so that a failed run leaves nothing.
        folder = next(parent for parent in target.parents if parent.exists())
        self._path = new_draft(folder, target)
        mode = 0o600 if target.exists() else 0o666
        self.file = open(  # noqa: SIM115
            self._path, "xb", opener=lambda path, flags: os.open(path, flags, mode)
        )

    def finish(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        _copy_access(self._target, self._path)

    def prepare(self, shared: dict[Any, Any]) -> None:
        target = str(self._target)
        self._path.stat()  # It may have been taken for abandoned, after a day.
        ignores_case = os.path.exists(self._path.with_name(self._path.name.swapcase()))
        claim(
            shared,
            target,
            unicodedata.normalize("NFC", target).casefold() if ignores_case else None,
        )
        # Windows replaces no file that another program has open, and refuses this too.
        with suppress(FileNotFoundError):
            os.rename(target, target)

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


class _DeviceDraft(CopiedDraft):
    """For a pipe or a device such as /dev/stdout, which a rename would destroy."""

    def __init__(self, target: str) -> None:
        super().__init__()
        self._target = target

    def publish(self) -> None:
        # Opened anew, a redirected stdout would have a position of its own, and be overwritten.
        own = _descriptor(self._target)
        if own in (1, 2):
            (sys.stdout if own == 1 else sys.stderr).flush()
        with (
            self.file,
            open(self._target if own is None else own, "wb", closefd=own is None) as device,
        ):
            shutil.copyfileobj(self.file, device)
