"""Writing sources to segments. A commit waits for the disk, so each covers a few seconds' work."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from slidekin.archive import maintenance
from slidekin.core.types import Arrays, Boxes, Features, FeatureSet
from slidekin.store.arrays import ArraySetWriter, StoredArray
from slidekin.store.records import BOXES, SourceRecord, get_feature_array_name
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer

type RecordWithThumbnail = tuple[SourceRecord, bytes | None]
type FittedStates = Mapping[str, Arrays]
"""The fitted arrays of each feature set's transformers."""

_COMMIT_INTERVAL_S = 2.0


@dataclass(frozen=True)
class PendingSegment:
    """Synced ``arrays`` that the catalogue does not name yet, with ``sources`` in row order."""

    feature_sets: Sequence[FeatureSet]
    arrays: dict[str, StoredArray]
    sources: list[RecordWithThumbnail]


class SegmentWriter:
    """Appends sources to ``array_writer``, and periodically passes the finished ones to ``commit``.

    Call ``append_tiles`` any number of times, and then ``finish_source`` or ``discard_source``.
    """

    def __init__(
        self, array_writer: ArraySetWriter, commit: Callable[[PendingSegment], None]
    ) -> None:
        self._array_writer, self._commit = array_writer, commit
        self._feature_sets: Sequence[FeatureSet] = ()
        self._sources: list[RecordWithThumbnail] = []
        self._flush_time = time.monotonic()

    def append_tiles(
        self, boxes: Boxes, feature_sets: Sequence[FeatureSet], features: Sequence[Features]
    ) -> None:
        """Append ``boxes``, and one array of ``features`` for each of ``feature_sets``."""
        self._feature_sets = feature_sets
        names = (get_feature_array_name(feature_set.name) for feature_set in feature_sets)
        self._array_writer.append({BOXES: boxes, **dict(zip(names, features, strict=True))})

    def finish_source(self, record: SourceRecord, thumbnail: bytes | None = None) -> None:
        """Assign the appended tiles to ``record``, which replaces any source of its name."""
        self._array_writer.set_savepoint()
        self._sources.append((record, thumbnail))
        self._flush_if_due()

    def discard_source(self) -> None:
        """Drop the tiles appended since the last finished source."""
        self._array_writer.rollback()
        self._flush_if_due()

    def flush(self) -> None:
        if self._sources:
            self._commit(
                PendingSegment(self._feature_sets, self._array_writer.finish(), self._sources)
            )
        self._sources, self._flush_time = [], time.monotonic()

    def _flush_if_due(self) -> None:
        if time.monotonic() - self._flush_time > _COMMIT_INTERVAL_S:
            self.flush()


@contextmanager
def open_segment_writer(
    writer: Writer, states: FittedStates | None = None
) -> Iterator[SegmentWriter]:
    """Yield a segment writer that commits to ``writer``, and flush it unless the block raises."""
    with writer.create_array_writer() as array_writer:
        segment_writer = SegmentWriter(array_writer, lambda s: commit_segment(writer, s, states))
        yield segment_writer
        segment_writer.flush()


def commit_segment(writer: Writer, segment: PendingSegment, states: FittedStates | None) -> None:
    """Add ``segment`` to the archive. The first one also stores its feature sets and ``states``."""
    feature_sets = tuple(
        replace(
            feature_set, columns=segment.arrays[get_feature_array_name(feature_set.name)].shape[1]
        )
        for feature_set in segment.feature_sets
    )
    maintenance.initialize_archive(
        writer, replace(writer.get_layout().settings, feature_sets=feature_sets), states
    )
    maintenance.commit_segment(writer, segment.arrays, segment.sources)


def update_records(writer: Writer, updates: Sequence[RecordWithThumbnail]) -> None:
    """Replace the records of stored sources, and each thumbnail that is not None."""
    if updates:
        snapshot = Snapshot.load(writer.root)
        with writer.open_transaction() as transaction:
            for record, thumbnail in updates:
                stored = snapshot.find_record(record.name)  # A merge may have moved its rows.
                transaction.put_source(
                    record._replace(segment=stored.segment, first_row=stored.first_row)
                )
                if thumbnail:
                    transaction.put_thumbnail(record, thumbnail)


def remove_sources(writer: Writer, names: Sequence[str]) -> None:
    """Remove those of ``names`` that are stored."""
    if names:
        snapshot = Snapshot.load(writer.root)
        if records := [
            snapshot.find_record(name) for name in names if name in snapshot.index_by_name
        ]:
            with writer.open_transaction() as transaction:
                for record in records:
                    transaction.remove_source(record)
