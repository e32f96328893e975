"""Build LLM requests and parse replies.

A request keeps its instructions separate from its data. Nothing in a response is assumed to be well formed.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
lazy from io import BytesIO

lazy from PIL import Image

from goldset.domain.labels import LabelSet
from goldset.domain.plain import get_nested_value
from goldset.domain.replies import Reply, ReplyStatus
from goldset.domain.text import replace_unstorable
from goldset.predictors.endpoint import Endpoint
from goldset.serialization import JsonDecodeError, decode_json


@dataclass(frozen=True)
class Prompt:
    """The instructions that a run's calls share. `fields` holds the JSON Schema of each reply field, in order."""

    instructions: str
    fields: Mapping[str, Any]

    @cached_property
    def response_format(self) -> dict[str, Any]:
        schema = {"name": "answer", "strict": True, "schema": build_object_schema(self.fields)}
        return {"type": "json_schema", "json_schema": schema}

    def compute_hash(self, endpoint: Endpoint) -> str:
        """Return a hash of the prompt and of the endpoint settings that affect a reply."""
        temperature = None if endpoint.temperature is None else float(endpoint.temperature)
        return compute_digest(self.instructions, self.fields, temperature, endpoint.max_tokens)


@dataclass(frozen=True, slots=True)
class LlmCall:
    """One request's data. `key` is deterministic for the same item and data, so it identifies a saved reply."""

    key: str
    item_id: str
    data: str
    images: Sequence[str] = ()  # the SHA-256 digest of each image


def make_call(item_id: str, data: Mapping[str, object], *key_parts: object, images: Sequence[str] = ()) -> LlmCall:
    """Build a call whose key also covers `key_parts`, such as the repeat index. `images` are SHA-256 digests."""
    # JSON encoding keeps an item's text inside its string. Servers parse `<|...|>` as a chat control token.
    text = json.dumps(data, ensure_ascii=False, indent=1).replace("<|", "\\u003c|")
    return LlmCall(compute_digest(item_id, text, "".join(images) or None, *key_parts), item_id, text, images)


def build_messages(prompt: Prompt, call: LlmCall, images: Sequence[bytes] = ()) -> list[dict[str, Any]]:
    """Return the chat messages for `call`."""
    content: object = call.data
    if images:
        urls = (f"data:{_detect_media_type(image)};base64,{base64.b64encode(image).decode()}" for image in images)
        image_parts = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
        content = [{"type": "text", "text": call.data}, *image_parts]
    return [{"role": "system", "content": prompt.instructions}, {"role": "user", "content": content}]


def build_object_schema(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": dict(fields), "required": list(fields), "additionalProperties": False}


def compute_digest(*parts: object) -> str:
    """Return the first 24 hexadecimal digits of the SHA-256 of `parts` as JSON."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _detect_media_type(image: bytes) -> str:
    with Image.open(BytesIO(image)) as image_file:
        # Cameras write MPO, which is a JPEG with further images appended.
        return "image/jpeg" if image_file.format == "MPO" else str(image_file.get_format_mimetype())


MAX_REPLY_LENGTH = 100_000

_CODE_FENCE_PATTERN = re.compile(r"```(?:json)?(.*?)```", re.DOTALL)


def parse_completion(body: str, latency_ms: float) -> Reply | None:
    """Parse the body of an HTTP 200 response, or return None if it is not a chat completion."""
    data = _try_decode_json(body)
    choice = get_nested_value(data, "choices", 0)
    if not isinstance(choice, dict):
        return None
    content, refusal = (
        _extract_text(get_nested_value(choice, "message", "content")),
        _extract_text(get_nested_value(choice, "message", "refusal")),
    )
    if refusal or choice.get("finish_reason") == "content_filter":
        status = ReplyStatus.REFUSED
    elif choice.get("finish_reason") == "length" or len(content) > MAX_REPLY_LENGTH:
        status = ReplyStatus.CUT_OFF
    else:
        status = ReplyStatus.OK if content.strip() else ReplyStatus.UNREADABLE
    tokens = (
        _parse_token_count(get_nested_value(data, "usage", name)) for name in ("prompt_tokens", "completion_tokens")
    )
    return Reply(status, replace_unstorable((refusal or content)[:MAX_REPLY_LENGTH]), round(latency_ms, 1), *tokens)


def parse_reply_object(reply: Reply) -> dict[str, Any]:
    """Return the JSON object in a reply, or an empty dict.

    Without structured output, a model may put a `<think>` block before the object or a code fence around it.
    """
    if reply.status is not ReplyStatus.OK:
        return {}
    data = _try_decode_json(reply.raw)
    if data is None:
        answer = reply.raw.partition("</think>")[2] or reply.raw
        blocks = _CODE_FENCE_PATTERN.findall(answer)
        data = _try_decode_json(answer) or (_try_decode_json(blocks[0]) if len(blocks) == 1 else None)
    return data if isinstance(data, dict) else {}


def parse_reply_label(reply: Reply, labels: LabelSet) -> tuple[ReplyStatus, int | None, str | None]:
    """Return a reply's status, label code and reasoning. A label is never inferred from free text."""
    if reply.status is not ReplyStatus.OK:
        return reply.status, None, None
    data = parse_reply_object(reply)
    label = data.get("label")
    code = labels.find_code(str(label)) if isinstance(label, str | int | float) else None
    return (
        ReplyStatus.UNREADABLE if code is None else ReplyStatus.OK,
        code,
        replace_unstorable(_extract_text(data.get("reasoning"))) or None,
    )


def parse_error_body(body: str) -> tuple[set[str], str]:
    """Return an error response's identifiers (its type and code) and its message."""
    data = _try_decode_json(body)
    error = get_nested_value(data, "error") or get_nested_value(data, 0, "error")
    identifiers = {
        name for name in (get_nested_value(error, "type"), get_nested_value(error, "code")) if isinstance(name, str)
    }
    return identifiers, replace_unstorable(
        " ".join((_extract_text(get_nested_value(error, "message")) or _extract_text(error) or body)[:300].split())
    )


def _try_decode_json(text: str) -> Any:
    try:
        return decode_json(text)
    except JsonDecodeError:
        return None


def _extract_text(value: object) -> str:
    if isinstance(value, list):
        return "".join(text for part in value if isinstance(text := get_nested_value(part, "text"), str))
    return value if isinstance(value, str) else ""


def _parse_token_count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None
