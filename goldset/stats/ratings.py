"""Error metrics and correlations of predicted ratings against gold ratings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from goldset.i18n import msg
from goldset.stats.classification import make_weighted_kappa
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import NO_ANSWERS, NO_ITEMS, Estimate, Statistic, Undefined
from goldset.stats.means import (
    FISHER_Z,
    JACKKNIFE_BLOCKS,
    LOG_UNEXPLAINED,
    compute_jackknife_means,
    estimate_jackknife,
    estimate_positive_mean,
)
from goldset.stats.sampling import Floats, Ints, ResamplingUnits, sort_by_content


def estimate_rank_correlations(x: Floats, y: Floats, units: ResamplingUnits) -> dict[str, Estimate]:
    """Estimate Spearman's rho and Kendall's tau-b. Neither `x` nor `y` may be constant."""
    coarse, fine = sorted((np.unique(values, return_inverse=True)[1] for values in (x, y)), key=np.max)
    width = coarse.max() + 1
    cells, cell_indices, counts = np.unique(fine * width + coarse, return_inverse=True, return_counts=True)
    pairs = _RankPairs(cells % width, cells // width)
    blocks, block_count = units.assign_blocks(JACKKNIFE_BLOCKS)

    def estimate_correlation(formula: Callable[[Ints], float]) -> Estimate:
        jackknife_counts = (
            counts - np.bincount(cell_indices[blocks == block], minlength=len(cells)) for block in range(block_count)
        )
        return units.apply_group_limits(
            estimate_jackknife(
                formula(counts), [formula(remaining) for remaining in jackknife_counts], len(x), FISHER_Z
            )
        )

    return {
        "spearman": estimate_correlation(pairs.compute_spearman),
        "kendall": estimate_correlation(pairs.compute_kendall),
    }


@dataclass(frozen=True)
class _RankPairs:
    """The distinct pairs of ranks, sorted by `fine` and then `coarse`, the variable with fewer distinct values.

    Equal pairs are stored once, and the methods take their `counts`.
    """

    coarse: Ints
    fine: Ints

    def compute_spearman(self, counts: Ints) -> float:
        a, b = (_compute_centred_ranks(np.bincount(ranks, counts))[ranks] for ranks in (self.coarse, self.fine))
        return _compute_correlation((counts * a * b).sum(), (counts * a * a).sum() * (counts * b * b).sum())

    def compute_kendall(self, counts: Ints) -> float:
        """Return Kendall's tau-b."""
        coarse, fine = (_count_untied_pairs(np.bincount(ranks, counts)) for ranks in (self.coarse, self.fine))
        untied = coarse + fine - _count_untied_pairs(counts)
        return _compute_correlation(untied - 2 * _count_inversions(self.coarse, counts), coarse * fine)


def _compute_correlation(numerator: float, squared_denominator: float) -> float:
    return max(-1.0, min(1.0, numerator / math.sqrt(squared_denominator))) if squared_denominator else math.nan


def _compute_centred_ranks(counts: NDArray[Any]) -> Any:
    return np.cumsum(counts) - counts / 2 - counts.sum() / 2


def _count_untied_pairs(counts: NDArray[Any]) -> float:
    return float(counts.sum() ** 2 - (counts**2).sum()) / 2


def _count_inversions(values: Ints, counts: Ints) -> int:
    """Count the weighted pairs whose earlier value is larger, each at the highest bit in which the two differ."""
    total = 0
    for bit in reversed(range(int(values.max()).bit_length())):
        is_set = (values >> bit & 1).astype(bool)
        weights = counts * is_set
        earlier = np.cumsum(weights) - weights
        # Values that share their higher bits are contiguous, and the cumulative sum restarts for each such run.
        starts = np.diff(values >> bit + 1, prepend=-1) != 0
        earlier -= np.maximum.accumulate(earlier * starts)
        total += int(((counts - weights) * earlier).sum())
        order = np.argsort(is_set, kind="stable")
        values, counts = values[order], counts[order]
    return total


METRIC_NAMES = ("mae", "mse", "rmse", "r2", "pearson", "spearman", "kendall", "quadratic_kappa")
MAX_MAGNITUDE = 1e50


def estimate_rating_metrics(
    gold: ArrayLike, predicted: ArrayLike, scale: Sequence[float] | None = None, groups: ArrayLike | None = None
) -> dict[str, Statistic]:
    """Estimate each metric over the items whose prediction is not NaN. `scale` lists the valid ratings."""
    x, y = np.asarray(gold, dtype=np.float64), np.asarray(predicted, dtype=np.float64)
    is_answered = np.isfinite(y)
    if not is_answered.any():
        return dict.fromkeys(METRIC_NAMES, NO_ANSWERS if len(y) else NO_ITEMS)
    (x, y), units = sort_by_content(
        x[is_answered], y[is_answered], groups=None if groups is None else np.asarray(groups)[is_answered]
    )
    if max(np.abs(x).max(), np.abs(y).max()) > MAX_MAGNITUDE:
        return dict.fromkeys(METRIC_NAMES, Undefined(msg("A rating is too large to compute with.")))
    group_codes = units.codes if units.is_grouped else None
    mse = estimate_positive_mean((y - x) ** 2, group_codes)
    return {
        "mae": estimate_positive_mean(np.abs(y - x), group_codes),
        "mse": mse,
        "rmse": _take_square_root(mse),
        **_estimate_correlations(x, y, units),
        "quadratic_kappa": _estimate_quadratic_kappa(x, y, scale, group_codes),
    }


def _take_square_root(squared: Statistic) -> Statistic:
    if isinstance(squared, Undefined):
        return squared
    low, high = (None if bound is None else math.sqrt(bound) for bound in (squared.low, squared.high))
    return replace(squared, value=math.sqrt(squared.value), low=low, high=high)


def _estimate_correlations(x: Floats, y: Floats, units: ResamplingUnits) -> dict[str, Statistic]:
    names = ("pearson", "spearman", "kendall")
    if np.ptp(x) == 0:
        return dict.fromkeys(("r2", *names), Undefined(msg("Every item has the same gold rating.")))
    r2 = _estimate_r_squared(x, y, units)
    if np.ptp(y) == 0:
        return {"r2": r2, **dict.fromkeys(names, Undefined(msg("Every item got the same prediction.")))}
    return {"r2": r2, "pearson": _estimate_pearson(x, y, units), **estimate_rank_correlations(x, y, units)}


def _estimate_r_squared(x: Floats, y: Floats, units: ResamplingUnits) -> Estimate:
    value_range = np.ptp(x)
    centred, squared = (x - x.mean()) / value_range, ((y - x) / value_range) ** 2
    replicates = 1 - compute_jackknife_means(squared, units) / _compute_jackknife_variances(centred, units)
    return units.apply_group_limits(
        estimate_jackknife(1 - squared.mean() / centred.var(), replicates, len(x), LOG_UNEXPLAINED)
    )


def _estimate_pearson(x: Floats, y: Floats, units: ResamplingUnits) -> Estimate:
    x, y = (x - x.mean()) / np.ptp(x), (y - y.mean()) / np.ptp(y)
    covariances = compute_jackknife_means(x * y, units) - compute_jackknife_means(x, units) * compute_jackknife_means(
        y, units
    )
    replicates = covariances / np.sqrt(_compute_jackknife_variances(x, units) * _compute_jackknife_variances(y, units))
    value = np.clip((x * y).mean() / math.sqrt(x.var() * y.var()), -1, 1)
    return units.apply_group_limits(estimate_jackknife(value, replicates, len(x), FISHER_Z))


def _compute_jackknife_variances(centred: Floats, units: ResamplingUnits) -> Any:
    """Return the variance with each unit omitted, or NaN where the remainder is constant to within rounding error."""
    variances = compute_jackknife_means(centred**2, units) - compute_jackknife_means(centred, units) ** 2
    return np.where(variances > 1e-12 * centred.var(), variances, np.nan)


def _estimate_quadratic_kappa(
    x: Floats, y: Floats, scale: Sequence[float] | None, groups: ArrayLike | None
) -> Statistic:
    if scale is None:
        return Undefined(msg("The ratings have no declared scale."))
    steps = np.unique(np.asarray(scale, dtype=np.float64))
    if not (np.isin(x, steps).all() and np.isin(y, steps).all()):
        return Undefined(msg("Some ratings are not steps of the scale."))
    matrix = ConfusionMatrix.from_labels(np.searchsorted(steps, x), np.searchsorted(steps, y), len(steps), groups)
    return matrix.estimate_metric(make_weighted_kappa(2))
