"""The `Table` type, a collector of its validation errors, and the escaping of formulas in CSV cells."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg
from goldset.tabular.arrays import is_non_blank, to_arrow, to_numpy, to_string_array, to_string_scalar

LineNumberGetter = Callable[[], NDArray[Any]]

_MAX_COLUMNS = 16_384  # Excel's limit
_MAX_SPARSE_CELLS = 10_000_000


@dataclass(frozen=True)
class Table:
    """Named columns of strings. No cell is null: an empty or missing cell is "". Row indexes start at 0."""

    name: str
    columns: Mapping[str, pa.ChunkedArray]
    # Returns each row's number in the source file. It is computed only when a message needs it.
    get_line_numbers: LineNumberGetter
    unit: str = "row"  # the unit of those numbers: "line" or "row"
    nested: frozenset[str] = frozenset()  # the columns whose lists or objects are encoded as JSON
    # Maps a deduplicated name, such as `reason (2)`, to its original heading.
    duplicate_headings: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    sheets: tuple[str, ...] = ()

    @property
    def header(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        return self.columns[column]

    def get_cell(self, row: int, column: str) -> str:
        return str(self.columns[column][int(row)].as_py())

    def get_line_number(self, row: int) -> int:
        return int(self.get_line_numbers()[row])

    def format_location(self, row: int, column: str | None = None) -> str:
        """Return the file, line and optionally the column of `row`, as the prefix of an error message."""
        return format_file_location(self.name, self.unit, self.get_line_number(row), column)

    def format_row_reference(self, row: int) -> str:
        """Return "line N" or "row N" for `row`, for use within a sentence."""
        number = self.get_line_number(row)
        return msg("line {number}", number=number) if self.unit == "line" else msg("row {number}", number=number)

    def iter_rows(self, *columns: str) -> Iterator[dict[str, str]]:
        """Yield each row as a dict of `columns` (by default all), converting a block at a time."""
        names = columns or self.header
        for start in range(0, len(self), 4096):
            block = [self.columns[name].slice(start, 4096).to_pylist() for name in names]
            yield from (dict(zip(names, cells, strict=True)) for cells in zip(*block, strict=True))

    def take_first_rows(self, row_count: int) -> Table:
        return replace(self, columns={name: column.slice(0, row_count) for name, column in self.columns.items()})

    def take_rows(self, rows: NDArray[Any]) -> Table:
        """Return a table of the rows at the indexes `rows`, which keep their line numbers."""
        indexes, get_line_numbers = to_arrow(rows), self.get_line_numbers
        columns = {name: column.take(indexes) for name, column in self.columns.items()}
        return replace(self, columns=columns, get_line_numbers=cache(lambda: get_line_numbers()[rows]))


def format_file_location(file: str, unit: str, number: int, column: str | None = None) -> str:
    if unit == "line":
        location = msg("{file}, line {number}", file=file, number=number)
    else:
        location = msg("{file}, row {number}", file=file, number=number)
    return location if column is None else msg("{place}, column {column!r}", place=location, column=column[:80])


def check_width(file: str, column_count: int) -> None:
    if column_count > _MAX_COLUMNS:
        raise InvalidInputError(
            msg("{file} has more than {limit:,} columns.", file=file, limit=_MAX_COLUMNS), field="file"
        )


def check_density(file: str, cell_count: int, used_cell_count: int) -> None:
    """Reject a large, sparse table. A small file can describe a huge grid, and every cell takes memory."""
    if cell_count > max(_MAX_SPARSE_CELLS, 100 * used_cell_count):
        message = msg(
            "{file} is too sparse: {used:,} of its {total:,} cells have a value. Delete the cells outside the table.",
            file=file,
            used=used_cell_count,
            total=cell_count,
        )
        raise InvalidInputError(message, field="file")


def make_table_from_lists(name: str, columns: Mapping[str, Sequence[str]]) -> Table:
    """Build a `Table` from lists of strings."""
    return make_table(name, list(columns), [pa.chunked_array([to_string_array(cells)]) for cells in columns.values()])


def make_table(
    name: str,
    header: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    get_line_numbers: LineNumberGetter | None = None,
    **attributes: Any,
) -> Table:
    """Build a `Table` with unique column names, dropping blank rows and unnamed blank columns."""
    columns_by_name: dict[str, pa.ChunkedArray] = {}
    duplicate_headings: dict[str, str] = {}
    duplicate_counts: Counter[str] = Counter()
    for number, (heading, column) in enumerate(zip(header, columns, strict=True), 1):
        if not heading.strip() and not is_non_blank(column).any():
            continue
        base_name = unique_name = heading.strip() or f"column {number}"
        while unique_name in columns_by_name:
            duplicate_counts[base_name] += 1
            unique_name = f"{base_name} ({duplicate_counts[base_name] + 1})"
            duplicate_headings[unique_name] = base_name
        columns_by_name[unique_name] = column
    row_count = len(columns[0]) if columns else 0
    table = Table(
        name,
        columns_by_name,
        cache(get_line_numbers or (lambda: np.arange(1, row_count + 1))),
        duplicate_headings=duplicate_headings,
        **attributes,
    )
    is_row_used = np.zeros(len(table), bool)
    for column in columns_by_name.values():
        if is_row_used.all():
            break
        is_row_used |= is_non_blank(column)
    return table if is_row_used.all() else table.take_rows(np.flatnonzero(is_row_used))


MAX_LISTED_ERRORS = 100  # for each kind of error, so that one in every row does not hide the others


class ErrorCollector:
    """The validation errors of one file, collected so that they are all reported at once."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.count = 0
        self.messages: list[tuple[int, str]] = []  # (line number or 0, message)
        self.hints: list[str] = []
        self.invalid_rows: list[tuple[Table, Sequence[int] | NDArray[Any]]] = []

    def add_error(self, location: str, message: str, line: int = 0) -> None:
        self.count += 1
        if len(self.messages) < 10 * MAX_LISTED_ERRORS:
            self.messages.append((line, msg("{place}: {problem}", place=location, problem=message)))

    def add_row_errors(
        self, table: Table, rows: Sequence[int] | NDArray[Any], column: str | None, describe_error: Callable[[int], str]
    ) -> None:
        """Record the same kind of error for each of `rows`. `describe_error` is called only for the listed rows."""
        self.invalid_rows.append((table, rows))
        for row in rows[:MAX_LISTED_ERRORS]:
            self.add_error(table.format_location(row, column), describe_error(row), table.get_line_number(row))
        self.count += max(0, len(rows) - MAX_LISTED_ERRORS)

    def add_hint(self, hint: str) -> None:
        """Record how to correct a kind of error. Each hint is shown once, before the errors."""
        if hint not in self.hints:
            self.hints.append(hint)

    def raise_if_any(self) -> None:
        """Raise `InvalidInputError` with the hints and the errors in line order, if any error was recorded."""
        if not self.count:
            return
        unlisted_count = self.count - len(self.messages)
        overflow_messages = [msg("And {n:,} more.", n=unlisted_count)] if unlisted_count else []
        raise InvalidInputError(
            nmsg("{file} has {n:,} problem.", "{file} has {n:,} problems.", self.count, file=self.file),
            field="file",
            problems=[
                *self.hints,
                *(text for _, text in sorted(self.messages, key=lambda entry: entry[0])),
                *overflow_messages,
            ],
        )


# The key, column or metadata entry that marks a file as goldset's own. In a release it holds the manifest.
EXPORT_MARKER = "goldset"
# The value of that column in each row of a CSV file that has no manifest.
ESCAPED_MARKER = "escaped"

# Matches a cell that a spreadsheet could evaluate, or that starts with an apostrophe, so that escaping is reversible.
_NEEDS_ESCAPE_PATTERN = r"^(?:['\t\r\n]|[\s\p{Z}\p{Cc}\p{Cf}]*[=+\-@＝＋－＠−])"


def get_formula_escapes(values: pa.Array) -> pa.Array:
    """Return the prefix that stops a spreadsheet from evaluating each cell: an apostrophe or the empty string."""
    return to_string_array(["", "'"]).take(pc.match_substring_regex(values, _NEEDS_ESCAPE_PATTERN).cast(pa.int8()))


def unescape_formulas(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    without_prefix = pc.utf8_slice_codeunits(values, 1)
    return pc.if_else(
        pc.and_(pc.starts_with(values, "'"), pc.match_substring_regex(without_prefix, _NEEDS_ESCAPE_PATTERN)),
        without_prefix,
        values,
    )


def unescape_export(table: Table) -> Table:
    """Remove the formula escapes from annotations that goldset exported. Any other table is returned unchanged."""
    if (
        EXPORT_MARKER not in table.header
        or not to_numpy(pc.equal(table[EXPORT_MARKER], to_string_scalar(ESCAPED_MARKER))).any()
    ):
        return table
    return replace(
        table, columns={name: unescape_formulas(table[name]) for name in table.header if name != EXPORT_MARKER}
    )
