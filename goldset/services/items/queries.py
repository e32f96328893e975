"""Item filters, and the lists, counts and selections that use them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypedDict, Unpack

from sqlalchemy import ColumnElement, Connection, and_, exists, false, func, or_, select

from goldset.db.connection import AnyRow, AnySelect
from goldset.db.tables.accounts import users
from goldset.db.tables.items import annotations, audit_items, citations, decisions, item_states, item_tags, items
from goldset.db.tables.projects import members
from goldset.domain import limits
from goldset.domain.arguments import validate_options
from goldset.domain.content import Content
from goldset.domain.enums import Category, DisputeReason, GoldSource, HoldReason, LabeledEnum, State
from goldset.domain.permissions import Permission
from goldset.domain.text import normalize_text, validate_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.services.access import Actor, Project, load_project
from goldset.services.annotation.submissions import list_project_tags
from goldset.services.item_state import (
    IS_COUNTED_ANNOTATION,
    IS_CURRENT_ANNOTATION,
    IS_CURRENT_DECISION,
    IS_SILVER,
    build_started_items_filter,
)
from goldset.services.items.lookup import EXCERPT_COLUMNS, build_excerpt
from goldset.services.members import MEMBER_NAME
from goldset.services.paging import PAGE_SIZE, Page, clip_id, read_page
from goldset.services.policy.gold_links import build_stale_gold_query
from goldset.services.revisions import ITEM_REVISION
from goldset.services.status import can_view_annotations, is_stuck

NO_CATEGORY = "none"
_MAX_SEARCH_TERMS = 20

Condition = ColumnElement[bool]


class ItemSubset(LabeledEnum):
    """The values of the `only` filter."""

    STARTED = "begun", msg("Started and still open")
    STUCK = "stuck", msg("Cannot reach the quorum")
    SILVER = "silver", msg("Silver")
    SAMPLE = "sample", msg("In an audit's sample")
    COUNTED = "counted", msg("Neither excluded nor silver")
    EXAMPLE = "example", msg("Worked example")
    HOLDOUT = "holdout", msg("In the holdout")
    STALE = "stale", msg("Gold under a changed clause")


class ItemFilter(TypedDict, total=False):
    """Search criteria. An item must match every field that is set."""

    q: str | None  # terms that must all be in the id, text, group or answers; ignores case and width
    state: str | None
    reason: str | None
    origin: str | None
    category: str | None  # or "none"
    label: str | None  # the gold label or, if there is none, the label of any current annotation
    clause: str | None  # cited by a current annotation or decision
    tag: str | None
    annotator: str | None  # a name or a pseudonym
    only: str | None  # an `ItemSubset` value
    batch: str | None  # a silver batch's number


def build_match_query(connection: Connection, project: Project, item_filter: ItemFilter) -> AnySelect:
    """Return a query on `item_states` for the internal ids of the items that match `item_filter`."""
    query = select(item_states.c.item_id).where(project.build_visible_items_filter(item_states.c.item_id))
    for name, value in validate_options(ItemFilter, item_filter).items():
        if value:
            query = query.where(_FILTER_BUILDERS[name](connection, project, _validate_filter_value(str(value), name)))
    return query


def count_rows_up_to(connection: Connection, query: AnySelect, limit: int) -> int:
    """Count the rows of `query`, stopping at `limit`."""
    return connection.execute(select(func.count()).select_from(query.limit(limit).subquery())).scalar_one()


def _validate_filter_value(value: str, name: str) -> str:
    return validate_text(value, limit=limits.ID_CHARACTERS, field=name)


def _build_search_filter(connection: Connection, project: Project, text: str) -> Condition:
    conditions = (
        items.c.search_text.contains(term, autoescape=True) for term in normalize_text(text).split()[:_MAX_SEARCH_TERMS]
    )
    return exists().where(items.c.id == item_states.c.item_id, *conditions)


def _build_state_filter(connection: Connection, project: Project, state: str) -> Condition:
    return and_(item_states.c.project_id == project.id, item_states.c.state == State.parse(state, field="state").value)


def _build_reason_filter(connection: Connection, project: Project, reason: str) -> Condition:
    is_disputed = _build_state_filter(connection, project, State.DISPUTED)
    return and_(is_disputed, item_states.c.reason == DisputeReason.parse(reason, field="reason").value)


def _build_origin_filter(connection: Connection, project: Project, origin: str) -> Condition:
    return item_states.c.origin == GoldSource.parse(origin, field="origin").value


def _build_category_filter(connection: Connection, project: Project, category: str) -> Condition:
    return item_states.c.category == (
        None if category == NO_CATEGORY else Category.parse(category, field="category").value
    )


def _build_label_filter(connection: Connection, project: Project, label: str) -> Condition:
    label_code = project.labels.get_code(label)
    has_annotation = exists().where(IS_COUNTED_ANNOTATION, annotations.c.label == label_code)
    return or_(
        item_states.c.gold == label_code,
        and_(item_states.c.gold.is_(None), item_states.c.is_started, has_annotation, can_view_annotations(project)),
    )


def _build_clause_filter(connection: Connection, project: Project, code: str) -> Condition:
    citation_conditions = citations.c.code == code, citations.c.item_id == item_states.c.item_id
    by_annotation = exists().where(
        *citation_conditions, citations.c.annotation_id == annotations.c.id, IS_CURRENT_ANNOTATION
    )
    by_decision = exists().where(*citation_conditions, citations.c.decision_id == decisions.c.id, IS_CURRENT_DECISION)
    return and_(
        exists().where(*citation_conditions), or_(and_(by_annotation, can_view_annotations(project)), by_decision)
    )


def _build_tag_filter(connection: Connection, project: Project, tag: str) -> Condition:
    return exists().where(item_tags.c.item_id == item_states.c.item_id, item_tags.c.tag == tag)


def _build_annotator_filter(connection: Connection, project: Project, name: str) -> Condition:
    member_query = select(members.c.id, members.c.pseudonym, MEMBER_NAME).outerjoin(users)
    rows = connection.execute(member_query.where(members.c.project_id == project.id))
    member_ids = [
        member_id
        for member_id, pseudonym, member_name in rows
        if normalize_text(name) in (pseudonym, normalize_text(member_name or ""))
    ]
    has_annotation = exists().where(IS_CURRENT_ANNOTATION, annotations.c.member_id.in_(member_ids))
    return and_(item_states.c.is_started, has_annotation, can_view_annotations(project)) if member_ids else false()


def _build_subset_filter(connection: Connection, project: Project, subset: str) -> Condition:
    return {
        ItemSubset.STARTED: build_started_items_filter(project),
        ItemSubset.STUCK: is_stuck(project),
        ItemSubset.SILVER: and_(
            item_states.c.hold_reason == HoldReason.SILVER.value, item_states.c.state == State.OPEN.value
        ),
        ItemSubset.SAMPLE: item_states.c.item_id.in_(select(audit_items.c.item_id)),
        ItemSubset.COUNTED: and_(item_states.c.state != State.EXCLUDED.value, ~IS_SILVER),
        ItemSubset.EXAMPLE: item_states.c.hold_reason == HoldReason.EXAMPLE.value,
        ItemSubset.HOLDOUT: item_states.c.holdout.is_(True),
        ItemSubset.STALE: item_states.c.item_id.in_(build_stale_gold_query(project)),
    }[ItemSubset.parse(subset, field="only")]


def _build_batch_filter(connection: Connection, project: Project, number: str) -> Condition:
    return item_states.c.batch_id == clip_id(int(number)) if number.isdecimal() else false()


_FILTER_BUILDERS: dict[str, Callable[[Connection, Project, str], Condition]] = {
    "q": _build_search_filter,
    "state": _build_state_filter,
    "reason": _build_reason_filter,
    "origin": _build_origin_filter,
    "category": _build_category_filter,
    "label": _build_label_filter,
    "clause": _build_clause_filter,
    "tag": _build_tag_filter,
    "annotator": _build_annotator_filter,
    "only": _build_subset_filter,
    "batch": _build_batch_filter,
}


# Counting stops here, so that a list's cost does not depend on the item count. It also limits a bulk action.
MAX_MATCH_COUNT = 10_000


@dataclass(frozen=True)
class ItemSummary:
    """One row of an item list."""

    id: str
    revision: int
    excerpt: Content
    category: Category | None
    state: State
    reason: DisputeReason | None
    gold: str | None
    origin: GoldSource | None
    held: HoldReason | None
    votes: tuple[str, ...] | None  # the current labels; None while the actor may still annotate the item


@dataclass(frozen=True)
class ItemSelection:
    """The items that match a filter. A page sends back a digest instead of thousands of base revisions."""

    revisions: Mapping[str, int]  # by external id
    revision_digest: str  # changes with the set of items and their revisions
    category_digest: str  # changes with the set of items and their categories, but not with their annotations


def list_items(
    connection: Connection,
    actor: Actor,
    /,
    project: str,
    *,
    after: int | None = None,
    limit: int = PAGE_SIZE,
    **filters: Unpack[ItemFilter],
) -> Page[ItemSummary]:
    """Return a page of the matching items, in import order. `filters` are the fields of `ItemFilter`."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    query, base_id = build_match_query(connection, loaded_project, filters), loaded_project.to_item_id(0)
    page = read_page(
        connection,
        query,
        item_states.c.item_id,
        lambda rows: _read_summaries(connection, loaded_project, [row.item_id for row in rows]),
        after=None if after is None else base_id + max(after, 0),
        limit=limit,
    )
    return Page(page.rows, page.next and page.next - base_id)


def count_matches(connection: Connection, actor: Actor, /, project: str, **filters: Unpack[ItemFilter]) -> int:
    """Count the items that match `filters`. A result above `MAX_MATCH_COUNT` is a lower bound."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    return count_rows_up_to(connection, build_match_query(connection, loaded_project, filters), MAX_MATCH_COUNT + 1)


def list_matching_ids(
    connection: Connection, actor: Actor, /, project: str, **filters: Unpack[ItemFilter]
) -> list[str]:
    """Return the external ids of all items that match `filters`, for a bulk action."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    return [row.external_id for row in _read_matches(connection, loaded_project, filters)]


def get_selection(
    connection: Connection, actor: Actor, /, project: str, **filters: Unpack[ItemFilter]
) -> ItemSelection:
    """Return the revisions of all items that match `filters`, for a bulk action."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    rows = _read_matches(connection, loaded_project, filters, ITEM_REVISION, item_states.c.category)
    revisions = {external_id: revision for external_id, revision, _ in rows}
    categories = {external_id: category for external_id, _, category in rows}
    return ItemSelection(revisions, *(sha256(repr(values).encode()).hexdigest() for values in (revisions, categories)))


def _read_matches(
    connection: Connection, project: Project, item_filter: ItemFilter, *columns: ColumnElement[Any]
) -> Sequence[AnyRow]:
    """Return the external id and `columns` of each match. More than `MAX_MATCH_COUNT` matches is an error."""
    matches = build_match_query(connection, project, item_filter).limit(MAX_MATCH_COUNT + 1).subquery()
    query = (
        select(items.c.external_id, *columns)
        .join_from(items, item_states)
        .join(matches, matches.c.item_id == items.c.id)
    )
    rows = connection.execute(query.order_by(items.c.id)).all()
    if len(rows) > MAX_MATCH_COUNT:
        raise InvalidInputError(
            msg("One action takes at most {n:,} items. Narrow the filters, or use a file.", n=MAX_MATCH_COUNT)
        )
    return rows


def list_tags(connection: Connection, actor: Actor, project: str) -> list[str]:
    """Return the tags that the project's items have."""
    return list_project_tags(connection, load_project(connection, actor, project, Permission.REVIEW))


def list_metadata_columns(connection: Connection, actor: Actor, project: str) -> list[str]:
    """Return the metadata column names of the first and last 500 items, and those that are visible to annotators."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    query = select(items.c.metadata).where(loaded_project.build_visible_items_filter(items.c.id)).limit(500)
    rows = [*connection.scalars(query.order_by(items.c.id)), *connection.scalars(query.order_by(items.c.id.desc()))]
    return sorted({name for row in rows for name in row or ()} | set(loaded_project.settings.shown_columns))


def _read_summaries(connection: Connection, project: Project, item_ids: Sequence[int]) -> list[ItemSummary]:
    is_requested = item_states.c.item_id.in_(item_ids)
    labels_by_item: dict[int, tuple[str, ...]] = defaultdict(tuple)
    label_query = (
        select(*annotations.c["item_id", "label"]).join(item_states, IS_COUNTED_ANNOTATION).where(is_requested)
    )
    for item_id, label_code in connection.execute(label_query.order_by(annotations.c.id)):
        labels_by_item[item_id] += (project.labels.names[label_code],)
    query = select(
        item_states,
        ITEM_REVISION,
        items.c.external_id,
        *EXCERPT_COLUMNS,
        can_view_annotations(project).label("visible"),
    )
    query = query.join(items).where(is_requested)
    return [
        _build_summary(project, row, labels_by_item[row.item_id])
        for row in connection.execute(query.order_by(item_states.c.item_id))
    ]


def _build_summary(project: Project, row: AnyRow, labels: tuple[str, ...]) -> ItemSummary:
    return ItemSummary(
        id=row.external_id,
        revision=row.revision,
        excerpt=build_excerpt(project, row),
        category=row.category and Category(row.category),
        state=State(row.state),
        reason=row.reason and DisputeReason(row.reason),
        gold=project.labels.get_name(row.gold),
        origin=row.origin and GoldSource(row.origin),
        held=row.hold_reason and HoldReason(row.hold_reason),
        votes=labels if row.visible else None,
    )
