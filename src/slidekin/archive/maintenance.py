"""Committing and merging segments, and keeping the stored indexes consistent with them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from slidekin.archive import online, staleness
from slidekin.archive.reader import create_index, load_arrays, open_reader_for_index
from slidekin.core.errors import SlidekinError
from slidekin.core.protocols import BLOCK_ROWS, Index
from slidekin.core.types import Arrays
from slidekin.indexes import fitting
from slidekin.store.arrays import StoredArray
from slidekin.store.records import Segment, Settings, SourceRecord, get_feature_array_name
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer

_MERGE_RATIO = 4
"""New segments are merged once the result is this many times the size of the oldest, so a
tile is rewritten a logarithmic number of times."""
_MAX_MERGE_ROWS = 2**21


def initialize_archive(
    writer: Writer, settings: Settings, states: Mapping[str, Arrays] | None = None
) -> None:
    """Finalize the settings and feature ``states`` of an archive that has no segment yet."""
    if writer.get_layout().segments:
        return
    stored = {name: writer.save_arrays([state]) for name, state in (states or {}).items()}
    with writer.open_transaction() as transaction:
        transaction.set_settings(replace(settings, provisional=False))
        transaction.remove_indexes()
        transaction.remove_states()
        transaction.put_states(stored)
        for feature_set in settings.feature_sets:
            if fitting.get_default_index(feature_set.metric, 0) == "exact":
                transaction.put_index((feature_set.name, "exact"), {}, "", {}, {})


def commit_segment(
    writer: Writer,
    arrays: dict[str, StoredArray],
    sources: Iterable[tuple[SourceRecord, bytes | None]],
) -> None:
    """Commit ``arrays`` as a segment. Each of ``sources`` replaces any stored one of its name."""
    segment = _build_segment(writer, arrays)
    with writer.open_transaction() as transaction:
        transaction.add_segment(segment, sources)
    online.update_indexes(writer, arrays, _build_index_arrays)
    segments, total, oldest_id = writer.get_layout().segments, 0, None
    for segment_id in reversed(segments):
        total += segments[segment_id].row_count
        if _MERGE_RATIO * segments[segment_id].row_count <= total <= _MAX_MERGE_ROWS:
            oldest_id = segment_id
    if oldest_id is not None:
        segment_ids = list(segments)
        _merge_group(writer, segment_ids[segment_ids.index(oldest_id) :])


def merge_segments(writer: Writer) -> None:
    """Rewrite the archive as the fewest segments, without the rows of removed sources."""
    segments = writer.get_layout().segments
    groups: list[list[int]] = []
    live_counts: list[int] = []
    for segment_id in segments:
        tile_count = sum(record.tile_count for record in writer.list_segment_sources(segment_id))
        if not groups or live_counts[-1] + tile_count > _MAX_MERGE_ROWS:
            groups.append([])
            live_counts.append(0)
        groups[-1].append(segment_id)
        live_counts[-1] += tile_count
    for group, tile_count in zip(groups, live_counts, strict=True):
        if len(group) > 1 or segments[group[0]].row_count > tile_count:
            _merge_group(writer, group)


def store_index(writer: Writer, feature_set: str, name: str, options: Mapping[str, object]) -> None:
    """Fit an index on the stored features, build it for every segment, and commit it."""
    snapshot = Snapshot.load(writer.root)
    state, segments = write_index(writer, snapshot, feature_set, name, options)
    with writer.open_transaction() as transaction:
        transaction.put_index(
            (feature_set, name), options, snapshot.content_version, state, segments
        )


def write_index(
    writer: Writer, snapshot: Snapshot, feature_set: str, name: str, options: Mapping[str, object]
) -> tuple[dict[str, StoredArray], dict[int, dict[str, StoredArray]]]:
    """Fit an index on ``snapshot``. Return its state and each segment's arrays, uncommitted."""
    index = create_index(snapshot.settings, feature_set, name, options)
    built: dict[int, dict[str, StoredArray]] = {}

    def build_segments(state: Arrays) -> list[Arrays]:
        for segment_id, segment in snapshot.segments.items():
            features = segment.arrays[get_feature_array_name(feature_set)]
            built[segment_id] = _build_index_arrays(writer, index, state, features)
        return [load_arrays(arrays) for arrays in built.values()]

    reader = open_reader_for_index(snapshot, feature_set, index)
    state, _ = reader.fit_index(index, feature_set, options, build_segments)
    return writer.save_arrays([state]), built


def refit_indexes(writer: Writer) -> None:
    """Store the default indexes that the archive lacks, and refit the stale ones."""
    layout, contents = writer.get_layout(), writer.get_content_version()
    if not layout.segments:
        return
    for feature_set in layout.settings.feature_sets:
        sizes = 0, staleness.parse_contents(contents)[1]
        for name in dict.fromkeys(fitting.get_default_index(feature_set.metric, n) for n in sizes):
            if not layout.get_index(feature_set.name, name):
                store_index(writer, feature_set.name, name, {})
    for record in layout.indexes:
        index = create_index(layout.settings, record.feature_set, record.name, record.options)
        arguments = writer, record.feature_set, record.name, record.options
        if staleness.is_stale(layout.settings, contents, record, index):
            store_index(*arguments)
        elif isinstance(index, fitting.TunableIndex):
            if staleness.check_drift(writer, contents, record, index):
                store_index(*arguments)
        elif staleness.is_fitted_on_removed_tiles(writer, record, index):
            # Refitting changes this index's distances, which ``compact`` should leave alone.
            # If it fails, the stored index stays valid; ``compact`` retries and reports the error.
            with suppress(SlidekinError):
                store_index(*arguments)


def _merge_group(writer: Writer, segment_ids: list[int]) -> None:
    segments = writer.get_layout().segments
    records = [
        record for segment_id in segment_ids for record in writer.list_segment_sources(segment_id)
    ]
    for segment_id in segment_ids:  # Otherwise damage would be copied under a fresh checksum.
        for array in segments[segment_id].arrays.values():
            array.verify()

    def read_live_rows() -> Iterator[Arrays]:
        for segment_id, first, stop in _list_row_ranges(records):
            for name, array in segments[segment_id].arrays.items():
                yield from ({name: chunk} for chunk in array.iter_chunks(first, stop))

    merged, row = _build_segment(writer, writer.save_arrays(read_live_rows())), 0
    with writer.open_transaction() as transaction:
        transaction.put_segment(segment_ids[0], merged)
        for record in records:
            transaction.move_source(record, segment_ids[0], row)
            row += record.tile_count
    writer.delete_orphans()


def _list_row_ranges(records: Iterable[SourceRecord]) -> list[list[int]]:
    """Return the rows of ``records`` as [segment, start, stop], with adjacent ranges merged."""
    ranges: list[list[int]] = []
    for record in records:
        if not ranges or ranges[-1][::2] != [record.segment, record.first_row]:
            ranges.append([record.segment, record.first_row, record.first_row])
        ranges[-1][2] += record.tile_count
    return ranges


def _build_segment(writer: Writer, arrays: dict[str, StoredArray]) -> Segment:
    layout, segment = writer.get_layout(), Segment(arrays)
    for record in layout.indexes:
        index = create_index(layout.settings, record.feature_set, record.name, record.options)
        features = arrays[get_feature_array_name(record.feature_set)]
        state = load_arrays(record.state)
        segment.index_arrays[record.id] = _build_index_arrays(writer, index, state, features)
    return segment


def _build_index_arrays(
    writer: Writer, index: Index, state: Arrays, features: StoredArray
) -> dict[str, StoredArray]:
    starts = range(0, features.shape[0], BLOCK_ROWS)
    blocks = (features.read(start, start + BLOCK_ROWS) for start in starts)
    return writer.save_arrays(fitting.build_chunks(index, state, blocks))
