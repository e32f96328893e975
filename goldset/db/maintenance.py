"""Whole-database operations: integrity checks, vacuum, id sequences, copying and exclusive access.

Nothing here refers to a table by name, so every operation covers all tables.
"""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from sqlalchemy import Column, Connection, event, exists, func, inspect, select, text

from goldset.db.bulk import insert_rows, stream_rows
from goldset.db.columns import Json
from goldset.db.connection import APPLICATION_NAME, Database, close_idle_connections, is_sqlite, lock_server
from goldset.db.schema import load_tables, read_schema_revision, require_known_revision, run_migrations
from goldset.domain.reporting import Progress
from goldset.errors import ConflictError, UnavailableError
from goldset.i18n import msg
from goldset.serialization import JsonDecodeError, decode_json

# XX001 and XX002 are PostgreSQL's codes for corrupt data and a corrupt index.
_CORRUPTION_CODES = "SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002"


def is_corruption_error(error: UnavailableError) -> bool:
    """Return True if `error` was caused by corrupt data, and not by a lock, the disk or the network."""
    cause = getattr(error.__cause__, "orig", error.__cause__)
    error_code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
    return error_code.startswith(_CORRUPTION_CODES) or "Could not decode to UTF-8" in str(cause)


def iter_storage_errors(connection: Connection) -> Iterator[str]:
    """Yield a message for each corrupt page or index, and for each missing table, column or index."""
    if is_sqlite(connection):
        for finding in connection.exec_driver_sql("PRAGMA integrity_check(20)").scalars().all():
            if finding != "ok":
                yield msg("The database is damaged: {cause}.", cause=" ".join(finding.split())[:200])
    inspector = inspect(connection)
    columns, indexes = inspector.get_multi_columns(), inspector.get_multi_indexes()
    for table in load_tables().sorted_tables:
        if (table_key := (None, table.name)) not in columns:
            missing_names = {table.name}
        else:
            missing_names = {
                f"{table.name}.{name}"
                for name in set(table.c.keys()) - {column["name"] for column in columns[table_key]}
            }
            missing_names |= {str(index.name) for index in table.indexes} - {
                index["name"] for index in indexes[table_key]
            }
        yield from (msg("The database lacks {name}.", name=name) for name in sorted(missing_names))


def iter_row_errors(connection: Connection) -> Iterator[str]:
    """Yield a message for each column that has dangling foreign keys or invalid JSON."""
    for table in load_tables().sorted_tables:
        for foreign_key in sorted(table.foreign_keys, key=lambda foreign_key: foreign_key.parent.name):
            target = foreign_key.column.table.alias().c[foreign_key.column.name]
            orphans = select(func.count()).where(
                foreign_key.parent.is_not(None), ~exists().where(target == foreign_key.parent)
            )
            if count := connection.scalar(orphans):
                yield msg(
                    "{name} refers to rows that do not exist. Rows: {n:,}.", name=str(foreign_key.parent), n=count
                )
        for column in table.c:
            if isinstance(column.type, Json) and (count := _count_invalid_json(connection, column)):
                yield msg("{name} cannot be read. Rows: {n:,}.", name=str(column), n=count)


def _count_invalid_json(connection: Connection, column: Column[object]) -> int:
    count = 0
    for (document,) in stream_rows(connection, select(column).where(column.is_not(None))):
        try:
            decode_json(document)
        except JsonDecodeError:
            count += 1
    return count


_CHECKPOINT_TIMEOUT_SECONDS = 120


def vacuum_database(database: Database) -> None:
    """Rewrite the database, so that no deleted or replaced value remains in its free space or WAL.

    It blocks writers until it finishes. On PostgreSQL it also blocks readers of the table being rewritten.
    """
    with database.connect_autocommit() as connection:
        if not database.path:
            for table in load_tables().sorted_tables:
                connection.exec_driver_sql(f'VACUUM (FULL, ANALYZE) "{table.name}"')
            return
        connection.exec_driver_sql("VACUUM")
        deadline = time.monotonic() + _CHECKPOINT_TIMEOUT_SECONDS
        while (result := connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()).busy:
            # SQLite has waited for readers already. It does not wait for a concurrent checkpoint, and gives -1.
            if result.log != -1 or time.monotonic() > deadline:
                raise UnavailableError(msg("Another program is still reading the database."))
            time.sleep(0.05)


_POSTGRESQL_SEQUENCES = text(
    "SELECT table_name, pg_get_serial_sequence(quote_ident(table_name), 'id') FROM information_schema.columns "
    "WHERE table_schema = current_schema() AND column_name = 'id' AND column_default LIKE 'nextval%'"
)
_SQLITE_AUTOINCREMENT_TABLES = text(
    "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '% AUTOINCREMENT%'"
)


def read_last_ids(connection: Connection) -> dict[str, int]:
    """Return the highest id ever assigned, by table name. The database may have any schema revision, or none."""
    if not is_sqlite(connection):
        return {
            table_name: connection.scalar(text(f"SELECT last_value - (NOT is_called)::int FROM {sequence}"))
            for table_name, sequence in connection.execute(_POSTGRESQL_SEQUENCES).all()
        }
    query = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'id' AND c.type = 'INTEGER'"
    last_ids = {
        table_name: connection.scalar(text(f'SELECT coalesce(max(id), 0) FROM "{table_name}"'))
        for table_name in connection.scalars(text(query)).all()
    }
    if connection.scalar(_SQLITE_AUTOINCREMENT_TABLES):
        for table_name, last_id in connection.execute(text("SELECT name, seq FROM sqlite_sequence")):
            last_ids[table_name] = max(last_id, last_ids.get(table_name, 0))
    return last_ids


def advance_sequences(connection: Connection, last_ids: Mapping[str, int]) -> None:
    """Make each table's next id exceed its value in `last_ids`, so that no id is reused. No sequence moves back."""
    current_ids = read_last_ids(connection)
    higher_ids = {name: last_id for name, last_id in last_ids.items() if last_id > current_ids.get(name, last_id)}
    if is_sqlite(connection):
        for table_name in higher_ids.keys() & connection.scalars(_SQLITE_AUTOINCREMENT_TABLES).all():
            connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table_name,))
            connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table_name, last_ids[table_name]))
        return
    for table_name, sequence in connection.execute(_POSTGRESQL_SEQUENCES).all():
        if table_name in higher_ids:
            # Unlike `setval`, this is undone if the transaction fails.
            connection.exec_driver_sql(f"ALTER SEQUENCE {sequence} RESTART WITH {int(last_ids[table_name]) + 1}")


def copy_snapshot(source: Database, target: Database, progress: Progress) -> None:
    """Copy a consistent snapshot of `source` into the empty SQLite database `target`, without blocking writers."""
    if source.path:
        progress(msg("Copying the database"), 0, None)
        with source.connect_autocommit() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(target.path),))
        return
    with source.read() as source_connection, target.write() as target_connection:
        require_known_revision(read_schema_revision(source_connection))
        run_migrations(target_connection)
        _copy_rows(source_connection, target_connection, progress)
        advance_sequences(target_connection, read_last_ids(source_connection))


def overwrite_sqlite(source: Database, target: Database, progress: Progress) -> None:
    """Replace every page of `target` with `source`, atomically. The ids that `target` has used stay reserved."""
    progress(msg("Copying the database"), 0, None)
    with suppress(UnavailableError), target.read() as target_connection, source.write() as source_connection:
        advance_sequences(source_connection, read_last_ids(target_connection))  # a damaged target has none to read
    with source.connect_autocommit() as reader, target.connect_autocommit() as writer:
        writer.exec_driver_sql("PRAGMA journal_mode=WAL").close()
        reader.connection.driver_connection.backup(writer.connection.driver_connection)  # type: ignore[union-attr]
    target.schedule_checkpoint()


def overwrite_postgresql(source: Database, connection: Connection, progress: Progress) -> None:
    """Migrate the schema and replace every row with those of `source`, in the connection's transaction."""
    lock_server(connection)
    require_known_revision(read_schema_revision(connection))
    run_migrations(connection)
    tables = load_tables().sorted_tables
    connection.exec_driver_sql("TRUNCATE " + ", ".join(f'"{table.name}"' for table in tables))
    with source.read() as source_connection:
        _copy_rows(source_connection, connection, progress)
        advance_sequences(connection, read_last_ids(source_connection))
    for table in tables:
        connection.exec_driver_sql(f'ANALYZE "{table.name}"')


def _copy_rows(source: Connection, target: Connection, progress: Progress) -> None:
    """Copy all rows of all tables from `source` to `target`.

    A row may reference a later row of its table, so SQLite's foreign key checks are deferred. PostgreSQL already checks
    at the end of each `COPY`.
    """
    if is_sqlite(target):
        target.exec_driver_sql("PRAGMA defer_foreign_keys=ON")
    tables = load_tables().sorted_tables
    for copied_count, table in enumerate(tables):
        progress(msg("Copying the database"), copied_count, len(tables))
        with closing(stream_rows(source, select(table).order_by(*table.primary_key))) as rows:
            insert_rows(target, table, table.c.keys(), rows)


# Long enough for a short command to end, or for a closed connection's backend to exit.
_EXCLUSIVE_TIMEOUT_SECONDS = 3
# A connection of the same role with no name may be from a version of goldset that did not name them.
_OTHER_CONNECTION_COUNT = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND"
    " (application_name = :name OR (application_name = '' AND usename = session_user AND client_port IS NOT NULL))"
)


@contextmanager
def open_exclusively(location: str) -> Iterator[Database]:
    """Open the database. A SQLite file stays locked until the block ends, and allows one transaction at a time.

    Raises:
        Conflict: If a server or another process has it open.
    """
    with closing(Database(location)) as database:
        close_idle_connections(database)
        if not (_lock_sqlite(database) if database.path else _wait_for_postgresql(database)):
            raise ConflictError(
                msg("A server or another process has the database open. Stop it, then restore."), field="db"
            )
        yield database


def block_postgresql_writers(connection: Connection) -> None:
    """Lock every table against writes until the transaction ends. Reads continue."""
    lock_server(connection)
    connection.exec_driver_sql("SET LOCAL lock_timeout = '60s'")
    table_list = ", ".join(f'"{table.name}"' for table in load_tables().sorted_tables)
    connection.exec_driver_sql(f"LOCK TABLE {table_list} IN EXCLUSIVE MODE")


def _lock_sqlite(database: Database) -> bool:
    """Take an exclusive lock on the file, and return False if another connection has it open.

    In WAL mode every open connection holds a shared lock on the file, even when idle.
    """

    def acquire_lock(connection: sqlite3.Connection, _: object) -> None:
        try:
            connection.executescript(
                f"PRAGMA busy_timeout={_EXCLUSIVE_TIMEOUT_SECONDS * 1000}; PRAGMA main.locking_mode=EXCLUSIVE;"
                "BEGIN EXCLUSIVE; COMMIT"
            )
        except sqlite3.Error:
            connection.close()
            raise

    event.listen(database.engine, "connect", acquire_lock, insert=True)
    try:
        with database.connect_autocommit():  # the pool keeps this connection, and with it the lock
            return True
    except UnavailableError as error:
        if getattr(getattr(error.__cause__, "orig", None), "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return False
        raise


def _wait_for_postgresql(database: Database) -> bool:
    """Wait for goldset's other connections to close, and return False on timeout."""
    deadline = time.monotonic() + _EXCLUSIVE_TIMEOUT_SECONDS
    with database.connect_autocommit() as connection:
        while connection.scalar(_OTHER_CONNECTION_COUNT, {"name": APPLICATION_NAME}):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
    return True
