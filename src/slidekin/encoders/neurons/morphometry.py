"""A neuron's feature vector, which is invariant to translation and rotation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slidekin.core.errors import ReadError
from slidekin.core.types import Features, Region
from slidekin.encoders.neurons.layout import EPSILON, Cable, compute_distance_quantiles, sample_tips
from slidekin.encoders.neurons.morphometrics import compute_morphometrics
from slidekin.readers.skeleton import Skeleton
from slidekin.readers.slide import Slide
from slidekin.readers.swc import SkeletonReader

_COUNT_MEASURES = "stems", "forks", "branches", "tips", "max_branch_order", "mean_branch_order"
_FRACTION_MEASURES = "contraction", "partition_asymmetry"
_QUANTILE_COUNT = 16
_MOMENTS_WEIGHT = 0.5
"""High moments are sensitive to a few outlying branches, so they have a lower weight."""


def encode_skeleton(skeleton: Skeleton) -> Features:
    """Return groups of values, scaled so that L1 distance sums the groups' mean differences.

    Sizes are logarithms and the other values are dimensionless, so all have a similar scale.
    Nothing is fitted, so a cell's vector does not depend on the rest of the collection.
    """
    cable = Cable.from_skeleton(skeleton)
    deviations, skewness, kurtosis = np.reshape(list(cable.compute_moments().values()), (3, 3))
    lateral_deviations, radii = cable.measure_slabs()
    groups = (
        np.array([_scale_measure(*measure) for measure in compute_morphometrics(skeleton).items()]),
        _MOMENTS_WEIGHT
        * np.concatenate([np.log(deviations + EPSILON), skewness, np.log1p(kurtosis)]),
        cable.compute_profile(cable.weights, _QUANTILE_COUNT),
        cable.compute_profile(cable.weights * cable.radii**2, _QUANTILE_COUNT),
        np.log(compute_distance_quantiles(cable.sample_points(), _QUANTILE_COUNT) + EPSILON),
        np.log(compute_distance_quantiles(sample_tips(skeleton), _QUANTILE_COUNT) + EPSILON),
        np.log(lateral_deviations + EPSILON),
        np.log(radii + EPSILON),
    )
    return np.concatenate([group / len(group) for group in groups], dtype=np.float32)


def _scale_measure(name: str, value: float) -> float:
    if name in _FRACTION_MEASURES:
        return value
    if name.endswith("_angle"):
        return np.radians(value)
    return np.log(value + (1 if name in _COUNT_MEASURES else EPSILON))


@dataclass(frozen=True, slots=True)
class _MorphometryExtractor:
    def __call__(self, slide: Slide, region: Region, tile_px: int) -> Features:
        if not isinstance(slide.reader, SkeletonReader):
            raise ReadError(slide.path, "morphometry measures neurons in SWC files, not images")
        return encode_skeleton(slide.reader.skeleton)


class Morphometry:
    """An encoder whose features are computed in the reader processes, by its extractor."""

    backend = "numpy"
    warnings: tuple[str, ...] = ()
    metric = "l1"
    size_px = 64
    recipe: ClassVar[Mapping[str, object]] = {"method": "morphometry", "version": 1}
    extractor = _MorphometryExtractor()

    def encode(self, tiles: Features) -> Features:
        return tiles
