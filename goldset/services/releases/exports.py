"""Export a release or a project's annotations to a file, and log the export. Writers are imported on first use."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from goldset.db.connection import Database
from goldset.domain.permissions import Permission
from goldset.domain.releases import (
    ExportContent,
    ExportFormat,
    get_export_permission,
    resolve_format,
    resolve_table_format,
)
from goldset.domain.reporting import Progress, ignore_progress
from goldset.services.access import Actor, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.maintenance import copies
from goldset.services.releases.versions import load_release_gold
lazy from goldset.datasets import manifest
lazy from goldset.datasets.export import omit_holdout_items, write_export
lazy from goldset.datasets.file_exports import write_annotations
lazy from goldset.services.releases import columns

if TYPE_CHECKING:
    from goldset.datasets.export import ExportResult
    from goldset.datasets.file_exports import AnnotationExportResult


def export_release(
    database: Database,
    actor: Actor,
    project: str,
    version: str,
    path: str | PathLike[str],
    *,
    format: str | None = None,
    inputs_only: bool = False,
    with_holdout: bool = False,
    force: bool = False,
    progress: Progress = ignore_progress,
) -> ExportResult:
    """Export a release to `path`. Exports are often shared, so holdout items are omitted without `with_holdout`."""
    export_format = resolve_format(Path(path), format)
    content = ExportContent.INPUTS if inputs_only else ExportContent.ITEMS
    _require_permission(database, actor, project, get_export_permission(content, with_holdout=with_holdout))
    released = load_release_gold(database, actor, project, version, public=not with_holdout)
    gold = released if with_holdout else omit_holdout_items(released)
    copies.record_location(database, Path(path).resolve().parent)
    result = write_export(
        manifest.keep_inputs_only(gold) if inputs_only else gold,
        Path(path),
        export_format,
        force=force,
        progress=progress,
    )
    has_holdout = with_holdout and gold.has_column("holdout")
    _log_export(database, actor, project, "inputs" if inputs_only else "release", gold.name, export_format, has_holdout)
    return replace(result, withheld=len(released) - len(gold))


def export_annotations(
    database: Database,
    actor: Actor,
    project: str,
    version: str | None,
    path: str | PathLike[str],
    *,
    format: str | None = None,
    history: bool = False,
    with_holdout: bool = False,
    force: bool = False,
    progress: Progress = ignore_progress,
) -> AnnotationExportResult:
    """Export a release's annotations or, if `version` is None, the project's current ones (owner only)."""
    export_format = resolve_table_format(Path(path), format)
    _require_permission(
        database, actor, project, Permission.REVIEW if with_holdout or version is None else Permission.EXPORT
    )
    copies.record_location(database, Path(path).resolve().parent)
    if version is not None:
        gold = load_release_gold(database, actor, project, version, public=not with_holdout)
        rows = columns.iter_release_annotations(gold, history=history, progress=progress)
        result = write_annotations(gold.name, rows, Path(path), export_format, canary=gold.canary, force=force)
    else:
        with database.read() as connection:
            loaded_project = load_project(connection, actor, project, Permission.REVIEW)
            rows = columns.iter_current_annotations(
                connection, loaded_project, history=history, with_holdout=with_holdout, progress=progress
            )
            result = write_annotations(loaded_project.name, rows, Path(path), export_format, canary=None, force=force)
    _log_export(database, actor, project, "annotations", result.name, export_format, with_holdout)
    return result


def _require_permission(database: Database, actor: Actor, project: str, permission: Permission) -> None:
    with database.read() as connection:
        load_project(connection, actor, project, permission)


def _log_export(
    database: Database,
    actor: Actor,
    project: str,
    content: str,
    name: str,
    export_format: ExportFormat,
    with_holdout: bool,
) -> None:
    """Log an export. `content` is "release", "inputs" or "annotations"."""
    event = make_event(
        EventCode.EXPORT_CREATED, content=content, name=name, format=export_format.value, with_holdout=with_holdout
    )
    with database.write() as connection:
        record_event(connection, actor, load_project(connection, actor, project, Permission.EXPORT), event)
