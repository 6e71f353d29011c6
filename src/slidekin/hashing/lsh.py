"""Locality-sensitive hashing."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, Labels
from slidekin.hashing.options import IntegerRange


@dataclass(frozen=True, kw_only=True)
class LSH(Hasher):
    """Random hyperplanes: two rows at an angle θ differ in a bit with probability θ / π.

    From Charikar, "Similarity estimation techniques from rounding algorithms" (2002). The planes
    pass through the sample's mean, since features that are all positive fill only a narrow cone.
    """

    bits: Annotated[int | None, IntegerRange(1, 4096)] = None

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        shape = rows.shape[1], self.requested_bits
        return {"projection": self.create_rng().standard_normal(shape, np.float32)}
