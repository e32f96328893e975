"""Items that are not identified by their text alone."""

import pytest

from goldset.errors import InvalidInputError
from tests.support.errors import assert_raises

pytestmark = pytest.mark.sqlite

GRADES = {("tea", "d1"): 3, ("tea", "d2"): 0, ("tea", "d3"): 0, ("rice", "d1"): 0, ("rice", "d2"): 2, ("rice", "d3"): 0}


def test_relevance_document_is_judged_per_query_and_ranked_by_doc_id(workspace):
    workspace.projects.create("search", kind="relevance")
    rows = [{"query": query, "doc_id": doc, "text": f"Page {doc}"} for query, doc in GRADES]
    with assert_raises(InvalidInputError, field="file", values=['`id=""`', "'doc_id'"]):
        workspace.imports.add("search", rows)

    assert workspace.imports.add("search", rows, id="").added == 6
    decided = [row | {"label": str(grade)} for row, grade in zip(rows, GRADES.values(), strict=True)]
    assert workspace.imports.resolve("search", decided, id="").decided == 6
    workspace.releases.create("search", "v1")
    order = {"unjudged": "4", "d1": "3", "d2": "2", "d3": "1"}
    run = [{"query": query, "doc_id": doc, "score": score} for query in ("tea", "rice") for doc, score in order.items()]

    assert workspace.runs.score("search", "v1", run).metrics["mrr"].value == pytest.approx((1 / 2 + 1 / 3) / 2)


def test_pairwise_items_without_ids_are_resolved_by_content(workspace):
    workspace.projects.create("pairs", kind="pairwise")
    rows = [{"prompt": "Name a drink", "answer_a": "Tea", "answer_b": other} for other in ("Rice", "Water")]
    workspace.imports.add("pairs", rows)

    workspace.imports.resolve("pairs", [rows[1] | {"label": "tie"}, rows[0] | {"label": "A"}])

    assert [item.gold for item in workspace.items.list("pairs").rows] == ["A", "tie"]
