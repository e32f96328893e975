"""Builds a release's `clauses`, `unknown_clauses` and `evidence` columns from decisions and annotations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from goldset.datasets.json_columns import to_canonical_json
from goldset.domain.evidence import deserialize_spans, serialize_spans
from goldset.domain.gold_clauses import ClauseAssessment, compute_gold_clauses
from goldset.domain.labels import LabelSet
from goldset.serialization import decode_json
from goldset.services.releases.columns import to_string_lists
from goldset.tabular.blocks import SCHEMA


@dataclass(frozen=True)
class AssessedRows:
    """Decisions or annotations, as columns of raw values, and the cited clause codes by row id."""

    columns: Mapping[str, Sequence[Any]]
    codes_by_id: Mapping[int, Sequence[str]]

    @property
    def has_clauses(self) -> bool:
        return bool(self.codes_by_id) or any(self.columns["unknown_clauses"])

    def iter_assessments(self) -> Iterator[ClauseAssessment]:
        for row_id, unknown_clauses, evidence in zip(
            *(self.columns[name] for name in ("id", "unknown_clauses", "evidence")), strict=True
        ):
            yield ClauseAssessment(
                self.codes_by_id.get(row_id, ()),
                decode_json(unknown_clauses) if unknown_clauses else (),
                deserialize_spans(decode_json(evidence)) if evidence else (),
            )


def build_gold_clause_columns(
    labels: LabelSet, item_columns: Mapping[str, Sequence[Any]], decisions: AssessedRows, annotations: AssessedRows
) -> dict[str, pa.Array]:
    """Return the three columns for the gold items in `item_columns`, which has `item_id` and the label code `gold`."""
    item_ids = item_columns["item_id"]
    if not (decisions.has_clauses or annotations.has_clauses):
        names = ("clauses", "unknown_clauses", "evidence")
        return {name: pa.nulls(len(item_ids), SCHEMA.field(name).type) for name in names}
    gold_labels = dict(zip(item_ids, item_columns["gold"], strict=True))
    decisions_by_item = dict(zip(decisions.columns["item_id"], decisions.iter_assessments(), strict=True))
    agreeing_by_item = defaultdict(list)
    for item_id, label, assessment in zip(
        annotations.columns["item_id"], annotations.columns["label"], annotations.iter_assessments(), strict=True
    ):
        if label == gold_labels[item_id]:
            agreeing_by_item[item_id].append(assessment)
    is_positive = [name in labels.positive for name in labels.names]
    results = {
        item_id: compute_gold_clauses(is_positive[label], decisions_by_item.get(item_id), agreeing_by_item[item_id])
        for item_id, label in gold_labels.items()
    }
    return {
        "clauses": to_string_lists({key: result.clauses for key, result in results.items()}, item_ids),
        "unknown_clauses": to_string_lists({key: result.unknown_clauses for key, result in results.items()}, item_ids),
        "evidence": to_canonical_json(serialize_spans(result.evidence) for result in results.values()),
    }
