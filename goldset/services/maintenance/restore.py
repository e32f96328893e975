"""Restores a backup. It counts the work that this discards, and first saves it in a safety copy."""

import shutil
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, column, delete, inspect, literal, select, table

from goldset.db.bulk import stream_rows
from goldset.db.columns import get_current_time
from goldset.db.connection import Database, lock_server
from goldset.db.maintenance import (
    block_postgresql_writers,
    is_corruption_error,
    open_exclusively,
    overwrite_postgresql,
    overwrite_sqlite,
)
from goldset.db.schema import read_schema_revision, require_known_revision, upgrade_database
from goldset.db.tables.accounts import credentials
from goldset.domain.reporting import Progress
from goldset.errors import ConflictError, GoldsetError, UnavailableError
from goldset.i18n import msg, param
from goldset.services.access import OPERATOR
from goldset.services.accounts import CredentialKind
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.maintenance import copies
from goldset.services.maintenance.backups import extract_database, read_backup_header, write_backup_file
from goldset.services.maintenance.copies import LocationKind
from goldset.services.maintenance.integrity import IntegrityReport, check_database

# Starting a server writes rows to these tables, so they do not count as data.
_NON_DATA_TABLES = frozenset({"goldset_version", "server_secrets", "credentials", "sign_in_attempts", "copy_locations"})
_COUNTED_TABLES = "projects", "items", "annotations", "decisions", "releases", "runs"


@dataclass(frozen=True)
class RestoreResult:
    """The result of restoring a backup."""

    created_at: datetime  # when the backup was made
    check: IntegrityReport
    dry_run: bool
    set_aside: Path | None = None  # the new path of the replaced file, if it was unreadable
    discarded: Mapping[str, int] | None = None  # what the database held and the backup lacks; None if unreadable
    safety_copy: Path | None = None  # a backup of the data that was replaced

    def __bool__(self) -> bool:
        return self.check.ok


def restore_backup(
    location: str,
    path: Path,
    *,
    force: bool,
    dry_run: bool,
    allow_damage: bool,
    safety_directory: Path | None,
    progress: Progress,
) -> RestoreResult:
    """Migrate and check the backup in a copy, and only then write it to the database at `location`."""
    header, target_path = read_backup_header(path), Database.get_sqlite_path(location)
    require_known_revision(header.revision)
    scratch_parent, tag = copies.get_scratch_parent(None if dry_run else target_path), ""
    if not dry_run and _is_existing_database(location):
        with closing(Database(location)) as target:
            tag = copies.compute_stage_tag(target)
            _check_target(target, force)
            copies.record_location(target, scratch_parent)
    with copies.create_scratch_directory(scratch_parent, tag) as directory:
        extract_database(path, directory / "goldset.db", progress)
        with closing(Database(str(directory / "goldset.db"))) as source:
            result = RestoreResult(header.created_at, check_database(source, progress), dry_run)
            if dry_run:
                return replace(result, discarded=_preview_discarded_rows(location, source))
            if not result.check.ok and not allow_damage:
                message = msg(
                    "The data in this backup is damaged. Use an earlier one, or add {allow_damage}.",
                    allow_damage=param("allow_damage"),
                )
                raise ConflictError(message, problems=result.check.problems)
            with source.write() as connection:
                # End all sessions: an open tab holds ids that will be reused, and must not annotate other items.
                connection.execute(delete(credentials).where(credentials.c.kind == CredentialKind.SESSION))
                time_text = header.created_at.isoformat(" ", "seconds")
                record_event(connection, OPERATOR, None, make_event(EventCode.BACKUP_RESTORED, time=time_text))
            if not force or not _is_existing_database(location):
                with closing(Database(location)) as target:
                    _fill_empty_target(target, source, progress)
                return replace(result, discarded=dict.fromkeys(_COUNTED_TABLES, 0))
            return _replace_target(location, source, result, safety_directory or (target_path or path).parent, progress)


def _is_existing_database(location: str) -> bool:
    """Return False if `location` is a SQLite file that does not exist."""
    path = Database.get_sqlite_path(location)
    return path is None or path.exists()


def _check_target(target: Database, force: bool) -> None:
    """Raise the errors that do not depend on the backup, before the time is spent on unpacking it."""
    try:
        with target.read() as connection:
            read_schema_revision(connection)  # rejects another program's database, even with `force`
            _has_data(connection)
        if force:
            with open_exclusively(target.location):
                pass
    except UnavailableError as error:
        if not is_corruption_error(error):
            raise
        if not force:
            raise ConflictError(
                msg("The database cannot be read. To set it aside and restore, add {force}.", force=param("force"))
            ) from error


def _fill_empty_target(target: Database, source: Database, progress: Progress) -> None:
    """Copy `source` into `target`. Raise a conflict if `target` holds data."""
    with target.read() if target.path else target.write() as connection:
        lock_server(connection)
        if _has_data(connection):
            raise ConflictError(
                msg(
                    "The database holds data. Restore into an empty one, or replace it all with {force}.",
                    force=param("force"),
                ),
                problems=[
                    msg("The backup lacks {n:,} of its {name}.", n=row_count, name=table_name)
                    for table_name, row_count in (_count_discarded_rows(target, source) or {}).items()
                    if row_count
                ],
            )
        _transfer_copy_locations(target, source, None)
        if not target.path:
            overwrite_postgresql(source, connection, progress)
    if target.path:
        overwrite_sqlite(source, target, progress)


def _replace_target(
    location: str, source: Database, result: RestoreResult, safety_directory: Path, progress: Progress
) -> RestoreResult:
    """Write a safety copy of the database at `location`, then overwrite it with `source`.

    Writers are blocked throughout, so that no write can come between the safety copy and the replacement.
    """
    try:
        with open_exclusively(location) as target:
            with target.read() as connection:
                has_data = _has_data(connection)
            if not has_data:
                _fill_empty_target(target, source, progress)
                return replace(result, discarded=dict.fromkeys(_COUNTED_TABLES, 0))
            if not target.path:
                upgrade_database(target)  # its rows are copied by this version's table definitions
            name = target.path.name if target.path else "postgresql"
            safety_path = safety_directory.resolve() / f"{name}.{get_current_time():%Y%m%d-%H%M%S-%f}.before-restore"
            copies.record_location(target, safety_path, LocationKind.SAFETY_COPY)
            copies.record_location(target, safety_path.parent)
            _transfer_copy_locations(target, source, safety_path)
            if target.path:
                result = _save_discarded_work(target, source, result, safety_path, progress)
                overwrite_sqlite(source, target, progress)
                return result
            with target.write() as connection:
                block_postgresql_writers(connection)
                result = _save_discarded_work(target, source, result, safety_path, progress)
                overwrite_postgresql(source, connection, progress)
            return result
    except UnavailableError as error:
        target_path = Database.get_sqlite_path(location)
        if target_path is None or not is_corruption_error(error):
            raise
    damaged_path = _rename_damaged_file(target_path)
    with closing(Database(location)) as target:
        _fill_empty_target(target, source, progress)
    return replace(result, set_aside=damaged_path)


def _save_discarded_work(
    target: Database, source: Database, result: RestoreResult, safety_path: Path, progress: Progress
) -> RestoreResult:
    write_backup_file(target, safety_path, False, progress)
    return replace(result, discarded=_count_discarded_rows(target, source), safety_copy=safety_path)


def _transfer_copy_locations(target: Database, source: Database, safety_path: Path | None) -> None:
    """Record the locations of the target's copies in `source`, so that a later erasure still finds them."""
    with target.read() as connection:
        locations = copies.read_locations(connection)
    if safety_path and not (target.path and safety_path.parent == target.path.parent.resolve()):
        locations[safety_path] = LocationKind.SAFETY_COPY
    with source.write() as connection:
        copies.replace_locations(connection, locations)


def _has_data(connection: Connection) -> bool:
    table_names = set(inspect(connection).get_table_names()) - _NON_DATA_TABLES
    return any(connection.scalar(select(literal(1)).select_from(table(name)).limit(1)) for name in sorted(table_names))


def _preview_discarded_rows(location: str, source: Database) -> dict[str, int] | None:
    """Count the rows that a restore would discard, by table. Return None if the database is unreachable."""
    if not _is_existing_database(location):
        return dict.fromkeys(_COUNTED_TABLES, 0)
    with suppress(GoldsetError), closing(Database(location)) as target:
        return _count_discarded_rows(target, source)
    return None


def _count_discarded_rows(target: Database, source: Database) -> dict[str, int] | None:
    """Count the rows of `target` that `source` lacks, by table. Return None if either is too damaged to read."""
    try:
        with target.read() as target_connection, source.read() as source_connection:
            read_schema_revision(target_connection)
            return {name: _count_missing_rows(target_connection, source_connection, name) for name in _COUNTED_TABLES}
    except UnavailableError as error:
        if not is_corruption_error(error):
            raise
        return None


def _count_missing_rows(target: Connection, source: Connection, table_name: str) -> int:
    """Count the rows of a table in `target` that `source` lacks, by merging the two in id order.

    The creation time distinguishes rows that share an id by coincidence.
    """
    missing_count = 0
    with closing(_stream_keys(target, table_name)) as target_keys, closing(_stream_keys(source, table_name)) as keys:
        source_key = next(keys, None)
        for target_key in target_keys:
            while source_key is not None and source_key < target_key:
                source_key = next(keys, None)
            missing_count += source_key != target_key
    return missing_count


def _stream_keys(connection: Connection, table_name: str) -> Generator[tuple[int, int]]:
    if inspect(connection).has_table(table_name):
        keys = table(table_name, column("id"), column("created_at"))
        yield from stream_rows(connection, select(keys).order_by(keys.c.id))


def _rename_damaged_file(path: Path) -> Path:
    """Move a damaged SQLite file and its side files to a timestamped name, and return the new path."""
    damaged_path = path.with_name(f"{path.name}.{get_current_time():%Y%m%d-%H%M%S}.damaged")
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            shutil.move(f"{path}{suffix}", f"{damaged_path}{suffix}")
    return damaged_path
