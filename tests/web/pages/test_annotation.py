"""The annotation pages without JavaScript."""

from datetime import timedelta

import pytest

from goldset.domain.enums import TaskKind
from goldset.services.annotation import assignments
from goldset.web.pages.annotation import build_annotation_layout

pytestmark = pytest.mark.sqlite

ANNOTATION_URL = "/projects/ads/desk"


def get_hidden_fields(page):
    return {field["name"]: field["value"] for field in page.select("#annotation-form [type=hidden]")}


def test_annotator_responses_contain_no_hidden_values(workspace, team, visit):
    secret = {"category": "trap", "group": "SECRET", "note": "SECRET", "tags": "SECRET", "channel": "email"}
    annotation = {"annotator": "SECRET", "label": "NG", "rationale": "SECRET"}
    workspace.imports.add(
        "ads", [{"id": f"SECRET{n}", "text": f"advert {n}", **secret, **annotation} for n in range(3)]
    )
    workspace.projects.change_settings("ads", shown_columns=["channel"])
    first = visit("first")
    page = first.get(ANNOTATION_URL)
    form_data = {**get_hidden_fields(page), "label": "OK", "confidence": 5}
    reply = first.client.post(f"{ANNOTATION_URL}/answer", data=form_data, headers={"Accept": "application/json"})

    for body in (
        str(page),
        reply.text,
        str(first.get(f"{ANNOTATION_URL}/back")),
        str(first.get(f"{ANNOTATION_URL}/work")),
    ):
        assert "advert" in body
        assert "SECRET" not in body
    assert "email" in reply.json["html"]
    assert not page.select("[selected], #annotation-form [checked]")
    visit("second").get(f"{ANNOTATION_URL}/work/{form_data['assignment']}", status=404)


def test_rejected_annotation_preserves_input(workspace, team, visit):
    workspace.policy.write("ads", "A-1", title="Cures")
    workspace.imports.add("ads", [{"id": "a", "text": "advert"}])
    first = visit("first")
    form_data = {
        **get_hidden_fields(first.get(ANNOTATION_URL)),
        "label": "NG",
        "confidence": 4,
        "rationale": "one\r\ntwo",
    }

    page = first.post(f"{ANNOTATION_URL}/answer", form_data, status=422)

    assert page.select_one("#submit-error:not([hidden]) p").text
    assert [field["value"] for field in page.select("#annotation-form [checked]")] == ["NG", "4"]
    assert "No items to annotate" in first.post(f"{ANNOTATION_URL}/answer", {**form_data, "clauses": "A-1"}).words
    assert team.first.desk.my_work("ads").rows[0].answer.rationale == "one\ntwo"


@pytest.mark.parametrize("field", ["assignment", "confidence", "seconds", "revision", "policy_version", "clauses"])
def test_malformed_field_causes_no_server_error(workspace, team, visit, field):
    workspace.imports.add("ads", [{"id": str(n), "text": "advert"} for n in range(6)])
    first = visit("first")
    for value in ("nan", "9" * 30, "-1", "\x00", ""):
        form_data = {**get_hidden_fields(first.get(ANNOTATION_URL)), "label": "OK", "confidence": 4, field: value}
        assert first.client.post(f"{ANNOTATION_URL}/answer", data=form_data).status_code in (303, 404, 422)


def test_heartbeat_renews_lease(workspace, team, visit, monkeypatch):
    workspace.projects.change_rules("ads", quorum=1)
    workspace.imports.add("ads", [{"id": "a", "text": "advert"}])
    first, start = visit("first"), assignments.get_current_time()
    fields = get_hidden_fields(first.get(ANNOTATION_URL))
    monkeypatch.setattr(assignments, "get_current_time", lambda: start + timedelta(minutes=14))
    assert first.client.post(f"{ANNOTATION_URL}/pulse", data=fields).json == {"done": 0, "left": 1, "more": False}

    monkeypatch.setattr(assignments, "get_current_time", lambda: start + timedelta(minutes=20))
    assert team.second.desk.next("ads") is None
    monkeypatch.setattr(assignments, "get_current_time", lambda: start + timedelta(minutes=30))
    assert team.second.desk.next("ads") is not None


def test_content_warning_is_shown_after_each_sign_in(workspace, team, visit):
    workspace.projects.change_settings("ads", content_warning="Injuries")
    workspace.imports.add("ads", [{"id": "a", "text": "advert"}])
    first = visit("first")
    page = first.get(ANNOTATION_URL)
    assert ("Injuries" in page.words, "advert" in page.words) == (True, False)

    assert first.post(page.url, {"blur": "all", "break_minutes": 30}).select(".blur-all .blurred #item")
    new_session_page = visit("first").get(ANNOTATION_URL)
    assert [field["value"] for field in new_session_page.select("main [checked], main [selected]")] == ["all", "30"]


@pytest.mark.parametrize(
    "labels", [None, ["safe", "spam", "abuse", "Yes", "Zed", "rude"], ["違反", "安全"], list(map(str, range(1, 31)))]
)
@pytest.mark.parametrize("kind", [TaskKind.REVIEW, TaskKind.RATING])
def test_shortcut_keys_are_unique(workspace, kind, labels):
    layout = build_annotation_layout(workspace.projects.create("keys", kind=kind, labels=labels))
    keys = [*filter(None, (label.key for label in layout.labels)), *layout.confidence_keys, *layout.keys.values()]
    assert len(keys) == len(set(keys))
    assert all([*layout.keys.values(), *(label.key for label in layout.labels[:10])])
