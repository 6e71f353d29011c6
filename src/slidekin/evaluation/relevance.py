"""The relevance of rows to a query, from labels or from judges' grades."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from statistics import median

import numpy as np

from slidekin.core.types import Int64Array
from slidekin.evaluation.task import NO_LABEL, Task, group_rows

type Relevance = Callable[[int], tuple[Int64Array, Int64Array]]
"""Maps a query's row to its retrievable graded rows and their grades. Other rows have grade 0."""
type Grades = Mapping[tuple[int, int], int]
"""One judge's grades, keyed by (query row, item row)."""

_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True, slots=True)
class JudgeAgreement:
    """The agreement of two judges on the (query, item) ``pairs`` that both have graded.

    ``same`` is the fraction with equal grades. ``kappa`` is Cohen's kappa, and ``weighted_kappa``
    is its linearly weighted form. Both are None if all these grades are equal.
    """

    judges: tuple[str, str]
    pairs: int
    same: float | None
    kappa: float | None
    weighted_kappa: float | None


def build_label_relevance(task: Task) -> Relevance:
    """Return the relevance that gives grade 1 to each row with the query's label."""
    labelled_rows = task.indexed[task.labels[task.indexed] != NO_LABEL]
    rows_by_label = group_rows(task.labels[labelled_rows], labelled_rows)

    def get_grades(query: int) -> tuple[Int64Array, Int64Array]:
        rows = rows_by_label.get(int(task.labels[query]), _NO_ROWS)
        rows = rows[task.is_retrievable(query, rows)]
        return rows, np.ones_like(rows)

    return get_grades


def build_judged_relevance(grades_by_judge: Mapping[str, Grades]) -> Relevance:
    """Return the relevance that gives each pair the median of its grades, rounded down."""
    grades_by_query: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for grades in grades_by_judge.values():
        for (query, item), grade in grades.items():
            grades_by_query[query][item].append(grade)

    def get_grades(query: int) -> tuple[Int64Array, Int64Array]:
        grades_by_item = grades_by_query[query]
        medians = [math.floor(median(grades)) for grades in grades_by_item.values()]
        return np.array(list(grades_by_item), np.int64), np.array(medians, np.int64)

    return get_grades


def compute_agreements(grades_by_judge: Mapping[str, Grades]) -> list[JudgeAgreement]:
    """Return the agreement of each pair of judges."""
    return [
        _compute_agreement((first, second), grades_by_judge[first], grades_by_judge[second])
        for first, second in combinations(grades_by_judge, 2)
    ]


def _compute_agreement(judges: tuple[str, str], first: Grades, second: Grades) -> JudgeAgreement:
    from sklearn.metrics import cohen_kappa_score

    grades = np.array([(grade, second[pair]) for pair, grade in first.items() if pair in second])
    if not len(grades):
        return JudgeAgreement(judges, 0, None, None, None)
    equal_fraction = float((grades[:, 0] == grades[:, 1]).mean())
    if grades.min() == grades.max():
        return JudgeAgreement(judges, len(grades), equal_fraction, None, None)
    scale = np.arange(grades.max() + 1)  # Unused grades still count towards the linear weights.
    kappas = (
        float(cohen_kappa_score(*grades.T, labels=scale, weights=weights))
        for weights in (None, "linear")
    )
    return JudgeAgreement(judges, len(grades), equal_fraction, *kappas)
