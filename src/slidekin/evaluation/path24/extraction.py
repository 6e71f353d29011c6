"""Selection of training patches, as in section 3.1 of the paper."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from slidekin.core.errors import NotFoundError, ReadError, SlidekinError
from slidekin.core.types import Pixels, Region
from slidekin.evaluation.path24.scans import WINDOW_PX, Scan
from slidekin.readers.slide import Slide
from slidekin.tiling import grid
from slidekin.tiling.clusters import compute_gmm_mask, compute_kmeans_mask
from slidekin.tiling.morphology import Mask

SEGMENTERS = {"kmeans": compute_kmeans_mask, "gmm": compute_gmm_mask}
OVERLAPS = (0.0, 0.2)
BACKGROUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_TOLERANCE = 1e-9


@dataclass(frozen=True, slots=True)
class Configuration:
    """The settings that select training patches. The defaults are those of Path24C.

    ``background`` is the maximum background fraction of a patch, and ``overlap`` is the fraction
    by which adjacent patches overlap.
    """

    segmenter: str = "gmm"
    overlap: float = 0.0
    background: float = 0.7

    def __post_init__(self) -> None:
        if self.segmenter not in SEGMENTERS:
            raise NotFoundError.from_unknown_name("segmenter", self.segmenter, SEGMENTERS)
        for name, value in (("overlap", self.overlap), ("background", self.background)):
            if not 0 <= value <= 0.9:
                raise SlidekinError(f"{name} must be a fraction from 0 to 0.9, got {value:g}")


CONFIGURATIONS = tuple(
    Configuration(segmenter, overlap, background)
    for segmenter in SEGMENTERS
    for overlap in OVERLAPS
    for background in BACKGROUNDS
)


class Thumbnail:
    """A slide at 1x with its test regions whitened. Tissue masks are cached by segmenter."""

    def __init__(self, slide: Slide, scan: Scan) -> None:
        self.extent, self._patch_px = slide.bounds, scan.patch_px
        width, height = (round(length * WINDOW_PX / self._patch_px) for length in self.extent[2:])
        slide.whitened_regions = scan.whitened_regions
        self.pixels: Pixels = slide.read(self.extent, width, height)
        # Whitened pixels are excluded from clustering; they would take one of the five clusters.
        self._excluded = np.zeros((height, width), bool)
        for box in scan.whitened_regions:
            rows = _scale_range(box.y, box.height, height, slide.height)
            self._excluded[rows, _scale_range(box.x, box.width, width, slide.width)] = True
        if scan.artefact_path:
            self._excluded |= _read_artefact_mask(scan.artefact_path, width, height)
        self._tissue_masks: dict[str, Mask] = {}

    def get_tissue_mask(self, segmenter: str) -> Mask:
        if segmenter not in self._tissue_masks:
            self._tissue_masks[segmenter] = SEGMENTERS[segmenter](self.pixels, None, self._excluded)
        return self._tissue_masks[segmenter]

    def select_regions(self, *configurations: Configuration) -> list[list[Region]]:
        """Return the training regions of each configuration, in row-major order."""
        grids = {(config.segmenter, config.overlap) for config in configurations}
        windows = {key: self._list_windows(*key) for key in grids}
        return [
            [
                region
                for region, background in windows[config.segmenter, config.overlap]
                if background <= config.background + _TOLERANCE
            ]
            for config in configurations
        ]

    def _list_windows(self, segmenter: str, overlap: float) -> list[tuple[Region, float]]:
        """Return each window that lies entirely on the slide, with its background fraction."""
        size_px, stride = self._patch_px, round(self._patch_px * (1 - overlap))
        xs, ys = (np.arange(0, length - size_px + 1, stride) for length in self.extent[2:])
        coverage = grid.compute_coverage(
            self.get_tissue_mask(segmenter), self.extent, xs, ys, size_px
        )
        return [
            (Region(x, y, size_px, size_px), 1 - tissue_fraction)
            for y, fractions in zip(ys.tolist(), coverage.tolist(), strict=True)
            for x, tissue_fraction in zip(xs.tolist(), fractions, strict=True)
        ]


def _scale_range(start: int, length: int, thumbnail_px: int, slide_px: int) -> slice:
    """Return the thumbnail pixels that cover a full-resolution range along one axis."""
    stop = math.ceil((start + length) * thumbnail_px / slide_px)
    return slice(max(start * thumbnail_px // slide_px, 0), stop)


def _read_artefact_mask(path: Path, width: int, height: int) -> Mask:
    """Return a PNG's non-transparent pixels or, if none is transparent, its non-black pixels."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    except (OSError, Image.DecompressionBombError) as error:
        raise ReadError(path, f"it cannot be read as a PNG: {error}") from error
    mask_height, mask_width = pixels.shape[:2]
    if not math.isclose(mask_width / mask_height, width / height, rel_tol=0.03):
        raise ReadError(
            path,
            f"its aspect ratio, {mask_width}:{mask_height}, is not its slide's, {width}:{height}",
        )
    alpha = pixels[..., 3]
    mask = alpha > 0 if alpha.min() == 0 else pixels[..., :3].any(axis=2)
    return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))
