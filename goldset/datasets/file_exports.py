"""Single-file exports: a release with an embedded manifest and checksum, or annotations as plain rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
lazy from pyarrow.parquet import ParquetWriter

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.manifest import embed_file_checksum, generate_checksum_placeholder, serialize_policy
from goldset.datasets.records import attach_images, encode_json_lines, iter_export_batches
from goldset.datasets.sheets import iter_cell_batches, to_text_cells, write_csv, write_xlsx
from goldset.datasets.staging import stage_output
from goldset.domain.releases import ExportFormat
from goldset.domain.reporting import Progress
from goldset.errors import ConflictError
from goldset.i18n import msg
from goldset.serialization import encode_json
from goldset.tabular.arrays import to_string_scalar
from goldset.tabular.table import ESCAPED_MARKER, EXPORT_MARKER


def write_single_file(gold: GoldSet, path: Path, export_format: ExportFormat, progress: Progress) -> None:
    """Write `gold` in one of the table formats, with its manifest and checksum embedded."""
    placeholder = generate_checksum_placeholder()
    manifest = {"checksum": placeholder, **gold.manifest, "policy": serialize_policy(gold)}
    records = attach_images(gold, iter_export_batches(gold, progress), once=True)
    with path.open("wb") as file:
        match export_format:
            case ExportFormat.JSONL:
                file.writelines(encode_json_lines(records, gold.canary, manifest))
            case ExportFormat.PARQUET:
                write_parquet(
                    file, map(make_canary_appender(gold.canary), records), {EXPORT_MARKER: encode_json(manifest)}
                )
            case ExportFormat.CSV:
                write_csv(file, iter_cell_batches(gold, {"escaped": True, "checksum": placeholder}, progress))
            case _:  # the cells are compressed, so the checksum goes in the zip's comment
                write_xlsx(file, iter_cell_batches(gold, {}, progress), placeholder)
    embed_file_checksum(path, placeholder)


def make_canary_appender(canary: str | None) -> Callable[[dict[str, pa.Array]], dict[str, pa.Array]]:
    """Return a function that adds a `canary` column to a batch."""
    return lambda columns: columns | {"canary": pa.repeat(to_string_scalar(canary or ""), len(columns["id"]))}


def write_parquet(
    file: IO[bytes],
    batches: Iterable[dict[str, pa.Array]],
    metadata: Mapping[str, bytes],
    *,
    schema_metadata: Mapping[str, bytes] | None = None,
) -> None:
    tables = map(pa.table, batches)
    first_table = next(tables)
    with ParquetWriter(file, first_table.schema.with_metadata(schema_metadata or {}), compression="zstd") as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata(metadata)


ColumnBatch = dict[str, pa.Array]


@dataclass(frozen=True)
class AnnotationExportResult:
    """The result of exporting annotations."""

    name: str
    path: Path
    format: ExportFormat
    annotations: int


def write_annotations(
    name: str,
    batches: Iterable[ColumnBatch],
    path: Path,
    export_format: ExportFormat,
    *,
    canary: str | None,
    force: bool,
) -> AnnotationExportResult:
    """Write `batches` to `path` atomically, or raise `ConflictError` if there are none."""
    batch_sizes: list[int] = []

    def iter_batches() -> Iterator[ColumnBatch]:
        for rows in batches:
            batch_sizes.append(len(rows["id"]))
            yield make_canary_appender(canary)(rows) if canary else rows
        if not batch_sizes:
            raise ConflictError(msg("There are no annotations to export."))

    cells = ({name: to_text_cells(values) for name, values in rows.items()} for rows in iter_batches())
    with stage_output(path, is_directory=False, force=force) as staged_path, staged_path.open("wb") as file:
        match export_format:
            case ExportFormat.JSONL:
                file.writelines(encode_json_lines(iter_batches()))
            case ExportFormat.PARQUET:
                write_parquet(file, iter_batches(), {})
            case ExportFormat.CSV:
                write_csv(
                    file,
                    (
                        rows | {EXPORT_MARKER: pa.repeat(to_string_scalar(ESCAPED_MARKER), len(rows["id"]))}
                        for rows in cells
                    ),
                )
            case _:
                write_xlsx(file, cells)
    return AnnotationExportResult(name, path, export_format, sum(batch_sizes))
