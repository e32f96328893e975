"""Routes for scoring predictions against a release, and for stored runs."""

from collections.abc import Callable, Mapping
from typing import Any

from marshmallow import fields, validate
from werkzeug.datastructures import FileStorage

from goldset.api.fields import (
    Field,
    make_boolean_field,
    make_choice_field,
    make_file_field,
    make_float_field,
    make_integer_field,
    make_pagination_fields,
    make_string_field,
)
from goldset.api.jobs import JobResponse, make_wait_fields, start_job, store_upload
from goldset.api.operations import RouteGroup
from goldset.domain.enums import Split
from goldset.domain.permissions import Permission
from goldset.i18n import msg
from goldset.request_context import g
from goldset.scoring.options import OptionSpec, ScoringOptions, list_options
from goldset.scoring.results import Mistake, RunComparison
from goldset.services.paging import PAGE_SIZE, Page
from goldset.services.runs.holdout import HoldoutStatus, get_result_permission
from goldset.services.runs.repository import StoredRun

run_routes = RouteGroup("runs", "Scoring. On a holdout, an engineer learns only whether the acceptance gates passed.")

_MAX_SOURCE_COUNT = 50
_SOURCE_DESCRIPTION = "The id of a file uploaded to `/files`, or `run:12` for a stored run."
# The scoring options that a multipart upload accepts.
_UPLOAD_OPTIONS = (
    "id",
    "group",
    "attribute",
    "encoding",
    "sheet",
    "prediction",
    "score",
    "clause_columns",
    "name",
    "threshold",
    "split",
    "gates",
)
_FIELD_FACTORIES: dict[type, Callable[..., Field]] = {
    str: make_string_field,
    int: make_integer_field,
    float: make_float_field,
    bool: make_boolean_field,
}


def _make_option_field(spec: OptionSpec) -> Field:
    make_field, metadata = _FIELD_FACTORIES[spec.value_type], {"description": spec.description}
    if spec.name == "split":
        return make_choice_field(Split, spec.description)
    if spec.container is Mapping:
        return fields.Dict(make_string_field(), make_field(), metadata=metadata)
    if spec.container is not None:
        return fields.List(make_field(), metadata=metadata)
    return make_field(spec.description, allow_none=spec.name == "mistakes")


_OPTION_FIELDS = {name: _make_option_field(spec) for name, spec in list_options(ScoringOptions).items()}
_SCORING_FIELDS = {
    **_OPTION_FIELDS,
    "baseline": make_string_field(_SOURCE_DESCRIPTION),
    "keep": make_boolean_field("Store the run. True by default, and always for an engineer's run on a holdout."),
    "frozen": make_boolean_field("Return the result as a versioned document, which goldset's own client reads."),
}


def _make_source_fields(max_count: int) -> dict[str, Any]:
    return {
        "predictions": fields.List(
            make_string_field(_SOURCE_DESCRIPTION), required=True, validate=validate.Length(1, max_count)
        )
    }


@run_routes.post(
    "/releases/<version>/runs",
    Permission.SCORE,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    form={"file": make_file_field(required=True), **{name: _OPTION_FIELDS[name] for name in _UPLOAD_OPTIONS}},
    operation_id="runs_add",
)
def add_run(project: str, version: str, wait: int, file: FileStorage, **options: Any) -> JobResponse:
    """Score a file and store the run. The job's result is that of `goldset score --json`."""
    return _start_scoring_job(
        project, version, wait, predictions=[store_upload(project, file)], compare=False, **options
    )


@run_routes.post(
    "/releases/<version>/scores",
    Permission.SCORE,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_make_source_fields(1) | _SCORING_FIELDS,
    operation_id="runs_score",
)
def score_run(project: str, version: str, wait: int, **options: Any) -> JobResponse:
    """Score an uploaded file or a stored run, with any option of `goldset score`."""
    return _start_scoring_job(project, version, wait, compare=False, **options)


@run_routes.post(
    "/releases/<version>/comparisons",
    Permission.SCORE,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_make_source_fields(_MAX_SOURCE_COUNT) | _SCORING_FIELDS,
    operation_id="runs_compare",
)
def compare_runs(project: str, version: str, wait: int, **options: Any) -> JobResponse:
    """Compare runs. The job's result is that of `goldset compare --json`."""
    return _start_scoring_job(project, version, wait, compare=True, **options)


@run_routes.get(
    "/releases/<version>/leaderboard",
    Permission.SCORE,
    RunComparison | None,
    query={"holdout": make_boolean_field()},
    operation_id="runs_leaderboard",
)
def get_leaderboard(project: str, version: str, **options: Any) -> Any:
    """Compare the release's latest runs. Responds with 204 if it has none."""
    return g.workspace.runs.leaderboard(project, version, **options)


@run_routes.get(
    "/runs",
    Permission.SCORE,
    Page[StoredRun],
    query={"version": make_string_field(), **make_pagination_fields()},
    operation_id="runs_index",
)
def list_runs(project: str, limit: int = PAGE_SIZE, **filters: Any) -> Any:
    """List the runs with their overall metrics, newest first."""
    runs = g.workspace.runs.list(project, limit=limit + 1, **filters)
    return Page(runs[:limit], runs[limit - 1].id if len(runs) > limit else None)


@run_routes.get("/runs/<int:id>", Permission.SCORE, StoredRun, operation_id="runs_show")
def get_run(project: str, id: int) -> Any:
    """Read a run's full report."""
    return g.workspace.runs.get(project, id)


@run_routes.get(
    "/runs/<int:id>/items",
    Permission.SCORE,
    Page[Mistake],
    query={
        "show": make_choice_field(["mistakes", "all", "missing", "unparsed", "wrong_reason"]),
        **make_pagination_fields(),
    },
    operation_id="runs_items",
)
def list_run_items(project: str, id: int, after: int = 0, limit: int = PAGE_SIZE, **filters: Any) -> Any:
    """List a run's mistakes, or its other items."""
    page = g.workspace.runs.items(project, id, start=after, limit=limit, **filters)
    return Page(page.items, page.next)


@run_routes.delete("/runs/<int:id>", Permission.SCORE, operation_id="runs_remove")
def remove_run(project: str, id: int) -> None:
    """Remove a run that you added. The gold owner can remove any."""
    g.workspace.runs.remove(project, id)


@run_routes.get("/holdout", Permission.SCORE, HoldoutStatus, operation_id="runs_get_holdout_status")
def get_holdout_status(project: str) -> HoldoutStatus:
    """Read the project's holdout quota, its acceptance gates and the latest submissions."""
    return g.workspace.runs.get_holdout_status(project)


@run_routes.put(
    "/runs/<int:id>/decision",
    Permission.MANAGE,
    json={"passed": make_boolean_field(required=True)},
    operation_id="runs_decide_submission",
)
def decide_submission(project: str, id: int, passed: bool) -> None:
    """Pass or fail a holdout submission that is waiting for the owner."""
    g.workspace.runs.decide(project, id, passed=passed)


@run_routes.put(
    "/runs/<int:id>/publication",
    Permission.MANAGE,
    json={"published": make_boolean_field(required=True)},
    operation_id="runs_publish_run",
)
def publish_run(project: str, id: int, published: bool) -> None:
    """Show a run's overall holdout metrics to engineers, or hide them again."""
    g.workspace.runs.publish(project, id, published=published)


def _start_scoring_job(project_name: str, version: str, wait_seconds: int, **arguments: Any) -> JobResponse:
    release = g.workspace.releases.get(project_name, version)
    title, arguments = msg("Scoring against {name}", name=release.name), {"version": release.version, **arguments}
    permission = get_result_permission(release)
    return start_job(project_name, "remote_scoring.evaluate", title, arguments, wait_seconds, permission)
