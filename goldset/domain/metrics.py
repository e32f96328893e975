"""Display names, descriptions and formatting of model metrics and agreement measures."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from goldset.domain.enums import LabeledEnum
from goldset.i18n import msg


@dataclass(frozen=True)
class MetricInfo:
    """A metric's display name, its explanation for non-statisticians, and its scale."""

    caption: str
    explanation: str
    percent: bool = False
    higher_is_better: bool = True
    is_bounded: bool = True  # True if the maximum is 1


def _make_rate_info(caption: str, explanation: str, *, higher_is_better: bool = True) -> MetricInfo:
    return MetricInfo(caption, explanation, percent=True, higher_is_better=higher_is_better)


def _make_loss_info(caption: str, explanation: str) -> MetricInfo:
    return MetricInfo(caption, explanation, higher_is_better=False, is_bounded=False)


_METRICS = {
    "mcc": MetricInfo("MCC", msg("Agreement with the gold, fair to rare labels: 1 is perfect and 0 is guessing.")),
    "precision": _make_rate_info(msg("Precision"), msg("Of the items it picks out, the share that it should have.")),
    "recall": _make_rate_info(msg("Recall"), msg("Of the items it should pick out, the share that it does.")),
    "specificity": _make_rate_info(msg("Specificity"), msg("Of the acceptable items, the share that it lets through.")),
    "fpr": _make_rate_info(
        msg("False alarm rate"), msg("Of the acceptable items, the share that it flags."), higher_is_better=False
    ),
    "fnr": _make_rate_info(
        msg("Miss rate"), msg("Of the violations, the share that it lets through."), higher_is_better=False
    ),
    "npv": _make_rate_info(
        msg("Negative predictive value"), msg("Of the items it lets through, the share that is acceptable.")
    ),
    "f1": MetricInfo("F1", msg("Precision and recall in one metric, weighted equally.")),
    "f2": MetricInfo("F2", msg("Precision and recall in one metric, for when a miss is worse.")),
    "f0.5": MetricInfo("F0.5", msg("Precision and recall in one metric, for when a false alarm is worse.")),
    "kappa": MetricInfo(msg("Cohen's kappa"), msg("How much of the gap between luck and perfection it closes.")),
    "accuracy": _make_rate_info(
        msg("Accuracy"), msg("The share it gets right. It is misleadingly high when one label is rare.")
    ),
    "majority_baseline": _make_rate_info(
        msg("Always-majority baseline"), msg("The accuracy of always giving the commonest answer.")
    ),
    "balanced_accuracy": _make_rate_info(
        msg("Balanced accuracy"), msg("The share it gets right, with each label equal.")
    ),
    "error_rate": _make_rate_info(
        msg("Share wrong"), msg("The share it gets wrong or leaves unanswered."), higher_is_better=False
    ),
    "expected_cost": _make_loss_info(
        msg("Cost of mistakes"), msg("What its misses and false alarms cost, for each item.")
    ),
    "answer_rate": _make_rate_info(msg("Answer rate"), msg("The share with a usable prediction.")),
    "roc_auc": MetricInfo(
        "ROC AUC", msg("The chance that a violation scores above an acceptable item: 0.5 is guessing.")
    ),
    "average_precision": MetricInfo(msg("Average precision"), msg("Precision averaged over all thresholds.")),
    "brier": MetricInfo(
        msg("Brier score"), msg("How far the scores are from the truth: 0 is perfect."), higher_is_better=False
    ),
    "calibration_error": MetricInfo(
        msg("Calibration error"),
        msg("How far the scores are from being true chances, on answered items: 0 is perfect."),
        higher_is_better=False,
    ),
    "clause_micro_f1": MetricInfo(
        msg("Clause F1, micro"), msg("F1 of the clauses that it cites, pooled over all clauses.")
    ),
    "clause_macro_f1": MetricInfo(
        msg("Clause F1, macro"), msg("The mean F1 of the clauses that have a violation, each counting the same.")
    ),
    "clause_exact_match": _make_rate_info(
        msg("Clause exact match"), msg("The share of items on which it gets every known clause right.")
    ),
    "wrong_reason_rate": _make_rate_info(
        msg("Right for the wrong reason"),
        msg("Of the violations that it flags, the share on which it cites none of the violated clauses."),
        higher_is_better=False,
    ),
    "evidence_f1": MetricInfo(
        msg("Evidence F1"), msg("The overlap of its quoted characters with the gold's, where both have evidence.")
    ),
    "mae": _make_loss_info("MAE", msg("How far a rating is from the gold, on average.")),
    "mse": _make_loss_info("MSE", msg("The mean squared error, in which large errors count for more.")),
    "rmse": _make_loss_info("RMSE", msg("The typical error, in which large errors count for more.")),
    "r2": MetricInfo("R²", msg("1 is perfect; 0 is no better than always giving the average rating.")),
    "pearson": MetricInfo(msg("Pearson correlation"), msg("How closely its ratings rise and fall with the gold.")),
    "spearman": MetricInfo(msg("Spearman correlation"), msg("How closely it puts the items in the gold's order.")),
    "kendall": MetricInfo(
        msg("Kendall's tau"), msg("Pairs of items in the gold's order, less those in the other order.")
    ),
    "quadratic_kappa": MetricInfo(
        msg("Weighted kappa"), msg("Agreement beyond luck, in which a near miss costs little.")
    ),
    "map": MetricInfo("MAP", msg("How near the top all the relevant documents come: 1 is perfect.")),
    "mrr": MetricInfo("MRR", msg("How near the top the first relevant document comes: 0.5 is second place.")),
    "ndcg": MetricInfo("nDCG", msg("How close the order is to the best one, by grade: 1 is perfect.")),
    "latency_ms": _make_loss_info(msg("Latency (ms)"), msg("The mean time for one item, in milliseconds.")),
    "cost": _make_loss_info(msg("Cost"), msg("The mean price of one item.")),
}
_AT_RANK_PATTERN = re.compile(r"(p|r|ndcg|unjudged)@([1-9]\d{0,5})")
_AVERAGED_PATTERN = re.compile(r"(macro|micro|weighted)_(precision|recall|f1)")
_F_BETA_PATTERN = re.compile(r"f(\d+(?:\.\d+)?)")

METRIC_NAMES = tuple(_METRICS)


def find_metric_info(name: str) -> MetricInfo | None:
    """Return the description of the metric `name`, or None if there is no such metric."""
    if name in _METRICS:
        return _METRICS[name]
    if match := _AT_RANK_PATTERN.fullmatch(name):
        return _make_rank_info(match[1], int(match[2]))
    if match := _AVERAGED_PATTERN.fullmatch(name):
        return _make_averaged_info(match[1], _METRICS[match[2]])
    if (beta := parse_beta(name)) is not None:
        explanation = msg("Precision and recall in one metric, with recall {beta:g} times as important.", beta=beta)
        return MetricInfo(name.upper(), explanation)
    return None


def describe_metric(name: str) -> MetricInfo:
    """Return the description of the metric `name`, or a placeholder if there is no such metric."""
    return find_metric_info(name) or MetricInfo(name, "", is_bounded=False)


def parse_cutoff(name: str) -> int | None:
    """Return k if `name` is a metric at rank k, such as `ndcg@10`, otherwise None."""
    return int(match[2]) if (match := _AT_RANK_PATTERN.fullmatch(name)) else None


def parse_beta(name: str) -> float | None:
    """Return beta if `name` is an F-beta metric, such as `f0.5`, otherwise None."""
    match = _F_BETA_PATTERN.fullmatch(name)
    return float(match[1]) if match and 0 < float(match[1]) <= 100 else None


def format_metric(name: str, value: float) -> str:
    """Format `value` of the metric `name` for display, with extra digits where a rate would round to 0% or 100%."""
    if describe_metric(name).percent:
        digits = next((digits for digits in range(1, 5) if round(abs(100 * value), digits) not in (0, 100)), 1)
        return f"{value:.{digits}%}"
    if name == "cost":
        return f"{value:.6f}"
    return f"{value:,.0f}" if name == "latency_ms" and abs(value) >= 10 else f"{value:,.3f}"


def get_metric_captions(names: Iterable[str]) -> list[str]:
    return [describe_metric(name).caption for name in names]


TEMPLATE_FUNCTIONS = {
    "describe_metric": describe_metric,
    "format_metric": format_metric,
    "get_metric_captions": get_metric_captions,
}


def _make_rank_info(name: str, k: int) -> MetricInfo:
    return {
        "p": _make_rate_info(f"P@{k}", msg("Of the top {k} results, the share that is relevant.", k=k)),
        "r": _make_rate_info(f"R@{k}", msg("Of the relevant documents, the share in the top {k}.", k=k)),
        "ndcg": MetricInfo(
            f"nDCG@{k}", msg("How close the top {k} is to the best order, by grade: 1 is perfect.", k=k)
        ),
        "unjudged": _make_rate_info(
            msg("Unjudged@{k}", k=k),
            msg("Of the top {k} results, the share that nobody judged. They count as not relevant.", k=k),
            higher_is_better=False,
        ),
    }[name]


def _make_averaged_info(average: str, base_info: MetricInfo) -> MetricInfo:
    name = base_info.caption
    caption, explanation = {
        "macro": (msg("{name}, macro", name=name), msg("The mean over the labels, each counting the same.")),
        "micro": (msg("{name}, micro", name=name), msg("Pooled over all the items.")),
        "weighted": (msg("{name}, weighted", name=name), msg("The mean over the labels, weighted by their items.")),
    }[average]
    return replace(base_info, caption=caption, explanation=explanation)


# Krippendorff's thresholds of alpha for reliable data and for tentative conclusions.
RELIABLE_ALPHA, TENTATIVE_ALPHA = 0.8, 0.667


class MeasurementLevel(LabeledEnum):
    """The level of measurement, which sets the distance between two labels in Krippendorff's alpha."""

    NOMINAL = "nominal", msg("Any two labels differ equally")
    ORDINAL = "ordinal", msg("The labels have an order")
    INTERVAL = "interval", msg("The labels are points on a scale")


class AgreementMeasureInfo(NamedTuple):
    caption: str
    meaning: str
    percent: bool = False


AGREEMENT_MEASURES = {
    "observed": AgreementMeasureInfo(
        msg("Observed agreement"), msg("How often two annotations of an item have the same label."), True
    ),
    "krippendorff_alpha": AgreementMeasureInfo(
        msg("Krippendorff's alpha"), msg("Agreement beyond chance: 1 is perfect, and 0 is what guessing gives.")
    ),
    "fleiss_kappa": AgreementMeasureInfo(
        msg("Fleiss' kappa"), msg("Agreement beyond chance, with every item weighing the same.")
    ),
    "cohen_kappa": AgreementMeasureInfo(
        msg("Cohen's kappa"), msg("Agreement beyond chance between exactly two annotators.")
    ),
    "linear_kappa": AgreementMeasureInfo(
        msg("Linear kappa"), msg("Cohen's kappa, where a disagreement weighs its steps.")
    ),
    "quadratic_kappa": AgreementMeasureInfo(
        msg("Quadratic kappa"), msg("Cohen's kappa, where a disagreement weighs the square of its steps.")
    ),
    "gwet_ac1": AgreementMeasureInfo(
        msg("Gwet's AC1"), msg("It stays high when a label is rare, so read it beside the agreement on that label.")
    ),
    "positive_agreement": AgreementMeasureInfo(
        msg("Positive agreement"), msg("When one annotator flags an item, how often another does too."), True
    ),
    "negative_agreement": AgreementMeasureInfo(
        msg("Negative agreement"), msg("When one annotator passes an item, how often another does too."), True
    ),
}
