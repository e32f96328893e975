"""The server's health checks."""

from goldset.db.schema import list_known_revisions, read_schema_revision
from goldset.errors import UnavailableError
from goldset.i18n import msg
from goldset.jobs.queue import count_unfinished_jobs
from goldset.workspace.root import Workspace


def check_readiness(workspace: Workspace) -> None:
    """Raise an error unless the database responds and no other server has migrated it to a newer schema."""
    with workspace.database.read() as connection:
        if read_schema_revision(connection) != list_known_revisions()[-1]:
            raise UnavailableError(msg("A newer goldset wrote this data. Upgrade goldset to open it."))


def count_jobs(workspace: Workspace) -> dict[str, int]:
    """Return the number of waiting jobs and of running jobs, by state."""
    with workspace.database.read() as connection:
        return count_unfinished_jobs(connection)
