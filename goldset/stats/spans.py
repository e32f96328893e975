"""Character F1 of two sets of evidence spans."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from goldset.domain.evidence import EvidenceSpan, merge_spans


def compute_character_f1(gold: Collection[EvidenceSpan], predicted: Collection[EvidenceSpan]) -> float:
    """Return the F1 of the characters that `gold` and `predicted` cover, ignoring clauses. Neither may be empty."""
    total_count = _count_characters(gold) + _count_characters(predicted)
    return 2 * (total_count - _count_characters([*gold, *predicted])) / total_count


def _count_characters(spans: Iterable[EvidenceSpan]) -> int:
    return sum(span.end - span.start for span in merge_spans(replace(span, clause="") for span in spans))
