import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from slidekin.evaluation.accuracy import compute_accuracy
from slidekin.evaluation.metrics import RECALL_LEVELS, compute_metrics, find_majority_label
from slidekin.evaluation.relevance import build_judged_relevance, compute_agreements

GRADES = st.lists(st.sampled_from([0, 0, 0, 1, 2, 3]), min_size=1, max_size=40)
TREC_EVAL_NAMES = {"map": "map", "r_precision": "Rprec", "mrr": "recip_rank", "ndcg": "ndcg"}
for k in (1, 5, 20):
    TREC_EVAL_NAMES |= {f"precision_at_{k}": f"P_{k}", f"recall_at_{k}": f"recall_{k}"}
    TREC_EVAL_NAMES |= {f"ndcg_at_{k}": f"ndcg_cut_{k}"}


def run_trec_eval(grades, hit_count, names, min_grade=1):
    qrels = {"q": {f"d{i}": grade for i, grade in enumerate(grades)}}
    run = {"q": {f"d{i}": -float(i) for i in range(hit_count)}}
    return pytrec_eval.RelevanceEvaluator(qrels, names, min_grade).evaluate(run)["q"]


@given(GRADES, st.integers(1, 40), st.integers(1, 2))
def test_metrics_match_trec_eval(grades, depth, min_grade):
    metrics = compute_metrics(np.array(grades[:depth]), np.array(grades), (1, 5, 20), min_grade)
    reference = run_trec_eval(
        grades, min(depth, len(grades)), set(TREC_EVAL_NAMES.values()), min_grade
    )
    for name, trec_name in TREC_EVAL_NAMES.items():
        assert metrics.values[name] == pytest.approx(reference[trec_name]), name


@given(GRADES, st.integers(1, 40))
def test_precision_curve_is_maximum_precision_at_or_above_each_recall(grades, depth):
    retrieved_counts = np.cumsum(np.array(grades[:depth]) > 0)
    precision = retrieved_counts / np.arange(1, len(retrieved_counts) + 1)
    relevant_count = max(1, np.count_nonzero(grades))
    metrics = compute_metrics(np.array(grades[:depth]), np.array(grades), ())
    expected_curve = [
        precision[10 * retrieved_counts >= tenths * relevant_count].max(initial=0)
        for tenths in range(11)
    ]
    assert metrics.precision_curve == pytest.approx(expected_curve)
    expected_recall = retrieved_counts[precision >= 0.5].max(initial=0) / relevant_count
    assert metrics.values["recall_at_half_precision"] == pytest.approx(expected_recall)


def test_precision_curve_matches_trec_eval():
    grades = np.zeros(60, int)
    grades[np.random.default_rng(0).choice(60, 20, replace=False)] = 1
    reference = run_trec_eval(grades.tolist(), 50, {"iprec_at_recall"})
    expected = [reference[f"iprec_at_recall_{level:.2f}"] for level in RECALL_LEVELS]
    assert compute_metrics(grades[:50], grades, ()).precision_curve == pytest.approx(expected)


def test_first_relevant_rank_is_one_based():
    assert compute_metrics(np.array([0, 0, 2]), np.array([2]), ()).first_relevant == 3
    assert compute_metrics(np.array([], int), np.array([2]), (1,)).first_relevant == 0


@pytest.mark.parametrize(
    ("labels", "expected"), [([2, 1, 1], 1), ([2, 1, 1, 2], 2), ([-1, -1, 0], 0), ([], -1)]
)
def test_majority_label_tie_goes_to_earliest_hit(labels, expected):
    assert find_majority_label(np.array(labels, int)) == expected


def test_eta_w_weights_true_labels_equally():
    result = compute_accuracy(list("aaab"), [True, True, True, False])
    assert (result.eta_p, result.eta_w, result.eta_total) == (0.75, 0.5, 0.375)


def test_kappa_matches_worked_example():
    pairs = [(1, 1)] * 20 + [(1, 0)] * 5 + [(0, 1)] * 10 + [(0, 0)] * 15
    judges = {
        name: {(0, i): pair[column] for i, pair in enumerate(pairs)}
        for column, name in enumerate("ab")
    }
    judges["a"][0, 99] = 1
    (result,) = compute_agreements(judges)
    assert (result.pairs, result.same, result.kappa) == (50, 0.7, pytest.approx(0.4))


def test_kappa_is_undefined_without_shared_pairs_or_distinct_grades():
    result = compute_agreements({"a": {(0, 1): 1}, "b": {(0, 1): 1}, "c": {(0, 2): 1}})
    assert [(pair.same, pair.kappa) for pair in result] == [(1, None), (None, None), (None, None)]


def test_judged_grade_is_median_rounded_down():
    judges = {
        "a": {(0, 1): 2, (0, 2): 1, (0, 3): 2},
        "b": {(0, 1): 2, (0, 2): 0},
        "c": {(0, 1): 0},
    }
    assert dict(zip(*build_judged_relevance(judges)(0), strict=True)) == {1: 2, 2: 0, 3: 2}
