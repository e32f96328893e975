"""Multi-label statistics: a binary problem for each clause, and averages over the clauses.

A state matrix has a row for each clause and a column for each item. A cell is 1 (violated), 0 (not violated) or -1,
which means unknown in the gold and no answer in a run. The cells of one item are correlated, so the averages resample
whole items or groups.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldset.i18n import msg
from goldset.stats.classification import make_recall
from goldset.stats.comparison import PairedConfusion
from goldset.stats.confusion import (
    BINARY_PRIORS,
    DRAW_COUNT,
    MAX_BLOCKS,
    ConfusionMatrix,
    JointCounts,
    compute_interval,
    compute_p_value,
)
from goldset.stats.estimate import NO_ANSWERS, SIGNED_UNIT_RANGE, UNIT_RANGE, Bounds, Estimate, Statistic, Undefined
from goldset.stats.intervals import estimate_proportion
from goldset.stats.means import estimate_true_rate
from goldset.stats.sampling import Bools, Floats, Ints, ResamplingUnits, make_rng

States = NDArray[np.int8]

NO_KNOWN_CELLS = Undefined(msg("No item has a known gold value for any clause."))
NO_VIOLATED_CLAUSES = Undefined(msg("No item violates any clause."))

_TN, _FP, _FN, _TP, _UNKNOWN = range(5)
_OUTCOME_COUNT = 5
_CLAUSES_PER_PATTERN = 22  # 5**22 < 2**53, so a pattern is exact as a float


@dataclass(frozen=True, eq=False)
class ClauseMatrices:
    """The gold's and one run's state matrices. `has_unknown_code` marks the items that fail the exact match anyway."""

    gold: States
    predicted: States
    groups: NDArray[Any] | None = None
    has_unknown_code: Bools | None = None

    @cached_property
    def outcome_codes(self) -> States:
        """Each cell's outcome, from `_TN` to `_UNKNOWN`. A missing prediction is the opposite of the gold."""
        codes = np.empty_like(self.gold)
        for index, (gold, predicted) in enumerate(zip(self.gold, self.predicted, strict=True)):
            is_cited = (predicted > 0) | ((predicted < 0) & (gold == 0))
            codes[index] = np.maximum(2 * gold + is_cited, (gold < 0) * np.int8(_UNKNOWN))
        return codes

    @cached_property
    def is_assessed(self) -> Bools:
        """True for each item that has a known cell."""
        return np.asarray(self.gold.max(axis=0) >= 0)

    @cached_property
    def wrong(self) -> Bools:
        """True for each assessed item that fails the exact match."""
        is_wrong = np.zeros(self.gold.shape[1], bool) if self.has_unknown_code is None else self.has_unknown_code.copy()
        for codes in self.outcome_codes:
            is_wrong |= (codes == _FP) | (codes == _FN)
        return is_wrong & self.is_assessed

    @cached_property
    def has_answers(self) -> bool:
        return bool(self.predicted.max(initial=-1) >= 0)

    def take_groups(self, mask: Bools) -> NDArray[Any] | None:
        """Return the group codes of the items that `mask` selects, or None if there are no groups."""
        return None if self.groups is None else self.groups[mask]

    def build_confusion(self, index: int) -> ConfusionMatrix:
        """Return the confusion matrix of the known cells of the clause `index`."""
        block_counts = self._blocks.counts[0][:, index]
        has_answers = bool(self.predicted[index].max(initial=-1) >= 0)
        if not self._blocks.units.is_grouped:
            return replace(ConfusionMatrix.from_matrix(block_counts.sum(axis=0).reshape(2, 2)), has_answers=has_answers)
        block_counts = block_counts[block_counts.any(axis=1)]
        blocks, gold, predicted = np.indices((len(block_counts), 2, 2)).reshape(3, -1)
        units = ResamplingUnits(blocks, len(block_counts))
        return ConfusionMatrix(JointCounts(gold, (predicted,), block_counts.ravel(), 2, units), has_answers)

    def estimate_averages(self) -> dict[str, Statistic]:
        """Estimate micro F1, macro F1 and the exact match."""
        blocks, estimates = self._blocks, dict[str, Statistic]()
        for name, average in _AVERAGES.items():
            value = average.compute_value(self, blocks.counts[0])
            estimates[name] = (
                value
                if isinstance(value, Undefined)
                else blocks.build_estimate(value, average.draw_values(blocks, 0), UNIT_RANGE, "item dirichlet")
            )
        return estimates | {"clause_exact_match": self._estimate_exact_match()}

    def find_wrong_reasons(self, is_flagged: Bools) -> tuple[Bools, Bools]:
        """Return two masks: the flagged violations whose cited clauses can be checked, and those that are wrong.

        A citation is wrong if it includes no violated clause, unless it includes a clause whose gold is unknown.
        """
        is_cited = self.predicted > 0
        is_correct = (is_cited & (self.gold > 0)).any(axis=0)
        cites_unknown = (is_cited & (self.gold < 0)).any(axis=0)
        is_checkable = is_flagged & (self.gold.max(axis=0) > 0) & (is_correct | ~cites_unknown)
        return is_checkable, is_checkable & ~is_correct

    def count_confusions(self) -> Ints:
        """Return, at [i, j], the number of items on which the run omits the violated clause i and wrongly cites j."""
        omitted, miscited = (self.gold > 0) & (self.predicted == 0), (self.gold == 0) & (self.predicted > 0)
        items = np.flatnonzero(omitted.any(axis=0) & miscited.any(axis=0))
        omitted, miscited = omitted[:, items], miscited[:, items]
        return np.array([miscited[:, is_omitted].sum(axis=1) for is_omitted in omitted], np.int64)

    def _estimate_exact_match(self) -> Statistic:
        if undefined := self.get_undefined():
            return undefined
        if self.groups is None:
            item_count = int(self.is_assessed.sum())
            return estimate_proportion(item_count - int(self.wrong.sum()), item_count)
        return estimate_true_rate(~self.wrong[self.is_assessed], self.take_groups(self.is_assessed))

    def get_undefined(self) -> Undefined | None:
        """Return the reason why no average has a value, or None."""
        if not self.is_assessed.any():
            return NO_KNOWN_CELLS
        return None if self.has_answers else NO_ANSWERS

    @cached_property
    def _blocks(self) -> _BlockCounts:
        return _BlockCounts([self])


def estimate_average_differences(a: ClauseMatrices, b: ClauseMatrices) -> dict[str, Statistic]:
    """Estimate B's micro F1, macro F1 and exact match minus A's, with p-values. Both runs must have the same gold."""
    if undefined := a.get_undefined() or b.get_undefined():
        return dict.fromkeys((*_AVERAGES, "clause_exact_match"), undefined)
    blocks, differences = _BlockCounts([a, b]), dict[str, Statistic]()
    for name, average in _AVERAGES.items():
        a_value, b_value = average.compute_value(a, blocks.counts[0]), average.compute_value(b, blocks.counts[1])
        if isinstance(a_value, Undefined):
            differences[name] = a_value
        elif isinstance(b_value, Undefined):
            differences[name] = b_value
        else:
            draws = list(np.subtract(average.draw_values(blocks, 1), average.draw_values(blocks, 0)))
            estimate = blocks.build_estimate(b_value - a_value, draws, SIGNED_UNIT_RANGE, "paired item dirichlet")
            p_value = None if estimate.low is None else compute_p_value(draws, blocks.group_count)
            differences[name] = replace(estimate, p_value=p_value)
    a_correct, b_correct = ~a.wrong[a.is_assessed], ~b.wrong[a.is_assessed]
    paired = PairedConfusion(np.ones_like(a_correct), a_correct, b_correct, groups=a.take_groups(a.is_assessed))
    return differences | {"clause_exact_match": paired.estimate_difference(make_recall())}


class _BlockCounts:
    """The outcome counts of the assessed items, pooled into at most `MAX_BLOCKS` blocks of whole items or groups.

    `counts` has an array for each run, indexed by block, clause and outcome. Resampling it costs the same at any size.
    """

    def __init__(self, runs: Sequence[ClauseMatrices]) -> None:
        is_assessed = runs[0].is_assessed
        outcome_codes = [run.outcome_codes if is_assessed.all() else run.outcome_codes[:, is_assessed] for run in runs]
        patterns = [pattern for codes in outcome_codes for pattern in _encode_patterns(codes)]
        self.item_count = int(is_assessed.sum())
        self.units = ResamplingUnits.from_columns(*patterns, groups=runs[0].take_groups(is_assessed))
        self.group_count = max(self.units.count, 2) if self.units.is_grouped else None
        blocks, block_count = self.units.assign_blocks(MAX_BLOCKS)
        block_sizes = np.bincount(blocks, minlength=block_count)

        def count_outcomes(clause_codes: States) -> Ints:
            items = np.flatnonzero(clause_codes != _TN)  # most cells are true negatives, so they are the remainder
            cells = blocks[items] * _OUTCOME_COUNT + clause_codes[items]
            counts = np.bincount(cells, minlength=block_count * _OUTCOME_COUNT).reshape(block_count, _OUTCOME_COUNT)
            counts[:, _TN] = block_sizes - counts.sum(axis=1)
            return counts[:, :_UNKNOWN]

        self.counts = [np.stack(list(map(count_outcomes, codes)), axis=1) for codes in outcome_codes]

    @cached_property
    def weights(self) -> Floats:
        """A Gamma(1) weight for each draw and block. All runs share them."""
        return make_rng(1).standard_exponential((DRAW_COUNT, len(self.counts[0])))

    def build_estimate(self, value: float, draws: Sequence[Floats], bounds: Bounds, method: str) -> Estimate:
        method = f"grouped {method}" if self.units.is_grouped else method
        interval = compute_interval(draws, self.group_count)
        return self.units.apply_group_limits(Estimate.from_interval(value, interval, self.item_count, method, bounds))


def _encode_patterns(outcome_codes: States) -> list[Ints]:
    """Return integer columns that identify each item's outcomes, so that the blocks do not depend on the row order."""
    patterns = []
    for start in range(0, len(outcome_codes), _CLAUSES_PER_PATTERN):
        pattern = np.zeros(outcome_codes.shape[1], np.int64)
        for codes in outcome_codes[start : start + _CLAUSES_PER_PATTERN]:
            pattern *= _OUTCOME_COUNT
            pattern += codes
        patterns.append(pattern)
    return patterns


@dataclass(frozen=True)
class _F1Average:
    """The mean of several F1 terms: one for each violated clause (macro), or one for the pooled counts (micro).

    Attributes:
        select_terms: Maps counts by block, clause and outcome to counts by block, term and outcome.
        list_priors: Maps the term count to each prior's mass on a term's true positives, and on its errors.
    """

    select_terms: Callable[[Ints], Ints]
    list_priors: Callable[[int], Sequence[tuple[float, float]]]

    def compute_value(self, run: ClauseMatrices, block_counts: Ints) -> float | Undefined:
        if undefined := run.get_undefined():
            return undefined
        true_positives, errors = (counts.sum(axis=0) for counts in self._count_terms(block_counts))
        return (
            float(_compute_mean_f1(true_positives, errors)) if (true_positives + errors).any() else NO_VIOLATED_CLAUSES
        )

    def draw_values(self, blocks: _BlockCounts, run_index: int) -> list[Floats]:
        """Return the value of each draw, for each prior. Each run's priors are independent of the other's."""
        true_positives, errors = (blocks.weights @ counts for counts in self._count_terms(blocks.counts[run_index]))
        rng = make_rng(2 + run_index)
        return [
            _compute_mean_f1(
                true_positives + rng.standard_gamma(true_positive_mass, true_positives.shape),
                errors + rng.standard_gamma(error_mass, true_positives.shape),
            )
            for true_positive_mass, error_mass in self.list_priors(true_positives.shape[1])
        ]

    def _count_terms(self, block_counts: Ints) -> tuple[Floats, Floats]:
        """Return the true positives and the errors, by block and term."""
        counts = self.select_terms(block_counts).astype(np.float64)
        return counts[..., _TP], counts[..., _FP] + counts[..., _FN]


def _compute_mean_f1(true_positives: Floats, errors: Floats) -> Any:
    return np.mean(2 * true_positives / (2 * true_positives + errors), axis=-1)


_AVERAGES = {
    "clause_micro_f1": _F1Average(
        lambda counts: counts.sum(axis=1, keepdims=True), lambda _: [(mass, 2 * mass) for mass in BINARY_PRIORS]
    ),
    # As for several classes, the second prior offsets the downward bias that rare clauses give the mean.
    "clause_macro_f1": _F1Average(
        lambda counts: counts[:, counts[..., _FN:].any(axis=(0, 2))],
        lambda term_count: [(0.5 / term_count, 1 / term_count), (1.0, 0.5 / term_count)],
    ),
}
