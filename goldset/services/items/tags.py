"""Item tags, which are used for filtering, for score slices and for annotators' opt-outs."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from goldset.db.bulk import iter_batches
from goldset.db.tables.items import item_tags
from goldset.db.tables.projects import members, opt_outs
from goldset.domain.permissions import Permission
from goldset.domain.text import validate_name
from goldset.services.access import Actor, load_project
from goldset.services.annotation.assignments import reset_cursors
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.items.lookup import require_item_ids


def tag_items(
    connection: Connection, actor: Actor, project: str, ids: Sequence[str], tag: str, *, remove: bool = False
) -> int:
    """Add `tag` to the items with external `ids`, or with `remove` remove it. Return the number that changed."""
    loaded_project, tag = load_project(connection, actor, project, Permission.DECIDE), validate_name(tag, field="tag")
    changed_ids: list[int] = []
    for batch in iter_batches(require_item_ids(connection, loaded_project, ids).values()):
        conditions = item_tags.c.item_id.in_(batch), item_tags.c.tag == tag
        tagged_ids = set(connection.scalars(select(item_tags.c.item_id).where(*conditions)))
        untagged_ids = [item_id for item_id in batch if item_id not in tagged_ids]
        if remove:
            connection.execute(delete(item_tags).where(*conditions))
        elif untagged_ids:
            connection.execute(
                insert(item_tags), [{"item_id": id, "tag": tag, "project_id": loaded_project.id} for id in untagged_ids]
            )
        changed_ids += tagged_ids if remove else untagged_ids
    if remove:
        opted_out_query = (
            select(members.c.id).join(opt_outs).where(members.c.project_id == loaded_project.id, opt_outs.c.tag == tag)
        )
        for member_id in connection.scalars(opted_out_query).all():
            reset_cursors(connection, member_id)
    event = make_event(EventCode.TAG_REMOVED, tag=tag) if remove else make_event(EventCode.TAG_ADDED, tag=tag)
    detail = {"added": [], "removed": [tag]} if remove else {"added": [tag], "removed": []}
    record_event(connection, actor, loaded_project, event, item_ids=changed_ids, detail=detail)
    return len(changed_ids)
