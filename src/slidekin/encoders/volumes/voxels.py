"""Extraction of a block of isotropic voxels around a tile, and the base of 3D encoders."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import ReadError
from slidekin.core.types import Region
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder
from slidekin.readers.slide import Slide, wrap_decoder_errors
from slidekin.readers.volume import VolumeReader

BLOCK_WIDTH, BLOCK_DEPTH = 64, 16
_POSITION_TOLERANCE_PX = 0.01


@dataclass(frozen=True, slots=True)
class VoxelBlockExtractor:
    """A ``TileExtractor`` of uint8 voxels, shaped (BLOCK_DEPTH, BLOCK_WIDTH, BLOCK_WIDTH).

    The block is as wide as the tile and centred on its slice. Slices are interpolated by position,
    so uneven spacing and gantry tilt do not distort it. The volume is mirrored at its ends, as is a
    region that is smaller than a tile.
    """

    def __call__(self, slide: Slide, region: Region, tile_px: int) -> NDArray[np.uint8]:
        reader = slide.reader
        slice_index, top = divmod(region.y, slide.slice_height)
        if (
            not isinstance(reader, VolumeReader)
            or len(slices := _find_slice_range(reader, slice_index)) < 2
        ):
            raise ReadError(
                slide.path,
                "it is not a volume, and a 3D encoder needs slices at distinct positions in "
                "space; choose another encoder",
            )
        positions = reader.origins_px[slices] - reader.origins_px[slice_index]
        weights = _compute_slice_weights(positions[:, 2], tile_px / BLOCK_WIDTH)
        size = [
            min(BLOCK_WIDTH, max(1, round(length * BLOCK_WIDTH / tile_px))) for length in region[2:]
        ]
        used, planes = np.flatnonzero(weights.any(axis=0)), []
        with wrap_decoder_errors(slide.path):
            for index in used.tolist():
                left, upper = np.subtract((region.x, top), positions[index, :2])
                centre = left + (region.width - 1) / 2, upper + (region.height - 1) / 2
                window = cv2.getRectSubPix(
                    reader.read_grey_slice(slices[index]), region[2:], centre
                )
                planes.append(_resize_window(window, size))
                slide.on_read()
        block = np.tensordot(weights[:, used], np.array(planes, np.float32), 1)
        padding = (0, 0), (0, BLOCK_WIDTH - size[1]), (0, BLOCK_WIDTH - size[0])
        return np.pad(np.rint(block).astype(np.uint8), padding, "symmetric")


class VolumeEncoder(HandcraftedEncoder):
    """An encoder whose ``encode_tile`` receives a voxel block."""

    size_px = BLOCK_WIDTH
    metric = "l1"
    extractor = VoxelBlockExtractor()

    @property
    def recipe(self) -> dict[str, object]:
        return super().recipe | {"depth": BLOCK_DEPTH}


def _find_slice_range(reader: VolumeReader, slice_index: int) -> range:
    """Return the acquisition pass that contains ``slice_index``. A series may hold several."""
    starts = np.flatnonzero(
        np.diff(reader.origins_px[:, 2], prepend=np.inf) < _POSITION_TOLERANCE_PX
    )
    edges = np.append(starts, reader.slices)
    return range(*edges[edges.searchsorted(slice_index, "right") - 1 :][:2].tolist())


def _compute_slice_weights(depths: Array, step: float) -> NDArray[np.float32]:
    """Return each slice's weight in each plane: linear interpolation, averaged over ``step``."""
    sample_count = max(1, min(64, round(step / np.median(np.diff(depths)))))
    sample_depths = (
        (np.arange(BLOCK_DEPTH * sample_count) + 0.5) / sample_count - BLOCK_DEPTH / 2
    ) * step
    span = depths[-1] - depths[0]
    reflected = depths[-1] - np.abs((sample_depths - depths[0]) % (2 * span) - span)
    position = np.interp(reflected, depths, np.arange(len(depths)))
    below = np.minimum(position.astype(np.int64), len(depths) - 2)
    weights = np.zeros((BLOCK_DEPTH, len(depths)), np.float32)
    planes = np.arange(BLOCK_DEPTH).repeat(sample_count)
    np.add.at(weights, (planes, below), (1 + below - position) / sample_count)
    np.add.at(weights, (planes, below + 1), (position - below) / sample_count)
    return weights


def _resize_window(window: Array, size: list[int]) -> Array:
    method = cv2.INTER_AREA if window.shape[1] > size[0] else cv2.INTER_LINEAR
    return cv2.resize(window, size, interpolation=method)
