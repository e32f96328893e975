"""Inter-annotator agreement: coefficients for any number of annotators with missing votes, and for each pair."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.sparse import csr_array

from goldset.domain import limits
from goldset.i18n import msg
from goldset.stats import confusion
from goldset.stats.classification import KAPPA, ONE_LABEL, sum_last_axis
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import SIGNED_UNIT_RANGE, UNIT_RANGE, Bounds, Estimate, Statistic, Undefined
from goldset.stats.intervals import compute_wilson_interval, estimate_proportion
from goldset.stats.means import IDENTITY, JACKKNIFE_BLOCKS, estimate_jackknife
from goldset.stats.sampling import Floats, Ints, make_rng, mix_bits


@dataclass(frozen=True)
class VotePatterns:
    """The distinct patterns of (annotator, label) votes among the items that have two or more votes.

    `pattern`, `annotator` and `label` have an entry for each vote, and a pattern's votes are contiguous. `weights`
    counts the items that have each pattern.
    """

    pattern: Ints
    annotator: Ints
    label: Ints
    weights: Ints

    @classmethod
    def from_votes(cls, item: ArrayLike, annotator: ArrayLike, label: ArrayLike) -> Self:
        """Build the patterns from parallel arrays of zero-based codes, in any order.

        An annotator must not have two votes on one item.
        """
        items, annotators, labels = (np.asarray(codes, dtype=np.int64) for codes in (item, annotator, label))
        if (items[1:] < items[:-1]).any():
            order = np.argsort(items)
            items, annotators, labels = items[order], annotators[order], labels[order]
        vote_indices, pattern, weights = deduplicate_multisets(items, annotators << 32 | labels, np.ones(1, np.int64))
        return cls(pattern, annotators[vote_indices], labels[vote_indices], weights)

    @property
    def item_count(self) -> int:
        return int(self.weights.sum())

    @cached_property
    def vote_weights(self) -> Ints:
        return self.weights[self.pattern]

    @property
    def disagreement_count(self) -> int:
        """The number of items whose votes are not unanimous."""
        is_different = (self.label[1:] != self.label[:-1]) & (self.pattern[1:] == self.pattern[:-1])
        return int(self.weights[np.bincount(self.pattern[1:][is_different], minlength=len(self.weights)) > 0].sum())

    def count_votes_by(self, codes: Ints, code_count: int) -> Ints:
        """Count the votes that have each value of `codes`, which is `label` or `annotator`."""
        return np.bincount(codes, self.vote_weights, code_count).astype(np.int64)


def deduplicate_multisets(owners: Ints, values: NDArray[Any], weights: Ints) -> tuple[Ints, Ints, Ints]:
    """Deduplicate owners by their multiset of two or more `values`, in an order set by the values alone.

    Each owner's entries must be contiguous. Returns the indices of the retained entries, the multiset index of each,
    and each multiset's total weight.
    """
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    sizes = np.diff(starts, append=len(owners))
    has_multiple = sizes > 1
    hashes = np.add.reduceat(mix_bits(values.astype(np.uint64)), starts)[has_multiple]
    distinct_hashes, multiset_indices = np.unique(hashes, return_inverse=True)
    totals = np.bincount(
        multiset_indices, np.broadcast_to(weights, len(starts))[has_multiple], len(distinct_hashes)
    ).astype(np.int64)
    representatives = np.empty(len(distinct_hashes), dtype=np.int64)
    representatives[multiset_indices] = np.flatnonzero(has_multiple)
    starts, sizes = starts[representatives], sizes[representatives]
    entry_multisets = np.repeat(np.arange(len(distinct_hashes)), sizes)
    return (
        np.arange(len(entry_multisets)) + (starts - np.cumsum(sizes) + sizes)[entry_multisets],
        entry_multisets,
        totals,
    )


NO_PAIRS = Undefined(msg("No item has two votes."))
ONE_LABEL_USED = Undefined(msg("Every vote is for the same label."))


class LabelCounts:
    """The distinct rows of vote counts by label, weighted by item count. Annotator identity is ignored."""

    def __init__(self, pattern: Ints, label: Ints, weights: Ints, label_count: int) -> None:
        """Count the votes. `pattern` and `label` have an entry for each vote, and `weights` one for each pattern."""
        self.weights, self.label_count, self.n = weights, label_count, int(weights.sum())
        label_count = max(label_count, 2)  # an interval must allow for a disagreement, even if only one label is known
        self._can_resample = len(weights) <= confusion.MAX_RESAMPLED_CELLS and label_count <= limits.LABELS
        shape = len(weights), label_count
        if self._can_resample:
            self._votes: Any = (
                np.bincount(pattern * label_count + label, minlength=shape[0] * label_count).reshape(shape) * 1.0
            )
        else:
            self._votes = csr_array((np.ones(len(label)), (pattern, label)), shape)
        self._pairs = self._votes * self._votes - self._votes
        self._rater_counts = self._votes.sum(axis=1)
        self._agreement_rates = self._pairs.sum(axis=1) / (self._rater_counts * (self._rater_counts - 1))

    @classmethod
    def from_patterns(cls, patterns: VotePatterns, label_count: int, recode: ArrayLike | None = None) -> Self:
        """Build the counts from vote patterns.

        `label_count` includes unused labels. `recode` maps each label to a new code, and can merge labels.
        """
        labels = patterns.label if recode is None else np.asarray(recode, dtype=np.int64)[patterns.label]
        vote_indices, pattern, weights = deduplicate_multisets(patterns.pattern, labels, patterns.weights)
        return cls(pattern, labels[vote_indices], weights, label_count)

    @classmethod
    def from_matrix(cls, counts: ArrayLike) -> Self:
        """Build the counts from a matrix with a row for each item and a column for each label."""
        table = np.asarray(counts, dtype=np.int64)
        nonzero_cells = np.nonzero(table)
        item, label = (np.repeat(axis, table[nonzero_cells]) for axis in nonzero_cells)
        return cls.from_patterns(VotePatterns.from_votes(item, np.zeros_like(item), label), table.shape[1])

    def estimate_observed_agreement(self) -> Statistic:
        """Estimate the probability that two votes on an item are equal."""
        return self._estimate_formula(lambda s: s.agreed / s.items, UNIT_RANGE) if self.n else NO_PAIRS

    def estimate_fleiss_kappa(self) -> Statistic:
        return self._undefined or self._estimate_formula(
            lambda s: s.correct_for_chance(sum_last_axis(s.shares**2) / s.items**2)
        )

    def estimate_gwet_ac1(self) -> Statistic:
        """Estimate Gwet's AC1, which stays high when one label is rare, even if agreement on that label is poor."""
        if self.n == 0 or self.label_count < 2:
            return ONE_LABEL_USED if self.n else NO_PAIRS
        return self._estimate_formula(
            lambda s: s.correct_for_chance((1 - sum_last_axis(s.shares**2) / s.items**2) / (self.label_count - 1))
        )

    def estimate_krippendorff_alpha(self, level: str = "nominal", values: Sequence[float] | None = None) -> Statistic:
        """Estimate Krippendorff's alpha.

        At the `ordinal` level the label codes give the order. At the `interval` level the labels have `values`, which
        default to their codes.
        """
        if self._undefined:
            return self._undefined
        if level == "nominal":
            return self._estimate_formula(_compute_nominal_alpha)
        if level == "ordinal":
            return self._estimate_formula(lambda s: s.compute_metric_alpha(np.cumsum(s.totals, axis=1) - s.totals / 2))
        points = (
            np.arange(self.label_count, dtype=np.float64) if values is None else np.asarray(values, dtype=np.float64)
        )
        if np.ptp(points[self._observed_sums.totals[0] > 0]) == 0:
            return ONE_LABEL_USED
        return self._estimate_formula(lambda s: s.compute_metric_alpha((points[None] - points.min()) / np.ptp(points)))

    def estimate_specific_agreement(self, label: int) -> Statistic:
        """Estimate the probability that a second annotator gives `label`, given that the first does."""
        if self.n == 0 or self._observed_sums.totals[0, label] == 0:
            return Undefined(msg("Nobody gave this label.")) if self.n else NO_PAIRS
        return self._estimate_formula(lambda s: s.pairs[:, label] / s.candidate_pairs[:, label], UNIT_RANGE)

    @property
    def _undefined(self) -> Undefined | None:
        if self.n == 0:
            return NO_PAIRS
        return ONE_LABEL_USED if np.count_nonzero(self._observed_sums.totals) < 2 else None

    def _estimate_formula(
        self, formula: Callable[[_AgreementSums], Any], bounds: Bounds = SIGNED_UNIT_RANGE
    ) -> Estimate:
        value = float(formula(self._observed_sums)[0])
        if self._can_resample:
            return Estimate.from_interval(
                value, confusion.compute_interval(map(formula, self._resampled_sums)), self.n, "dirichlet", bounds
            )
        with np.errstate(all="ignore"):
            replicates = [formula(sums)[0] for sums in self._jackknife_sums]
        return estimate_jackknife(value, replicates, self.n, replace(IDENTITY, bounds=bounds))

    @cached_property
    def _observed_sums(self) -> _AgreementSums:
        return self._compute_sums(self.weights[None].astype(np.float64))

    @cached_property
    def _resampled_sums(self) -> list[_AgreementSums]:
        resampled = self._compute_sums(confusion.resample_counts(self.weights))
        return [resampled.add_prior(prior) for prior in confusion.get_priors(self._votes.shape[1])]

    @cached_property
    def _jackknife_sums(self) -> list[_AgreementSums]:
        return [self._compute_sums(self.weights[None] - block * 1.0) for block in self._iter_jackknife_blocks()]

    def _iter_jackknife_blocks(self) -> Iterator[Ints]:
        shuffled = make_rng().permutation(np.repeat(np.arange(len(self.weights)), self.weights))
        for block in np.array_split(shuffled, min(JACKKNIFE_BLOCKS, self.n)):
            yield np.bincount(block, minlength=len(self.weights))

    def _compute_sums(self, weights: Floats) -> _AgreementSums:
        votes, raters = self._votes, self._rater_counts

        def sum_squared_distances(points: Floats) -> Any:
            first_moments, second_moments = (votes @ points.T).T, (votes @ (points**2).T).T
            return sum_last_axis(weights * (2 * (raters * second_moments - first_moments**2) / (raters - 1)))

        return _AgreementSums(
            items=sum_last_axis(weights),
            agreed=sum_last_axis(weights * self._agreement_rates),
            mismatches=sum_last_axis(weights * (raters * (1 - self._agreement_rates))),
            shares=(weights / raters) @ votes,
            totals=weights @ votes,
            pairs=weights @ self._pairs,
            candidate_pairs=(weights * (raters - 1)) @ votes,
            sum_squared_distances=sum_squared_distances,
        )


@dataclass(frozen=True)
class _AgreementSums:
    """Sums over weighted items, with a row for each weighting. Fields from `shares` on have a column for each label."""

    items: Floats
    agreed: Floats  # each item's proportion of agreeing pairs
    mismatches: Floats  # Krippendorff's coincidences of unequal labels
    shares: Floats  # each item's proportion of votes for the label
    totals: Floats  # votes for the label
    pairs: Floats  # ordered pairs in which both votes are for the label
    candidate_pairs: Floats  # ordered pairs in which the first vote is for the label
    sum_squared_distances: Callable[[Floats], Any]  # the coincidences' squared distances, given each label's point

    def correct_for_chance(self, chance: Any) -> Any:
        """Return the observed agreement corrected for the `chance` agreement."""
        return (self.agreed / self.items - chance) / (1 - chance)

    def compute_metric_alpha(self, points: Floats) -> Any:
        """Return Krippendorff's alpha, with the squared difference between the labels' `points` as the distance."""
        votes = sum_last_axis(self.totals)
        sum_of_squares = sum_last_axis(
            self.totals * (points - (sum_last_axis(self.totals * points) / votes)[:, None]) ** 2
        )
        return 1 - (votes - 1) * self.sum_squared_distances(points) / (2 * votes * sum_of_squares)

    def add_prior(self, prior: confusion.Prior) -> _AgreementSums:
        """Return these sums plus the prior's pseudo-items, which have two votes each."""
        label_count = self.totals.shape[1]
        diagonal, first, second, _ = np.split(prior.sums, [label_count, 2 * label_count, 3 * label_count], axis=1)
        items, agreed, votes = sum_last_axis(first), sum_last_axis(diagonal), first + second

        def sum_squared_distances(points: Floats) -> Any:
            distances = np.take_along_axis(points, prior.rows, 1) - np.take_along_axis(points, prior.columns, 1)
            return self.sum_squared_distances(points) + 2 * sum_last_axis(prior.weights * distances**2)

        return _AgreementSums(
            items=self.items + items,
            agreed=self.agreed + agreed,
            mismatches=self.mismatches + 2 * (items - agreed),
            shares=self.shares + votes / 2,
            totals=self.totals + votes,
            pairs=self.pairs + 2 * diagonal,
            candidate_pairs=self.candidate_pairs + votes,
            sum_squared_distances=sum_squared_distances,
        )


def _compute_nominal_alpha(sums: _AgreementSums) -> Any:
    votes = sum_last_axis(sums.totals)
    return 1 - (votes - 1) * sums.mismatches / (votes**2 - sum_last_axis(sums.totals**2))


MAX_PAIRED_ANNOTATORS = 100
# Resampling a matrix takes about a millisecond per label, and 50 annotators make 1,225 pairs.
MAX_RESAMPLED_LABELS = 200


@dataclass(frozen=True)
class PairAgreement:
    """Agreement between two annotators on the items that both labelled."""

    first: int
    second: int
    item_count: int
    observed: Statistic
    kappa: Statistic


def compute_pairwise_agreement(patterns: VotePatterns, label_count: int) -> list[PairAgreement]:
    """Return the agreement of each pair that shares an item, among the `MAX_PAIRED_ANNOTATORS` with the most votes."""
    counts = patterns.count_votes_by(patterns.annotator, 0)
    annotators = np.sort(np.argsort(-counts, kind="stable")[:MAX_PAIRED_ANNOTATORS])
    shape = len(annotators), len(annotators), label_count
    label_counts, agreed_counts = np.zeros(shape), np.zeros(shape[:2])
    for a, b, label_a, label_b, weights in _iter_vote_pairs(patterns, annotators):
        for cells in ((a, b, label_a), (b, a, label_b)):
            label_counts += np.bincount(np.ravel_multi_index(cells, shape), weights, label_counts.size).reshape(shape)
        agreed_counts += np.bincount(
            a * len(annotators) + b, weights * (label_a == label_b), agreed_counts.size
        ).reshape(shape[:2])
    shared_counts, chance = label_counts.sum(axis=2), np.einsum("abk,bak->ab", label_counts, label_counts)
    pair_indices = np.argwhere(np.triu(shared_counts)).tolist()
    pairs = []
    for i, j in pair_indices:
        first, second, n, agreed_count = (
            int(annotators[i]),
            int(annotators[j]),
            int(shared_counts[i, j]),
            int(agreed_counts[i, j] + agreed_counts[j, i]),
        )
        if len(pair_indices) * label_count <= MAX_RESAMPLED_LABELS:
            kappa = build_pair_matrix(patterns, first, second, label_count).estimate_metric(KAPPA)
        else:
            kappa = estimate_rescaled_kappa(agreed_count, n, chance[i, j] / n**2)
        pairs.append(PairAgreement(first, second, n, estimate_proportion(agreed_count, n), kappa))
    return pairs


def build_pair_matrix(patterns: VotePatterns, first: int, second: int, label_count: int) -> ConfusionMatrix:
    """Return the confusion matrix of annotator `first` against annotator `second`."""
    labels = np.full((2, len(patterns.weights)), -1)
    for row, annotator in enumerate((first, second)):
        is_by_annotator = patterns.annotator == annotator
        labels[row, patterns.pattern[is_by_annotator]] = patterns.label[is_by_annotator]
    is_shared = (labels >= 0).all(axis=0)
    cells = np.bincount(
        labels[0, is_shared] * label_count + labels[1, is_shared],
        patterns.weights[is_shared],
        label_count * label_count,
    )
    return ConfusionMatrix.from_matrix(cells.reshape(label_count, label_count))


def estimate_rescaled_kappa(agreed_count: int, n: int, chance: float) -> Statistic:
    """Estimate Cohen's kappa by rescaling the Wilson interval of the observed agreement, treating `chance` as known."""
    if chance >= 1:
        return Undefined(ONE_LABEL)
    value, low, high = (
        (observed - chance) / (1 - chance) for observed in (agreed_count / n, *compute_wilson_interval(agreed_count, n))
    )
    return Estimate.from_interval(value, (low, high), n, "rescaled wilson", SIGNED_UNIT_RANGE)


def _iter_vote_pairs(patterns: VotePatterns, annotators: Ints) -> Iterator[tuple[Ints, Ints, Ints, Ints, Ints]]:
    """Yield each pair of votes in a pattern once, as arrays: two `annotators` indices, two labels and a weight."""
    is_included = np.isin(patterns.annotator, annotators)
    pattern, label, weights = (
        patterns.pattern[is_included],
        patterns.label[is_included],
        patterns.vote_weights[is_included],
    )
    indices = np.searchsorted(annotators, patterns.annotator[is_included])
    for offset in range(1, len(annotators)):
        left = np.flatnonzero(pattern[offset:] == pattern[:-offset])
        if len(left) == 0:
            return
        yield indices[left], indices[left + offset], label[left], label[left + offset], weights[left]
