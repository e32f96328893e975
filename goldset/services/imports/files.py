"""Import a file into an existing or a new project, or preview the import."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from goldset.db.connection import Database
from goldset.domain.labels import LabelSet
from goldset.domain.permissions import Permission
from goldset.domain.reporting import Progress
from goldset.errors import ConflictError, ForbiddenError, GoldsetError, InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.importers.batch import ImportBatch
from goldset.importers.field_columns import AmbiguousContentError
from goldset.importers.item_columns import filter_label_columns, infer_numbered_annotators
from goldset.importers.item_files import (
    ItemFile,
    TableSample,
    infer_project_config,
    infer_text_column,
    open_items,
    sample_table,
)
from goldset.importers.roles import ItemColumnMapping
from goldset.services.access import Actor, Project, load_project, require_admin
from goldset.services.imports.clauses import create_cited_clauses
from goldset.services.imports.evidence import resolve_evidence
from goldset.services.imports.execution import ImportOperation, ImportResult, run_import
from goldset.services.imports.named_fields import get_project_fields
from goldset.services.imports.options import (
    ImportOptions,
    get_image_sources,
    get_requested_columns,
    get_silver_model_name,
)
from goldset.services.imports.planning import ImportPlan
from goldset.services.items.lookup import list_clause_codes
from goldset.services.projects import create_project
from goldset.tabular.reader import Source
from goldset.tabular.sources import AmbiguousSheetError
from goldset.tabular.table import ErrorCollector

_GC_THRESHOLD = 200_000


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of an import, before the file is read."""

    database: Database
    actor: Actor
    project: str
    source: Source
    options: ImportOptions
    progress: Progress

    def load_target_project(self) -> Project:
        with self.database.read() as connection:
            return load_project(connection, self.actor, self.project, Permission.IMPORT)

    @contextmanager
    def open_file(self, labels: LabelSet | None) -> Iterator[ItemFile]:
        self.progress(msg("Reading the file"), 0, None)
        images, encoding, sheet = (
            get_image_sources(self.options),
            self.options.get("encoding"),
            self.options.get("sheet"),
        )
        requested = get_requested_columns(self.options)
        with (
            _reduce_gc_frequency(),
            open_items(self.source, requested, labels=labels, images=images, encoding=encoding, sheet=sheet) as file,
        ):
            yield file

    def select_columns(self, file: ItemFile, project: Project) -> ItemColumnMapping:
        requested = get_requested_columns(self.options)
        return file.select_columns(requested, project.kind, silver=self.is_silver, project=get_project_fields(project))

    def read_batch(
        self, file: ItemFile, columns: ItemColumnMapping, project: Project, errors: ErrorCollector
    ) -> ImportBatch:
        with self.database.read() as connection:
            policy_codes = list_clause_codes(connection, project)
        batch = file.read_batch(columns, project.kind, project.labels, errors, self.progress, policy_codes)
        with self.database.read() as connection:
            return resolve_evidence(connection, project, batch, errors)

    def make_operation(self, project: Project, batch: ImportBatch) -> ImportOperation:
        update, match = bool(self.options.get("update")), self.options.get("match") or {}
        model = get_silver_model_name(self.options, batch.table.name)
        return ImportOperation(self.database, self.actor, project, batch, self.progress, update, match, model)

    @property
    def is_silver(self) -> bool:
        return bool(self.options.get("silver"))


def import_file(request: ImportRequest, *, dry_run: bool) -> ImportResult:
    """Import the file into an existing project, atomically."""
    project = request.load_target_project()
    with request.open_file(project.labels) as file:
        errors = ErrorCollector(file.rows.table.name)
        columns = request.select_columns(file, project)
        operation = request.make_operation(project, request.read_batch(file, columns, project, errors))
        with request.database.read() as connection:
            plan, planned_result = operation.build_plan(connection, errors)
        errors.raise_if_any()
        return planned_result if dry_run else run_import(operation, plan, planned_result)


def import_as_project(
    request: ImportRequest,
    *,
    kind: str | None,
    labels: Sequence[str] | None,
    positive: Sequence[str] | None,
    quorum: int,
    dry_run: bool,
) -> ImportResult:
    """Create a project with a configuration inferred from the file, and import it. An error creates nothing."""
    require_admin(request.actor)
    with request.open_file(LabelSet(tuple(labels)) if labels else None) as file:
        errors = ErrorCollector(file.rows.table.name)
        config = infer_project_config(
            file, get_requested_columns(request.options), kind, labels, positive, silver=request.is_silver
        )
        batch = file.read_batch(config.columns, config.kind, config.labels, errors, request.progress)
        with request.database.write() as connection:
            label_names = config.labels.names
            positive_labels = config.labels.positive if file.release else positive  # None selects the default
            project = create_project(
                connection,
                request.actor,
                request.project,
                kind=config.kind,
                labels=label_names,
                positive=positive_labels,
                quorum=quorum,
            )
            batch = resolve_evidence(connection, project, batch, errors)
            if not errors.count:
                create_cited_clauses(connection, request.actor, project, batch)
            operation = request.make_operation(project, batch)
            plan, planned_result = operation.build_plan(connection, errors)
            errors.raise_if_any()
            if dry_run:
                connection.rollback()
                return planned_result
        return run_import(operation, plan, planned_result)


@contextmanager
def _reduce_gc_frequency() -> Iterator[None]:
    """Raise the garbage collector's threshold. Scanning short-lived rows would take a quarter of the time."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD, *previous_thresholds[1:])
    try:
        yield
    finally:
        if previous_thresholds[0] != _GC_THRESHOLD:  # otherwise another thread's import raised it, and will restore it
            gc.set_threshold(*previous_thresholds)


_CORRECTABLE_ERRORS = InvalidInputError, ForbiddenError, NotFoundError, ConflictError


@dataclass(frozen=True)
class ImportPreview[T]:
    """The result of a dry run. Errors are part of the result, so that a page can help to correct them."""

    sample: TableSample | None = None  # None if the file cannot be read
    sheets: tuple[str, ...] = ()
    outcome: T | None = None  # the counts of the items that have no error
    refused: int = 0
    members: dict[str, str] = field(default_factory=dict)  # maps each annotator to a member's name, or ""
    error: str | None = None
    problems: tuple[str, ...] = ()
    cause: str | None = None  # the `field` of the error

    def with_error(self, error: GoldsetError) -> Self:
        sheets = error.sheets if isinstance(error, AmbiguousSheetError) else self.sheets
        return replace(self, error=error.message, problems=error.problems, cause=error.field, sheets=sheets)


def preview_import(request: ImportRequest) -> ImportPreview[ImportResult]:
    """Return what importing the file would do.

    More columns are inferred than in an import, since the user reviews them.
    """
    project = request.load_target_project()
    try:
        with request.open_file(project.labels) as file:
            preview = _build_preview(request, project, file)
            if (
                preview.cause == "text"
                and "text" not in request.options
                and (text_column := infer_text_column(preview.sample))
            ):
                return _build_preview(replace(request, options={**request.options, "text": text_column}), project, file)
            return preview
    except InvalidInputError as error:
        return ImportPreview[ImportResult]().with_error(error)


def _build_preview(request: ImportRequest, project: Project, file: ItemFile) -> ImportPreview[ImportResult]:
    rows, errors = file.rows, ErrorCollector(file.rows.table.name)
    columns, preview = (
        _infer_fallback_columns(file, get_requested_columns(request.options)),
        ImportPreview[ImportResult](sheets=rows.table.sheets),
    )
    try:
        columns = request.select_columns(file, project)
        wide_columns = infer_numbered_annotators(rows.table, columns)
        annotator_columns = list(wide_columns.annotators or ())
        if (
            not request.is_silver
            and annotator_columns
            and filter_label_columns(rows.table, annotator_columns, project.labels) == annotator_columns
        ):
            columns = wide_columns
        operation = request.make_operation(project, request.read_batch(file, columns, project, errors))
        with request.database.read() as connection:
            plan, outcome = operation.build_plan(connection, errors)
        members = {annotator.name: annotator.member or "" for annotator in plan.annotators}
        preview = _exclude_rejected_items(replace(preview, members=members), plan, outcome, errors)
        errors.raise_if_any()
    except AmbiguousContentError as error:
        return _build_preview(replace(request, options={**request.options, **error.suggested_options}), project, file)
    except _CORRECTABLE_ERRORS as error:
        preview = preview.with_error(error)
    ignored_columns = rows.ignored_columns if file.release else ()
    return replace(preview, sample=sample_table(rows.table, columns, project.labels, ignored_columns))


def _infer_fallback_columns(file: ItemFile, requested: ItemColumnMapping) -> ItemColumnMapping:
    """Return the partial column mapping to show if the complete one cannot be determined."""
    table, columns = file.rows.table, requested.with_defaults(file.rows.columns)
    for role in ("id", "text", "image", "group", "gold"):
        with suppress(InvalidInputError):
            columns = columns.infer_roles(table, role)
    return columns


def _exclude_rejected_items(
    preview: ImportPreview[ImportResult], plan: ImportPlan, outcome: ImportResult, errors: ErrorCollector
) -> ImportPreview[ImportResult]:
    """Return `preview` with the counts of `outcome`, less the items that have errors."""
    batch = plan.batch
    is_rejected = np.zeros(len(batch), bool)
    for table, rows in errors.invalid_rows:
        if table is batch.table:
            is_rejected[batch.item_indexes_by_row[np.asarray(rows, int)]] = True
    added, updated = int((~is_rejected[plan.new_indexes]).sum()), int((~is_rejected[list(plan.changed_ids)]).sum())
    unchanged = int((~is_rejected).sum()) - added - updated
    counts = replace(outcome, added=added, updated=updated, unchanged=unchanged)
    return replace(preview, outcome=counts, refused=int(is_rejected.sum()))
