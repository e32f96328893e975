"""Item lookup by external id, annotator-visible content, and clause citations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Column, Connection, bindparam, func, insert, select

from goldset.db.bulk import iter_batches
from goldset.db.connection import AnyRow
from goldset.db.tables.items import citations, items
from goldset.db.tables.projects import clauses
from goldset.domain.content import EXCERPT_LENGTH, Content, FieldValue, Turn, deserialize_field_values
from goldset.domain.fields import SEARCHED_COLUMN_NAMES
from goldset.domain.task_types import get_task_type
from goldset.domain.text import UNSTORABLE_PATTERN, normalize_text
from goldset.errors import InvalidInputError, NotFoundError
from goldset.i18n import msg, nmsg
from goldset.services.access import Project

SEARCHED_COLUMNS = items.c[tuple("group_key" if name == "group" else name for name in SEARCHED_COLUMN_NAMES)]
CONTENT_COLUMNS = (*SEARCHED_COLUMNS, items.c.image, items.c.fields, items.c.metadata)
EXCERPT_COLUMNS = (
    items.c.image,
    items.c.fields,
    *(func.substr(column, 1, EXCERPT_LENGTH).label(column.name) for column in SEARCHED_COLUMNS),
)


def find_item_ids(connection: Connection, project: Project, external_ids: Sequence[str]) -> dict[str, int]:
    """Return the internal id for each of `external_ids` that exists in the project."""
    item_ids: dict[str, int] = {}
    last_item_id = project.to_item_id(project.item_count)
    for batch in iter_batches(
        external_id for external_id in external_ids if not UNSTORABLE_PATTERN.search(external_id)
    ):
        query = select(items.c.external_id, items.c.id).where(
            items.c.project_id == project.id, items.c.external_id.in_(batch)
        )
        item_ids.update(
            (stored_external_id, item_id)
            for stored_external_id, item_id in connection.execute(query)
            if item_id <= last_item_id
        )
    return item_ids


def require_item_ids(connection: Connection, project: Project, external_ids: Sequence[str]) -> dict[str, int]:
    """Return the internal id for each of `external_ids`.

    Raises:
        NotFoundError: If one does not exist in the project.
    """
    item_ids = find_item_ids(connection, project, external_ids)
    if unknown_ids := [external_id for external_id in external_ids if external_id not in item_ids]:
        raise NotFoundError(
            nmsg(
                "{project} has no item with the id {first!r}.",
                "{project} has no item with the id {first!r}. {n:,} ids are unknown in all.",
                len(unknown_ids),
                project=project.name,
                first=unknown_ids[0][:100],
            ),
            field="id",
            problems=[msg("No item has the id {id!r}.", id=external_id[:100]) for external_id in unknown_ids[1:20]],
        )
    return item_ids


def require_item_id(connection: Connection, project: Project, external_id: str) -> int:
    """Return the internal id for `external_id`, or raise `NotFoundError`."""
    return require_item_ids(connection, project, [external_id])[external_id]


def build_content(project: Project, row: AnyRow, *, swapped: bool = False) -> Content:
    """Return the annotator-visible content of a `CONTENT_COLUMNS` row. `swapped` exchanges a pair's answers."""
    metadata = row.metadata or {}
    first, second = (row.answer_b, row.answer_a) if swapped else (row.answer_a, row.answer_b)
    return Content(
        text=row.text,
        image=row.image,
        query=get_task_type(project.kind).get_query(row.group_key),
        answer_a=first,
        answer_b=second,
        shown={name: metadata[name] for name in project.settings.shown_columns if metadata.get(name)},
        fields=deserialize_field_values(project.named_fields, row.fields),
    )


def build_excerpt(project: Project, row: AnyRow) -> Content:
    """Return truncated content, for display in a list, from a row that has `EXCERPT_COLUMNS`."""
    query = get_task_type(project.kind).get_query(row.group_key)
    values = deserialize_field_values(project.named_fields, row.fields)
    fields = {name: _truncate_value(value) for name, value in values.items()}
    return Content(row.text, row.image, query, row.answer_a, row.answer_b, fields=fields)


def _truncate_value(value: FieldValue) -> FieldValue:
    """Return the start of a text, or of a conversation's last turn."""
    if isinstance(value, tuple):
        return (Turn(value[-1].role, value[-1].content[:EXCERPT_LENGTH]),)
    return value[:EXCERPT_LENGTH] if value and len(value) > EXCERPT_LENGTH else value


IS_ACTIVE_CLAUSE = clauses.c.current & ~clauses.c.retired

_SELECT_CLAUSE_CODES = (
    select(clauses.c.code)
    .where(clauses.c.project_id == bindparam("project"), IS_ACTIVE_CLAUSE)
    .order_by(clauses.c.position, clauses.c.id)
)
_INSERT_CITATION = insert(citations)


def list_clause_codes(connection: Connection, project: Project) -> list[str]:
    """Return the codes of the project's active clauses, in policy order."""
    return list(connection.scalars(_SELECT_CLAUSE_CODES, {"project": project.id}))


def validate_clause_codes(codes: Iterable[str], policy_codes: Sequence[str]) -> tuple[str, ...]:
    """Return `codes` without duplicates, in the spelling and order of `policy_codes`.

    Raises:
        InvalidInputError: If a code is not in `policy_codes`.
    """
    unmatched_codes = {normalize_text(code): code for code in codes}
    matched_codes = tuple(code for code in policy_codes if unmatched_codes.pop(normalize_text(code), None) is not None)
    for code in unmatched_codes.values():
        raise InvalidInputError(msg("The policy has no clause {code!r}.", code=code[:100]), field="clauses")
    return matched_codes


def insert_citations(connection: Connection, item_id: int, codes: Sequence[str], **source: int) -> None:
    """Insert a citation for each of `codes`. `source` is either `annotation_id` or `decision_id`."""
    if codes:
        connection.execute(_INSERT_CITATION, [{"item_id": item_id, "code": code, **source} for code in codes])


def read_cited_codes(
    connection: Connection, source_column: Column[int], source_ids: Iterable[int]
) -> dict[int, tuple[str, ...]]:
    """Return the clause codes cited by each annotation or decision in `source_ids`, with `()` as the default."""
    codes_by_source: dict[int, tuple[str, ...]] = defaultdict(tuple)
    for batch in iter_batches(source_ids):
        query = select(source_column, citations.c.code).where(source_column.in_(batch)).order_by(citations.c.id)
        for source_id, code in connection.execute(query):
            codes_by_source[source_id] += (code,)
    return codes_by_source
