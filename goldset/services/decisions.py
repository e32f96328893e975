"""The owner's actions on items: deciding, undoing, reopening, requesting an annotation, and changing the category."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Table, exists, func, insert, select, update

from goldset.db.bulk import iter_batches
from goldset.db.connection import AnyRow
from goldset.db.tables.items import annotations, citations, decisions, item_states, items
from goldset.db.tables.projects import events
from goldset.domain import limits
from goldset.domain.assignment_queue import QueuePriority
from goldset.domain.content import FieldValues
from goldset.domain.enums import Category, DisputeReason, GoldSource, HoldReason, State
from goldset.domain.evidence import (
    EvidenceSpan,
    check_required_evidence,
    deserialize_spans,
    parse_spans,
    serialize_spans,
    validate_spans,
)
from goldset.domain.gold_clauses import ClauseAssessment, compute_gold_clauses
from goldset.domain.permissions import Permission
from goldset.domain.text import validate_text
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import EventCode, EventData, make_event
from goldset.services.events import record_event
from goldset.services.item_state import (
    IS_COUNTED_ANNOTATION,
    IS_CURRENT_DECISION,
    cancel_leases,
    recompute_item_states,
    update_item_states,
)
from goldset.services.items.lookup import (
    CONTENT_COLUMNS,
    build_content,
    insert_citations,
    list_clause_codes,
    read_cited_codes,
    require_item_id,
    require_item_ids,
    validate_clause_codes,
)
from goldset.services.revisions import check_item_revisions


@dataclass(frozen=True)
class Decision:
    """A decision to store. `label=None` excludes the item. `category=None` keeps its category, and "" clears it."""

    label: str | None
    rationale: str
    category: str | None = None
    clauses: Sequence[str] = ()
    evidence: Sequence[EvidenceSpan] = ()
    unknown_clauses: Sequence[str] = ()


@dataclass(frozen=True)
class ResolutionCounts:
    """The number of items with each outcome of `resolve_items`."""

    decided: int  # had no gold label, or kept it and got another category
    overruled: int  # was gold or excluded, and is now something else
    unchanged: int


def decide_item(
    connection: Connection,
    actor: Actor,
    project: str,
    id: str,
    *,
    label: str | None = None,
    exclude: bool = False,
    rationale: str,
    category: str | None = None,
    clauses: Sequence[str] = (),
    evidence: Sequence[Mapping[str, Any] | EvidenceSpan] = (),
    base_revision: int | None = None,
) -> None:
    """Set the gold label of an item in any state, or exclude it.

    `evidence` has spans as for `desk.submit`. Without any, the gold has the spans of the annotations with `label`,
    for its `clauses`.

    Raises:
        ConflictError: If `base_revision` is given and is not the item's current `revision`.
        InvalidInputError: If `label` is positive, `clauses` is empty, and the project requires a clause.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    if bool(label) == exclude:
        raise InvalidInputError(msg("Choose a label, or exclude the item."), field="label")
    item_id = require_item_id(connection, loaded_project, id)
    decision = Decision(label or None, rationale, category, clauses, parse_spans(evidence))
    decision = _validate_clauses(connection, loaded_project, {item_id: decision})[item_id]
    if not _is_duplicate_decision(connection, loaded_project, item_id, decision):
        check_item_revisions(connection, {id: item_id}, {id: base_revision})
        if _is_missing_required_clause(loaded_project, decision, list_clause_codes(connection, loaded_project)):
            raise InvalidInputError(msg("A decision of {label} must cite a clause.", label=label), field="clauses")
        _check_required_evidence(connection, loaded_project, {id: item_id}, {item_id: decision})
        store_decisions(connection, actor, loaded_project, {item_id: decision})
        record_event(connection, actor, loaded_project, make_event(EventCode.ITEM_DECIDED), item_ids=[item_id])


def resolve_items(
    connection: Connection,
    actor: Actor,
    project: str,
    by_id: Mapping[str, Decision],
    *,
    base_revisions: Mapping[str, int] | None = None,
    revised_ids: Iterable[str] = (),
) -> ResolutionCounts:
    """Store a decision for each external id in `by_id`. An item that already matches its decision is left unchanged.

    A decision that cites no clause inherits the clauses already cited for its label on that item.
    The decisions on `revised_ids` differ in their clauses or spans, so they are stored even if the label matches.

    Raises:
        ConflictError: If an item that would change is not at the revision that `base_revisions` gives for its id.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    item_ids = require_item_ids(connection, loaded_project, list(by_id))
    decisions_by_item = {item_ids[external_id]: decision for external_id, decision in by_id.items()}
    outcomes = {
        item.item_id: _classify_outcome(loaded_project, item, decisions_by_item[item.item_id])
        for batch in iter_batches(decisions_by_item)
        for item in connection.execute(select(item_states).where(item_states.c.item_id.in_(batch)))
    }
    outcomes |= {item_ids[external_id]: "decided" for external_id in revised_ids if external_id in item_ids}
    changes = {item_id: decisions_by_item[item_id] for item_id, outcome in outcomes.items() if outcome != "unchanged"}
    if changes:
        changed_ids = {external_id: item_id for external_id, item_id in item_ids.items() if item_id in changes}
        check_item_revisions(connection, changed_ids, base_revisions)
        changes = _inherit_clauses(connection, loaded_project, changed_ids, changes)
        changes = _validate_clauses(connection, loaded_project, changes)
        _check_required_evidence(connection, loaded_project, changed_ids, changes)
        store_decisions(connection, actor, loaded_project, changes)
        record_event(
            connection,
            actor,
            loaded_project,
            make_event(EventCode.ITEMS_RESOLVED, item_count=len(changes)),
        )
    counts = Counter(outcomes.values())
    return ResolutionCounts(counts["decided"], counts["overruled"], counts["unchanged"])


def undo_decision(
    connection: Connection, actor: Actor, project: str, id: str, *, base_revision: int | None = None
) -> None:
    """Revert the item's last decision, as a new revision. A category that was set after the decision is preserved.

    Raises:
        Conflict: If `base_revision` is given and is not the item's current `revision`.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    item_id = require_item_id(connection, loaded_project, id)
    check_item_revisions(connection, {id: item_id}, {id: base_revision})
    current_decision = _find_current_decision(connection, item_id)
    if current_decision is None:
        raise ConflictError(msg("The item {id!r} has no decision to undo.", id=id))
    previous_decision = connection.execute(
        select(decisions).where(decisions.c.id == current_decision.replaces_id)
    ).first()
    row = (
        previous_decision._asdict()
        if previous_decision
        else {**current_decision._asdict(), "verdict": "none", "label": None, "rationale": ""}
        | {"evidence": None, "unknown_clauses": None}
    )
    del row["id"], row["created_at"]
    if previous_decision and _is_recategorized_after(connection, previous_decision):
        row["category_before"] = row["category"]  # The copy has a new timestamp, so its own undo could not detect this.
    _mark_decisions_superseded(connection, [item_id])
    row |= {"current": True, "is_undo": True, "user_id": actor.user_id}
    new_id = connection.execute(insert(decisions).returning(decisions.c.id), row).scalar_one()
    if previous_decision:
        insert_citations(
            connection,
            item_id,
            read_cited_codes(connection, citations.c.decision_id, [previous_decision.id])[previous_decision.id],
            decision_id=new_id,
        )
    if current_decision.category != current_decision.category_before and not _is_recategorized_after(
        connection, current_decision
    ):
        update_item_states(connection, [item_id], category=current_decision.category_before)
    recompute_item_states(connection, loaded_project, [item_id])
    record_event(connection, actor, loaded_project, make_event(EventCode.ITEM_DECISION_UNDONE), item_ids=[item_id])


def store_decisions(
    connection: Connection,
    actor: Actor,
    project: Project,
    decisions_by_item: Mapping[int, Decision],
    origin: GoldSource = GoldSource.DECIDED,
) -> None:
    """Store decisions that are keyed by internal item id, and recompute the items' states.

    The caller must have validated their clauses and spans.
    """
    query = select(*item_states.c["item_id", "round", "category", "hold_reason"], decisions.c.id).outerjoin(
        decisions, IS_CURRENT_DECISION
    )
    common_values: dict[str, Any] = {
        "origin": origin,
        "current": True,
        "policy_version": project.policy_version,
        "user_id": actor.user_id,
    }
    for batch in iter_batches(decisions_by_item):
        item_rows = connection.execute(query.where(item_states.c.item_id.in_(batch))).all()
        rows: list[dict[str, Any]] = [
            _build_decision_row(project, item, decisions_by_item[item.item_id]) | common_values for item in item_rows
        ]
        _mark_decisions_superseded(connection, batch)
        for decision_id, item_id in connection.execute(
            insert(decisions).returning(*decisions.c["id", "item_id"]), rows
        ).all():
            insert_citations(connection, item_id, decisions_by_item[item_id].clauses, decision_id=decision_id)
        recategorized_rows = [row for row in rows if row["category"] != row["category_before"]]
        for category in {row["category"] for row in recategorized_rows}:
            update_item_states(
                connection,
                [row["item_id"] for row in recategorized_rows if row["category"] == category],
                category=category,
            )
    recompute_item_states(connection, project, list(decisions_by_item))


def _validate_clauses(connection: Connection, project: Project, by_item: Mapping[int, Decision]) -> dict[int, Decision]:
    """Validate the decisions' clauses and spans, and return them with canonical codes and merged spans."""
    policy_codes = list_clause_codes(connection, project)
    validated = dict(by_item)
    for item_id, decision in by_item.items():
        if decision.clauses or decision.unknown_clauses or decision.evidence:
            codes = validate_clause_codes(decision.clauses, policy_codes)
            unknown_codes = validate_clause_codes(decision.unknown_clauses, policy_codes)
            values = _read_field_values(connection, project, item_id) if decision.evidence else {}
            validated[item_id] = replace(
                decision,
                clauses=codes,
                evidence=validate_spans(decision.evidence, values, codes),
                unknown_clauses=[code for code in unknown_codes if code not in codes],
            )
    return validated


def _check_required_evidence(
    connection: Connection, project: Project, item_ids: Mapping[str, int], by_item: Mapping[int, Decision]
) -> None:
    """Raise `InvalidInputError` if the project requires evidence, and a violated clause would have no gold span."""
    if not project.settings.needs_evidence:
        return
    for external_id, item_id in item_ids.items():
        decision = by_item[item_id]
        if (label_code := _get_label_code(project, decision)) not in project.labels.positive_codes:
            continue
        agreeing = _read_assessments(connection, annotations, {item_id: label_code}, decision.clauses)[item_id]
        gold = compute_gold_clauses(True, ClauseAssessment(decision.clauses, evidence=decision.evidence), agreeing)
        try:
            check_required_evidence(gold.evidence, _read_field_values(connection, project, item_id), gold.clauses)
        except InvalidInputError as error:
            if len(item_ids) == 1:
                raise
            message = msg("The decision on {id!r} lacks required evidence.", id=external_id[:100])
            raise InvalidInputError(message, field="evidence", problems=[error.message]) from error


def _read_field_values(connection: Connection, project: Project, item_id: int) -> FieldValues:
    row = connection.execute(select(*CONTENT_COLUMNS).where(items.c.id == item_id)).one()
    return build_content(project, row).fields


def _is_missing_required_clause(project: Project, decision: Decision, policy_codes: Sequence[str]) -> bool:
    is_required = project.settings.needs_clause and _get_label_code(project, decision) in project.labels.positive_codes
    return is_required and bool(policy_codes) and not decision.clauses


def _inherit_clauses(
    connection: Connection, project: Project, item_ids: Mapping[str, int], by_item: Mapping[int, Decision]
) -> dict[int, Decision]:
    """Return `by_item`, where a decision that cites no clause has those that the item already has for its label.

    They are the current decision's or, if a clause is required, the annotations'. A clause on which the annotations
    differ is unknown.

    Raises:
        InvalidInputError: If a clause is required, and neither cites an active one for the same label.
    """
    policy_codes = list_clause_codes(connection, project)
    label_codes = {id: _get_label_code(project, decision) for id, decision in by_item.items() if not decision.clauses}
    completed, uncited_ids = dict(by_item), set()
    for batch in iter_batches(label_codes if policy_codes else ()):
        batch_codes = {id: label_codes[id] for id in batch}
        decided = _read_assessments(connection, decisions, batch_codes, policy_codes)
        annotated = _read_assessments(connection, annotations, batch_codes, policy_codes)
        for id in batch:
            inherited = decided[id][0] if decided[id] else ClauseAssessment()
            if not inherited.clauses and _is_missing_required_clause(project, by_item[id], policy_codes):
                inherited = replace(compute_gold_clauses(True, None, annotated[id]), evidence=())
                if not any(annotation.clauses for annotation in annotated[id]):
                    uncited_ids.add(id)
            if inherited.clauses or inherited.unknown_clauses:
                completed[id] = replace(
                    by_item[id],
                    clauses=inherited.clauses,
                    unknown_clauses=inherited.unknown_clauses,
                    evidence=by_item[id].evidence or inherited.evidence,
                )
    if uncited_ids:
        external_ids = [id for id, item_id in item_ids.items() if item_id in uncited_ids]
        raise InvalidInputError(
            msg("A positive decision must cite a clause. Decisions that cite none: {n:,}.", n=len(uncited_ids)),
            field="clauses",
            problems=[msg("The decision on {id!r} cites no clause.", id=id[:100]) for id in external_ids[:10]],
        )
    return completed


def _read_assessments(
    connection: Connection, table: Table, label_codes: Mapping[int, int | None], policy_codes: Sequence[str]
) -> dict[int, list[ClauseAssessment]]:
    """Return, by item id, the active clauses of each current row of `table` that has the label in `label_codes`.

    `table` is `annotations` or `decisions`, and `label_codes` is one batch.
    """
    is_current, source_column = (
        (IS_CURRENT_DECISION, citations.c.decision_id)
        if table is decisions
        else (IS_COUNTED_ANNOTATION, citations.c.annotation_id)
    )
    query = select(*table.c["id", "item_id", "label", "unknown_clauses", "evidence"]).join(item_states, is_current)
    rows = connection.execute(query.where(item_states.c.item_id.in_(list(label_codes)))).all()
    rows = [row for row in rows if row.label == label_codes[row.item_id]]
    codes_by_id, active_codes = read_cited_codes(connection, source_column, [row.id for row in rows]), set(policy_codes)
    assessments = defaultdict(list)
    for row in rows:
        assessments[row.item_id].append(
            ClauseAssessment(
                [code for code in codes_by_id[row.id] if code in active_codes],
                [code for code in row.unknown_clauses or () if code in active_codes],
                [span for span in deserialize_spans(row.evidence) if span.clause in active_codes],
            )
        )
    return assessments


def _is_recategorized_after(connection: Connection, decision: AnyRow) -> bool:
    conditions = events.c.item_id == decision.item_id, events.c.created_at > decision.created_at
    return bool(
        connection.scalar(select(exists().where(events.c.code == EventCode.ITEM_CATEGORY_CHANGED, *conditions)))
    )


def _build_decision_row(project: Project, item: AnyRow, decision: Decision) -> dict[str, Any]:
    """Validate `decision` and return its `decisions` row."""
    label_code = _get_label_code(project, decision)
    if item.hold_reason == HoldReason.ERASED:
        raise ConflictError(msg("An item that was erased cannot be decided."))
    if not validate_text(decision.rationale, limit=limits.RATIONALE_CHARACTERS, field="rationale").strip():
        raise InvalidInputError(msg("Write a rationale for the decision."), field="rationale")
    return {
        "item_id": item.item_id,
        "round": item.round,
        "verdict": "exclude" if label_code is None else "label",
        "label": label_code,
        "rationale": decision.rationale,
        "category": _resolve_category(item, decision),
        "category_before": item.category,
        "replaces_id": item.id,
        "evidence": serialize_spans(decision.evidence),
        "unknown_clauses": list(decision.unknown_clauses) or None,
    }


def _get_label_code(project: Project, decision: Decision) -> int | None:
    return None if decision.label is None else project.labels.get_code(decision.label)


def _resolve_category(item: AnyRow, decision: Decision) -> str | None:
    """Return the category that the item has after `decision`."""
    if decision.category is None:
        return None if item.category is None else str(item.category)
    return Category.parse(decision.category, field="category").value if decision.category else None


def _classify_outcome(project: Project, item: AnyRow, decision: Decision) -> str:
    """Return the name of the `ResolutionCounts` field that `decision` counts towards."""
    if item.state in (State.OPEN, State.DISPUTED):
        return "decided"
    if item.gold != _get_label_code(project, decision):
        return "overruled"
    return "unchanged" if item.category == _resolve_category(item, decision) else "decided"


def _is_duplicate_decision(connection: Connection, project: Project, item_id: int, decision: Decision) -> bool:
    """Return True if `decision` equals the current one, so that one undo reverts a form submitted twice."""
    current_decision = _find_current_decision(connection, item_id)
    if (
        current_decision is None
        or current_decision.origin != GoldSource.DECIDED
        or current_decision.policy_version != project.policy_version
    ):
        return False
    item = connection.execute(select(item_states).where(item_states.c.item_id == item_id)).one()
    has_same_clauses = set(
        read_cited_codes(connection, citations.c.decision_id, [current_decision.id])[current_decision.id]
    ) == set(decision.clauses)
    return (
        has_same_clauses
        and deserialize_spans(current_decision.evidence) == tuple(decision.evidence)
        and not current_decision.unknown_clauses
        and current_decision.rationale == decision.rationale
        and _classify_outcome(project, item, decision) == "unchanged"
    )


def _find_current_decision(connection: Connection, item_id: int) -> AnyRow | None:
    return connection.execute(
        select(decisions).join(item_states, IS_CURRENT_DECISION).where(item_states.c.item_id == item_id)
    ).first()


def _mark_decisions_superseded(connection: Connection, item_ids: Sequence[int]) -> None:
    connection.execute(
        update(decisions).where(decisions.c.item_id.in_(item_ids), decisions.c.current).values(current=False)
    )


_HOLD_REASON_WITHOUT_SILVER = func.nullif(item_states.c.hold_reason, HoldReason.SILVER.value)


def reopen_items(
    connection: Connection,
    actor: Actor,
    project: str,
    ids: Sequence[str],
    *,
    base_revisions: Mapping[str, int] | None = None,
) -> int:
    """Start a new round, in which the same members may annotate again. Earlier rounds stay in each item's history.

    Raises:
        ConflictError: If an item is not at the revision that `base_revisions` gives for its id.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    item_ids = require_item_ids(connection, loaded_project, ids)
    check_item_revisions(connection, item_ids, base_revisions)
    start_round(connection, actor, loaded_project, list(item_ids.values()), make_event(EventCode.ITEM_REOPENED))
    return len(item_ids)


def start_round(
    connection: Connection, actor: Actor, project: Project, item_ids: Sequence[int], event: EventData
) -> None:
    """Reopen the items with internal `item_ids`, release any silver hold, and log `event` in their history."""
    update_item_states(
        connection,
        item_ids,
        round=item_states.c.round + 1,
        extra_annotation_count=0,
        hold_reason=_HOLD_REASON_WITHOUT_SILVER,
    )
    cancel_leases(connection, item_ids)
    recompute_item_states(connection, project, item_ids, requeue_priority=QueuePriority.REQUEUED, mark_started=True)
    record_event(connection, actor, project, event, item_ids=item_ids)


def request_extra_annotation(
    connection: Connection, actor: Actor, project: str, id: str, *, base_revision: int | None = None
) -> None:
    """Keep the item's annotations, and requeue it at the front for one more.

    Raises:
        ConflictError: If `base_revision` is given and is not the item's current `revision`.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    item_id = require_item_id(connection, loaded_project, id)
    check_item_revisions(connection, {id: item_id}, {id: base_revision})
    is_item = item_states.c.item_id == item_id
    item = connection.execute(select(item_states).where(is_item)).one()
    if item.state == State.OPEN:
        raise ConflictError(msg("The item {id!r} is already waiting for an annotation.", id=id))
    if item.reason == DisputeReason.ASKED:
        raise ConflictError(
            msg(
                "An annotator escalated {id!r}, so another annotation cannot resolve it. Decide it or reopen it.", id=id
            )
        )
    if item.state != State.DISPUTED and item.origin != GoldSource.UNANIMOUS:
        raise ConflictError(msg("The item {id!r} has been decided. Undo the decision, or reopen the item.", id=id))
    annotation_ids = connection.scalars(
        select(annotations.c.id).join(item_states, IS_COUNTED_ANNOTATION).where(is_item)
    ).all()
    update_item_states(
        connection,
        [item_id],
        extra_annotation_count=len(annotation_ids) + 1 - loaded_project.quorum,
        hold_reason=_HOLD_REASON_WITHOUT_SILVER,
    )
    recompute_item_states(connection, loaded_project, [item_id], requeue_priority=QueuePriority.REQUEUED)
    record_event(connection, actor, loaded_project, make_event(EventCode.ITEM_ANNOTATION_REQUESTED), item_ids=[item_id])


def set_category(
    connection: Connection,
    actor: Actor,
    project: str,
    ids: Sequence[str],
    category: str | None,
    *,
    base_revisions: Mapping[str, int] | None = None,
) -> int:
    """Set the category of the items with external `ids`, and return the number that changed.

    Raises:
        ConflictError: If an item is not at the revision that `base_revisions` gives for its id.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    new_category = Category.parse(category, field="category") if category else None
    item_ids = require_item_ids(connection, loaded_project, ids)
    check_item_revisions(connection, item_ids, base_revisions)
    return update_categories(connection, actor, loaded_project, list(item_ids.values()), new_category)


def update_categories(
    connection: Connection, actor: Actor, project: Project, item_ids: Sequence[int], new_category: Category | None
) -> int:
    """Set the category of the items with internal `item_ids`, log each change, and return the number that changed."""
    ids_by_old_category: dict[str | None, list[int]] = {}
    query = select(*item_states.c["item_id", "category"]).where(item_states.c.category.is_distinct_from(new_category))
    for batch in iter_batches(item_ids):
        for item_id, old_category in connection.execute(query.where(item_states.c.item_id.in_(batch))):
            ids_by_old_category.setdefault(old_category, []).append(item_id)
    for old_category, changed_ids in ids_by_old_category.items():
        update_item_states(connection, changed_ids, category=new_category)
        recompute_item_states(connection, project, changed_ids)
        event = make_event(EventCode.ITEM_CATEGORY_CHANGED, old=old_category, new=new_category)
        record_event(
            connection,
            actor,
            project,
            event,
            item_ids=changed_ids,
            detail={"category": old_category},
        )
    return sum(map(len, ids_by_old_category.values()))
