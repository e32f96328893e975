"""Adds each item's fields, clauses and evidence to a list of mistakes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from goldset.domain import limits
from goldset.domain.content import FieldValue, FieldValues, Turn, iter_texts, serialize_field_values
from goldset.domain.evidence import EvidenceSpan, merge_spans
from goldset.scoring.aligned_run import AlignedRun, RowIndices
from goldset.scoring.evidence import iter_item_evidence, locate_evidence
from goldset.scoring.results import Mistake, QuotedSpan
from goldset.tabular.cells import parse_list

_MAX_TEXT_LENGTH = 2000


def truncate_text(text: str, min_length: int = 0) -> str:
    """Truncate a long `text` for a list, keeping at least `min_length` characters."""
    length = max(_MAX_TEXT_LENGTH, min_length)
    return text if len(text) <= length else text[:length] + "…"


def list_predicted_clauses(aligned_run: AlignedRun, rows: RowIndices) -> list[tuple[str, ...]]:
    """Return the codes that the run cites in each of `rows`, including those that the policy lacks."""
    run, clauses = aligned_run.run, aligned_run.clause_outcomes
    if clauses is None:
        return [()] * len(rows)
    return [
        (*(code for code, state in zip(run.clause_codes, states, strict=True) if state == 1), *parse_list(cell))
        for states, cell in zip(
            clauses.predicted[:, rows].T.tolist(), run.get_texts("unknown_codes", rows), strict=True
        )
    ]


def add_fields_and_evidence(aligned_run: AlignedRun, rows: RowIndices, mistakes: Sequence[Mistake]) -> list[Mistake]:
    """Return `mistakes`, one for each of the distinct `rows`, with their named fields and both sides' evidence."""
    gold, detailed = aligned_run.gold, list(mistakes)
    if not (gold.named_fields or gold.has_column("evidence") or "evidence" in aligned_run.run.columns):
        return detailed
    field_types = {spec.name: spec.type for spec in gold.named_fields}
    cells = aligned_run.read_evidence_cells(rows)
    items = iter_item_evidence(gold.filter_items(np.isin(np.arange(len(gold)), rows)))
    for index, (values, gold_spans) in zip(np.argsort(rows).tolist(), items, strict=True):
        spans, unmatched_quotes = locate_evidence(cells[index], values)
        predicted_spans = merge_spans(spans)[: limits.SPANS]
        truncated = dict(_truncate_fields(values, [*gold_spans, *predicted_spans]))
        preset_names = truncated.keys() & {"text", "answer_a", "answer_b"} - field_types.keys()
        preset_texts: dict[str, Any] = {name: truncated[name] for name in preset_names}
        detailed[index] = replace(
            detailed[index],
            fields=serialize_field_values({name: truncated[name] for name in field_types}),
            field_types=field_types,
            evidence=_add_quotes(gold_spans, values),
            predicted_evidence=_add_quotes(predicted_spans, values),
            unmatched_quotes=tuple(map(truncate_text, unmatched_quotes[: limits.SPANS])),
            **preset_texts,
        )
    return detailed


def _truncate_fields(values: FieldValues, spans: Sequence[EvidenceSpan]) -> Iterator[tuple[str, FieldValue]]:
    """Yield each field's name and its value, truncated no earlier than its last span ends."""
    ends = {(span.field, span.turn): span.end for span in sorted(spans, key=lambda span: span.end)}
    for name, value in values.items():
        if isinstance(value, tuple):
            turns = (
                Turn(turn.role, truncate_text(turn.content, ends.get((name, index), 0)))
                for index, turn in enumerate(value)
            )
            yield name, tuple(turns)
        else:
            yield name, value and truncate_text(value, ends.get((name, None), 0))


def _add_quotes(spans: Sequence[EvidenceSpan], values: FieldValues) -> tuple[QuotedSpan, ...]:
    texts = {(name, turn): text for name, turn, text in iter_texts(values)}
    return tuple(
        QuotedSpan(**asdict(span), quote=truncate_text(texts.get((span.field, span.turn), "")[span.start : span.end]))
        for span in spans
    )
