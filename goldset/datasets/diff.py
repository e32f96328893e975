"""The differences between two gold sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet, to_hashed_json
from goldset.domain.fields import CONTENT_COLUMN_NAMES
from goldset.tabular.arrays import combine_chunks, fill_null, to_arrow, to_json, to_numpy

_CONTENT_COLUMNS = (*CONTENT_COLUMN_NAMES, "fields", "shown", "group")


@dataclass(frozen=True)
class ReleaseDiff:
    """The ids of the changed items, in id order. An item that changed in several ways is in several lists."""

    before: str
    after: str
    added: Sequence[str]
    removed: Sequence[str]
    relabelled: Sequence[str]
    recategorised: Sequence[str]
    edited: Sequence[str]  # a field, the shown metadata or the group changed
    unchanged: int
    labels_changed: bool  # the label names or the positive labels differ
    withheld: int  # the number of shared items whose labels are withheld
    clauses_changed: Sequence[str] = ()  # the gold clauses or the unknown clauses changed
    evidence_changed: Sequence[str] = ()
    fields_changed: bool = False  # the names, types or order of the named fields differ


@dataclass(frozen=True)
class ChangedRows:
    """Row indexes by change type: rows of `before` for removed items, and rows of `after` for the other types."""

    before: GoldSet
    after: GoldSet
    rows: dict[str, NDArray[Any]]
    before_rows: NDArray[Any]  # for each row of `after`, the same item's row in `before`, or -1

    def to_diff(self) -> ReleaseDiff:
        ids = {
            change_type: (self.before if change_type == "removed" else self.after).ids.take(to_arrow(rows)).to_pylist()
            for change_type, rows in self.rows.items()
        }
        return ReleaseDiff(
            self.before.name,
            self.after.name,
            unchanged=self.unchanged_count,
            labels_changed=self.before.labels != self.after.labels,
            fields_changed=self.before.named_fields != self.after.named_fields,
            withheld=self.withheld_count,
            **ids,
        )

    @property
    def unchanged_count(self) -> int:
        return len(self.after) - len(
            np.unique(np.concatenate([self.rows[name] for name in self.rows if name != "removed"]))
        )

    @property
    def withheld_count(self) -> int:
        return int(((self.before_rows >= 0) & (self.after.gold < 0)).sum())


def find_changes(before: GoldSet, after: GoldSet, *, same_project: bool) -> ChangedRows:
    """Compare two gold sets. With `same_project`, labels are compared by code, so a renamed label is no change."""
    before_rows = to_numpy(pc.index_in(after.ids, value_set=before.ids), null=-1)
    shared_rows = np.flatnonzero(before_rows >= 0)
    is_retained = np.zeros(len(before), dtype=bool)
    is_retained[before_rows[shared_rows]] = True
    old, new = before.filter_items(is_retained), after.filter_items(before_rows >= 0)
    has_both_labels = (old.gold >= 0) & (new.gold >= 0)
    is_relabelled = old.gold != new.gold if same_project else _compare_column(old, new, "gold")
    rows = {
        "added": np.flatnonzero(before_rows < 0),
        "removed": np.flatnonzero(~is_retained),
        "relabelled": shared_rows[has_both_labels & is_relabelled],
        "recategorised": shared_rows[has_both_labels & _compare_column(old, new, "category")],
        "edited": shared_rows[_compare_columns(old, new, *_CONTENT_COLUMNS)],
        "clauses_changed": shared_rows[has_both_labels & _compare_columns(old, new, "clauses", "unknown_clauses")],
        "evidence_changed": shared_rows[has_both_labels & _compare_column(old, new, "evidence")],
    }
    return ChangedRows(before, after, rows, before_rows)


def _compare_columns(old: GoldSet, new: GoldSet, *names: str) -> NDArray[np.bool_]:
    mask: NDArray[np.bool_] = np.logical_or.reduce([_compare_column(old, new, name) for name in names])
    return mask


def _compare_column(old: GoldSet, new: GoldSet, name: str) -> NDArray[np.bool_]:
    """Return a mask of the rows whose column `name` differs.

    `old` and `new` have the same items in the same order, but their block boundaries differ.
    """
    masks = [np.zeros(0, dtype=bool)]
    if not (old.has_column(name) or new.has_column(name)):
        return np.zeros(len(new), dtype=bool)
    old_batches, old_buffer = old.iter_batches(name), pa.chunked_array([], pa.string())
    for batch in new.iter_batches(name):
        while len(old_buffer) < len(batch):
            old_buffer = pa.chunked_array([*old_buffer.chunks, _to_comparable(next(old_batches)[name])])
        masks.append(to_numpy(pc.not_equal(_to_comparable(batch[name]), combine_chunks(old_buffer[: len(batch)]))))
        old_buffer = old_buffer[len(batch) :]
    return np.concatenate(masks)


def _to_comparable(values: pa.Array) -> pa.Array:
    return to_json(values) if pa.types.is_map(values.type) else fill_null(to_hashed_json(values), "")
