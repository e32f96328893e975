"""Item assignment, leases and annotation submission."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from datetime import timedelta

import pytest
from sqlalchemy import event, update

from goldset.db.columns import get_current_time
from goldset.db.tables.items import assignments
from goldset.domain.content import Content
from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from tests.support.annotation import add_items, annotate_all, annotate_next, get_state_counts


def expire_all_leases(workspace):
    with workspace.database.write() as connection:
        connection.execute(update(assignments).values(expires_at=get_current_time() - timedelta(seconds=1)))


def submit_label(annotator, item, label="OK", **options):
    return annotator.desk.submit("ads", assignment=item.assignment, label=label, **{"confidence": 5, **options})


def test_concurrent_annotators_fill_each_quorum_exactly(workspace, team):
    add_items(workspace, 40)

    with ThreadPoolExecutor() as pool:
        texts_by_annotator = list(pool.map(annotate_all, [team.first, team.second, team.third, team.owner]))

    assert Counter(text for texts in texts_by_annotator for text in texts) == {f"item-{n}": 2 for n in range(40)}
    assert all(len(texts) == len(set(texts)) for texts in texts_by_annotator)
    assert get_state_counts(workspace) == (0, 0, 40, 0)


def test_assigned_items_are_shuffled_and_blind(workspace, team):
    add_items(workspace, 30, category="trap", source="secret")

    item = team.first.desk.next("ads")

    assert item.content == Content(item.content.text)
    assert {field.name for field in fields(item)} == {"assignment", "content", "policy_version", "skipped_before"}
    texts, import_order = annotate_all(team.first), [f"item-{n}" for n in range(30)]
    assert sorted(texts) == sorted(import_order)
    assert texts not in (import_order, import_order[::-1], sorted(import_order))


def test_expired_lease_is_reassigned(workspace, team):
    add_items(workspace, 1)
    expired_item = team.first.desk.next("ads")
    annotate_next(team.second)
    assert team.third.desk.next("ads") is None

    expire_all_leases(workspace)

    assert annotate_next(team.third) == "item-0"
    with pytest.raises(ConflictError):
        submit_label(team.first, expired_item)
    assert workspace.projects.status("ads").annotations == 2


def test_submit_after_expiry_succeeds_while_slot_is_open(workspace, team):
    add_items(workspace, 1)
    expired_item = team.first.desk.next("ads")
    expire_all_leases(workspace)
    annotate_next(team.second)

    submit_label(team.first, expired_item)

    assert get_state_counts(workspace) == (0, 0, 1, 0)
    assert team.third.desk.next("ads") is None


def test_submit_is_idempotent_and_change_adds_revision(workspace, team):
    add_items(workspace, 1)
    item = team.first.desk.next("ads")
    with ThreadPoolExecutor() as pool:
        assert {result.revision for result in pool.map(lambda _: submit_label(team.first, item), range(4))} == {1}

    submit_label(team.first, item, "NG", rationale="Revised.", revision=1)
    with pytest.raises(ConflictError):
        submit_label(team.first, item, confidence=4, revision=1)

    annotations = workspace.items.get("ads", "item-0").annotations
    assert [(annotation.label, annotation.counts) for annotation in annotations] == [("OK", False), ("NG", True)]
    assert workspace.projects.status("ads").annotations == 1


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"label": "maybe"}, "label"),
        ({"confidence": None}, "confidence"),
        ({"confidence": 6}, "confidence"),
        ({"label": "NG", "rationale": " 　"}, "rationale"),
        ({"confidence": 2}, "rationale"),
        ({"rationale": "a\x00b"}, "rationale"),
        ({"clauses": ["NONE-1"]}, "clauses"),
    ],
)
@pytest.mark.sqlite
def test_submit_rejects_invalid_annotation(workspace, team, values, field):
    add_items(workspace, 1)

    with pytest.raises(InvalidInputError) as error:
        submit_label(team.first, team.first.desk.next("ads"), **values)

    assert error.value.field == field
    assert workspace.projects.status("ads").annotations == 0


def test_assignment_is_denied_to_other_members_and_engineers(workspace, team):
    add_items(workspace, 1)
    item = team.first.desk.next("ads")

    with pytest.raises(NotFoundError):
        submit_label(team.second, item)
    with pytest.raises(ForbiddenError):
        team.engineer.desk.next("ads")


def test_skipped_item_is_assigned_last(workspace, team):
    add_items(workspace, 5)
    item = team.first.desk.next("ads")

    team.first.desk.skip("ads", assignment=item.assignment)

    assert annotate_all(team.first).index(item.content.text) == 4


def test_import_adds_items_to_exhausted_queue(workspace, team):
    add_items(workspace, 3)
    annotate_all(team.first)

    add_items(workspace, 6)

    assert sorted(annotate_all(team.first)) == ["item-3", "item-4", "item-5"]


def test_cap_limits_assignments_until_removed(workspace, team):
    add_items(workspace, 5)
    workspace.people.change("ads", "first", cap=2)
    assert len(annotate_all(team.first)) == 2

    workspace.people.change("ads", "first", cap=0)

    assert len(annotate_all(team.first)) == 3


def test_control_item_annotation_is_not_counted(workspace, team):
    add_items(workspace, 60)
    for n in range(30):
        workspace.items.decide("ads", f"item-{n}", label="NG", rationale="Decided.")
    workspace.projects.change_settings("ads", check_rate=0.5)

    annotated_texts = annotate_all(team.first)

    assert len(annotated_texts) == len(set(annotated_texts)) > 30
    assert workspace.projects.status("ads").annotations == 30
    assert get_state_counts(workspace) == (30, 0, 30, 0)


@pytest.mark.sqlite
def test_assignment_cost_is_independent_of_project_size_and_cursor(workspace, team):
    steps = Counter()

    @event.listens_for(workspace.database.engine, "checkout")
    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: steps.update(["now"]), 10)

    def measure_cost():
        steps.clear()
        annotate_next(team.first)
        return steps["now"]

    add_items(workspace, 20)
    small_project_cost = max(measure_cost(), measure_cost())
    add_items(workspace, 5000)
    for _ in range(150):
        annotate_next(team.first)

    assert 0 < measure_cost() <= small_project_cost * 1.3
