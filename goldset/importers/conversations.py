"""Parse conversations: lists of OpenAI-style messages with a `role` and a `content`."""

import ast
import warnings
from typing import Any

from goldset.domain import limits
from goldset.domain.content import Turn
from goldset.domain.text import UNSTORABLE_PATTERN, describe_unstorable
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.serialization import JsonDecodeError, decode_json
from goldset.tabular.cells import format_cell

# Matches the start of a cell that holds a list of messages.
CONVERSATION_PATTERN = r"""(?s)^\s*(?:\{\s*"messages"\s*:\s*)?\[\s*\{.*["']role["']\s*:"""

_TEXT_KEYS_BY_PART_TYPE = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_STRUCTURED_PART_TYPES = ("tool_use", "tool_result", "thinking")
# A message's other keys that hold what the model wrote. The remaining keys are not content, and may be labels.
_EXTRA_CONTENT_KEYS = ("reasoning_content", "refusal", "tool_calls", "function_call")


def parse_conversation(cell: str) -> tuple[Turn, ...]:
    """Return the turns in `cell`, a list of messages as JSON or as a Python literal. Tool calls become text.

    Raises:
        InvalidInputError: If `cell` is not such a list, or a message has content that is not text.
    """
    messages = _decode_cell(cell)
    if isinstance(messages, dict) and messages.keys() == {"messages"}:
        messages = messages["messages"]
    if not isinstance(messages, list):
        raise InvalidInputError(
            msg(
                "A conversation must be a JSON list of objects with a role and a content; got {text!r}.", text=cell[:60]
            )
        )
    turns = tuple(_parse_message(message, number) for number, message in enumerate(messages, 1))
    if turns and not any(turn.content.strip() for turn in turns):
        raise InvalidInputError(msg("Every message of this conversation is empty."))
    return turns


def _decode_cell(cell: str) -> Any:
    """Return the value in `cell`, or None if it cannot be parsed. pandas writes a list to CSV as a Python literal."""
    try:
        return decode_json(cell)
    except JsonDecodeError:
        if not cell.startswith("[{'") or len(cell) > limits.ITEM_CHARACTERS:
            return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return None


def _parse_message(message: Any, number: int) -> Turn:
    role = message.get("role") if isinstance(message, dict) else None
    if not isinstance(role, str) or not role.strip() or len(role) > limits.NAME_CHARACTERS:
        raise InvalidInputError(
            msg("Message {number} must be an object with a role, such as user or assistant.", number=number)
        )
    content = message.get("content")
    extra_texts = [f"[{key}] {format_cell(message[key])}" for key in _EXTRA_CONTENT_KEYS if message.get(key)]
    if content is None and not extra_texts:
        raise InvalidInputError(msg("Message {number} has no content.", number=number))
    parts = content if isinstance(content, list) else [] if content is None else [content]
    text = "\n".join(filter(None, (*(_format_part(part, number) for part in parts), *extra_texts)))
    if match := UNSTORABLE_PATTERN.search(role + text):
        raise InvalidInputError(describe_unstorable(match[0]))
    return Turn(role.strip(), text)


def _format_part(part: Any, number: int) -> str:
    if isinstance(part, str):
        return part
    part_type = str(part.get("type") or "text") if isinstance(part, dict) else None
    if part_type in _STRUCTURED_PART_TYPES:
        values = {key: value for key, value in part.items() if key != "type" and value is not None}
        return f"[{part_type}] {format_cell(values)}"
    if part_type in _TEXT_KEYS_BY_PART_TYPE and isinstance(text := part.get(_TEXT_KEYS_BY_PART_TYPE[part_type]), str):
        return text
    raise InvalidInputError(
        msg(
            "The content of message {number} must be text or a list of text parts; got {value}. An image needs a "
            "field of its own.",
            number=number,
            value=ascii(part)[:60],
        )
    )
