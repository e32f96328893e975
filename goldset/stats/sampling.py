"""Deterministic resampling units, stratified sampling and holdout splits.

Results depend on the items' values or ids, never on the order of the rows or the names of the groups.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from goldset.i18n import msg
from goldset.stats.estimate import Estimate

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

SEED = 20_240_229
MIN_GROUPS = 5
MIN_RELIABLE_GROUPS = 50


def make_rng(stream: int = 0) -> np.random.Generator:
    """Return a generator with a fixed seed. Draws that must be independent use different values of `stream`."""
    return np.random.default_rng([SEED, stream])


@dataclass(frozen=True)
class ResamplingUnits:
    """The unit in which each item is resampled: its group, or the item itself. `codes` are in shuffled order."""

    codes: Ints
    count: int

    @classmethod
    def from_columns(cls, *columns: NDArray[Any], groups: ArrayLike | None = None) -> Self:
        """Build the units from the items' values in `columns`. An item whose group is negative is its own unit."""
        hashes = _hash_rows(columns)
        unit_indices = np.arange(len(hashes))
        if groups is not None:
            group_codes = np.asarray(groups, dtype=np.int64)
            distinct_groups, unit_indices = np.unique(
                np.where(group_codes < 0, -1 - unit_indices, group_codes), return_inverse=True
            )
            hashes, item_hashes = np.zeros(len(distinct_groups), dtype=np.uint64), hashes
            np.add.at(hashes, unit_indices, item_hashes)
        shuffled_codes = np.empty(len(hashes), dtype=np.int64)
        shuffled_codes[np.argsort(hashes)] = make_rng().permutation(len(hashes))
        return cls(shuffled_codes[unit_indices], len(hashes))

    @classmethod
    def from_groups(cls, *columns: NDArray[Any], groups: ArrayLike | None) -> Self | None:
        """Return the units, or None if no two items share a group."""
        if groups is None:
            return None
        units = cls.from_columns(*columns, groups=groups)
        return units if units.is_grouped else None

    @property
    def is_grouped(self) -> bool:
        return self.count < len(self.codes)

    def assign_blocks(self, max_blocks: int) -> tuple[Ints, int]:
        """Distribute the units among at most `max_blocks` blocks. Return each item's block, and the block count."""
        return self.codes % max_blocks, min(max_blocks, self.count)

    def apply_group_limits(self, estimate: Estimate) -> Estimate:
        """Remove the interval below `MIN_GROUPS` groups, or add a warning below `MIN_RELIABLE_GROUPS`."""
        if not self.is_grouped or self.count >= MIN_RELIABLE_GROUPS:
            return estimate
        if self.count < MIN_GROUPS:
            reason = msg("An interval needs at least {n} groups.", n=MIN_GROUPS)
            return Estimate.from_value(estimate.value, estimate.n, reason)
        warning = msg("With only {n} groups, the interval may be too narrow.", n=self.count)
        return estimate if estimate.low is None else replace(estimate, warning=warning)


def sort_by_content(*columns: Floats, groups: ArrayLike | None = None) -> tuple[list[Floats], ResamplingUnits]:
    """Sort the items by a hash of their values, so that the rounding of a sum does not depend on the row order."""
    order = np.argsort(_hash_rows(columns))
    ordered = [column[order] for column in columns]
    return ordered, ResamplingUnits.from_columns(*ordered, groups=None if groups is None else np.asarray(groups)[order])


def mix_bits(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the SplitMix64 mixing function."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def _hash_rows(columns: tuple[NDArray[Any], ...]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        hashes = mix_bits(hashes ^ column.astype(np.float64).view(np.uint64))
    return hashes


PUBLIC, UNASSIGNED, HOLDOUT = range(3)


def hash_ids(ids: Iterable[str], seed: str) -> NDArray[np.uint64]:
    """Return a pseudorandom key for each id, which does not change when other items are added or removed."""
    digests = b"".join([blake2b(f"{seed}\n{item_id}".encode(), digest_size=8).digest() for item_id in ids])
    return np.frombuffer(digests, ">u8").astype(np.uint64)


def draw_stratified_sample(
    keys: NDArray[np.uint64], strata: NDArray[Any], quotas: Mapping[int, int]
) -> NDArray[np.bool_]:
    """Return a mask of the items with the lowest `keys` in each stratum, up to the stratum's quota."""
    is_drawn = np.zeros(len(keys), dtype=bool)
    for stratum, quota in quotas.items():
        rows = np.flatnonzero(strata == stratum)
        is_drawn[rows[np.argsort(keys[rows])[:quota]]] = True
    return is_drawn


def split_holdout(
    keys: NDArray[np.uint64],
    strata: NDArray[Any],
    components: NDArray[Any],
    splits: NDArray[Any],
    is_drawn: NDArray[np.bool_],
    target_count: int,
) -> NDArray[np.bool_]:
    """Return a mask of the holdout items: about `target_count` of the drawn items, spread over the strata.

    Connected components are not divided. An item keeps the split that it has in `splits`. An unassigned item follows
    its component, and joins the holdout if the component has both splits, since in public it would reveal a holdout
    label.
    """
    has_holdout, has_public = (np.bincount(components, splits == split) > 0 for split in (HOLDOUT, PUBLIC))
    remaining_count = target_count - int((has_holdout[components] & (splits != PUBLIC) & is_drawn).sum())
    sizes = np.bincount(components, is_drawn).astype(int)
    rows = np.flatnonzero(is_drawn & ~(has_holdout | has_public)[components])
    rows = rows[np.argsort(keys[rows])]
    representatives = rows[np.sort(np.unique(components[rows], return_index=True)[1])]
    # Order the components by the low bits, not by their minimum key, or large components would always come first.
    representatives = representatives[np.argsort(keys[representatives] & np.uint64(0xFFFFFFFF), kind="stable")]
    for component in components[
        representatives[np.argsort(_compute_stratum_quantiles(strata[representatives]), kind="stable")]
    ].tolist():
        if remaining_count <= 0:
            break
        if sizes[component] < 2 * remaining_count:
            has_holdout[component] = True
            remaining_count -= sizes[component]
    return np.asarray(has_holdout[components] & (splits != PUBLIC))


def _compute_stratum_quantiles(strata: NDArray[Any]) -> NDArray[np.float64]:
    """Return each entry's relative position, between 0 and 1, among the entries of its stratum."""
    quantiles = np.empty(len(strata))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        quantiles[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return quantiles
