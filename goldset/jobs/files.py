"""Storage for uploads and job outputs.

Only the user who stored a file can read it, and only while they hold the permission that it was stored with.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from io import BytesIO
from pathlib import PureWindowsPath
from typing import IO

from sqlalchemy import Connection, delete, insert, select, update

from goldset.db.columns import get_current_time
from goldset.db.connection import Database
from goldset.db.tables.jobs import jobs, stored_chunks, stored_files
from goldset.domain import limits
from goldset.domain.permissions import Permission
from goldset.domain.text import UNSTORABLE_PATTERN
from goldset.errors import InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.services.access import Actor, load_project
lazy from goldset.tabular.sources import Upload

CHUNK_BYTES = 1 << 20
UPLOAD_RETENTION = timedelta(days=1)
OUTPUT_RETENTION = timedelta(days=7)
_MAX_NAME_LENGTH = 200
_DELETE_BATCH_SIZE = 8


@dataclass(frozen=True)
class StoredFile:
    """An upload or a job's output file."""

    id: str
    name: str
    size: int


def sanitize_file_name(name: str) -> str:
    """Return `name` as one printable line of limited length, without its directory part."""
    printable = "".join(filter(str.isprintable, " ".join(PureWindowsPath(name).name.split())))
    return printable[-_MAX_NAME_LENGTH:] or "file"


def store_upload(
    database: Database, actor: Actor, project: str, permission: Permission, name: str, content: bytes | IO[bytes]
) -> StoredFile:
    """Store an upload for one day."""
    with database.write() as connection:
        file_id = _create_file(connection, actor, project, permission, name, UPLOAD_RETENTION)
    return _write_content(database, file_id, content, limits.UPLOAD_BYTES)


def store_output(
    database: Database, actor: Actor, project: str, permission: Permission, name: str, content: bytes | IO[bytes]
) -> StoredFile:
    """Store a job's output file for one week, with no size limit."""
    with database.write() as connection:
        file_id = _create_file(connection, actor, project, permission, name, OUTPUT_RETENTION)
    return _write_content(database, file_id, content, None)


def get_file(connection: Connection, actor: Actor, project: str, id: str) -> StoredFile:
    """Return the name and size of a stored file."""
    loaded_project = load_project(connection, actor, project, Permission.ENTER)
    conditions = stored_files.c.id == UNSTORABLE_PATTERN.sub("?", id), stored_files.c.project_id == loaded_project.id
    row = connection.execute(select(stored_files).where(*conditions, stored_files.c.size.is_not(None))).first()
    if row is None or actor.user_id not in (None, row.user_id) or not loaded_project.has_permission(row.permission):
        raise _make_file_not_found_error()
    return StoredFile(row.id, row.name, row.size)


def read_file(database: Database, actor: Actor, project: str, id: str) -> Upload:
    """Return a stored file's name and bytes, in a form that the import and scoring methods accept."""
    with database.read() as connection:
        file = get_file(connection, actor, project, id)
    buffer = BytesIO()
    buffer.writelines(iter_chunks(database, file))
    return Upload(file.name, buffer.getvalue())


def stream_file(database: Database, actor: Actor, project: str, id: str) -> Iterator[bytes]:
    """Return an iterator over a stored file's bytes, in chunks."""
    with database.read() as connection:
        return iter_chunks(database, get_file(connection, actor, project, id))


def iter_chunks(database: Database, file: StoredFile) -> Iterator[bytes]:
    """Yield the chunks of `file`, each read in its own transaction."""
    offset = 0
    while offset < file.size:
        with database.read() as connection:
            chunk = connection.scalar(select(stored_chunks.c.data).filter_by(file_id=file.id, start=offset))
        if chunk is None:
            raise _make_file_not_found_error()
        offset += len(chunk)
        yield bytes(chunk)


def discard_file(connection: Connection, actor: Actor, project: str, id: str) -> None:
    """Delete a stored file."""
    _delete_file_record(connection, get_file(connection, actor, project, id).id)


def delete_expired_files(database: Database) -> None:
    """Delete expired files, except in projects with an unfinished job, which may still need them.

    Chunks are deleted in small batches, so that other writes do not wait long.
    """
    active_project_ids = select(jobs.c.project_id).where(jobs.c.finished_at.is_(None))
    is_expired = stored_files.c.expires_at < get_current_time()
    with database.write() as connection:
        connection.execute(delete(stored_files).where(is_expired, stored_files.c.project_id.not_in(active_project_ids)))
    orphans = select(*stored_chunks.primary_key).where(stored_chunks.c.file_id.not_in(select(stored_files.c.id)))
    while True:
        with database.write() as connection:
            rows = connection.execute(orphans.limit(_DELETE_BATCH_SIZE)).all()
            for row in rows:
                connection.execute(delete(stored_chunks).filter_by(file_id=row.file_id, start=row.start))
        if not rows:
            return


def _create_file(
    connection: Connection, actor: Actor, project: str, permission: Permission, name: str, retention: timedelta
) -> str:
    """Insert an empty file record that expires after `retention`, and return its id."""
    file_id = secrets.token_hex(16)
    row = {
        "id": file_id,
        "project_id": load_project(connection, actor, project, permission).id,
        "user_id": actor.user_id,
        "permission": permission,
        "name": sanitize_file_name(name),
        "expires_at": get_current_time() + retention,
    }
    connection.execute(insert(stored_files), row)
    return file_id


def _write_content(database: Database, file_id: str, content: bytes | IO[bytes], max_bytes: int | None) -> StoredFile:
    """Store `content`, then set the file's size, which makes it readable.

    Each chunk has its own transaction, so that annotators never wait for a whole file.
    """
    stream = BytesIO(content) if isinstance(content, bytes) else content
    size = 0
    while chunk := stream.read(CHUNK_BYTES):
        if max_bytes is not None and size + len(chunk) > max_bytes:
            with database.write() as connection:
                _delete_file_record(connection, file_id)
            raise InvalidInputError(msg("An upload can be at most {n} MB.", n=max_bytes // 10**6), field="file")
        with database.write() as connection:
            connection.execute(insert(stored_chunks), {"file_id": file_id, "start": size, "data": chunk})
        size += len(chunk)
    statement = update(stored_files).where(stored_files.c.id == file_id).values(size=size)
    with database.write() as connection:
        return StoredFile(file_id, connection.execute(statement.returning(stored_files.c.name)).scalar_one(), size)


def _delete_file_record(connection: Connection, file_id: str) -> None:
    """Make the file unreadable immediately. `delete_expired_files` frees its chunks later."""
    connection.execute(delete(stored_files).where(stored_files.c.id == file_id))


def _make_file_not_found_error() -> NotFoundError:
    return NotFoundError(msg("The file has expired or does not exist. Upload or create it again."), field="file")
