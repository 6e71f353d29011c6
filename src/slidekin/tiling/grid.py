"""The grid of tiles over a region."""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Boxes, Region

MAX_TILES = 4_000_000
"""The limit on grid positions in one source."""
_BAND_ROWS = 4


def compute_tile_starts(start: int, length: int, tile_px: int, overlap: float) -> NDArray[np.int64]:
    """Return the start coordinates of tiles of ``tile_px`` along one axis.

    A remainder of at least a quarter of a step gets a last tile, shifted back to end at the edge.
    """
    step, last_start = max(1, round(tile_px * (1 - overlap))), max(0, length - tile_px)
    starts = np.arange(0, last_start + 1, step)
    return start + (
        np.append(starts, last_start) if 4 * (last_start - starts[-1]) >= step else starts
    )


def sample_indices(item_count: int, max_count: int) -> NDArray[np.int64]:
    """Return at most ``max_count`` evenly spaced indices in ``range(item_count)``."""
    return np.linspace(0, item_count - 1, min(item_count, max_count)).round().astype(np.int64)


def compute_coverage(
    mask: NDArray[np.bool_],
    extent: Region,
    xs: NDArray[np.int64],
    ys: NDArray[np.int64],
    tile_px: int,
) -> NDArray[np.float64]:
    """Return each tile's masked fraction, shaped (len(ys), len(xs)). ``mask`` spans ``extent``."""

    def compute_edges(starts: NDArray[np.int64], length: int, size: int) -> list[NDArray[np.int64]]:
        low = np.rint(starts * size / length).astype(np.int64).clip(0, size - 1)
        return [
            low,
            np.rint((starts + tile_px) * size / length).astype(np.int64).clip(low + 1, size),
        ]

    left, right = compute_edges(xs - extent.x, extent.width, mask.shape[1])
    top, bottom = (
        edge[:, None] for edge in compute_edges(ys - extent.y, extent.height, mask.shape[0])
    )
    sums = np.zeros((mask.shape[0] + 1, mask.shape[1] + 1), np.int32)
    np.cumsum(mask, axis=1, dtype=np.int32, out=sums[1:, 1:])
    np.cumsum(sums, axis=0, out=sums)
    masked_counts = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return masked_counts / ((right - left) * (bottom - top))


def build_boxes(
    keep: NDArray[np.bool_],
    xs: NDArray[np.int64],
    ys: NDArray[np.int64],
    size: tuple[int, int],
    by_row: bool,
) -> Boxes:
    """Return the boxes of the tiles marked in ``keep``, in the order that is cheapest to read.

    Unless ``by_row`` is set, they go column by column within bands of rows, so that consecutive
    tiles share decoded segments.
    """
    rows, columns = np.nonzero(keep)
    order = np.lexsort((rows, columns, rows // (1 if by_row else _BAND_ROWS)))
    sizes = np.broadcast_to(size, (len(order), 2))
    return np.column_stack([xs[columns[order]], ys[rows[order]], sizes]).astype(np.int32)
