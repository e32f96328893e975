"""Writes a release in any export format."""

from dataclasses import dataclass, replace
from pathlib import Path

from goldset.datasets.directory_exports import open_bundle_writer, write_bundle, write_huggingface
from goldset.datasets.file_exports import write_single_file
from goldset.datasets.gold_set import GoldSet, compute_content_hash
from goldset.datasets.staging import stage_output
from goldset.datasets.tool_exports import write_tool_export
from goldset.domain.releases import TABLE_FORMATS, ExportFormat
from goldset.domain.reporting import Progress, ignore_progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param


@dataclass(frozen=True)
class ExportResult:
    """The result of exporting a release."""

    name: str
    path: Path
    format: ExportFormat
    items: int
    hash: str | None
    canary: str | None
    withheld: int = 0  # the number of omitted holdout items


def write_export(
    gold: GoldSet, path: Path, export_format: ExportFormat, *, force: bool = False, progress: Progress = ignore_progress
) -> ExportResult:
    """Write `gold` to `path` atomically. A Hugging Face directory is zipped if `path` ends in `.zip`."""
    is_zipped = export_format is ExportFormat.ZIP or (
        export_format is ExportFormat.HUGGINGFACE and path.suffix.lower() == ".zip"
    )
    with stage_output(path, is_directory=not export_format.suffix and not is_zipped, force=force) as staged_path:
        if export_format in TABLE_FORMATS:
            write_single_file(gold, staged_path, export_format, progress)
        elif export_format in (ExportFormat.DIRECTORY, ExportFormat.ZIP, ExportFormat.HUGGINGFACE):
            with open_bundle_writer(staged_path, zipped=is_zipped) as writer:
                (write_huggingface if export_format is ExportFormat.HUGGINGFACE else write_bundle)(
                    gold, writer, progress
                )
        else:
            write_tool_export(gold, staged_path, export_format, progress, as_json_lines=path.suffix.lower() == ".jsonl")
    return ExportResult(gold.name, path, export_format, len(gold), gold.hash, gold.canary)


def omit_holdout_items(gold: GoldSet) -> GoldSet:
    """Return the public items under a hash of their own. `gold` has the public manifest, whose counts cover them."""
    if not gold.holdout.any():
        return gold
    if gold.holdout.all():
        raise InvalidInputError(
            msg(
                "Every item of {name} is in the holdout. To export it, set {with_holdout}.",
                name=gold.name,
                with_holdout=param("with_holdout"),
            ),
            field="with_holdout",
        )
    public = gold.filter_items(~gold.holdout)
    public_hash = compute_content_hash(public)
    return replace(public, hash=public_hash, manifest={**gold.manifest, "items": len(public), "hash": public_hash})
