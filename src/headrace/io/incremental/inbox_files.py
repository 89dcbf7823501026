"""What was in each file of an inbox, so that a changed one and a renamed one are noticed."""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import file_digest
from typing import TypeAlias

from headrace.io.errors import StoreError
from headrace.io.incremental.digests import digest
from headrace.io.locations import locate
from headrace.io.locations.other_stores import StoreFile
from headrace.io.locations.s3 import S3Object

# Maps an item's digest to four texts: the digest of its absolute path, its size and time, the
# digest of its content, and the path. Version 1 did not keep the path.
Files: TypeAlias = dict[str, list[str]]


class Inbox:
    def __init__(self, old: Files, items: list[object]) -> None:
        """`items` is all that the source has given to this run."""
        self.files, self._old = dict(old), old
        self._by_path = {known[0]: known for known in old.values()}
        self._by_version: dict[tuple[str, ...], list[list[str]]] = {}
        for known in old.values():
            self._by_version.setdefault(tuple(known[1:3]), []).append(known)
        self._listed = {digest(path) for path in map(_path_of, items) if path}
        self._tags: dict[tuple[str, str], dict[str, str]] = {}

    def has_had(self, item: object) -> bool:
        """Whether it is a file that was loaded, under any name. Refuses a changed one."""
        if (path := _path_of(item)) is None:
            return False
        known = self._old.get(digest(item)) or self._by_path.get(digest(path))
        is_remote = "://" in path
        if not (found := self._in_store(str(item)) if is_remote else _on_disk(path, known)):
            return False
        if known and known[2] != found[1]:
            raise StoreError(
                f"{path if is_remote else item} has changed since read_new loaded it, so "
                "skipping it could lose rows and loading it could double them. Give it a new name "
                "to load it whole, or move it away. To load every version of a file, have the "
                "node give (path, size, modified)."
            )
        self.files[digest(item)] = entry = [digest(path), *found, path]
        return bool(known) or (not is_remote and self._was_renamed(entry))

    def _was_renamed(self, entry: list[str]) -> bool:
        """Whether loaded files had its content and time, and none of them is there any more."""
        if (alike := self._by_version.get(tuple(entry[1:3]))) is None:
            return False
        is_copy = any(old[0] in self._listed or any(map(os.path.exists, old[3:])) for old in alike)
        alike.append(entry)
        return not is_copy

    def _in_store(self, url: str) -> list[str] | None:
        if url.startswith("s3://"):
            return self._in_s3(url)
        with suppress(FileNotFoundError):
            return ["", StoreFile(url).version()]
        return None

    def _in_s3(self, url: str) -> list[str] | None:
        """A folder is listed once, which spares a request for each of its files."""
        bucket, _, key = url.removeprefix("s3://").partition("/")
        folder = key[: key.rfind("/") + 1]
        if (tags := self._tags.get((bucket, folder))) is None and key != folder:
            tags = self._tags[bucket, folder] = {}
            with suppress(PermissionError), S3Object(url).client() as client:
                pages = client.get_paginator("list_objects_v2")
                for page in pages.paginate(Bucket=bucket, Prefix=folder, Delimiter="/"):
                    tags.update((each["Key"], each["ETag"]) for each in page.get("Contents", ()))
        return ["", tags[key]] if tags and key in tags else None


def _path_of(item: object) -> str | None:
    name = os.fspath(item) if isinstance(item, os.PathLike) else item
    if not isinstance(name, str):
        return None
    with suppress(ValueError, ImportError):  # It may be any text.
        if "://" in name and isinstance(location := locate(name), S3Object | StoreFile):
            return str(location)
    return name if name.startswith("s3://") else os.path.abspath(name)


def _on_disk(path: str, known: list[str] | None) -> list[str] | None:
    """A file is read only if it is new or has been touched. One that cannot be is left to fail."""
    with suppress(OSError):
        if os.path.isfile(path):
            status = os.stat(path)
            stamp = f"{status.st_size} {status.st_mtime_ns}"
            if known and known[1] == stamp:
                return known[1:3]
            with open(path, "rb") as file:
                return [stamp, file_digest(file, "sha256").hexdigest()[:32]]
    return None
