"""Export manifests, embedded checksums and bundles.

A file's embedded checksum is the SHA-256 of the file with those 64 hex digits set to zero. A bundle is a release
directory, or the same files in a zip file.
"""

import hashlib
import io
import re
import secrets
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from goldset.datasets.gold_set import FORMAT_VERSION, GoldSet, compute_content_hash, raise_missing_image
from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.fields import FieldSpec, deserialize_field_specs
from goldset.domain.labels import make_labels
from goldset.domain.policy import Clause
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.serialization import JsonDecodeError, decode_json, get_field_values
from goldset.tabular.blocks import Blocks
from goldset.tabular.sources import Upload, make_unpacked_size_error

FORMAT = "goldset-release"

# The manifest keys that a reader requires, and their types.
REQUIRED_KEYS: dict[str, type] = {
    "format": str,
    "format_version": int,
    "project": str,
    "version": str,
    "kind": str,
    "labels": list,
    "positive": list,
    "items": int,
    "hash": str,
    "canary": str,
    "metadata_columns": list,
    "shown_columns": list,
}


class CorruptExportError(InvalidInputError):
    """An export that goldset wrote cannot be read."""

    def __init__(self, name: str, cause: object) -> None:
        super().__init__(msg("{name} is damaged: {cause}", name=name, cause=str(cause).partition("\n")[0][:200]))


def is_manifest(data: object) -> bool:
    return isinstance(data, dict) and data.get("format") == FORMAT


def parse_manifest(text: str | bytes, name: str) -> dict[str, Any]:
    try:
        return validate_manifest(decode_json(text), name)
    except JsonDecodeError as error:
        raise CorruptExportError(name, error) from error


def validate_manifest(data: Any, name: str) -> dict[str, Any]:
    """Return a copy of the manifest `data`, or raise an error that names the export `name`."""
    if not is_manifest(data):
        raise CorruptExportError(name, "format")
    if isinstance(version := data.get("format_version"), int) and version > FORMAT_VERSION:
        raise InvalidInputError(
            msg(
                "{name} has format version {version}, which needs a newer goldset. Upgrade goldset to read it.",
                name=name,
                version=version,
            )
        )
    for key, expected_type in REQUIRED_KEYS.items():
        value = data.get(key)
        if not isinstance(value, expected_type) or (
            isinstance(value, list) and not all(isinstance(element, str) for element in value)
        ):
            raise CorruptExportError(name, key)
    if not isinstance(data.get("sampled_share", 0), int | float):
        raise CorruptExportError(name, "sampled_share")
    try:
        names = [spec.name for spec in read_named_fields(data)]
    except (KeyError, TypeError, ValueError) as error:
        raise CorruptExportError(name, "fields") from error
    if not all(isinstance(field_name, str) for field_name in names) or len(set(names)) < len(names):
        raise CorruptExportError(name, "fields")
    return dict(data)


def read_named_fields(manifest: Mapping[str, Any]) -> tuple[FieldSpec, ...]:
    """Return the named fields in `manifest`. There are none for a preset, or in format 1."""
    return deserialize_field_specs(manifest.get("fields"))


def serialize_policy(gold: GoldSet) -> dict[str, Any]:
    return {"instructions": gold.instructions, "clauses": [get_field_values(clause) for clause in gold.policy]}


def build_gold_set(
    manifest: Mapping[str, Any], policy: Any, blocks: Blocks, read_image: Callable[[str], bytes] = raise_missing_image
) -> GoldSet:
    """Return the `GoldSet` that `manifest`, the serialized `policy` and `blocks` describe."""
    name, kind = f"{manifest['project']}@{manifest['version']}", TaskKind.parse(manifest["kind"])
    try:
        instructions = str(policy["instructions"]) if policy else ""
        clauses = tuple(map(_deserialize_clause, policy["clauses"])) if policy else ()
    except (KeyError, TypeError, ValueError) as error:
        raise CorruptExportError(name, "policy") from error
    return GoldSet(
        name=name,
        kind=kind,
        labels=make_labels(kind, manifest["labels"], manifest["positive"]),
        blocks=blocks,
        hash=manifest["hash"],
        canary=manifest["canary"],
        policy=clauses,
        instructions=instructions,
        sampled_share=manifest.get("sampled_share"),
        metadata_names=tuple(sorted({*manifest["metadata_columns"], *manifest["shown_columns"]})),
        shown_names=tuple(manifest["shown_columns"]),
        manifest={key: value for key, value in manifest.items() if key not in ("policy", "files", "checksum")},
        image=read_image,
        named_fields=read_named_fields(manifest),
        format_version=manifest["format_version"],
    )


def keep_inputs_only(gold: GoldSet) -> GoldSet:
    """Return the model inputs of `gold` under their own hash, because the release's hash and counts leak its labels."""
    blocks = gold.blocks.select_inputs()
    manifest = {key: gold.manifest[key] for key in (*REQUIRED_KEYS, "fields") if key in gold.manifest}
    manifest |= {
        "hash": compute_content_hash(replace(gold, blocks=blocks)),
        "metadata_columns": [],
        "inputs_only": True,
    }
    return build_gold_set(manifest, serialize_policy(gold), blocks, gold.image)


def _deserialize_clause(data: Mapping[str, Any]) -> Clause:
    examples = tuple(map(str, data["examples"]))
    return Clause(str(data["code"]), str(data["title"]), str(data["text"]), examples, int(data["version"]))


_CHUNK_BYTES = 1 << 20


def generate_checksum_placeholder() -> str:
    """Return 64 random hex digits that reserve the checksum's position until the file is complete."""
    return secrets.token_hex(32)


def embed_checksum(data: bytes, placeholder: str) -> bytes:
    """Return `data` with `placeholder` replaced by its checksum."""
    checksum = hashlib.sha256(data.replace(placeholder.encode(), b"0" * 64)).hexdigest()
    return data.replace(placeholder.encode(), checksum.encode())


def embed_file_checksum(path: Path, placeholder: str) -> None:
    """Overwrite `placeholder` in the file at `path` with the file's checksum."""
    with path.open("r+b") as file:
        checksum, offset = _compute_checksum(file, placeholder)
        file.seek(offset)
        file.write(checksum.encode())


def has_valid_checksum(file: IO[bytes], checksum: object) -> bool:
    if not isinstance(checksum, str) or not re.fullmatch("[0-9a-f]{64}", checksum):
        return False
    return _compute_checksum(file, checksum)[0] == checksum


def _compute_checksum(file: IO[bytes], digits: str) -> tuple[str, int]:
    """Return the checksum of `file` with the first occurrence of `digits` zeroed, and the offset of that occurrence."""
    digest, offset, hashed_size, buffer = hashlib.sha256(), -1, 0, b""
    while chunk := file.read(_CHUNK_BYTES):
        buffer += chunk
        if offset < 0 and (index := buffer.find(digits.encode())) >= 0:
            offset, buffer = hashed_size + index, buffer[:index] + b"0" * 64 + buffer[index + 64 :]
        prefix, buffer = buffer[:-63], buffer[-63:]  # the digits may straddle two chunks
        digest.update(prefix)
        hashed_size += len(prefix)
    digest.update(buffer)
    return digest.hexdigest(), offset


MANIFEST_FILE, ITEMS_FILE, POLICY_FILE, CARD_FILE, IMAGE_DIRECTORY = (
    "manifest.json",
    "items.jsonl",
    "policy.json",
    "README.md",
    "images",
)

ExportFile = Path | Upload


@dataclass(frozen=True)
class Bundle:
    """Read access to the files of a release directory or zip file."""

    name: str
    files: Sequence[str]
    opener: Callable[[str], IO[bytes]]

    def open_member(self, file: str) -> IO[bytes]:
        if file not in self._file_set:
            raise InvalidInputError(msg("{name} has no {file}.", name=self.name, file=file), field="file")
        return self.opener(file)

    def read_member(self, file: str, limit: int = limits.UPLOAD_BYTES) -> bytes:
        with self.open_member(file) as stream:
            return stream.read(limit)

    def read_image(self, digest: str) -> bytes:
        if digest not in self._image_files:
            return raise_missing_image(digest)
        data = self.read_member(self._image_files[digest], limits.IMAGE_BYTES)
        if hashlib.sha256(data).hexdigest() != digest:
            raise CorruptExportError(self.name, self._image_files[digest])
        return data

    @cached_property
    def _file_set(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def _image_files(self) -> dict[str, str]:
        return {PurePosixPath(file).stem: file for file in self.files if file.startswith(f"{IMAGE_DIRECTORY}/")}


def open_file(file: ExportFile) -> IO[bytes]:
    return io.BytesIO(file.data) if isinstance(file, Upload) else file.open("rb")


def open_bundle(file: ExportFile) -> Bundle | None:
    """Open a release directory or zip file, or return None if `file` is another kind of file."""
    if isinstance(file, Path) and file.is_dir():
        return _open_directory_bundle(file)
    with open_file(file) as stream:
        return _open_zip_bundle(file) if stream.read(4) == b"PK\x03\x04" else None


def _open_directory_bundle(directory: Path) -> Bundle:
    if not any((directory / file).exists() for file in (MANIFEST_FILE, ITEMS_FILE, POLICY_FILE)):
        raise InvalidInputError(
            msg("The directory {name} does not contain an exported release.", name=str(directory)), field="file"
        )

    def open_member(file: str) -> IO[bytes]:
        path = directory / file
        if not path.is_file() or not path.resolve().is_relative_to(directory.resolve()):
            raise InvalidInputError(msg("{file} is a link, and not a file of the export.", file=file), field="file")
        return path.open("rb")

    paths = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    return Bundle(
        directory.resolve().name, sorted(path.relative_to(directory).as_posix() for path in paths), open_member
    )


def _open_zip_bundle(file: ExportFile) -> Bundle | None:
    archive = zipfile.ZipFile(file if isinstance(file, Path) else io.BytesIO(file.data))
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    # In a manually zipped directory, every entry has the directory's name as a prefix.
    prefixes = [
        entry.filename.removesuffix(ITEMS_FILE) for entry in entries if PurePosixPath(entry.filename).name == ITEMS_FILE
    ]
    if any(entry.filename == MANIFEST_FILE for entry in entries):
        prefixes.append("")
    if not prefixes:
        return None
    if sum(entry.file_size for entry in entries) > limits.UNPACKED_BYTES:
        raise make_unpacked_size_error(file.name)
    prefix = min(prefixes, key=len)
    names = [entry.filename.removeprefix(prefix) for entry in entries]
    entries_by_name = dict(zip(names, entries, strict=True))
    return Bundle(file.name, sorted(names), lambda name: archive.open(entries_by_name[name]))
