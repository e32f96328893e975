"""Threshold selection, with a cross-fitted estimate of performance on items that were not used to select it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldset.i18n import msg
from goldset.stats.classification import (
    MCC,
    ConfusionMarginals,
    Metric,
    make_expected_cost,
    make_f_beta,
    make_fpr,
    make_recall,
)
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import Undefined
from goldset.stats.sampling import Floats, Ints, ResamplingUnits
from goldset.stats.scores import RankedScores

FOLD_COUNT = 5


@dataclass(frozen=True)
class ThresholdObjective:
    """What a threshold maximizes. `evaluate` scores each threshold, with NaN if infeasible; `metric` is reported."""

    metric: Metric
    evaluate: Callable[[ConfusionMarginals], Any]


@dataclass(frozen=True)
class ThresholdFit:
    """A selected threshold, or None to flag nothing. `fitted` is optimistically biased, and `cross_fitted` is not."""

    threshold: float | None
    fitted: ConfusionMatrix
    cross_fitted: ConfusionMatrix | Undefined


def make_f_beta_objective(beta: float) -> ThresholdObjective:
    return ThresholdObjective(make_f_beta(beta), make_f_beta(beta).formula)


def make_mcc_objective() -> ThresholdObjective:
    return ThresholdObjective(MCC, MCC.formula)


def make_cost_objective(miss_cost: float, false_alarm_cost: float) -> ThresholdObjective:
    cost = make_expected_cost(miss_cost, false_alarm_cost)
    return ThresholdObjective(cost, lambda m: -cost.formula(m))


def make_min_recall_objective(min_recall: float) -> ThresholdObjective:
    """Return the objective that selects the highest threshold whose recall is at least `min_recall`."""
    return ThresholdObjective(make_recall(), lambda m: np.where(make_recall().formula(m) >= min_recall, 0.0, np.nan))


def make_max_fpr_objective(max_fpr: float) -> ThresholdObjective:
    """Return the objective that maximizes recall with a false positive rate of at most `max_fpr`."""
    return ThresholdObjective(
        make_recall(), lambda m: np.where(make_fpr().formula(m) <= max_fpr, make_recall().formula(m), np.nan)
    )


def select_threshold(
    gold: ArrayLike, scores: ArrayLike, objective: ThresholdObjective, groups: ArrayLike | None = None
) -> ThresholdFit | Undefined:
    """Select the threshold that maximizes `objective` on all items. Ties go to the highest threshold."""
    ranked = RankedScores(gold, scores, groups)
    if ranked.undefined:
        return ranked.undefined
    threshold = _find_best_threshold(ranked, ranked.positives, ranked.negatives, objective)
    if threshold is None:
        return Undefined(msg("No threshold meets this aim."))
    return ThresholdFit(
        threshold if threshold < np.inf else None,
        _apply_thresholds(ranked, threshold),
        _compute_cross_fitted_matrix(ranked, objective),
    )


def _find_best_threshold(
    ranked: RankedScores, positives: Ints, negatives: Ints, objective: ThresholdObjective
) -> float | None:
    thresholds, tp, fp = ranked.count_at_thresholds(positives, negatives)
    p, n = float(positives.sum()), float(negatives.sum())
    marginals = ConfusionMarginals(
        correct=np.array([n - fp, tp]).T,
        gold=np.array([n, p]),
        predicted=np.array([p + n - tp - fp, tp + fp]).T,
        distance_sums=np.empty(0),
        is_present=np.ones(2, dtype=bool),
    )
    with np.errstate(all="ignore"):
        values = objective.evaluate(marginals)
    if np.isnan(values).all():
        return None
    max_value = np.nanmax(values)
    return float(thresholds[np.argmax(values >= max_value - 1e-13 * abs(max_value))])


def _apply_thresholds(ranked: RankedScores, thresholds: float | Floats) -> ConfusionMatrix:
    return ConfusionMatrix.from_labels(
        ranked.gold, ranked.levels[ranked.level_indices] >= thresholds, groups=ranked.groups
    )


def _compute_cross_fitted_matrix(ranked: RankedScores, objective: ThresholdObjective) -> ConfusionMatrix | Undefined:
    if min(ranked.positives.sum(), ranked.negatives.sum()) < FOLD_COUNT:
        return Undefined(msg("Testing a threshold needs at least {n} positive and {n} negative items.", n=FOLD_COUNT))
    folds, thresholds = _assign_folds(ranked), []
    for fold in range(FOLD_COUNT):
        positives, negatives = ranked.count_by_level(folds != fold)
        threshold = (
            _find_best_threshold(ranked, positives, negatives, objective)
            if positives.any() and negatives.any()
            else None
        )
        if threshold is None:
            return Undefined(msg("With some items held back for the test, no threshold meets this aim."))
        thresholds.append(threshold)
    return _apply_thresholds(ranked, np.array(thresholds)[folds])


def _assign_folds(ranked: RankedScores) -> Ints:
    """Return each item's fold. Groups are assigned round-robin by positive rate, to stratify the folds."""
    units = ResamplingUnits.from_columns(ranked.gold, ranked.level_indices, groups=ranked.groups)
    sizes = np.bincount(units.codes)
    order = np.lexsort((sizes, np.bincount(units.codes, ranked.gold) / sizes))
    folds = np.empty(units.count, dtype=np.int64)
    folds[order] = np.arange(units.count) % FOLD_COUNT
    return folds[units.codes]
