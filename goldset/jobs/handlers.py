"""The handler of each kind of job. A handler runs again after a crash or a restart, so it must be idempotent.

Services are imported on first use, so that a server or a worker loads only the code that its jobs need.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldset.domain.arguments import validate_options
from goldset.domain.releases import ExportContent, ExportFormat, build_download_name
from goldset.jobs.context import JobContext
from goldset.scoring.references import parse_run_reference
from goldset.serialization import get_field_values, serialize
lazy from goldset.jobs import upload_scans
lazy from goldset.services import duplicates, projects, silver_audits
lazy from goldset.services.imports import candidates, entrypoints
lazy from goldset.services.llm_tasks import execution
lazy from goldset.services.maintenance.copies import create_recorded_scratch_directory
lazy from goldset.services.releases import exports, repository, versions
lazy from goldset.services.runs import scoring

if TYPE_CHECKING:
    from goldset.tabular.sources import Upload


def import_items(
    job: JobContext, file_id: str, image_ids: Sequence[str], options: Mapping[str, Any], is_preview: bool = False
) -> object:
    images = [job.read_upload(image_id) for image_id in image_ids]
    service: Callable[..., object] = entrypoints.preview_items if is_preview else entrypoints.import_items
    options = {**options, "images": images, "progress": job.report_progress}
    return job.call_service(service, job.project, job.read_upload(file_id), **options)


def import_decisions(job: JobContext, file_id: str, options: Mapping[str, Any], is_preview: bool = False) -> object:
    service: Callable[..., object] = entrypoints.preview_decisions if is_preview else entrypoints.import_decisions
    return job.call_service(service, job.project, job.read_upload(file_id), **options)


def import_candidates(job: JobContext, file_id: str, initial_item_count: int, **options: Any) -> object:
    """Import a file's most useful rows, unless an earlier attempt has already changed the item count."""
    if job.is_resumed and job.load_project().item_count != initial_item_count:
        return None
    upload = job.read_upload(file_id)
    return job.call_service(candidates.import_candidates, job.project, upload, progress=job.report_progress, **options)


def preview_rules(job: JobContext, **rules: Any) -> object:
    actor, rules = job.load_actor(), validate_options(projects.preview_rules, rules)
    with job.database.read() as connection:
        return projects.preview_rules(connection, actor, job.project, **rules)


def change_rules(job: JobContext, **rules: Any) -> None:
    actor, rules = job.load_actor(), validate_options(projects.change_rules, rules)
    with job.database.write() as connection:
        projects.change_rules(connection, actor, job.project, **rules)


def promote_batch(job: JobContext, batch_id: int) -> object:
    actor = job.load_actor()
    with job.database.write() as connection:
        return silver_audits.promote_batch(connection, actor, job.project, batch_id)


def review_batch(job: JobContext, batch_id: int) -> object:
    actor = job.load_actor()
    with job.database.write() as connection:
        return silver_audits.review_batch(connection, actor, job.project, batch_id)


def find_duplicates(job: JobContext, **options: Any) -> dict[str, int]:
    report = job.call_service(duplicates.find_project_duplicates, job.project, progress=job.report_progress, **options)
    return {"items": report.items, "pairs": len(report.pairs), "conflicts": report.conflicts}


def scan_uploads(job: JobContext, version: str, file_ids: Sequence[str]) -> dict[str, object]:
    result = job.call_service(upload_scans.scan_uploads, job.project, version, file_ids, progress=job.report_progress)
    return {"scan": result.scan, "verdict": result.verdict.value, "counts": result.counts}


def create_release(job: JobContext, version: str, **options: Any) -> object:
    """Create a release, or return it if an earlier attempt has already created it."""
    if job.is_resumed:
        actor = job.load_actor()
        with job.database.read() as connection:
            releases = repository.list_releases(connection, actor, job.project)
        if release := next((release for release in releases if release.version == version), None):
            return release
    return job.call_service(versions.create_release, job.project, version, progress=job.report_progress, **options)


def compare_releases(job: JobContext, before: str, after: str) -> dict[str, Any]:
    return job.call_service(versions.compare_releases, job.project, before, after)


def create_download(
    job: JobContext, version: str | None, format: str, content: str = "items", with_holdout: bool = False
) -> dict[str, object]:
    """Export to a stored file. `content` is `items`, `inputs`, `annotations` or `history`."""
    export_format = ExportFormat.parse(format, field="format")
    export_content = ExportContent.parse(content, field="content")
    name, actor = job.project, job.load_actor()
    if version is not None:
        with job.database.read() as connection:
            name = repository.get_release(connection, actor, job.project, version).name
    options: dict[str, Any] = {
        "format": ExportFormat.ZIP if export_format is ExportFormat.DIRECTORY else export_format,
        "with_holdout": with_holdout,
        "progress": job.report_progress,
    }
    with create_recorded_scratch_directory(job.database) as directory:
        path = Path(directory, f"export{export_format.suffix or '.zip'}")
        if version is None or export_content in (ExportContent.ANNOTATIONS, ExportContent.HISTORY):
            is_history = export_content is ExportContent.HISTORY
            job.call_service(exports.export_annotations, job.project, version, path, history=is_history, **options)
        else:
            is_inputs_only = export_content is ExportContent.INPUTS
            job.call_service(exports.export_release, job.project, version, path, inputs_only=is_inputs_only, **options)
        return {"file": job.save_output(build_download_name(name, export_format, export_content), path)}


def run_llm_task(job: JobContext, task_id: int, max_calls: int | None) -> None:
    job.call_service(
        execution.run_task, job.project, task_id, max_calls=max_calls, job=job.id, progress=job.report_progress
    )


def audit_verdicts(job: JobContext, version: str, file_id: str, **options: Any) -> Mapping[str, Any]:
    audit = job.call_service(
        execution.audit_release_verdicts, job.project, version, job.read_upload(file_id), **options
    )
    return get_field_values(audit)


def add_runs(job: JobContext, version: str, file_id: str, options: Mapping[str, Any]) -> dict[str, object]:
    upload = job.read_upload(file_id)
    runs = job.call_service(scoring.add_runs, job.project, version, upload, progress=job.report_progress, **options)
    return {"runs": [run.id for run in runs]}


def score_predictions(
    job: JobContext,
    version: str,
    predictions: Sequence[str],
    is_comparison: bool,
    baseline: str | None = None,
    should_serialize: bool = False,
    **options: Any,
) -> object:
    """Score or compare runs for an API client. Each source is a stored file's id, or `run:12` for a stored run."""
    sources = [_resolve_source(job, name) for name in predictions]
    options |= {"baseline": _resolve_source(job, baseline) if baseline else None, "progress": job.report_progress}
    result = (
        job.call_service(scoring.compare_predictions, job.project, version, sources, **options)
        if is_comparison
        else job.call_service(scoring.score_predictions, job.project, version, sources[0], **options)
    )
    return serialize(result) if should_serialize else result


def _resolve_source(job: JobContext, name: str) -> Upload | str:
    # Only a run reference may stay a string: any other would be read as a path on the server.
    return job.read_upload(name) if parse_run_reference(name) is None else name
