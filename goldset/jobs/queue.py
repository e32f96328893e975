"""The job queue.

A job is visible only to the user who enqueued it. A worker claims a job with a conditional update, and holds it for as
long as it renews the lease.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Update, delete, func, insert, select, update

from goldset.db.columns import get_current_time
from goldset.db.connection import AnyRow, AnySelect
from goldset.db.tables.jobs import jobs
from goldset.db.tables.projects import projects
from goldset.domain.enums import JobState
from goldset.domain.permissions import Permission
from goldset.errors import CancelledError, GoldsetError, InvalidInputError, NotFoundError, UnavailableError
from goldset.i18n import msg
from goldset.serialization import (
    decode_json,
    decode_outcome,
    deserialize_error,
    deserialize_message,
    encode_json,
    encode_outcome,
    serialize_message,
    to_jsonable,
)
from goldset.services.access import Actor, load_project
from goldset.services.paging import PAGE_SIZE, Page, clip_id, read_page

LEASE_DURATION = timedelta(seconds=15)
_GRACE_PERIOD = timedelta(seconds=10)
_JOB_RETENTION = timedelta(days=7)
_MAX_CRASH_COUNT = 3

JobProgress = tuple[str, int, int | None]  # (stage, done, total)


@dataclass(frozen=True)
class JobStatus:
    """A job's state and progress, and its result or error once it has finished."""

    id: int
    kind: str
    title: str
    state: JobState
    cancelling: bool
    stage: str | None
    done: int
    total: int | None
    result: Any
    error: GoldsetError | None
    arguments: Mapping[str, Any]
    links: Mapping[str, str]
    created_at: datetime
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def file(self) -> Mapping[str, Any] | None:
        """The stored file in the job's result, or None if the job produced no file."""
        file = self.result.get("file") if isinstance(self.result, dict) else None
        return file if isinstance(file, dict) else None


def make_cancelled_error() -> CancelledError:
    return CancelledError(msg("This was cancelled."))


def make_job_not_found_error() -> NotFoundError:
    return NotFoundError(msg("There is no such job. Finished jobs are kept for a week."))


def enqueue_job(
    connection: Connection,
    actor: Actor,
    project: str,
    permission: Permission,
    kind: str,
    title: str,
    arguments: Mapping[str, Any],
    links: Mapping[str, str],
) -> int:
    """Insert a waiting job and return its id. The actor needs `permission` to enqueue it and to see it."""
    try:
        stored_arguments = decode_json(encode_json(to_jsonable(arguments), strict=True))
    except TypeError as error:
        raise InvalidInputError(msg("A number is too large, or some text is not valid Unicode.")) from error
    row = {
        "project_id": load_project(connection, actor, project, permission).id,
        "user_id": actor.user_id,
        "permission": permission,
        "kind": kind,
        "title": serialize_message(title),
        "arguments": stored_arguments,
        "links": links,
        "state": JobState.WAITING,
    }
    return int(connection.execute(insert(jobs).returning(jobs.c.id), row).scalar_one())


def get_job(connection: Connection, actor: Actor, project: str, id: int) -> JobStatus:
    """Return the status of one of the caller's jobs."""
    row = connection.execute(_select_visible_jobs(connection, actor, project).where(jobs.c.id == clip_id(id))).first()
    if row is None:
        raise make_job_not_found_error()
    return _to_job_status(row)


def list_jobs(
    connection: Connection, actor: Actor, project: str, *, after: int | None = None, limit: int = PAGE_SIZE
) -> Page[JobStatus]:
    """Return a page of the caller's jobs, newest first."""
    query = _select_visible_jobs(connection, actor, project)
    return read_page(
        connection,
        query,
        jobs.c.id,
        lambda rows: [*map(_to_job_status, rows)],
        after=after,
        limit=limit,
        newest_first=True,
    )


def cancel_job(connection: Connection, actor: Actor, project: str, id: int) -> JobStatus:
    """Cancel a job. A waiting job ends immediately, and a running job when it next reports progress."""
    statement = update(jobs).where(jobs.c.id == get_job(connection, actor, project, id).id)
    final_values = {
        "state": JobState.CANCELLED,
        "outcome": encode_outcome(make_cancelled_error()),
        "finished_at": get_current_time(),
    }
    connection.execute(statement.where(jobs.c.state == JobState.WAITING).values(final_values))
    connection.execute(statement.where(jobs.c.state == JobState.RUNNING).values(cancel_requested=True))
    return get_job(connection, actor, project, id)


def _select_visible_jobs(connection: Connection, actor: Actor, project: str) -> AnySelect:
    loaded_project = load_project(connection, actor, project, Permission.ENTER)
    granted_permissions = [permission for permission in Permission if loaded_project.has_permission(permission)]
    query = select(jobs).where(jobs.c.project_id == loaded_project.id, jobs.c.permission.in_(granted_permissions))
    return query if actor.user_id is None else query.where(jobs.c.user_id == actor.user_id)


def _to_job_status(row: AnyRow) -> JobStatus:
    state = JobState(row.state)
    stage, done, total = row.progress or (None, 0, None)
    return JobStatus(
        id=row.id,
        kind=row.kind,
        title=deserialize_message(row.title),
        state=state,
        cancelling=row.cancel_requested,
        stage=deserialize_message(stage),
        done=done,
        total=total,
        result=decode_outcome(row.outcome) if state is JobState.DONE else None,
        error=deserialize_error(decode_outcome(row.outcome))
        if state in (JobState.FAILED, JobState.CANCELLED)
        else None,
        arguments=row.arguments,
        links=row.links,
        created_at=row.created_at,
        finished_at=row.finished_at,
    )


@dataclass(frozen=True)
class JobClaim:
    """A worker's hold on one attempt at a job."""

    id: int
    attempt: int
    project: str
    user_id: int | None
    permission: Permission
    kind: str
    arguments: Mapping[str, Any]


def has_claimable_jobs(connection: Connection) -> bool:
    """Return True if a job is waiting or a running job's lease has expired."""
    return (
        connection.scalar(
            select(jobs.c.id).where((jobs.c.state == JobState.WAITING) | _build_expired_lease_filter()).limit(1)
        )
        is not None
    )


def count_unfinished_jobs(connection: Connection) -> dict[str, int]:
    """Return the number of waiting jobs and of running jobs, by state."""
    return {
        state.value: connection.execute(select(func.count()).where(jobs.c.state == state)).scalar_one()
        for state in (JobState.WAITING, JobState.RUNNING)
    }


def claim_next_job(connection: Connection, running_job_ids: Collection[int] = ()) -> JobClaim | None:
    """Claim the oldest waiting job that is not in `running_job_ids`, or return None if there is none."""
    _recover_abandoned_jobs(connection)
    is_waiting = jobs.c.state == JobState.WAITING
    oldest = select(jobs.c.id).where(is_waiting, jobs.c.id.not_in(running_job_ids)).order_by(jobs.c.id).limit(1)
    job_id = connection.scalar(oldest.with_for_update(skip_locked=True))
    statement = update(jobs).where(jobs.c.id == job_id, is_waiting)
    row = connection.execute(
        statement.values(state=JobState.RUNNING, attempt=jobs.c.attempt + 1, **_make_renewal_values()).returning(jobs)
    ).first()
    if row is None:
        return None
    project_name = connection.execute(select(projects.c.name).where(projects.c.id == row.project_id)).scalar_one()
    return JobClaim(row.id, row.attempt, project_name, row.user_id, Permission(row.permission), row.kind, row.arguments)


def renew_lease(connection: Connection, claim: JobClaim, progress: JobProgress | None) -> bool:
    """Extend the lease and store `progress`. Return False if the job was cancelled or claimed by another worker."""
    stored_progress = progress and [serialize_message(progress[0]), *progress[1:]]
    is_cancel_requested = connection.scalar(
        _build_claimed_job_update(claim)
        .values(progress=stored_progress, **_make_renewal_values())
        .returning(jobs.c.cancel_requested)
    )
    return is_cancel_requested is False


def finish_job(connection: Connection, claim: JobClaim, state: JobState, outcome: str) -> None:
    """Store the job's final `state` and encoded `outcome`, unless the claim has been lost."""
    connection.execute(
        _build_claimed_job_update(claim).values(
            state=state, outcome=outcome, progress=None, finished_at=get_current_time()
        )
    )


def get_state_for_error(error: GoldsetError) -> JobState:
    return JobState.CANCELLED if isinstance(error, CancelledError) else JobState.FAILED


def requeue_job(connection: Connection, claim: JobClaim) -> None:
    """Return a claimed job to the queue, so that another worker need not wait for its lease to expire."""
    connection.execute(
        _build_claimed_job_update(claim)
        .where(jobs.c.cancel_requested)
        .values(_make_failure_values(make_cancelled_error()))
    )
    connection.execute(_build_claimed_job_update(claim).values(state=JobState.WAITING))


def delete_expired_jobs(connection: Connection) -> None:
    connection.execute(delete(jobs).where(jobs.c.finished_at < get_current_time() - _JOB_RETENTION))


def _recover_abandoned_jobs(connection: Connection) -> None:
    """Requeue the jobs of workers that died, or fail them after `_MAX_CRASH_COUNT` crashes.

    An expired lease first gets a grace period, because a live worker cannot renew while the database is down or locked.
    """
    update_abandoned = update(jobs).where(_build_expired_lease_filter(), jobs.c.is_in_grace_period)
    crash_error = UnavailableError(
        msg(
            "The worker process crashed {n} times while running this job. The server may be out of memory.",
            n=_MAX_CRASH_COUNT,
        )
    )
    connection.execute(
        update_abandoned.where(jobs.c.cancel_requested).values(_make_failure_values(make_cancelled_error()))
    )
    connection.execute(
        update_abandoned.where(jobs.c.crash_count + 1 >= _MAX_CRASH_COUNT).values(_make_failure_values(crash_error))
    )
    connection.execute(update_abandoned.values(state=JobState.WAITING, crash_count=jobs.c.crash_count + 1))
    connection.execute(
        update(jobs)
        .where(_build_expired_lease_filter())
        .values(is_in_grace_period=True, lease_ends_at=get_current_time() + _GRACE_PERIOD)
    )


def _build_expired_lease_filter() -> ColumnElement[bool]:
    return (jobs.c.state == JobState.RUNNING) & (jobs.c.lease_ends_at < get_current_time())


def _build_claimed_job_update(claim: JobClaim) -> Update:
    return update(jobs).where(jobs.c.id == claim.id, jobs.c.attempt == claim.attempt, jobs.c.state == JobState.RUNNING)


def _make_renewal_values() -> dict[str, Any]:
    return {"lease_ends_at": get_current_time() + LEASE_DURATION, "is_in_grace_period": False}


def _make_failure_values(error: GoldsetError) -> dict[str, Any]:
    return {
        "state": get_state_for_error(error),
        "outcome": encode_outcome(error),
        "progress": None,
        "finished_at": get_current_time(),
    }
