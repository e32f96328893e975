"""Backups, and restoring them into SQLite and PostgreSQL."""

import json
import shutil
import sqlite3
import stat
import threading
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

import goldset
from goldset import paths
from goldset.db.schema import list_known_revisions, read_schema_revision
from goldset.errors import CancelledError, ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from tests.support.annotation import add_items, annotate_all, annotate_next
from tests.support.seed_data import read_all_rows, seed_all_tables


def get_release_hashes(workspace):
    return {release.version: release.hash for release in workspace.releases.list("ads")}


def read_data_rows(workspace):
    return read_all_rows(workspace) | {"copy_locations": set()}


def drop_backup_records(rows):
    return rows | {
        "copy_locations": set(),
        "events": {row for row in rows["events"] if not {"backup.created", "backup.restored"} & set(row)},
    }


def rewrite_backup(backup, path, transform):
    with zipfile.ZipFile(backup) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, transform(name, old.read(name)))
    return path


def test_seed_data_has_row_in_every_table(seeded_workspace):
    assert [name for name, rows in read_all_rows(seeded_workspace).items() if not rows] == []


def test_backup_round_trip_preserves_rows_and_hashes(seeded_db_path, backup, db, tmp_path):
    assert goldset.restore(backup, db).check.ok
    with goldset.open(db) as moved:
        goldset.restore(moved.upkeep.backup(tmp_path / "moved.backup").path, tmp_path / "back.db")
        with goldset.open(seeded_db_path) as first, goldset.open(tmp_path / "back.db") as back:
            assert (
                drop_backup_records(read_all_rows(back))
                == drop_backup_records(read_all_rows(moved))
                == drop_backup_records(read_all_rows(first))
            )
            assert get_release_hashes(back) == get_release_hashes(moved) == get_release_hashes(first)
            assert back.upkeep.check() == moved.upkeep.check() == first.upkeep.check()


@pytest.mark.postgres
def test_postgresql_backup_restores_into_empty_postgresql(make_db, tmp_path):
    with goldset.open(make_db("postgres")) as first:
        goldset.restore(
            seed_all_tables(first).upkeep.backup(tmp_path).path, empty_db := make_db("postgres", empty=True)
        )
        with goldset.open(empty_db) as second:
            assert drop_backup_records(read_all_rows(second)) == drop_backup_records(read_all_rows(first))


def test_restored_database_allocates_new_ids(seeded_workspace):
    seeded_workspace.projects.create("more")
    seeded_workspace.people.add("ads", "third", "annotator")
    add_items(seeded_workspace, 2)
    assert len(annotate_all(seeded_workspace.acting_as("third"))) >= 2
    seeded_workspace.releases.create("ads", "v3", skip_unsettled=True)
    assert seeded_workspace.upkeep.check().ok


def test_restored_sqlite_file_is_private_and_uses_wal(backup, tmp_path):
    goldset.restore(backup, db := tmp_path / "new.db")
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (backup, db)] == [0o600, 0o600]
    assert list(tmp_path.iterdir()) == [db]


def test_backup_during_annotation_is_consistent(team, workspace, tmp_path):
    add_items(workspace, 60)
    threads = [threading.Thread(target=annotate_all, args=[annotator]) for annotator in (team.first, team.second)]

    def annotate_between_tables(*_):
        annotate_next(team.third)

    for thread in threads:
        thread.start()
    backup_paths = [
        workspace.upkeep.backup(tmp_path / f"{n}.backup", progress=annotate_between_tables).path for n in range(2)
    ]
    for thread in threads:
        thread.join()
    assert [goldset.restore(path, dry_run=True).check.problems for path in backup_paths] == [(), ()]


def test_restore_needs_force_ends_sessions_and_keeps_tokens(team, workspace, tmp_path):
    session_secret, token = workspace.accounts.start_session("first"), team.first.accounts.create_token()
    backup_path = workspace.upkeep.backup(tmp_path).path
    workspace.projects.create("later")
    before = read_data_rows(workspace)
    with pytest.raises(ConflictError, match="`force`"):
        workspace.upkeep.restore(backup_path)
    assert read_data_rows(workspace) == before

    workspace.upkeep.restore(backup_path, force=True)

    assert [project.name for project in workspace.projects.list()] == ["ads"]
    assert workspace.accounts.identify("session", session_secret) is None
    assert workspace.accounts.identify("token", token).name == "first"


def test_restore_treats_newly_started_server_as_empty(workspace, backup):
    workspace.accounts.server_secret()
    workspace.accounts.offer_setup()
    assert workspace.upkeep.restore(backup).check.ok


@pytest.mark.postgres
def test_cancelled_restore_changes_nothing(make_db, backup):
    def cancel_restore(stage, done, total):
        if stage == "Copying the database" and done == total - 1:
            raise CancelledError("Stopped.")

    with goldset.open(make_db("postgres")) as workspace:
        workspace.projects.create("kept")
        before = read_data_rows(workspace)
        with pytest.raises(CancelledError):
            workspace.upkeep.restore(backup, force=True, progress=cancel_restore)
        assert read_data_rows(workspace) == before
        assert workspace.projects.create("next").id == 2


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        lambda data: data[:5000] + data[6000:],
        lambda data: b"",
        lambda data: b"PK\x05\x06" + bytes(18),
    ],
    ids=["truncated", "one bit", "a hole", "empty", "another zip"],
)
def test_restore_rejects_corrupt_file_and_leaves_nothing(backup, tmp_path, corrupt):
    (corrupt_path := tmp_path / "bad.backup").write_bytes(corrupt(backup.read_bytes()))
    with pytest.raises(InvalidInputError, check=lambda error: error.field == "path"):
        goldset.restore(corrupt_path, tmp_path / "new.db", force=True)
    assert list(tmp_path.iterdir()) == [corrupt_path]


def test_restore_of_damaged_data_needs_allow_damage(seeded_workspace, tmp_path):
    with seeded_workspace.database.write() as connection:
        connection.exec_driver_sql("UPDATE members SET annotation_count = 99 WHERE role = 'engineer'")
    backup_path = seeded_workspace.upkeep.backup(tmp_path).path
    with pytest.raises(ConflictError, match=r"engineer.*99"):
        seeded_workspace.upkeep.restore(backup_path, force=True)
    assert not seeded_workspace.upkeep.restore(backup_path, force=True, allow_damage=True).check.ok


@pytest.mark.parametrize("change", [{"revision": "9999"}, {"format_version": 2}])
def test_restore_rejects_backup_from_newer_version(backup, tmp_path, change):
    def rewrite_header(name, data):
        return json.dumps(json.loads(data) | change) if name == "backup.json" else data

    with pytest.raises(ConflictError):
        goldset.restore(rewrite_backup(backup, tmp_path / "newer.backup", rewrite_header), tmp_path / "new.db")


@pytest.mark.parametrize("start", [0, 200, 8192], ids=["header", "schema", "pages"])
def test_forced_restore_replaces_unreadable_database(seeded_db_path, backup, tmp_path, start):
    data = seeded_db_path.read_bytes()
    (db := tmp_path / "broken.db").write_bytes(broken := data[:start] + b"\xff" * 40_000 + data[start + 40_000 :])
    with pytest.raises(ConflictError, match="`force`"):
        goldset.restore(backup, db)
    damaged_path = goldset.restore(backup, db, force=True).set_aside
    assert goldset.check(db).ok
    assert damaged_path is None or damaged_path.read_bytes() == broken


def test_forced_restore_rejects_foreign_database(backup, tmp_path):
    with closing(sqlite3.connect(db := tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE recipes (name)")
    with pytest.raises(InvalidInputError):
        goldset.restore(backup, db, force=True)


@pytest.mark.sqlite
def test_backup_overwrites_only_backup_and_only_with_force(workspace, tmp_path):
    backup_path = workspace.upkeep.backup(tmp_path / "nightly").path
    with pytest.raises(ConflictError, match="`force`"):
        workspace.upkeep.backup(backup_path)
    with pytest.raises(ConflictError, match=workspace.database.path.name):
        workspace.upkeep.backup(workspace.database.path, force=True)
    assert workspace.upkeep.backup(backup_path, force=True).path == backup_path
    with pytest.raises(NotFoundError, match="nowhere", check=lambda error: error.field == "path"):
        workspace.upkeep.restore(tmp_path / "nowhere")


@pytest.mark.sqlite
def test_file_paths_require_database_operator(seeded_workspace, backup, tmp_path):
    admin = seeded_workspace.acting_as("owner").upkeep
    for call in (
        lambda: admin.backup(tmp_path),
        lambda: admin.restore(backup),
        seeded_workspace.acting_as("first").upkeep.check,
    ):
        with pytest.raises(ForbiddenError):
            call()


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    """Return a function that simulates a later version, whose one new migration runs a given statement."""

    def write_migration(statement):
        directory = Path(shutil.copytree(paths.MIGRATIONS, tmp_path / "migrations"))
        lines = ["from alembic import op", "revision = '9000'", f"down_revision = {list_known_revisions()[-1]!r}"]
        lines += ["def upgrade():", f"    op.execute({statement!r})"]
        (directory / "versions" / "9000_later.py").write_text("\n".join(lines))
        monkeypatch.setattr(paths, "MIGRATIONS", directory)

    return write_migration


@pytest.mark.sqlite
def test_sqlite_database_is_copied_before_migration(seeded_workspace, db, add_migration):
    revision = list_known_revisions()[-1]
    add_migration("UPDATE endpoints SET name = 'Migrated'")
    with goldset.open(db) as later:
        assert [endpoint.name for endpoint in later.judges.endpoints()] == ["Migrated"]
    copy = Path(f"{db}.{revision}.bak")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    with closing(sqlite3.connect(copy)) as before:
        assert before.execute("SELECT name, version_num FROM endpoints, goldset_version").fetchall() == [
            ("Local", revision)
        ]


def test_restore_migrates_backup_from_earlier_version(backup, db, add_migration):
    add_migration("UPDATE endpoints SET name = 'Migrated'")
    goldset.restore(backup, db)
    with goldset.open(db) as later, later.database.read() as connection:
        assert (read_schema_revision(connection), later.judges.endpoints()[0].name) == ("9000", "Migrated")


def test_backup_restore_and_check_commands(cli, seeded_db_path, tmp_path):
    shutil.copy(seeded_db_path, "goldset.db")
    assert cli("backup", "a.backup", "--json")["size"] == Path("a.backup").stat().st_size
    assert Path(cli("backup", "nightly/", "--json")["path"]).parent.name == "nightly"
    assert "No damage was found. Projects: 1. Items: 27." in cli("restore", "a.backup", "--dry-run")
    assert "--force" in cli("restore", "a.backup", status=2)
    assert cli("--db", "b.db", "restore", "a.backup", "--json")["check"] == cli("check", "--json")
    Path("b.db").write_bytes(b"\xff" * 5000)
    assert "file is not a database" in cli("--db", "b.db", "check", status=1)
    assert "is now" in cli("--db", "b.db", "restore", "a.backup", "--force")
    assert "no database" in cli("--db", "c.db", "check", status=2)
