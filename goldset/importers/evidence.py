"""Parse the evidence cells of a file, and convert other tools' spans to their format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from goldset.domain import limits
from goldset.domain.content import FieldValues
from goldset.domain.evidence import EvidenceSpan, locate_quote, parse_spans, validate_spans
from goldset.domain.policy import get_clause_key
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.serialization import JsonDecodeError, decode_json

_QUOTE_KEYS = {"clause", "quote", "field"}


def read_evidence_cell(
    cell: str,
    values: FieldValues,
    cited_codes: Sequence[str],
    *,
    field_names: Mapping[str, str],
    adds_citations: bool = False,
) -> tuple[tuple[str, ...], tuple[EvidenceSpan, ...]]:
    """Return the cited codes and the spans of `cell`, a JSON list of spans or of `{clause, quote}`.

    `values` are the item's fields, and `field_names` maps a file's columns to them. The spans' clauses become cited if
    `cited_codes` is empty or `adds_citations` is True.

    Raises:
        InvalidInputError: If `cell` is malformed, a quote does not occur, or a span is not valid for the item.
    """
    try:
        entries = decode_json(cell)
    except JsonDecodeError:
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        message = msg("Evidence must be a JSON list of spans or quotes; got {text!r}.", text=cell[:80])
        raise InvalidInputError(message, field="evidence")
    spans = [_read_entry(entry, values, field_names) for entry in entries]
    codes_by_key = {get_clause_key(code): code for code in cited_codes}
    if adds_citations or not cited_codes:
        codes_by_key = codes_by_key | {
            get_clause_key(span.clause): codes_by_key.get(get_clause_key(span.clause), span.clause.strip())
            for span in spans
            if 0 < len(span.clause.strip()) <= limits.NAME_CHARACTERS and span.clause.isprintable()
        }
    codes = tuple(codes_by_key.values())
    spans = [
        EvidenceSpan(
            codes_by_key.get(get_clause_key(span.clause), span.clause), span.field, span.start, span.end, span.turn
        )
        for span in spans
    ]
    return codes, validate_spans(spans, values, codes)


def _read_entry(entry: dict[str, Any], values: FieldValues, field_names: Mapping[str, str]) -> EvidenceSpan:
    if isinstance(name := entry.get("field"), str) and name not in values:
        entry = entry | {"field": field_names.get(name, name)}
    is_quote = {"clause", "quote"} <= entry.keys() <= _QUOTE_KEYS and all(
        isinstance(text, str) for text in entry.values()
    )
    if not is_quote:
        return parse_spans([entry])[0]
    searched_values = {entry["field"]: values.get(entry["field"])} if "field" in entry else values
    if span := locate_quote(entry["quote"], searched_values, entry["clause"]):
        return span
    message = msg(
        "The quote {quote!r} does not occur in: {names}.",
        quote=entry["quote"][:80],
        names=", ".join(searched_values)[:200],
    )
    raise InvalidInputError(message, field="evidence")


def convert_label_studio_region(value: Any, data: Mapping[str, Any], target: str | None) -> list[dict[str, Any]]:
    """Return a span for each label of the text region `value`, or none for any other result.

    `data` is the task's data, and `target` the name of the tag that shows the text, which need not be a key of `data`.
    """
    codes = (value.get("labels") or value.get("paragraphlabels")) if isinstance(value, dict) else None
    if not codes:
        return []
    quote = value.get("text") if isinstance(value.get("text"), str) else None
    if "paragraphlabels" in value and "startOffset" in value:
        regions = list(_iter_paragraph_regions(value, data, target))
    elif (
        type(value.get("start")) is int and type(value.get("end")) is int and not value.keys() & {"channel", "instant"}
    ):
        texts = {name: text for name, text in data.items() if isinstance(text, str)}
        names = (
            [target]
            if target in texts
            else [name for name, text in texts.items() if quote and _find_spelling(text, quote)]
        )
        positions = {name: _to_code_points(texts[name], value["start"], value["end"], quote) for name in names}
        # Prefer the text in which the offsets needed the smallest correction.
        name = min(positions, key=lambda name: abs(positions[name][0] - value["start"]), default=target or "text")
        start, end = positions.get(name, (value["start"], value["end"]))
        regions = [{"field": name, "start": start, "end": end}]
    else:
        return []
    return [{"clause": str(code), **region} for code in codes for region in regions]


def _iter_paragraph_regions(
    value: Mapping[str, Any], data: Mapping[str, Any], target: str | None
) -> Iterator[dict[str, Any]]:
    """Yield the part of a `Paragraphs` region in each turn. Its offsets are UTF-16 code units."""
    name = target if target in data else next((key for key, turns in data.items() if isinstance(turns, list)), "")
    first_turn, last_turn = int(value["start"]), int(value["end"])
    for turn in range(first_turn, last_turn + 1):
        message = data[name or ""][turn]
        text = message.get("content") or message.get("text") or ""
        start = _convert_utf16_offset(text, value["startOffset"]) if turn == first_turn else 0
        end = _convert_utf16_offset(text, value["endOffset"]) if turn == last_turn else len(text)
        if start != end:
            yield {"field": name, "start": start, "end": end, "turn": turn}


def _to_code_points(text: str, start: int, end: int, quote: str | None) -> tuple[int, int]:
    """Return the range of `text` that holds `quote`.

    Label Studio counts code points, but its older versions count UTF-16 code units, and CRLF as one character.
    """
    utf16_range = _convert_utf16_offset(text, start), _convert_utf16_offset(text, end)
    if not quote or start < 0 or utf16_range[1] > len(text):
        return start, end
    quote = _find_spelling(text, quote) or quote
    for first, last in ((start, end), utf16_range):
        if last <= len(text) and text[first:last] == quote:
            return first, last
    indexes = [index for index in (text.find(quote, start), text.rfind(quote, 0, start + len(quote))) if index >= 0]
    index = min(indexes, key=lambda index: abs(index - start), default=None)
    return (start, end) if index is None else (index, index + len(quote))


def _find_spelling(text: str, quote: str) -> str | None:
    """Return `quote` as it occurs in `text`, or None. Label Studio escapes the line breaks of a quote."""
    spellings = quote, quote.replace("\\n", "\n"), quote.replace("\\n", "\r\n")
    return next((spelling for spelling in spellings if spelling in text), None)


def _convert_utf16_offset(text: str, offset: int) -> int:
    """Return the code point offset for the UTF-16 `offset`. One outside `text` stays outside."""
    data = text.encode("utf-16-le", "surrogatepass")
    if not 0 <= 2 * offset <= len(data):
        return offset
    return len(data[: 2 * offset].decode("utf-16-le", "surrogatepass"))
