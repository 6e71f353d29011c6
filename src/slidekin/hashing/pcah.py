"""PCA hashing."""

from dataclasses import dataclass

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, Labels
from slidekin.hashing.linear import compute_principal_axes, get_axis_limit


@dataclass(frozen=True, kw_only=True)
class PCAHashing(Hasher):
    """The signs of the first principal components. ITQ is this with a learned rotation."""

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        return {
            "projection": compute_principal_axes(rows, self.resolve_bits(*get_axis_limit(rows)))[1]
        }
