"""Exact top-k on float features, at the cost of a scan over bytes.

Rows and queries are quantized on the same grid (``layouts.create_sketch``). By the triangle
inequality, the distance between two codes minus both quantization errors is a lower bound on the
true distance. The float distance is computed only for rows whose bound can enter the top k, so the
result equals that of a full float scan.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import BLOCK_ROWS
from slidekin.core.types import Float32Array, Int64Array
from slidekin.kernels import simd
from slidekin.kernels.topk import Scalar, has_value_within, kernel, noalloc_kernel, push_heap

L1, L2, COSINE, HAMMING = range(4)
METRICS = {"l1": L1, "l2": L2, "cosine": COSINE, "centred": COSINE, "hamming": HAMMING}
type Bytes = NDArray[np.uint8]
type Sums = NDArray[np.int32]

_QUERY_BATCH_SIZE = 32
_CACHE_BLOCK_ROWS = 64
_CHUNK_ROWS = 64
_ZERO, _HALF, _EPSILON = np.float32(0), np.float32(0.5), np.float32(1e-30)
_RELATIVE_MARGIN = np.float32(1e-5)
"""Allows for float32 rounding, so that a bound never exceeds the computed distance."""


class SketchedRows(NamedTuple):
    """A segment's features and their sketch. ``offset`` is the ID of the first row.

    For the cosine metric, ``radii`` holds each quantized row's distance from the centre. It is
    computed on a row's first scan and is zero until then, so that opening reads no rows.
    """

    offset: int
    features: Float32Array
    codes: Bytes
    errors: Float32Array
    squared_norms: Sums
    low: Float32Array
    step: Float32Array
    radii: Float32Array


@noalloc_kernel
def prepare_query(
    metric: int, row: Float32Array, centre: Float32Array, query: Float32Array
) -> None:
    """Write ``row - centre`` to ``query``, normalized to unit length for the cosine metric."""
    squared_norm = 0.0
    for i in range(len(row)):
        query[i] = row[i] - centre[i]
        squared_norm += np.float64(query[i]) ** 2
    if metric == COSINE:
        inverse_norm = np.float32(1 / max(np.sqrt(squared_norm), 1e-30))
        for i in range(len(row)):
            query[i] *= inverse_norm


@kernel
def prepare_queries(metric: int, rows: Float32Array, centre: Float32Array) -> Float32Array:
    """Return ``prepare_query`` of each of ``rows``."""
    queries = np.empty(rows.shape, np.float32)
    for i in range(len(rows)):
        prepare_query(metric, rows[i], centre, queries[i])
    return queries


@kernel
def _compute_radii(stored: SketchedRows, centre: Float32Array, start: int, stop: int) -> None:
    """Compute the missing radii of rows ``start:stop`` of one block. Data races are benign."""
    block = start // BLOCK_ROWS
    low, step = stored.low[block], np.float64(stored.step[block])
    for row in range(start, stop):
        if stored.radii[row] == 0:
            total = 0.0
            for i in range(len(low)):
                total += (np.float64(low[i]) - centre[i] + step * stored.codes[row, i]) ** 2
            stored.radii[row] = np.sqrt(total)


@kernel
def scan_rows(
    metric: int,
    stored: SketchedRows,
    centre: Float32Array,
    queries: Float32Array,
    row_ranges: Int64Array,
    distances: Float32Array,
    rows: Int64Array,
) -> None:
    """Push the rows of ``row_ranges`` onto the heaps. ``queries`` is from ``prepare_queries``."""
    codes = np.zeros((len(queries), stored.codes.shape[1]), np.uint8)
    terms = np.empty((len(queries), 4), np.float64)
    sums = np.empty((min(len(queries), _QUERY_BATCH_SIZE), BLOCK_ROWS + simd.TILE_ROWS), np.int32)
    bounds = np.empty(BLOCK_ROWS, np.float32)
    best_bounds, best_rows = np.empty(rows.shape[2], np.float32), np.empty(rows.shape[2], np.int64)
    quantized_block = -1
    for range_index in range(len(row_ranges)):
        start, end, group = (
            row_ranges[range_index, 0] - stored.offset,
            row_ranges[range_index, 1] - stored.offset,
            row_ranges[range_index, 2],
        )
        while start < end:
            block = start // BLOCK_ROWS
            stop = min(end, (block + 1) * BLOCK_ROWS)
            if metric == COSINE:
                _compute_radii(stored, centre, start, stop)
            if block != quantized_block:
                _quantize_queries(metric, stored, start, stop, centre, queries, codes, terms)
                quantized_block = block
            for first_query in range(0, len(queries), _QUERY_BATCH_SIZE):
                batch = codes[first_query : first_query + _QUERY_BATCH_SIZE]
                _compare_codes(metric, stored.codes[start:stop], batch, sums)
                for query_index in range(first_query, first_query + len(batch)):
                    query_bounds = bounds[: stop - start]
                    _compute_bounds(
                        metric,
                        stored,
                        start,
                        sums[query_index - first_query],
                        terms[query_index],
                        query_bounds,
                    )
                    heap_distances, heap_rows = (
                        distances[query_index, group],
                        rows[query_index, group],
                    )
                    # Evaluating the lowest bounds first tightens the limit for the other rows.
                    _select_lowest_bounds(query_bounds, heap_distances[0], best_bounds, best_rows)
                    for i in best_rows:
                        if i >= 0:
                            distance = compute_distance(
                                metric, stored.features[start + i], queries[query_index], centre
                            )
                            push_heap(
                                heap_distances, heap_rows, distance, stored.offset + start + i
                            )
                            query_bounds[i] = np.nan
                    if best_rows[0] >= 0:
                        _push_remaining_rows(
                            metric,
                            stored,
                            start,
                            query_bounds,
                            queries[query_index],
                            centre,
                            heap_distances,
                            heap_rows,
                        )
            start = stop


@kernel
def _quantize_queries(
    metric: int,
    stored: SketchedRows,
    start: int,
    stop: int,
    centre: Float32Array,
    queries: Float32Array,
    codes: Bytes,
    terms: NDArray[np.float64],
) -> None:
    """Quantize ``queries`` into ``codes``, on the grid of the block of rows ``start:stop``.

    Each row of ``terms`` receives the quantization error, the excess, the code's squared norm and
    the radius. The excess is the distance to the grid's bounding box (squared, except for L1),
    which contains every quantized row.
    """
    low, step = stored.low[start // BLOCK_ROWS], np.float64(stored.step[start // BLOCK_ROWS])
    # The cosine is scale-invariant, and the rows' mean radius gives a low quantization error.
    query_scale: Scalar = 1.0
    if metric == COSINE:
        query_scale = max(stored.radii[start:stop].mean(), step)
    for query_index in range(len(queries)):
        total_error = excess = squared_norm = squared_radius = 0.0
        for i in range(len(low)):
            shift = np.float64(low[i]) - centre[i]
            value = query_scale * queries[query_index, i] - shift
            clipped = min(max(value, 0.0), 255 * step)
            code = np.rint(clipped * (1 / step))
            codes[query_index, i] = np.int32(code)
            error = (value if metric == COSINE else clipped) - code * step
            total_error += abs(error) if metric == L1 else error**2
            excess += abs(value - clipped) if metric == L1 else (value - clipped) ** 2
            squared_norm += code**2
            squared_radius += (shift + code * step) ** 2
        terms[query_index, 0] = total_error if metric == L1 else np.sqrt(total_error)
        terms[query_index, 1], terms[query_index, 2], terms[query_index, 3] = (
            excess,
            squared_norm,
            np.sqrt(squared_radius),
        )


@kernel
def _compare_codes(metric: int, rows: Bytes, codes: Bytes, sums: Sums) -> None:
    """Set ``sums[query, row]`` to the codes' L1 distance, or their dot product if not ``L1``."""
    last, tiled_query_count = len(rows) - 1, len(codes) // 4 * 4
    for start in range(0, len(rows), _CACHE_BLOCK_ROWS):
        stop = min(len(rows), start + _CACHE_BLOCK_ROWS)
        for query_index in range(0, tiled_query_count, 4):
            for row in range(start, stop, simd.TILE_ROWS):
                if metric == L1:
                    tile = simd.compute_l1_4x4(rows, row, last, codes, query_index)
                else:
                    tile = simd.compute_dot_4x4(rows, row, last, codes, query_index)
                for i in range(16):
                    sums[np.uint64(query_index + i // 4), np.uint64(row + i % 4)] = tile[i]
        for query_index in range(tiled_query_count, len(codes)):
            for row in range(start, stop, simd.TILE_ROWS):
                if metric == L1:
                    strip = simd.compute_l1_4x1(rows, row, last, codes, query_index)
                else:
                    strip = simd.compute_dot_4x1(rows, row, last, codes, query_index)
                for i in range(4):
                    sums[query_index, row + i] = strip[i]


@kernel
def _compute_bounds(
    metric: int,
    stored: SketchedRows,
    start: int,
    sums: Sums,
    terms: NDArray[np.float64],
    bounds: Float32Array,
) -> None:
    """Write lower bounds on one query's distance to the rows from ``start`` into ``bounds``."""
    step, margin_factor = stored.step[start // BLOCK_ROWS], np.float32(1) - _RELATIVE_MARGIN
    query_error, excess = np.float32(terms[0]), np.float32(terms[1])
    query_squared_norm, query_radius = np.int32(terms[2]), np.float32(terms[3])
    errors, squared_norms, radii = (
        stored.errors[start:],
        stored.squared_norms[start:],
        stored.radii[start:],
    )
    if metric == L1:
        for i in range(len(bounds)):
            bounds[i] = (
                (step * np.float32(sums[i]) + excess) * margin_factor - query_error - errors[i]
            )
    elif metric == L2:
        for i in range(len(bounds)):
            code_distance = step * np.sqrt(
                np.float32(np.int32(squared_norms[i] + query_squared_norm - 2 * sums[i]))
            )
            inside_distance = max(code_distance - query_error, _ZERO)
            bounds[i] = (
                np.sqrt(inside_distance * inside_distance + excess) * margin_factor - errors[i]
            )
    else:
        query_direction_error = _bound_direction_error(query_error, query_radius)
        for i in range(len(bounds)):
            a, b = radii[i], query_radius
            code_distance = (
                step
                * step
                * np.float32(np.int32(squared_norms[i] + query_squared_norm - 2 * sums[i]))
            )
            tangential_square = max(
                code_distance - (a - b) * (a - b) - _RELATIVE_MARGIN * (a * a + b * b), _ZERO
            )
            chord = np.sqrt(tangential_square / max(a * b, _EPSILON))
            chord = max(chord - query_direction_error - _bound_direction_error(errors[i], a), _ZERO)
            bounds[i] = _HALF * chord * chord - _RELATIVE_MARGIN


@kernel
def _bound_direction_error(error: np.float32, radius: np.float32) -> np.float32:
    """Bound the change in a vector's direction due to ``error`` (Dunkl-Williams inequality)."""
    return error / max(radius - _HALF * error, _EPSILON)


@kernel
def _select_lowest_bounds(
    bounds: Float32Array, limit: float, best_bounds: Float32Array, best_rows: Int64Array
) -> None:
    """Fill a heap with the lowest ``bounds`` up to ``limit``. Its root row is -1 unless full."""
    best_bounds[:], best_rows[:] = np.nextafter(np.float32(limit), np.float32(np.inf)), -1
    for first in range(0, len(bounds), _CHUNK_ROWS):
        if has_value_within(bounds[first : first + _CHUNK_ROWS], best_bounds[0]):
            for i in range(first, min(len(bounds), first + _CHUNK_ROWS)):
                if bounds[i] < best_bounds[0]:
                    push_heap(best_bounds, best_rows, bounds[i], i)


@kernel
def _push_remaining_rows(
    metric: int,
    stored: SketchedRows,
    start: int,
    bounds: Float32Array,
    query: Float32Array,
    centre: Float32Array,
    heap_distances: Float32Array,
    heap_rows: Int64Array,
) -> None:
    for first in range(0, len(bounds), _CHUNK_ROWS):
        if has_value_within(bounds[first : first + _CHUNK_ROWS], heap_distances[0]):
            for i in range(first, min(len(bounds), first + _CHUNK_ROWS)):
                if bounds[i] <= heap_distances[0]:
                    distance = compute_distance(metric, stored.features[start + i], query, centre)
                    push_heap(heap_distances, heap_rows, distance, stored.offset + start + i)


@noalloc_kernel
def compute_distance(
    metric: int, row: Float32Array, query: Float32Array, centre: Float32Array
) -> np.float32:
    """Return the exact distance. A cosine ``query`` is a unit vector relative to ``centre``."""
    total = squared_norm = _ZERO
    if metric == L1:
        for i in range(len(row)):
            total += abs(row[i] - query[i])
        return total
    if metric == L2:
        for i in range(len(row)):
            total += (row[i] - query[i]) * (row[i] - query[i])
        return np.sqrt(total)
    for i in range(len(row)):
        value = row[i] - centre[i]
        total += value * query[i]
        squared_norm += value * value
    return max(np.float32(1) - total / max(np.sqrt(squared_norm), _EPSILON), _ZERO)
