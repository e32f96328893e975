"""Exports in the formats of other tools: Inspect samples, promptfoo tests and Label Studio tasks."""

import base64
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from goldset.datasets.directory_exports import detect_image_format
from goldset.datasets.gold_set import GoldSet
from goldset.datasets.records import iter_export_batches, list_export_fields
from goldset.domain.fields import FieldType
from goldset.domain.releases import ExportFormat
from goldset.domain.reporting import Progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg
from goldset.serialization import encode_json, encode_json_line

ItemRecord = dict[str, Any]

_METADATA_COLUMNS = ("category", "group", "language", "clauses", "unknown_clauses")
_COLUMNS = ("id", "text", "fields", "shown", "gold", "evidence", *_METADATA_COLUMNS)
_MAX_LISTED_PROBLEMS = 100

# promptfoo reads a file, loads code, fills a template or drops the last line break.
_PROMPTFOO_SPECIAL_PATTERN = re.compile(r"\A(?:file://|package:)|\{[{%#]|\n\Z")
# Inspect's role for each role that it can represent. OpenAI's `developer` is its newer name for `system`.
_INSPECT_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}


class _UnsupportedItemError(Exception):
    """The target tool cannot represent an item unchanged. `args[0]` is the reason."""


def write_tool_export(
    gold: GoldSet, path: Path, export_format: ExportFormat, progress: Progress, *, as_json_lines: bool
) -> None:
    """Write `gold` as Inspect samples, promptfoo tests or Label Studio tasks, in JSON Lines or as one JSON array."""
    build_record = _RECORD_BUILDERS[export_format]
    field_types = {spec.name: spec.type for spec in list_export_fields(gold)}
    problems: list[str] = []
    with path.open("wb") as file:
        for index, item in enumerate(_iter_items(gold, progress)):
            try:
                record = build_record(gold, item, _build_inputs(gold, item, field_types))
            except _UnsupportedItemError as error:
                problems.append(msg("Item {id!r}: {problem}", id=item["id"], problem=error.args[0]))
            else:
                file.write(
                    encode_json_line(record) if as_json_lines else (b",\n" if index else b"[\n") + encode_json(record)
                )
        file.write(b"" if as_json_lines else b"\n]\n")
    if problems:
        raise InvalidInputError(
            nmsg("This format cannot hold {n:,} item.", "This format cannot hold {n:,} items.", len(problems)),
            problems=problems[:_MAX_LISTED_PROBLEMS],
        )


def _iter_items(gold: GoldSet, progress: Progress) -> Iterator[ItemRecord]:
    for columns in iter_export_batches(gold, progress):
        values = {name: columns[name].to_pylist() for name in _COLUMNS if name in columns}
        yield from (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))


class _ImageUrl(str):
    """The value of an image field as a data URL, or "" if the field is empty."""


def _build_inputs(gold: GoldSet, item: ItemRecord, field_types: dict[str, FieldType]) -> ItemRecord:
    """Return the fields that an annotator sees. Every item has every key, because a template fails on a missing one."""
    inputs: ItemRecord = {}
    for name, value in item["fields"].items():
        if field_types[name] is FieldType.IMAGE:
            data = gold.image(value) if value else b""
            url = f"data:image/{detect_image_format(data)};base64,{base64.b64encode(data).decode()}" if data else ""
            inputs[name] = _ImageUrl(url)
        else:
            inputs[name] = value or ([] if field_types[name] is FieldType.MESSAGES else "")
    shown = dict(item.get("shown") or ())
    return _merge_keys(inputs, {f"shown_{name}": shown.get(name, "") for name in gold.shown_names})


def _merge_keys(first: ItemRecord, second: ItemRecord) -> ItemRecord:
    for name in first.keys() & second.keys():
        raise _UnsupportedItemError(msg("This format reserves the name of the field {name!r}.", name=name))
    return first | second


def _build_variables(item: ItemRecord, inputs: ItemRecord) -> ItemRecord:
    """Return the id, the inputs and `text`, which is the summary of the fields unless a field has that name."""
    variables = {name: str(value) if isinstance(value, _ImageUrl) else value for name, value in inputs.items()}
    return _merge_keys({"item_id": item["id"]}, {"text": item["text"]} | variables)


def _build_metadata(gold: GoldSet, item: ItemRecord, *extra_columns: str) -> ItemRecord:
    metadata = {name: item[name] for name in (*_METADATA_COLUMNS, *extra_columns) if item.get(name)}
    return metadata | {"release": gold.name, "canary": gold.canary}


def _build_inspect_sample(gold: GoldSet, item: ItemRecord, inputs: ItemRecord) -> ItemRecord:
    """Return a sample whose input is the texts and images as one message, followed by the conversations."""
    texts = {name: value for name, value in inputs.items() if type(value) is str}
    sections = [f"{name.removeprefix('shown_')}:\n{text}" for name, text in texts.items() if text]
    conversations = {name: value for name, value in inputs.items() if isinstance(value, list)}
    text = next(iter(texts.values())) if len(texts) == 1 and not conversations else "\n\n".join(sections)
    images = [{"type": "image", "image": str(url)} for url in inputs.values() if isinstance(url, _ImageUrl) and url]
    if not (text.strip() or images or any(conversations.values())):
        raise _UnsupportedItemError(msg("Inspect needs some text or an image."))
    content = [*([{"type": "text", "text": text}] if text else []), *images]
    messages: list[ItemRecord] = [{"role": "user", "content": content}] if content else []
    for name, turns in conversations.items():
        if turns and len(conversations) > 1:
            messages.append({"role": "user", "content": f"{name}:"})
        messages += map(_build_inspect_message, turns)
    sample = {"id": item["id"], "input": messages if images or any(conversations.values()) else text}
    target = {"target": item["gold"]} if item.get("gold") else {}
    return sample | target | {"metadata": _build_metadata(gold, item, "evidence", "fields")}


def _build_inspect_message(turn: ItemRecord) -> ItemRecord:
    if turn["role"] not in _INSPECT_ROLES:
        raise _UnsupportedItemError(msg("Inspect has no message role {role!r}.", role=turn["role"][:100]))
    return {"role": _INSPECT_ROLES[turn["role"]], "content": turn["content"]}


def _build_promptfoo_test(gold: GoldSet, item: ItemRecord, inputs: ItemRecord) -> ItemRecord:
    variables, metadata = _build_variables(item, inputs), _build_metadata(gold, item, "evidence")
    for text in _iter_strings([variables, item.get("gold"), *map(item.get, (*_METADATA_COLUMNS, "evidence"))]):
        if match := _PROMPTFOO_SPECIAL_PATTERN.search(text):
            raise _UnsupportedItemError(msg("promptfoo would not treat {part!r} as plain text.", part=match[0]))
    assertions = [{"type": "equals", "value": item["gold"]}] if item.get("gold") else []
    return {"description": item["id"], "vars": variables, "assert": assertions, "metadata": metadata}


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(member)


def _build_label_studio_task(gold: GoldSet, item: ItemRecord, inputs: ItemRecord) -> ItemRecord:
    variables = _build_variables(item, inputs)
    # A field may have the name of a metadata key, such as `category`, but must not displace the canary.
    metadata = {
        name: value for name, value in _build_metadata(gold, item).items() if name == "canary" or name not in variables
    }
    task: ItemRecord = {"data": _merge_keys(variables, metadata)}
    if item.get("gold"):
        choices = {"label": [item["gold"]], "clauses": item.get("clauses")}
        results = [
            {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": values}}
            for name, values in choices.items()
            if values
        ]
        results += (_build_label_studio_region(span, inputs[span["field"]]) for span in item.get("evidence") or ())
        task["annotations"] = [{"ground_truth": True, "result": results}]
    return task


def _build_label_studio_region(span: ItemRecord, field_value: Any) -> ItemRecord:
    """Return the result for `span`. Label Studio counts code points in `Text`, and UTF-16 units in `Paragraphs`."""
    start, end, turn = span["start"], span["end"], span["turn"]
    if turn is None:
        text, result_type, position = field_value, "labels", {"start": start, "end": end}
    else:
        text, result_type = field_value[turn]["content"], "paragraphlabels"
        start_offset, end_offset = (len(text[:offset].encode("utf-16-le")) // 2 for offset in (start, end))
        position = {"start": str(turn), "end": str(turn), "startOffset": start_offset, "endOffset": end_offset}
    value = position | {"text": text[start:end], result_type: [span["clause"]]}
    return {"from_name": f"evidence_{span['field']}", "to_name": span["field"], "type": result_type, "value": value}


_RECORD_BUILDERS: dict[ExportFormat, Callable[[GoldSet, ItemRecord, ItemRecord], ItemRecord]] = {
    ExportFormat.INSPECT: _build_inspect_sample,
    ExportFormat.PROMPTFOO: _build_promptfoo_test,
    ExportFormat.LABEL_STUDIO: _build_label_studio_task,
}
