"""Submit a job and wait for its result."""

import threading
import time
from collections.abc import Mapping
from typing import Any

from goldset.db.connection import Database
from goldset.domain.permissions import Permission
from goldset.jobs.dispatcher import notify_dispatcher
from goldset.jobs.queue import JobStatus, enqueue_job, get_job
from goldset.jobs.registry import get_job_handler
from goldset.jobs.runner import run_pending_jobs
from goldset.services.access import Actor

_POLL_INTERVAL_SECONDS = 0.02
# Each waiting request holds one of a server's threads, and annotators need the others.
_WAITER_SLOTS = threading.Semaphore(3)


def submit_job(
    database: Database,
    actor: Actor,
    project: str,
    permission: Permission,
    kind: str,
    title: str,
    arguments: Mapping[str, Any] | None = None,
    links: Mapping[str, str] | None = None,
) -> int:
    """Enqueue a job that runs as the acting user, and return its id.

    The user needs `permission` to enqueue the job and to see it.
    """
    get_job_handler(kind)  # rejects an unknown kind
    with database.write() as connection:
        job_id = enqueue_job(connection, actor, project, permission, kind, title, arguments or {}, links or {})
    notify_dispatcher(database)
    return job_id


def wait_for_job(database: Database, actor: Actor, project: str, id: int, seconds: float) -> JobStatus:
    """Wait up to `seconds` for a job to finish, and return its status.

    This returns immediately if several other callers are waiting. Outside a server, it runs the waiting jobs itself.
    """

    def get_status() -> JobStatus:
        with database.read() as connection:
            return get_job(connection, actor, project, id)

    if not notify_dispatcher(database):
        run_pending_jobs(database)
    if not _WAITER_SLOTS.acquire(blocking=False):
        return get_status()
    try:
        deadline = time.monotonic() + seconds
        while not (status := get_status()).finished and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        return status
    finally:
        _WAITER_SLOTS.release()
