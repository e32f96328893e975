"""Reads a `GoldSet` from a file: an exported release in any format, detected by its content, or a plain table."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow.parquet import ParquetFile

from goldset.datasets import records, sheets
from goldset.datasets.gold_set import GoldSet, compute_content_hash, raise_missing_image
from goldset.datasets.gold_table import ContentReader, GoldOptions, build_gold_from_table
from goldset.datasets.manifest import (
    ITEMS_FILE,
    MANIFEST_FILE,
    POLICY_FILE,
    Bundle,
    CorruptExportError,
    ExportFile,
    build_gold_set,
    is_manifest,
    open_bundle,
    open_file,
    parse_manifest,
    validate_manifest,
)
from goldset.domain.enums import TaskKind
from goldset.domain.labels import make_labels
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.serialization import JsonDecodeError, decode_json
from goldset.tabular.arrays import to_numpy, to_string_array
from goldset.tabular.blocks import CompressedBlockStore, SpooledBlobStore, sort_by_id
from goldset.tabular.reader import Source, Table, read_table
from goldset.tabular.sources import Upload, load_file
from goldset.tabular.table import EXPORT_MARKER, unescape_export


@dataclass(frozen=True)
class LoadedExport:
    """The items that a file contains, which have not been checked against its manifest."""

    gold: GoldSet
    manifest: Mapping[str, Any]


def read_export_or_table(source: Source, *, encoding: str | None = None, sheet: str | None = None) -> GoldSet | Table:
    """Read `source` as an export or a plain table. An export that does not match its hash is rejected."""
    if not isinstance(source, str | PathLike | Upload):
        return read_table(source)
    loaded = read_unverified_file(resolve_source(source), encoding=encoding, sheet=sheet)
    if isinstance(loaded, Table):
        return loaded
    if not is_content_intact(loaded.gold):
        raise InvalidInputError(
            msg(
                "This export of {name} has been changed, so it is no longer that release. Export it again. "
                "To use the changed items, save them as a table with no {mark!r} column.",
                name=loaded.gold.name,
                mark=EXPORT_MARKER,
            ),
            field="file",
        )
    return loaded.gold


def resolve_source(source: str | PathLike[str] | Upload) -> ExportFile:
    """Return a path if `source` can be read in place, otherwise its bytes as an `Upload`."""
    if isinstance(source, Upload) or source == "-":
        return load_file(source)
    path = Path(source)
    if path.name == MANIFEST_FILE and path.with_name(ITEMS_FILE).is_file():
        return path.parent
    with suppress(OSError):
        if path.is_dir() or (path.is_file() and _read_prefix(path, 2) != b"\x1f\x8b"):
            return path
    return load_file(path)


def read_unverified_file(
    file: ExportFile, *, encoding: str | None = None, sheet: str | None = None
) -> LoadedExport | Table:
    with translate_read_errors(file.name):
        if (bundle := open_bundle(file)) is not None:
            return read_bundle(bundle)
        if export := _read_parquet(file) if _read_prefix(file, 4) == b"PAR1" else _read_json_lines(file):
            return export
        table = read_table(file, encoding=encoding, sheet=sheet)
        manifest = sheets.find_manifest(table)
        if manifest is None:
            return unescape_export(table)
        return _assemble_export(manifest, sheets.read_sheet(table, manifest), raise_missing_image)


def read_bundle(bundle: Bundle) -> LoadedExport:
    manifest = parse_manifest(bundle.read_member(MANIFEST_FILE), bundle.name)
    with bundle.open_member(ITEMS_FILE) as items:
        blocks = records.read_json_lines(items, manifest, SpooledBlobStore())
        return _assemble_export(
            manifest | {"policy": decode_json(bundle.read_member(POLICY_FILE))}, blocks, bundle.read_image
        )


def is_content_intact(gold: GoldSet) -> bool:
    """Return True if the labels, ids, item count and content hash of `gold` agree with its manifest."""
    is_known_label = pc.is_in(gold.read_column("gold").drop_null(), value_set=to_string_array(gold.labels.names))
    is_well_formed = to_numpy(is_known_label).all() and not gold.ids.null_count and _is_ascending(gold.ids)
    if gold.has_column("fields") and not gold.named_fields:  # a preset's `fields` differ from their own columns
        return False
    return bool(is_well_formed and len(gold) == gold.manifest["items"] and compute_content_hash(gold) == gold.hash)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert decoding and I/O errors in the block to a `CorruptExportError` for the file `name`."""
    try:
        yield
    except (pa.ArrowException, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise CorruptExportError(name, error) from error


def _read_json_lines(file: ExportFile) -> LoadedExport | None:
    if b"{" not in _read_prefix(file, 4):
        return None
    with open_file(file) as stream:
        first_line = stream.readline(records.MAX_LINE_BYTES).removeprefix(b"\xef\xbb\xbf")
        try:
            record = decode_json(first_line) if f'"{EXPORT_MARKER}"'.encode() in first_line else None
        except JsonDecodeError:
            return None
        if not isinstance(record, dict) or not is_manifest(record.get(EXPORT_MARKER)):
            return None
        manifest, images = validate_manifest(record[EXPORT_MARKER], file.name), SpooledBlobStore()
        stream.seek(0)
        return _assemble_export(manifest, records.read_json_lines(stream, manifest, images), _make_image_reader(images))


def _read_parquet(file: ExportFile) -> LoadedExport | None:
    with open_file(file) as stream:
        parquet = ParquetFile(stream, pre_buffer=False)
        if (text := (parquet.metadata.metadata or {}).get(EXPORT_MARKER.encode())) is None:
            return None
        manifest, images = parse_manifest(text, file.name), SpooledBlobStore()
        row_groups = (parquet.read_row_group(index, use_threads=False) for index in range(parquet.num_row_groups))
        blocks = (block for row_group in row_groups for block in records.convert_to_blocks(row_group, manifest, images))
        return _assemble_export(manifest, blocks, _make_image_reader(images))


def _assemble_export(
    manifest: Mapping[str, Any], tables: Iterable[pa.Table], read_image: Callable[[str], bytes]
) -> LoadedExport:
    packed = CompressedBlockStore()
    for table in tables:
        packed.add_block(table)
    gold = build_gold_set(manifest, manifest.get("policy"), packed.to_blocks(), read_image)
    if not _is_ascending(gold.ids):  # the rows were reordered after the export
        packed = CompressedBlockStore()
        for table in sort_by_id(pa.Table.from_batches([batch]) for batch in gold.iter_batches()):
            packed.add_block(table)
        gold = build_gold_set(manifest, manifest.get("policy"), packed.to_blocks(), read_image)
    return LoadedExport(gold, manifest)


def _is_ascending(ids: pa.Array) -> bool:
    return len(ids) < 2 or bool(to_numpy(pc.less(ids[:-1], ids[1:])).all())


def _make_image_reader(images: SpooledBlobStore) -> Callable[[str], bytes]:
    return lambda digest: images[digest] if digest in images else raise_missing_image(digest)


def _read_prefix(file: ExportFile, size: int) -> bytes:
    with open_file(file) as stream:
        return stream.read(size)


def read_gold(
    source: Source,
    *,
    id: str | None = None,
    gold: str | None = None,
    text: str | None = None,
    category: str | None = None,
    group: str | None = None,
    clause_columns: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    positive: Sequence[str] | None = None,
    kind: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    need_gold: bool = True,
    read_content: ContentReader | None = None,
) -> GoldSet:
    """Read a `GoldSet` from an export or a plain table. An export defines its columns, so it ignores those options."""
    loaded = read_export_or_table(source, encoding=encoding, sheet=sheet)
    if isinstance(loaded, GoldSet):
        return apply_gold_options(loaded, labels=labels, positive=positive, kind=kind, need_gold=need_gold)
    columns = {"id": id, "gold": gold, "text": text, "category": category, "group": group}
    task_kind = None if kind is None else TaskKind.parse(kind, field="kind")
    return build_gold_from_table(
        loaded, GoldOptions(columns, task_kind, labels, positive, need_gold, read_content, clause_columns or ())
    )


def apply_gold_options(
    release: GoldSet,
    *,
    labels: Sequence[str] | None = None,
    positive: Sequence[str] | None = None,
    kind: str | None = None,
    need_gold: bool = True,
) -> GoldSet:
    """Return `release` with the positive labels `positive`. `kind` and `labels`, if given, must match the release."""
    if kind is not None and TaskKind.parse(kind, field="kind") is not release.kind:
        message = msg(
            "{name} is a {kind} release; got {value!r}. Omit {kind_parameter}.",
            name=release.name,
            kind=release.kind.value,
            value=str(kind),
            kind_parameter=param("kind"),
        )
        raise InvalidInputError(message, field="kind")
    if labels is not None and [release.labels.find_code(name) for name in labels] != list(
        range(len(release.labels.names))
    ):
        raise InvalidInputError(
            msg(
                "{name} has the labels {expected}; got {value}. Omit {labels}.",
                name=release.name,
                expected=", ".join(release.labels.names),
                value=", ".join(labels)[:200],
                labels=param("labels"),
            ),
            field="labels",
        )
    if need_gold and release.manifest.get("inputs_only"):
        raise InvalidInputError(
            msg("This export of {name} holds a model's inputs, and no gold labels.", name=release.name)
        )
    if positive is None:
        return release
    return replace(release, labels=make_labels(release.kind, release.labels.names, positive))
