"""Creates a release: prepared from one read snapshot, which blocks no writer, then stored in one short write."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection, func, insert, select

from goldset.datasets.gold_set import FORMAT_VERSION, ContentHasher, GoldSet, compute_content_hash
from goldset.datasets.json_columns import canonicalize_fields
from goldset.datasets.manifest import FORMAT, serialize_policy
from goldset.db.columns import get_current_time
from goldset.db.tables.items import annotations, citations, decisions, item_states, item_tags, items
from goldset.db.tables.projects import events
from goldset.db.tables.releases import release_blocks, releases
from goldset.domain.enums import Category, GoldSource, HoldReason, State
from goldset.domain.fields import CONTENT_COLUMN_NAMES, serialize_field_specs
from goldset.domain.permissions import Permission
from goldset.domain.releases import ReleaseRequest
from goldset.domain.reporting import Progress
from goldset.domain.text import normalize_text
from goldset.errors import ConflictError
from goldset.i18n import msg
from goldset.interrater.measures import build_manifest_agreement
from goldset.serialization import decode_json
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.item_state import IS_COUNTED_ANNOTATION, IS_CURRENT_DECISION, update_item_states
from goldset.services.policy.clauses import read_policy as policy_in_effect
from goldset.services.releases import columns
from goldset.services.releases.columns import IdRange, PseudonymLookup, read_columns, to_int64_array
from goldset.services.releases.gold_clauses import AssessedRows, build_gold_clause_columns
from goldset.services.releases.repository import Release, load_release, require_releasable, require_unused_version
from goldset.services.releases.selection import ReleaseSelection, select_release_items
from goldset.tabular.arrays import (
    combine_chunks,
    dictionary_encode,
    make_list_array,
    make_map_array,
    to_arrow,
    to_numpy,
    to_string_array,
)
from goldset.tabular.blocks import (
    INPUT_COLUMNS,
    SCHEMA,
    SPAN_LIST_TYPE,
    STRING_LIST_TYPE,
    STRING_MAP_TYPE,
    VOTE_TYPE,
    CompressedBlockStore,
    mask_values,
    sort_by_id,
    to_nullable_string_array,
)


def compute_manifest_statistics(gold: GoldSet) -> dict[str, Any]:
    """Return the manifest entries that depend only on the items of `gold`."""
    origin_counts = _count_values(gold.read_column("origin"), GoldSource)
    return {
        "counts": {
            "labels": _count_values(gold.read_column("gold"), gold.labels.names),
            "categories": _count_values(gold.read_column("category"), Category),
            "origins": origin_counts,
        },
        "sampled_share": origin_counts[GoldSource.SAMPLED] / max(1, sum(origin_counts.values())),
        "agreement": _compute_agreement(gold),
        "metadata_columns": list_map_keys(gold, "metadata"),
    }


def list_map_keys(gold: GoldSet, column: str) -> list[str]:
    """Return the sorted keys that occur in the map column `column`."""
    blocks = (batch[column] for batch in gold.iter_batches(column)) if gold.has_column(column) else ()
    return sorted({name for block in blocks for name in block.keys.unique().to_pylist()})


def _compute_agreement(gold: GoldSet) -> dict[str, Any]:
    """Return the agreement among the annotations of `gold`, as they were before the owner resolved any dispute."""
    item_indexes, annotator_names, label_codes, offset = (
        [np.zeros(0, np.int64)],
        [to_string_array([])],
        [np.zeros(0, np.int32)],
        0,
    )
    for batch in gold.iter_batches("votes") if gold.has_column("votes") else ():
        batch_annotations = pc.list_flatten(batch["votes"])
        item_indexes.append(to_numpy(pc.list_parent_indices(batch["votes"])) + offset)
        annotator_names.append(batch_annotations.field("annotator"))
        label_codes.append(
            to_numpy(pc.index_in(batch_annotations.field("label"), value_set=to_string_array(gold.labels.names)))
        )
        offset += len(batch)
    annotator_codes = dictionary_encode(pa.chunked_array(annotator_names).combine_chunks())[1]
    return build_manifest_agreement(
        np.concatenate(item_indexes), annotator_codes, np.concatenate(label_codes), gold.labels, gold.kind
    )


def _count_values(column: pa.ChunkedArray, names: Iterable[str]) -> dict[str, int]:
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(column).to_pylist()}
    return {str(name): counts.get(name, 0) for name in names}


_COPIED_COLUMNS = (*CONTENT_COLUMN_NAMES, "language", "translation_key", "model_a", "model_b")

# With `|| ''` the query planner scans the id range instead of using the index on `state`.
_IS_GOLD = item_states.c.state.concat("") == State.GOLD.value
_ITEMS_QUERY = (
    select(
        items.c.external_id.label("id"),
        items.c.group_key.label("group"),
        *items.c[(*_COPIED_COLUMNS, "fields", "metadata")],
        *item_states.c["item_id", "category", "gold", "origin"],
    )
    .select_from(item_states.join(items))
    .where(_IS_GOLD)
    .order_by(item_states.c.item_id)
)
_ANNOTATIONS_QUERY = (
    select(
        *annotations.c["id", "item_id", "member_id", "label", "confidence", "rationale", "unknown_clauses", "evidence"]
    )
    .select_from(annotations.join(item_states, IS_COUNTED_ANNOTATION))
    .where(_IS_GOLD)
    .order_by(annotations.c.item_id, annotations.c.member_id)
)
_DECISIONS_QUERY = select(*decisions.c["item_id", "id", "rationale", "unknown_clauses", "evidence"]).select_from(
    decisions.join(item_states, IS_CURRENT_DECISION)
)


def read_gold_items(
    connection: Connection, project: Project, selection: ReleaseSelection, progress: Progress
) -> Iterator[pa.Table]:
    """Yield the gold items that `selection` includes, in import order."""
    pseudonyms = PseudonymLookup(connection, project)
    for id_range in columns.iter_id_ranges(connection, project):
        progress(msg("Reading the gold"), id_range[0] - project.to_item_id(1), project.item_count)
        item_columns = read_columns(
            connection, _ITEMS_QUERY.where(item_states.c.item_id.between(*id_range), items.c.id.between(*id_range))
        )
        if not item_columns["id"]:
            continue
        rows = to_int64_array(item_columns["item_id"]) - project.to_item_id(1)
        holdout = selection.is_holdout[rows]
        block = {
            name: to_nullable_string_array(item_columns[name])
            for name in ("id", "group", "category", "origin", *_COPIED_COLUMNS)
        }
        block |= _split_metadata(item_columns["metadata"], project.settings.shown_columns)
        block |= _read_annotation_columns(connection, project, id_range, item_columns, pseudonyms)
        block |= {
            "fields": canonicalize_fields(item_columns["fields"]),
            "gold": columns.to_label_names(project, item_columns["gold"]),
            "holdout": mask_values(to_arrow(holdout), to_arrow(~holdout)),
            "tags": _read_tags(connection, id_range, item_columns["item_id"]),
        }
        yield pa.table({name: block[name] for name in SCHEMA.names}).filter(to_arrow(selection.is_selected[rows]))


def _split_metadata(json_texts: Sequence[str | None], shown_names: Sequence[str]) -> dict[str, pa.Array]:
    """Return the `shown` and `metadata` map columns for the JSON objects in `json_texts`."""
    if not any(json_texts):
        return dict.fromkeys(("shown", "metadata"), pa.nulls(len(json_texts), STRING_MAP_TYPE))
    rows = decode_json(f"[{','.join([text or '{}' for text in json_texts])}]")
    row_indexes = np.repeat(np.arange(len(rows)), to_int64_array(list(map(len, rows))))
    names = to_string_array([name for row in rows for name in row])
    values = to_string_array([value for row in rows for value in row.values()])
    order = pc.sort_indices(
        pa.table({"owner": to_arrow(row_indexes), "name": names}), [("owner", "ascending"), ("name", "ascending")]
    )
    names, values = names.take(order), values.take(order)
    is_non_empty, is_shown = (
        to_numpy(pc.binary_length(values)) > 0,
        to_numpy(pc.is_in(names, value_set=to_string_array(shown_names))),
    )

    def build_map_column(mask: NDArray[np.bool_]) -> pa.Array:
        arrow_mask = to_arrow(mask)
        return make_map_array(
            names.filter(arrow_mask), values.filter(arrow_mask), np.bincount(row_indexes[mask], minlength=len(rows))
        )

    return {"shown": build_map_column(is_non_empty & is_shown), "metadata": build_map_column(is_non_empty & ~is_shown)}


def _read_annotation_columns(
    connection: Connection,
    project: Project,
    id_range: IdRange,
    item_columns: Mapping[str, Sequence[Any]],
    pseudonyms: PseudonymLookup,
) -> dict[str, pa.Array]:
    """Return the `rationale`, `clauses`, `unknown_clauses`, `evidence` and `votes` columns.

    An item's rationale comes from its decision or, where that has none, from its agreeing annotations.
    """
    in_range = item_states.c.item_id.between(*id_range)
    annotation_columns = read_columns(
        connection, _ANNOTATIONS_QUERY.where(in_range, annotations.c.item_id.between(*id_range))
    )
    decision_columns = read_columns(
        connection, _DECISIONS_QUERY.where(in_range, decisions.c.item_id.between(*id_range))
    )
    codes_by_annotation, codes_by_decision = (
        columns.load_cited_codes(connection, citations.c[name], id_range) for name in ("annotation_id", "decision_id")
    )
    rationales = _find_agreeing_rationales(item_columns, annotation_columns)
    rationales |= {
        item_id: text
        for item_id, text in zip(decision_columns["item_id"], decision_columns["rationale"], strict=True)
        if text
    }
    clause_columns = build_gold_clause_columns(
        project.labels,
        item_columns,
        AssessedRows(decision_columns, codes_by_decision),
        AssessedRows(annotation_columns, codes_by_annotation),
    )
    fields = [
        pseudonyms.get_pseudonyms(annotation_columns["member_id"]),
        columns.to_label_names(project, annotation_columns["label"]),
        columns.to_nullable_numbers(annotation_columns["confidence"], pa.int8()),
        to_nullable_string_array(annotation_columns["rationale"]),
        columns.to_string_lists(codes_by_annotation, annotation_columns["id"]),
        columns.parse_json_texts(annotation_columns["unknown_clauses"], STRING_LIST_TYPE),
        columns.parse_json_texts(annotation_columns["evidence"], SPAN_LIST_TYPE),
    ]
    item_indexes = np.searchsorted(
        to_int64_array(item_columns["item_id"]), to_int64_array(annotation_columns["item_id"])
    )
    counts = np.bincount(item_indexes, minlength=len(item_columns["item_id"]))
    return {
        "rationale": to_nullable_string_array(list(map(rationales.get, item_columns["item_id"]))),
        **clause_columns,
        "votes": make_list_array(pa.StructArray.from_arrays(fields, fields=list(VOTE_TYPE)), counts),
    }


def _find_agreeing_rationales(
    item_columns: Mapping[str, Sequence[Any]], annotation_columns: Mapping[str, Sequence[Any]]
) -> dict[int, str]:
    """Return, by item id, the first rationale of the annotations that have the gold label."""
    rationales: dict[int, str] = {}
    if any(annotation_columns["rationale"]):
        gold_labels = dict(zip(item_columns["item_id"], item_columns["gold"], strict=True))
        for item_id, label, text in zip(
            *(annotation_columns[name] for name in ("item_id", "label", "rationale")), strict=True
        ):
            if label == gold_labels[item_id] and text:
                rationales.setdefault(item_id, text)
    return rationales


def _read_tags(connection: Connection, id_range: IdRange, item_ids: Sequence[int]) -> pa.Array:
    tag_columns = read_columns(
        connection, select(*item_tags.c["item_id", "tag"]).where(item_tags.c.item_id.between(*id_range))
    )
    tags = pa.table(
        {"item": to_arrow(to_int64_array(tag_columns["item_id"])), "tag": to_string_array(tag_columns["tag"])}
    )
    selected_ids = to_int64_array(item_ids)
    tags = tags.filter(pc.is_in(tags["item"], value_set=to_arrow(selected_ids)))
    tags = tags.take(pc.sort_indices(tags, [("item", "ascending"), ("tag", "ascending")]))
    counts = np.bincount(np.searchsorted(selected_ids, to_numpy(tags["item"])), minlength=len(selected_ids))
    return make_list_array(combine_chunks(tags["tag"]), counts)


@dataclass(frozen=True)
class PendingRelease:
    """A release that is prepared but not stored. `history` detects concurrent changes that invalidate it."""

    project: str
    version: str
    created_at: datetime
    packed: CompressedBlockStore
    row: dict[str, Any]
    new_holdout_ids: list[int]
    history: tuple[int, int]
    newly_public_ids: list[int]


def prepare_release(
    connection: Connection, actor: Actor, project: str, request: ReleaseRequest, progress: Progress
) -> PendingRelease:
    """Select, read and pack the items of a release, without writing to the database."""
    loaded_project = load_project(connection, actor, project, Permission.RELEASE)
    readiness = require_releasable(connection, loaded_project, request)
    selection = select_release_items(connection, loaded_project, request, progress)
    packed, gold = _pack_items(connection, loaded_project, selection, progress)
    progress(msg("Counting"), 0, None)
    created_at, reason_counts = get_current_time(), _count_selection_reasons(connection, loaded_project, selection)
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "project": loaded_project.name,
        "version": request.version,
        "created_at": created_at.isoformat(timespec="seconds"),
        "note": request.note,
        "kind": loaded_project.kind.value,
        "labels": loaded_project.labels.names,
        "positive": loaded_project.labels.positive,
        "fields": serialize_field_specs(loaded_project.named_fields),
        "quorum": loaded_project.quorum,
        "policy_version": loaded_project.policy_version,
        "items": len(gold),
        "hash": gold.hash,
        "canary": f"goldset canary {uuid.uuid4()}",
        "left_out": readiness.left_out | {"not_drawn": readiness.gold - len(gold)},
        "selection": selection.manifest_entry | {"chosen": dict(reason_counts[False] + reason_counts[True])},
        "holdout": None,
        "shown_columns": list_map_keys(gold, "shown"),
        **compute_manifest_statistics(gold),
    }
    layout = {"sizes": packed.sizes, "filled": sorted(gold.blocks.non_null_columns)}
    row = {"manifest": manifest, "public_manifest": None, "layout": layout, "policy": serialize_policy(gold)}
    if holdout_count := int(selection.is_holdout.sum()):
        manifest["holdout"] = {
            "items": holdout_count,
            "answers": "included",
            "with_public_kin": selection.exposed_count,
        }
        layout["public_filled"] = public_columns = _list_public_columns(gold)
        public = replace(gold, blocks=gold.blocks.redact_holdout_answers(public_columns))
        row["public_manifest"] = _build_public_manifest(manifest, public, reason_counts[False])
    new_holdout_ids = (np.flatnonzero(selection.is_new_holdout) + loaded_project.to_item_id(1)).tolist()
    return PendingRelease(
        loaded_project.name,
        request.version,
        created_at,
        packed,
        row,
        new_holdout_ids,
        _count_releases_and_erasures(connection, loaded_project),
        selection.newly_public_ids,
    )


def store_release(connection: Connection, actor: Actor, pending: PendingRelease) -> Release:
    """Store `pending`, or raise `ConflictError` if a concurrent change has invalidated it."""
    project = load_project(connection, actor, pending.project, Permission.RELEASE)
    require_unused_version(connection, project, pending.version)
    examples = select(item_states.c.item_id).where(
        item_states.c.project_id == project.id, item_states.c.hold_reason == HoldReason.EXAMPLE.value
    )
    # A newer policy may quote an item that this release would hold out.
    is_policy_stale = pending.new_holdout_ids and project.policy_version != pending.row["manifest"]["policy_version"]
    if (
        is_policy_stale
        or _count_releases_and_erasures(connection, project) != pending.history
        or not set(connection.scalars(examples)).isdisjoint(pending.new_holdout_ids)
    ):
        raise ConflictError(msg("The project changed in a way that affects this release while it was made. Try again."))
    row = {
        "project_id": project.id,
        "version": pending.version,
        "version_key": normalize_text(pending.version),
        **pending.row,
    }
    row |= {"user_id": actor.user_id, "created_at": pending.created_at}
    release_id = connection.execute(insert(releases).returning(releases.c.id), row).scalar_one()
    for name, block_index, data in pending.packed.iter_serialized_blocks():
        connection.execute(
            insert(release_blocks), {"release_id": release_id, "name": name, "number": block_index, "data": data}
        )
    update_item_states(connection, pending.new_holdout_ids, holdout=True)
    update_item_states(connection, pending.newly_public_ids, holdout=None)
    release = load_release(connection, project, pending.version)
    event = make_event(EventCode.RELEASE_CREATED, name=release.name, item_count=release.items)
    record_event(connection, actor, project, event)
    return release


def _count_releases_and_erasures(connection: Connection, project: Project) -> tuple[int, int]:
    """Count the events that invalidate a pending release: releases, which fix the splits of items, and erasures."""
    release_count = select(func.count()).where(releases.c.project_id == project.id)
    erasure_count = select(func.count()).where(
        events.c.project_id == project.id, events.c.code == EventCode.RELEASES_SCRUBBED
    )
    return connection.execute(release_count).scalar_one(), connection.execute(erasure_count).scalar_one()


def _pack_items(
    connection: Connection, project: Project, selection: ReleaseSelection, progress: Progress
) -> tuple[CompressedBlockStore, GoldSet]:
    packed, hasher = CompressedBlockStore(), ContentHasher(project.kind, project.labels, project.named_fields)
    for block in sort_by_id(read_gold_items(connection, project, selection, progress)):
        progress(msg("Storing the items"), sum(packed.sizes), None)
        packed.add_block(block)
        hasher.add_block(block)
    policy = policy_in_effect(connection, project)
    gold = GoldSet(project.name, project.kind, project.labels, packed.to_blocks(), str(hasher))
    instructions = project.settings.build_guidance(policy.instructions, project.labels.names)
    return packed, replace(gold, policy=policy.clauses, instructions=instructions, named_fields=project.named_fields)


def _count_selection_reasons(
    connection: Connection, project: Project, selection: ReleaseSelection
) -> dict[bool, Counter[str]]:
    """Count the released items by selection reason, for the holdout (key True) and the public split (key False)."""
    counts: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    query = select(*item_states.c["item_id", "selection_reason", "state"]).where(
        project.build_visible_items_filter(item_states.c.item_id)
    )
    for item_id, reason, state in connection.execute(query.where(item_states.c.selection_reason.is_not(None))):
        if state == State.GOLD and selection.is_selected[row := item_id - project.to_item_id(1)]:
            counts[bool(selection.is_holdout[row])][reason] += 1
    return counts


def _list_public_columns(gold: GoldSet) -> list[str]:
    """Return the non-empty columns of the public view. A column that only the holdout fills would leak its answers."""
    public = gold.filter_items(~gold.holdout)

    def has_public_value(name: str) -> bool:
        return any(batch[name].null_count < len(batch) for batch in public.iter_batches(name))

    return [name for name in sorted(gold.blocks.non_null_columns) if name in INPUT_COLUMNS or has_public_value(name)]


def _build_public_manifest(manifest: dict[str, Any], public: GoldSet, reason_counts: Counter[str]) -> dict[str, Any]:
    """Return the manifest that engineers see.

    The full hash would allow a brute-force search for a small holdout's labels, and the seed for its categories.
    """
    selection = {name: value for name, value in manifest["selection"].items() if name != "seed"}
    return manifest | {
        "hash": compute_content_hash(public),
        "selection": selection | {"chosen": dict(reason_counts)},
        "holdout": {"items": manifest["holdout"]["items"], "answers": "withheld"},
        **compute_manifest_statistics(public),
    }
