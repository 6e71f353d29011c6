"""Segmenting a mass with priors from the most similar stored masses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from slidekin.applications.mammograms import priors, regions
from slidekin.applications.mammograms.findings import MASS
from slidekin.applications.mammograms.indexing import FINDING, OUTLINE
from slidekin.applications.mammograms.regions import CROP_PX, Grey, Mask
from slidekin.applications.mammograms.voting import create_region_query, retrieve_regions
from slidekin.archive.archive import Archive
from slidekin.archive.crops import MASKS_DIRECTORY
from slidekin.archive.search.filters import MetadataFilter, Where
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Hit, Region, StrPath
from slidekin.readers.slide import Slide
from slidekin.reports.images import save_png

_MAX_PANELS = 8
_RESULT_COLOUR, _EXAMPLE_COLOUR = (255, 160, 0), (0, 200, 120)


@dataclass(frozen=True, slots=True)
class Segmentation:
    """``mask`` has the mammogram's size. ``hits`` are the masses that gave the priors."""

    mask: Mask
    hits: Sequence[Hit]
    _crop: Grey
    _outline: Mask
    _masses: Sequence[tuple[Grey, Mask]]
    _priors: priors.Priors | None

    @property
    def area_px(self) -> int:
        return int(self.mask.sum())

    @property
    def region(self) -> Region:
        return Region(*cv2.boundingRect(self.mask.view(np.uint8)))

    @property
    def true_outlines(self) -> int:
        """The number of hits that have a mask. The shapes of the rest are circles or ellipses."""
        return sum(hit.metadata.get(OUTLINE) == "mask" for hit in self.hits)

    def save_mask(self, path: StrPath) -> None:
        """Write a PNG of the mammogram's size, white on black."""
        save_png(path, Image.fromarray(self.mask))

    def save_overlay(self, path: StrPath) -> None:
        """Write a PNG of the outline, beside the shape prior and the masses that gave it."""
        panels = [
            _render_panel(self._crop, self._outline, _RESULT_COLOUR, "Segmented", 2 * CROP_PX)
        ]
        if self._priors:
            shape = (255 * self._priors.shape).astype(np.uint8)
            panels.append(
                _render_panel(shape, self._outline, _RESULT_COLOUR, "Shape prior", CROP_PX)
            )
        for hit, (crop, mask) in zip(self.hits[: _MAX_PANELS - 1], self._masses, strict=False):
            panels.append(
                _render_panel(crop, mask, _EXAMPLE_COLOUR, f"{hit.rank}  {hit.source}", CROP_PX)
            )
        figure = Image.new("RGB", ((2 + len(panels) // 2) * CROP_PX, 2 * CROP_PX))
        figure.paste(panels[0])
        for index, panel in enumerate(panels[1:]):
            figure.paste(panel, ((2 + index // 2) * CROP_PX, index % 2 * CROP_PX))
        save_png(path, figure)


def segment(
    archive: Archive,
    film: StrPath,
    region: Sequence[int],
    k: int = 10,
    *,
    where: Where = None,
    leave_out: str | None = None,
    encoder: str | None = None,
    index: str | None = None,
) -> Segmentation:
    """Outline the mass that a region (x, y, width, height) roughly encloses, by a graph cut.

    The priors come from the ``k`` nearest masses, filtered as in ``classify``; ``k=0`` uses none.
    """
    metadata_filter = MetadataFilter.parse(where)
    # Equality conditions on one column are alternatives, so another value would admit non-masses.
    for finding in metadata_filter.conditions.get((FINDING, True), ()):
        if finding != MASS:
            raise SlidekinError(
                f"the filter {FINDING}={finding} cannot apply: priors come only from "
                f"regions with {FINDING}={MASS}"
            )
    box = Region.from_values(region)
    with regions.open_mammogram(film) as mammogram:
        crop = regions.extract_crop(mammogram, box)
    hits: Sequence[Hit] = []
    if k:
        query = create_region_query(archive, mammogram.path, crop, mammogram.path.name, encoder)
        conditions = metadata_filter.format_conditions()
        hits = retrieve_regions(
            archive, query, k, conditions, f"{FINDING}={MASS}", leave_out, index
        )
    masses = [read_stored_mass(archive, hit.source) for hit in hits]
    mass_priors = priors.learn_priors(crop, masses) if masses else None
    outline = priors.compute_outline(crop, mass_priors)
    return Segmentation(
        project_outline(outline, box, mammogram.bounds), hits, crop, outline, masses, mass_priors
    )


def read_stored_mass(archive: Archive, source: str) -> tuple[Grey, Mask]:
    crop = Path(str(archive.source(source).path))
    return _read_grey(crop), _read_grey(archive.path / MASKS_DIRECTORY / crop.name) > 0


def project_outline(outline: Mask, region: Region, bounds: Region) -> Mask:
    """Resample ``outline``, a mask on the crop of ``region``, to a mammogram of ``bounds``."""
    window = regions.compute_crop_region(region)
    step = window.width / len(outline)
    transform = np.column_stack([step * np.eye(2), np.add(window[:2], (step - 1) / 2)])
    return cv2.warpAffine(outline.astype(np.uint8) * 255, transform, bounds[2:]) > 127


def _read_grey(path: Path) -> Grey:
    with Slide.open(path) as image:
        return image.read(image.bounds, CROP_PX, CROP_PX)[..., 0]


def _render_panel(
    image: Grey, mask: Mask, colour: tuple[int, int, int], caption: str, size_px: int
) -> Image.Image:
    pixels = cv2.cvtColor(cv2.resize(image, (size_px, size_px)), cv2.COLOR_GRAY2RGB)
    inside = (cv2.resize(mask.astype(np.uint8) * 255, (size_px, size_px)) > 127).astype(np.uint8)
    contours = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    panel = Image.fromarray(cv2.drawContours(pixels, contours, -1, colour, 2, cv2.LINE_AA))
    draw = ImageDraw.Draw(panel)
    draw.rectangle((0, 0, size_px, 16), "black")
    draw.rectangle((0, 0, size_px, size_px), outline="black")
    draw.text((5, 2), caption, "white")
    return panel
