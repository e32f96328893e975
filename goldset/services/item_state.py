"""Maintains the derived columns of `item_states` from annotations, decisions and leases. Nothing else writes them."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    and_,
    bindparam,
    case,
    func,
    literal_column,
    select,
    text,
    type_coerce,
    update,
)

from goldset.db.bulk import build_id_filter, iter_batches, read_rows
from goldset.db.prepared import PreparedStatement
from goldset.db.tables.items import annotations, assignments, citations, decisions, item_states
from goldset.db.tables.projects import members, projects
from goldset.domain.assignment_queue import QueuePriority, generate_queue_position
from goldset.domain.enums import Category, HoldReason, State
from goldset.domain.item_state import CurrentAnnotation, CurrentDecision, ItemState, compute_item_state
from goldset.serialization import decode_json
from goldset.services.access import Project

# Conditions for joins to `item_states`. The literals let the partial indexes be used.
IS_CURRENT_ANNOTATION = and_(
    annotations.c.item_id == item_states.c.item_id,
    annotations.c.round == item_states.c.round,
    annotations.c.current,
    ~annotations.c.is_control_item,
)
IS_COUNTED_ANNOTATION = and_(IS_CURRENT_ANNOTATION, annotations.c.label.is_not(None))
IS_CURRENT_DECISION = and_(
    decisions.c.item_id == item_states.c.item_id,
    decisions.c.round == item_states.c.round,
    decisions.c.current,
    decisions.c.verdict != "none",
)
IS_LEASED = assignments.c.status == literal_column("'leased'")
IS_SILVER = and_(
    item_states.c.hold_reason.is_not_distinct_from(HoldReason.SILVER.value), item_states.c.state == State.OPEN.value
)

# The columns whose values `compute_initial_state` returns.
DERIVED_COLUMNS = ("state", "reason", "gold", "origin", "is_started", "open_slot_count", "queue_position")


class RecomputedState(NamedTuple):
    """An item's stored state, and the state recomputed from its annotations, decision and leases."""

    stored_state: ItemState
    stored_open_slot_count: int
    new_state: ItemState
    open_slot_count: int
    is_started: bool
    is_stale: bool


_CODE_SEPARATOR = "\x1f"
# The codes are aggregated, so that reading them costs no statement and no row.
_SEPARATOR_LITERAL: Any = literal_column(f"'{_CODE_SEPARATOR}'")
_CITED_CODES = select(func.aggregate_strings(citations.c.code, _SEPARATOR_LITERAL)).where(
    citations.c.annotation_id == annotations.c.id
)
# The columns of `annotations` that `build_current_annotation` takes. Every value is hashable.
ANNOTATION_INPUT_COLUMNS = (
    *annotations.c["label", "confidence"],
    _CITED_CODES.scalar_subquery().label("cited_codes"),
    type_coerce(annotations.c.unknown_clauses, Text).label("unknown_clauses"),
)
_LEASE_COUNT = select(func.count()).where(
    assignments.c.item_id == item_states.c.item_id, IS_LEASED, ~assignments.c.is_control_item
)
_SELECT_STATE_INPUTS = (
    select(
        *item_states.c["item_id", "state", "reason", "gold", "origin", "is_started", "open_slot_count"],
        *item_states.c["category", "extra_annotation_count", "hold_reason"],
        _LEASE_COUNT.scalar_subquery().label("lease_count"),
        decisions.c.label.label("decision_label"),
        decisions.c.origin.label("decision_origin"),
        annotations.c.round.label("annotation_round"),
        *ANNOTATION_INPUT_COLUMNS,
    )
    .select_from(item_states)
    .outerjoin(decisions, IS_CURRENT_DECISION)
    .outerjoin(annotations, IS_CURRENT_ANNOTATION)
    .order_by(item_states.c.item_id)
)
_SELECT_ITEM_STATE_INPUTS = PreparedStatement(_SELECT_STATE_INPUTS.where(item_states.c.item_id == bindparam("id")))
_UPDATE_STATE = update(item_states).where(item_states.c.item_id == bindparam("id"))
_PREPARED_UPDATE_STATE = PreparedStatement(_UPDATE_STATE)
_DECREMENT_OPEN_SLOTS = PreparedStatement(_UPDATE_STATE.values(open_slot_count=item_states.c.open_slot_count - 1))
_INCREMENT_ANNOTATION_COUNT = PreparedStatement(
    update(members)
    .where(members.c.id == bindparam("member"))
    .values(annotation_count=members.c.annotation_count + bindparam("n"))
)


def recompute_item_states(
    connection: Connection,
    project: Project,
    item_ids: Sequence[int],
    *,
    requeue_priority: QueuePriority | None = None,
    mark_started: bool = False,
) -> None:
    """Store the items' new states after a change to their annotations, decision, leases, category or quorum.

    An item that needs annotations again is requeued at the front. Pass `requeue_priority` if members whose cursor has
    passed an item may now be eligible for it. `mark_started` sets `is_started` on every item.
    """
    queue_positions = _reserve_queue_positions(connection, project, len(item_ids))
    for recomputed, ids in compute_item_states(connection, project, item_ids):
        values = {
            **recomputed.new_state._asdict(),
            "is_started": mark_started or recomputed.is_started,
            "open_slot_count": recomputed.open_slot_count,
        }
        if recomputed.open_slot_count > 0 and (requeue_priority is not None or recomputed.stored_open_slot_count == 0):
            start_position = (requeue_priority or QueuePriority.REQUEUED).start
            _PREPARED_UPDATE_STATE.execute_many(
                connection,
                [
                    {"id": item_id, **values, "queue_position": start_position + next(queue_positions)}
                    for item_id in ids
                ],
            )
        elif (mark_started or recomputed.is_stale) and len(ids) == 1:
            _PREPARED_UPDATE_STATE.execute(connection, {"id": ids[0], **values})
        elif mark_started or recomputed.is_stale:
            update_item_states(connection, ids, **values)


def compute_item_states(
    connection: Connection, project: Project, item_ids: Sequence[int]
) -> Iterator[tuple[RecomputedState, list[int]]]:
    """Yield each distinct state under the quorum and labels of `project`, with the ids of the items that have it.

    Nothing is stored. Most items share a few combinations of inputs, so each combination is computed once.
    """
    for batch in iter_batches(item_ids):
        ids_by_inputs = defaultdict(list)
        for item_id, rows in groupby(_read_state_inputs(connection, batch), itemgetter(0)):
            ids_by_inputs[tuple([row[1:] for row in rows])].append(item_id)
        ids_by_state: dict[RecomputedState, list[int]] = defaultdict(list)
        for inputs, group_ids in ids_by_inputs.items():
            ids_by_state[_compute_state(project, inputs)] += group_ids
        yield from ids_by_state.items()


def build_started_items_filter(project: Project) -> ColumnElement[bool]:
    """Return a condition on `item_states`: the item is open and started.

    It is spelled as in the partial index, because SQLAlchemy would write `is_started = 1`.
    """
    index_conditions = item_states.c.state == literal_column("'open'"), text("item_states.is_started")
    return and_(
        item_states.c.project_id == project.id,
        *index_conditions,
        project.build_visible_items_filter(item_states.c.item_id),
    )


def get_item_id_range(project: Project) -> range:
    return range(project.to_item_id(1), project.to_item_id(project.item_count) + 1)


def build_current_annotation(
    label: int | None, confidence: int | None, cited_codes: str | None, unknown_clauses: str | None
) -> CurrentAnnotation:
    """Return the annotation that has these values of `ANNOTATION_INPUT_COLUMNS`."""
    return CurrentAnnotation(
        label,
        confidence,
        cited_codes.split(_CODE_SEPARATOR) if cited_codes else (),
        decode_json(unknown_clauses) if unknown_clauses else (),
    )


def apply_state_rule(
    project: Project,
    current_annotations: Sequence[CurrentAnnotation],
    decision: CurrentDecision | None,
    category: Category | None,
    extra_annotation_count: int = 0,
) -> ItemState:
    """Return an item's state under the quorum, positive labels and settings of `project`."""
    return compute_item_state(
        current_annotations,
        decision,
        quorum=project.quorum + extra_annotation_count,
        category=category,
        positive=project.labels.positive_codes,
        needs_same_clauses=project.settings.needs_same_clauses,
    )


def compute_initial_state(
    project: Project,
    item_id: int,
    current_annotations: Sequence[CurrentAnnotation],
    decision: CurrentDecision | None,
    category: Category | None,
    hold_reason: HoldReason | None,
) -> tuple[Any, ...]:
    """Return the values of `DERIVED_COLUMNS` for an item that is being imported."""
    state = apply_state_rule(project, current_annotations, decision, category)
    open_slot_count = _count_open_slots(state, hold_reason, project.quorum - len(current_annotations))
    is_started = bool(current_annotations)
    return *state, is_started, open_slot_count, generate_queue_position(item_id, is_started=is_started)


def publish_items(connection: Connection, project: Project, item_count: int) -> None:
    """Make the items numbered up to `item_count` visible, and reset the cursors so that every member reaches them."""
    connection.execute(update(projects).where(projects.c.id == project.id).values(item_count=item_count))
    connection.execute(update(members).where(members.c.project_id == project.id).values(normal_cursor=0))


def acquire_slot(connection: Connection, item_id: int) -> None:
    """Decrement the item's open slot count for a new lease, which changes nothing else in its state."""
    _DECREMENT_OPEN_SLOTS.execute(connection, {"id": item_id})


def increment_annotation_counts(connection: Connection, deltas_by_member: Mapping[int, int]) -> None:
    """Add to each member's `annotation_count`, which is their number of current annotations over all rounds."""
    for member_id, delta in deltas_by_member.items():
        if delta:
            _INCREMENT_ANNOTATION_COUNT.execute(connection, {"member": member_id, "n": delta})


def cancel_leases(connection: Connection, item_ids: Iterable[int]) -> None:
    """Cancel the items' leases. The caller must then call `recompute_item_states` with `requeue_priority`."""
    for batch in iter_batches(item_ids):
        connection.execute(
            update(assignments).where(IS_LEASED, assignments.c.item_id.in_(batch)).values(status="cancelled")
        )


def update_item_states(connection: Connection, item_ids: Iterable[int], **values: Any) -> None:
    """Set columns of `item_states`. If the state depends on them, the caller must then call `recompute_item_states`."""
    for batch in iter_batches(item_ids):
        connection.execute(update(item_states).where(item_states.c.item_id.in_(batch)).values(**values))


def set_hold_reason(
    connection: Connection, project: Project, item_ids: Sequence[int], reason: HoldReason | None
) -> None:
    """Withhold the items from assignment, or requeue them first if `reason` is None. Erased items stay erased."""
    update_item_states(
        connection,
        item_ids,
        hold_reason=case((item_states.c.hold_reason == HoldReason.ERASED, item_states.c.hold_reason), else_=reason),
    )
    if reason is not None:
        cancel_leases(connection, item_ids)
    recompute_item_states(connection, project, item_ids, requeue_priority=QueuePriority.REQUEUED)


def _read_state_inputs(connection: Connection, item_ids: Sequence[int]) -> Iterable[Sequence[Any]]:
    """Return one row for each current annotation of the items, or a single row for an item that has none."""
    if len(item_ids) == 1:
        return _SELECT_ITEM_STATE_INPUTS.execute(connection, {"id": item_ids[0]})
    requested_ids = set(item_ids)
    return [
        row
        for row in read_rows(connection, _SELECT_STATE_INPUTS.where(build_id_filter(item_states.c.item_id, item_ids)))
        if row[0] in requested_ids
    ]


def _compute_state(project: Project, rows: Sequence[Sequence[Any]]) -> RecomputedState:
    """Recompute one item's state from `rows`, its rows from `_read_state_inputs`."""
    input_start = -len(ANNOTATION_INPUT_COLUMNS)
    (
        *stored_state,
        was_started,
        stored_slot_count,
        category,
        extra_count,
        hold_reason,
        lease_count,
        decision_label,
        decision_origin,
        annotation_round,
    ) = rows[0][:input_start]
    current_annotations = (
        [] if annotation_round is None else [build_current_annotation(*row[input_start:]) for row in rows]
    )
    decision = None if decision_origin is None else CurrentDecision(decision_label, decision_origin)
    if hold_reason == HoldReason.ERASED:  # no reopening or undo restores an item that has no content
        decision = CurrentDecision(None)
    quorum = project.quorum + extra_count
    state = apply_state_rule(project, current_annotations, decision, category, extra_count)
    open_slot_count, is_started = (
        _count_open_slots(state, hold_reason, quorum - len(current_annotations) - lease_count),
        bool(was_started or current_annotations),
    )
    is_stale = (tuple(stored_state), stored_slot_count, bool(was_started)) != (state, open_slot_count, is_started)
    return RecomputedState(ItemState(*stored_state), stored_slot_count, state, open_slot_count, is_started, is_stale)


def _count_open_slots(state: ItemState, hold_reason: HoldReason | None, unfilled_count: int) -> int:
    return max(unfilled_count, 0) if state.state is State.OPEN and hold_reason is None else 0


def _reserve_queue_positions(connection: Connection, project: Project, count: int) -> Iterator[int]:
    """Yield `count` queue positions beyond every cursor, shuffled. They are reserved when the first is requested."""
    statement = (
        update(projects)
        .where(projects.c.id == project.id)
        .values(last_queue_position=projects.c.last_queue_position + count)
    )
    last_position = connection.execute(statement.returning(projects.c.last_queue_position)).scalar_one()
    yield from random.sample(range(last_position - count + 1, last_position + 1), count)
