"""Routes for annotating items and for measuring inter-annotator agreement."""

from typing import Any

from flask import Response

from goldset.api.fields import (
    make_boolean_field,
    make_choice_field,
    make_evidence_field,
    make_float_field,
    make_integer_field,
    make_pagination_fields,
    make_string_field,
    make_string_list_field,
)
from goldset.api.operations import RouteGroup
from goldset.domain.enums import Category
from goldset.domain.permissions import Permission
from goldset.interrater.report import AgreementReport, QualityReport
from goldset.request_context import g
from goldset.services.annotation.assignments import AssignedItem
from goldset.services.annotation.submissions import AnnotatorProgress, AssignmentDetail, SubmissionResult
from goldset.services.paging import Page

annotation_routes = RouteGroup("desk", "Annotation. No response reveals an item's id, category or other annotations.")


_ANNOTATION_FIELDS = {
    "assignment": make_integer_field(required=True),
    "label": make_string_field("One of the project's labels. Omit it only with `ask_owner`.", load_default=None),
    "confidence": make_integer_field(minimum=1, maximum=5, allow_none=True),
    "rationale": make_string_field("Required for a positive label, and for a confidence of 1 or 2."),
    "clauses": make_string_list_field("The codes of the clauses that apply."),
    "evidence": make_evidence_field(),
    "suggested_category": make_choice_field(Category),
    "ask_owner": make_boolean_field("Dispute the item, with `rationale` as the note."),
    "seconds": make_float_field("The time spent. Default: the time since `next`."),
    "revision": make_integer_field("To change an annotation, the revision that this one replaces."),
    "policy_version": make_integer_field("The version of the policy that you applied, from `next`."),
    "take_next": make_boolean_field("Also lease the next item, in the same transaction."),
}


@annotation_routes.post(
    "/next", Permission.ANNOTATE, AssignedItem | None, checked_by_service=True, operation_id="desk_take_next"
)
def assign_next_item(project: str) -> Any:
    """Lease the next item, or return the one that is already leased. Responds with 204 if no item is left."""
    return g.workspace.desk.next(project)


@annotation_routes.post(
    "/annotations",
    Permission.ANNOTATE,
    SubmissionResult,
    checked_by_service=True,
    json=_ANNOTATION_FIELDS,
    operation_id="desk_submit",
)
def submit_annotation(project: str, **annotation: Any) -> Any:
    """Save an annotation. Repeating the same request changes nothing."""
    return g.workspace.desk.submit(project, **annotation)


@annotation_routes.get(
    "/annotations",
    Permission.ANNOTATE,
    Page[AssignmentDetail],
    query=make_pagination_fields(),
    operation_id="desk_my_work",
)
def list_own_annotations(project: str, **pagination: Any) -> Any:
    """List your own annotations, newest first."""
    return g.workspace.desk.my_work(project, **pagination)


@annotation_routes.post(
    "/skips",
    Permission.ANNOTATE,
    checked_by_service=True,
    json={"assignment": make_integer_field(required=True)},
    operation_id="desk_skip",
)
def skip_assignment(project: str, assignment: int) -> None:
    """Skip an assigned item and return it to the queue."""
    g.workspace.desk.skip(project, assignment=assignment)


@annotation_routes.get("/progress", Permission.ANNOTATE, AnnotatorProgress, operation_id="desk_progress")
def get_progress(project: str) -> Any:
    """Count your annotations and the items that remain for you."""
    return g.workspace.desk.progress(project)


@annotation_routes.get("/opt-outs", Permission.ANNOTATE, dict[str, bool], operation_id="desk_opt_outs")
def list_opt_outs(project: str) -> Any:
    """List the project's tags, and whether you have opted out of each."""
    return g.workspace.desk.opt_outs(project)


@annotation_routes.put(
    "/opt-outs",
    Permission.ANNOTATE,
    json={"tags": make_string_list_field(required=True)},
    operation_id="desk_set_opt_outs",
)
def set_opt_outs(project: str, tags: list[str]) -> None:
    """Opt out of the items that have any of these tags."""
    g.workspace.desk.set_opt_outs(project, tags)


@annotation_routes.get("/images/<digest>", Permission.ENTER, bytes, operation_id="desk_image")
def download_image(project: str, digest: str) -> Response:
    """Download the image that an item's `image` field names."""
    stored_image = g.workspace.images.get(project, digest)
    return Response(stored_image.data, mimetype=stored_image.media_type)


agreement_routes = RouteGroup("agreement", "Inter-annotator agreement and annotator quality.")

_AGREEMENT_FIELDS = {
    "level": make_choice_field(
        ["nominal", "ordinal", "interval"], "The measurement level. The default depends on the project's kind."
    ),
    "category": make_choice_field(Category),
}


@agreement_routes.get(
    "/agreement", Permission.INSPECT, AgreementReport, query=_AGREEMENT_FIELDS, operation_id="agreement_measure"
)
def measure_agreement(project: str, **options: Any) -> Any:
    """Measure inter-annotator agreement, as `goldset agreement --json` does."""
    return g.workspace.agreement.measure(project, **options)


@agreement_routes.get("/quality", Permission.REVIEW, QualityReport, operation_id="agreement_quality")
def measure_annotator_quality(project: str) -> Any:
    """Measure the quality of each annotator's annotations."""
    return g.workspace.agreement.quality(project)
