"""Iterative quantisation."""

from dataclasses import dataclass
from typing import Annotated

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Labels
from slidekin.hashing.linear import fit_quantising_rotation
from slidekin.hashing.options import IntegerRange
from slidekin.hashing.pcah import PCAHashing


@dataclass(frozen=True, kw_only=True)
class ITQ(PCAHashing):
    """Principal components, rotated to minimise their distance from the hypercube's vertices.

    From Gong and Lazebnik, "Iterative quantization: a Procrustean approach to learning binary
    codes" (2011).
    """

    iterations: Annotated[int, IntegerRange(0, 1000)] = 50

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        axes = super().fit(rows, labels)["projection"]
        rotation = fit_quantising_rotation(rows @ axes, self.iterations, self.create_rng())
        return {"projection": axes @ rotation}
