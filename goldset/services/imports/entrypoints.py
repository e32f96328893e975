"""The import calls that the workspace and job handlers share. The readers are imported on first use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from goldset.db.connection import Database
from goldset.domain.arguments import validate_options
from goldset.domain.reporting import Progress, ignore_progress
from goldset.domain.text import split_list
from goldset.services.access import Actor
lazy from goldset.services.imports.decisions import preview_file, resolve_file
lazy from goldset.services.imports.files import ImportRequest, import_as_project, import_file, preview_import
lazy from goldset.services.imports.options import ImportOptions, ResolveOptions

if TYPE_CHECKING:
    from goldset.services.imports.decisions import ResolveFileResult
    from goldset.services.imports.execution import ImportResult
    from goldset.services.imports.files import ImportPreview
    from goldset.tabular.reader import Source


def import_items(
    database: Database,
    actor: Actor,
    project: str,
    source: Source,
    *,
    dry_run: bool = False,
    progress: Progress = ignore_progress,
    **choices: Unpack[ImportOptions],
) -> ImportResult:
    """Import a file, a DataFrame or a list of dicts, atomically. Importing the same data again changes nothing."""
    return import_file(_build_request(database, actor, project, source, choices, progress), dry_run=dry_run)


def import_new_project(
    database: Database,
    actor: Actor,
    project: str,
    source: Source,
    *,
    kind: str | None = None,
    labels: Sequence[str] | None = None,
    positive: Sequence[str] | None = None,
    quorum: int = 2,
    dry_run: bool = False,
    progress: Progress = ignore_progress,
    **choices: Unpack[ImportOptions],
) -> ImportResult:
    """Create a project with the labels found in `source`, and import `source` into it."""
    request = _build_request(database, actor, project, source, choices, progress)
    return import_as_project(request, kind=kind, labels=labels, positive=positive, quorum=quorum, dry_run=dry_run)


def preview_items(
    database: Database,
    actor: Actor,
    project: str,
    source: Source,
    *,
    progress: Progress = ignore_progress,
    **choices: Unpack[ImportOptions],
) -> ImportPreview[ImportResult]:
    """Return the first rows, each column's role, and the result or error that `add` would give."""
    return preview_import(_build_request(database, actor, project, source, choices, progress))


def import_decisions(
    database: Database,
    actor: Actor,
    project: str,
    source: Source,
    *,
    dry_run: bool = False,
    **choices: Unpack[ResolveOptions],
) -> ResolveFileResult:
    """Apply the decisions in a table, atomically. The label `exclude` excludes an item."""
    return resolve_file(database, actor, project, source, validate_options(ResolveOptions, choices), dry_run=dry_run)


def preview_decisions(
    database: Database, actor: Actor, project: str, source: Source, **choices: Unpack[ResolveOptions]
) -> ImportPreview[ResolveFileResult]:
    """Return the first rows, each column's role, and the result or error that `resolve` would give."""
    return preview_file(database, actor, project, source, validate_options(ResolveOptions, choices))


def _build_request(
    database: Database, actor: Actor, project: str, source: Source, options: ImportOptions, progress: Progress
) -> ImportRequest:
    if isinstance(names := options.get("annotators"), str):
        options = {**options, "annotators": split_list(names)}
    if isinstance(entries := options.get("fields"), str):
        options = {**options, "fields": split_list(entries)}
    if isinstance(columns := options.get("clause_columns"), str):
        options = {**options, "clause_columns": split_list(columns)}
    return ImportRequest(database, actor, project, source, validate_options(ImportOptions, options), progress)
