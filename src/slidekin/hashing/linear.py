"""Principal axes, rotations and least squares."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from slidekin.core.types import Features

_MAX_EXACT_SIZE = 2048
_BATCH_SIZE = 2048
_MAX_ROTATION_ROWS = 8192
_MIN_RELATIVE_VARIANCE = 1e-11


def compute_signs(values: Features) -> Features:
    return np.where(values > 0, np.float32(1), np.float32(-1))


def compute_gram(rows: Features) -> NDArray[np.float64]:
    """Return ``rows.T @ rows`` in float64, converting one block of rows at a time."""
    total = np.zeros((rows.shape[1], rows.shape[1]))
    for start in range(0, len(rows), _BATCH_SIZE):
        block = rows[start : start + _BATCH_SIZE].astype(np.float64)
        total += block.T @ block
    return total


def compute_top_eigenpairs(matrix: Features, count: int) -> tuple[Features, Features]:
    """Return the ``count`` largest eigenvalues, descending, and their eigenvectors as columns."""
    # With repeated eigenvalues, LAPACK's subset solver can return fewer than requested.
    if 8 * count < len(matrix):
        values, vectors = linalg.eigh(
            matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1)
        )
        if len(values) == count:
            return values[::-1], vectors[:, ::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def compute_inverse_sqrt(values: Features, floor: float) -> Features:
    """Return ``1 / sqrt(values)``, with zero where a value is at most ``floor``."""
    return np.divide(1, np.sqrt(values.clip(min=0)), np.zeros_like(values), where=values > floor)


def compute_principal_axes(rows: Features, count: int) -> tuple[NDArray[np.float64], Features]:
    """Return the sums of squares along the first ``count`` axes, and those axes as columns.

    An axis with negligible variance is set to zero, so that rounding error never decides a bit.
    """
    axis_count = min(count, *rows.shape)
    if min(rows.shape) > _MAX_EXACT_SIZE:
        from sklearn.utils.extmath import randomized_svd

        _, singular, transposed = randomized_svd(rows, axis_count, n_iter=4, random_state=0)
        squares, axes = singular.astype(np.float64) ** 2, transposed.T
    elif len(rows) >= rows.shape[1]:
        squares, axes = compute_top_eigenpairs(compute_gram(rows), axis_count)
    else:
        squares, left = compute_top_eigenpairs(compute_gram(rows.T), axis_count)
        axes = rows.T @ (left * compute_inverse_sqrt(squares, 0))
    has_variance = squares > _MIN_RELATIVE_VARIANCE * squares[0]
    padding = (0, count - axis_count)
    axes = np.pad(axes * has_variance, ((0, 0), padding)).astype(np.float32)
    return np.pad(squares * has_variance, padding), axes


def get_axis_limit(rows: Features) -> tuple[int, str]:
    """Return the maximum rank of the centred ``rows``, and its cause for an error message."""
    row_count, column_count = rows.shape
    return min(row_count - 1, column_count), f"{row_count:,} tiles of {column_count:,} values"


def sample_rotation(size: int, random: np.random.Generator) -> Features:
    return np.linalg.qr(random.standard_normal((size, size)))[0].astype(np.float32)


def compute_nearest_orthogonal(matrix: Features) -> Features:
    """Return the matrix with orthonormal columns that is nearest to ``matrix``."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def fit_quantising_rotation(
    values: Features, iterations: int, random: np.random.Generator
) -> Features:
    """Return a rotation R that lowers ‖sign(VR) − VR‖ by alternating minimisation."""
    values = values[random.permutation(len(values))[:_MAX_ROTATION_ROWS]]
    rotation, previous_codes = sample_rotation(values.shape[1], random), None
    for _ in range(iterations):
        codes = compute_signs(values @ rotation)
        if previous_codes is not None and np.array_equal(codes, previous_codes):
            break
        rotation, previous_codes = compute_nearest_orthogonal(values.T @ codes), codes
    return rotation


class Ridge:
    """Ridge regression from fixed ``rows`` to any targets, with a cached Cholesky factor.

    ``strength`` is the penalty as a fraction of a column's mean sum of squares.
    """

    def __init__(self, rows: Features, strength: float) -> None:
        self._rows, matrix = rows, compute_gram(rows)
        penalty = strength * matrix.diagonal().mean() or 1.0
        self._factor = linalg.cho_factor(matrix + penalty * np.eye(len(matrix)))

    def fit_weights(self, targets: Features) -> Features:
        return linalg.cho_solve(self._factor, self._rows.T @ targets).astype(np.float32)
