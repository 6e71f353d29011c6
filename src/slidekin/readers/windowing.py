"""Choosing and applying the range of values that a radiology image displays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidekin.readers import colour

type Window = tuple[float, float]
"""The values that are displayed as black and as white."""

MIN_MEASURED_HU = -1100
"""Air is -1000 HU, so no CT measurement is lower than this, even with noise."""
_MIN_FILL_FRACTION = 0.1
"""Of the values below ``MIN_MEASURED_HU``, the fraction that one fill value must account for."""
_MAX_BLENDED_FRACTION = 0.2
"""The limit on other values below ``MIN_MEASURED_HU``, which resampling leaves at the boundary."""


def sample_values(values: NDArray[Any]) -> NDArray[Any]:
    """Return the finite values among about 2**18 evenly spaced ones."""
    sample = values.ravel()[:: values.size // 2**18 | 1]
    return sample[np.isfinite(sample)]


def find_fill_value(sample: NDArray[Any]) -> float | None:
    """Return the constant, such as -2000 or -3024, that fills a CT outside its field of view.

    The file need not declare it. If there are several, the lowest is returned. In signed data
    that is not CT, such as MR phase, the low values are many and distinct, and the result is None.
    """
    low_values = sample[sample < MIN_MEASURED_HU]
    distinct, counts = np.unique(np.rint(low_values), return_counts=True)
    is_fill = counts >= _MIN_FILL_FRACTION * low_values.size
    fill_count = counts[is_fill].sum()
    if not fill_count or low_values.size == sample.size:
        return None
    if low_values.size - fill_count > _MAX_BLENDED_FRACTION * (sample.size - fill_count):
        return None
    return float(distinct[is_fill][0])


def replace_fill(sample: NDArray[Any]) -> NDArray[Any]:
    """Raise fill values to the low end of the measured values, which in CT is air."""
    is_measured = sample >= MIN_MEASURED_HU
    return np.where(is_measured, sample, np.quantile(sample[is_measured], 0.001))


def estimate_window(sample: NDArray[Any]) -> Window:
    """Return the 0.1 and 99.9 percentiles or, if they are equal, the minimum and maximum."""
    if not sample.size:
        return 0, 1
    low, high = np.quantile(sample, [0.001, 0.999]).tolist()
    return (low, high) if high > low else (float(sample.min()), float(sample.max()))


def apply_window(values: NDArray[Any], window: Window) -> NDArray[np.uint8]:
    low, high = window
    return colour.scale_to_uint8(values - np.float32(low), (high - low) or 1)
