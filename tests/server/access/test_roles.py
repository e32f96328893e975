"""Calls every route as every role, as a member of another project, and anonymously."""

import sqlite3
from contextlib import closing

import pytest

from goldset.domain.permissions import SERVER_PERMISSIONS, Permission
from tests.server.access.route_crawler import list_routes, make_authenticated_client
from tests.server.access.seed_data import REQUEST_VALUES
from tests.support.serving import make_site

# Independent of the product's own table, so that a change to either fails a test.
ANYONE = {"public"}
SIGNED_IN = ANYONE | {"signed_in"}
ANNOTATOR = SIGNED_IN | {"enter", "annotate"}
ENGINEER = SIGNED_IN | {"enter", "inspect", "import", "score", "export"}
OWNER = ANNOTATOR | ENGINEER | {"review", "decide", "release", "manage"}
PERMISSIONS_BY_USER = {
    None: ANYONE,
    "outsider": SIGNED_IN,
    "annotator": ANNOTATOR,
    "engineer": ENGINEER,
    "owner": OWNER,
}

OPEN_TO_ANYONE = {"auth", "sso", "account", "demo", "get_openapi_document"}
OPEN_TO_ANNOTATORS = OPEN_TO_ANYONE | {"overview", "projects", "annotation", "desk", "images", "policy"}
CLOSED_TO_ENGINEERS = {
    "items",
    "disputes",
    "decisions",
    "quality",
    "members",
    "people",
    "settings",
    "log",
    "admin",
    "annotation",
    "desk",
}


@pytest.fixture
def seeded_workspace(open_seeded_workspace):
    workspace = open_seeded_workspace()
    workspace.releases.create("ads", "v2", holdout=0.4)
    return workspace


def dump_database(workspace):
    with closing(sqlite3.connect(workspace.database.path)) as connection:
        return list(connection.iterdump())


def test_routes_declare_appropriate_permissions(seeded_workspace):
    for route in list_routes(make_site(seeded_workspace)):
        permission = route.permission
        assert isinstance(permission, Permission), route
        assert ("project" in route.rule.arguments) == (permission not in SERVER_PERMISSIONS), route
        assert permission not in ANYONE or route.area in OPEN_TO_ANYONE, route
        assert permission not in ANNOTATOR or route.area in OPEN_TO_ANNOTATORS, route
        assert permission not in ENGINEER - {"enter"} or route.area not in CLOSED_TO_ENGINEERS, route
        assert permission != "enter" or route.method == "GET", route


@pytest.mark.parametrize("name", PERMISSIONS_BY_USER)
def test_route_rejects_user_without_permission_and_changes_nothing(seeded_workspace, name):
    site = make_site(seeded_workspace)
    client, routes = (
        make_authenticated_client(site, name),
        [candidate for candidate in list_routes(site) if candidate.permission not in PERMISSIONS_BY_USER[name]],
    )
    before = dump_database(seeded_workspace)

    for route in routes:
        response = client.open(
            route.build_urls(REQUEST_VALUES)[0], method=route.method, **route.build_request(REQUEST_VALUES)
        )
        if name is None and not route.is_api:
            assert (response.status_code, response.location[:8]) == (303, "/sign-in"), route
        else:
            # To an outsider, the project does not exist.
            expected = 401 if name is None else 404 if name == "outsider" and route.permission != "admin" else 403
            assert response.status_code == expected, route

    assert routes
    assert dump_database(seeded_workspace) == before


@pytest.mark.parametrize("name", [*PERMISSIONS_BY_USER, "admin"])
def test_route_accepts_user_with_permission(seeded_workspace, name):
    if name == "admin":
        seeded_workspace.people.add("other", name)
        seeded_workspace.accounts.change(name, is_admin=True)
    site = make_site(seeded_workspace)
    client = make_authenticated_client(site, name)
    permissions = PERMISSIONS_BY_USER.get(name, OWNER - {"annotate"} | {"admin"})

    for route in (candidate for candidate in list_routes(site) if candidate.permission in permissions):
        route_client = make_authenticated_client(site, name) if route.area in ("auth", "account") else client
        response = route_client.open(
            route.build_urls(REQUEST_VALUES)[0], method=route.method, **route.build_request(REQUEST_VALUES)
        )
        response.close()
        assert response.status_code not in (401, 403, 500), route
        assert name is None or route.area == "auth" or not (response.location or "").startswith("/sign-in"), route


def test_page_post_requires_csrf_token(seeded_workspace):
    seeded_workspace.accounts.change("owner", is_admin=True)
    site = make_site(seeded_workspace)
    client = make_authenticated_client(site, "owner")
    del client.environ_base["HTTP_X_CSRFTOKEN"]
    before = dump_database(seeded_workspace)

    for route in (candidate for candidate in list_routes(site) if candidate.method != "GET" and not candidate.is_api):
        assert (
            client.open(
                route.build_urls(REQUEST_VALUES)[0], method=route.method, **route.build_request(REQUEST_VALUES)
            ).status_code
            == 400
        ), route

    assert dump_database(seeded_workspace) == before
