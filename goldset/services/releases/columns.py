"""Reads query results as Arrow columns, one id range at a time, and reads pseudonymized annotations for export."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Column, Connection, func, select

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.json_columns import build_fields_type, parse_json_cells
from goldset.db.bulk import read_rows
from goldset.db.connection import AnySelect
from goldset.db.tables.items import annotations, citations, item_states, items
from goldset.db.tables.projects import members
from goldset.domain.fields import FieldSpec
from goldset.domain.reporting import Progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.services.access import Project
from goldset.services.status import can_view_annotations
from goldset.tabular.arrays import make_list_array, to_arrow, to_string_array
from goldset.tabular.blocks import (
    SPAN_LIST_TYPE,
    STRING_LIST_TYPE,
    VOTE_TYPE,
    mask_values,
    replace_empty_with_null,
    to_nullable_string_array,
)

type IdRange = tuple[int, int]  # the first and last stored item id

_MAX_RANGE_ITEMS = 8_192
_MAX_RANGE_CHARACTERS = 6_000_000


def iter_id_ranges(connection: Connection, project: Project) -> Iterator[IdRange]:
    """Yield id ranges that cover the project, each limited in item count and text length so that it fits in memory."""
    last_id = project.to_item_id(project.item_count)
    for first_id in range(project.to_item_id(1), last_id + 1, _MAX_RANGE_ITEMS):
        id_range = first_id, min(first_id + _MAX_RANGE_ITEMS - 1, last_id)
        item_length = func.length(items.c.search_text) + func.coalesce(func.length(items.c.metadata), 0)
        in_range = items.c.id.between(*id_range)
        if (connection.scalar(select(func.sum(item_length)).where(in_range)) or 0) <= _MAX_RANGE_CHARACTERS:
            yield id_range
            continue
        start_id, total_length = first_id, 0
        for item_id, length in connection.execute(
            select(items.c.id, item_length).where(in_range).order_by(items.c.id)
        ).all():
            if (total_length := total_length + length) > _MAX_RANGE_CHARACTERS or item_id == id_range[1]:
                yield start_id, item_id
                start_id, total_length = item_id + 1, 0


def read_columns(connection: Connection, query: AnySelect) -> dict[str, Sequence[Any]]:
    rows = read_rows(connection, query)
    return {name: list(map(itemgetter(index), rows)) for index, name in enumerate(query.selected_columns.keys())}


def to_int64_array(values: Sequence[int]) -> NDArray[np.int64]:
    return np.fromiter(values, np.int64, len(values))


def to_nullable_numbers(values: Sequence[float | None], data_type: pa.DataType) -> pa.Array:
    if values.count(None) == len(values):
        return pa.nulls(len(values), data_type)
    numbers = np.array(values, dtype=float)
    return mask_values(to_arrow(numbers), to_arrow(np.isnan(numbers))).cast(data_type)


def to_label_names(project: Project, codes: Sequence[int | None]) -> pa.Array:
    return replace_empty_with_null(to_string_array(project.labels.names)).take(to_nullable_numbers(codes, pa.int64()))


def to_string_lists(values_by_id: Mapping[int, Sequence[str]], ids: Sequence[int]) -> pa.Array:
    if not values_by_id:
        return pa.nulls(len(ids), STRING_LIST_TYPE)
    values = [values_by_id.get(row_id, ()) for row_id in ids]
    return make_list_array(
        to_string_array([text for strings in values for text in strings]), to_int64_array(list(map(len, values)))
    )


def parse_json_texts(json_texts: Sequence[str | None], data_type: pa.DataType) -> pa.Array:
    return parse_json_cells(to_nullable_string_array(json_texts), data_type)


def load_cited_codes(connection: Connection, source: Column[int], id_range: IdRange) -> dict[int, list[str]]:
    """Return the cited clause codes by `source`, which is the citations' annotation id or decision id column."""
    codes_by_id = defaultdict(list)
    query = select(source, citations.c.code).where(citations.c.item_id.between(*id_range))
    for source_id, code in connection.execute(query.order_by(citations.c.item_id, citations.c.id)):
        if source_id is not None:
            codes_by_id[source_id].append(code)
    return dict(codes_by_id)


class PseudonymLookup:
    """Maps member ids to pseudonyms. An imported annotator who is matched to a member has that member's pseudonym."""

    def __init__(self, connection: Connection, project: Project) -> None:
        query = select(*members.c["id", "matched_to", "pseudonym"]).where(members.c.project_id == project.id)
        rows = connection.execute(query.order_by(members.c.id)).all()
        pseudonyms_by_id = {row.id: row.pseudonym for row in rows}
        self._ids = to_int64_array(list(pseudonyms_by_id))
        self._names = to_string_array([pseudonyms_by_id[row.matched_to or row.id] for row in rows])

    def get_pseudonyms(self, member_ids: Sequence[int]) -> pa.Array:
        return self._names.take(to_arrow(np.searchsorted(self._ids, to_int64_array(member_ids))))


ColumnBatch = dict[str, pa.Array]

_ANNOTATIONS_QUERY = (
    select(annotations, items.c.external_id, items.c.text, items.c.fields)
    .select_from(annotations.join(items).join(item_states, item_states.c.item_id == annotations.c.item_id))
    .order_by(annotations.c.item_id, annotations.c.id)
)


def _build_fields_column(named_fields: Sequence[FieldSpec], json_texts: pa.Array) -> ColumnBatch:
    """Return the `fields` column of an annotation export, which a preset does not have."""
    return {"fields": parse_json_cells(json_texts, build_fields_type(named_fields))} if named_fields else {}


def iter_release_annotations(gold: GoldSet, *, history: bool, progress: Progress) -> Iterator[ColumnBatch]:
    """Yield the annotations that the items of `gold` had when they were released."""
    if history:
        raise InvalidInputError(
            msg("A release keeps no history. Export the project's annotations instead."), field="content"
        )
    done_count = 0
    for batch in gold.iter_batches("id", "text", "fields", "votes"):
        progress(msg("Writing the annotations"), done_count, len(gold))
        done_count += len(batch)
        released_annotations, item_indexes = pc.list_flatten(batch["votes"]), pc.list_parent_indices(batch["votes"])
        if len(released_annotations):
            item_columns = {name: batch[name].take(item_indexes) for name in ("id", "text")}
            item_columns |= _build_fields_column(gold.named_fields, batch["fields"].take(item_indexes))
            yield item_columns | dict(zip(VOTE_TYPE.names, released_annotations.flatten(), strict=True))


def iter_current_annotations(
    connection: Connection, project: Project, *, history: bool, with_holdout: bool, progress: Progress
) -> Iterator[ColumnBatch]:
    """Yield the current annotations or, with `history`, every revision, round, control item and owner request."""
    pseudonyms = PseudonymLookup(connection, project)
    is_counted = annotations.c.current & ~annotations.c.is_control_item & annotations.c.label.is_not(None)
    is_counted &= annotations.c.round == item_states.c.round
    query = _ANNOTATIONS_QUERY.where(can_view_annotations(project)).add_columns(is_counted.label("counts"))
    query = query if history else query.where(is_counted)
    query = query if with_holdout else query.where(item_states.c.holdout.is_not(True))
    for id_range in iter_id_ranges(connection, project):
        progress(msg("Writing the annotations"), id_range[0] - project.to_item_id(1), project.item_count)
        in_range = (column.between(*id_range) for column in (annotations.c.item_id, items.c.id, item_states.c.item_id))
        columns = read_columns(connection, query.where(*in_range))
        if not columns["id"]:
            continue
        cited_codes = load_cited_codes(connection, citations.c.annotation_id, id_range)
        timestamps = np.datetime_as_string(
            to_int64_array(columns["created_at"]).astype("datetime64[ms]"), timezone="UTC"
        )
        batch = {
            "id": to_nullable_string_array(columns["external_id"]),
            "text": to_nullable_string_array(columns["text"]),
            **_build_fields_column(project.named_fields, to_nullable_string_array(columns["fields"])),
            "annotator": pseudonyms.get_pseudonyms(columns["member_id"]),
            "label": to_label_names(project, columns["label"]),
            "confidence": to_nullable_numbers(columns["confidence"], pa.int8()),
            "rationale": to_nullable_string_array(columns["rationale"]),
            "clauses": to_string_lists(cited_codes, columns["id"]),
            "unknown_clauses": parse_json_texts(columns["unknown_clauses"], STRING_LIST_TYPE),
            "evidence": parse_json_texts(columns["evidence"], SPAN_LIST_TYPE),
            "seconds": to_nullable_numbers(columns["seconds"], pa.float64()),
            "suggested_category": to_nullable_string_array(columns["suggested_category"]),
            "policy_version": to_nullable_numbers(columns["policy_version"], pa.int64()),
            "at": to_nullable_string_array(timestamps.tolist()),
        }
        if history:
            batch |= {name: to_arrow(to_int64_array(columns[name])) for name in ("round", "revision")}
            batch |= {
                key: to_arrow(np.array(columns[name], dtype=bool))
                for key, name in (("is_check", "is_control_item"), ("counts", "counts"))
            }
        yield batch
