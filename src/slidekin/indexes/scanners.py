"""Searchers that run the exact scan kernels over several segments."""

from collections.abc import Iterator, Sequence

import numpy as np

from slidekin.core.protocols import IndexSegment
from slidekin.core.types import Features, Float32Array, Int64Array, Neighbours
from slidekin.kernels import dense, hamming, layouts
from slidekin.kernels.topk import search_top_k


class HammingScanner:
    def __init__(self, segments: Sequence[IndexSegment]) -> None:
        self._offsets = compute_segment_offsets(segments)
        self._interleaved = [make_read_only(segment.arrays["interleaved"]) for segment in segments]

    def search(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int = 1
    ) -> Neighbours:
        words = layouts.pack_words(queries)

        def run_task(
            batch: slice, task_ranges: Int64Array, distances: Float32Array, rows: Int64Array
        ) -> None:
            for i, ranges in split_by_segment(self._offsets, task_ranges):
                offset = int(self._offsets[i])
                hamming.scan_codes(
                    self._interleaved[i], offset, words[batch], ranges, distances, rows
                )

        return search_top_k(run_task, len(queries), k, row_ranges, group_count, queries.shape[1])


class DenseScanner:
    def __init__(self, metric: str, segments: Sequence[IndexSegment]) -> None:
        self._metric = dense.METRICS[metric]
        self._offsets = compute_segment_offsets(segments)
        column_count = segments[0].features.shape[1]
        self.centre = (
            _compute_centre(segments) if metric == "centred" else np.zeros(column_count, np.float32)
        )
        self._rows = [
            self._prepare_rows(segment, int(self._offsets[i])) for i, segment in enumerate(segments)
        ]

    def _prepare_rows(self, segment: IndexSegment, offset: int) -> dense.SketchedRows:
        codes, slack, square, low, step = (
            make_read_only(segment.arrays[name])
            for name in ("codes", "slack", "square", "low", "step")
        )
        radius = np.zeros(len(codes), np.float32)
        return dense.SketchedRows(
            offset, make_read_only(segment.features), codes, slack, square, low, step, radius
        )

    def search(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int = 1
    ) -> Neighbours:
        prepared = dense.prepare_queries(
            self._metric, make_read_only(np.asarray(queries, np.float32)), self.centre
        )

        def run_task(
            batch: slice, task_ranges: Int64Array, distances: Float32Array, rows: Int64Array
        ) -> None:
            for i, ranges in split_by_segment(self._offsets, task_ranges):
                stored = self._rows[i]
                dense.scan_rows(
                    self._metric, stored, self.centre, prepared[batch], ranges, distances, rows
                )

        return search_top_k(run_task, len(queries), k, row_ranges, group_count, queries.shape[1])


def _compute_centre(segments: Sequence[IndexSegment]) -> Float32Array:
    """Return the mean of the live rows and one zero row, so a single row keeps a direction."""
    total, count = 0.0, 1
    for segment in segments:
        total = total + segment.arrays["total"].sum(axis=0)
        count += len(segment.features)
        for start, stop in segment.removed_ranges:
            total -= segment.features[start:stop].sum(axis=0, dtype=np.float64)
            count -= stop - start
    return np.asarray(total / count, np.float32)


def compute_segment_offsets(segments: Sequence[IndexSegment]) -> Int64Array:
    """Return the first row index of each segment, followed by the total row count."""
    return np.cumsum([0, *(len(segment.features) for segment in segments)])


def split_by_segment(
    offsets: Int64Array, row_ranges: Int64Array
) -> Iterator[tuple[int, Int64Array]]:
    """Yield the index and the row ranges of each segment that has any."""
    edges = row_ranges[:, 0].searchsorted(offsets).tolist()
    for i in range(len(offsets) - 1):
        if edges[i] < edges[i + 1]:
            yield i, row_ranges[edges[i] : edges[i + 1]]


def make_read_only(array: Features) -> Features:
    """Return a read-only view, so that memory-mapped and in-memory arrays share one kernel."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
