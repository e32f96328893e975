"""Erasure of items and people, through the workspace, the commands and the pages."""

import io
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from goldset.domain.permissions import Permission
from goldset.errors import ConflictError, ForbiddenError, NotFoundError
from goldset.jobs import queue
from goldset.services.llm_tasks.repository import LlmTaskKind
from goldset.services.maintenance import purge
from goldset.services.maintenance.erasure import ItemReference
from goldset.tabular.blocks import deserialize_array
from goldset.workspace import maintenance
from tests.support.annotation import add_items, annotate_all, annotate_next, get_state_counts
from tests.support.llm_mock import MockEndpoint, make_verdict
from tests.support.seed_data import (
    IMAGES,
    ITEM_MARKER,
    MARKED_TEXT,
    PERSON_NAME,
    ROWS,
    make_jsonl_upload,
    read_all_rows,
)
from tests.support.serving import wait_until


def find_tables_containing(workspace, marker):
    """Return the tables that contain `marker`. Compressed blocks are unpacked, including their unreferenced bytes."""

    def to_bytes(name, value):
        if name.endswith("_blocks") and isinstance(value, bytes):
            return b"".join(buffer.to_pybytes() for buffer in deserialize_array(value).buffers() if buffer)
        return value if isinstance(value, bytes) else str(value).encode()

    cells = ((name, value) for name, rows in read_all_rows(workspace).items() for row in rows for value in row)
    return {name for name, value in cells if marker.encode() in to_bytes(name, value).lower()}


def is_on_disk(workspace, marker):
    """Return True if `marker` is in a SQLite database's files, or in those of a PostgreSQL database's relations."""
    if path := workspace.database.path:
        return any(marker.encode() in file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
    query = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class WHERE oid >= 16384 AND relfilenode > 0"
    with workspace.database.connect_autocommit() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        return any(marker.encode() in data for data in connection.exec_driver_sql(query).scalars())


def test_erased_item_is_in_no_table_or_file(seeded_workspace):
    assert find_tables_containing(seeded_workspace, ITEM_MARKER) >= {
        *("items", "item_tags", "images", "annotations", "decisions", "events", "release_blocks"),
        *("runs", "run_blocks", "scan_findings", "model_replies", "stored_chunks"),
    }
    assert is_on_disk(seeded_workspace, ITEM_MARKER)

    erased = seeded_workspace.acting_as("owner").upkeep.erase_item("ads", "doomed")

    assert (find_tables_containing(seeded_workspace, ITEM_MARKER), is_on_disk(seeded_workspace, ITEM_MARKER)) == (
        set(),
        False,
    )
    assert erased.withdrawn == ("v2", "v1")
    assert seeded_workspace.upkeep.check().problems == ()


def test_item_erasure_is_logged_and_withdraws_only_affected_releases(seeded_workspace, tmp_path):
    before = {release.version: release.hash for release in seeded_workspace.releases.list("ads")}
    seeded_workspace.acting_as("owner").upkeep.erase_item("ads", "doomed")

    releases = seeded_workspace.releases.list("ads")
    assert {entry.version: entry.hash for entry in releases} == before
    assert [entry.version for entry in releases if entry.withdrawn_at] == ["v2", "v1"]
    with pytest.raises(ConflictError, match="v1"):
        seeded_workspace.releases.export("ads", "v1", tmp_path / "v1")
    seeded_workspace.releases.export("ads", "v0", tmp_path / "v0")
    assert {run.version for run in seeded_workspace.runs.list("ads")} == {"v0"}
    assert ("erased", "owner", "doomed") in [
        (event.kind, event.by, event.item) for event in seeded_workspace.projects.log("ads").rows
    ]
    assert seeded_workspace.projects.log(None).rows[0].message == "Erased an item's content in ads."
    assert seeded_workspace.releases.create("ads", "v3", skip_unsettled=True).items == releases[0].items - 1


@pytest.mark.sqlite
def test_erased_item_cannot_be_restored(seeded_workspace):
    seeded_workspace.upkeep.erase_item("ads", "doomed")
    result = seeded_workspace.imports.add("ads", [*ROWS, {"id": "more", "text": "More"}], images=IMAGES, update=True)
    seeded_workspace.items.undo("ads", "doomed")
    seeded_workspace.items.reopen("ads", ["doomed"])
    with pytest.raises(ConflictError):
        seeded_workspace.items.decide("ads", "doomed", label="NG", rationale="From memory.", clauses=["HEALTH-1"])
    seeded_workspace.upkeep.erase_item("ads", "doomed")

    assert (result.added, result.updated, len(result.notes)) == (1, 0, 1)
    assert seeded_workspace.items.get("ads", "doomed").state == "excluded"
    assert "" not in annotate_all(seeded_workspace.acting_as("first"))
    assert (find_tables_containing(seeded_workspace, ITEM_MARKER), seeded_workspace.upkeep.check().problems) == (
        set(),
        (),
    )


@pytest.mark.sqlite
def test_reimport_does_not_store_erased_image(seeded_workspace):
    seeded_workspace.upkeep.erase_item("ads", "doomed")
    seeded_workspace.imports.add("ads", [*ROWS, {"id": "more", "text": "More"}], images=IMAGES, update=True)
    assert find_tables_containing(seeded_workspace, ITEM_MARKER) == set()


def test_erased_item_rejects_stale_submissions(team, workspace):
    add_items(workspace, 1)
    submitted_id, leased_id = team.first.desk.next("ads").assignment, team.second.desk.next("ads").assignment
    team.first.desk.submit("ads", assignment=submitted_id, label="OK", confidence=5)
    workspace.upkeep.erase_item("ads", "item-0")
    for annotator, assignment in ((team.first, submitted_id), (team.second, leased_id)):
        with pytest.raises(ConflictError):
            annotator.desk.submit(
                "ads", assignment=assignment, label="OK", confidence=5, rationale=ITEM_MARKER, revision=1
            )


@pytest.mark.sqlite
def test_erasure_removes_pair_answers_and_unfinished_task_replies(workspace):
    workspace.projects.create("ads", kind="pairwise")
    pair = {name: f"{ITEM_MARKER} {name}" for name in ("text", "answer_a", "answer_b", "model_a", "model_b")}
    workspace.imports.add("ads", [{"id": "doomed", **pair}])
    with MockEndpoint(lambda request: make_verdict("A", str(request.data))) as model:
        workspace.judges.add_endpoint("Local", base_url=model.url, model="judge-1")
        task = workspace.judges.begin("ads", LlmTaskKind.LABEL, "Local", {})

        def raise_after_first_reply(stage, done, total):
            if find_tables_containing(workspace, ITEM_MARKER) > {"items"}:
                raise InterruptedError

        with suppress(InterruptedError):
            workspace.judges.work("ads", task, progress=raise_after_first_reply)
    assert find_tables_containing(workspace, ITEM_MARKER) == {"items", "model_replies"}
    workspace.upkeep.erase_item("ads", "doomed")
    assert (find_tables_containing(workspace, ITEM_MARKER), is_on_disk(workspace, ITEM_MARKER)) == (set(), False)


@pytest.mark.sqlite
def test_erasure_lists_copies_and_deletes_image_with_last_item(seeded_workspace):
    copies = [
        {"id": "same-text", "text": MARKED_TEXT},
        {"id": "same-image", "text": "Other", "image": ROWS[0]["image"]},
    ]
    seeded_workspace.imports.add("ads", copies, images=IMAGES[:1])
    assert seeded_workspace.upkeep.erase_item("ads", "doomed").copies == (
        ItemReference("ads", "same-text"),
        ItemReference("ads", "same-image"),
    )
    assert (find_tables_containing(seeded_workspace, ITEM_MARKER), seeded_workspace.upkeep.check().problems) == (
        {"items", "images"},
        (),
    )
    for copy in copies:
        seeded_workspace.upkeep.erase_item("ads", copy["id"])
    assert find_tables_containing(seeded_workspace, ITEM_MARKER) == set()


def test_erasure_cancels_running_job_or_fails_on_timeout(team, workspace, monkeypatch):
    add_items(workspace, 1)
    team.owner.jobs.begin("ads", Permission.EXPORT, "releases.download", ITEM_MARKER)
    with workspace.database.write() as connection:
        claim = queue.claim_next_job(connection)

    def requeue_when_cancelled():
        wait_until(lambda: workspace.jobs.get("ads", claim.id).cancelling)
        with workspace.database.write() as connection:
            queue.requeue_job(connection, claim)

    with monkeypatch.context() as patcher:
        patcher.setattr(purge, "_JOB_STOP_TIMEOUT_SECONDS", 0)
        with pytest.raises(ConflictError):
            workspace.upkeep.erase_item("ads", "item-0")
    assert workspace.items.get("ads", "item-0").content.text == "item-0"
    (thread := threading.Thread(target=requeue_when_cancelled)).start()
    workspace.upkeep.erase_item("ads", "item-0")
    thread.join()
    assert find_tables_containing(workspace, ITEM_MARKER) == set()


def test_erased_person_is_in_no_table_or_file_and_annotations_remain(seeded_workspace):
    with seeded_workspace.database.write() as connection:
        connection.exec_driver_sql(
            f"UPDATE users SET issuer = 'sso', subject = 'id-{PERSON_NAME}' WHERE name = '{PERSON_NAME}'"
        )
    assert find_tables_containing(seeded_workspace, PERSON_NAME) >= {"users", "members", "credentials", "events"}
    token, before = (
        seeded_workspace.acting_as(PERSON_NAME).accounts.create_token(),
        (get_state_counts(seeded_workspace), seeded_workspace.releases.list("ads")),
    )
    annotation_count = seeded_workspace.projects.status("ads").annotations

    erased = seeded_workspace.acting_as("owner").upkeep.erase_person(PERSON_NAME.upper())

    assert (erased.has_account, erased.projects, erased.mentions) == (True, ("ads",), ())
    assert (find_tables_containing(seeded_workspace, PERSON_NAME), is_on_disk(seeded_workspace, PERSON_NAME)) == (
        set(),
        False,
    )
    assert read_all_rows(seeded_workspace)["sign_in_attempts"] == read_all_rows(seeded_workspace)["opt_outs"] == set()
    assert seeded_workspace.accounts.identify("token", token) is None
    assert (get_state_counts(seeded_workspace), seeded_workspace.releases.list("ads")) == before
    assert seeded_workspace.projects.status("ads").annotations == annotation_count
    assert seeded_workspace.projects.log(None).rows[0].message == "Erased a person's identity."
    assert seeded_workspace.upkeep.check().problems == ()


def test_reimport_of_erased_annotator_adds_no_annotation_or_name(team, workspace):
    upload = make_jsonl_upload("votes", [{"id": "a", "text": "Socks", "annotator": PERSON_NAME, "label": "OK"}])
    workspace.imports.add("ads", upload)
    assert not workspace.upkeep.erase_person(PERSON_NAME).has_account
    assert workspace.imports.add("ads", upload).annotations == 0
    assert (get_state_counts(workspace), find_tables_containing(workspace, PERSON_NAME)) == ((1, 0, 0, 0), set())


def test_person_erasure_lists_items_that_mention_name(team, workspace):
    workspace.people.add("ads", PERSON_NAME, "annotator")
    workspace.imports.add("ads", [{"id": "said", "text": "Socks"}])
    annotate_next(team.first, rationale=f"As {PERSON_NAME.title()} said.")
    rows = [
        {"id": "column", "text": "Hats", "source": PERSON_NAME},
        {"id": "text", "text": PERSON_NAME},
        {"id": "x", "text": "x"},
    ]
    workspace.imports.add("ads", rows)
    assert [reference.id for reference in workspace.upkeep.erase_person(PERSON_NAME).mentions] == [
        "said",
        "column",
        "text",
    ]


@pytest.mark.sqlite
def test_erasure_requires_admin_and_rejects_owner_or_self(team, workspace):
    add_items(workspace, 1)
    workspace.accounts.change("first", is_admin=True)
    admin, before = workspace.acting_as("first").upkeep, read_all_rows(workspace)
    for error_type, field, call in [
        (ForbiddenError, None, lambda: team.owner.upkeep.erase_item("ads", "item-0")),
        (ForbiddenError, None, lambda: team.owner.upkeep.erase_person("second")),
        (ConflictError, "name", lambda: admin.erase_person("owner")),
        (ConflictError, "name", lambda: admin.erase_person("first")),
        (NotFoundError, "name", lambda: admin.erase_person("nobody")),
        (NotFoundError, "id", lambda: admin.erase_item("ads", "nothing")),
    ]:
        with pytest.raises(error_type) as error:
            call()
        assert error.value.field == field
    assert read_all_rows(workspace) == before
    workspace.projects.archive("ads")
    assert admin.erase_item("ads", "item-0").withdrawn == ()


@pytest.mark.sqlite
def test_erase_commands_ask_for_confirmation(seeded_workspace, db, cli):
    output = cli("--db", db, "erase", "item", "ads", "doomed", input="n\n", status=2)
    assert "v2, v1" in output
    assert "--yes" in cli("--db", db, "erase", "person", PERSON_NAME, input="", status=2)
    assert find_tables_containing(seeded_workspace, ITEM_MARKER)
    assert find_tables_containing(seeded_workspace, PERSON_NAME)
    assert "Withdrawn releases: v2, v1." in cli("--db", db, "erase", "item", "ads", "doomed", input="y\n")
    assert cli("--db", db, "erase", "person", PERSON_NAME, "--yes", "--json")["projects"] == ["ads"]
    assert cli("--db", db, "erase", "traces", "--json") == {"done": True, "deleted_paths": []}
    assert (
        find_tables_containing(seeded_workspace, ITEM_MARKER)
        == find_tables_containing(seeded_workspace, PERSON_NAME)
        == set()
    )


@pytest.mark.sqlite
def test_erasure_pages_show_preview_and_require_confirmation(seeded_workspace, visit):
    admin, item = visit("owner"), {"project": "ads", "id": "doomed"}
    link = admin.get("/projects/ads/items/item", id="doomed").find("a", string="Erase")["href"]
    assert admin.get(link).select_one("#id")["value"] == "doomed"
    assert "v2, v1" in admin.post("/admin/data/erase-item", item).words
    assert "Select this checkbox" in admin.post("/admin/data/erase-item", item | {"confirm": "yes"}, status=422).words
    assert "no item" in admin.post("/admin/data/erase-item", item | {"id": "x"}, status=422).words
    assert "ads" in admin.post("/admin/data/erase-person", {"name": PERSON_NAME}).words
    assert find_tables_containing(seeded_workspace, ITEM_MARKER)
    assert find_tables_containing(seeded_workspace, PERSON_NAME)

    for path, form in (("item", item), ("person", {"name": PERSON_NAME})):
        assert "Erased." in admin.post(f"/admin/data/erase-{path}", form | {"confirm": "yes", "sure": "y"}).words

    assert (
        find_tables_containing(seeded_workspace, ITEM_MARKER)
        == find_tables_containing(seeded_workspace, PERSON_NAME)
        == set()
    )
    assert "An admin erased" in admin.get("/projects/ads/items/item", id="doomed").words
    for page in ("items/", "releases/", "releases/v1", "runs/", "judges/", "contamination/", "duplicates/", "log/"):
        admin.get(f"/projects/ads/{page}")


@pytest.mark.sqlite
def test_admin_pages_check_database_and_download_backup(seeded_workspace, visit, tmp_path):
    admin = visit("owner")
    assert "No corruption was found. Projects: 1. Items: 27." in admin.post("/admin/data/check").words
    with admin.client.post("/admin/data/backup") as response:
        assert zipfile.ZipFile(io.BytesIO(response.data)).namelist() == ["backup.json", "goldset.db"]
        Path(tmp_path, "saved").write_bytes(response.data)
    assert maintenance.restore(tmp_path / "saved", dry_run=True).check == seeded_workspace.upkeep.check()
    assert [(event.by, event.message) for event in seeded_workspace.projects.log(None).rows[:1]] == [
        ("owner", "Downloaded a backup.")
    ]
    with seeded_workspace.database.write() as connection:
        connection.exec_driver_sql("DELETE FROM images")
    assert "画像が失われています" in visit("owner", "ja").post("/admin/data/check").words
