"""The base class of the hand-crafted encoders, and their shared helpers."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import cv2
import numpy as np

from slidekin.core.system import get_cpu_count
from slidekin.core.types import Features, Pixels

type Array = Features

SIZE_PX = 128
"""The same as the ``texture`` encoder's, so that a tile is resampled once for all of them."""


class HandcraftedEncoder(ABC):
    """An ``Encoder`` that encodes tiles independently, in code that mostly releases the GIL."""

    backend = "numpy"
    warnings: tuple[str, ...] = ()
    size_px = SIZE_PX
    metric: ClassVar[str]
    recipe_name: ClassVar[str]
    """Identifies the method in stored recipes, so it must not change when a class is renamed."""
    revision: ClassVar[int] = 1
    """Increment it whenever the values change, so that old and new features are never compared."""

    @property
    def recipe(self) -> dict[str, object]:
        return {"handcrafted": self.recipe_name, "revision": self.revision, "size_px": self.size_px}

    @abstractmethod
    def encode_tile(self, tile: Pixels) -> Array:
        """Return the feature values of one ``tile``, in any shape."""

    def encode(self, tiles: Pixels) -> Features:
        first_batch, *other_batches = np.array_split(
            np.ascontiguousarray(tiles), min(get_cpu_count(), len(tiles))
        )
        with ThreadPoolExecutor(get_cpu_count(), thread_name_prefix="slidekin-encode") as executor:
            other_rows = executor.map(self._encode_batch, other_batches)
            return np.concatenate([self._encode_batch(first_batch), *other_rows])

    def _encode_batch(self, tiles: Pixels) -> Features:
        return np.array([self.encode_tile(tile).ravel() for tile in tiles], np.float32)


def convert_to_grey(tile: Pixels) -> Array:
    return cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY)


def compute_sqrt_histogram(counts: Array) -> Array:
    """Return the square root of the normalised histogram, on which L2 is Hellinger distance."""
    return np.sqrt(counts / counts.sum())
