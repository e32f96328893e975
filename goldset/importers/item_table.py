"""Convert a table to an `ImportBatch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.fields import CONTENT_COLUMN_NAMES
from goldset.domain.labels import LabelSet
from goldset.domain.reporting import Progress, ignore_progress
from goldset.domain.task_types import get_task_type
from goldset.i18n import msg, nmsg, param
from goldset.importers.annotations import extract_annotations, read_annotation_details, read_labels
from goldset.importers.batch import FIELDS, ImportBatch, raise_missing_image
from goldset.importers.clauses import expand_clauses, infer_gold_column
from goldset.importers.field_columns import build_field_notes
from goldset.importers.field_values import read_field_values
from goldset.importers.flattening import SourceTable
from goldset.importers.image_files import ImageFiles
from goldset.importers.item_columns import filter_label_columns, has_content, list_unused_columns
from goldset.importers.roles import ItemColumnMapping
from goldset.tabular import cells, validation
from goldset.tabular.arrays import is_non_blank, to_arrow, to_string_array
from goldset.tabular.columns import format_names
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import (
    RowGrouping,
    check_duplicate_rows,
    group_rows,
    hash_content_ids,
    read_ids,
)

_IDENTIFIER_ROLES = ("id", "language", "translation_key", "model_a", "model_b")


def read_items(
    rows: SourceTable,
    columns: ItemColumnMapping,
    kind: TaskKind,
    labels: LabelSet,
    errors: ErrorCollector,
    images: ImageFiles | None = None,
    progress: Progress = ignore_progress,
    policy_codes: Sequence[str] = (),
) -> ImportBatch:
    """Parse `rows` into a batch. Invalid rows are reported to `errors`, and the other rows are still parsed."""
    selected_columns = infer_gold_column(rows.table, columns, labels)
    expanded = expand_clauses(rows, selected_columns, labels, policy_codes, errors)
    rows, columns, table = expanded.rows, expanded.columns, expanded.rows.table
    roles = columns.get_columns_by_role() | expanded.gold_details
    text_roles = [*FIELDS, "tags", *expanded.gold_details]
    text_columns = {role: table[roles[role]] for role in text_roles if role in roles}
    if columns.image and images:
        digests = images.validate_column(table, columns.image, errors, progress)
        text_columns["image"] = pa.chunked_array([to_string_array([digest or "" for digest in digests])])
        errors.invalid_rows.append(
            (table, np.flatnonzero(is_non_blank(table[columns.image]) & ~is_non_blank(text_columns["image"])))
        )
    text_columns |= read_field_values(table, columns, errors, images, progress)
    grouping = group_rows(read_ids(table, columns.id, errors) if columns.id else derive_item_ids(text_columns, kind))
    metadata_columns, notes = _select_metadata_columns(rows, columns, grouping, labels)
    item_columns = [roles[role] for role in (*text_roles, "category", "gold") if role in roles]
    item_columns += columns.list_field_columns()
    check_duplicate_rows(table, grouping, item_columns if columns.annotator else table.header, columns.id, errors)
    if grouping.has_duplicates and not columns.annotator and not errors.count:
        duplicate_count = len(table) - len(grouping.first_rows)
        notes.append(
            nmsg(
                "{n:,} row repeats another, and counts once.",
                "{n:,} rows repeat others, and count once.",
                duplicate_count,
            )
        )
    if (
        get_task_type(kind).has_query
        and columns.id
        and columns.group
        and len(grouping.find_conflicting_rows(table[columns.group]))
    ):
        errors.add_hint(
            msg(
                "To judge a document for several queries, select no id column: {no_id}. Runs can still identify "
                "it by {column!r}.",
                column=columns.id,
                no_id=param("id", ""),
            )
        )
    _check_cells(table, columns, kind, item_columns + metadata_columns, errors)
    for role in ("clauses", "unknown_clauses"):
        if role in expanded.gold_details:
            validation.check_list_cells(table, roles[role], errors)
    annotations = extract_annotations(rows, columns, grouping, labels, errors)

    def read_label_codes(column: str | None) -> NDArray[Any]:
        return (
            _make_empty_codes(grouping)
            if not column
            else read_labels(table, column, labels, errors)[grouping.first_rows]
        )

    categories = validation.read_categories(table, columns.category, errors) if columns.category else None
    return ImportBatch(
        table=table,
        columns=selected_columns,
        first_rows=grouping.first_rows,
        item_indexes_by_row=grouping.item_indexes,
        ids=pa.chunked_array([grouping.ids]),
        text_columns={role: _take_first_rows(column, grouping) for role, column in text_columns.items()},
        metadata={name: _take_first_rows(table[name], grouping) for name in metadata_columns},
        category_codes=_make_empty_codes(grouping) if categories is None else categories[grouping.first_rows],
        gold_codes=read_label_codes(columns.gold),
        silver_codes=read_label_codes(None if columns.annotator else columns.label),
        annotations=read_annotation_details(table, annotations, errors),
        load_image=images.load_image if images else raise_missing_image,
        notes=(*rows.notes, *annotations.notes, *notes),
        tool=rows.tool,
    )


def derive_item_ids(columns_by_role: Mapping[str, pa.ChunkedArray], kind: TaskKind) -> pa.ChunkedArray:
    """Derive ids from the content. Named fields take the position of the text and the image, which summarize them."""
    if "fields" in columns_by_role:
        columns_by_role = {role: column for role, column in columns_by_role.items() if role != "image"}
        columns_by_role = {**columns_by_role, "text": columns_by_role["fields"]}
    roles = get_task_type(kind).identity_columns
    return hash_content_ids([columns_by_role.get(role) for role in roles])


def _select_metadata_columns(
    rows: SourceTable, columns: ItemColumnMapping, grouping: RowGrouping, labels: LabelSet
) -> tuple[list[str], list[str]]:
    """Return the columns to store as metadata, and notes about them for the user."""
    table, names = rows.table, list_unused_columns(rows, columns)
    notes: list[str] = []
    if columns.annotator and (
        varying_columns := [name for name in names if len(grouping.find_conflicting_rows(table[name]))]
    ):
        names = [name for name in names if name not in varying_columns]
        notes.append(
            msg(
                "These columns differ between an item's annotations, and are omitted: {names}.",
                names=format_names(varying_columns),
            )
        )
    if not (columns.gold or columns.label or columns.annotators) and (
        label_columns := filter_label_columns(table, names, labels)
    ):
        notes.append(
            msg(
                "These columns look like labels, but are stored only as metadata: {names}. To import them as "
                "labels, select them as {gold} or {annotators}.",
                names=format_names(label_columns),
                gold=param("gold"),
                annotators=param("annotators"),
            )
        )
    return names, [*notes, *build_field_notes(table, columns, names)]


def _check_cells(
    table: Table, columns: ItemColumnMapping, kind: TaskKind, stored_columns: Sequence[str], errors: ErrorCollector
) -> None:
    roles = columns.get_columns_by_role()
    validation.check_storable(table, table.header, errors)
    validation.check_item_size(table, stored_columns, errors)
    for role in _IDENTIFIER_ROLES:
        if role in roles:
            validation.check_length(table, roles[role], limits.ID_CHARACTERS, errors)
    if columns.tags:
        validation.check_list_cells(table, columns.tags, errors)
    if columns.gold and columns.rationale and not columns.annotator:
        validation.check_length(table, columns.rationale, limits.RATIONALE_CHARACTERS, errors)
    if has_content(columns):
        if not columns.named_fields:  # a row without named fields' values may add to an existing item
            names = [roles[role] for role in CONTENT_COLUMN_NAMES if role in roles]
            empty_rows = np.flatnonzero(~np.any([is_non_blank(table[name]) for name in names], axis=0))
            errors.add_row_errors(table, empty_rows, names[0], lambda _: msg("This item has no text or image."))
        if get_task_type(kind).has_query:
            blank_rows = cells.find_blank_rows(table[roles["group"]])
            errors.add_row_errors(table, blank_rows, roles["group"], lambda _: msg("This item has no query."))


def _take_first_rows(column: pa.ChunkedArray, grouping: RowGrouping) -> pa.ChunkedArray:
    if not grouping.has_duplicates:
        return column
    mask = np.zeros(len(column), bool)
    mask[grouping.first_rows] = True
    return column.filter(to_arrow(mask))


def _make_empty_codes(grouping: RowGrouping) -> NDArray[np.int32]:
    return np.full(len(grouping.first_rows), cells.EMPTY, np.int32)
