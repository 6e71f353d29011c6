"""Projection and quantization of features for interleaved tables."""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float32Array
from slidekin.kernels import dense
from slidekin.kernels.interleaved import (
    BINARY,
    FULL_LANE_MASK,
    LANES,
    Keys,
    SignedBytes,
    Table,
    find_min_key,
    score_binary_group,
    score_group,
)
from slidekin.kernels.simd import CACHE_LINE_BYTES
from slidekin.kernels.topk import Scalar, kernel, noalloc_kernel
from slidekin.kernels.tournament import INFINITY_KEY

_EPSILON = np.float32(1e-30)
_QUERY_BATCH_SIZE = 32
_OPTIMAL_STEPS = 0.0, 1.596, 0.996, 0.0, 0.335
"""The optimal uniform step for a standard normal variable, indexed by bit count (Max, 1960)."""


@noalloc_kernel
def quantize_vector(values: Float32Array, quantized: SignedBytes) -> tuple[np.float32, np.float32]:
    """Fill ``quantized`` so that ``values ≈ step * quantized``. Return the step and its sum."""
    max_magnitude_bits = np.int32(0)
    # Magnitudes order like their bit patterns, and an integer maximum vectorizes.
    for i in range(len(values)):
        max_magnitude_bits = max(
            max_magnitude_bits, np.int32(np.float32(values[i]).view(np.int32) & 0x7FFFFFFF)
        )
    step = max(np.int32(max_magnitude_bits).view(np.float32) / np.float32(127), _EPSILON)
    inverse_step, code_sum = np.float32(1) / step, np.int32(0)
    for i in range(len(values)):
        byte = np.int32(np.rint(values[i] * inverse_step))
        quantized[i] = byte
        code_sum = np.int32(code_sum + byte)
    return step, np.float32(code_sum)


@noalloc_kernel
def create_score_terms(
    bits: int, factor: Scalar, code_sum: Scalar, base: Scalar
) -> tuple[np.float32, ...]:
    """Return the ``terms`` of ``score_group`` for a query whose bytes sum to ``code_sum``."""
    return np.float32(factor), np.float32(code_sum * (2**bits - 1) / 2), np.float32(base)


@noalloc_kernel
def score_table(
    bits: int,
    table: Table,
    query: SignedBytes,
    terms: tuple[np.float32, ...],
    out: Float32Array | Keys,
) -> None:
    group_count, line_count, _ = table.shape
    table_address = np.int64(table.ctypes.data)
    for group in range(group_count):
        address = table_address + group * line_count * CACHE_LINE_BYTES
        if bits == BINARY:  # A function call costs more than scoring a short code.
            score_binary_group(
                address, line_count, query, terms, FULL_LANE_MASK, out, group * LANES
            )
        else:
            score_group(bits, address, line_count, query, terms, FULL_LANE_MASK, out, group * LANES)


@noalloc_kernel
def project_row(
    axes: Table, row: Float32Array, scratch: Float32Array, quantized: SignedBytes, out: Float32Array
) -> None:
    """Write the projection of ``row`` onto ``axes`` to ``out``.

    The row is quantized, and then its residual, since one large value can set a coarse step.
    ``scratch`` needs ``len(row) + len(out)`` entries, and ``quantized`` the width of ``axes``.
    """
    residual, correction = scratch[: len(row)], scratch[len(row) :]
    step, code_sum = quantize_vector(row, quantized)
    score_table(8, axes, quantized, create_score_terms(8, step, code_sum, 0.0), out)
    for i in range(len(row)):
        residual[i] = row[i] - step * np.float32(quantized[i])
    step, code_sum = quantize_vector(residual, quantized)
    score_table(8, axes, quantized, create_score_terms(8, step, code_sum, 0.0), correction)
    for i in range(len(out)):
        out[i] += correction[i]


@kernel
def project_rows(
    metric: int,
    rows: Float32Array,
    origin: Float32Array,
    axes: Table,
    projections: Float32Array,
    squared_residuals: Float32Array,
) -> None:
    """Write each row's projection onto ``axes``, and the squared norm of its residual."""
    row = np.empty(rows.shape[1], np.float32)
    scratch = np.empty(len(row) + projections.shape[1], np.float32)
    quantized = np.zeros(4 * axes.shape[1], np.int8)
    for i in range(len(rows)):
        dense.prepare_query(metric, rows[i], origin, row)
        project_row(axes, row, scratch, quantized, projections[i])
        squared_residuals[i] = max(
            compute_dot(row, row) - compute_dot(projections[i], projections[i]), 0
        )


@noalloc_kernel
def compute_dot(a: Float32Array, b: Float32Array) -> Scalar:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def quantize_projections(
    projections: Float32Array, quantized: SignedBytes, terms: Float32Array
) -> None:
    """Quantize ``projections`` into queries whose scores rank centroids by distance."""
    for i in range(len(projections)):
        step, code_sum = quantize_vector(projections[i], quantized[i])
        terms[i, 0], terms[i, 1], terms[i, 2] = create_score_terms(
            8, -2 * step, code_sum, compute_dot(projections[i], projections[i])
        )


@kernel
def find_nearest_rows(
    bits: int, table: Table, queries: SignedBytes, terms: Float32Array, nearest: NDArray[np.int32]
) -> None:
    """Write each query's lowest-scoring row to ``nearest``. Batching keeps a group in cache."""
    group_count, line_count, _ = table.shape
    scores = np.empty(_QUERY_BATCH_SIZE * LANES, np.float32)
    best_keys = np.empty(_QUERY_BATCH_SIZE, np.int32)
    for first in range(0, len(queries), _QUERY_BATCH_SIZE):
        best_keys[:] = INFINITY_KEY
        for group in range(group_count):
            address = np.int64(table.ctypes.data) + group * line_count * CACHE_LINE_BYTES
            batch = slice(first, first + _QUERY_BATCH_SIZE)
            _update_nearest(
                bits,
                address,
                line_count,
                group,
                queries[batch],
                terms[batch],
                scores,
                best_keys,
                nearest[batch],
            )


@noalloc_kernel
def _update_nearest(
    bits: int,
    address: int,
    line_count: int,
    group: int,
    queries: SignedBytes,
    terms: Float32Array,
    scores: Float32Array,
    best_keys: NDArray[np.int32],
    nearest: NDArray[np.int32],
) -> None:
    for query_index in range(len(queries)):
        query_terms = terms[query_index, 0], terms[query_index, 1], terms[query_index, 2]
        score_group(
            bits,
            address,
            line_count,
            queries[query_index],
            query_terms,
            FULL_LANE_MASK,
            scores,
            query_index * LANES,
        )
    for query_index in range(len(queries)):
        key = find_min_key(scores, query_index)
        if key | (LANES - 1) < best_keys[query_index]:
            best_keys[query_index], nearest[query_index] = key & -LANES, group * LANES + key % LANES


@kernel
def pack_rows(bits: int, values: Float32Array, packed: Table) -> None:
    """Quantize ``values`` into ``packed`` fields and scales; replace them by the decoded values."""
    byte_count, max_field = 4 * (packed.shape[1] - 2), np.float32(2**bits - 1)
    midpoint, fields = max_field / np.float32(2), np.empty(values.shape[1], np.float32)
    packed_bytes, packed_floats = packed.view(np.uint8), packed.view(np.float32)
    for row in range(len(values)):
        vector = values[row]
        if bits == 8:
            step = np.abs(vector).max() / midpoint
        else:
            step = _OPTIMAL_STEPS[bits] * np.sqrt(compute_dot(vector, vector) / len(vector))
        inverse_step = np.float32(1 / max(step, _EPSILON))
        for i in range(len(vector)):
            fields[i] = (
                min(max(np.rint(vector[i] * inverse_step + midpoint), np.float32(0)), max_field)
                - midpoint
            )
        packed_floats[row, -2] = scale = compute_dot(fields, vector) / compute_dot(fields, fields)
        for i in range(len(vector)):
            vector[i] = scale * fields[i]
        out = packed_bytes[row, :byte_count]
        out[:] = 0
        for field in range(8 // bits):
            field_values = fields[field * byte_count :]
            for i in range(byte_count):
                out[i] |= np.int32(field_values[i] + midpoint) << (field * bits)
