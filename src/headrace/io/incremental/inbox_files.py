"""What was in each file of an inbox, so that one with a known name and new rows is noticed."""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import file_digest
from typing import TypeAlias

from headrace.io.errors import StoreError
from headrace.io.incremental.digests import digest
from headrace.io.locations.s3 import S3Object

# By the digest of an item: that of its absolute path, its size and time, and that of its content.
Files: TypeAlias = dict[str, list[str]]


class Inbox:
    def __init__(self, old: Files) -> None:
        self.files, self._old = dict(old), old
        self._by_path = {known[0]: known for known in old.values()}
        self._tags: dict[tuple[str, str], dict[str, str]] = {}

    def has_had(self, item: object, item_digest: str) -> bool:
        """Whether it is a file that was loaded, however it was spelled. Refuses a changed one."""
        name = os.fspath(item) if isinstance(item, os.PathLike) else item
        if not isinstance(name, str):
            return False
        is_remote = name.startswith("s3://")
        path = name if is_remote else os.path.abspath(name)
        known = self._old.get(item_digest) or self._by_path.get(digest(path))
        if not (found := self._in_s3(path) if is_remote else _on_disk(path, known)):
            return False
        if known and known[2] != found[1]:
            raise StoreError(
                f"{name} has changed since read_new loaded it, so skipping it could lose rows and "
                "loading it could double them. Give it a new name to load it whole, or move it "
                "away. To load every version of a file, have the node give (path, size, modified)."
            )
        self.files[item_digest] = [digest(path), *found]
        return bool(known)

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


def _on_disk(path: str, known: list[str] | None) -> list[str] | None:
    """A file is read only if it is new or has been touched. One that cannot be is left to fail."""
    with suppress(OSError):
        if os.path.isfile(path):
            status = os.stat(path)
            stamp = f"{status.st_size} {status.st_mtime_ns}"
            if known and known[1] == stamp:
                return known[1:]
            with open(path, "rb") as file:
                return [stamp, file_digest(file, "sha256").hexdigest()[:32]]
    return None
