"""The reference values of each statistic, which were computed with other libraries."""

import json

import numpy as np
import pytest

from goldset.stats import classification as metrics
from goldset.stats import comparison, confusion, thresholds
from goldset.stats.agreement import LabelCounts, VotePatterns, compute_pairwise_agreement
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.intervals import Z, estimate_proportion
from goldset.stats.means import estimate_mean_difference
from goldset.stats.ratings import estimate_rating_metrics
from goldset.stats.retrieval import evaluate_rankings
from goldset.stats.scores import (
    RankedScores,
    compute_logit_interval,
    compute_newcombe_interval,
    estimate_auc_difference,
    estimate_brier_score,
    measure_calibration,
)

# Audits, judges and contamination are checked beside their own features.
SEPARATELY_TESTED_PREFIXES = ("silver_", "judge_", "contamination_")
CASE_FUNCTIONS = {}


def register_cases(*names):
    """Register a function that returns each expected value, or its estimate, under the reference cases' keys."""

    def register_function(function):
        CASE_FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register_function


@pytest.fixture(scope="module")
def cases(shared):
    return json.loads((shared / "statistics.json").read_text())["cases"]


def get_interval(estimate):
    return [estimate.low, estimate.high]


def extract_values(result):
    if isinstance(result, dict):
        return {name: extract_values(child) for name, child in result.items()}
    return (
        [extract_values(child) for child in result]
        if isinstance(result, list | tuple)
        else getattr(result, "value", result)
    )


def expand_counts(counts):
    counts = np.array(counts)
    return [np.repeat(axis.ravel(), counts.ravel()) for axis in np.indices(counts.shape)]


def make_binary_matrix(inputs):
    return ConfusionMatrix.from_matrix([[inputs["tn"], inputs["fp"]], [inputs["fn"], inputs["tp"]]])


@register_cases("binary_A", "binary_B")
def compute_binary_metrics(inputs):
    matrix = make_binary_matrix(inputs)
    estimates = matrix.estimate_metrics(metrics.BINARY_METRICS)
    return estimates | {
        "f0_5": estimates["f0.5"],
        "majority_baseline": matrix.majority_baseline,
        "expected_cost": matrix.estimate_metric(metrics.make_expected_cost(inputs["cost_fn"], inputs["cost_fp"])),
        "recall_wilson": get_interval(estimates["recall"]),
        "precision_wilson": get_interval(estimates["precision"]),
    }


@register_cases("wilson")
def compute_wilson_intervals(inputs):
    return {"intervals": [get_interval(estimate_proportion(k, n)) for k, n in inputs["k_n"]]}


@register_cases("binary_missing")
def compute_binary_with_missing(inputs):
    gold, column = expand_counts(
        [
            [inputs["missing_gold_negative"], inputs["tn"], inputs["fp"]],
            [inputs["missing_gold_positive"], inputs["fn"], inputs["tp"]],
        ]
    )
    return ConfusionMatrix.from_labels(gold, column - 1).estimate_metrics(metrics.BINARY_METRICS)


@register_cases("multiclass", "multiclass_no_answer", "multiclass_never_predicted")
def compute_multiclass_metrics(inputs):
    gold, predicted = expand_counts(inputs["matrix"])
    matrix = ConfusionMatrix.from_labels(gold, np.where(predicted == 3, -1, predicted), 3)
    assert matrix.matrix.tolist() == inputs["matrix"]
    labels = [matrix.estimate_metrics(metrics.make_one_vs_rest_metrics(k)) for k in range(3)]
    return matrix.estimate_metrics(metrics.make_multiclass_metrics("abc")) | {
        "f1_per_class": [label["f1"] for label in labels],
        "precision_class_3": labels[2]["precision"],
    }


@register_cases("scores")
def compute_score_metrics(inputs):
    gold, score = inputs["gold"], inputs["score"]
    ranked, matrix = (
        RankedScores(gold, score),
        ConfusionMatrix.from_labels(gold, np.array(score) >= inputs["threshold"]),
    )
    auc = ranked.estimate_roc_auc()
    return compute_ranking_metrics(inputs) | {
        "tn_fp_fn_tp": matrix.matrix.ravel().tolist(),
        "mcc": matrix.estimate_metric(metrics.MCC),
        "delong_se": ranked.compute_delong_error(),
        "logit_delong": compute_logit_interval(
            auc.value, ranked.compute_delong_error() / (auc.value * (1 - auc.value))
        ),
        "newcombe": compute_newcombe_interval(auc.value, 5, 5),
        "auc_interval": get_interval(auc),
        "ap_interval": get_interval(ranked.estimate_average_precision()),
        "ece_10_bins": measure_calibration(gold, score).error,
    }


@register_cases("scores_missing")
def compute_ranking_metrics(inputs):
    ranked = RankedScores(inputs["gold"], inputs["score"])
    estimates = {"auc": ranked.estimate_roc_auc(), "average_precision": ranked.estimate_average_precision()}
    return estimates | {"brier": estimate_brier_score(inputs["gold"], inputs["score"])}


@register_cases("auc_perfect")
def compute_perfect_auc(inputs):
    gold = [0] * inputs["negatives"] + [1] * inputs["positives"]
    return {"interval": get_interval(RankedScores(gold, range(len(gold))).estimate_roc_auc())}


@register_cases("scores_tied_and_paired")
def compare_scores(inputs):
    second = RankedScores(inputs["gold"], inputs["score_b"])
    difference = estimate_auc_difference(inputs["gold"], inputs["score_a"], inputs["score_b"])
    return {
        "auc_b": second.estimate_roc_auc(),
        "ap_b": second.estimate_average_precision(),
        "difference": difference,
        "se": (difference.high - difference.value) / Z,
        "p": difference.p_value,
    }


@register_cases("thresholds")
def select_thresholds(inputs):
    objectives = {
        "max_f1": thresholds.make_f_beta_objective(1),
        "max_f2": thresholds.make_f_beta_objective(2),
        "max_mcc": thresholds.make_mcc_objective(),
        "min_cost": thresholds.make_cost_objective(inputs["cost_fn"], inputs["cost_fp"]),
        "recall_floor_0_8": thresholds.make_min_recall_objective(0.8),
        "fpr_budget_0_2": thresholds.make_max_fpr_objective(0.2),
    }
    fits = {
        name: thresholds.select_threshold(inputs["gold"], inputs["score"], objective)
        for name, objective in objectives.items()
    }
    return {name: [fit.threshold, fit.fitted.compute_value(objectives[name].metric)] for name, fit in fits.items()}


@register_cases("production_precision")
def compute_production_metrics(inputs):
    return make_binary_matrix(inputs).estimate_metrics(metrics.make_production_metrics(inputs["prevalence"]))


@register_cases("mcnemar")
def compute_mcnemar(inputs):
    test = comparison.run_mcnemar_test(inputs["b"], inputs["c"])
    return {
        "mid_p": test.p_value,
        "exact_p": test.exact_p,
        "chi2": test.chi_square,
        "chi2_p": test.chi_square_p,
        "p_b_better": comparison.compute_probability_b_better(inputs["b"], inputs["c"]),
    }


@register_cases("paired_binary")
def compare_binary_runs(inputs):
    gold, a, b = expand_counts(inputs["counts[gold][a][b]"])
    paired = comparison.PairedConfusion(gold, a, b)
    return {name: paired.estimate_difference(metrics.BINARY_METRICS[name]) for name in ("mcc", "kappa", "f1")} | {
        "b": paired.only_a,
        "c": paired.only_b,
        "mcc_a": ConfusionMatrix.from_labels(gold, a).compute_value(metrics.MCC),
        "mcc_b": ConfusionMatrix.from_labels(gold, b).compute_value(metrics.MCC),
        "mcc_difference": paired.estimate_difference(metrics.MCC),
    }


@register_cases("holm")
def compute_holm(inputs):
    return {"adjusted": comparison.adjust_holm(inputs["p"])}


@register_cases("power")
def compute_power(inputs):
    return {
        "needed_n": comparison.compute_required_items(inputs["discordant_share"], inputs["difference"]),
        "mdd_at_n": comparison.compute_detectable_difference(inputs["discordant_share"], inputs["n"]),
    }


@register_cases("group_tail")
def compute_tail(inputs):
    return {"tail": confusion.compute_group_tail(inputs["groups"])}


@register_cases("cohen")
def compute_cohen_kappas(inputs):
    kappas = {
        "plain": metrics.KAPPA,
        "linear": metrics.make_weighted_kappa(1),
        "quadratic": metrics.make_weighted_kappa(2),
    }
    return ConfusionMatrix.from_matrix(inputs["matrix"]).estimate_metrics(kappas)


def estimate_agreement(label_counts):
    alphas = {
        f"alpha_{level}": label_counts.estimate_krippendorff_alpha(level)
        for level in ("nominal", "ordinal", "interval")
    }
    return {
        "observed": label_counts.estimate_observed_agreement(),
        "fleiss": label_counts.estimate_fleiss_kappa(),
        "ac1": label_counts.estimate_gwet_ac1(),
        **alphas,
    }


def make_vote_patterns(raters_by_items):
    table = np.array(raters_by_items, dtype=float)
    annotator, item = np.nonzero(~np.isnan(table))
    return VotePatterns.from_votes(item, annotator, table[annotator, item] - np.nanmin(table))


@register_cases("rare_class")
def compute_rare_class_agreement(inputs):
    counts = [[inputs["both_safe"], inputs["only_second_flags"]], [inputs["only_first_flags"], inputs["both_flag"]]]
    patterns = make_vote_patterns(expand_counts(counts))
    label_counts = LabelCounts.from_patterns(patterns, 2)
    return estimate_agreement(label_counts) | {
        "cohen": compute_pairwise_agreement(patterns, 2)[0].kappa,
        "positive_agreement": label_counts.estimate_specific_agreement(1),
        "negative_agreement": label_counts.estimate_specific_agreement(0),
    }


@register_cases("fleiss_1971")
def compute_fleiss(inputs):
    return estimate_agreement(LabelCounts.from_matrix(inputs["votes_per_category"]))


@register_cases("krippendorff_2011")
def compute_krippendorff(inputs):
    return estimate_agreement(LabelCounts.from_patterns(make_vote_patterns(inputs["raters_by_items"]), 5))


@register_cases("judge_repeats")
def compute_repeat_agreement(inputs):
    counts = np.array(inputs["votes_per_category"])
    unanimous = estimate_proportion(np.count_nonzero(counts.min(axis=1) == 0), len(counts))
    return compute_fleiss(inputs) | {"unanimous": unanimous, "wilson": get_interval(unanimous)}


@register_cases("regression")
def compute_regression_metrics(inputs):
    estimates = estimate_rating_metrics(inputs["gold"], inputs["predicted"], inputs.get("scale"))
    return estimates | {"kendall_tau_b": estimates["kendall"]}


@register_cases("ratings")
def compare_ratings(inputs):
    estimates = compute_regression_metrics(inputs)
    errors = (np.abs(np.subtract(inputs[run], inputs["gold"])) for run in ("predicted", "predicted_b"))
    difference = estimate_mean_difference(*errors)
    return estimates | {
        "mae_interval": get_interval(estimates["mae"]),
        "mae_difference": difference,
        "difference_interval": get_interval(difference),
        "difference_p": difference.p_value,
    }


@register_cases("rating_intervals")
def compute_rating_intervals(inputs):
    return {name: get_interval(estimate) for name, estimate in compute_regression_metrics(inputs).items()}


@register_cases("retrieval")
def compute_retrieval_metrics(inputs):
    result = evaluate_rankings(inputs["judgements"], inputs["run"], [3])
    names = {"set_P": "precision", "set_recall": "recall", "set_F": "f1", "P_3": "p@3", "recall_3": "r@3"}
    names |= {"map": "map", "recip_rank": "mrr", "ndcg": "ndcg", "ndcg_cut_3": "ndcg@3"}
    assert (result.queries, result.without_relevant, result.unanswered) == (("q1", "q2", "q3"), ("q4",), ("q3",))
    return {
        "q1": {trec_name: result.per_query[name][0] for trec_name, name in names.items()},
        "mean_q1_q2_q3": {trec_name: result.metrics[name] for trec_name, name in names.items()},
        "q4": dict(zip(result.queries, result.per_query["map"], strict=True)).get("q4"),
        "unjudged_share_top_3": result.metrics["unjudged@3"],
        "map_trec_eval_all_four": result.per_query["map"].sum() / len(inputs["judgements"]),
    }


@pytest.mark.parametrize("name", CASE_FUNCTIONS)
def test_reference_case_is_reproduced(cases, name):
    case = cases[name]

    actual = CASE_FUNCTIONS[name](case["input"])

    for key, expected in case["expected"].items():
        close = pytest.approx(np.array(expected) if isinstance(expected, list) else expected, abs=1e-6)
        assert extract_values(actual[key]) == close, key
    for key, expected in case.get("monte_carlo", {}).items():
        assert get_interval(actual[key]) == pytest.approx(expected, abs=0.02), key


def test_reference_cases_are_all_registered(cases):
    assert [
        name for name in cases if name not in CASE_FUNCTIONS and not name.startswith(SEPARATELY_TESTED_PREFIXES)
    ] == []
