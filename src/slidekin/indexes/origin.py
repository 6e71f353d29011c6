"""The ``origin`` index, which identifies the slide that a tissue sample came from."""

from numbers import Real

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays, Features, FloatArray
from slidekin.indexes.coded import CodedIndex

_MAX_SLIDE_AXES = 128
_TISSUE_AXIS_COUNT = 32
_TISSUE_WEIGHT = 0.3


class OriginIndex(CodedIndex):
    """Shrinkage LDA with each tile's source as its label, so that it needs no annotation.

    Unlike plain LDA, the discriminant axes are followed by down-weighted principal axes of the
    within-slide variation, so hits keep a meaningful order when there are few slides. A higher
    ``shrinkage`` suits queries that differ more from their slide's stored tiles.
    """

    uses_source_labels = True
    code_metric = "l2"

    def __init__(self, metric: str, shrinkage: float = 0.05) -> None:
        super().__init__(metric)
        if not (isinstance(shrinkage, Real) and 0 < shrinkage <= 1):
            raise SlidekinError(f"shrinkage must be above 0 and at most 1, not {shrinkage!r}")
        self.shrinkage: float = shrinkage

    def fit(self, features: Features, labels: NDArray[np.int64] | None) -> Arrays:
        assert labels is not None
        features = self._normalize_rows(features)
        _, slide_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
        order = np.argsort(slide_indices, kind="stable")
        sums = np.add.reduceat(features[order], np.cumsum(counts) - counts, dtype=np.float64)
        mean, centres = sums.sum(axis=0) / len(features), sums / counts[:, None]
        residuals = features - centres.astype(np.float32)[slide_indices]
        variances, axes = _compute_moment_axes(residuals)
        # With one tile per slide, the within-slide variance is zero and there is nothing to whiten.
        ridge = self.shrinkage * variances.sum() / len(mean) or 1.0
        gains = ((1 - self.shrinkage) * variances + ridge) ** -0.5

        def apply_whitening(columns: FloatArray) -> FloatArray:
            correction = (gains - ridge**-0.5)[:, None] * (axes.T @ columns)
            return columns * ridge**-0.5 + axes @ correction

        whitened_centres = apply_whitening((centres - mean).T).T
        slide_axis_count = min(len(counts) - 1, _MAX_SLIDE_AXES)
        slide_axes = _compute_moment_axes(whitened_centres)[1][:, :slide_axis_count]
        tissue_axes = axes[:, :_TISSUE_AXIS_COUNT]
        tissue_axes = tissue_axes - slide_axes @ (slide_axes.T @ tissue_axes)
        projection = apply_whitening(np.hstack([slide_axes, _TISSUE_WEIGHT * tissue_axes]))
        return {"mean": mean.astype(np.float32), "projection": projection.astype(np.float32)}

    def encode(self, state: Arrays, features: Features) -> Features:
        return (self._normalize_rows(features) - state["mean"]) @ state["projection"]

    def _normalize_rows(self, features: Features) -> Features:
        """Scale rows to unit norm under the cosine metric, which ignores their norms."""
        if self.metric != "cosine":
            return features
        return features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-30)


def _compute_moment_axes(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the second moments, descending, and their axes. Axes of no variance may be zero."""
    is_wide = len(rows) < rows.shape[1]  # The smaller of the two products has the same eigenvalues.
    sums, axes = np.linalg.eigh((rows @ rows.T if is_wide else rows.T @ rows).astype(np.float64))
    sums, axes = sums[::-1].clip(min=0), axes[:, ::-1]
    if is_wide:
        axes = rows.T @ axes / np.sqrt(np.where(sums > 1e-7 * sums[0], sums, np.inf))
    return sums / len(rows), axes
