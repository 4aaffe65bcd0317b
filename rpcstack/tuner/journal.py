"""Finished trials on disk, so that a killed run resumes where it stopped."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Generic

import msgspec

from rpcstack.tuner.building import blames_the_host
from rpcstack.tuner.retry import Trial, Value

VERSION = 1
_APPLICATION_ID = 0x52504A4C  # "RPJL"


class JournalError(Exception):
    """A journal cannot be opened, written or resumed."""


class Journal(Generic[Value]):
    """Keeps finished trials, so that a run can resume.

    A SQLite file. Candidates and measured values must be types that msgspec can encode.
    """

    def __init__(
        self, path: str | Path, value_type: type[Value], *, retry_set_aside: bool = False
    ) -> None:
        """With `retry_set_aside`, as after a repair, trials set aside count as unfinished."""
        self._retry_set_aside = retry_set_aside
        self._path = Path(path)
        trial_type: Any = Trial
        self._decoder: msgspec.msgpack.Decoder[Trial[Value]]
        self._decoder = msgspec.msgpack.Decoder(trial_type[value_type])

    @contextmanager
    def open(self, key: str, candidates: Sequence[object]) -> Iterator[dict[int, Trial[Value]]]:
        """Lock the file for this workload, and give the trials that it already holds."""
        with self._explained():
            encoded = _encode([key, list(candidates)])
            self._database = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        with closing(self._database):
            with self._explained():
                self._claim(hashlib.sha256(encoded).hexdigest())
                rows = self._database.execute("SELECT number, trial FROM trials")
                finished = {index: self._decoder.decode(trial) for index, trial in rows}
            yield {index: trial for index, trial in finished.items() if self._stands(trial)}

    def add(self, trial: Trial[Value]) -> None:
        """Durable once it returns."""
        with self._explained():
            row = trial.index, self._pack(trial)
            self._database.execute("INSERT OR REPLACE INTO trials VALUES (?, ?)", row)

    def hold(self, index: int, trial: Trial[Value] | None) -> None:
        """Keep a timing that is not confirmed yet, or with None, forget it."""
        with self._explained():
            if trial:
                row = index, self._run, self._pack(trial)
                self._database.execute("INSERT OR REPLACE INTO held VALUES (?, ?, ?)", row)
            else:
                self._database.execute("DELETE FROM held WHERE number = ?", (index,))

    def held(self) -> list[tuple[int, Trial[Value]]]:
        """Those timings, in the order in which they came, each with the number of its run."""
        with self._explained():
            rows = self._database.execute("SELECT run, trial FROM held ORDER BY rowid")
            return [(run, self._decoder.decode(trial)) for run, trial in rows]

    def _pack(self, trial: Trial[Value]) -> bytes:
        encoded = _encode(trial)
        self._decoder.decode(encoded)  # A value of the wrong type must fail now, not on resuming.
        return encoded

    def _stands(self, trial: Trial[Value]) -> bool:
        if trial.outcome == "build-failed":  # Release 0.1.0 stored the host's failures too.
            return not blames_the_host(trial.error or "")
        return not (self._retry_set_aside and trial.outcome == "set-aside")

    def _claim(self, workload: str) -> None:
        run = self._database.execute
        # The lock then outlasts each transaction, and dies with the process.
        run("PRAGMA locking_mode = EXCLUSIVE")
        run("BEGIN EXCLUSIVE")
        application, version = (
            run(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if not application and not run("SELECT 1 FROM sqlite_master").fetchone():
            run(f"PRAGMA application_id = {_APPLICATION_ID}")
            run(f"PRAGMA user_version = {VERSION}")
            run("CREATE TABLE workload (fingerprint TEXT NOT NULL)")
            run("CREATE TABLE trials (number INTEGER PRIMARY KEY, trial BLOB NOT NULL)")
            run("INSERT INTO workload VALUES (?)", (workload,))
        elif application != _APPLICATION_ID:
            raise JournalError(f"{self._path} is a database, but not a tuning journal")
        elif version != VERSION:
            raise JournalError(
                f"{self._path} has format {version} and this release reads {VERSION}; upgrade"
            )
        elif run("SELECT fingerprint FROM workload").fetchall() != [(workload,)]:
            raise JournalError(
                f"{self._path} belongs to other candidates or another device key; name a new file"
            )
        # The format stays the same: a file may lack these, and a reader may ignore them.
        run("CREATE TABLE IF NOT EXISTS held (number INT UNIQUE, run INT NOT NULL, trial BLOB)")
        run(
            "CREATE TRIGGER IF NOT EXISTS finishing AFTER INSERT ON trials "
            "BEGIN DELETE FROM held WHERE number = NEW.number; END"
        )
        self._run: int = run("SELECT coalesce(max(run), 0) + 1 FROM held").fetchone()[0]
        run("COMMIT")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError, TypeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise JournalError(f"{self._path} is in use by another run") from None
            raise JournalError(f"cannot use {self._path} as a journal: {error}") from None


def _encode(thing: object) -> bytes:
    return msgspec.msgpack.encode(thing, enc_hook=_from_numpy, order="deterministic")


def _from_numpy(thing: Any) -> Any:
    if not hasattr(thing, "tolist"):
        raise TypeError(f"it cannot store a {type(thing).__name__}")
    return thing.tolist()
