"""Parses the clauses that a run names: a list of codes, a column for each clause, or a vendor's categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldset.datasets.clause_states import list_clause_codes
from goldset.datasets.gold_set import GoldSet
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.aligned_run import CLAUSE_COLUMN, CLAUSE_SCORE_COLUMN, NO_ANSWER
from goldset.scoring.predictions import Predictions
from goldset.tabular import cells
from goldset.tabular.arrays import dictionary_encode, to_arrow, to_string_array
from goldset.tabular.clause_columns import UNKNOWN, parse_clause_state
from goldset.tabular.columns import format_names

_EMPTY_LIST_WORDS = frozenset({"none", "null", "nan", "n/a", "-", "なし"})
_MAX_CODE_LENGTH = 80


def supports_clauses(gold: GoldSet) -> bool:
    """Return True if an item of `gold` can be a violation."""
    task_type = get_task_type(gold.kind)
    return bool(gold.labels.positive) and not (task_type.is_ranking or task_type.is_regression)


@dataclass(frozen=True)
class ClauseParser:
    """Resolves a model's codes and categories to the clauses of `gold`, directly or through the option `map`."""

    gold: GoldSet
    label_map: Mapping[str, str]

    @cached_property
    def codes(self) -> tuple[str, ...]:
        return list_clause_codes(self.gold) if supports_clauses(self.gold) else ()

    @cached_property
    def mapped_indices(self) -> dict[str, int]:
        """The clause index of each normalized key of `label_map` whose value is a clause code."""
        return {
            normalize_text(name): index
            for name, target in self.label_map.items()
            if (index := self._indices_by_code.get(normalize_text(target))) is not None
        }

    def select_label_entries(self) -> dict[str, str]:
        """Return `label_map` without the entries whose value is a clause code and not a label."""
        return {
            name: target
            for name, target in self.label_map.items()
            if self.gold.labels.find_code(target) is not None or normalize_text(name) not in self.mapped_indices
        }

    def find_index(self, name: str) -> int | None:
        key = normalize_text(name)
        return self.mapped_indices.get(key, self._indices_by_code.get(key))

    @cached_property
    def _indices_by_code(self) -> dict[str, int]:
        return {normalize_text(code): index for index, code in enumerate(self.codes)}


@dataclass(frozen=True)
class ClauseAnswers:
    """A run's clauses, with a row for each file row. `codes` is empty if the run's clauses are not scored."""

    codes: tuple[str, ...] = ()
    numbers: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    texts: Mapping[str, pa.Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def read_clause_answers(
    predictions: Predictions, parser: ClauseParser, flagged: NDArray[np.int8] | None
) -> ClauseAnswers:
    """Return the clause columns of `RunColumns`. `flagged` is the run's own verdict on each row, if it has one."""
    if predictions.clause_columns:
        return _read_clause_columns(predictions, parser)
    if predictions.clause_lists is None and not predictions.category_scores:
        return ClauseAnswers()
    scores = _merge_by_clause(parser, predictions.category_scores)
    if predictions.clause_lists is None:
        return (
            ClauseAnswers(parser.codes, _build_columns(parser, scores, is_scored=True)) if scores else ClauseAnswers()
        )
    return _read_clause_lists(predictions, parser, flagged, scores)


def _read_clause_lists(
    predictions: Predictions,
    parser: ClauseParser,
    flagged: NDArray[np.int8] | None,
    scores: Mapping[int, NDArray[np.float64]],
) -> ClauseAnswers:
    distinct_cells, cell_indices = dictionary_encode(predictions.clause_lists)
    # Each distinct cell is parsed once. The extra last column is the empty list.
    is_cited = np.zeros((len(parser.codes), len(distinct_cells) + 1), np.int8)
    unknown_names: list[Sequence[str]] = []
    indices_by_name: dict[str, int | None] = {}
    for cell_index, cell in enumerate(distinct_cells.to_pylist()):
        names = cells.parse_list(cell)
        indices_by_name |= {name: parser.find_index(name) for name in names if name not in indices_by_name}
        is_cited[[index for name in names if (index := indices_by_name[name]) is not None], cell_index] = 1
        unknown_names.append(
            [
                name[:_MAX_CODE_LENGTH]
                for name in names
                if indices_by_name[name] is None and normalize_text(name) not in _EMPTY_LIST_WORDS
            ]
        )
    if predictions.has_vendor_categories and not (parser.mapped_indices or scores or is_cited.any()):
        return ClauseAnswers()  # the vendor's taxonomy is unrelated to the policy
    unknown_names.append([])
    has_unknown_code = np.array(list(map(bool, unknown_names)))
    has_any_code = is_cited.any(axis=0) | has_unknown_code
    numbers: dict[str, NDArray[Any]] = {}
    if flagged is None and "score" not in predictions.roles:
        flagged = numbers["flagged"] = has_any_code[cell_indices].astype(np.int8)
    if not parser.codes:
        return ClauseAnswers((), numbers, notes=(msg("The gold set has no clauses, so the run's are not scored."),))
    is_unanswered = np.zeros(len(cell_indices), bool)
    if flagged is not None:
        # As in the gold, a clause that is cited with a negative label is not violated.
        cell_indices = np.where(flagged == 0, len(distinct_cells), cell_indices)
        is_unanswered = (flagged == NO_ANSWER) & ~has_any_code[cell_indices]
    for index, cited_by_cell in enumerate(is_cited):
        numbers[CLAUSE_COLUMN.format(index)] = np.where(is_unanswered, np.int8(NO_ANSWER), cited_by_cell[cell_indices])
    numbers |= {CLAUSE_SCORE_COLUMN.format(index): values for index, values in scores.items()}
    if not has_unknown_code.any():
        return ClauseAnswers(parser.codes, numbers)
    numbers["has_unknown_code"] = np.where(is_unanswered, NO_ANSWER, has_unknown_code[cell_indices]).astype(np.int8)
    unknown_cells = to_string_array([cells.format_cell(names) for names in unknown_names])
    return ClauseAnswers(parser.codes, numbers, {"unknown_codes": unknown_cells.take(to_arrow(cell_indices))})


def _read_clause_columns(predictions: Predictions, parser: ClauseParser) -> ClauseAnswers:
    for name in predictions.clause_columns:
        if parser.find_index(name) is None:
            message = msg(
                "The column {column!r} is not a clause of {gold}. Map it to one with {map}. The clauses are: {codes}.",
                column=name,
                gold=parser.gold.name,
                map=param("map"),
                codes=format_names(parser.codes) or "-",
            )
            raise InvalidInputError(message, field="clause_columns")
    values = {name: _parse_clause_cells(predictions.table[name]) for name in predictions.clause_columns}
    is_scored = any(column.dtype.kind == "f" for column in values.values())
    if is_scored:
        values = {name: _convert_to_scores(column) for name, column in values.items()}
    unanswered_count = sum(int((np.isnan(column) if is_scored else column < 0).sum()) for column in values.values())
    note = msg("Clause cells that are empty or unreadable count as wrong: {n:,}.", n=unanswered_count)
    columns = _build_columns(parser, _merge_by_clause(parser, values), is_scored=is_scored)
    return ClauseAnswers(parser.codes, columns, notes=(note,) if unanswered_count else ())


def _parse_clause_cells(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return int8 states or, if a cell is a number other than 0 and 1, float scores."""
    if not _has_scores(cells.parse_numbers(column.slice(0, 1000))):  # so the column probably has few distinct cells
        distinct_cells, cell_indices = dictionary_encode(column)
        if not _has_scores(cells.parse_numbers(distinct_cells)):
            states = map(parse_clause_state, distinct_cells.to_pylist())
            return np.array([UNKNOWN if state is None else state for state in states], np.int8)[cell_indices]
    return cells.parse_numbers(column)


def _has_scores(numbers: NDArray[np.float64]) -> bool:
    return bool(((numbers != 0) & (numbers != 1) & ~np.isnan(numbers)).any())


def _convert_to_scores(column: NDArray[Any]) -> NDArray[np.float64]:
    return column if column.dtype.kind == "f" else np.where(column < 0, np.nan, column)


def _merge_by_clause(parser: ClauseParser, columns: Mapping[str, NDArray[Any]]) -> dict[int, NDArray[Any]]:
    """Return the maximum of the `columns` that resolve to each clause, by clause index."""
    merged: dict[int, NDArray[Any]] = {}
    for name, values in columns.items():
        if (index := parser.find_index(name)) is not None:
            merged[index] = np.fmax(merged[index], values) if index in merged else values
    return merged


def _build_columns(
    parser: ClauseParser, columns: Mapping[int, NDArray[Any]], *, is_scored: bool
) -> dict[str, NDArray[Any]]:
    """Name `columns` for `RunColumns`. A clause that has no column is never cited."""
    is_answered = np.any([~np.isnan(values) if is_scored else values >= 0 for values in columns.values()], axis=0)
    never_cited = np.where(is_answered, 0, NO_ANSWER).astype(np.int8)
    template = CLAUSE_SCORE_COLUMN if is_scored else CLAUSE_COLUMN
    return {template.format(index): values for index, values in columns.items()} | {
        CLAUSE_COLUMN.format(index): never_cited for index in range(len(parser.codes)) if index not in columns
    }
