"""Setup, invitations, sessions, CSRF protection and the account page."""

from urllib.parse import urlsplit

import pytest

from tests.support.forms import get_error_fields

PASSWORD = "correct horse"


@pytest.fixture
def invite(workspace):
    workspace.projects.create("ads")
    return urlsplit(workspace.people.add("ads", "first").invite_url).path


def test_setup_link_creates_one_admin_who_owns_existing_projects(workspace, visit):
    workspace.projects.create("ads")
    link = f"/setup/{workspace.accounts.offer_setup()}"

    page = visit(None).post(link, {"name": "admin", "password": PASSWORD})

    assert page.url == "/projects/ads/"
    assert [(member.name, member.role) for member in workspace.people.list("ads")] == [("admin", "owner")]
    visit(None).get(link, status=404)
    assert workspace.accounts.offer_setup() is None


def test_invite_sets_password_once(visit, invite):
    assert get_error_fields(visit(None).post(invite, {"password": "short"}, status=422)) == ["password"]
    visit(None).post(invite, {"password": PASSWORD})

    visit(None).post(invite, {"password": "another password"}, status=404)
    assert visit(None).post("/sign-in", {"name": "FIRST", "password": PASSWORD}).url.startswith("/projects/ads/")


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("next_url", "expected"),
    [
        ("/account/", "/account/"),
        ("//elsewhere.invalid", "/"),
        ("/\\elsewhere.invalid", "/"),
        ("http://a.invalid", "/"),
    ],
)
def test_sign_in_redirects_only_to_local_paths(workspace, visit, invite, next_url, expected):
    workspace.accounts.accept_invite(invite.rpartition("/")[2], PASSWORD)

    response = visit(None).client.post(
        "/sign-in", query_string={"next": next_url}, data={"name": "first", "password": PASSWORD}
    )

    assert response.location == expected


def test_sign_out_invalidates_copied_cookie(app, visit, invite):
    user, name = visit("first"), app.config["SESSION_COOKIE_NAME"]
    cookie = user.client.get_cookie(name).value

    user.post("/sign-out")
    user.client.set_cookie(name, cookie)

    assert user.get("/account/").url.startswith("/sign-in")


def test_form_without_csrf_token_changes_nothing(workspace, visit, invite):
    user = visit("first")
    del user.client.environ_base["HTTP_X_CSRFTOKEN"]

    response = user.client.post("/account/tokens", data={"name": "ci"}, headers={"Accept": "application/json"})

    assert (response.status_code, response.json["error"]["code"]) == (400, "stale_form")
    assert workspace.acting_as("first").accounts.list_tokens() == []


def test_password_change_revokes_other_sessions_and_tokens(workspace, visit, invite):
    workspace.accounts.accept_invite(invite.rpartition("/")[2], PASSWORD)
    client, other_client = visit("first"), visit("first")
    token = client.post("/account/tokens", {"name": "ci"}).select_one(".copy code").text
    assert workspace.accounts.identify("token", token).name == "first"

    client.post("/account/password", {"current": "wrong", "password": "a new password"}, status=422)
    page = client.post("/account/password", {"current": PASSWORD, "password": "a new password"})

    assert "Your password is changed" in page.words
    assert other_client.get("/account/").url.startswith("/sign-in")
    assert workspace.accounts.identify("token", token) is None


def test_language_follows_browser_until_user_selects_one(visit, invite):
    assert visit("first", "ja-JP,en;q=0.5").get("/account/").html["lang"] == "ja"

    visit("first", "ja").post("/account/language", {"language": "en"})

    assert visit("first", "ja").get("/account/").html["lang"] == "en"
