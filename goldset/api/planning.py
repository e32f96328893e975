"""Routes for the category plan and for audits of silver batches."""

from typing import Any, TypedDict

from goldset.api.fields import make_float_field, make_integer_field
from goldset.api.jobs import JobResponse, make_wait_fields, start_job
from goldset.api.operations import RouteGroup
from goldset.domain.permissions import Permission
from goldset.i18n import msg
from goldset.request_context import g
from goldset.services.planning import ProjectPlan
from goldset.services.silver_audits import SilverBatch

planning_routes = RouteGroup("planning", "The category distribution, and silver batches with their audits.")

_BATCH_FIELDS = {"batch": make_integer_field(required=True)}
_SAMPLING_PLAN_FIELDS = {
    "limit": make_float_field("The maximum error rate that the audit must establish. Default: 0.05."),
    "errors": make_integer_field("The number of errors to allow."),
    "sample": make_integer_field("The sample size, instead of `errors`."),
    "seed": make_integer_field(),
}


class _BatchListResponse(TypedDict):
    batches: list[SilverBatch]


@planning_routes.get("/plan", Permission.REVIEW, ProjectPlan, operation_id="planning_plan")
def get_plan(project: str) -> Any:
    """Compare the category distribution with its target, as `goldset plan --json` does."""
    return g.workspace.plans.get(project)


@planning_routes.get("/audits", Permission.REVIEW, _BatchListResponse, operation_id="planning_index")
def list_batches(project: str) -> Any:
    """List the silver `batches`, each with its audit."""
    return {"batches": g.workspace.audits.list(project)}


@planning_routes.post(
    "/audits", Permission.DECIDE, SilverBatch, json=_BATCH_FIELDS | _SAMPLING_PLAN_FIELDS, operation_id="planning_start"
)
def start_audit(project: str, batch: int, **sampling_plan: Any) -> Any:
    """Start an audit: set its sampling plan and draw its sample."""
    return g.workspace.audits.start(project, batch, **sampling_plan)


@planning_routes.post(
    "/audits/promote",
    Permission.DECIDE,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_BATCH_FIELDS,
    operation_id="planning_promote",
)
def promote_batch(project: str, wait: int, batch: int) -> JobResponse:
    """Promote the remaining items of a batch that passed its audit to gold."""
    return start_job(project, "audits.promote", msg("Promoting the batch"), {"batch": batch}, wait)


@planning_routes.post(
    "/audits/review-all",
    Permission.DECIDE,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_BATCH_FIELDS,
    operation_id="planning_review_all",
)
def send_batch_to_review(project: str, wait: int, batch: int) -> JobResponse:
    """Send all remaining silver items of a batch to the annotators."""
    return start_job(project, "audits.review_all", msg("Sending the batch to full review"), {"batch": batch}, wait)
