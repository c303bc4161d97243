"""The bridge's folder: an SQLite database, and the files that it names.

A file is on disk before its row is, and goes after it. So a crash leaves only files without a row,
and the next start removes those.
"""

import fcntl
import shutil
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bilatera.atomic import sync
from bilatera.errors import SetupError

FORMAT_VERSION = 1

_ABANDONED_S = 900
_SCHEMA = """
CREATE TABLE bridge (id TEXT NOT NULL, deletions_cursor TEXT NOT NULL DEFAULT '');
CREATE TABLE studies (
    uid TEXT PRIMARY KEY,
    revision INTEGER NOT NULL DEFAULT 0,        -- rises with every arrival
    touched REAL NOT NULL,                      -- the last arrival, submission or delivery
    forwarded INTEGER NOT NULL DEFAULT 0,       -- whether it ever came unasked
    submit_at REAL,                             -- null unless it waits to be submitted
    wait_s REAL NOT NULL DEFAULT 0,
    waiting_since REAL,
    live INTEGER NOT NULL DEFAULT 0,
    batch TEXT NOT NULL DEFAULT '',
    job TEXT NOT NULL DEFAULT '',
    job_images TEXT NOT NULL DEFAULT '[]',      -- the images as that job got them
    refusal TEXT NOT NULL DEFAULT '',           -- why the gateway would not take them
    destination TEXT NOT NULL DEFAULT '',       -- where the job's result goes; empty for nowhere
    owed_since REAL,                            -- null once that result is in the outbox
    again INTEGER NOT NULL DEFAULT 0,           -- whether it goes even if it has gone before
    check_at REAL
);
CREATE INDEX studies_to_submit ON studies (submit_at);
CREATE INDEX studies_to_check ON studies (check_at);
CREATE INDEX studies_by_job ON studies (job);
CREATE INDEX studies_by_age ON studies (touched);
CREATE TABLE images (
    file TEXT PRIMARY KEY,
    study TEXT NOT NULL,
    sop_instance_uid TEXT NOT NULL,
    view TEXT,                                  -- null unless it can serve as a standard view
    received REAL NOT NULL
);
CREATE INDEX images_by_study ON images (study);
CREATE TABLE editions (
    study TEXT NOT NULL,
    number INTEGER NOT NULL,
    seed TEXT NOT NULL,
    created REAL NOT NULL,
    assessed TEXT NOT NULL,
    stands INTEGER NOT NULL,                    -- whether it replaced the one that stood before
    destination TEXT NOT NULL,
    PRIMARY KEY (study, number)
);
CREATE TABLE outbox (
    file TEXT PRIMARY KEY,
    study TEXT NOT NULL,
    edition INTEGER NOT NULL,
    kind TEXT NOT NULL,
    destination TEXT NOT NULL,
    created REAL NOT NULL,
    send_at REAL NOT NULL DEFAULT 0,
    refusals INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX outbox_by_study ON outbox (study);
"""


class Spool:
    """Safe to share among threads. Only one process may open it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.incoming = self.folder / "incoming"
        for path in (self.folder, self.incoming, self.folder / "images", self.folder / "outbox"):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._held = (self.folder / "lock").open("w")
        try:
            fcntl.flock(self._held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise SetupError(f"another bridge is using {folder}; stop it, or give another spool") from error
        self._lock, self._litter = threading.RLock(), list[Path]()
        try:
            self._database = _opened(self.folder / "spool.sqlite")
        except sqlite3.Error as error:
            raise SetupError(f"the database in {folder} cannot be used ({error})") from error
        self.id: str = self.value("SELECT id FROM bridge")
        sync(self.folder, self.folder.parent)
        self.clear_incoming(older_than_s=-1)
        for table in ("images", "outbox"):
            named = {row["file"] for row in self.rows(f"SELECT file FROM {table}")}
            for path in (self.folder / table).iterdir():
                if path.name not in named:
                    path.unlink()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """On disk when it ends, or undone if it raises."""
        with self._lock:
            self._database.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._database.commit()
                for path in self._litter:
                    path.unlink(missing_ok=True)
            finally:
                self._database.rollback()
                self._litter.clear()

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[sqlite3.Row]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()

    def value(self, statement: str, values: Sequence[object] = ()) -> Any:
        return next((row[0] for row in self.rows(statement, values)), None)

    def adopt(self, synced: Path, table: str, name: str) -> None:
        """Within a transaction: move a file from `incoming` to its place."""
        synced.replace(self.folder / table / name)
        sync(self.folder / table)

    def remove(self, table: str, condition: str, values: Sequence[object] = ()) -> None:
        """Within a transaction: delete rows, and their files once it is on disk."""
        gone = self.rows(f"DELETE FROM {table} WHERE {condition} RETURNING file", values)
        self._litter += [self.folder / table / row["file"] for row in gone]

    def free_mb(self) -> float:
        return shutil.disk_usage(self.folder).free / 2**20

    def clear_incoming(self, *, older_than_s: float = _ABANDONED_S) -> None:
        """Remove what broken transfers have left."""
        for path in self.incoming.iterdir():
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > older_than_s:
                    path.unlink()


def _opened(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise SetupError(f"{path} is stored in format {version}; upgrade Bilatera")
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
    if not version:
        database.executescript(
            f"BEGIN; {_SCHEMA} INSERT INTO bridge (id) VALUES ('{uuid.uuid4().hex}');"
            f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
        )
    return database
