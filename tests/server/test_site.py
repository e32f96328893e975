"""Health checks, host and proxy checks, logs and metrics of the WSGI application."""

import json
import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families

from goldset.errors import InvalidInputError
from goldset.workspace.projects import ProjectsNamespace
from tests.support.serving import make_site
from tests.support.web import PageClient

pytestmark = pytest.mark.sqlite

FORWARDED_HEADERS = {
    "X-Forwarded-For": "192.0.2.1, 192.0.2.2",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Host": "a.example",
}


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "goldset.requests")
    return caplog


def test_readiness_depends_on_database_and_liveness_does_not(site, workspace):
    client = site.test_client()
    assert client.get("/readyz", headers={"Host": "192.0.2.7"}).status_code == 200

    with workspace.database.write() as connection:
        connection.exec_driver_sql("UPDATE goldset_version SET version_num = '9999'")

    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]


@pytest.mark.parametrize("path", ["/sign-in", "/static/goldset.css", "/api/v1/openapi.json", "/metrics", "/nothing"])
def test_unknown_host_is_rejected(workspace, path):
    client = make_site(workspace, public_url="https://gold.example").test_client()

    with client.get(path, headers={"Host": "gold.example"}) as known_response:
        assert known_response.status_code != 400
    for host in ("other.example", "gold.example.other.example", "sub.gold.example"):
        response = client.get(path, headers={"Host": host})
        assert (response.status_code, "GOLDSET_URL" in response.text) == (400, True)


@pytest.mark.parametrize(("url", "secure"), [(None, False), ("https://gold.example", True)])
def test_session_cookie_has_security_flags(workspace, url, secure):
    cookie = make_site(workspace, public_url=url).test_client().get("/sign-in").headers["Set-Cookie"]

    assert ("HttpOnly" in cookie, "SameSite=Lax" in cookie, "Secure" in cookie) == (True, True, secure)


@pytest.mark.parametrize(
    ("proxy", "address"), [("", "10.0.0.5"), ("10.0.1.0/24", "10.0.0.5"), ("::1, 10.0.0.0/24", "192.0.2.2")]
)
def test_forwarded_headers_apply_only_from_trusted_proxy(workspace, monkeypatch, log, proxy, address):
    monkeypatch.setenv("GOLDSET_PROXY", proxy)

    page = (
        make_site(workspace)
        .test_client()
        .get("/sign-in", headers=FORWARDED_HEADERS, environ_base={"REMOTE_ADDR": "10.0.0.5"})
    )

    assert (page.status_code, json.loads(log.messages[-1])["address"]) == (200, address)


def test_invalid_proxy_setting_is_rejected(workspace, monkeypatch):
    monkeypatch.setenv("GOLDSET_PROXY", "yes")

    with pytest.raises(InvalidInputError, match=r"GOLDSET_PROXY.*'yes'"):
        make_site(workspace)


def test_log_omits_secrets_and_user_text_even_after_exception(site, team, api, log, monkeypatch):
    owner, api_client = PageClient(site, "owner"), api("owner")
    invite = team.owner.people.add("ads", "new").invite_url.rpartition("/")[2]
    owner.get(f"/invite/{invite}")
    owner.get(f"/invite/{invite}/", 404)
    owner.get("/projects/ads/jobs/", q="confidential")
    owner.get("/projects/confidential/jobs/", 404)
    api_client("POST", "annotations", 404, json={"assignment": 1, "label": "NG", "rationale": "confidential"})
    monkeypatch.setattr(ProjectsNamespace, "status", lambda *_: {}["".join(["confi", "dential"])])
    assert api_client("GET", "status", 500)["error"]["code"] == "error"

    entries = [json.loads(record.message) for record in log.records if record.name == "goldset.requests"]
    assert [(entry["route"], entry["status"], entry["project"]) for entry in entries[:4]] == [
        ("/invite/<secret>", 200, None),
        ("unknown", 404, None),
        ("/projects/<project>/jobs/", 200, "ads"),
        ("/projects/<project>/jobs/", 404, None),
    ]
    assert "GET /api/v1/projects/<project>/status failed with KeyError" in log.text
    assert [secret for secret in (invite, api_client.token, "confidential") if secret in log.text] == []


def test_metrics_require_admin_and_count_requests_by_route(site, team, workspace, api):
    workspace.accounts.change("owner", is_admin=True)
    for _ in range(3):
        api("first")("POST", "next", 204)

    assert [api(name).client.get("/metrics").status_code for name in (None, "engineer")] == [401, 403]
    families = text_string_to_metric_families(api("owner").client.get("/metrics").text)
    samples = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert samples["goldset_requests_total", "POST", "/api/v1/projects/<project>/next", "204"] == 3
    assert samples["goldset_jobs", "waiting"] == 0
