"""Tissue masks from five clusters of colour, by K-means or by a Gaussian mixture.

From section 3.1 of Shafiei et al., "Colored Kimia Path24 Dataset" (2021), where the background is
the cluster that fills the top right corner. We depart from it in three ways:

- Where that corner is not glass, the background is the lightest cluster, if it is pale enough
  to be glass.
- Any other cluster that is flat and colourless is background too. Unscanned areas, borders and
  unevenly lit glass each tend to take a cluster.
- The clusters are fitted on a seeded sample of the pixels.

Colours and contrasts are in 8-bit grey levels.
"""

import warnings
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from slidekin.core.types import Pixels
from slidekin.tiling.morphology import Mask

CLUSTERS = 5
CORNER_PX = 50
_SAMPLE_PIXELS = 10_000
_BATCH_COLOURS = 2**18
_MAX_BACKGROUND_CHROMA = 20
_MIN_BACKGROUND_LEVEL = 190
_MAX_CORNER_DEVIATION = 12
"""Four fifths of a corner of glass lie this close to its median."""
_FLAT_RANGE = 2
"""Half the pixels of a flat cluster differ from their neighbours by no more than this."""


def compute_kmeans_mask(overview: Pixels, mpp: float | None, ignore: Mask | None = None) -> Mask:
    """Return a tissue mask by K-means. ``ignore`` marks background excluded from the fit."""
    from sklearn.cluster import KMeans

    return _cluster_tissue(overview, ignore, KMeans(CLUSTERS, n_init=1, random_state=0))


def compute_gmm_mask(overview: Pixels, mpp: float | None, ignore: Mask | None = None) -> Mask:
    """As ``compute_kmeans_mask``, by a mixture of Gaussians with full covariances."""
    from sklearn.mixture import GaussianMixture

    # With less variance than one grey level, a component collapses onto a single 8-bit colour.
    return _cluster_tissue(
        overview, ignore, GaussianMixture(CLUSTERS, reg_covar=1.0, random_state=0)
    )


def _cluster_tissue(overview: Pixels, ignore: Mask | None, model: Any) -> Mask:
    from sklearn.exceptions import ConvergenceWarning

    included = np.ones(overview.shape[:2], bool) if ignore is None else ~ignore
    indices = np.flatnonzero(included)
    if len(indices) < CLUSTERS:
        return np.zeros_like(included)
    indices = np.random.default_rng(0).choice(indices, min(len(indices), _SAMPLE_PIXELS), False)
    sample = overview.reshape(-1, 3)[indices].astype(float)
    # Threads only slow a fit this small. A blank image has fewer colours than there are clusters.
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        labels = _label_pixels(overview, model.fit(sample).predict)

    sampled, roughness = labels.ravel()[indices], _compute_roughness(overview).ravel()[indices]
    colours = {int(c): sample[sampled == c].mean(axis=0) for c in np.unique(sampled)}
    neutral = {
        c: colour for c, colour in colours.items() if np.ptp(colour) <= _MAX_BACKGROUND_CHROMA
    }
    background = {c for c in neutral if np.median(roughness[sampled == c]) <= _FLAT_RANGE}
    corner = _find_corner_label(overview, labels, included)
    lightest = max(colours, key=lambda c: colours[c].sum())
    if corner in neutral:
        background.add(corner)
    elif lightest in neutral and colours[lightest].min() >= _MIN_BACKGROUND_LEVEL:
        background.add(lightest)
    return included & np.isin(np.arange(CLUSTERS), list(background), invert=True)[labels]


def _label_pixels(
    overview: Pixels, predict: Callable[[NDArray[np.float64]], NDArray[Any]]
) -> NDArray[np.uint8]:
    """Return each pixel's cluster. ``predict`` runs on distinct colours, which are far fewer."""
    padded = cv2.cvtColor(overview, cv2.COLOR_RGB2RGBA)
    padded[..., 3] = 0
    codes = padded.view("<u4")[..., 0]
    present, table = np.zeros(2**24, bool), np.zeros(2**24, np.uint8)
    present[codes] = True
    distinct = np.flatnonzero(present).astype("<u4")
    for start in range(0, len(distinct), _BATCH_COLOURS):
        batch = distinct[start : start + _BATCH_COLOURS]
        table[batch] = predict(batch.view(np.uint8).reshape(-1, 4)[:, :3].astype(float))
    return table[codes]


def _compute_roughness(overview: Pixels) -> NDArray[Any]:
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _find_corner_label(overview: Pixels, labels: NDArray[np.uint8], included: Mask) -> int | None:
    """Return the most frequent cluster in the top right corner, or None if it is not uniform."""
    corner = np.s_[:CORNER_PX, -CORNER_PX:]
    pixels = overview[corner][included[corner]]
    if not len(pixels):
        return None
    deviation = np.abs(pixels - np.median(pixels, axis=0)).max(axis=1)
    if np.quantile(deviation, 0.8) > _MAX_CORNER_DEVIATION:
        return None
    return int(np.bincount(labels[corner][included[corner]]).argmax())
