"""The project settings page."""

import pytest

from tests.support.annotation import add_items, annotate_next, get_state_counts
from tests.support.forms import get_error_fields, read_form

pytestmark = pytest.mark.sqlite


def test_quorum_change_is_previewed(workspace, team, visit):
    add_items(workspace, 3)
    annotate_next(team.first)
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/settings/"), "form[action$=rules]")

    page = owner.post(action, values | {"quorum": "1"})
    assert "1 item changes its state" in page.words
    assert get_state_counts(workspace) == (3, 0, 0, 0)

    action, values = read_form(page, "main form")
    owner.post(action, values | {"confirm": "1"})
    assert get_state_counts(workspace) == (2, 0, 1, 0)
    assert workspace.projects.get("ads").labels.positive == ("NG",)
    assert workspace.projects.get("ads").settings.needs_same_clauses


def test_clause_rule_change_is_previewed(workspace, team, visit):
    rows = [{"id": "a", "text": "An ad", "annotator": code, "label": "NG", "clauses": code} for code in "AB"]
    workspace.imports.add("ads", rows)
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/settings/"), "form[action$=rules]")
    del values["needs_same_clauses"]

    action, values = read_form(owner.post(action, values), "main form")
    assert get_state_counts(workspace) == (0, 1, 0, 0)

    owner.post(action, values | {"confirm": "1"})
    assert get_state_counts(workspace) == (0, 0, 1, 0)


def test_annotation_settings_form_changes_only_edited_fields(workspace, team, visit):
    add_items(workspace, 1, channel="email")
    before = workspace.projects.change_settings(
        "ads", check_rate=0.07, descriptions=["", "Fine"], shown_columns=["channel"]
    )
    action, values = read_form(visit("owner").get("/projects/ads/settings/"), "form[action$=desk]")

    visit("owner").post(action, values | {"question": "Is it fair?"})

    assert workspace.projects.get("ads").settings == before.settings.apply_changes({"question": "Is it fair?"})
    action, values = read_form(visit("owner").get("/projects/ads/settings/"), "form[action$=desk]")
    assert get_error_fields(visit("owner").post(action, values | {"check_rate": "nan"}, status=422)) == ["check_rate"]
