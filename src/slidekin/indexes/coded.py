"""Indexes that encode features as codes and search the codes exhaustively."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.protocols import IndexSegment, Searcher
from slidekin.core.types import Arrays, Features, Neighbours
from slidekin.indexes.exact import ExactIndex


class CodedIndex(ABC):
    """The base class of hashing and projection indexes, which implement ``fit`` and ``encode``."""

    needs_sample = True
    uses_source_labels = False
    code_metric: str
    """The distance metric between codes."""

    def __init__(self, metric: str) -> None:
        if metric == "hamming":
            raise SlidekinError("these features are binary codes already; use the exact index")
        self.metric = metric

    @abstractmethod
    def fit(self, features: Features, labels: NDArray[np.int64] | None) -> Arrays: ...

    @abstractmethod
    def encode(self, state: Arrays, features: Features) -> Features: ...

    def encode_query(self, state: Arrays, features: Features) -> Features:
        """Return query codes, which differ from stored codes only in asymmetric methods."""
        return self.encode(state, features)

    def build(self, state: Arrays, block: Features) -> Arrays:
        encoded = self.encode(state, block)
        arrays = ExactIndex(self.code_metric).build({}, encoded)
        # The interleaved layout is lossless for binary codes, so they are not stored a second time.
        return arrays if self.code_metric == "hamming" else {"encoded": encoded, **arrays}

    def open(self, state: Arrays, segments: Sequence[IndexSegment]) -> Searcher:
        if self.code_metric != "hamming":
            segments = [
                replace(segment, features=segment.arrays["encoded"]) for segment in segments
            ]
        return CodeSearcher(self, state, ExactIndex(self.code_metric).open({}, segments))


@dataclass(frozen=True)
class CodeSearcher:
    """Encodes queries and delegates to a searcher of the codes."""

    index: CodedIndex
    state: Arrays
    code_searcher: Searcher

    def search(
        self, queries: Features, k: int, row_ranges: NDArray[np.int64], group_count: int = 1
    ) -> Neighbours:
        return self.code_searcher.search(
            self.index.encode_query(self.state, queries), k, row_ranges, group_count
        )
