"""Python callables as encoders.

An archive stores a callable's name and a few of its outputs, never code or an import path. So each
process that encodes has to be given the callable again.
"""

import re
import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Features, Pixels

LOCATOR_PREFIX = "callable:"
_FINGERPRINT_DIMENSION = 8
_FINGERPRINT_TOLERANCE = 0.02
"""The relative difference allowed, which covers another device or half precision."""

type TileFunction = Callable[[Pixels], object]


class CallableEncoder:
    """``function`` maps uint8 RGB tiles (n, size_px, size_px, 3) to features (n, dimension).

    It is called from one thread at a time. ``name`` defaults to that of the function or its class.
    """

    backend = "numpy"
    warnings: tuple[str, ...] = ()

    def __init__(self, function: TileFunction, name: str | None = None, size_px: int = 224) -> None:
        if not 1 <= size_px <= 4096:
            raise SlidekinError(f"size_px must be from 1 to 4096, not {size_px}")
        name = name or getattr(function, "__name__", type(function).__name__)
        self.function, self.name, self.size_px = function, re.sub(r"[^\w.-]", "", name), size_px
        self._lock = threading.Lock()

    def __call__(self, tiles: Pixels) -> Features:
        return self.encode(tiles)

    @cached_property
    def recipe(self) -> dict[str, object]:
        """``fingerprint`` is a fixed random projection of the check tiles' features."""
        from slidekin.encoders.validation import make_validation_tiles

        features = self.encode(make_validation_tiles(self.size_px))
        indices = np.arange(1, features.shape[1] * _FINGERPRINT_DIMENSION + 1, dtype=np.float64)
        # NumPy's generators may change between releases, and this sequence cannot.
        projection = np.sin(indices**2).reshape(-1, _FINGERPRINT_DIMENSION)
        fingerprint = (features @ projection).ravel().tolist()
        return {"callable": self.name, "size_px": self.size_px, "fingerprint": fingerprint}

    def encode(self, tiles: Pixels) -> Features:
        contract = (
            f"the callable {self.name} must map a NumPy array of uint8, {tiles.shape}, "
            f"to finite numbers, ({len(tiles)}, dimension)"
        )
        try:
            with self._lock:
                features = np.asarray(self.function(tiles)).astype(np.float32)
        except Exception as error:  # The user's code may raise anything.
            raise SlidekinError(f"{contract}, but it failed: {error!r}") from error
        if features.ndim != 2 or len(features) != len(tiles) or not features.size:
            raise SlidekinError(f"{contract}, but it returned the shape {features.shape}")
        if not np.isfinite(features).all():
            raise SlidekinError(f"{contract}, but it returned NaN or infinity")
        return features


_encoders_by_locator: dict[str, CallableEncoder] = {}


def register_callable(function: TileFunction) -> str:
    """Make ``function`` the callable of its name in this process, and return its locator."""
    encoder = function if isinstance(function, CallableEncoder) else CallableEncoder(function)
    _encoders_by_locator[LOCATOR_PREFIX + encoder.name] = encoder
    return LOCATOR_PREFIX + encoder.name


def get_callable(locator: str) -> CallableEncoder:
    if locator not in _encoders_by_locator:
        raise SlidekinError(
            f"the encoder {locator} is a Python callable that this process has not been given; "
            "open the archive with Archive.create(path, function, exist_ok=True)"
        )
    return _encoders_by_locator[locator]


def matches_fingerprint(stored: list[float], current: list[float]) -> bool:
    difference = np.linalg.norm(np.subtract(stored, current))
    return bool(difference <= _FINGERPRINT_TOLERANCE * np.linalg.norm(stored))
