"""Intervals, tests and searches, against other libraries and against plain loops."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats import contingency_tables, multitest, proportion

from goldset.stats import agreement, comparison, confusion, thresholds
from goldset.stats import classification as cm
from goldset.stats.agreement import LabelCounts, VotePatterns
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import NO_ANSWERS
from goldset.stats.intervals import compute_t_quantile, estimate_proportion, estimate_proportion_difference
from goldset.stats.means import estimate_mean_difference, estimate_median
from goldset.stats.ratings import estimate_rating_metrics
from goldset.stats.retrieval import rank_documents
from goldset.stats.sampling import ResamplingUnits
from goldset.stats.scores import RankedScores, estimate_brier_score, measure_calibration


@pytest.fixture
def random():
    return np.random.default_rng(0)


def get_interval(estimate):
    return estimate.low, estimate.high


def add_label_noise(random, gold, size, accuracy=0.7):
    return np.where(random.random(len(gold)) < accuracy, gold, random.integers(size, size=len(gold)))


def draw_scores(random, n):
    gold = random.random(n) < 0.4
    return gold, np.round(gold + random.normal(size=n), 1)


def test_simple_intervals_match_statsmodels_and_scipy(random):
    for k, n in [(0, 7), (3, 7), (7, 7), (400, 1000)]:
        assert get_interval(estimate_proportion(k, n)) == pytest.approx(
            proportion.proportion_confint(k, n, method="wilson")
        )
        expected = proportion.confint_proportions_2indep(k, n, 5, 20, method="newcomb")
        assert get_interval(estimate_proportion_difference(5, 20, k, n)) == pytest.approx(expected)
    for freedom in (1, 18, 19, 50, 10**6):
        assert compute_t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), abs=1e-6)
    for n in (6, 9, 40, 5001):
        values = random.random(n)
        assert get_interval(estimate_median(values)) == tuple(stats.quantile_test(values).confidence_interval())


def test_paired_tests_match_statsmodels_and_scipy(random):
    for b, c in [(0, 4), (6, 6), (30, 12), (5000, 5200)]:
        result = comparison.run_mcnemar_test(b, c)
        assert result.exact_p == pytest.approx(contingency_tables.mcnemar([[0, b], [c, 0]]).pvalue)
        tail = stats.binom(b + c, 0.5)
        assert result.p_value == pytest.approx(2 * tail.cdf(min(b, c)) - tail.pmf(min(b, c)))
    p = random.random(9) / 5
    assert comparison.adjust_holm(p) == pytest.approx(multitest.multipletests(p, method="holm")[1])
    a, b = random.random((2, 25))
    result, expected = estimate_mean_difference(a, b), stats.ttest_rel(b, a)
    assert (*get_interval(result), result.p_value) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_rank_correlations_of_continuous_ratings_match_scipy(random):
    x = np.round(random.normal(size=900), 2)
    y = x + random.normal(size=900)

    metrics = estimate_rating_metrics(x, y)

    assert metrics["kendall"].value == pytest.approx(stats.kendalltau(x, y).statistic)
    assert metrics["spearman"].value == pytest.approx(stats.spearmanr(x, y).statistic)


def test_stick_breaking_prior_has_gamma_distribution_in_each_cell():
    prior = confusion.get_priors(7)[0]

    one_cell = (prior.weights * ((prior.rows == 2) & (prior.columns == 5))).sum(axis=1)
    one_row = (prior.weights * ((prior.rows == 2) & (prior.columns != 2))).sum(axis=1)

    assert one_cell.mean() == pytest.approx(1 / 42, rel=0.3)
    assert np.mean(one_row > 0.1) == pytest.approx(stats.gamma.sf(0.1, 1 / 7), abs=0.02)


def test_block_resampling_approximates_cell_resampling(random, monkeypatch):
    gold = random.integers(8, size=4000)
    predicted = add_label_noise(random, gold, 8)
    counts = np.eye(8, dtype=int)[[gold, predicted, add_label_noise(random, gold, 8)]].sum(axis=0)

    def estimate_metrics():
        label_counts = LabelCounts.from_matrix(counts)
        return [
            ConfusionMatrix.from_labels(gold, predicted, 8).estimate_metric(cm.MCC),
            label_counts.estimate_fleiss_kappa(),
            label_counts.estimate_krippendorff_alpha("ordinal"),
        ]

    by_cell = estimate_metrics()
    monkeypatch.setattr(confusion, "MAX_RESAMPLED_CELLS", 10)

    for exact, approximate in zip(by_cell, estimate_metrics(), strict=True):
        assert approximate != exact
        assert approximate.value == pytest.approx(exact.value)
        assert approximate.high - approximate.low == pytest.approx(exact.high - exact.low, rel=0.35)


def test_pairwise_agreement_matches_scikit_learn(random, monkeypatch):
    truth = random.integers(3, size=150)
    votes = np.array([np.where(random.random(150) < 0.7, add_label_noise(random, truth, 3), -1) for _ in range(4)])
    annotator, item = np.nonzero(votes >= 0)
    patterns = VotePatterns.from_votes(item, annotator, votes[annotator, item])

    resampled = agreement.compute_pairwise_agreement(patterns, 3)
    monkeypatch.setattr(agreement, "MAX_RESAMPLED_LABELS", 0)

    assert len(resampled) == 6
    for exact, rescaled in zip(resampled, agreement.compute_pairwise_agreement(patterns, 3), strict=True):
        both = votes[[exact.first, exact.second]]
        first, second = both[:, (both >= 0).all(axis=0)]
        assert (exact.item_count, exact.observed.value) == (len(first), np.mean(first == second))
        assert [exact.kappa.value, rescaled.kappa.value] == pytest.approx([sk.cohen_kappa_score(first, second)] * 2)
        assert get_interval(rescaled.kappa) == pytest.approx(get_interval(exact.kappa), abs=0.03)


def test_grouped_copies_do_not_narrow_intervals(random):
    gold, scores = draw_scores(random, 200)
    a, b = scores > 0.5, scores > 0.8
    copies = np.repeat(np.arange(200), 10)
    once, copied = (
        comparison.PairedConfusion(gold, a, b),
        comparison.PairedConfusion(gold[copies], a[copies], b[copies], groups=copies),
    )

    matrix = ConfusionMatrix.from_labels(gold[copies], a[copies], groups=copies)
    for metric in (cm.MCC, cm.make_recall()):
        assert get_interval(matrix.estimate_metric(metric)) == pytest.approx(
            get_interval(ConfusionMatrix.from_labels(gold, a).estimate_metric(metric)), abs=0.02
        )
    auc = RankedScores(gold[copies], scores[copies], copies).estimate_roc_auc()
    assert get_interval(auc) == pytest.approx(get_interval(RankedScores(gold, scores).estimate_roc_auc()), abs=0.03)
    assert copied.p_value == pytest.approx(once.p_value, abs=0.02)
    assert copied.probability_b_better == pytest.approx(once.probability_b_better, abs=0.03)


@pytest.mark.parametrize(("groups", "has_interval", "warns"), [(4, False, False), (5, True, True), (50, True, False)])
def test_small_group_count_removes_interval_or_warns(random, groups, has_interval, warns):
    gold, scores = draw_scores(random, 200)

    estimate = ConfusionMatrix.from_labels(gold, scores > 0.5, groups=np.arange(200) % groups).estimate_metric(cm.MCC)

    assert (estimate.low is not None, estimate.warning is not None) == (has_interval, warns)


def test_metrics_are_undefined_without_answers():
    gold, missing = [0, 1, 1], [np.nan] * 3

    assert set(ConfusionMatrix.from_labels(gold, [-1] * 3).estimate_metrics(cm.BINARY_METRICS).values()) == {NO_ANSWERS}
    assert (
        RankedScores(gold, missing).estimate_roc_auc()
        == estimate_brier_score(gold, missing)
        == estimate_rating_metrics(gold, missing)["mae"]
        == NO_ANSWERS
    )


def test_curve_matches_scikit_learn_and_keeps_endpoints_when_thinned(random):
    gold, scores = draw_scores(random, 300)
    fpr, recall, expected_thresholds = sk.roc_curve(gold, scores, drop_intermediate=False)

    curve, thinned = RankedScores(gold, scores).compute_curve(), RankedScores(gold, scores).compute_curve(10)

    assert [(point.fpr, point.recall, point.threshold) for point in curve] == [
        *zip(fpr, recall, [None, *expected_thresholds[1:]], strict=True)
    ]
    assert (len(thinned), thinned[0], thinned[-1]) == (10, curve[0], curve[-1])


@pytest.mark.parametrize("objective", [thresholds.make_f_beta_objective(2), thresholds.make_mcc_objective()])
def test_threshold_is_highest_optimum_with_missing_scores_as_errors(random, objective):
    gold, scores = draw_scores(random, 60)
    scores[:6] = np.nan

    def evaluate_threshold(threshold):
        value = ConfusionMatrix.from_labels(gold, np.where(np.isnan(scores), -1, scores >= threshold)).compute_value(
            objective.metric
        )
        return round(value, 12)

    fit = thresholds.select_threshold(gold, scores, objective)

    assert fit.threshold == max(sorted(set(scores[6:]), reverse=True), key=evaluate_threshold)
    assert fit.fitted.compute_value(objective.metric) == pytest.approx(evaluate_threshold(fit.threshold))


def test_cross_fitting_removes_selection_bias(random):
    fits = [
        thresholds.select_threshold(random.random(80) < 0.5, random.random(80), thresholds.make_mcc_objective())
        for _ in range(40)
    ]

    assert np.mean([fit.fitted.compute_value(cm.MCC) for fit in fits]) > 0.15
    assert abs(np.mean([fit.cross_fitted.compute_value(cm.MCC) for fit in fits])) < 0.06


def test_cross_fitting_ignores_row_order_and_does_not_split_groups(random):
    gold, scores = draw_scores(random, 90)
    groups, order = np.arange(90) // 3, random.permutation(90)
    objective = thresholds.make_f_beta_objective(1)

    before = thresholds.select_threshold(gold, scores, objective, groups).cross_fitted
    after = thresholds.select_threshold(gold[order], scores[order], objective, groups[order]).cross_fitted

    assert before.estimate_metric(cm.MCC) == after.estimate_metric(cm.MCC)
    blocks, _ = ResamplingUnits.from_columns(gold, scores, groups=groups).assign_blocks(5)
    assert (np.ptp(blocks.reshape(30, 3), axis=1) == 0).all()


def test_threshold_is_undefined_if_infeasible_and_none_if_flagging_nothing_is_best():
    gold, scores = [1, 1, 0, 0], [np.nan, 0.1, 0.8, 0.9]

    assert thresholds.select_threshold(gold, scores, thresholds.make_min_recall_objective(0.9)).reason
    assert thresholds.select_threshold(gold, scores, thresholds.make_cost_objective(1, 10)).threshold is None


def test_calibration_error_of_calibrated_model_equals_noise_floor(random):
    results = [measure_calibration(random.random(100) < scores, scores) for scores in random.random((100, 100))]

    assert np.mean([result.error.value for result in results]) == pytest.approx(results[0].noise_floor, abs=0.01)
    assert measure_calibration([0, 1], [-2, 3]).reason == estimate_brier_score([0, 1], [-2, 3]).reason


def test_scores_that_are_equal_as_32_bit_floats_rank_by_descending_id():
    assert rank_documents({"a": 1 + 1e-12, "b": 1.0, "é": 1.0, "c": 1e300}) == ["c", "é", "b", "a"]
