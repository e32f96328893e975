"""Fixtures for a database with a row in every table, and its backup."""

import pytest

import goldset
from tests.support.seed_data import seed_all_tables


@pytest.fixture(scope="session")
def seeded_db_path(tmp_path_factory):
    """Return the path of the seeded database, with any residue in its free pages. Tests must not modify it."""
    with goldset.open(tmp_path_factory.mktemp("seeded") / "goldset.db") as workspace:
        seed_all_tables(workspace)
    return workspace.database.path


@pytest.fixture(scope="session")
def backup(seeded_db_path, tmp_path_factory):
    with goldset.open(seeded_db_path) as workspace:
        return workspace.upkeep.backup(tmp_path_factory.mktemp("backups")).path


@pytest.fixture
def seeded_workspace(workspace, seeded_db_path, backup):
    if workspace.database.path:
        workspace.close()
        workspace.database.path.write_bytes(seeded_db_path.read_bytes())
    else:
        workspace.upkeep.restore(backup)
    return workspace
