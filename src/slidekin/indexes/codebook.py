"""Fitting the partitioned index's codebook, and encoding rows with it.

A row is projected on the leading principal axes, which are randomly rotated so that all dimensions
have equal variance. Its code is its offset from the nearest centroid, quantised to a few bits per
dimension with a per-row scale. The rotation and the scale follow Gao and Long, "RaBitQ" (2024); the
scale here is the least-squares one. A Hamming code is stored unchanged, and its centroid is a
binary code too.
"""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Arrays, Features, Float32Array, Int64Array
from slidekin.hashing.linear import compute_principal_axes, sample_rotation
from slidekin.indexes.scanners import make_read_only
from slidekin.kernels import dense, grouping, interleaved, quantise
from slidekin.kernels.interleaved import BINARY, LANES, Table
from slidekin.kernels.topk import run_in_parallel

_ROWS_PER_CENTROID = 32
_LLOYD_STEPS = 6
_ROWS_PER_TASK, _PARTITIONS_PER_TASK = 1024, 128
_MAX_PCA_ROWS, _HELD_OUT_ROW_COUNT, _NEIGHBOUR_COUNT = 8192, 256, 16
_CODE_SHAPES = (128, 4), (256, 4), (512, 2), (1024, 1)
"""(Dimension count, bits per dimension). The first takes 64 bytes, and the others 128."""
_RETAINED_FRACTION_BY_BITS = {4: 0.99, 2: 0.88, 1: 0.64}
_MIN_RETAINED_FRACTION = 0.6
_OUTLIER_FACTOR = 2
"""The outlier threshold, as a multiple of the sample's 99th percentile of squared residuals."""


def fit_codebook(metric: str, sample: Features) -> Arrays:
    """Return the centroids and, unless ``metric`` is "hamming", the projection for ``sample``."""
    random = np.random.default_rng(0)
    state = {"bits": np.array([BINARY])}
    if metric == "hamming":
        projected = sample
    else:
        pca_rows = sample[random.permutation(len(sample))[:_MAX_PCA_ROWS]]
        state = dict(_fit_axes(metric, pca_rows, random))
        projected, discarded_squares = _project_rows(metric, state, sample)
    centroid_count = LANES * max(1, len(sample) // (_ROWS_PER_CENTROID * LANES))
    indices = random.choice(len(projected), centroid_count, replace=centroid_count > len(projected))
    centroids = projected[indices]
    for _ in range(_LLOYD_STEPS):
        nearest = _assign_partitions(_build_centroid_table(centroids), projected)
        centroids = _update_centroids(projected, nearest, centroid_count, random)
    # Building the table quantises the centroids in place.
    state |= {"table": _build_centroid_table(centroids), "centroids": centroids}
    if metric != "hamming":
        residuals = _compute_residuals(state, projected, discarded_squares)
        state["strange"] = _OUTLIER_FACTOR * np.quantile(residuals, [0.99])
    return state


def encode_block(metric: str, state: Arrays, block: Features) -> tuple[Table, NDArray[np.int32]]:
    """Return each row's packed uint32 words for an interleaved table, and its partition."""
    if metric == "hamming":
        return _pack_words(block), _assign_partitions(state["table"], block)
    projected, discarded_squares = _project_rows(metric, state, block)
    partitions = _assign_partitions(state["table"], projected)
    packed = np.empty((len(block), projected.shape[1] * state["bits"][0] // 32 + 2), np.uint32)

    def pack_batch(batch: slice) -> None:
        centroids = state["centroids"][partitions[batch]]
        residuals = state["weight"][0] * discarded_squares[batch]
        _pack_offsets(state, projected[batch] - centroids, centroids, residuals, packed[batch])

    run_in_parallel(pack_batch, len(block), _ROWS_PER_TASK)
    return packed, partitions


def measure_residual(metric: str, state: Arrays, rows: Features) -> float:
    """Return the mean squared or Hamming distance from ``rows`` to their nearest centroids."""
    if metric == "hamming":
        differences = rows ^ state["centroids"][_assign_partitions(state["table"], rows)]
        return float(np.bitwise_count(differences).sum(axis=1).mean())
    return float(_compute_residuals(state, *_project_rows(metric, state, rows)).mean())


def _compute_residuals(
    state: Arrays, projected: Float32Array, discarded_squares: Float32Array
) -> Float32Array:
    offsets = projected - state["centroids"][_assign_partitions(state["table"], projected)]
    return np.einsum("ij,ij->i", offsets, offsets) + discarded_squares


def reorder_partitions(
    state: Arrays, packed: Table, rows: NDArray[np.uint32], starts: Int64Array
) -> Table:
    """Group similar ``rows`` within each partition, in place; return the subgroups' mean codes."""
    bits, centroids = int(state["bits"][0]), make_read_only(state["centroids"])
    subgroup_starts = starts // LANES + np.arange(len(starts))
    codes = np.empty((subgroup_starts[-1], packed.shape[1]), np.uint32)

    def encode_subgroups(batch: slice) -> None:
        edges = slice(batch.start, batch.stop + 1)
        batch_centroids, counts = centroids[batch], np.diff(subgroup_starts[edges])
        means = np.zeros((counts.sum(), batch_centroids.shape[1]), np.float32)
        residuals = np.zeros(len(means), np.float32)
        grouping.reorder_rows(bits, packed, rows, starts[edges], batch_centroids, means, residuals)
        batch_codes = codes[subgroup_starts[batch.start] :]
        _pack_offsets(state, means, batch_centroids.repeat(counts, axis=0), residuals, batch_codes)

    run_in_parallel(encode_subgroups, len(centroids), _PARTITIONS_PER_TASK)
    return codes


def _pack_offsets(
    state: Arrays,
    offsets: Float32Array,
    centroids: Float32Array,
    residuals: Float32Array,
    packed: Table,
) -> None:
    """Quantise ``offsets`` into ``packed``, with a bias per row.

    With that bias, a code's score is the squared distance to its row plus ``residuals``.
    """
    squares = np.einsum("ij,ij->i", offsets, offsets)
    quantise.pack_rows(int(state["bits"][0]), offsets, packed)
    cross_term = np.einsum("ij,ij->i", offsets, centroids)
    packed.view(np.float32)[: len(offsets), -1] = squares + 2 * cross_term + residuals


def _fit_axes(metric: str, sample: Features, random: np.random.Generator) -> Arrays:
    """Select the code shape that best preserves neighbour distances, and fit its axes."""
    origin = (sample.mean(axis=0, dtype=np.float64) * (metric != "cosine")).astype(np.float32)
    rows = dense.prepare_queries(
        dense.METRICS[metric], make_read_only(np.asarray(sample, np.float32)), origin
    )
    column_count, query_count = rows.shape[1], min(_HELD_OUT_ROW_COUNT, len(rows) // 2)
    axes = compute_principal_axes(rows[query_count:], min(column_count, _CODE_SHAPES[-1][0]))[1]
    # The queries are held out of the axes' fit, so the retained variance is not overestimated.
    queries, others = rows[:query_count], rows[query_count:]
    squares = np.einsum("ij,ij->i", others, others)
    neighbours = np.argsort(squares - 2 * queries @ others.T, axis=1)[:, :_NEIGHBOUR_COUNT]
    differences = (queries - others[neighbours[:, 0]]).astype(np.float64)
    total = max(np.square(differences).sum(), 1e-60)
    retained = np.cumsum(np.square(differences @ axes).sum(axis=0)) / total
    scores = [
        retained[min(dimension, column_count) - 1] * _RETAINED_FRACTION_BY_BITS[bits]
        for dimension, bits in _CODE_SHAPES
    ]
    best = 0 if scores[0] >= _MIN_RETAINED_FRACTION else int(np.argmax(scores))
    dimension, bits = _CODE_SHAPES[best]
    axes = axes[:, :dimension]
    weight = _fit_discarded_weight(queries, others[neighbours], axes)
    dimension = axes.shape[1] + -axes.shape[1] % (32 * interleaved.UNROLLED_LINE_COUNT // bits)
    rotated = (axes @ sample_rotation(dimension, random)[: axes.shape[1]]).T
    padded = np.pad(rotated, ((0, 0), (0, -column_count % (4 * interleaved.UNROLLED_LINE_COUNT))))
    table = _build_table(padded, with_squares=False)
    return {"bits": np.array([bits]), "origin": origin, "axes": table, "weight": np.array([weight])}


def _fit_discarded_weight(
    queries: Float32Array, neighbours: Float32Array, axes: Float32Array
) -> np.float32:
    """Return the regression slope, in [0, 1], of squared distance on discarded squared norm.

    Both are measured outside the span of ``axes``. The slope is 1 if the discarded part is noise,
    and lower if neighbours have it in common.
    """
    queries, neighbours = (rows - rows @ axes @ axes.T for rows in (queries, neighbours))
    squared_norms = np.square(neighbours, dtype=np.float64).sum(axis=2)
    squared_distances = np.square(neighbours - queries[:, None], dtype=np.float64).sum(axis=2)
    squared_norms -= squared_norms.mean(axis=1, keepdims=True)
    slope = (squared_norms * squared_distances).sum() / max(np.square(squared_norms).sum(), 1e-200)
    return np.float32(np.clip(slope, 0, 1))


def _project_rows(metric: str, state: Arrays, rows: Features) -> tuple[Float32Array, Float32Array]:
    """Return the projections of ``rows``, and the squared norms that the projection discards."""
    metric_id, rows = dense.METRICS[metric], make_read_only(np.asarray(rows, np.float32))
    origin, axes = state["origin"].copy(), make_read_only(interleaved.align_table(state["axes"]))
    projected = np.empty((len(rows), LANES * len(axes)), np.float32)
    discarded_squares = np.empty(len(rows), np.float32)

    def project_batch(batch: slice) -> None:
        quantise.project_rows(
            metric_id, rows[batch], origin, axes, projected[batch], discarded_squares[batch]
        )

    run_in_parallel(project_batch, len(rows), _ROWS_PER_TASK)
    return projected, discarded_squares


def _assign_partitions(table: Table, projected: Features) -> NDArray[np.int32]:
    table, nearest = (
        make_read_only(interleaved.align_table(table)),
        np.zeros(len(projected), np.int32),
    )

    def assign_batch(batch: slice) -> None:
        rows = projected[batch]
        terms = np.zeros((len(rows), 3), np.float32)
        if rows.dtype == np.uint8:
            bits, rounded = BINARY, _pack_words(rows).view(np.int8)
        else:
            bits, rounded = 8, np.empty(rows.shape, np.int8)
            quantise.quantize_projections(rows, rounded, terms)
        quantise.find_nearest_rows(bits, table, rounded, terms, nearest[batch])

    run_in_parallel(assign_batch, len(projected), _ROWS_PER_TASK)
    return nearest


def _update_centroids(
    projected: Features,
    nearest: NDArray[np.int32],
    centroid_count: int,
    random: np.random.Generator,
) -> Features:
    """Return each partition's mean, or bitwise majority. Empty ones restart at a random row."""
    from scipy.sparse import csr_array

    is_binary, sizes = projected.dtype == np.uint8, np.bincount(nearest, minlength=centroid_count)
    weights = (1 / sizes[nearest]).astype(np.float32)
    members = csr_array(
        (weights, (nearest, np.arange(len(projected)))), (centroid_count, len(projected))
    )
    means = members @ (np.unpackbits(projected, axis=1) if is_binary else projected)
    centroids = np.packbits(means > 0.5, axis=1) if is_binary else means
    centroids[sizes == 0] = projected[random.integers(len(projected), size=(sizes == 0).sum())]
    return centroids


def _build_centroid_table(centroids: Features) -> Table:
    if centroids.dtype == np.uint8:
        return interleaved.create_table(_pack_words(centroids))
    return _build_table(centroids, with_squares=True)


def _build_table(rows: Float32Array, with_squares: bool) -> Table:
    rows = np.ascontiguousarray(rows, np.float32)
    packed = np.empty((len(rows), rows.shape[1] // 4 + 2), np.uint32)
    quantise.pack_rows(8, rows, packed)
    packed.view(np.float32)[:, -1] = np.einsum("ij,ij->i", rows, rows) * with_squares
    return interleaved.create_table(packed)


def _pack_words(codes: NDArray[np.uint8]) -> Table:
    return np.ascontiguousarray(np.pad(codes, ((0, 0), (0, -codes.shape[1] % 4)))).view(np.uint32)
