"""Read annotations from a wide table (a column for each annotator) or a long one (a row for each annotation)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldset.domain import limits
from goldset.domain.item_state import CONFIDENCES
from goldset.domain.labels import LabelSet
from goldset.domain.text import normalize_text, validate_name
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg, param
from goldset.importers.batch import AnnotationBatch
from goldset.importers.clauses import expand_clauses, infer_annotation_labels
from goldset.importers.flattening import SourceTable
from goldset.importers.roles import (
    DETAIL_ROLES,
    ItemColumnMapping,
    find_detail_columns,
    find_numbered_annotator_columns,
    infer_long_format_columns,
)
from goldset.importers.rows import read_source_table
from goldset.tabular import cells
from goldset.tabular.arrays import combine_chunks, dictionary_encode, is_non_blank, to_arrow, to_string_array
from goldset.tabular.columns import format_names, require_column
from goldset.tabular.reader import Source
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import (
    RowGrouping,
    check_duplicate_rows,
    check_length,
    check_list_cells,
    group_rows,
    read_ids,
)


@dataclass(frozen=True)
class AnnotationTable:
    """A file's annotations as parallel arrays in item order, with at most one for each item and annotator.

    `item`, `annotator`, `label` and `row` hold indexes into `item_ids`, `annotators`, `labels` and the source table.
    """

    name: str
    item_ids: pa.Array  # including items with no annotation
    annotators: tuple[str, ...]
    labels: tuple[str, ...]
    item: NDArray[np.int32]
    annotator: NDArray[np.int32]
    label: NDArray[np.int32]
    row: NDArray[np.intp]
    # For each annotator, the column of each role in `DETAIL_ROLES`.
    detail_columns: Sequence[Mapping[str, str]]
    notes: tuple[str, ...] = ()
    # Each annotation's cell of cited clauses and of unknown clauses. Only `read_annotations` sets them.
    clause_cells: tuple[pa.Array, pa.Array] | None = None

    def __len__(self) -> int:
        return len(self.item)


def read_annotations(
    source: Source,
    *,
    id: str | None = None,
    annotators: Sequence[str] | None = None,
    annotator: str | None = None,
    label: str | None = None,
    labels: LabelSet | None = None,
    clause_columns: Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> AnnotationTable:
    """Read the annotations in a table or in another tool's export.

    If `labels` is None, they are inferred from the file, and sorted numerically if all are numbers.
    """
    requested = ItemColumnMapping(
        id=id, annotators=annotators or None, annotator=annotator, label=label, clause_columns=clause_columns or None
    )
    rows = read_source_table(source, requested, labels=labels, encoding=encoding, sheet=sheet)
    table, errors = rows.table, ErrorCollector(rows.table.name)
    columns = infer_long_format_columns(
        table, requested.with_defaults(rows.columns).resolve_names(table).infer_roles(table, "id")
    )
    if not columns.annotator:
        columns = replace(columns, annotators=columns.annotators or find_numbered_annotator_columns(table, columns))
    if not columns.annotator and not columns.annotators:
        raise _make_no_annotations_error(table)
    if columns.clause_columns and not columns.annotator:
        message = msg("{parameter} needs a file with a row for each annotation.", parameter=param("clause_columns"))
        raise InvalidInputError(message, field="clause_columns")
    if columns.id:
        ids = read_ids(table, columns.id, errors)
    elif columns.annotator:
        ids = table[
            require_column(table, "id", fallbacks=("item", "task", "項目", "text"), excluded=columns.get_used_columns())
        ]
    else:
        ids = pa.chunked_array([to_arrow(np.arange(1, len(table) + 1)).cast(pa.string())])
    grouping = group_rows(ids)
    if columns.annotators:
        check_duplicate_rows(table, grouping, table.header, columns.id, errors)
    labels = labels or infer_annotation_labels(rows, columns)
    expanded = expand_clauses(rows, columns, labels, (), errors)
    annotations = extract_annotations(expanded.rows, expanded.columns, grouping, labels, errors)
    errors.raise_if_any()
    cited, unknown = (
        _read_text_detail(expanded.rows.table, annotations, role) for role in ("clauses", "unknown_clauses")
    )
    return replace(annotations, notes=rows.notes + annotations.notes, clause_cells=(cited, unknown))


def get_annotation_columns(columns: ItemColumnMapping) -> list[str]:
    """Return the columns that hold annotators' labels."""
    return list(columns.annotators or ()) or ([columns.label] if columns.annotator and columns.label else [])


def extract_annotations(
    rows: SourceTable, columns: ItemColumnMapping, grouping: RowGrouping, labels: LabelSet, errors: ErrorCollector
) -> AnnotationTable:
    """Return the annotations in the selected `columns` of `rows`, and report invalid cells to `errors`."""
    table = rows.table
    notes: list[str] = []
    annotator_indexes: NDArray[Any]
    label_codes = [read_labels(table, name, labels, errors) for name in get_annotation_columns(columns)]
    if columns.annotator and label_codes:
        names, annotator_indexes = _read_annotators(table, columns.annotator, label_codes[0] >= 0, errors)
        row_indexes = np.flatnonzero((label_codes[0] >= 0) & (annotator_indexes >= 0))
        row_indexes = _deduplicate_annotations(
            rows, row_indexes, grouping.item_indexes, annotator_indexes, label_codes[0], notes, errors
        )
        annotator_indexes, labels_by_annotation = annotator_indexes[row_indexes], label_codes[0][row_indexes]
        detail_columns = [
            {role: name for role, name in columns.get_columns_by_role().items() if role in DETAIL_ROLES}
        ] * len(names)
    else:
        names = tuple(columns.annotators or ())
        grid = np.stack(label_codes, axis=1)[grouping.first_rows] if label_codes else np.empty((0, 0), np.int32)
        item_indexes, annotator_indexes = np.nonzero(grid >= 0)
        row_indexes, labels_by_annotation = grouping.first_rows[item_indexes], grid[item_indexes, annotator_indexes]
        detail_columns = list(find_detail_columns(table, names).values())
    annotator_indexes = annotator_indexes.astype(np.int32)
    return AnnotationTable(
        table.name,
        grouping.ids,
        names,
        labels.names,
        grouping.item_indexes[row_indexes],
        annotator_indexes,
        labels_by_annotation,
        row_indexes,
        detail_columns,
        (*notes,),
    )


def read_labels(table: Table, column: str, labels: LabelSet, errors: ErrorCollector) -> NDArray[np.int32]:
    """Return each cell's label code, and report unknown labels."""
    codes = cells.encode_labels(table[column], labels)
    unknown_rows = np.flatnonzero(codes == cells.UNKNOWN)
    if len(unknown_rows) > 1 and not (codes >= 0).any():
        errors.add_hint(
            msg(
                "No value in column {column!r} is a label here. Check the column, and the labels: {choices}.",
                column=column,
                choices=", ".join(labels.names),
            )
        )
    errors.add_row_errors(
        table, unknown_rows, column, lambda row: labels.describe_unknown_label(table.get_cell(row, column))
    )
    return codes


def _read_annotators(
    table: Table, column: str, has_label: NDArray[np.bool_], errors: ErrorCollector
) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """Return the distinct annotator names, ignoring case and width, and each row's index into them."""
    unnamed_rows = np.flatnonzero(has_label & ~is_non_blank(table[column]))
    errors.add_row_errors(table, unnamed_rows, column, lambda _: msg("This annotation has no annotator."))
    names: dict[str, str] = {}
    for name in dictionary_encode(table[column].filter(to_arrow(has_label)))[0].to_pylist():
        if name.strip():
            names.setdefault(normalize_text(name), name.strip())
    sorted_keys = sorted(names, key=lambda name: (len(name) if name.isdecimal() else 99, name))
    indexes_by_name = {name: index for index, name in enumerate(sorted_keys)}
    return tuple(names[name] for name in sorted_keys), cells.encode_cells(
        table[column], lambda name: indexes_by_name.get(normalize_text(name))
    )


def _deduplicate_annotations(
    rows: SourceTable,
    row_indexes: NDArray[np.intp],
    item_indexes: NDArray[np.int32],
    annotator_indexes: NDArray[np.int32],
    label_codes: NDArray[np.int32],
    notes: list[str],
    errors: ErrorCollector,
) -> NDArray[np.intp]:
    """Return the row of each annotator's last annotation of each item.

    Conflicting duplicates are errors, except in another tool's export, where the later one is a revision.
    """
    pair_keys = item_indexes[row_indexes].astype(np.int64) << 32 | annotator_indexes[row_indexes]
    order = np.argsort(pair_keys, kind="stable")
    row_indexes, duplicates = row_indexes[order], np.flatnonzero(np.diff(pair_keys[order]) == 0)
    conflicts = duplicates[label_codes[row_indexes[duplicates]] != label_codes[row_indexes[duplicates + 1]]]
    if rows.tool is None:
        earlier_rows = dict(zip(row_indexes[conflicts + 1].tolist(), row_indexes[conflicts].tolist(), strict=True))
        errors.add_row_errors(
            rows.table,
            sorted(earlier_rows),
            None,
            lambda later_row: msg(
                "This annotator gave this item another label in {earlier}.",
                earlier=rows.table.format_row_reference(earlier_rows[later_row]),
            ),
        )
    if len(duplicates):
        notes.append(
            nmsg(
                "{n:,} duplicate annotation is omitted: only an annotator's last annotation of an item counts.",
                "{n:,} duplicate annotations are omitted: only an annotator's last annotation of an item counts.",
                len(duplicates),
            )
        )
    return np.delete(row_indexes, duplicates)


def _make_no_annotations_error(table: Table) -> InvalidInputError:
    return InvalidInputError(
        msg(
            "{file} has no annotation columns. Set {annotators} if each annotator has a column, or "
            "{annotator} and {label} if each annotation has a row. Its columns are: {columns}.",
            file=table.name,
            columns=format_names(table.header),
            annotators=param("annotators"),
            annotator=param("annotator"),
            label=param("label"),
        ),
        field="annotators",
    )


def read_annotation_details(table: Table, annotations: AnnotationTable, errors: ErrorCollector) -> AnnotationBatch:
    """Return `annotations` with the confidence, duration, rationale and clauses of each."""
    _check_annotator_names(annotations, errors)
    for column in _list_detail_columns(annotations, "rationale"):
        check_length(table, column, limits.RATIONALE_CHARACTERS, errors)
    for column in _list_detail_columns(annotations, "clauses") + _list_detail_columns(annotations, "unknown_clauses"):
        check_list_cells(table, column, errors)
    confidence = _read_numeric_detail(
        table, annotations, "confidence", lambda values: np.isin(values, CONFIDENCES), errors
    )
    seconds = _read_numeric_detail(table, annotations, "seconds", lambda values: values >= 0, errors)
    rationale, clauses = (
        _read_text_detail(table, annotations, "rationale"),
        _read_text_detail(table, annotations, "clauses"),
    )
    confidence_codes = np.nan_to_num(confidence).astype(np.int8)
    return AnnotationBatch(
        annotations.annotators,
        annotations.item,
        annotations.annotator,
        annotations.label,
        confidence_codes,
        seconds,
        rationale,
        clauses,
        _read_text_detail(table, annotations, "unknown_clauses"),
        _read_text_detail(table, annotations, "evidence"),
        annotations.row,
    )


def _check_annotator_names(annotations: AnnotationTable, errors: ErrorCollector) -> None:
    if len(annotations.annotators) > limits.ANNOTATORS:
        message = msg(
            "{file} has {count:,} annotators; the limit is {limit:,}.",
            file=annotations.name,
            limit=limits.ANNOTATORS,
            count=len(annotations.annotators),
        )
        raise InvalidInputError(message, field="annotator")
    for name in annotations.annotators:
        try:
            validate_name(" ".join(name.split()), field="annotator")
        except InvalidInputError as error:
            errors.add_error(msg("{file}, annotator {name!r}", file=annotations.name, name=name[:40]), error.message)


def _list_detail_columns(annotations: AnnotationTable, role: str) -> list[str]:
    return list(dict.fromkeys(details[role] for details in annotations.detail_columns if role in details))


def _read_text_detail(table: Table, annotations: AnnotationTable, role: str) -> pa.Array:
    """Return each annotation's cell from its annotator's column for `role`, or "" if there is no such column."""
    columns = _list_detail_columns(annotations, role)
    annotator_offsets = np.array(
        [
            columns.index(details[role]) * len(table) if role in details else -1
            for details in annotations.detail_columns
        ],
        int,
    )
    offsets = annotator_offsets[annotations.annotator]
    stacked = pa.concat_arrays([to_string_array([""]), *(combine_chunks(table[column]) for column in columns)])
    return stacked.take(to_arrow(np.where(offsets < 0, 0, 1 + offsets + annotations.row)))


def _read_numeric_detail(
    table: Table,
    annotations: AnnotationTable,
    role: str,
    is_allowed: Callable[[NDArray[Any]], NDArray[Any]],
    errors: ErrorCollector,
) -> NDArray[np.float64]:
    """Return each annotation's number for `role`, or NaN, and report the values that `is_allowed` rejects."""
    numbers = np.full(len(annotations), np.nan)
    for column in _list_detail_columns(annotations, role):
        uses_column = np.array([details.get(role) == column for details in annotations.detail_columns])[
            annotations.annotator
        ]
        rows, values = annotations.row[uses_column], cells.parse_numbers(table[column])
        is_valid = is_allowed(values)[rows]
        invalid_rows = np.sort(rows[~is_valid & is_non_blank(table[column])[rows]])
        errors.add_row_errors(table, invalid_rows, column, _make_error_describer(table, column, role))
        numbers[uses_column] = np.where(is_valid, values[rows], np.nan)
    return numbers


def _make_error_describer(table: Table, column: str, role: str) -> Callable[[int], str]:
    if role == "seconds":
        return lambda row: msg("{text!r} is not a number of seconds.", text=table.get_cell(row, column)[:40])
    return lambda row: msg("{text!r} is not a confidence from 1 to 5.", text=table.get_cell(row, column)[:40])
