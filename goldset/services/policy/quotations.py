"""Finds the items that the policy quotes.

Every member reads the policy, so the labels of those items are not private.
"""

from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, select

from goldset.db.tables.items import decisions, item_states, items
from goldset.db.tables.projects import clauses, instructions, worked_examples
from goldset.domain.content import Content
from goldset.errors import ConflictError
from goldset.i18n import msg
from goldset.services.access import Project
from goldset.services.item_state import IS_CURRENT_DECISION
from goldset.services.items.lookup import CONTENT_COLUMNS, build_content
lazy from goldset.overlap.quotations import QuotationMatcher
lazy from goldset.overlap.text_selection import TextSelector, list_searchable_texts
lazy from goldset.services.releases.columns import iter_id_ranges


def find_quoted_item_ids(connection: Connection, project: Project) -> list[int]:
    """Return the stored ids of the items quoted in any version of the policy, or in the label descriptions."""
    settings = project.settings
    documents = [settings.question, settings.content_warning, *settings.descriptions]
    documents += connection.scalars(select(instructions.c.text).where(instructions.c.project_id == project.id))
    clause_versions = select(*clauses.c["title", "text", "examples"]).where(clauses.c.project_id == project.id)
    for title, text, examples in connection.execute(clause_versions):
        documents += [title, text, *examples]
    rationales = select(decisions.c.rationale).join(item_states, IS_CURRENT_DECISION)
    published_ids = select(worked_examples.c.item_id).where(
        project.build_visible_items_filter(worked_examples.c.item_id)
    )
    documents += connection.scalars(rationales.where(item_states.c.item_id.in_(published_ids)))
    return [item_id for item_id, _ in _find_quotations(connection, project, list(dict.fromkeys(documents)))]


def check_holdout_not_quoted(connection: Connection, project: Project, documents: Sequence[tuple[str, str]]) -> None:
    """Raise a conflict if a document quotes a holdout item. Each document is a pair of field name and text."""
    in_holdout = select(item_states.c.item_id).where(
        project.build_visible_items_filter(item_states.c.item_id), item_states.c.holdout
    )
    if connection.scalar(in_holdout.limit(1)) is None:
        return
    texts = [text for _, text in documents]
    for item_id, index in _find_quotations(connection, project, texts, item_states.c.holdout):
        external_id = connection.execute(select(items.c.external_id).where(items.c.id == item_id)).scalar_one()
        message = msg(
            "This text quotes the holdout item {id!r}, which would reveal its label. Remove the quotation: {text}",
            id=external_id[:100],
            text=connection.execute(select(items.c.text).where(items.c.id == item_id)).scalar_one()[:100],
        )
        raise ConflictError(message, field=documents[index][0])


def _find_quotations(
    connection: Connection, project: Project, documents: Sequence[str], *conditions: ColumnElement[bool]
) -> Iterator[tuple[int, int]]:
    """Yield the stored id of each quoted item that meets `conditions`, with the index of a document that quotes it."""
    if not any(documents):
        return
    matcher = QuotationMatcher(documents)
    selector = create_text_selector(connection, project)
    for contents in iter_content_batches(connection, project, *conditions):
        texts = [(item_id, text) for item_id, content in contents.items() for _, text in list_searchable_texts(content)]
        # Boilerplate is checked only after a match, because the first check reads every item.
        for index, document_index in matcher.find_quoted([text for _, text in texts]).items():
            item_id, text = texts[index]
            if any(text == selected_text for _, selected_text in selector.select_texts(contents[item_id])):
                yield item_id, document_index


def create_text_selector(connection: Connection, project: Project) -> TextSelector:
    return TextSelector(
        project.named_fields,
        lambda: (content for contents in iter_content_batches(connection, project) for content in contents.values()),
    )


def iter_content_batches(
    connection: Connection, project: Project, *conditions: ColumnElement[bool]
) -> Iterator[dict[int, Content]]:
    """Yield the content of the items that meet `conditions`, in batches, by stored id."""
    query = select(items.c.id, *CONTENT_COLUMNS).join(item_states).where(*conditions).order_by(items.c.id)
    for id_range in iter_id_ranges(connection, project):
        rows = connection.execute(query.where(items.c.id.between(*id_range), item_states.c.item_id.between(*id_range)))
        yield {row.id: build_content(project, row) for row in rows}
