"""Fixtures that open copies of the seeded database."""

import random
import secrets
import shutil
import uuid
from datetime import datetime

import pytest

import goldset
from goldset.db import columns
from tests.server.access import seed_data


@pytest.fixture(scope="session")
def _seeded_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("seeded") / "goldset.db"
    return path, seed_data.seed_database(path)


@pytest.fixture
def holdout(_seeded_database):
    return _seeded_database[1]


@pytest.fixture
def open_seeded_workspace(_seeded_database, tmp_path):
    """Return a function that opens a new copy of the seeded database."""
    workspaces = []

    def open_copy():
        workspaces.append(goldset.open(shutil.copy(_seeded_database[0], tmp_path / f"seeded-{len(workspaces)}.db")))
        return workspaces[-1]

    yield open_copy
    for workspace in workspaces:
        workspace.close()


@pytest.fixture
def open_deterministic_workspace(open_seeded_workspace, monkeypatch):
    """Return a function that opens a copy of the seeded database, with a frozen clock and seeded randomness."""
    frozen_time = columns.get_current_time()
    monkeypatch.setattr(
        columns, "datetime", type("FrozenDatetime", (datetime,), {"now": staticmethod(lambda _: frozen_time)})
    )
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(bytes=secrets.token_bytes(16)))

    def open_copy():
        monkeypatch.setattr(secrets, "token_bytes", random.Random(1).randbytes)
        return open_seeded_workspace()

    return open_copy
