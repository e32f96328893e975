"""Items as typed records, for the JSON Lines and Parquet formats."""

import base64
import binascii
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.json_columns import (
    build_fields_type,
    collapse_evidence,
    collapse_fields,
    expand_fields,
    parse_json_cells,
)
from goldset.datasets.manifest import read_named_fields
from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.fields import FieldSpec, FieldType
from goldset.domain.reporting import Progress
from goldset.domain.task_types import get_task_type
from goldset.i18n import msg
from goldset.serialization import encode_json, encode_json_line, escape_line_breaks
from goldset.tabular.arrays import (
    combine_chunks,
    fill_null,
    from_json_lines,
    get_string_bytes,
    make_list_array,
    to_arrow,
    to_json_objects,
    to_map_array,
    to_numpy,
    to_string_array,
)
from goldset.tabular.blocks import (
    BLOCK_ROWS,
    SCHEMA,
    SPAN_LIST_TYPE,
    STRING_LIST_TYPE,
    STRING_MAP_TYPE,
    STRING_TYPE,
    SpooledBlobStore,
    mask_values,
    replace_empty_with_null,
)
from goldset.tabular.table import EXPORT_MARKER

IMAGE_DATA = "image_data"

_LEADING_COLUMNS = ("id", "text", "category", "gold", "rationale", "clauses", "origin")
_BATCH_IMAGES = 8
_CHUNK_BYTES = 8_000_000
MAX_LINE_BYTES = (4 + limits.FIELDS * 4 // 3) * limits.IMAGE_BYTES  # every field can be an image, in base64


def list_export_columns(gold: GoldSet) -> list[str]:
    """Return the columns that every export has, and the optional ones that `gold` uses, in export order."""
    required_names = ("id", "text") if gold.manifest.get("inputs_only") else (*_LEADING_COLUMNS, "votes")
    ordered_names = [*_LEADING_COLUMNS, *(name for name in SCHEMA.names if name not in _LEADING_COLUMNS)]
    return [name for name in ordered_names if name in (*required_names, "fields") or gold.has_column(name)]


def list_export_fields(gold: GoldSet) -> list[FieldSpec]:
    """Return the fields of `gold`, without a preset's image field if no item has an image."""
    return [
        spec
        for spec in gold.fields
        if spec in gold.named_fields or spec.type is not FieldType.IMAGE or gold.has_column(spec.column)
    ]


def list_manifest_fields(manifest: Mapping[str, Any]) -> tuple[FieldSpec, ...]:
    return get_task_type(TaskKind.parse(manifest["kind"])).resolve_fields(read_named_fields(manifest))


def build_export_schema(manifest: Mapping[str, Any]) -> dict[str, pa.DataType]:
    """Return the type of each exported column. `fields` and `evidence` are typed, not JSON strings."""
    fields_type = build_fields_type(list_manifest_fields(manifest))
    return {field.name: field.type for field in SCHEMA} | {"fields": fields_type, "evidence": SPAN_LIST_TYPE}


def map_image_data_columns(named_fields: Sequence[FieldSpec]) -> dict[str, str]:
    """Return the name of the column that has the bytes of each image field."""
    if not named_fields:
        return {"image": IMAGE_DATA}
    return {spec.name: f"{IMAGE_DATA}.{spec.name}" for spec in named_fields if spec.type is FieldType.IMAGE}


def iter_export_batches(gold: GoldSet, progress: Progress) -> Iterator[dict[str, pa.Array]]:
    done_count, names, specs = 0, list_export_columns(gold), list_export_fields(gold)
    preset_columns = [spec.column for spec in specs if spec not in gold.named_fields]
    for batch in gold.iter_batches(*dict.fromkeys([*names, *preset_columns])):
        progress(msg("Writing the items"), done_count, len(gold))
        columns = {name: batch[name] for name in names}
        columns["fields"] = expand_fields({name: batch[name] for name in batch.schema.names}, specs, gold.named_fields)
        if "evidence" in columns:
            columns["evidence"] = parse_json_cells(columns["evidence"], SPAN_LIST_TYPE)
        columns["text"] = fill_null(columns["text"], "")
        if "holdout" in columns:
            columns["holdout"] = columns["holdout"].fill_null(to_arrow(np.array([False]))[0])
        yield columns
        done_count += len(batch)


def attach_images(
    gold: GoldSet, batches: Iterator[dict[str, pa.Array]], *, once: bool
) -> Iterator[dict[str, pa.Array]]:
    """Yield `batches` in small slices with the image bytes added. With `once`, each image is in its first item only."""
    if not gold.has_column("image"):
        yield from batches
        return
    written_digests: set[str | None] = {None}
    data_columns = map_image_data_columns(gold.named_fields)

    def read_images(digests: pa.Array) -> pa.Array:
        data = []
        for digest in digests.to_pylist():
            data.append(None if digest in written_digests else gold.image(digest))
            written_digests.add(digest if once else None)
        return pa.array(data, pa.binary())

    for columns in batches:
        row_count = len(columns["id"])
        step = max(1, _BATCH_IMAGES // len(data_columns)) if columns["image"].null_count < row_count else row_count
        for start in range(0, row_count, step):
            sliced_columns = {name: values.slice(start, step) for name, values in columns.items()}
            yield sliced_columns | {
                column: read_images(sliced_columns["fields"].field(name)) for name, column in data_columns.items()
            }


def encode_json_lines(
    batches: Iterator[dict[str, pa.Array]], canary: str | None = None, manifest: Mapping[str, Any] | None = None
) -> Iterator[bytes]:
    """Yield `batches` as JSON Lines, one row on each line. The first line also contains `manifest`, if it is given."""
    line_suffix = (b',"canary":' + encode_json(canary) + b"}\n").decode() if canary else "}\n"
    for columns in batches:
        for name in filter(_is_image_data_column, list(columns)):
            encoded = [base64.b64encode(data or b"").decode() for data in columns[name].to_pylist()]
            columns = columns | {name: replace_empty_with_null(to_string_array(encoded))}
        # Line breaks are escaped afterwards, because the content hash depends on the output of `to_json`.
        lines = to_json_objects(columns, line_suffix)
        if manifest is not None:
            yield escape_line_breaks(bytes(get_string_bytes(lines.slice(0, 1))[:-2]))
            yield b"," + encode_json_line({EXPORT_MARKER: manifest})[1:]
            lines, manifest = lines.slice(1), None
        yield escape_line_breaks(bytes(get_string_bytes(lines)))


def read_json_lines(file: IO[bytes], manifest: Mapping[str, Any], images: SpooledBlobStore) -> Iterator[pa.Table]:
    image_columns = map_image_data_columns(read_named_fields(manifest)).values()
    fields = build_export_schema(manifest) | dict.fromkeys(image_columns, STRING_TYPE)
    for column in ("metadata", "shown"):
        fields[column] = pa.struct(dict.fromkeys(manifest[f"{column}_columns"], STRING_TYPE))
    while chunk := file.read(_CHUNK_BYTES) + file.readline(MAX_LINE_BYTES):
        if not chunk.isspace():
            yield from convert_to_blocks(from_json_lines(chunk, pa.schema(fields)), manifest, images, _decode_base64)


def convert_to_blocks(
    table: pa.Table, manifest: Mapping[str, Any], images: SpooledBlobStore, decode: Callable[[Any], bytes] = bytes
) -> Iterator[pa.Table]:
    """Convert `table` to blocks of `SCHEMA`, and store its image bytes in `images` by SHA-256."""
    for name in filter(_is_image_data_column, table.schema.names):
        for data in map(decode, table[name].drop_null().to_pylist()):
            images[hashlib.sha256(data).hexdigest()] = data
    columns = {field.name: _conform_column(table, field) for field in SCHEMA}
    if _has_values(table, "fields"):
        specs, named_fields = list_manifest_fields(manifest), read_named_fields(manifest)
        columns["fields"] = collapse_fields(combine_chunks(table["fields"]), columns, specs, named_fields)
    table = pa.table(columns)
    return (table.slice(start, BLOCK_ROWS) for start in range(0, len(table), BLOCK_ROWS))


def _is_image_data_column(name: str) -> bool:
    return name.partition(".")[0] == IMAGE_DATA


def _has_values(table: pa.Table, name: str) -> bool:
    return name in table.schema.names and table[name].null_count < len(table)


def _conform_column(table: pa.Table, field: pa.Field) -> pa.Array:
    if field.name == "fields" or not _has_values(table, field.name):  # `fields` depends on the other columns
        return pa.nulls(len(table), field.type)
    values = combine_chunks(table[field.name])
    if field.name == "evidence":
        return collapse_evidence(values.cast(SPAN_LIST_TYPE))
    if field.type == STRING_MAP_TYPE and pa.types.is_struct(values.type):
        return to_map_array(dict(zip(values.type.names, values.flatten(), strict=True)), len(table))
    if field.name == "holdout":
        return mask_values(values.cast(field.type), pc.invert(values.cast(field.type)))
    return _replace_empty_with_null(values.cast(field.type))


def _replace_empty_with_null(values: pa.Array) -> pa.Array:
    """Replace each empty string or list in `values` with null, at any depth."""
    if values.type == STRING_TYPE:
        return replace_empty_with_null(values)
    if pa.types.is_struct(values.type):
        return pa.StructArray.from_arrays(
            list(map(_replace_empty_with_null, values.flatten())), fields=list(values.type)
        )
    if pa.types.is_list(values.type):
        members = values.flatten() if values.type == STRING_LIST_TYPE else _replace_empty_with_null(values.flatten())
        return make_list_array(members, to_numpy(pc.list_value_length(values)))
    return values


def _decode_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except (binascii.Error, ValueError) as error:
        raise pa.ArrowInvalid(IMAGE_DATA) from error
