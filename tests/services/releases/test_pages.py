"""The release pages."""

import pytest

import goldset

pytestmark = pytest.mark.sqlite

RELEASES_URL = "/projects/ads/releases/"


@pytest.fixture(params=["at once", "as a job"])
def either_way(request, monkeypatch):
    if request.param == "as a job":
        monkeypatch.setattr("goldset.web.pages.releases.MAX_INLINE_ITEMS", 0)


def test_new_release_page_lists_unsettled_items_and_can_skip_them(voted, visit, either_way):
    voted.owner.items.reopen("ads", ["7"])
    owner = visit("owner")
    assert "No releases yet" in owner.get(RELEASES_URL).words
    page = owner.get(f"{RELEASES_URL}-/new")
    assert "1 item is not settled yet" in page.words
    assert "is on sale" in owner.get(page.select_one(".notice a")["href"]).words
    assert "1 item is partly annotated" in owner.post(f"{RELEASES_URL}-/new", {"version": "v1"}, status=422).words
    page = owner.post(
        f"{RELEASES_URL}-/new", {"version": " v1", "skip_unsettled": "y", "holdout": "33", "note": "<b>First"}
    )
    assert page.h1.text == "ads@v1"
    for words in ("3 gold items", "<b>First", "1 item is in the private holdout", "Started, not finished 1"):
        assert words in page.words
    assert owner.get(f"{RELEASES_URL}-/new").select_one("#version")["value"] == "v2"


def test_new_release_page_reports_insufficient_categories(voted, visit):
    page = visit("owner", "ja").post(f"{RELEASES_URL}-/new", {"version": "v1", "sample": "100"}, status=422)
    assert "偽陽性の罠" in page.select_one(".error-summary").text
    assert page.select_one("details[open] #sample")


def test_release_counts_link_to_paginated_items(team, rows, visit):
    team.owner.imports.add("ads", rows(120))
    team.owner.releases.create("ads", "v1")
    engineer = visit("engineer")
    first = engineer.get(engineer.get(f"{RELEASES_URL}v1").select_one(".legend a")["href"])
    second = engineer.get(first.select_one("[rel=next]")["href"])
    ids = [cell.text.strip() for page in (first, second) for cell in page.select("tbody th")]
    assert ids == [row["id"] for row in rows(120) if row["gold"] == "NG"]
    assert "No item" in engineer.get(f"{RELEASES_URL}v1/items", gold="\0", after=10**30).words


def test_diff_page_lists_changes(voted, visit, either_way):
    voted.owner.releases.create("ads", "v1")
    voted.owner.items.decide("ads", "c", label="OK", rationale="Only a hope")
    voted.owner.items.decide("ads", "7", exclude=True, rationale="Stale")
    voted.owner.releases.create("ads", "v2")
    engineer = visit("engineer")
    page = engineer.get(f"{RELEASES_URL}-/diff", before="v1", to="v2")
    if form := page.main.form:
        page = engineer.post(form["action"])
    assert "0 added, 1 removed, 1 relabelled and 2 unchanged" in page.words
    assert "is on sale OK Safe Not included" in page.words
    assert "Double your money NG Edge case OK Edge case" in engineer.get(page.select(".tabs a")[1]["href"]).words


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ({"format": "zip"}, "ads-v1.zip"),
        ({"format": "csv", "content": "inputs"}, "ads-v1-inputs.csv"),
        ({"format": "huggingface"}, "ads-v1-huggingface.zip"),
    ],
)
def test_download_verifies_and_is_logged(voted, visit, tmp_path, form, name):
    voted.owner.releases.create("ads", "v1")
    response = visit("engineer").client.post(f"{RELEASES_URL}v1/download", data=form, follow_redirects=True)
    assert name in response.headers["Content-Disposition"]
    (tmp_path / name).write_bytes(response.data)
    assert goldset.verify(tmp_path / name).ok
    assert [(event.kind, event.by) for event in voted.owner.projects.log("ads").rows[:1]] == [("exported", "engineer")]


def test_annotation_download_has_current_annotations(voted, visit):
    owner = visit("owner")
    owner.get(f"{RELEASES_URL}-/annotations")
    response = owner.client.post(f"{RELEASES_URL}-/annotations", data={"format": "jsonl"}, follow_redirects=True)
    assert len(response.data.splitlines()) == 6


def test_download_form_rejects_non_table_format_for_annotations(voted, visit):
    voted.owner.releases.create("ads", "v1")
    page = visit("owner").post(f"{RELEASES_URL}v1/download", {"format": "zip", "content": "annotations"}, status=422)
    assert "Annotations are exported as" in page.select_one("#format-error").text


def test_diff_page_shows_changed_clauses_and_evidence(voted, visit):
    voted.owner.releases.create("ads", "v1")
    span = {"clause": "M-1", "field": "text", "start": 0, "end": 6}
    voted.owner.items.decide("ads", "c", label="NG", rationale="A promise", clauses=["M-1"], evidence=[span])
    voted.owner.releases.create("ads", "v2")
    for change_type in ("clauses_changed", "evidence_changed"):
        page = visit("engineer").get(f"{RELEASES_URL}-/diff", before="v1", to="v2", kind=change_type)
        *_, old_cell, new_cell = page.select("tbody td")
        assert ("M-1" in old_cell.text, "M-1" in new_cell.text, new_cell.mark.text) == (False, True, "Double")
