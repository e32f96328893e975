"""Tests of a judge's position and preference bias, and of its consistency across repeats and translations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import gammaln

from goldset.domain.enums import LabeledEnum
from goldset.domain.labels import ANSWER_A, ANSWER_B
from goldset.i18n import msg
from goldset.stats.agreement import LabelCounts
from goldset.stats.classification import make_flag_rate
from goldset.stats.comparison import PairedConfusion, adjust_holm, run_mcnemar_test
from goldset.stats.estimate import Estimate, Statistic, Undefined
from goldset.stats.intervals import SIGNIFICANCE_LEVEL, estimate_proportion

# The finding is NOT_FOUND only if the interval excludes a bias of this magnitude in both directions.
BIAS_TOLERANCE = 0.1

Codes = NDArray[np.int32]


class BiasFinding(LabeledEnum):
    FOUND = "found", msg("Found")
    NOT_FOUND = "not_found", msg("Not found")
    INCONCLUSIVE = "inconclusive", msg("Inconclusive")


@dataclass(frozen=True)
class Bias:
    """The result of a bias test. `size` is the excess rate at which the judge picks the answer that has the trait.

    `towards` counts the discordant pairs that favour the trait, and `away` those that do not.
    """

    finding: BiasFinding
    size: Statistic
    towards: int = 0
    away: int = 0
    mcnemar_p: float | None = None
    fisher_p: float | None = None
    p_value: float | None = None
    adjusted_p: float | None = None
    gold_share: float | None = None  # how often the gold picks the answer with the trait


def make_untested_bias(reason: str) -> Bias:
    """Return an inconclusive result for a test that could not be run."""
    return Bias(BiasFinding.INCONCLUSIVE, Undefined(reason))


def measure_position_bias(original: Codes, swapped: Codes) -> Bias:
    """Test whether the judge favours the first position. The size is its rate of first-position verdicts minus 0.5.

    The codes in `original` and `swapped` identify answers, not positions.
    """
    is_decided = _has_winner(original) & _has_winner(swapped)
    if not is_decided.any():
        return make_untested_bias(msg("No pair has a winner in both orders."))
    original_picks_a, swapped_picks_a = original[is_decided] == ANSWER_A, swapped[is_decided] == ANSWER_A
    towards, away = int((original_picks_a & ~swapped_picks_a).sum()), int((swapped_picks_a & ~original_picks_a).sum())
    size = _estimate_excess_rate(swapped_picks_a, original_picks_a)
    if isinstance(size, Estimate) and size.low is not None and size.high is not None:
        size = replace(size, value=size.value / 2, low=size.low / 2, high=size.high / 2)
    p_value = run_mcnemar_test(towards, away).p_value
    return Bias(
        _classify_bias(size, [p_value], is_same_direction=True), size, towards, away, mcnemar_p=p_value, p_value=p_value
    )


def measure_preference_bias(gold: Codes, judge: Codes, with_trait: Codes, *, no_pairs_reason: str) -> Bias:
    """Test whether the judge favours the answers that have a trait more than the gold does.

    `with_trait` holds the code of the one answer that has the trait, or a negative number. Noise alone can make either
    test significant when the gold favours one side, so a finding needs both McNemar's and Fisher's.
    """
    is_eligible = _has_winner(gold) & _has_winner(judge) & _has_winner(with_trait)
    if not is_eligible.any():
        return make_untested_bias(no_pairs_reason)
    by_gold, by_judge = (gold == with_trait)[is_eligible], (judge == with_trait)[is_eligible]
    towards, away = int((by_judge & ~by_gold).sum()), int((by_gold & ~by_judge).sum())
    gold_with, gold_without = int(by_gold.sum()), int((~by_gold).sum())
    p_values = [run_mcnemar_test(towards, away).p_value, compute_fisher_mid_p(towards, gold_without, away, gold_with)]
    is_same_direction = (towards - away) * (towards * gold_with - away * gold_without) > 0
    size, p_value = _estimate_excess_rate(by_gold, by_judge), max(p_values) if is_same_direction else 1.0
    finding = _classify_bias(size, p_values, is_same_direction=is_same_direction)
    return Bias(finding, size, towards, away, p_values[0], p_values[1], p_value, gold_share=gold_with / len(by_gold))


def adjust_p_values(biases: Sequence[Bias], other_p_values: Sequence[float] = ()) -> tuple[list[Bias], list[float]]:
    """Apply Holm's correction to all the p-values. A bias that loses significance is inconclusive."""
    adjusted_values = iter(
        adjust_holm([*(bias.p_value for bias in biases if bias.p_value is not None), *other_p_values])
    )
    corrected = []
    for bias in biases:
        p_value = None if bias.p_value is None else float(next(adjusted_values))
        is_no_longer_significant = (
            bias.finding is BiasFinding.FOUND and p_value is not None and p_value >= SIGNIFICANCE_LEVEL
        )
        corrected.append(
            replace(
                bias, adjusted_p=p_value, finding=BiasFinding.INCONCLUSIVE if is_no_longer_significant else bias.finding
            )
        )
    return corrected, list(map(float, adjusted_values))


def compute_fisher_mid_p(successes_a: int, n_a: int, successes_b: int, n_b: int) -> float:
    """Return Fisher's two-sided mid-p for two proportions: twice the smaller tail, minus the observed probability."""
    successes = successes_a + successes_b
    possible = np.arange(max(0, successes - n_b), min(successes, n_a) + 1)
    log_weights = -sum(
        gammaln(cell + 1) for cell in (possible, n_a - possible, successes - possible, n_b - successes + possible)
    )
    probabilities = np.exp(log_weights - np.max(log_weights))
    probabilities /= probabilities.sum()
    tail = min(probabilities[possible <= successes_a].sum(), probabilities[possible >= successes_a].sum())
    return min(1.0, float(2 * tail - probabilities[possible == successes_a].sum()))


def _has_winner(codes: Codes) -> NDArray[np.bool_]:
    return np.isin(codes, (ANSWER_A, ANSWER_B))


def _estimate_excess_rate(expected: NDArray[np.bool_], observed: NDArray[np.bool_]) -> Statistic:
    size = PairedConfusion(expected, expected, observed).estimate_difference(make_flag_rate())
    return replace(size, p_value=None) if isinstance(size, Estimate) else size


def _classify_bias(size: Statistic, p_values: Sequence[float], *, is_same_direction: bool) -> BiasFinding:
    if is_same_direction and max(p_values) < SIGNIFICANCE_LEVEL:
        return BiasFinding.FOUND
    may_exceed_tolerance = size.low is None or size.high is None or max(size.high, -size.low) >= BIAS_TOLERANCE
    return (
        BiasFinding.INCONCLUSIVE
        if may_exceed_tolerance or min(p_values) < SIGNIFICANCE_LEVEL
        else BiasFinding.NOT_FOUND
    )


@dataclass(frozen=True)
class Consistency:
    """A judge's agreement with itself. `met` is True if the lower bound of kappa's interval reaches the target."""

    unanimous: Statistic
    fleiss_kappa: Statistic
    met: bool | None


def measure_consistency(counts: NDArray[np.int64], target: float, *, empty_reason: str) -> Consistency:
    """Measure agreement with the repeats or translations as raters.

    `counts` has a row for each item and a column for each label.
    """
    counts = counts[counts.sum(axis=1) >= 2]
    if not len(counts):
        return Consistency(Undefined(empty_reason), Undefined(empty_reason), None)
    unanimous = estimate_proportion(int((counts.max(axis=1) == counts.sum(axis=1)).sum()), len(counts))
    kappa = LabelCounts.from_matrix(counts).estimate_fleiss_kappa()
    return Consistency(unanimous, kappa, None if kappa.low is None else kappa.low >= target)


def count_votes(rows: NDArray[np.integer], codes: NDArray[np.integer], label_count: int) -> NDArray[np.int64]:
    """Return the count of each label code in each row. Entries with a negative row or code are ignored."""
    is_valid = (rows >= 0) & (codes >= 0)
    cells = rows[is_valid].astype(np.int64) * label_count + codes[is_valid]
    return np.bincount(cells, minlength=(int(rows.max(initial=-1)) + 1) * label_count).reshape(-1, label_count)
