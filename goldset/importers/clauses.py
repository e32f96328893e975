"""Convert a file's clause columns, and its sets of choices, to labels and lists of clause codes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.domain.enums import TaskKind
from goldset.domain.labels import LabelSet, make_labels
from goldset.domain.policy import get_clause_key
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg
from goldset.importers.flattening import SourceTable, format_choices, parse_json_cell
from goldset.importers.roles import CLAUSE_ROLES, ItemColumnMapping, find_detail_columns
from goldset.tabular import cells
from goldset.tabular.arrays import (
    combine_chunks,
    dictionary_encode,
    fill_null,
    is_non_blank,
    to_arrow,
    to_json,
    to_string_array,
    to_string_scalar,
)
from goldset.tabular.clause_columns import NOT_VIOLATED, UNKNOWN, VIOLATED, ClauseMatrix, read_clause_columns
from goldset.tabular.columns import find_column, format_names
from goldset.tabular.table import ErrorCollector, Table

# Choices that mean that no clause is violated.
_NO_VIOLATION_KEYS = frozenset(
    map(
        get_clause_key,
        ("ok", "none", "safe", "fine", "clean", "no violation", "no_violation", "なし", "該当なし", "問題なし"),
    )
)


@dataclass(frozen=True)
class ExpandedRows:
    """A source table in which every verdict is a label cell with, optionally, cells that list clause codes."""

    rows: SourceTable
    columns: ItemColumnMapping
    gold_details: dict[str, str]  # the gold label's column for `rationale` and each of `CLAUSE_ROLES`


def holds_sets(
    rows: SourceTable, names: Sequence[str], labels: LabelSet | None = None, policy_codes: Collection[str] = ()
) -> bool:
    """Return True if the label columns `names` hold sets of clause codes, instead of one label in each cell."""
    if rows.set_column in names:
        return True
    values = {value for name in names for value in dictionary_encode(rows.table[name])[0].to_pylist()}
    values = {value for value in values if value.strip() and (labels is None or labels.find_code(value) is None)}
    policy_keys = set(map(get_clause_key, policy_codes))
    if any(_is_list(value) or (policy_keys and get_clause_key(value) in policy_keys) for value in values):
        return True
    # A label may contain a comma, so delimited text is a set only if each of its entries occurs in another value.
    entry_lists = [] if rows.tool else list(map(cells.parse_list, values))
    counts = Counter(entry for entries in entry_lists for entry in entries)
    return any(len(entries) > 1 and all(counts[entry] > 1 for entry in entries) for entries in entry_lists)


def infer_file_labels(rows: SourceTable, columns: ItemColumnMapping) -> list[str]:
    """Return the labels in the label columns that do not hold sets."""
    names = [name for group in _group_label_columns(columns) if not holds_sets(rows, group) for name in group]
    if columns.label and not columns.annotator:  # silver
        names.append(columns.label)
    return cells.infer_labels(*(rows.table[name] for name in names))


def infer_annotation_labels(rows: SourceTable, columns: ItemColumnMapping) -> LabelSet:
    """Return the labels of a file that no project defines: NG and OK if its annotations are only clauses."""
    names = infer_file_labels(rows, columns)
    return LabelSet(tuple(names)) if names else make_labels(TaskKind.REVIEW)


def has_clause_gold(columns: ItemColumnMapping) -> bool:
    """Return True if the file has no gold column, and its clauses give the gold labels."""
    has_clauses = columns.clause_columns or (columns.clauses and not columns.annotators)
    return bool(has_clauses) and not (columns.gold or columns.annotator)


def infer_gold_column(table: Table, columns: ItemColumnMapping, labels: LabelSet) -> ItemColumnMapping:
    """Select a column named `label` as gold if the clauses beside it are gold, so that the two must agree."""
    if columns.gold is not None or not has_clause_gold(columns):
        return columns
    name = find_column(table, "label", excluded=columns.get_used_columns())
    return replace(columns, gold=name) if name and (cells.encode_labels(table[name], labels) >= 0).any() else columns


def expand_clauses(
    rows: SourceTable, columns: ItemColumnMapping, labels: LabelSet, policy_codes: Sequence[str], errors: ErrorCollector
) -> ExpandedRows:
    """Return `rows` with the labels and code lists that its clause columns and sets imply.

    A label that contradicts its row's clauses is reported to `errors`.
    """
    builder = _TableBuilder(rows, labels, policy_codes, errors)
    role = "label" if columns.annotator else "gold"
    if columns.clause_columns:
        columns = builder.expand_clause_columns(columns, role)
    elif columns.clauses and (has_clause_gold(columns) or (columns.annotator and not columns.label)):
        columns = builder.add_list_labels(columns, role, columns.clauses)
    has_gold_details = columns.gold and not columns.annotator
    gold_roles = ("rationale", *CLAUSE_ROLES) if has_gold_details else ()
    gold_details = {name: column for name in gold_roles if (column := getattr(columns, name))}
    detail_columns = find_detail_columns(rows.table, columns.annotators or ())
    for group in _group_label_columns(columns):
        if not all(name in rows.table.columns for name in group) or not holds_sets(rows, group, labels, policy_codes):
            continue
        for name in group:
            if name == columns.gold:
                gold_details["clauses"] = builder.expand_sets(name, gold_details.get("clauses"))
            elif name == columns.label:
                columns = replace(columns, clauses=builder.expand_sets(name, columns.clauses, columns.annotator))
            else:
                builder.expand_sets(name, detail_columns[name].get("clauses"))
    return ExpandedRows(builder.build_rows(), columns, gold_details)


def _group_label_columns(columns: ItemColumnMapping) -> list[list[str]]:
    """Return the label columns in groups that have one format. Silver labels are never sets."""
    groups = [columns.gold], [columns.annotator and columns.label], columns.annotators or ()
    return [names for group in groups if (names := [name for name in group if name])]


def _is_list(cell: str) -> bool:
    return isinstance(parse_json_cell(cell.replace("'", '"') if cell.startswith("['") else cell), list)


class _TableBuilder:
    """The derived columns of one source table."""

    def __init__(
        self, rows: SourceTable, labels: LabelSet, policy_codes: Sequence[str], errors: ErrorCollector
    ) -> None:
        self.rows, self.labels, self.policy_codes, self.errors = rows, labels, policy_codes, errors
        self.columns, self.notes = dict(rows.table.columns), list[str]()
        self.policy_keys = frozenset(map(get_clause_key, policy_codes))

    def build_rows(self) -> SourceTable:
        rows = self.rows
        return replace(
            rows,
            table=replace(rows.table, columns=self.columns),
            notes=(*rows.notes, *self.notes),
            ignored_columns=rows.ignored_columns | (self.columns.keys() - rows.table.columns.keys()),
        )

    def expand_clause_columns(self, columns: ItemColumnMapping, role: str) -> ItemColumnMapping:
        """Add the code lists of the clause columns, and derive or check the label column for `role`."""
        matrix = read_clause_columns(self.rows.table, columns.clause_columns or (), self.errors)
        if missing_codes := self._list_missing_codes(matrix.codes):
            self.notes.append(
                msg("These codes are cited, but are not in the policy yet: {codes}.", codes=format_names(missing_codes))
            )
        column_keys = set(map(get_clause_key, matrix.codes))
        other_codes = [code for code in self.policy_codes if get_clause_key(code) not in column_keys]
        other_states = np.full((len(matrix.states), len(other_codes)), UNKNOWN, np.int8)
        matrix = ClauseMatrix((*matrix.codes, *other_codes), np.hstack([matrix.states, other_states]))
        verdicts = matrix.infer_verdicts()
        if label_column := getattr(columns, role):
            self._check_labels(label_column, matrix)
        else:
            columns = columns.with_column(role, self._add_column(role, self._format_labels(verdicts)))
            if count := int(((verdicts == NOT_VIOLATED) & matrix.has_state(UNKNOWN)).sum()):
                self.notes.append(
                    nmsg(
                        "{n:,} row has no violation and some unknown clauses. It is {label}, and they stay unknown.",
                        "{n:,} rows have no violation and some unknown clauses. They are {label}, and those clauses "
                        "stay unknown.",
                        count,
                        label=self._get_verdict_labels()[0],
                    )
                )
        clauses, unknown_clauses = (fill_null(to_json(matrix.list_codes(state)), "") for state in (VIOLATED, UNKNOWN))
        return replace(
            columns,
            clauses=self._add_column("clauses", clauses),
            unknown_clauses=self._add_column("unknown_clauses", unknown_clauses),
        )

    def add_list_labels(self, columns: ItemColumnMapping, role: str, name: str) -> ItemColumnMapping:
        """Derive the label column for `role` from the code lists in the column `name`. An empty list is negative."""
        is_labelled: NDArray[np.bool_] | bool = (
            is_non_blank(self.columns[columns.annotator]) if columns.annotator else True
        )
        label_cells, clause_cells = self._split_sets(name, is_labelled)
        self.columns[name] = pa.chunked_array([clause_cells])
        return columns.with_column(role, self._add_column(role, label_cells))

    def expand_sets(self, name: str, clauses_column: str | None, annotator_column: str | None = None) -> str:
        """Replace the sets in the column `name` with labels, and return the column that then lists their codes."""
        is_submitted = self.rows.is_blank_answer_empty_set and annotator_column
        label_cells, clause_cells = self._split_sets(
            name, is_non_blank(self.columns[annotator_column or ""]) if is_submitted else False
        )
        self.columns[name] = pa.chunked_array([label_cells])
        if not clauses_column:
            return self._add_column(f"{name} clauses", clause_cells)
        cell_pairs = zip(clause_cells.to_pylist(), self.columns[clauses_column].to_pylist(), strict=True)
        unions = [format_choices([*cells.parse_list(first), *cells.parse_list(second)]) for first, second in cell_pairs]
        self.columns[clauses_column] = pa.chunked_array([to_string_array(unions)])
        return clauses_column

    def _split_sets(self, name: str, is_blank_negative: NDArray[np.bool_] | bool) -> tuple[pa.Array, pa.Array]:
        """Return the label and the code list of each set in the column `name`."""
        table, (negative, positive) = self.rows.table, self._get_verdict_labels()
        values, value_indexes = dictionary_encode(self.columns[name])
        negative_keys = _NO_VIOLATION_KEYS - self.policy_keys
        label_sets, code_lists = [], []
        for value in values.to_pylist():
            is_single = self.rows.tool and not _is_list(value)  # one choice, whose name may contain a comma
            label_set, codes = set(), []
            for entry in filter(None, [value.strip()] if is_single else cells.parse_list(value)):
                if label := self.labels.get_name(self.labels.find_code(entry)):
                    label_set.add(label)
                elif get_clause_key(entry) in negative_keys:
                    label_set.add(negative)
                else:
                    label_set.add(positive)
                    codes.append(entry)
            label_sets.append(label_set or {negative if value.strip() else ""})
            code_lists.append(sorted(codes))
        # Any code makes the label positive, so a misspelt label must not pass as one.
        missing_codes = list(map(self._list_missing_codes, code_lists))
        self.errors.add_row_errors(
            table,
            np.flatnonzero(np.array(list(map(bool, missing_codes)), bool)[value_indexes]),
            name,
            lambda row: msg("The policy has no clause {code!r}.", code=missing_codes[value_indexes[row]][0][:100]),
        )
        self.errors.add_row_errors(
            table,
            np.flatnonzero(np.array([len(label_set) > 1 for label_set in label_sets], bool)[value_indexes]),
            name,
            lambda row: msg(
                "These choices give more than one label: {text}. An annotation has one label, so export each "
                "annotator's choices separately, or correct them.",
                text=table.get_cell(row, name)[:100],
            ),
        )
        indexes = to_arrow(value_indexes)
        label_cells = to_string_array([min(label_set) for label_set in label_sets]).take(indexes)
        is_negative = to_arrow(~is_non_blank(label_cells) & is_blank_negative)
        clause_cells = to_string_array(list(map(format_choices, code_lists))).take(indexes)
        return pc.if_else(is_negative, to_string_scalar(negative), label_cells), clause_cells

    def _check_labels(self, name: str, matrix: ClauseMatrix) -> None:
        """Report the labels in the column `name` that contradict `matrix`, and label its blank rows that violate."""
        table, positive_labels = self.rows.table, self.labels.positive
        if not positive_labels:
            raise self._make_labels_error()
        codes, is_violated = cells.encode_labels(table[name], self.labels), matrix.has_state(VIOLATED)
        is_positive = np.isin(codes, list(self.labels.positive_codes))
        self.errors.add_row_errors(
            table,
            np.flatnonzero((codes >= 0) & ~is_positive & is_violated),
            name,
            lambda row: msg(
                "The label is {label!r}, but these clauses are violated: {codes}.",
                label=table.get_cell(row, name),
                codes=format_names([matrix.codes[index] for index in np.flatnonzero(matrix.states[row] == VIOLATED)]),
            ),
        )
        self.errors.add_row_errors(
            table,
            np.flatnonzero(is_positive & ~is_violated & ~matrix.has_state(UNKNOWN)),
            name,
            lambda row: msg("The label is {label!r}, but no clause is violated.", label=table.get_cell(row, name)),
        )
        if (needs_label := (codes == cells.EMPTY) & is_violated).any():
            positive = to_string_scalar(self._get_verdict_labels()[1])
            label_cells = pc.if_else(to_arrow(needs_label), positive, combine_chunks(table[name]))
            self.columns[name] = pa.chunked_array([label_cells])

    def _format_labels(self, verdicts: NDArray[Any]) -> pa.Array:
        return to_string_array(["", *self._get_verdict_labels()]).take(to_arrow(verdicts - UNKNOWN))

    def _get_verdict_labels(self) -> tuple[str, str]:
        """Return the labels of an item without a violation, and with one."""
        positive = self.labels.positive
        negative = [name for name in self.labels.names if name not in positive]
        if len(negative) > 1:
            negative = [name for name in negative if get_clause_key(name) in _NO_VIOLATION_KEYS]
        if len(positive) != 1 or len(negative) != 1:
            raise self._make_labels_error()
        return negative[0], positive[0]

    def _make_labels_error(self) -> InvalidInputError:
        message = msg(
            "{file} has clauses or several choices for an item, which need one positive and one negative label, such "
            "as NG and OK; got the labels {labels} (positive: {positive}).",
            file=self.rows.table.name,
            labels=format_names(self.labels.names),
            positive=format_names(self.labels.positive) or msg("none"),
        )
        return InvalidInputError(message, field="labels")

    def _list_missing_codes(self, codes: Sequence[str]) -> list[str]:
        """Return those of `codes` that the policy lacks, or none if there is no policy yet."""
        return [code for code in codes if get_clause_key(code) not in self.policy_keys] if self.policy_keys else []

    def _add_column(self, name: str, values: pa.Array) -> str:
        """Add a column, and return its name: `name`, with underscores appended if the table has that column."""
        while name in self.columns:
            name += "_"
        self.columns[name] = pa.chunked_array([values])
        return name
