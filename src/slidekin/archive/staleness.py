"""Deciding when a stored index must be refitted."""

from itertools import chain
from math import inf

import numpy as np

from slidekin.archive import online
from slidekin.archive.reader import load_arrays, open_reader_for_index
from slidekin.core.errors import DamagedError
from slidekin.core.protocols import Index
from slidekin.indexes import fitting
from slidekin.store.records import IndexRecord, Settings
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer

_REFIT_FRACTION = 0.5
"""A default index is refitted once this fraction of its fitted tiles has been added or removed."""
_DRIFT_INTERVAL = 1 / 16
"""Recall is tested each time that this fraction of the tiles has been added or removed."""
_TESTED_ON_KEY = "tested_on"
"""The array in an index's state that holds the archive's ``contents`` at its last drift test."""


def is_fitted_on_removed_tiles(writer: Writer, record: IndexRecord, index: Index) -> bool:
    """Return whether any tile that the state of ``index`` may depend on has been removed."""
    if not index.needs_sample:
        return False
    if not _count_changes(record.fitted_on, writer.get_content_version())[1]:
        return False
    if isinstance(index, online.OnlineIndex):
        return True
    fitted_next_tile, fitted_count = parse_contents(record.fitted_on)
    sources = chain.from_iterable(map(writer.list_segment_sources, writer.get_layout().segments))
    return sum(s.tile_count for s in sources if s.first_tile < fitted_next_tile) < fitted_count


def is_stale(settings: Settings, contents: str, record: IndexRecord, index: Index) -> bool:
    """Return whether ``record`` needs a refit, judging by tile counts and its state's keys."""
    if isinstance(index, fitting.TunableIndex) and not index.is_tuned(record.state):
        return True
    if record.name == fitting.get_default_index(
        settings.get_feature_set(record.feature_set).metric, inf
    ):
        fitted_count = parse_contents(record.fitted_on)[1]
        return sum(_count_changes(record.fitted_on, contents)) >= _REFIT_FRACTION * fitted_count
    return index.uses_source_labels and record.fitted_on != contents


def check_drift(
    writer: Writer, contents: str, record: IndexRecord, index: fitting.TunableIndex
) -> bool:
    """Test recall if enough tiles have changed since the last test, and record a pass."""
    tested_on = record.fitted_on
    if _TESTED_ON_KEY in record.state:
        tested_on = ":".join(map(str, record.state[_TESTED_ON_KEY].load()))
    first_new_tile = parse_contents(record.fitted_on)[0]
    tested_count = parse_contents(tested_on)[1]
    if sum(_count_changes(tested_on, contents)) < _DRIFT_INTERVAL * tested_count:
        return False
    snapshot = Snapshot.load(writer.root)
    built = {key: segment.index_arrays[record.id] for key, segment in snapshot.segments.items()}
    new_count = sum(s.tile_count for s in snapshot.sources if s.first_tile >= first_new_tile)
    try:
        reader = open_reader_for_index(snapshot, record.feature_set, index)
        segments = reader.list_segments(
            record.feature_set, index, list(map(load_arrays, built.values()))
        )
        state = load_arrays(record.state)
    except DamagedError:  # Searches report the damage, and ``remove`` is a step in its repair.
        return False
    if index.detect_drift(state, segments, new_count):
        return True
    stored = record.state | writer.save_arrays(
        [{_TESTED_ON_KEY: np.array(parse_contents(contents))}]
    )
    with writer.open_transaction() as transaction:
        key = record.feature_set, record.name
        transaction.put_index(key, record.options, record.fitted_on, stored, built)
    return False


def _count_changes(earlier_contents: str, contents: str) -> tuple[int, int]:
    """Return how many tiles were added, and how many removed, between two ``contents``."""
    next_tile, tile_count = parse_contents(contents)
    earlier_next_tile, earlier_count = parse_contents(earlier_contents)
    added_count = next_tile - earlier_next_tile
    return added_count, earlier_count + added_count - tile_count


def parse_contents(contents: str) -> list[int]:
    """Return the ``next_tile`` and the number of live tiles in a ``Snapshot.content_version``."""
    return [int(count) for count in contents.split(":")]
