"""Routes for background jobs and their files, and helpers for the routes that start a job.

A route that starts a job responds with 202 and the job, which may already have finished.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from flask import Response, request
from werkzeug.datastructures import FileStorage

from goldset.api.errors import ErrorDetails, get_error_details
from goldset.api.fields import Field, make_integer_field, make_pagination_fields, make_string_field
from goldset.api.operations import RouteGroup
from goldset.datasets.downloads import build_download_headers
from goldset.domain.enums import JobState
from goldset.domain.permissions import Permission
from goldset.jobs.files import StoredFile, sanitize_file_name
from goldset.jobs.queue import JobStatus
from goldset.request_context import g
from goldset.services.paging import Page
from goldset.tabular.sources import Upload

# A waiting request occupies one of the server's threads.
_MAX_WAIT_SECONDS = 20


@dataclass(frozen=True)
class JobResponse:
    id: int
    kind: str
    title: str
    state: JobState
    stage: str | None
    done: int
    total: int | None
    result: Any
    error: ErrorDetails | None
    created_at: datetime
    finished_at: datetime | None


def make_wait_fields() -> dict[str, Field]:
    """Return the `wait` query parameter of a route that responds with a job."""
    return {
        "wait": make_integer_field(
            "Seconds to wait for the job to finish.", maximum=_MAX_WAIT_SECONDS, strict=False, load_default=0
        )
    }


def to_job_response(status: JobStatus) -> JobResponse:
    values = {field.name: getattr(status, field.name) for field in fields(JobResponse)}
    values["error"] = status.error and get_error_details(status.error)
    return JobResponse(**values)


def store_upload(project_name: str, upload: FileStorage) -> str:
    """Store an uploaded file under the route's permission, and return its id."""
    return g.workspace.jobs.store(project_name, g.permission, upload.filename or "", upload.stream).id


def start_job(
    project_name: str,
    kind: str,
    title: str,
    arguments: Mapping[str, Any],
    wait_seconds: float,
    permission: Permission | None = None,
) -> JobResponse:
    """Enqueue a job, wait up to `wait_seconds` for it to finish, and return its status.

    Reading the job requires `permission`, which defaults to the route's.
    """
    jobs = g.workspace.jobs
    job_id = jobs.begin(project_name, permission or g.permission, kind, title, arguments)
    return to_job_response(jobs.wait(project_name, job_id, wait_seconds))


def read_upload(file: FileStorage) -> Upload:
    """Read an uploaded file into memory, in the form that the file readers accept."""
    return Upload(sanitize_file_name(file.filename or ""), file.read())


job_routes = RouteGroup("jobs", "Your background jobs, and their input and output files.")


@job_routes.get(
    "/jobs", Permission.INSPECT, Page[JobResponse], query=make_pagination_fields(), operation_id="jobs_index"
)
def list_jobs(project: str, **pagination: Any) -> Any:
    """List your jobs, newest first."""
    page = g.workspace.jobs.list(project, **pagination)
    return Page([to_job_response(job) for job in page.rows], page.next)


@job_routes.get("/jobs/<int:id>", Permission.INSPECT, JobResponse, query=make_wait_fields(), operation_id="jobs_show")
def get_job(project: str, id: int, wait: int) -> JobResponse:
    """Read a job's progress, result or error."""
    return to_job_response(g.workspace.jobs.wait(project, id, wait))


@job_routes.post("/jobs/<int:id>/cancel", Permission.INSPECT, JobResponse, operation_id="jobs_cancel")
def cancel_job(project: str, id: int) -> JobResponse:
    """Request cancellation of a job."""
    return to_job_response(g.workspace.jobs.cancel(project, id))


@job_routes.post(
    "/files",
    Permission.SCORE,
    StoredFile,
    status=201,
    query={"name": make_string_field(required=True)},
    has_binary_body=True,
    operation_id="jobs_upload",
)
def upload_file(project: str, name: str) -> StoredFile:
    """Upload a predictions file as the request body. It is stored for one day."""
    return g.workspace.jobs.store(project, Permission.SCORE, name, request.stream)


@job_routes.get("/files/<file>", Permission.INSPECT, bytes, operation_id="jobs_download")
def download_file(project: str, file: str) -> Response:
    """Download the file whose id is in a job's result."""
    stored_file = g.workspace.jobs.file(project, file)
    return Response(
        g.workspace.jobs.stream(project, file), headers=build_download_headers(stored_file.name, stored_file.size)
    )
