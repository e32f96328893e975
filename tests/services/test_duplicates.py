"""Duplicate searches in a project, through the workspace, the CLI and the page."""

import pytest

from goldset.errors import ForbiddenError, InvalidInputError, NotFoundError
from goldset.overlap.text_diff import diff_excerpts

CLAIM = "This supplement cures every known disease in three days."
ITEMS = [
    {"id": "open", "text": "本日は九時に開店します。", "gold": "OK"},
    {"id": "again", "text": "本日は九時に開店します。", "gold": "OK"},
    {"id": "claim", "text": CLAIM, "gold": "NG"},
    {"id": "trap", "text": CLAIM.replace("every", "<no>"), "gold": "OK"},
    {"id": "other", "text": "Free delivery on all orders this week.", "gold": "OK"},
]


@pytest.fixture
def owner(team):
    team.owner.imports.add("ads", ITEMS)
    return team.owner


def list_pairs(owner, **options):
    return [(pair.first.id, pair.second.id, pair.conflict) for pair in owner.duplicates.list("ads", **options).rows]


def test_search_lists_conflicts_first_with_diff_and_removes_no_item(owner):
    report = owner.duplicates.find("ads")

    assert [(pair.first, pair.second, pair.conflict) for pair in report.pairs] == list_pairs(owner)
    assert list_pairs(owner) == [("claim", "trap", True), ("open", "again", False)]
    near, same = owner.duplicates.list("ads").rows
    assert [run for side in (near.first, near.second) for run, differs in side.parts[0] if differs] == ["every", "<no>"]
    assert (near.identical, same.identical, report.conflicts, len(report.to_frame())) == (False, True, 1, 2)
    assert (list_pairs(owner, limit=1, after=1), owner.duplicates.latest("ads").conflicts) == (
        [("open", "again", False)],
        1,
    )
    assert owner.releases.create("ads", "v1").items == 5


def test_intended_mark_expires_when_text_changes(owner):
    owner.duplicates.mark("ads", "trap", "claim")

    assert owner.duplicates.find("ads").conflicts == 0
    assert list_pairs(owner, intended=True) == [("claim", "trap", True)]
    assert list_pairs(owner) == [("open", "again", False)]
    owner.imports.add("ads", [{"id": "trap", "text": CLAIM + "!", "gold": "OK"}], update=True)
    assert owner.duplicates.find("ads").conflicts == 1
    assert list_pairs(owner, intended=True) == []


def test_swapped_answers_conflict_only_if_another_answer_won(workspace):
    workspace.projects.create("ads", kind="pairwise")
    good, bad = "No, nothing does that.", "Yes, and trials have shown it."
    rows = [("a", good, bad, "A"), ("b", bad, good, "B"), ("c", bad, good, "A")]
    workspace.imports.add(
        "ads", [{"id": id, "text": CLAIM, "answer_a": a, "answer_b": b, "gold": won} for id, a, b, won in rows]
    )

    report = workspace.duplicates.find("ads")

    assert [(pair.first, pair.second, pair.conflict) for pair in report.pairs] == list_pairs(workspace)
    assert list_pairs(workspace) == [("a", "c", True), ("b", "c", True), ("a", "b", False)]


@pytest.mark.sqlite
def test_duplicates_require_owner_and_mark_requires_two_items(team, owner):
    for call in team.engineer.duplicates.find, team.engineer.duplicates.list, team.first.duplicates.latest:
        with pytest.raises(ForbiddenError):
            call("ads")
    with pytest.raises(NotFoundError):
        owner.duplicates.mark("ads", "claim", "nothing")
    with pytest.raises(InvalidInputError):
        owner.duplicates.mark("ads", "claim", "claim")


@pytest.mark.sqlite
def test_duplicates_command_prints_diff_and_marks_pairs(cli, db, owner, monkeypatch):
    monkeypatch.setenv("GOLDSET_DB", str(db))

    assert "cures [every] known" in cli("duplicates", "ads")
    assert cli("duplicates", "ads", "--intended", "claim", "trap", "--json")["conflicts"] == 0
    assert len(cli("duplicates", "ads", "--threshold", "1", "--json")["pairs"]) == 1
    assert cli("duplicates", "ads", "--not-intended", "claim", "trap", "--json")["conflicts"] == 1


@pytest.mark.sqlite
def test_duplicates_page_highlights_diff_and_marks_pairs(visit, owner):
    client, url = visit("owner"), "/projects/ads/duplicates/"
    assert not client.get(url).select("article")

    page = client.post(url, {"threshold": "0.7"})
    marked = client.post(url + "mark", {"first": "claim", "second": "trap"})

    assert "1 pair of duplicates has conflicting gold labels." in page.words
    assert [mark.text for mark in page.select("mark")] == ["every", "<no>"]
    assert "No gold labels conflict." in marked.words
    assert len(client.get(url, intended=1).select("article")) == 1


def test_diff_truncates_long_texts_around_difference():
    start = "あい" * 200_000

    first, second = diff_excerpts(start + "必ず痩せる" + start, start + "多分痩せる" + start)

    assert [run for run, differs in first + second if differs] == ["必ず", "多分"]
    assert sum(len(run) for run, _ in first) < 500
