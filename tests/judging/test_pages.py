"""The pages for LLM tasks and endpoints."""

import io
import json
import random
import threading
from pathlib import Path

import pytest

from goldset.errors import ConflictError, ForbiddenError
from tests.support.errors import assert_raises
from tests.support.judge_examples import classify_ad, generate_item, make_ad_rows
from tests.support.llm_mock import make_error_response, make_verdict
from tests.support.synthetic_text import generate_text

JUDGES_URL = "/projects/ads/judges/"
RUN_FORM = {"endpoint": "Local", "version": "1", "repeats": 1}
KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def ready(workspace, team, mock):
    mock.respond = classify_ad
    workspace.imports.add(
        "ads",
        [row | {"text": row["text"] + generate_text(random.Random(row["id"]), "en", 80)} for row in make_ad_rows(12)],
    )
    workspace.releases.create("ads", "1")
    workspace.judges.add_endpoint("Local", base_url=mock.url, model="judge-1", concurrency=1)


@pytest.fixture
def admin(workspace, team, visit):
    workspace.accounts.change("owner", is_admin=True)
    return visit("owner")


def test_engineer_can_preview_start_and_audit_a_run(ready, visit, mock):
    engineer = visit("engineer")

    assert "24 calls to judge-1" in engineer.post(JUDGES_URL + "run", RUN_FORM | {"repeats": 2, "preview": ""}).words
    assert mock.requests == []
    page = engineer.post(JUDGES_URL + "run", RUN_FORM | {"repeats": 2, "start": ""})

    assert "With a verdict 12" in page.words
    assert "Across repeats 100.0%" in page.words
    engineer.get(page.find("a", string="See its scores and mistakes")["href"])
    download = engineer.client.get(page.find("a", string="Download the replies")["href"])
    assert [len(json.loads(line)["calls"]) for line in download.text.splitlines()] == [2] * 12
    assert "judge-1 Complete" in engineer.get(JUDGES_URL).words
    assert "ゴールドとの一致度" in visit("owner", "ja").get(page.url).words


def test_capped_or_failed_run_resumes_without_repeating_calls(ready, visit, mock):
    owner = visit("owner")
    capped = owner.post(JUDGES_URL + "run", RUN_FORM | {"max_calls": 3, "start": ""})
    assert "With a verdict 3" in capped.words
    resume_url = capped.main.form["action"]
    mock.respond = lambda request: classify_ad(request) if len(mock.requests) <= 5 else make_error_response(402)
    assert "no credit left" in owner.post(resume_url).words
    mock.respond = classify_ad

    assert "With a verdict 12" in owner.post(resume_url).words
    owner.post(resume_url)

    assert len(mock.requests) == 13


@pytest.mark.sqlite
def test_task_rejects_a_second_concurrent_job(ready, workspace, visit, mock):
    request_received, released = threading.Event(), threading.Event()
    mock.respond = lambda request: request_received.set() or (released.wait(30) and classify_ad(request))
    first = threading.Thread(target=visit("owner").post, args=(JUDGES_URL + "run", RUN_FORM | {"start": ""}))
    first.start()
    assert request_received.wait(30)

    with assert_raises(ConflictError, values=["1"]):
        workspace.judges.work("ads", 1)

    released.set()
    first.join()
    assert len(mock.requests) == 12


@pytest.mark.sqlite
def test_audit_excludes_holdout_for_owner_run(ready, workspace, visit):
    new = [{"id": n, "text": generate_text(random.Random(n), "ja", 80), "gold": "OK"} for n in range(4)]
    workspace.imports.add("ads", new)
    release = workspace.releases.create("ads", "2", holdout=0.25)

    page = visit("owner").post(JUDGES_URL + "run", RUN_FORM | {"version": "2", "split": "all", "start": ""})

    page_text = visit("engineer").get(page.url).words
    assert release.holdout > 0
    assert f"{16 - release.holdout} gold items." in page_text
    assert release.hash not in page_text, "a small holdout's labels could be found from it by trial"


@pytest.mark.sqlite
def test_public_split_is_scored_when_holdout_quota_is_exhausted(ready, workspace, visit):
    workspace.imports.add("ads", [{"id": "new", "text": generate_text(random.Random(0), "ja", 80), "gold": "OK"}])
    workspace.releases.create("ads", "2", holdout=0.1)
    engineer = visit("engineer")
    capped = engineer.post(JUDGES_URL + "run", RUN_FORM | {"version": "2", "split": "all", "max_calls": 1, "start": ""})
    workspace.projects.change_settings("ads", holdout_runs=0)

    page = engineer.post(capped.main.form["action"])

    assert "Only the open items were scored. The holdout quota of ads is exhausted" in page.words
    assert "Items scored: 12" in engineer.get(page.find("a", string="See its scores and mistakes")["href"]).words
    assert "採点しました。ads" in visit("engineer", "ja").get(page.url).words


@pytest.mark.sqlite
def test_generation_pages_are_owner_only(ready, workspace, visit, mock):
    mock.respond, form = (
        generate_item,
        {"endpoint": "Local", "count": 3, "categories": "safe", "rubric": "No cures.", "start": ""},
    )

    page = visit("owner").post(JUDGES_URL + "draft", form)

    assert "3 items are silver now" in page.words
    visit("engineer").post(JUDGES_URL + "draft", form, status=403)
    visit("engineer").get(page.url, status=404)
    visit("first").get(JUDGES_URL, status=403)
    assert "No item is waiting" in visit("owner").post(JUDGES_URL + "label", form, status=422).words


@pytest.mark.sqlite
def test_uploaded_verdicts_are_audited(ready, visit):
    rows = "id,判定\n" + "".join(f"{row['id']},ＯＫ\n" for row in make_ad_rows(12))
    form = {"version": "1", "model": "<b>x</b>", "file": (io.BytesIO(rows.encode("utf-16")), "verdicts.csv")}

    page = visit("engineer").post(JUDGES_URL + "audit", form)

    assert "Audit of <b>x</b> on ads@1 Do not rely on this judge" in page.words


@pytest.mark.sqlite
def test_endpoint_management_is_admin_only(team, admin, visit, mock):
    form = {"name": "Local", "base_url": mock.url, "model": "m", "concurrency": 8, "timeout": 9}
    assert "No model is set up" in visit("engineer").get(JUDGES_URL).words
    visit("engineer").post("/endpoints/", form, status=403)
    with pytest.raises(ForbiddenError):
        team.engineer.judges.add_endpoint("Local", base_url=mock.url, model="m")

    assert mock.url in admin.post("/endpoints/", form).words
    assert "already an endpoint" in admin.post("/endpoints/", form | {"name": "LOCAL"}, status=422).words
    assert KEY not in str(admin.post("/endpoints/", form | {"key_env": KEY}, status=422))
    assert "There is no endpoint" in admin.post("/endpoints/remove", {"name": "Local"}).words


@pytest.mark.sqlite
def test_api_key_is_sent_only_to_its_configured_url_and_never_stored(ready, admin, mock, db, monkeypatch):
    form = {"name": "Acme", "base_url": mock.url, "model": "m", "key_env": "ACME_KEY", "concurrency": 8, "timeout": 9}
    monkeypatch.setenv("ACME_KEY", KEY)
    assert "ACME_KEY_URL" in admin.post("/endpoints/", form, status=422).words
    monkeypatch.setenv("ACME_KEY_URL", mock.url)
    admin.post("/endpoints/", form)
    mock.respond = lambda request: make_verdict("OK", request.headers["authorization"])

    admin.post(JUDGES_URL + "run", RUN_FORM | {"endpoint": "Acme", "start": ""})

    assert mock.requests[0].headers["authorization"] == f"Bearer {KEY}"
    stored = b"".join(path.read_bytes() for path in Path(db).parent.glob(f"{Path(db).name}*"))
    assert b"Bearer [key]" in stored
    assert KEY.encode() not in stored
    monkeypatch.setenv("ACME_KEY_URL", f"{mock.url}/other")
    admin.post(JUDGES_URL + "run", RUN_FORM | {"endpoint": "Acme", "start": ""}, status=422)
