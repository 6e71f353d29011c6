"""Deposits of separate cells, as in a cytology smear. Singly, each cell is dropped as a speck."""

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.tiling.morphology import Components, Mask

_MARGIN_UM = 80.0
"""The margin around a cell, which makes the tile that holds it about a quarter tissue or more."""
_MIN_MARGIN_PX = 10
_MARGIN_IN_CELL_WIDTHS = 5
"""The margin where the scale is unknown."""
_LINK_IN_MARGINS = 4
"""Cells whose surroundings of this radius touch belong to one deposit."""
_MIN_DEPOSIT_CELLS = 30
_MIN_CELL_TO_TISSUE_AREA, _MIN_CELL_TO_FRAGMENT_AREA = 0.05, 0.2
"""Specks are debris if their area is less than these fractions of all the tissue and of its largest
fragment. In a smear, the fragments are clumps of cells."""
_MIN_TILED_FRACTION, _TARGET_TILED_FRACTION = 0.4, 0.95


def find_deposits(candidates: Mask, tissue: Mask, mpp: float | None) -> Mask:
    """Return the surroundings of the ``candidates`` outside ``tissue`` that form a deposit.

    ``candidates`` are the pixels that have the colour of a stained cell.
    """
    cells = candidates & ~tissue
    cell_area = np.count_nonzero(cells)
    if cell_area < max(_MIN_DEPOSIT_CELLS, _MIN_CELL_TO_TISSUE_AREA * np.count_nonzero(tissue)):
        return np.zeros_like(tissue)
    min_area = _MIN_CELL_TO_FRAGMENT_AREA * Components(tissue).areas.max()
    if cell_area < min_area:
        return np.zeros_like(tissue)
    components = Components(cells)
    cell_width_px = np.sqrt(np.median(components.areas[1:]))
    margin_px = (
        _MARGIN_UM / mpp if mpp else max(_MIN_MARGIN_PX, _MARGIN_IN_CELL_WIDTHS * cell_width_px)
    )
    distance = cv2.distanceTransform((~cells).view(np.uint8), cv2.DIST_L2, 5)
    groups = Components(distance <= _LINK_IN_MARGINS * margin_px)
    # Each cell spreads a weight of one over its pixels, so a sum of weights counts cells.
    weights = components.render_values(1 / np.maximum(components.areas, 1))
    deposits = groups.select_mask(
        groups.compute_means(weights) * groups.areas > _MIN_DEPOSIT_CELLS - 0.5
    )
    if np.count_nonzero(cells & deposits) < min_area:
        return np.zeros_like(tissue)
    return deposits & (distance <= margin_px)


def lower_coverage_for_cells(
    min_coverage: float, coverages: NDArray[np.floating], tissue: Mask
) -> float:
    """Return ``min_coverage``, or a lower one if it would skip most of many separate fragments.

    Where the scale is unknown, large cells are fragments of ``tissue`` and get no margin, so few
    tiles reach ``min_coverage``. ``coverages`` is the fraction of each tile that is tissue.
    """
    total = coverages.sum()
    if coverages[coverages >= min_coverage].sum() >= _MIN_TILED_FRACTION * total:
        return min_coverage
    if len(Components(tissue).areas[1:]) < _MIN_DEPOSIT_CELLS:
        return min_coverage
    descending = np.sort(coverages, axis=None)[::-1]
    return float(descending[np.searchsorted(descending.cumsum(), _TARGET_TILED_FRACTION * total)])
