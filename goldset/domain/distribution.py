"""The target category distribution: the range of percentages for each category in a set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from goldset.domain.enums import Category, LabeledEnum
from goldset.errors import InvalidInputError
from goldset.i18n import msg


class DistributionPreset(LabeledEnum):
    BALANCED = "balanced", msg("Balanced")
    RECALL = "recall", msg("Recall first")
    PRECISION = "precision", msg("Precision first")
    OWN = "own", msg("Custom")


# Each category's lowest and highest percentage: violations, safe items, traps, edge cases.
PRESETS = {
    DistributionPreset.BALANCED: (30, 40, 40, 50, 10, 15, 10, 15),
    DistributionPreset.RECALL: (60, 70, 15, 25, 5, 10, 5, 10),
    DistributionPreset.PRECISION: (20, 30, 10, 20, 50, 60, 5, 10),
}


@dataclass(frozen=True)
class CategoryDistribution:
    """The inclusive range of percentages for each category."""

    preset: DistributionPreset
    percents: Mapping[Category, tuple[int, int]]

    def compute_bounds(self, size: int) -> dict[Category, tuple[int, int]]:
        """Return the minimum and maximum item count of each category in a set of `size` items.

        If no integer counts satisfy the percentages, as in a very small set, the bounds are rounded outwards.
        """
        inner_bounds = {
            category: (-(-low * size // 100), high * size // 100) for category, (low, high) in self.percents.items()
        }
        lows, highs = zip(*inner_bounds.values(), strict=True)
        if all(low <= high for low, high in inner_bounds.values()) and sum(lows) <= size <= sum(highs):
            return inner_bounds
        return {
            category: (low * size // 100, -(-high * size // 100)) for category, (low, high) in self.percents.items()
        }

    def compute_quotas(self, size: int, available: Mapping[Category, int]) -> dict[Category, int] | None:
        """Return the item count to sample from each category, or None if `available` cannot supply `size` items.

        The counts are at the same relative position in each category's range, as far as `available` allows.
        """
        bounds = self.compute_bounds(size)
        max_counts = {category: min(high, available.get(category, 0)) for category, (_, high) in bounds.items()}
        if any(low > max_counts[category] for category, (low, _) in bounds.items()) or sum(max_counts.values()) < size:
            return None
        return self._fill_counts(size, {category: low for category, (low, _) in bounds.items()}, max_counts)

    def count_items_to_add(self, size: int, current_counts: Mapping[Category, int]) -> dict[Category, int]:
        """Return the items to add to each category so that it reaches its range and the set reaches `size`."""
        bounds = self.compute_bounds(size)
        counts = {category: min(max(current_counts[category], low), high) for category, (low, high) in bounds.items()}
        counts = self._fill_counts(size, counts, {category: high for category, (_, high) in bounds.items()})
        return {category: max(0, counts[category] - current_counts[category]) for category in counts}

    def _fill_counts(
        self, size: int, counts: dict[Category, int], max_counts: Mapping[Category, int]
    ) -> dict[Category, int]:
        """Increase `counts`, always in the category that is lowest in its range, until they sum to `size`."""
        bounds = self.compute_bounds(size)

        def compute_fill_ratio(category: Category) -> float:
            low, high = bounds[category]
            return (counts[category] - low + 0.5) / (high - low)

        while (remaining_count := size - sum(counts.values())) > 0:
            lowest_category = min(
                (category for category in counts if counts[category] < max_counts[category]), key=compute_fill_ratio
            )
            counts[lowest_category] += min(
                remaining_count // 256 + 1, max_counts[lowest_category] - counts[lowest_category]
            )
        return counts


def make_distribution(preset_name: str, custom_percents: Sequence[int] = ()) -> CategoryDistribution:
    """Return the distribution of `preset_name`. The preset `own` uses `custom_percents`, ordered as in `PRESETS`."""
    preset = DistributionPreset.parse(preset_name, field="mix")
    percents = PRESETS.get(preset, custom_percents)
    if len(percents) != 2 * len(Category) or any(type(percent) is not int for percent in percents):
        raise InvalidInputError(
            msg(
                "A custom distribution must be {count} integer percentages, a minimum and a maximum for each "
                "category; got {value}.",
                count=2 * len(Category),
                value=str(list(percents))[:80],
            ),
            field="own_mix",
        )
    lows, highs = percents[::2], percents[1::2]
    for low, high in zip(lows, highs, strict=True):
        if not 0 <= low <= high <= 100:
            message = msg(
                "Each range must be ascending and between 0% and 100%; got {low}% to {high}%.", low=low, high=high
            )
            raise InvalidInputError(message, field="own_mix")
    if not sum(lows) <= 100 <= sum(highs):
        raise InvalidInputError(
            msg("These ranges cannot sum to 100%: they allow from {low}% to {high}%.", low=sum(lows), high=sum(highs)),
            field="own_mix",
        )
    return CategoryDistribution(preset, dict(zip(Category, zip(lows, highs, strict=True), strict=True)))
