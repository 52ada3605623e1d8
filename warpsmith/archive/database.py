"""The SQLite file: opening it safely, and transactions that threads can share."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warpsmith.errors import HostError, InputError

APPLICATION_ID = int.from_bytes(b"WARP")
FORMAT = 1
CHECKPOINT_SECONDS = 2.0
CACHE_KIB = 32 << 10  # a ranking looks up its agents all over an index, which outgrows the usual 2 MiB
LEAST_SQLITE = (3, 37)  # for STRICT tables
SHIPPED = Path(__file__).resolve().with_name("shipped.db")


def is_read_only(path: Path) -> bool:
    return path.resolve() == SHIPPED or not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK))


def address(path: Path) -> str:
    """Even to read, SQLite makes files beside an archive, unless it is told that nothing can write to that."""
    frozen = path.exists() and is_read_only(path) and not Path(f"{path.resolve()}-wal").exists()
    return path.absolute().as_uri() + ("?immutable=1" if frozen else "")


class Database:
    def __init__(self, path: Path, *, create: bool) -> None:
        if sqlite3.sqlite_version_info < LEAST_SQLITE:
            least = ".".join(map(str, LEAST_SQLITE))
            raise HostError(f"archives need SQLite {least} or later, and this Python has {sqlite3.sqlite_version}")
        if not create and not path.exists():
            raise InputError(f"there is no archive at {path}; `warpsmith evolve` makes one")
        if create and path.exists() and is_read_only(path):
            raise InputError(f"the archive {path} or its folder is read-only")
        self.path = path
        self._lock = threading.RLock()
        self._address, self._checkpointed = address(path), 0.0
        with self._explained():
            self._connection = self._connect()
        self._file = path.absolute(), path.stat()
        try:
            self._prepare(create)
        except BaseException:
            self._connection.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._address, uri=True, timeout=60, isolation_level=None, check_same_thread=False)

    def _prepare(self, create: bool) -> None:
        identity = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        blank = [(0, 0, 0)]
        if self.query(identity) == blank:
            if not create:
                raise InputError(f"the archive {self.path} is empty")
            with self.transaction():
                if self.query(identity) == blank:  # another run may have come first
                    for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
                        self.query(statement)
                    self.query(f"PRAGMA application_id = {APPLICATION_ID}")
                    self.query(f"PRAGMA user_version = {FORMAT}")
        [(application, version, _)] = self.query(identity)
        if application != APPLICATION_ID:
            raise InputError(f"{self.path} is not a Warpsmith archive: it is another program's database")
        if version > FORMAT:
            raise InputError(f"{self.path} has format {version}, and this Warpsmith reads up to {FORMAT}; upgrade it")
        self.query("PRAGMA foreign_keys = ON")
        self.query(f"PRAGMA cache_size = -{CACHE_KIB}")
        self.query("PRAGMA wal_autocheckpoint = 0")  # `_checkpoint` does it
        if create:
            with contextlib.suppress(InputError):  # the switch does not wait for a rival, who makes it too
                self.query("PRAGMA journal_mode = WAL")
            self.query("PRAGMA synchronous = NORMAL")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
                raise
            foreign = error.sqlite_errorcode == sqlite3.SQLITE_NOTADB
            problem = f"{self.path} is not a Warpsmith archive" if foreign else f"cannot use the archive {self.path}"
            raise InputError(f"{problem}: {error}") from error

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            try:
                return self._connection.execute(sql, values).fetchall()
            except UnicodeEncodeError as error:  # such as the name of a file in another encoding
                near = error.object[max(0, error.start - 40) : error.end + 40]
                raise InputError(f"an archive holds only UTF-8 text, which {near!a} is not") from error

    def insert(self, table: str, conflict: str = "ABORT", /, **columns: object) -> list[Any]:
        """Gives a row for each one that went in."""
        names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
        return self.query(
            f"INSERT OR {conflict} INTO {table} ({names}) VALUES ({marks}) RETURNING *", *columns.values()
        )

    @contextlib.contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        """One within another is part of that."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._explained(), self._connection:
                self.query(f"BEGIN {kind}")
                yield
            if kind == "IMMEDIATE":
                self._vet_place()
                if time.monotonic() > self._checkpointed + CHECKPOINT_SECONDS:
                    self._checkpoint()

    def _vet_place(self) -> None:
        """The log stays behind when the file is renamed, so what it holds must go into the file now."""
        path, opened = self._file
        if not (path.exists() and os.path.samestat(path.stat(), opened)):
            self.query("PRAGMA wal_checkpoint(TRUNCATE)")
            raise HostError(f"the archive {self.path} was moved, replaced or deleted while this run wrote to it")

    def _checkpoint(self) -> None:
        """Makes the main file alone nearly whole, and waits for no reader.

        Before SQLite 3.51.3, a checkpoint that meets another run's commit can corrupt the file. So the write lock is
        held meanwhile, which takes a second connection.
        """
        with self._explained(), self._connection, contextlib.closing(self._connect()) as second:
            self.query("BEGIN IMMEDIATE")
            second.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._checkpointed = time.monotonic()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
