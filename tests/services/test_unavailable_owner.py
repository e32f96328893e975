"""An admin can reassign the owner role of a project whose owner cannot sign in."""

import pytest

from goldset.errors import ForbiddenError

sqlite = pytest.mark.sqlite


def accept_invitation(workspace, invitation):
    workspace.accounts.accept_invite(invitation.invite_url.rpartition("/")[2], "long password")


@pytest.fixture
def admin(workspace):
    """Return the only admin, who owns `ads`."""
    workspace.accounts.set_up(workspace.accounts.offer_setup(), "admin", "long password")
    admin = workspace.acting_as("admin")
    admin.projects.create("ads")
    return admin


@pytest.fixture(params=["never joined", "deactivated"])
def unavailable_owner(request, admin, workspace):
    invitation = admin.people.add("ads", "kai", "owner")
    if request.param == "deactivated":
        accept_invitation(workspace, invitation)
        admin.accounts.change("kai", active=False)


def test_admin_takes_owner_role(unavailable_owner, admin):
    admin.people.change("ads", "admin", role="owner")

    assert [(person.name, person.role) for person in admin.people.list("ads")] == [
        ("admin", "owner"),
        ("kai", "engineer"),
    ]


@sqlite
@pytest.mark.parametrize("role", ["annotator", "engineer"])
def test_admin_takes_owner_role_through_pages(unavailable_owner, admin, workspace, visit, role):
    workspace.people.change("ads", "admin", role=role)
    client, data = visit("admin"), {"role": "owner", "active": "y"}

    people_page = client.get(client.get("/projects/ads/").select_one(".notice a")["href"])
    edit_url = people_page.select_one("a[href$='name=admin']")["href"]
    client.post(edit_url, data)
    client.post(edit_url, {**data, "confirm": "1"})

    assert admin.projects.get("ads").role == "owner"


@sqlite
def test_admin_assigns_another_owner_through_api(unavailable_owner, api, workspace):
    api("admin")("POST", "people", 201, json={"name": "mio", "role": "owner"})

    assert workspace.acting_as("mio").projects.get("ads").role == "owner"


@sqlite
def test_admin_manages_project_that_never_had_owner(admin, workspace):
    workspace.projects.create("other")
    workspace.people.add("other", "admin")

    admin.people.change("other", "admin", role="owner")

    assert admin.projects.get("other").role == "owner"


@sqlite
def test_unavailable_owner_grants_no_other_permission(unavailable_owner, admin, workspace):
    workspace.people.add("ads", "mio", "engineer")

    with pytest.raises(ForbiddenError):
        workspace.acting_as("mio").people.change("ads", "mio", role="owner")
    assert not any(map(admin.projects.get("ads").has_permission, ["review", "decide", "release"]))


def test_admin_member_cannot_manage_once_owner_has_joined(admin, workspace):
    accept_invitation(workspace, admin.people.add("ads", "kai", "owner"))

    with pytest.raises(ForbiddenError):
        admin.people.change("ads", "admin", role="owner")
