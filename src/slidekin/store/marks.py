"""Relevance judgments (marks) on tiles, in the catalogue's table ``marks``.

A mark is a separate transaction. It needs no write lock and does not change the revision, so
marking works during an ``add`` and invalidates no open index. It is deleted with the source of its
tile (``first_tile``), or with that of its query (``query_first_tile``). A query image that is added
to the archive later is linked to its marks by ``query_content``.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slidekin.core.errors import NotFoundError
from slidekin.core.types import Region
from slidekin.store import catalogue
from slidekin.store.records import SourceRecord, make_scene_key


@dataclass(frozen=True, slots=True)
class MarkedQuery:
    """The query of a mark. ``key`` is equal for every repetition of the same query."""

    key: str
    name: str
    path: str | None
    region: Region | None


@dataclass(frozen=True, slots=True)
class Mark:
    """A judge's grade for the tile ``id``: 2 is relevant, 1 partly relevant and 0 not."""

    id: int
    grade: int
    judge: str
    source: str
    query: MarkedQuery


def put_mark(
    root: Path,
    topic: MarkedQuery,
    query_content: str,
    query_source: str | None,
    tile_id: int,
    grade: int,
    judge: str,
) -> None:
    """Store the ``grade`` that ``judge`` gave ``tile_id`` for ``topic``, replacing any other."""
    with catalogue.open_transaction(root, write=True) as connection:
        catalogue.upgrade_format(connection)
        source_row = connection.execute(
            "SELECT first_tile, tiles FROM sources WHERE first_tile <= ? "
            "ORDER BY first_tile DESC LIMIT 1",
            (tile_id,),
        ).fetchone()
        if source_row is None or tile_id >= sum(source_row):
            raise NotFoundError(f"{root}: there is no tile {tile_id}")
        # Judge names are case-insensitive; reuse the stored spelling.
        cursor = connection.execute("SELECT judge FROM marks WHERE judge = ? LIMIT 1", (judge,))
        (judge,) = cursor.fetchone() or (judge,)
        query_fields = topic.name, topic.path, json.dumps(topic.region), query_source, query_content
        connection.execute(
            "REPLACE INTO marks VALUES "
            "(?, ?, ?, ?, ?, ?, ?, ?, (SELECT first_tile FROM sources WHERE name = ?), ?)",
            (topic.key, judge, tile_id, grade, source_row[0], *query_fields),
        )


def delete_mark(root: Path, query_key: str, tile_id: int, judge: str) -> None:
    with catalogue.open_transaction(root, write=True) as connection:
        statement = "DELETE FROM marks WHERE query = ? AND judge = ? AND tile = ?"
        connection.execute(statement, (query_key, judge, tile_id))


def load_marks(root: Path, query_key: str | None, judge: str | None) -> list[Mark]:
    """Return the marks for ``query_key`` and ``judge``; None matches every value."""
    filters = {
        column: value
        for column, value in (("query", query_key), ("judge", judge))
        if value is not None
    }
    conditions = " AND ".join(f"{column} = :{column}" for column in filters) or "TRUE"
    with catalogue.connect(root) as connection:
        rows = connection.execute(
            "SELECT tile, grade, judge, name, query, query_name, query_path, query_region "
            f"FROM marks JOIN sources USING (first_tile) WHERE {conditions} "
            "ORDER BY query, judge, tile",
            filters,
        ).fetchall()
    return [
        Mark(
            tile_id,
            grade,
            judge_name,
            source,
            MarkedQuery(query, name, path, _parse_region(region)),
        )
        for tile_id, grade, judge_name, source, query, name, path, region in rows
    ]


def count_by_image(root: Path) -> dict[str, tuple[str, int]]:
    """Return the path and the number of marks of each marked image, by its fingerprint."""
    with catalogue.connect(root) as connection:
        rows = connection.execute(
            "SELECT ifnull(fingerprint, name), ifnull(path, name), count(*) "
            "FROM marks JOIN sources USING (first_tile) GROUP BY 1"
        )
        return {image: (path, mark_count) for image, path, mark_count in rows}


def link_queries(connection: sqlite3.Connection, record: SourceRecord) -> None:
    """Link the marks whose query is the image of ``record`` to that source and its path."""
    if record.content:
        connection.execute(
            "UPDATE marks SET query_first_tile = ?, query_name = ? "
            "WHERE query_content = ? AND query_first_tile IS NULL",
            (record.first_tile, record.name, make_scene_key(record.content, record.scene)),
        )
    connection.execute(
        "UPDATE marks SET query_path = ? WHERE query_first_tile = ?",
        (record.path, record.first_tile),
    )


def rename_queries(connection: sqlite3.Connection, record: SourceRecord) -> None:
    """Replace the stored name of the source by ``record.name`` in the marks of its queries."""
    connection.execute(
        "UPDATE marks SET query_name = :name WHERE query_first_tile = :key "
        "AND query_name = (SELECT name FROM sources WHERE first_tile = :key)",
        {"name": record.name, "key": record.first_tile},
    )


def delete_unlinked_queries(connection: sqlite3.Connection, record: SourceRecord) -> None:
    """Delete the marks whose query was an earlier file at the path of a removed source."""
    statement = "DELETE FROM marks WHERE query_first_tile IS NULL AND query_path = ?"
    connection.execute(statement, (record.path,))


def remap_rows(
    connection: sqlite3.Connection,
    previous: SourceRecord,
    record: SourceRecord,
    tile_ids: Mapping[int, int],
) -> list[dict[str, object]]:
    """Return the rows that refer to ``previous``, rewritten to refer to ``record``.

    A mark on a tile of ``previous`` that is missing from ``tile_ids`` is omitted.
    """
    cursor = connection.execute(
        "SELECT * FROM marks WHERE first_tile = :key OR query_first_tile = :key",
        {"key": previous.first_tile},
    )
    columns, rows = [column for column, *_ in cursor.description], []
    for values in cursor:
        row = dict(zip(columns, values, strict=True))
        if row["first_tile"] == previous.first_tile:
            row |= {"first_tile": record.first_tile, "tile": tile_ids.get(row["tile"])}
        if row["query_first_tile"] == previous.first_tile:
            row["query_first_tile"] = record.first_tile
        if row["tile"] is not None:
            rows.append(row)
    return rows


def insert_rows(connection: sqlite3.Connection, rows: Sequence[Mapping[str, object]]) -> None:
    for row in rows:
        placeholders = ", ".join("?" * len(row))
        connection.execute(f"INSERT INTO marks VALUES ({placeholders})", list(row.values()))


def _parse_region(text: str) -> Region | None:
    values = json.loads(text)
    return Region(*values) if values else None
