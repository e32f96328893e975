"""Paginated access to a release's items, and to the differences between two releases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from goldset.datasets.diff import ChangedRows
from goldset.datasets.gold_set import GoldSet
from goldset.domain.content import Content, iter_texts
from goldset.domain.enums import Category, GoldSource
from goldset.domain.evidence import EvidenceSpan, deserialize_spans
from goldset.domain.text import UNSTORABLE_PATTERN, describe_invalid_choice
from goldset.errors import InvalidInputError
from goldset.serialization import decode_json
from goldset.services.paging import PAGE_SIZE, Page
from goldset.tabular.arrays import to_numpy, to_string_scalar

FILTERS = ("gold", "category", "origin", "holdout")
_ITEM_COLUMNS = ("id", "gold", "category", "origin", "rationale", "holdout", "clauses", "unknown_clauses", "evidence")
_MAX_SUMMARY_ROWS = 1000


@dataclass(frozen=True)
class ReleasedItem:
    """An item as a release holds it."""

    id: str
    content: Content
    gold: str | None  # None if withheld; `category`, `origin` and `rationale` are then empty too
    category: Category | None
    origin: GoldSource | None
    rationale: str
    holdout: bool
    clauses: tuple[str, ...] = ()
    unknown_clauses: tuple[str, ...] = ()
    evidence: tuple[EvidenceSpan, ...] = ()

    @property
    def quotes(self) -> list[tuple[str, str]]:
        """The clause and the text of each evidence span."""
        texts = {(name, turn): text for name, turn, text in iter_texts(self.content.fields)}
        return [(span.clause, texts.get((span.field, span.turn), "")[span.start : span.end]) for span in self.evidence]


def list_released_items(gold: GoldSet, filters: Mapping[str, str], after: int | None) -> Page[ReleasedItem]:
    """Return the page of items that follows row `after`.

    `filters` maps `gold`, `category` or `origin` to a value. The key `holdout` selects the holdout items.
    """
    mask = np.arange(len(gold)) > max(-1, min(len(gold), -1 if after is None else after))
    for name, value in filters.items():
        if name not in FILTERS:
            raise InvalidInputError(describe_invalid_choice(name, FILTERS))
        mask &= (
            gold.holdout
            if name == "holdout"
            else to_numpy(pc.equal(gold.read_column(name), to_string_scalar(UNSTORABLE_PATTERN.sub("?", value))))
        )
    rows = np.flatnonzero(mask)[: PAGE_SIZE + 1].tolist()
    return Page(read_released_items(gold, rows[:PAGE_SIZE]), rows[PAGE_SIZE - 1] if len(rows) > PAGE_SIZE else None)


def read_released_items(gold: GoldSet, rows: Sequence[int]) -> list[ReleasedItem]:
    contents = dict(gold.filter_items(np.isin(np.arange(len(gold)), rows)).iter_contents())
    return [
        ReleasedItem(
            id=item["id"],
            content=contents[item["id"]],
            gold=item["gold"],
            category=item["category"] and Category(item["category"]),
            origin=item["origin"] and GoldSource(item["origin"]),
            rationale=item["rationale"] or "",
            holdout=bool(item["holdout"]),
            clauses=tuple(item["clauses"] or ()),
            unknown_clauses=tuple(item["unknown_clauses"] or ()),
            evidence=deserialize_spans(item["evidence"] and decode_json(item["evidence"])),
        )
        for item in gold.take_items(rows, *_ITEM_COLUMNS).to_pylist()
    ]


def summarize_changes(changes: ChangedRows) -> dict[str, Any]:
    """Return the counts and the first row pairs of each change type. There is no item text, so a job may store it."""

    def list_row_pairs(change_type: str, rows: Any) -> list[list[int]]:
        if change_type == "removed":
            return [[row, -1] for row in rows.tolist()]
        return np.stack([changes.before_rows[rows], rows], axis=1).tolist()  # type: ignore[no-any-return]

    return {
        "counts": {name: len(rows) for name, rows in changes.rows.items()},
        "rows": {name: list_row_pairs(name, rows[:_MAX_SUMMARY_ROWS]) for name, rows in changes.rows.items()},
        "unchanged": changes.unchanged_count,
        "withheld": changes.withheld_count,
        "labels_changed": changes.before.labels != changes.after.labels,
        "fields_changed": changes.before.named_fields != changes.after.named_fields,
    }


def read_changed_items(
    before: GoldSet, after: GoldSet, pairs: Sequence[Sequence[int]]
) -> list[tuple[ReleasedItem | None, ReleasedItem | None]]:
    """Return (old item, new item) for each of the row `pairs` from `summarize_changes`."""

    def read_optional_items(gold: GoldSet, rows: list[int]) -> Sequence[ReleasedItem | None]:
        return [None] * len(rows) if -1 in rows else read_released_items(gold, rows)

    return list(
        zip(
            read_optional_items(before, [old for old, _ in pairs]),
            read_optional_items(after, [new for _, new in pairs]),
            strict=True,
        )
    )
