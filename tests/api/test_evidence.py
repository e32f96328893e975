"""The clause rule and evidence spans in the JSON API."""

import pytest

from tests.support.annotation import add_items, annotate_next

pytestmark = pytest.mark.sqlite


def test_clause_dispute_is_resolved_by_rule_or_decision(workspace, team, api):
    for code in ("A-1", "B-1"):
        workspace.policy.write("ads", code, title="A clause")
    add_items(workspace, 1)
    owner, annotator = api("owner"), api("first")
    span = {"clause": "A-1", "field": "text", "start": 0, "end": 4, "turn": None}
    body = {"label": "NG", "rationale": "Because.", "clauses": ["A-1"]}
    annotation = body | {"assignment": annotator("POST", "next")["assignment"], "confidence": 5}
    response = annotator("POST", "annotations", 422, json=annotation | {"evidence": [span | {"end": 7}]})
    assert response["error"]["field"] == "evidence"
    annotator("POST", "annotations", json=annotation | {"evidence": [span]})
    annotate_next(team.second, "NG", clauses=["A-1", "B-1"])
    assert owner("GET", "item?id=item-0")["reason"] == "clauses"

    owner("PATCH", "rules", json={"needs_same_clauses": False})
    item = owner("GET", "item?id=item-0")
    assert (item["clauses"], item["unknown_clauses"], item["evidence"]) == (["A-1"], ["B-1"], [span])

    owner("POST", "decisions", 204, json=body | {"id": "item-0", "evidence": [span | {"start": 2}]})
    assert owner("GET", "item?id=item-0")["evidence"] == [span | {"start": 2}]
