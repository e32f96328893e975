"""Imports of other tools' exports with several choices or spans."""

import pytest

from goldset.errors import InvalidInputError

pytestmark = pytest.mark.sqlite


def list_annotations(workspace, id):
    return [(vote.label, sorted(vote.clauses)) for vote in workspace.items.get("mod", id).votes]


def test_label_studio_choice_order_is_no_disagreement(workspace, shared):
    workspace.imports.create("mod", shared / "inputs/shapes/labelstudio-multi-choice.json")

    assert list_annotations(workspace, "1") == [("NG", ["health", "money"])] * 2
    assert [workspace.items.get("mod", id).gold for id in "12"] == ["NG", "OK"]


def test_prodigy_binary_labels_are_clauses(workspace, shared):
    workspace.imports.create("mod", shared / "inputs/shapes/prodigy-two-binary-labels.jsonl")

    expected = [("NG", ["SCAM", "SPAM"]), ("OK", []), ("NG", ["SPAM"]), ("NG", ["SCAM"])]
    assert [list_annotations(workspace, id) for id in "1234"] == [[annotation] * 2 for annotation in expected]


def test_doccano_spans_are_evidence(workspace, shared):
    workspace.imports.create("mod", shared / "inputs/shapes/doccano-spans.zip")

    (span,) = workspace.items.get("mod", "2").votes[0].evidence
    assert (span.clause, span.start, span.end) == ("NUM", 7, 8)
    assert workspace.projects.get("mod").labels.names == ("NG", "OK")


def test_doccano_merged_labels_are_rejected(workspace, shared):
    with pytest.raises(InvalidInputError) as error:
        workspace.imports.create("mod", shared / "inputs/shapes/doccano-shared.zip")

    assert ["line 1" in problem for problem in error.value.problems] == [True]
