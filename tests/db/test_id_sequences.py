"""The id of a deleted row is never assigned again."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import goldset
from goldset.errors import NotFoundError

VERSION_1_DATABASE = Path(__file__).parents[1] / "stored/0001/database.gz"


@pytest.fixture
def release(workspace):
    workspace.projects.create("ads")
    workspace.imports.add(
        "ads", [{"id": "a", "text": "A cure", "gold": "NG"}, {"id": "b", "text": "Tea", "gold": "OK"}]
    )
    workspace.releases.create("ads", "1")


def add_run(workspace, label):
    return workspace.runs.add("ads", "1", [{"id": item_id, "prediction": label} for item_id in "ab"]).id


def test_removed_run_id_is_not_reused(workspace, release):
    removed_id = add_run(workspace, "NG")
    workspace.runs.remove("ads", removed_id)

    assert add_run(workspace, "OK") > removed_id
    with pytest.raises(NotFoundError):
        workspace.runs.score("ads", "1", f"run:{removed_id}")


def test_discarded_scan_id_is_not_reused(workspace, release, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("Unrelated text.")
    discarded_id = goldset.contamination("ads@1", corpus, db=workspace).scan
    workspace.scans.discard("ads", discarded_id)

    assert goldset.contamination("ads@1", corpus, db=workspace).scan > discarded_id


@pytest.mark.parametrize("target_backend", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def test_backup_keeps_removed_run_id_reserved(cli, db, workspace, release, make_db, target_backend):
    removed_id = add_run(workspace, "NG")
    workspace.runs.remove("ads", removed_id)
    target = make_db(target_backend, empty=True)

    cli("--db", db, "backup", "ads.backup")
    cli("--db", target, "restore", "ads.backup")

    with goldset.open(target) as restored:
        assert add_run(restored, "OK") > removed_id


def test_forced_restore_keeps_newer_run_id_reserved(cli, db, workspace, release):
    cli("--db", db, "backup", "ads.backup")
    newer_id = add_run(workspace, "NG")
    workspace.close()

    cli("--db", db, "restore", "ads.backup", "--force")

    with goldset.open(db) as restored:
        assert add_run(restored, "OK") > newer_id


def test_migration_keeps_references_and_reserves_removed_run_ids(tmp_path):
    path = tmp_path / "goldset.db"
    path.write_bytes(gzip.decompress(VERSION_1_DATABASE.read_bytes()))
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        (removed_id,) = connection.execute("SELECT max(id) FROM runs").fetchone()
        connection.executescript("DELETE FROM run_blocks; DELETE FROM runs")

    goldset.open(path).close()

    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
        assert connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'runs'").fetchone()[0] >= removed_id
        query = "SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'"
        table_names = {name for (name,) in connection.execute(query)}
    assert table_names >= {"credentials", "events", "jobs", "members", "model_tasks", "runs", "scans", "silver_batches"}
