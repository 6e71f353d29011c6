"""The accuracy metrics of the Kimia Path24 papers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, slots=True)
class Accuracy:
    """The metrics of section 4.1 of Shafiei et al. (2021), as fractions.

    ``eta_p`` is the fraction of queries whose nearest item has their label. ``eta_w`` is that
    fraction within each true label, averaged over the labels. ``eta_total`` is their product.
    """

    eta_p: float
    eta_w: float
    eta_total: float


def compute_accuracy(labels: ArrayLike, is_correct: ArrayLike) -> Accuracy:
    """Compute the accuracy from each query's true label and whether its first hit is correct."""
    _, label_ids, query_counts = np.unique(
        np.asarray(labels), return_inverse=True, return_counts=True
    )
    correct_counts = np.bincount(label_ids, np.asarray(is_correct, float))
    eta_p = float(correct_counts.sum() / query_counts.sum())
    eta_w = float((correct_counts / query_counts).mean())
    return Accuracy(eta_p, eta_w, eta_p * eta_w)
