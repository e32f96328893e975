"""Open an import source, infer a new project's configuration from it, and sample it for a preview.

A source is a table, an export of goldset or another tool, or images with or without a table.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.manifest import MANIFEST_FILE
from goldset.datasets.reader import read_export_or_table
from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.field_requests import parse_field_request
from goldset.domain.fields import ANSWER_COLUMN_NAMES
from goldset.domain.labels import LabelSet, make_labels
from goldset.domain.reporting import Progress
from goldset.domain.task_types import get_task_type, infer_task_kind
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.importers.batch import ImportBatch
from goldset.importers.clauses import infer_file_labels
from goldset.importers.exports import read_export, select_export_columns, to_source_table
from goldset.importers.field_columns import NEW_PROJECT, ProjectFields
from goldset.importers.flattening import SourceTable
from goldset.importers.image_files import ImageFiles, ImageSource, open_images
from goldset.importers.images import SUFFIXES
from goldset.importers.item_columns import (
    filter_label_columns,
    infer_numbered_annotators,
    raise_silver_label_error,
    select_item_columns,
)
from goldset.importers.item_table import read_items
from goldset.importers.roles import ItemColumnMapping, find_detail_columns
from goldset.importers.rows import read_source_table
from goldset.tabular.arrays import is_non_blank
from goldset.tabular.columns import format_names
from goldset.tabular.reader import Source
from goldset.tabular.sources import Upload, is_zip, load_file, open_zip_entries
from goldset.tabular.table import ErrorCollector, Table

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")


@dataclass(frozen=True)
class ItemFile:
    """An open import source. `release` is set if it is a goldset export."""

    rows: SourceTable
    images: ImageFiles
    release: GoldSet | None = None

    def select_columns(
        self,
        requested: ItemColumnMapping,
        kind: TaskKind,
        *,
        silver: bool = False,
        project: ProjectFields = NEW_PROJECT,
    ) -> ItemColumnMapping:
        """Return the column mapping for this file. A goldset export has a fixed one, and ignores `requested`."""
        if self.release is None:
            return select_item_columns(self.rows, requested, kind, silver=silver, project=project)
        if silver:
            raise_silver_label_error()
        return select_export_columns(self.rows, project)

    def read_batch(
        self,
        columns: ItemColumnMapping,
        kind: TaskKind,
        labels: LabelSet,
        errors: ErrorCollector,
        progress: Progress,
        policy_codes: Sequence[str] = (),
    ) -> ImportBatch:
        if self.release is not None:
            return read_export(self.release, self.rows, columns, kind, labels, errors)
        return read_items(self.rows, columns, kind, labels, errors, self.images, progress, policy_codes)


@contextmanager
def open_items(
    source: Source,
    requested: ItemColumnMapping,
    *,
    labels: LabelSet | None = None,
    images: Sequence[ImageSource] = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[ItemFile]:
    """Open `source` as an `ItemFile`. `images` defaults to the table's own directory or archive."""
    parent_directories = [Path(source).parent] if isinstance(source, str | PathLike) and source != "-" else []
    file = _load_source(source) if isinstance(source, str | PathLike | Upload) else None
    tables = _list_contained_tables(file) if file else None
    with open_images(images or (parent_directories if file is None or tables is None else [file])) as files:
        if file is None or tables is None:
            content: GoldSet | Source = read_export_or_table(file or source, encoding=encoding, sheet=sheet)
        else:
            content = _read_container(file, tables, files, encoding, sheet)
        del file, tables  # release the file's bytes, which can be large
        if isinstance(content, GoldSet):
            yield ItemFile(to_source_table(content), files, content)
            return
        rows = read_source_table(content, requested, labels=labels, encoding=encoding)
        if not len(rows.table):
            raise InvalidInputError(msg("{file} has no items.", file=rows.table.name), field="file")
        yield ItemFile(rows, files)


def _load_source(source: str | PathLike[str] | Upload) -> Path | Upload:
    """Return the path of a directory or manifest, or else the file's bytes, read only once since it may be a pipe."""
    if not isinstance(source, Upload) and (Path(source).is_dir() or Path(source).name == MANIFEST_FILE):
        return Path(source)
    return load_file(source)


def _list_contained_tables(source: Path | Upload) -> dict[str, Callable[[], Upload]] | None:
    """Return a loader for each table in a directory or zip archive, by path.

    The result is empty for an image, and None for a single table, a workbook or a release.
    """
    if isinstance(source, Path):
        if not source.is_dir() or (source / MANIFEST_FILE).exists():
            return None
        loaders = {path.name: partial(load_file, path) for path in source.iterdir() if path.is_file()}
    elif is_zip(source):
        loaders = {path: partial(_load_zip_entry, path, read) for path, read in open_zip_entries(source).items()}
    else:
        return {} if source.suffix in SUFFIXES else None
    if {MANIFEST_FILE, "[Content_Types].xml"} & {_get_base_name(path) for path in loaders}:
        return None
    return {
        path: loaders[path]
        for path in sorted(loaders)
        if path.lower().endswith(_TABLE_SUFFIXES) and _get_base_name(path)[0] not in ".~"
    }


def _read_container(
    source: Path | Upload,
    tables: dict[str, Callable[[], Upload]],
    files: ImageFiles,
    encoding: str | None,
    sheet: str | None,
) -> GoldSet | Source:
    """Return the one table or export in a directory or zip archive, or a table of its images if it has none."""
    if not tables:
        return files.build_table(source.name)
    if len(tables) == 1:
        return read_export_or_table(tables.popitem()[1](), encoding=encoding, sheet=sheet)
    if isinstance(source, Upload) and all(b"Comments" in read().data for read in tables.values()):
        return source  # doccano writes a file for each annotator
    message = msg(
        "{file} holds more than one table: {names}. Import one at a time.",
        file=source.name,
        names=format_names([*tables]),
    )
    raise InvalidInputError(message, field="file")


def _load_zip_entry(path: str, read: Callable[[int], bytes]) -> Upload:
    return Upload(_get_base_name(path), read(limits.UNPACKED_BYTES))


def _get_base_name(path: str) -> str:
    return path.rpartition("/")[2]


@dataclass(frozen=True)
class InferredProjectConfig:
    kind: TaskKind
    labels: LabelSet
    columns: ItemColumnMapping


def infer_project_config(
    file: ItemFile,
    requested: ItemColumnMapping,
    kind: str | None,
    labels: Sequence[str] | None,
    positive: Sequence[str] | None,
    *,
    silver: bool,
) -> InferredProjectConfig:
    """Infer the kind, labels and columns of a new project from `file`, where the arguments leave them unset.

    The kind `rating` is never inferred from a table, because numeric labels can be classes as well as a scale.
    """
    table, release = file.rows.table, file.release
    field_columns = {entry: parse_field_request(entry).name for entry in requested.fields or ()}
    inferred_columns = replace(requested.resolve_names(table), field_columns=field_columns)
    inferred_columns = inferred_columns.infer_roles(table, *ANSWER_COLUMN_NAMES)
    default_kind = release.kind if release else infer_task_kind(inferred_columns.get_columns_by_role())
    project_kind = default_kind if kind is None else TaskKind.parse(kind, field="kind")
    columns = file.select_columns(requested, project_kind, silver=silver)
    if release is not None and labels is None:
        labels, positive = release.labels.names, release.labels.positive if positive is None else positive
    elif release is None and not silver:
        columns = infer_numbered_annotators(table, columns)
    if labels is None:
        labels = _infer_project_labels(project_kind, infer_file_labels(file.rows, columns))
    return InferredProjectConfig(project_kind, make_labels(project_kind, labels, positive), columns)


def _infer_project_labels(kind: TaskKind, file_labels: list[str]) -> list[str] | None:
    """Return the labels of a new project whose file contains `file_labels`, or None for the defaults of `kind`."""
    task_type = get_task_type(kind)
    if all(LabelSet(task_type.default_labels).find_code(name) is not None for name in file_labels):
        return None
    if task_type.is_ordered and all(name.isdecimal() and len(name) < 3 for name in file_labels):
        # Include the scale points that do not occur in the file.
        file_labels = [str(step) for step in range(int(file_labels[0]), int(file_labels[-1]) + 1)]
    elif not task_type.allows_arbitrary_labels:
        raise _make_labels_required_error(file_labels)
    if not 2 <= len(file_labels) <= limits.LABELS:
        raise _make_labels_required_error(file_labels)
    return file_labels


def _make_labels_required_error(file_labels: list[str]) -> InvalidInputError:
    message = msg(
        "List the project's labels in order with {labels}. The file contains: {found}.",
        found=format_names(file_labels, 12),
        labels=param("labels"),
    )
    return InvalidInputError(message, field="labels")


ANNOTATORS_ROLE = "annotators"

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_COLUMNS, _MAX_CELL_CHARACTERS = 8, 300, 200


@dataclass(frozen=True)
class ColumnPreview:
    name: str
    role: str  # empty if the column has no role, and `fields:TYPE` for a named field
    example: str
    holds_labels: bool
    goes_with: str | None  # for a detail column, such as a rationale, its annotator


@dataclass(frozen=True)
class TableSample:
    """A table's first rows, and the role of each column."""

    name: str
    size: int
    sheet: str | None
    sheets: tuple[str, ...]
    columns: tuple[ColumnPreview, ...]
    rows: tuple[tuple[int, tuple[str, ...]], ...]  # (line number, cells)


def sample_table(
    table: Table, columns: ItemColumnMapping, labels: LabelSet, ignored_columns: Collection[str] = ()
) -> TableSample:
    roles: Mapping[str, str] = {name: role for role, name in columns.get_columns_by_role().items()} | dict.fromkeys(
        columns.annotators or (), ANNOTATORS_ROLE
    )
    field_types = {field.name: field.type for field in columns.named_fields or ()}
    roles = {
        **roles,
        **dict.fromkeys(columns.clause_columns or (), "clause_columns"),
        **{name: f"fields:{field_types[field_name]}" for field_name, name in (columns.field_columns or {}).items()},
        **({columns.field_object: "fields:text"} if columns.field_object else {}),
    }
    detail_columns = find_detail_columns(table, columns.annotators or ())
    annotators_by_column = {
        name: annotator
        for annotator, annotator_details in detail_columns.items()
        for name in annotator_details.values()
    }
    names = [
        name
        for index, name in enumerate(table.header)
        if name in roles or (index < _MAX_SAMPLE_COLUMNS and name not in ignored_columns)
    ]
    head, label_columns = table.take_first_rows(1000), filter_label_columns(table, names, labels)
    examples = {name: _truncate_cell(head.get_cell(int(is_non_blank(head[name]).argmax()), name)) for name in names}
    column_previews = (
        ColumnPreview(name, roles.get(name, ""), examples[name], name in label_columns, annotators_by_column.get(name))
        for name in names
    )
    first_rows = enumerate(table.take_first_rows(_MAX_SAMPLE_ROWS).iter_rows(*names))
    rows = tuple((table.get_line_number(index), tuple(map(_truncate_cell, row.values()))) for index, row in first_rows)
    return TableSample(table.name, len(table), table.sheet, table.sheets, tuple(column_previews), rows)


def infer_text_column(sample: TableSample | None) -> str | None:
    """Return the unassigned, non-label column with the most text in `sample`, or None."""
    if sample is None:
        return None
    unassigned_columns = {
        index: column.name for index, column in enumerate(sample.columns) if not column.role and not column.holds_labels
    }
    return (
        unassigned_columns[
            max(unassigned_columns, key=lambda index: sum(len(cells[index]) for _, cells in sample.rows))
        ]
        if unassigned_columns
        else None
    )


def _truncate_cell(cell: str) -> str:
    text = cell[:_MAX_CELL_CHARACTERS].replace("\x00", "\ufffd")
    return f"{text}…" if len(cell) > _MAX_CELL_CHARACTERS else text
