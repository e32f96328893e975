"""Project status: item counts by state, and the items that cannot reach their quorum."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Select, and_, false, func, literal_column, or_, select, true, union

from goldset.db.tables.accounts import users
from goldset.db.tables.items import annotations, item_states, item_tags
from goldset.db.tables.projects import members, opt_outs
from goldset.domain.enums import HoldReason, Role, State
from goldset.domain.permissions import Permission
from goldset.i18n import msg, nmsg
from goldset.services.access import Actor, FieldDict, Project, load_project, to_field_dicts
from goldset.services.annotation.assignments import can_annotate, has_annotated
from goldset.services.item_state import IS_COUNTED_ANNOTATION, build_started_items_filter
from goldset.services.name_collisions import NameCollision, list_name_collisions


@dataclass(frozen=True)
class ProjectStatus:
    """A project's item counts by state, and its annotation count."""

    project: str
    fields: tuple[FieldDict, ...]
    items: int
    annotations: int
    open: int
    disputed: int
    gold: int
    excluded: int
    silver: int  # open items that a model made, and that are withheld from assignment
    begun: int  # open items that have been annotated, skipped or reopened
    stuck: int  # open items that the current annotators cannot bring to their quorum
    quorum: int
    annotators: int  # members who can annotate now
    remedy: str | None
    name_collisions: tuple[NameCollision, ...]  # empty for an engineer, who sees no annotator's name
    needs_positive_choice: bool  # a review project with no positive label, which the user did not ask for


def get_status(connection: Connection, actor: Actor, project: str) -> ProjectStatus:
    """Return the project's item counts, with a suggested remedy if some items cannot reach their quorum."""
    loaded_project = load_project(connection, actor, project, Permission.INSPECT)
    counts = count_states(connection, loaded_project)
    silver_count = count_items(
        connection,
        loaded_project,
        item_states.c.hold_reason == HoldReason.SILVER.value,
        item_states.c.state == State.OPEN.value,
    )
    started_count = connection.execute(
        select(func.count()).where(build_started_items_filter(loaded_project))
    ).scalar_one()
    annotator_count = connection.execute(
        select(func.count()).select_from(_build_annotator_query(loaded_project).subquery())
    ).scalar_one()
    stuck_count = _count_stuck_items(
        connection, loaded_project, annotator_count, open_count=counts[State.OPEN] - silver_count
    )
    annotation_count_query = select(func.coalesce(func.sum(members.c.annotation_count), 0)).where(
        members.c.project_id == loaded_project.id
    )
    return ProjectStatus(
        project=loaded_project.name,
        fields=tuple(to_field_dicts(loaded_project.fields)),
        items=loaded_project.item_count,
        annotations=int(connection.execute(annotation_count_query).scalar_one()),
        **{state.value: count for state, count in counts.items()},
        silver=silver_count,
        begun=started_count,
        stuck=stuck_count,
        quorum=loaded_project.quorum,
        annotators=annotator_count,
        remedy=_suggest_remedy(loaded_project, annotator_count) if stuck_count else None,
        name_collisions=list_name_collisions(connection, loaded_project)
        if loaded_project.has_permission(Permission.MANAGE)
        else (),
        needs_positive_choice=loaded_project.needs_positive_choice,
    )


def count_states(connection: Connection, project: Project) -> dict[State, int]:
    """Count the items in each state. Gold is the remainder: it is most of a large project, and the slowest to count."""
    counts = dict.fromkeys(State, 0)
    for state in counts.keys() - {State.GOLD}:
        counts[state] = count_items(connection, project, item_states.c.state == state.value)
    return counts | {State.GOLD: project.item_count - sum(counts.values())}


def count_items(connection: Connection, project: Project, *conditions: ColumnElement[bool]) -> int:
    """Count the project's items that satisfy `conditions` on `item_states`."""
    query = select(func.count()).where(
        item_states.c.project_id == project.id, project.build_visible_items_filter(item_states.c.item_id)
    )
    return connection.execute(query.where(*conditions)).scalar_one()


def is_stuck(project: Project) -> ColumnElement[bool]:
    """Return a condition on `item_states`: an open item that is an example or has too few eligible annotators."""
    annotation_count = select(func.count()).where(IS_COUNTED_ANNOTATION).correlate(item_states).scalar_subquery()
    eligible_query = _build_annotator_query(project).where(
        can_annotate(members.c.id, members.c.role == Role.OWNER.value)
    )
    eligible_count = eligible_query.with_only_columns(func.count()).correlate(item_states).scalar_subquery()
    has_too_few = and_(
        item_states.c.hold_reason.is_(None),
        annotation_count + eligible_count < project.quorum + item_states.c.extra_annotation_count,
    )
    # This is never NULL, so the result can be negated.
    is_example = item_states.c.hold_reason.is_not_distinct_from(HoldReason.EXAMPLE.value)
    return and_(item_states.c.state == State.OPEN.value, or_(is_example, has_too_few))


def can_view_annotations(project: Project) -> ColumnElement[bool]:
    """Return a condition on `item_states` that is false while the item may still be assigned to the actor."""
    if project.member is None or not project.has_permission(Permission.ANNOTATE):
        return true()
    is_awaiting_annotations = and_(item_states.c.state == State.OPEN.value, item_states.c.extra_annotation_count == 0)
    return ~is_awaiting_annotations | has_annotated(literal_column(str(project.member.id)))


def _build_annotator_query(project: Project) -> Select[int]:
    """Return a query for the ids of the members who can annotate now."""
    is_annotating_owner = members.c.role == Role.OWNER.value if project.settings.owner_annotates else false()
    return (
        select(members.c.id)
        .select_from(members.join(users))
        .where(members.c.project_id == project.id, members.c.active, users.c.active)
        .where((members.c.role == Role.ANNOTATOR.value) | is_annotating_owner)
        .where(members.c.max_annotations.is_(None) | (members.c.annotation_count < members.c.max_annotations))
    )


def _count_stuck_items(connection: Connection, project: Project, annotator_count: int, open_count: int) -> int:
    """Count the items that cannot reach their quorum, evaluating `is_stuck` only on a small set of candidates."""
    if annotator_count == 0:
        return open_count
    item_id = item_states.c.item_id
    if annotator_count < project.quorum:
        # Every item is stuck, unless a member who can no longer annotate has already annotated it.
        contributor_query = select(members.c.id).where(
            members.c.project_id == project.id, members.c.annotation_count > 0
        )
        former_annotator_ids = list(
            connection.scalars(
                contributor_query.where(members.c.id.not_in(_build_annotator_query(project).correlate(None)))
            )
        )
        if not former_annotator_ids:
            return open_count
        has_former_annotation = (
            select(annotations.c.id)
            .where(IS_COUNTED_ANNOTATION, annotations.c.member_id.in_(former_annotator_ids))
            .exists()
        )
        conditions = (
            build_started_items_filter(project),
            item_states.c.hold_reason.is_(None),
            has_former_annotation,
            ~is_stuck(project),
        )
        return (
            open_count
            - connection.execute(select(func.count()).select_from(item_states).where(*conditions)).scalar_one()
        )
    opted_out_tags = select(opt_outs.c.tag).join(members).where(members.c.project_id == project.id)
    candidate_ids = union(
        select(item_id).where(
            item_states.c.extra_annotation_count > literal_column("0"), project.build_visible_items_filter(item_id)
        ),
        select(item_id).where(
            item_states.c.project_id == project.id, item_states.c.hold_reason == HoldReason.EXAMPLE.value
        ),
        select(item_tags.c.item_id).where(item_tags.c.project_id == project.id, item_tags.c.tag.in_(opted_out_tags)),
    ).subquery()
    query = select(func.count()).select_from(candidate_ids).join(item_states, item_id == candidate_ids.c.item_id)
    return connection.execute(
        query.where(project.build_visible_items_filter(item_id + 0), is_stuck(project))
    ).scalar_one()


def _suggest_remedy(project: Project, annotator_count: int) -> str:
    if annotator_count >= project.quorum:
        return msg("No remaining annotator is eligible for them. Add an annotator, or decide them yourself.")
    if annotator_count == 0:
        return msg("Nobody can label yet. Add annotators, or decide the items yourself.")
    return nmsg(
        "The quorum is {quorum}, but only {n} person can label. Add annotators, lower the quorum to {n}, "
        "or decide the items yourself.",
        "The quorum is {quorum}, but only {n} people can label. Add annotators, lower the quorum to {n}, "
        "or decide the items yourself.",
        annotator_count,
        quorum=project.quorum,
    )
