"""Updating online indexes, which continue to learn from each added segment."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, runtime_checkable

from slidekin.archive.reader import create_index, load_arrays
from slidekin.core.protocols import BLOCK_ROWS, Index
from slidekin.core.types import Arrays, Features
from slidekin.store.arrays import StoredArray
from slidekin.store.records import get_feature_array_name
from slidekin.store.writer import Writer

type BuildArrays = Callable[[Writer, Index, Arrays, StoredArray], dict[str, StoredArray]]


@runtime_checkable
class OnlineIndex(Protocol):
    def update(self, state: Arrays, blocks: Iterable[Features]) -> tuple[Arrays, bool]:
        """Return the state after learning from ``blocks``, and whether old codes are invalid."""


def update_indexes(writer: Writer, added: Mapping[str, StoredArray], build: BuildArrays) -> None:
    """Update the online indexes with the arrays of a segment that has just been committed.

    New hash functions are stored in one transaction with the new codes of every segment, so a
    search never mixes old and new.
    """
    layout = writer.get_layout()
    for record in layout.indexes:
        index = create_index(layout.settings, record.feature_set, record.name, record.options)
        if not isinstance(index, OnlineIndex):
            continue
        name = get_feature_array_name(record.feature_set)
        starts = range(0, added[name].shape[0], BLOCK_ROWS)
        state, needs_rebuild = index.update(
            load_arrays(record.state),
            (added[name].read(start, start + BLOCK_ROWS) for start in starts),
        )
        built = {
            segment_id: build(writer, index, state, segment.arrays[name])
            if needs_rebuild
            else segment.index_arrays[record.id]
            for segment_id, segment in layout.segments.items()
        }
        stored, key = writer.save_arrays([state]), (record.feature_set, record.name)
        with writer.open_transaction() as transaction:
            transaction.put_index(key, record.options, record.fitted_on, stored, built)
