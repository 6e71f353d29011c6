"""Semi-supervised hashing."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, Labels
from slidekin.hashing.labels import sample_labelled_rows
from slidekin.hashing.linear import compute_principal_axes, compute_top_eigenpairs
from slidekin.hashing.options import RealRange

_MAX_LABELLED_ROWS = 1000
_MAX_AXES = 128


@dataclass(frozen=True, kw_only=True)
class SemiSupervisedHashing(Hasher):
    """Projections that fit the labelled pairs and maximise the variance over all rows.

    From Wang, Kumar and Chang, "Semi-supervised hashing for large-scale search" (2012), in its
    sequential form (S3PLH). For l labelled rows L and n rows X, each projection w is the top
    eigenvector of LᵀSL / l² + ``eta`` XᵀX / n. Then α LwwᵀLᵀ is subtracted from S wherever their
    signs differ, and w is projected out of X, but not out of L.

    Departures from the authors' code:

    - It divides the first term by l, not l², and puts its weight there. Its eta is 1 / (l × ours).
    - It has α = 1. Here α is one over the largest squared norm in L, so no update exceeds one.
    - We use the first 128 principal axes, and at most 1,000 labelled rows.
    """

    supervised: ClassVar[bool] = True

    eta: Annotated[float, RealRange(0, 1000)] = 1.0

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        labelled_rows, classes = sample_labelled_rows(
            rows, labels, _MAX_LABELLED_ROWS, self.create_rng()
        )
        squares, axes = compute_principal_axes(rows, min(_MAX_AXES, *rows.shape))
        labelled_rows, covariance = labelled_rows @ axes, np.diag(squares / len(rows))
        similarity = np.where(classes[:, None] == classes, np.float32(1), np.float32(-1))
        step = 1 / max(float(np.square(labelled_rows).sum(axis=1).max()), 1e-12)
        directions = np.empty((len(covariance), self.requested_bits), np.float32)
        for bit in range(self.requested_bits):
            label_term = labelled_rows.T @ (similarity @ labelled_rows) / len(labelled_rows) ** 2
            objective = label_term + self.eta * covariance
            direction = directions[:, bit] = compute_top_eigenpairs(objective, 1)[1][:, 0]
            values = labelled_rows @ directions[:, bit]
            products = np.outer(step * values, values)
            similarity -= products * (products * similarity < 0)
            deflation = np.eye(len(covariance)) - np.outer(direction, direction)
            covariance = deflation @ covariance @ deflation
        return {"projection": axes @ directions}
