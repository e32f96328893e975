"""Read delimited text: CSV and its dialects, and TREC qrels and run files, which have no header.

Arrow parses a CSV file whose rows all have the same length. The `csv` module parses the header and ragged files.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import batched, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from goldset.domain.text import describe_unstorable
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.tabular.arrays import to_arrow, to_numpy, to_string_array
from goldset.tabular.columns import SAMPLE_ROWS, count_known_headings, find_header
from goldset.tabular.sources import Upload, to_utf8
from goldset.tabular.table import (
    MAX_LISTED_ERRORS,
    ErrorCollector,
    Table,
    check_density,
    check_width,
    format_file_location,
    make_table,
)

csv.field_size_limit(2**31 - 1)

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x00"  # for a single-column file, whose commas are text
_SAMPLE_BYTES = 1 << 20
_BLOCK_ROWS = 1 << 15


class CsvLayout(NamedTuple):
    delimiter: str
    header: list[str]
    header_end_line: int  # the number of the header's last line

    @property
    def is_padded(self) -> bool:
        """Whether a space follows each delimiter, as in a file that was typed by hand."""
        return len(self.header) > 1 and all(name.startswith(" ") for name in self.header[1:]) and self.header[0] != ""


def read_delimited(name: str, data: bytes) -> Table:
    """Parse UTF-8 `data` as a table called `name`, detecting the delimiter and the header row."""
    if (position := data.find(b"\x00")) >= 0:
        location = format_file_location(name, "line", len(data[: position + 1].splitlines()))
        raise InvalidInputError(
            msg("{place}: {problem}", place=location, problem=describe_unstorable("\x00")), field="file"
        )
    layout = _detect_layout(name, data[:_SAMPLE_BYTES])
    check_width(name, len(layout.header))
    start = len(b"".join(data[:_SAMPLE_BYTES].splitlines(keepends=True)[: layout.header_end_line]))
    body = pa.py_buffer(data).slice(start)
    is_quoted = data.find(b'"', start) >= 0
    has_valid_quotes = not is_quoted or _has_valid_quotes(body, layout.delimiter)
    if not has_valid_quotes and layout.delimiter in ("\t", _NO_DELIMITER):
        # Such files are often written without quoting, so a quote is an ordinary character.
        is_quoted, has_valid_quotes = (
            False,
            True,
        )
    if has_valid_quotes and not layout.is_padded:
        try:
            return _read_rectangular(name, body, layout, is_quoted)
        except pa.ArrowInvalid:
            pass
    return _read_ragged(name, data, layout, is_quoted)


def _detect_layout(name: str, sample: bytes) -> CsvLayout:
    """Return the layout whose header has the most known headings, breaking ties by the uniformity of row lengths."""
    text = sample.decode(errors="ignore")
    candidates = [candidate for delimiter in _DELIMITERS if (candidate := _try_delimiter(text, delimiter))]
    if not candidates:
        raise InvalidInputError(msg("{file} is empty.", file=name), field="file")
    layout = max(candidates, key=lambda candidate: candidate[0])[1]
    return layout if len(layout.header) > 1 else layout._replace(delimiter=_NO_DELIMITER)


def _try_delimiter(text: str, delimiter: str) -> tuple[tuple[float, ...], CsvLayout] | None:
    """Return the rank and the layout that `delimiter` produces, or None if `text` has no header."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    sample = list(islice(((row, reader.line_num) for row in reader if "".join(row).strip()), SAMPLE_ROWS))
    index = find_header([row for row, _ in sample])
    if index is None:
        return None
    header, line = sample[index]
    width_matches = [len(row) == len(header) for row, _ in sample[index:]]
    uniformity = sum(width_matches) / len(width_matches) if len(header) > 1 else 0.8
    return (count_known_headings(header), uniformity, -index, len(header)), CsvLayout(delimiter, header, line)


def _has_valid_quotes(body: pa.Buffer, delimiter: str) -> bool:
    """Return True if every quoted cell in `body` is closed, directly before a delimiter or a line ending.

    Arrow would let an unclosed quote consume the following rows, and would drop the quotes of `"Big" sale`.
    """
    terminators = rf"\x{ord(delimiter):02x}\r\n"
    cell_pattern = rf'(?:"(?:[^"]|"")*"|[^"{terminators}][^{terminators}]*|)'
    body_array = pa.Array.from_buffers(
        pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, body.size], np.int64)), body]
    )
    return bool(
        pc.match_substring_regex(body_array, rf"\A{cell_pattern}(?:[{terminators}]{cell_pattern})*\z")[0].as_py()
    )


def _read_rectangular(name: str, body: pa.Buffer, layout: CsvLayout, is_quoted: bool) -> Table:
    names = [str(index) for index in range(len(layout.header))]
    columns = pyarrow.csv.read_csv(
        body,
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 23, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter.replace(_NO_DELIMITER, "\x1f"),
            quote_char='"' if is_quoted else False,
            newlines_in_values=is_quoted,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    ).columns

    def compute_line_numbers() -> Any:
        line_counts = 1 + sum(to_numpy(pc.count_substring_regex(column, r"\r\n|\r|\n")) for column in columns)
        return layout.header_end_line + 1 + np.cumsum(line_counts) - line_counts

    return make_table(name, layout.header, columns, compute_line_numbers, unit="line")


def _read_ragged(name: str, data: bytes, layout: CsvLayout, is_quoted: bool) -> Table:
    """Parse a file whose rows differ in length.

    Missing trailing cells are empty. Extra cells are errors, unless they are blank and every row has them.
    """
    width, errors = len(layout.header), ErrorCollector(name)
    chunks: list[list[pa.Array]] = [[] for _ in layout.header]
    line_numbers: list[int] = []
    rows_with_blank_extras: list[tuple[int, int]] = []
    rows, used_cell_count = _iter_rows(data, layout, is_quoted, errors), 0
    for block in batched(rows, _BLOCK_ROWS, strict=False):
        used_cell_count += sum(len(row) for _, row in block)
        check_density(name, (len(line_numbers) + len(block)) * width, used_cell_count)
        for line, row in block:
            line_numbers.append(line)
            if "".join(row[width:]).strip():
                errors.add_error(format_file_location(name, "line", line), _describe_extra_cells(len(row), width))
            elif len(row) > width:
                rows_with_blank_extras.append((line, len(row)))
        for index, column in enumerate(chunks):
            column.append(to_string_array([row[index] if index < len(row) else "" for _, row in block]))
    if len(rows_with_blank_extras) < len(line_numbers):
        for line, cell_count in rows_with_blank_extras:
            errors.add_error(format_file_location(name, "line", line), _describe_extra_cells(cell_count, width))
    errors.raise_if_any()
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    return make_table(name, layout.header, columns, lambda: np.array(line_numbers), unit="line")


def _iter_rows(
    data: bytes, layout: CsvLayout, is_quoted: bool, errors: ErrorCollector
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each non-blank row below the header."""
    reader = csv.reader(
        islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), layout.header_end_line, None),
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=layout.is_padded,
        strict=True,
    )
    while True:
        line = layout.header_end_line + reader.line_num + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            message = msg('A cell opens with a quote (") and does not end with one. Quotes inside it must be doubled.')
            errors.add_error(format_file_location(errors.file, "line", line), message)
        else:
            if "".join(row).strip():
                yield line, row


def _describe_extra_cells(cell_count: int, width: int) -> str:
    return msg(
        "This has {cells} cells where the header has {width}. Quote text that contains the delimiter.",
        cells=cell_count,
        width=width,
    )


HEAD_BYTES = 4096
_COMMENT_LINES = r"(?:\s*#.*\n)*\s*"
_QRELS_LINE = re.compile(_COMMENT_LINES + r"[^\s,;{\"]+[ \t]+Q?[\d.]+[ \t]+\S+[ \t]+-?\d+[ \t]*(?:[\r\n]|$)")
_RUN_LINE = re.compile(
    _COMMENT_LINES + r"[^\s,;{\"]+[ \t]+[Qq]?0[ \t]+\S+[ \t]+\d+[ \t]+\S+[ \t]+\S+[ \t]*(?:[\r\n]|$)"
)


def is_qrels(head: bytes) -> bool:
    return bool(_QRELS_LINE.match(_decode_head(head)))


def is_run(head: bytes) -> bool:
    return bool(_RUN_LINE.match(_decode_head(head)))


def read_qrels(file: Upload, encoding: str | None = None) -> Table:
    """Read a TREC qrels file, omitting negative grades, which mark unjudged documents."""
    table = _read_trec(file, encoding, 4, {"query": 0, "id": 2, "gold": 3})
    return table.take_rows(np.flatnonzero(~to_numpy(pc.starts_with(table["gold"], "-"))))


def read_run(file: Upload, encoding: str | None = None) -> Table:
    """Read a TREC run file. The rank column is ignored, as in trec_eval."""
    return _read_trec(file, encoding, 6, {"query": 0, "id": 2, "score": 4})


def _decode_head(data: bytes) -> str:
    """Decode the start of a file for format detection. Separators and digits are ASCII in every supported encoding."""
    return data[:HEAD_BYTES].replace(b"\x00", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1")


def _read_trec(file: Upload, encoding: str | None, width: int, field_indexes: dict[str, int]) -> Table:
    """Read lines of `width` whitespace-separated fields, keeping those that `field_indexes` names."""
    text = to_string_array([to_utf8(file, encoding).decode()])
    lines = pc.ascii_trim_whitespace(pc.split_pattern_regex(text, r"\r\n|\r|\n").flatten())
    data_line_indexes = np.flatnonzero((to_numpy(pc.binary_length(lines)) > 0) & ~to_numpy(pc.starts_with(lines, "#")))
    fields = pc.ascii_split_whitespace(lines.take(to_arrow(data_line_indexes)))
    widths = to_numpy(pc.list_value_length(fields))
    errors = ErrorCollector(file.name)
    for row in np.flatnonzero(widths != width)[:MAX_LISTED_ERRORS]:
        message = msg("This has {found} fields where TREC's format has {width}.", found=int(widths[row]), width=width)
        errors.add_error(format_file_location(file.name, "line", int(data_line_indexes[row]) + 1), message)
    errors.raise_if_any()
    cells = fields.flatten()
    columns = [
        pa.chunked_array([cells.take(to_arrow(np.arange(field_index, len(cells), width)))])
        for field_index in field_indexes.values()
    ]
    return make_table(file.name, list(field_indexes), columns, lambda: data_line_indexes + 1, unit="line")
