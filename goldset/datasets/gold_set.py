"""The `GoldSet` type, and its content hash, which docs/releases.md defines for each format version."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.json_columns import build_fields_type, parse_json_cells
from goldset.domain.content import Content, deserialize_field_values
from goldset.domain.enums import TaskKind
from goldset.domain.fields import (
    ALL_FIELDS,
    CONTENT_COLUMN_NAMES,
    FieldSpec,
    FieldType,
    list_columns,
)
from goldset.domain.labels import LabelSet
from goldset.domain.policy import Clause
from goldset.domain.task_types import get_task_type
from goldset.errors import NotFoundError
from goldset.i18n import msg
from goldset.serialization import decode_json, encode_json
from goldset.tabular.arrays import (
    combine_chunks,
    concat_strings,
    fill_null,
    get_string_bytes,
    make_list_array,
    to_arrow,
    to_json,
    to_numpy,
    to_string_array,
    to_string_scalar,
)
from goldset.tabular.blocks import SCHEMA, Blocks, mask_values, replace_empty_with_null

# The format version of new releases.
FORMAT_VERSION = 2

# The label code of an item whose gold label is withheld or absent.
WITHHELD = -1


def raise_missing_image(digest: str) -> bytes:
    raise NotFoundError(msg("The image {digest} is not in this set.", digest=digest[:64]))


@dataclass(frozen=True, eq=False, repr=False)
class GoldSet:
    """Items and their gold labels, from a release or a plain table.

    The rows are in id order. Each column of `blocks.SCHEMA` is read on demand.
    """

    name: str
    kind: TaskKind
    labels: LabelSet
    blocks: Blocks
    hash: str | None = None
    canary: str | None = None
    policy: tuple[Clause, ...] = ()
    instructions: str = ""
    sampled_share: float | None = None
    metadata_names: tuple[str, ...] = ()  # including `shown_names`
    shown_names: tuple[str, ...] = ()
    manifest: Mapping[str, Any] = field(default_factory=dict)  # empty for a plain table
    image: Callable[[str], bytes] = raise_missing_image  # reads the bytes for the digest of an image field
    named_fields: tuple[FieldSpec, ...] = ()  # empty if the items have the preset fields of `kind`
    format_version: int = FORMAT_VERSION

    def __len__(self) -> int:
        return sum(self.blocks.sizes)

    def __repr__(self) -> str:
        return f"<GoldSet {self.name}: {len(self):,} items>"

    @property
    def fields(self) -> tuple[FieldSpec, ...]:
        """The fields of the items, in display order."""
        return get_task_type(self.kind).resolve_fields(self.named_fields)

    @cached_property
    def ids(self) -> pa.Array:
        return combine_chunks(self.read_column("id"))

    @cached_property
    def gold(self) -> NDArray[np.int32]:
        """Each item's label code, or `WITHHELD`."""
        return to_numpy(
            pc.index_in(self.read_column("gold"), value_set=to_string_array(self.labels.names)), null=WITHHELD
        )

    @cached_property
    def holdout(self) -> NDArray[np.bool_]:
        return to_numpy(self.read_column("holdout"))

    def has_column(self, name: str) -> bool:
        """Return False if the column `name` is known to be entirely null."""
        return name in self.blocks.non_null_columns

    def read_column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array(list(self._iter_column_blocks(name)), SCHEMA.field(name).type)

    def read_metadata_column(self, name: str) -> pa.ChunkedArray:
        if self.has_column(f"metadata.{name}"):  # a plain table stores each metadata column separately
            return pa.chunked_array(list(self._iter_column_blocks(f"metadata.{name}")), pa.string())
        key = to_string_scalar(name)
        blocks = self._iter_column_blocks("shown" if name in self.shown_names else "metadata")
        return pa.chunked_array([pc.map_lookup(block, key, "first") for block in blocks], pa.string())

    def iter_batches(self, *names: str) -> Iterator[pa.RecordBatch]:
        """Yield the columns `names`, or all columns, one block at a time."""
        for block_index in range(len(self.blocks.sizes)):
            yield self._read_batch(block_index, names or SCHEMA.names)

    def take_items(self, rows: Sequence[int] | NDArray[Any], *names: str) -> pa.Table:
        """Return the columns `names`, or all columns, of the row indexes `rows`, in that order."""
        unique_rows, order = np.unique(np.asarray(rows, dtype=np.int64), return_inverse=True)
        mask = np.zeros(len(self), dtype=bool)
        mask[unique_rows] = True
        subset = self.filter_items(mask)
        return pa.table({name: subset.read_column(name) for name in names or SCHEMA.names}).take(to_arrow(order))

    def filter_items(self, mask: NDArray[np.bool_]) -> Self:
        """Return the items that `mask` selects. The subset retains the name and hash of its release."""
        return replace(self, blocks=self.blocks.filter_rows(mask))

    def iter_contents(self) -> Iterator[tuple[str, Content]]:
        """Yield (id, content) for each item."""
        task_type = get_task_type(self.kind)
        for batch in self.iter_batches("id", "shown", "fields", *list_columns(ALL_FIELDS)):
            for row in zip(*batch.to_pydict().values(), strict=True):
                item_id, shown, fields, text, image, group, answer_a, answer_b = row
                query = task_type.get_query(group)
                values = deserialize_field_values(self.named_fields, decode_json(fields) if fields else None)
                yield item_id, Content(text or "", image, query, answer_a, answer_b, dict(shown or ()), values)

    def list_image_digests(self) -> list[str]:
        """Return the distinct digests in all image fields."""
        if not self.has_column("image"):  # the first image of each item
            return []
        blocks = list(self._iter_column_blocks("image"))
        image_fields = [spec for spec in self.named_fields if spec.type is FieldType.IMAGE]
        for block in self._iter_column_blocks("fields") if len(image_fields) > 1 else ():
            blocks += parse_json_cells(block, build_fields_type(image_fields)).flatten()
        return list(pc.unique(pa.chunked_array(blocks, pa.string()).drop_null()).to_pylist())

    def _iter_column_blocks(self, name: str) -> Iterator[pa.Array]:
        return iter(self.blocks.read_column(name, range(len(self.blocks.sizes))))

    def _read_batch(self, block_index: int, names: Sequence[str]) -> pa.RecordBatch:
        return pa.record_batch(
            {name: values for name in names for values in self.blocks.read_column(name, [block_index])}
        )


_POSITIONAL_COLUMNS = ("id", *CONTENT_COLUMN_NAMES, "shown", "group", "category", "gold")
# Since format 2, an item's line ends with an object of those of these that are not empty. The keys are sorted.
_KEYED_COLUMNS = ("clauses", "evidence", "fields", "unknown_clauses")
HASHED_COLUMNS = (*_POSITIONAL_COLUMNS, *_KEYED_COLUMNS)


class ContentHasher:
    """Computes the content hash incrementally, from blocks in id order. `str()` returns the hex digest."""

    def __init__(
        self, kind: TaskKind, labels: LabelSet, named_fields: Sequence[FieldSpec], format_version: int = FORMAT_VERSION
    ) -> None:
        self._keyed_columns = _KEYED_COLUMNS if format_version > 1 else ()
        fields = [{"name": spec.name, "type": spec.type.value} for spec in named_fields]
        extension = [{"fields": fields}] if fields else []
        self._digest = hashlib.sha256(encode_json([kind.value, labels.names, labels.positive, *extension]) + b"\n")

    def add_block(self, block: pa.Table | pa.RecordBatch) -> None:
        parts = [part for name in _POSITIONAL_COLUMNS for part in (",", to_json(block[name]))]
        members = [
            fill_null(concat_strings(f',"{name}":', to_hashed_json(block[name])), "")
            for name in self._keyed_columns
            if block[name].null_count < len(block)
        ]
        if members:
            joined_members = pc.utf8_slice_codeunits(replace_empty_with_null(concat_strings(*members)), 1)
            parts.append(fill_null(concat_strings(",{", joined_members, "}"), ""))
        self._digest.update(get_string_bytes(concat_strings("[", *parts[1:], "]\n")))

    def __str__(self) -> str:
        return self._digest.hexdigest()


def to_hashed_json(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return each list of codes in `column` as a sorted JSON array. A string column is already canonical JSON."""
    values = combine_chunks(column)
    if not pa.types.is_list(values.type):
        return values
    codes = pa.table({"row": pc.list_parent_indices(values), "code": values.flatten()})
    order = pc.sort_indices(codes, [("row", "ascending"), ("code", "ascending")])
    sorted_lists = make_list_array(combine_chunks(codes["code"].take(order)), to_numpy(pc.list_value_length(values)))
    return mask_values(to_json(sorted_lists), pc.is_null(sorted_lists))


def compute_content_hash(gold: GoldSet) -> str:
    """Return the hash of `gold`, as its own format version defines it."""
    hasher = ContentHasher(gold.kind, gold.labels, gold.named_fields, gold.format_version)
    for batch in gold.iter_batches(*HASHED_COLUMNS):
        hasher.add_block(batch)
    return str(hasher)
