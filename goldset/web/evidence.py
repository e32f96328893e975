"""The `evidence` form field, in which the evidence editor keeps its spans as JSON."""

import json
from collections.abc import Iterable

from flask import request

from goldset.domain.evidence import EvidenceSpan, parse_spans, serialize_spans
from goldset.errors import InvalidInputError
from goldset.i18n import msg


def format_spans(spans: Iterable[EvidenceSpan]) -> str:
    """Return `spans` as the value of the form field."""
    return json.dumps(serialize_spans(spans) or [])


def read_posted_spans() -> tuple[EvidenceSpan, ...]:
    """Return the spans of the posted form, or raise `InvalidInputError` if they are not a JSON list of spans."""
    text = request.form.get("evidence") or "[]"
    try:
        data = json.loads(text)
    except ValueError, RecursionError:
        data = None
    if not isinstance(data, list) or not all(isinstance(entry, dict) for entry in data):
        message = msg("The evidence must be a JSON list of spans; got {value!r}.", value=text[:100])
        raise InvalidInputError(message, field="evidence")
    return parse_spans(data)
