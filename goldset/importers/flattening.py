"""Flatten the nested records of other annotation tools' exports into tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow.compute as pc

from goldset.i18n import msg
from goldset.importers.roles import ItemColumnMapping
from goldset.serialization import JsonDecodeError, decode_json, encode_json
from goldset.tabular.arrays import to_numpy
from goldset.tabular.cells import format_cell
from goldset.tabular.columns import find_column
from goldset.tabular.records import from_records
from goldset.tabular.table import ErrorCollector, Table, format_file_location

Record = dict[str, Any]

ANNOTATOR_COLUMN = "annotator"
UNKNOWN_ANNOTATOR = "unknown"
EVIDENCE_COLUMN = "evidence spans"


@dataclass(frozen=True)
class SourceTable:
    """A table, with the column mapping and notes that its source format implies."""

    table: Table
    tool: str | None = None  # the exporting tool; in an export, a later annotation replaces an earlier one
    columns: ItemColumnMapping = field(default_factory=ItemColumnMapping)
    notes: tuple[str, ...] = ()
    ignored_columns: frozenset[str] = frozenset()  # columns that are not the item's metadata
    set_column: str | None = None  # a column of clause codes, even if no cell has more than one
    is_blank_answer_empty_set: bool = False  # in a column of sets, an annotator's blank cell means no violation


def flatten_records(
    table: Table, tool: str, expand_record: Callable[[Record], Iterable[Record]], *columns: str
) -> Table:
    """Return a table of the records that `expand_record` yields for each row, whose JSON cells are parsed first.

    Only `columns` are read, if any are given. A row with an unexpected structure is an error that names `tool`.
    """
    errors = ErrorCollector(table.name)
    selected_columns = [name for name in columns or table.header if name in table.columns]
    nested_columns = [name for name in selected_columns if name in table.nested]

    def iter_numbered_records() -> Iterator[tuple[int, Record]]:
        for line, cells in zip(table.get_line_numbers().tolist(), table.iter_rows(*selected_columns), strict=True):
            try:
                records = list(expand_record(cells | {name: parse_json_cell(cells[name]) for name in nested_columns}))
            except AttributeError, LookupError, TypeError, ValueError:
                errors.add_error(
                    format_file_location(table.name, table.unit, line),
                    msg("This does not match the export format of {tool}.", tool=tool),
                )
            else:
                yield from ((line, record) for record in records)

    return from_records(table.name, iter_numbered_records(), table.unit, errors)


def parse_json_cell(cell: str) -> Any:
    """Return the JSON list or object in `cell`, or else `cell` itself."""
    try:
        return decode_json(cell) if cell.startswith(("[", "{")) else cell
    except JsonDecodeError:
        return cell


def rename_conflicting_fields(item: Mapping[str, Any], reserved_names: Collection[str]) -> Record:
    """Return `item` with the prefix `data.` on each field whose name is in `reserved_names`."""
    return {f"data.{name}" if name in reserved_names else name: value for name, value in item.items()}


def format_answer(answer: Any, separator: str = ", ") -> str:
    return (
        separator.join(format_answer(element) for element in answer)
        if isinstance(answer, list)
        else format_cell(answer)
    )


def format_choices(choices: Iterable[str]) -> str:
    """Return the distinct `choices` as a JSON list, or "" if there are none."""
    distinct_choices = list(dict.fromkeys(choices))
    return encode_json(distinct_choices).decode() if distinct_choices else ""


def format_selection(answer: Any) -> str:
    """Return the one selected choice as text, or several as a sorted JSON list."""
    choices = sorted(set(map(format_answer, answer))) if isinstance(answer, list) else []
    return format_choices(choices) if len(choices) > 1 else format_answer(choices or answer)


def map_question_columns(
    table: Table, requested: ItemColumnMapping, question_types: Mapping[str, str]
) -> ItemColumnMapping:
    """Select the questions that hold the label, rationale, confidence and clauses.

    `question_types` maps each question to `choice`, `number` or `text`.
    """
    non_question_columns = [name for name in table.header if name not in question_types]
    columns = ItemColumnMapping(annotator=ANNOTATOR_COLUMN)
    for role in ("confidence", "clauses", "unknown_clauses", "rationale", "label"):
        fallbacks = ("comment", "comments", "note", "notes", "コメント", "メモ") if role == "rationale" else ()
        excluded = {*non_question_columns, *columns.get_used_columns(), *requested.get_used_columns()}
        columns = columns.with_column(role, find_column(table, role, fallbacks=fallbacks, excluded=excluded) or "")
    unused_questions = [
        name
        for name in question_types
        if name in table.columns and name not in columns.get_used_columns() | requested.get_used_columns()
    ]
    text_questions, choice_questions, number_questions = (
        [name for name in unused_questions if question_types[name] == question_type]
        for question_type in ("text", "choice", "number")
    )
    if not columns.rationale and len(text_questions) == 1:
        columns = replace(columns, rationale=text_questions[0])
    set_questions = [name for name in choice_questions if to_numpy(pc.starts_with(table[name], '["')).any()]
    has_other_label = columns.label or requested.label or len(choice_questions) > 1
    if not columns.clauses and len(set_questions) == 1 and has_other_label:
        columns = replace(columns, clauses=set_questions[0])
        choice_questions.remove(set_questions[0])
    if columns.label or requested.label:
        return columns
    candidates = choice_questions or number_questions
    if not candidates and columns.clauses:
        return columns  # the clauses imply the label
    if len(candidates) > 1:
        return replace(columns, label=None)  # ambiguous, so the user must select the label column
    return replace(columns, label=candidates[0]) if candidates else ItemColumnMapping(annotator="")


def find_id_column(table: Table, fallback: str, questions: Collection[str] = ()) -> str | None:
    """Return the column of the user's own ids if the export has one, and otherwise `fallback`, the tool's."""
    return find_column(table, "id", excluded=[fallback, *questions]) or (
        fallback if fallback in table.columns else None
    )
