"""Erasure reaches every copy of the data that goldset makes by itself."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import goldset
from goldset.errors import ForbiddenError, NotFoundError, UnavailableError
from tests.support.seed_data import ITEM_MARKER, PERSON_NAME
from tests.support.serving import wait_until

KILL_SCRIPT = """
import os, sys, goldset
def kill(*arguments):
    os.kill(os.getpid(), 9)
def kill_at(stage_name):
    return lambda stage, done, total: stage == stage_name and kill()
db, path = sys.argv[1:]
"""
KILLED_CALLS = {
    "backup": "goldset.open(db).upkeep.backup(path + '.new', progress=kill_at('Packing the backup'))",
    "download": "goldset.open(db).upkeep.backup_to(open(os.devnull, 'wb'), progress=kill_at('Packing the backup'))",
    "restore": "goldset.restore(path, db, force=True, progress=kill_at('Checking the database'))",
    "safety_copy": "goldset.restore(path, db, force=True, progress=kill_at('Packing the backup'))",
    "dry_run": "goldset.restore(path, db, dry_run=True, progress=kill_at('Checking the database'))",
    "export": "os.fsync = kill; goldset.open(db).releases.export('ads', 'v1', path + '.jsonl', with_holdout=True)",
    "export_job": (
        "os.fsync = kill; w = goldset.open(db); from goldset.domain.permissions import Permission;"
        "w.jobs.begin('ads', Permission.REVIEW, 'releases.download', 'Export', {'version': 'v1', 'format': 'jsonl'});"
        "w.jobs.run_pending()"
    ),
}


@pytest.fixture(autouse=True)
def _isolate_temporary_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "system" / "var" / "tmp").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))


@pytest.fixture
def backup_path(backup, tmp_path):
    """Return a backup in a directory that erasure has no reason to search."""
    (directory := tmp_path / "mnt" / "nas" / "nightly").mkdir(parents=True)
    return Path(shutil.copy(backup, directory / "monday.backup"))


def run_until_killed(call_name, db, path):
    assert subprocess.run([sys.executable, "-c", KILL_SCRIPT + KILLED_CALLS[call_name], db, path]).returncode == -9


def list_stages(directory):
    return list(directory.rglob(".goldset-*.partial"))


def create_unlocked_stage(directory):
    """Create what a killed backup left before stages had a lock file."""
    (stage := directory / ".goldset-ab12cd34.partial").mkdir(parents=True)
    (stage / "goldset.db").write_text(ITEM_MARKER)
    return stage


@pytest.mark.parametrize("call_name", KILLED_CALLS)
def test_erasure_deletes_stage_of_killed_process(seeded_workspace, db, backup_path, tmp_path, call_name):
    seeded_workspace.close()
    run_until_killed(call_name, db, backup_path)
    assert [path for path in tmp_path.rglob("*") if ".partial" in str(path) or "tmp" in path.parts[-3:-1]]

    seeded_workspace.upkeep.erase_item("ads", "doomed")

    assert list_stages(tmp_path) == list(Path(tempfile.gettempdir()).iterdir()) == []
    assert list(backup_path.parent.iterdir()) == [backup_path]


@pytest.mark.sqlite
def test_backup_removes_stage_of_killed_backup(seeded_workspace, db, backup_path):
    run_until_killed("backup", db, backup_path)
    seeded_workspace.upkeep.backup(backup_path.parent)
    assert list_stages(backup_path.parent) == []


@pytest.mark.sqlite
def test_server_removes_stage_of_killed_backup(seeded_workspace, db, backup_path, start_server):
    run_until_killed("backup", db, backup_path)
    assert start_server(db).url
    wait_until(lambda: not any(backup_path.parent.glob(".goldset-*")), 30)


@pytest.mark.sqlite
def test_erasure_deletes_unlocked_stages(seeded_workspace, tmp_path, backup_path):
    directories = [tmp_path, tmp_path / "backups", Path(tempfile.gettempdir(), "tmpab12"), backup_path.parent]
    stages = list(map(create_unlocked_stage, directories))
    seeded_workspace.upkeep.backup(backup_path.parent)

    erasure = seeded_workspace.upkeep.erase_person(PERSON_NAME)

    assert list_stages(tmp_path) == []
    assert set(erasure.deleted_paths) == set(stages)


@pytest.mark.sqlite
def test_erase_traces_searches_named_directory(seeded_workspace, db, backup_path, cli):
    stage = create_unlocked_stage(backup_path.parent)
    with pytest.raises(ForbiddenError):
        seeded_workspace.acting_as("owner").upkeep.erase_traces([stage.parent])
    with pytest.raises(NotFoundError) as error:
        seeded_workspace.upkeep.erase_traces([stage.parent, backup_path])
    assert (error.value.field, stage.exists()) == ("directories", True)

    assert cli("--db", db, "erase", "traces", stage.parent, "--json")["deleted_paths"] == [str(stage)]
    assert not stage.exists()


@pytest.mark.sqlite
def test_erasure_previews_and_deletes_only_own_copies(seeded_workspace, db):
    suffixes = ".0001.bak", ".0001.bak-wal", ".0002.bak.partial", ".20270105-093000.damaged"
    own_paths = sorted(Path(db + suffix) for suffix in suffixes)
    other_paths = [Path(f"{db}.bak"), Path(f"{db}.monday.bak"), Path(db).with_name("other.db.0001.bak")]
    for path in own_paths + other_paths:
        path.write_text(ITEM_MARKER)
    preview = seeded_workspace.upkeep.preview_item_erasure("ads", "doomed")

    erasure = seeded_workspace.upkeep.erase_item("ads", "doomed")

    assert [path for path in own_paths + other_paths if path.exists()] == other_paths
    assert list(preview.deleted_paths) == list(erasure.deleted_paths) == own_paths


def test_erasure_deletes_safety_copies_of_successive_restores(seeded_workspace, backup_path):
    default_path = seeded_workspace.upkeep.restore(backup_path, force=True).safety_copy
    named_path = seeded_workspace.upkeep.restore(
        backup_path, force=True, safety_directory=backup_path.parent / "a"
    ).safety_copy
    last_path = seeded_workspace.upkeep.restore(backup_path, force=True).safety_copy

    erasure = seeded_workspace.upkeep.erase_item("ads", "doomed")

    assert set(erasure.deleted_paths) == {default_path, named_path, last_path}
    assert not any(map(os.path.exists, erasure.deleted_paths))


@pytest.mark.sqlite
def test_erasure_in_restored_database_keeps_safety_copy_of_original(seeded_workspace, backup_path, tmp_path):
    safety_path = seeded_workspace.upkeep.restore(
        backup_path, force=True, safety_directory=backup_path.parent
    ).safety_copy
    goldset.restore(seeded_workspace.upkeep.backup(tmp_path).path, tmp_path / "restored.db")
    with goldset.open(tmp_path / "restored.db") as restored:
        restored.upkeep.erase_item("ads", "doomed")
    assert safety_path.exists()


def test_erasure_reports_running_backup_and_leaves_it_intact(seeded_workspace, backup_path):
    errors = []

    def erase_once(stage, done, total):
        if stage == "Packing the backup" and not errors:
            with pytest.raises(UnavailableError) as error:
                seeded_workspace.upkeep.erase_item("ads", "doomed")
            errors.append(error.value)

    path = seeded_workspace.upkeep.backup(backup_path.parent, progress=erase_once).path

    assert [len(error.problems) for error in errors] == [1]
    assert goldset.restore(path, dry_run=True).check.ok
    assert seeded_workspace.upkeep.erase_traces() == ()
