"""Builds a `GoldSet` from a plain table: any file or DataFrame with ids and gold labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.fields import TEXT_COLUMN_NAMES, FieldSpec
from goldset.domain.labels import LabelSet, make_labels
from goldset.domain.policy import Clause
from goldset.domain.task_types import get_task_type, infer_task_kind
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.tabular import cells
from goldset.tabular.arrays import combine_chunks, make_list_array, to_arrow, to_map_array, to_numpy, to_string_array
from goldset.tabular.blocks import Blocks, replace_empty_with_null
from goldset.tabular.clause_columns import NOT_VIOLATED, UNKNOWN, VIOLATED, ClauseMatrix, read_clause_columns
from goldset.tabular.columns import find_column, normalize_heading, require_column
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import find_category_column, read_categories

_BLOCK_ROWS = 65_536
_TEXT_COLUMNS = (*TEXT_COLUMN_NAMES, "group", "language", "translation_key", "rationale", "model_a", "model_b")
_LIST_COLUMNS = ("tags", "clauses", "unknown_clauses")
_EXPORT_ONLY_COLUMNS = ("canary", "origin", "holdout")  # ignored when items.jsonl is read as a plain table

ColumnReader = Callable[[pa.Array], pa.Array]  # maps row indexes to values


@dataclass(frozen=True)
class TableContent:
    """A table's named fields, the item columns `fields` and `text` for them, and the table's columns that were read."""

    named_fields: tuple[FieldSpec, ...]
    columns: Mapping[str, pa.ChunkedArray]
    source_columns: Sequence[str]


type ContentReader = Callable[[Table, TaskKind], TableContent]


@dataclass(frozen=True)
class GoldOptions:
    """The column name for each role, and the label settings. Omitted values are inferred from the table."""

    columns: Mapping[str, str | None]
    kind: TaskKind | None = None
    labels: Sequence[str] | None = None
    positive: Sequence[str] | None = None
    need_gold: bool = True
    read_content: ContentReader | None = None  # reads named fields instead of the text column
    clause_columns: Sequence[str] = ()  # ignored if the table has none of them, since a run may have them instead


def build_gold_from_table(table: Table, options: GoldOptions) -> GoldSet:
    if not len(table):
        raise InvalidInputError(msg("{file} has no items.", file=table.name), field="file")
    content = TableContent((), {}, ())
    if options.read_content:
        content = options.read_content(table, options.kind or TaskKind.REVIEW)
    problems = ErrorCollector(table.name)
    clauses = _read_clause_matrix(table, options.clause_columns, problems)
    clause_codes = clauses.codes if clauses else ()
    roles = _resolve_columns(table, options, content, clause_codes)
    kind = options.kind or infer_task_kind(roles)
    labels = _infer_labels(table[roles["gold"]] if "gold" in roles else None, kind, options)
    ids, order = _read_sorted_ids(table, roles, kind, problems)
    columns: dict[str, ColumnReader] = {"id": ids.take}
    if "gold" in roles:
        codes = cells.encode_labels(table[roles["gold"]], labels)
        _validate_label_codes(table, roles["gold"], codes, labels, problems, need_gold=options.need_gold)
        columns["gold"] = partial(_decode_codes, labels.names, codes)
    elif options.need_gold:
        codes = _derive_label_codes(table, roles, clauses, labels, problems)
        columns["gold"] = partial(_decode_codes, labels.names, codes)
    if "category" in roles:
        columns["category"] = partial(
            _decode_codes, cells.CATEGORIES, read_categories(table, roles["category"], problems)
        )
    problems.raise_if_any()
    columns |= {role: _make_text_reader(table[roles[role]]) for role in _TEXT_COLUMNS if role in roles}
    columns |= {
        role: partial(_split_cells, _make_text_reader(table[roles[role]])) for role in _LIST_COLUMNS if role in roles
    }
    columns |= {name: _make_text_reader(column) for name, column in content.columns.items()}
    if clauses:
        columns["clauses"], columns["unknown_clauses"] = (
            _make_code_list_reader(clauses, state) for state in (VIOLATED, UNKNOWN)
        )
    metadata_columns = {
        name: _make_text_reader(table[name])
        for name in table.header
        if name not in {*roles.values(), *content.source_columns, *clause_codes, *table.nested, *_EXPORT_ONLY_COLUMNS}
    }
    if metadata_columns:
        columns["metadata"] = lambda rows: to_map_array(
            {name: column(rows) for name, column in metadata_columns.items()}, len(rows)
        )
        columns |= {f"metadata.{name}": column for name, column in metadata_columns.items()}
    blocks = _build_blocks(columns, order)
    return GoldSet(
        table.name,
        kind,
        labels,
        blocks,
        policy=tuple(Clause(code, "", "") for code in clause_codes),
        metadata_names=tuple(metadata_columns),
        named_fields=content.named_fields,
    )


def _read_clause_matrix(table: Table, names: Sequence[str], problems: ErrorCollector) -> ClauseMatrix | None:
    headings = set(map(normalize_heading, table.header))
    has_any_column = any(normalize_heading(name) in headings for name in names)
    return read_clause_columns(table, names, problems) if has_any_column else None


def _make_code_list_reader(clauses: ClauseMatrix, state: int) -> ColumnReader:
    get_lists = cache(lambda: clauses.list_codes(state))
    return lambda rows: get_lists().take(rows)


def _derive_label_codes(
    table: Table, roles: Mapping[str, str], clauses: ClauseMatrix | None, labels: LabelSet, problems: ErrorCollector
) -> NDArray[np.int32]:
    """Return the label codes of a table that has only clauses: positive if a row violates any, else negative."""
    if len(labels.names) != 2 or len(labels.positive) != 1:
        require_column(table, "gold")
    if clauses:
        verdicts: NDArray[Any] = clauses.infer_verdicts()
        problems.add_row_errors(
            table,
            np.flatnonzero(verdicts == UNKNOWN),
            clauses.codes[0],
            lambda row: msg("This has no gold label. Give one or remove the row."),
        )
    else:
        verdicts = cells.encode_cells(table[roles["clauses"]], lambda cell: int(bool(cells.parse_list(cell))))
    (positive_code,) = labels.positive_codes
    return np.where(verdicts > NOT_VIOLATED, positive_code, 1 - positive_code).astype(np.int32)


def _resolve_columns(
    table: Table, options: GoldOptions, content: TableContent, clause_columns: Sequence[str]
) -> dict[str, str]:
    """Return the name of the table's column for each role."""
    requested_columns = options.columns
    key_roles = get_task_type(options.kind).alias_columns if options.kind else ()
    roles = {role: require_column(table, role, name) for role, name in requested_columns.items() if name is not None}
    reserved_columns = [*content.source_columns, *clause_columns]
    # A trap cites a clause too, so a list of codes implies the label only in a table without categories.
    implies_gold = clause_columns or (
        find_column(table, "clauses", excluded=reserved_columns)
        and "category" not in roles
        and not find_category_column(table, reserved_columns)
    )
    for role in ("gold", "id", *_TEXT_COLUMNS, *_LIST_COLUMNS):
        is_required = (role == "gold" and options.need_gold and not implies_gold) or role in key_roles
        find = require_column if is_required else find_column
        fallbacks = ("label",) if role == "gold" and options.need_gold else ()
        if role in roles or role in content.columns:
            continue
        if name := find(table, role, fallbacks=fallbacks, excluded=[*roles.values(), *reserved_columns]):
            roles[role] = name
    if "category" not in roles and (name := find_category_column(table, [*roles.values(), *reserved_columns])):
        roles["category"] = name
    require_column(table, "id", roles.get("id"))
    return roles


def _infer_labels(column: pa.ChunkedArray | None, kind: TaskKind, options: GoldOptions) -> LabelSet:
    if options.labels is not None or column is None:
        return make_labels(kind, options.labels, options.positive)
    task_type = get_task_type(kind)
    names, defaults = cells.infer_labels(column), LabelSet(task_type.default_labels)
    if all(defaults.find_code(name) is not None for name in names):
        return make_labels(kind, None, options.positive)
    if task_type.is_ordered and not options.positive and LabelSet(tuple(names)).is_numeric:
        return LabelSet(tuple(names))  # averaged ratings take any number of values
    if len(names) == 1:
        names += [name for name in options.positive or () if LabelSet(tuple(names)).find_code(name) is None]
    if not task_type.allows_arbitrary_labels or not 2 <= len(names) <= limits.LABELS:
        raise InvalidInputError(
            msg(
                "The labels cannot be inferred from the gold column, which contains: {found}. Check {gold} and "
                "{kind}, or list the labels in order with {labels}.",
                found=", ".join(name[:40] for name in names[:8]) + (", …" if len(names) > 8 else ""),
                gold=param("gold"),
                kind=param("kind"),
                labels=param("labels"),
            ),
            field="labels",
        )
    return make_labels(kind, names, options.positive)


def _read_sorted_ids(
    table: Table, roles: Mapping[str, str], kind: TaskKind, problems: ErrorCollector
) -> tuple[pa.Array, pa.Array]:
    """Return the ids and the row indexes that sort them, and add empty and duplicate ids to `problems`."""
    column = roles["id"]
    ids = combine_chunks(cells.normalize_ids(table[column]))
    blank_rows = cells.find_blank_rows(ids)
    problems.add_row_errors(table, blank_rows, column, lambda row: msg("The id is empty."))
    # A document may repeat under different queries.
    keys = {"id": ids} | {role: combine_chunks(table[roles[role]]) for role in get_task_type(kind).alias_columns}
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    is_duplicate = np.ones(len(ids) - 1, dtype=bool)
    for values in (key_column.take(order) for key_column in keys.values()):
        is_duplicate &= to_numpy(pc.equal(values[1:], values[:-1]))
    rows = np.setdiff1d(to_numpy(order)[1:][is_duplicate], blank_rows)
    problems.add_row_errors(
        table, rows, column, lambda row: msg("The item {id!r} is in the gold twice.", id=ids[int(row)].as_py()[:80])
    )
    return ids, order


def _validate_label_codes(
    table: Table, column: str, codes: NDArray[Any], labels: LabelSet, problems: ErrorCollector, *, need_gold: bool
) -> None:
    unknown_rows = np.flatnonzero(codes == cells.UNKNOWN)
    problems.add_row_errors(
        table, unknown_rows, column, lambda row: labels.describe_unknown_label(table.get_cell(row, column))
    )
    if need_gold:
        empty_rows = np.flatnonzero(codes == cells.EMPTY)
        problems.add_row_errors(
            table, empty_rows, column, lambda row: msg("This has no gold label. Give one or remove the row.")
        )


def _build_blocks(columns: Mapping[str, ColumnReader], order: pa.Array) -> Blocks:
    parts = [order.slice(start, _BLOCK_ROWS) for start in range(0, len(order), _BLOCK_ROWS)]

    def fetch_blocks(name: str, block_indexes: Sequence[int]) -> Iterator[pa.Array]:
        return (columns[name](parts[block_index]) for block_index in block_indexes)

    return Blocks([len(part) for part in parts], frozenset(columns), fetch_blocks)


def _make_text_reader(column: pa.ChunkedArray) -> ColumnReader:
    get_values = cache(lambda: combine_chunks(column))
    return lambda rows: replace_empty_with_null(get_values().take(rows))


def _decode_codes(names: Sequence[str], codes: NDArray[np.int32], rows: pa.Array) -> pa.Array:
    return replace_empty_with_null(to_string_array(["", *names])).take(to_arrow(codes[to_numpy(rows)] + 1))


def _split_cells(column: ColumnReader, rows: pa.Array) -> pa.Array:
    encoded = column(rows).dictionary_encode()
    parts = [cells.parse_list(cell) for cell in encoded.dictionary.to_pylist()]
    counts = np.array([len(cell_parts) for cell_parts in parts], dtype=np.int64)
    return make_list_array(to_string_array([part for cell_parts in parts for part in cell_parts]), counts).take(
        encoded.indices
    )
