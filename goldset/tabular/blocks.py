"""Store item columns in compressed blocks of rows, and sort tables that do not fit in memory.

A reader decompresses only the columns and blocks that it requests.
"""

import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.domain.fields import CONTENT_COLUMN_NAMES
from goldset.tabular.arrays import combine_chunks, to_arrow, to_numpy, to_string_array

STRING_TYPE = pa.string()
STRING_LIST_TYPE = pa.list_(STRING_TYPE)
STRING_MAP_TYPE = pa.map_(STRING_TYPE, STRING_TYPE)
SPAN_LIST_TYPE = pa.list_(
    pa.struct({"clause": STRING_TYPE, "field": STRING_TYPE} | dict.fromkeys(("start", "end", "turn"), pa.int32()))
)
VOTE_TYPE = pa.struct(
    {
        "annotator": STRING_TYPE,
        "label": STRING_TYPE,
        "confidence": pa.int8(),
        "rationale": STRING_TYPE,
        "clauses": STRING_LIST_TYPE,
        "unknown_clauses": STRING_LIST_TYPE,
        "evidence": SPAN_LIST_TYPE,
    }
)

# An empty value is always null. `metadata` and `shown` never share a name.
SCHEMA = pa.schema(
    {
        "id": STRING_TYPE,
        **dict.fromkeys(CONTENT_COLUMN_NAMES, STRING_TYPE),
        "fields": STRING_TYPE,  # the JSON object of the named fields; null for a preset
        "shown": STRING_MAP_TYPE,
        "group": STRING_TYPE,
        "language": STRING_TYPE,
        "translation_key": STRING_TYPE,
        "holdout": pa.bool_(),
        "category": STRING_TYPE,
        "gold": STRING_TYPE,
        "rationale": STRING_TYPE,
        # The violated clauses of a positive item, or the clauses that a negative item is a trap for. Any other clause
        # is not violated, unless it is in `unknown_clauses` or the item is positive and cites none.
        "clauses": STRING_LIST_TYPE,
        "unknown_clauses": STRING_LIST_TYPE,
        "evidence": STRING_TYPE,  # the JSON array of the gold's spans
        "origin": STRING_TYPE,
        "tags": STRING_LIST_TYPE,
        "model_a": STRING_TYPE,
        "model_b": STRING_TYPE,
        "metadata": STRING_MAP_TYPE,
        "votes": pa.list_(VOTE_TYPE),
    }
)

# The columns that a model receives. Any other column could leak the gold label.
INPUT_COLUMNS = ("id", *CONTENT_COLUMN_NAMES, "fields", "shown", "group", "language", "translation_key", "holdout")

BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Blocks:
    """Item columns that are loaded on demand, in blocks of rows.

    `fetch(name, block_indexes)` returns those blocks of a column. A column outside `non_null_columns` is entirely null.
    """

    sizes: Sequence[int]
    non_null_columns: frozenset[str]
    fetch: Callable[[str, Sequence[int]], Iterable[pa.Array]]

    def read_column(self, name: str, block_indexes: Sequence[int]) -> Iterable[pa.Array]:
        if name in self.non_null_columns:
            return self.fetch(name, block_indexes)
        return (pa.nulls(self.sizes[block_index], SCHEMA.field(name).type) for block_index in block_indexes)

    def filter_rows(self, mask: NDArray[np.bool_]) -> Blocks:
        """Return a view of the rows where `mask` is True, without the blocks that become empty."""
        masks = np.split(mask, np.cumsum(self.sizes)[:-1])
        retained_indexes = [block_index for block_index, block_mask in enumerate(masks) if block_mask.any()]

        def fetch_blocks(name: str, block_indexes: Sequence[int]) -> Iterator[pa.Array]:
            source_indexes = [retained_indexes[block_index] for block_index in block_indexes]
            for block_index, values in zip(source_indexes, self.fetch(name, source_indexes), strict=True):
                yield values.filter(to_arrow(masks[block_index]))

        return Blocks(
            [int(masks[block_index].sum()) for block_index in retained_indexes], self.non_null_columns, fetch_blocks
        )

    def select_inputs(self) -> Blocks:
        """Return a view in which every column outside `INPUT_COLUMNS` is null."""
        return Blocks(self.sizes, self.non_null_columns.intersection(INPUT_COLUMNS), self.fetch)

    def redact_holdout_answers(self, non_null_columns: Iterable[str]) -> Blocks:
        """Return a view in which holdout rows have only their input columns.

        `non_null_columns` names the columns that still contain a value after the redaction.
        """

        def fetch_blocks(name: str, block_indexes: Sequence[int]) -> Iterable[pa.Array]:
            if name in INPUT_COLUMNS:
                return self.fetch(name, block_indexes)
            return map(
                mask_values,
                self.fetch(name, block_indexes),
                list(self.read_column("holdout", block_indexes)),
                strict=True,
            )

        return Blocks(self.sizes, frozenset(non_null_columns), fetch_blocks)


def find_non_null_columns(table: pa.Table | pa.RecordBatch) -> frozenset[str]:
    return frozenset(name for name in table.schema.names if table[name].null_count < len(table))


def mask_values(values: pa.Array, mask: pa.Array) -> pa.Array:
    """Return a copy of `values` that is null wherever `mask` is true. Its buffers do not contain the masked bytes."""
    is_masked = to_numpy(mask)
    indexes = pc.if_else(to_arrow(is_masked), pa.nulls(len(values), pa.int64()), to_arrow(np.arange(len(values))))
    return values.take(indexes)


def replace_empty_with_null(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = combine_chunks(values)
    return pc.if_else(pc.binary_length(values).cast(pa.bool_()), values, pa.nulls(len(values), values.type))


def to_nullable_string_array(values: Sequence[str | None]) -> pa.Array:
    """Convert `values` to a string array in which None and the empty string are null."""
    if not any(values):
        return pa.nulls(len(values), STRING_TYPE)
    return replace_empty_with_null(to_string_array([value or "" for value in values]))


_MAX_IN_MEMORY_BYTES = 16_000_000
_MERGE_BYTES = 48_000_000
_BLOCK_BYTES = 8_000_000


def serialize_array(values: pa.Array | pa.ChunkedArray) -> bytes:
    """Serialize `values` as a zstd-compressed Arrow IPC stream with one column."""
    return _serialize_table(pa.table({"values": combine_chunks(values)}), "zstd")


def deserialize_array(data: bytes) -> pa.Array:
    return combine_chunks(_deserialize_table(data).column(0))


class SpooledBlobStore:
    """A thread-safe mapping from keys to bytes, which spills to an anonymous temporary file when it grows large."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        self._extents: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._extents

    def __setitem__(self, key: Hashable, data: bytes) -> None:
        with self._lock:
            self._extents[key] = self._file.seek(0, 2), len(data)
            self._file.write(data)

    def __getitem__(self, key: Hashable) -> bytes:
        start, size = self._extents[key]
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


class CompressedBlockStore:
    """An append-only store of compressed blocks. A column that is null throughout a block is not stored."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._types: dict[str, pa.DataType] = {}
        self._blobs = SpooledBlobStore()

    def add_block(self, block: pa.Table) -> None:
        for name in find_non_null_columns(block):
            self._types[name] = block[name].type
            self._blobs[name, len(self.sizes)] = serialize_array(block[name])
        self.sizes.append(len(block))

    def iter_serialized_blocks(self) -> Iterator[tuple[str, int, bytes]]:
        """Yield the column name, block index and serialized array of each stored block."""
        for name in sorted(self._types):
            block_indexes = (
                block_index for block_index in range(len(self.sizes)) if (name, block_index) in self._blobs
            )
            yield from ((name, block_index, self._blobs[name, block_index]) for block_index in block_indexes)

    def to_blocks(self) -> Blocks:
        return Blocks(self.sizes, frozenset(self._types), self._fetch_blocks)

    def _fetch_blocks(self, name: str, block_indexes: Sequence[int]) -> Iterator[pa.Array]:
        for block_index in block_indexes:
            is_stored = (name, block_index) in self._blobs
            yield (
                deserialize_array(self._blobs[name, block_index])
                if is_stored
                else pa.nulls(self.sizes[block_index], self._types[name])
            )


def sort_by_id(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the rows of `tables` in blocks, sorted by `id`.

    This is an external merge sort: only the ids are all in memory at once.
    """
    segment_store = SpooledBlobStore()
    ids: list[pa.Array] = []
    row_size_arrays: list[NDArray[Any]] = []
    segment_index_arrays: list[NDArray[Any]] = []
    segment_count = 0
    for table in filter(len, tables):
        sorted_run = table.take(pc.sort_indices(table["id"]))
        ids.append(combine_chunks(sorted_run["id"]))
        row_size_arrays.append(np.full(len(sorted_run), sorted_run.nbytes // len(sorted_run) + 1, dtype=np.int32))
        # A merge step reads only a short range of each sorted run, so runs are stored in small segments.
        segment_length = -(-len(sorted_run) // 32)
        segment_index_arrays.append((segment_count + np.arange(len(sorted_run)) // segment_length).astype(np.int32))
        for start in range(0, len(sorted_run), segment_length):
            segment_store[segment_count] = _serialize_table(sorted_run.slice(start, segment_length), None)
            segment_count += 1
    if not ids:
        return
    order = to_numpy(pc.sort_indices(pa.chunked_array(ids))).astype(np.int64)
    del ids
    segment_indexes, row_sizes = np.concatenate(segment_index_arrays), np.concatenate(row_size_arrays)
    segment_starts = np.searchsorted(segment_indexes, np.arange(segment_count + 1))
    for rows in (order[start:end] for start, end in _split_ranges(row_sizes[order], _MERGE_BYTES, 16 * BLOCK_ROWS)):
        needed_segments = np.unique(segment_indexes[rows])
        loaded_table = pa.concat_tables(
            [_deserialize_table(segment_store[int(segment)]) for segment in needed_segments]
        ).combine_chunks()
        loaded_rows = np.concatenate(
            [np.arange(segment_starts[segment], segment_starts[segment + 1]) for segment in needed_segments.tolist()]
        )
        for start, end in _split_ranges(row_sizes[rows], _BLOCK_BYTES, BLOCK_ROWS):
            yield loaded_table.take(to_arrow(np.searchsorted(loaded_rows, rows[start:end])))


def _split_ranges(row_sizes: NDArray[Any], max_bytes: int, max_rows: int) -> Iterator[tuple[int, int]]:
    """Return the bounds of consecutive row ranges, each limited to `max_rows` rows and about `max_bytes` bytes."""
    cumulative_sizes = np.cumsum(row_sizes, dtype=np.int64)
    bounds = [0]
    while (start := bounds[-1]) < len(row_sizes):
        size_limit_index = int(np.searchsorted(cumulative_sizes, cumulative_sizes[start] + max_bytes, side="right"))
        bounds.append(min(size_limit_index, start + max_rows))
    return pairwise(bounds)


def _serialize_table(table: pa.Table, compression: str | None) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def _deserialize_table(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
