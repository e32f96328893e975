"""Creating and comparing releases."""

import hashlib
import json
import random
import threading

import pytest

from goldset.domain.enums import GoldSource
from goldset.domain.permissions import Permission
from goldset.errors import CancelledError, ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from goldset.services.access import OPERATOR, load_project
from goldset.services.decisions import Decision, store_decisions
from goldset.services.item_state import update_item_states
from goldset.workspace.gold import load_gold
from tests.support.errors import assert_raises


def read_items_by_id(workspace, version="v1"):
    gold = workspace.releases.gold("ads", version)
    return {item["id"]: item for batch in gold.iter_batches() for item in batch.to_pylist()}


def test_release_contains_gold_items_with_rationales_and_annotations(voted):
    release = voted.owner.releases.create("ads", "v1", note="First")
    items = read_items_by_id(voted.owner)
    assert (release.items, release.note, release.created_by, list(items)) == (
        4,
        "First",
        "owner",
        ["007", "7", "b", "c"],
    )
    assert [item["origin"] for item in items.values()] == ["unanimous", "unanimous", "decided", "imported"]
    assert (items["007"]["rationale"], items["007"]["clauses"]) == ("Promises a result", None)
    assert items["007"]["unknown_clauses"] == ["H-1", "M-1"]
    assert (items["b"]["rationale"], items["b"]["clauses"]) == ("A figure of speech", None)
    assert (items["007"]["shown"], items["007"]["metadata"]) == ([("site", "健康")], [("source", "crawl")])
    assert [(vote["label"], vote["confidence"]) for vote in items["b"]["votes"]] == [("NG", 3), ("OK", 5)]
    assert release.manifest["counts"]["labels"] == {"NG": 2, "OK": 2}
    assert release.manifest["left_out"]["excluded"] == 1
    assert release.manifest["agreement"]["metrics"]["observed"]["value"] == pytest.approx(2 / 3)


def test_hash_matches_documented_definition(voted):
    unknown_clauses = {"unknown_clauses": ["H-1", "M-1"]}
    lines = [
        ["review", ["NG", "OK"], ["NG"]],
        ["007", "必ず痩せる", None, None, None, {"site": "健康"}, None, "violation", "NG", unknown_clauses],
        ["7", "=1+1 is on sale", None, None, None, {}, "g", "safe", "OK"],
        ["b", 'A "killer"\ndeal', None, None, None, {"site": "shop"}, None, "trap", "OK"],
        ["c", "Double your money", None, None, None, {}, None, "edge", "NG"],
    ]
    text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines)
    assert voted.owner.releases.create("ads", "v1").hash == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.sqlite
def test_hash_depends_only_on_content(workspace, rows, monkeypatch):
    def compute_release_hash(name, items):
        workspace.projects.create(name)
        workspace.imports.add(name, items)
        return workspace.releases.create(name, "v1", note=name).hash

    monkeypatch.setattr("goldset.services.releases.columns._MAX_RANGE_ITEMS", 64)
    monkeypatch.setattr("goldset.tabular.blocks.BLOCK_ROWS", 8)
    items = rows(300)
    shuffled = [item | {"source": "other"} for item in random.Random(0).sample(items, len(items))]
    assert compute_release_hash("a", items) == compute_release_hash("b", shuffled)
    assert workspace.releases.gold("b", "v1").ids.to_pylist() == [item["id"] for item in items]
    changes = [{}, {"id": "z"}, {"text": "z"}, {"gold": "OK"}, {"category": "edge"}, {"group": "z"}]
    assert len({compute_release_hash(f"p{n}", [items[0] | change]) for n, change in enumerate(changes)}) == len(changes)


def test_release_is_unaffected_by_later_changes(voted):
    owner = voted.owner
    release, before = owner.releases.create("ads", "v1"), read_items_by_id(owner)
    owner.items.decide("ads", "007", label="OK", rationale="Changed my mind", category="trap")
    owner.imports.add("ads", [{"id": "7", "text": "Other words"}], update=True)
    owner.projects.rename_label("ads", "NG", "Flag")
    owner.policy.write("ads", "H-1", title="Other", text="Other", replaces=1)
    gold = owner.releases.gold("ads", "V1")
    assert (read_items_by_id(owner), gold.hash, gold.labels.names) == (before, release.hash, ("NG", "OK"))
    assert gold.policy[0].title == "Health claims"
    with assert_raises(ConflictError, field="version", values=["ads@v1"]):
        owner.releases.create("ads", "Ｖ1", skip_unsettled=True)


@pytest.mark.parametrize("how", ["dispute", "vote", "skip", "reopening"])
@pytest.mark.sqlite
def test_unsettled_item_blocks_release_without_skip_unsettled(team, rows, how):
    team.owner.imports.add("ads", [*rows(2), {"id": "hard", "text": "Hard to say"}])
    if how == "skip":
        team.first.desk.skip("ads", assignment=team.first.desk.next("ads").assignment)
    elif how == "reopening":
        team.owner.items.reopen("ads", ["hard"])
    else:
        votes = {"a": "NG", "b": "OK" if how == "dispute" else ""}
        team.owner.imports.add("ads", [{"id": "hard", **votes}], annotators=["a", "b"])
    with assert_raises(ConflictError, field="skip_unsettled"):
        team.owner.releases.create("ads", "v1")
    assert team.owner.releases.list("ads") == []
    left_out = team.owner.releases.create("ads", "v1", skip_unsettled=True).manifest["left_out"]
    assert {reason: n for reason, n in left_out.items() if n} == {"disputed" if how == "dispute" else "begun": 1}


@pytest.mark.sqlite
def test_untouched_and_silver_items_are_omitted_and_counted(team, rows):
    team.owner.imports.add("ads", [{"id": "new", "text": "Not labelled"}])
    team.owner.imports.add("ads", [{"id": "s", "text": "Drafted", "label": "NG"}], silver=True, model="m")
    with assert_raises(ConflictError):
        team.owner.releases.create("ads", "v1", skip_unsettled=True)
    team.owner.imports.add("ads", rows(1))
    release = team.owner.releases.create("ads", "v1")
    assert (release.items, release.manifest["left_out"]["untouched"], release.manifest["left_out"]["silver"]) == (
        1,
        1,
        1,
    )


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "options",
    [
        {"version": "a/b"},
        {"version": "-"},
        {"note": "\0"},
        {"sample": 0},
        {"holdout": 1.0},
        {"holdout": float("nan")},
        {"seed": -1},
    ],
)
def test_create_rejects_invalid_option(workspace, options):
    with pytest.raises(InvalidInputError) as error:
        workspace.releases.create("ads", **{"version": "v1", **options})
    assert error.value.field in options


@pytest.mark.sqlite
def test_release_operations_require_permission(voted, tmp_path):
    voted.owner.releases.create("ads", "v1")
    assert [release.version for release in voted.engineer.releases.list("ads")] == ["v1"]
    for call in (
        lambda: voted.engineer.releases.create("ads", "v2"),
        lambda: voted.engineer.releases.export_annotations("ads", None, tmp_path / "a.csv"),
        lambda: voted.first.releases.list("ads"),
        lambda: voted.first.releases.gold("ads", "v1"),
        lambda: voted.first.releases.export("ads", "v1", tmp_path / "a.csv"),
    ):
        with pytest.raises(ForbiddenError):
            call()
    with assert_raises(NotFoundError, field="version", values=["v9", "v1"]):
        voted.engineer.releases.get("ads", "v9")


def test_create_does_not_block_annotation(team, rows):
    team.owner.imports.add("ads", [*rows(4), {"id": "new", "text": "Not labelled"}])
    done = []

    def submit_annotation():
        team.first.desk.submit("ads", assignment=team.first.desk.next("ads").assignment, label="OK", confidence=5)
        done.append(True)

    def annotate_during_counting(stage, *_):
        if stage == "Counting":
            thread = threading.Thread(target=submit_annotation, daemon=True)
            thread.start()
            thread.join(20)
            assert done

    assert (
        team.owner.releases.create("ads", "v1", progress=annotate_during_counting).manifest["left_out"]["untouched"]
        == 1
    )
    assert team.owner.projects.status("ads").annotations == 1


def test_cancelled_or_conflicting_create_stores_nothing(team, rows):
    releases = team.owner.releases
    team.owner.imports.add("ads", rows(8))

    def cancel_during_counting(stage, *_):
        if stage == "Counting":
            raise CancelledError("Stopped")

    def release_during_counting(stage, *_):
        if stage == "Counting":
            thread = threading.Thread(target=releases.create, args=("ads", "public"))
            thread.start()
            thread.join()

    with pytest.raises(CancelledError):
        releases.create("ads", "v1", holdout=0.5, progress=cancel_during_counting)
    with assert_raises(ConflictError):
        releases.create("ads", "v1", holdout=0.5, progress=release_during_counting)
    assert [release.version for release in releases.list("ads")] == ["public"]
    assert team.owner.items.count("ads", only="holdout") == 0


def test_long_items_are_read_in_small_ranges_without_loss(workspace, monkeypatch, rows):
    monkeypatch.setattr("goldset.services.releases.columns._MAX_RANGE_CHARACTERS", 200)
    workspace.projects.create("ads")
    workspace.imports.add("ads", rows(11))
    workspace.releases.create("ads", "v1")
    assert [item["text"] for item in read_items_by_id(workspace).values()] == [row["text"] for row in rows(11)]


@pytest.mark.sqlite
def test_diff_lists_each_change_type_and_ignores_label_rename(team, rows):
    owner = team.owner
    owner.imports.add("ads", rows(6))
    owner.releases.create("ads", "v1")
    owner.imports.add("ads", rows(1, start=6))
    owner.items.decide("ads", "i0000", exclude=True, rationale="Stale")
    owner.items.decide("ads", "i0003", label="OK", rationale="Harmless")
    owner.items.set_category("ads", ["i0001"], "trap")
    owner.imports.add("ads", [rows(5)[4] | {"text": "Other words"}], update=True)
    owner.projects.rename_label("ads", "NG", "Flag")
    owner.releases.create("ads", "v2")
    difference = team.engineer.releases.diff("ads", "v1", "ads@v2")
    assert (difference.added, difference.removed, difference.relabelled) == (["i0006"], ["i0000"], ["i0003"])
    assert (difference.recategorised, difference.edited, difference.unchanged, difference.labels_changed) == (
        ["i0001"],
        ["i0004"],
        2,
        True,
    )


@pytest.mark.sqlite
def test_diff_aligns_items_across_blocks(workspace, rows, monkeypatch):
    monkeypatch.setattr("goldset.tabular.blocks.BLOCK_ROWS", 8)
    items = rows(90)
    for name, part in (("a", items[::2] + items[-1:]), ("b", [*items[:-1], items[-1] | {"text": "z", "gold": "NG"}])):
        workspace.projects.create(name)
        workspace.imports.add(name, part)
        workspace.releases.create(name, "v1")
    difference = workspace.releases.diff("a", "v1", "b@v1")
    assert (len(difference.added), difference.removed, difference.relabelled, difference.edited) == (
        44,
        [],
        ["i0089"],
        ["i0089"],
    )


def test_load_gold_returns_same_items_for_reference_and_export(voted, db, tmp_path):
    release = voted.owner.releases.create("ads", "v1")
    voted.owner.releases.export("ads", "v1", tmp_path / "ads@v1.zip")
    stored, exported = load_gold("ads@v1", db=db), load_gold(str(tmp_path / "ads@v1.zip"))
    assert stored.hash == exported.hash == release.hash
    assert stored.take_items(range(4)) == exported.take_items(range(4))
    assert load_gold("ads@v1", db=voted.engineer, positive=["OK"]).labels.positive == ("OK",)


def test_manifest_and_card_report_selection_and_sampled_share(team, workspace, rows, tmp_path):
    workspace.imports.add("ads", [*rows(3), {"id": "s", "text": "Drafted"}])
    with workspace.database.write() as connection:
        project = load_project(connection, OPERATOR, "ads", Permission.DECIDE)
        store_decisions(
            connection, OPERATOR, project, {project.to_item_id(4): Decision("NG", "Passed")}, GoldSource.SAMPLED
        )
        update_item_states(connection, [project.to_item_id(1), project.to_item_id(2)], selection_reason="threshold")
    manifest = workspace.releases.create("ads", "v1", note="<b>x</b>").manifest
    assert (manifest["sampled_share"], manifest["selection"]) == (0.25, {"method": "all", "chosen": {"threshold": 2}})
    card = (workspace.releases.export("ads", "v1", tmp_path / "out").path / "README.md").read_text("utf-8")
    for expected_text in ("accepted by sample: 25.0%", "(threshold): 2 items", r"\<b\>x", manifest["canary"]):
        assert expected_text in card
    assert load_gold(tmp_path / "out").sampled_share == 0.25
