"""Named fields, clauses and evidence in model prompts and replies. All labels are model-labelled."""

import base64
import json

import pytest

from goldset.domain.content import Turn
from goldset.domain.replies import Reply, ReplyStatus
from goldset.errors import InvalidInputError
from goldset.judging.citations import aggregate_citations
from goldset.services.llm_tasks.repository import LlmTaskKind
from tests.support.llm_mock import make_completion, make_verdict
from tests.support.seed_data import make_png_upload

pytestmark = pytest.mark.sqlite

IMAGES = [make_png_upload(name) for name in ("banner", "logo")]
CHAT = [{"role": "user", "content": "Does it work?"}, {"role": "assistant", "content": "It cures everything."}]
ROW = {"id": "a", "headline": "Herbal tea", "chat": CHAT, "banner": "banner.png", "logo": "logo.png"}
EXPECTED_FIELDS = {
    "headline": "Herbal tea",
    "banner": {"image": 1},
    "chat": [CHAT[0], CHAT[1] | {"is_judged": True}],
    "logo": {"image": 2},
}
EVIDENCE = [{"clause": "H-1", "quote": "cures everything"}]


@pytest.fixture(autouse=True)
def _create_project(workspace):
    workspace.projects.create("ads", fields=["headline:text", "banner:image", "chat:messages", "logo:image"])
    for code in ("H-1", "M-1"):
        workspace.policy.write("ads", code, title=f"Rule {code}")


@pytest.fixture
def gold_path(workspace, tmp_path):
    rows = [ROW | {"gold": "NG", "clauses": "H-1"}, {"id": "b", "headline": "Linen sheets", "gold": "OK"}]
    workspace.imports.add("ads", rows, images=IMAGES)
    workspace.releases.create("ads", "v1")
    workspace.releases.export("ads", "v1", tmp_path / "v1")
    return tmp_path / "v1"


def respond_with_citations(request):
    if "chat" not in request.data["fields"]:
        return make_verdict("OK")
    return make_completion(json.dumps({"label": "NG", "clauses": ["h-1", "X-9"], "evidence": EVIDENCE}))


def assert_request_has_all_fields(request):
    assert request.data == {"fields": EXPECTED_FIELDS}
    urls = [part["image_url"]["url"] for part in request.body["messages"][1]["content"][1:]]
    assert [base64.b64decode(url.partition(",")[2]) for url in urls] == [image.data for image in IMAGES]


def list_reply_keys(request):
    return request.body["response_format"]["json_schema"]["schema"]["required"]


def test_judge_receives_fields_and_reports_clauses_and_evidence(workspace, gold_path, run, mock, lines, out):
    mock.respond = respond_with_citations

    run(gold_path)

    request = next(request for request in mock.requests if "chat" in request.data["fields"])
    assert_request_has_all_fields(request)
    assert list_reply_keys(request) == ["reasoning", "label", "clauses", "evidence"]
    assert {item_id: (line["prediction"], line["clauses"], line["evidence"]) for item_id, line in lines().items()} == {
        "a": ("NG", ["H-1"], EVIDENCE),
        "b": ("OK", [], []),
    }


def test_judge_with_rubric_is_not_asked_for_clauses(gold_path, run, mock, lines):
    run(gold_path, rubric="Flag health claims.")

    assert (list_reply_keys(mock.requests[0]), "clauses" in lines()["a"]) == (["reasoning", "label"], False)


def test_judge_task_scores_run_with_citations(workspace, gold_path, mock):
    mock.respond = respond_with_citations
    workspace.judges.add_endpoint("Judge", base_url=mock.url, model="judge-1")

    result = workspace.judges.work("ads", workspace.judges.begin("ads", LlmTaskKind.RUN, "Judge", {"version": "v1"}))

    assert (result["finished"], result["problem"], len(workspace.runs.list("ads"))) == (True, None, 1)
    assert "clauses" in list_reply_keys(mock.requests[0])


def test_citations_need_half_of_replies_and_ignore_malformed_entries():
    objects = [
        {"clauses": ["H-1", "M-1", "M-1", None, {}], "evidence": [*EVIDENCE, {"clause": "M-1", "quote": "tea"}, 3]},
        {"clauses": "H-1", "evidence": [*EVIDENCE, {"clause": "H-1", "quote": None}]},
        {"evidence": "cures"},
    ]
    replies = [Reply(ReplyStatus.OK, json.dumps(data)) for data in objects]

    assert aggregate_citations(replies, ["H-1", "M-1"]) == {"clauses": ["H-1"], "evidence": EVIDENCE}


def test_prelabeling_receives_all_fields(workspace, mock):
    workspace.imports.add("ads", [ROW], images=IMAGES)

    assert workspace.judges.generate("ads", label=True, base_url=mock.url, model="judge-1").added == 1
    assert_request_has_all_fields(mock.requests[0])


def test_generated_items_have_named_fields(workspace, mock):
    workspace.imports.add("ads", [{"id": "b", "headline": "Linen sheets", "gold": "OK", "category": "safe"}])
    items = [{"headline": "Herbal tea", "chat": CHAT}, {"headline": "Sale", "chat": ["no role"]}, "plain text"]
    items.append({"headline": "Linen sheets!", "chat": []})
    mock.queue_responses(*(make_completion(json.dumps({"text": item, "label": "OK"})) for item in items))

    result = workspace.judges.generate(
        "ads", categories=["safe"], count=4, use_gold=True, base_url=mock.url, model="writer-1", concurrency=1
    )

    assert (result.added, result.unreadable, result.duplicates) == (1, 2, 1)
    assert mock.requests[0].data["examples"] == [{"headline": "Linen sheets"}]
    (item_id,) = (row.id for row in workspace.items.list("ads").rows if row.id != "b")
    turns = tuple(Turn(**turn) for turn in CHAT)
    expected = {"headline": "Herbal tea", "banner": None, "chat": turns, "logo": None}
    assert workspace.items.get("ads", item_id).content.fields == expected


def test_generation_rejects_project_with_only_images(workspace, mock):
    workspace.projects.create("banners", fields=["banner:image"])

    with pytest.raises(InvalidInputError):
        workspace.judges.generate("banners", count=1, rubric="No claims.", base_url=mock.url, model="writer-1")

    assert mock.requests == []
