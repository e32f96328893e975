"""Convert Arrow arrays to and from NumPy and JSON.

These functions avoid `pa.array`, `pa.scalar` and `Array.to_numpy`, which all import pandas. JSON is converted a column
at a time, which is ten times as fast as converting through Python objects.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy import pyarrow.json


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """Convert a numeric or boolean NumPy array to an Arrow array."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def to_numpy(values: pa.Array | pa.ChunkedArray, *, null: int = 0) -> NDArray[Any]:
    """Convert a numeric or boolean Arrow array to a read-only NumPy array, replacing each null with `null`."""
    array = combine_chunks(values)
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), null=null).view(bool)
    if array.null_count:
        array = array.fill_null(to_arrow(np.array([null]))[0].cast(array.type))
    return np.from_dlpack(array)


def to_string_array(values: Sequence[str]) -> pa.Array:
    encoded = list(map(str.encode, values))
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())


def to_string_scalar(text: str) -> pa.Scalar:
    """Convert `text` to a scalar that can be passed to a compute function."""
    return to_string_array([text])[0]


def combine_chunks(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `values` as one contiguous array."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    if values.num_chunks > 1:
        return pa.concat_arrays(values.chunks)
    return values.chunk(0) if values.num_chunks else pa.nulls(0, values.type)


def concat_strings(*parts: str | pa.Array) -> pa.Array:
    """Concatenate `parts` element-wise. The result is null wherever any part is null."""
    values = [to_string_scalar(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*values)


def fill_null(values: pa.Array, text: str) -> pa.Array:
    return values.fill_null(to_string_scalar(text)) if values.null_count else values


def get_string_bytes(values: pa.Array) -> memoryview:
    """Return a zero-copy view of the concatenated UTF-8 bytes of a string array."""
    _, offsets, data = values.buffers()
    if not len(values) or data is None:
        return memoryview(b"")
    value_offsets = np.frombuffer(offsets, np.int32, values.offset + len(values) + 1)
    return memoryview(data)[value_offsets[values.offset] : value_offsets[-1]]


def make_list_array(values: pa.Array, counts: NDArray[Any]) -> pa.Array:
    """Split `values` into consecutive lists whose lengths are `counts`. An empty list is null."""
    return pa.ListArray.from_arrays(_compute_offsets(counts), values, mask=to_arrow(counts == 0))


def to_map_array(columns: Mapping[str, pa.Array], row_count: int) -> pa.Array:
    """Combine string columns into one map for each row, sorted by column name and without empty values."""
    if not columns:
        return pa.nulls(row_count, pa.map_(pa.string(), pa.string()))
    names = sorted(columns)
    is_present = np.stack([to_numpy(pc.binary_length(columns[name])) > 0 for name in names], axis=1)
    row_indexes, column_indexes = np.nonzero(is_present)
    values = pa.concat_arrays([combine_chunks(columns[name]) for name in names]).take(
        to_arrow(column_indexes * row_count + row_indexes)
    )
    return make_map_array(to_string_array(names).take(to_arrow(column_indexes)), values, is_present.sum(axis=1))


def make_map_array(keys: pa.Array, values: pa.Array, counts: NDArray[Any]) -> pa.Array:
    """Split `keys` and `values` into consecutive maps whose sizes are `counts`. An empty map is null."""
    return pa.MapArray.from_arrays(_compute_offsets(counts), keys, values, mask=to_arrow(counts == 0))


def _compute_offsets(counts: NDArray[Any]) -> pa.Array:
    return to_arrow(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32))


def dictionary_encode(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """Return the distinct values of `column` in order of first appearance, and each row's index into them."""
    if not len(column):
        return to_string_array([]), np.empty(0, np.int32)
    encoded = pc.dictionary_encode(column)
    if isinstance(encoded, pa.ChunkedArray):
        return encoded.chunk(0).dictionary, np.concatenate([to_numpy(chunk.indices) for chunk in encoded.chunks])
    return encoded.dictionary, to_numpy(encoded.indices)


def is_non_blank(column: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """Return a mask of the cells that contain a non-whitespace character."""
    mask: NDArray[np.bool_] = (to_numpy(pc.binary_length(column)) > 0) & ~to_numpy(pc.utf8_is_space(column))
    return mask


def exclude_values(values: pa.Array, excluded: pa.Array) -> pa.Array:
    """Return the elements of `values` that are not in `excluded`."""
    return values.filter(pc.invert(pc.is_in(values, value_set=excluded)))


def to_json(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Encode each value as compact JSON, with only the escapes that JSON requires.

    A null list or map is encoded as an empty one.
    """
    values = combine_chunks(values)
    if pa.types.is_string(values.type):
        return fill_null(concat_strings('"', _escape_json_strings(values), '"'), "null")
    if pa.types.is_map(values.type):
        return _join_json_members("{", values, concat_strings(to_json(values.keys), ":", to_json(values.items)), "}")
    if pa.types.is_list(values.type):
        return _join_json_members("[", values, to_json(values.values), "]")
    if pa.types.is_struct(values.type):
        return to_json_objects(dict(zip(values.type.names, values.flatten(), strict=True)))
    return fill_null(values.cast(pa.string()), "null")


def to_json_objects(columns: Mapping[str, pa.Array], end: str = "}") -> pa.Array:
    """Encode each row of `columns` as a JSON object that is terminated by `end`."""
    parts: list[str | pa.Array] = []
    for name, values in columns.items():
        parts += [("," if parts else "{") + json.dumps(name, ensure_ascii=False) + ":", to_json(values)]
    return concat_strings(*parts, end)


def from_json_lines(data: bytes | memoryview, schema: pa.Schema) -> pa.Table:
    """Parse JSON Lines into a table with the columns of `schema`, ignoring other keys.

    Raises:
        ArrowInvalid: If `data` has invalid JSON, invalid UTF-8 or a value of the wrong type.
    """
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        read_options=pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        parse_options=pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )
    table.validate(full=True)
    return table


def _escape_json_strings(values: pa.Array) -> pa.Array:
    data = np.frombuffer(get_string_bytes(values), np.uint8)
    special_bytes = np.unique(data[(data < 0x20) | (data == ord('"')) | (data == ord("\\"))])
    for character in map(chr, special_bytes[::-1]):  # backslash first, so that no escape is escaped again
        values = pc.replace_substring(values, character, json.dumps(character)[1:-1])
    return values


def _join_json_members(opening: str, values: pa.Array, members: pa.Array, closing: str) -> pa.Array:
    """Join the encoded `members` of each list or map in `values` with commas, between `opening` and `closing`."""
    joined_members = pc.binary_join(pa.ListArray.from_arrays(values.offsets, members), to_string_scalar(","))
    return concat_strings(opening, joined_members, closing)
