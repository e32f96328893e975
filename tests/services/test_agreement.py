"""Agreement among a project's annotations."""

import numpy as np
import pandas
import pytest

import goldset
from goldset.errors import ForbiddenError, InvalidInputError, NotFoundError
from goldset.services import agreement


def add_votes(workspace, project, items, **columns):
    """Import votes. `items` maps each item id to a mapping of annotator to label."""
    rows = [
        {"id": id, "text": f"Advert {id}", "annotator": name, "label": label, **columns}
        for id, votes in items.items()
        for name, label in votes.items()
    ]
    workspace.imports.add(project, rows)


def submit_annotation(annotator, label, **options):
    item = annotator.desk.next("ads")
    annotator.desk.submit("ads", assignment=item.assignment, label=label, confidence=5, rationale="Why", **options)
    return item.assignment


def get_counts(report):
    return report.items, report.left_out, report.votes, report.annotators, report.disagreements


def test_project_agreement_equals_source_file_agreement(workspace, monkeypatch):
    monkeypatch.setattr(agreement, "MAX_RANGE_SIZE", 16)
    rng = np.random.default_rng(0)
    table = pandas.DataFrame(rng.choice(["1", "2", "3", "5", ""], (60, 3)), columns=["ann", "bo", "cy"])
    table = table.assign(id=range(60), text=[f"Review {n}" for n in range(60)])
    workspace.projects.create("stars", kind="rating")
    workspace.imports.add("stars", table, annotators=["ann", "bo", "cy"])

    from_project = goldset.agreement("stars", db=workspace)
    from_file = goldset.agreement(table, annotators="ann,bo,cy", labels=[1, 2, 3, 4, 5], level="ordinal")

    assert from_project.to_dict() == from_file.to_dict() | {"name": "stars"}
    assert from_project.items == ((table[["ann", "bo", "cy"]] != "").sum(axis=1) > 1).sum()


def test_agreement_counts_only_current_annotations_of_current_round(team):
    team.owner.imports.add("ads", [{"id": "a", "text": "Cures all"}])
    first = submit_annotation(team.first, "NG")
    assert get_counts(team.owner.agreement.measure("ads")) == (0, 1, 0, 0, 0)

    team.first.desk.submit("ads", assignment=first, label="OK", confidence=5, revision=1)
    submit_annotation(team.second, "NG")
    assert get_counts(team.owner.agreement.measure("ads")) == (1, 0, 2, 2, 1)

    team.owner.items.reopen("ads", ["a"])
    submit_annotation(team.first, "NG")
    submit_annotation(team.third, "NG")
    assert get_counts(team.owner.agreement.measure("ads")) == (1, 0, 2, 2, 0)


def test_asking_for_the_owner_is_not_a_vote(team):
    team.owner.imports.add("ads", [{"id": "a", "text": "Cures all"}])
    submit_annotation(team.first, "NG")
    submit_annotation(team.second, None, ask_owner=True)

    assert team.owner.agreement.measure("ads").items == 0


def test_engineer_report_has_pseudonyms_and_omits_holdout(team):
    add_votes(team.owner, "ads", {f"i{n}": {"first": "NG", "second": "NG"} for n in range(20)})
    team.owner.releases.create("ads", "v1", holdout=0.5)

    owner_report, engineer_report = team.owner.agreement.measure("ads"), team.engineer.agreement.measure("ads")

    assert (owner_report.items, owner_report.pairs[0].first, owner_report.pairs[0].second) == (20, "first", "second")
    assert engineer_report.items == 20 - team.owner.items.count("ads", only="holdout") < 20
    assert engineer_report.left_out == 0
    assert all(
        name.startswith("annotator-") for name in (engineer_report.pairs[0].first, engineer_report.pairs[0].second)
    )
    with pytest.raises(ForbiddenError):
        team.first.agreement.measure("ads")


def test_owner_report_omits_items_awaiting_their_vote(team):
    team.owner.projects.change_rules("ads", quorum=3)
    add_votes(team.owner, "ads", {"a": {"first": "NG", "second": "NG"}})
    assert (team.owner.agreement.measure("ads").items, team.engineer.agreement.measure("ads").items) == (0, 1)

    submit_annotation(team.owner, "OK")

    assert team.owner.agreement.measure("ads").votes == 3


def test_agreement_is_limited_to_project_and_category(team, workspace):
    workspace.projects.create("other")
    add_votes(workspace, "other", {"z": {"x": "NG", "y": "OK"}})
    add_votes(team.owner, "ads", {"a": {"x": "NG", "y": "OK"}, "b": {"x": "NG"}}, category="edge")
    add_votes(team.owner, "ads", {"c": {"x": "OK", "y": "OK"}}, category="safe")

    assert get_counts(team.owner.agreement.measure("ads")) == (2, 1, 4, 2, 1)
    assert get_counts(team.owner.agreement.measure("ads", category="edge")) == (1, 1, 2, 2, 1)


@pytest.mark.sqlite
def test_agreement_rejects_unknown_project_and_invalid_options(team, db):
    with pytest.raises(NotFoundError, match="'adds'"):
        goldset.agreement("adds", db=db)
    for parameter, value in ("annotators", ["a", "b"]), ("level", "ratio"):
        with pytest.raises(InvalidInputError) as error:
            goldset.agreement("ads", db=db, **{parameter: value})
        assert error.value.field == parameter


@pytest.mark.sqlite
def test_agreement_page_shows_metrics_and_only_permitted_links(team, visit):
    url = "/projects/ads/agreement/"
    assert "No item has two annotations yet" in visit("owner").get(url).words
    votes = {f"i{n}": {"first": "NG" if n < 2 else "OK", "<b>bo</b>": "NG" if n > 119 else "OK"} for n in range(125)}
    add_votes(team.owner, "ads", votes)

    page, engineer_page = visit("owner").get(url), visit("engineer").get(url)

    assert page.select_one(".lead").text.startswith("Annotators disagree on 7 of 125 items. Alpha is too low")
    assert "Gwet's AC1 0.941" in page.words
    assert "Positive agreement 0.0%" in page.words
    assert "<b>bo</b>" in page.words
    assert "<b>bo</b>" not in engineer_page.words
    assert page.select("main a[href*=quality]")
    assert not engineer_page.select("main a[href*=quality]")
    assert "125件中7件" in visit("owner", "ja").get(url).words
    assert "No item has two annotations yet" in visit("owner").get(url, category="trap").words
    visit("owner").get(url, status=422, level="ratio")
    visit("first").get(url, status=403)
