import sqlite3

import pytest


@pytest.fixture
def make_read_only(monkeypatch):
    """A function that makes later connections read-only. File modes do not restrict root."""
    connect = sqlite3.connect

    def connect_read_only(database, *args, **kwargs):
        return connect(database.replace("mode=rw", "mode=ro"), *args, **kwargs)

    return lambda: monkeypatch.setattr(sqlite3, "connect", connect_read_only)
