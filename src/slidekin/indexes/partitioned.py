"""The default index of large archives: partitioned compact codes with exact rescoring."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.protocols import IndexSegment, Searcher
from slidekin.core.types import Arrays, Features

_SAMPLE_FACTOR = 80
_MAX_SAMPLED_VALUES = 2**28


class PartitionedIndex:
    """Finds at least the fraction ``recall`` of the nearest neighbours, with exact distances.

    ``codebook`` makes the codes, ``kernels.probe`` searches them, and ``calibration`` sets its
    parameters. They import numba, so each is imported where it is needed.
    """

    needs_sample = True
    uses_source_labels = False

    def __init__(self, metric: str, recall: float = 0.95) -> None:
        if metric == "local":
            raise SlidekinError("local descriptors cannot be partitioned; use the vocabulary index")
        if not isinstance(recall, int | float) or not 0.5 <= recall <= 1:
            raise SlidekinError(f"recall must be a fraction from 0.5 to 1, not {recall!r}")
        self.metric, self.recall = metric, recall

    def get_sample_size(self, row_count: int, column_count: int) -> int:
        """Return a size proportional to √``row_count``; the partition count follows from it."""
        return min(_SAMPLE_FACTOR * math.isqrt(row_count), _MAX_SAMPLED_VALUES // column_count)

    def fit(self, features: Features, labels: NDArray[np.int64] | None) -> Arrays:
        from slidekin.indexes import codebook

        return codebook.fit_codebook(self.metric, features)

    def build(self, state: Arrays, block: Features) -> Arrays:
        from slidekin.indexes import codebook

        packed, partitions = codebook.encode_block(self.metric, state, block)
        return {"packed": packed, "partitions": partitions}

    def arrange(self, state: Arrays, blocks: Iterable[Arrays]) -> Iterator[Arrays]:
        """Sort a segment by partition. ``rows`` has each slot's row, and ``slots`` the reverse."""
        from slidekin.indexes.codebook import reorder_partitions
        from slidekin.kernels.interleaved import create_table

        built = list(blocks)
        partitions = np.concatenate([block["partitions"] for block in built])
        packed = np.concatenate([block["packed"] for block in built])
        built.clear()
        rows = partitions.argsort(kind="stable").astype(np.uint32)
        sizes = np.bincount(partitions, minlength=len(state["centroids"]))
        starts, slots = np.pad(np.cumsum(sizes), (1, 0)), np.empty_like(rows)
        if self.metric != "hamming":
            yield {"means": create_table(reorder_partitions(state, packed, rows, starts))}
        slots[rows] = np.arange(len(rows))
        yield {"rows": rows, "slots": slots, "starts": starts}
        for start in range(0, len(rows), 2**16):
            yield {"table": create_table(packed[rows[start : start + 2**16]])}

    def tune(self, state: Arrays, segments: Sequence[IndexSegment]) -> Arrays:
        from slidekin.indexes.calibration import calibrate_tiers

        tiers = calibrate_tiers(self.metric, state, segments, self.recall)
        return {**state, **tiers.to_state()}

    def is_tuned(self, state_keys: Container[str]) -> bool:
        return "tier_parameters" in state_keys

    def detect_drift(
        self, state: Arrays, segments: Sequence[IndexSegment], new_row_count: int
    ) -> bool:
        from slidekin.indexes.calibration import detect_drift

        return self.recall < 1 and detect_drift(
            self.metric, state, segments, self.recall, new_row_count
        )

    def open(self, state: Arrays, segments: Sequence[IndexSegment]) -> Searcher:
        from slidekin.indexes.partition_search import PartitionSearcher

        return PartitionSearcher(self.metric, state, segments)
