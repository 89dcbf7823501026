"""Files in any other store that fsspec knows, such as an SFTP server."""

from __future__ import annotations

import posixpath
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from headrace.extend import check_cancelled, require
from headrace.io.errors import StoreError, is_transient, translated
from headrace.io.locations.base import Content, CopiedDraft, Draft, Location, claim, download, fits

# A password may hold any mark, so it is taken to run to the last @.
_SECRETS = re.compile(r"(?<=://)([^/@:]*:(?!\d+/).*|[^/]*)@|\?[^/]*=.*")


class StoreFile(Location):
    def __init__(self, url: str) -> None:
        self._url, self._scheme = url, url.partition("://")[0]
        fsspec = require("fsspec", "fsspec")
        if self._scheme not in fsspec.available_protocols():
            raise ValueError(f"{self._scheme}:// is no store that headrace or fsspec knows")
        try:
            self._store = fsspec.get_filesystem_class(self._scheme)
        except ImportError as error:  # It names what to install.
            raise ModuleNotFoundError(f"for {self._scheme}://: {error}") from None
        self.is_sftp = self._scheme in ("sftp", "ssh")

    def __str__(self) -> str:
        return _SECRETS.sub("", self._url)

    @property
    def identity(self) -> str:
        return self._url

    @contextmanager
    def reached(self, url: str | None = None) -> Iterator[tuple[Any, str]]:
        """The store, and our path or that of `url` in it."""
        import fsspec

        options = {}
        if self.is_sftp and "host_key_policy" not in fsspec.config.conf.get("sftp", {}):
            from headrace.io.locations.known_hosts import KnownHosts

            options["host_key_policy"] = KnownHosts
        with translated(self._translate):
            store, path = fsspec.core.url_to_fs(url := url or self._url, **options)
            if re.search(r"[?#]", path) is None and re.search(r"[?#][^/=@]*$", url):
                raise StoreError(f"{self}: fsspec cannot reach a name with ? or # in this store")
            store.invalidate_cache()
            yield store, path

    @contextmanager
    def open(self) -> Iterator[Content]:
        position = 0

        def read(count: int) -> bytes:
            nonlocal position
            if file.tell() != position:  # The readers of a file in memory:// share one position.
                file.seek(position)
            data: bytes = file.read(count)
            position += len(data)
            if size and not data and position < size:
                raise StoreError(f"{self}: the download was cut short", transient=True)
            return data

        with self.reached() as (store, path):
            size, file = store.size(path), store.open(path, "rb")
        with file:
            yield Content(download(read, self._translate), size)

    def exists(self) -> bool:
        with suppress(FileNotFoundError), self.reached() as (store, path):
            return bool(store.info(path)["type"] != "directory")  # Its `exists` hides any error.
        return False

    def version(self) -> str:
        with self.reached() as (store, path):
            with suppress(NotImplementedError):
                return f"{store.size(path)} {store.modified(path)}"
            return str(store.ukey(path))

    def matches(self) -> Iterator[str]:
        folder, pattern = self._folder_and_pattern()
        with self.reached(folder) as (store, path):
            depth = None if "**" in pattern else len(pattern)
            for found in (
                store.find(path, maxdepth=depth, on_error="raise") if self.has_its_folder() else ()
            ):
                name = found.removeprefix(path).lstrip("/")
                if fits(name.split("/"), pattern):
                    yield folder + name

    def has_its_folder(self) -> bool:
        with (
            suppress(FileNotFoundError),
            self.reached(self._folder_and_pattern()[0]) as (store, path),
        ):
            return bool(store.info(path))
        return False

    def _folder_and_pattern(self) -> tuple[str, list[str]]:
        start = re.match(r"(.*@)?[^*?[]*/", self._url)
        folder = start[0] if start else self._url
        return folder, self._url[len(folder) :].split("/")

    def draft(self) -> Draft:
        return _Upload(self)

    def _translate(self, error: Exception) -> Exception | None:
        """Keep the kind of error, and drop its message, which may quote the URL."""
        kind = type(error).__name__
        if isinstance(error, StoreError):
            return None
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(f"{self}: there is no such file")
        self._store.clear_instance_cache()  # so that another attempt connects afresh
        if isinstance(error, PermissionError) or "Authentication" in kind:
            return PermissionError(f"{self}: access was refused; check the credentials")
        is_cut_off = kind in ("EOFError", "SSHException", "NoValidConnectionsError")
        transient = is_cut_off or is_transient(error)
        return StoreError(f"{self}: the request failed ({kind})", transient=transient)


class _Upload(CopiedDraft):
    """A finished local file, which is sent under a hidden name and then moved."""

    def __init__(self, target: StoreFile) -> None:
        with target.reached() as (_, path):  # Now, so that a wrong URL shows before any row.
            self._hidden = posixpath.join(posixpath.dirname(path), f".{secrets.token_hex(8)}.tmp")
        self._target = target
        super().__init__()

    def finish(self) -> None:
        super().finish()
        with self.file, self._target.reached() as (store, path):
            store.makedirs(posixpath.dirname(path), exist_ok=True)
            with store.open(self._hidden, "wb") as copy:
                if self._target.is_sftp:
                    with suppress(FileNotFoundError):  # It must be no easier to read than the old.
                        copy.chmod(store.ftp.stat(path).st_mode & 0o777)
                while block := self.file.read(2**20):
                    check_cancelled()
                    copy.write(block)

    def prepare(self, shared: dict[Any, Any]) -> None:
        claim(shared, str(self._target))

    def publish(self) -> None:
        with self._target.reached() as (store, path):
            store.mv(self._hidden, path)

    def discard(self) -> None:
        super().discard()
        with suppress(OSError), self._target.reached() as (store, _):
            store.rm_file(self._hidden)
