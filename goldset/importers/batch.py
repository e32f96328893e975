"""The items, annotations and labels that were parsed from a file and are ready to be stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain.enums import Category, GoldSource
from goldset.domain.evidence import EvidenceSpan, deserialize_spans
from goldset.domain.fields import CONTENT_COLUMN_NAMES, FieldType
from goldset.importers.images import Image
from goldset.importers.roles import CLAUSE_ROLES, ItemColumnMapping
from goldset.serialization import decode_json
from goldset.tabular import cells
from goldset.tabular.arrays import combine_chunks, fill_null, to_arrow, to_json, to_map_array
from goldset.tabular.table import Table

FIELDS = (*CONTENT_COLUMN_NAMES, "group", "language", "translation_key", "model_a", "model_b")


class ParsedAnnotation(NamedTuple):
    """One annotation. `item`, `annotator` and `label` are indexes into the batch's items, annotators and labels."""

    item: int
    annotator: int
    label: int
    confidence: int | None
    seconds: float | None
    rationale: str
    clauses: Sequence[str]
    unknown_clauses: Sequence[str]
    evidence: Sequence[EvidenceSpan]


class ParsedGoldLabel(NamedTuple):
    label: int
    origin: GoldSource
    rationale: str
    clauses: Sequence[str]
    unknown_clauses: Sequence[str]
    evidence: Sequence[EvidenceSpan]


def _parse_resolved_evidence(cell: str | None) -> tuple[EvidenceSpan, ...]:
    """Return the spans of a cell that `resolve_evidence` has written."""
    return deserialize_spans(decode_json(cell)) if cell else ()


def raise_missing_image(digest: str) -> Image:
    raise LookupError(digest)


@dataclass(frozen=True)
class AnnotationBatch:
    """A batch's annotations as parallel arrays, sorted by item index."""

    annotators: tuple[str, ...]
    item: NDArray[Any]
    annotator: NDArray[Any]
    label: NDArray[Any]
    confidence: NDArray[Any]  # 0 where there is none
    seconds: NDArray[Any]  # NaN where there is none
    rationale: pa.Array
    clauses: pa.Array
    unknown_clauses: pa.Array
    evidence: pa.Array
    row: NDArray[Any]  # in the batch's table

    def select_for_items(self, item_indexes: NDArray[Any]) -> list[ParsedAnnotation]:
        """Return the annotations of `item_indexes`, which must be in ascending order."""
        start, end = np.searchsorted(self.item, np.array([item_indexes[0], item_indexes[-1] + 1], self.item.dtype))
        indexes = start + np.flatnonzero(np.isin(self.item[start:end], item_indexes))
        return list(
            map(
                ParsedAnnotation,
                self.item[indexes].tolist(),
                self.annotator[indexes].tolist(),
                self.label[indexes].tolist(),
                [value or None for value in self.confidence[indexes].tolist()],
                [value if value >= 0 else None for value in self.seconds[indexes].tolist()],
                self.rationale.take(to_arrow(indexes)).to_pylist(),
                map(cells.parse_list, self.clauses.take(to_arrow(indexes)).to_pylist()),
                map(cells.parse_list, self.unknown_clauses.take(to_arrow(indexes)).to_pylist()),
                map(_parse_resolved_evidence, self.evidence.take(to_arrow(indexes)).to_pylist()),
                strict=True,
            )
        )


@dataclass(frozen=True)
class ImportBatch:
    """The parsed content of an import, as columns with one entry for each item.

    Every method's `item_indexes` must be in ascending order.
    """

    table: Table
    columns: ItemColumnMapping
    first_rows: NDArray[Any]  # each item's first row in the table
    item_indexes_by_row: NDArray[Any]
    ids: pa.ChunkedArray
    # The file's columns among `FIELDS`, `tags`, and the gold label's `rationale` and `CLAUSE_ROLES`.
    # With named fields, `fields` holds their values as JSON, and `text` and `image` their summary.
    text_columns: Mapping[str, pa.ChunkedArray]
    metadata: Mapping[str, pa.ChunkedArray]
    # A negative code means that the item has no value.
    category_codes: NDArray[Any]
    gold_codes: NDArray[Any]
    silver_codes: NDArray[Any]
    annotations: AnnotationBatch
    load_image: Callable[[str], Image] = raise_missing_image  # takes the SHA-256 digest
    notes: tuple[str, ...] = ()
    tool: str | None = None
    release: GoldSet | None = None  # set if the file is a goldset export

    def __len__(self) -> int:
        return len(self.first_rows)

    def get_ids(self, item_indexes: NDArray[Any]) -> list[str]:
        return list(_take_items(self.ids, item_indexes).to_pylist())

    def get_values(self, name: str, item_indexes: NDArray[Any]) -> list[Any]:
        """Return the items' values in the column `name`, with None for an empty cell or a missing column."""
        if name not in self.text_columns:
            return [None] * len(item_indexes)
        return [value or None for value in _take_items(self.text_columns[name], item_indexes).to_pylist()]

    def list_image_digests(self, item_indexes: NDArray[Any]) -> list[str]:
        """Return the distinct digests of the items' images, in all image fields."""
        names = [field.name for field in self.columns.named_fields or () if field.type is FieldType.IMAGE]
        digests = self.get_values("image", item_indexes)
        if len(names) > 1:
            objects = map(decode_json, filter(None, self.get_values("fields", item_indexes)))
            digests = [data.get(name) for data in objects for name in names]
        return list(dict.fromkeys(filter(None, digests)))

    def get_metadata_json(self, item_indexes: NDArray[Any]) -> list[str | None]:
        if not self.metadata:
            return [None] * len(item_indexes)
        maps = to_map_array(
            {name: _take_items(column, item_indexes) for name, column in self.metadata.items()}, len(item_indexes)
        )
        return [None if text == "{}" else text for text in fill_null(to_json(maps), "{}").to_pylist()]

    def get_tags(self, item_indexes: NDArray[Any]) -> list[tuple[str, ...]]:
        return [cells.parse_list(cell) if cell else () for cell in self.get_values("tags", item_indexes)]

    def get_categories(self, item_indexes: NDArray[Any]) -> list[Category | None]:
        return [cells.CATEGORIES[code] if code >= 0 else None for code in self.category_codes[item_indexes].tolist()]

    def get_silver_labels(self, item_indexes: NDArray[Any]) -> list[int | None]:
        return [code if code >= 0 else None for code in self.silver_codes[item_indexes].tolist()]

    def get_holdout_flags(self, item_indexes: NDArray[Any]) -> list[bool | None]:
        if self.release is None or not self.release.has_column("holdout"):
            return [None] * len(item_indexes)
        return list(self.release.holdout[item_indexes].tolist())

    def get_gold_labels(self, item_indexes: NDArray[Any]) -> list[ParsedGoldLabel | None]:
        """Return each item's gold label, or None. The origin `sampled` (unreviewed) survives export and import."""
        columns = (
            self.gold_codes[item_indexes].tolist(),
            *(self.get_values(name, item_indexes) for name in ("origin", "rationale", *CLAUSE_ROLES)),
        )
        return [
            ParsedGoldLabel(
                code,
                GoldSource.SAMPLED if origin == "sampled" else GoldSource.IMPORTED,
                rationale or "",
                cells.parse_list(clauses or ""),
                cells.parse_list(unknown_clauses or ""),
                _parse_resolved_evidence(evidence),
            )
            if code >= 0
            else None
            for code, origin, rationale, clauses, unknown_clauses, evidence in zip(*columns, strict=True)
        ]


def _take_items(column: pa.ChunkedArray, item_indexes: NDArray[Any]) -> pa.Array:
    """Return `column` at `item_indexes`. It is sliced first, because `take` would copy the entire column."""
    column_slice = combine_chunks(column.slice(item_indexes[0], item_indexes[-1] - item_indexes[0] + 1))
    return (
        column_slice
        if len(column_slice) == len(item_indexes)
        else column_slice.take(to_arrow(item_indexes - item_indexes[0]))
    )
