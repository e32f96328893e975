"""The `release`, `export` and `verify` commands."""

import signal
from collections.abc import Sequence

import click

import goldset
from goldset.cli.base import EXIT_CHECK_FAILED, App, format_count, format_timestamp, json_option, parse_fraction
from goldset.domain.releases import ExportFormat, split_reference

_MAX_PRINTED_IDS = 20


@click.group()
def release() -> None:
    """Make, list and compare immutable versions of the gold."""


@release.command("create")
@click.argument("project")
@click.argument("version")
@click.option("--note", default="", help="What changed since the last release. Engineers can read it.")
@click.option(
    "--skip-unsettled",
    is_flag=True,
    help="Leave out disputed items, half-labelled items and gold under a changed clause, instead of refusing.",
)
@click.option("--sample", type=int, metavar="N", help="Draw this many gold items to the project's target distribution.")
@click.option(
    "--holdout", callback=parse_fraction, metavar="SHARE", help="Keep this share's answers private, such as 20%."
)
@click.option("--seed", default=0, show_default=True, help="For the sample and the holdout.")
@json_option
@click.pass_obj
def create_release(
    app: App,
    project: str,
    version: str,
    note: str,
    skip_unsettled: bool,
    sample: int | None,
    holdout: float | None,
    seed: int,
) -> None:
    """Release PROJECT's gold items as VERSION."""
    with app.show_progress() as progress:
        new_release = app.workspace.releases.create(
            project,
            version,
            note=note,
            skip_unsettled=skip_unsettled,
            sample=sample,
            holdout=holdout,
            seed=seed,
            progress=progress,
        )
    app.print_json(new_release)
    app.print_lines(
        f"Released {new_release.name} with {format_count(new_release.items, 'item')}.", f"Hash: {new_release.hash}"
    )
    if omitted_counts := [
        f"{count:,} {reason.replace('_', ' ')}" for reason, count in new_release.manifest["left_out"].items() if count
    ]:
        app.print_lines(f"Left out: {', '.join(omitted_counts)}.")
    if new_release.holdout:
        holdout_share = new_release.holdout / new_release.items
        app.print_lines(f"Private holdout: {format_count(new_release.holdout, 'item')} ({holdout_share:.0%}).")
        if exposed_count := new_release.manifest["holdout"]["with_public_kin"]:
            app.print_lines(
                f"Of those, {exposed_count:,} share a group with, or nearly repeat, an item that was already public."
            )


@release.command("list")
@click.argument("project")
@json_option
@click.pass_obj
def list_releases(app: App, project: str) -> None:
    """List PROJECT's releases, newest first."""
    releases = app.workspace.releases.list(project)
    app.print_json({"releases": releases})
    if not releases:
        app.print_lines(f"There is no release yet. Make one with: goldset release create {project} v1")
        return
    rows = [
        (
            stored_release.version + (" (withdrawn)" if stored_release.withdrawn_at else ""),
            f"{stored_release.items:,}",
            f"{stored_release.holdout:,}",
            stored_release.hash[:12],
            format_timestamp(stored_release.created_at),
            stored_release.note,
        )
        for stored_release in releases
    ]
    app.print_table(("Version", "Items", "Holdout", "Hash", "Made", "Note"), rows)


@release.command("diff")
@click.argument("before", metavar="PROJECT@A")
@click.argument("after", metavar="PROJECT@B")
@json_option
@click.pass_obj
def diff_releases(app: App, before: str, after: str) -> None:
    """List the items that were added, removed or changed between two releases."""
    difference = app.workspace.releases.diff(*split_reference(before), after)
    app.print_json(difference)
    app.print_lines(
        f"From {difference.before} to {difference.after}: {format_count(difference.unchanged, 'item')} unchanged."
    )
    for change_type in (
        "added",
        "removed",
        "relabelled",
        "recategorised",
        "edited",
        "clauses_changed",
        "evidence_changed",
    ):
        if ids := getattr(difference, change_type):
            app.print_lines(f"{change_type.replace('_', ' ').capitalize()} ({len(ids):,}): {_format_ids(ids)}")
    if difference.labels_changed:
        app.print_lines("The labels, or which of them are positive, differ.")
    if difference.fields_changed:
        app.print_lines("The names, types or order of the fields differ.")


@click.command()
@click.argument("source", metavar="PROJECT@VERSION")
@click.argument("path")
@click.option(
    "--format",
    type=click.Choice([export_format.value for export_format in ExportFormat]),
    help="By default, what PATH ends in.",
)
@click.option("--inputs-only", is_flag=True, help="Write what a model is given, with no gold labels.")
@click.option(
    "--annotations",
    is_flag=True,
    help="Write a row for each annotation. With no @VERSION, the project's as they stand.",
)
@click.option("--history", is_flag=True, help="Write a project's annotations with every revision and round.")
@click.option("--with-holdout", is_flag=True, help="Include the private holdout's items.")
@click.option("--force", is_flag=True, help="Replace PATH if it exists.")
@json_option
@click.pass_obj
def export(
    app: App,
    source: str,
    path: str,
    format: str | None,
    inputs_only: bool,
    annotations: bool,
    history: bool,
    with_holdout: bool,
    force: bool,
) -> None:
    """Write a release to PATH: a directory, .zip, .jsonl, .csv, .xlsx or .parquet, or a form for another tool."""
    if inputs_only and (annotations or history):
        raise click.UsageError("Choose --inputs-only or --annotations, not both.")
    # Handle SIGTERM like Ctrl-C, so that the partial output is removed.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, previous_handler))
    releases = app.workspace.releases
    if annotations or history:
        project, version = split_reference(source) if "@" in source else (source, None)
        with app.show_progress() as progress:
            annotation_export = releases.export_annotations(
                project,
                version,
                path,
                format=format,
                history=history,
                with_holdout=with_holdout,
                force=force,
                progress=progress,
            )
        app.print_json(annotation_export)
        app.print_lines(
            f"Wrote {annotation_export.annotations:,} annotations of {annotation_export.name} "
            f"to {annotation_export.path}."
        )
        return
    with app.show_progress() as progress:
        result = releases.export(
            *split_reference(source),
            path,
            format=format,
            inputs_only=inputs_only,
            with_holdout=with_holdout,
            force=force,
            progress=progress,
        )
    app.print_json(result)
    app.print_lines(
        f"Wrote {format_count(result.items, 'item')} of {result.name} to {result.path}.", f"Hash: {result.hash}"
    )
    if result.withheld:
        app.print_lines(
            f"The holdout ({format_count(result.withheld, 'item')}) is omitted, "
            "so this copy has its own hash. --with-holdout includes it."
        )


@click.command()
@click.argument("path")
@json_option
@click.pass_obj
def verify(app: App, path: str) -> None:
    """Check that an export is exactly what goldset wrote. Needs no database, and exits 1 if anything differs."""
    verification = goldset.verify(path)
    app.print_json(verification)
    if not verification.ok:
        app.print_lines(f"{path} is not as it was exported.", *(f"  {problem}" for problem in verification.problems))
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
    app.print_lines(
        f"{path} is {verification.name}, unchanged, with {format_count(verification.items or 0, 'item')}.",
        f"Hash: {verification.hash}",
    )


def _format_ids(ids: Sequence[str]) -> str:
    return ", ".join(ids[:_MAX_PRINTED_IDS]) + (", … (--json lists all)" if len(ids) > _MAX_PRINTED_IDS else "")


COMMANDS = [release, export, verify]
