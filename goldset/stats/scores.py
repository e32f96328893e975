"""Metrics of scores: curves, ROC AUC, average precision, Brier score and calibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from goldset.i18n import msg
from goldset.stats.classification import NO_NEGATIVES, NO_POSITIVES
from goldset.stats.estimate import (
    NO_ANSWERS,
    NO_ITEMS,
    SIGNED_UNIT_RANGE,
    UNIT_RANGE,
    Bounds,
    Estimate,
    Statistic,
    Undefined,
)
from goldset.stats.intervals import (
    Z,
    compute_envelope,
    compute_normal_p_value,
    compute_t_p_value,
    compute_wilson_interval,
    estimate_proportion,
)
from goldset.stats.means import (
    IDENTITY,
    JACKKNIFE_BLOCKS,
    LOGIT,
    NO_VARIANCE,
    TOO_FEW_ITEMS,
    compute_jackknife_error,
    estimate_jackknife,
    estimate_positive_mean,
)
from goldset.stats.sampling import Bools, Floats, Ints, ResamplingUnits, make_rng


@dataclass(frozen=True)
class OperatingPoint:
    """The confusion counts when scores at or above `threshold` are flagged. A threshold of None flags nothing."""

    threshold: float | None
    tp: int
    fn: int
    fp: int
    tn: int

    @property
    def recall(self) -> float | None:
        return self.tp / (self.tp + self.fn) if self.tp + self.fn else None

    @property
    def fpr(self) -> float | None:
        return self.fp / (self.fp + self.tn) if self.fp + self.tn else None

    @property
    def precision(self) -> float | None:
        return self.tp / (self.tp + self.fp) if self.tp + self.fp else None


class RankedScores:
    """Items sorted once by score. An item with no score (NaN) gets the worst rank for its gold label.

    `levels` holds the distinct scores in descending order, `level_indices` each item's level, and `positives` and
    `negatives` the item counts at each level.
    """

    def __init__(self, gold: ArrayLike, scores: ArrayLike, groups: ArrayLike | None = None) -> None:
        self.gold: Bools = np.asarray(gold, dtype=bool)
        self.groups = groups
        values = np.asarray(scores, dtype=np.float64)
        self.is_answered: Bools = np.isfinite(values)
        filled_values = np.where(self.is_answered, values, np.where(self.gold, -np.inf, np.inf))
        negated_levels, self.level_indices = np.unique(-filled_values, return_inverse=True)
        self.levels: Floats = 0.0 - negated_levels
        self.positives, self.negatives = self.count_by_level(slice(None))

    @property
    def undefined(self) -> Undefined | None:
        """The reason why ranking metrics are undefined for these scores, or None."""
        if len(self.gold) == 0:
            return NO_ITEMS
        if not self.is_answered.any():
            return NO_ANSWERS
        if self.gold.all() or not self.gold.any():
            return Undefined(NO_NEGATIVES if self.gold.any() else NO_POSITIVES)
        return None

    def estimate_roc_auc(self) -> Statistic:
        """Estimate the proportion of positive-negative pairs that are correctly ordered, counting ties as half."""
        if self.undefined:
            return self.undefined
        value = _compute_auc(self.positives, self.negatives)
        if self._units:
            return self._estimate_grouped(self._units, value, _compute_auc)
        p, n = int(self.positives.sum()), int(self.negatives.sum())
        interval, method = compute_newcombe_interval(value, p, n), "newcombe"
        standard_error = self.compute_delong_error() if min(p, n) > 1 else 0.0
        if standard_error > 1e-12:
            interval, method = (
                compute_envelope(interval, compute_logit_interval(value, standard_error / (value * (1 - value)))),
                "delong and newcombe",
            )
        return Estimate.from_interval(value, interval, p + n, method, UNIT_RANGE)

    def compute_delong_error(self) -> float:
        """Return DeLong's standard error of the ROC AUC."""
        variance = 0.0
        for counts, placements in zip(
            (self.positives, self.negatives), _compute_placements(self.positives, self.negatives), strict=True
        ):
            total = counts.sum()
            variance += (counts * (placements - (counts * placements).sum() / total) ** 2).sum() / (total - 1) / total
        return math.sqrt(variance)

    def estimate_average_precision(self) -> Statistic:
        if self.undefined:
            return self.undefined
        value = _compute_average_precision(self.positives, self.negatives)
        if self._units:
            return self._estimate_grouped(self._units, value, _compute_average_precision)
        p = int(self.positives.sum())
        interval = (
            compute_logit_interval(value, 1 / math.sqrt(p * value * (1 - value)))
            if value < 1
            else compute_wilson_interval(p, p)
        )
        return Estimate.from_interval(value, interval, len(self.gold), "logit" if value < 1 else "wilson", UNIT_RANGE)

    def compute_curve(self, max_points: int = 200) -> list[OperatingPoint]:
        """Return the operating points from flagging nothing to flagging everything.

        If there are more than `max_points`, they are thinned to an even spacing along the ROC curve.
        """
        thresholds, tp, fp = self.count_at_thresholds(self.positives, self.negatives)
        p, n = int(self.positives.sum()), int(self.negatives.sum())
        indices = np.arange(len(tp))
        if len(indices) > max_points:
            path_lengths = tp / max(p, 1) + fp / max(n, 1)
            indices = np.unique(
                np.searchsorted(path_lengths, np.linspace(path_lengths[0], path_lengths[-1], max_points))
            )
        return [
            OperatingPoint(
                float(thresholds[index]) if index else None,
                int(tp[index]),
                p - int(tp[index]),
                int(fp[index]),
                n - int(fp[index]),
            )
            for index in indices
        ]

    def count_at_thresholds(self, positives: Ints, negatives: Ints) -> tuple[Floats, Ints, Ints]:
        """Return each threshold with its true and false positive counts. The first threshold is infinite."""
        is_finite = np.isfinite(self.levels)
        unanswered = negatives[self.levels == np.inf].sum()
        tp, fp = np.cumsum(positives)[is_finite], np.cumsum(negatives)[is_finite]
        return np.append(np.inf, self.levels[is_finite]), np.append(0, tp), np.append(unanswered, fp)

    def count_by_level(self, selection: Bools | slice) -> tuple[Ints, Ints]:
        """Return the positive and negative counts at each level, among the items in `selection`."""
        level_indices, gold = self.level_indices[selection], self.gold[selection]
        return np.bincount(level_indices[gold], minlength=len(self.levels)), np.bincount(
            level_indices[~gold], minlength=len(self.levels)
        )

    def compute_replicates(self, units: ResamplingUnits, formula: Callable[[Ints, Ints], float]) -> Floats:
        """Return the jackknife replicates of `formula`, with NaN where omitting a block leaves only one class."""
        blocks, block_count = units.assign_blocks(JACKKNIFE_BLOCKS)
        block_counts = (self.count_by_level(blocks == block) for block in range(block_count))
        remaining_counts = (
            (self.positives - positives, self.negatives - negatives) for positives, negatives in block_counts
        )
        return np.array([formula(p, n) if p.any() and n.any() else math.nan for p, n in remaining_counts])

    @cached_property
    def _units(self) -> ResamplingUnits | None:
        return ResamplingUnits.from_groups(self.gold, self.level_indices, groups=self.groups)

    def _estimate_grouped(
        self, units: ResamplingUnits, value: float, formula: Callable[[Ints, Ints], float]
    ) -> Estimate:
        return units.apply_group_limits(
            estimate_jackknife(value, self.compute_replicates(units, formula), len(self.gold), LOGIT)
        )


def estimate_auc_difference(gold: ArrayLike, a: ArrayLike, b: ArrayLike, groups: ArrayLike | None = None) -> Statistic:
    """Estimate B's AUC minus A's on the same items, with DeLong's test, or with the jackknife if there are groups."""
    first, second = RankedScores(gold, a), RankedScores(gold, b)
    if undefined := first.undefined or second.undefined:
        return undefined
    value = _compute_auc(second.positives, second.negatives) - _compute_auc(first.positives, first.negatives)
    n = len(first.gold)
    if units := ResamplingUnits.from_groups(first.gold, first.level_indices, second.level_indices, groups=groups):
        replicates = second.compute_replicates(units, _compute_auc) - first.compute_replicates(units, _compute_auc)
        estimate = units.apply_group_limits(
            estimate_jackknife(value, replicates, n, replace(IDENTITY, bounds=SIGNED_UNIT_RANGE))
        )
        if estimate.low is None:
            return estimate
        return replace(
            estimate, p_value=compute_t_p_value(value / compute_jackknife_error(replicates), len(replicates) - 1)
        )
    gains = _compute_item_placements(second) - _compute_item_placements(first)
    classes = [np.sort(gains[first.gold]), np.sort(gains[~first.gold])]
    if min(map(len, classes)) < 2:
        return Estimate.from_value(value, n, TOO_FEW_ITEMS)
    standard_error = math.sqrt(sum(class_gains.var(ddof=1) / len(class_gains) for class_gains in classes))
    if standard_error < 1e-12:
        return Estimate.from_value(value, n, NO_VARIANCE)
    estimate = Estimate.from_interval(
        value, (value - Z * standard_error, value + Z * standard_error), n, "paired delong", SIGNED_UNIT_RANGE
    )
    return replace(estimate, p_value=compute_normal_p_value(value / standard_error))


def compute_logit_interval(value: float, standard_error: float) -> Bounds:
    """Return the normal interval around `value` on the logit scale, on which `standard_error` is given."""
    centre = LOGIT.forward(value)
    return float(LOGIT.inverse(centre - Z * standard_error)), float(LOGIT.inverse(centre + Z * standard_error))


def compute_newcombe_interval(auc: float, positive_count: int, negative_count: int) -> Bounds:
    """Return the two true AUC values from which the observed `auc` lies 1.96 of their own standard errors."""
    extra = (positive_count + negative_count) / 2 - 1

    def find_bound(outside: float) -> float:
        inside = auc
        for _ in range(50):
            x = (inside + outside) / 2
            variance = x * (1 - x) * (1 + extra * ((1 - x) / (2 - x) + x / (1 + x))) / (positive_count * negative_count)
            inside, outside = (x, outside) if (auc - x) ** 2 <= Z**2 * variance else (inside, x)
        return inside

    return find_bound(0.0), find_bound(1.0)


def _compute_placements(positives: Ints, negatives: Ints) -> tuple[Floats, Floats]:
    """Return, for each level, the proportion of correctly ordered pairs for a positive item and for a negative one."""
    p, n = positives.sum(), negatives.sum()
    return (n - np.cumsum(negatives) + negatives / 2) / n, (np.cumsum(positives) - positives / 2) / p


def _compute_item_placements(scores: RankedScores) -> Floats:
    positive_placements, negative_placements = _compute_placements(scores.positives, scores.negatives)
    return np.where(scores.gold, positive_placements[scores.level_indices], negative_placements[scores.level_indices])


def _compute_auc(positives: Ints, negatives: Ints) -> float:
    doubled_concordant_count = int((negatives * (2 * np.cumsum(positives) - positives)).sum())
    return doubled_concordant_count / (2 * int(positives.sum()) * int(negatives.sum()))


def _compute_average_precision(positives: Ints, negatives: Ints) -> float:
    has_positives = positives > 0
    tp, fp = np.cumsum(positives)[has_positives], np.cumsum(negatives)[has_positives]
    return float((positives[has_positives] * (tp / (tp + fp))).sum() / tp[-1])


BIN_COUNT = 10
SUBBIN_COUNT = 20
NOISE_DRAW_COUNT = 200


@dataclass(frozen=True)
class CalibrationBin:
    """The items with scores from `low` to `high`. `observed` is the proportion of them that are positive."""

    low: float
    high: float
    n: int
    mean_score: float
    observed: Statistic


@dataclass(frozen=True)
class Calibration:
    """The expected calibration error and its bins.

    `noise_floor` is the mean error that a perfectly calibrated model would show with these scores.
    """

    error: Estimate
    noise_floor: float
    bins: tuple[CalibrationBin, ...]


def estimate_brier_score(gold: ArrayLike, scores: ArrayLike, groups: ArrayLike | None = None) -> Statistic:
    """Estimate the mean squared error of the scores. A missing score (NaN) has the maximum error, 1."""
    values = np.asarray(scores, dtype=np.float64)
    return _check_probabilities(values) or estimate_positive_mean(
        np.where(np.isfinite(values), (values - np.asarray(gold, dtype=bool)) ** 2, 1.0), groups, UNIT_RANGE
    )


def measure_calibration(gold: ArrayLike, scores: ArrayLike) -> Calibration | Undefined:
    """Measure calibration in `BIN_COUNT` bins, over the items that have a score. Empty bins are omitted."""
    values = np.asarray(scores, dtype=np.float64)
    if undefined := _check_probabilities(values):
        return undefined
    is_answered = np.isfinite(values)
    ordered = np.sort(values[is_answered])
    bin_indices = _assign_bins(ordered, BIN_COUNT)
    sizes, expected = np.bincount(bin_indices, minlength=BIN_COUNT), np.bincount(bin_indices, ordered, BIN_COUNT)
    positives = np.bincount(
        _assign_bins(values[is_answered & np.asarray(gold, dtype=bool)], BIN_COUNT), minlength=BIN_COUNT
    )
    bins = tuple(
        CalibrationBin(
            index / BIN_COUNT,
            (index + 1) / BIN_COUNT,
            size,
            float(expected[index] / size),
            estimate_proportion(int(positives[index]), size),
        )
        for index, size in enumerate(sizes.tolist())
        if size
    )
    reason = msg("Chance alone raises it, so compare it with its noise floor instead of an interval.")
    error = Estimate.from_value(np.abs(positives - expected).sum() / len(ordered), len(ordered), reason)
    return Calibration(error, _simulate_noise_floor(ordered), bins)


def _check_probabilities(scores: Floats) -> Undefined | None:
    """Return the reason why `scores` cannot be read as probabilities, or None."""
    answered = scores[np.isfinite(scores)]
    if len(answered) == 0:
        return NO_ANSWERS if len(scores) else NO_ITEMS
    if answered.min() < 0 or answered.max() > 1:
        return Undefined(msg("Some scores lie outside 0 to 1, so they are not probabilities."))
    return None


def _assign_bins(scores: Floats, bin_count: int) -> Ints:
    return np.minimum((bin_count * scores).astype(np.int64), bin_count - 1)


def _simulate_noise_floor(scores: Floats) -> float:
    """Return the mean calibration error when gold labels are drawn from the scores.

    Nearly equal scores are drawn together, so the cost does not grow with the item count.
    """
    bin_indices = _assign_bins(scores, BIN_COUNT * SUBBIN_COUNT)
    sizes, expected = (
        np.bincount(bin_indices, minlength=BIN_COUNT * SUBBIN_COUNT),
        np.bincount(bin_indices, scores, BIN_COUNT * SUBBIN_COUNT),
    )
    drawn = make_rng().binomial(
        sizes, np.minimum(expected / np.maximum(sizes, 1), 1), (NOISE_DRAW_COUNT, BIN_COUNT * SUBBIN_COUNT)
    )
    errors = (drawn - expected).reshape(NOISE_DRAW_COUNT, BIN_COUNT, SUBBIN_COUNT).sum(axis=2)
    return float(np.abs(errors).sum() / NOISE_DRAW_COUNT / len(scores))
