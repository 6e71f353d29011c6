"""Extracting each encoder's input from the tiles of a slide, and encoding it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.protocols import Encoder
from slidekin.core.types import Features, Pixels, Region
from slidekin.readers.slide import Slide

type TileStacks = dict[TileExtractor, NDArray[Any]]
"""The output of each extractor for the same tiles, stacked on axis 0."""


class TileExtractor(Protocol):
    """Extracts one tile's encoder input from an open ``Slide``, as an array of fixed shape.

    An encoder whose input is not square pixels provides one, and receives a stack of these arrays.
    It is sent to a reader process, so implement it as a frozen dataclass.
    """

    def __call__(self, slide: Slide, region: Region, tile_px: int) -> NDArray[Any]: ...


@runtime_checkable
class ExtractingEncoder(Protocol):
    """An encoder whose input is not square RGB pixels, and which supplies its own extractor."""

    @property
    def extractor(self) -> TileExtractor: ...


@dataclass(frozen=True, slots=True)
class PixelExtractor:
    """The default extractor, which returns RGB pixels of shape (size_px, size_px, 3)."""

    size_px: int

    def __call__(self, slide: Slide, region: Region, tile_px: int) -> Pixels:
        return slide.read_tile(region, tile_px, self.size_px)


def get_extractor(encoder: Encoder) -> TileExtractor:
    if isinstance(encoder, ExtractingEncoder):
        return encoder.extractor
    return PixelExtractor(encoder.size_px)


def extract_tiles(
    slide: Slide,
    regions: Sequence[Region],
    tile_px: int | None,
    extractors: Iterable[TileExtractor],
) -> TileStacks:
    """Apply ``extractors`` to ``regions``. If ``tile_px`` is None, each region is a complete tile.

    All extractors run on one region before the next, while the reader has it decoded in its cache.
    """
    outputs: dict[TileExtractor, list[NDArray[Any]]] = {extractor: [] for extractor in extractors}
    for region in regions:
        for extractor, arrays in outputs.items():
            arrays.append(extractor(slide, region, tile_px or max(region[2:])))
    return {extractor: np.stack(arrays) for extractor, arrays in outputs.items()}


def encode_tiles(
    encoders: Mapping[str, Encoder], chunks: Sequence[TileStacks]
) -> dict[str, Features]:
    """Return each encoder's features for the concatenation of ``chunks``."""
    features = {}
    for name, encoder in encoders.items():
        extractor = get_extractor(encoder)
        features[name] = encoder.encode(np.concatenate([chunk[extractor] for chunk in chunks]))
        if not np.isfinite(features[name]).all():
            raise SlidekinError(f"the encoder {name} returned values that are not finite")
    return features
