"""The steps of a permanent erasure: stop running jobs, erase the rows, delete copies, and vacuum the database."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from goldset.db.connection import Database
from goldset.db.maintenance import vacuum_database
from goldset.errors import NotFoundError, UnavailableError
from goldset.i18n import msg
from goldset.services.access import Actor, require_admin, require_operator
from goldset.services.maintenance import copies, erasure
from goldset.settings import DatabaseLocation

_JOB_STOP_TIMEOUT_SECONDS = 20
_POLL_INTERVAL_SECONDS = 0.2


def preview_item_purge(database: Database, actor: Actor, project: str, id: str) -> erasure.ItemErasure:
    """Return what `erase_item` would do."""
    with database.read() as connection:
        result = erasure.preview_item_erasure(connection, actor, project, id)
    return replace(result, deleted_paths=copies.list_retained_copies(database))


def preview_person_purge(database: Database, actor: Actor, name: str) -> erasure.PersonErasure:
    """Return what `erase_person` would do."""
    with database.read() as connection:
        result = erasure.preview_person_erasure(connection, actor, name)
    return replace(result, deleted_paths=copies.list_retained_copies(database))


def purge_item(database: Database, actor: Actor, project: str, id: str) -> erasure.ItemErasure:
    """Permanently erase an item's content, and withdraw the releases that contain it."""
    _stop_jobs(database, actor, [preview_item_purge(database, actor, project, id).project])
    with database.write() as connection:
        result = erasure.erase_item(connection, actor, project, id)
    return replace(result, deleted_paths=purge_traces(database, actor))


def purge_person(database: Database, actor: Actor, name: str) -> erasure.PersonErasure:
    """Permanently erase a user's name and account. Their annotations remain."""
    _stop_jobs(database, actor, preview_person_purge(database, actor, name).projects)
    with database.write() as connection:
        result = erasure.erase_person(connection, actor, name)
    return replace(result, deleted_paths=purge_traces(database, actor))


def purge_traces(database: Database, actor: Actor, directories: Sequence[DatabaseLocation] = ()) -> tuple[Path, ...]:
    """Delete goldset's own copies of the data and rewrite the database's files. Each erasure ends with this.

    `directories` are searched too, now and in later erasures. Returns the deleted paths.
    """
    require_admin(actor)
    if directories:
        require_operator(actor)
    if missing_paths := [str(directory) for directory in directories if not Path(directory).is_dir()]:
        raise NotFoundError(msg("{path} is not a directory.", path=missing_paths[0]), field="directories")
    for directory in directories:
        copies.record_location(database, Path(directory))
    removal = copies.remove_copies(database)
    try:
        vacuum_database(database)
    except UnavailableError as error:
        message = msg("What was erased may still be in the database's free space. Run: goldset erase traces")
        raise UnavailableError(message, problems=[error.message, *removal.problems]) from error
    if removal.problems:
        message = msg("What was erased may still be in these copies. Resolve each, then run: goldset erase traces")
        raise UnavailableError(message, problems=removal.problems)
    return removal.deleted_paths


def _stop_jobs(database: Database, actor: Actor, project_names: Sequence[str]) -> None:
    """Cancel the projects' running jobs, and wait up to `_JOB_STOP_TIMEOUT_SECONDS` for them to end."""
    deadline = time.monotonic() + _JOB_STOP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with database.write() as connection:
            projects = [erasure.load_project_as_admin(connection, actor, name) for name in project_names]
            if erasure.request_job_cancellation(connection, projects):
                return
        time.sleep(_POLL_INTERVAL_SECONDS)
