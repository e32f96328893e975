"""Means, medians and proportions of one number per item, and block jackknife intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldset.i18n import msg
from goldset.stats.classification import make_recall
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import (
    NO_ITEMS,
    NON_NEGATIVE,
    SIGNED_UNIT_RANGE,
    UNBOUNDED,
    UNIT_RANGE,
    Bounds,
    Estimate,
    Statistic,
)
from goldset.stats.intervals import TAIL_PROBABILITY, compute_t_p_value, compute_t_quantile
from goldset.stats.sampling import Floats, ResamplingUnits, sort_by_content

JACKKNIFE_BLOCKS = 20
TOO_FEW_ITEMS = msg("There are too few items for an interval.")


@dataclass(frozen=True)
class Transform:
    """A transform under which a statistic is approximately normal, with its inverse and the statistic's range."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    bounds: Bounds


IDENTITY = Transform(lambda x: x, lambda x: x, UNBOUNDED)
# Without the rounding, floating-point error could give an interval to a value of exactly 1, which has none.
FISHER_Z = Transform(lambda r: np.arctanh(np.round(r, 13)), np.tanh, SIGNED_UNIT_RANGE)
LOG_UNEXPLAINED = Transform(
    lambda r2: np.log(1 - np.round(r2, 13)), lambda x: 1 - np.exp(np.minimum(x, 700)), (-np.inf, 1.0)
)
LOGIT = Transform(lambda p: np.log(p) - np.log1p(-p), lambda x: (1 + np.tanh(x / 2)) / 2, UNIT_RANGE)


def estimate_jackknife(value: float, replicates: ArrayLike, n: int, transform: Transform = IDENTITY) -> Estimate:
    """Return `value` with a jackknife interval, computed under `transform`.

    `replicates` holds the statistic with each block omitted, and NaN where that is undefined.
    """
    with np.errstate(all="ignore"):
        centre, transformed = transform.forward(value), transform.forward(np.asarray(replicates, dtype=np.float64))
    if len(transformed) < 2:
        return Estimate.from_value(value, n, TOO_FEW_ITEMS)
    if not (np.isfinite(centre) and np.isfinite(transformed).all() and np.ptp(transformed) > 0):
        return Estimate.from_value(value, n, msg("The items are too few or too much alike for an interval."))
    margin = compute_t_quantile(len(transformed) - 1) * compute_jackknife_error(transformed)
    low, high = sorted(transform.inverse(bound) for bound in (centre - margin, centre + margin))
    return Estimate.from_interval(value, (low, high), n, "jackknife", transform.bounds)


def compute_jackknife_error(replicates: Floats) -> float:
    """Return the standard error that the jackknife `replicates` imply."""
    return float(np.sqrt((len(replicates) - 1) * replicates.var()))


def compute_jackknife_means(values: Floats, units: ResamplingUnits) -> Floats:
    """Return the mean with each unit omitted in turn, or NaN where no value remains."""
    sums, sizes = np.bincount(units.codes, values), np.bincount(units.codes)
    with np.errstate(all="ignore"):
        return np.asarray((values.sum() - sums) / (len(values) - sizes), dtype=np.float64)


MIN_NONZERO_DIFFERENCES = 10
NO_VARIANCE = msg("The values do not vary, so there is no interval.")


def estimate_true_rate(flags: ArrayLike, groups: ArrayLike | None = None) -> Statistic:
    """Estimate the proportion of `flags` that are true."""
    is_true = np.asarray(flags, dtype=bool)
    return ConfusionMatrix.from_labels(np.ones_like(is_true), is_true, groups=groups).estimate_metric(make_recall())


def estimate_mean(values: ArrayLike, groups: ArrayLike | None = None, bounds: Bounds = UNBOUNDED) -> Statistic:
    """Estimate the mean, with a Student's t interval."""
    sample_mean = _SampleMean.from_values(values, groups)
    if not isinstance(sample_mean, _SampleMean):
        return sample_mean
    return sample_mean.to_estimate(
        (sample_mean.value - sample_mean.margin, sample_mean.value + sample_mean.margin), "t", bounds
    )


def estimate_positive_mean(
    values: ArrayLike, groups: ArrayLike | None = None, bounds: Bounds = NON_NEGATIVE
) -> Statistic:
    """Estimate the mean of non-negative, long-tailed values (errors, times, costs), with a log-scale t interval."""
    sample_mean = _SampleMean.from_values(values, groups)
    if not isinstance(sample_mean, _SampleMean):
        return sample_mean
    factor = math.exp(sample_mean.margin / sample_mean.value)
    return sample_mean.to_estimate((sample_mean.value / factor, sample_mean.value * factor), "log t", bounds)


def estimate_mean_difference(a: ArrayLike, b: ArrayLike, groups: ArrayLike | None = None) -> Statistic:
    """Estimate the mean of `b` minus `a` on the same items, with the paired t test."""
    differences = np.asarray(b, dtype=np.float64) - np.asarray(a, dtype=np.float64)
    sample_mean = _SampleMean.from_values(differences, groups)
    if not isinstance(sample_mean, _SampleMean):
        return sample_mean
    estimate = sample_mean.to_estimate(
        (sample_mean.value - sample_mean.margin, sample_mean.value + sample_mean.margin), "paired t", UNBOUNDED
    )
    if estimate.low is None:
        return estimate
    if np.count_nonzero(differences) < MIN_NONZERO_DIFFERENCES:
        warning = msg(
            "The runs differ in fewer than {n} places, so the interval may be too narrow.", n=MIN_NONZERO_DIFFERENCES
        )
        estimate = replace(estimate, warning=warning)
    return replace(
        estimate, p_value=compute_t_p_value(sample_mean.value / sample_mean.standard_error, sample_mean.units.count - 1)
    )


def estimate_median(values: ArrayLike) -> Statistic:
    """Estimate the median, with a distribution-free interval between two order statistics."""
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    n = len(ordered)
    if n == 0:
        return NO_ITEMS
    value = (ordered[(n - 1) // 2] + ordered[n // 2]) / 2
    # The rank is the number of outcomes of Binomial(n, 1/2) whose cumulative probability is within the tail.
    steps = np.arange(1, n // 2 + 1)
    probabilities = np.exp(np.cumsum(np.concatenate([[-n * math.log(2)], np.log((n - steps + 1) / steps)])))
    rank = int(np.count_nonzero(np.cumsum(probabilities) <= TAIL_PROBABILITY))
    if rank == 0:
        return Estimate.from_value(value, n, TOO_FEW_ITEMS)
    return Estimate.from_interval(value, (ordered[rank - 1], ordered[n - rank]), n, "order statistics")


@dataclass(frozen=True)
class _SampleMean:
    value: float
    standard_error: float
    units: ResamplingUnits

    @classmethod
    def from_values(cls, values: ArrayLike, groups: ArrayLike | None) -> _SampleMean | Statistic:
        """Return the mean and its standard error, or the final statistic if it can have no interval."""
        numbers: Floats = np.asarray(values, dtype=np.float64)
        n = len(numbers)
        if n == 0:
            return NO_ITEMS
        if groups is None:
            numbers, units = np.sort(numbers), ResamplingUnits(np.arange(n), n)
        else:
            (numbers,), units = sort_by_content(numbers, groups=groups)
        value = float(numbers.mean())
        if units.count < 2:
            return units.apply_group_limits(Estimate.from_value(value, n, TOO_FEW_ITEMS))
        standard_error = compute_jackknife_error(compute_jackknife_means(numbers - value, units))
        if standard_error <= 1e-14 * np.abs(numbers).max():
            return Estimate.from_value(value, n, NO_VARIANCE)
        return cls(value, standard_error, units)

    @property
    def margin(self) -> float:
        return compute_t_quantile(self.units.count - 1) * self.standard_error

    def to_estimate(self, interval: Bounds, method: str, bounds: Bounds) -> Estimate:
        return self.units.apply_group_limits(
            Estimate.from_interval(self.value, interval, len(self.units.codes), method, bounds)
        )
