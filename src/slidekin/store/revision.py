"""Reads an archive's revision, fast enough to do so before every search."""

import os
import sqlite3
import weakref
from contextlib import suppress
from pathlib import Path

from slidekin.store import catalogue

_SELECT_REVISION = "SELECT value FROM state WHERE key = 'revision'"


class RevisionReader:
    """Keeps a connection open, since opening one takes longer than a small search."""

    def __init__(self, root: Path) -> None:
        self._root, self._file = root, str(root / catalogue.CATALOGUE)
        self._initial_identity = self._get_identity()
        uri = catalogue.make_uri(root / catalogue.CATALOGUE, "ro")
        self._connection = sqlite3.connect(uri, timeout=0, check_same_thread=False, uri=True)
        weakref.finalize(self, self._connection.close)

    def read_revision(self) -> str:
        with suppress(sqlite3.Error, OSError):
            if self._get_identity() == self._initial_identity:
                return self._connection.execute(_SELECT_REVISION).fetchall()[0][0]
        # A new connection waits for a writer, rolls back a hot journal and translates errors.
        with catalogue.connect(self._root) as connection:
            return connection.execute(_SELECT_REVISION).fetchone()[0]

    def _get_identity(self) -> tuple[int, int]:
        """Return (pid, inode). A connection is invalid after a fork or a file replacement."""
        return os.getpid(), os.stat(self._file).st_ino  # noqa: PTH116
