"""Supervised discrete hashing."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Labels
from slidekin.hashing.discrete import descend_coordinates
from slidekin.hashing.kernel_map import KernelHasher, compute_kernel_map, fit_kernel
from slidekin.hashing.labels import build_membership_matrix, sample_labelled_rows
from slidekin.hashing.linear import Ridge, compute_signs
from slidekin.hashing.options import IntegerRange

_MAX_LABELLED_ROWS = 16_384
_CLASSIFIER_RIDGE = 1.0
_REGRESSION_WEIGHT = 1e-5
_RIDGE = 1e-3


@dataclass(frozen=True, kw_only=True)
class SupervisedDiscreteHashing(KernelHasher):
    """Binary codes optimised for a linear classifier, and a kernel regression onto them.

    From Shen, Shen, Liu and Shen, "Supervised discrete hashing" (2015). It minimises
    ‖Y − BW‖² + λ‖W‖² + v‖B − F(X)‖² alternately over W, B and F, and keeps B binary throughout.
    Stored tiles are coded by F, as queries are.
    """

    supervised: ClassVar[bool] = True

    anchors: Annotated[int, IntegerRange(2, 2048)] = 1000
    iterations: Annotated[int, IntegerRange(1, 100)] = 5

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random = self.create_rng()
        labelled_rows, classes = sample_labelled_rows(rows, labels, _MAX_LABELLED_ROWS, random)
        kernel = fit_kernel(labelled_rows, self.anchors, self.bandwidth, random)
        mapped = compute_kernel_map(kernel, labelled_rows)
        members = build_membership_matrix(classes)
        ridge, penalty = Ridge(mapped, _RIDGE), _CLASSIFIER_RIDGE * np.eye(self.requested_bits)
        codes = compute_signs(
            random.standard_normal((len(labelled_rows), self.requested_bits), np.float32)
        )
        projection = ridge.fit_weights(codes)
        for _ in range(self.iterations):
            classifier = np.linalg.solve(codes.T @ codes + penalty, (members @ codes).T)
            regression_term = _REGRESSION_WEIGHT * (mapped @ projection)
            linear_term = classifier.T.astype(np.float32)[classes] + regression_term
            codes = descend_coordinates(codes, classifier @ classifier.T, linear_term)
            projection = ridge.fit_weights(codes)
        # The map has mean zero, so the intercept of the regression is the codes' mean.
        return {**kernel, "projection": projection, "intercept": codes.mean(axis=0)}

    def project(self, state: Arrays, rows: Features) -> Features:
        return super().project(state, rows) + state["intercept"]
