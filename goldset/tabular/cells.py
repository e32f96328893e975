"""Format typed values as cell text, and parse cells as labels, categories, numbers, ids and lists.

Each distinct value of a column is parsed once, however many rows contain it.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.domain import limits
from goldset.domain.enums import Category, find_category
from goldset.domain.labels import LabelSet
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.serialization import JsonDecodeError, decode_json, encode_json
from goldset.tabular.arrays import dictionary_encode, is_non_blank, to_numpy, to_string_array, to_string_scalar


def format_cell(value: Any) -> str:
    """Format a value from JSON, a workbook, Parquet or a DataFrame as text.

    An integral float has no `.0`, so that the id 7 is the same whichever type a program stored it as.
    """
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            is_integral = value.is_integer() and abs(value) < 2**53
            return "" if math.isnan(value) else str(int(value)) if is_integral else repr(float(value))
        case dict() | list() | tuple():
            return _format_json(value)
        case datetime():
            return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.decode()
    return format_cell(value.tolist()) if hasattr(value, "tolist") else str(value)


def format_cells(values: list[Any]) -> pa.Array:
    return to_string_array(values if set(map(type, values)) <= {str} else list(map(format_cell, values)))


def format_arrow_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column of any Arrow type to non-null strings, formatted as `format_cell` does."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return format_arrow_column(column.cast(data_type.value_type))
    if data_type in (pa.string(), pa.large_string(), pa.bool_(), pa.null()) or pa.types.is_integer(data_type):
        column = column.cast(pa.string())
        return pc.coalesce(column, to_string_scalar("")) if column.null_count else column
    if data_type == pa.float32():
        # Convert through text, so that 0.7 does not become 0.699999988 and cross a threshold.
        column = column.cast(pa.string()).cast(pa.float64())
    return pa.chunked_array([format_cells(chunk.to_pylist()) for chunk in column.chunks], pa.string())


def _format_json(value: Any) -> str:
    try:
        return encode_json(value, default=format_cell, strict=True).decode()
    except TypeError:  # an integer over 64 bits, a non-string key, or a lone surrogate
        return json.dumps(value, default=format_cell, ensure_ascii=False, separators=(",", ":"))


EMPTY, UNKNOWN = -1, -2
CATEGORIES = tuple(Category)

# A number with digit grouping, such as 1,200.5 or 1.200,5.
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}(?P<mark>[,. ])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+")
_LIST_SEPARATORS = re.compile(r"[,，、;；\n]")


def encode_cells(column: pa.ChunkedArray, find_code: Callable[[str], int | None]) -> NDArray[np.int32]:
    """Return each cell's code from `find_code`: `EMPTY` if the cell is blank, and `UNKNOWN` if the result is None."""
    values, value_indexes = dictionary_encode(column)
    codes = [find_code(value) if value.strip() else EMPTY for value in values.to_pylist()]
    return np.array([UNKNOWN if code is None else code for code in codes], np.int32)[value_indexes]


def encode_labels(column: pa.ChunkedArray, labels: LabelSet) -> NDArray[np.int32]:
    return encode_cells(column, labels.find_code)


def encode_categories(column: pa.ChunkedArray) -> NDArray[np.int32]:
    """Return each cell's index in `CATEGORIES`, or `EMPTY` or `UNKNOWN`."""
    return encode_cells(column, lambda text: CATEGORIES.index(category) if (category := find_category(text)) else None)


def list_distinct_labels(*columns: pa.ChunkedArray) -> list[str]:
    """Return the distinct labels in `columns`, sorted numerically if all are numbers.

    Labels that differ only in case or width, such as `NG` and `ｎｇ`, are merged under the most frequent spelling.
    """
    best_spellings: dict[str | float, tuple[int, str]] = {}
    for column in columns:
        values, value_indexes = dictionary_encode(column)
        for value, count in zip(values.to_pylist(), np.bincount(value_indexes).tolist(), strict=True):
            if value.strip():
                label_key = normalize_text(value) if math.isnan(number := parse_number(value)) else number
                best_spellings[label_key] = max(
                    best_spellings.get(label_key, (0, "")), (count, value.strip()), key=lambda entry: entry[0]
                )
    is_numeric = all(isinstance(entry, float) for entry in best_spellings)
    return [
        _normalize_label(best_spellings[entry][1]) for entry in sorted(best_spellings, key=float if is_numeric else str)
    ]


def infer_labels(*columns: pa.ChunkedArray) -> list[str]:
    """Return the labels of a file that declares none.

    Raises:
        InvalidInputError: If two labels differ only in trailing punctuation, such as `OK.` and `OK`.
    """
    labels = list_distinct_labels(*columns)
    labels_by_stem: dict[str, str] = {}
    for name in labels if len(labels) <= limits.LABELS else ():
        if (other := labels_by_stem.setdefault(normalize_text(name).rstrip(".。,、"), name)) != name:
            message = msg(
                "{one!r} and {other!r} look like one label. Correct the file, or list the labels with {labels}.",
                one=other[:40],
                other=name[:40],
                labels=param("labels"),
            )
            raise InvalidInputError(message, field="labels")
    return labels


def parse_numbers(column: pa.ChunkedArray) -> NDArray[np.float64]:
    """Return each cell's number, or NaN if it is blank or not a finite number. `is_non_blank` distinguishes the two."""
    try:
        numbers = to_numpy(column.cast(pa.float64()))
    except pa.ArrowInvalid:
        values, value_indexes = dictionary_encode(column)
        return np.array([parse_number(value) for value in values.to_pylist()], np.float64)[value_indexes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def parse_number(text: str) -> float:
    """Parse a finite number, or return NaN.

    Full-width digits, percentages and decimal commas are accepted. `1,234` is ambiguous, so it is NaN.
    """
    digits = normalize_text(text).replace("−", "-")
    if grouped_match := _GROUPED_NUMBER.fullmatch(digits):
        digits = digits.replace(grouped_match["mark"], "")
    integer_part, comma, fraction = digits.removesuffix("%").rstrip().partition(",")
    if "_" in digits or (comma and len(fraction) == 3 and integer_part.lstrip("+-") != "0"):
        return math.nan
    try:
        mantissa = f"{integer_part}.{fraction}" if comma else integer_part
        number = float(f"{mantissa}e-2" if digits.endswith("%") else mantissa)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def normalize_ids(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip the surrounding whitespace from each id. Ids are otherwise compared as exact strings."""
    return pc.utf8_trim_whitespace(column)


@lru_cache(1024)
def parse_list(cell: str) -> tuple[str, ...]:
    """Return the distinct entries of a cell that is a JSON list, a Python list literal or delimited text."""
    entries = _LIST_SEPARATORS.split(cell)
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(JsonDecodeError):
            entries = decode_json(cell.replace("'", '"') if cell.startswith("['") else cell)
    return tuple(dict.fromkeys(filter(None, (format_cell(entry).strip() for entry in entries))))


def find_blank_rows(column: pa.ChunkedArray) -> NDArray[np.intp]:
    return np.flatnonzero(~is_non_blank(column))


def _normalize_label(label: str) -> str:
    """Return the canonical spelling of `label`: `ＮＧ` becomes `NG`, and `3.0` becomes `3`."""
    label = unicodedata.normalize("NFKC", label)
    return label.removesuffix(".0") if label.removesuffix(".0").isdecimal() else label
