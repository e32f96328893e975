"""Project creation, the overview and the member pages."""

from urllib.parse import quote

import pytest

from tests.support.annotation import add_items, annotate_next
from tests.support.forms import get_error_fields, read_form


def test_project_form_creates_project(workspace, team, visit):
    workspace.accounts.change("first", is_admin=True)
    form = {"name": "広告 審査", "kind": "review", "labels": "違反、問題なし", "positive": "違反", "quorum": "1"}
    assert get_error_fields(visit("first").post("/new-project", form, status=422)) == ["name"]

    visit("first").post("/new-project", form | {"name": "広告審査"})

    created_project = workspace.acting_as("first").projects.get("広告審査")
    assert (created_project.labels.names, created_project.labels.positive, created_project.quorum) == (
        ("違反", "問題なし"),
        ("違反",),
        1,
    )
    assert created_project.member.role == "owner"


@pytest.mark.sqlite
def test_overview_shows_next_step(workspace, team, visit):
    def get_next_step(name):
        return visit(name).get("/projects/ads/").select_one("main .primary").text

    assert get_next_step("owner") == "Import items"
    team.owner.policy.write("ads", "A-1", title="A clause", text="")
    add_items(workspace, 1)
    assert get_next_step("owner") == get_next_step("first") == "Start annotating"
    annotate_next(team.first, confidence=1)
    annotate_next(team.second)
    assert get_next_step("owner") == "Resolve disputes"
    team.owner.items.decide("ads", "item-0", label="OK", rationale="Fine.")
    assert get_next_step("owner") == "Create a release"
    team.owner.releases.create("ads", "v1")
    assert get_next_step("owner") == get_next_step("engineer") == "Score a run"


@pytest.mark.sqlite
def test_owner_invites_member_and_transfers_ownership(workspace, team, visit):
    owner = visit("owner")
    page = owner.post("/projects/ads/people/", {"name": "審査 1", "role": "annotator"})
    visit(None).post(page.select_one(".copy code").text, {"password": "correct horse"})

    page = owner.post(f"/projects/ads/people/person?name={quote('審査 1')}", {"role": "owner", "active": "y"})
    assert workspace.acting_as("owner").projects.get("ads").role == "owner"
    owner.post(*read_form(page, "main form"))

    assert workspace.acting_as("審査 1").projects.get("ads").role == "owner"
    owner.get("/projects/ads/people/", status=403)
    assert "Gave this person the role Gold owner." in visit("審査 1").get("/projects/ads/log/").words
