"""Operations on boolean masks."""

import cv2
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def _apply_morphology(mask: Mask, operation: int, width_px: int) -> Mask:
    size_px = width_px | 1  # An even kernel would shift the mask.
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size_px, size_px))
    return cv2.morphologyEx(mask.view(np.uint8), operation, disc).view(np.bool_)


def dilate_mask(mask: Mask, radius_px: int) -> Mask:
    """Dilate ``mask`` with a disc of ``radius_px``."""
    return _apply_morphology(mask, cv2.MORPH_DILATE, 2 * radius_px + 1)


def erode_mask(mask: Mask, radius_px: int) -> Mask:
    """Erode ``mask`` with a square of half-width ``radius_px``."""
    square = np.ones((2 * radius_px + 1,) * 2, np.uint8)
    return cv2.erode(mask.view(np.uint8), square).view(np.bool_)


def open_mask(mask: Mask, width_px: int) -> Mask:
    """Open ``mask``, which removes the parts narrower than ``width_px``."""
    return _apply_morphology(mask, cv2.MORPH_OPEN, width_px)


def close_mask(mask: Mask, width_px: int) -> Mask:
    """Close ``mask``, which fills the gaps narrower than ``width_px``."""
    return _apply_morphology(mask, cv2.MORPH_CLOSE, width_px)


def filter_by_majority(mask: Mask, window_px: int, fraction: float = 0.5) -> Mask:
    """Return where ``mask`` covers more than ``fraction`` of a square of ``window_px``."""
    return cv2.blur(mask.view(np.uint8) * np.uint8(255), (window_px, window_px)) > int(
        255 * fraction
    )


class Components:
    """The connected components of a mask. Index 0 of a per-component array is the background."""

    def __init__(self, mask: Mask, connectivity: int = 8) -> None:
        self._mask = mask
        self._count, labels = cv2.connectedComponents(
            mask.view(np.uint8), connectivity=connectivity
        )
        self._labels = labels[mask].astype(np.intp)
        self.areas = np.bincount(self._labels, minlength=self._count)

    def compute_means(self, image: NDArray[np.generic]) -> NDArray[np.float64]:
        """Return the mean of ``image`` over each component."""
        sums = np.bincount(self._labels, image[self._mask].astype(np.float64), self._count)
        return sums / np.maximum(self.areas, 1)

    def render_values(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return an image with each component's entry of ``values``, and 0 elsewhere."""
        image = np.zeros(self._mask.shape, np.float32)
        image[self._mask] = values[self._labels]
        return image

    def select_mask(self, selected: Mask) -> Mask:
        """Return the mask of the components marked in ``selected``."""
        return self.render_values(selected.astype(np.float64)) > 0
