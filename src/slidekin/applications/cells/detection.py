"""Detecting and measuring the nuclei of an image of any size, block by block."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from slidekin.applications.cells.masks import UserMask, read_mask
from slidekin.applications.cells.measurement import measure_nuclei
from slidekin.applications.cells.nuclei import ASSUMED_MPP, Nuclei
from slidekin.applications.cells.segmentation import (
    WORKING_MPP,
    Labels,
    compute_haematoxylin,
    segment_nuclei,
)
from slidekin.archive.search.query import QueryImage, open_image
from slidekin.core.errors import ReadError
from slidekin.core.system import get_cpu_count
from slidekin.core.types import (
    Boxes,
    Float32Array,
    Float64Array,
    Int64Array,
    Progress,
    Region,
    StrPath,
    ignore_progress,
    validate_mpp,
)
from slidekin.readers.slide import Slide
from slidekin.tiling import grid
from slidekin.tiling.masks import MASKS
from slidekin.tiling.tile_selection import read_overview

MPP_RANGE = 0.05, 2.0
LABELS_PX = 2048

_BLOCK_UM = 280
"""A block has one threshold, so it is about the size of the fields on which that was tuned."""
_MASK_BLOCK_PX = 1024
_MARGIN_UM = 20
"""A nucleus belongs to the block that contains its centre; this margin covers the rest of it."""
_MAX_BLOCKS_WITHOUT_TISSUE_MASK = 16


def find_nuclei(
    image: QueryImage,
    region: Sequence[int] | None = None,
    *,
    mask: StrPath | NDArray[Any] | None = None,
    mpp: float | None = None,
    progress: Progress = ignore_progress,
) -> Nuclei:
    """Segment and measure the nuclei of an image, or of a region (x, y, width, height) of one.

    ``mask`` replaces the segmentation, and ``mpp`` overrides the file's pixel size.
    """
    validate_mpp(mpp)
    if isinstance(image, np.ndarray | Image):
        image = Slide.from_pixels(image)
    query_image = image if isinstance(image, Slide) else Path(image).expanduser().absolute()
    with open_image(query_image) as slide:
        if mask is None and slide.kind != "slide":
            raise ReadError(slide.path, "nuclei are found only in colour images of stained tissue")
        extent = slide.bounds if region is None else slide.clip_region(Region.from_values(region))
        mpp = mpp or slide.mpp
        if mpp and not MPP_RANGE[0] <= mpp <= MPP_RANGE[1]:
            raise ReadError(
                slide.path,
                f"nuclei are measured at {MPP_RANGE[0]:g} to {MPP_RANGE[1]:g} µm/px, not {mpp:.3g}",
            )
        user_mask = None if mask is None else read_mask(mask, slide.bounds, extent)
        scale = min(1, LABELS_PX / max(extent[2:]))
        labels = np.zeros([max(1, round(size * scale)) for size in extent[:1:-1]], np.int32)
        detector = _BlockDetector(slide, extent, mpp or ASSUMED_MPP, user_mask, labels.shape)
        blocks, results, count = detector.plan_blocks(), [], 0
        for block in detector.process_blocks(blocks):
            np.copyto(labels[block.label_slices], block.labels + count, where=block.labels > 0)
            results.append((block.boxes, block.centres, block.values))
            count += len(block.boxes)
            progress(slide.path.name, len(results) / len(blocks))
    boxes, centres, values = map(np.concatenate, zip(*results, strict=True))
    return Nuclei(query_image, extent, mpp, user_mask is not None, boxes, centres, values, labels)


class _BlockNuclei(NamedTuple):
    """A block's nuclei. ``labels`` numbers them from 1, at ``label_slices`` of the full image."""

    boxes: Boxes
    centres: Float64Array
    values: Float32Array
    labels: Labels
    label_slices: tuple[slice, ...]


@dataclass(frozen=True, slots=True)
class _BlockDetector:
    slide: Slide
    extent: Region
    mpp: float
    mask: UserMask | None
    labels_shape: tuple[int, ...]

    def plan_blocks(self) -> list[Region]:
        """Return blocks of equal size. In a large extent, background blocks are skipped."""
        x, y, width, height = self.extent
        size_px = _MASK_BLOCK_PX if self.mask else round(_BLOCK_UM / self.mpp)
        xs, ys = (
            np.linspace(0, length, -(-length // size_px) + 1).astype(int) + offset
            for offset, length in ((x, width), (y, height))
        )
        if len(xs) * len(ys) > grid.MAX_TILES:
            raise ReadError(self.slide.path, "it is too large to search for nuclei; give a region")
        blocks = [
            Region(left, top, right - left, bottom - top)
            for (top, bottom), (left, right) in product(
                pairwise(ys.tolist()), pairwise(xs.tolist())
            )
        ]
        if self.mask or len(blocks) <= _MAX_BLOCKS_WITHOUT_TISSUE_MASK:
            return blocks
        tissue = MASKS.load("tissue")(*read_overview(self.slide, self.extent, self.mpp))
        coverage = grid.compute_coverage(tissue, self.extent, xs[:-1], ys[:-1], max(blocks[0][2:]))
        return [blocks[index] for index in np.flatnonzero(coverage)] or blocks[:1]

    def process_blocks(self, blocks: list[Region]) -> Iterator[_BlockNuclei]:
        # The first runs alone, or each thread would decode the whole of a PNG or JPEG.
        yield self._process_block(blocks[0])
        with ThreadPoolExecutor(get_cpu_count()) as pool:
            yield from pool.map(self._process_block, blocks[1:])

    def _process_block(self, block: Region) -> _BlockNuclei:
        margin, extent = round(_MARGIN_UM / self.mpp), np.array(self.extent)
        start, stop = np.array(block[:2]), np.add(block[:2], block[2:])
        corner = np.maximum(start - margin, extent[:2])
        size = np.minimum(stop + margin, extent[:2] + extent[2:]) - corner
        window = Region(*corner.tolist(), *size.tolist())
        mpp = self.mpp if self.mask else WORKING_MPP
        width, height = (max(1, round(length * self.mpp / mpp)) for length in window[2:])
        pixels = self.slide.read(window, width, height)
        stain = compute_haematoxylin(pixels)
        labels = self.mask.label_window(window, mpp) if self.mask else segment_nuclei(pixels, stain)
        measured, zoom = measure_nuclei(labels, stain, mpp), size / (width, height)

        centres = corner + measured.centres * zoom
        is_inside = ((centres >= start) & (centres < stop)).all(axis=1)
        low = np.floor(measured.boxes[is_inside, :2] * zoom)
        high = np.ceil(measured.boxes[is_inside, 2:] * zoom)
        boxes = np.hstack([corner + low, np.minimum(high, size) - low]).astype(np.int32)
        new_labels = np.zeros(labels.max() + 1, np.int32)
        new_labels[measured.label_values[is_inside]] = np.arange(1, len(boxes) + 1)
        (rows, source_rows), (columns, source_columns) = (
            _map_label_axis(window[axis] - extent[axis], size[axis], extent[2 + axis], *counts)
            for axis, *counts in zip((1, 0), self.labels_shape, labels.shape, strict=True)
        )
        sampled = new_labels[labels].take(source_rows, axis=0).take(source_columns, axis=1)
        values = measured.values[is_inside].astype(np.float32)
        return _BlockNuclei(boxes, centres[is_inside], values, sampled, (rows, columns))


def _map_label_axis(
    start: int, length: int, extent_length: int, output_count: int, window_count: int
) -> tuple[slice, Int64Array]:
    """Map a window's ``window_count`` label pixels to the extent's ``output_count``, on one axis.

    Return the output pixels that lie in the window, and the window pixel under each.
    """
    fractions = ((np.arange(output_count) + 0.5) * extent_length / output_count - start) / length
    first, stop = fractions.searchsorted((0, 1)).tolist()
    return slice(first, stop), (fractions[first:stop] * window_count).astype(np.int64)
