"""Single sign-on, against an OpenID Connect provider on loopback."""

import subprocess
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
import requests

from goldset.errors import InvalidInputError
from goldset.workspace.accounts import SingleSignOnNamespace
from tests.support.serving import find_free_port, is_listening, make_site, wait_until

pytestmark = pytest.mark.sqlite


@pytest.fixture(scope="module")
def issuer():
    port = find_free_port()
    # The provider needs an older Authlib than goldset's, so it has an environment of its own.
    command = ["uvx", "--with", "authlib<1.10", "oidc-provider-mock==0.3.4", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port), 240)
            yield f"http://127.0.0.1:{port}"
        finally:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.terminate()
            process.terminate()


def configure_oidc(monkeypatch, issuer):
    for name, value in {"ISSUER": issuer, "CLIENT_ID": "goldset", "CLIENT_SECRET": "secret"}.items():
        monkeypatch.setenv(f"GOLDSET_OIDC_{name}", value)


@pytest.fixture
def site(workspace, team, issuer, monkeypatch):
    configure_oidc(monkeypatch, issuer)
    return make_site(workspace)


@pytest.fixture
def at_provider(issuer):
    """Return a function that signs a browser in at the provider, and returns the callback URL."""

    def sign_in_at_provider(browser, subject, start="/sso/start", referrer="http://localhost/sign-in", **claims):
        requests.put(f"{issuer}/users/{subject}", json=claims).raise_for_status()
        authorization_url = browser.get(start, headers={"Referer": referrer}).location
        assert {"state", "nonce", "code_challenge"} <= parse_qs(urlsplit(authorization_url).query).keys()
        return requests.post(authorization_url, {"sub": subject}, allow_redirects=False).headers["Location"]

    return sign_in_at_provider


@pytest.fixture
def sign_on(site, workspace, at_provider):
    """Return a function that returns the name of an identity's account, or the HTTP status of its rejection."""

    def sign_in(subject, **options):
        browser = site.test_client()
        response = browser.get(at_provider(browser, subject, **options))
        with browser.session_transaction() as session:
            secret = session.get("secret")
        return workspace.accounts.identify("session", secret).name if secret else response.status_code

    return sign_in


@pytest.mark.sso
def test_new_identity_gets_account_without_projects(site, at_provider):
    browser = site.test_client()
    assert "/sso/start" in browser.get("/sign-in").text

    response = browser.get(at_provider(browser, "1", "/sso/start?next=/projects/ads/", preferred_username="reviewer"))

    assert response.location == "/projects/ads/"
    assert browser.get(response.location).status_code == 404


@pytest.mark.sso
def test_subject_selects_account_regardless_of_name_or_unverified_email(sign_on, team):
    team.owner.people.add("ads", "boss@example.com", "engineer")

    name = sign_on("2", preferred_username="owner", email="boss@example.com", email_verified=False)

    assert name.startswith("owner-")
    assert sign_on("2", preferred_username="renamed") == name
    assert sign_on("3", preferred_username="owner") not in (name, "owner")


@pytest.mark.sso
def test_verified_email_claims_only_unjoined_account(sign_on, team, site):
    link = team.owner.people.add("ads", "reviewer@example.com").invite_url

    assert sign_on("4", email="Reviewer@example.com", email_verified=True) == "reviewer@example.com"
    assert sign_on("5", email="reviewer@example.com", email_verified=True).startswith("reviewer-")
    assert site.test_client().get(urlsplit(link).path).status_code == 404


@pytest.mark.sso
def test_invitation_links_identity_to_account_once(sign_on, team):
    link, other_link = (team.owner.people.add("ads", name, base_url="http://localhost").invite_url for name in "ab")

    assert sign_on("6", referrer=link.replace("localhost", "other.example")).startswith("user-")
    assert sign_on("7", referrer=link) == "a"
    assert sign_on("8", referrer=link) == 404
    assert sign_on("7", referrer=other_link) == 409
    assert sign_on("7") == "a"


@pytest.mark.sso
def test_deactivated_user_is_rejected(sign_on, workspace):
    workspace.accounts.change(sign_on("9"), active=False)

    assert sign_on("9") == 403


@pytest.mark.sso
def test_callback_is_valid_once_in_originating_browser(site, at_provider):
    browser = site.test_client()
    callback_url = at_provider(browser, "10")

    assert site.test_client().get(callback_url).status_code == 403
    assert [browser.get(callback_url).status_code for _ in range(2)] == [303, 403]
    assert browser.get("/sso/callback?error=access_denied").status_code == 403


def test_same_subject_at_other_issuer_is_different_user(workspace):
    sessions = [
        SingleSignOnNamespace(workspace.database, workspace.actor).sign_on(
            {"iss": f"https://{host}.example", "sub": "1"}
        )
        for host in "aba"
    ]

    first, second, again = (workspace.accounts.identify("session", secret).name for secret in sessions)
    assert first == again != second


def test_single_sign_on_is_disabled_without_provider(workspace):
    browser = make_site(workspace).test_client()

    assert "/sso/" not in browser.get("/sign-in").text
    assert browser.get("/sso/start").status_code == 404


def test_unreachable_provider_shows_error_page(workspace, monkeypatch):
    configure_oidc(monkeypatch, f"http://127.0.0.1:{find_free_port()}")

    page = make_site(workspace).test_client().get("/sso/start")

    assert (page.status_code, "provider is not responding" in page.text) == (503, True)


@pytest.mark.parametrize("issuer", ["", "http://id.example"])
def test_unsafe_or_partial_settings_prevent_startup(workspace, monkeypatch, issuer):
    configure_oidc(monkeypatch, issuer)

    with pytest.raises(InvalidInputError, match="GOLDSET_OIDC_ISSUER"):
        make_site(workspace)
