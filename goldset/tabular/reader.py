"""Read any supported source into a `Table`, including workbooks, Parquet files and DataFrames.

A file's format is detected from its content, so a wrong or missing extension is harmless.
"""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import openpyxl
lazy from openpyxl.utils.escape import unescape
lazy from pyarrow.parquet import ParquetFile

from goldset.domain import limits
from goldset.domain.arguments import validate_arguments
from goldset.domain.text import normalize_text
from goldset.errors import GoldsetError, InvalidInputError
from goldset.i18n import msg
from goldset.tabular.arrays import to_string_array, to_string_scalar
from goldset.tabular.cells import format_arrow_column, format_cell, format_cells
from goldset.tabular.columns import SAMPLE_ROWS, count_known_headings, find_header
from goldset.tabular.sources import (
    AmbiguousSheetError,
    Upload,
    is_zip,
    load_file,
    make_corrupt_file_error,
    make_unpacked_size_error,
    open_zip_entries,
    to_utf8,
)
from goldset.tabular.table import ErrorCollector, Table, check_density, make_table
lazy from goldset.tabular.delimited import read_delimited
lazy from goldset.tabular.records import from_records, read_json

if TYPE_CHECKING:
    import pandas


__all__ = ["Source", "Table", "Upload", "read_table"]

type Source = str | PathLike[str] | Upload | Table | pandas.DataFrame | Sequence[Mapping[str, Any]]

_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\[\]])')
# JSON Lines may start below an invalid line, such as a comment, which is then reported.
_JSON_LINE = re.compile(rb"^[ \t]*[{\[]", re.MULTILINE)


@validate_arguments
def read_table(source: Source, *, encoding: str | None = None, sheet: str | None = None) -> Table:
    """Read CSV, TSV, XLSX, JSON, JSON Lines or Parquet, gzipped or not, from a path, `-` or an upload."""
    if isinstance(source, Table):
        return source
    if isinstance(source, Sequence) and not isinstance(source, str):
        return _read_list(source)
    if not isinstance(source, str | PathLike | Upload):
        return _read_frame(source)
    file = load_file(source)
    if is_zip(file):
        return _read_zip(file, sheet)
    if file.data.startswith(b"PAR1") and (file.data.endswith(b"PAR1") or file.suffix == ".parquet"):
        return _read_parquet(file)
    if file.data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidInputError(
            msg("{file} is an old .xls workbook or has a password. Save it as .xlsx with no password.", file=file.name),
            field="file",
        )
    data = to_utf8(file, encoding)
    if _JSON_START.match(data) or (
        file.suffix in (".json", ".jsonl", ".ndjson") and _JSON_LINE.search(data, 0, 1 << 16)
    ):
        return read_json(file.name, data)
    return read_delimited(file.name, data)


def _read_zip(file: Upload, sheet: str | None) -> Table:
    if "[Content_Types].xml" not in open_zip_entries(file):
        raise InvalidInputError(
            msg("{file} is not a table. Use CSV, TSV, XLSX, JSON, JSONL or Parquet.", file=file.name), field="file"
        )
    return read_workbook(file, sheet)


def _read_parquet(file: Upload) -> Table:
    try:
        parquet_file = ParquetFile(pa.BufferReader(file.data))
        metadata, names = (
            parquet_file.metadata,
            [field.name for field in parquet_file.schema_arrow if not pa.types.is_nested(field.type)],
        )
        stored_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        if max(stored_bytes, 4 * metadata.num_rows * metadata.num_columns) > limits.UNPACKED_BYTES:
            raise make_unpacked_size_error(file.name)
        arrow_table = ParquetFile(pa.BufferReader(file.data), metadata=metadata, read_dictionary=names).read(
            use_threads=False
        )
        if (
            sum(_measure_decoded_size(chunk) for column in arrow_table.columns for chunk in column.chunks)
            > limits.UNPACKED_BYTES
        ):
            raise make_unpacked_size_error(file.name)
        columns = [format_arrow_column(column) for column in arrow_table.columns]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise make_corrupt_file_error(file) from error
    nested = frozenset(field.name for field in arrow_table.schema if pa.types.is_nested(field.type))
    return make_table(file.name, arrow_table.column_names, columns, nested=nested)


def _measure_decoded_size(values: pa.Array) -> int:
    """Return the size of `values` in bytes after dictionary decoding. Parquet stores a repeated string only once."""
    if not pa.types.is_dictionary(values.type):
        return int(values.nbytes)
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)


def _read_list(rows: Sequence[Mapping[str, Any]]) -> Table:
    records = ({str(key): value for key, value in row.items()} if isinstance(row, Mapping) else row for row in rows)
    return from_records("list", enumerate(records, 1), "row", ErrorCollector("list"))


def _read_frame(frame: pandas.DataFrame) -> Table:
    if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
        raise InvalidInputError(
            msg("The source must be a path, a list of rows or a DataFrame; got {kind}.", kind=type(frame).__name__)
        )
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns, nested = [], set()
    for name, series in frame.items():
        if series.dtype == object:
            values = series.where(series.notna(), None).tolist()
            if set(map(type, values)) & {dict, list}:
                nested.add(str(name))
            columns.append(pa.chunked_array([format_cells(values)]))
        else:
            columns.append(format_arrow_column(pa.table({"cells": series})["cells"]))
    return make_table("DataFrame", [str(name) for name in frame.columns], columns, nested=frozenset(nested))


_BLOCK_ROWS = 1 << 13


def read_workbook(file: Upload, sheet: str | None) -> Table:
    """Read one sheet of an XLSX workbook: `sheet`, or else the only one that looks like a table."""
    try:
        with warnings.catch_warnings():
            # The warnings concern styles and other parts that are not read.
            warnings.filterwarnings("ignore", module="openpyxl")
            workbook = openpyxl.load_workbook(io.BytesIO(file.data), read_only=True, data_only=True, keep_links=False)
            return _read_sheet(file.name, workbook, _select_sheet(file.name, workbook, sheet))
    except GoldsetError:
        raise
    except Exception as error:  # openpyxl raises arbitrary exceptions for a corrupt part
        raise make_corrupt_file_error(file) from error


def _select_sheet(name: str, workbook: Any, requested_title: str | None) -> Any:
    """Return the sheet titled `requested_title`, or else the only visible sheet that looks like a table."""
    sheets = workbook.worksheets
    if requested_title is not None:
        matches = [sheet for sheet in sheets if normalize_text(sheet.title) == normalize_text(requested_title)]
    else:
        samples = [
            (sheet, [row for _, row in islice(_iter_rows(name, sheet), SAMPLE_ROWS)])
            for sheet in sheets
            if sheet.sheet_state == "visible"
        ]
        non_empty_samples = [(sheet, rows) for sheet, rows in samples if rows]
        matches = [sheet for sheet, rows in non_empty_samples if count_known_headings(rows[find_header(rows) or 0])]
        matches = matches or [sheet for sheet, _ in non_empty_samples] or sheets[:1]
    if len(matches) == 1:
        return matches[0]
    raise AmbiguousSheetError(name, [sheet.title for sheet in matches or sheets])


def _read_sheet(name: str, workbook: Any, sheet: Any) -> Table:
    rows = _iter_rows(name, sheet)
    sample = list(islice(rows, SAMPLE_ROWS))
    index = find_header([row for _, row in sample])
    if index is None:
        raise InvalidInputError(msg("{file} is empty.", file=name), field="file")
    header = sample[index][1]
    chunks: list[list[pa.Array]] = [[] for _ in header]
    line_numbers: list[int] = []
    body = chain(sample[index + 1 :], rows)
    for block in batched(body, _BLOCK_ROWS, strict=False):
        for _ in range(len(header), max(len(row) for _, row in block)):
            header.append("")
            chunks.append([pa.repeat(to_string_scalar(""), len(line_numbers))])
        for position, column in enumerate(chunks):
            column.append(to_string_array([row[position] if position < len(row) else "" for _, row in block]))
        line_numbers.extend(line for line, _ in block)
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    titles = tuple(worksheet.title for worksheet in workbook.worksheets)
    return make_table(name, header, columns, lambda: np.array(line_numbers), sheet=sheet.title, sheets=titles)


def _iter_rows(name: str, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and cells of each non-empty row of `sheet`, enforcing the size limits."""
    sheet.reset_dimensions()  # some programs declare wrong dimensions, which would truncate the sheet
    row_count = max_width = used_cell_count = character_count = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = {index: value for index, value in enumerate(values) if value is not None and value != ""}
        if not cells:
            continue
        row = [""] * (max(cells) + 1)
        for index, value in cells.items():
            row[index] = unescape(value) if isinstance(value, str) else format_cell(value)
            character_count += len(row[index])
        row_count, max_width, used_cell_count = row_count + 1, max(max_width, len(row)), used_cell_count + len(cells)
        check_density(name, row_count * max_width, used_cell_count)
        if character_count > limits.UNPACKED_BYTES:  # many cells can refer to one long shared string
            raise make_unpacked_size_error(name)
        yield line, row
