"""Kernelised locality-sensitive hashing."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Labels
from slidekin.hashing.kernel_map import KernelHasher, compute_kernel_map, fit_kernel
from slidekin.hashing.linear import compute_inverse_sqrt
from slidekin.hashing.options import IntegerRange

_SUBSET_SIZE = 30


@dataclass(frozen=True, kw_only=True)
class KernelLSH(KernelHasher):
    """Random hyperplanes in the space of a Gaussian kernel.

    From Kulis and Grauman, "Kernelized locality-sensitive hashing for scalable image search"
    (2009). The whitened sum of a random subset e of the anchors is nearly Gaussian there, and its
    weights on the anchors are K^(-1/2) e, for their centred kernel matrix K.
    """

    bits: Annotated[int | None, IntegerRange(1, 4096)] = None

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random = self.create_rng()
        kernel = fit_kernel(rows, self.anchors, self.bandwidth, random)
        matrix = compute_kernel_map(kernel, kernel["anchors"]).astype(np.float64)
        matrix -= matrix.mean(axis=0)
        matrix -= matrix.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(matrix)
        whitening = (vectors * compute_inverse_sqrt(values, 1e-4)) @ vectors.T
        order = random.random((len(matrix), self.requested_bits)).argsort(axis=0)
        subsets = order < min(_SUBSET_SIZE, len(matrix) // 2)
        anchors = kernel["anchors"].astype(np.float64)
        return {**kernel, "anchors": anchors, "projection": whitening @ subsets}

    def project(self, state: Arrays, rows: Features) -> Features:
        # Whitening amplifies rounding errors so much that, in float32, a row's bits would depend
        # on the other rows of its batch.
        return super().project(state, rows.astype(np.float64))
