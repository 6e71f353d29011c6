"""Feature-level fusion: several feature sets, scaled and concatenated."""

from collections.abc import Sequence

import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays, Features, FeatureSet

_NEIGHBOUR_COUNT = 10
_MIN_SAMPLE_SIZE = 3 * _NEIGHBOUR_COUNT
"""With fewer tiles, the parts have equal weights and only their means are fitted."""
_ANGULAR_METRICS = ("cosine", "centred")
_VARIANCE_FLOOR = 0.1
"""The fraction of a part's mean variance added to each column's, which bounds its scale factor."""
_MIN_WEIGHT = 0.05


class FeatureConcatenator:
    """Concatenates parts of equal variance, weighted by how well they separate neighbours.

    A part with an angular metric is centred and L2-normalised; in any other, each column is
    standardised. The sample's nearest neighbours are then found with equal weights. A part's weight
    is its mean squared distance over all pairs less that over neighbours, divided by the standard
    deviation of its squared distances. So a part that is only noise gets a low weight.
    """

    metric = "l2"

    def __init__(self, parts: Sequence[FeatureSet]) -> None:
        if local_names := [part.name for part in parts if part.metric == "local"]:
            raise SlidekinError(
                f"{local_names[0]} gives local descriptors; join a bag of words instead"
            )
        self.input_names = [str(part.encoder) for part in parts]
        self.recipe = {"method": "joined", "revision": 2}
        self._is_angular = [part.metric in _ANGULAR_METRICS for part in parts]

    def fit(self, input_features: Sequence[Features]) -> Arrays:
        # As in the centred metric, the mean includes a zero row, so a single row stays non-zero.
        means = [part.sum(axis=0) / (len(part) + 1) for part in input_features]
        scales = [
            np.ones_like(mean) if is_angular else _compute_column_scales(part)
            for part, mean, is_angular in zip(input_features, means, self._is_angular, strict=True)
        ]
        state = {
            "mean": np.hstack(means),
            "scale": np.hstack(scales),
            "widths": np.array([part.shape[1] for part in input_features]),
            "gains": np.ones(len(input_features), np.float32),
        }
        return state | {
            "gains": _compute_gains(self._scale_parts(state, input_features)).astype(np.float32)
        }

    def may_hold_copies(self, state: Arrays) -> bool:
        """Equal gains indicate fewer than ``_MIN_SAMPLE_SIZE`` tiles, whose mean can reveal one."""
        return not np.ptp(state["gains"])

    def transform(self, state: Arrays, input_features: Sequence[Features]) -> Features:
        return np.hstack(self._scale_parts(state, input_features), dtype=np.float32)

    def _scale_parts(self, state: Arrays, parts: Sequence[Features]) -> list[Features]:
        rows = (np.hstack(parts) - state["mean"]) * state["scale"]
        scaled = np.split(rows, np.cumsum(state["widths"])[:-1], axis=1)
        for part, is_angular, gain in zip(scaled, self._is_angular, state["gains"], strict=True):
            if is_angular:
                part /= np.linalg.norm(part, axis=1, keepdims=True).clip(min=1e-30)
            part *= gain
        return scaled


def _compute_column_scales(part: Features) -> Features:
    """Return column factors that give rows an RMS distance of about 1 from their mean."""
    variances = part.var(axis=0, dtype=np.float64)
    if len(part) < _MIN_SAMPLE_SIZE or not variances.any():
        mean_norm = np.linalg.norm(part, axis=1).mean() or 1
        return np.full(part.shape[1], 1 / mean_norm, np.float32)
    scale = (variances + _VARIANCE_FLOOR * variances.mean()) ** -0.5
    return (scale / np.sqrt(variances @ scale**2)).astype(np.float32)


def _compute_gains(parts: Sequence[Features]) -> Features:
    """Return a factor for each part. Their squares are the weights, and sum to 1."""
    weights, row_count = np.ones(len(parts)), len(parts[0])
    if row_count >= _MIN_SAMPLE_SIZE:
        distances = [_compute_squared_distances(part) for part in parts]
        total = sum(distances, np.diag(np.full(row_count, np.inf)))
        nearest = np.argpartition(total, _NEIGHBOUR_COUNT, axis=1)[:, :_NEIGHBOUR_COUNT]
        gaps = np.array([d.mean() - np.take_along_axis(d, nearest, 1).mean() for d in distances])
        weights = (gaps / np.maximum([d.std() for d in distances], 1e-6)).clip(min=_MIN_WEIGHT)
    return np.sqrt(weights / weights.sum())


def _compute_squared_distances(rows: Features) -> Features:
    rows = rows - rows.mean(axis=0)
    squared_norms = np.vecdot(rows, rows)
    return squared_norms[:, None] + squared_norms - 2 * rows @ rows.T
