"""Read a table's clause columns: one column for each clause, whose cells mean violated, not violated or unknown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.domain import limits
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.tabular import cells
from goldset.tabular.arrays import make_list_array, to_arrow, to_string_array
from goldset.tabular.columns import resolve_column
from goldset.tabular.table import ErrorCollector, Table

VIOLATED, NOT_VIOLATED, UNKNOWN = 1, 0, -1

_WORDS_BY_STATE = {
    VIOLATED: "true t yes y ng violated はい あり 有 該当 違反 ✓ ✔",
    NOT_VIOLATED: "false f no n ok いいえ なし 無 非該当",
    UNKNOWN: "? unknown na n/a nan null 不明",
}
_STATES_BY_WORD = {word: state for state, words in _WORDS_BY_STATE.items() for word in words.split()}


@dataclass(frozen=True)
class ClauseMatrix:
    """The state of each clause in each row. A clause's code is the heading of its column."""

    codes: tuple[str, ...]
    states: NDArray[np.int8]  # rows by clauses: `VIOLATED`, `NOT_VIOLATED` or `UNKNOWN`

    def has_state(self, state: int) -> NDArray[np.bool_]:
        """Return, for each row, whether any clause has `state`."""
        return np.asarray((self.states == state).any(axis=1))

    def list_codes(self, state: int) -> pa.Array:
        """Return a list array of each row's codes that have `state`, in column order, or null if none."""
        matches = self.states == state
        codes = pc.take(to_string_array(self.codes), to_arrow(np.nonzero(matches)[1].astype(np.int32)))
        return make_list_array(codes, matches.sum(axis=1))

    def infer_verdicts(self) -> NDArray[np.int8]:
        """Return each row's verdict: `VIOLATED` if any clause is, `UNKNOWN` if all are, and else `NOT_VIOLATED`."""
        return np.asarray(self.states.max(axis=1, initial=UNKNOWN))


def resolve_clause_columns(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    """Return `names` as the header of `table` spells them. An unknown or repeated name is an error."""
    if len(names) > limits.CLAUSES:
        message = msg("There can be at most {limit:,} clause columns; got {n:,}.", limit=limits.CLAUSES, n=len(names))
        raise InvalidInputError(message, field="clause_columns")
    columns = tuple(resolve_column(table, name, field="clause_columns") for name in names)
    if duplicates := [name for name, count in Counter(map(normalize_text, columns)).items() if count > 1]:
        message = msg(
            "{parameter} lists the column {name!r} more than once.",
            parameter=param("clause_columns"),
            name=duplicates[0],
        )
        raise InvalidInputError(message, field="clause_columns")
    return columns


def parse_clause_state(cell: str) -> int | None:
    """Return the state that `cell` means, or None if it is not 1, 0, empty or a word for one of them."""
    if not cell.strip():
        return UNKNOWN
    number = cells.parse_number(cell)
    return int(number) if number in (0, 1) else _STATES_BY_WORD.get(normalize_text(cell))


def read_clause_columns(table: Table, names: Sequence[str], errors: ErrorCollector) -> ClauseMatrix:
    """Parse the columns `names` of `table`. An invalid cell is reported to `errors`, and is unknown in the result."""
    columns = resolve_clause_columns(table, names)
    states = np.empty((len(table), len(columns)), np.int8)
    for index, column in enumerate(columns):
        states[:, index] = _read_states(table, column, errors)
    return ClauseMatrix(columns, states)


def _read_states(table: Table, column: str, errors: ErrorCollector) -> NDArray[np.int32]:
    states = cells.encode_cells(table[column], parse_clause_state)  # `cells.EMPTY` equals `UNKNOWN`
    errors.add_row_errors(
        table,
        np.flatnonzero(states == cells.UNKNOWN),
        column,
        lambda row: msg(
            "A clause cell must be 1, 0 or empty for unknown; got {text!r}.", text=table.get_cell(row, column)[:40]
        ),
    )
    return np.maximum(states, UNKNOWN)
