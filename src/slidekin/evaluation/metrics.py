"""The metrics of one ranked list, from section 5.1 of Li et al. (2018).

Metrics that trec_eval also computes follow its definitions. If no item is relevant, all are 0.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Int64Array
from slidekin.evaluation.task import NO_LABEL

_RECALL_STEPS = 10
RECALL_LEVELS = np.arange(_RECALL_STEPS + 1) / _RECALL_STEPS


class RankingMetrics(NamedTuple):
    """The metrics of one query.

    ``precision_curve`` is the interpolated precision: the maximum at or above each of
    ``RECALL_LEVELS``. ``first_relevant`` is a 1-based rank, or 0 if no hit is relevant.
    """

    values: dict[str, float]
    precision_curve: NDArray[np.float64]
    first_relevant: int


def compute_metrics(
    hit_grades: Int64Array, all_grades: Int64Array, ks: Sequence[int], min_grade: int = 1
) -> RankingMetrics:
    """Compute the metrics of a ranking at the cutoffs ``ks``.

    ``hit_grades`` is in rank order, and ``all_grades`` has the grade of every retrievable graded
    row. A hit is relevant if its grade is at least ``min_grade``. nDCG uses the grades as gains.
    """
    ranks = np.flatnonzero(hit_grades >= min_grade) + 1
    relevant_count = max(1, int((all_grades >= min_grade).sum()))
    precision = np.arange(1, len(ranks) + 1) / ranks
    # interpolated[i] is the maximum precision among prefixes with more than i relevant hits.
    interpolated = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    ideal_grades = np.sort(all_grades)[::-1]
    values = {
        "map": float(precision.sum() / relevant_count),
        "r_precision": int((ranks <= relevant_count).sum()) / relevant_count,
        "recall_at_half_precision": int((interpolated >= 0.5).sum()) / relevant_count,
        "mrr": float(precision[0]) if len(ranks) else 0.0,
        "ndcg": _compute_dcg(hit_grades) / (_compute_dcg(ideal_grades) or 1),
    }
    for k in ks:
        retrieved_count = int(ranks.searchsorted(k, "right"))
        values[f"precision_at_{k}"] = retrieved_count / k
        values[f"recall_at_{k}"] = retrieved_count / relevant_count
        values[f"ndcg_at_{k}"] = _compute_dcg(hit_grades[:k]) / (
            _compute_dcg(ideal_grades[:k]) or 1
        )
    required_counts = -(-np.arange(_RECALL_STEPS + 1) * relevant_count // _RECALL_STEPS)
    curve = interpolated[(required_counts - 1).clip(0, len(ranks))]
    return RankingMetrics(values, curve, int(ranks[0]) if len(ranks) else 0)


def find_majority_label(labels: Int64Array) -> int:
    """Return the most frequent of ``labels`` other than ``NO_LABEL``; the earliest wins a tie."""
    votes = Counter(label for label in labels.tolist() if label != NO_LABEL)
    return max(votes, key=votes.__getitem__, default=NO_LABEL)


def _compute_dcg(grades: Int64Array) -> float:
    indices = np.flatnonzero(grades)
    return float((grades[indices] / np.log2(indices + 2)).sum())
