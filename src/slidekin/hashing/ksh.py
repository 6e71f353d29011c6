"""Kernel-based supervised hashing."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from threadpoolctl import threadpool_limits

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Labels
from slidekin.hashing.kernel_map import KernelHasher, compute_kernel_map, fit_kernel
from slidekin.hashing.labels import LabelSimilarity, sample_labelled_rows
from slidekin.hashing.linear import compute_gram, compute_signs, compute_top_eigenpairs

MAX_LABELLED_ROWS = 4096
_RIDGE = 1e-3
_REFINEMENT_STEPS = 15


@dataclass(frozen=True, kw_only=True)
class KSH(KernelHasher):
    """Kernel hyperplanes whose codes' inner products fit the labels: ‖HHᵀ − bits × S‖².

    From Liu, Wang, Ji, Jiang and Chang, "Supervised hashing with kernels" (2012). With K the
    centred kernel map of the labelled rows and R = bits × S − HHᵀ for the bits so far, the next
    bit starts from the top solution of KᵀRKa = λKᵀKa, scaled to a mean square of one. It is
    refined with a sigmoid in place of the sign, and the better of the two is kept.

    Departures from the authors' code:

    - The refinement is 15 steps of L-BFGS, not 500 of Nesterov's method.
    - KᵀK has a ridge of 0.001 times its mean eigenvalue, since it is often singular.
    - The kernel is half as wide by default; ``bandwidth=2`` gives theirs.
    """

    supervised: ClassVar[bool] = True

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random = self.create_rng()
        labelled_rows, classes = sample_labelled_rows(rows, labels, MAX_LABELLED_ROWS, random)
        kernel = fit_kernel(rows, self.anchors, self.bandwidth, random)
        mapped = compute_kernel_map(kernel, labelled_rows)
        return {**kernel, "projection": fit_greedy_bits(mapped, classes, self.requested_bits)}


# NumPy and SciPy have separate BLAS thread pools, which busy-wait when calls alternate.
@threadpool_limits.wrap(1)
def fit_greedy_bits(mapped: Features, classes: Labels, bits: int) -> Features:
    """Fit one bit at a time, and return the anchor weights, shaped (anchors, bits)."""
    # Whitening reduces the paper's generalised eigenproblem to a standard one.
    variances, axes = np.linalg.eigh(compute_gram(mapped) / len(mapped))
    ridge = _RIDGE * variances.mean() or 1.0
    whitening = (axes / np.sqrt(variances.clip(min=0) + ridge)).astype(np.float32)
    whitened, residual = mapped @ whitening, _Residual(classes, bits)
    relaxed = whitened.T @ (residual @ whitened)
    directions = np.empty((whitened.shape[1], bits), np.float32)
    for bit in range(bits):
        start = compute_top_eigenpairs(relaxed, 1)[1][:, 0]
        candidates = np.column_stack([start, _refine_direction(whitened, residual, start)])
        codes = compute_signs(whitened @ candidates)
        best = (codes * (residual @ codes)).sum(axis=0).argmax()
        directions[:, bit] = candidates[:, best]
        residual.subtract_bit(codes[:, best])
        code_projection = whitened.T @ codes[:, best]
        relaxed -= np.outer(code_projection, code_projection)
    return whitening @ directions


class _Residual:
    """R = bits × S − HHᵀ for the bits H fitted so far, stored in factored form."""

    def __init__(self, classes: Labels, bits: int) -> None:
        self._similarity = LabelSimilarity(classes)
        self._codes, self._bit_count = np.empty((bits, len(classes)), np.float32), 0

    def subtract_bit(self, code: Features) -> None:
        self._codes[self._bit_count] = code
        self._bit_count += 1

    def __matmul__(self, values: Features) -> Features:
        codes = self._codes[: self._bit_count]
        return len(self._codes) * (self._similarity @ values) - codes.T @ (codes @ values)


def _refine_direction(whitened: Features, residual: _Residual, start: Features) -> Features:
    """Minimise the objective from ``start``, with a sigmoid in place of the sign."""

    def compute_loss(direction: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        soft_code = np.tanh(whitened @ direction.astype(np.float32) / 2)
        residual_product = (residual @ soft_code) / len(whitened) ** 2
        gradient = -(whitened.T @ (residual_product * (1 - soft_code**2)))
        return -float(soft_code @ residual_product), gradient.astype(np.float64)

    options = {"maxiter": _REFINEMENT_STEPS}
    result = optimize.minimize(
        compute_loss, start.astype("f8"), jac=True, method="L-BFGS-B", options=options
    )
    return result.x.astype(np.float32)
