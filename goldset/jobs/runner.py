"""Run one claimed job, renewing its lease meanwhile."""

import threading
import time
from contextlib import suppress

from goldset.db.connection import Database
from goldset.domain.enums import JobState
from goldset.domain.reporting import log_exception
from goldset.errors import GoldsetError, UnavailableError
from goldset.i18n import msg
from goldset.jobs import queue
from goldset.jobs.context import JobContext
from goldset.jobs.queue import JobClaim
from goldset.jobs.registry import get_job_handler
from goldset.serialization import encode_outcome

_HEARTBEAT_INTERVAL_SECONDS = 0.5
_WRITE_RETRY_SECONDS = 300


def run_pending_jobs(database: Database) -> None:
    """Run every waiting job in this thread, oldest first."""
    while True:
        with database.write() as connection:
            claim = queue.claim_next_job(connection)
        if claim is None:
            return
        run_claimed_job(database, claim)


def run_claimed_job(database: Database, claim: JobClaim) -> None:
    """Run the job's handler and store its outcome."""
    job, finished_event = JobContext(database, claim), threading.Event()
    heartbeat_thread = threading.Thread(target=_send_heartbeats, args=(job, claim, finished_event), daemon=True)
    heartbeat_thread.start()
    try:
        _store_outcome(database, claim, *_call_handler(job, claim))
    finally:
        finished_event.set()
        heartbeat_thread.join()


def _call_handler(job: JobContext, claim: JobClaim) -> tuple[JobState, str]:
    """Return the job's final state, and its encoded result or error."""
    try:
        job.load_project()  # the user may have lost the permission since the job was enqueued
        return JobState.DONE, encode_outcome(get_job_handler(claim.kind).run_job(job, claim.arguments))
    except GoldsetError as error:
        return queue.get_state_for_error(error), encode_outcome(error)
    except Exception as error:
        log_exception(f"Job {claim.id} ({claim.kind})", error)
        public_error = GoldsetError(msg("goldset failed unexpectedly. The server's log has the details."))
        return JobState.FAILED, encode_outcome(public_error)


def _store_outcome(database: Database, claim: JobClaim, state: JobState, outcome: str) -> None:
    """Store the outcome, retrying while the database is unavailable so that the work is not repeated."""
    for _ in range(_WRITE_RETRY_SECONDS):
        with suppress(UnavailableError):
            with database.write() as connection:
                queue.finish_job(connection, claim, state, outcome)
            return
        time.sleep(1)


def _send_heartbeats(job: JobContext, claim: JobClaim, finished_event: threading.Event) -> None:
    """Renew the lease and store the job's progress until `finished_event` is set."""
    while not finished_event.wait(_HEARTBEAT_INTERVAL_SECONDS):
        with suppress(UnavailableError), job.database.write() as connection:
            job.is_active = queue.renew_lease(connection, claim, job.progress)
