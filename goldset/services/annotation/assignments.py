"""Item assignment and leases. See `goldset.domain.assignment_queue` for the queue order.

A member leases one item at a time, until they annotate it, skip it, or the lease expires.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, TypedDict, cast

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    and_,
    bindparam,
    exists,
    func,
    insert,
    literal_column,
    select,
    union_all,
    update,
)

from goldset.db.columns import get_current_time
from goldset.db.connection import AnyRow, AnySelect
from goldset.db.prepared import PreparedStatement
from goldset.db.tables.items import annotations, assignments, decisions, item_states, item_tags, items
from goldset.db.tables.projects import members, opt_outs
from goldset.domain.assignment_queue import QueuePriority, get_queue_priority
from goldset.domain.content import Content, FieldValues
from goldset.domain.enums import HoldReason, Role, State
from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.errors import NotFoundError
from goldset.i18n import msg
from goldset.serialization import to_jsonable
from goldset.services.access import Actor, Member, Project, load_project
from goldset.services.item_state import IS_CURRENT_DECISION, IS_LEASED, acquire_slot, recompute_item_states
from goldset.services.items.lookup import CONTENT_COLUMNS, build_content
from goldset.services.paging import clip_id

_ZERO, _ONE = literal_column("0", Integer), literal_column("1", Integer)


def has_annotated(member_id: ColumnElement[int]) -> ColumnElement[bool]:
    """Return a condition on `item_states`: the member has annotated the item in its current round."""
    return (
        exists()
        .where(
            annotations.c.item_id == item_states.c.item_id,
            annotations.c.member_id == member_id,
            annotations.c.round == item_states.c.round,
            ~annotations.c.is_control_item,
        )
        .correlate_except(annotations)
    )


def has_opted_out(member_id: ColumnElement[int]) -> ColumnElement[bool]:
    """Return a condition on `item_states`: the item has a tag that the member has opted out of."""
    return (
        exists()
        .where(
            item_tags.c.item_id == item_states.c.item_id,
            opt_outs.c.member_id == member_id,
            opt_outs.c.tag == item_tags.c.tag,
        )
        .correlate_except(item_tags, opt_outs)
    )


def can_annotate(member_id: ColumnElement[int], is_owner: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return a condition on `item_states`: the member is eligible to annotate the item.

    An owner who requested an extra annotation is not eligible, having seen the others.
    """
    return and_(
        ~has_annotated(member_id),
        ~has_opted_out(member_id),
        ~is_owner | (item_states.c.extra_annotation_count == _ZERO),
    )


def _build_queue_query(priority: QueuePriority) -> AnySelect:
    """Return a query for the member's eligible items that have `priority`, in queue order from the member's cursor."""
    return (
        select(*item_states.c["item_id", "round", "queue_position"])
        .where(
            item_states.c.project_id == bindparam("project"),
            item_states.c.open_slot_count > _ZERO,
            item_states.c.queue_position > bindparam(priority.cursor),
            item_states.c.queue_position <= literal_column(str(priority.end)),
            item_states.c.item_id + _ZERO <= bindparam("last"),  # `+ 0` keeps the planner on the queue index
            can_annotate(bindparam("member"), bindparam("is_owner", type_=item_states.c.is_started.type)),
        )
        .order_by(item_states.c.queue_position)
    )


_QUEUE_HEADS = union_all(
    *(select(_build_queue_query(priority).limit(_ONE).subquery()) for priority in QueuePriority)
).subquery()
_SELECT_NEXT_ITEM = PreparedStatement(select(_QUEUE_HEADS).order_by(_QUEUE_HEADS.c.queue_position).limit(_ONE))
_UPDATE_MEMBER = PreparedStatement(update(members).where(members.c.id == bindparam("member")))


def select_next_item(connection: Connection, project: Project, member: Member) -> AnyRow | None:
    """Return the first queued item that `member` is eligible for, or None."""
    return _SELECT_NEXT_ITEM.fetch_first(connection, _build_queue_parameters(project, member))


def advance_cursors(connection: Connection, project: Project, member: Member, queue_position: int | None) -> None:
    """Record that `member` has passed every item up to `queue_position`, or the entire queue if it is None."""
    cursors = list(member.cursors)
    for priority in QueuePriority:
        if queue_position is not None and priority is get_queue_priority(queue_position):
            cursors[priority] = queue_position
            break
        cursors[priority] = priority.end if priority is QueuePriority.NORMAL else priority.start + project.tickets
    if tuple(cursors) != member.cursors:
        _UPDATE_MEMBER.execute(
            connection, {"member": member.id, **{priority.cursor: cursors[priority] for priority in QueuePriority}}
        )


def reset_cursors(connection: Connection, member_id: int) -> None:
    """Restart the member's scan of the queue. Call this when they may have become eligible for items they passed."""
    _UPDATE_MEMBER.execute(connection, {"member": member_id, **{priority.cursor: 0 for priority in QueuePriority}})


def count_queued_items(connection: Connection, project: Project, member: Member, limit: int) -> int:
    """Count the queued items that `member` is eligible for, up to `limit`."""
    count_queries = (
        select(func.count()).select_from(_build_queue_query(priority).limit(limit).subquery())
        for priority in QueuePriority
    )
    return min(
        limit,
        sum(
            connection.execute(query, _build_queue_parameters(project, member)).scalar_one() for query in count_queries
        ),
    )


def select_control_item(connection: Connection, project: Project, member: Member) -> AnyRow | None:
    """With probability `check_rate`, return a random owner-decided item that `member` has never annotated."""
    if member.role is Role.OWNER or random.random() >= project.settings.check_rate:
        return None
    is_annotated = exists().where(annotations.c.item_id == item_states.c.item_id, annotations.c.member_id == member.id)
    query = (
        select(*item_states.c["item_id", "round", "queue_position"])
        .select_from(decisions)
        .join(item_states, IS_CURRENT_DECISION)
        .where(decisions.c.verdict == "label", decisions.c.origin != "sampled", item_states.c.hold_reason.is_(None))
        .where(~is_annotated, ~has_opted_out(bindparam("member", member.id)))
        .order_by(decisions.c.item_id)
        .limit(1)
    )
    last_item_id = project.to_item_id(project.item_count)
    for start_number in (random.randint(1, project.item_count), 1):
        if row := connection.execute(
            query.where(decisions.c.item_id.between(project.to_item_id(start_number), last_item_id))
        ).first():
            return row
    return None


def _build_queue_parameters(project: Project, member: Member) -> dict[str, object]:
    return {
        "project": project.id,
        "member": member.id,
        "is_owner": member.role is Role.OWNER,
        "last": project.to_item_id(project.item_count),
        **{priority.cursor: max(priority.start, member.cursors[priority]) for priority in QueuePriority},
    }


class AssignedItemDict(TypedDict):
    """The JSON form of `AssignedItem`."""

    assignment: int
    text: str
    image: str | None
    query: str | None
    answer_a: str | None
    answer_b: str | None
    shown: dict[str, str]
    fields: Annotated[dict[str, Any], FieldValues]
    policy_version: int


@dataclass(frozen=True)
class AssignedItem:
    """An item as an annotator receives it. A pair's answers, and therefore its labels, are in display order."""

    assignment: int
    content: Content
    policy_version: int
    skipped_before: bool = False

    def to_dict(self) -> AssignedItemDict:
        content = to_jsonable(self.content)
        return cast(AssignedItemDict, {"assignment": self.assignment, **content, "policy_version": self.policy_version})


_ASSIGNMENTS_WITH_STATE = select(
    assignments,
    *item_states.c["state", "open_slot_count", "queue_position", "hold_reason"],
    item_states.c.round.label("item_round"),
    has_annotated(assignments.c.member_id).label("is_annotated"),
).join(item_states, item_states.c.item_id == assignments.c.item_id)
_SELECT_ASSIGNMENT = PreparedStatement(
    _ASSIGNMENTS_WITH_STATE.where(assignments.c.id == bindparam("id"), assignments.c.member_id == bindparam("member"))
)
_SELECT_OWN_OR_EXPIRED_LEASES = PreparedStatement(
    _ASSIGNMENTS_WITH_STATE.add_columns(has_opted_out(assignments.c.member_id).label("opted_out")).where(
        assignments.c.project_id == bindparam("project"),
        IS_LEASED,
        (assignments.c.member_id == bindparam("member")) | (assignments.c.expires_at <= bindparam("now")),
    )
)
_SELECT_CONTENT = PreparedStatement(select(*CONTENT_COLUMNS).where(items.c.id == bindparam("id")))
_INSERT_ASSIGNMENT = PreparedStatement(insert(assignments).returning(assignments.c.id))
_UPDATE_ASSIGNMENT = PreparedStatement(update(assignments).where(assignments.c.id == bindparam("assignment")))


def get_next_assignment(connection: Connection, actor: Actor, project: str) -> AssignedItem | None:
    """Return the actor's leased item, or lease a new one. Return None if no item needs their annotation."""
    return assign_next_item(connection, *load_project_and_member(connection, actor, project))


def skip_assignment(connection: Connection, actor: Actor, project: str, *, assignment: int) -> None:
    """Release the actor's lease, and move the item to the end of the queue for all members."""
    loaded_project, member = load_project_and_member(connection, actor, project)
    assignment_row = get_assignment(connection, member, assignment)
    if assignment_row.status == "leased":
        set_assignment_status(connection, assignment_row.id, "skipped")
        if not assignment_row.is_control_item:
            recompute_item_states(
                connection,
                loaded_project,
                [assignment_row.item_id],
                requeue_priority=QueuePriority.SKIPPED,
                mark_started=True,
            )


def renew_lease(connection: Connection, actor: Actor, project: str, *, assignment: int) -> None:
    """Extend the actor's lease on `assignment` to `lease_minutes` from now."""
    loaded_project, member = load_project_and_member(connection, actor, project)
    assignment_row = get_assignment(connection, member, assignment)
    if assignment_row.status == "leased":
        _UPDATE_ASSIGNMENT.execute(
            connection, {"assignment": assignment_row.id, "expires_at": _compute_lease_expiry(loaded_project)}
        )


def load_project_and_member(connection: Connection, actor: Actor, project_name: str) -> tuple[Project, Member]:
    """Check the `ANNOTATE` permission, and return the project and the actor's membership."""
    project = load_project(connection, actor, project_name, Permission.ANNOTATE)
    assert project.member is not None  # only a member may annotate
    return project, project.member


def assign_next_item(connection: Connection, project: Project, member: Member) -> AssignedItem | None:
    """Renew the member's lease or lease the next item. Return None if they are at their cap or no item is eligible."""
    lease_values = {"expires_at": _compute_lease_expiry(project), "policy_version": project.policy_version}
    if own_lease := _resolve_own_lease(connection, project, member):
        _UPDATE_ASSIGNMENT.execute(connection, {"assignment": own_lease.id, **lease_values})
        return _load_assigned_item(connection, project, member, own_lease.id, own_lease, own_lease.swapped)
    if member.cap is not None and member.labelled >= member.cap:
        return None
    next_item = select_next_item(connection, project, member)
    control_item = next_item and select_control_item(connection, project, member)
    if not control_item:
        advance_cursors(connection, project, member, next_item.queue_position if next_item else None)
    if next_item is None:
        return None
    if not control_item:
        acquire_slot(connection, next_item.item_id)
    item = control_item or next_item
    is_swapped = get_task_type(project.kind).has_answer_pair and random.random() < 0.5
    lease = {"project_id": project.id, "item_id": item.item_id, "member_id": member.id, "round": item.round}
    lease |= {"status": "leased", "swapped": is_swapped, "is_control_item": bool(control_item), **lease_values}
    return _load_assigned_item(
        connection, project, member, _INSERT_ASSIGNMENT.execute(connection, lease)[0].id, item, is_swapped
    )


def get_assignment(connection: Connection, member: Member, assignment_id: int) -> AnyRow:
    """Return the member's assignment, joined to its item's state.

    Raises:
        NotFoundError: If `member` has no assignment with this id.
    """
    row = _SELECT_ASSIGNMENT.fetch_first(connection, {"id": clip_id(assignment_id), "member": member.id})
    if row is None:
        raise NotFoundError(msg("You have no assignment with the id {id}.", id=assignment_id), field="assignment")
    return row


def can_revise_annotation(assignment: AnyRow) -> bool:
    """Return False if the item was reopened, erased, or published as a worked example (which reveals its label)."""
    return bool(
        assignment.round == assignment.item_round
        and assignment.hold_reason not in (HoldReason.EXAMPLE, HoldReason.ERASED)
    )


def set_assignment_status(connection: Connection, assignment_id: int, status: str) -> None:
    _UPDATE_ASSIGNMENT.execute(connection, {"assignment": assignment_id, "status": status})


def expire_leases(connection: Connection, project: Project, leases: Sequence[AnyRow]) -> None:
    """Mark `leases` as expired, and requeue their items at the front."""
    for lease in leases:
        set_assignment_status(connection, lease.id, "expired")
    if leases:
        recompute_item_states(
            connection, project, list({lease.item_id for lease in leases}), requeue_priority=QueuePriority.REQUEUED
        )


def list_leases(connection: Connection, project: Project, member_id: int) -> Sequence[AnyRow]:
    query = select(assignments).where(assignments.c.project_id == project.id, IS_LEASED)
    return connection.execute(query.where(assignments.c.member_id == member_id)).all()


def read_content(connection: Connection, project: Project, item_id: int, is_swapped: bool) -> Content:
    """Return the item's annotator-visible content. With `is_swapped`, a pair's answers are exchanged."""
    return build_content(project, _SELECT_CONTENT.execute(connection, {"id": item_id})[0], swapped=is_swapped)


def _resolve_own_lease(connection: Connection, project: Project, member: Member) -> AnyRow | None:
    """Return the member's lease if its item still needs it, even after expiry. End any other own or expired lease."""
    leases = _SELECT_OWN_OR_EXPIRED_LEASES.execute(
        connection, {"project": project.id, "member": member.id, "now": get_current_time()}
    )
    own_lease = next((lease for lease in leases if lease.member_id == member.id and _is_lease_needed(lease)), None)
    expire_leases(connection, project, [lease for lease in leases if lease is not own_lease])
    return own_lease


def _compute_lease_expiry(project: Project) -> datetime:
    return get_current_time() + timedelta(minutes=project.settings.lease_minutes)


def _is_lease_needed(lease: AnyRow) -> bool:
    return not lease.opted_out and (lease.is_control_item or (lease.state == State.OPEN and not lease.is_annotated))


def _load_assigned_item(
    connection: Connection, project: Project, member: Member, assignment_id: int, item: AnyRow, is_swapped: bool
) -> AssignedItem:
    was_skipped = get_queue_priority(item.queue_position) is QueuePriority.SKIPPED and _has_skipped(
        connection, member, item.item_id
    )
    return AssignedItem(
        assignment_id, read_content(connection, project, item.item_id, is_swapped), project.policy_version, was_skipped
    )


def _has_skipped(connection: Connection, member: Member, item_id: int) -> bool:
    conditions = assignments.c.item_id == item_id, assignments.c.member_id == member.id
    return bool(connection.scalar(select(exists().where(*conditions, assignments.c.status == "skipped"))))
