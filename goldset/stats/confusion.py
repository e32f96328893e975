"""Confusion matrices, with intervals from Dirichlet resampling of their cells.

Each interval is computed under two priors, and the wider bound is used on each side.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from goldset.i18n import msg
from goldset.stats.classification import ConfusionMarginals, Metric, sum_marginals
from goldset.stats.estimate import NO_ANSWERS, NO_ITEMS, Bounds, Estimate, Statistic, Undefined
from goldset.stats.intervals import (
    NORMAL,
    TAIL_PROBABILITY,
    compute_envelope,
    compute_t_p_value,
    compute_t_quantile,
    compute_wilson_interval,
)
from goldset.stats.sampling import Floats, Ints, ResamplingUnits, make_rng

DRAW_COUNT = 4_000
MAX_RESAMPLED_CELLS = 2_000
BINARY_PRIORS = (0.5, 0.25)
STICK_COUNT = 30
MAX_CACHED_LABELS = 20


@dataclass(frozen=True)
class Prior:
    """Pseudo-counts in the cells of a square matrix. Each array has a row for each draw."""

    rows: Ints
    columns: Ints
    weights: Floats
    label_count: int

    @cached_property
    def sums(self) -> Floats:
        """The marginal sums of each draw."""
        return sum_marginals(
            np.arange(DRAW_COUNT)[:, None], DRAW_COUNT, self.rows, self.columns, self.weights, self.label_count
        )


def resample_counts(counts: Floats | Ints, stream: int = 1) -> Floats:
    """Return a row of Gamma(count) weights for each draw."""
    return make_rng(stream).standard_gamma(counts, (DRAW_COUNT, len(counts)))


def get_priors(label_count: int, stream: int = 2) -> list[Prior]:
    """Return the two priors. Small ones are cached, since they are deterministic and slower to draw than the counts."""
    return (_get_cached_priors if label_count <= MAX_CACHED_LABELS else _draw_priors)(label_count, stream)


def _draw_priors(label_count: int, stream: int) -> list[Prior]:
    """Draw both priors. The second offsets the downward bias that small classes give macro F1."""
    masses = [(mass, 2 * mass) for mass in BINARY_PRIORS] if label_count == 2 else [(1 / label_count, 1.0), (1.0, 0.5)]
    return [_draw_prior(label_count, on_diagonal, off_diagonal, stream) for on_diagonal, off_diagonal in masses]


_get_cached_priors = lru_cache(maxsize=4)(_draw_priors)


def compute_interval(draws: Iterable[Floats], group_count: int | None = None) -> Bounds:
    """Return the envelope of each prior's central 95% interval, widened for `group_count` groups."""
    tail = TAIL_PROBABILITY if group_count is None else compute_group_tail(group_count)
    positions = np.array([tail, 1 - tail]) * (DRAW_COUNT - 1)
    quantiles = (np.interp(positions, np.arange(DRAW_COUNT), np.sort(values)) for values in draws)
    return compute_envelope(*((float(low), float(high)) for low, high in quantiles))


def compute_p_value(differences: Iterable[Floats], group_count: int | None = None) -> float:
    """Return the smallest level at which `compute_interval` would exclude zero, at the resolution of the draws."""
    tail_counts = [((values <= 0).sum(), (values >= 0).sum()) for values in differences]
    tail = min(0.5, (int(np.max(tail_counts, axis=0).min()) + 1) / (DRAW_COUNT + 1))
    if group_count is None:
        return 2 * tail
    return compute_t_p_value(NORMAL.inv_cdf(tail) / math.sqrt(group_count / (group_count - 1)), group_count - 1)


def compute_group_tail(group_count: int) -> float:
    """Return the tail probability that widens a normal interval to a Student's t interval for `group_count` groups."""
    return NORMAL.cdf(-compute_t_quantile(group_count - 1) * math.sqrt(group_count / (group_count - 1)))


def _draw_prior(label_count: int, on_diagonal: float, off_diagonal: float, stream: int) -> Prior:
    """Draw a prior with the mass `on_diagonal` in each diagonal cell, and `off_diagonal` divided among the others."""
    rng = make_rng(stream)
    off_diagonal_count = label_count * (label_count - 1)
    if off_diagonal_count <= STICK_COUNT:
        cells = np.tile(np.arange(off_diagonal_count), (DRAW_COUNT, 1))
        weights = rng.standard_gamma(off_diagonal / max(off_diagonal_count, 1), (DRAW_COUNT, off_diagonal_count))
    else:
        # Stick-breaking (Sethuraman 1994) gives the same distribution without a draw for each of up to 40,000 cells.
        cells = rng.integers(off_diagonal_count, size=(DRAW_COUNT, STICK_COUNT))
        breaks = rng.beta(1, off_diagonal, (DRAW_COUNT, STICK_COUNT))
        remainders = np.cumprod(
            np.hstack([rng.standard_gamma(off_diagonal, (DRAW_COUNT, 1)), 1 - breaks[:, :-1]]), axis=1
        )
        weights = remainders * breaks
    diagonal = np.tile(np.arange(label_count), (DRAW_COUNT, 1))
    rows = cells % label_count
    return Prior(
        rows=np.hstack([diagonal, rows]),
        columns=np.hstack([diagonal, (rows + 1 + cells // label_count) % label_count]),
        weights=np.hstack([rng.standard_gamma(on_diagonal, (DRAW_COUNT, label_count)), weights]),
        label_count=label_count,
    )


MAX_BLOCKS = 1_000


@dataclass(frozen=True)
class JointCounts:
    """Item counts by gold label and by the prediction of each of one or more runs.

    There is a row for each distinct cell or, if there are `groups`, for each item or each cell of a group. A prediction
    of `label_count` means no answer.
    """

    gold: Ints
    predictions: tuple[Ints, ...]
    counts: Ints
    label_count: int
    groups: ResamplingUnits | None = None

    @classmethod
    def from_labels(cls, gold: ArrayLike, runs: list[ArrayLike], label_count: int, groups: ArrayLike | None) -> Self:
        gold_codes = np.asarray(gold, dtype=np.int64)
        predictions = [
            _encode_missing_as_wrong(gold_codes, np.asarray(run, dtype=np.int64), label_count) for run in runs
        ]
        if units := ResamplingUnits.from_groups(gold_codes, *predictions, groups=groups):
            return cls(gold_codes, tuple(predictions), np.ones(len(gold_codes), dtype=np.int64), label_count, units)
        shape = (label_count, *[label_count + 1] * len(predictions))
        cell_counts = np.bincount(np.ravel_multi_index((gold_codes, *predictions), shape))
        nonzero_cells = np.flatnonzero(cell_counts)
        labels, *cell_predictions = np.unravel_index(nonzero_cells, shape)
        return cls(labels, tuple(cell_predictions), cell_counts[nonzero_cells], label_count)

    @property
    def group_count(self) -> int | None:
        """The group count for widening an interval: at least 2, since one group gets no interval but must not raise."""
        return None if self.groups is None else max(self.groups.count, 2)

    def sum_marginals(self, run: int) -> Floats:
        """Return the marginal sums of the observed counts of the run with index `run`."""
        sums: Floats = sum_marginals(
            np.zeros(1, np.int64), 1, self.gold, self.predictions[run], self.counts, self.label_count
        )[0]
        return sums

    def resample_marginals(self) -> list[Floats]:
        """Return each run's marginal sums in every draw, without a prior. All runs share the same draws."""
        if self.groups is not None:
            return self._resample_blocks(self.groups, self.gold, list(self.predictions), self.counts)
        if len(self.counts) > MAX_RESAMPLED_CELLS:
            gold, *predictions = (np.repeat(column, self.counts) for column in (self.gold, *self.predictions))
            units = ResamplingUnits.from_columns(gold, *predictions)
            return self._resample_blocks(units, gold, predictions, np.ones(1, np.int64))
        weights, cell_count = resample_counts(self.counts), len(self.counts)
        return [
            weights
            @ sum_marginals(np.arange(cell_count), cell_count, self.gold, run_predictions, np.ones(1), self.label_count)
            for run_predictions in self.predictions
        ]

    def _resample_blocks(
        self, units: ResamplingUnits, gold: Ints, predictions: list[Ints], counts: Ints
    ) -> list[Floats]:
        blocks, block_count = units.assign_blocks(MAX_BLOCKS)
        weights = make_rng(1).standard_exponential((DRAW_COUNT, block_count))
        return [
            weights @ sum_marginals(blocks, block_count, gold, run_predictions, counts, self.label_count)
            for run_predictions in predictions
        ]


def _encode_missing_as_wrong(gold: Ints, predictions: Ints, label_count: int) -> Ints:
    return np.where(predictions >= 0, predictions, 1 - gold if label_count == 2 else label_count)


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """A confusion matrix whose rows are gold labels and columns predictions. With two labels, 1 is positive."""

    cells: JointCounts = field(repr=False)
    has_answers: bool = True

    @classmethod
    def from_labels(
        cls, gold: ArrayLike, predicted: ArrayLike, label_count: int = 2, groups: ArrayLike | None = None
    ) -> Self:
        """Build the matrix from zero-based label codes. A prediction of -1 means no answer, and counts as wrong."""
        return cls(
            JointCounts.from_labels(gold, [predicted], label_count, groups), bool((np.asarray(predicted) >= 0).any())
        )

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Self:
        """Build the matrix from counts. With three or more labels, an extra last column counts missing answers."""
        counts = np.asarray(matrix, dtype=np.int64)
        gold, predicted = np.nonzero(counts)
        label_count = len(counts)
        return cls(
            JointCounts(gold, (predicted,), counts[gold, predicted], label_count), bool(counts[:, :label_count].any())
        )

    @cached_property
    def matrix(self) -> Ints:
        cells, label_count = self.cells, self.cells.label_count
        flat = np.bincount(
            cells.gold * (label_count + 1) + cells.predictions[0], cells.counts, label_count * (label_count + 1)
        )
        matrix = flat.astype(np.int64).reshape(label_count, label_count + 1)
        return matrix if matrix[:, label_count].any() else matrix[:, :label_count]

    @property
    def n(self) -> int:
        return int(self.matrix.sum())

    @property
    def counts(self) -> dict[str, int]:
        (tn, fp), (fn, tp) = self.matrix.tolist()
        return {"tp": tp, "fn": fn, "fp": fp, "tn": tn}

    @property
    def majority_baseline(self) -> Statistic:
        """The accuracy of always predicting the most frequent gold label."""
        if self.n == 0:
            return NO_ITEMS
        reason = msg("It is a fact about this set, so it has no interval.")
        return Estimate.from_value(self.matrix.sum(axis=1).max() / self.n, self.n, reason)

    def compute_value(self, metric: Metric) -> float | Undefined:
        """Return the value of `metric` without the cost of its interval."""
        return evaluate_metric(metric, self._marginals, self.has_answers)

    def estimate_metric(self, metric: Metric) -> Statistic:
        """Estimate `metric`, with a Wilson interval for an ungrouped proportion, and by resampling otherwise."""
        value = self.compute_value(metric)
        if isinstance(value, Undefined):
            return value
        groups = self.cells.groups
        successes, n = metric.get_fraction(self._marginals) if metric.get_fraction else (None, self.n)
        if successes is not None and groups is None:
            low, high = (bound * metric.bounds[1] for bound in compute_wilson_interval(successes, n))
            return Estimate.from_interval(value, (low, high), n, "wilson", metric.bounds)
        interval = compute_interval(map(metric.formula, self._draws), self.cells.group_count)
        if groups is None:
            return Estimate.from_interval(value, interval, n, "dirichlet", metric.bounds)
        return groups.apply_group_limits(Estimate.from_interval(value, interval, n, "grouped dirichlet", metric.bounds))

    def estimate_metrics(self, metrics: Mapping[str, Metric]) -> dict[str, Statistic]:
        return {name: self.estimate_metric(metric) for name, metric in metrics.items()}

    @cached_property
    def _marginals(self) -> ConfusionMarginals:
        return build_observed_marginals(self.cells.sum_marginals(0), self.cells.label_count)

    @cached_property
    def _draws(self) -> list[ConfusionMarginals]:
        (resampled,), label_count = self.cells.resample_marginals(), self.cells.label_count
        priors = get_priors(label_count)
        return [ConfusionMarginals.from_sums(resampled + prior.sums, self._marginals.is_present) for prior in priors]


def build_observed_marginals(sums: Floats, label_count: int) -> ConfusionMarginals:
    return ConfusionMarginals.from_sums(sums, sums[label_count : 2 * label_count] > 0)


def evaluate_metric(metric: Metric, marginals: ConfusionMarginals, has_answers: bool) -> float | Undefined:
    """Return the value of `metric` on the observed `marginals`, or the reason why it is undefined."""
    if marginals.n == 0:
        return NO_ITEMS
    if not has_answers:
        return NO_ANSWERS
    reason = metric.get_undefined_reason(marginals)
    return Undefined(reason) if reason else float(metric.formula(marginals))
