"""Verifies, without a database, that an export is exactly what goldset wrote."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from goldset.datasets.manifest import (
    MANIFEST_FILE,
    Bundle,
    ExportFile,
    has_valid_checksum,
    open_bundle,
    open_file,
    parse_manifest,
)
from goldset.datasets.reader import (
    LoadedExport,
    is_content_intact,
    read_bundle,
    read_unverified_file,
    resolve_source,
    translate_read_errors,
)
from goldset.domain.arguments import validate_arguments
from goldset.errors import InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.tabular.sources import Upload


@dataclass(frozen=True)
class Verification:
    """The result of verifying an exported release. It is truthy if the export is intact."""

    ok: bool
    problems: tuple[str, ...]
    name: str | None = None
    hash: str | None = None  # as stated in the manifest
    items: int | None = None

    def __bool__(self) -> bool:
        return self.ok


def verify_export(source: str | PathLike[str] | Upload) -> Verification:
    """Check the checksum of every file in `source`, and recompute the content hash."""
    file = resolve_source(source)
    if not isinstance(file, Upload) and file.is_dir():
        open_bundle(file)  # raises for an unrelated directory, which is bad input rather than a changed export
    manifest: Mapping[str, Any] = {}
    problems: list[str] = []
    try:
        with translate_read_errors(file.name):
            if (bundle := open_bundle(file)) is None:
                export = _read_single_file(file)
                manifest = export.manifest
                problems += _check_file_checksum(file, manifest)
            else:
                manifest = parse_manifest(bundle.read_member(MANIFEST_FILE), MANIFEST_FILE)
                problems += _check_bundle_checksums(bundle, manifest)
            if not problems and "export" not in manifest:
                problems += _check_content(export if bundle is None else read_bundle(bundle))
    except (InvalidInputError, NotFoundError) as error:
        problems += [error.message, *error.problems]
    name = f"{manifest['project']}@{manifest['version']}" if manifest else None
    return Verification(not problems, tuple(problems), name, manifest.get("hash"), manifest.get("items"))


def _read_single_file(file: ExportFile) -> LoadedExport:
    loaded = read_unverified_file(file)
    if not isinstance(loaded, LoadedExport):
        raise InvalidInputError(
            msg("{file} has no manifest: goldset did not write it, or it was changed.", file=file.name)
        )
    return loaded


def _check_file_checksum(file: ExportFile, manifest: Mapping[str, Any]) -> Iterator[str]:
    with open_file(file) as stream:
        stream.seek(-64, io.SEEK_END)
        checksum = manifest.get("checksum") or stream.read().decode("latin-1")  # XLSX: in the zip comment
        stream.seek(0)
        if not has_valid_checksum(stream, checksum):
            yield msg("{file} has been changed.", file=file.name)


def _check_bundle_checksums(bundle: Bundle, manifest: Mapping[str, Any]) -> Iterator[str]:
    with bundle.open_member(MANIFEST_FILE) as stream:
        if not has_valid_checksum(stream, manifest.get("checksum")) or not isinstance(manifest.get("files"), dict):
            yield msg("{file} has been changed.", file=MANIFEST_FILE)
            return
    file_counts = Counter(bundle.files)
    for file, checksum in manifest["files"].items():
        if file not in file_counts:
            yield msg("{file} is missing.", file=file)
            continue
        with bundle.open_member(file) as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != checksum:  # type: ignore[call-overload]
                yield msg("{file} has been changed.", file=file)
    for file in file_counts - Counter([MANIFEST_FILE, *manifest["files"]]):
        yield msg("{file} has been added.", file=file)


def _check_content(export: LoadedExport) -> Iterator[str]:
    if not is_content_intact(export.gold):
        yield msg("The items do not match the content hash.")
    for digest in export.gold.list_image_digests():
        export.gold.image(digest)


@validate_arguments
def verify(path: str | PathLike[str]) -> Verification:
    """Check that the export at `path` is unchanged. `problems` names each changed, missing or added file."""
    return verify_export(path)
