"""The API's error format, and its authentication."""

import io

import pytest

from tests.support.web import PageClient

pytestmark = pytest.mark.sqlite

JSON = {"content_type": "application/json"}
ANNOTATION = {"assignment": 1, "label": "OK", "confidence": 4}


def test_errors_share_one_format(team, api):
    owner = api("owner")
    cases = [
        ("GET", "nothing", 404, None, {}),
        ("DELETE", "next", 405, None, {}),
        ("POST", "annotations", 400, None, {"data": "{", **JSON}),
        ("POST", "annotations", 400, None, {"data": '{"label": "\\ud800"}', **JSON}),
        ("POST", "annotations", 400, None, {"data": "[" * 100_000, **JSON}),
        ("POST", "annotations", 413, None, {"data": " " * 20_000_001, **JSON}),
        ("POST", "annotations", 415, None, {"data": {"assignment": "1"}}),
        ("POST", "annotations", 422, None, {"json": [1]}),
        ("POST", "annotations", 422, "assignment", {}),
        ("POST", "annotations", 422, "confidence", {"json": ANNOTATION | {"confidence": 4.5}}),
        ("POST", "annotations", 422, "confidence", {"json": ANNOTATION | {"confidence": True}}),
        ("POST", "annotations", 422, "clauses.0", {"json": ANNOTATION | {"clauses": ["\0"]}}),
        ("POST", "annotations", 422, "rational", {"json": ANNOTATION | {"rational": "mistyped"}}),
        ("POST", "annotations", 404, "assignment", {"json": ANNOTATION}),
        ("POST", "items", 422, "rows", {"data": '{"rows": [{"a": %s}]}' % ("[" * 500 + "]" * 500), **JSON}),
        ("POST", "imports", 422, "dryrun", {"data": {"file": (io.BytesIO(b"id,text"), "a.csv"), "dryrun": "true"}}),
        ("POST", "imports", 422, "file", {"data": {"file": "/a/path.csv"}}),
        ("POST", "imports?dry_run=true", 422, "dry_run", {"data": {"file": (io.BytesIO(b"id,text"), "a.csv")}}),
        ("POST", "policy?dry_run=true", 422, "dry_run", {"data": {"file": (io.BytesIO(b"## A-1 B"), "a.md")}}),
        ("GET", "items?limit=1001", 422, "limit", {}),
        ("GET", f"jobs/{10**30}", 404, None, {}),
    ]
    for method, path, status, field, options in cases:
        error = owner(method, path, status, **options)["error"]
        assert (list(error), error["field"]) == (["code", "message", "field", "problems"], field), error


def test_error_message_follows_accept_language(team, api):
    error = api(None)("GET", "status", 401, headers={"Accept-Language": "ja"})["error"]

    assert (error["code"], "トークン" in error["message"]) == ("not_signed_in", True)


def test_token_is_rejected_after_revocation_or_deactivation(team, api, workspace):
    first, second = api("first"), api("second")
    (token,) = first("GET", "/me/tokens")["rows"]
    second("DELETE", f"/me/tokens/{token['id']}", 404)
    assert first("GET", "/me")["name"] == "first"

    first("DELETE", f"/me/tokens/{token['id']}", 204)
    workspace.accounts.change("second", active=False)

    assert [api_client.client.get("/api/v1/me").status_code for api_client in (first, second)] == [401, 401]


def test_session_and_token_are_not_interchangeable(team, site, api, workspace):
    secret = workspace.accounts.start_session("owner")

    assert PageClient(site, "owner").client.get("/api/v1/me").status_code == 401
    api(None)("GET", "/me", 401, headers={"Authorization": f"Bearer {secret}"})
    assert "/sign-in" in api("owner").client.get("/projects/ads/").location
