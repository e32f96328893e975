"""Convert a goldset export to an `ImportBatch`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.sheets import to_text_cells
from goldset.domain.enums import TaskKind
from goldset.domain.labels import LabelSet
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.importers.annotations import extract_annotations, read_annotation_details
from goldset.importers.batch import FIELDS, AnnotationBatch, ImportBatch
from goldset.importers.field_columns import ProjectFields
from goldset.importers.flattening import SourceTable
from goldset.importers.images import Image, check_image
from goldset.importers.item_table import read_items
from goldset.importers.roles import CLAUSE_ROLES, ItemColumnMapping
from goldset.tabular.arrays import combine_chunks, fill_null, to_numpy
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import (
    RowGrouping,
    check_storable,
)

GOLDSET_TOOL = "goldset"

_EXPORT_ROLES = (*FIELDS, "tags", "category", "gold", "rationale", *CLAUSE_ROLES)
_ANNOTATION_ROLES = ("annotator", "label", "confidence", "rationale", *CLAUSE_ROLES)


def to_source_table(release: GoldSet) -> SourceTable:
    """Return the items of a goldset export as a table with a fixed column mapping."""
    roles = ["id", *(role for role in _EXPORT_ROLES if release.has_column(role) or role == "text")]
    field_object = "fields" if release.named_fields else None
    if field_object:  # the summary is derived from the fields again
        roles = [role for role in roles if role not in ("text", "image")]
    names = filter(None, (*roles, field_object, "origin"))
    columns = {name: _format_column(release.read_column(name)) for name in names}
    columns |= {
        f"metadata.{name}": _format_column(release.read_metadata_column(name)) for name in release.metadata_names
    }
    table = Table(release.name, columns, lambda: np.arange(1, len(release) + 1))
    mapping = replace(_map_roles(roles), named_fields=release.named_fields, field_object=field_object)
    return SourceTable(table, GOLDSET_TOOL, mapping, ignored_columns=frozenset({"origin"}))


def select_export_columns(rows: SourceTable, project: ProjectFields) -> ItemColumnMapping:
    """Return the export's column mapping. A project that has gained fields since the export keeps them."""
    fields = rows.columns.named_fields
    if fields and project.has_items and project.named_fields[: len(fields)] == fields:
        return replace(rows.columns, named_fields=project.named_fields)
    return rows.columns


def _map_roles(roles: Sequence[str]) -> ItemColumnMapping:
    """Return the mapping in which each of `roles` has the column of its own name."""
    columns: dict[str, Any] = {role: role for role in roles}
    return ItemColumnMapping(**columns)


def read_export(
    release: GoldSet,
    rows: SourceTable,
    columns: ItemColumnMapping,
    kind: TaskKind,
    labels: LabelSet,
    errors: ErrorCollector,
) -> ImportBatch:
    """Parse a goldset export into a batch, including its annotations, images and gold origins."""
    if release.kind is not kind:
        message = msg(
            "{name} is of the kind {kind}, but this project is of the kind {project_kind}.",
            name=release.name,
            kind=release.kind.caption,
            project_kind=kind.caption,
        )
        raise InvalidInputError(message, field="file")
    batch = read_items(rows, columns, kind, labels, errors)
    notes = (
        []
        if labels == release.labels
        else [
            msg(
                "This project's labels are not those of {name}, so a release of it will have another hash.",
                name=release.name,
            )
        ]
    )
    return replace(
        batch,
        text_columns={**batch.text_columns, "origin": rows.table["origin"]},
        metadata={name.removeprefix("metadata."): column for name, column in batch.metadata.items()},
        annotations=_read_exported_annotations(release, batch, labels, errors)
        if release.has_column("votes")
        else batch.annotations,
        notes=tuple(notes),
        load_image=partial(_load_exported_image, release),
        release=release,
    )


def _read_exported_annotations(
    release: GoldSet, batch: ImportBatch, labels: LabelSet, errors: ErrorCollector
) -> AnnotationBatch:
    votes = release.read_column("votes")
    item_indexes = np.repeat(np.arange(len(release), dtype=np.int32), to_numpy(pc.list_value_length(votes)))
    flat_votes = pc.list_flatten(votes)
    table = Table(
        release.name,
        {name: _format_column(pc.struct_field(flat_votes, name)) for name in _ANNOTATION_ROLES},
        lambda: item_indexes + 1,
    )
    check_storable(table, table.header, errors)
    columns = _map_roles(_ANNOTATION_ROLES)
    grouping = RowGrouping(combine_chunks(batch.ids), item_indexes, np.empty(0, np.intp))
    annotations = read_annotation_details(
        table, extract_annotations(SourceTable(table, GOLDSET_TOOL), columns, grouping, labels, errors), errors
    )
    return replace(annotations, row=annotations.item)


def _format_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([fill_null(to_text_cells(chunk), "") for chunk in column.chunks], pa.string())


def _load_exported_image(release: GoldSet, digest: str) -> Image:
    return check_image(digest, release.image(digest))
