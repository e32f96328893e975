"""Evidence spans on annotations and decisions."""

import pytest

from goldset.domain.evidence import EvidenceSpan
from goldset.errors import InvalidInputError
from goldset.services.decisions import Decision
from tests.support.annotation import annotate_next

TEXT = "👩‍⚕️ cafe\u0301\r\n必ず治る"


def make_span(start, end, clause="A-1", field="text"):
    return {"clause": clause, "field": field, "start": start, "end": end}


def get_gold_ranges(workspace):
    return [(span.clause, span.start, span.end) for span in workspace.items.get("ads", "ad").evidence]


def decide(workspace, *spans, clauses=("A-1",)):
    workspace.items.decide("ads", "ad", label="NG", rationale="Because.", clauses=clauses, evidence=spans)


@pytest.fixture(autouse=True)
def _add_item(workspace, team):
    for code in ("A-1", "B-1"):
        workspace.policy.write("ads", code, title="A clause")
    workspace.imports.add("ads", [{"id": "ad", "text": TEXT}])


def test_repeated_submit_is_idempotent_and_changed_spans_are_new_revision(workspace, team):
    arguments = {"label": "NG", "confidence": 5, "rationale": "Because.", "clauses": ["A-1"]}
    arguments["assignment"] = team.first.desk.next("ads").assignment
    spans = [make_span(14, len(TEXT), "a-1"), make_span(12, 15)]

    assert [team.first.desk.submit("ads", **arguments, evidence=spans).revision for _ in range(2)] == [1, 1]
    assert team.first.desk.submit("ads", **arguments, evidence=[make_span(0, 4)], revision=1).revision == 2

    first, second = workspace.items.get("ads", "ad").annotations
    assert [TEXT[span.start : span.end] for span in (*first.evidence, *second.evidence)] == ["必ず治る", "👩‍⚕️"]


def test_invalid_span_is_rejected_and_nothing_is_stored(workspace, team):
    for span in (
        make_span(0, len(TEXT) + 1),
        make_span(-1, 2),
        make_span(2, 2),
        make_span(0, 1, "B-1"),
        make_span(0, 1, field="headline"),
        make_span("0", 1),
        make_span(0, True),
        make_span(0, 1) | {"turn": 0},
        make_span(0, 1) | {"quote": "x"},
        {"clause": "A-1"},
        "A-1",
    ):
        with pytest.raises(InvalidInputError) as annotation_error:
            annotate_next(team.first, "NG", clauses=["A-1"], evidence=[span])
        with pytest.raises(InvalidInputError) as decision_error:
            decide(workspace, span)
        assert annotation_error.value.field == decision_error.value.field == "evidence"

    assert workspace.items.get("ads", "ad").revision == 1


def test_gold_spans_follow_decisions_and_undo(workspace, team):
    annotate_next(team.first, "NG", clauses=["A-1", "B-1"], evidence=[make_span(0, 4), make_span(5, 7, "B-1")])
    annotate_next(team.second, "NG", clauses=["A-1", "B-1"], evidence=[make_span(2, 6)])
    union = [("A-1", 0, 6), ("B-1", 5, 7)]
    assert get_gold_ranges(workspace) == union

    decide(workspace, clauses=["B-1"])
    assert get_gold_ranges(workspace) == [("B-1", 5, 7)]

    decide(workspace, make_span(12, 14))
    for _ in range(2):
        decide(workspace, make_span(14, 16))
    workspace.items.resolve("ads", {"ad": Decision("NG", "Bulk.", "edge")})
    assert get_gold_ranges(workspace) == [("A-1", 14, 16)]

    for expected in ([("A-1", 14, 16)], [("A-1", 12, 14)], [("B-1", 5, 7)], union):
        workspace.items.undo("ads", "ad")
        assert get_gold_ranges(workspace) == expected
    assert workspace.items.get("ads", "ad").decisions[-1].evidence == ()


def test_needs_evidence_requires_span_for_each_violated_clause(workspace, team):
    workspace.projects.change_settings("ads", needs_evidence=True)
    annotate_next(team.first, "OK", clauses=["B-1"])
    for write in (
        lambda: annotate_next(team.second, "NG", clauses=["A-1", "B-1"], evidence=[make_span(0, 4)]),
        lambda: decide(workspace),
        lambda: workspace.items.resolve("ads", {"ad": Decision("NG", "Bulk.", clauses=["A-1"])}),
    ):
        with pytest.raises(InvalidInputError) as error:
            write()
        assert error.value.field == "evidence"

    annotate_next(team.second, "NG", clauses=["A-1"], evidence=[make_span(0, 4)])
    decide(workspace)

    assert get_gold_ranges(workspace) == [("A-1", 0, 4)]


def test_replacing_text_drops_spans_and_replacing_metadata_keeps_them(workspace, team):
    annotate_next(team.first, "NG", clauses=["A-1"], evidence=[make_span(0, 4)])
    decide(workspace, make_span(12, 14))
    workspace.imports.add("ads", [{"id": "ad", "text": TEXT, "source": "feed"}], update=True)
    assert get_gold_ranges(workspace) == [("A-1", 12, 14)]

    workspace.imports.add("ads", [{"id": "ad", "text": "New"}], update=True)

    item = workspace.items.get("ads", "ad")
    assert [record.evidence for record in (item, *item.annotations, *item.decisions)] == [(), (), ()]


def test_span_in_swapped_pair_is_stored_on_original_answer(workspace):
    workspace.projects.create("pairs", kind="pairwise", quorum=1)
    workspace.policy.write("pairs", "A-1", title="A clause")
    workspace.people.add("pairs", "first", "annotator")
    rows = [{"id": index, "text": f"Question {index}", "answer_a": "a", "answer_b": "bb"} for index in range(30)]
    workspace.imports.add("pairs", rows)
    desk = workspace.acting_as("first").desk
    while (assigned_item := desk.next("pairs")).content.answer_a == "a":
        desk.skip("pairs", assignment=assigned_item.assignment)
    span = EvidenceSpan("A-1", "answer_a", 0, 2)
    label = workspace.projects.get("pairs").labels.names[0]

    desk.submit(
        "pairs", assignment=assigned_item.assignment, label=label, confidence=5, clauses=["A-1"], evidence=[span]
    )

    (id,) = workspace.items.ids("pairs", state="gold")
    assert workspace.items.get("pairs", id).evidence == (EvidenceSpan("A-1", "answer_b", 0, 2),)
    assert desk.get("pairs", assignment=assigned_item.assignment).answer.evidence == (span,)


def test_erasure_drops_spans(workspace, team):
    annotate_next(team.first, "NG", clauses=["A-1"], evidence=[make_span(0, 4)])
    decide(workspace, make_span(12, 14))

    workspace.upkeep.erase_item("ads", "ad")

    item = workspace.items.get("ads", "ad")
    assert {record.evidence for record in (*item.annotations, *item.decisions)} == {()}
