"""Read a file of unlabelled items with models' scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldset.domain.enums import TaskKind
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.importers.field_columns import ProjectFields
from goldset.importers.field_values import read_field_values
from goldset.importers.flattening import SourceTable
from goldset.importers.item_columns import select_item_columns
from goldset.importers.item_table import derive_item_ids
from goldset.importers.roles import ItemColumnMapping
from goldset.tabular import cells, validation
from goldset.tabular.arrays import is_non_blank
from goldset.tabular.columns import SYNONYMS, format_names, normalize_heading, resolve_column
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import read_ids


@dataclass(frozen=True)
class CandidateTable:
    table: Table  # without the score columns, which must not bias annotators
    columns: ItemColumnMapping
    ids: pa.ChunkedArray
    texts: pa.ChunkedArray
    score_columns: tuple[str, ...]
    scores: NDArray[np.float64]  # a row for each item and a column for each model. NaN where there is none
    categories: NDArray[Any]  # indexes into `cells.CATEGORIES`, or negative


def read_candidates(
    table: Table, kind: TaskKind, requested: ItemColumnMapping, scores: Sequence[str] | None, project: ProjectFields
) -> CandidateTable:
    """Read candidate items and the score columns named in `scores`.

    If `scores` is empty, the numeric columns whose heading begins or ends with a synonym of "score" are used.
    """
    names = [resolve_column(table, name, field="scores") for name in scores] if scores else _find_score_columns(table)
    errors = ErrorCollector(table.name)
    values = np.column_stack([_read_scores(table, name, errors) for name in names])
    item_table = replace(table, columns={name: column for name, column in table.columns.items() if name not in names})
    columns = select_item_columns(
        SourceTable(item_table), replace(requested, gold="", annotator="", annotators=()), kind, project=project
    )
    content = {role: item_table[name] for role, name in columns.get_columns_by_role().items()}
    content |= read_field_values(item_table, columns, errors)
    if "text" not in content:
        raise InvalidInputError(
            msg("{file} has no text column, which candidate selection requires.", file=table.name), field="text"
        )
    ids = read_ids(item_table, columns.id, errors) if columns.id else derive_item_ids(content, kind)
    categories = validation.read_categories(item_table, columns.category, errors) if columns.category else None
    errors.raise_if_any()
    categories = np.full(len(table), cells.EMPTY) if categories is None else categories
    return CandidateTable(item_table, columns, ids, content["text"], tuple(names), values, categories)


def _find_score_columns(table: Table) -> list[str]:
    synonyms = SYNONYMS["score"]
    score_columns = [
        name
        for name in table.header
        if normalize_heading(name).startswith(synonyms) or normalize_heading(name).endswith(synonyms)
    ]
    score_columns = [
        name for name in score_columns if np.isfinite(cells.parse_numbers(table.take_first_rows(1000)[name])).any()
    ]
    if not score_columns:
        raise InvalidInputError(
            msg(
                "{file} has no score column. Select one for each model with {scores}. Its columns are: {columns}.",
                file=table.name,
                columns=format_names(table.header),
                scores=param("scores"),
            ),
            field="scores",
        )
    return score_columns


def _read_scores(table: Table, name: str, errors: ErrorCollector) -> NDArray[np.float64]:
    values = cells.parse_numbers(table[name])
    invalid_rows = np.flatnonzero(np.isnan(values) & is_non_blank(table[name]))
    errors.add_row_errors(
        table,
        invalid_rows,
        name,
        lambda row: msg("A score must be a number or empty; got {text!r}.", text=table.get_cell(row, name)[:40]),
    )
    return values
