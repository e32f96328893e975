"""An item's content, state and history, and the owner's dispute queue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, func, select

from goldset.db.connection import AnyRow, AnySelect
from goldset.db.tables.accounts import users
from goldset.db.tables.items import annotations, assignments, citations, decisions, item_states, item_tags, items
from goldset.db.tables.projects import clauses, events, members
from goldset.domain.content import Content, iter_texts
from goldset.domain.enums import Category, DisputeReason, GoldSource, HoldReason, State
from goldset.domain.evidence import EvidenceSpan, deserialize_spans
from goldset.domain.gold_clauses import ClauseAssessment, compute_gold_clauses, find_differing_clauses
from goldset.domain.permissions import Permission
from goldset.i18n import msg
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import DECISION_EVENT_CODES, format_event
from goldset.services.events import EVENT_QUERY
from goldset.services.item_state import IS_CURRENT_DECISION
from goldset.services.items.lookup import (
    EXCERPT_COLUMNS,
    build_content,
    build_excerpt,
    read_cited_codes,
    require_item_id,
)
from goldset.services.items.queries import MAX_MATCH_COUNT, ItemFilter, build_match_query, count_rows_up_to
from goldset.services.members import MEMBER_NAME
from goldset.services.revisions import ITEM_REVISION
from goldset.services.status import can_view_annotations


@dataclass(frozen=True)
class Annotation:
    """One revision of an annotation, as the owner sees it."""

    at: datetime
    annotator: str
    pseudonym: str
    label: str | None  # None if the annotator escalated the item to the owner
    confidence: int | None
    rationale: str
    clauses: Mapping[str, int | None]  # the version of each cited clause that the annotator saw
    unknown_clauses: Sequence[str]  # the clauses that an imported annotation did not assess
    evidence: Sequence[EvidenceSpan]
    suggested_category: Category | None
    seconds: float | None
    round: int
    revision: int
    counts: bool  # it is the annotator's current annotation in the current round
    is_check: bool
    imported: bool
    swapped: bool  # a pair was displayed in reverse order: `label` is corrected for that, but `rationale` is not


@dataclass(frozen=True)
class DecisionRecord:
    """One revision of the owner's decision on an item."""

    at: datetime
    by: str | None  # None for the operator
    verdict: str  # label, exclude, or none after an undo
    label: str | None
    origin: GoldSource
    rationale: str
    clauses: Mapping[str, int | None]
    unknown_clauses: Sequence[str]
    evidence: Sequence[EvidenceSpan]
    category: Category | None
    round: int
    counts: bool
    is_undo: bool


@dataclass(frozen=True)
class ItemEvent:
    """An entry of an item's history that is neither an annotation nor a decision."""

    at: datetime
    by: str | None
    message: str


@dataclass(frozen=True)
class Item:
    """An item with its content, state and history."""

    id: str
    revision: int  # pass it as a write's `base_revision`
    content: Content
    group: str | None
    language: str | None
    translation_key: str | None
    model_a: str | None
    model_b: str | None
    metadata: Mapping[str, str]
    tags: tuple[str, ...]
    category: Category | None
    state: State
    reason: DisputeReason | None
    gold: str | None
    origin: GoldSource | None
    clauses: Sequence[str]  # those that the gold violates or, with a negative label, is a trap for
    unknown_clauses: Sequence[str]  # with a positive gold label and no `clauses`, every clause is unknown
    evidence: Sequence[EvidenceSpan]  # the gold's spans
    round: int
    quorum: int
    held: HoldReason | None
    holdout: bool
    silver_label: str | None
    votes_hidden: bool  # the actor may still annotate it, so `annotations` and `decisions` are empty
    annotations: Sequence[Annotation]  # every revision of every round, oldest first
    decisions: Sequence[DecisionRecord]
    events: Sequence[ItemEvent]

    @property
    def votes(self) -> list[Annotation]:
        """The current annotations of the current round."""
        return [annotation for annotation in self.annotations if annotation.counts]

    @property
    def cited(self) -> list[str]:
        """The clause codes that the current annotations cite."""
        return list(dict.fromkeys(code for annotation in self.votes for code in annotation.clauses))

    @property
    def disputed_clauses(self) -> list[str]:
        """The clause codes on which the annotations differ, if that is the reason for the dispute."""
        if self.reason is not DisputeReason.CLAUSES:
            return []
        return list(find_differing_clauses([_to_assessment(annotation) for annotation in self.votes]))

    @property
    def decision(self) -> DecisionRecord | None:
        """The decision in force, if any."""
        return next((decision for decision in self.decisions if decision.counts), None)

    def get_label_clauses(self, label: str) -> list[str]:
        """Return the clause codes cited for `label` by the current decision, or else by the annotations.

        `disputed_clauses` are omitted.
        """
        if self.decision and self.decision.label == label and self.decision.clauses:
            return list(self.decision.clauses)
        codes = (code for annotation in self.votes if annotation.label == label for code in annotation.clauses)
        disputed_codes = self.disputed_clauses
        return [code for code in dict.fromkeys(codes) if code not in disputed_codes]

    def get_span_text(self, span: EvidenceSpan) -> str:
        """Return the phrase of the item's content that `span` covers."""
        texts = {(name, turn): text for name, turn, text in iter_texts(self.content.fields)}
        return texts.get((span.field, span.turn), "")[span.start : span.end]

    @property
    def history(self) -> list[Annotation | DecisionRecord | ItemEvent]:
        """The item's annotations, decisions and events, newest first."""
        entries: list[Annotation | DecisionRecord | ItemEvent] = [*self.events, *self.annotations, *self.decisions]
        return sorted(entries, key=lambda entry: entry.at)[::-1]


def get_item(connection: Connection, actor: Actor, project: str, id: str) -> Item:
    """Return the item with external `id`, including all its annotations and decisions."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    return read_item(connection, loaded_project, require_item_id(connection, loaded_project, id))


def read_item(connection: Connection, project: Project, item_id: int) -> Item:
    """Return the item with the internal `item_id`. The caller must have checked the `REVIEW` permission."""
    query = select(items, item_states, ITEM_REVISION, can_view_annotations(project).label("visible")).join_from(
        items, item_states
    )
    row = connection.execute(query.where(items.c.id == item_id)).one()
    item_annotations = _read_annotations(connection, project, row) if row.visible else []
    item_decisions = _read_decisions(connection, project, row) if row.visible else []
    gold = _compute_gold_assessment(project, row.gold, item_annotations, item_decisions)
    return Item(
        id=row.external_id,
        revision=row.revision,
        content=build_content(project, row),
        group=row.group_key,
        language=row.language,
        translation_key=row.translation_key,
        model_a=row.model_a,
        model_b=row.model_b,
        metadata=row.metadata or {},
        tags=tuple(sorted(connection.scalars(select(item_tags.c.tag).where(item_tags.c.item_id == item_id)))),
        category=row.category and Category(row.category),
        state=State(row.state),
        reason=row.reason and DisputeReason(row.reason),
        gold=project.labels.get_name(row.gold),
        origin=row.origin and GoldSource(row.origin),
        clauses=gold.clauses,
        unknown_clauses=gold.unknown_clauses,
        evidence=gold.evidence,
        round=row.round,
        quorum=project.quorum + row.extra_annotation_count,
        held=row.hold_reason and HoldReason(row.hold_reason),
        holdout=bool(row.holdout),
        silver_label=None if _is_under_review(row) else project.labels.get_name(row.silver_label),
        votes_hidden=not row.visible,
        annotations=item_annotations,
        decisions=item_decisions,
        events=[ItemEvent(row.created_at, None, msg("Imported the item.")), *_read_item_events(connection, item_id)],
    )


def _compute_gold_assessment(
    project: Project, gold: int | None, item_annotations: Sequence[Annotation], item_decisions: Sequence[DecisionRecord]
) -> ClauseAssessment:
    """Return the clauses and spans of an item whose gold label has the code `gold`. They are empty if it is None."""
    if gold is None:
        return ClauseAssessment()
    label = project.labels.names[gold]
    return compute_gold_clauses(
        gold in project.labels.positive_codes,
        next((_to_assessment(decision) for decision in item_decisions if decision.counts), None),
        [_to_assessment(record) for record in item_annotations if record.counts and record.label == label],
    )


def _to_assessment(record: Annotation | DecisionRecord) -> ClauseAssessment:
    return ClauseAssessment(tuple(record.clauses), record.unknown_clauses, record.evidence)


def _is_under_review(item: AnyRow) -> bool:
    """Return True if the item's silver label must be hidden, so that it cannot bias the decision that audits it."""
    return item.hold_reason != HoldReason.SILVER and item.state in (State.OPEN, State.DISPUTED)


def _read_annotations(connection: Connection, project: Project, item: AnyRow) -> list[Annotation]:
    query = select(annotations, members.c.pseudonym, MEMBER_NAME.label("name"), assignments.c.swapped)
    query = query.join_from(annotations, members).outerjoin(users)
    query = query.outerjoin(assignments, assignments.c.id == annotations.c.assignment_id)
    rows = connection.execute(query.where(annotations.c.item_id == item.id).order_by(annotations.c.id)).all()
    codes_by_annotation = read_cited_codes(connection, citations.c.annotation_id, [row.id for row in rows])
    return [
        Annotation(
            at=row.created_at,
            annotator=row.name or row.pseudonym,
            pseudonym=row.pseudonym,
            label=project.labels.get_name(row.label),
            confidence=row.confidence,
            rationale=row.rationale,
            clauses=_read_clause_versions(connection, project, codes_by_annotation[row.id], row.policy_version),
            unknown_clauses=tuple(row.unknown_clauses or ()),
            evidence=deserialize_spans(row.evidence),
            suggested_category=row.suggested_category and Category(row.suggested_category),
            seconds=row.seconds,
            round=row.round,
            revision=row.revision,
            counts=row.current and row.round == item.round and not row.is_control_item,
            is_check=row.is_control_item,
            imported=row.assignment_id is None,
            swapped=bool(row.swapped),
        )
        for row in rows
    ]


def _read_decisions(connection: Connection, project: Project, item: AnyRow) -> list[DecisionRecord]:
    query = select(decisions, users.c.name).outerjoin(users).where(decisions.c.item_id == item.id)
    rows = connection.execute(query.order_by(decisions.c.id)).all()
    codes_by_decision = read_cited_codes(connection, citations.c.decision_id, [row.id for row in rows])
    return [
        DecisionRecord(
            at=row.created_at,
            by=row.name,
            verdict=row.verdict,
            label=project.labels.get_name(row.label),
            origin=GoldSource(row.origin),
            rationale=row.rationale,
            clauses=_read_clause_versions(connection, project, codes_by_decision[row.id], row.policy_version),
            unknown_clauses=tuple(row.unknown_clauses or ()),
            evidence=deserialize_spans(row.evidence),
            category=row.category and Category(row.category),
            round=row.round,
            counts=row.current and row.round == item.round and row.verdict != "none",
            is_undo=row.is_undo,
        )
        for row in rows
    ]


def _read_item_events(connection: Connection, item_id: int) -> list[ItemEvent]:
    # Decisions are listed separately, in more detail.
    event_rows = connection.execute(
        EVENT_QUERY.where(events.c.item_id == item_id, events.c.code.not_in(DECISION_EVENT_CODES)).order_by(events.c.id)
    )
    skip_query = select(assignments.c.created_at, MEMBER_NAME).join_from(assignments, members).outerjoin(users)
    skip_rows = connection.execute(
        skip_query.where(assignments.c.item_id == item_id, assignments.c.status == "skipped")
    )
    return [
        *(ItemEvent(row.created_at, row.by, format_event(row.code, row.parameters)) for row in event_rows.all()),
        *(ItemEvent(created_at, name, msg("Skipped the item.")) for created_at, name in skip_rows),
    ]


def _read_clause_versions(
    connection: Connection, project: Project, codes: Sequence[str], policy_version: int | None
) -> dict[str, int | None]:
    """Return the version that each of `codes` had at `policy_version`, or None where that is unknown."""
    versions: dict[str, int | None] = dict.fromkeys(codes)
    if codes and policy_version is not None:
        query = select(clauses.c.code, func.max(clauses.c.version)).group_by(clauses.c.code)
        conditions = (
            clauses.c.project_id == project.id,
            clauses.c.code.in_(codes),
            clauses.c.policy_version <= policy_version,
        )
        versions.update((code, version) for code, version in connection.execute(query.where(*conditions)))
    return versions


_MAX_PRECEDENTS = 5


@dataclass(frozen=True)
class Precedent:
    """An earlier decision that cites the same clause as a disputed item."""

    id: str
    excerpt: Content
    clause: str
    label: str | None  # None if the item was excluded
    rationale: str


@dataclass(frozen=True)
class Dispute:
    """A disputed item and its position in the queue."""

    number: int  # pass this as `after` or `before` to get the adjacent dispute
    item: Item
    remaining: int  # includes this one; a value above `MAX_MATCH_COUNT` is a lower bound
    precedents: Sequence[Precedent]  # the latest decisions that cite the same clauses as its annotations


def get_next_dispute(
    connection: Connection,
    actor: Actor,
    project: str,
    *,
    after: int = 0,
    before: int | None = None,
    reason: str | None = None,
    category: str | None = None,
    clause: str | None = None,
) -> Dispute | None:
    """Return the disputed item that follows the number `after`, or precedes `before`. The search wraps around."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    query = build_match_query(
        connection, loaded_project, ItemFilter(state=State.DISPUTED, reason=reason, category=category, clause=clause)
    )
    item_id = _find_adjacent_item(connection, loaded_project, query, after, before)
    if item_id is None:
        return None
    item = read_item(connection, loaded_project, item_id)
    remaining_count = count_rows_up_to(connection, query, MAX_MATCH_COUNT + 1)
    return Dispute(
        item_id - loaded_project.to_item_id(0),
        item,
        remaining_count,
        _list_precedents(connection, loaded_project, item.disputed_clauses or item.cited),
    )


def _find_adjacent_item(
    connection: Connection, project: Project, query: AnySelect, after: int, before: int | None
) -> int | None:
    """Return the id of the match of `query` that follows `after` or precedes `before`, wrapping around."""
    id_column = item_states.c.item_id
    boundary_id = project.to_item_id(max(0, min(after if before is None else before, project.item_count + 1)))
    first_match = query.order_by(id_column if before is None else id_column.desc()).limit(1)
    return connection.scalar(
        first_match.where(id_column > boundary_id if before is None else id_column < boundary_id)
    ) or connection.scalar(first_match)


def _list_precedents(connection: Connection, project: Project, codes: Sequence[str]) -> list[Precedent]:
    """Return the latest decisions in force that cite one of `codes`."""
    query = (
        select(items.c.external_id, *EXCERPT_COLUMNS, *decisions.c["label", "rationale"])
        .join_from(citations, decisions)
        .join(item_states, IS_CURRENT_DECISION)
        .join(items, items.c.id == item_states.c.item_id)
        .where(
            citations.c.decision_id > 0,
            project.build_visible_items_filter(citations.c.item_id + 0),
            decisions.c.rationale != "",
        )
        .order_by(citations.c.decision_id.desc())
        .limit(_MAX_PRECEDENTS)
    )
    precedents = {
        row.external_id: Precedent(
            row.external_id, build_excerpt(project, row), code, project.labels.get_name(row.label), row.rationale
        )
        for code in codes[:_MAX_PRECEDENTS]
        for row in connection.execute(query.where(citations.c.code == code))
    }
    return list(precedents.values())
