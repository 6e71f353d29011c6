"""Conversion of a block of features to the arrays that the scans read.

The module uses only NumPy, so that adding to an archive does not import numba.
"""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Arrays, Features

HAMMING_LANES = 32
_ROW_ALIGNMENT_BYTES = 64
_BATCH_ROWS = 256


def interleave_codes(codes: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Return packed ``codes`` with shape (group_count, word_count, HAMMING_LANES)."""
    rows = np.pad(pack_words(codes), ((0, -len(codes) % HAMMING_LANES), (0, 0)))
    return np.ascontiguousarray(rows.reshape(-1, HAMMING_LANES, rows.shape[1]).transpose(0, 2, 1))


def pack_words(codes: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Return packed ``codes`` as rows of 64-bit words, padded with zeros."""
    padded = np.zeros((len(codes), -(-codes.shape[1] // 8) * 8), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded.view(np.uint64)


def create_sketch(block: Features, norm: int) -> Arrays:
    """Quantize float features to one byte each, so that ``row ≈ low + step * code``.

    In the result, "slack" is each row's quantization error in the L1 or L2 ``norm``, with which a
    scan turns a distance between codes into a lower bound. "square" is each code's squared norm,
    and "total" is the sum of the rows.
    """
    row_count, column_count = block.shape
    low, step = _fit_grid(block[:: max(1, row_count // _BATCH_ROWS)], norm)
    codes = np.zeros((row_count, column_count + -column_count % _ROW_ALIGNMENT_BYTES), np.uint8)
    row_errors, squared_norms = np.empty(row_count, np.float32), np.empty(row_count, np.int32)
    for start in range(0, row_count, _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        rounded, error = _quantize_rows(block[rows], low, step, norm)
        codes[rows, :column_count] = rounded
        wide_codes = codes[rows].astype(np.int32)
        squared_norms[rows] = np.einsum("ij,ij->i", wide_codes, wide_codes)
        # The margin covers float32 rounding in this computation.
        row_errors[rows] = 1.0001 * error + 1e-4 * step * column_count ** (1 / norm)
    return {
        "codes": codes,
        "slack": row_errors,
        "square": squared_norms,
        "low": low[None],
        "step": np.array([step], np.float32),
        "total": block.sum(axis=0, dtype=np.float64)[None],
    }


def _fit_grid(sample: Features, norm: int) -> tuple[Features, float]:
    """Return the (low, step) of least error on ``sample``. Clipping often beats a coarse step."""
    minimum, maximum, mean = sample.min(axis=0), sample.max(axis=0), sample.mean(axis=0)
    max_range = max(float((maximum - minimum).max()), float(np.abs(mean).max()) * 1e-3, 1e-12)
    grids = []
    for span in (max_range * 1.25, max_range * 0.8, max_range / 2, max_range / 4, max_range / 16):
        margin = span - (maximum - minimum)
        low = np.where(
            margin > 0, minimum - margin / 2, np.clip(mean - span / 2, minimum, maximum - span)
        )
        grids.append((low.astype(np.float32), float(np.float32(span / 255))))
    return min(
        grids, key=lambda grid: float(_quantize_rows(sample, grid[0], grid[1], norm)[1].mean())
    )


def _quantize_rows(
    rows: Features, low: Features, step: float, norm: int
) -> tuple[Features, Features]:
    """Return the codes of ``rows``, as floats, and each row's error in ``norm``."""
    error = rows - low
    rounded = np.rint(error / step).clip(0, 255)
    error -= rounded * step
    if norm == 1:
        return rounded, np.abs(error, out=error).sum(axis=1)
    return rounded, np.sqrt(np.einsum("ij,ij->i", error, error))
