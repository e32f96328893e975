"""The server thread that starts the worker process, and periodically deletes expired jobs and files."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Self

from goldset.db.connection import Database
from goldset.domain.reporting import log_exception
from goldset.errors import UnavailableError
from goldset.jobs import files, queue
from goldset.services.maintenance.copies import remove_abandoned_stages

_POLL_INTERVAL_SECONDS = 2
_CLEANUP_INTERVAL_SECONDS = 600
_STOP_TIMEOUT_SECONDS = 5

_dispatchers: dict[Database, Dispatcher] = {}


def notify_dispatcher(database: Database, *, should_prestart: bool = False) -> bool:
    """Notify this process's dispatcher that a job is waiting. Return False if there is no dispatcher.

    With `should_prestart`, the worker starts even if no job is waiting yet.
    """
    dispatcher = _dispatchers.get(database)
    if dispatcher:
        dispatcher.should_prestart |= should_prestart
        dispatcher.wakeup_event.set()
    return dispatcher is not None


def delete_expired_data(database: Database) -> None:
    """Delete the jobs and files whose retention period has ended."""
    with database.write() as connection:
        queue.delete_expired_jobs(connection)
    files.delete_expired_files(database)


class Dispatcher:
    """A server thread that polls the queue, and keeps a worker process running while there are jobs."""

    def __init__(self, database: Database) -> None:
        self.wakeup_event = threading.Event()
        self.should_prestart = False
        self._database = database
        self._worker: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._poll_queue, name="goldset-jobs", daemon=True)

    def start(self) -> None:
        _dispatchers[self._database] = self
        self._database.is_serving = True
        self._thread.start()

    def stop(self) -> None:
        """Stop the dispatcher and its worker. Running jobs are requeued for the next server."""
        del _dispatchers[self._database]
        self.wakeup_event.set()
        self._thread.join()
        self._stop_worker()
        self._database.is_serving = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _poll_queue(self) -> None:
        next_cleanup_at = time.monotonic() + _POLL_INTERVAL_SECONDS
        while self._database in _dispatchers:
            try:
                self._database.schedule_checkpoint()  # in case a writer was killed before its own checkpoint
                self._dispatch_jobs()
                if time.monotonic() > next_cleanup_at:
                    next_cleanup_at = time.monotonic() + _CLEANUP_INTERVAL_SECONDS
                    delete_expired_data(self._database)
                    remove_abandoned_stages(self._database)
            except UnavailableError, BrokenPipeError:
                pass  # the database is down or the worker has just exited; the next poll retries
            except Exception as error:
                log_exception("Starting jobs", error)
            self.wakeup_event.wait(_POLL_INTERVAL_SECONDS)
            self.wakeup_event.clear()

    def _dispatch_jobs(self) -> None:
        if self._worker and self._worker.poll() is not None:
            self._stop_worker()
        should_prestart, self.should_prestart = self.should_prestart, False
        with self._database.read() as connection:
            if not should_prestart and not queue.has_claimable_jobs(connection):
                return
        if self._worker is None:
            # With a new session, Ctrl-C reaches only the server, which then lets the worker requeue its jobs.
            command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
            self._worker = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
            self._send_line(self._database.location)
        self._send_line("work")

    def _send_line(self, line: str) -> None:
        if self._worker and self._worker.stdin:
            self._worker.stdin.write(f"{line}\n".encode(sys.getfilesystemencoding(), "surrogateescape"))

    def _stop_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(subprocess.TimeoutExpired):
                worker.communicate(timeout=_STOP_TIMEOUT_SECONDS)
            worker.kill()
            worker.wait()
