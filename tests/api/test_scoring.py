"""Scoring on the server: by the API, and by `goldset score URL`."""

import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas
import pytest

import goldset
from tests.support.serving import find_free_port

pytestmark = pytest.mark.sqlite

GOLD = {f"item-{n}": "NG" if n % 2 else "OK" for n in range(40)}


def make_predictions(error_count):
    opposite_labels = {"NG": "OK", "OK": "NG"}
    return pandas.DataFrame(
        {"id": id, "prediction": opposite_labels[label] if n < error_count else label}
        for n, (id, label) in enumerate(GOLD.items())
    )


@pytest.fixture
def gold(team, tmp_path):
    team.owner.imports.add(
        "ads", [{"id": id, "text": f"{hash((n, 1))}", "gold": GOLD[id]} for n, id in enumerate(GOLD)]
    )
    make_predictions(4).to_csv(tmp_path / "a.csv", index=False)
    make_predictions(16).to_csv(tmp_path / "b.csv", index=False)


@pytest.fixture
def release(gold, team):
    return team.owner.releases.create("ads", "v1")


def test_run_is_scored_stored_listed_and_removed(release, api, tmp_path):
    engineer = api("engineer")
    for name in ("a.csv", "b.csv"):
        form = {"file": (io.BytesIO((tmp_path / name).read_bytes()), name), "gates": ["recall>=0.9"]}
        report = engineer("POST", "releases/v1/runs", 202, data=form)["result"]

    assert report["counts"] == {"tp": 12, "fn": 8, "fp": 8, "tn": 12}
    page = engineer("GET", "runs?limit=1")
    (newer,), (older,) = page["rows"], engineer("GET", f"runs?limit=1&after={page['next']}")["rows"]
    assert (newer["name"], older["name"]) == ("b", "a")
    first_page = engineer("GET", f"runs/{older['id']}/items?limit=3")
    mistakes = first_page["rows"] + engineer("GET", f"runs/{older['id']}/items?after={first_page['next']}")["rows"]
    assert sorted(row["id"] for row in mistakes) == list(GOLD)[:4]
    assert len(engineer("GET", "releases/v1/leaderboard")["runs"]) == 2
    engineer("DELETE", f"runs/{older['id']}", 204)
    engineer("GET", f"runs/{older['id']}", 404)


def test_prediction_source_cannot_be_server_path(release, api, tmp_path):
    job = api("engineer")("POST", "releases/v1/scores", 202, json={"predictions": [str(tmp_path / "a.csv")]})

    assert job["error"]["code"] == "not_found"


def test_remote_scoring_matches_local_scoring(release, team, server, db, cli, monkeypatch):
    url = f"{server.url}/projects/ads/releases/v1"
    assert "GOLDSET_TOKEN" in cli("score", url, "a.csv", status=2)
    monkeypatch.setenv("GOLDSET_TOKEN", "gs_wrong")
    assert cli("score", url, "a.csv", "--json", status=2)["error"]["code"] == "not_signed_in"
    monkeypatch.setenv("GOLDSET_TOKEN", team.engineer.accounts.create_token())

    for command, status in {("score", "a.csv"): 0, ("score", "b.csv"): 1, ("compare", "a.csv", "b.csv"): 1}.items():
        options = *command[1:], "--gate", "recall>=0.9", "--json"
        assert cli(command[0], url, *options, status=status) == cli(
            "--db", db, command[0], "ads@v1", *options, status=status
        )

    assert goldset.score(url, make_predictions(2)).to_dict()["counts"] == {"tp": 19, "fn": 1, "fp": 1, "tn": 19}
    assert "no release 'v9'" in cli("score", url.replace("v1", "v9"), "a.csv", status=2)
    assert "nothing" in cli("score", url, "a.csv", "--prediction", "nothing", status=2)


def test_remote_submission_shows_quota_first_and_returns_one_bit(gold, team, server, cli, monkeypatch):
    team.owner.releases.create("ads", "v1", holdout=0.5)
    team.owner.projects.change_settings("ads", acceptance_gates=["mcc>=1"])
    monkeypatch.setenv("GOLDSET_TOKEN", team.engineer.accounts.create_token())
    holdout_ids = [row.id for row in team.owner.items.list("ads", only="holdout").rows]
    url = f"{server.url}/projects/ads/releases/v1"

    assert cli("score", url, "b.csv", "--json")["holdout"] is None
    output = cli("score", url, "b.csv", "--split", "holdout", status=1)
    report = cli("score", url, "b.csv", "--split", "all", "--json", status=1)

    assert output.index("10 of 10") < output.index("FAIL") < output.index("9 of 10")
    assert report["submission"] == {"status": "failed", "quota": 10, "remaining": 9}
    assert (report["holdout"]["items"], report["holdout"]["metrics"]) == (20, {})
    assert [item_id for item_id in holdout_ids if f"'{item_id}'" in str(report)] == []


def test_remote_scoring_does_not_follow_redirect(cli, monkeypatch):
    paths = []

    class RedirectHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response_only(302)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    monkeypatch.setenv("GOLDSET_TOKEN", "gs_token")
    with HTTPServer(("127.0.0.1", 0), RedirectHandler) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01]).start()
        output = cli("score", f"http://127.0.0.1:{mock.server_port}/projects/審査/releases/v1", "a.csv", status=2)
        mock.shutdown()

    assert ("HTTP 302" in output, paths) == (True, ["/api/v1/projects/%E5%AF%A9%E6%9F%BB/releases/v1"])
    unreachable_url = f"http://127.0.0.1:{find_free_port()}/projects/ads/releases/v1"
    assert cli("score", unreachable_url, "a.csv", "--json", status=2)["error"]["code"] == "unavailable"
