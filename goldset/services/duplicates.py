"""Searches a project's items for duplicates, stores the pairs, and lists them with the items' current state."""

import zlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, and_, case, delete, func, insert, select
lazy import pandas as pd

from goldset.db.bulk import BATCH_SIZE, insert_rows
from goldset.db.connection import AnyRow, Database
from goldset.db.tables.items import item_states, items
from goldset.db.tables.releases import allowed_duplicate_pairs, duplicate_pairs, duplicate_searches
from goldset.domain.content import Content, ImageDigest, iter_texts, list_image_digests
from goldset.domain.enums import Category, State
from goldset.domain.permissions import Permission
from goldset.domain.reporting import Progress, ignore_progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.overlap.duplicates import find_duplicates
from goldset.overlap.text_diff import DEFAULT_SIMILARITY, DiffSegments, diff_excerpts
from goldset.serialization import fields_to_jsonable
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.items.lookup import CONTENT_COLUMNS, build_content, require_item_ids
from goldset.services.paging import MAX_PAGE_SIZE, Page

PAIRS_PER_PAGE = 20


@dataclass(frozen=True)
class DuplicateSearchSummary:
    """The counts of a project's latest duplicate search."""

    threshold: float
    created_at: datetime
    items_since: int
    left_out: int
    open: int
    conflicts: int  # among the open pairs
    intended: int


@dataclass(frozen=True)
class FieldDiff:
    """A named field, or one turn of it, with its differences from the other item of a pair."""

    name: str
    role: str | None  # the turn's role
    image: str | None
    segments: DiffSegments


@dataclass(frozen=True)
class DuplicateItem:
    id: str
    state: State
    gold: str | None
    category: Category | None
    image: str | None
    query: str | None
    parts: Sequence[DiffSegments]  # the text, then any answers
    fields: Sequence[FieldDiff] = ()  # the named fields, which the text summarizes


@dataclass(frozen=True)
class DuplicatePairDetail:
    """A pair of duplicate items, with their content and similarity."""

    first: DuplicateItem
    second: DuplicateItem
    similarity: float
    identical: bool
    swapped: bool
    conflict: bool


_first, _second = item_states.alias("one"), item_states.alias("other")
_aligned_second_gold = case(
    (and_(duplicate_pairs.c.swapped, _second.c.gold < 2), 1 - _second.c.gold), else_=_second.c.gold
)
_CONFLICT = case((_first.c.gold != _aligned_second_gold, 1), else_=0)
_INTENDED = allowed_duplicate_pairs.c.first_id.is_not(None)
_PAIRS = (
    select(duplicate_pairs, _CONFLICT.label("conflict"), _INTENDED.label("intended"))
    .join(_first, _first.c.item_id == duplicate_pairs.c.first_id)
    .join(_second, _second.c.item_id == duplicate_pairs.c.second_id)
    .outerjoin(
        allowed_duplicate_pairs,
        and_(*(allowed_duplicate_pairs.c[end] == duplicate_pairs.c[end] for end in ("first_id", "second_id"))),
    )
    .where(_first.c.state != State.EXCLUDED.value, _second.c.state != State.EXCLUDED.value)
)


def get_latest_search(connection: Connection, actor: Actor, project: str) -> DuplicateSearchSummary | None:
    """Return the summary of the project's stored search, or None if there is none."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    row = connection.execute(select(duplicate_searches).filter_by(project_id=loaded_project.id)).first()
    if row is None:
        return None
    pairs = _PAIRS.where(loaded_project.build_visible_items_filter(duplicate_pairs.c.first_id)).subquery()
    totals = select(pairs.c.intended, func.count(), func.sum(pairs.c.conflict)).group_by(pairs.c.intended)
    counts = {
        bool(intended): (count, int(conflict_count)) for intended, count, conflict_count in connection.execute(totals)
    }
    (open_count, conflict_count), (intended, _) = counts.get(False, (0, 0)), counts.get(True, (0, 0))
    return DuplicateSearchSummary(
        row.threshold,
        row.created_at,
        loaded_project.item_count - row.item_count,
        row.omitted_count,
        open_count,
        conflict_count,
        intended,
    )


def list_pairs(
    connection: Connection,
    actor: Actor,
    project: str,
    *,
    intended: bool = False,
    after: int | None = None,
    limit: int = PAIRS_PER_PAGE,
) -> Page[DuplicatePairDetail]:
    """Return a page of stored pairs: conflicting gold labels first, then by similarity. `after` is an offset."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    start, limit = min(max(after or 0, 0), 2**31), min(max(limit, 1), MAX_PAGE_SIZE)
    query = _PAIRS.where(
        loaded_project.build_visible_items_filter(duplicate_pairs.c.first_id), _INTENDED if intended else ~_INTENDED
    )
    query = query.order_by(_CONFLICT.desc(), duplicate_pairs.c.similarity.desc(), *duplicate_pairs.primary_key)
    rows = connection.execute(query.offset(start).limit(limit + 1)).all()
    item_rows = _load_item_rows(
        connection, loaded_project, [item_id for row in rows[:limit] for item_id in (row.first_id, row.second_id)]
    )
    pairs = [
        _build_pair_detail(loaded_project, row, item_rows[row.first_id], item_rows[row.second_id])
        for row in rows[:limit]
    ]
    return Page(pairs, start + limit if len(rows) > limit else None)


def mark_intended(
    connection: Connection, actor: Actor, project: str, first: str, second: str, *, intended: bool = True
) -> None:
    """Mark two items as intentional duplicates, or remove the mark if `intended` is False."""
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    ids = sorted(require_item_ids(connection, loaded_project, [first, second]).values())
    if len(ids) < 2:
        raise InvalidInputError(msg("A pair must be two different items; got '{id}' twice.", id=first))
    pair = {"first_id": ids[0], "second_id": ids[1]}
    was_intended = bool(connection.execute(delete(allowed_duplicate_pairs).filter_by(**pair)).rowcount)
    if intended:
        connection.execute(
            insert(allowed_duplicate_pairs),
            {**pair, "checksum": compute_pair_checksum(connection, loaded_project, *ids)},
        )
    if intended != was_intended:
        marked, unmarked = (
            make_event(EventCode.DUPLICATE_ALLOWED),
            make_event(EventCode.DUPLICATE_DISALLOWED),
        )
        record_event(connection, actor, loaded_project, marked if intended else unmarked, item_ids=ids)


def compute_pair_checksum(connection: Connection, project: Project, first_id: int, second_id: int) -> int:
    """Return a checksum of both items' content. A pair's "intended" mark expires when it changes."""
    item_rows = _load_item_rows(connection, project, [first_id, second_id])
    contents = (build_content(project, item_rows[item_id]) for item_id in (first_id, second_id))
    parts = (
        part
        for content in contents
        for part in (*_get_text_parts(content), "".join(list_image_digests(content.fields)))
    )
    return zlib.crc32("\0".join(parts).encode())


def _load_item_rows(connection: Connection, project: Project, ids: Sequence[int]) -> dict[int, AnyRow]:
    query = select(items.c.id, items.c.external_id, *CONTENT_COLUMNS, *item_states.c["state", "gold", "category"]).join(
        item_states
    )
    max_id = project.to_item_id(project.item_count)
    return {row.id: row for row in connection.execute(query.where(items.c.id.in_(ids))) if row.id <= max_id}


def _get_text_parts(content: Content) -> tuple[str, ...]:
    return (content.text, content.answer_a or "", content.answer_b or "")


def _build_pair_detail(project: Project, pair: AnyRow, first: AnyRow, second: AnyRow) -> DuplicatePairDetail:
    first_content, second_content = build_content(project, first), build_content(project, second, swapped=pair.swapped)
    left, right = zip(
        *map(diff_excerpts, _get_text_parts(first_content), _get_text_parts(second_content), strict=True), strict=True
    )
    second_item = _build_duplicate_item(project, second, second_content, right)
    if pair.swapped:
        second_item = replace(second_item, parts=(right[0], right[2], right[1]))
    first_item = _build_duplicate_item(project, first, first_content, left)
    return DuplicatePairDetail(
        replace(first_item, fields=list(_iter_field_diffs(project, first_content, second_content))),
        replace(second_item, fields=list(_iter_field_diffs(project, second_content, first_content))),
        pair.similarity,
        _get_text_parts(first_content) == _get_text_parts(second_content),
        pair.swapped,
        bool(pair.conflict),
    )


def _iter_field_diffs(project: Project, content: Content, other: Content) -> Iterator[FieldDiff]:
    """Yield the non-empty named fields of `content`, each compared with the same field or turn of `other`."""
    other_texts = {(name, turn_index): text for name, turn_index, text in iter_texts(other.fields)}
    for spec in project.named_fields:
        value = content.fields[spec.name]
        if isinstance(value, ImageDigest):
            yield FieldDiff(spec.name, None, str(value), [])
        for name, turn_index, text in iter_texts({spec.name: value}):
            role = value[turn_index or 0].role if isinstance(value, tuple) else None
            yield FieldDiff(name, role, None, diff_excerpts(text, other_texts.get((name, turn_index), ""))[0])


def _build_duplicate_item(
    project: Project, row: AnyRow, content: Content, parts: Sequence[DiffSegments]
) -> DuplicateItem:
    gold = None if row.gold is None else project.labels.names[row.gold]
    category = Category(row.category) if row.category else None
    return DuplicateItem(row.external_id, State(row.state), gold, category, content.image, content.query, parts)


MAX_STORED_PAIRS = 10_000
_NO_GOLD = -1


@dataclass(frozen=True, slots=True)
class DuplicatePair:
    first: str
    second: str
    similarity: float
    first_gold: str | None
    second_gold: str | None
    conflict: bool
    intended: bool


@dataclass(frozen=True)
class DuplicateReport:
    """A search's pairs: conflicting gold labels first, then by descending similarity, with intended pairs last."""

    project: str
    items: int
    threshold: float
    conflicts: int  # excluding intended pairs
    pairs: Sequence[DuplicatePair] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return fields_to_jsonable(self)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_dict()["pairs"], columns=list(DuplicatePair.__slots__))


@dataclass(frozen=True)
class DuplicateSearchResult:
    """A search's report, with the rows that `save_search` stores and the "intended" marks that it deletes."""

    report: DuplicateReport
    item_count: int
    rows: list[tuple[int, int, float, bool]]
    expired_marks: list[tuple[int, int]]


def find_project_duplicates(
    database: Database,
    actor: Actor,
    project: str,
    *,
    threshold: float = DEFAULT_SIMILARITY,
    progress: Progress = ignore_progress,
) -> DuplicateReport:
    """Find and store every pair of items with a similarity of at least `threshold`. `list` pages through them."""
    with database.read() as connection:
        search_result = search_duplicates(connection, actor, project, threshold, progress)
    with database.write() as connection:
        return save_search(connection, actor, search_result)


def search_duplicates(
    connection: Connection, actor: Actor, project: str, threshold: float, progress: Progress
) -> DuplicateSearchResult:
    """Search the items that are not excluded for duplicates, without writing to the database."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    conditions = (
        loaded_project.build_visible_items_filter(item_states.c.item_id),
        item_states.c.state != State.EXCLUDED.value,
    )
    query = (
        select(items.c.id, items.c.external_id, item_states.c.gold, *CONTENT_COLUMNS)
        .join(item_states)
        .where(*conditions)
    )
    ids, golds, external_ids = array("q"), array("q"), []

    def iter_contents() -> Iterator[Content]:
        for row in connection.execute(
            query.order_by(item_states.c.item_id), execution_options={"yield_per": BATCH_SIZE}
        ):
            ids.append(row[0])
            external_ids.append(row[1])
            golds.append(_NO_GOLD if row[2] is None else row[2])
            yield build_content(loaded_project, row)

    # Each label is appended before its item is yielded, so the two are read in step.
    duplicates = find_duplicates(iter_contents(), threshold=threshold, labels=golds, progress=progress)
    first, second = np.array(ids)[duplicates.first], np.array(ids)[duplicates.second]
    first_golds, second_golds = np.array(golds)[duplicates.first], np.array(golds)[duplicates.second]
    aligned_golds = np.where(duplicates.is_swapped & np.isin(second_golds, (0, 1)), 1 - second_golds, second_golds)
    is_conflict = (first_golds != _NO_GOLD) & (second_golds != _NO_GOLD) & (first_golds != aligned_golds)
    marks = connection.execute(
        select(allowed_duplicate_pairs).where(
            loaded_project.build_visible_items_filter(allowed_duplicate_pairs.c.first_id)
        )
    ).all()
    is_mark_valid = {
        (a, b): compute_pair_checksum(connection, loaded_project, a, b) == stored_checksum
        for a, b, stored_checksum in marks
    }
    is_intended = np.array(
        [is_mark_valid.get(pair, False) for pair in zip(first.tolist(), second.tolist(), strict=True)], dtype=bool
    )
    order = np.lexsort((second, first, -duplicates.similarity, ~is_conflict, is_intended))
    names = (*loaded_project.labels.names, None)
    columns = (
        duplicates.first,
        duplicates.second,
        duplicates.similarity,
        first_golds,
        second_golds,
        is_conflict,
        is_intended,
    )
    pairs = [
        DuplicatePair(external_ids[a], external_ids[b], score, names[x], names[y], has_conflict, is_marked)
        for a, b, score, x, y, has_conflict, is_marked in zip(
            *(column[order].tolist() for column in columns), strict=True
        )
    ]
    stored_indices = order[(np.arange(len(order)) < MAX_STORED_PAIRS) | is_intended[order]]
    rows = zip(
        *(column[stored_indices].tolist() for column in (first, second, duplicates.similarity, duplicates.is_swapped)),
        strict=True,
    )
    report = DuplicateReport(loaded_project.name, len(ids), threshold, int((is_conflict & ~is_intended).sum()), pairs)
    return DuplicateSearchResult(
        report,
        loaded_project.item_count,
        list(rows),
        [pair for pair, is_valid in is_mark_valid.items() if not is_valid],
    )


def save_search(connection: Connection, actor: Actor, result: DuplicateSearchResult) -> DuplicateReport:
    """Replace the project's stored pairs with those of `result`, and return its report."""
    project = load_project(connection, actor, result.report.project, Permission.REVIEW)
    connection.execute(delete(duplicate_pairs).where(project.build_visible_items_filter(duplicate_pairs.c.first_id)))
    connection.execute(delete(duplicate_searches).where(duplicate_searches.c.project_id == project.id))
    for first, second in result.expired_marks:
        connection.execute(delete(allowed_duplicate_pairs).filter_by(first_id=first, second_id=second))
    insert_rows(connection, duplicate_pairs, duplicate_pairs.c.keys(), result.rows)
    sizes = {"item_count": result.item_count, "omitted_count": len(result.report.pairs) - len(result.rows)}
    connection.execute(
        insert(duplicate_searches), {"project_id": project.id, "threshold": result.report.threshold, **sizes}
    )
    return result.report
