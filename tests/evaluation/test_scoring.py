import tracemalloc
from unittest import mock

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import confusion_matrix

from slidekin import SlidekinError
from slidekin.evaluation.ranking import Ranker
from slidekin.evaluation.scoring import score_features
from slidekin.evaluation.task import Task
from slidekin.indexes import partitioned
from slidekin.indexes.exact import ExactIndex

ROW_COUNT = 90
RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=ROW_COUNT)
FEATURES = (RNG.normal(1, 1, (ROW_COUNT, 12)) + np.eye(12)[LABELS]).astype(np.float32)
LAYOUTS = {
    "split": {"split": RNG.choice(["index", "query"], ROW_COUNT)},
    "leave one out": {},
    "mixed": {"split": RNG.choice(["index", "query", "all"], ROW_COUNT)},
    "few groups": {"groups": RNG.integers(4, size=ROW_COUNT)},
    "many groups": {"groups": RNG.integers(30, size=ROW_COUNT)},
    "split and groups": {
        "split": RNG.choice(["index", "query"], ROW_COUNT),
        "groups": RNG.integers(30, size=ROW_COUNT),
    },
}


def rank_naively(query, metric, split=None, groups=None):
    groups = np.arange(ROW_COUNT) if groups is None else groups
    rows = np.flatnonzero((groups != groups[query]) & (split is None or split != "query"))
    centre = FEATURES[rows].sum(axis=0) / (len(rows) + 1) if metric == "centred" else 0
    name = {"l1": "cityblock", "centred": "cosine"}[metric]
    distances = cdist(FEATURES[[query]] - centre, FEATURES[rows] - centre, name)[0]
    return rows[np.argsort(distances, kind="stable")].tolist()


@pytest.mark.parametrize("depth", [None, 4])
@pytest.mark.parametrize("metric", ["l1", "centred"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_ranker_ranks_each_query_once_without_its_group(layout, metric, depth):
    task = Task.from_labels(LABELS, **layout)
    ranker = Ranker(task, FEATURES, ExactIndex(metric), LABELS, depth)
    expected = [(query, rank_naively(query, metric, **layout)[:depth]) for query in task.queries]
    assert sorted((query, hits.tolist()) for query, hits in ranker) == expected


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_index_is_never_fitted_on_query_or_its_group(layout):
    class RecordingIndex(ExactIndex):
        needs_sample = True

        def fit(self, features, labels):
            assert (features == FEATURES[labels]).all()
            self.fit_rows = labels
            return {}

    task, index, ranked_queries = Task.from_labels(LABELS, **layout), RecordingIndex("l1"), []
    for query, hits in Ranker(task, FEATURES, index, np.arange(ROW_COUNT), None):
        assert task.groups[query] not in task.groups[index.fit_rows]
        assert set(index.fit_rows) <= set(task.indexed)
        assert hits.tolist() == rank_naively(query, "l1", **layout)
        ranked_queries.append(query)
    assert sorted(ranked_queries) == task.queries.tolist()


def test_partitioned_index_sample_is_capped_by_feature_width(monkeypatch):
    monkeypatch.setattr(partitioned, "_MAX_SAMPLED_VALUES", 20 * FEATURES.shape[1])
    index, task = (
        partitioned.PartitionedIndex("l2"),
        Task.from_labels(LABELS, groups=np.arange(ROW_COUNT) % 2),
    )
    with mock.patch.object(index, "fit", wraps=index.fit) as fit:
        list(Ranker(task, FEATURES, index, LABELS, 1))
    assert [len(call.args[0]) for call in fit.call_args_list] == [20, 20]


def test_supervised_index_scores_chance_on_noise_under_leave_one_out():
    rng = np.random.default_rng(1)
    noise, labels = rng.normal(size=(120, 200)), np.arange(120) % 4
    assert score_features(noise, labels, index="origin")["eta_p"] < 0.4


def test_query_without_relevant_items_counts_as_miss():
    scores = score_features([[0.0], [1.0], [9.0]], ["a", "a", "b"])
    document = scores.to_dict()
    assert (document["queries"], document["unanswerable"]) == (3, 1)
    assert scores["eta_p"] == pytest.approx(2 / 3) == scores["map"]
    assert scores["eta_w"] == 0.5
    assert document["first_relevant_rank"] == {"mean": 1, "median": 1, "queries": 2}
    assert "no relevant item" in scores.notes[0]


def test_unlabelled_rows_are_not_relevant_to_each_other():
    assert score_features([[0.0], [1.0], [8.0], [9.0]], ["", "", "b", "b"])["eta_p"] == 0.5


def test_confusion_matrix_matches_scikit_learn():
    scores = score_features(FEATURES, LABELS, metric="l1")
    predicted = LABELS[[rank_naively(query, "l1")[0] for query in range(ROW_COUNT)]]
    matrix = [[scores.compute_confusion()[label].get(hit, 0) for hit in "012"] for label in "012"]
    assert matrix == confusion_matrix(LABELS, predicted).tolist()
    assert scores["mmv_at_1"] == pytest.approx(scores["eta_p"])


def test_bootstrap_interval_approximates_binomial_interval():
    scores = score_features(FEATURES, LABELS)
    fraction = scores["eta_p"]
    margin = 1.96 * np.sqrt(fraction * (1 - fraction) / ROW_COUNT)
    assert scores.intervals()["eta_p"] == pytest.approx(
        (fraction - margin, fraction + margin), abs=0.02
    )


def test_duplicates_within_group_do_not_narrow_interval():
    groups = np.arange(ROW_COUNT)
    original = score_features(FEATURES, LABELS, groups=groups)
    duplicated = score_features(FEATURES.repeat(5, 0), LABELS.repeat(5), groups=groups.repeat(5))
    assert duplicated.intervals()["eta_p"] == pytest.approx(original.intervals()["eta_p"])


def test_packed_codes_are_scored_and_report_code_size():
    codes = np.packbits(np.eye(64, dtype=bool)[LABELS], axis=1)
    scores = score_features(codes, LABELS, metric="hamming")
    assert (scores["map"], scores.cost.code_bytes) == (pytest.approx(1), 8)
    assert score_features(FEATURES, LABELS, index="barcode").cost.code_bytes == 2


def test_memory_does_not_grow_with_ranking_count(monkeypatch):
    monkeypatch.setattr("slidekin.evaluation.ranking._MAX_HITS_PER_BATCH", 2**15)
    features, split = np.random.default_rng(0).normal(size=(3000, 4)), ["index", "query"] * 1500
    score_features(FEATURES, LABELS)  # Loads the kernels before the measurement.
    tracemalloc.start()
    score_features(features, np.arange(3000) % 7, split=split, ks=[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * 1500 * 8 / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": ["index"] * ROW_COUNT}, "no row has the split query"),
        ({"split": ["dev"] * ROW_COUNT}, "no split 'dev'"),
        ({"groups": [1] * ROW_COUNT}, "no row is left"),
        ({"groups": [1, 2]}, r"groups must have shape \(90,\)"),
        ({"ks": [0]}, "1 or more"),
        ({"depth": 3, "ks": [5]}, "depth must be at least the largest k"),
        ({"metric": "hamming"}, "uint8"),
    ],
)
def test_invalid_task_is_rejected(options, message):
    with pytest.raises(SlidekinError, match=message):
        score_features(FEATURES, LABELS, **options)
