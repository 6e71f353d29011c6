"""Joint kernel-based supervised hashing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Labels
from slidekin.hashing.kernel_map import (
    KernelHasher,
    compute_kernel_map,
    compute_set_maps,
    fit_kernel,
)
from slidekin.hashing.ksh import MAX_LABELLED_ROWS, fit_greedy_bits
from slidekin.hashing.labels import LabelSimilarity, sample_labelled_rows
from slidekin.hashing.options import IntegerRange, WidthList, compute_set_offsets

_SHORT_CODE_BITS = 16


@dataclass(frozen=True, kw_only=True)
class JointKSH(KernelHasher):
    """KSH on a weighted sum of one kernel per feature set, with learned kernel weights.

    After Jiang, Zhang, Huang, Yang and Metaxas, "Scalable histopathological image analysis via
    supervised hashing with multiple features" (2016). The hash functions and the kernel weights are
    optimised alternately for KSH's objective. Those iterations use 16-bit codes, and fit the
    functions and the weights on separate halves of the labelled rows, because a function's training
    rows favour the weights it was trained with. With one feature set this is KSH.
    """

    supervised: ClassVar[bool] = True

    widths: Annotated[Sequence[int] | None, WidthList()] = None
    iterations: Annotated[int, IntegerRange(0, 100)] = 3

    @property
    def feature_set_widths(self) -> Sequence[int] | None:
        return self.widths

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random, edges = self.create_rng(), compute_set_offsets(self.widths, rows.shape[1])
        labelled_rows, classes = sample_labelled_rows(rows, labels, MAX_LABELLED_ROWS, random)
        kernel = dict(fit_kernel(rows, self.anchors, self.bandwidth, random, edges))
        for _ in range(self.iterations if len(kernel["shares"]) > 1 else 0):
            mapped = compute_kernel_map(kernel, labelled_rows[::2])
            projection = fit_greedy_bits(mapped, classes[::2], _SHORT_CODE_BITS)
            set_projections = np.stack(compute_set_maps(kernel, labelled_rows[1::2])) @ projection
            kernel["shares"] = _fit_kernel_weights(set_projections, classes[1::2], kernel["shares"])
        mapped = compute_kernel_map(kernel, labelled_rows)
        return {**kernel, "projection": fit_greedy_bits(mapped, classes, self.requested_bits)}


def _fit_kernel_weights(
    set_projections: Features, classes: Labels, initial_weights: Features
) -> Features:
    """Return the kernel weights, summing to one, that minimise KSH's objective.

    ``set_projections`` is shaped (feature sets, rows, bits).
    """
    similarity, (_, row_count, bits) = LabelSimilarity(classes), set_projections.shape

    def compute_loss(weights: NDArray[np.float64]) -> float:
        codes = np.tanh(np.tensordot(weights, set_projections, 1) / 2)
        loss = np.square(codes.T @ codes).sum() - 2 * bits * (codes * (similarity @ codes)).sum()
        return float(loss / (bits * row_count) ** 2)

    result = optimize.minimize(
        compute_loss,
        initial_weights.astype(np.float64),
        method="SLSQP",
        bounds=[(0, 1)] * len(initial_weights),
        constraints=optimize.LinearConstraint(np.ones(len(initial_weights)), 1, 1),
    )
    return result.x.astype(np.float32)
