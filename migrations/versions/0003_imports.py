"""Store the previous category and the changed tag in `events.detail`. Revision 0001 had them only in the message."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_CATEGORY_BY_DISPLAY_NAME = {"Violation": "violation", "Safe": "safe", "Trap": "trap", "Edge case": "edge"}
_SELECT_BATCH = sa.text(
    "SELECT id, kind, message FROM events "
    "WHERE id > :last_id AND kind IN ('recategorised', 'tagged') AND detail IS NULL ORDER BY id LIMIT 5000"
)
_UPDATE_DETAIL = sa.text("UPDATE events SET detail = :detail WHERE id = :id")


def upgrade() -> None:
    connection, last_id = op.get_bind(), 0
    while rows := connection.execute(_SELECT_BATCH, {"last_id": last_id}).all():
        parameters = [{"id": row.id, "detail": _build_detail(row.kind, json.loads(row.message))} for row in rows]
        connection.execute(_UPDATE_DETAIL, parameters)
        last_id = rows[-1].id


def _build_detail(kind: str, message: dict[str, Any]) -> str:
    values, detail = message["values"], dict[str, Any]()
    if kind == "recategorised":
        detail = {"category": _CATEGORY_BY_DISPLAY_NAME.get(values["old"]["template"])}
    elif message["template"] == "Added the tag {tag}.":
        detail = {"added": [values["tag"]], "removed": []}
    else:
        detail = {"added": [], "removed": [values["tag"]]}
    return json.dumps(detail, ensure_ascii=False, separators=(",", ":"))
