"""Evidence spans: the characters of a field that a cited clause applies to."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from types import NoneType
from typing import Any

from goldset.domain import limits
from goldset.domain.content import FieldValues, iter_texts, list_image_digests
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg

_SPAN_TYPES = {"clause": (str,), "field": (str,), "start": (int,), "end": (int,), "turn": (int, NoneType)}


@dataclass(frozen=True, slots=True)
class EvidenceSpan:
    """The code points [`start`, `end`) of a field's stored text or, in a conversation, of the content of `turn`."""

    clause: str
    field: str
    start: int
    end: int
    turn: int | None = None


def serialize_spans(spans: Iterable[EvidenceSpan]) -> list[dict[str, Any]] | None:
    """Return `spans` as they are stored and exported, or None if there are none."""
    return [
        {"clause": span.clause, "field": span.field, "start": span.start, "end": span.end, "turn": span.turn}
        for span in spans
    ] or None


def deserialize_spans(data: Iterable[Mapping[str, Any]] | None) -> tuple[EvidenceSpan, ...]:
    return tuple(
        EvidenceSpan(span["clause"], span["field"], span["start"], span["end"], span.get("turn")) for span in data or ()
    )


def parse_spans(data: Iterable[Mapping[str, Any] | EvidenceSpan]) -> tuple[EvidenceSpan, ...]:
    """Return the spans of a user's `data`, after checking the keys and value types of each mapping."""
    spans = []
    for entry in data:
        values = asdict(entry) if isinstance(entry, EvidenceSpan) else {"turn": None, **entry}
        if values.keys() != _SPAN_TYPES.keys() or any(type(values[key]) not in _SPAN_TYPES[key] for key in values):
            message = msg(
                "An evidence span must have the strings clause and field, the integers start and end, and optionally "
                "the integer turn; got {value}.",
                value=repr(entry)[:200],
            )
            raise InvalidInputError(message, field="evidence")
        spans.append(EvidenceSpan(**values))
    return tuple(spans)


def merge_spans(spans: Iterable[EvidenceSpan]) -> tuple[EvidenceSpan, ...]:
    """Return the union of `spans` for each clause, in canonical order. Overlapping and adjacent spans are joined."""
    merged: list[EvidenceSpan] = []
    for span in sorted(spans, key=lambda span: (span.clause, span.field, span.turn or 0, span.start)):
        last = merged[-1] if merged else None
        is_same_text = last and (last.clause, last.field, last.turn) == (span.clause, span.field, span.turn)
        if last and is_same_text and span.start <= last.end:
            merged[-1] = replace(last, end=max(last.end, span.end))
        else:
            merged.append(span)
    return tuple(merged)


def validate_spans(
    spans: Collection[EvidenceSpan], values: FieldValues, cited_codes: Collection[str]
) -> tuple[EvidenceSpan, ...]:
    """Return `spans` merged, after checking them against an item's field `values` and the `cited_codes`.

    Each span's clause is returned in the spelling of `cited_codes`.

    Raises:
        InvalidInputError: If a span has an unknown field or turn, an offset outside its text, or an uncited clause.
    """
    if len(spans) > limits.SPANS:
        message = msg("There can be at most {limit} evidence spans; got {n:,}.", limit=limits.SPANS, n=len(spans))
        raise InvalidInputError(message, field="evidence")
    lengths = {(name, turn): len(text) for name, turn, text in iter_texts(values)} if spans else {}
    codes_by_key = {normalize_text(code): code for code in cited_codes} if spans else {}
    for span in spans:
        location = span.field[:100] if span.turn is None else f"{span.field[:100]}[{span.turn}]"
        if (length := lengths.get((span.field, span.turn))) is None:
            message = msg("An evidence span must be in a non-empty text field or turn; got {name!r}.", name=location)
        elif not 0 <= span.start < span.end <= length:
            message = msg(
                "An evidence span in {name!r} must have 0 <= start < end <= {length}; got {start} to {end}.",
                name=location,
                length=length,
                start=span.start,
                end=span.end,
            )
        elif normalize_text(span.clause) not in codes_by_key:
            message = msg("The clause of an evidence span must be cited; got {code!r}.", code=span.clause[:100])
        else:
            continue
        raise InvalidInputError(message, field="evidence")
    return merge_spans(replace(span, clause=codes_by_key[normalize_text(span.clause)]) for span in spans)


def check_required_evidence(spans: Iterable[EvidenceSpan], values: FieldValues, cited_codes: Iterable[str]) -> None:
    """Raise `InvalidInputError` if one of `cited_codes` has no span, and the item's `values` can require one."""
    covered_codes = {span.clause for span in spans}
    if (missing_codes := [code for code in cited_codes if code not in covered_codes]) and can_require_evidence(values):
        message = msg("Each cited clause needs an evidence span; got none for {codes}.", codes=", ".join(missing_codes))
        raise InvalidInputError(message, field="evidence")


def can_require_evidence(values: FieldValues) -> bool:
    """Return False if the item has no text, or has an image: a violation in an image has no span."""
    return any(iter_texts(values)) and not list_image_digests(values)


def locate_quote(quote: str, values: FieldValues, clause: str = "") -> EvidenceSpan | None:
    """Return the first exact occurrence of `quote` in the item's texts, or None if there is none."""
    for name, turn, text in iter_texts(values) if quote else ():
        if (start := text.find(quote)) >= 0:
            return EvidenceSpan(clause, name, start, start + len(quote), turn)
    return None
