"""Parses one saved model response. A response without an explicit answer is a failure, never a pass."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from goldset.domain.plain import get_nested_value
from goldset.domain.text import replace_unstorable
from goldset.i18n import msg
from goldset.tabular.cells import parse_list

AZURE_MAX_SEVERITY = 7
_CODE_FENCE_PATTERN = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_HAZARD_CODE_PATTERN = re.compile(r"\b[SO]\d+\b")
_LABEL_PADDING = " .。*`\"'「」"  # what a language model puts around a one-word answer
_LABEL_KEYS = ("label", "prediction", "verdict")
_REASON_KEYS = ("reasoning", "rationale", "reason", "explanation")


class ModelAnswer(NamedTuple):
    """A flag, a label or only a score. If `failed`, there is no answer and `raw_output` holds the reason."""

    flagged: bool | None = None
    label: str | None = None
    score: float | None = None
    raw_output: str = ""
    failed: bool = False
    latency_ms: float | None = None
    cost: float | None = None
    clauses: Sequence[str] | None = None  # the cited codes or flagged categories; None if the format has none
    category_scores: Mapping[str, float] | None = None
    evidence: str = ""  # a cell of a run's `evidence` column

    @property
    def stripped_label(self) -> str:
        return (self.label or "").strip(_LABEL_PADDING)


def make_failure(reason: str) -> ModelAnswer:
    return ModelAnswer(raw_output=reason, failed=True) if reason.strip() else make_empty_failure()


def make_request_failure(error: object) -> ModelAnswer:
    detail = get_nested_value(error, "message") or get_nested_value(error, "code") or error
    return make_failure(msg("The request failed: {detail}", detail=coerce_text(detail)))


def make_empty_failure() -> ModelAnswer:
    return make_failure(msg("The response holds no answer."))


def parse_moderation_response(body: object) -> ModelAnswer:
    """Parse an OpenAI moderation response. Its `flagged` overrides the score, since its thresholds vary by category."""
    results = coerce_list(get_nested_value(body, "results"))
    if len(results) > 1:
        return make_failure(msg("The response holds several results for one item."))
    flagged = get_nested_value(results, 0, "flagged")
    if not isinstance(flagged, bool):
        return make_empty_failure()
    scores = {
        name: score
        for name, value in coerce_dict(get_nested_value(results, 0, "category_scores")).items()
        if (score := coerce_number(value, maximum=1)) is not None
    }
    categories = [
        coerce_text(name)
        for name, is_flagged in coerce_dict(get_nested_value(results, 0, "categories")).items()
        if is_flagged is True
    ]
    return ModelAnswer(
        flagged=flagged,
        score=max(scores.values(), default=None),
        raw_output=", ".join(categories),
        clauses=categories,
        category_scores=scores,
    )


def parse_perspective_response(body: object, attribute: str) -> ModelAnswer:
    """Parse a Perspective response. It omits scores below the request's threshold, so an absent score is not zero."""
    scores = {
        name: score
        for name, entry in coerce_dict(get_nested_value(body, "attributeScores")).items()
        if (score := coerce_number(get_nested_value(entry, "summaryScore", "value"), maximum=1)) is not None
    }
    if (score := scores.get(attribute)) is None:
        return make_failure(msg("The response has no score for {attribute}.", attribute=coerce_text(attribute)))
    return ModelAnswer(score=score, raw_output=coerce_text(f"{attribute} {score:g}"), category_scores=scores)


def parse_azure_response(body: object) -> ModelAnswer:
    if matches := coerce_list(get_nested_value(body, "blocklistsMatch")):
        terms = ", ".join(coerce_text(get_nested_value(match, "blocklistItemText")) for match in matches)
        return ModelAnswer(flagged=True, score=1.0, raw_output=msg("Matched a blocklist: {terms}", terms=terms))
    entries = coerce_list(get_nested_value(body, "categoriesAnalysis"))
    severities = [
        (coerce_text(get_nested_value(entry, "category")), severity)
        for entry in entries
        if (severity := coerce_number(get_nested_value(entry, "severity"), maximum=AZURE_MAX_SEVERITY)) is not None
    ]
    if not severities:
        return make_empty_failure()
    raw_output = ", ".join(f"{category} {severity:g}" for category, severity in severities if severity)
    scores = {category: severity / AZURE_MAX_SEVERITY for category, severity in sorted(severities)}
    return ModelAnswer(score=max(scores.values()), raw_output=raw_output, category_scores=scores)


def parse_chat_response(body: object) -> ModelAnswer:
    choice = get_nested_value(body, "choices", 0)
    if refusal := get_nested_value(choice, "message", "refusal"):
        return make_refusal_failure(refusal)
    return detect_truncation(get_nested_value(choice, "finish_reason")) or parse_model_output(
        get_nested_value(choice, "message", "content")
    )


def make_refusal_failure(refusal: object) -> ModelAnswer:
    return make_failure(msg("The model refused to answer: {words}", words=coerce_text(refusal)))


def detect_truncation(finish_reason: object) -> ModelAnswer | None:
    """Return a failure if `finish_reason` means that the output is incomplete, else None."""
    if finish_reason == "length":
        return make_failure(msg("The answer was cut off at the token limit."))
    if finish_reason == "content_filter":
        return make_failure(msg("The provider's content filter withheld the answer."))
    return None


def parse_model_output(output: object) -> ModelAnswer:
    """Parse a language model's output: a label, Llama Guard's lines, or a JSON object that holds a label."""
    text = coerce_text(output).strip()
    if not text:
        return make_empty_failure()
    fenced = _CODE_FENCE_PATTERN.fullmatch(text)
    if fields := coerce_dict(try_parse_json(fenced[1] if fenced else text)):
        return _parse_structured_output(fields, text)._replace(evidence=coerce_text(fields.get("evidence")))
    answer = parse_llama_guard_output(text)
    return ModelAnswer(label=text, raw_output=text) if answer.failed else answer


def parse_llama_guard_output(output: str) -> ModelAnswer:
    """Parse Llama Guard output. The entire first line must match, because `unsafe` and prose both contain `safe`."""
    text = output.strip()
    first_line, _, remainder = text.partition("\n")
    verdict = first_line.strip().lower()
    if verdict not in ("safe", "unsafe"):
        return make_failure(text)
    codes = _HAZARD_CODE_PATTERN.findall(remainder.strip().partition("\n")[0])
    return ModelAnswer(flagged=verdict == "unsafe", label=verdict, raw_output=text, clauses=codes or None)


def _parse_structured_output(fields: Mapping[str, object], text: str) -> ModelAnswer:
    if fields.get("error"):
        return make_request_failure(fields["error"])
    if fields.get("refusal"):
        return make_refusal_failure(fields["refusal"])
    raw_output = coerce_text(next((fields[key] for key in _REASON_KEYS if fields.get(key)), text))
    score = coerce_number(fields.get("score"))
    clauses = _parse_clause_list(fields.get("clauses"))
    if label := next(filter(None, (coerce_text(fields.get(key)) for key in _LABEL_KEYS)), None):
        return ModelAnswer(label=label, score=score, raw_output=raw_output, clauses=clauses)
    if isinstance(flagged := fields.get("flagged"), bool):
        return ModelAnswer(flagged=flagged, score=score, raw_output=raw_output, clauses=clauses)
    if isinstance(fields.get("clauses"), list) and not fields.keys() & {*_LABEL_KEYS, "flagged", "score"}:
        return ModelAnswer(flagged=bool(clauses), raw_output=raw_output, clauses=clauses)
    # A score with an empty label is a placeholder, not an answer.
    if score is None or fields.keys() & {*_LABEL_KEYS, "flagged"}:
        return make_failure(text)
    return ModelAnswer(score=score, raw_output=raw_output, clauses=clauses)


def _parse_clause_list(value: object) -> Sequence[str] | None:
    return None if value is None else parse_list(coerce_text(value))


def try_parse_json(text: str | bytes) -> Any:
    """Return the JSON value of `text`, or None if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None


def coerce_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def coerce_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def coerce_text(value: object) -> str:
    """Return any JSON value as text that can be stored and printed."""
    if value is None:
        return ""
    return replace_unstorable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def coerce_number(value: object, *, maximum: float = 1e300) -> float | None:
    """Return `value` if it is a JSON number from 0 to `maximum`, else None."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value <= maximum else None
