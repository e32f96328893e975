"""Items as rows of text cells, and the CSV and XLSX writers.

XLSX is written directly, because openpyxl is twenty times slower and rejects or drops control characters.
"""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.json_columns import parse_json_cells
from goldset.datasets.manifest import FORMAT, REQUIRED_KEYS, parse_manifest
from goldset.datasets.records import build_export_schema, convert_to_blocks, iter_export_batches
from goldset.domain import limits
from goldset.domain.reporting import Progress
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.serialization import encode_json
from goldset.tabular.arrays import (
    combine_chunks,
    concat_strings,
    fill_null,
    get_string_bytes,
    to_json,
    to_map_array,
    to_numpy,
    to_string_array,
    to_string_scalar,
)
from goldset.tabular.blocks import (
    BLOCK_ROWS,
    SCHEMA,
    STRING_MAP_TYPE,
    STRING_TYPE,
    SpooledBlobStore,
    mask_values,
    replace_empty_with_null,
)
from goldset.tabular.table import EXPORT_MARKER, Table, get_formula_escapes, unescape_formulas

CellBatch = dict[str, pa.Array]

_SHORT_MANIFEST_KEYS = (*REQUIRED_KEYS, "fields", "sampled_share", "holdout", "inputs_only")


def iter_cell_batches(gold: GoldSet, extra: Mapping[str, Any], progress: Progress) -> Iterator[CellBatch]:
    """Yield the items as batches of text cells. The first cell of the last column contains a short manifest."""
    _reject_images(gold)
    manifest = {key: gold.manifest[key] for key in _SHORT_MANIFEST_KEYS if key in gold.manifest} | dict(extra)
    manifest_cell = encode_json(manifest).decode()
    for columns in iter_export_batches(gold, progress):
        cells: CellBatch = {}
        for name, values in columns.items():
            if name == "fields":
                cells |= {f"fields.{key}": to_text_cells(values.field(key)) for key in values.type.names}
            elif values.type == STRING_MAP_TYPE:
                for key in gold.manifest[f"{name}_columns"]:
                    cells[f"{name}.{key}"] = pc.map_lookup(values, to_string_scalar(key), "first")
            else:
                cells[name] = to_text_cells(values)
        yield cells | {
            EXPORT_MARKER: pa.concat_arrays(
                [to_string_array([manifest_cell]), pa.nulls(len(columns["id"]) - 1, STRING_TYPE)]
            )
        }
        manifest_cell = ""


def to_text_cells(values: pa.Array) -> pa.Array:
    """Return `values` as strings, with nested values as JSON. Nulls stay null."""
    return (
        mask_values(to_json(values), pc.is_null(values))
        if pa.types.is_nested(values.type)
        else values.cast(STRING_TYPE)
    )


def write_csv(file: IO[bytes], rows: Iterable[CellBatch]) -> None:
    """Write `rows` with every cell quoted, in UTF-8 with a byte-order mark, which Japanese Excel requires."""
    for index, cells in enumerate(rows):
        if index == 0:
            file.write(b"\xef\xbb\xbf")
            file.write(_encode_csv_lines([to_string_array([name]) for name in cells]))
        file.write(_encode_csv_lines(cells.values()))


def find_manifest(table: Table) -> dict[str, Any] | None:
    """Return the manifest in the `EXPORT_MARKER` column of `table`, or None if there is none."""
    if (column := _get_columns_by_name(table).get(EXPORT_MARKER)) is None:
        return None
    manifest_cells = column.filter(pc.match_substring(column, f'"{FORMAT}"'))
    return parse_manifest(manifest_cells[0].as_py(), table.name) if len(manifest_cells) else None


def read_sheet(table: Table, manifest: Mapping[str, Any]) -> Iterator[pa.Table]:
    """Parse the text cells of an exported CSV or XLSX `table`, and yield its items as blocks."""
    types = build_export_schema(manifest)
    fields_type = types.pop("fields")
    for start in range(0, len(table), 4 * BLOCK_ROWS):
        cells = {
            name: combine_chunks(column.slice(start, 4 * BLOCK_ROWS))
            for name, column in _get_columns_by_name(table).items()
        }
        if manifest.get("escaped"):
            cells = {name: unescape_formulas(values) for name, values in cells.items()}
        columns = {name: _parse_cells(cells[name], data_type) for name, data_type in types.items() if name in cells}
        if members := [member for member in fields_type if f"fields.{member.name}" in cells]:
            values = [_parse_cells(cells[f"fields.{member.name}"], member.type) for member in members]
            columns["fields"] = pa.StructArray.from_arrays(values, fields=members)
        for name in ("metadata", "shown"):
            parts = {key: cells[f"{name}.{key}"] for key in manifest[f"{name}_columns"] if f"{name}.{key}" in cells}
            columns[name] = to_map_array(parts, len(cells[EXPORT_MARKER]))
        yield from convert_to_blocks(pa.table(columns), manifest, SpooledBlobStore())


def _get_columns_by_name(table: Table) -> dict[str, pa.ChunkedArray]:
    """Return the columns of `table` by name, matching the reserved names case-insensitively."""
    return {
        normalize_text(name) if normalize_text(name) in (EXPORT_MARKER, *SCHEMA.names) else name: table[name]
        for name in table.header
    }


def _reject_images(gold: GoldSet) -> None:
    if gold.has_column("image"):
        item_id = gold.ids.filter(combine_chunks(pc.is_valid(gold.read_column("image"))))[0].as_py()
        raise InvalidInputError(
            msg(
                "Item {id!r} has an image, which a spreadsheet cannot store. Use a directory, zip, JSONL or Parquet.",
                id=item_id,
            )
        )


def _encode_csv_lines(columns: Iterable[pa.Array]) -> memoryview:
    parts = []
    for values in columns:
        escape_prefix = get_formula_escapes(fill_null(values, ""))
        parts += ['","', escape_prefix, pc.replace_substring(fill_null(values, ""), '"', '""')]
    return get_string_bytes(concat_strings('"', *parts[1:], '"\r\n'))


def _parse_cells(cells: pa.Array, data_type: pa.DataType) -> pa.Array:
    cells = replace_empty_with_null(cells)
    return parse_json_cells(cells, data_type) if pa.types.is_nested(data_type) else cells.cast(data_type)


CELL_LIMIT, ROW_LIMIT, COLUMN_LIMIT = 32_767, 1_048_576, 16_384

_XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN_NAMESPACE = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONSHIPS_NAMESPACE = f"{_SCHEMAS}/officeDocument/2006/relationships"
_CONTENT_TYPE_PREFIX = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_STATIC_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_CONTENT_TYPE_PREFIX}.sheet.main+xml"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{_CONTENT_TYPE_PREFIX}.styles+xml"/>'
    f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_CONTENT_TYPE_PREFIX}.worksheet+xml"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="rId1" Type="{_RELATIONSHIPS_NAMESPACE}/officeDocument" Target="xl/workbook.xml"/>'
    "</Relationships>",
    "xl/workbook.xml": f'<workbook xmlns="{_MAIN_NAMESPACE}" xmlns:r="{_RELATIONSHIPS_NAMESPACE}">'
    '<sheets><sheet name="items" sheetId="1" r:id="rId1"/></sheets></workbook>',
    "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="rId1" Type="{_RELATIONSHIPS_NAMESPACE}/worksheet" Target="worksheets/sheet1.xml"/>'
    f'<Relationship Id="rId2" Type="{_RELATIONSHIPS_NAMESPACE}/styles" Target="styles.xml"/></Relationships>',
    # Style 1 has a quote prefix, so a cell stays text after it is edited.
    "xl/styles.xml": f'<styleSheet xmlns="{_MAIN_NAMESPACE}"><fonts count="1"><font><sz val="11"/></font></fonts>'
    '<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>'
    '</fills><borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs>'
    '<cellXfs count="2"><xf xfId="0"/><xf xfId="0" quotePrefix="1"/></cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
}
_SHEET_HEADER = (
    f'<worksheet xmlns="{_MAIN_NAMESPACE}"><sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" state="frozen"/></sheetView></sheetViews>'
    '<sheetFormatPr defaultColWidth="24" defaultRowHeight="15"/><sheetData>'
)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {
    chr(code): f"_x{code:04X}_" for code in (*range(9), *range(11, 32), 0xFFFE, 0xFFFF)
}


def write_xlsx(file: IO[bytes], rows: Iterable[CellBatch], comment: str = "") -> None:
    """Write `rows` as a one-sheet workbook of text cells. `comment` is the zip archive's comment."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = comment.encode()
        for name, part in _STATIC_PARTS.items():
            archive.writestr(name, _XML_DECLARATION + part)
        with archive.open("xl/worksheets/sheet1.xml", "w") as sheet:
            sheet.write((_XML_DECLARATION + _SHEET_HEADER).encode())
            row_count, byte_count = 1, 0
            for cells in rows:
                if row_count == 1:
                    sheet.write(_encode_xml_rows([to_string_array([name]) for name in cells]))
                data = _encode_xml_rows(cells.values())
                row_count, byte_count = row_count + len(cells["id"]), byte_count + len(data)
                _check_xlsx_limits(cells, row_count, byte_count)
                sheet.write(data)
            sheet.write(b"</sheetData></worksheet>")


def _check_xlsx_limits(cells: CellBatch, row_count: int, byte_count: int) -> None:
    if row_count > ROW_LIMIT or len(cells) > COLUMN_LIMIT or byte_count > limits.UNPACKED_BYTES:
        raise InvalidInputError(
            msg(
                "A workbook is limited to {max_rows:,} rows, {max_columns:,} columns and {max_bytes:,} bytes; got "
                "at least {rows:,}, {columns:,} and {size:,}. Use CSV, JSONL or Parquet.",
                max_rows=ROW_LIMIT,
                max_columns=COLUMN_LIMIT,
                max_bytes=limits.UNPACKED_BYTES,
                rows=row_count,
                columns=len(cells),
                size=byte_count,
            )
        )
    for name, values in cells.items():
        for row in np.flatnonzero(to_numpy(pc.binary_length(values)) > CELL_LIMIT).tolist():
            if len(values[row].as_py().encode("utf-16-le")) > 2 * CELL_LIMIT:  # Excel counts UTF-16 units
                raise InvalidInputError(
                    msg(
                        "Item {id!r} does not fit: its {column} is over Excel's limit of {limit:,} characters a cell. "
                        "Use another format.",
                        id=cells["id"][row].as_py(),
                        column=name,
                        limit=CELL_LIMIT,
                    )
                )


def _encode_xml_rows(columns: Iterable[pa.Array]) -> memoryview:
    opening, closing = '<c s="1" t="inlineStr"><is><t xml:space="preserve">', "</t></is></c>"
    cells = [fill_null(concat_strings(opening, _escape_xml(values), closing), "<c/>") for values in columns]
    return get_string_bytes(concat_strings("<row>", *cells, "</row>"))


def _escape_xml(values: pa.Array) -> pa.Array:
    data = bytes(get_string_bytes(values))
    if b"_x" in data:
        values = pc.replace_substring_regex(values, "_(x[0-9A-Fa-f]{4})", r"_x005F_\1")
    for character, entity in _ENTITIES.items():
        if character.encode() in data:
            values = pc.replace_substring(values, character, entity)
    return values
