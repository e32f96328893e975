"""Select the column for each role in an item import."""

from dataclasses import replace
from typing import NoReturn

from goldset.domain.enums import TaskKind
from goldset.domain.fields import CONTENT_COLUMN_NAMES, list_columns
from goldset.domain.labels import LabelSet
from goldset.domain.task_types import get_task_type
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.importers.clauses import has_clause_gold
from goldset.importers.field_columns import (
    NEW_PROJECT,
    ProjectFields,
    check_unused_content,
    make_missing_fields_error,
    select_field_columns,
)
from goldset.importers.flattening import SourceTable
from goldset.importers.roles import (
    CLAUSE_ROLES,
    ItemColumnMapping,
    find_detail_columns,
    find_numbered_annotator_columns,
    infer_long_format_columns,
)
from goldset.tabular import cells
from goldset.tabular.columns import find_column, require_column
from goldset.tabular.table import Table
from goldset.tabular.validation import find_category_column


def select_item_columns(
    rows: SourceTable,
    requested: ItemColumnMapping,
    kind: TaskKind,
    *,
    silver: bool = False,
    project: ProjectFields = NEW_PROJECT,
) -> ItemColumnMapping:
    """Complete `requested` from the source format and the header, and check that the required columns exist."""
    table, task_type = rows.table, get_task_type(kind)
    # The source format's text and image columns are inferences, which named fields override.
    if requested.clause_columns:
        rows = replace(rows, columns=replace(rows.columns, clauses=None, unknown_clauses=None))
    columns = requested.with_defaults(replace(rows.columns, text=None, image=None)).resolve_names(table)
    columns = select_field_columns(table, columns, kind, project).with_defaults(rows.columns)
    if not task_type.has_answer_pair and (columns.answer_a or columns.answer_b):
        raise InvalidInputError(msg("Only a pairwise project's items have answers."), field="answer_a")
    columns = _infer_silver_label_column(table, columns) if silver else _infer_human_label_columns(table, columns)
    columns = columns.infer_roles(table, "id", *list_columns(task_type.fields), *task_type.model_columns, "group")
    columns = columns.infer_roles(table, "language", "translation_key", "tags")
    columns = infer_category_column(table, columns, requested)
    if requested.text is None and requested.fields is None:
        check_unused_content(table, columns, list_unused_columns(rows, columns), project)
    if project.named_fields and not (has_content(columns) or columns.id):
        raise make_missing_fields_error(table, project.named_fields)
    required_roles = task_type.required_columns if has_content(columns) else ()
    for role in required_roles if has_content(columns) or columns.id else ("text",):
        columns = columns.with_column(
            role, require_column(table, role, getattr(columns, role) or None, excluded=table.header)
        )
    return columns


def has_content(columns: ItemColumnMapping) -> bool:
    """Return True if a content column is selected. A file with none can only add to existing items."""
    return any(getattr(columns, role) for role in CONTENT_COLUMN_NAMES) or bool(columns.list_field_columns())


def list_unused_columns(rows: SourceTable, columns: ItemColumnMapping) -> list[str]:
    details = find_detail_columns(rows.table, columns.annotators or ())
    used = (
        columns.get_used_columns()
        | rows.ignored_columns
        | {name for roles in details.values() for name in roles.values()}
    )
    return [name for name in rows.table.header if name not in used]


def filter_label_columns(table: Table, names: list[str], labels: LabelSet) -> list[str]:
    """Return those of `names` that hold mostly labels, so that an invalid value is reported and hides no column."""
    sample = table.take_first_rows(1000)
    codes_by_column = {name: cells.encode_labels(sample[name], labels) for name in names}
    return [name for name, codes in codes_by_column.items() if (codes >= 0).sum() > (codes == cells.UNKNOWN).sum()]


def raise_silver_label_error() -> NoReturn:
    raise InvalidInputError(msg("Silver data cannot include gold labels or annotations."), field="silver")


def _infer_human_label_columns(table: Table, columns: ItemColumnMapping) -> ItemColumnMapping:
    requested_label = columns.label
    columns = infer_long_format_columns(table, columns).infer_roles(table, "gold")
    if requested_label and not columns.annotator:
        raise InvalidInputError(
            msg(
                "The labels in column {column!r} have no source. Select the column of annotators' names with "
                "{annotator}, select this column as {gold}, or set {silver} if they are a model's.",
                column=requested_label,
                annotator=param("annotator"),
                gold=param("gold"),
                silver=param("silver"),
            ),
            field="label",
        )
    if (columns.gold or has_clause_gold(columns)) and not columns.annotator and not columns.annotators:
        return columns.infer_roles(table, "rationale", *CLAUSE_ROLES)
    return columns


def _infer_silver_label_column(table: Table, columns: ItemColumnMapping) -> ItemColumnMapping:
    if columns.gold or columns.annotator or columns.annotators or columns.clause_columns:
        raise_silver_label_error()
    columns = replace(columns, clauses="")
    if columns.label is not None:
        return columns
    return replace(
        columns,
        label=find_column(table, "label", fallbacks=("prediction", "gold"), excluded=columns.get_used_columns()),
    )


def infer_category_column(table: Table, columns: ItemColumnMapping, requested: ItemColumnMapping) -> ItemColumnMapping:
    if requested.category is not None:
        return columns
    return replace(columns, category=find_category_column(table, replace(columns, category=None).get_used_columns()))


def infer_numbered_annotators(table: Table, columns: ItemColumnMapping) -> ItemColumnMapping:
    """Select columns such as `rater_1` and `rater_2` as annotators.

    Annotations produce gold labels, so call this only where the user is shown the inferred mapping.
    """
    if (
        columns.annotator
        or columns.annotators is not None
        or not (annotator_columns := find_numbered_annotator_columns(table, columns))
    ):
        return columns
    return replace(
        columns, annotators=annotator_columns, rationale=None, clauses=None, unknown_clauses=None, evidence=None
    )
