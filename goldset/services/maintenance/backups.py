"""Reads and writes backup files.

A backup is a zip of `backup.json` and `goldset.db`, which is a SQLite database whatever the source database was.
"""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

from goldset.datasets.staging import stage_output
from goldset.db.columns import get_current_time
from goldset.db.connection import Database
from goldset.db.maintenance import copy_snapshot
from goldset.db.schema import list_known_revisions, read_schema_revision
from goldset.domain.reporting import Progress
from goldset.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from goldset.i18n import msg, param
from goldset.serialization import decode_json, encode_json, get_field_values
from goldset.services.access import Actor
from goldset.services.event_codes import EventCode, EventData, make_event
from goldset.services.events import record_event
from goldset.services.maintenance import copies

_FORMAT, _FORMAT_VERSION = "goldset backup", 1
_HEADER_ENTRY, _DATABASE_ENTRY = "backup.json", "goldset.db"
_CHUNK_BYTES = 1 << 20
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    KeyError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class BackupHeader:
    """The content of `backup.json`."""

    created_at: datetime
    revision: str  # the schema revision


def write_backup_archive(target: IO[bytes], header: BackupHeader, database_path: Path, progress: Progress) -> None:
    """Write a zip of `header` and the SQLite file at `database_path` to `target`."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(
            _HEADER_ENTRY,
            encode_json({"format": _FORMAT, "format_version": _FORMAT_VERSION, **get_field_values(header)}),
        )
        with database_path.open("rb") as source, archive.open(_DATABASE_ENTRY, "w", force_zip64=True) as entry:
            _copy_with_progress(source, entry, msg("Packing the backup"), database_path.stat().st_size, progress)


def read_backup_header(path: Path) -> BackupHeader:
    """Return the header of the backup at `path`. Raise an error if it is missing, corrupt or of a newer format."""
    with _open_backup_archive(path) as archive, archive.open(_HEADER_ENTRY) as file:
        header = decode_json(file.read(_CHUNK_BYTES))
        if header["format"] != _FORMAT:
            raise zipfile.BadZipFile
        if header["format_version"] > _FORMAT_VERSION:
            raise ConflictError(msg("A newer goldset wrote this data. Upgrade goldset to open it."))
        return BackupHeader(datetime.fromisoformat(header["created_at"]), str(header["revision"]))


def extract_database(path: Path, target: Path, progress: Progress) -> None:
    """Extract the backup's database to `target`. The zip's checksum is verified when the last byte is read."""
    with _open_backup_archive(path) as archive:
        size = archive.getinfo(_DATABASE_ENTRY).file_size
        if size > shutil.disk_usage(target.parent).free:
            directory = str(target.parent.parent)
            raise UnavailableError(
                msg(
                    "The backup unpacks to {n:,} MB, which exceeds the free space in {path}.",
                    n=size >> 20,
                    path=directory,
                )
            )
        with archive.open(_DATABASE_ENTRY) as entry, target.open("wb") as file:
            _copy_with_progress(entry, file, msg("Unpacking the backup"), size, progress)


@contextmanager
def _open_backup_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open the zip at `path`, and report any corruption that is found while it is open as invalid input."""
    if not path.is_file():
        raise NotFoundError(msg("There is no backup at {path}.", path=str(path)), field="path")
    try:
        with zipfile.ZipFile(path) as archive:
            if any(
                entry.header_offset < 0 or entry.compress_type != zipfile.ZIP_DEFLATED for entry in archive.filelist
            ):
                raise zipfile.BadZipFile
            yield archive
    except _CORRUPTION_ERRORS as error:
        raise InvalidInputError(
            msg("{path} is not a goldset backup, or it is damaged or truncated.", path=str(path)), field="path"
        ) from error


def _copy_with_progress(source: IO[bytes], target: IO[bytes], stage: str, size: int, progress: Progress) -> None:
    copied_bytes = 0
    while chunk := source.read(_CHUNK_BYTES):
        copied_bytes += target.write(chunk)
        progress(stage, copied_bytes, size)


@dataclass(frozen=True)
class BackupResult:
    """The backup file that was written."""

    path: Path
    size: int
    created_at: datetime
    revision: str


def make_backup_name() -> str:
    return f"goldset-{get_current_time():%Y%m%d-%H%M%S}.backup"


def create_backup(database: Database, actor: Actor, destination: str, force: bool, progress: Progress) -> BackupResult:
    """Write a backup atomically to `destination`. If that is a directory, the file gets a timestamped name."""
    path = Path(destination)
    if path.is_dir() or destination.endswith(("/", os.sep)):
        path /= make_backup_name()
    if force and path.exists():
        try:
            read_backup_header(path)
        except InvalidInputError:
            raise ConflictError(
                msg("{path} is not a backup, and {force} replaces only a backup.", path=str(path), force=param("force"))
            ) from None
    copies.record_location(database, path.resolve().parent)
    header = write_backup_file(database, path, force, progress)
    _record_backup_event(database, actor, make_event(EventCode.BACKUP_CREATED))
    return BackupResult(path, path.stat().st_size, header.created_at, header.revision)


def write_backup_file(database: Database, path: Path, force: bool, progress: Progress) -> BackupHeader:
    """Write a private backup file at `path`, without writing to `database`."""
    with stage_output(path, is_directory=False, force=force, tag=copies.compute_stage_tag(database)) as staged_path:
        staged_path.touch(mode=0o600)
        with staged_path.open("wb") as file:
            return _write_snapshot(database, file, staged_path.parent, progress)


def stream_backup(database: Database, actor: Actor, file: IO[bytes], progress: Progress) -> None:
    """Write a backup to the open binary `file`, for a download."""
    with copies.create_recorded_scratch_directory(database, copies.compute_stage_tag(database)) as directory:
        _write_snapshot(database, file, directory, progress)
    _record_backup_event(database, actor, make_event(EventCode.BACKUP_DOWNLOADED))


def _write_snapshot(database: Database, file: IO[bytes], scratch_directory: Path, progress: Progress) -> BackupHeader:
    """Take a snapshot of `database` in `scratch_directory`, and write it to `file` as a backup."""
    created_at = get_current_time()
    with closing(Database(str(scratch_directory / "goldset.db"))) as copy:
        copy_snapshot(database, copy, progress)
        with copy.read() as connection:
            header = BackupHeader(created_at, read_schema_revision(connection) or list_known_revisions()[-1])
    write_backup_archive(file, header, scratch_directory / "goldset.db", progress)
    return header


def _record_backup_event(database: Database, actor: Actor, event: EventData) -> None:
    """Record the backup in the audit log if possible.

    A database that is no longer writable must still allow a backup.
    """
    with suppress(UnavailableError), database.write() as connection:
        record_event(connection, actor, None, event)
