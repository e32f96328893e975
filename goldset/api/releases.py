"""Routes for releases and exports."""

from typing import Any

from goldset.api.fields import (
    make_boolean_field,
    make_choice_field,
    make_float_field,
    make_integer_field,
    make_string_field,
)
from goldset.api.jobs import JobResponse, make_wait_fields, start_job
from goldset.api.operations import RouteGroup
from goldset.datasets.diff import ReleaseDiff
from goldset.domain.permissions import Permission
from goldset.domain.releases import TABLE_FORMATS, ExportContent, ExportFormat, get_export_permission
from goldset.i18n import msg
from goldset.request_context import g
from goldset.services.paging import Page
from goldset.services.releases.repository import Readiness, Release

release_routes = RouteGroup(
    "releases", "Immutable versions of the gold items. An engineer never receives the holdout's labels."
)

_NEW_RELEASE_FIELDS = {
    "version": make_string_field(required=True),
    "note": make_string_field(),
    "skip_unsettled": make_boolean_field("Omit disputed and partly annotated items, instead of failing."),
    "sample": make_integer_field("Sample this many items to the target distribution.", minimum=1),
    "holdout": make_float_field("The fraction of items whose labels only the owner sees."),
    "seed": make_integer_field(),
}
_HOLDOUT_FIELDS = {
    "with_holdout": make_boolean_field("Include the holdout's items. An engineer may include only their inputs.")
}
_EXPORT_FIELDS = {
    "format": make_choice_field(ExportFormat, load_default="zip"),
    "content": make_choice_field(ExportContent),
    **_HOLDOUT_FIELDS,
}
_ANNOTATION_EXPORT_FIELDS = {
    "format": make_choice_field(TABLE_FORMATS, load_default="jsonl"),
    "history": make_boolean_field("Every revision and round."),
    **_HOLDOUT_FIELDS,
}


@release_routes.get("/releases", Permission.INSPECT, Page[Release], operation_id="releases_index")
def list_releases(project: str) -> Any:
    """List the releases, newest first."""
    return Page(g.workspace.releases.list(project), None)


@release_routes.get("/readiness", Permission.RELEASE, Readiness, operation_id="releases_readiness")
def get_readiness(project: str) -> Any:
    """Count the items that a new release would include and omit."""
    return g.workspace.releases.readiness(project)


@release_routes.post(
    "/releases",
    Permission.RELEASE,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_NEW_RELEASE_FIELDS,
    operation_id="releases_create",
)
def create_release(project: str, wait: int, **options: Any) -> JobResponse:
    """Release the gold items. The job's result is the release."""
    title = msg("Releasing {name}", name=f"{project}@{options['version'][:100]}")
    return start_job(project, "releases.create", title, options, wait)


@release_routes.get("/releases/<version>", Permission.INSPECT, Release, operation_id="releases_show")
def get_release(project: str, version: str) -> Any:
    """Read a release's hash, counts and manifest."""
    return g.workspace.releases.get(project, version)


@release_routes.get(
    "/releases/<version>/diff",
    Permission.EXPORT,
    ReleaseDiff,
    query={"to": make_string_field(required=True)},
    operation_id="releases_diff",
)
def diff_releases(project: str, version: str, to: str) -> Any:
    """List the ids that are `added`, `removed` and `relabelled` in another version."""
    return g.workspace.releases.diff(project, version, to)


@release_routes.post(
    "/releases/<version>/exports",
    Permission.EXPORT,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_EXPORT_FIELDS,
    operation_id="releases_export",
)
def export_release(project: str, version: str, wait: int, **options: Any) -> JobResponse:
    """Export a release. The job's result has a `file` to download."""
    release = g.workspace.releases.get(project, version)
    return _start_export_job(project, release.name, {"version": release.version, **options}, wait)


@release_routes.post(
    "/exports",
    Permission.REVIEW,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_ANNOTATION_EXPORT_FIELDS,
    operation_id="releases_export_annotations",
)
def export_annotations(project: str, wait: int, history: bool = False, **options: Any) -> JobResponse:
    """Export the project's current annotations."""
    content = ExportContent.HISTORY if history else ExportContent.ANNOTATIONS
    return _start_export_job(project, project, {"version": None, "content": content, **options}, wait)


def _start_export_job(project_name: str, source_name: str, arguments: dict[str, Any], wait_seconds: int) -> JobResponse:
    # The file is stored under the permission that its content requires, so a former owner cannot download it.
    is_live = arguments["version"] is None
    with_holdout = arguments.get("with_holdout", False)
    permission = None if is_live else get_export_permission(arguments.get("content"), with_holdout=with_holdout)
    return start_job(
        project_name,
        "releases.download",
        msg("Exporting {name}", name=source_name),
        arguments,
        wait_seconds,
        permission,
    )
