"""Fitting and building an index on features that are in memory or mapped."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import BLOCK_ROWS, Index, IndexSegment, Searcher
from slidekin.core.types import Arrays, Features

DEFAULT_SAMPLE_SIZE = 32_768
MIN_PARTITIONED_TILE_COUNT = 50_000


@runtime_checkable
class SupportsSampleSize(Protocol):
    """An index that overrides ``DEFAULT_SAMPLE_SIZE``."""

    def get_sample_size(self, row_count: int, column_count: int) -> int:
        """Return how many of ``row_count`` rows to fit on."""


@runtime_checkable
class TunableIndex(Index, SupportsSampleSize, Protocol):
    """An index that is tuned on all rows. Its segments also hold the exact index's arrays."""

    def arrange(self, state: Arrays, blocks: Iterable[Arrays]) -> Iterable[Arrays]:
        """Return a segment's arrays in chunks, given the results of ``build`` for its blocks."""

    def tune(self, state: Arrays, segments: Sequence[IndexSegment]) -> Arrays:
        """Return ``state`` with the parameters that are calibrated on the built ``segments``."""

    def is_tuned(self, state_keys: Container[str]) -> bool:
        """Return whether a stored state has all the arrays that ``tune`` adds."""

    def detect_drift(
        self, state: Arrays, segments: Sequence[IndexSegment], new_row_count: int
    ) -> bool:
        """Return whether to refit. The last ``new_row_count`` live rows postdate the fit."""


def get_default_index(metric: str, tile_count: float) -> str:
    """Return the index that an archive maintains automatically and searches by default."""
    if metric == "local":
        return "vocabulary"
    return "partitioned" if tile_count >= MIN_PARTITIONED_TILE_COUNT else "exact"


def build_chunks(index: Index, state: Arrays, blocks: Iterable[Features]) -> Iterable[Arrays]:
    """Return the index's arrays for one segment, as chunks to concatenate on axis 0."""
    built = map(partial(index.build, state), blocks)  # A loop would hold two blocks at once.
    return index.arrange(state, built) if isinstance(index, TunableIndex) else built


def build_arrays(index: Index, state: Arrays, features: Features) -> Arrays:
    """Return the index's arrays for one segment, concatenated in memory."""
    blocks = (features[start : start + BLOCK_ROWS] for start in range(0, len(features), BLOCK_ROWS))
    chunks_by_name = defaultdict(list)
    for chunk in build_chunks(index, state, blocks):
        for name, array in chunk.items():
            chunks_by_name[name].append(array)
    return {name: np.concatenate(arrays) for name, arrays in chunks_by_name.items()}


def fit_index(
    index: Index,
    row_count: int,
    column_count: int,
    read_sample: Callable[[NDArray[np.int64]], tuple[Features, NDArray[np.int64] | None]],
    build_segments: Callable[[Arrays], Sequence[IndexSegment]],
) -> tuple[Arrays, Sequence[IndexSegment]]:
    """Sample, fit, build and tune an index. Return the arguments of its ``open``.

    ``read_sample`` returns the features and labels at sorted indices in ``range(row_count)``.
    ``build_segments`` builds every segment from the fitted state.
    """
    sample_size = DEFAULT_SAMPLE_SIZE if index.needs_sample else 1
    if isinstance(index, SupportsSampleSize):
        sample_size = index.get_sample_size(row_count, column_count)
    sample = np.random.default_rng(0).choice(row_count, min(row_count, sample_size), replace=False)
    state = index.fit(*read_sample(np.sort(sample)))
    segments = build_segments(state)
    return index.tune(state, segments) if isinstance(index, TunableIndex) else state, segments


def build_memory_searcher(
    index: Index, features: Features, labels: NDArray[np.int64] | None = None
) -> Searcher:
    """Fit, build and open an index over one array of features, with no archive."""
    state, segments = fit_index(
        index,
        len(features),
        features.shape[1],
        lambda rows: (features[rows], None if labels is None else labels[rows]),
        lambda state: [IndexSegment(features, build_arrays(index, state, features))],
    )
    return index.open(state, segments)
