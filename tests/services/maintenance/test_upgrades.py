"""The upgrade of a database at revision 0001: killed, concurrent, and through migrations that recreate tables."""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import MetaData

import goldset
from goldset import paths
from goldset.db.bulk import insert_rows
from goldset.db.connection import Database
from goldset.db.schema import list_known_revisions, read_schema_revision, run_migrations
from tests.stored.recording import summarize_workspace

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "stored" / "0001"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text(encoding="utf-8"))
RECREATE_TABLES = """
    for old_name, new_name in [("name", "title"), ("title", "name")]:
        with op.batch_alter_table("users", recreate="always" if is_sqlite else "auto") as batch:
            batch.alter_column(old_name, new_column_name=new_name)
    with op.batch_alter_table("items", recreate="always" if is_sqlite else "auto"):
        pass
"""


@pytest.fixture
def old_db(backend, make_db, tmp_path):
    """Return the stored database, at revision 0001."""
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / "database.gz").read_bytes()))
    if backend == "sqlite":
        return str(path)
    url, metadata = make_db(backend, empty=True), MetaData()
    with closing(sqlite3.connect(path)) as source, closing(Database(url)) as target, target.write() as connection:
        run_migrations(connection, "0001")
        metadata.reflect(connection, only=lambda name, _: name != "goldset_version")
        for table in metadata.sorted_tables:
            column_list = ", ".join(f'"{name}"' for name in table.c.keys())  # noqa: SIM118
            rows = source.execute(f"SELECT {column_list} FROM {table.name}").fetchall()
            insert_rows(connection, table, table.c.keys(), rows)
            if (key := table.autoincrement_column) is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', '{key.name}')"
                connection.exec_driver_sql(f"SELECT setval({sequence}, max({key.name})) FROM {table.name}")
    return url


def write_migration(tmp_path, body):
    """Return a copy of the migrations directory with one more migration, whose `upgrade` runs `body`."""
    directory = shutil.copytree(paths.MIGRATIONS, tmp_path / "migrations")
    (directory / "versions" / "9000_later.py").write_text(
        f"import os\nfrom alembic import op\nrevision = '9000'\ndown_revision = {list_known_revisions()[-1]!r}\n"
        f"def upgrade():\n    is_sqlite = op.get_bind().dialect.name == 'sqlite'\n{body}"
    )
    return directory


def start_upgrade(db, migrations_directory):
    script = (
        "import sys, pathlib, goldset, goldset.paths; goldset.paths.MIGRATIONS = pathlib.Path(sys.argv[2]);"
        "goldset.open(sys.argv[1]).close()"
    )
    return subprocess.Popen([sys.executable, "-c", script, db, migrations_directory])


def read_revision(db):
    with closing(Database(db)) as database, database.read() as connection:
        return read_schema_revision(connection)


def assert_data_intact(db):
    with goldset.open(db) as workspace:
        assert summarize_workspace(workspace) == EXPECTED
        assert workspace.upkeep.check().problems == ()


def test_upgrade_killed_mid_migration_rolls_back(old_db, tmp_path):
    body = RECREATE_TABLES + "    op.execute('DELETE FROM citations')\n    os.kill(os.getpid(), 9)"

    assert start_upgrade(old_db, write_migration(tmp_path, body)).wait() == -9

    assert read_revision(old_db) == "0001"
    assert_data_intact(old_db)


def test_upgrade_runs_once_for_concurrent_processes(old_db, backend, tmp_path, monkeypatch):
    log_path = tmp_path / "upgrades.log"
    directory = write_migration(tmp_path, f"{RECREATE_TABLES}    open({str(log_path)!r}, 'ab', 0).write(b'x')")

    processes = [start_upgrade(old_db, directory) for _ in range(4)]

    assert [process.wait() for process in processes] == [0] * 4
    assert log_path.read_text() == "x"
    monkeypatch.setattr(paths, "MIGRATIONS", directory)
    assert_data_intact(old_db)
    if backend == "sqlite":
        assert [read_revision(str(path)) for path in tmp_path.glob("*.bak")] == ["0001"]


def test_restore_migrates_backup_through_recreated_tables(old_db, tmp_path, monkeypatch):
    backup_path = shutil.copy(FIXTURE_DIRECTORY / "goldset.backup", tmp_path)
    monkeypatch.setattr(paths, "MIGRATIONS", write_migration(tmp_path, RECREATE_TABLES))

    goldset.restore(backup_path, old_db, force=True)

    assert read_revision(old_db) == "9000"
    assert_data_intact(old_db)


@pytest.mark.sqlite
def test_upgrade_leaves_foreign_keys_enforced(old_db):
    with goldset.open(old_db) as workspace, workspace.database.write() as connection:
        assert connection.exec_driver_sql("PRAGMA foreign_keys").scalar() == 1


@pytest.mark.sqlite
def test_upgrade_replaces_truncated_bak_file(old_db):
    bak_path = Path(f"{old_db}.0001.bak")
    bak_path.write_bytes(Path(old_db).read_bytes()[:9000])

    assert_data_intact(old_db)

    with closing(sqlite3.connect(bak_path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
