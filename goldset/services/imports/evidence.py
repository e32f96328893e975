"""Validate an import's evidence against the fields of its items, which may be in the file or already stored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from goldset.db.bulk import BATCH_SIZE
from goldset.db.tables.items import items
from goldset.domain.content import Content, FieldValues, deserialize_field_values
from goldset.domain.evidence import serialize_spans
from goldset.domain.task_types import get_task_type
from goldset.errors import InvalidInputError
from goldset.importers.batch import ImportBatch
from goldset.importers.evidence import read_evidence_cell
from goldset.importers.flattening import format_choices
from goldset.serialization import decode_json, encode_json
from goldset.services.access import Project
from goldset.services.items.lookup import CONTENT_COLUMNS, build_content, find_item_ids
from goldset.tabular import cells
from goldset.tabular.arrays import is_non_blank, to_string_array
from goldset.tabular.table import ErrorCollector


def resolve_evidence(
    connection: Connection, project: Project, batch: ImportBatch, errors: ErrorCollector
) -> ImportBatch:
    """Return `batch` with each evidence cell as valid spans. An invalid cell is reported to `errors`, and emptied."""
    if "evidence" in (columns := batch.text_columns):
        item_indexes = np.where(batch.gold_codes >= 0, np.arange(len(batch)), -1)
        clauses, evidence = _resolve_cells(
            connection,
            project,
            batch,
            columns.get("clauses"),
            columns["evidence"],
            item_indexes,
            batch.first_rows,
            errors,
        )
        resolved_columns = {"clauses": pa.chunked_array([clauses]), "evidence": pa.chunked_array([evidence])}
        batch = replace(batch, text_columns={**columns, **resolved_columns})
    if is_non_blank((annotations := batch.annotations).evidence).any():
        clauses, evidence = _resolve_cells(
            connection,
            project,
            batch,
            annotations.clauses,
            annotations.evidence,
            annotations.item,
            annotations.row,
            errors,
        )
        batch = replace(batch, annotations=replace(annotations, clauses=clauses, evidence=evidence))
    return batch


def load_field_values(connection: Connection, project: Project, external_ids: Sequence[str]) -> dict[str, FieldValues]:
    """Return the stored fields of those of `external_ids` that exist, which must be at most a few thousand."""
    item_ids = find_item_ids(connection, project, external_ids)
    query = select(items.c.id.label("stored_id"), *CONTENT_COLUMNS).where(items.c.id.in_(list(item_ids.values())))
    values_by_id = {row.stored_id: build_content(project, row).fields for row in connection.execute(query)}
    return {external_id: values_by_id[item_id] for external_id, item_id in item_ids.items()}


def _resolve_cells(
    connection: Connection,
    project: Project,
    batch: ImportBatch,
    clause_column: pa.Array | pa.ChunkedArray | None,
    evidence_column: pa.Array | pa.ChunkedArray,
    item_indexes: NDArray[Any],
    rows: NDArray[Any],
    errors: ErrorCollector,
) -> tuple[pa.Array, pa.Array]:
    """Return the clause and evidence cells. `item_indexes` is negative for a cell that is not imported."""
    clause_cells = [""] * len(rows) if clause_column is None else clause_column.to_pylist()
    evidence_cells, messages = [""] * len(rows), {}
    field_names = {column: role for role, column in batch.columns.get_columns_by_role().items()}
    field_names |= {column: name for name, column in (batch.columns.field_columns or {}).items()}
    cell_indexes: dict[int, list[int]] = defaultdict(list)
    for index in np.flatnonzero(is_non_blank(evidence_column) & (item_indexes >= 0)).tolist():
        cell_indexes[int(item_indexes[index])].append(index)
    for item_index, values in _iter_field_values(connection, project, batch, sorted(cell_indexes)):
        for index in cell_indexes[item_index]:
            try:
                codes, spans = read_evidence_cell(
                    evidence_column[index].as_py(),
                    values,
                    cells.parse_list(clause_cells[index]),
                    field_names=field_names,
                    adds_citations=batch.tool is not None,
                )
            except InvalidInputError as error:
                messages[int(rows[index])] = error.message
            else:
                clause_cells[index] = format_choices(codes)
                evidence_cells[index] = encode_json(serialize_spans(spans)).decode() if spans else ""
    errors.add_row_errors(batch.table, sorted(messages), batch.columns.evidence or None, messages.__getitem__)
    return to_string_array(clause_cells), to_string_array(evidence_cells)


def _iter_field_values(
    connection: Connection, project: Project, batch: ImportBatch, item_indexes: Sequence[int]
) -> Iterator[tuple[int, FieldValues]]:
    """Yield each item's fields as they are after the import. An item that has none is reported elsewhere."""
    has_query = get_task_type(project.kind).has_query
    for start in range(0, len(item_indexes), BATCH_SIZE):
        indexes = np.array(item_indexes[start : start + BATCH_SIZE])
        ids = batch.get_ids(indexes)
        stored_values = load_field_values(connection, project, ids)
        columns = (batch.get_values(role, indexes) for role in ("text", "group", "answer_a", "answer_b", "fields"))
        for index, id, text, group, answer_a, answer_b, data in zip(indexes.tolist(), ids, *columns, strict=True):
            named_values = deserialize_field_values(batch.columns.named_fields or (), data and decode_json(data))
            content = Content(text or "", None, group if has_query else None, answer_a, answer_b, fields=named_values)
            if values := _merge_values(stored_values.get(id, {}), content.fields):
                yield index, values


def _merge_values(stored_values: FieldValues, new_values: FieldValues) -> Mapping[str, Any]:
    return {name: new_values.get(name) or stored_values.get(name) for name in {**stored_values, **new_values}}
