"""Write an import's new items, and its changes to existing ones.

New items get ids above the project's item count, so they are invisible until that count is raised. Existing items are
changed only in the import's last transaction.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection, Table, bindparam, delete, select, update

from goldset.db.bulk import insert_rows, override_cache_size
from goldset.db.tables.items import annotations, citations, decisions, item_states, item_tags, items
from goldset.domain.assignment_queue import QueuePriority, generate_queue_position
from goldset.domain.enums import Category, GoldSource, HoldReason
from goldset.domain.evidence import EvidenceSpan, merge_spans, serialize_spans
from goldset.domain.fields import SEARCHED_COLUMN_NAMES
from goldset.domain.item_state import CurrentAnnotation, CurrentDecision
from goldset.domain.permissions import Permission
from goldset.domain.policy import get_clause_key
from goldset.domain.text import build_search_text
from goldset.importers.batch import ImportBatch, ParsedAnnotation, ParsedGoldLabel
from goldset.serialization import decode_json, encode_json
from goldset.services.access import Actor, Project
from goldset.services.decisions import start_round, update_categories
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.imports.comparison import COLUMNS_BY_ROLE, ItemChange
from goldset.services.item_state import (
    DERIVED_COLUMNS,
    IS_CURRENT_DECISION,
    compute_initial_state,
    increment_annotation_counts,
    recompute_item_states,
    set_hold_reason,
    update_item_states,
)
from goldset.services.items.lookup import SEARCHED_COLUMNS
from goldset.tabular.arrays import to_numpy

# The limits of one transaction, which keep annotators' wait for the write lock imperceptible.
_MAX_BLOCK_ROWS, _MAX_BLOCK_BYTES = 10_000, 8_000_000


@dataclass(frozen=True)
class StagingContext:
    """The values that all rows of one import share."""

    actor: Actor
    project: Project
    member_ids: Sequence[int]  # for each of the file's annotators
    clauses: Mapping[str, str]  # the policy's codes, by their normalized form
    batch_id: int | None
    created_at_ms: int
    default_rationale: str  # for a gold label that has none

    def build_shared_columns(self, count: int, **extra_values: Any) -> dict[str, Sequence[Any]]:
        """Return `count` copies of each value that all of an import's annotations, or all of its decisions, share."""
        values = {
            "current": 1,
            "policy_version": self.project.policy_version,
            "created_at": self.created_at_ms,
            **extra_values,
        }
        return {name: [value] * count for name, value in values.items()}

    def normalize_clause_codes(self, codes: Sequence[str]) -> list[str]:
        """Return `codes` as the policy spells them. Unknown codes stay: the policy may be imported later."""
        return list(dict.fromkeys(self.clauses.get(get_clause_key(code), code) for code in codes))

    def build_clause_columns(
        self, verdicts: Sequence[ParsedAnnotation] | Sequence[ParsedGoldLabel]
    ) -> dict[str, Sequence[Any]]:
        """Return the `unknown_clauses` and `evidence` columns of `verdicts`, as JSON text."""

        @cache
        def encode_codes(codes: tuple[str, ...]) -> str:
            return encode_json(self.normalize_clause_codes(codes)).decode()

        def encode_spans(spans: Sequence[EvidenceSpan]) -> str:
            renamed_spans = (replace(span, clause=self.normalize_clause_codes([span.clause])[0]) for span in spans)
            return encode_json(serialize_spans(merge_spans(renamed_spans))).decode()

        return {
            "unknown_clauses": [
                encode_codes(codes) if (codes := _list_unknown_clauses(verdict)) else None for verdict in verdicts
            ],
            "evidence": [encode_spans(verdict.evidence) if verdict.evidence else None for verdict in verdicts],
        }


def _list_unknown_clauses(verdict: ParsedAnnotation | ParsedGoldLabel) -> tuple[str, ...]:
    """Return the unknown clauses of `verdict` that it does not also cite."""
    if not (verdict.unknown_clauses and verdict.clauses):
        return tuple(verdict.unknown_clauses)
    cited_keys = set(map(get_clause_key, verdict.clauses))
    return tuple(code for code in verdict.unknown_clauses if get_clause_key(code) not in cited_keys)


@dataclass(frozen=True)
class StagedBlock:
    """Rows that are built outside the transaction that inserts them, to keep it short."""

    inserts: Sequence[tuple[Table, Mapping[str, Sequence[Any]]]]
    annotations: Sequence[tuple[int, int, ParsedAnnotation, int]]
    gold_labels: Sequence[tuple[int, str | None, ParsedGoldLabel]]


def split_into_blocks(batch: ImportBatch, item_indexes: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Split `item_indexes` into blocks that are small enough for one short transaction each."""
    columns = [*batch.text_columns.values(), *batch.metadata.values()]
    byte_counts = sum((to_numpy(pc.binary_length(column)) for column in columns), np.zeros(len(batch), np.int64))
    row_counts = 1 + np.bincount(batch.annotations.item, minlength=len(batch)) / 2
    block_indexes = np.cumsum(
        np.maximum(row_counts / _MAX_BLOCK_ROWS, byte_counts / _MAX_BLOCK_BYTES)[item_indexes]
    ).astype(int)
    return filter(len, np.split(item_indexes, np.flatnonzero(np.diff(block_indexes)) + 1))


def make_block(context: StagingContext, batch: ImportBatch, item_indexes: NDArray[Any], first_id: int) -> StagedBlock:
    """Build the rows for `item_indexes`, with consecutive database ids from `first_id`."""
    project, count = context.project, len(item_indexes)
    ids, external_ids, project_ids = (
        range(first_id, first_id + count),
        batch.get_ids(item_indexes),
        [project.id] * count,
    )
    values = {role: batch.get_values(role, item_indexes) for role in COLUMNS_BY_ROLE if role in batch.text_columns}
    item_rows: dict[str, Any] = {COLUMNS_BY_ROLE[role]: column for role, column in values.items()} | {
        "id": ids,
        "project_id": project_ids,
        "external_id": external_ids,
        "created_at": [context.created_at_ms] * count,
        "search_text": list(
            map(
                build_search_text,
                external_ids,
                *(values[role] for role in SEARCHED_COLUMN_NAMES if role in values),
                strict=True,
            )
        ),
        "text": [text or "" for text in values.get("text", [""] * count)],
    }
    if batch.metadata:
        item_rows["metadata"] = batch.get_metadata_json(item_indexes)
    ids_by_index = dict(zip(item_indexes.tolist(), ids, strict=True))
    annotation_rows = [
        (ids_by_index[annotation.item], 1, annotation, 1)
        for annotation in batch.annotations.select_for_items(item_indexes)
    ]
    categories, gold_labels = batch.get_categories(item_indexes), batch.get_gold_labels(item_indexes)
    state_rows = _compute_state_columns(context, ids, annotation_rows, gold_labels, categories)
    state_rows |= {
        "item_id": ids,
        "project_id": project_ids,
        "round": [1] * count,
        "extra_annotation_count": [0] * count,
    }
    if context.batch_id is not None:
        state_rows |= {"hold_reason": [HoldReason.SILVER.value] * count, "batch_id": [context.batch_id] * count}
        state_rows["silver_label"] = batch.get_silver_labels(item_indexes)
    if batch.release is not None and project.has_permission(Permission.RELEASE):
        state_rows["holdout"] = batch.get_holdout_flags(item_indexes)
    tags = [(id, tag) for id, tag_names in zip(ids, batch.get_tags(item_indexes), strict=True) for tag in tag_names]
    inserts = [(items, item_rows), (item_states, state_rows), (item_tags, build_tag_columns(project, tags))]
    return StagedBlock(
        inserts,
        annotation_rows,
        [(id, category, gold) for id, category, gold in zip(ids, categories, gold_labels, strict=True) if gold],
    )


def store_block(connection: Connection, context: StagingContext, block: StagedBlock) -> None:
    with override_cache_size(connection):
        for table, columns in block.inserts:
            insert_columns(connection, table, columns)
        insert_annotations(connection, context, block.annotations)
        insert_gold_decisions(
            connection, context, [(id, 1, category, gold, None) for id, category, gold in block.gold_labels]
        )


def insert_annotations(
    connection: Connection, context: StagingContext, rows: Sequence[tuple[int, int, ParsedAnnotation, int]]
) -> None:
    """Insert `rows` of (item id, round, annotation, revision), with their citations."""
    if not rows:
        return
    ids, rounds, parsed_annotations, revisions = zip(*rows, strict=True)
    values_by_field = dict(zip(ParsedAnnotation._fields, zip(*parsed_annotations, strict=True), strict=True))
    member_ids = [context.member_ids[annotator] for annotator in values_by_field["annotator"]]
    key_columns: dict[str, Sequence[Any]] = {
        "item_id": ids,
        "member_id": member_ids,
        "round": rounds,
        "revision": revisions,
    }
    value_columns = {name: values_by_field[name] for name in ("label", "confidence", "seconds", "rationale")}
    key_and_clause_columns = key_columns | context.build_clause_columns(parsed_annotations)
    insert_columns(
        connection,
        annotations,
        key_and_clause_columns | value_columns | context.build_shared_columns(len(ids), is_control_item=0),
    )
    _insert_citations(connection, context, annotations, "annotation_id", key_columns, values_by_field["clauses"])


def insert_gold_decisions(
    connection: Connection,
    context: StagingContext,
    rows: Sequence[tuple[int, int, str | None, ParsedGoldLabel, int | None]],
) -> None:
    """Insert `rows` of (item id, round, category, gold label, id of the replaced decision), with their citations."""
    if not rows:
        return
    ids, rounds, categories, gold_labels, replaced_ids = zip(*rows, strict=True)
    columns: dict[str, Sequence[Any]] = {
        "item_id": ids,
        "round": rounds,
        "replaces_id": replaced_ids,
        "label": [gold.label for gold in gold_labels],
        "origin": [str(gold.origin) for gold in gold_labels],
        "rationale": [gold.rationale or context.default_rationale for gold in gold_labels],
        **dict.fromkeys(("category", "category_before"), tuple(map(_to_driver_value, categories))),
    }
    shared_columns = context.build_shared_columns(len(ids), verdict="label", is_undo=0, user_id=context.actor.user_id)
    insert_columns(connection, decisions, columns | shared_columns | context.build_clause_columns(gold_labels))
    _insert_citations(
        connection, context, decisions, "decision_id", {"item_id": ids}, [gold.clauses for gold in gold_labels]
    )


def build_tag_columns(project: Project, tags: Sequence[tuple[int, str]]) -> dict[str, Sequence[Any]]:
    return {"item_id": [id for id, _ in tags], "tag": [tag for _, tag in tags], "project_id": [project.id] * len(tags)}


def insert_columns(connection: Connection, table: Table, columns: Mapping[str, Sequence[Any]]) -> None:
    """Insert rows that are given as `columns`, omitting each column that is entirely None."""
    non_null_columns = {name: values for name, values in columns.items() if any(value is not None for value in values)}
    insert_rows(connection, table, list(non_null_columns), list(zip(*non_null_columns.values(), strict=True)))


def _compute_state_columns(
    context: StagingContext,
    ids: range,
    annotation_rows: Sequence[tuple[int, int, ParsedAnnotation, int]],
    gold_labels: Sequence[ParsedGoldLabel | None],
    categories: Sequence[Any],
) -> dict[str, Any]:
    """Return the initial state columns of new items."""
    annotations_by_id: dict[int, tuple[tuple[Any, ...], ...]] = {}
    for id, _, annotation, _ in annotation_rows:
        codes = annotation.clauses and tuple(context.normalize_clause_codes(annotation.clauses))
        unknown_codes = annotation.unknown_clauses and tuple(context.normalize_clause_codes(annotation.unknown_clauses))
        annotations_by_id[id] = (
            *annotations_by_id.get(id, ()),
            (annotation.label, annotation.confidence, codes, unknown_codes),
        )
    hold_reason = None if context.batch_id is None else HoldReason.SILVER

    @cache  # few distinct cases occur; only the queue position differs between items
    def compute_state(
        annotation_values: Sequence[Any], gold: tuple[int, GoldSource] | None, category: Category | None
    ) -> tuple[Any, ...]:
        state = compute_initial_state(
            context.project,
            0,
            [CurrentAnnotation(*values) for values in annotation_values],
            gold and CurrentDecision(*gold),
            category,
            hold_reason,
        )
        return tuple(map(_to_driver_value, (category, *state)))

    rows = map(
        compute_state,
        [annotations_by_id.get(id, ()) for id in ids],
        [gold and gold[:2] for gold in gold_labels],
        categories,
        strict=True,
    )
    columns = dict(zip(("category", *DERIVED_COLUMNS), zip(*rows, strict=True), strict=True))
    return columns | {"queue_position": [generate_queue_position(id, is_started=id in annotations_by_id) for id in ids]}


def _insert_citations(
    connection: Connection,
    context: StagingContext,
    table: Table,
    foreign_key: str,
    key_columns: Mapping[str, Sequence[Any]],
    clauses: Sequence[Sequence[str]],
) -> None:
    """Insert the citations of the rows just inserted into `table`, which `key_columns` identifies.

    `foreign_key` is the column of `citations` that refers to `table`.
    """
    if not any(clauses):
        return
    codes_by_key = {
        row: codes for row, codes in zip(zip(*key_columns.values(), strict=True), clauses, strict=True) if codes
    }
    query = select(table.c.id, *table.c[*key_columns]).where(
        table.c.item_id.in_({key[0] for key in codes_by_key}), table.c.current
    )
    if table is annotations:
        query = query.where(~annotations.c.is_control_item)
    rows = connection.execute(query.order_by(table.c.id)).all()
    citation_rows = [
        (row[1], row[0], code) for row in rows for code in context.normalize_clause_codes(codes_by_key.get(row[1:], ()))
    ]
    insert_rows(connection, citations, ("item_id", foreign_key, "code"), citation_rows)


def _to_driver_value(value: Any) -> Any:
    """Convert an enum to `str` and a boolean to `int`, which SQLite's driver binds faster.

    Both databases accept 0 and 1 for a boolean.
    """
    return str(value) if isinstance(value, str) else int(value) if isinstance(value, bool) else value


_UPDATE_ITEM = update(items).where(items.c.id == bindparam("item"))
_SUPERSEDE_ANNOTATION = (
    update(annotations)
    .where(annotations.c.item_id == bindparam("item"), annotations.c.member_id == bindparam("member"))
    .where(annotations.c.round == bindparam("this_round"), ~annotations.c.is_control_item)
    .values(current=False)
)


def apply_changes(connection: Connection, context: StagingContext, changes: Sequence[ItemChange]) -> None:
    """Apply up to a few thousand `changes` to existing items, and recompute their states."""
    actor, project = context.actor, context.project
    _update_item_values(connection, context, [change for change in changes if change.values])
    if reopened_ids := [change.stored.id for change in changes if change.should_reopen]:
        start_round(connection, actor, project, reopened_ids, make_event(EventCode.ITEM_REOPENED_BY_IMPORT))
    for category in {change.category for change in changes} - {None}:
        update_categories(
            connection,
            actor,
            project,
            [item_change.stored.id for item_change in changes if item_change.category == category],
            category,
        )
    if tag_changes := [change for change in changes if change.tags]:
        connection.execute(
            delete(item_tags).where(item_tags.c.item_id.in_([change.stored.id for change in tag_changes]))
        )
        tags = [(change.stored.id, tag) for change in tag_changes for tag in change.tags]
        insert_columns(connection, item_tags, build_tag_columns(project, tags))
        _record_tag_changes(connection, context, tag_changes)
    _apply_annotation_changes(connection, context, changes)
    _apply_gold_changes(connection, context, [change for change in changes if change.gold])
    for label in {change.silver for change in changes} - {None}:
        ids = [change.stored.id for change in changes if change.silver == label]
        update_item_states(connection, ids, batch_id=context.batch_id, silver_label=label)
        set_hold_reason(connection, project, ids, HoldReason.SILVER)
    recompute_item_states(
        connection, project, [change.stored.id for change in changes if change.annotations or change.gold]
    )
    # An annotator who skipped an item because of a tag may now be assigned it.
    recompute_item_states(
        connection, project, [change.stored.id for change in tag_changes], requeue_priority=QueuePriority.REQUEUED
    )


def _update_item_values(connection: Connection, context: StagingContext, changes: Sequence[ItemChange]) -> None:
    """Update the items' columns. Each event records the previous values, which older annotations refer to."""
    rows = []
    for change in changes:
        old_values = change.stored._asdict()
        old_values["metadata"] = old_values["metadata"] and decode_json(old_values["metadata"])
        new_values = {name: (old_values | change.values)[name] for name in (*COLUMNS_BY_ROLE.values(), "metadata")}
        search = build_search_text(
            old_values["external_id"], *(new_values[COLUMNS_BY_ROLE[role]] for role in SEARCHED_COLUMN_NAMES)
        )
        rows.append({**new_values, "search_text": search, "item": old_values["id"]})
        detail = {name: old_values[name] for name in change.values}
        event = make_event(EventCode.ITEM_UPDATED)
        record_event(connection, context.actor, context.project, event, item_ids=[old_values["id"]], detail=detail)
    if rows:
        connection.execute(_UPDATE_ITEM, rows)
    if replaced_ids := [change.stored.id for change in changes if _replaces_text(change)]:
        for table in (annotations, decisions):
            has_spans = table.c.item_id.in_(replaced_ids), table.c.evidence.is_not(None)
            connection.execute(update(table).where(*has_spans).values(evidence=None))


def _replaces_text(change: ItemChange) -> bool:
    """Return True if `change` replaces content that the offsets of stored evidence spans may refer to."""
    return change.should_reopen and not change.values.keys().isdisjoint(SEARCHED_COLUMNS.keys())


def _record_tag_changes(connection: Connection, context: StagingContext, changes: Sequence[ItemChange]) -> None:
    item_ids_by_change = defaultdict(list)
    for change in changes:
        tags = frozenset(change.tags)
        item_ids_by_change[tags - change.stored_tags, change.stored_tags - tags].append(change.stored.id)
    event = make_event(EventCode.TAGS_IMPORTED)
    for (added, removed), item_ids in item_ids_by_change.items():
        detail = {"added": sorted(added), "removed": sorted(removed)}
        record_event(connection, context.actor, context.project, event, item_ids=item_ids, detail=detail)


def _apply_annotation_changes(connection: Connection, context: StagingContext, changes: Sequence[ItemChange]) -> None:
    rows = [(change.stored.id, _get_target_round(change), *entry) for change in changes for entry in change.annotations]
    superseded_keys = [
        {"item": id, "member": context.member_ids[annotation.annotator], "this_round": round_number}
        for id, round_number, annotation, revision in rows
        if revision > 1
    ]
    if superseded_keys:
        connection.execute(_SUPERSEDE_ANNOTATION, superseded_keys)
    insert_annotations(connection, context, rows)
    increment_annotation_counts(
        connection,
        Counter(context.member_ids[annotation.annotator] for *_, annotation, revision in rows if revision == 1),
    )


def _apply_gold_changes(connection: Connection, context: StagingContext, changes: Sequence[ItemChange]) -> None:
    if not changes:
        return
    is_changed_item = decisions.c.item_id.in_([change.stored.id for change in changes])
    current_decision_ids = {
        row[0]: row[1]
        for row in connection.execute(
            select(*decisions.c["item_id", "id"]).join(item_states, IS_CURRENT_DECISION).where(is_changed_item)
        )
    }
    connection.execute(update(decisions).where(is_changed_item, decisions.c.current).values(current=False))
    rows = [
        (
            item_change.stored.id,
            _get_target_round(item_change),
            item_change.category or item_change.stored.category,
            item_change.gold,
            current_decision_ids.get(item_change.stored.id),
        )
        for item_change in changes
        if item_change.gold
    ]
    insert_gold_decisions(connection, context, rows)


def _get_target_round(change: ItemChange) -> int:
    return int(change.stored.round + change.should_reopen)
