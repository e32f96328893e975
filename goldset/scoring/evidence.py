"""Locates the evidence that a run quotes in the items' fields, and scores it against the gold's spans."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain.content import FieldValues, iter_texts
from goldset.domain.evidence import EvidenceSpan, deserialize_spans, locate_quote
from goldset.i18n import msg
from goldset.scoring.responses import coerce_text, try_parse_json
from goldset.serialization import decode_json
from goldset.stats.estimate import UNIT_RANGE, Statistic, Undefined
from goldset.stats.means import estimate_mean
from goldset.stats.spans import compute_character_f1
from goldset.tabular.blocks import BLOCK_ROWS

_MAX_CODE_LENGTH = 80


@dataclass(frozen=True)
class EvidenceOutcomes:
    """The character F1 of each item, or NaN where the gold or the run has no span."""

    character_f1: NDArray[np.float64]
    unmatched_count: int

    def estimate_f1(self, groups: NDArray[Any] | None) -> Statistic:
        is_scored = ~np.isnan(self.character_f1)
        if not is_scored.any():
            return Undefined(msg("No item has evidence from both the gold and the model."))
        return estimate_mean(self.character_f1[is_scored], None if groups is None else groups[is_scored], UNIT_RANGE)


def score_evidence(gold: GoldSet, read_cells: Callable[[NDArray[np.int64]], list[str]]) -> EvidenceOutcomes:
    """Score a run's evidence, which `read_cells` returns for row indexes. Only items that have some are read."""
    has_cell = np.zeros(len(gold), bool)
    cells: list[str] = []
    for start in range(0, len(gold), BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, len(gold)))
        block = read_cells(rows)
        has_cell[rows] = [cell not in ("", "[]") for cell in block]
        cells += [block[offset] for offset in np.flatnonzero(has_cell[rows]).tolist()]
    character_f1, unmatched_count = np.full(len(gold), np.nan), 0
    items = iter_item_evidence(gold.filter_items(has_cell)) if cells else iter(())
    for row, cell, (values, gold_spans) in zip(np.flatnonzero(has_cell).tolist(), cells, items, strict=True):
        spans, unmatched_quotes = locate_evidence(cell, values)
        unmatched_count += len(unmatched_quotes)
        if spans and gold_spans:
            character_f1[row] = compute_character_f1(gold_spans, spans)
    return EvidenceOutcomes(character_f1, unmatched_count)


def iter_item_evidence(gold: GoldSet) -> Iterator[tuple[FieldValues, tuple[EvidenceSpan, ...]]]:
    """Yield the field values and the gold spans of each item."""
    cells = (cell for batch in gold.iter_batches("evidence") for cell in batch["evidence"].to_pylist())
    for (_, content), cell in zip(gold.iter_contents(), cells, strict=True):
        yield content.fields, deserialize_spans(decode_json(cell) if cell else None)


def locate_evidence(cell: str, values: FieldValues) -> tuple[list[EvidenceSpan], list[str]]:
    """Return the spans of a run's evidence `cell` in an item's field `values`, and the entries that match no text.

    The cell is a model's output, so a malformed entry is unmatched and raises no error.
    """
    spans, unmatched_quotes = [], []
    for entry in _parse_entries(cell):
        clause, quote = coerce_text(entry.get("clause"))[:_MAX_CODE_LENGTH], coerce_text(entry.get("quote"))
        if "start" in entry:
            span = _resolve_offsets(entry, values, clause)
        elif "quote" in entry and not quote.strip():
            continue
        else:
            span = locate_quote(quote, values, clause)
        if span is None:
            unmatched_quotes.append(quote or coerce_text(entry))
        else:
            spans.append(span)
    return spans, unmatched_quotes


def _parse_entries(cell: str) -> list[dict[str, Any]]:
    """Return the entries of a list of quotes or objects. Any other cell is one quote."""
    text = cell.strip()
    data = try_parse_json(text) if text.startswith(("[", "{")) else None
    if data is None and text.startswith(("['", "[{'")):  # pandas writes a list to CSV as a Python literal
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            data = try_parse_json(coerce_text(ast.literal_eval(text)))
    entries = [data] if isinstance(data, dict) and data.keys() & {"quote", "start"} else data
    if not (isinstance(entries, list) and all(isinstance(entry, str | dict | None) for entry in entries)):
        entries = [cell]
    return [entry if isinstance(entry, dict) else {"quote": entry} for entry in entries]


def _resolve_offsets(entry: Mapping[str, Any], values: FieldValues, clause: str) -> EvidenceSpan | None:
    """Return the span that `entry` specifies, or None if it is not within a text. `field` defaults to `text`."""
    start, end = entry["start"], entry.get("end")
    if type(start) is not int or type(end) is not int:
        return None
    for name, turn, text in iter_texts(values):
        if (name, turn) == (entry.get("field") or "text", entry.get("turn")) and 0 <= start < end <= len(text):
            return EvidenceSpan(clause, name, start, end, turn)
    return None
