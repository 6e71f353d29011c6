"""Label selection and label matrices for the supervised methods."""

import numpy as np
from scipy import sparse

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Features
from slidekin.hashing.base import Labels, sample_random_indices


def sample_labelled_rows(
    rows: Features, labels: Labels | None, max_count: int, random: np.random.Generator
) -> tuple[Features, Labels]:
    """Return at most ``max_count`` labelled rows, shuffled, and their class indices from 0."""
    if labels is None:
        raise SlidekinError(
            "this index learns from labels; name their metadata column, as in "
            "`slidekin index ARCHIVE METHOD --target COLUMN`, or use itq, which needs none"
        )
    labelled_indices = np.flatnonzero(labels >= 0)
    selected = labelled_indices[sample_random_indices(len(labelled_indices), max_count, random)]
    distinct_labels, classes = np.unique(labels[selected], return_inverse=True)
    if len(distinct_labels) < 2:
        raise SlidekinError(
            f"this index needs at least two different labels, and its training tiles have "
            f"{len(distinct_labels)}; label more sources, or choose another column with --target"
        )
    return rows[selected], classes


def build_membership_matrix(classes: Labels) -> sparse.csr_array:
    """Return the one-hot matrix of ``classes``, shaped (class count, row count)."""
    return sparse.csr_array((np.ones(len(classes), np.float32), (classes, np.arange(len(classes)))))


class LabelSimilarity:
    """The implicit matrix S, which is 1 for a pair of the same class and −1 otherwise."""

    def __init__(self, classes: Labels) -> None:
        self._classes, self._members = classes, build_membership_matrix(classes)

    def __matmul__(self, values: Features) -> Features:
        return 2 * (self._members @ values)[self._classes] - values.sum(axis=0)
