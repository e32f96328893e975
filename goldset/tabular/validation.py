"""Validate cells and ids, and group the rows that belong to the same item."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.domain import limits
from goldset.domain.enums import find_category
from goldset.domain.text import describe_invalid_choice, describe_length_limit, describe_unstorable
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.tabular import cells
from goldset.tabular.arrays import (
    dictionary_encode,
    exclude_values,
    get_string_bytes,
    to_arrow,
    to_numpy,
    to_string_array,
)
from goldset.tabular.columns import find_column, normalize_heading
from goldset.tabular.table import ErrorCollector, Table

_AMBIGUOUS_CATEGORY_HEADINGS = ("分類", "種別", "種類", "タイプ", "type", "itemtype", "casetype", "kind", "bucket")


def check_storable(table: Table, columns: Iterable[str], errors: ErrorCollector) -> None:
    """Report the cells of `columns` that contain U+0000."""
    for name in columns:
        if not all(np.frombuffer(get_string_bytes(chunk), np.uint8).all() for chunk in table[name].chunks):
            rows = np.flatnonzero(to_numpy(pc.match_substring(table[name], "\x00")))
            errors.add_row_errors(table, rows, name, lambda _: describe_unstorable("\x00"))


def check_length(table: Table, column: str, limit: int, errors: ErrorCollector) -> None:
    rows = np.flatnonzero(to_numpy(pc.utf8_length(table[column])) > limit)
    errors.add_row_errors(table, rows, column, lambda _: describe_length_limit(limit))


def check_item_size(table: Table, columns: Iterable[str], errors: ErrorCollector) -> None:
    """Report each row whose `columns` exceed the item size limit in total, at the row's longest cell."""
    names = list(columns)
    sizes = sum((to_numpy(pc.utf8_length(table[name])) for name in names), np.zeros(len(table), np.int64))
    for row in np.flatnonzero(sizes > limits.ITEM_CHARACTERS).tolist():
        largest_column = max(names, key=lambda name: len(table.get_cell(row, name)))
        errors.add_row_errors(table, [row], largest_column, lambda _: describe_length_limit(limits.ITEM_CHARACTERS))


def check_list_cells(table: Table, column: str, errors: ErrorCollector) -> None:
    """Report the cells of a tags or clauses column that are too long, or that list a name that cannot be stored."""

    def encode_if_valid(cell: str) -> int | None:
        is_within_limits = len(cell) <= limits.RATIONALE_CHARACTERS and "\\u0000" not in cell
        return (
            0
            if is_within_limits and all(len(part) <= limits.NAME_CHARACTERS for part in cells.parse_list(cell))
            else None
        )

    message = msg("List short names here, of up to {limit} characters each.", limit=limits.NAME_CHARACTERS)
    errors.add_row_errors(
        table,
        np.flatnonzero(cells.encode_cells(table[column], encode_if_valid) == cells.UNKNOWN),
        column,
        lambda _: message,
    )


def find_category_column(table: Table, excluded: Collection[str | None]) -> str | None:
    """Return the category column, judged by heading and values, since a column of topics is often headed "category"."""
    while name := find_column(table, "category", excluded=excluded):
        codes = cells.encode_categories(table[name])
        if (codes >= 0).any() or (codes == cells.EMPTY).all():
            return name
        excluded = [*excluded, name]
    ambiguous_columns = (
        name
        for name in table.header
        if name not in excluded and normalize_heading(name) in _AMBIGUOUS_CATEGORY_HEADINGS
    )
    return next((name for name in ambiguous_columns if _has_mostly_categories(table[name])), None)


def read_categories(table: Table, column: str, errors: ErrorCollector) -> NDArray[np.int32]:
    """Return each cell's index in `cells.CATEGORIES`, and report unknown categories."""
    codes = cells.encode_categories(table[column])
    unknown_rows = np.flatnonzero(codes == cells.UNKNOWN)
    errors.add_row_errors(
        table, unknown_rows, column, lambda row: describe_invalid_choice(table.get_cell(row, column), cells.CATEGORIES)
    )
    return codes


def _has_mostly_categories(column: pa.ChunkedArray) -> bool:
    """Return True if more than half of the distinct values are categories.

    `safe` with `unsafe` is a different scheme, while one misspelling among several categories is an error to report.
    """
    values = [value for value in dictionary_encode(column)[0].to_pylist() if value.strip()]
    return 2 * sum(find_category(value) is not None for value in values) > len(values)


@dataclass(frozen=True)
class RowGrouping:
    """The assignment of a table's rows to items."""

    ids: pa.Array  # one for each item, in order of first appearance
    item_indexes: NDArray[np.int32]  # one for each row
    first_rows: NDArray[np.intp]  # one for each item

    @property
    def has_duplicates(self) -> bool:
        return len(self.first_rows) < len(self.item_indexes)

    def find_conflicting_rows(self, column: pa.ChunkedArray) -> NDArray[np.intp]:
        """Return the rows whose cell in `column` differs from that of their item's first row."""
        if not self.has_duplicates:
            return np.empty(0, np.intp)
        value_indexes = dictionary_encode(column)[1]
        return np.flatnonzero(value_indexes != value_indexes[self.first_rows][self.item_indexes])


def hash_content_ids(content: Sequence[pa.ChunkedArray | None]) -> pa.ChunkedArray:
    """Derive an id for each row from its `content` alone, so that it is the same in any file and row order."""
    chunks, row_count = [], max(len(column) for column in content if column is not None)
    for start in range(0, row_count, 1 << 15):
        block_length = min(1 << 15, row_count - start)
        block = (
            [b""] * block_length if column is None else column.slice(start, block_length).cast(pa.binary()).to_pylist()
            for column in content
        )
        payloads = (b"\x00".join(parts).rstrip(b"\x00") for parts in zip(*block, strict=True))
        chunks.append(to_string_array([sha256(payload).hexdigest()[:16] for payload in payloads]))
    return pa.chunked_array(chunks, pa.string())


def read_ids(table: Table, column: str, errors: ErrorCollector) -> pa.ChunkedArray:
    """Return the normalized ids in `column`, and report the empty ones."""
    ids = cells.normalize_ids(table[column])
    errors.add_row_errors(table, cells.find_blank_rows(ids), column, lambda _: msg("The id is empty."))
    return ids


def group_rows(ids: pa.ChunkedArray) -> RowGrouping:
    unique_ids, item_indexes = dictionary_encode(ids)
    # Items are indexed in order of appearance, so an item's first row is where the running maximum increases.
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(item_indexes), prepend=-1))
    return RowGrouping(unique_ids, item_indexes, first_rows)


def check_duplicate_rows(
    table: Table, grouping: RowGrouping, columns: Sequence[str], id_column: str | None, errors: ErrorCollector
) -> None:
    """Report each row that has the id of an earlier row but differs from it in `columns`."""
    if not grouping.has_duplicates:
        return
    has_id = to_numpy(pc.binary_length(grouping.ids).take(to_arrow(grouping.item_indexes))) > 0
    conflicting_columns = np.full(len(table), -1)
    for index, column in reversed(list(enumerate(columns))):
        conflicting_columns[grouping.find_conflicting_rows(table[column])] = index

    def describe_conflict(row: int) -> str:
        item_index = grouping.item_indexes[row]
        earlier, column = table.format_row_reference(grouping.first_rows[item_index]), columns[conflicting_columns[row]]
        if id_column is None:
            return msg(
                "The same content is in {earlier}, with another {column!r}. Remove one, or add an id column.",
                earlier=earlier,
                column=column,
            )
        return msg(
            "The id {id!r} is also in {earlier}, with another {column!r}.",
            id=grouping.ids[item_index].as_py()[:80],
            earlier=earlier,
            column=column,
        )

    errors.add_row_errors(table, np.flatnonzero((conflicting_columns >= 0) & has_id), id_column, describe_conflict)


def reject_altered_ids(file: str, gold_ids: pa.Array, file_ids: pa.Array) -> None:
    """Raise `InvalidInputError` if any of `file_ids` looks like one of `gold_ids` as altered by a spreadsheet.

    One such id is enough, because it would otherwise be scored as the model's error.
    """
    missing, extra = exclude_values(gold_ids, file_ids), pc.unique(exclude_values(file_ids, gold_ids))
    if not len(missing) or not len(extra):
        return
    alterations: list[tuple[Callable[[pa.Array], pa.Array], str]] = [
        (lambda ids: pc.utf8_ltrim(ids, "0"), msg("Leading zeros were lost or added")),
        (_normalize_numeric_ids, msg("Ids were saved as decimal numbers")),
        (lambda ids: pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), msg("Ids differ in case or width")),
    ]
    for normalize, cause in alterations:
        missing_indexes = to_numpy(pc.index_in(normalize(extra), value_set=normalize(missing)), null=-1)
        if len(match_indexes := np.flatnonzero(missing_indexes >= 0)):
            raise InvalidInputError(
                msg(
                    "{cause}: {file} has {theirs!r} where the gold has {ours!r} ({n:,} in all). "
                    "Keep the id column as text, and save the file again.",
                    cause=cause,
                    file=file,
                    theirs=extra[int(match_indexes[0])].as_py()[:80],
                    ours=missing[int(missing_indexes[match_indexes[0]])].as_py()[:80],
                    n=len(match_indexes),
                ),
                field="id",
            )


def _normalize_numeric_ids(ids: pa.Array) -> pa.Array:
    return pc.utf8_ltrim(pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1"), "0")
