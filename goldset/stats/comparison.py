"""Paired comparison of two runs on the same items. Every difference is B minus A."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import betainc

from goldset.stats import confusion
from goldset.stats.classification import ACCURACY, ConfusionMarginals, Metric
from goldset.stats.confusion import JointCounts, build_observed_marginals, evaluate_metric
from goldset.stats.estimate import Estimate, Statistic, Undefined
from goldset.stats.intervals import NORMAL, Z, compute_normal_p_value
from goldset.stats.sampling import MIN_GROUPS, Floats, Ints, make_rng

Z_POWER = NORMAL.inv_cdf(0.8)
SIGN_FLIP_COUNT = 40_000


@dataclass(frozen=True)
class McNemar:
    """The result of McNemar's test.

    `p_value` is the mid-p, whose error rate is closest to the nominal level. The chi-square fields are None if there is
    no discordant item.
    """

    p_value: float
    exact_p: float
    chi_square: float | None
    chi_square_p: float | None


class PairedConfusion:
    """The joint counts of two runs. `only_a` and `only_b` count the items that only that run gets right.

    Labels are coded as for `ConfusionMatrix.from_labels`.
    """

    def __init__(
        self, gold: ArrayLike, a: ArrayLike, b: ArrayLike, label_count: int = 2, groups: ArrayLike | None = None
    ) -> None:
        self._cells = cells = JointCounts.from_labels(gold, [a, b], label_count, groups)
        self._has_answers = [bool((np.asarray(run) >= 0).any()) for run in (a, b)]
        self._marginals = [build_observed_marginals(cells.sum_marginals(run), label_count) for run in (0, 1)]
        is_a_correct, is_b_correct = (answers == cells.gold for answers in cells.predictions)
        self._gains: Ints = is_b_correct.astype(np.int64) - is_a_correct
        self.only_a = int(cells.counts[self._gains < 0].sum())
        self.only_b = int(cells.counts[self._gains > 0].sum())

    @cached_property
    def p_value(self) -> float | None:
        """The mid-p for equal accuracy: McNemar's, or a sign-flip test of the groups. None with too few groups."""
        groups = self._cells.groups
        if groups is None:
            return run_mcnemar_test(self.only_a, self.only_b).p_value
        if groups.count < MIN_GROUPS:
            return None
        return _run_sign_flip_test(np.bincount(groups.codes, self._gains).astype(np.int64))

    @cached_property
    def probability_b_better(self) -> float | None:
        """The posterior probability that B is more accurate than A. None if there are too few groups."""
        groups = self._cells.groups
        if groups is None:
            return compute_probability_b_better(self.only_a, self.only_b)
        if groups.count < MIN_GROUPS:
            return None
        if self.only_a == self.only_b == 0:
            return 0.5
        return (int((self._compute_differences(ACCURACY)[0] > 0).sum()) + 1) / (confusion.DRAW_COUNT + 2)

    def estimate_difference(self, metric: Metric) -> Statistic:
        """Estimate B's `metric` minus A's, with a p-value."""
        a, b = (evaluate_metric(metric, *run) for run in zip(self._marginals, self._has_answers, strict=True))
        if isinstance(a, Undefined):
            return a
        if isinstance(b, Undefined):
            return b
        groups, draws = self._cells.groups, self._compute_differences(metric)
        group_count = self._cells.group_count
        method = "paired dirichlet" if groups is None else "grouped paired dirichlet"
        estimate = Estimate.from_interval(
            b - a, confusion.compute_interval(draws, group_count), self._marginals[0].n, method
        )
        estimate = replace(estimate, p_value=confusion.compute_p_value(draws, group_count))
        return estimate if groups is None else groups.apply_group_limits(estimate)

    def _compute_differences(self, metric: Metric) -> list[Floats]:
        return [metric.formula(b) - metric.formula(a) for a, b in self._draws]

    @cached_property
    def _draws(self) -> list[list[ConfusionMarginals]]:
        """Both runs' resampled marginals, for each prior."""
        label_count, is_present, resampled = (
            self._cells.label_count,
            self._marginals[0].is_present,
            self._cells.resample_marginals(),
        )
        return [
            [
                ConfusionMarginals.from_sums(sums + prior.sums, is_present)
                for sums, prior in zip(resampled, priors, strict=True)
            ]
            for priors in _make_paired_priors(label_count)
        ]


def run_mcnemar_test(only_a: int, only_b: int) -> McNemar:
    """Test the discordant counts `only_a` and `only_b` for equality."""
    n, smaller_count = only_a + only_b, min(only_a, only_b)
    if n == 0:
        return McNemar(1.0, 1.0, None, None)
    inclusive_tail = float(betainc(n - smaller_count, smaller_count + 1, 0.5))
    exclusive_tail = float(betainc(n - smaller_count + 1, smaller_count, 0.5)) if smaller_count else 0.0
    chi_square = (only_a - only_b) ** 2 / n
    return McNemar(
        min(1.0, inclusive_tail + exclusive_tail),
        min(1.0, 2 * inclusive_tail),
        chi_square,
        compute_normal_p_value(math.sqrt(chi_square)),
    )


def compute_probability_b_better(only_a: int, only_b: int) -> float:
    """Return the posterior probability that B is more accurate than A, under a uniform prior."""
    return float(betainc(only_a + 1, only_b + 1, 0.5))


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values with Holm's correction for multiple comparisons, in the input order."""
    adjusted, running_max = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_max = max(running_max, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, running_max)
    return adjusted


def compute_required_items(discordant_rate: float, difference: float) -> int | None:
    """Return the item count that detects this accuracy `difference` with 80% power, or None if it is impossible.

    `discordant_rate` is the proportion of items that exactly one run gets right.
    """
    if not 0 < abs(difference) <= discordant_rate * (1 + 1e-12):
        return None
    return math.ceil(_compute_sample_size(discordant_rate, abs(difference)))


def compute_detectable_difference(discordant_rate: float, n: int) -> float | None:
    """Return the smallest accuracy difference that `n` items detect with 80% power, or None if they detect none."""
    if discordant_rate <= 0 or _compute_sample_size(discordant_rate, discordant_rate) > n:
        return None
    low, high = 0.0, discordant_rate
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _compute_sample_size(discordant_rate, middle) > n else (low, middle)
    return high


def _compute_sample_size(discordant_rate: float, difference: float) -> float:
    return (
        Z * math.sqrt(discordant_rate) + Z_POWER * math.sqrt(max(0, discordant_rate - difference**2))
    ) ** 2 / difference**2


def _make_paired_priors(label_count: int) -> list[tuple[confusion.Prior, confusion.Prior]]:
    """Return pairs of priors: one shared on the eight joint cells for two labels, otherwise independent."""
    if label_count != 2:
        return list(
            zip(confusion.get_priors(label_count, stream=2), confusion.get_priors(label_count, stream=3), strict=True)
        )
    gold, a, b = np.indices((2, 2, 2)).reshape(3, 8)
    weights = (
        confusion.resample_counts(np.full(8, prior_weights), stream=2) for prior_weights in confusion.BINARY_PRIORS
    )
    return [
        (confusion.Prior(gold, a, prior_weights, 2), confusion.Prior(gold, b, prior_weights, 2))
        for prior_weights in weights
    ]


def _run_sign_flip_test(gains: Ints) -> float:
    """Return the mid-p of the groups' total gain, under the hypothesis that each gain's sign is random."""
    observed = abs(int(gains.sum()))
    if observed == 0:
        return 1.0
    rng, totals = make_rng(), np.zeros(SIGN_FLIP_COUNT, dtype=np.int64)
    for magnitude, count in zip(*np.unique(np.abs(gains), return_counts=True), strict=True):
        totals += magnitude * (2 * rng.binomial(count, 0.5, SIGN_FLIP_COUNT) - count)
    extreme_count = (np.abs(totals) > observed).sum() + (np.abs(totals) == observed).sum() / 2
    return float((extreme_count + 1) / (SIGN_FLIP_COUNT + 1))
