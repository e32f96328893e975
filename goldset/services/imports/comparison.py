"""Compare a file's rows with the stored items and their history.

A row that would restore a value that was since replaced is stale, and is not applied.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Text, select, type_coerce

from goldset.db.bulk import build_id_filter
from goldset.db.connection import AnyRow
from goldset.db.tables.items import annotations, decisions, item_states, item_tags, items
from goldset.db.tables.projects import events
from goldset.domain.content import deserialize_field_values, summarize_fields
from goldset.domain.enums import Category, GoldSource, HoldReason, State
from goldset.domain.gold_clauses import ClauseAssessment
from goldset.domain.item_state import CurrentAnnotation
from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.importers.batch import FIELDS, ImportBatch, ParsedAnnotation, ParsedGoldLabel
from goldset.serialization import decode_json, encode_json
from goldset.services.access import Project
from goldset.services.event_codes import TAG_EVENT_CODES, EventCode
from goldset.services.imports.annotators import AnnotatorMatch
from goldset.services.imports.clauses import ClauseHistory, ClauseMerger, load_clause_histories
from goldset.services.item_state import ANNOTATION_INPUT_COLUMNS, apply_state_rule, build_current_annotation

_DECISIONS = select(*decisions.c["item_id", "round", "verdict", "label", "category", "category_before", "created_at"])
_EVENTS = (
    select(*events.c["item_id", "code", "detail"])
    .where(
        events.c.code.in_([EventCode.ITEM_UPDATED, EventCode.ITEM_CATEGORY_CHANGED, *TAG_EVENT_CODES]),
        events.c.detail.is_not(None),
    )
    .order_by(events.c.id)
)
_ANNOTATIONS = (
    select(*annotations.c["item_id", "round", "member_id", "created_at"], *ANNOTATION_INPUT_COLUMNS)
    .where(~annotations.c.is_control_item)
    .order_by(annotations.c.revision)
)


@dataclass(slots=True)
class ItemHistory:
    """One item's recorded values. They may include its current ones, so callers test only values that differ."""

    labels: set[int | None] = field(default_factory=set)  # gold label codes; None is an exclusion
    categories: set[Any] = field(default_factory=set)
    column_values: set[tuple[str, Any]] = field(default_factory=set)  # (column of `items`, value)
    field_values: set[tuple[str, bytes]] = field(default_factory=set)  # (named field, value as JSON)
    metadata_values: set[tuple[str, str]] = field(default_factory=set)  # (key, value)
    tag_changes: list[Mapping[str, Sequence[str]]] = field(default_factory=list)  # oldest first

    def has_had_tags(self, tags: Set[str], current_tags: Set[str]) -> bool:
        """Return True if reverting the latest tag changes from `current_tags` gives exactly `tags`."""
        past_tags = set(current_tags)
        for change in reversed(self.tag_changes):
            past_tags = past_tags.difference(change["added"]).union(change["removed"])
            if past_tags == tags:
                return True
        return False


def load_item_histories(connection: Connection, project: Project, states: Sequence[AnyRow]) -> dict[int, ItemHistory]:
    """Return the history of one batch of items, by stored id.

    Each row of `states` has the `item_states` columns `item_id`, `round`, `state`, `category` and
    `extra_annotation_count`.
    """
    histories: dict[int, ItemHistory] = defaultdict(ItemHistory)
    item_ids = [state.item_id for state in states]
    if not item_ids:
        return histories
    first_decided_at: dict[tuple[int, int], Any] = {}
    for decision in connection.execute(_DECISIONS.where(decisions.c.item_id.in_(item_ids)).order_by(decisions.c.id)):
        history = histories[decision.item_id]
        history.categories |= {decision.category, decision.category_before}
        if decision.verdict != "none":
            history.labels.add(decision.label)
            first_decided_at.setdefault((decision.item_id, decision.round), decision.created_at)
    for item_id, code, detail in connection.execute(_EVENTS.where(events.c.item_id.in_(item_ids))):
        _add_event(histories[item_id], code, detail)
    _add_unanimous_labels(connection, project, states, histories, first_decided_at)
    return histories


def _add_event(history: ItemHistory, code: str, detail: Mapping[str, Any]) -> None:
    if code in TAG_EVENT_CODES:
        history.tag_changes.append(detail)
    elif code == EventCode.ITEM_CATEGORY_CHANGED:
        history.categories.add(detail["category"])
    else:
        # With named fields, `text` and `image` are derived, so they never make a row stale.
        ignored_columns = ("metadata", "fields", "text", "image") if "fields" in detail else ("metadata",)
        history.column_values.update(pair for pair in detail.items() if pair[0] not in ignored_columns)
        history.field_values.update((name, encode_json(value)) for name, value in (detail.get("fields") or {}).items())
        history.metadata_values.update((detail.get("metadata") or {}).items())


def _add_unanimous_labels(
    connection: Connection,
    project: Project,
    states: Iterable[AnyRow],
    histories: Mapping[int, ItemHistory],
    first_decided_at: Mapping[tuple[int, int], Any],
) -> None:
    """Add the unanimous gold that the owner replaced by deciding, reopening or requesting another annotation.

    Unanimous gold has no row of its own, so it is recomputed from each round's annotations.
    """

    def is_replaced(state: AnyRow, round_number: int) -> bool:
        awaits_annotation = state.state == State.OPEN and state.extra_annotation_count > 0
        return round_number < state.round or (state.item_id, round_number) in first_decided_at or awaits_annotation

    states_by_id = {state.item_id: state for state in states if is_replaced(state, 1)}
    if not states_by_id:
        return
    annotations_by_round: dict[tuple[int, int], dict[int, CurrentAnnotation]] = defaultdict(dict)
    for annotation in connection.execute(_ANNOTATIONS.where(annotations.c.item_id.in_(states_by_id))):
        round_key = annotation.item_id, annotation.round
        if round_key not in first_decided_at or annotation.created_at < first_decided_at[round_key]:
            annotations_by_round[round_key][annotation.member_id] = build_current_annotation(
                *annotation[-len(ANNOTATION_INPUT_COLUMNS) :]
            )
    for (item_id, round_number), annotations_by_member in annotations_by_round.items():
        state, history, round_annotations = (
            states_by_id[item_id],
            histories[item_id],
            list(annotations_by_member.values()),
        )
        if is_replaced(state, round_number):
            for category in {state.category, *history.categories}:
                gold = apply_state_rule(project, round_annotations, None, category).gold
                if gold is not None:
                    history.labels.add(gold)


COLUMNS_BY_ROLE = {name: "group_key" if name == "group" else name for name in (*FIELDS, "fields")}
FIELD_ROLE_PREFIX = "field "  # distinguishes a named field from the other roles in `ItemChange.conflicts`

_ITEMS = select(
    *items.c["id", "external_id", *COLUMNS_BY_ROLE.values()],
    type_coerce(items.c.metadata, Text).label("metadata"),  # parsed only if it differs
    *item_states.c["item_id", "category", "round", "extra_annotation_count", "state", "gold", "origin"],
    *item_states.c["hold_reason", "is_started", "batch_id", "silver_label"],
).join(item_states)


@dataclass(slots=True)
class ItemChange:
    """The changes that a row would make to an existing item.

    `conflicts` names the roles whose stored values it would replace.
    """

    item_index: int  # in the batch
    stored: AnyRow
    conflicts: list[str] = field(default_factory=list)
    skip_reasons: list[str] = field(default_factory=list)  # why parts of the row are not applied
    values: dict[str, Any] = field(default_factory=dict)
    should_reopen: bool = False
    category: Category | None = None
    tags: tuple[str, ...] = ()
    stored_tags: frozenset[str] = frozenset()
    field_values: tuple[tuple[str, bytes], ...] = ()  # the named fields that would change, with their values as JSON
    metadata_values: tuple[tuple[str, str], ...] = ()  # the (key, value) pairs that would be replaced
    gold: ParsedGoldLabel | None = None
    annotations: list[tuple[ParsedAnnotation, int]] = field(default_factory=list)  # (annotation, revision)
    repeated_labels: tuple[int, ...] = ()  # of the row's annotations that the project has already recorded
    silver: int | None = None
    has_ignored_stale_value: bool = False  # a replaced value that the import omits, while it applies the rest
    is_stale: bool = False  # the row would restore a replaced value, so none of it is applied

    def __bool__(self) -> bool:
        return bool(self.conflicts or self.values or self.gold or self.annotations or self.silver is not None)


def compare_items(
    connection: Connection,
    project: Project,
    batch: ImportBatch,
    stored_ids: Mapping[int, int],
    annotators: Sequence[AnnotatorMatch],
    *,
    update: bool,
) -> Iterator[ItemChange]:
    """Yield the change for each item in `stored_ids`. An empty cell changes nothing.

    `stored_ids` maps up to a few thousand of the batch's item indexes, in ascending order, to their database ids.
    """
    item_indexes, ids = np.array(list(stored_ids)), list(stored_ids.values())
    stored_rows = {row.id: row for row in connection.execute(_ITEMS.where(build_id_filter(items.c.id, ids))).all()}
    changes = [ItemChange(item_index, stored_rows[item_id]) for item_index, item_id in stored_ids.items()]
    if project.has_permission(Permission.DECIDE):
        _compare_all_values(connection, project, batch, item_indexes, changes, annotators, update=update)
    else:
        _compare_content(project, batch, item_indexes, changes)
    changed_items = [change.stored for change in changes if change or change.metadata_values]
    histories = load_item_histories(connection, project, changed_items)
    for change in changes:
        if change.stored.hold_reason == HoldReason.ERASED:
            yield ItemChange(
                change.item_index,
                change.stored,
                skip_reasons=["erased" if project.has_permission(Permission.DECIDE) else "known"],
            )
        elif _is_stale(change, histories.get(change.stored.id), update=update):
            yield ItemChange(change.item_index, change.stored, is_stale=True)
        else:
            yield change


def _compare_content(
    project: Project, batch: ImportBatch, item_indexes: NDArray[Any], changes: Sequence[ItemChange]
) -> None:
    """Compare only a model's inputs, so that the response to an engineer depends on no hidden value."""
    _compare_fields(project, batch, item_indexes, changes, get_task_type(project.kind).identity_columns)
    for change in changes:
        change.skip_reasons.append("known")


def _compare_all_values(
    connection: Connection,
    project: Project,
    batch: ImportBatch,
    item_indexes: NDArray[Any],
    changes: Sequence[ItemChange],
    annotators: Sequence[AnnotatorMatch],
    *,
    update: bool,
) -> None:
    ids = [change.stored.id for change in changes]
    _compare_fields(project, batch, item_indexes, changes, FIELDS)
    for change, category in zip(changes, batch.get_categories(item_indexes), strict=True):
        if category is not None and category != change.stored.category:
            change.category = category
            change.conflicts.append("category")
    _compare_metadata(project, batch, item_indexes, changes, update)
    if "tags" in batch.text_columns:
        _compare_tags(connection, batch, item_indexes, changes)
    clause_comparison = _ClauseComparison(connection, project, batch, ids)
    if parsed_annotations := batch.annotations.select_for_items(item_indexes):
        stored_annotations = _fetch_rows_by_item(
            connection, _STORED_ANNOTATIONS.where(build_id_filter(annotations.c.item_id, ids))
        )
        changes_by_index = {change.item_index: change for change in changes}
        for annotation in parsed_annotations:
            change = changes_by_index[annotation.item]
            annotator = annotators[annotation.annotator]
            merged, has_new_clauses = clause_comparison.merge_annotation(change, annotation, annotator)
            _compare_annotation(
                change, merged, annotator, stored_annotations[change.stored.id], has_new_clauses=has_new_clauses
            )
    if (batch.gold_codes[item_indexes] >= 0).any():
        for change, gold, origin in zip(
            changes, batch.get_gold_labels(item_indexes), batch.get_values("origin", item_indexes), strict=True
        ):
            if gold:
                merged_gold, has_new_clauses = clause_comparison.merge_gold(change, gold, exported_origin=origin)
                _compare_gold(change, merged_gold, exported_origin=origin, has_new_clauses=has_new_clauses)
    for change, label in zip(changes, batch.get_silver_labels(item_indexes), strict=True):
        if label is not None:
            _compare_silver(change, label)


def _is_stale(change: ItemChange, history: ItemHistory | None, *, update: bool) -> bool:
    """Return True if the row would restore a replaced value, or has such a value and changes nothing else."""
    if change.is_stale or (change.has_ignored_stale_value and not change):
        return True
    if history is None:
        return False
    # Without `update`, hidden metadata is never written, so it does not block the rest of the row.
    blocks_on_metadata = update or change.should_reopen or not change
    return (
        (change.gold is not None and change.gold.label != change.stored.gold and change.gold.label in history.labels)
        or (change.category is not None and change.category in history.categories)
        or any(pair in history.column_values for pair in change.values.items() if pair[0] not in ("metadata", "fields"))
        or not history.field_values.isdisjoint(change.field_values)
        or (blocks_on_metadata and not history.metadata_values.isdisjoint(change.metadata_values))
        or (bool(change.tags) and history.has_had_tags(set(change.tags), change.stored_tags))
    )


_STORED_ANNOTATIONS = select(
    *annotations.c["item_id", "member_id", "round", "revision", "current", "label", "assignment_id"]
).where(~annotations.c.is_control_item)


def _compare_fields(
    project: Project,
    batch: ImportBatch,
    item_indexes: NDArray[Any],
    changes: Sequence[ItemChange],
    roles: Sequence[str],
) -> None:
    if "fields" in batch.text_columns:
        _compare_named_fields(batch, item_indexes, changes)
        roles = [role for role in roles if role not in ("text", "image")]
    for role in (role for role in roles if role in batch.text_columns):
        column, is_content = COLUMNS_BY_ROLE[role], role in get_task_type(project.kind).identity_columns
        column_index = changes[0].stored._fields.index(column)
        for change, value in zip(changes, batch.get_values(role, item_indexes), strict=True):
            if value is not None and value != change.stored[column_index]:
                change.values[column] = value
                change.conflicts.append(role)
                change.should_reopen |= is_content


def _compare_named_fields(batch: ImportBatch, item_indexes: NDArray[Any], changes: Sequence[ItemChange]) -> None:
    """Merge each row's named fields into the stored ones, and derive the summary from the result."""
    for change, text in zip(changes, batch.get_values("fields", item_indexes), strict=True):
        old_values = change.stored.fields or {}
        new_values = {name: value for name, value in decode_json(text or "{}").items() if value != old_values.get(name)}
        if not new_values:
            continue
        merged_values = dict(sorted((old_values | new_values).items()))
        summary, image = summarize_fields(deserialize_field_values(batch.columns.named_fields or (), merged_values))
        change.values |= {"fields": merged_values, "text": summary, "image": image}
        change.field_values = tuple((name, encode_json(value)) for name, value in new_values.items())
        change.conflicts += [FIELD_ROLE_PREFIX + name for name in new_values]
        change.should_reopen = True


def _compare_metadata(
    project: Project, batch: ImportBatch, item_indexes: NDArray[Any], changes: Sequence[ItemChange], update: bool
) -> None:
    """Compare metadata. A column that annotators see counts as content; any other never causes a conflict."""
    for change, text in zip(changes, batch.get_metadata_json(item_indexes), strict=True):
        if text is None or text == change.stored.metadata:
            continue
        new_metadata, old_metadata = decode_json(text), decode_json(change.stored.metadata or "{}")
        if new_metadata.items() <= old_metadata.items():
            continue
        changed_shown_columns = [
            name
            for name in project.settings.shown_columns
            if name in new_metadata and new_metadata[name] != old_metadata.get(name)
        ]
        change.conflicts += changed_shown_columns
        change.should_reopen |= bool(changed_shown_columns)
        change.metadata_values = tuple(
            (name, value) for name, value in new_metadata.items() if value != old_metadata.get(name)
        )
        if update:
            change.values["metadata"] = old_metadata | new_metadata
        else:
            change.skip_reasons.append("metadata")


def _compare_tags(
    connection: Connection, batch: ImportBatch, item_indexes: NDArray[Any], changes: Sequence[ItemChange]
) -> None:
    item_ids = [change.stored.id for change in changes]
    tag_rows = _fetch_rows_by_item(
        connection, select(*item_tags.c["item_id", "tag"]).where(build_id_filter(item_tags.c.item_id, item_ids))
    )
    for change, tags in zip(changes, batch.get_tags(item_indexes), strict=True):
        stored_tags = frozenset(row.tag for row in tag_rows[change.stored.id])
        if tags and set(tags) != stored_tags:
            change.tags, change.stored_tags = tags, stored_tags
            change.conflicts.append("tags")


class _ClauseComparison:
    """The comparison of some rows' clauses and spans with the stored ones, which are read only if a row has any."""

    def __init__(self, connection: Connection, project: Project, batch: ImportBatch, item_ids: Sequence[int]) -> None:
        self.connection, self.columns, self.item_ids = connection, batch.columns, item_ids
        self.merger = ClauseMerger.from_columns(project, batch.columns.clause_columns)

    @cached_property
    def histories(self) -> Mapping[int, ClauseHistory]:
        return load_clause_histories(self.connection, self.item_ids)

    def merge_annotation(
        self, change: ItemChange, annotation: ParsedAnnotation, annotator: AnnotatorMatch
    ) -> tuple[ParsedAnnotation, bool]:
        """Return `annotation` merged with the stored one, and whether only its clauses or spans differ."""
        merger = self.merger if self.columns.annotator else replace(self.merger, column_keys=frozenset())
        if change.should_reopen or not (annotation.clauses or annotation.unknown_clauses or merger.column_keys):
            return annotation, False
        revisions = [
            revision
            for revision in self.histories[change.stored.id].annotations
            if revision.member_id in (annotator.imported_member_id, annotator.member_id)
            and revision.round == change.stored.round
        ]
        current = next((revision for revision in revisions if revision.is_current), None)
        if current is None or current.label is None:
            return annotation, False
        given, label = _to_assessment(annotation), annotation.label
        if merger.column_keys and not self.columns.label:
            given, label = merger.rebase(current.assessment, current.label, given, label)
        is_changed = label == current.label and not merger.matches(current.assessment, given, label)
        if is_changed and any(old.label == label and merger.matches(old.assessment, given, label) for old in revisions):
            change.is_stale |= not current.is_submitted
        merged = merger.merge(current.assessment, given, label) if label == current.label else given
        return _with_assessment(annotation, label, merged), is_changed

    def merge_gold(
        self, change: ItemChange, gold: ParsedGoldLabel, *, exported_origin: str | None
    ) -> tuple[ParsedGoldLabel, bool]:
        """Return `gold` merged with the stored gold, and whether only its clauses or spans differ."""
        merger = replace(self.merger, column_keys=frozenset()) if self.columns.annotator else self.merger
        item = change.stored
        if (
            change.should_reopen
            or item.state != State.GOLD
            or not (gold.clauses or gold.unknown_clauses or merger.column_keys)
        ):
            return gold, False
        current, *earlier = self.histories[item.id].list_gold_assessments(
            item.gold, item.round, is_positive=item.gold in merger.positive_codes
        )
        given, label = _to_assessment(gold), gold.label
        if merger.column_keys and not self.columns.gold:
            given, label = merger.rebase(current, item.gold, given, label)
        if label != item.gold:
            return _with_assessment(gold, label, given), False
        is_changed = not merger.matches(current, given, label)
        if is_changed and exported_origin == GoldSource.UNANIMOUS and change.repeated_labels and not change.annotations:
            # The export's clauses were derived from these same annotations, so only a later decision differs.
            change.is_stale |= item.origin != GoldSource.UNANIMOUS
            return _with_assessment(gold, label, current), False
        change.is_stale |= is_changed and any(merger.matches(old, given, label) for old in earlier)
        return _with_assessment(gold, label, merger.merge(current, given, label)), is_changed


def _to_assessment(verdict: ParsedAnnotation | ParsedGoldLabel) -> ClauseAssessment:
    return ClauseAssessment(verdict.clauses, verdict.unknown_clauses, verdict.evidence)


def _with_assessment[T: (ParsedAnnotation, ParsedGoldLabel)](verdict: T, label: int, assessment: ClauseAssessment) -> T:
    return verdict._replace(
        label=label,
        clauses=assessment.clauses,
        unknown_clauses=assessment.unknown_clauses,
        evidence=assessment.evidence,
    )


def _compare_gold(
    change: ItemChange, gold: ParsedGoldLabel, *, exported_origin: str | None, has_new_clauses: bool
) -> None:
    state = State.OPEN if change.should_reopen else change.stored.state
    if has_new_clauses:
        change.conflicts.append("clauses")
        change.gold = gold
        return
    if state == State.GOLD and change.stored.gold == gold.label:
        # New annotations or a new category could dispute a gold label that is only unanimous.
        change.gold = (
            gold if change.stored.origin == GoldSource.UNANIMOUS and (change.annotations or change.category) else None
        )
        return
    if state in (State.GOLD, State.EXCLUDED):
        change.conflicts.append("gold")
    # The project once derived this exported label from the same annotations, so whatever unsettled it is newer.
    is_own_export = exported_origin == GoldSource.UNANIMOUS and set(change.repeated_labels) == {gold.label}
    change.is_stale |= is_own_export and not change.annotations and change.stored.gold != gold.label
    change.gold = gold


def _compare_annotation(
    change: ItemChange,
    annotation: ParsedAnnotation,
    annotator: AnnotatorMatch,
    stored_annotations: Sequence[AnyRow],
    *,
    has_new_clauses: bool,
) -> None:
    """Compare one annotation with the stored ones.

    One from an earlier round is skipped, so that a repeated import never undoes a reopening.
    """
    annotator_rows = [
        row for row in stored_annotations if row.member_id in (annotator.imported_member_id, annotator.member_id)
    ]
    current_round_rows = (
        [] if change.should_reopen else [row for row in annotator_rows if row.round == change.stored.round]
    )
    is_recorded = any(row.label == annotation.label for row in annotator_rows)
    if is_recorded:
        change.repeated_labels += (annotation.label,)
    if not current_round_rows:
        if is_recorded:
            change.skip_reasons.append("reopened")
            change.has_ignored_stale_value = True
        else:
            change.annotations.append((annotation, 1))
    elif has_new_clauses or not any(row.current and row.label == annotation.label for row in current_round_rows):
        if any(row.assignment_id is not None for row in current_round_rows):
            change.skip_reasons.append("submitted")
            change.has_ignored_stale_value |= is_recorded and not has_new_clauses
        elif is_recorded and not has_new_clauses:
            change.is_stale = True
        else:
            change.conflicts.append(f"annotation #{annotation.annotator}")
            change.annotations.append((annotation, max(row.revision for row in current_round_rows) + 1))


def _compare_silver(change: ItemChange, label: int) -> None:
    """Set the silver label of an unstarted item. An existing batch never changes, because its audit depends on it."""
    item = change.stored
    if item.batch_id is None and item.hold_reason is None and item.state == State.OPEN and not item.is_started:
        change.silver = label
    elif item.batch_id is None or item.silver_label != label:
        change.skip_reasons.append("silver")


def _fetch_rows_by_item(connection: Connection, query: Any) -> dict[int, list[AnyRow]]:
    rows_by_item = defaultdict(list)
    for row in connection.execute(query).all():
        rows_by_item[row[0]].append(row)
    return rows_by_item
