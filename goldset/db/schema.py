"""Schema upgrades. A schema is only ever created by the Alembic migrations."""

import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Connection, MetaData, inspect
lazy from alembic import command
lazy from alembic.config import Config

from goldset import paths
from goldset.db.columns import metadata
from goldset.db.connection import Database, lock_server
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg

# Alembic keeps the running migration in module globals.
_ALEMBIC_LOCK = threading.Lock()


def load_tables() -> MetaData:
    """Return the metadata with every table in it. Most commands need only a few tables, so this imports the rest."""
    import goldset.db.all_tables  # noqa: F401

    return metadata


def list_known_revisions() -> list[str]:
    """Return the schema revisions, oldest first.

    They are read from the migrations' file names, so that a normal start does not import Alembic.
    """
    return sorted(path.name.partition("_")[0] for path in (paths.MIGRATIONS / "versions").glob("[0-9]*.py"))


def read_schema_revision(connection: Connection) -> str | None:
    """Return the database's schema revision, or None if it has no tables.

    Raises:
        InvalidInputError: If its tables are not goldset's.
    """
    table_names = inspect(connection).get_table_names()
    if "goldset_version" in table_names:
        return connection.exec_driver_sql("SELECT version_num FROM goldset_version").scalar()
    if table_names:
        raise InvalidInputError(
            msg(
                "The database must be empty or goldset's; it has another program's tables, such as {name!r}.",
                name=table_names[0],
            )
        )
    return None


def upgrade_database(database: Database) -> None:
    """Apply pending migrations. When several processes start at once, one migrates and the others wait."""
    with database.read() as connection:
        if _is_latest_revision(read_schema_revision(connection)):
            return
    if database.path:
        _enable_write_ahead_log(database.path)
    with database.write(is_migration=True) as connection:
        lock_server(connection)
        revision = read_schema_revision(connection)
        if _is_latest_revision(revision):
            return
        if revision and database.path:
            _write_bak_file(database.path, revision)
        run_migrations(connection)


def run_migrations(connection: Connection, revision: str = "head") -> None:
    """Run the migrations up to `revision` in the connection's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(paths.MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC_LOCK:
        command.upgrade(config, revision)


def copy_sqlite(source: Path, target: Path) -> None:
    """Copy the SQLite database `source` to `target` with the online backup API."""
    target.touch(mode=0o600)
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def require_known_revision(revision: str | None) -> None:
    """Raise `ConflictError` if `revision` is from a newer version of goldset."""
    if revision is not None and revision not in list_known_revisions():
        raise ConflictError(msg("A newer goldset wrote this data. Upgrade goldset to open it."))


def _write_bak_file(path: Path, revision: str) -> None:
    """Copy the database to `NAME.REVISION.bak`, which appears complete or not at all."""
    bak_path = path.with_name(f"{path.name}.{revision}.bak")
    partial_path = bak_path.with_name(f"{bak_path.name}.partial")
    for stale_path in (partial_path, bak_path):
        for suffix in ("-journal", "-wal", "-shm", ""):
            Path(f"{stale_path}{suffix}").unlink(missing_ok=True)
    try:
        copy_sqlite(path, partial_path)
        partial_path.replace(bak_path)
    finally:
        partial_path.unlink(missing_ok=True)


def _is_latest_revision(revision: str | None) -> bool:
    require_known_revision(revision)
    return revision == list_known_revisions()[-1]


def _enable_write_ahead_log(path: Path) -> None:
    # Changing the journal mode needs an exclusive lock, and SQLite ignores the busy timeout for it.
    for _ in range(200):
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        time.sleep(0.05)
