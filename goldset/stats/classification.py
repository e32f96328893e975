"""Classification metrics, as formulas on the marginals of a confusion matrix.

Throughout, `m` is a `ConfusionMarginals` and `k` is the code of the label that is scored one-vs-rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldset.i18n import msg
from goldset.stats.estimate import SIGNED_UNIT_RANGE, UNIT_RANGE, Bounds
from goldset.stats.sampling import Bools, Floats, Ints


@dataclass(frozen=True)
class ConfusionMarginals:
    """The marginal sums of one confusion matrix, or of many along the first axis.

    The last axis of `correct`, `gold` and `predicted` is the label. `distance_sums` holds the total distance between
    the gold and predicted codes, and the total squared distance. `is_present` marks the labels that occur in the
    observed gold.
    """

    correct: Floats
    gold: Floats
    predicted: Floats
    distance_sums: Floats
    is_present: Bools

    @classmethod
    def from_sums(cls, sums: Floats, is_present: Bools) -> ConfusionMarginals:
        label_count = len(is_present)
        correct, gold, predicted, distance_sums = np.split(
            sums, [label_count, 2 * label_count, 3 * label_count], axis=-1
        )
        return cls(correct, gold, predicted, distance_sums, is_present)

    @cached_property
    def n(self) -> Any:
        return sum_last_axis(self.gold)

    @property
    def unanswered(self) -> Any:
        return self.n - sum_last_axis(self.predicted)


@dataclass(frozen=True)
class Metric:
    """A formula on marginals. `get_undefined_reason` returns why it has no value on the observed counts, or None.

    A plain proportion has `get_fraction`, which returns its numerator and denominator, and gets a Wilson interval.
    """

    formula: Callable[[ConfusionMarginals], Any]
    get_undefined_reason: Callable[[ConfusionMarginals], str | None] = lambda _: None
    bounds: Bounds = UNIT_RANGE
    get_fraction: Callable[[ConfusionMarginals], tuple[Any, Any]] | None = None


def sum_last_axis(values: Floats) -> Any:
    """Sum over the last axis. For a short axis this is several times as fast as `sum`."""
    return np.einsum("...k->...", values)


def sum_marginals(
    owners: Ints, owner_count: int, gold: Ints, predicted: Ints, weights: NDArray[Any], label_count: int
) -> Floats:
    """Return a row of marginal sums for each owner of weighted cells. A prediction of `label_count` means no answer."""
    owners, gold, predicted, weights = (
        array.ravel() for array in np.broadcast_arrays(owners, gold, predicted, weights)
    )

    def sum_by_label(labels: Ints, amounts: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(owners * (label_count + 1) + labels, amounts, owner_count * (label_count + 1)).reshape(
            owner_count, -1
        )[:, :label_count]

    distance = np.abs(gold - predicted)
    distance_sums = [np.bincount(owners, weights * distance**power, owner_count) for power in (1, 2)]
    correct_weights = weights * (distance == 0)
    return np.column_stack(
        [
            sum_by_label(gold, correct_weights),
            sum_by_label(gold, weights),
            sum_by_label(predicted, weights),
            *distance_sums,
        ]
    )


NO_POSITIVES = msg("No item has a positive gold label.")
NO_NEGATIVES = msg("No item has a negative gold label.")
NOTHING_FLAGGED = msg("Nothing was flagged.")
ONE_GOLD_LABEL = msg("Every item has the same gold label.")
ONE_LABEL = msg("Both sides always give one and the same label.")


def make_precision(k: int = 1, undefined_reason: str = NOTHING_FLAGGED) -> Metric:
    return _make_proportion(lambda m: (m.correct[..., k], m.predicted[..., k]), undefined_reason)


def make_recall(k: int = 1, undefined_reason: str = NO_POSITIVES) -> Metric:
    return _make_proportion(lambda m: (m.correct[..., k], m.gold[..., k]), undefined_reason)


def make_fnr(k: int = 1, undefined_reason: str = NO_POSITIVES, scale: float = 1.0) -> Metric:
    return _make_proportion(lambda m: (_count_false_negatives(m, k), m.gold[..., k]), undefined_reason, scale)


def make_fpr(k: int = 1, undefined_reason: str = NO_NEGATIVES, scale: float = 1.0) -> Metric:
    return _make_proportion(lambda m: (_count_false_positives(m, k), m.n - m.gold[..., k]), undefined_reason, scale)


def make_specificity(k: int = 1, undefined_reason: str = NO_NEGATIVES) -> Metric:
    return _make_proportion(lambda m: (_count_true_negatives(m, k), m.n - m.gold[..., k]), undefined_reason)


def make_npv(k: int = 1) -> Metric:
    return _make_proportion(
        lambda m: (_count_true_negatives(m, k), m.n - m.predicted[..., k]), msg("Everything was flagged.")
    )


def make_flag_rate(k: int = 1) -> Metric:
    return _make_proportion(lambda m: (m.predicted[..., k], m.n))


def make_f_beta(beta: float, k: int = 1, undefined_reason: str | None = None) -> Metric:
    reason = undefined_reason or msg("No item is positive, and nothing was flagged.")
    return Metric(
        lambda m: (1 + beta**2) * m.correct[..., k] / (beta**2 * m.gold[..., k] + m.predicted[..., k]),
        lambda m: None if m.gold[k] + m.predicted[k] else reason,
    )


def make_expected_cost(miss_cost: float, false_alarm_cost: float) -> Metric:
    """Return the metric for the mean cost per item."""
    return Metric(
        lambda m: (miss_cost * _count_false_negatives(m, 1) + false_alarm_cost * _count_false_positives(m, 1)) / m.n,
        bounds=(0.0, max(miss_cost, false_alarm_cost)),
    )


def make_weighted_kappa(power: int) -> Metric:
    """Return Cohen's kappa for ordered labels, with linear (`power` 1) or quadratic (`power` 2) weights."""

    def compute_kappa(m: ConfusionMarginals) -> Any:
        codes = np.arange(len(m.is_present))
        distances = np.abs(codes[:, None] - codes).astype(np.float64) ** power
        return 1 - m.n * m.distance_sums[..., power - 1] / sum_last_axis(m.gold @ distances * m.predicted)

    return Metric(compute_kappa, _get_undefined_kappa_reason, SIGNED_UNIT_RANGE)


def make_production_metrics(prevalence: float, item_count: int = 10_000) -> dict[str, Metric]:
    """Return the metrics for `item_count` production items at `prevalence`, assuming the same recall and FPR."""
    misses, false_alarms = make_fnr(scale=item_count * prevalence), make_fpr(scale=item_count * (1 - prevalence))

    def count_true_positives(m: ConfusionMarginals) -> Any:
        return item_count * prevalence * m.correct[..., 1] / m.gold[..., 1]

    def count_flagged(m: ConfusionMarginals) -> Any:
        return count_true_positives(m) + false_alarms.formula(m)

    def get_undefined_reason(m: ConfusionMarginals) -> str | None:
        return misses.get_undefined_reason(m) or false_alarms.get_undefined_reason(m)

    return {
        "precision": Metric(
            lambda m: count_true_positives(m) / count_flagged(m),
            lambda m: get_undefined_reason(m) or (None if count_flagged(m) else NOTHING_FLAGGED),
        ),
        "misses": misses,
        "false_alarms": false_alarms,
        "flagged": Metric(count_flagged, get_undefined_reason, (0.0, item_count)),
    }


def make_one_vs_rest_metrics(k: int) -> dict[str, Metric]:
    """Return the metrics of label `k` against all other labels."""
    absent_reason, constant_reason = msg("No item has this gold label."), ONE_GOLD_LABEL
    return {
        "precision": make_precision(k, msg("This label was never predicted.")),
        "recall": make_recall(k, absent_reason),
        "f1": make_f_beta(1, k, absent_reason),
        "specificity": make_specificity(k, constant_reason),
        "fpr": make_fpr(k, constant_reason),
    }


def make_multiclass_metrics(label_names: Sequence[str]) -> dict[str, Metric]:
    """Return the metrics over all labels. Macro and weighted means cover the labels that occur in the gold."""

    def get_unpredicted_reason(m: ConfusionMarginals) -> str | None:
        unused = np.flatnonzero(m.is_present & (m.predicted == 0))
        return msg("The label {label} was never predicted.", label=label_names[int(unused[0])]) if len(unused) else None

    return {
        "mcc": MCC,
        "kappa": KAPPA,
        "accuracy": ACCURACY,
        "balanced_accuracy": BALANCED_ACCURACY,
        "macro_precision": Metric(_make_average(_compute_precisions), get_unpredicted_reason),
        "macro_recall": Metric(_make_average(_compute_recalls)),
        "macro_f1": Metric(_make_average(_compute_f1_scores)),
        "micro_precision": _make_proportion(lambda m: (sum_last_axis(m.correct), sum_last_axis(m.predicted))),
        "micro_recall": ACCURACY,
        "micro_f1": Metric(lambda m: 2 * sum_last_axis(m.correct) / (m.n + sum_last_axis(m.predicted))),
        "weighted_precision": Metric(_make_average(_compute_precisions, weighted=True), get_unpredicted_reason),
        "weighted_recall": ACCURACY,
        "weighted_f1": Metric(_make_average(_compute_f1_scores, weighted=True)),
    }


def _make_proportion(
    get_fraction: Callable[[ConfusionMarginals], tuple[Any, Any]],
    undefined_reason: str | None = None,
    scale: float = 1.0,
) -> Metric:
    return Metric(
        lambda m: scale * np.divide(*get_fraction(m)),
        lambda m: None if get_fraction(m)[1] else undefined_reason,
        (0.0, scale),
        get_fraction,
    )


def _count_false_negatives(m: ConfusionMarginals, k: int) -> Any:
    return m.gold[..., k] - m.correct[..., k]


def _count_false_positives(m: ConfusionMarginals, k: int) -> Any:
    return m.predicted[..., k] - m.correct[..., k]


def _count_true_negatives(m: ConfusionMarginals, k: int) -> Any:
    return m.n - m.gold[..., k] - _count_false_positives(m, k)


def _compute_precisions(m: ConfusionMarginals) -> Any:
    return m.correct[..., m.is_present] / m.predicted[..., m.is_present]


def _compute_recalls(m: ConfusionMarginals) -> Any:
    return m.correct[..., m.is_present] / m.gold[..., m.is_present]


def _compute_f1_scores(m: ConfusionMarginals) -> Any:
    return 2 * m.correct[..., m.is_present] / (m.gold + m.predicted)[..., m.is_present]


def _make_average(
    compute_terms: Callable[[ConfusionMarginals], Any], weighted: bool = False
) -> Callable[[ConfusionMarginals], Any]:
    return lambda m: np.average(compute_terms(m), axis=-1, weights=m.gold[..., m.is_present] if weighted else None)


def _compute_mcc(m: ConfusionMarginals) -> Any:
    gold_spread = m.n**2 - sum_last_axis(m.gold**2)
    predicted_spread = m.n**2 - sum_last_axis(m.predicted**2) - m.unanswered**2
    return (m.n * sum_last_axis(m.correct) - sum_last_axis(m.gold * m.predicted)) / np.sqrt(
        gold_spread * predicted_spread
    )


def _get_constant_gold_reason(m: ConfusionMarginals) -> str | None:
    return ONE_GOLD_LABEL if m.is_present.sum() < 2 else None


def _get_undefined_mcc_reason(m: ConfusionMarginals) -> str | None:
    is_constant = m.predicted.max() == m.n
    return _get_constant_gold_reason(m) or (msg("Every item got the same prediction.") if is_constant else None)


def _compute_kappa(m: ConfusionMarginals) -> Any:
    chance = sum_last_axis(m.gold * m.predicted)
    return (m.n * sum_last_axis(m.correct) - chance) / (m.n**2 - chance)


def _get_undefined_kappa_reason(m: ConfusionMarginals) -> str | None:
    return ONE_LABEL if m.correct.max() == m.n else None


MCC = Metric(_compute_mcc, _get_undefined_mcc_reason, SIGNED_UNIT_RANGE)
KAPPA = Metric(_compute_kappa, _get_undefined_kappa_reason, SIGNED_UNIT_RANGE)
ACCURACY = _make_proportion(lambda m: (sum_last_axis(m.correct), m.n))
BALANCED_ACCURACY = Metric(_make_average(_compute_recalls), _get_constant_gold_reason)

BINARY_METRICS = {
    "mcc": MCC,
    "precision": make_precision(),
    "recall": make_recall(),
    "specificity": make_specificity(),
    "fpr": make_fpr(),
    "fnr": make_fnr(),
    "npv": make_npv(),
    "f1": make_f_beta(1),
    "f2": make_f_beta(2),
    "f0.5": make_f_beta(0.5),
    "kappa": KAPPA,
    "accuracy": ACCURACY,
    "balanced_accuracy": BALANCED_ACCURACY,
}
