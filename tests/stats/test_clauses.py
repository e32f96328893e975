"""Clause statistics against scikit-learn, and their resampling units."""

import numpy as np
import pytest
from sklearn import metrics

from goldset.stats.classification import BINARY_METRICS
from goldset.stats.clauses import ClauseMatrices, estimate_average_differences
from goldset.stats.confusion import ConfusionMatrix


def draw_states(seed, clause_count, item_count):
    rng = np.random.default_rng(seed)
    gold = rng.random((clause_count, item_count)) < rng.uniform(0, 0.5, (clause_count, 1))
    gold[0, 0] = True
    return gold.astype(np.int8), (gold ^ (rng.random(gold.shape) < rng.uniform(0, 0.4))).astype(np.int8)


@pytest.mark.parametrize("seed", range(20))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng([seed, 1])
    gold, predicted = draw_states(seed, rng.integers(2, 30), rng.choice([3, 40, 1200]))
    is_known = rng.random(gold.shape) >= 0.2 * (seed % 2)
    is_known[0, 0] = True
    clauses = ClauseMatrices(np.where(is_known, gold, -1).astype(np.int8), predicted)

    averages = clauses.estimate_averages()

    # Setting an unknown cell to 0 on both sides removes it from F1 and from the exact match.
    y_true, y_pred = ((states * is_known).T[is_known.any(axis=0)] for states in (gold, predicted))
    violated = np.flatnonzero(y_true.any(axis=0))
    assert {name: estimate.value for name, estimate in averages.items()} == pytest.approx(
        {
            "clause_micro_f1": metrics.f1_score(y_true, y_pred, average="micro"),
            "clause_macro_f1": metrics.f1_score(y_true, y_pred, average="macro", labels=violated),
            "clause_exact_match": metrics.accuracy_score(y_true, y_pred),
        }
    )
    expected_matrices = metrics.multilabel_confusion_matrix(y_true, y_pred)
    expected_matrices[:, 0, 0] -= (~is_known[:, is_known.any(axis=0)]).sum(axis=1)
    assert [clauses.build_confusion(index).matrix.tolist() for index in range(len(gold))] == expected_matrices.tolist()


@pytest.mark.parametrize("group_size", [1, 4])
def test_intervals_do_not_depend_on_row_order(group_size):
    gold, predicted = draw_states(0, 25, 1500)
    groups, order = np.arange(1500) // group_size, np.random.default_rng(1).permutation(1500)

    shuffled = ClauseMatrices(gold[:, order], predicted[:, order], groups[order])

    assert shuffled.estimate_averages() == ClauseMatrices(gold, predicted, groups).estimate_averages()


def test_repeated_clauses_and_grouped_copies_do_not_narrow_interval():
    def measure_width(*arguments):
        estimate = ClauseMatrices(*arguments).estimate_averages()["clause_micro_f1"]
        return estimate.high - estimate.low

    states = draw_states(2, 2, 200)
    expected = pytest.approx(measure_width(*states), rel=0.1)

    assert measure_width(*(np.tile(matrix, (10, 1)) for matrix in states)) == expected
    assert measure_width(*(np.tile(matrix, 10) for matrix in states), np.arange(2000) % 200) == expected


def test_grouped_clause_interval_matches_binary_interval():
    gold, predicted = (np.tile(matrix, 5) for matrix in draw_states(2, 2, 100))
    groups, f1 = np.arange(500) % 100, BINARY_METRICS["f1"]

    estimate = ClauseMatrices(gold, predicted, groups).build_confusion(1).estimate_metric(f1)

    expected = ConfusionMatrix.from_labels(gold[1], predicted[1], groups=groups).estimate_metric(f1)
    assert (estimate.value, estimate.n, estimate.method) == (expected.value, expected.n, expected.method)
    assert (estimate.low, estimate.high) == pytest.approx((expected.low, expected.high), abs=0.02)


@pytest.mark.parametrize(("gold_state", "predicted_state"), [(-1, 1), (1, -1)])
@pytest.mark.parametrize("groups", [None, np.arange(6) // 2])
def test_metrics_are_undefined_without_known_cells_or_answers(gold_state, predicted_state, groups):
    clauses = ClauseMatrices(np.full((2, 6), gold_state, np.int8), np.full((2, 6), predicted_state, np.int8), groups)

    statistics = [*clauses.estimate_averages().values(), *estimate_average_differences(clauses, clauses).values()]

    assert [statistic.value for statistic in statistics] == [None] * 6
    assert clauses.build_confusion(0).estimate_metric(BINARY_METRICS["f1"]).value is None
