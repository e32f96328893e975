"""Determine what an import would add, change or reject. Nothing in this module writes to the database."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from goldset.db.bulk import BATCH_SIZE
from goldset.domain.fields import ANSWER_COLUMN_NAMES
from goldset.domain.permissions import Permission
from goldset.domain.reporting import Progress
from goldset.errors import ForbiddenError
from goldset.i18n import msg, nmsg, param
from goldset.importers.batch import ImportBatch
from goldset.importers.field_columns import make_missing_fields_error
from goldset.importers.item_columns import has_content
from goldset.services.access import Project
from goldset.services.imports.annotators import AnnotatorMatch, resolve_annotators
from goldset.services.imports.comparison import FIELD_ROLE_PREFIX, ItemChange, compare_items
from goldset.services.imports.lease import get_import_version
from goldset.services.items.lookup import find_item_ids
from goldset.tabular.arrays import is_non_blank
from goldset.tabular.columns import format_names, require_column
from goldset.tabular.table import ErrorCollector


@dataclass
class ImportPlan:
    project: Project
    batch: ImportBatch
    annotators: Sequence[AnnotatorMatch]
    update: bool
    import_version: int | None
    new_indexes: NDArray[Any]  # the batch indexes of the items to add
    # Maps the batch index of each existing item that would change to its database id.
    changed_ids: dict[int, int] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    # Maps the batch index of each stale row to its item's external id.
    stale_ids: dict[int, str] = field(default_factory=dict)

    def iter_changes(
        self, connection: Connection, stored_ids: Mapping[int, int], errors: ErrorCollector
    ) -> Iterator[ItemChange]:
        """Yield the permitted changes to the items in `stored_ids`, and report the others to `errors`."""
        conflicts_by_role: dict[str, list[int]] = defaultdict(list)
        for change in compare_items(
            connection, self.project, self.batch, stored_ids, self.annotators, update=self.update
        ):
            for reason in set(change.skip_reasons):
                self.counts[f"skipped {reason}"] += 1
            if change.is_stale:
                self.stale_ids[change.item_index] = change.stored.external_id
            elif change.conflicts and not (self.update and self.project.has_permission(Permission.DECIDE)):
                conflicts_by_role[change.conflicts[0]].append(change.item_index)
            elif change:
                yield change
        for role, item_indexes in conflicts_by_role.items():
            self._report_conflicts(role, item_indexes, errors)

    def _report_conflicts(self, role: str, item_indexes: Sequence[int], errors: ErrorCollector) -> None:
        batch, annotator_index = self.batch, role.removeprefix("annotation #")
        column = batch.columns.get_columns_by_role().get(role, role if role in batch.metadata else None)
        if role.startswith(FIELD_ROLE_PREFIX):
            name = role.removeprefix(FIELD_ROLE_PREFIX)
            column = batch.columns.field_object or (batch.columns.field_columns or {})[name]
        if column is None and annotator_index.isdecimal():
            message = msg(
                "{name} already has a different annotation of this item.",
                name=self.annotators[int(annotator_index)].name,
            )
        else:
            message = msg("The project already has this item, with another value here.")
        if self.project.has_permission(Permission.DECIDE):
            errors.add_hint(
                msg("To replace the stored values, set {update}. Changed text reopens an item.", update=param("update"))
            )
        else:
            errors.add_hint(msg("Only the gold owner can change an existing item. Give a new item an unused id."))
        errors.add_row_errors(batch.table, batch.first_rows[item_indexes], column, lambda _: message)


def check_label_permission(project: Project, batch: ImportBatch) -> None:
    """Raise `ForbiddenError` if `batch` has gold labels or annotations and the actor is not the owner."""
    if project.has_permission(Permission.DECIDE):
        return
    if (batch.gold_codes >= 0).any():
        raise ForbiddenError(msg("Only the gold owner can import gold labels. Omit that column."), field="gold")
    if batch.annotations.annotators:
        raise ForbiddenError(msg("Only the gold owner can import annotations. Omit those columns."), field="annotators")


def plan_import(
    connection: Connection,
    project: Project,
    batch: ImportBatch,
    errors: ErrorCollector,
    progress: Progress,
    *,
    update: bool,
    match: Mapping[str, str],
) -> ImportPlan:
    """Compare `batch` with the project's items and return the plan, reporting conflicts to `errors`."""
    is_new = np.ones(len(batch), bool)
    annotators = resolve_annotators(connection, project, batch.annotations.annotators, match)
    plan = ImportPlan(project, batch, annotators, update, get_import_version(connection, project), is_new)
    for start in range(0, len(batch) if project.item_count else 0, BATCH_SIZE):
        progress(msg("Comparing with the project"), start, len(batch))
        external_ids = batch.get_ids(np.arange(start, min(start + BATCH_SIZE, len(batch))))
        ids_by_external_id = find_item_ids(connection, project, external_ids)
        if stored_ids := {
            item_index: ids_by_external_id[external_id]
            for item_index, external_id in enumerate(external_ids, start)
            if external_id in ids_by_external_id
        }:
            is_new[list(stored_ids)] = False
            for change in plan.iter_changes(connection, stored_ids, errors):
                plan.changed_ids[change.item_index] = change.stored.id
                count_change(plan.counts, change)
    plan.new_indexes = np.flatnonzero(is_new)
    if not has_content(batch.columns):
        _report_unknown_ids(plan, errors)
    elif batch.columns.named_fields:
        _report_empty_items(plan, errors)
    return plan


def count_change(counts: Counter[str], change: ItemChange) -> None:
    counts["updated"] += 1
    counts["reopened"] += change.should_reopen
    counts["annotations"] += len(change.annotations)
    counts["gold"] += change.gold is not None
    counts["silver"] += change.silver is not None


def build_notes(plan: ImportPlan) -> list[str]:
    """Return notes about the parts of the file that are not imported as given."""
    notes = list(plan.batch.notes)
    if count := plan.counts["skipped metadata"]:
        notes.append(
            nmsg(
                "{n:,} existing item has different metadata in this file. It is replaced only with {update}.",
                "{n:,} existing items have different metadata in this file. It is replaced only with {update}.",
                count,
                update=param("update"),
            )
        )
    if count := plan.counts["skipped reopened"]:
        notes.append(
            nmsg(
                "{n:,} item was reopened, so the labels that it had before do not count again.",
                "{n:,} items were reopened, so the labels that they had before do not count again.",
                count,
            )
        )
    if count := plan.counts["skipped submitted"]:
        notes.append(
            nmsg(
                "On {n:,} item, the annotation that a member submitted is kept instead of theirs in this file.",
                "On {n:,} items, the annotation that a member submitted is kept instead of theirs in this file.",
                count,
            )
        )
    if count := plan.counts["skipped silver"]:
        notes.append(
            nmsg(
                "{n:,} item gets no model label, because annotation has started or it is in another batch.",
                "{n:,} items get no model label, because annotation has started or they are in another batch.",
                count,
            )
        )
    if count := plan.counts["skipped known"]:
        notes.append(
            nmsg(
                "{n:,} item already exists and is not changed. Only the gold owner can change an existing item.",
                "{n:,} items already exist and are not changed. Only the gold owner can change an existing item.",
                count,
            )
        )
    if count := plan.counts["skipped erased"]:
        notes.append(
            nmsg(
                "{n:,} item was erased, and is not imported again.",
                "{n:,} items were erased, and are not imported again.",
                count,
            )
        )
    if matched_names := [annotator.name for annotator in plan.annotators if annotator.is_new_match]:
        notes.append(msg("These annotators are matched to members: {names}.", names=format_names(matched_names)))
    return notes


def _report_empty_items(plan: ImportPlan, errors: ErrorCollector) -> None:
    """Report the new items that have no value in any named field or answer."""
    batch = plan.batch
    is_empty = np.ones(len(batch), bool)
    for role in batch.text_columns.keys() & {"fields", *ANSWER_COLUMN_NAMES}:
        is_empty &= ~is_non_blank(batch.text_columns[role])
    rows = batch.first_rows[plan.new_indexes[is_empty[plan.new_indexes]]]
    errors.add_row_errors(batch.table, rows, None, lambda _: msg("Every field of this item is empty."))


def _report_unknown_ids(plan: ImportPlan, errors: ErrorCollector) -> None:
    """Report the new ids of a file that has no content column."""
    table, column = plan.batch.table, plan.batch.columns.id
    if len(plan.new_indexes) == len(plan.batch) and not (
        plan.project.item_count and (plan.batch.columns.annotator or plan.batch.columns.annotators)
    ):
        if plan.project.named_fields:
            raise make_missing_fields_error(table, plan.project.named_fields)
        require_column(table, "text", excluded=table.header)
    if len(plan.new_indexes) and plan.project.named_fields:
        errors.add_hint(make_missing_fields_error(table, plan.project.named_fields).message)
    elif len(plan.new_indexes):
        errors.add_hint(
            msg(
                "This file has no text column, so it can only add to existing items. To add items, select one of "
                "its columns as {text}: {columns}.",
                columns=format_names(table.header),
                text=param("text"),
            )
        )
    errors.add_row_errors(
        table,
        plan.batch.first_rows[plan.new_indexes],
        column,
        lambda row: msg("No item has the id {id!r}.", id=table.get_cell(row, column or "")[:100]),
    )
