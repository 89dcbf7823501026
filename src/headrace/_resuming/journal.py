"""The file in which a resumable run keeps its results. docs/resuming.md gives the format."""

from __future__ import annotations

import json
import os
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from threading import RLock
from typing import Any

from headrace._core.runtime.pool import IS_FREE_THREADED
from headrace._values.errors import UsageError

APPLICATION_ID = 0x48524A4C  # "HRJL"
VERSION = 2
_ALONE = nullcontext()

_SCHEMA = f"""
    BEGIN;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    CREATE TABLE journal (
        salt BLOB NOT NULL, began REAL NOT NULL, appending INTEGER NOT NULL, finished REAL
    );
    CREATE TABLE checkpoints (name TEXT PRIMARY KEY, parts TEXT NOT NULL);
    CREATE TABLE results (
        id INTEGER PRIMARY KEY, checkpoint TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL,
        within INTEGER
    );
    CREATE TABLE failures (step TEXT NOT NULL, input BLOB);
    INSERT INTO journal VALUES (randomblob(16), 0, 0, NULL);
    COMMIT;
"""

#: For each part of a checkpoint's fingerprint, the digests under which its results hold.
Parts = dict[str, list[str]]
#: Among the parts of a checkpoint that was last compared as version 1 did it.
OF_VERSION_1 = "compared by version 1"


class JournalError(UsageError, RuntimeError):
    """A journal cannot be used as it is. If `accept=` can overrule that, `token` is what it takes.

    No retry, fallback or rejects sink answers for it.
    """

    __module__ = "headrace"
    token: str | None = None


class Journal:
    """Locked against other runs for as long as it is open. Any thread may use it.

    Once it is closed it finds and keeps nothing, since only abandoned work can still be asking.
    """

    def __init__(self, path: str, *, create: bool = True, is_trial: bool = False) -> None:
        """In a trial, every change is taken back when it is closed."""
        self._is_trial, create = is_trial, create and not is_trial
        self.name, self._path = path, os.path.realpath(path)
        self._lock = RLock()
        self._first: dict[bytes, int] = {}  # By key, the id of the first result not yet reused.
        self._next: dict[int, int] = {}  # By id, the next result with the same key.
        if create:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        before = self._private(self._path)
        with suppress(FileNotFoundError):
            self._private(self._path + "-wal")
        try:
            connection = sqlite3.connect(
                self._path,
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
                # A statement that another thread prepared would outlive `close`, and keep the lock.
                cached_statements=0 if IS_FREE_THREADED else 128,
            )
        except sqlite3.Error as error:
            raise self._broken(error) from error
        self._cursor: sqlite3.Cursor | None = connection.cursor()
        try:
            self._take(before, create)
        except BaseException:
            self.close()
            raise

    def _private(self, path: str) -> os.stat_result:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            raise self._foreign()
        if hasattr(os, "geteuid") and (found.st_uid != os.geteuid() or found.st_mode & 0o022):
            raise JournalError(
                f"another user can write {path}, and loading its results would run their code. If "
                "you trust what it holds, make it yours and `chmod 600` it; otherwise delete it."
            )
        return found

    def _take(self, before: os.stat_result, create: bool) -> None:
        self._run("PRAGMA locking_mode = EXCLUSIVE")
        self._run("BEGIN EXCLUSIVE")
        [(application,)] = self._run("PRAGMA application_id")
        [(version,)] = self._run("PRAGMA user_version")
        is_new = not (application or version or self._run("SELECT 1 FROM sqlite_master"))
        self._run("ROLLBACK")
        if not (os.path.exists(self._path) and os.path.samestat(before, os.stat(self._path))):
            raise self._in_use()  # By a run that has finished since, and deleted it.
        # SQLite takes a file of one byte for an empty database.
        if application != APPLICATION_ID and not (is_new and create and before.st_size != 1):
            raise self._foreign()
        if version not in (1, VERSION) and not is_new:
            raise JournalError(
                f"{self.name} is a journal of version {version}, and this headrace reads those "
                f"up to {VERSION}. Finish its run with the headrace that began it, or delete it."
            )
        self._run("PRAGMA journal_mode = WAL")
        self._run("PRAGMA synchronous = NORMAL")
        for statement in _SCHEMA.split(";") if is_new else ():
            self._run(statement)
        if self._is_trial:
            self._run("BEGIN")
        if version == 1:
            self._migrate()
        [(self.salt, self.began, self.appending, self.finished)] = self._run(
            "SELECT * FROM journal"
        )

    def _migrate(self) -> None:
        with self._together():
            self._run("ALTER TABLE journal ADD COLUMN finished REAL")
            for name, parts in self.checkpoints().items():
                self.describe(name, parts | {OF_VERSION_1: []})
            self._run(f"PRAGMA user_version = {VERSION}")

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._cursor.execute(statement, values).fetchall() if self._cursor else []
            except sqlite3.Error as error:
                raise self._broken(error) from error

    def _broken(self, error: sqlite3.Error) -> JournalError:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            return self._in_use()
        if code == "SQLITE_NOTADB":
            return self._foreign()
        return JournalError(
            f"cannot use the journal {self.name}: {error}. If the disk is full or read-only, mend "
            "that and run again; if the file is damaged, delete it to start afresh."
        )

    def _in_use(self) -> JournalError:
        return JournalError(
            f"another run is using {self.name}. Wait for it to end, or give each run a journal of "
            "its own."
        )

    def _foreign(self) -> JournalError:
        return JournalError(f"{self.name} is not a journal. Give the journal a path of its own.")

    def begin(self, moment: float) -> None:
        self.began = moment
        self._run("UPDATE journal SET began = ?", self.began)

    def mark_finished(self, moment: float | None) -> None:
        self.finished = moment
        self._run("UPDATE journal SET finished = ?", moment)

    def clear(self) -> None:
        with self._together():
            for table in ("results", "checkpoints"):
                self._run(f"DELETE FROM {table}")
            self._run("UPDATE journal SET appending = 0, finished = NULL")
        self.appending, self.finished = 0, None

    def mark_appending(self, appending: bool) -> None:
        if not self._is_trial:
            # An append outlasts a power cut, so this must too.
            self._run("PRAGMA synchronous = FULL")
            self._run("UPDATE journal SET appending = ?", appending)
            self._run("PRAGMA synchronous = NORMAL")
        self.appending = appending

    def checkpoints(self) -> dict[str, Parts]:
        return {name: json.loads(parts) for name, parts in self._run("SELECT * FROM checkpoints")}

    def describe(self, checkpoint: str, parts: Parts) -> None:
        self._run("REPLACE INTO checkpoints VALUES (?, ?)", checkpoint, json.dumps(parts))

    def counts(self) -> dict[str, int]:
        return dict(self._run("SELECT checkpoint, count(*) FROM results GROUP BY checkpoint"))

    def index(self) -> None:
        """Offer the results that are there now. What this run records is for the next."""
        self._first, self._next = {}, {}
        page = "SELECT id, key FROM results WHERE id < ? AND within IS NULL ORDER BY id DESC"
        number = 2**63 - 1
        while rows := self._run(f"{page} LIMIT 10000", number):
            self._offer(rows)
            number = rows[-1][0]

    def _offer(self, newest_first: list[tuple[int, bytes]]) -> None:
        first, following = self._first, self._next
        for number, key in newest_first:
            if key in first:
                following[number] = first[key]
            first[key] = number

    def on_offer(self) -> int:
        return len(self._first) + len(self._next)

    def take(self, key: bytes) -> tuple[int, bytes] | None:
        """The id and the value of the oldest result for `key` that this run has not been given."""
        with self._lock:
            if (number := self._first.pop(key, None)) is None:
                return None
            if number in self._next:
                self._first[key] = self._next.pop(number)
            rows = self._run("SELECT id, value FROM results WHERE id = ?", number)
        return rows[0] if rows else None

    def add(self, checkpoint: str, key: bytes, value: bytes, inner: Sequence[int]) -> int:
        """Gives its id. The `inner` results went into this one, and can serve no other item."""
        with self._lock, self._together() if inner else _ALONE:
            self._run("INSERT INTO results VALUES (NULL, ?, ?, ?, NULL)", checkpoint, key, value)
            number = (self._cursor and self._cursor.lastrowid) or 0
            for each in inner:
                self._run("UPDATE results SET within = ? WHERE id = ?", number, each)
        return number

    def discard(self, checkpoint: str) -> None:
        """The inner results that went into these are offered again."""
        inner = "WHERE within IN (SELECT id FROM results WHERE checkpoint = ?)"
        with self._lock, self._together():
            self._offer(
                self._run(f"SELECT id, key FROM results {inner} ORDER BY id DESC", checkpoint)
            )
            self._run(f"UPDATE results SET within = NULL {inner}", checkpoint)
            for (key,) in self._run("SELECT key FROM results WHERE checkpoint = ?", checkpoint):
                number = self._first.pop(key, 0)
                while number := self._next.pop(number, 0):
                    pass
            self._run("DELETE FROM results WHERE checkpoint = ?", checkpoint)

    @contextmanager
    def _together(self) -> Iterator[None]:
        if self._is_trial:  # All of it is one transaction already.
            yield
            return
        try:
            self._run("BEGIN")
            yield
            self._run("COMMIT")
        finally:
            if self._cursor and self._cursor.connection.in_transaction:
                self._run("ROLLBACK")

    def is_empty(self) -> bool:
        inputs = "SELECT 1 FROM failures WHERE input IS NOT NULL"
        held = self._run(f"SELECT 1 FROM results UNION ALL {inputs} LIMIT 1")
        return not (held or self.appending)

    def failures(self) -> list[tuple[str, bytes | None]]:
        return self._run("SELECT * FROM failures ORDER BY rowid")

    def add_failure(self, step: str, given: bytes | None) -> None:
        self._run("INSERT INTO failures VALUES (?, ?)", step, given)

    def forget_failures(self) -> None:
        self._run("DELETE FROM failures")

    def delete(self) -> None:
        with self._lock:
            if self._cursor is None or self._is_trial:
                return self.close()
            with closing(self), suppress(FileNotFoundError):
                # The log goes first, or closing might remove that of the next run's journal.
                self._run("PRAGMA journal_mode = MEMORY")
                if os.name == "nt":  # Elsewhere it is removed while it is still locked.
                    self.close()
                os.unlink(self._path)

    def close(self) -> None:
        with self._lock:
            cursor, self._cursor = self._cursor, None
            self._first, self._next = {}, {}
            if cursor is not None:
                connection = cursor.connection
                cursor.close()
                connection.close()
