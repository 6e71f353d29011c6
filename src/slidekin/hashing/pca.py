"""Compression by principal component analysis."""

from dataclasses import dataclass
from typing import Annotated

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Coder, Labels, resolve_code_length
from slidekin.hashing.linear import compute_principal_axes, get_axis_limit
from slidekin.hashing.options import IntegerRange


@dataclass(frozen=True, kw_only=True)
class PCA(Coder):
    """The first principal components, not whitened, so that distances are best preserved."""

    dimensions: Annotated[int | None, IntegerRange(1, 2048)] = None

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        count = resolve_code_length("dimensions", self.dimensions, *get_axis_limit(rows))
        return {"projection": compute_principal_axes(rows, count)[1]}
