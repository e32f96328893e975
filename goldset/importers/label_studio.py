"""Read Label Studio's JSON, JSON-MIN and CSV exports."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldset.i18n import nmsg
from goldset.importers import flattening
from goldset.importers.evidence import convert_label_studio_region
from goldset.importers.flattening import ANNOTATOR_COLUMN, EVIDENCE_COLUMN, UNKNOWN_ANNOTATOR, Record, SourceTable
from goldset.importers.roles import DETAIL_ROLES, ItemColumnMapping
from goldset.tabular.arrays import dictionary_encode, is_non_blank, to_arrow, to_numpy, to_string_array
from goldset.tabular.cells import parse_numbers
from goldset.tabular.columns import find_column, normalize_heading
from goldset.tabular.table import Table

TOOL = "Label Studio"

_TASK_COLUMN = "task"
_SPAN_LABELS_COLUMN = "span labels"
_INTERNAL_COLUMNS = frozenset(
    {"id", ANNOTATOR_COLUMN, "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
)
_INTERNAL_COLUMNS_BY_HEADING = {normalize_heading(name): name for name in _INTERNAL_COLUMNS}
_QUESTION_TYPES = {
    "choices": "choice",
    "taxonomy": "choice",
    "selected": "choice",
    "rating": "number",
    "number": "number",
}
_REGIONS_PATTERN = r'(?s)^\[\s*\{.*"(?:start|end)"\s*:.*"(?:paragraph)?labels"\s*:'
_PAIRWISE_LABELS = {"left": "A", "right": "B"}


def read_export(table: Table, requested: ItemColumnMapping) -> SourceTable | None:
    """Return `table` with a row for each annotation, or None if it is not a Label Studio export."""
    if "data" in table.nested and (table.nested & {"annotations", "completions"} or len(table.header) == 1):
        return _read_tasks(table, requested)
    internal_names = {
        name: _INTERNAL_COLUMNS_BY_HEADING[normalize_heading(name)]
        for name in table.header
        if normalize_heading(name) in _INTERNAL_COLUMNS_BY_HEADING
    }
    internal_columns = set(internal_names.values())
    if {"id", ANNOTATOR_COLUMN, "annotation_id"} <= internal_columns and {"lead_time", "created_at"} & internal_columns:
        # Restore the headings that were edited in a spreadsheet.
        renamed_columns = {
            name: canonical_name
            for name, canonical_name in internal_names.items()
            if canonical_name not in table.columns
        }
        return _read_flat(
            replace(table, columns={renamed_columns.get(name, name): table[name] for name in table.header}), requested
        )
    return None


def _read_tasks(source: Table, requested: ItemColumnMapping) -> SourceTable:
    question_types: dict[str, str] = {}
    omitted_counts: Counter[str] = Counter()

    def expand_task(task: Record) -> Iterator[Record]:
        annotations = task.get("annotations") or task.get("completions") or []
        submitted = [
            annotation
            for annotation in annotations
            if not annotation.get("was_cancelled") and not annotation.get("skipped")
        ]
        omitted_counts["skips"] += len(annotations) - len(submitted)
        omitted_counts["others"] += len(task.get("drafts") or ()) + len(task.get("predictions") or ())
        submitted.sort(key=lambda annotation: annotation.get("id") or 0)
        records = [
            _flatten_annotation(annotation, number, task["data"], question_types)
            for number, annotation in enumerate(submitted, 1)
        ]
        for record in records or [{}]:
            yield {"data": task["data"].copy(), _TASK_COLUMN: task.get("id"), **record}

    def merge_data_fields(record: Record) -> list[Record]:
        return [
            flattening.rename_conflicting_fields(
                record.pop("data"), {*question_types, _TASK_COLUMN, ANNOTATOR_COLUMN, "lead_time"}
            )
            | record
        ]

    # Two passes, because a field of the first task can share its name with a question that only the last answers.
    annotation_table = flattening.flatten_records(
        source, TOOL, expand_task, "id", "data", "annotations", "completions", "drafts", "predictions"
    )
    table = flattening.flatten_records(annotation_table, TOOL, merge_data_fields)
    task_column = _TASK_COLUMN if is_non_blank(table[_TASK_COLUMN]).all() else ""
    columns = replace(
        flattening.map_question_columns(table, requested, question_types),
        id=flattening.find_id_column(table, task_column, question_types),
    )
    notes = []
    if skip_count := omitted_counts["skips"]:
        notes.append(nmsg("{n:,} skipped annotation is omitted.", "{n:,} skipped annotations are omitted.", skip_count))
    if other_count := omitted_counts["others"]:
        notes.append(
            nmsg("{n:,} draft or prediction is omitted.", "{n:,} drafts or predictions are omitted.", other_count)
        )
    ignored_columns = frozenset({*question_types, _TASK_COLUMN, ANNOTATOR_COLUMN, "lead_time"})
    rows = SourceTable(table, TOOL, columns, tuple(notes), ignored_columns, is_blank_answer_empty_set=True)
    return _select_evidence(rows, requested, has_label=columns.annotator != "")


def _select_evidence(rows: SourceTable, requested: ItemColumnMapping, *, has_label: bool) -> SourceTable:
    """Select the spans, if there are any, as evidence. Without another answer, their labels give the label."""
    table = rows.table
    if EVIDENCE_COLUMN not in table.columns:
        return rows
    rows = replace(rows, ignored_columns=rows.ignored_columns | {EVIDENCE_COLUMN})
    columns = replace(rows.columns, evidence=EVIDENCE_COLUMN)
    if has_label or requested.label or requested.evidence == "":
        return replace(rows, columns=columns)
    codes = [
        flattening.format_choices(span["clause"] for span in flattening.parse_json_cell(cell))
        for cell in table[EVIDENCE_COLUMN].to_pylist()
    ]
    return replace(
        rows,
        table=replace(
            table, columns={**table.columns, _SPAN_LABELS_COLUMN: pa.chunked_array([to_string_array(codes)])}
        ),
        columns=replace(columns, annotator=ANNOTATOR_COLUMN, label=_SPAN_LABELS_COLUMN),
        set_column=_SPAN_LABELS_COLUMN,
    )


def _flatten_annotation(annotation: Record, number: int, data: Record, question_types: dict[str, str]) -> Record:
    """Return the annotator, duration and answers of `annotation`, and add its questions to `question_types`."""
    annotator = annotation.get("completed_by")
    annotator = (annotator.get("email") or annotator.get("id")) if isinstance(annotator, dict) else annotator
    record = {
        ANNOTATOR_COLUMN: f"{UNKNOWN_ANNOTATOR} {number}" if annotator is None else annotator,
        "lead_time": annotation.get("lead_time"),
    }
    spans = []
    for result in annotation.get("result") or ():
        spans += convert_label_studio_region(result.get("value"), data, result.get("to_name"))
        if answer := _parse_answer(result.get("value")):
            question = str(result["from_name"])
            question_types[question], record[question] = answer
    return record | ({EVIDENCE_COLUMN: spans} if spans else {})


def _parse_answer(value: Any) -> tuple[str, str] | None:
    """Return the question type and text of an item-level answer, or None for a span, a region or anything else."""
    if not isinstance(value, dict) or {"start", "x", "points"} & set(value):
        return None
    for name, question_type in _QUESTION_TYPES.items():
        if name in value:
            return question_type, _PAIRWISE_LABELS.get(
                value[name], ""
            ) if name == "selected" else flattening.format_selection(value[name])
    return ("text", flattening.format_answer(value["text"], "\n")) if "text" in value else None


def _read_flat(source: Table, requested: ItemColumnMapping) -> SourceTable:
    """Read an export with a row for each annotation, in which questions and item fields are indistinguishable."""
    table = source.take_rows(np.lexsort((parse_numbers(source["annotation_id"]), dictionary_encode(source["id"])[1])))
    table = _combine_region_columns(table)
    columns = replace(
        requested.resolve_names(table),
        annotator=ANNOTATOR_COLUMN,
        id=requested.id or flattening.find_id_column(table, "id"),
    )
    columns = columns.infer_roles(table, "label", *DETAIL_ROLES, "text", "image", "gold")
    if not columns.rationale and requested.rationale is None:
        comment_column = find_column(
            table, "comment", fallbacks=("comments", "notes", "コメント"), excluded=columns.get_used_columns()
        )
        columns = replace(columns, rationale=comment_column)
    used_columns = columns.get_used_columns() | _INTERNAL_COLUMNS | {EVIDENCE_COLUMN}
    unused_columns = [name for name in table.header if name not in used_columns]
    if not columns.label and len(unused_columns) == 1:
        columns = replace(columns, label=unused_columns[0])
    answers = {
        name: _unwrap_answers(table[name]) for role in ("label", *DETAIL_ROLES) if (name := getattr(columns, role))
    }
    table = replace(table, columns={**table.columns, **answers})
    rows = SourceTable(table, TOOL, columns, ignored_columns=_INTERNAL_COLUMNS, is_blank_answer_empty_set=True)
    return _select_evidence(rows, requested, has_label=bool(columns.label or columns.clauses or unused_columns))


def _combine_region_columns(table: Table) -> Table:
    """Replace the columns of text regions in a flat export with one column of spans."""
    names = [name for name in table.header if to_numpy(pc.match_substring_regex(table[name], _REGIONS_PATTERN)).any()]
    if not names:
        return table

    def convert_row(row: Record) -> list[Record]:
        data = {name: flattening.parse_json_cell(cell) if isinstance(cell, str) else cell for name, cell in row.items()}
        regions = [region for name in names for region in data.pop(name) or ()]
        spans = [span for region in regions for span in convert_label_studio_region(region, data, None)]
        return [{"id": row["id"], EVIDENCE_COLUMN: spans or None}]

    evidence = flattening.flatten_records(table, TOOL, convert_row)[EVIDENCE_COLUMN]
    columns = {name: table[name] for name in table.header if name not in names}
    return replace(table, columns=columns | {EVIDENCE_COLUMN: evidence})


def _unwrap_answers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace each JSON answer in `column` with its text: `[{"rating": 4}]` becomes `4`."""

    def format_value(value: Any) -> str:
        if isinstance(value, list):
            return "\n".join(map(format_value, value))
        return answer[1] if (answer := _parse_answer(value)) else flattening.format_answer(value)

    values, value_indexes = dictionary_encode(column)
    return pa.chunked_array(
        [
            to_string_array([format_value(flattening.parse_json_cell(cell)) for cell in values.to_pylist()]).take(
                to_arrow(value_indexes)
            )
        ]
    )
