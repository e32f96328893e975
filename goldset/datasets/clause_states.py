"""Reads a gold set's clauses as a matrix of states: violated, not violated or unknown."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain import limits
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.tabular.arrays import combine_chunks, dictionary_encode, to_numpy
from goldset.tabular.clause_columns import NOT_VIOLATED, UNKNOWN, VIOLATED


def list_clause_codes(gold: GoldSet) -> tuple[str, ...]:
    """Return the codes of the policy or, if `gold` has none, the sorted codes that its public items name."""
    if gold.policy:
        return tuple(clause.code for clause in gold.policy)
    public_gold = gold.filter_items(~gold.holdout) if gold.has_column("holdout") else gold
    spellings = [
        code
        for name in filter(gold.has_column, ("clauses", "unknown_clauses"))
        for code in pc.unique(pc.list_flatten(public_gold.read_column(name))).to_pylist()
    ]
    codes = {normalize_text(code): code for code in sorted(spellings, reverse=True)}
    if len(codes) > limits.CLAUSES:
        message = msg(
            "A gold set can have at most {limit:,} clauses; {name} has {n:,}.",
            limit=limits.CLAUSES,
            name=gold.name,
            n=len(codes),
        )
        raise InvalidInputError(message, field="gold")
    return tuple(sorted(codes.values()))


def read_clause_states(gold: GoldSet, codes: Sequence[str]) -> NDArray[np.int8]:
    """Return the state of each of `codes` (rows) in each item (columns).

    A clause that a negative item cites is not violated. A positive item that cites none of `codes` is unknown for all.
    """
    is_positive = np.isin(gold.gold, list(gold.labels.positive_codes))
    states = np.full((len(codes), len(gold)), NOT_VIOLATED, np.int8)
    states[find_clause_cells(gold, "unknown_clauses", codes)] = UNKNOWN
    clause_indices, items = find_clause_cells(gold, "clauses", codes)
    states[clause_indices, items] = np.where(is_positive[items], VIOLATED, NOT_VIOLATED)
    states[:, is_positive & (np.bincount(items, minlength=len(gold)) == 0)] = UNKNOWN
    return states


def find_clause_cells(gold: GoldSet, column: str, codes: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the index in `codes` and the item index of each entry of the list column `column`."""
    if not gold.has_column(column):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    lists = combine_chunks(gold.read_column(column))
    spellings, spelling_indices = dictionary_encode(lists.flatten())
    indices_by_code = {normalize_text(code): index for index, code in enumerate(codes)}
    indices = [indices_by_code.get(normalize_text(spelling), -1) for spelling in spellings.to_pylist()]
    clause_indices = np.array(indices, np.int64)[spelling_indices]
    return clause_indices[clause_indices >= 0], to_numpy(pc.list_parent_indices(lists))[clause_indices >= 0]
