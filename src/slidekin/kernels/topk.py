"""Top-k heaps, and the distribution of a scan over threads.

Kernels are serial and release the GIL. They run on this module's thread pool because numba's
``parallel=True`` can abort when several threads, such as a web server's, call it concurrently.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numba import njit

from slidekin.core.system import get_cpu_count
from slidekin.core.types import Float32Array, Int64Array, Neighbours

type Scalar = Any
"""A scalar whose type numba infers."""
type Scan = Callable[[slice, Int64Array, Float32Array, Int64Array], None]
"""``scan(query_slice, row_ranges, distances, rows)`` pushes rows onto the queries' heaps."""

_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
kernel = njit(nogil=True, cache=True, **_JIT_OPTIONS)
noalloc_kernel = njit(nogil=True, cache=True, **dict[str, Any](_JIT_OPTIONS, _nrt=False))
"""For kernels that allocate no arrays. Disables reference counting, which dominates short loops."""

_MIN_BYTES_PER_THREAD = 2_000_000
_MIN_QUERIES_PER_THREAD = 16


@noalloc_kernel
def push_heap(distances: Float32Array, rows: Int64Array, distance: np.float32, row: int) -> None:
    """Replace the root of a max-heap if ``(distance, row)`` is lexicographically smaller."""
    if (distance, row) >= (distances[0], rows[0]):
        return
    parent = 0
    while 2 * parent + 1 < len(rows):
        child, right = 2 * parent + 1, 2 * parent + 2
        if right < len(rows) and (distances[right], rows[right]) > (distances[child], rows[child]):
            child = right
        if (distances[child], rows[child]) <= (distance, row):
            break
        distances[parent], rows[parent] = distances[child], rows[child]
        parent = child
    distances[parent], rows[parent] = distance, row


@noalloc_kernel
def sort_heap(distances: Float32Array, rows: Int64Array) -> None:
    """Sort a heap that ``push_heap`` filled, in place and in ascending order."""
    for last in range(len(rows) - 1, 0, -1):
        distance, row = distances[last], rows[last]
        distances[last], rows[last] = distances[0], rows[0]
        push_heap(distances[:last], rows[:last], distance, row)


@noalloc_kernel
def has_value_within(values: Float32Array, limit: float) -> bool:
    """Return whether any value is at most ``limit``. An early exit would prevent vectorization."""
    has_match = np.int32(0)
    for i in range(len(values)):
        has_match |= np.int32(values[i] <= limit)
    return bool(has_match)


def search_top_k(
    scan: Scan, query_count: int, k: int, row_ranges: Int64Array, group_count: int, row_bytes: int
) -> Neighbours:
    """Run ``scan`` in parallel and return the sorted ``k`` nearest rows per query and group.

    ``row_ranges`` has one (start, stop, group) per range. Many queries are divided among the
    threads, with one heap each. For few queries, the rows are divided and the heaps are merged.
    """
    row_count = int((row_ranges[:, 1] - row_ranges[:, 0]).sum())
    thread_count = max(
        1, min(get_cpu_count(), row_count * query_count * row_bytes // _MIN_BYTES_PER_THREAD)
    )
    split_by_query = query_count >= thread_count * _MIN_QUERIES_PER_THREAD
    shape = (1 if split_by_query else thread_count, query_count, group_count, k)
    distances, ids = np.full(shape, np.inf, np.float32), np.full(shape, -1, np.int64)
    if split_by_query:
        query_slices = [slice(*bounds) for bounds in _split_range(query_count, thread_count)]
        tasks = [(batch, row_ranges, distances[0, batch], ids[0, batch]) for batch in query_slices]
    else:
        tasks = [
            (slice(None), _slice_row_ranges(row_ranges, *bounds), distances[i], ids[i])
            for i, bounds in enumerate(_split_range(row_count, thread_count))
        ]
    run_in_parallel(lambda batch: scan(*tasks[batch.start]), len(tasks), 1)
    merged_distances, merged_ids = np.concatenate(distances, axis=-1), np.concatenate(ids, axis=-1)
    order = np.lexsort((merged_ids, merged_distances))[..., :k]
    return Neighbours(
        np.take_along_axis(merged_ids, order, -1), np.take_along_axis(merged_distances, order, -1)
    )


def run_in_parallel(function: Callable[[slice], object], item_count: int, batch_size: int) -> None:
    """Call ``function`` on slices of ``batch_size`` items, on this thread and the pool."""
    starts = iter(range(0, item_count, batch_size))

    def process_batches() -> None:
        for start in starts:
            function(slice(start, start + batch_size))

    worker_count = (
        min(get_cpu_count(), -(-item_count // batch_size)) - 1 if item_count > batch_size else 0
    )
    futures = [_get_thread_pool(os.getpid()).submit(process_batches) for _ in range(worker_count)]
    process_batches()
    for future in futures:
        if not future.cancel():
            future.result()


def _split_range(item_count: int, part_count: int) -> list[tuple[int, int]]:
    return list(pairwise(item_count * i // part_count for i in range(part_count + 1)))


@kernel
def _slice_row_ranges(row_ranges: Int64Array, begin: int, end: int) -> Int64Array:
    """Return the ranges that cover positions ``begin:end`` of the concatenated ``row_ranges``."""
    sliced, range_count, preceding_row_count = np.empty_like(row_ranges), 0, 0
    for i in range(len(row_ranges)):
        start, stop = row_ranges[i, 0], row_ranges[i, 1]
        low, high = (
            max(start, start + begin - preceding_row_count),
            min(stop, start + end - preceding_row_count),
        )
        if low < high:
            sliced[range_count, 0], sliced[range_count, 1], sliced[range_count, 2] = (
                low,
                high,
                row_ranges[i, 2],
            )
            range_count += 1
        preceding_row_count += stop - start
    return sliced[:range_count]


@cache
def _get_thread_pool(_process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process ID, since threads do not survive a fork."""
    return ThreadPoolExecutor(get_cpu_count(), thread_name_prefix="slidekin-scan")
