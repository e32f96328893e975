"""A forced restore needs exclusive access, counts the work that it discards, and can be undone."""

import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

import goldset
from goldset.errors import ConflictError, UnavailableError
from goldset.jobs.dispatcher import Dispatcher
from tests.support.annotation import add_items, annotate_all, annotate_next

NEWER_WORK = {"projects": 1, "items": 0, "annotations": 5, "decisions": 0, "releases": 0, "runs": 0}


@pytest.fixture
def backup_path(team, workspace, tmp_path):
    """Return a backup with one annotation, of a database that has gained `NEWER_WORK` since."""
    add_items(workspace, 5)
    annotate_next(team.first)
    path = workspace.upkeep.backup(tmp_path / "backups" / "monday.backup").path
    annotate_all(team.second)
    workspace.projects.create("later")
    workspace.close()
    return path


def count_annotations(db):
    return goldset.check(db).annotations


def test_forced_restore_fails_until_server_stops(backup_path, db, start_server):
    server = start_server(db)
    assert server.url
    with pytest.raises(ConflictError) as error:
        goldset.restore(backup_path, db, force=True)
    assert (error.value.field, count_annotations(db)) == ("db", 6)

    server.kill()

    goldset.restore(backup_path, db, force=True)
    assert count_annotations(db) == 1


def test_forced_restore_fails_under_server_in_same_process(backup_path, workspace, db):
    with Dispatcher(workspace.database):
        workspace.projects.list()
        with pytest.raises(ConflictError) as error:
            workspace.upkeep.restore(backup_path, force=True)
    assert (error.value.field, count_annotations(db)) == ("db", 6)


def test_restore_counts_newer_work_before_and_after(backup_path, db, cli):
    assert len(cli("--db", db, "restore", backup_path, "--json", status=2)["error"]["problems"]) == 2
    assert cli("--db", db, "restore", backup_path, "--dry-run", "--json")["discarded"] == NEWER_WORK
    assert count_annotations(db) == 6
    assert cli("--db", db, "restore", backup_path, "--force", "--json")["discarded"] == NEWER_WORK


@pytest.mark.sqlite
def test_restore_counts_rows_whose_ids_an_unrelated_backup_shares(backup_path, backup, db):
    assert goldset.restore(backup, db, dry_run=True).discarded == NEWER_WORK | {
        "projects": 2,
        "items": 5,
        "annotations": 6,
    }


def test_safety_copy_undoes_forced_restore(backup_path, db):
    safety_path = goldset.restore(backup_path, db, force=True).safety_copy
    assert (count_annotations(db), stat.S_IMODE(safety_path.stat().st_mode)) == (1, 0o600)

    assert not any(goldset.restore(safety_path, db, force=True).discarded.values())
    assert count_annotations(db) == 6


def test_forced_restore_changes_nothing_if_safety_copy_fails(backup_path, db):
    with pytest.raises(UnavailableError):
        goldset.restore(backup_path, db, force=True, safety_directory=backup_path / "below-a-file")
    assert count_annotations(db) == 6


def test_forced_restore_blocks_writers_after_safety_copy(backup_path, backend, db):
    script = {
        "sqlite": "import sqlite3; c = sqlite3.connect(sys.argv[1], timeout=0)",
        "postgres": "import psycopg; c = psycopg.connect(sys.argv[1], options='-c lock_timeout=50')",
    }[backend]
    outputs = []

    def try_write(stage, done, total):
        if stage == "Packing the backup" and not outputs:
            command = [sys.executable, "-c", f"import sys; {script}; c.execute('DELETE FROM events')", db]
            outputs.append(subprocess.run(command, capture_output=True, text=True).stderr)

    goldset.restore(backup_path, db, force=True, progress=try_write)
    assert ["is locked" in output or "LockNotAvailable" in output for output in outputs] == [True]


@pytest.mark.sqlite
def test_forced_restore_saves_database_of_newer_version(backup_path, db):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE goldset_version SET version_num = '9999'")
    result = goldset.restore(backup_path, db, force=True)
    assert (result.discarded, result.safety_copy.exists(), count_annotations(db)) == (NEWER_WORK, True, 1)
