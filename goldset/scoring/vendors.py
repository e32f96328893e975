"""Reads the saved responses of moderation services and language models, and promptfoo's results.

A vendor is detected from the structure of its responses. The output of `promptfoo eval --output` holds one run for each
prompt and provider.
"""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from goldset.domain.plain import get_nested_value
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.responses import (
    ModelAnswer,
    coerce_dict,
    coerce_list,
    coerce_number,
    coerce_text,
    detect_truncation,
    make_empty_failure,
    make_failure,
    make_refusal_failure,
    make_request_failure,
    parse_azure_response,
    parse_chat_response,
    parse_llama_guard_output,
    parse_model_output,
    parse_moderation_response,
    parse_perspective_response,
    try_parse_json,
)

TextColumns = Mapping[str, Sequence[str]]

MODERATION, CHAT, PERSPECTIVE, AZURE = "OpenAI moderation", "OpenAI chat", "Perspective", "Azure Content Safety"
# Each vendor's response has a value at a path where no other has one.
_VENDOR_BY_PATH: dict[tuple[str | int, ...], str] = {
    ("results", 0, "flagged"): MODERATION,
    ("choices", 0, "message"): CHAT,
    ("attributeScores",): PERSPECTIVE,
    ("categoriesAnalysis",): AZURE,
    ("blocklistsMatch",): AZURE,
}
_BODY_KEYS = [str(path[0]) for path in _VENDOR_BY_PATH]
_PARSERS = {MODERATION: parse_moderation_response, CHAT: parse_chat_response, AZURE: parse_azure_response}
_GUARD_VIOLATION = re.compile(r"\s*unsafe[ \t\r]*\n\s*[SO]\d")


class VendorResponses(NamedTuple):
    """One run's item ids and answers, in file order. `name` distinguishes the runs of one file."""

    source: str
    name: str | None
    answers: list[tuple[str, ModelAnswer]]


def read_responses(
    columns: TextColumns, id_column: str | None, *, attribute: str | None = None
) -> VendorResponses | None:
    """Return one answer for each row, or None if the table matches no vendor's format.

    Nested values in `columns` are JSON text. `attribute` is the Perspective attribute to score.
    """
    if _is_batch(columns):
        return VendorResponses(
            "OpenAI Batch", None, list(zip(columns["custom_id"], _parse_batch_rows(columns), strict=True))
        )
    if detected := _find_bodies(columns):
        source, iter_bodies = detected
        if source == PERSPECTIVE:
            attribute = _choose_attribute(iter_bodies(), attribute)
            source = f"{PERSPECTIVE} ({coerce_text(attribute)})"
        parse_body = _PARSERS.get(source) or partial(parse_perspective_response, attribute=attribute or "")
        answers = (_parse_response_body(body, parse_body) for body in iter_bodies())
    elif column := _get_single_column([name for name, cells in columns.items() if _is_guard_output(cells)]):
        source, answers = "Llama Guard", (parse_llama_guard_output(cell) for cell in columns[column])
    else:
        return None
    ids = _get_item_ids(columns, id_column, source)
    return VendorResponses(source, None, list(zip(ids, _apply_error_column(columns, answers), strict=True)))


def is_error(cell: str) -> bool:
    """Return True if `cell`, from an error column, is not one of the spellings that tools use for no error."""
    return cell.strip().lower() not in ("", "null", "none", "nan", "na", "n/a", "false", "0", "-", "{}", "[]")


def _is_batch(columns: TextColumns) -> bool:
    """Return True for an OpenAI Batch output or error file. An error file may have no response at all."""
    if "custom_id" not in columns or "response" not in columns:
        return False
    has_status = any(get_nested_value(response, "status_code") for response in _iter_json_objects(columns["response"]))
    return has_status or (
        "error" in columns
        and not any(_iter_json_objects(columns["response"]))
        and any(_iter_json_objects(columns["error"]))
    )


def _parse_batch_rows(columns: TextColumns) -> Iterator[ModelAnswer]:
    return _apply_error_column(columns, map(_parse_batch_response, _iter_json_objects(columns["response"])))


def _parse_batch_response(response: object) -> ModelAnswer:
    status, body = get_nested_value(response, "status_code"), get_nested_value(response, "body")
    if status is None:
        return make_empty_failure()
    if status != 200:
        return make_request_failure(
            f"HTTP {coerce_text(status)} {coerce_text(get_nested_value(body, 'error', 'message'))}".strip()
        )
    return _parse_response_body(
        body, parse_chat_response if _detect_vendor(body) == CHAT else parse_moderation_response
    )


def _parse_response_body(body: object, parse_body: Callable[[object], ModelAnswer]) -> ModelAnswer:
    if error := get_nested_value(body, "error"):
        return make_request_failure(error)
    return make_failure(coerce_text(body)) if isinstance(body, str) else parse_body(body)


def _apply_error_column(columns: TextColumns, answers: Iterable[ModelAnswer]) -> Iterator[ModelAnswer]:
    """Yield `answers`, replacing each with a failure if its row has an error."""
    errors = columns.get("error")
    for row, answer in enumerate(answers):
        error = errors[row].strip() if errors else ""
        yield make_request_failure(try_parse_json(error) or error) if is_error(error) else answer


def _find_bodies(columns: TextColumns) -> tuple[str, Callable[[], Iterator[object]]] | None:
    """Return the vendor and a function that iterates over its responses, or None.

    The responses are either in one column, or have a column for each top-level key.
    """
    vendor_by_column = {
        name: source for name, cells in columns.items() if (source := _detect_first_vendor(_iter_json_objects(cells)))
    }
    if column := _get_single_column(list(vendor_by_column)):
        cells = columns[column]
        return vendor_by_column[column], lambda: (try_parse_json(cell) or cell.strip() or None for cell in cells)
    keys = [key for key in _BODY_KEYS if key in columns]

    def iter_bodies() -> Iterator[object]:
        for row in zip(*(columns[key] for key in keys), strict=True):
            yield dict(zip(keys, map(try_parse_json, row), strict=True))

    source = _detect_first_vendor(iter_bodies())
    return (source, iter_bodies) if source else None


def _iter_json_objects(cells: Sequence[str]) -> Iterator[object]:
    """Yield each cell's JSON object, or None. Checking the first character keeps an ordinary table fast."""
    return (try_parse_json(cell) if cell.startswith("{") else None for cell in cells)


def _detect_vendor(body: object) -> str | None:
    return next((source for path, source in _VENDOR_BY_PATH.items() if get_nested_value(body, *path) is not None), None)


def _detect_first_vendor(bodies: Iterable[object]) -> str | None:
    return next(filter(None, map(_detect_vendor, filter(None, bodies))), None)


def _is_guard_output(cells: Sequence[str]) -> bool:
    """Return True if a cell has Llama Guard's hazard codes. A plain `safe` or `unsafe` could be any model's label."""
    return any(map(_GUARD_VIOLATION.match, cells))


def _get_single_column(names: Sequence[str]) -> str | None:
    if len(names) > 1:
        raise InvalidInputError(
            msg(
                "Several columns hold a model's responses: {names}. Choose one with {prediction}.",
                names=", ".join(names),
                prediction=param("prediction"),
            ),
            field="prediction",
        )
    return names[0] if names else None


def _choose_attribute(bodies: Iterable[object], requested: str | None) -> str:
    """Return `requested`, else the only attribute in the responses, else TOXICITY."""
    names = sorted({name for body in bodies for name in coerce_dict(get_nested_value(body, "attributeScores"))})
    attribute = requested or (names[0] if len(names) == 1 else "TOXICITY")
    if names and attribute not in names:
        raise InvalidInputError(
            msg(
                "These Perspective responses have no {attribute} score. Choose one of {names} with "
                "{attribute_parameter}.",
                attribute=attribute,
                names=coerce_text(", ".join(names)),
                attribute_parameter=param("attribute"),
            ),
            field="attribute",
        )
    return attribute


def _get_item_ids(columns: TextColumns, id_column: str | None, source: str) -> Sequence[str]:
    """Return the item ids. OpenAI's `id` identifies the request; Perspective echoes the item's id as `clientToken`."""
    ids = columns.get(id_column or "clientToken")
    if ids is None or all(value.startswith(("modr-", "chatcmpl-")) for value in ids if value):
        raise InvalidInputError(
            msg(
                "These {source} responses do not say which item each is for. Save each line as {shape}.",
                source=source,
                shape='{"id": "ITEM", "response": {...}}',
            ),
            field="id",
        )
    return ids


# A `failureReason` of 1 is a failed assertion: the model did answer, though the row has an `error` too.
_PROVIDER_ERROR = 2
_ID_VARIABLES = ("item_id", "id")
_HEAD_BYTES = 64


def read_promptfoo(data: bytes, id_variable: str | None = None) -> list[VendorResponses] | None:
    """Return the runs in a promptfoo JSON or JSONL results file, or None if `data` is another kind of file."""
    rows = _parse_promptfoo_rows(data)
    if not rows:
        return None
    id_variable = _choose_id_variable(rows, id_variable)
    runs: dict[tuple[str, ...], list[tuple[str, ModelAnswer]]] = defaultdict(list)
    for row in rows:
        provider = coerce_text(get_nested_value(row, "provider", "label") or get_nested_value(row, "provider", "id"))
        run = provider, coerce_text(get_nested_value(row, "promptId")), coerce_text(get_nested_value(row, "promptIdx"))
        runs[run].append((coerce_text(_get_variables(row).get(id_variable)), _parse_promptfoo_answer(row)))
    # Rows are written as they finish, so only promptfoo's own numbering gives the same names every time.
    order = sorted(runs, key=lambda run: (len(run[2]), run[2], run))
    names = _build_run_names([provider for provider, _, _ in order])
    return [VendorResponses("promptfoo", name, runs[run]) for name, run in zip(names, order, strict=True)]


def _parse_promptfoo_rows(data: bytes) -> list[object]:
    """Return the result rows, or an empty list. The table reader reports the error in an unparsable file."""
    if not data[:_HEAD_BYTES].lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n").startswith(b"{"):
        return []
    lines = io.BytesIO(data)
    first = try_parse_json(lines.readline())
    if _is_promptfoo_result(first):
        return [
            first,
            *(_parse_promptfoo_line(line, line_number) for line_number, line in enumerate(lines, 2) if line.strip()),
        ]
    rows = coerce_list(get_nested_value(first or try_parse_json(data), "results", "results"))
    return rows if any(map(_is_promptfoo_result, rows)) else []


def _parse_promptfoo_line(line: bytes, line_number: int) -> object:
    row = try_parse_json(line)
    if not _is_promptfoo_result(row):
        raise InvalidInputError(
            msg("Line {line} is not a promptfoo result. The file may be truncated.", line=line_number), field="file"
        )
    return row


def _is_promptfoo_result(row: object) -> bool:
    fields = coerce_dict(row)
    return (
        isinstance(fields.get("provider"), dict) and "success" in fields and bool(fields.keys() & {"vars", "testCase"})
    )


def _get_variables(row: object) -> dict[str, object]:
    return coerce_dict(get_nested_value(row, "vars")) or coerce_dict(get_nested_value(row, "testCase", "vars"))


def _choose_id_variable(rows: Sequence[object], requested: str | None) -> str:
    names = {name for row in rows for name in _get_variables(row)}
    for name in [requested] if requested else _ID_VARIABLES:
        if name in names:
            return name
    raise InvalidInputError(
        msg(
            "These promptfoo results have no variable {name}. Name the one that holds the item's id with {id}: {names}",
            name=requested or _ID_VARIABLES[0],
            names=coerce_text(", ".join(sorted(names))),
            id=param("id"),
        ),
        field="id",
    )


def _parse_promptfoo_answer(row: object) -> ModelAnswer:
    """Return the model's answer in `row`. Its `success` and `score` grade an assertion, so they are ignored."""
    response = coerce_dict(get_nested_value(row, "response"))
    if response.get("error") or get_nested_value(row, "failureReason") == _PROVIDER_ERROR:
        answer = make_request_failure(response.get("error") or get_nested_value(row, "error"))
    elif response.get("isRefusal"):
        answer = make_refusal_failure(response.get("output"))
    else:
        answer = detect_truncation(response.get("finishReason")) or parse_model_output(response.get("output"))
    if response.get("cached"):  # the latency and cost would be the cache's, not the model's
        return answer
    return answer._replace(
        latency_ms=coerce_number(get_nested_value(row, "latencyMs")), cost=coerce_number(get_nested_value(row, "cost"))
    )


def _build_run_names(providers: Sequence[str]) -> list[str]:
    """Name each run after its provider, with a number if the provider has several runs."""
    totals, seen = Counter(providers), Counter[str]()
    names = []
    for provider in providers:
        seen[provider] += 1
        names.append(f"{provider} #{seen[provider]}" if totals[provider] > 1 else provider)
    return names
