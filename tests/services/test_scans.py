"""Scans that are stored with a release, through the workspace, the CLI and the pages."""

import gzip
import io
import json
import random

import pytest

import goldset
from goldset.domain import limits
from goldset.errors import ForbiddenError, NotFoundError
from tests.support.synthetic_text import generate_text

TEXTS = {f"i{row:02}": generate_text(random.Random(row), "en", 100) for row in range(20)}


@pytest.fixture
def released(team):
    team.owner.imports.add("ads", [{"id": id, "text": text, "gold": "NG"} for id, text in TEXTS.items()])
    team.owner.releases.create("ads", "v1", holdout=0.3)
    gold = team.owner.releases.gold("ads", "v1")
    return gold.filter_items(gold.holdout).ids[0].as_py(), gold.filter_items(~gold.holdout).ids[0].as_py()


def test_scan_is_stored_until_owner_discards_it(workspace, team, released, tmp_path):
    (tmp_path / "a.txt").write_text(TEXTS["i01"] + "\0\n" + TEXTS["i02"][:70])
    (tmp_path / "b.txt").write_text(TEXTS["i03"])
    (tmp_path / "c.gz").write_bytes(gzip.compress(b"cut short")[:-6])
    assert workspace.scans.contaminated("ads", "v1") is None

    first = goldset.contamination("ads@v1", tmp_path / "a.txt", tmp_path / "c.gz", db=workspace, with_holdout=True)
    second = workspace.scans.run("ads", "v1", [tmp_path / "b.txt"])
    workspace.scans.run("ads", "v1", [tmp_path], keep=False)

    assert [scan.counts for scan in workspace.scans.list("ads", "v1").rows] == [second.counts, first.counts]
    for kind in "contaminated", "review", "unreadable":
        assert workspace.scans.findings("ads", first.scan, kind).rows == getattr(first, kind) != []
    assert team.engineer.scans.contaminated("ads", "v1") == {"i01", "i03"}
    with pytest.raises(ForbiddenError):
        team.engineer.scans.discard("ads", first.scan)
    team.owner.scans.discard("ads", first.scan)
    assert workspace.scans.contaminated("ads", "v1") == {"i03"}
    workspace.projects.create("other")
    with pytest.raises(NotFoundError):
        workspace.scans.get("other", second.scan)


@pytest.mark.sqlite
def test_scan_of_server_path_requires_database_access(team, released, tmp_path):
    with pytest.raises(ForbiddenError):
        team.owner.scans.run("ads", "v1", [tmp_path])


@pytest.mark.sqlite
def test_canary_matches_only_in_full(workspace, released, tmp_path):
    workspace.releases.export("ads", "v1", tmp_path / "v1.jsonl")
    canary = workspace.releases.gold("ads", "v1").canary
    (tmp_path / "leak.txt").write_text(f"one\n{canary.upper()}")
    (tmp_path / "near.txt").write_text(canary[:-1] + "z")

    leak, near = (goldset.contamination(tmp_path / "v1.jsonl", tmp_path / name) for name in ("leak.txt", "near.txt"))

    assert (leak.verdict, [location.line for location in leak.canary], leak.contaminated) == ("contaminated", [2], [])
    assert near.verdict == "clean"


@pytest.mark.sqlite
def test_scan_searches_long_answers_only(workspace, tmp_path):
    workspace.projects.create("chat", kind="pairwise")
    rows = [{"id": id, "text": "Why?", "answer_a": "Yes", "answer_b": TEXTS[id], "gold": "A"} for id in ("i01", "i02")]
    workspace.imports.add("chat", rows)
    workspace.releases.create("chat", "v1")
    (tmp_path / "a.txt").write_text(f"Yes\n{TEXTS['i02']}")

    result = workspace.scans.run("chat", "v1", [tmp_path / "a.txt"])

    assert [(match.id, match.part) for match in result.contaminated] == [("i02", "answer_b")]
    assert result.review == result.too_short == []


@pytest.mark.sqlite
def test_contamination_command_exit_status_follows_verdict(cli, db, released, tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDSET_DB", str(db))
    (tmp_path / "leak.jsonl").write_text("{}\n" + json.dumps({"text": TEXTS["i04"]}))
    (tmp_path / "fine.txt").write_text("Nothing here.")
    (tmp_path / "bad.gz").write_bytes(b"\x1f\x8b no")

    [match] = cli("contamination", "ads@v1", "*.jsonl", "fine.txt", "--json", status=1)["contaminated"]

    assert [match[name] for name in ("id", "file", "line", "overlap")] == ["i04", "leak.jsonl", 2, 1]
    assert "leak.jsonl:2" in cli("contamination", "ads@v1", "leak.jsonl", status=1)
    assert "Clean" in cli("contamination", "ads@v1", "fine.txt")
    assert "clean" not in cli("contamination", "ads@v1", "fine.txt", "bad.gz", status=2).lower()
    assert "not an encoding" in cli("contamination", "ads@v1", "fine.txt", "--encoding", "hex", status=2)


def upload_corpus(client, text, name="violations.txt", status=200):
    form = {"version": "v1", "files": [(io.BytesIO(gzip.compress(text.encode())), name)]}
    return client.post("/projects/ads/contamination/", form, status=status)


@pytest.mark.sqlite
def test_holdout_match_location_is_hidden_from_engineer(visit, released):
    holdout_id, public_id = released
    page = upload_corpus(visit("owner"), f"{TEXTS[holdout_id]}\n\n{TEXTS[public_id]}")

    engineer_page = visit("engineer").get(page.url)

    assert "The corpus holds 2 of the 20 items." in page.words
    assert "violations.txt, line 1" in page.words
    assert "violations.txt, line 1" not in engineer_page.words
    assert "violations.txt, line 3" in engineer_page.words
    assert "violations" not in visit("engineer").get("/projects/ads/contamination/").words
    assert "violations.txt, line 1" in upload_corpus(visit("engineer"), TEXTS[holdout_id]).words
    visit("first").get(page.url, status=403)
    assert "discarded" in visit("owner").post(f"{page.url}/discard").get_text()


@pytest.mark.sqlite
def test_upload_is_required_and_limited_in_unpacked_size(visit, released, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)

    assert (
        "Choose at least one file" in visit("owner").post("/projects/ads/contamination/", {"version": "v1"}, 422).words
    )
    assert "Scan it from the command line" in upload_corpus(visit("owner"), "words " * 1000).words
