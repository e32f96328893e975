"""Read a table, or an export of another annotation tool, as flat rows.

The formats are Argilla 2 records (nested or flat), doccano's text classification export (a zip archive with a file for
each annotator, or one such file), Prodigy's `db-out`, and those of `label_studio`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from goldset.domain import limits
from goldset.domain.labels import LabelSet
from goldset.i18n import msg, nmsg
from goldset.importers import flattening, label_studio
from goldset.importers.flattening import ANNOTATOR_COLUMN, EVIDENCE_COLUMN, UNKNOWN_ANNOTATOR, Record, SourceTable
from goldset.importers.roles import ItemColumnMapping
from goldset.tabular.arrays import is_non_blank, to_string_scalar
from goldset.tabular.cells import list_distinct_labels
from goldset.tabular.reader import Source, read_table
from goldset.tabular.sources import Upload, is_zip, load_file, open_zip_entries
from goldset.tabular.table import Table, unescape_export

ARGILLA_TOOL = "Argilla"

ArgillaResponse = tuple[str, Any, Any]  # (question, annotator, answer)


def read_argilla(source: Table, requested: ItemColumnMapping) -> SourceTable | None:
    """Return `source` with a row for each annotation, or None if it is not an Argilla export."""
    if {"fields", "responses"} <= source.nested:
        return _read_nested_argilla(source, requested)
    questions = [name.removesuffix(".responses.users") for name in source.header if name.endswith(".responses.users")]
    return _read_flat_argilla(source, requested, questions) if questions else None


def _read_nested_argilla(source: Table, requested: ItemColumnMapping) -> SourceTable:
    question_types: dict[str, str] = {}
    parsed_responses = (flattening.parse_json_cell(cell) for cell in source["responses"].to_pylist())
    questions = {name for responses in parsed_responses if isinstance(responses, dict) for name in responses}

    def expand_record(record: Record) -> Iterator[Record]:
        item = {"id": record.get("id"), **(record.get("metadata") or {}), **record["fields"]}
        responses = (record["responses"] or {}).items()
        answers = [
            (name, response.get("user_id"), response.get("value"))
            for name, question_responses in responses
            for response in question_responses
        ]
        return _group_argilla_responses(
            flattening.rename_conflicting_fields(item, {*questions, ANNOTATOR_COLUMN}), answers, question_types
        )

    table = flattening.flatten_records(source, ARGILLA_TOOL, expand_record, "id", "fields", "metadata", "responses")
    note = msg(
        "This file does not distinguish drafts from submitted answers, so all are imported. Argilla's "
        "flat export (to_list with flatten=True) distinguishes them."
    )
    return _make_argilla_table(table, requested, question_types, [note])


def _read_flat_argilla(source: Table, requested: ItemColumnMapping, questions: list[str]) -> SourceTable:
    question_types: dict[str, str] = {}
    draft_count = 0
    item_columns = [name for name in source.header if ".responses" not in name and ".suggestion" not in name]

    def expand_record(record: Record) -> Iterator[Record]:
        nonlocal draft_count
        answers: list[ArgillaResponse] = []
        for name in questions:
            lists = [_parse_json_list(record[f"{name}.responses{part}"]) for part in ("", ".users", ".status")]
            for value, annotator, status in zip(*lists, strict=True):
                if status == "submitted":
                    answers.append((name, annotator, value))
                else:
                    draft_count += 1
        item = {name: record[name] for name in item_columns if name not in ("status", "_server_id")}
        return _group_argilla_responses(
            flattening.rename_conflicting_fields(item, {*questions, ANNOTATOR_COLUMN}), answers, question_types
        )

    table = flattening.flatten_records(source, ARGILLA_TOOL, expand_record)
    note = nmsg(
        "{n:,} draft or discarded answer is omitted.", "{n:,} draft or discarded answers are omitted.", draft_count
    )
    return _make_argilla_table(table, requested, question_types, [note] if draft_count else [])


def _parse_json_list(value: Any) -> list[Any]:
    parsed_value = (flattening.parse_json_cell(value) if isinstance(value, str) else value) or []
    if not isinstance(parsed_value, list):
        raise TypeError
    return parsed_value


def _group_argilla_responses(
    item: Record, answers: Iterable[ArgillaResponse], question_types: dict[str, str]
) -> Iterator[Record]:
    """Return a record for each annotator of `item`, and add the answered questions to `question_types`."""
    annotations: dict[str, Record] = {}
    for question, user, value in answers:
        if value is not None:
            annotator = UNKNOWN_ANNOTATOR if user in (None, "None") else str(user)
            annotations.setdefault(annotator, {ANNOTATOR_COLUMN: annotator})[question] = flattening.format_selection(
                value
            )
            is_free_text = question_types.get(question) == "text" or (isinstance(value, str) and len(value) > 40)
            question_types[question] = (
                "text" if is_free_text else "number" if isinstance(value, int | float) else "choice"
            )
    return (item | annotation for annotation in list(annotations.values()) or [{}])


def _make_argilla_table(
    table: Table, requested: ItemColumnMapping, question_types: dict[str, str], notes: list[Any]
) -> SourceTable:
    columns = replace(
        flattening.map_question_columns(table, requested, question_types),
        id=flattening.find_id_column(table, "id", question_types),
    )
    ignored_columns = frozenset({*question_types, ANNOTATOR_COLUMN, "id"})
    return SourceTable(table, ARGILLA_TOOL, columns, tuple(notes), ignored_columns, is_blank_answer_empty_set=True)


DOCCANO_TOOL = "doccano"


def is_doccano_export(table: Table) -> bool:
    has_list_columns = "label" in table.nested and "Comments" in table.nested
    return has_list_columns and "text" in table.columns


def read_doccano(name: str, files: Sequence[Table]) -> SourceTable:
    """Combine `files`, one for each annotator, into a table with a row for each annotation."""
    table = _concat_tables(name, [_flatten_doccano_file(file) for file in files])
    columns = ItemColumnMapping(
        id=flattening.find_id_column(table, "id"), annotator=ANNOTATOR_COLUMN, label="label", rationale="Comments"
    )
    if EVIDENCE_COLUMN not in table.columns:
        return SourceTable(table, DOCCANO_TOOL, columns, ignored_columns=frozenset({"id"}))
    columns = replace(columns, evidence=EVIDENCE_COLUMN)
    return SourceTable(table, DOCCANO_TOOL, columns, (), frozenset({"id", EVIDENCE_COLUMN}), set_column="label")


def _flatten_doccano_file(file: Table) -> Table:
    annotator = PurePosixPath(file.name.removesuffix(".gz")).stem  # only the file name identifies the annotator

    def expand_record(row: Record) -> list[Record]:
        choices = row.pop("label")
        answers: Record = {"Comments": flattening.format_answer(row.pop("Comments", ""), "\n")}
        if isinstance(choices, list) and any(isinstance(choice, list) for choice in choices):
            answers[EVIDENCE_COLUMN] = [
                {"clause": code, "field": "text", "start": start, "end": end} for start, end, code in choices
            ]
            choices = [code for _, _, code in choices]
        answers = {"label": flattening.format_selection(choices), **answers}
        return [flattening.rename_conflicting_fields(row, [ANNOTATOR_COLUMN]) | {ANNOTATOR_COLUMN: annotator} | answers]

    return flattening.flatten_records(file, DOCCANO_TOOL, expand_record)


def _concat_tables(name: str, tables: Sequence[Table]) -> Table:
    header = dict.fromkeys(column for table in tables for column in table.header)
    parts = {
        column: [
            table[column].chunks if column in table.columns else [pa.repeat(to_string_scalar(""), len(table))]
            for table in tables
        ]
        for column in header
    }
    columns = {
        column: pa.chunked_array([chunk for chunks in parts[column] for chunk in chunks], pa.string())
        for column in header
    }
    line_numbers = np.concatenate([table.get_line_numbers() for table in tables])
    return replace(tables[0], name=name, columns=columns, get_line_numbers=lambda: line_numbers)


PRODIGY_TOOL = "Prodigy"

_PRODIGY_KEYS = (
    "answer",
    "accept",
    "options",
    "label",
    "meta",
    "config",
    "score",
    "priority",
    "spans",
    "tokens",
    "html",
)


def read_prodigy(source: Table, labels: LabelSet | None) -> SourceTable | None:
    """Return `source` with a row for each annotation, or None if it is not a Prodigy export."""
    if "answer" not in source.columns or not {"_input_hash", "_task_hash", "_view_id"} & set(source.header):
        return None
    task_labels = labels or _infer_prodigy_labels(
        list_distinct_labels(source["label"]) if "label" in source.columns else []
    )

    clause_answers = _group_prodigy_clause_answers(source, labels)
    clause_columns = sorted({code for answers in clause_answers.values() for code in answers})
    has_clause_columns = bool(clause_answers)
    is_multiple_choice = _is_prodigy_multiple_choice(source)

    def expand_record(row: Record) -> list[Record]:
        item_fields = {
            name: value for name, value in row.items() if name not in _PRODIGY_KEYS and not name.startswith("_")
        }
        meta = {name: value for name, value in (row.get("meta") or {}).items() if name not in ("score", "pattern")}
        annotation: Record = {ANNOTATOR_COLUMN: _get_prodigy_annotator(row)}
        if not has_clause_columns:
            annotation["label"] = _get_prodigy_label(row, task_labels, is_multiple_choice=is_multiple_choice)
        elif (answers := clause_answers.pop((row["_input_hash"], annotation[ANNOTATOR_COLUMN]), None)) is None:
            return []  # an earlier row has all of this annotator's answers
        else:
            annotation |= dict.fromkeys(clause_columns, "") | answers
        return [
            flattening.rename_conflicting_fields(meta | item_fields, annotation)
            | annotation
            | {"_input_hash": row.get("_input_hash")}
        ]

    table = flattening.flatten_records(source, PRODIGY_TOOL, expand_record)
    columns = ItemColumnMapping(
        id=flattening.find_id_column(table, "_input_hash" if "_input_hash" in source.columns else ""),
        annotator=ANNOTATOR_COLUMN,
        label="label",
        rationale="user_input" if "user_input" in table.columns else None,
    )
    if has_clause_columns:
        columns = replace(columns, label="", clause_columns=clause_columns)
        return SourceTable(table, PRODIGY_TOOL, columns, ignored_columns=frozenset({"_input_hash"}))
    unlabelled_count = int((~is_non_blank(table["label"])).sum())
    note = nmsg(
        "{n:,} ignored or unlabelled answer is omitted.",
        "{n:,} ignored or unlabelled answers are omitted.",
        unlabelled_count,
    )
    return SourceTable(table, PRODIGY_TOOL, columns, (note,) if unlabelled_count else (), frozenset({"_input_hash"}))


def _get_prodigy_annotator(row: Record) -> str:
    return str(row.get("_annotator_id") or row.get("_session_id") or UNKNOWN_ANNOTATOR)


def _is_prodigy_multiple_choice(source: Table) -> bool:
    """Return True if any answer in `source` selects several options."""
    answers = map(flattening.parse_json_cell, source["accept"].to_pylist() if "accept" in source.columns else ())
    return any(isinstance(answer, list) and len(answer) > 1 for answer in answers)


def _group_prodigy_clause_answers(source: Table, labels: LabelSet | None) -> dict[tuple[str, str], dict[str, str]]:
    """Return each clause's cell by (input hash, annotator), if the task asks a yes-or-no question for each clause."""
    if not {"label", "_input_hash"} <= set(source.header) or "accept" in source.columns:
        return {}
    codes, known_labels = list_distinct_labels(source["label"]), labels or LabelSet(("NG", "OK"))
    if len(codes) < 2 or all(known_labels.find_code(code) is not None for code in codes):
        return {}
    names = [
        name for name in ("_input_hash", "_annotator_id", "_session_id", "label", "answer") if name in source.columns
    ]
    answers: dict[tuple[str, str], dict[str, str]] = {}
    for row in source.iter_rows(*names):
        clause_cells = answers.setdefault((row["_input_hash"], _get_prodigy_annotator(row)), {})
        if code := row["label"].strip():
            clause_cells[code] = {"accept": "1", "reject": "0"}.get(row["answer"]) or clause_cells.get(code, "")
    return answers if any(len(clause_cells) > 1 for clause_cells in answers.values()) else {}


def _get_prodigy_label(row: Record, labels: LabelSet, *, is_multiple_choice: bool) -> str:
    """Return the selected option, or for a binary task the label that accepting or rejecting implies, or else ""."""
    if isinstance(row.get("accept"), list):
        selection = flattening.format_selection(row["accept"]) or ("[]" if is_multiple_choice else "")
        return selection if row["answer"] == "accept" else ""
    label = flattening.format_answer(row.get("label"))
    if row["answer"] == "reject" and len(labels.names) == 2 and (code := labels.find_code(label)) is not None:
        return labels.names[1 - code]
    return label if row["answer"] == "accept" else ""


def _infer_prodigy_labels(task_labels: Sequence[str]) -> LabelSet:
    """Return the labels of a task that no project defines. A task about one label also gets its negation."""
    if len(task_labels) != 1:
        return LabelSet(tuple(task_labels))
    default_labels = LabelSet(("NG", "OK"))
    return (
        default_labels
        if default_labels.find_code(task_labels[0]) is not None
        else LabelSet((task_labels[0], f"not {task_labels[0]}"))
    )


def read_source_table(
    source: Source,
    requested: ItemColumnMapping,
    *,
    labels: LabelSet | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> SourceTable:
    """Read `source`, flattening it if it is another annotation tool's export."""
    if isinstance(source, str | PathLike | Upload):
        source = load_file(source)
        if files := _read_doccano_zip(source, encoding):
            return read_doccano(source.name, files)
    table = unescape_export(read_table(source, encoding=encoding, sheet=sheet))
    if not len(table):
        return SourceTable(table)
    if is_doccano_export(table):
        return read_doccano(table.name, [table])
    return (
        label_studio.read_export(table, requested)
        or read_prodigy(table, labels)
        or read_argilla(table, requested)
        or SourceTable(table)
    )


def _read_doccano_zip(file: Upload, encoding: str | None) -> list[Table]:
    """Return the tables in `file` if it is a doccano zip archive, and otherwise an empty list."""
    files = open_zip_entries(file) if is_zip(file) else {}
    # Skip the hidden files that macOS adds.
    paths = sorted(path for path in map(PurePosixPath, files) if not path.name.startswith("."))
    if not all(path.suffix in (".jsonl", ".json", ".csv") for path in paths):
        return []
    uploads = (Upload(path.name, files[str(path)](limits.UNPACKED_BYTES)) for path in paths if str(path) in files)
    tables = [read_table(upload, encoding=encoding) for upload in uploads if upload.data.strip()]
    tables = [table for table in tables if len(table)]
    return tables if all({"text", "label", "Comments"} <= set(table.header) for table in tables) else []
