"""The typical kind and tile size of an archive's sources, which apply to ambiguous images."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from statistics import mode

from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot

_MAX_SAMPLE_SIZE = 1000


def estimate_dominant_kind(snapshot: Snapshot) -> str | None:
    """Return the most frequent ``kind`` in a sample of sources, or None if there are none."""
    sample = snapshot.sources[:: 1 + len(snapshot.sources) // _MAX_SAMPLE_SIZE]
    return mode(record.kind for record in sample) if sample else None


def find_median_source(records: Sequence[SourceRecord]) -> SourceRecord:
    """Return the source whose tile size in pixels is the median over all tiles of ``records``."""
    ordered = sorted(records, key=attrgetter("tile_px"))
    cumulative_tiles = list(accumulate(record.tile_count for record in ordered))
    return ordered[bisect_left(cumulative_tiles, cumulative_tiles[-1] / 2)]
