"""Compression by linear discriminant analysis."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Coder, Labels, resolve_code_length
from slidekin.hashing.labels import build_membership_matrix, sample_labelled_rows
from slidekin.hashing.linear import compute_gram, compute_principal_axes, compute_top_eigenpairs
from slidekin.hashing.options import IntegerRange, RealRange

_MAX_AXES = 1024


@dataclass(frozen=True, kw_only=True)
class LDA(Coder):
    """Fisher's axes, which maximise between-class scatter relative to within-class scatter.

    ``shrinkage`` regularises the within-class scatter towards a multiple of the identity, as there
    may be fewer rows than columns. Features with more than 1024 columns are first reduced to 1024
    principal components.
    """

    supervised: ClassVar[bool] = True

    dimensions: Annotated[int | None, IntegerRange(1, _MAX_AXES)] = None
    shrinkage: Annotated[float, RealRange(1e-6, 1)] = 0.1

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        rows, classes = sample_labelled_rows(rows, labels, len(rows), self.create_rng())
        rows -= rows.mean(axis=0)
        if rows.shape[1] <= _MAX_AXES:
            return {"projection": self._fit_axes(rows, classes)}
        basis = compute_principal_axes(rows, min(_MAX_AXES, len(rows)))[1]
        return {"projection": basis @ self._fit_axes(rows @ basis, classes)}

    def _fit_axes(self, rows: Features, classes: Labels) -> Features:
        sizes, column_count = np.bincount(classes).astype(np.float32)[:, None], rows.shape[1]
        constraint = f"{len(sizes):,} classes and {column_count:,} values"
        max_count = min(len(sizes) - 1, column_count)
        axis_count = resolve_code_length("dimensions", self.dimensions, max_count, constraint)
        centres = (build_membership_matrix(classes) @ rows) / sizes
        variances, axes = np.linalg.eigh(compute_gram(rows - centres[classes]) / len(rows))
        ridge = max(self.shrinkage * variances.mean(), 1e-12)
        whitening = axes / np.sqrt((1 - self.shrinkage) * variances.clip(min=0) + ridge)
        between_scatter = compute_gram((np.sqrt(sizes) * centres) @ whitening)
        directions = compute_top_eigenpairs(between_scatter, axis_count)[1]
        return (whitening @ directions).astype(np.float32)
