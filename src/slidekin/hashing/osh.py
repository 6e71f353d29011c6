"""Online sketching hashing."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, Labels
from slidekin.hashing.linear import compute_principal_axes, sample_rotation
from slidekin.hashing.options import IntegerRange

_BATCH_SIZE = 512


@dataclass(frozen=True, kw_only=True)
class OnlineSketchHashing(Hasher):
    """PCA hashing with a random rotation, learned batch by batch from a fixed-size sketch.

    From Leng, Wu, Cheng, Bai and Lu, "Online sketching hashing" (2015). The sketch is Liberty's
    frequent directions. A batch of m rows enters it centred on its own mean, with the extra row
    √(nm / (n + m)) × (batch mean − mean of the n earlier rows). The sketch therefore approximates
    the scatter matrix of all rows about their mean.

    Departures from the published code:

    - A sketch of l rows shrinks once per batch, by its (l + 1)-th squared singular value. That code
      shrinks by the (l / 2 + 1)-th each time the sketch fills, which discards more.
    - The random rotation is drawn once, and the hash functions are not recomputed after every
      batch.

    ``update_sketch`` changes only the sketch, and ``refit_projection`` only the hash functions.
    """

    sketch: Annotated[int | None, IntegerRange(2, 2048)] = None
    """The number of sketch rows. The default is ``max(200, 2 * bits)``."""

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        column_count = rows.shape[1]
        bits = self.resolve_bits(column_count, f"{column_count:,} values per tile")
        sketch_size = self.sketch or max(200, 2 * bits)
        if sketch_size < bits:
            raise SlidekinError(
                f"a sketch of {sketch_size} rows cannot give {bits} bits; raise the option `sketch`"
            )
        initial_state = {
            "sketch": np.zeros((min(sketch_size, column_count), column_count), np.float32),
            "running_mean": np.zeros(column_count),
            "seen": np.zeros(1, np.int64),
            "rotation": sample_rotation(bits, self.create_rng()),
        }
        return self.refit_projection(self.update_sketch(initial_state, rows))

    def update_sketch(self, state: Arrays, rows: Features) -> Arrays:
        """Return ``state`` with ``rows`` added to the sketch. The hash functions are unchanged."""
        sketch, mean, seen_count = state["sketch"], state["running_mean"], int(state["seen"][0])
        for start in range(0, len(rows), _BATCH_SIZE):
            batch = rows[start : start + _BATCH_SIZE]
            batch_mean, total_count = batch.mean(axis=0, dtype=np.float64), seen_count + len(batch)
            mean_shift = np.sqrt(seen_count * len(batch) / total_count) * (batch_mean - mean)
            stack = np.vstack([sketch, batch - batch_mean, mean_shift], dtype=np.float32)
            squares, axes = compute_principal_axes(stack, len(sketch) + 1)
            sketch = (axes * np.sqrt(squares - squares[-1])).T[:-1].astype(np.float32)
            mean, seen_count = mean + (batch_mean - mean) * len(batch) / total_count, total_count
        return {**state, "sketch": sketch, "running_mean": mean, "seen": np.array([seen_count])}

    def refit_projection(self, state: Arrays) -> Arrays:
        """Return ``state`` with hash functions from the sketch. Earlier codes become invalid."""
        rotation = state["rotation"]
        projection = compute_principal_axes(state["sketch"], len(rotation))[1] @ rotation
        offsets = (state["running_mean"] @ projection).astype(np.float32)
        return {**state, "projection": projection, "offsets": offsets, "renewed_at": state["seen"]}

    def project(self, state: Arrays, rows: Features) -> Features:
        return rows @ state["projection"] - state["offsets"]
