"""An in-memory snapshot of an archive's catalogue."""

import json
import os
import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from slidekin.core.errors import NotFoundError
from slidekin.core.types import Source
from slidekin.store import catalogue
from slidekin.store.arrays import StoredArray
from slidekin.store.records import UNCHECKED, IndexRecord, Segment, Settings, SourceRecord
from slidekin.store.revision import RevisionReader
from slidekin.store.serialization import deserialize_array, deserialize_settings


@dataclass(frozen=True)
class Layout:
    """The catalogue without its sources. ``segments`` is in ascending order of tile id."""

    root: Path
    revision: str
    next_tile: int
    settings: Settings
    segments: dict[int, Segment]
    indexes: list[IndexRecord]
    states: dict[str, dict[str, StoredArray]]
    """The fitted state of each feature set's transformer, such as a codebook."""

    def get_index(self, feature_set: str, name: str) -> IndexRecord | None:
        return next(
            (i for i in self.indexes if (i.feature_set, i.name) == (feature_set, name)), None
        )

    def make_content_version(self, tile_count: int) -> str:
        """Return a string that changes when a tile is added or removed; ids are never reused."""
        return f"{self.next_tile}:{tile_count}"


@dataclass(frozen=True)
class Snapshot(Layout):
    sources: list[SourceRecord]
    """In ascending order of tile id."""

    @classmethod
    def load(cls, root: Path) -> Snapshot:
        with catalogue.open_transaction(root) as connection:
            sources = select_sources(connection, "ORDER BY first_tile")
            return cls(**vars(load_layout(root, connection)), sources=sources)

    def is_current(self) -> bool:
        return self._revision_reader.read_revision() == self.revision

    @cached_property
    def _revision_reader(self) -> RevisionReader:
        return RevisionReader(self.root)

    @cached_property
    def content_version(self) -> str:
        return self.make_content_version(sum(record.tile_count for record in self.sources))

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        """Each source's index in ``sources``, by name."""
        return {record.name: source_index for source_index, record in enumerate(self.sources)}

    @cached_property
    def by_path(self) -> dict[str, SourceRecord]:
        """The source of each file; of a file with several scenes, the first stored scene."""
        records = sorted(self.sources, key=attrgetter("scene"), reverse=True)
        return {path: record for record in records if (path := self.resolve_path(record))}

    @cached_property
    def by_content(self) -> dict[str, list[SourceRecord]]:
        """The sources of each image fingerprint: a file's scenes, and those of its copies."""
        sources = defaultdict(list)
        for record in self.sources:
            if content := record.content:
                sources[content].append(record)
        return dict(sources)

    def list_scenes(self, record: SourceRecord) -> list[SourceRecord]:
        """Return the stored scenes of the file of ``record``, in scene order."""
        if record.scene_count == 1 or record.content is None:
            return [record]
        scenes = (other for other in self.by_content[record.content] if other.path == record.path)
        return sorted(scenes, key=attrgetter("scene"))

    @cached_property
    def by_size(self) -> dict[int, list[SourceRecord]]:
        """The sources by file size in bytes: the candidates when looking for a copy of a file."""
        sources = defaultdict(list)
        for record in self.sources:
            if record.file_stat:
                sources[json.loads(record.file_stat)[0]].append(record)
        return dict(sources)

    def resolve_path(self, record: SourceRecord) -> str | None:
        """Return the path of a source's file, also if it has moved together with the archive."""
        relocated = self.get_relocated_path(record)
        if relocated and not Path(record.path or "").exists() and Path(relocated).exists():
            return relocated
        return record.path

    def get_relocated_path(self, record: SourceRecord) -> str | None:
        """Return where the file would be had it moved with the archive; None if neither has."""
        if record.path is None or record.relative_path is None:
            return None
        path = os.path.normpath(f"{self.root}/{record.relative_path}")
        return None if path == record.path else path

    def make_source(self, record: SourceRecord) -> Source:
        return Source(
            record.name,
            self.resolve_path(record),
            record.tile_count,
            record.width,
            record.height,
            record.mpp,
            record.tile_px,
            json.loads(record.metadata),
            record.kind,
            record.slices,
            record.scene,
        )

    def find_record(self, name_or_path: str) -> SourceRecord:
        """Return the source with this name or file path, or raise ``NotFoundError``."""
        if name_or_path in self.index_by_name:
            return self.sources[self.index_by_name[name_or_path]]
        if record := self.by_path.get(os.path.realpath(Path(name_or_path).expanduser())):
            return record
        from difflib import get_close_matches

        similar_names = get_close_matches(name_or_path, self.index_by_name)
        hint = f"; did you mean {', '.join(similar_names)}?" if similar_names else ""
        raise NotFoundError(f"{self.root}: there is no source {name_or_path!r}{hint}")

    def load_thumbnail(self, record: SourceRecord) -> bytes | None:
        with catalogue.connect(self.root) as connection:
            query = "SELECT jpeg FROM thumbnails WHERE first_tile = ?"
            row = connection.execute(query, (record.first_tile,)).fetchone()
        return row[0] if row else None


def select_sources(
    connection: sqlite3.Connection, clause: str, *parameters: object
) -> list[SourceRecord]:
    """Return the rows of ``sources`` under an SQL ``clause``, from a catalogue of any format."""
    columns = f"*, 0, 1, {UNCHECKED}" if catalogue.get_format(connection) == 1 else "*"
    rows = connection.execute(f"SELECT {columns} FROM sources {clause}", parameters)
    return list(map(SourceRecord._make, rows))


def load_layout(root: Path, connection: sqlite3.Connection) -> Layout:
    state = dict(connection.execute("SELECT key, value FROM state"))
    indexes = {
        index_id: IndexRecord(index_id, feature_set, name, json.loads(options), fitted_on)
        for index_id, feature_set, name, options, fitted_on in connection.execute(
            "SELECT * FROM indexes ORDER BY id"
        )
    }
    segments: dict[int, Segment] = defaultdict(Segment)
    states: dict[str, dict[str, StoredArray]] = {}
    rows = connection.execute("SELECT * FROM arrays ORDER BY segment")
    for file, segment_id, index_id, name, *fields in rows:
        stored = deserialize_array(root, file, *fields)
        if segment_id is None and index_id is None:
            key, _, feature_set = name.partition("/")
            states.setdefault(feature_set, {})[key] = stored
        elif segment_id is None:
            indexes[index_id].state[name] = stored
        elif index_id is None:
            segments[segment_id].arrays[name] = stored
        else:
            segments[segment_id].index_arrays.setdefault(index_id, {})[name] = stored
    revision, next_tile = state["revision"], int(state["next_tile"])
    settings = deserialize_settings(state["settings"])
    return Layout(root, revision, next_tile, settings, dict(segments), [*indexes.values()], states)
