"""The record of every job, so that none is paid for twice. The format is in docs/hardware.md."""

import os
import pathlib
import sqlite3
from typing import NamedTuple

from qsurrogate.errors import InputError

FORMAT = 1
_APPLICATION = 0x71737572


class Entry(NamedTuple):
    tag: str  # set before the job is sent, so that it can be found if its id is never learnt
    job: str | None
    bits: bytes | None  # once the job is done


class Journal:
    """An SQLite file, or a table in memory if there is no path. It never sees credentials."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = path and pathlib.Path(path).absolute()
        try:
            self.file = sqlite3.connect(
                self.path or ":memory:", isolation_level=None, check_same_thread=False, timeout=60
            )
            if not self.file.execute("SELECT name FROM sqlite_master").fetchall():
                self.file.executescript(
                    f"BEGIN; PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
                    "CREATE TABLE IF NOT EXISTS jobs (request TEXT PRIMARY KEY, tag TEXT, job TEXT, bits BLOB); COMMIT;"
                )
            marks = [self.file.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")]
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot hold the journal of jobs: {error}.") from error
        if marks != [_APPLICATION, FORMAT]:
            raise InputError(f"{path} is no journal of jobs in format {FORMAT}. Choose a new file.")

    def get(self, request: str) -> Entry | None:
        row = self.file.execute("SELECT tag, job, bits FROM jobs WHERE request = ?", (request,)).fetchone()
        return row and Entry(*row)

    def put(self, request: str, entry: Entry) -> None:
        self.file.execute("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?)", (request, *entry))

    def drop(self, request: str) -> None:
        self.file.execute("DELETE FROM jobs WHERE request = ?", (request,))
