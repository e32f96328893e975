"""Read the values of named fields from a table, as the item columns `fields`, `text` and `image`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldset.domain.content import FieldValue, ImageDigest, serialize_field_values, summarize_fields
from goldset.domain.field_requests import format_fields
from goldset.domain.fields import FieldSpec, FieldType
from goldset.domain.reporting import Progress, ignore_progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.importers.conversations import parse_conversation
from goldset.importers.image_files import ImageFiles
from goldset.importers.roles import ItemColumnMapping
from goldset.serialization import JsonDecodeError, decode_json, encode_json
from goldset.tabular.arrays import is_non_blank, to_numpy, to_string_array
from goldset.tabular.cells import format_cell
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import check_storable

_BLOCK_ROWS = 4096


def read_field_values(
    table: Table,
    columns: ItemColumnMapping,
    errors: ErrorCollector,
    images: ImageFiles | None = None,
    progress: Progress = ignore_progress,
) -> dict[str, pa.ChunkedArray]:
    """Return each row's `fields` as JSON, and their summary `text` and `image`. Invalid rows are reported to `errors`.

    The JSON has sorted keys, so that a derived id does not depend on the order of the fields. Without `images`, the
    cells of an image field are taken as digests.
    """
    if not (columns.field_object or columns.field_columns):
        return {}
    source, column_names = _get_field_table(table, columns, errors)
    fields = [field for field in columns.named_fields or () if field.name in column_names]
    cells = {field.name: source[column_names[field.name]] for field in fields}
    for field in fields:
        if field.type is FieldType.IMAGE and images:
            cells[field.name] = _read_digests(table, source, column_names[field.name], images, errors, progress)
    chunks: dict[str, list[pa.Array]] = {"fields": [], "text": [], "image": []}
    problems: dict[str, dict[int, str]] = defaultdict(dict)
    for start in range(0, len(table), _BLOCK_ROWS):
        rows: list[dict[str, FieldValue]] = [{} for _ in range(min(_BLOCK_ROWS, len(table) - start))]
        for field in fields:
            for index, cell in enumerate(cells[field.name].slice(start, _BLOCK_ROWS).to_pylist()):
                try:
                    rows[index][field.name] = _parse_value(field, cell)
                except InvalidInputError as error:
                    problems[field.name][start + index] = error.message
                    rows[index][field.name] = cell  # the row is not also reported as empty
        summaries = list(map(summarize_fields, rows))
        chunks["fields"].append(to_string_array([format_field_json(serialize_field_values(row)) for row in rows]))
        chunks["text"].append(to_string_array([text for text, _ in summaries]))
        chunks["image"].append(to_string_array([image or "" for _, image in summaries]))
    for name, messages in problems.items():
        errors.add_row_errors(table, list(messages), column_names[name], messages.__getitem__)
    return {role: pa.chunked_array(role_chunks, pa.string()) for role, role_chunks in chunks.items()}


def format_field_json(data: Mapping[str, Any]) -> str:
    """Return serialized field values as canonical JSON, or "" if there are none."""
    return encode_json(dict(sorted(data.items()))).decode() if data else ""


def split_field_objects(column: pa.ChunkedArray, max_count: int) -> dict[str, pa.ChunkedArray]:
    """Return a column for each of the first `max_count` keys of the JSON objects in `column`."""
    names: dict[str, None] = {}
    for block in _iter_object_blocks(column):
        names |= dict.fromkeys(name for data in block for name in data or ())
    return _extract_keys(column, list(names)[:max_count])


def _parse_value(field: FieldSpec, cell: str) -> FieldValue:
    if not cell or cell.isspace():
        return None
    if field.type is FieldType.MESSAGES:
        return parse_conversation(cell)
    return ImageDigest(cell) if field.type is FieldType.IMAGE else cell


def _read_digests(
    table: Table, source: Table, column: str, images: ImageFiles, errors: ErrorCollector, progress: Progress
) -> pa.ChunkedArray:
    """Return the digests of the images that `column` names. An invalid cell is reported, and keeps its text."""
    digests = pa.chunked_array([pa.array(images.validate_column(source, column, errors, progress), pa.string())])
    errors.invalid_rows.append((table, np.flatnonzero(is_non_blank(source[column]) & to_numpy(pc.is_null(digests)))))
    return pc.coalesce(digests, source[column])


def _get_field_table(
    table: Table, columns: ItemColumnMapping, errors: ErrorCollector
) -> tuple[Table, Mapping[str, str]]:
    """Return a table that has a column for each field of the file, and those columns by field name."""
    if not (object_column := columns.field_object):
        return table, columns.field_columns or {}
    fields = columns.named_fields or ()
    _check_field_objects(table, object_column, fields, errors)
    column_names = {field.name: f"{object_column}.{field.name}" for field in fields}
    cells = _extract_keys(table[object_column], list(column_names))
    source = Table(table.name, {column_names[name]: cells[name] for name in cells}, table.get_line_numbers, table.unit)
    check_storable(source, source.header, errors)
    return source, column_names


def _check_field_objects(table: Table, column: str, fields: Sequence[FieldSpec], errors: ErrorCollector) -> None:
    """Report each cell of `column` that is not a JSON object, or that has a key other than the names of `fields`."""
    names, problems = {field.name for field in fields}, {}
    for row, data in enumerate(data for block in _iter_object_blocks(table[column]) for data in block):
        if data is None:
            problems[row] = msg("This must be a JSON object with a value for each field.")
        elif unknown_names := [name for name in data if name not in names]:
            problems[row] = msg(
                "The project has no field {name!r}. Its fields are: {names}.",
                name=unknown_names[0][:100],
                names=format_fields(fields),
            )
    errors.add_row_errors(table, list(problems), column, problems.__getitem__)


def _extract_keys(column: pa.ChunkedArray, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    for block in _iter_object_blocks(column):
        for name in names:
            chunks[name].append(to_string_array([format_cell((data or {}).get(name)) for data in block]))
    return {name: pa.chunked_array(name_chunks, pa.string()) for name, name_chunks in chunks.items()}


def _iter_object_blocks(column: pa.ChunkedArray) -> Iterator[list[dict[str, Any] | None]]:
    """Yield the cells of `column` as JSON objects, a block at a time, with None for a cell that is not an object."""
    for start in range(0, len(column), _BLOCK_ROWS):
        yield list(map(_decode_object, column.slice(start, _BLOCK_ROWS).to_pylist()))


def _decode_object(cell: str) -> dict[str, Any] | None:
    try:
        data = decode_json(cell.strip() or "{}")
    except JsonDecodeError:
        return None
    return data if isinstance(data, dict) else None
