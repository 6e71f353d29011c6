"""The SQLite database that lists an archive's contents. ``docs/format.md`` specifies it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from urllib.parse import quote

from slidekin.core.errors import BusyError, DamagedError, SlidekinError

FORMAT_VERSION = 2
CATALOGUE, SEGMENTS, LOCK = "catalogue.sqlite", "segments", "writer.lock"
_TEMPORARY_CATALOGUE = "catalogue.draft"
_APPLICATION_ID = int.from_bytes(b"SLKN")
_BUSY_TIMEOUT_S = 60

_FORMAT_1_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
BEGIN;
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE sources (
    first_tile INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
    segment INTEGER NOT NULL, first_row INTEGER NOT NULL, tiles INTEGER NOT NULL,
    path TEXT, relative_path TEXT, stamp TEXT, fingerprint TEXT,
    width INTEGER NOT NULL, height INTEGER NOT NULL,
    mpp REAL, own_mpp REAL, tile_px INTEGER NOT NULL, metadata TEXT NOT NULL,
    kind TEXT NOT NULL, slices INTEGER NOT NULL
);
CREATE INDEX sources_by_segment ON sources (segment);
CREATE TABLE thumbnails (
    first_tile INTEGER PRIMARY KEY REFERENCES sources ON DELETE CASCADE, jpeg BLOB NOT NULL
);
CREATE TABLE indexes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, feature_set TEXT NOT NULL, name TEXT NOT NULL,
    options TEXT NOT NULL, fitted_on TEXT NOT NULL, UNIQUE (feature_set, name)
);
CREATE TABLE arrays (
    file TEXT PRIMARY KEY, segment INTEGER,
    index_id INTEGER REFERENCES indexes ON DELETE CASCADE, name TEXT NOT NULL,
    dtype TEXT NOT NULL, shape TEXT NOT NULL, crc32 INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE marks (
    query TEXT NOT NULL, judge TEXT NOT NULL COLLATE NOCASE, tile INTEGER NOT NULL,
    grade INTEGER NOT NULL, first_tile INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    query_name TEXT NOT NULL, query_path TEXT, query_region TEXT NOT NULL,
    query_first_tile INTEGER REFERENCES sources ON DELETE CASCADE,
    PRIMARY KEY (query, judge, tile)
) WITHOUT ROWID;
CREATE INDEX marks_by_source ON marks (first_tile);
CREATE INDEX marks_by_query_source ON marks (query_first_tile);
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter ascii');
CREATE TABLE models (feature_set TEXT, name TEXT, npz BLOB NOT NULL, UNIQUE (feature_set, name));
CREATE TRIGGER forget AFTER DELETE ON sources BEGIN
    DELETE FROM words WHERE rowid = old.first_tile;
    DELETE FROM models;
    REPLACE INTO state VALUES ('unpurged', '');
END;
"""
_UPGRADE_TO_FORMAT_2 = (
    "ALTER TABLE sources ADD COLUMN scene INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE sources ADD COLUMN scene_count INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE sources ADD COLUMN reader_version INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE marks ADD COLUMN query_content TEXT",
    "CREATE INDEX marks_by_query_content ON marks (query_content)",
    "UPDATE marks SET query_first_tile = sources.first_tile FROM sources "
    "WHERE query_first_tile IS NULL AND query_path = sources.path",
    "CREATE TABLE checkpoints (file TEXT PRIMARY KEY, job TEXT NOT NULL, position INTEGER NOT NULL,"
    " name TEXT NOT NULL, dtype TEXT NOT NULL, shape TEXT NOT NULL, crc32 INTEGER NOT NULL)",
    "PRAGMA user_version = 2",
)


def exists(root: Path) -> bool:
    return (root / CATALOGUE).is_file()


def require_empty_directory(root: Path) -> None:
    """Raise unless ``root`` is empty, apart from files left by an interrupted ``create``."""
    if exists(root):
        raise SlidekinError(f"{root}: there is an archive here already")
    allowed_names = (SEGMENTS, LOCK, _TEMPORARY_CATALOGUE, f"{_TEMPORARY_CATALOGUE}-journal")
    if root.is_file() or any(
        path.name not in allowed_names or path.parent != root for path in root.rglob("[!.]*")
    ):
        raise SlidekinError(
            f"{root}: this is not an archive, and a new one needs an empty directory"
        )


def create(root: Path, state: dict[str, str]) -> None:
    """Create the catalogue atomically. The caller holds the write lock."""
    (root / SEGMENTS).mkdir(exist_ok=True)
    for stale_file in root.glob(f"{_TEMPORARY_CATALOGUE}*"):
        stale_file.unlink()
    with (
        _translate_errors(root),
        closing(sqlite3.connect(root / _TEMPORARY_CATALOGUE)) as connection,
        connection,
    ):
        connection.executescript(_FORMAT_1_SCHEMA)
        for statement in _UPGRADE_TO_FORMAT_2:
            connection.execute(statement)
        connection.executemany("INSERT INTO state VALUES (?, ?)", state.items())
    (root / _TEMPORARY_CATALOGUE).rename(root / CATALOGUE)
    sync_directory(root)


@contextmanager
def open_transaction(root: Path, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a new connection in a transaction, which is committed unless the block raises."""
    with connect(root) as connection, connection:
        if write:
            connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield connection


def get_format(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def upgrade_format(connection: sqlite3.Connection) -> None:
    """Migrate a format 1 catalogue within the write transaction of ``connection``."""
    if get_format(connection) == 1:
        for statement in _UPGRADE_TO_FORMAT_2:
            connection.execute(statement)


@contextmanager
def connect(root: Path) -> Iterator[sqlite3.Connection]:
    # "rw" never creates the file, and falls back to reading where it is write-protected.
    uri = make_uri(root / CATALOGUE, "rw")
    with (
        _translate_errors(root),
        closing(
            sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_S, isolation_level=None, uri=True)
        ) as connection,
    ):
        yield connection


def make_uri(path: PurePath, mode: str) -> str:
    """Return the SQLite URI that opens the absolute ``path`` in ``mode``, "ro" or "rw".

    SQLite refuses a host in the authority, where ``Path.as_uri`` puts the server of a Windows
    share. With an empty authority, the server is part of the path: ``file:////server/share``.
    """
    encoded_path = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{'' if encoded_path.startswith('/') else '/'}{encoded_path}?mode={mode}"


def check_format(root: Path) -> None:
    """Raise unless ``root`` holds an archive in a format that this release reads."""
    if not exists(root):
        raise SlidekinError(f"{root}: there is no archive here; create one with `slidekin add`")
    with connect(root) as connection:
        (application_id,) = connection.execute("PRAGMA application_id").fetchone()
        version = get_format(connection)
    if application_id != _APPLICATION_ID:
        raise DamagedError(f"{root / CATALOGUE}: this is not a slidekin catalogue")
    if not 1 <= version <= FORMAT_VERSION:
        raise SlidekinError(
            f"{root}: the archive has format {version}, and this release reads formats 1 to "
            f"{FORMAT_VERSION}; upgrade slidekin"
        )


def sync_directory(directory: Path) -> None:
    """Fsync the entries of ``directory``. Windows has no such call and needs none."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _translate_errors(root: Path) -> Iterator[None]:
    """Re-raise a SQLite error as the corresponding ``SlidekinError``."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        error_type = {
            sqlite3.SQLITE_BUSY: BusyError,
            sqlite3.SQLITE_CORRUPT: DamagedError,
            sqlite3.SQLITE_NOTADB: DamagedError,
        }.get(code, SlidekinError)
        raise error_type(f"{root / CATALOGUE}: {error}") from error
