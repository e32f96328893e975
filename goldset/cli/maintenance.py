"""The `backup`, `restore`, `check` and `erase` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from goldset.cli.base import EXIT_CHECK_FAILED, App, escape_control_characters, format_timestamp, json_option
from goldset.errors import CancelledError
lazy from goldset.workspace import maintenance

if TYPE_CHECKING:
    from goldset.services.maintenance.erasure import ItemReference
    from goldset.services.maintenance.integrity import IntegrityReport

_EXTERNAL_COPIES_NOTICE = "Backups and exports that were made before now are unchanged: delete or replace them."
_yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


@click.command()
@click.argument("path")
@click.option("--force", is_flag=True, help="Replace an earlier backup at PATH.")
@json_option
@click.pass_obj
def backup(app: App, path: str, force: bool) -> None:
    """Write the whole database to one file. The server can keep running.

    If PATH is a directory, the file is created in it with a timestamped name.
    """
    with app.show_progress() as progress:
        result = app.workspace.upkeep.backup(path, force=force, progress=progress)
    app.print_json(result)
    app.print_lines(
        f"Wrote {result.path} ({result.size / 10**6:,.1f} MB). It holds the gold and the accounts, so keep it private."
    )


@click.command()
@click.argument("path")
@click.option("--force", is_flag=True, help="Replace all data in the database, after making a safety copy.")
@click.option("--dry-run", is_flag=True, help="Only check the backup. Exits 1 on damage.")
@click.option("--allow-damage", is_flag=True, help="Restore the backup even if `check` finds damage in it.")
@click.option(
    "--safety-directory",
    metavar="DIRECTORY",
    help="Where --force writes its safety copy. Default: beside the SQLite file, or else beside the backup.",
)
@json_option
@click.pass_obj
def restore(app: App, path: str, force: bool, dry_run: bool, allow_damage: bool, safety_directory: str | None) -> None:
    """Verify a backup and restore it into the database, which may be SQLite or PostgreSQL."""
    with app.show_progress() as progress:
        result = maintenance.restore(
            path,
            app.db,
            force=force,
            dry_run=dry_run,
            allow_damage=allow_damage,
            safety_directory=safety_directory,
            progress=progress,
        )
    app.print_json(result)
    backup_time = format_timestamp(result.created_at)
    app.print_lines(
        f"The backup is from {backup_time}."
        if dry_run
        else f"Restored the backup of {backup_time}. Everyone must sign in again."
    )
    if count_text := ", ".join(f"{name} {count:,}" for name, count in (result.discarded or {}).items() if count):
        app.print_lines(f"{'A restore would discard' if dry_run else 'Discarded'} what the backup lacks: {count_text}.")
    if result.safety_copy:
        app.print_lines(f"The replaced data is in {result.safety_copy}. To undo, restore that file.")
    if result.set_aside:
        app.print_lines(f"The file that could not be read is now {result.set_aside}.")
    _print_integrity_report(app, result.check)
    if dry_run and not result.check.ok:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)


@click.command()
@json_option
@click.pass_obj
def check(app: App) -> None:
    """Verify the database, every derived state, image and release. Exits 1 on damage."""
    with app.show_progress() as progress:
        report = maintenance.check(app.db, progress=progress)
    app.print_json(report)
    _print_integrity_report(app, report)
    if not report.ok:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)


@click.group()
def erase() -> None:
    """Permanently erase an item's content or a person's identity."""


@erase.command()
@click.argument("project")
@click.argument("id")
@_yes_option
@json_option
@click.pass_obj
def item(app: App, project: str, id: str, yes: bool) -> None:
    """Erase an item's content and rationales, and withdraw the releases that contain it."""
    if not yes:
        preview = app.workspace.upkeep.preview_item_erasure(project, id)
        _confirm_erasure(
            f"This erases the content of {id} in {preview.project}, and that project's jobs, uploads and downloads.",
            f"Releases that it withdraws, deleting their runs and scans: {', '.join(preview.withdrawn) or 'none'}.",
            *(f"It deletes {path}." for path in preview.deleted_paths),
        )
    erasure = app.workspace.upkeep.erase_item(project, id)
    app.print_json(erasure)
    app.print_lines(
        f"Erased {id}. Withdrawn releases: {', '.join(erasure.withdrawn) or 'none'}.", _EXTERNAL_COPIES_NOTICE
    )
    _print_deleted_paths(app, erasure.deleted_paths)
    _print_item_references(app, "These items have the same text or image, and were not erased", erasure.copies)


@erase.command()
@click.argument("name")
@_yes_option
@json_option
@click.pass_obj
def person(app: App, name: str, yes: bool) -> None:
    """Erase the name and account of a user or an imported annotator. Their annotations are kept."""
    if not yes:
        preview = app.workspace.upkeep.preview_person_erasure(name)
        _confirm_erasure(
            f"This erases the identity of {name}, and the jobs, uploads and downloads of their projects.",
            f"Their projects: {', '.join(preview.projects) or 'none'}.",
            *(f"It deletes {path}." for path in preview.deleted_paths),
        )
    erasure = app.workspace.upkeep.erase_person(name)
    app.print_json(erasure)
    app.print_lines("Erased. Their annotations are kept under a placeholder name.", _EXTERNAL_COPIES_NOTICE)
    _print_deleted_paths(app, erasure.deleted_paths)
    _print_item_references(
        app, "The content or rationales of these items contain the name, and were not erased", erasure.mentions
    )


@erase.command()
@click.argument("directories", metavar="[DIRECTORY]...", nargs=-1)
@json_option
@click.pass_obj
def traces(app: App, directories: tuple[str, ...]) -> None:
    """Finish an erasure: delete goldset's own copies of the data, and rewrite the database's files.

    Each DIRECTORY is also searched for temporary files of a killed backup or export.
    """
    deleted_paths = app.workspace.upkeep.erase_traces(directories)
    app.print_json({"done": True, "deleted_paths": deleted_paths})
    _print_deleted_paths(app, deleted_paths)
    app.print_lines("The database's free space now contains no erased data.")


def _print_deleted_paths(app: App, paths: Sequence[Path]) -> None:
    app.print_lines(*(f"Deleted {path}." for path in paths))


def _confirm_erasure(*lines: str) -> None:
    """Print `lines` and ask for confirmation. Raise an error if the user declines."""
    click.echo(escape_control_characters("\n".join(lines)), err=True)
    try:
        click.confirm("This cannot be undone. Continue?", abort=True, err=True)
    except click.Abort:
        raise CancelledError("Nothing was erased. In a script, add --yes.") from None


def _print_item_references(app: App, title: str, references: Sequence[ItemReference]) -> None:
    if references:
        app.print_table(["Project", "Id"], ([reference.project, reference.id] for reference in references), title=title)


def _print_integrity_report(app: App, report: IntegrityReport) -> None:
    if not report.ok:
        app.print_lines("Damage was found:", *(f"  {problem}" for problem in report.problems))
        return
    names = "projects", "items", "annotations", "images", "releases"
    app.print_lines("No damage was found. " + " ".join(f"{name.title()}: {getattr(report, name):,}." for name in names))
    if report.last_changed_at:
        app.print_lines(f"The newest change in it is from {format_timestamp(report.last_changed_at)}.")


COMMANDS = [backup, restore, check, erase]
