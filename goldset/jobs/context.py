"""The context that a job handler receives."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Concatenate

from goldset.db.connection import Database
from goldset.domain.arguments import validate_arguments
from goldset.jobs import files
from goldset.jobs.files import StoredFile
from goldset.jobs.queue import JobClaim, JobProgress, make_cancelled_error
from goldset.services.access import OPERATOR, Actor, Project, load_project
from goldset.services.accounts import get_actor

if TYPE_CHECKING:
    from goldset.tabular.sources import Upload


class JobContext:
    """One attempt at a job: its project, its user, its files and its progress."""

    def __init__(self, database: Database, claim: JobClaim) -> None:
        self.database = database
        self.id = claim.id
        self.project = claim.project
        self.is_resumed = claim.attempt > 1
        self.is_active = True  # False once the job is cancelled, or claimed by another worker
        self.progress: JobProgress | None = None
        self._claim = claim

    def load_actor(self) -> Actor:
        """Return the user who enqueued the job, with their current permissions."""
        if self._claim.user_id is None:
            return OPERATOR
        with self.database.read() as connection:
            return get_actor(connection, OPERATOR, self._claim.user_id)

    def load_project(self) -> Project:
        """Return the job's project, or raise an error if its user has lost the job's permission."""
        actor = self.load_actor()
        with self.database.read() as connection:
            return load_project(connection, actor, self.project, self._claim.permission)

    def call_service[**P, R](
        self, service: Callable[Concatenate[Database, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call `service` as the job's user, validating its arguments as the workspace does."""
        return validate_arguments(service)(self.database, self.load_actor(), *args, **kwargs)

    def report_progress(self, stage: str, done: int, total: int | None) -> None:
        """Record the job's progress, or raise if the job was cancelled.

        This does not access the database, so it can be called often, and inside a transaction.
        """
        if not self.is_active:
            raise make_cancelled_error()
        self.progress = stage, int(done), None if total is None else int(total)

    def read_upload(self, file_id: str) -> Upload:
        return self.call_service(files.read_file, self.project, file_id)

    def save_output(self, name: str, content: bytes | IO[bytes] | Path) -> StoredFile:
        """Store `content` as a file that the user can download."""
        if not isinstance(content, Path):
            return self.call_service(files.store_output, self.project, self._claim.permission, name, content)
        with content.open("rb") as stream:
            return self.save_output(name, stream)
