"""Splitting a text at the boundaries of evidence spans, so that overlapping spans can be highlighted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from goldset.domain.evidence import EvidenceSpan

# A caption and its spans, such as one annotator's.
SpanLayer = tuple[str, Iterable[EvidenceSpan]]


@dataclass(frozen=True, slots=True)
class TextSegment:
    """A run of characters that the same spans cover."""

    text: str
    layer_indexes: tuple[int, ...]  # the layers that cover it
    ending_spans: tuple[tuple[int, str], ...]  # (layer index, clause) of each span that ends with it


def split_text(text: str, layers: Sequence[SpanLayer], field: str, turn: int | None = None) -> list[TextSegment]:
    """Split `text`, the value of `field` or of its `turn`, at the boundaries of the spans that `layers` has in it."""
    spans = [
        (layer_index, span.clause, span.start, min(span.end, len(text)))
        for layer_index, (_, layer_spans) in enumerate(layers)
        for span in layer_spans
        if (span.field, span.turn) == (field, turn) and span.start < len(text)
    ]
    boundaries = sorted({0, len(text), *(offset for _, _, start, end in spans for offset in (start, end))})
    return [
        TextSegment(
            text[left:right],
            tuple(sorted({layer_index for layer_index, _, start, end in spans if start <= left < end})),
            tuple((layer_index, clause) for layer_index, clause, _, end in spans if end == right),
        )
        for left, right in pairwise(boundaries)
    ]
