"""The process that runs a server's jobs, so that their CPU time and memory never slow down a request.

It reads the database URL from standard input, then one line for each wakeup. It exits when standard input closes.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from goldset.db.connection import Database
from goldset.errors import UnavailableError
from goldset.jobs import queue
from goldset.jobs.queue import JobClaim
from goldset.jobs.runner import run_claimed_job

_MAX_CONCURRENT_JOBS = 4
_IDLE_TIMEOUT_SECONDS = 120


class Worker:
    """Runs up to `_MAX_CONCURRENT_JOBS` jobs, each in its own thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._claims_by_job_id: dict[int, JobClaim] = {}
        self._wakeups: SimpleQueue[bool] = SimpleQueue()  # False requests a shutdown

    def run_jobs(self) -> None:
        """Run jobs until standard input closes or the idle timeout passes. Exiting when idle frees the memory."""
        threading.Thread(target=self._read_wakeups, daemon=True).start()
        last_active_at = time.monotonic()
        while time.monotonic() - last_active_at < _IDLE_TIMEOUT_SECONDS:
            with suppress(Empty, UnavailableError):
                if not self._wakeups.get(timeout=1):
                    break
                self._start_jobs()
                last_active_at = time.monotonic()
            if self._claims_by_job_id:
                last_active_at = time.monotonic()
            else:
                _preload_import_modules()
        self._requeue_running_jobs()
        self._database.close()

    def _read_wakeups(self) -> None:
        for _ in sys.stdin:
            self._wakeups.put(True)
        self._wakeups.put(False)

    def _start_jobs(self) -> None:
        while len(self._claims_by_job_id) < _MAX_CONCURRENT_JOBS:
            with self._database.write() as connection:
                claim = queue.claim_next_job(connection, list(self._claims_by_job_id))
            if claim is None:
                return
            self._claims_by_job_id[claim.id] = claim
            threading.Thread(target=self._run_job, args=[claim], daemon=True).start()

    def _run_job(self, claim: JobClaim) -> None:
        try:
            run_claimed_job(self._database, claim)
        finally:
            del self._claims_by_job_id[claim.id]
            self._wakeups.put(True)

    def _requeue_running_jobs(self) -> None:
        for claim in list(self._claims_by_job_id.values()):
            with suppress(UnavailableError), self._database.write() as connection:
                queue.requeue_job(connection, claim)


def _preload_import_modules() -> None:
    """Load the code of the most frequent job while idle, because loading takes longer than a typical job."""
    import goldset.services.imports.files  # noqa: F401


if __name__ == "__main__":
    Worker(Database(sys.stdin.readline().removesuffix("\n"), create=False)).run_jobs()
    os._exit(0)  # kills the threads of requeued jobs, which another worker may now be running
