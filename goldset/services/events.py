"""The event log: who changed, released or exported what."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, insert, select

from goldset.db.bulk import iter_batches
from goldset.db.connection import AnyRow
from goldset.db.tables.accounts import users
from goldset.db.tables.items import items
from goldset.db.tables.projects import events
from goldset.domain.permissions import Permission
from goldset.services.access import Actor, Project, load_project, require_admin
from goldset.services.event_codes import EventCode, EventData, format_event
from goldset.services.paging import PAGE_SIZE, Page, read_page


@dataclass(frozen=True)
class Event:
    """An entry in a project's log."""

    at: datetime
    kind: str
    message: str
    by: str | None  # None for the operator
    about: str | None
    item: str | None


_about_users = users.alias("about")
EVENT_QUERY = (
    select(events, users.c.name.label("by"), _about_users.c.name.label("about"), items.c.external_id.label("item"))
    .outerjoin(users, users.c.id == events.c.user_id)
    .outerjoin(_about_users, _about_users.c.id == events.c.about_user_id)
    .outerjoin(items, items.c.id == events.c.item_id)
)


def record_event(
    connection: Connection,
    actor: Actor,
    project: Project | None,
    event: EventData,
    *,
    about_user_id: int | None = None,
    item_ids: Iterable[int | None] = (None,),
    detail: Any = None,
) -> None:
    """Log `event`, once for each of `item_ids`. Item text belongs in `detail`, which erasure clears."""
    row = {
        "project_id": project.id if project else None,
        "user_id": actor.user_id,
        "about_user_id": about_user_id,
        "code": event.code,
        "parameters": event.parameters,
        "detail": detail,
    }
    for batch in iter_batches(item_ids):
        connection.execute(insert(events), [{**row, "item_id": item_id} for item_id in batch])


def read_log(
    connection: Connection, actor: Actor, project: str | None, *, after: int | None = None, limit: int = PAGE_SIZE
) -> Page[Event]:
    """Return a page of the project's events, or of the server's if `project` is None, newest first."""
    if project is None:
        require_admin(actor)
    project_id = None if project is None else load_project(connection, actor, project, Permission.MANAGE).id
    query = EVENT_QUERY.where(events.c.project_id == project_id)
    return read_page(connection, query, events.c.id, _build_events, after=after, limit=limit, newest_first=True)


def _build_events(rows: Sequence[AnyRow]) -> list[Event]:
    return [
        Event(
            row.created_at,
            EventCode(row.code).kind,
            format_event(row.code, row.parameters),
            row.by,
            row.about,
            row.item,
        )
        for row in rows
    ]
