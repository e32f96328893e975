"""Closed-form 95% intervals and p-values."""

import math
from statistics import NormalDist

lazy from scipy.special import stdtr, stdtrit

from goldset.stats.estimate import NO_ITEMS, SIGNED_UNIT_RANGE, UNIT_RANGE, Bounds, Estimate, Statistic, Undefined

SIGNIFICANCE_LEVEL = 0.05
TAIL_PROBABILITY = SIGNIFICANCE_LEVEL / 2
NORMAL = NormalDist()
Z = NORMAL.inv_cdf(1 - TAIL_PROBABILITY)


def estimate_proportion(successes: float, n: int, if_empty: Undefined = NO_ITEMS) -> Statistic:
    """Estimate `successes` out of `n` with a Wilson interval. Return `if_empty` if `n` is 0."""
    if n == 0:
        return if_empty
    return Estimate.from_interval(successes / n, compute_wilson_interval(successes, n), n, "wilson", UNIT_RANGE)


def estimate_proportion_difference(successes_a: float, n_a: int, successes_b: float, n_b: int) -> Estimate:
    """Estimate B's proportion minus A's on independent items, with Newcombe's interval. Each `n` must be positive."""
    a, b = successes_a / n_a, successes_b / n_b
    (low_a, high_a), (low_b, high_b) = (
        compute_wilson_interval(successes_a, n_a),
        compute_wilson_interval(successes_b, n_b),
    )
    interval = b - a - math.hypot(b - low_b, high_a - a), b - a + math.hypot(high_b - b, a - low_a)
    return Estimate.from_interval(b - a, interval, n_a + n_b, "newcombe", SIGNED_UNIT_RANGE)


def compute_wilson_interval(successes: float, n: float) -> Bounds:
    centre = successes + Z**2 / 2
    margin = Z * math.sqrt(successes * (n - successes) / n + Z**2 / 4)
    return (centre - margin) / (n + Z**2), (centre + margin) / (n + Z**2)


def compute_envelope(*intervals: Bounds) -> Bounds:
    """Return the smallest interval that contains all `intervals`."""
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the 97.5% quantile of Student's t distribution."""
    if degrees_of_freedom < 19:
        return float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY))
    # Fisher's expansion (Abramowitz and Stegun 26.7.5) is accurate to 1e-6 from 19 degrees of freedom, and
    # importing scipy would take longer than scoring a run.
    terms = (
        Z,
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return math.fsum(term / float(degrees_of_freedom) ** power for power, term in enumerate(terms))


def compute_t_p_value(t: float, degrees_of_freedom: int) -> float:
    """Return the two-sided p-value of Student's t."""
    return float(2 * stdtr(degrees_of_freedom, -abs(t)))


def compute_normal_p_value(z: float) -> float:
    """Return the two-sided p-value of a standard normal `z`."""
    return math.erfc(abs(z) / math.sqrt(2))
