"""Item revisions and clause versions, which let a write detect that it is based on an outdated read."""

from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, Table, func, select

from goldset.db.bulk import iter_batches
from goldset.db.connection import AnyRow
from goldset.db.tables.items import annotations, decisions, item_states
from goldset.db.tables.projects import events
from goldset.errors import ConflictError
from goldset.i18n import msg
from goldset.services.event_codes import DECISION_EVENT_CODES, TAG_EVENT_CODES, EventCode

# A decision's event duplicates its decision row. The others change neither the item's content nor its state.
_IGNORED_EVENT_CODES = (
    *DECISION_EVENT_CODES,
    *TAG_EVENT_CODES,
    EventCode.DUPLICATE_ALLOWED,
    EventCode.DUPLICATE_DISALLOWED,
)


def _count_item_rows(table: Table, *conditions: ColumnElement[bool]) -> ColumnElement[int]:
    query = select(func.count()).where(table.c.item_id == item_states.c.item_id, *conditions)
    return query.correlate(item_states).scalar_subquery()


# History is append-only, so the number of entries increases with every change, whichever service made it.
ITEM_REVISION = (
    _count_item_rows(annotations, ~annotations.c.is_control_item)
    + _count_item_rows(decisions)
    + _count_item_rows(events, *(events.c.code != code for code in _IGNORED_EVENT_CODES))
    + 1
).label("revision")


def check_item_revisions(
    connection: Connection, item_ids: Mapping[str, int], base_revisions: Mapping[str, int | None] | None
) -> None:
    """Raise `ConflictError` if an item's current revision differs from its entry in `base_revisions`.

    Both mappings are keyed by external id. An item with no base revision is not checked.
    """
    expected = {
        item_ids[external_id]: (external_id, revision)
        for external_id, revision in (base_revisions or {}).items()
        if revision is not None and external_id in item_ids
    }
    query = select(item_states.c.item_id, ITEM_REVISION).order_by(item_states.c.item_id)
    stale_ids = [
        expected[item_id][0]
        for batch in iter_batches(expected)
        for item_id, revision in connection.execute(query.where(item_states.c.item_id.in_(batch)))
        if revision != expected[item_id][1]
    ]
    if stale_ids:
        first_error, *other_errors = (
            msg("The item {id!r} changed after you loaded it.", id=stale_id[:100]) for stale_id in stale_ids[:10]
        )
        raise make_revision_conflict(first_error, other_errors)


def check_clause_version(clause: AnyRow, base_version: int | None) -> None:
    """Raise `ConflictError` if `base_version` is given and is not the clause's current version."""
    if base_version not in (None, clause.version):
        raise ConflictError(
            msg("This clause changed while you were editing it. Open it again to see the newer version.")
        )


def make_revision_conflict(problem: str, other_problems: Sequence[str] = ()) -> ConflictError:
    """Return the error for a stale write. `problem` describes the first stale item, and `other_problems` the rest."""
    message = msg("{problem} Nothing was saved. Check the current state, then submit again.", problem=problem)
    return ConflictError(message, field="base_revision", problems=other_problems)
