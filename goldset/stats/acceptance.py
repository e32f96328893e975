"""Acceptance sampling of a finite population, at 95% confidence, with the hypergeometric distribution."""

from bisect import bisect_left
from math import ceil, exp, fsum, lgamma

CONSUMER_RISK = 0.05
# A probability of exactly 5% is common in small populations, and must pass despite floating-point error.
_RISK_WITH_TOLERANCE = CONSUMER_RISK + 1e-8


def compute_hypergeometric_cdf(error_count: int, sample_size: int, population_size: int, defect_count: int) -> float:
    """Return the probability that a sample has at most `error_count` errors, given `defect_count` in the population."""
    possible_counts = range(
        max(0, sample_size - (population_size - defect_count)), min(error_count, defect_count, sample_size) + 1
    )
    log_total = _compute_log_binomial(population_size, sample_size)
    return min(
        1.0,
        fsum(
            exp(
                _compute_log_binomial(defect_count, k)
                + _compute_log_binomial(population_size - defect_count, sample_size - k)
                - log_total
            )
            for k in possible_counts
        ),
    )


def compute_defect_bound(error_count: int, sample_size: int, population_size: int) -> int:
    """Return the one-sided upper bound on the population's defects, given `error_count` errors in the sample."""
    return (
        bisect_left(
            range(population_size + 1),
            True,
            key=lambda defect_count: (
                compute_hypergeometric_cdf(error_count, sample_size, population_size, defect_count)
                <= _RISK_WITH_TOLERANCE
            ),
        )
        - 1
    )


def compute_sample_size(max_error_count: int, population_size: int, limit: float) -> int | None:
    """Return the smallest sample in which `max_error_count` errors bound the error rate below `limit`, or None."""
    sample_size = bisect_left(
        range(population_size + 1),
        True,
        key=lambda sample_size: _is_accepted(max_error_count, sample_size, population_size, limit),
    )
    return sample_size if sample_size <= population_size else None


def compute_max_error_count(sample_size: int, population_size: int, limit: float) -> int | None:
    """Return the most errors with which the sample passes, or None if it is too small to pass with no errors."""
    max_error_count = (
        bisect_left(
            range(sample_size + 1),
            True,
            key=lambda error_count: not _is_accepted(error_count, sample_size, population_size, limit),
        )
        - 1
    )
    return max_error_count if max_error_count >= 0 else None


def compute_pass_probability(max_error_count: int, sample_size: int, population_size: int, error_rate: float) -> float:
    """Return the probability that a population with the true `error_rate`, rounded up to an item count, passes."""
    return compute_hypergeometric_cdf(
        max_error_count, sample_size, population_size, compute_defect_count(population_size, error_rate)
    )


def _is_accepted(error_count: int, sample_size: int, population_size: int, limit: float) -> bool:
    return (
        compute_hypergeometric_cdf(
            error_count, sample_size, population_size, compute_defect_count(population_size, limit)
        )
        <= _RISK_WITH_TOLERANCE
    )


def compute_defect_count(population_size: int, error_rate: float) -> int:
    """Return the number of defects that `error_rate` implies, rounded up."""
    return ceil(round(error_rate * population_size, 6))  # 0.07 * 100 is 7.000000000000001


def _compute_log_binomial(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
