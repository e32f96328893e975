"""Erasure from stored releases, and their integrity check."""

import threading

import pyarrow as pa
import pytest
from sqlalchemy import delete, select, update

from goldset.db.tables.releases import release_blocks
from goldset.domain.permissions import Permission
from goldset.errors import ConflictError
from goldset.services.access import OPERATOR, load_project
from goldset.services.releases.storage import check_stored_releases, erase_released_item
from goldset.tabular.blocks import deserialize_array, serialize_array
from tests.support.errors import assert_raises


def erase_item(workspace, item_id):
    with workspace.database.write() as connection:
        return erase_released_item(
            connection, OPERATOR, load_project(connection, OPERATOR, "ads", Permission.MANAGE), item_id
        )


def list_integrity_problems(workspace):
    with workspace.database.read() as connection:
        return list(check_stored_releases(connection, load_project(connection, OPERATOR, "ads", Permission.MANAGE)))


def test_erasure_removes_item_text_and_withdraws_releases(voted, workspace, tmp_path):
    workspace.releases.create("ads", "v1")
    workspace.items.decide("ads", "007", exclude=True, rationale="To be erased")
    workspace.releases.create("ads", "v2")
    assert erase_item(workspace, "007") == ["v1"]
    with workspace.database.read() as connection:
        blocks = [deserialize_array(data) for data in connection.scalars(select(release_blocks.c.data))]
    stored = b"".join(buffer.to_pybytes() for block in blocks for buffer in block.buffers() if buffer)
    assert [
        word
        for word in ("痩せる", "健康", "crawl", "diet", "Promises", "provable", "killer")
        if word.encode() in stored
    ] == ["killer"]
    assert [bool(release.withdrawn_at) for release in workspace.releases.list("ads")] == [False, True]
    with assert_raises(ConflictError, values=["ads@v1"]):
        workspace.releases.export("ads", "v1", tmp_path / "out")
    assert list_integrity_problems(workspace) == []


def test_erasure_invalidates_pending_release(voted, workspace):
    def erase_during_counting(stage, *_):
        if stage == "Counting":
            thread = threading.Thread(target=erase_item, args=(workspace, "007"))
            thread.start()
            thread.join()

    with assert_raises(ConflictError):
        workspace.releases.create("ads", "v1", progress=erase_during_counting)


@pytest.mark.parametrize(
    ("name", "data"),
    [("gold", serialize_array(pa.array(["OK"] * 4))), ("text", None), ("votes", b"\xff" * 40), ("holdout", None)],
    ids=["changed", "lost", "unreadable", "side lost"],
)
@pytest.mark.sqlite
def test_integrity_check_detects_damaged_release(voted, workspace, name, data):
    workspace.releases.create("ads", "v1", holdout=0.25)
    assert list_integrity_problems(workspace) == []
    with workspace.database.write() as connection:
        change = update(release_blocks).values(data=data) if data else delete(release_blocks)
        connection.execute(change.where(release_blocks.c.name == name))
    assert list_integrity_problems(workspace) == ["The release ads@v1 is damaged."]
