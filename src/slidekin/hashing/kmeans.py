"""k-means with a fixed iteration count, for anchors and visual words."""

import numpy as np

from slidekin.core.types import Features
from slidekin.hashing.labels import build_membership_matrix


def fit_kmeans(shuffled_rows: Features, centre_count: int, step_count: int) -> Features:
    """Return ``centre_count`` centres after ``step_count`` iterations of Lloyd's algorithm.

    The first ``shuffled_rows`` are the initial centres. An empty cluster keeps its centre.
    """
    centres = shuffled_rows[:centre_count].copy()
    for _ in range(step_count):
        scores = shuffled_rows @ centres.T
        scores -= np.einsum("ij,ij->i", centres, centres) / 2
        members = build_membership_matrix(scores.argmax(axis=1))
        sizes = members.sum(axis=1)
        non_empty = np.flatnonzero(sizes)
        centres[non_empty] = (members @ shuffled_rows)[non_empty] / sizes[non_empty, None]
    return centres
