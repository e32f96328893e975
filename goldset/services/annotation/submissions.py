"""Submission and revision of annotations, and an annotator's own history, progress and tag opt-outs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from goldset.db.columns import get_current_time
from goldset.db.connection import AnyRow
from goldset.db.prepared import PreparedStatement
from goldset.db.tables.items import annotations, assignments, citations, item_states, item_tags, items
from goldset.db.tables.projects import opt_outs
from goldset.domain import limits
from goldset.domain.enums import Category
from goldset.domain.evidence import (
    EvidenceSpan,
    check_required_evidence,
    deserialize_spans,
    merge_spans,
    parse_spans,
    serialize_spans,
    validate_spans,
)
from goldset.domain.item_state import CONFIDENCES, MAX_LOW_CONFIDENCE
from goldset.domain.labels import unswap_code
from goldset.domain.text import validate_text
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg
from goldset.services.access import Actor, Member, Project
from goldset.services.annotation.assignments import (
    AssignedItem,
    assign_next_item,
    can_revise_annotation,
    count_queued_items,
    get_assignment,
    list_leases,
    load_project_and_member,
    read_content,
    reset_cursors,
    set_assignment_status,
)
from goldset.services.item_state import increment_annotation_counts, recompute_item_states
from goldset.services.items.lookup import (
    CONTENT_COLUMNS,
    build_content,
    insert_citations,
    list_clause_codes,
    read_cited_codes,
    validate_clause_codes,
)
from goldset.services.paging import PAGE_SIZE, Page, read_page

_MAX_DURATION_SECONDS = 24 * 60 * 60
_SWAPPED_FIELD_NAMES = {"answer_a": "answer_b", "answer_b": "answer_a"}
_INSERT_ANNOTATION = PreparedStatement(insert(annotations).returning(annotations.c.id))


@dataclass(frozen=True)
class AnnotationInput:
    """What an annotator submits. With no `label` it escalates the item to the owner, and `rationale` is the note."""

    label: str | None
    confidence: int | None = None
    rationale: str = ""
    clauses: tuple[str, ...] = ()
    suggested_category: Category | None = None
    evidence: tuple[EvidenceSpan, ...] = ()


@dataclass(frozen=True)
class SubmissionResult:
    """The stored annotation's revision, and the next item if `take_next` was set."""

    assignment: int
    revision: int
    next: AssignedItem | None = None


def submit_annotation(
    connection: Connection,
    actor: Actor,
    project: str,
    *,
    assignment: int,
    label: str | None,
    confidence: int | None = None,
    rationale: str = "",
    clauses: Sequence[str] = (),
    evidence: Sequence[Mapping[str, Any] | EvidenceSpan] = (),
    suggested_category: str | None = None,
    ask_owner: bool = False,
    seconds: float | None = None,
    revision: int = 0,
    policy_version: int | None = None,
    take_next: bool = False,
) -> SubmissionResult:
    """Store the actor's annotation for `assignment`. Repeating an identical submission changes nothing.

    Each span of `evidence` has a cited `clause`, a `field`, the code point offsets `start` and `end`, and in a
    conversation the index of the `turn`.

    To change an annotation, pass the `revision` that it replaces, so that a stale page cannot overwrite a newer one.
    Pass the `policy_version` that was displayed if it may be older than the one that the item was last assigned with.
    """
    loaded_project, member = load_project_and_member(connection, actor, project)
    assignment_row = get_assignment(connection, member, assignment)
    category = Category.parse(suggested_category, field="suggested_category") if suggested_category else None
    annotation = AnnotationInput(label, confidence, rationale, tuple(clauses), category, parse_spans(evidence))
    if ask_owner:
        annotation = _validate_escalation(annotation)
    else:
        annotation = _validate_annotation(connection, loaded_project, annotation)
        annotation = _validate_evidence(connection, loaded_project, assignment_row, annotation)
    latest_version = (
        loaded_project.policy_version if assignment_row.status == "answered" else assignment_row.policy_version
    )
    seen_version = (
        policy_version
        if policy_version is not None and 0 <= policy_version <= loaded_project.policy_version
        else latest_version
    )
    if assignment_row.status == "answered":
        stored_revision = _store_next_revision(
            connection, loaded_project, member, assignment_row, annotation, revision, seen_version
        )
    else:
        stored_revision = _store_first_revision(
            connection, loaded_project, member, assignment_row, annotation, seconds, seen_version
        )
    if not take_next:
        return SubmissionResult(assignment_row.id, stored_revision)
    if assignment_row.status != "answered" and _is_counted_annotation(assignment_row, annotation):
        member = replace(member, labelled=member.labelled + 1)
    return SubmissionResult(assignment_row.id, stored_revision, assign_next_item(connection, loaded_project, member))


def read_annotation_inputs(connection: Connection, project: Project, rows: Sequence[AnyRow]) -> list[AnnotationInput]:
    """Convert `annotations` rows, joined to their assignment's `swapped`, to the values that the annotator entered."""
    codes_by_annotation = read_cited_codes(connection, citations.c.annotation_id, [row.id for row in rows])
    return [
        AnnotationInput(
            project.labels.get_name(unswap_code(row.label) if row.swapped else row.label),
            row.confidence,
            row.rationale,
            codes_by_annotation[row.id],
            row.suggested_category and Category(row.suggested_category),
            _swap_spans(deserialize_spans(row.evidence), row.swapped),
        )
        for row in rows
    ]


def find_current_annotation(connection: Connection, member: Member, assignment_id: int) -> AnyRow | None:
    """Return the latest revision of the member's annotation for the assignment, or None."""
    query = select(annotations, assignments.c.swapped).join(assignments).where(annotations.c.current)
    conditions = annotations.c.member_id == member.id, annotations.c.assignment_id == assignment_id
    return connection.execute(query.where(*conditions)).first()


def _validate_annotation(connection: Connection, project: Project, annotation: AnnotationInput) -> AnnotationInput:
    """Validate a labelled annotation, and return it with the canonical spelling of its label and clause codes."""
    if not annotation.label:
        raise InvalidInputError(msg("Choose a label."), field="label")
    label_code = project.labels.get_code(annotation.label)
    if annotation.confidence is None:
        raise InvalidInputError(msg("Choose a confidence from 1 to 5."), field="confidence")
    if annotation.confidence not in CONFIDENCES:
        message = msg("confidence must be between 1 and 5; got {value}.", value=annotation.confidence)
        raise InvalidInputError(message, field="confidence")
    is_positive = label_code in project.labels.positive_codes
    if not validate_text(annotation.rationale, limit=limits.RATIONALE_CHARACTERS, field="rationale").strip():
        if is_positive:
            raise InvalidInputError(
                msg("Write a rationale for the label {label}.", label=project.labels.names[label_code]),
                field="rationale",
            )
        if annotation.confidence <= MAX_LOW_CONFIDENCE:
            raise InvalidInputError(
                msg("Write a rationale for a confidence of {confidence}.", confidence=annotation.confidence),
                field="rationale",
            )
    policy_codes = list_clause_codes(connection, project) if is_positive or annotation.clauses else []
    cited_codes = validate_clause_codes(annotation.clauses, policy_codes)
    if is_positive and policy_codes and not cited_codes and project.settings.needs_clause:
        raise InvalidInputError(msg("Choose the clause that this breaks."), field="clauses")
    return replace(annotation, label=project.labels.names[label_code], clauses=cited_codes)


def _validate_evidence(
    connection: Connection, project: Project, assignment: AnyRow, annotation: AnnotationInput
) -> AnnotationInput:
    """Validate the spans of a labelled annotation against the displayed content, and return it with them merged."""
    is_required = project.settings.needs_evidence and annotation.label in project.labels.positive
    if not annotation.evidence and not is_required:
        return annotation
    values = read_content(connection, project, assignment.item_id, assignment.swapped).fields
    spans = validate_spans(annotation.evidence, values, annotation.clauses)
    if is_required:
        check_required_evidence(spans, values, annotation.clauses)
    return replace(annotation, evidence=spans)


def _swap_spans(spans: tuple[EvidenceSpan, ...], is_swapped: bool) -> tuple[EvidenceSpan, ...]:
    """Convert `spans` between the displayed and the stored order of a pair's answers."""
    if not is_swapped:
        return spans
    return merge_spans(replace(span, field=_SWAPPED_FIELD_NAMES.get(span.field, span.field)) for span in spans)


def _validate_escalation(annotation: AnnotationInput) -> AnnotationInput:
    """Validate a request for the owner, and return it with no label, confidence or clauses."""
    if not validate_text(annotation.rationale, limit=limits.RATIONALE_CHARACTERS, field="rationale").strip():
        raise InvalidInputError(msg("Write a note for the owner."), field="rationale")
    return AnnotationInput(None, rationale=annotation.rationale, suggested_category=annotation.suggested_category)


def _store_first_revision(
    connection: Connection,
    project: Project,
    member: Member,
    assignment: AnyRow,
    annotation: AnnotationInput,
    seconds: float | None,
    policy_version: int,
) -> int:
    """Close the assignment, store its first annotation, and return the revision number."""
    if assignment.is_annotated and not assignment.is_control_item:
        raise ConflictError(
            msg("You have already annotated this item. You can change your annotation under My annotations.")
        )
    if assignment.status != "leased":
        _reacquire_lease(connection, project, member, assignment)
    if seconds is None or not 0 <= seconds <= _MAX_DURATION_SECONDS:
        seconds = (get_current_time() - assignment.created_at).total_seconds()
    set_assignment_status(connection, assignment.id, "answered")
    _insert_annotation(
        connection, project, assignment, annotation, revision=1, seconds=seconds, policy_version=policy_version
    )
    increment_annotation_counts(connection, {member.id: int(_is_counted_annotation(assignment, annotation))})
    return 1


def _reacquire_lease(connection: Connection, project: Project, member: Member, assignment: AnyRow) -> None:
    """Accept a submission whose lease has ended, provided that the item still has a slot for it.

    Raises:
        ConflictError: If it has none, was reopened, or is a control item.
    """
    newer_leases = [
        lease for lease in list_leases(connection, project, member.id) if lease.item_id == assignment.item_id
    ]
    if (
        assignment.is_control_item
        or assignment.round != assignment.item_round
        or not (newer_leases or assignment.open_slot_count)
    ):
        raise ConflictError(msg("This item no longer needs your annotation. Continue with the next one."))
    for lease in newer_leases:
        set_assignment_status(connection, lease.id, "cancelled")


def _store_next_revision(
    connection: Connection,
    project: Project,
    member: Member,
    assignment: AnyRow,
    annotation: AnnotationInput,
    base_revision: int,
    policy_version: int,
) -> int:
    """Supersede the annotation at `base_revision`, unless `annotation` equals it. Return the current revision."""
    previous = find_current_annotation(connection, member, assignment.id)
    if previous is not None and read_annotation_inputs(connection, project, [previous]) == [annotation]:
        return int(previous.revision)
    if previous is None or previous.revision != base_revision:
        raise ConflictError(
            msg(
                "You have a newer annotation for this item, so nothing was saved. "
                "You can change it under My annotations."
            )
        )
    if not can_revise_annotation(assignment):
        raise ConflictError(msg("This annotation can no longer be changed."))
    connection.execute(update(annotations).where(annotations.c.id == previous.id).values(current=False))
    revision = int(previous.revision) + 1
    _insert_annotation(
        connection,
        project,
        assignment,
        annotation,
        revision=revision,
        seconds=previous.seconds,
        policy_version=policy_version,
    )
    increment_annotation_counts(
        connection,
        {
            member.id: _is_counted_annotation(assignment, annotation)
            - (previous.label is not None and not previous.is_control_item)
        },
    )
    return revision


def _insert_annotation(
    connection: Connection, project: Project, assignment: AnyRow, annotation: AnnotationInput, **values: object
) -> None:
    """Insert the annotation and its citations, and recompute the item's state. `values` are extra columns."""
    label_code = None if annotation.label is None else project.labels.names.index(annotation.label)
    row = {
        "item_id": assignment.item_id,
        "member_id": assignment.member_id,
        "round": assignment.round,
        "assignment_id": assignment.id,
        "is_control_item": assignment.is_control_item,
        "current": True,
        "label": unswap_code(label_code) if assignment.swapped else label_code,
        "confidence": annotation.confidence,
        "rationale": annotation.rationale,
        "suggested_category": annotation.suggested_category,
        "evidence": serialize_spans(_swap_spans(annotation.evidence, assignment.swapped)),
    }
    insert_citations(
        connection,
        assignment.item_id,
        annotation.clauses,
        annotation_id=_INSERT_ANNOTATION.execute(connection, row | values)[0].id,
    )
    recompute_item_states(connection, project, [assignment.item_id])


def _is_counted_annotation(assignment: AnyRow, annotation: AnnotationInput) -> bool:
    """Return True if the annotation counts towards the quorum."""
    return annotation.label is not None and not assignment.is_control_item


# Counting stops here, so that the cost of the annotation page does not depend on the item count.
MAX_REMAINING_COUNT = 5_000
_MAX_LISTED_TAGS = 500


@dataclass(frozen=True)
class AssignmentDetail:
    """An assigned item and the annotator's current annotation of it."""

    task: AssignedItem
    answer: AnnotationInput | None
    revision: int  # 0 until it is annotated
    at: datetime
    can_change: bool


@dataclass(frozen=True)
class AnnotatorProgress:
    """An annotator's counts of completed and remaining items."""

    done: int
    left: int  # includes the leased item
    more: bool  # `left` was capped at `MAX_REMAINING_COUNT`


def get_assignment_detail(connection: Connection, actor: Actor, project: str, *, assignment: int) -> AssignmentDetail:
    """Return one of the actor's assignments, with their annotation if they submitted one."""
    loaded_project, member = load_project_and_member(connection, actor, project)
    assignment_row = get_assignment(connection, member, assignment)
    item = AssignedItem(
        assignment_row.id,
        read_content(connection, loaded_project, assignment_row.item_id, assignment_row.swapped),
        loaded_project.policy_version,
    )
    if annotation := find_current_annotation(connection, member, assignment_row.id):
        return AssignmentDetail(
            item,
            read_annotation_inputs(connection, loaded_project, [annotation])[0],
            annotation.revision,
            annotation.created_at,
            can_revise_annotation(assignment_row),
        )
    return AssignmentDetail(item, None, 0, assignment_row.created_at, can_revise_annotation(assignment_row))


def list_own_annotations(
    connection: Connection, actor: Actor, project: str, *, after: int | None = None, limit: int = PAGE_SIZE
) -> Page[AssignmentDetail]:
    """Return a page of the actor's annotations, newest first, starting below the assignment id `after`."""
    loaded_project, member = load_project_and_member(connection, actor, project)

    def build_details(rows: Sequence[AnyRow]) -> list[AssignmentDetail]:
        inputs = read_annotation_inputs(connection, loaded_project, rows)
        return [
            AssignmentDetail(
                _build_assigned_item(loaded_project, row),
                annotation,
                row.revision,
                row.created_at,
                can_revise_annotation(row),
            )
            for row, annotation in zip(rows, inputs, strict=True)
        ]

    query = (
        select(annotations, assignments.c.swapped, item_states.c.round.label("item_round"), item_states.c.hold_reason)
        .add_columns(*CONTENT_COLUMNS)
        .join(assignments, assignments.c.id == annotations.c.assignment_id)
        .join(items, items.c.id == annotations.c.item_id)
        .join(item_states, item_states.c.item_id == items.c.id)
        .where(annotations.c.member_id == member.id, annotations.c.assignment_id.is_not(None), annotations.c.current)
    )
    return read_page(
        connection, query, annotations.c.assignment_id, build_details, after=after, limit=limit, newest_first=True
    )


def get_progress(connection: Connection, actor: Actor, project: str) -> AnnotatorProgress:
    """Return the number of items that the actor has annotated, and the number that remain for them."""
    loaded_project, member = load_project_and_member(connection, actor, project)
    conditions = annotations.c.member_id == member.id, annotations.c.assignment_id.is_not(None)
    done_count = connection.execute(
        select(func.count(annotations.c.assignment_id.distinct())).where(*conditions)
    ).scalar_one()
    remaining_count = count_queued_items(connection, loaded_project, member, MAX_REMAINING_COUNT + 1) + len(
        list_leases(connection, loaded_project, member.id)
    )
    if member.cap is not None:
        remaining_count = min(remaining_count, max(0, member.cap - member.labelled))
    return AnnotatorProgress(
        done_count, min(remaining_count, MAX_REMAINING_COUNT), remaining_count > MAX_REMAINING_COUNT
    )


def get_opt_outs(connection: Connection, actor: Actor, project: str) -> dict[str, bool]:
    """Return, for each tag in the project, whether the actor has opted out of it."""
    loaded_project, member = load_project_and_member(connection, actor, project)
    opted_out_tags = set(connection.scalars(select(opt_outs.c.tag).where(opt_outs.c.member_id == member.id)))
    return {
        tag: tag in opted_out_tags for tag in sorted({*list_project_tags(connection, loaded_project), *opted_out_tags})
    }


def set_opt_outs(connection: Connection, actor: Actor, project: str, tags: Sequence[str]) -> None:
    """Replace the actor's opt-outs. They are assigned no item that has one of `tags`."""
    _, member = load_project_and_member(connection, actor, project)
    for tag in set(tags) - get_opt_outs(connection, actor, project).keys():
        raise InvalidInputError(msg("No item has the tag {tag!r}.", tag=tag[:100]), field="tags")
    connection.execute(delete(opt_outs).where(opt_outs.c.member_id == member.id))
    if tags:
        connection.execute(insert(opt_outs), [{"member_id": member.id, "tag": tag} for tag in set(tags)])
    reset_cursors(connection, member.id)


def list_project_tags(connection: Connection, project: Project) -> list[str]:
    """Return the tags in use, sorted. Each takes one index seek, so the cost does not depend on the item count."""
    tags: list[str] = []
    query = select(item_tags.c.tag).where(
        item_tags.c.project_id == project.id, project.build_visible_items_filter(item_tags.c.item_id + 0)
    )
    query = query.order_by(item_tags.c.tag).limit(1)
    while len(tags) < _MAX_LISTED_TAGS and (
        tag := connection.scalar(query.where(item_tags.c.tag > tags[-1]) if tags else query)
    ):
        tags.append(tag)
    return sorted(tags)


def _build_assigned_item(project: Project, row: AnyRow) -> AssignedItem:
    return AssignedItem(row.assignment_id, build_content(project, row, swapped=row.swapped), project.policy_version)
