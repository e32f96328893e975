"""The clauses and evidence of a gold item, and the differences between annotations."""

import pytest

from goldset.domain.evidence import EvidenceSpan
from goldset.domain.gold_clauses import ClauseAssessment, compute_gold_clauses, find_differing_clauses


def make_assessment(clauses="", unknown_clauses="", **ranges):
    """Return an assessment of one-letter codes. Each keyword is a code with the (start, end) of its span."""
    spans = tuple(EvidenceSpan(code, "text", *offsets) for code, offsets in ranges.items())
    return ClauseAssessment(tuple(clauses), tuple(unknown_clauses), spans)


@pytest.mark.parametrize(
    ("annotations", "expected_codes"),
    [
        ([("AB",), ("BA",)], ""),
        ([("ab",), ("AB",)], ""),
        ([("AB",), ("A",)], "B"),
        ([("A",), ("B",)], "AB"),
        ([("AB",), ("",)], ""),
        ([("AB",), ("A", "B")], ""),
        ([("AB",), ("A", "B"), ("A",)], "B"),
    ],
)
def test_find_differing_clauses_ignores_unassessed_clauses(annotations, expected_codes):
    assert find_differing_clauses([make_assessment(*codes) for codes in annotations]) == tuple(expected_codes)


@pytest.mark.parametrize(
    ("is_positive", "decision", "annotations", "expected"),
    [
        (True, None, [("AB",), ("A",)], ("A", "B")),
        (True, None, [("ab",), ("A",)], ("A", "b")),
        (True, None, [("AB",), ("",)], ("AB",)),
        (True, None, [("AB", "C"), ("A", "BC")], ("AB", "C")),
        (True, None, [("A", "B"), ("A",)], ("A",)),
        (True, ("B", "C"), [("A",), ("A",)], ("B", "C")),
        (True, ("",), [("AB",), ("A",)], ("A", "B")),
        (False, None, [("A", "C"), ("B", "C")], ("AB", "C")),
        (False, ("",), [("A", "C")], ("A",)),
        (False, ("", "C"), [], ("", "C")),
    ],
)
def test_compute_gold_clauses(is_positive, decision, annotations, expected):
    gold = compute_gold_clauses(
        is_positive, decision and make_assessment(*decision), [make_assessment(*codes) for codes in annotations]
    )

    assert gold == make_assessment(*expected)


@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        (None, make_assessment("A", "B", A=(0, 8))),
        (make_assessment("B"), make_assessment("B", B=(1, 2))),
        (make_assessment("AB", A=(6, 7)), make_assessment("AB", A=(6, 7))),
    ],
    ids=["union", "inherited", "own"],
)
def test_gold_evidence_is_decision_spans_or_union_for_gold_clauses(decision, expected):
    annotations = [make_assessment("AB", A=(0, 5), B=(1, 2)), make_assessment("A", A=(3, 8))]

    assert compute_gold_clauses(True, decision, annotations) == expected
