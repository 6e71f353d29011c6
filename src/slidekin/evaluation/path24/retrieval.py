"""The paper's two search methods: network features by L1 distance, and deep barcodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.types import Features, Int64Array, Neighbours, Progress
from slidekin.encoders.registry import describe_encoder
from slidekin.evaluation.accuracy import Accuracy, compute_accuracy
from slidekin.evaluation.path24.scans import PATCH_PX
from slidekin.indexes.fitting import build_memory_searcher
from slidekin.indexes.registry import make_index

NETWORKS = ("densenet121", "inception_v3", "vgg16")
INPUT_SIZES = ("own", str(PATCH_PX))
METHODS = {"features": "exact", "barcodes": "barcode"}
"""The index that implements each search method."""


def resolve_locators(networks: Sequence[str], input_size: str | int) -> dict[str, str]:
    """Return the encoder locator of each network. Names are validated without loading weights."""
    if str(input_size) not in INPUT_SIZES:
        raise NotFoundError.from_unknown_name("input size", str(input_size), INPUT_SIZES)
    if isinstance(networks, str) or not networks:
        raise SlidekinError(f"networks must be a non-empty list of encoder names, got {networks!r}")
    suffix = "" if input_size == "own" else f"@{input_size}"
    return {name: str(describe_encoder(name + suffix).encoder) for name in networks}


def scale_progress(progress: Progress, name: str, stage_index: int, stage_count: int) -> Progress:
    """Return a callback that reports to ``progress`` as one of ``stage_count`` equal stages."""
    return lambda item_name, fraction: progress(
        f"{name}: {item_name}", (stage_index + fraction) / stage_count
    )


@dataclass(frozen=True, slots=True)
class LabelledFeatures:
    """Features, with the slide number of each row as its label."""

    features: Features
    labels: Int64Array

    def split_rows(self, row_count: int) -> tuple[LabelledFeatures, LabelledFeatures]:
        """Return the first ``row_count`` rows and the remaining rows."""
        return (
            LabelledFeatures(self.features[:row_count], self.labels[:row_count]),
            LabelledFeatures(self.features[row_count:], self.labels[row_count:]),
        )


class Retriever:
    """Searches the training patches, or a subset of them, for each test patch."""

    def __init__(self, method: str, training: LabelledFeatures, test: LabelledFeatures) -> None:
        self._searcher = build_memory_searcher(make_index(METHODS[method], "l1"), training.features)
        self._training_labels, self._test = training.labels, test

    def find_neighbours(self, k: int, mask: NDArray[np.bool_] | None = None) -> Neighbours:
        """Return arrays shaped (queries, k). ``mask`` selects the training rows to search."""
        mask = np.ones(len(self._training_labels), bool) if mask is None else mask
        bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
        row_ranges = np.column_stack([bounds, np.zeros(len(bounds), np.int64)])
        neighbours = self._searcher.search(self._test.features, k, row_ranges)
        return Neighbours(neighbours.ids[:, 0], neighbours.distances[:, 0])

    def measure_accuracy(self, mask: NDArray[np.bool_] | None = None) -> Accuracy:
        """Return the top-1 accuracy of a search of the training rows that ``mask`` selects."""
        rows, expected = self.find_neighbours(1, mask).ids[:, 0], self._test.labels
        return compute_accuracy(expected, (rows >= 0) & (self._training_labels[rows] == expected))
