"""Read the gold owner's decisions from a table with a row for each item."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.fields import FieldType, list_columns
from goldset.domain.labels import LabelSet
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text
from goldset.importers.field_columns import ProjectFields, select_field_columns
from goldset.importers.field_values import read_field_values
from goldset.importers.item_columns import has_content, infer_category_column
from goldset.importers.item_table import derive_item_ids
from goldset.importers.roles import ItemColumnMapping
from goldset.tabular import cells, validation
from goldset.tabular.arrays import is_non_blank
from goldset.tabular.columns import find_column, require_column
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import check_duplicate_rows, group_rows, read_ids

_DECISION_HEADINGS = ("decision", "裁定", "final_label", "最終判定", "最終ラベル", "gold", "label")
_EXCLUSION_VALUES = frozenset({"exclude", "excluded", "除外"})


class DecisionRow(NamedTuple):
    row: int
    id: str
    label: str | None  # None excludes the item
    rationale: str
    category: str | None
    clauses: tuple[str, ...]
    evidence: str  # the unparsed cell


@dataclass(frozen=True)
class DecisionTable:
    table: Table  # the rows that have a label
    rows: list[DecisionRow]
    blank_count: int  # the number of rows with no label, which are skipped


def select_decision_columns(
    table: Table, requested: ItemColumnMapping, kind: TaskKind, project: ProjectFields
) -> ItemColumnMapping:
    """Complete `requested` from the header. Without an id column, items are identified by their content."""
    columns = requested.resolve_names(table).infer_roles(table, "id")
    if not columns.id and project.named_fields:
        columns = select_field_columns(table, columns, kind, project)
    content_roles = list_columns(get_task_type(kind).fields, FieldType.TEXT)
    if not columns.id and not has_content(columns := columns.infer_roles(table, *content_roles)):
        require_column(table, "id", excluded=table.header)
    if not columns.label:
        matches = (
            name
            for heading in _DECISION_HEADINGS
            if (name := find_column(table, heading, excluded=columns.get_used_columns()))
        )
        columns = replace(columns, label=next(matches, None) or require_column(table, "label", excluded=table.header))
    return infer_category_column(table, columns.infer_roles(table, "rationale", "clauses", "evidence"), requested)


def read_decisions(
    table: Table, columns: ItemColumnMapping, kind: TaskKind, labels: LabelSet, errors: ErrorCollector
) -> DecisionTable:
    """Return the valid decisions in `table`, and report the invalid ones. Rows with no label are only counted."""
    assert columns.label
    label_column, row_count, exclusion_code = columns.label, len(table), len(labels.names)
    table = table.take_rows(np.flatnonzero(is_non_blank(table[label_column])))
    if not len(table):
        return DecisionTable(table, [], row_count)

    def find_code(text: str) -> int | None:
        code = labels.find_code(text)
        return exclusion_code if code is None and normalize_text(text) in _EXCLUSION_VALUES else code

    codes = cells.encode_cells(table[label_column], find_code)
    errors.add_row_errors(
        table,
        np.flatnonzero(codes < 0),
        label_column,
        lambda row: labels.describe_unknown_label(table.get_cell(row, label_column)),
    )
    columns_by_role = {role: table[name] for role, name in columns.get_columns_by_role().items()}
    columns_by_role |= read_field_values(table, columns, errors)
    ids = read_ids(table, columns.id, errors) if columns.id else derive_item_ids(columns_by_role, kind)
    grouping = group_rows(ids)
    check_duplicate_rows(
        table,
        grouping,
        [name for name in (label_column, columns.category, columns.clauses, columns.evidence) if name],
        columns.id,
        errors,
    )
    validation.check_storable(table, columns.get_used_columns(), errors)
    if columns.rationale:
        validation.check_length(table, columns.rationale, limits.RATIONALE_CHARACTERS, errors)
    categories = validation.read_categories(table, columns.category, errors) if columns.category else codes * 0 - 1
    rationales, clause_cells, evidence_cells = (
        table[name].to_pylist() if name else [""] * len(table)
        for name in (columns.rationale, columns.clauses, columns.evidence)
    )
    rows = [
        DecisionRow(
            row,
            id,
            None if codes[row] == exclusion_code else labels.names[codes[row]],
            rationales[row],
            cells.CATEGORIES[categories[row]].value if categories[row] >= 0 else None,
            cells.parse_list(clause_cells[row]),
            evidence_cells[row].strip(),
        )
        for row, id in zip(grouping.first_rows.tolist(), grouping.ids.to_pylist(), strict=True)
        if id and codes[row] >= 0
    ]
    return DecisionTable(table, rows, row_count - len(table))
