"""The catalogue edits of one write transaction."""

import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from slidekin.store import full_text, marks
from slidekin.store.arrays import StoredArray
from slidekin.store.records import BOXES, Segment, Settings, SourceRecord
from slidekin.store.serialization import SOURCE_COLUMNS, serialize_array_fields, serialize_settings
from slidekin.store.snapshot import load_layout, select_sources


class Transaction:
    """Edits the catalogue through ``connection``. Obtain one from ``Writer.transaction``."""

    def __init__(self, root: Path, connection: sqlite3.Connection) -> None:
        self._root, self._connection = root, connection

    def set_settings(self, settings: Settings) -> None:
        self._set_state("settings", serialize_settings(settings))

    def put_states(self, states: Mapping[str, Mapping[str, StoredArray]]) -> None:
        """Store the fitted state of each named feature set's transformer."""
        for name, state in states.items():
            self._put_arrays(None, None, {f"{key}/{name}": array for key, array in state.items()})

    def remove_states(self) -> None:
        self._connection.execute("DELETE FROM arrays WHERE segment IS NULL AND index_id IS NULL")
        self._connection.execute("DELETE FROM models")  # They were fitted on derived features.

    def add_segment(
        self, segment: Segment, sources: Iterable[tuple[SourceRecord, bytes | None]]
    ) -> None:
        """Add a segment and its ``sources``: (record, thumbnail) pairs in row order.

        A source replaces any stored source of the same name.
        """
        query = "SELECT value FROM state WHERE key = 'next_tile'"
        segment_id = int(self._connection.execute(query).fetchone()[0])
        self.put_segment(segment_id, segment)
        first_row = 0
        for record, thumbnail in sources:
            stored_record = record._replace(
                first_tile=segment_id + first_row,
                segment=segment_id,
                first_row=first_row,
                relative_path=None,
            )
            self._replace_source(stored_record)
            if thumbnail:
                self.put_thumbnail(stored_record, thumbnail)
            first_row += record.tile_count
        self._set_state("next_tile", str(segment_id + first_row))

    def _replace_source(self, record: SourceRecord) -> None:
        """Store ``record``. If it re-indexes the same image, marks on identical boxes are kept."""
        retained_marks = []
        if self._has_marks:
            for previous in select_sources(self._connection, "WHERE name = ?", record.name):
                if _is_same_image(previous, record):
                    tile_ids = self._map_tile_ids(previous, record)
                    retained_marks = marks.remap_rows(self._connection, previous, record, tile_ids)
        self._connection.execute("DELETE FROM sources WHERE name = ?", (record.name,))
        self.put_source(record)
        marks.insert_rows(self._connection, retained_marks)

    def _map_tile_ids(self, previous: SourceRecord, record: SourceRecord) -> dict[int, int]:
        """Map each tile id of ``previous`` to the id of the same box in ``record``."""
        segments = load_layout(self._root, self._connection).segments

        def index_boxes(source: SourceRecord) -> dict[tuple[int, ...], int]:
            stored = segments[source.segment].arrays[BOXES]
            boxes = stored.read(source.first_row, source.first_row + source.tile_count).tolist()
            return {tuple(box): tile_id for tile_id, box in enumerate(boxes, source.first_tile)}

        old_ids, new_ids = index_boxes(previous), index_boxes(record)
        return {tile_id: new_ids[box] for box, tile_id in old_ids.items() if box in new_ids}

    @cached_property
    def _has_marks(self) -> bool:
        return self._connection.execute("SELECT 1 FROM marks LIMIT 1").fetchone() is not None

    def put_segment(self, segment_id: int, segment: Segment) -> None:
        """Replace a segment's arrays. ``segment_id`` is at most the id of its first tile."""
        self._connection.execute("DELETE FROM arrays WHERE segment = ?", (segment_id,))
        self._put_arrays(segment_id, None, segment.arrays)
        for index_id, arrays in segment.index_arrays.items():
            self._put_arrays(segment_id, index_id, arrays)

    def put_source(self, record: SourceRecord) -> None:
        """Insert or update a source. Its ``relative_path`` is computed if that is None.

        It is otherwise kept while the path is unchanged: in a copy of the archive it locates the
        copy of the file, whereas ``path`` still names the original.
        """
        query = "SELECT 1 FROM sources WHERE first_tile = ? AND path = ?"
        if not (
            record.relative_path
            and self._connection.execute(query, (record.first_tile, record.path)).fetchone()
        ):
            record = record._replace(relative_path=self._make_relative(record.path))
        self._connection.execute(_PUT_SOURCE, record)
        full_text.index_source(self._connection, record)
        if self._has_marks:
            marks.link_queries(self._connection, record)

    def _make_relative(self, path: str | None) -> str | None:
        with suppress(ValueError):  # There is no relative path between Windows drives.
            return path and os.path.relpath(path, self._root).replace(os.sep, "/")
        return None

    def update_sources(self, records: Sequence[SourceRecord]) -> None:
        """Update stored sources, which may exchange names among themselves."""
        for record in records:
            if self._has_marks:
                marks.rename_queries(self._connection, record)
            # A BLOB never equals a name, so the UNIQUE constraint holds in between.
            self._connection.execute(
                "UPDATE sources SET name = CAST(first_tile AS BLOB) "
                "WHERE first_tile = ? AND name != ?",
                (record.first_tile, record.name),
            )
        for record in records:
            self.put_source(record)

    def remove_thumbnail(self, record: SourceRecord) -> None:
        query = "DELETE FROM thumbnails WHERE first_tile = ?"
        self._connection.execute(query, (record.first_tile,))

    def put_thumbnail(self, record: SourceRecord, jpeg: bytes) -> None:
        self._connection.execute("REPLACE INTO thumbnails VALUES (?, ?)", (record.first_tile, jpeg))

    def move_source(self, record: SourceRecord, segment: int, first_row: int) -> None:
        query = "UPDATE sources SET segment = ?, first_row = ? WHERE first_tile = ?"
        self._connection.execute(query, (segment, first_row, record.first_tile))

    def remove_source(self, record: SourceRecord) -> None:
        self._connection.execute("DELETE FROM sources WHERE first_tile = ?", (record.first_tile,))
        if self._has_marks:
            marks.delete_unlinked_queries(self._connection, record)

    def put_index(
        self,
        key: tuple[str, str],
        options: Mapping[str, object],
        fitted_on: str,
        state: Mapping[str, StoredArray],
        segments: Mapping[int, Mapping[str, StoredArray]],
    ) -> None:
        """Store an index under ``key`` (feature set, name), replacing any existing one."""
        self.remove_index(key)
        values = *key, json.dumps(options), fitted_on
        query = "INSERT INTO indexes VALUES (NULL, ?, ?, ?, ?)"
        index_id = self._connection.execute(query, values).lastrowid
        self._put_arrays(None, index_id, state)
        for segment_id, arrays in segments.items():
            self._put_arrays(segment_id, index_id, arrays)

    def remove_index(self, key: tuple[str, str]) -> None:
        """Delete the index stored under ``key`` (feature set, name), with its arrays."""
        self._connection.execute("DELETE FROM indexes WHERE feature_set = ? AND name = ?", key)

    def remove_indexes(self) -> None:
        self._connection.execute("DELETE FROM indexes")

    def _put_arrays(
        self, segment_id: int | None, index_id: int | None, arrays: Mapping[str, StoredArray]
    ) -> None:
        self._connection.executemany(
            "INSERT INTO arrays VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                (array.path.name, segment_id, index_id, name, *serialize_array_fields(array))
                for name, array in arrays.items()
            ],
        )

    def _set_state(self, key: str, value: str) -> None:
        self._connection.execute("REPLACE INTO state VALUES (?, ?)", (key, value))

    def finish(self) -> None:
        """Delete the arrays of empty segments, purge deleted words and assign a new revision."""
        self._connection.execute(
            "DELETE FROM arrays WHERE segment IS NOT NULL AND NOT EXISTS "
            "(SELECT 1 FROM sources WHERE sources.segment = arrays.segment)"
        )
        full_text.purge_deleted_words(self._connection)
        self._set_state("revision", secrets.token_hex(8))


def _is_same_image(first: SourceRecord, second: SourceRecord) -> bool:
    get_identity = attrgetter("content", "scene", "width", "height")
    return first.content is not None and get_identity(first) == get_identity(second)


_PUT_SOURCE = (
    f"INSERT INTO sources VALUES ({', '.join('?' * len(SOURCE_COLUMNS))}) "
    "ON CONFLICT (first_tile) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in SOURCE_COLUMNS[1:])
)
