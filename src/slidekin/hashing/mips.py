"""Asymmetric binary coding for maximum inner product search."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, Labels, sample_random_indices
from slidekin.hashing.discrete import descend_coordinates
from slidekin.hashing.linear import Ridge, compute_principal_axes, compute_signs, sample_rotation
from slidekin.hashing.normalization import scale_to_unit_norm
from slidekin.hashing.options import IntegerRange

_MAX_ROWS = 8192
_MAX_AXES = 512
_REGRESSION_WEIGHT = 3.0
_RIDGE = 0.05


@dataclass(frozen=True, kw_only=True)
class InnerProductCoding(Hasher):
    """Separate hash functions for stored rows and queries, fitted to preserve inner products.

    From Shen, Liu, Zhang, Yang and Shen, "Learning binary codes for maximum inner product search"
    (2015), with the quadratic objective (AIBC-Q): ‖h(A) z(X)ᵀ − bits × AXᵀ‖², minimised alternately
    over h and z. Each step optimises the codes bit by bit and regresses the function on them. Rows
    are scaled to unit norm, so that the largest inner product is the smallest angle, and projected
    on their first 512 principal axes. A tile's two codes differ, so its distance from itself is
    seldom zero.
    """

    iterations: Annotated[int, IntegerRange(0, 100)] = 3

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random, bits = self.create_rng(), self.requested_bits
        rows = scale_to_unit_norm(rows[sample_random_indices(len(rows), _MAX_ROWS, random)])
        axes = compute_principal_axes(rows, min(_MAX_AXES, *rows.shape))[1]
        rows = rows @ axes
        ridge = Ridge(rows, _RIDGE)
        initial = sample_rotation(bits, random)[: rows.shape[1]]
        padding = (0, rows.shape[1] - len(initial)), (0, 0)
        row_projection = query_projection = np.pad(initial, padding)
        for _ in range(self.iterations):
            query_codes = compute_signs(rows @ query_projection)
            row_projection = _refit_projection(rows, ridge, row_projection, query_codes)
            row_codes = compute_signs(rows @ row_projection)
            query_projection = _refit_projection(rows, ridge, query_projection, row_codes)
        return {"projection": axes @ row_projection, "query_projection": axes @ query_projection}

    def encode_query(self, state: Arrays, rows: Features) -> Features:
        return self.encode({"projection": state["query_projection"]}, rows)


def _refit_projection(
    rows: Features, ridge: Ridge, projection: Features, other_codes: Features
) -> Features:
    """Return the updated ``projection`` of one function, given the other function's codes."""
    values, bits = rows @ projection, projection.shape[1]
    codes = compute_signs(values)
    fitted = rows @ ridge.fit_weights(codes)
    linear_term = bits * rows @ (rows.T @ other_codes) / len(rows) + _REGRESSION_WEIGHT * fitted
    coupling = other_codes.T @ other_codes / len(rows)
    return ridge.fit_weights(descend_coordinates(codes, coupling, linear_term))
