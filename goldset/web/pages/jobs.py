"""Job pages, and the functions with which other views start jobs and read their results.

Those functions use the project and the permission of the calling view's route.
"""

from collections.abc import Mapping
from typing import Any

from flask import Blueprint, Response, current_app, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import FileStorage

from goldset.datasets.downloads import build_download_headers
from goldset.domain.enums import JobState
from goldset.domain.permissions import Permission
from goldset.jobs.files import StoredFile
from goldset.jobs.queue import JobStatus, make_job_not_found_error
from goldset.request_context import g, requires
from goldset.web.forms import get_page_cursor

# A job that finishes within this time skips the progress page.
_INLINE_WAIT_SECONDS = 2


def store_upload(upload: FileStorage) -> StoredFile:
    """Save `upload` in the job file store."""
    stored: StoredFile = g.workspace.jobs.store(
        g.project.name, _get_route_permission(), upload.filename or "", upload.stream
    )
    return stored


def start_job(
    kind: str,
    title: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    success_url: str = "",
    back_url: str = "",
    permission: Permission | None = None,
) -> ResponseReturnValue:
    """Start a job and redirect to its progress page, or directly to its result if it finishes quickly.

    `success_url` is the page that shows the result; without it, the result's `file` is downloaded. `back_url` is
    offered if the job fails. Pass `permission` if the result requires more than the route's permission.
    """
    project, links = g.project.name, {"then": success_url, "back": back_url}
    job_id = g.workspace.jobs.begin(project, permission or _get_route_permission(), kind, title, arguments, links)
    status = g.workspace.jobs.wait(project, job_id, _INLINE_WAIT_SECONDS)
    return redirect(get_result_url(project, status) or url_for("jobs.show_job", project=project, id=job_id), 303)


def get_finished_job() -> JobStatus:
    """Return the finished job that the `job` query parameter names, if it was started for this blueprint."""
    status: JobStatus = g.workspace.jobs.get(g.project.name, request.args.get("job", 0, type=int))
    if status.state is not JobState.DONE or _get_section_prefix(status.links.get("then", "")) != _get_section_prefix(
        _get_current_url()
    ):
        raise make_job_not_found_error()
    return status


def get_result_url(project: str, status: JobStatus) -> str | None:
    """Return the URL of the job's result page or file, or None if there is no result."""
    if status.state is not JobState.DONE:
        return None
    if success_url := status.links.get("then"):
        return f"{success_url}{'&' if '?' in success_url else '?'}job={status.id}"
    return url_for("jobs.download_file", project=project, file=status.file["id"]) if status.file else None


def send_stored_file(project: str, file_id: str) -> Response:
    file = g.workspace.jobs.file(project, file_id)
    return Response(g.workspace.jobs.stream(project, file_id), headers=build_download_headers(file.name, file.size))


def _get_section_prefix(url: str) -> list[str]:
    """Return the segments of `/projects/PROJECT/SECTION`. Jobs of other sections have results of other types."""
    return url.removeprefix(request.script_root).partition("?")[0].split("/")[:4]


def _get_current_url() -> str:
    return url_for(request.endpoint or "", **request.view_args or {})


def _get_route_permission() -> Permission:
    return Permission(vars(current_app.view_functions[request.endpoint or ""])["permission"])


blueprint = Blueprint("jobs", __name__, url_prefix="/projects/<project>")


@blueprint.get("/jobs/")
@requires(Permission.INSPECT)
def list_jobs(project: str) -> ResponseReturnValue:
    return render_template("jobs/index.html", page=g.workspace.jobs.list(project, after=get_page_cursor()))


@blueprint.get("/jobs/<int:id>")
@requires(Permission.INSPECT)
def show_job(project: str, id: int) -> ResponseReturnValue:
    job = g.workspace.jobs.get(project, id)
    url = get_result_url(project, job)
    if url and job.links.get("then"):
        return redirect(url, 303)
    return render_template("jobs/show.html", job=job, download=url, start_download="watched" in request.args)


@blueprint.get("/jobs/<int:id>/progress")
@requires(Permission.INSPECT)
def show_progress(project: str, id: int) -> ResponseReturnValue:
    job = g.workspace.jobs.get(project, id)
    return ("", 204) if job.finished else render_template("jobs/progress.html", job=job)


@blueprint.post("/jobs/<int:id>/cancel")
@requires(Permission.INSPECT)
def cancel_job(project: str, id: int) -> ResponseReturnValue:
    g.workspace.jobs.cancel(project, id)
    return redirect(url_for(".show_job", project=project, id=id), 303)


@blueprint.get("/files/<file>")
@requires(Permission.INSPECT)
def download_file(project: str, file: str) -> ResponseReturnValue:
    return send_stored_file(project, file)
