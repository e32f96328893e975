"""Read JSON and JSON Lines, in which each object is a row."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from typing import Any

import numpy as np
import pyarrow as pa

from goldset.domain import limits
from goldset.domain.text import UNSTORABLE_PATTERN, describe_unstorable
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.serialization import JsonDecodeError, decode_json
from goldset.tabular.arrays import to_string_array, to_string_scalar
from goldset.tabular.cells import format_cell
from goldset.tabular.table import ErrorCollector, Table, check_density, check_width, format_file_location, make_table

_BLOCK_ROWS = 1 << 12
_WRAPPER_KEYS = ("items", "data", "records", "rows", "examples", "predictions")
_SECOND_OBJECT = re.compile(rb"\s*\{[^\r\n]*[\r\n]\s*?(?<=[\r\n])\{")


def read_json(name: str, data: bytes) -> Table:
    """Parse a JSON list of objects, an object that wraps such a list, or JSON Lines."""
    errors = ErrorCollector(name)
    if _SECOND_OBJECT.match(data):
        return from_records(name, _parse_json_lines(data, errors), "line", errors)
    try:
        document = _parse_json(data)
    except (ValueError, RecursionError) as error:
        errors.add_error(format_file_location(name, "line", getattr(error, "lineno", 1)), _describe_json_error(error))
        errors.raise_if_any()
    if isinstance(document, dict) and not {"id", "text"} & set(document):
        document = next((document[key] for key in _WRAPPER_KEYS if isinstance(document.get(key), list)), document)
    return from_records(name, enumerate(document if isinstance(document, list) else [document], 1), "row", errors)


def from_records(name: str, numbered_records: Iterable[tuple[int, Any]], unit: str, errors: ErrorCollector) -> Table:
    """Build a table from `numbered_records`, which pairs each record with its line or row number, as `unit` says."""
    chunks: dict[str, list[pa.Array]] = {}
    line_numbers: list[int] = []
    nested: set[str] = set()
    objects, used_cell_count = _filter_objects(numbered_records, unit, errors), 0
    for block in batched(objects, _BLOCK_ROWS, strict=False):
        numbers, records = zip(*block, strict=True)
        keys, used_cell_count = dict.fromkeys(chain.from_iterable(records)), used_cell_count + sum(map(len, records))
        check_density(name, (len(line_numbers) + len(block)) * len(keys.keys() | chunks.keys()), used_cell_count)
        for key in keys:
            if key not in chunks:
                _check_key(name, key, len(chunks))
                chunks[key] = [pa.repeat(to_string_scalar(""), len(line_numbers))]
        for key, column in chunks.items():
            values = [record.get(key) for record in records]
            value_types = set(map(type, values))
            if value_types & {dict, list}:
                nested.add(key.strip())
            cells, cell_errors = _build_column(values, value_types)
            column.append(cells)
            for index, message in cell_errors:
                errors.add_error(format_file_location(name, unit, numbers[index], key), message)
        line_numbers.extend(numbers)
    errors.raise_if_any()
    columns = [pa.chunked_array([chunk for chunk in column if len(chunk)], pa.string()) for column in chunks.values()]
    line_number_array = np.array(line_numbers)
    return make_table(name, list(chunks), columns, lambda: line_number_array, unit=unit, nested=frozenset(nested))


def _check_key(name: str, key: str, column_count: int) -> None:
    check_width(name, column_count + 1)
    if match := UNSTORABLE_PATTERN.search(key):
        raise InvalidInputError(
            msg("{place}: {problem}", place=name, problem=describe_unstorable(match[0])), field="file"
        )


def _build_column(values: list[Any], value_types: set[type]) -> tuple[pa.Array, list[tuple[int, str]]]:
    """Return `values` as strings, and the index and error message of each value that cannot be stored."""
    if value_types & {dict, list} and _is_nested_too_deeply(values):
        return to_string_array([]), [
            (index, _describe_depth_error()) for index, value in enumerate(values) if _is_nested_too_deeply([value])
        ]
    cells = values if value_types == {str} else list(map(str if value_types == {int} else format_cell, values))
    try:
        return to_string_array(cells), []
    except UnicodeEncodeError:
        return to_string_array([]), [
            (index, describe_unstorable(match[0]))
            for index, cell in enumerate(cells)
            if (match := UNSTORABLE_PATTERN.search(cell))
        ]


def _is_nested_too_deeply(level: list[Any]) -> bool:
    for _ in range(limits.JSON_DEPTH - 1):  # the row's own object is the first level
        level = [
            inner
            for value in level
            if type(value) in (dict, list)
            for inner in (value.values() if type(value) is dict else value)
        ]
        if not level:
            return False
    return any(type(value) in (dict, list) for value in level)


def _filter_objects(
    numbered_records: Iterable[tuple[int, Any]], unit: str, errors: ErrorCollector
) -> Iterator[tuple[int, Any]]:
    """Yield the entries whose record is a JSON object, and report the others to `errors`."""
    for entry in numbered_records:
        if type(entry[1]) is dict:
            yield entry
        else:
            errors.add_error(
                format_file_location(errors.file, unit, entry[0]),
                msg("Each row must be a JSON object; got {type}.", type=type(entry[1]).__name__),
            )


def _parse_json_lines(data: bytes, errors: ErrorCollector) -> Iterator[tuple[int, Any]]:
    """Yield the number and value of each line. A block is parsed line by line only if the fast path fails."""
    stream = io.BytesIO(data if b"\n" in data else data.replace(b"\r", b"\n"))
    first_line_number = 1
    while lines := stream.readlines(1 << 19):
        try:
            yield from enumerate(list(map(decode_json, lines)), first_line_number)
        except ValueError:
            yield from _parse_lines_individually(enumerate(lines, first_line_number), errors)
        first_line_number += len(lines)


def _parse_lines_individually(lines: Iterable[tuple[int, bytes]], errors: ErrorCollector) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        try:
            if line.strip():
                yield number, _parse_json(line.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, RecursionError) as error:
            errors.add_error(format_file_location(errors.file, "line", number), _describe_json_error(error))


def _parse_json(data: bytes) -> Any:
    """Parse `data`, falling back to `json`, which accepts Python's `NaN` and reports an error's line number."""
    try:
        return decode_json(data)
    except JsonDecodeError:
        return json.loads(data.decode())


def _describe_json_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _describe_depth_error()
    return msg("This is not valid JSON ({reason}).", reason=getattr(error, "msg", str(error)[:60]))


def _describe_depth_error() -> str:
    return msg("This JSON is nested deeper than the limit of {limit} levels.", limit=limits.JSON_DEPTH)
