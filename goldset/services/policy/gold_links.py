"""Gold items that are linked to clauses: those that depend on an outdated clause version, and worked examples.

A worked example is a decision that the owner publishes to all members.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Table, case, delete, exists, func, insert, literal, or_, select

from goldset.db.connection import AnyRow, AnySelect
from goldset.db.tables.items import annotations, citations, decisions, item_states, items
from goldset.db.tables.projects import acknowledged_clause_versions, clauses, worked_examples
from goldset.domain import limits
from goldset.domain.content import Content
from goldset.domain.enums import GoldSource, HoldReason, State
from goldset.domain.permissions import Permission
from goldset.errors import ConflictError
from goldset.i18n import msg
from goldset.services.access import Actor, Project, load_project
from goldset.services.annotation.assignments import has_opted_out
from goldset.services.decisions import start_round
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.item_state import IS_COUNTED_ANNOTATION, IS_CURRENT_DECISION, set_hold_reason
from goldset.services.items.lookup import (
    CONTENT_COLUMNS,
    EXCERPT_COLUMNS,
    build_content,
    build_excerpt,
    list_clause_codes,
    require_item_id,
    validate_clause_codes,
)
from goldset.services.paging import PAGE_SIZE, Page, read_page
from goldset.services.policy.clauses import increment_policy_version, require_clause
from goldset.services.revisions import check_clause_version

_earlier_clauses = clauses.alias()
# A clause imported from an export keeps its version number, so a number above 1 does not imply a change.
_HAS_UNACKNOWLEDGED_CHANGE = exists().where(
    _earlier_clauses.c.project_id == clauses.c.project_id,
    _earlier_clauses.c.code == clauses.c.code,
    _earlier_clauses.c.version < clauses.c.version,
) & ~exists().where(acknowledged_clause_versions.c.clause_id == clauses.c.id)


@dataclass(frozen=True)
class AffectedItem:
    """A gold item that cites a clause that has changed."""

    id: str
    excerpt: Content
    gold: str
    is_example: bool  # annotators have seen its label, so the owner decides it again instead of reopening it


def count_affected_items(connection: Connection, actor: Actor, project: str, code: str | None = None) -> dict[str, int]:
    """Count the gold items that depend on an earlier version of each changed clause, or of the clause `code`.

    Clauses that affect no item are omitted.
    """
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    changed_clauses = select(clauses).where(
        clauses.c.project_id == loaded_project.id, clauses.c.current, _HAS_UNACKNOWLEDGED_CHANGE
    )
    if code is not None:
        changed_clauses = changed_clauses.where(clauses.c.id == require_clause(connection, loaded_project, code).id)
    counts = {
        row.code: connection.execute(
            select(func.count()).select_from(_build_affected_items_query(loaded_project, row).subquery())
        ).scalar_one()
        for row in connection.execute(changed_clauses.order_by(clauses.c.position)).all()
    }
    return {code: count for code, count in counts.items() if count}


def build_stale_gold_query(project: Project) -> AnySelect:
    """Select the stored id of each gold item that depends on an earlier version of any clause, once."""
    is_changed = clauses.c.project_id == project.id, clauses.c.current, _HAS_UNACKNOWLEDGED_CHANGE
    return _build_affected_items_query(project, clauses.c).where(*is_changed).correlate(None)


def list_affected_items(
    connection: Connection, actor: Actor, project: str, code: str, *, after: int | None = None, limit: int = PAGE_SIZE
) -> Page[AffectedItem]:
    """Return a page of the gold items that depend on an earlier version of the clause `code`."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    clause = require_clause(connection, loaded_project, code)
    if not _has_unacknowledged_change(connection, clause):
        return Page([], None)

    def build_items(rows: Sequence[AnyRow]) -> list[AffectedItem]:
        names = loaded_project.labels.names
        return [
            AffectedItem(
                row.external_id,
                build_excerpt(loaded_project, row),
                names[row.gold],
                row.hold_reason == HoldReason.EXAMPLE,
            )
            for row in rows
        ]

    columns = items.c.external_id, *EXCERPT_COLUMNS, *item_states.c["gold", "hold_reason"]
    query = (
        _build_affected_items_query(loaded_project, clause)
        .join(items, items.c.id == item_states.c.item_id)
        .add_columns(*columns)
    )
    return read_page(connection, query, citations.c.item_id, build_items, after=after, limit=limit)


def reopen_affected_items(
    connection: Connection, actor: Actor, project: str, code: str, *, version: int | None = None
) -> int:
    """Reopen the gold items that depend on an earlier version of the clause `code`, and return their count.

    Worked examples are not reopened, and releases do not change.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    clause = require_clause(connection, loaded_project, code)
    check_clause_version(clause, version)
    if not _has_unacknowledged_change(connection, clause):
        return 0
    is_not_example = item_states.c.hold_reason.is_distinct_from(HoldReason.EXAMPLE.value)
    item_ids = connection.scalars(_build_affected_items_query(loaded_project, clause).where(is_not_example)).all()
    event = make_event(EventCode.ITEM_REOPENED_BY_CLAUSE, code=clause.code)
    start_round(connection, actor, loaded_project, item_ids, event)
    return len(item_ids)


def acknowledge_clause_change(
    connection: Connection, actor: Actor, project: str, code: str, *, version: int | None = None
) -> None:
    """Record that existing gold remains valid under the clause's newest version.

    If `version` is given and is not the newest version, a conflict is raised.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    clause = require_clause(connection, loaded_project, code)
    check_clause_version(clause, version)
    if not _is_acknowledged(connection, clause):
        connection.execute(insert(acknowledged_clause_versions), {"clause_id": clause.id})
        record_event(connection, actor, loaded_project, make_event(EventCode.CLAUSE_ACKNOWLEDGED, code=clause.code))


def _has_unacknowledged_change(connection: Connection, clause: AnyRow) -> bool:
    query = select(clauses.c.id).where(clauses.c.id == clause.id, _HAS_UNACKNOWLEDGED_CHANGE)
    return connection.scalar(query) is not None


def _is_acknowledged(connection: Connection, clause: AnyRow) -> bool:
    return bool(connection.scalar(select(exists().where(acknowledged_clause_versions.c.clause_id == clause.id))))


def _build_affected_items_query(project: Project, clause: Any) -> AnySelect:
    """Select the stored ids of the gold items that depend on an earlier version of `clause`.

    An item depends on the clauses that its decision cites or, if no decision cites any, on those that the annotations
    with its gold label cite. `clause` is a row of `clauses`, or `clauses.c` to join that table.
    """

    def select_earlier_rows(source: Table) -> AnySelect:
        # An imported annotation records no policy version, so its timestamp is compared instead.
        timestamp_case = source.c.policy_version.is_(None), source.c.created_at <= clause.created_at
        return select(source.c.id).where(case(timestamp_case, else_=source.c.policy_version < clause.policy_version))

    is_cited_by_decision = (
        select_earlier_rows(decisions).where(decisions.c.id == citations.c.decision_id, IS_CURRENT_DECISION).exists()
    )
    has_gold_label = annotations.c.label == item_states.c.gold
    is_cited_by_annotation = (
        select_earlier_rows(annotations)
        .where(annotations.c.id == citations.c.annotation_id, IS_COUNTED_ANNOTATION, has_gold_label)
        .exists()
    )
    other_citations = citations.alias()
    has_uncited_decision = (
        select_earlier_rows(decisions)
        .where(IS_CURRENT_DECISION, ~exists().where(other_citations.c.decision_id == decisions.c.id))
        .exists()
    )
    return (
        select(citations.c.item_id)
        .distinct()
        .join(item_states, item_states.c.item_id == citations.c.item_id)
        .where(
            citations.c.code == clause.code,
            project.build_visible_items_filter(citations.c.item_id),
            item_states.c.state == State.GOLD,
        )
        .where(
            or_(
                is_cited_by_decision,
                is_cited_by_annotation & or_(item_states.c.origin == GoldSource.UNANIMOUS, has_uncited_decision),
            )
        )
    )


_IS_LABEL_DECISION = IS_CURRENT_DECISION & (decisions.c.verdict == "label") & (decisions.c.origin != GoldSource.SAMPLED)


@dataclass(frozen=True)
class WorkedExample:
    """A gold item that illustrates a clause."""

    code: str
    content: Content
    label: str
    rationale: str
    id: str | None  # None unless the actor can review items


def list_worked_examples(connection: Connection, actor: Actor, project: str) -> list[WorkedExample]:
    """Return the worked examples, each with its current decision.

    An example is omitted while it has no decision, or if the actor has opted out of one of its tags.
    """
    loaded_project = load_project(connection, actor, project, Permission.ENTER)
    query = (
        select(worked_examples.c.code, items.c.external_id, *decisions.c["label", "rationale"], *CONTENT_COLUMNS)
        .join(items, items.c.id == worked_examples.c.item_id)
        .join(item_states, item_states.c.item_id == items.c.id)
        .join(decisions, _IS_LABEL_DECISION)
        .where(loaded_project.build_visible_items_filter(worked_examples.c.item_id))
        .order_by(worked_examples.c.created_at, items.c.id)
    )
    can_review = loaded_project.has_permission(Permission.REVIEW)
    if loaded_project.member and not can_review:
        query = query.where(~has_opted_out(literal(loaded_project.member.id)))
    names = loaded_project.labels.names
    return [
        WorkedExample(
            row.code,
            build_content(loaded_project, row),
            names[row.label],
            row.rationale,
            row.external_id if can_review else None,
        )
        for row in connection.execute(query)
    ]


def list_example_clause_codes(connection: Connection, actor: Actor, project: str, id: str) -> list[str]:
    """Return the codes of the clauses that the item `id` is a worked example of."""
    item_id = require_item_id(connection, load_project(connection, actor, project, Permission.REVIEW), id)
    return sorted(connection.scalars(select(worked_examples.c.code).where(worked_examples.c.item_id == item_id)))


def publish_example(connection: Connection, actor: Actor, project: str, id: str, code: str) -> None:
    """Publish the item `id`, its label and its decision's rationale under the clause `code`.

    It is never assigned again.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    item_id = require_item_id(connection, loaded_project, id)
    (code,) = validate_clause_codes([code], list_clause_codes(connection, loaded_project))
    query = select(item_states.c.holdout).join(decisions, _IS_LABEL_DECISION).where(item_states.c.item_id == item_id)
    item = connection.execute(query).first()
    if item is None:
        raise ConflictError(
            msg(
                "The item {id!r} needs a decision first, because a worked example shows its label and rationale.",
                id=id[:100],
            )
        )
    if item.holdout:
        raise ConflictError(msg("The item {id!r} is in the holdout, so its label cannot be published.", id=id[:100]))
    if code in list_example_clause_codes(connection, actor, project, id):
        return
    count_query = select(func.count()).where(loaded_project.build_visible_items_filter(worked_examples.c.item_id))
    if connection.execute(count_query).scalar_one() >= limits.EXAMPLES:
        raise ConflictError(msg("A policy can have up to {limit:,} worked examples.", limit=limits.EXAMPLES))
    connection.execute(insert(worked_examples), {"item_id": item_id, "code": code})
    set_hold_reason(connection, loaded_project, [item_id], HoldReason.EXAMPLE)
    increment_policy_version(connection, loaded_project)
    event = make_event(EventCode.EXAMPLE_PUBLISHED, code=code)
    record_event(connection, actor, loaded_project, event, item_ids=[item_id])


def unpublish_example(connection: Connection, actor: Actor, project: str, id: str, code: str) -> None:
    """Stop showing the item `id` under the clause `code`. It is still never assigned: annotators may know its label."""
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    item_id = require_item_id(connection, loaded_project, id)
    code = require_clause(connection, loaded_project, code).code
    conditions = worked_examples.c.item_id == item_id, worked_examples.c.code == code
    if connection.execute(delete(worked_examples).where(*conditions)).rowcount:
        increment_policy_version(connection, loaded_project)
        event = make_event(EventCode.EXAMPLE_UNPUBLISHED, code=code)
        record_event(connection, actor, loaded_project, event, item_ids=[item_id])
