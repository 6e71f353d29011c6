"""The shared data types: array aliases, regions, sources, feature sets and hits."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import NotFoundError, SlidekinError

type StrPath = str | PathLike[str]
type BoolArray = NDArray[np.bool_]
type Int64Array = NDArray[np.int64]
type FloatArray = NDArray[np.floating]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type Pixels = NDArray[np.uint8]
"""sRGB, shaped (height, width, 3), or (n, height, width, 3) for a batch."""
type Boxes = NDArray[np.int32]
"""One row of x, y, width, height for each tile."""
type Features = NDArray[Any]
"""float32 (n, d); under the Hamming metric, packed uint8 (n, bits / 8)."""
type Arrays = Mapping[str, NDArray[Any]]
type Progress = Callable[[str, float], None]
"""A callback that receives the name of the current item and the completed fraction of the job."""

METRICS = ("l1", "l2", "cosine", "centred", "hamming", "local")
"""``centred`` is the cosine distance about the mean of the rows that are searched. Under
``local``, a row is the concatenation of a tile's local descriptors."""

MAX_TILE_PX = 65_536
DEFAULT_TILE_UM = 256.0
IMAGE_KINDS = ("slide", "radiology")
"""The kinds that an image can be assigned if its format implies none."""
MICROSCOPE_MPP_RANGE = 0.01, 16.0
"""The valid range. A value outside it is a printer's default (72 dpi is 353 µm per pixel)."""
_MAX_MICROSCOPE_TILE_UM = 2000


def ignore_progress(item_name: str, fraction: float) -> None:
    """Ignore a progress report. This is the default ``Progress`` callback."""


class Region(NamedTuple):
    """A rectangle in full-resolution pixels, from the top left of its source."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_values(cls, values: Iterable[float | str]) -> Region:
        """Return the region for four ``values``, which may be floats or strings; validate them."""
        try:
            region = cls(*(round(float(value)) for value in values))
        except TypeError, ValueError, OverflowError:
            raise SlidekinError("a region is four numbers: x, y, width and height") from None
        if min(region[2:]) <= 0 or max(map(abs, region)) >= 2**30:
            raise SlidekinError(
                f"the region {tuple(region)} has no area, or a value of 2**30 px or more"
            )
        return region

    def intersect(self, other: Region) -> Region | None:
        """Return the intersection with ``other``, or None if it is empty."""
        left, top = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        overlaps = left < right and top < bottom
        return Region(left, top, right - left, bottom - top) if overlaps else None


@dataclass(frozen=True, slots=True)
class Tiling:
    """The parameters that divide sources into tiles.

    A tile is ``tile_um`` microns wide. If that is None, or a source's pixel size is unknown, it is
    ``tile_px`` pixels wide. ``mask`` names the tissue detection method. ``kind`` is the kind
    assigned to images; if it is None, it is detected for each image.
    """

    tile_um: float | None = DEFAULT_TILE_UM
    tile_px: int = 512
    overlap: float = 0.0
    mask: str = "tissue"
    kind: str | None = None

    def __post_init__(self) -> None:
        if self.tile_um is not None and not 4 <= self.tile_um <= 100_000:
            raise SlidekinError(f"a tile must be 4 to 100,000 µm wide, not {self.tile_um}")
        if not 16 <= self.tile_px <= MAX_TILE_PX:
            raise SlidekinError(f"a tile must be 16 to {MAX_TILE_PX} px wide, not {self.tile_px}")
        if not 0 <= self.overlap <= 0.9:
            raise SlidekinError(f"overlap is a fraction from 0 to 0.9, not {self.overlap}")
        if self.kind not in (None, *IMAGE_KINDS):
            raise NotFoundError.from_unknown_name("kind of image", str(self.kind), IMAGE_KINDS)

    def infer_kind(self, mpp: float | None) -> str | None:
        """Return ``kind``; else "slide" if ``mpp`` or ``tile_um`` is microscopic; else None."""
        requested_um = self.tile_um not in (None, DEFAULT_TILE_UM) and self.tile_um
        is_microscopic = (mpp and mpp <= MICROSCOPE_MPP_RANGE[1]) or (
            requested_um and requested_um <= _MAX_MICROSCOPE_TILE_UM
        )
        return self.kind or ("slide" if is_microscopic else None)

    def compute_tile_px(self, mpp: float | None) -> int:
        """Return the tile size in pixels on a source with ``mpp`` microns per pixel."""
        if self.tile_um is None or mpp is None:
            return self.tile_px
        return min(max(1, round(self.tile_um / mpp)), MAX_TILE_PX)


def validate_mpp(mpp: float | None) -> None:
    """Raise unless ``mpp`` is None or from 0.001 to 10,000 microns per pixel."""
    if mpp is not None and not 0.001 <= mpp <= 10_000:
        raise SlidekinError(f"microns per pixel must be from 0.001 to 10,000, not {mpp}")


@dataclass(frozen=True, slots=True)
class FeatureSet:
    """The description of one feature vector per tile of an archive.

    ``encoder`` is None for precomputed features. ``columns`` and ``recipe`` are set when the first
    features are added.
    """

    name: str
    encoder: str | None
    metric: str
    columns: int | None = None
    recipe: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """A slide or image in an archive. ``path`` is None if only its features were added.

    A volume is one image of vertically stacked ``slices``, and ``height`` is their total. ``scene``
    is its index in a file that holds several scanned regions or volumes.
    """

    name: str
    path: str | None
    tiles: int
    width: int
    height: int
    mpp: float | None
    tile_px: int
    metadata: Mapping[str, str] = field(default_factory=dict)
    kind: str = "slide"
    slices: int = 1
    scene: int = 0


@dataclass(frozen=True, slots=True)
class Hit:
    """A stored tile in a search result. ``id`` is stable for as long as the tile is stored.

    In a volume, ``y`` is relative to the top of ``slice``, and ``region`` to the top of slice 0.
    The box lies on ``scene`` of the file. ``path`` is None if the file is unknown or has changed.
    """

    rank: int
    source: str
    path: str | None
    x: int
    y: int
    width: int
    height: int
    distance: float
    metadata: Mapping[str, str]
    id: int
    slice: int | None = None
    slice_height: int | None = None
    scene: int = 0

    @property
    def region(self) -> Region:
        slice_top = (self.slice or 0) * (self.slice_height or 0)
        return Region(self.x, slice_top + self.y, self.width, self.height)

    @property
    def location(self) -> str:
        """The box and its slice, formatted like the arguments of a query."""
        box = f"{self.x},{self.y},{self.width},{self.height}"
        return box if self.slice is None else f"{box} on slice {self.slice}"


@dataclass(frozen=True, slots=True)
class Neighbours:
    """The nearest rows for each query, in ascending order of distance and then of id.

    If fewer than k rows exist, the results are padded with id -1 and an infinite distance.
    """

    ids: Int64Array
    distances: Float32Array


@dataclass(frozen=True, slots=True)
class Failure:
    """The path of an input that could not be read, and the error message."""

    path: str
    error: str
