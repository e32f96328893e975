"""The lease that limits a project to one import at a time.

The lease of a killed import expires, and the next import deletes the rows that it staged.
"""

from datetime import timedelta

from sqlalchemy import Connection, delete, func, select, update

from goldset.db.bulk import BATCH_SIZE
from goldset.db.columns import get_current_time
from goldset.db.tables.items import annotations, citations, decisions, item_states, item_tags, items, silver_batches
from goldset.db.tables.projects import events, members, projects
from goldset.errors import ConflictError
from goldset.i18n import msg
from goldset.services.access import Project
from goldset.services.event_codes import EventCode

LEASE_DURATION = timedelta(seconds=8)

_INVALIDATING_EVENT_CODES = (
    EventCode.IMPORT_FINISHED,
    EventCode.ANNOTATOR_MATCHED,
    EventCode.ANNOTATOR_DECLARED_DIFFERENT,
    EventCode.ITEM_ERASED,
    EventCode.ACCOUNT_ERASED,
)


def is_import_running(connection: Connection, project: Project) -> bool:
    is_leased = projects.c.import_token.is_not(None) & (projects.c.import_expires_at > get_current_time())
    return connection.scalar(select(projects.c.id).where(projects.c.id == project.id, is_leased)) is not None


def acquire_import_lease(connection: Connection, project: Project, token: str) -> bool:
    """Acquire the project's import lease for `token`. Return False if another import holds it."""
    if is_import_running(connection, project):
        return False
    statement = update(projects).where(projects.c.id == project.id)
    connection.execute(statement.values(import_token=token, import_expires_at=get_current_time() + LEASE_DURATION))
    return True


def renew_import_lease(connection: Connection, project: Project, token: str) -> None:
    """Extend the import lease. Raise `ConflictError` if `token` no longer holds it."""
    statement = update(projects).where(projects.c.id == project.id, projects.c.import_token == token)
    if not connection.execute(statement.values(import_expires_at=get_current_time() + LEASE_DURATION)).rowcount:
        raise make_concurrent_change_error()


def make_concurrent_change_error() -> ConflictError:
    return ConflictError(msg("The project changed while this was being imported, so nothing was stored. Import again."))


def get_import_version(connection: Connection, project: Project) -> int | None:
    """Return a value that changes whenever an import finishes, an imported annotator is matched, or data is erased."""
    conditions = events.c.project_id == project.id, events.c.code.in_(_INVALIDATING_EVENT_CODES)
    return connection.scalars(select(events.c.id).where(*conditions).order_by(events.c.id.desc()).limit(1)).first()


def release_import_lease(connection: Connection, project: Project) -> None:
    connection.execute(update(projects).where(projects.c.id == project.id).values(import_token=None))


def delete_staged_rows(connection: Connection, project: Project) -> bool:
    """Delete one batch of the rows that an unfinished import staged. Return True when none remain."""
    min_id, max_id = project.to_item_id(project.item_count + 1), project.to_item_id(2**32 - 1)
    last_id = connection.scalar(select(func.max(items.c.id)).where(items.c.id.between(min_id, max_id)))
    if last_id is not None:
        for table in (citations, annotations, decisions, item_tags, item_states):
            connection.execute(delete(table).where(table.c.item_id.between(max(min_id, last_id - BATCH_SIZE), last_id)))
        connection.execute(delete(items).where(items.c.id.between(max(min_id, last_id - BATCH_SIZE), last_id)))
        return False
    connection.execute(delete(members).where(members.c.project_id == project.id, members.c.matched_to == members.c.id))
    connection.execute(delete(silver_batches).filter_by(project_id=project.id, size=0))
    return True
