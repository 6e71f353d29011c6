"""Exact search: every row is compared with the query."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import IndexSegment, Searcher
from slidekin.core.types import Arrays, Features
from slidekin.kernels import layouts


class ExactIndex:
    needs_sample = False
    uses_source_labels = False

    def __init__(self, metric: str) -> None:
        self.metric = metric

    def fit(self, features: Features, labels: NDArray[np.int64] | None) -> Arrays:
        return {}

    def build(self, state: Arrays, block: Features) -> Arrays:
        if self.metric == "hamming":
            return {"interleaved": layouts.interleave_codes(block)}
        return layouts.create_sketch(block, norm=1 if self.metric == "l1" else 2)

    def open(self, state: Arrays, segments: Sequence[IndexSegment]) -> Searcher:
        from slidekin.indexes import scanners  # Imports numba, which only a search needs.

        if self.metric == "hamming":
            return scanners.HammingScanner(segments)
        return scanners.DenseScanner(self.metric, segments)
