"""The record of every job and its cost, so that none is paid for twice. The format is in docs/hardware.md."""

import contextlib
import os
import pathlib
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from qsurrogate.errors import InputError

_APPLICATION = 0x71737572
# What leads to each format from the one before.
_STEPS = (
    ["CREATE TABLE jobs (request TEXT PRIMARY KEY, tag TEXT, job TEXT, bits BLOB)"],
    [
        "CREATE TABLE calibrations (request TEXT PRIMARY KEY, qubits TEXT, time REAL)",
        "CREATE TABLE charges (tag TEXT PRIMARY KEY, kind TEXT, id TEXT, shots INTEGER, estimate REAL, seconds REAL, "
        "most REAL)",
        "INSERT INTO charges SELECT tag, 'job', job, NULL, 0, 2, 2 FROM jobs",
    ],
    [
        "CREATE TABLE pools (pool INTEGER PRIMARY KEY, run TEXT, setting TEXT, era INTEGER, circuit TEXT, "
        "used INTEGER)",
        "CREATE INDEX pools_of_run ON pools (run)",
        "CREATE TABLE lots (pool INTEGER, number INTEGER, seed INTEGER, starts BLOB, shots INTEGER, request TEXT, "
        "UNIQUE (pool, number))",
        "CREATE TABLE moves (pool INTEGER, number INTEGER, seed BLOB, period INTEGER, starts BLOB, proposals INTEGER, "
        "accepted INTEGER, UNIQUE (pool, number))",
    ],
)
FORMAT = len(_STEPS)


class Entry(NamedTuple):
    """The latest job for a request."""

    tag: str  # set before the job is sent, so that it can be found if its id is never learnt
    job: str | None
    bits: bytes | None  # once the job is done


class Charge(NamedTuple):
    """What one job or session costs. A job that failed has one too."""

    tag: str
    kind: str  # "job", "session", or "in session" for a job that the session's clock pays for
    id: str | None  # at the service
    shots: int | None  # None for a job of format 1, until it is estimated
    estimate: float
    seconds: float  # as the service reports them, and until then the estimate
    most: float | None  # that the service may come to bill; None once `seconds` is final


class Journal:
    """An SQLite file, or a table in memory if there is no path. It never sees credentials."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = path and pathlib.Path(path).absolute()
        try:
            self.file = sqlite3.connect(
                self.path or ":memory:", isolation_level=None, check_same_thread=False, timeout=600
            )
            with self.transaction():
                self._upgrade()
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot hold the journal of jobs: {error}.") from error

    def _upgrade(self) -> None:
        mark, version = (self.file.execute(f"PRAGMA {x}").fetchone()[0] for x in ("application_id", "user_version"))
        if not self.file.execute("SELECT name FROM sqlite_master").fetchall():
            version = 0
        elif mark != _APPLICATION:
            raise InputError(f"{self.path} is no journal of jobs. Choose a new file.")
        if version > FORMAT:
            raise InputError(f"{self.path} is a journal of format {version}, which needs a newer qsurrogate.")
        for number, statements in enumerate(_STEPS[version:], version + 1):
            for statement in *statements, f"PRAGMA application_id = {_APPLICATION}", f"PRAGMA user_version = {number}":
                self.file.execute(statement)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Changes that are kept all or not at all."""
        with self.file:
            self.file.execute("BEGIN IMMEDIATE")
            yield

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Other processes wait, across transactions too, until the block ends or this process dies."""
        try:
            self.file.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            yield
        finally:
            self.file.executescript("PRAGMA locking_mode = NORMAL; SELECT * FROM sqlite_master")

    def get(self, request: str) -> Entry | None:
        row = self.file.execute("SELECT tag, job, bits FROM jobs WHERE request = ?", (request,)).fetchone()
        return row and Entry(*row)

    def put(self, request: str, entry: Entry) -> None:
        self.file.execute("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?)", (request, *entry))

    def drop(self, tag: str) -> None:
        """Forgets a job that gave no shots. Its charge stays."""
        self.file.execute("DELETE FROM jobs WHERE tag = ?", (tag,))

    def unread(self) -> dict[str, Entry]:
        """The requests whose shots have not been fetched."""
        return {row[0]: Entry(*row[1:]) for row in self.file.execute("SELECT * FROM jobs WHERE bits IS NULL")}

    def stored_bits(self, tag: str) -> int:
        return 8 * (self.file.execute("SELECT sum(length(bits)) FROM jobs WHERE tag = ?", (tag,)).fetchone()[0] or 0)

    def charges(self) -> dict[str, Charge]:
        return {row[0]: Charge(*row) for row in self.file.execute("SELECT * FROM charges")}

    def charge(self, charge: Charge) -> None:
        self.file.execute("INSERT OR REPLACE INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", charge)

    def refund(self, tag: str) -> None:
        """Forgets a job that never arrived."""
        with self.transaction():
            for table in ("jobs", "charges"):
                self.file.execute(f"DELETE FROM {table} WHERE tag = ?", (tag,))

    def calibration(self, request: str) -> tuple[str, float] | None:
        """On which qubits a measurement of readout errors was made, and when."""
        row = self.file.execute("SELECT qubits, time FROM calibrations WHERE request = ?", (request,)).fetchone()
        return row and (row[0], row[1])

    def calibrated(self, request: str, qubits: str, time: float) -> None:
        self.file.execute("INSERT OR REPLACE INTO calibrations VALUES (?, ?, ?)", (request, qubits, time))

    def has_unnamed_jobs(self) -> bool:
        """Whether any job is of format 1, which kept no circuits."""
        return bool(self.file.execute("SELECT 1 FROM charges WHERE kind = 'job' AND estimate = 0").fetchone())

    def pools(self, run: str) -> list[tuple[int, str, int | None, str]]:
        return self.file.execute("SELECT pool, setting, era, circuit FROM pools WHERE run = ?", (run,)).fetchall()

    def add_pool(self, run: str, setting: str, era: int | None, circuit: str) -> int:
        row = self.file.execute("INSERT INTO pools VALUES (NULL, ?, ?, ?, ?, 0)", (run, setting, era, circuit))
        return row.lastrowid or 0

    def lots(self, pool: int) -> list[tuple[int, bytes, int, bool]]:
        """The seed, starts and shots of each that has a job, and whether that has been read."""
        query = "SELECT seed, starts, shots, bits NOT NULL FROM lots JOIN jobs USING (request) WHERE pool = ?"
        return self.file.execute(f"{query} ORDER BY number", (pool,)).fetchall()

    def put_lot(self, pool: int, number: int, seed: int, starts: bytes, shots: int, request: str) -> None:
        row = pool, number, seed, starts, shots, request
        self.file.execute("INSERT OR REPLACE INTO lots VALUES (?, ?, ?, ?, ?, ?)", row)

    def moves(self, pool: int) -> list[tuple[bytes, int, bytes]]:
        """The seed, the period of the allowance, and the starts of each draw from a pool."""
        query = "SELECT seed, period, starts FROM moves WHERE pool = ? ORDER BY number"
        return self.file.execute(query, (pool,)).fetchall()

    def put_move(self, pool: int, number: int, seed: bytes, period: int, starts: bytes) -> None:
        row = pool, number, seed, period, starts
        self.file.execute("INSERT OR REPLACE INTO moves VALUES (?, ?, ?, ?, ?, 0, NULL)", row)

    def proposed(self, pool: int, number: int, count: int) -> int:
        """Notes the shots that a move handed out, and gives its row."""
        with self.transaction():
            others = "SELECT max(used) FROM pools WHERE run = own.run"
            self.file.execute(f"UPDATE pools AS own SET used = 1 + ({others}) WHERE pool = ?", (pool,))
            query = "UPDATE moves SET proposals = ?, accepted = NULL WHERE pool = ? AND number = ? RETURNING rowid"
            return int(self.file.execute(query, (count, pool, number)).fetchall()[0][0])

    def accept(self, row: int, count: int) -> None:
        self.file.execute("UPDATE moves SET accepted = ? WHERE rowid = ?", (count, row))

    def tally(self, pool: int) -> tuple[float, float, float]:
        """A pool's proposals, those whose test was seen, and those that it accepted."""
        query = "SELECT total(proposals), total(proposals * (accepted NOT NULL)), total(accepted) FROM moves"
        return tuple(self.file.execute(f"{query} WHERE pool = ?", (pool,)).fetchone())

    def last_moved(self, run: str) -> int | None:
        """The pool of the run's latest move."""
        query = "SELECT pool FROM pools WHERE run = ? AND used ORDER BY used DESC"
        return (self.file.execute(query, (run,)).fetchone() or [None])[0]

    def copy(self, path: str | os.PathLike[str]) -> None:
        with contextlib.closing(sqlite3.connect(path)) as file:
            self.file.backup(file)
