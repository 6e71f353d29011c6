"""Scoring of rankings and of precomputed features."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slidekin.archive.encoding import validate_features
from slidekin.core.errors import SlidekinError
from slidekin.core.types import FeatureSet, Int64Array, Progress, ignore_progress
from slidekin.evaluation.accuracy import compute_accuracy
from slidekin.evaluation.metrics import RECALL_LEVELS, compute_metrics, find_majority_label
from slidekin.evaluation.ranking import IndexCost, Ranker, Ranking
from slidekin.evaluation.relevance import JudgeAgreement, Relevance, build_label_relevance
from slidekin.evaluation.task import NO_LABEL, Task, factorize_column
from slidekin.indexes.registry import make_index

DEFAULT_KS = (1, 3, 5, 10)
_RETAINED_HIT_COUNT = 5
_RESAMPLE_COUNT = 1000


@dataclass
class Scores:
    """The result of an evaluation. ``scores["map"]`` returns a metric, as a fraction.

    These have one entry per query, in the order of ``task.queries``: the arrays of ``per_query``
    (the values that each metric averages), ``hits`` (the rows of the top five hits, padded with
    -1), ``first_relevant`` (a 1-based rank, or 0 for none) and ``relevant_counts`` (the number of
    retrievable relevant rows).
    """

    task: Task = field(repr=False)
    per_query: dict[str, NDArray[np.float64]] = field(repr=False)
    hits: Int64Array = field(repr=False)
    first_relevant: Int64Array = field(repr=False)
    relevant_counts: Int64Array = field(repr=False)
    precision_curve: NDArray[np.float64] = field(repr=False)
    measures: dict[str, float] = field(init=False)
    cost: IndexCost | None = None
    agreement: list[JudgeAgreement] = field(default_factory=list)
    settings: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._values = np.array(list(self.per_query.values()))
        self.measures = self._compute_means(np.ones(len(self.hits), np.int64))

    def __getitem__(self, name: str) -> float:
        return self.measures[name]

    def intervals(self, seed: int = 0) -> dict[str, tuple[float, float]]:
        """Return the 95% percentile bootstrap interval of each metric.

        Queries of one group are not independent, so groups are resampled if there are several.
        """
        _, unit_ids = np.unique(self.task.groups[self.task.queries], return_inverse=True)
        unit_ids = unit_ids if unit_ids.any() else np.arange(len(unit_ids))
        unit_count, rng, resamples = int(unit_ids.max()) + 1, np.random.default_rng(seed), []
        for _ in range(_RESAMPLE_COUNT):
            counts = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)
            resamples.append(list(self._compute_means(counts[unit_ids]).values()))
        low, high = np.percentile(resamples, (2.5, 97.5), axis=0).tolist()
        return dict(zip(self.measures, zip(low, high, strict=True), strict=True))

    def compute_confusion(self) -> dict[str, dict[str, int]]:
        """Return the nonzero query counts by query label and then by the first hit's label.

        The key "" stands for no label or no hit.
        """
        labels, get_name = self.task.labels, self.task.get_label_name
        first_labels = np.where(self.hits[:, 0] < 0, NO_LABEL, labels[self.hits[:, 0]])
        counts: dict[str, dict[str, int]] = {}
        pairs = Counter(zip(labels[self.task.queries].tolist(), first_labels.tolist(), strict=True))
        for (expected, predicted), count in sorted(pairs.items()):
            counts.setdefault(get_name(expected), {})[get_name(predicted)] = count
        return counts

    def to_dict(self) -> dict[str, Any]:
        """Return everything except the per-query values, as a JSON-serializable dictionary."""
        ranks = self.first_relevant[self.first_relevant > 0]
        return {
            "queries": len(self.task.queries),
            "indexed": len(self.task.indexed),
            "unanswerable": int((self.relevant_counts == 0).sum()),
            **self.measures,
            "first_relevant_rank": {
                "mean": float(ranks.mean()) if len(ranks) else None,
                "median": float(np.median(ranks)) if len(ranks) else None,
                "queries": len(ranks),
            },
            "intervals": self.intervals(),
            "precision_recall": {
                "recall": RECALL_LEVELS.tolist(),
                "precision": self.precision_curve.tolist(),
            },
            "confusion": self.compute_confusion() if self.task.label_names else {},
            **(asdict(self.cost) if self.cost else {}),
            "agreement": [asdict(agreement) for agreement in self.agreement],
            "settings": self.settings,
            "notes": self.notes,
        }

    def _compute_means(self, weights: Int64Array) -> dict[str, float]:
        """Return the metrics with query ``i`` counted ``weights[i]`` times."""
        labels, is_correct = self.task.labels[self.task.queries], self.first_relevant == 1
        accuracy = compute_accuracy(labels.repeat(weights), is_correct.repeat(weights))
        means = (self._values @ (weights / weights.sum())).clip(0, 1).tolist()
        return asdict(accuracy) | dict(zip(self.per_query, means, strict=True))


def score_features(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    split: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sources: ArrayLike | None = None,
    metric: str = "l2",
    index: str = "exact",
    ks: Sequence[int] = DEFAULT_KS,
    depth: int | None = None,
    **options: object,
) -> Scores:
    """Search the rows of ``features`` against one another, and score the hits by ``labels``.

    A row's ``split`` is "index", "query" or, by default, "all", which is both. A query never
    retrieves itself or a row of its own group, and the index is not fitted on those rows.
    ``sources`` identifies each row's slide, for an index that is fitted on slides; it defaults
    to ``labels``. ``options``, such as ``bits``, are passed to the index.
    """
    check_cutoffs(ks, depth)
    task, method = Task.from_labels(labels, split, groups), make_index(index, metric, **options)
    matrix = validate_features(FeatureSet("features", None, metric), features)
    if len(matrix) != len(task.labels):
        raise SlidekinError(f"features has {len(matrix)} rows, but labels has {len(task.labels)}")
    fit_labels = task.labels
    if method.uses_source_labels and sources is not None:
        fit_labels = factorize_column("sources", sources, len(matrix))
    ranker = Ranker(task, matrix, method, fit_labels, depth)
    scores = score_rankings(task, ranker, build_label_relevance(task), ks)
    scores.cost = ranker.compute_cost()
    return scores


def score_rankings(
    task: Task,
    rankings: Iterable[Ranking],
    relevance: Relevance,
    ks: Sequence[int] = DEFAULT_KS,
    min_grade: int = 1,
    progress: Progress = ignore_progress,
) -> Scores:
    """Score a stream of one ranking per query, in any order, without retaining the rankings."""
    query_count, ks = len(task.queries), sorted(set(ks))
    per_query: dict[str, NDArray[np.float64]] = {}
    top_hits = np.full((query_count, _RETAINED_HIT_COUNT), -1)
    curve_sum = np.zeros(len(RECALL_LEVELS))
    first_relevant, relevant_counts = np.zeros((2, query_count), np.int64)
    grade_by_row = np.zeros(len(task.labels), np.int64)
    has_labels = bool((task.labels[task.queries] != NO_LABEL).all())
    for scored_count, (query, hits) in enumerate(rankings, 1):
        query_index, (rows, grades) = task.queries.searchsorted(query), relevance(query)
        grade_by_row[rows] = grades
        metrics = compute_metrics(grade_by_row[hits], grades, ks, min_grade)
        grade_by_row[rows] = 0
        for k in ks if has_labels else ():
            predicted = find_majority_label(task.labels[hits[:k]])
            metrics.values[f"mmv_at_{k}"] = predicted == task.labels[query]
        per_query = per_query or {name: np.zeros(query_count) for name in metrics.values}
        for name, value in metrics.values.items():
            per_query[name][query_index] = value
        top_hits[query_index, : len(hits)] = hits[:_RETAINED_HIT_COUNT]
        first_relevant[query_index] = metrics.first_relevant
        relevant_counts[query_index] = (grades >= min_grade).sum()
        curve_sum += metrics.precision_curve
        progress("ranking", scored_count / query_count)
    curve = curve_sum / query_count
    scores = Scores(task, per_query, top_hits, first_relevant, relevant_counts, curve)
    if unanswerable_count := int((relevant_counts == 0).sum()):
        scores.notes.append(
            f"Queries with no relevant item: {unanswerable_count:,}. "
            "They are included, and score 0."
        )
    return scores


def check_cutoffs(ks: Sequence[int], depth: int | None) -> None:
    """Raise an error unless every cutoff in ``ks`` is between 1 and ``depth``."""
    if min(ks, default=1) < 1:
        raise SlidekinError(f"k must be 1 or more, got {min(ks)}")
    if depth is not None and depth < (max_k := max(ks, default=1)):
        raise SlidekinError(f"depth must be at least the largest k ({max_k}), got {depth}")
