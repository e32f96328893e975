"""Decisions, undo, reopening and the dispute queue."""

import pytest

from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from goldset.services.decisions import Decision, ResolutionCounts
from tests.support.annotation import add_items, annotate_all, annotate_next, get_state_counts


@pytest.fixture
def disputed(workspace, team):
    """Three items, each with an NG from `first` and an OK from `second`."""
    add_items(workspace, 3, category="edge")
    annotate_all(team.first, "NG")
    annotate_all(team.second, "OK")
    return team.owner.items


def test_undo_restores_previous_decision_and_keeps_history(workspace, disputed):
    disputed.decide("ads", "item-0", label="NG", rationale="First.", category="violation")
    for _ in range(2):  # a form sent twice is one decision
        disputed.decide("ads", "item-0", exclude=True, rationale="Second.")
    assert get_state_counts(workspace) == (0, 2, 0, 1)

    disputed.undo("ads", "item-0")
    item = disputed.get("ads", "item-0")
    assert (item.gold, item.category, item.decision.rationale) == ("NG", "violation", "First.")

    disputed.undo("ads", "item-0")
    item = disputed.get("ads", "item-0")
    assert (item.state, item.category, len(item.decisions)) == ("disputed", "edge", 4)
    with pytest.raises(ConflictError):
        disputed.undo("ads", "item-0")


def test_late_annotation_does_not_override_decision(workspace, team):
    add_items(workspace, 1)
    annotate_next(team.first)
    item = team.second.desk.next("ads")
    team.owner.items.decide("ads", "item-0", label="NG", rationale="Mine.")

    team.second.desk.submit("ads", assignment=item.assignment, label="OK", confidence=5)

    assert workspace.items.get("ads", "item-0").gold == "NG"


def test_reopen_starts_round_for_same_annotators(workspace, team, disputed):
    disputed.decide("ads", "item-1", label="NG", rationale="Mine.")

    disputed.reopen("ads", ["item-1"])

    assert (annotate_all(team.first), annotate_all(team.second)) == (["item-1"], ["item-1"])
    item = disputed.get("ads", "item-1")
    assert (item.gold, item.origin, item.round, len(item.annotations), item.decision) == ("OK", "unanimous", 2, 4, None)


def test_extra_annotation_needs_new_annotator_and_keeps_dispute(workspace, team, disputed):
    disputed.ask_one_more("ads", "item-2")

    assert [annotate_next(member) for member in (team.first, team.owner, team.third)] == [None, None, "item-2"]
    assert get_state_counts(workspace) == (0, 3, 0, 0)


def test_resolve_is_atomic_and_counts_outcomes(workspace, disputed):
    disputed.decide("ads", "item-0", label="NG", rationale="Mine.")
    disputed.decide("ads", "item-1", label="NG", rationale="Mine.")
    decisions = {
        "item-0": Decision("NG", "Bulk."),
        "item-1": Decision("OK", "Bulk."),
        "item-2": Decision("ok", "Bulk."),
    }

    with pytest.raises(NotFoundError):
        disputed.resolve("ads", decisions | {"item-9": Decision("OK", "Bulk.")})
    with pytest.raises(InvalidInputError):
        disputed.resolve("ads", decisions | {"item-2": Decision("OK", " ")})

    assert disputed.resolve("ads", decisions) == ResolutionCounts(decided=1, overruled=1, unchanged=1)


def test_decide_and_get_require_owner(team, disputed):
    for member in (team.first, team.engineer):
        with pytest.raises(ForbiddenError):
            member.items.decide("ads", "item-0", label="NG", rationale="Mine.")
        with pytest.raises(ForbiddenError):
            member.items.get("ads", "item-0")


def test_dispute_queue_wraps_in_both_directions(disputed):
    def get_id(**position):
        return disputed.next_dispute("ads", **position).item.id

    disputed.decide("ads", "item-1", label="OK", rationale="Mine.")

    assert [get_id(), get_id(after=1), get_id(after=3), get_id(after=10**30)] == [
        "item-0",
        "item-2",
        "item-0",
        "item-0",
    ]
    assert [get_id(before=3), get_id(before=1)] == ["item-0", "item-2"]
    assert disputed.next_dispute("ads").remaining == 2
    assert disputed.next_dispute("ads", reason="asked") is None
