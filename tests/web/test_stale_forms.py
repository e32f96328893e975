"""An edit form that was loaded before a later change."""

import pytest

from tests.support.forms import read_form

pytestmark = pytest.mark.sqlite


def test_stale_settings_form_preserves_input_and_newer_values(workspace, team, visit):
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/settings/"), "form[action$=desk]")
    workspace.projects.change_settings("ads", lease_minutes=60, needs_clause=False, descriptions=["Bad", "Fine"])

    page = owner.post(action, values | {"question": "Typed."}, status=409)
    assert workspace.projects.get("ads").settings.question == ""
    owner.post(*read_form(page, "form[action$=desk]"))

    settings = workspace.projects.get("ads").settings
    assert (settings.question, settings.lease_minutes, settings.needs_clause) == ("Typed.", 60, False)
    assert settings.descriptions == ("Bad", "Fine")


def test_stale_holdout_form_preserves_input_and_newer_values(workspace, team, visit):
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/settings/"), "form[action$=holdout]")
    newer = workspace.projects.change_settings("ads", acceptance_gates=["recall>=0.9", "fpr<=0.1"]).settings

    page = owner.post(action, values | {"holdout_runs": "7"}, status=409)
    assert workspace.projects.get("ads").settings == newer
    owner.post(*read_form(page, "form[action$=holdout]"))

    assert workspace.projects.get("ads").settings == newer.apply_changes({"holdout_runs": 7})


def test_stale_rules_confirmation_conflicts(workspace, team, visit):
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/settings/"), "form[action$=rules]")
    action, values = read_form(owner.post(action, values | {"quorum": "1"}), "main form")
    workspace.projects.change_rules("ads", quorum=3)

    owner.post(action, values | {"confirm": "1"}, status=409)

    assert workspace.projects.get("ads").quorum == 3


def test_stale_instructions_form_shows_both_texts(workspace, team, visit):
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/policy/instructions"), "main form")
    workspace.policy.write_instructions("ads", "Newer.")

    page = owner.post(action, values | {"text": "Typed."}, status=409)

    assert workspace.policy.get("ads").instructions == "Newer."
    assert "Newer." in page.words
    owner.post(*read_form(page, "main form"))
    assert workspace.policy.get("ads").instructions == "Typed."


def test_stale_member_form_does_not_reactivate(workspace, team, visit):
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/people/person?name=first"), "main form")
    workspace.people.change("ads", "first", active=False)

    page = owner.post(action, values | {"cap": "5", "confirm": "1"}, status=409)

    values = read_form(page, "main form")[1]
    assert (values["cap"], "active" in values) == (["5"], False)


def test_stale_target_form_conflicts(workspace, team, visit):
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/plan/"), "form:has([name=target_size])")
    workspace.projects.change_settings("ads", mix="recall")

    owner.post(action, values | {"target_size": "300"}, status=409)

    assert workspace.projects.get("ads").settings.mix == "recall"


def test_stale_retire_button_preserves_newer_clause(workspace, team, visit):
    owner = visit("owner")
    workspace.policy.write("ads", "A-1", title="Older")
    stale_request = read_form(owner.get("/projects/ads/policy/clauses/A-1"), "form[action$=retire]")
    workspace.policy.write("ads", "A-1", title="Newer")

    owner.post(*stale_request)

    assert [clause.title for clause in workspace.policy.get("ads").clauses] == ["Newer"]
