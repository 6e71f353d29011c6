"""Deep barcodes."""

from numbers import Real

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.types import Arrays, Features
from slidekin.indexes.coded import CodedIndex

RULES = ("difference", "threshold")


class BarcodeIndex(CodedIndex):
    """One bit per feature value, compared by Hamming distance.

    From Kumar, Babaie and Tizhoosh, "Deep barcodes for fast retrieval of histopathology scans"
    (2018). The ``difference`` rule sets bit i where f[i + 1] < f[i]. The ``threshold`` rule sets it
    where f[i] is above ``threshold``. Pooled ReLU features are nearly all above zero, so the
    default departs from a fixed threshold, and uses each vector's mean.
    """

    needs_sample = False
    code_metric = "hamming"

    def __init__(
        self, metric: str, rule: str = "difference", threshold: float | None = None
    ) -> None:
        super().__init__(metric)
        if rule not in RULES:
            raise NotFoundError.from_unknown_name("barcode rule", rule, RULES)
        if not isinstance(threshold, Real | None):
            raise SlidekinError(f"the barcode option threshold must be a number, not {threshold!r}")
        self.rule = rule if threshold is None else "threshold"
        self.threshold = threshold

    def fit(self, features: Features, labels: NDArray[np.int64] | None) -> Arrays:
        return {}

    def encode(self, state: Arrays, features: Features) -> Features:
        if self.rule == "difference":
            bits = features[:, 1:] < features[:, :-1]
        elif self.threshold is None:
            bits = features > features.mean(axis=1, keepdims=True)
        else:
            bits = features > self.threshold
        return np.packbits(bits, axis=1)
