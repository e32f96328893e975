"""Converts the `fields` and `evidence` columns between a release's canonical JSON and their exported types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldset.domain.fields import FieldSpec, FieldType
from goldset.serialization import decode_json, encode_sorted_json
from goldset.tabular.arrays import (
    combine_chunks,
    concat_strings,
    fill_null,
    from_json_lines,
    get_string_bytes,
    to_arrow,
    to_json,
    to_numpy,
)
from goldset.tabular.blocks import STRING_TYPE, to_nullable_string_array

MESSAGES_TYPE = pa.list_(pa.struct({"role": STRING_TYPE, "content": STRING_TYPE}))


def to_canonical_json(values: Iterable[Any]) -> pa.Array:
    """Encode `values` as compact JSON with sorted keys, on which the content hash depends. An empty value is null."""
    return to_nullable_string_array([encode_sorted_json(value).decode() if value else None for value in values])


def canonicalize_fields(json_texts: Iterable[str | None]) -> pa.Array:
    """Return the `fields` column for the JSON objects in `json_texts`, without their empty values."""
    return to_canonical_json(
        text and {name: value for name, value in decode_json(text).items() if value} for text in json_texts
    )


def parse_json_cells(cells: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Parse each of `cells` as a JSON value of `data_type`. A null cell stays null."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), data_type)
    lines = concat_strings('{"cell":', fill_null(cells, "null"), "}\n")
    return combine_chunks(from_json_lines(get_string_bytes(lines), pa.schema({"cell": data_type}))["cell"])


def build_fields_type(specs: Iterable[FieldSpec]) -> pa.StructType:
    return pa.struct({spec.name: MESSAGES_TYPE if spec.type is FieldType.MESSAGES else STRING_TYPE for spec in specs})


def expand_fields(
    columns: Mapping[str, pa.Array], specs: Sequence[FieldSpec], named_fields: Sequence[FieldSpec]
) -> pa.Array:
    """Return the exported `fields` of the release columns `columns`: a struct with a member for each of `specs`."""
    named_values = parse_json_cells(columns["fields"], build_fields_type(named_fields)) if named_fields else None
    members = [
        pc.struct_field(named_values, [named_fields.index(spec)]) if spec in named_fields else columns[spec.column]
        for spec in specs
    ]
    return pa.StructArray.from_arrays(members, fields=list(build_fields_type(specs)))


def collapse_fields(
    exported: pa.Array, columns: Mapping[str, pa.Array], specs: Sequence[FieldSpec], named_fields: Sequence[FieldSpec]
) -> pa.Array:
    """Return the release's `fields` column for the struct array `exported`. This is the inverse of `expand_fields`.

    A preset field repeats one of `columns`. A row in which the two differ retains every field, so that the export is
    found to be changed.
    """
    members = dict(zip((spec.name for spec in specs), exported.cast(build_fields_type(specs)).flatten(), strict=True))
    is_inconsistent = np.zeros(len(exported), dtype=bool)
    for spec in specs:
        if spec not in named_fields:
            values = members[spec.name]
            is_inconsistent |= to_numpy(pc.not_equal(fill_null(values, ""), fill_null(columns[spec.column], "")))
    is_inconsistent &= to_numpy(pc.is_valid(exported))  # format 1 was exported without `fields`
    result = pa.nulls(len(exported), STRING_TYPE)
    if named_fields:
        named_members = [members[spec.name] for spec in named_fields]
        named_values = pa.StructArray.from_arrays(named_members, fields=list(build_fields_type(named_fields)))
        result = canonicalize_fields(to_json(named_values).to_pylist())
    return pc.if_else(to_arrow(is_inconsistent), to_json(exported), result) if is_inconsistent.any() else result


def collapse_evidence(exported: pa.Array) -> pa.Array:
    """Return the release's `evidence` column for the exported lists of spans."""
    return to_canonical_json(map(decode_json, to_json(exported).to_pylist()))
