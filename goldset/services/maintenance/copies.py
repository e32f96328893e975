"""Tracks and deletes the copies of the data that goldset makes by itself.

These are stages (temporary directories for atomic writes), `.bak` files, damaged files and safety copies.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from sqlalchemy import Connection, delete, insert, inspect, select

from goldset.datasets import staging
from goldset.db.connection import Database, lock_server
from goldset.db.tables.jobs import copy_locations
from goldset.errors import UnavailableError
from goldset.i18n import msg

# The suffix that a copy of a SQLite file, or a side file of that copy, adds to the original's name.
_COPY_SUFFIX = r"\.(\d{4}\.bak(\.partial)?|\d{8}-[\d-]+\.(damaged|before-restore))(-wal|-shm|-journal)?"


class LocationKind(StrEnum):
    STAGE_DIRECTORY = "stage_directory"
    SAFETY_COPY = "safety_copy"


@dataclass(frozen=True)
class CopyRemoval:
    deleted_paths: tuple[Path, ...]
    problems: tuple[str, ...]  # one for each copy that remains


def compute_stage_tag(database: Database) -> str:
    """Return the tag of the stages that hold a whole copy of `database`."""
    return f"{hashlib.sha256(os.fsencode(database.identity)).hexdigest()[:12]}-"


def read_locations(connection: Connection) -> dict[Path, LocationKind]:
    """Return the recorded locations. A database that is not migrated yet has none."""
    if not inspect(connection).has_table(copy_locations.name):
        return {}
    return {Path(os.fsdecode(row.path)): LocationKind(row.kind) for row in connection.execute(select(copy_locations))}


def record_location(database: Database, path: Path, kind: LocationKind = LocationKind.STAGE_DIRECTORY) -> None:
    """Record `path` before a copy is written there, unless erasure finds it without a record."""
    path = path.resolve()
    directory = path if kind is LocationKind.STAGE_DIRECTORY else path.parent
    if directory.match(staging.STAGE_PATTERN) or (database.path and directory == database.path.parent.resolve()):
        return
    # A database that can no longer be written to must still allow a backup or an export.
    with suppress(UnavailableError):
        with database.read() as connection:
            if path in read_locations(connection) or not inspect(connection).has_table(copy_locations.name):
                return
        with database.write() as connection:
            lock_server(connection)
            _insert_locations(connection, {path: kind})


def replace_locations(connection: Connection, locations: Mapping[Path, LocationKind]) -> None:
    """In a restored copy, add the target's `locations`, and drop the safety copies of the backup's own database."""
    connection.execute(delete(copy_locations).where(copy_locations.c.kind == LocationKind.SAFETY_COPY))
    _insert_locations(connection, locations)


def get_scratch_parent(database_path: Path | None) -> Path:
    """Return the directory of a SQLite file, or else the system's temporary directory."""
    return database_path.parent if database_path else Path(tempfile.gettempdir())


@contextmanager
def create_scratch_directory(parent: Path, tag: str = "") -> Iterator[Path]:
    """Create a stage in `parent`, and report a file system error as `UnavailableError`."""
    try:
        with staging.create_stage(parent, tag) as directory:
            yield directory
    except OSError as error:
        raise UnavailableError(msg("Cannot make {path}: {cause}.", path=str(parent), cause=error.strerror)) from error


@contextmanager
def create_recorded_scratch_directory(database: Database, tag: str = "") -> Iterator[Path]:
    """Create a temporary directory for data from `database`, where erasure finds it if this process is killed."""
    parent = get_scratch_parent(database.path)
    record_location(database, parent)
    with create_scratch_directory(parent, tag) as directory:
        yield directory


def list_retained_copies(database: Database) -> tuple[Path, ...]:
    """Return the `.bak` files, damaged files and safety copies of `database` that exist."""
    paths = set(_list_locations(database, LocationKind.SAFETY_COPY))
    if database.path:
        for file in {database.path.parent.resolve() / database.path.name, database.path.resolve()}:
            pattern = re.compile(re.escape(file.name) + _COPY_SUFFIX)
            paths.update(path for path in file.parent.glob("*") if pattern.fullmatch(path.name))
    return tuple(sorted(path for path in paths if path.is_file()))


def remove_abandoned_stages(database: Database) -> None:
    """Remove what killed processes left in the directories that `database` has used."""
    for directory in _list_stage_directories(database):
        staging.remove_abandoned_stages(directory)


def remove_copies(database: Database) -> CopyRemoval:
    """Delete every retained copy, and every stage that is not in use, whatever its age."""
    deleted_paths, problems = [], []
    tag, temporary_directory = compute_stage_tag(database), get_scratch_parent(None).resolve()
    for path in (*list_retained_copies(database), *_find_stages(database)):
        try:
            if not path.is_dir():
                path.unlink()
            elif staging.is_empty(path):
                continue
            elif staging.is_locked(path):
                if staging.has_tag(path, tag):
                    problems.append(msg("A running backup or restore is using {path}.", path=str(path)))
                continue
            else:
                staging.remove_stage(path)
            deleted_paths.append(path)
        except FileNotFoundError:
            continue
        except OSError as error:
            # The system's temporary directory also holds the stages of other users' databases.
            if not (path.is_dir() and temporary_directory in path.parents[:2]) or staging.has_tag(path, tag):
                problems.append(msg("Cannot delete {path}: {cause}.", path=str(path), cause=error.strerror or ""))
    return CopyRemoval(tuple(deleted_paths), tuple(problems))


def _find_stages(database: Database) -> list[Path]:
    """Return every stage directory that may hold data of `database`.

    Subdirectories and the working directory are searched too, for stages from before their locations were recorded.
    """
    directories = {*_list_stage_directories(database), Path.cwd()}
    patterns = staging.STAGE_PATTERN, f"*/{staging.STAGE_PATTERN}"
    paths = (path for directory in directories for pattern in patterns for path in directory.glob(pattern))
    return sorted({path for path in paths if path.is_dir(follow_symlinks=False)})


def _list_stage_directories(database: Database) -> set[Path]:
    directories = [get_scratch_parent(None), *_list_locations(database, LocationKind.STAGE_DIRECTORY)]
    if database.path:
        directories += [database.path.parent, database.path.resolve().parent]
    return {directory.resolve() for directory in directories}


def _list_locations(database: Database, kind: LocationKind) -> Iterable[Path]:
    with database.read() as connection:
        return [path for path, path_kind in read_locations(connection).items() if path_kind is kind]


def _insert_locations(connection: Connection, locations: Mapping[Path, LocationKind]) -> None:
    for path in locations.keys() - read_locations(connection).keys():
        connection.execute(insert(copy_locations).values(path=os.fsencode(path), kind=locations[path]))
