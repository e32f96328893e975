"""The `project`, `status`, `log` and `user` commands."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from goldset.cli.base import App, format_count, format_timestamp, json_option, parse_comma_list
from goldset.domain.enums import Role, TaskKind
from goldset.domain.field_requests import format_fields

if TYPE_CHECKING:
    from goldset.services.members import Invitation
    from goldset.services.status import ProjectStatus


@click.group("project")
def project_group() -> None:
    """Create, list and change projects."""


@project_group.command()
@click.argument("name")
@click.option("--kind", type=click.Choice([kind.value for kind in TaskKind], case_sensitive=False), default="review")
@click.option(
    "--labels", callback=parse_comma_list, metavar="A,B", help="For a scale, lowest first. Default for a review: NG,OK."
)
@click.option("--positive", callback=parse_comma_list, metavar="A", help='The labels that mean "flag it". Default: NG.')
@click.option(
    "--fields",
    callback=parse_comma_list,
    metavar="NAME,NAME",
    help="The items' fields, instead of one text. Each may end in :text, :image or :messages.",
)
@click.option("--quorum", type=int, default=2, show_default=True, help="How many people label each item.")
@json_option
@click.pass_obj
def create(app: App, /, name: str, **options: Any) -> None:
    """Create a project, and the database if there is none."""
    project = app.open_workspace(create=True).projects.create(name, **options)
    app.print_json(project)
    positive_note = f" (positive: {', '.join(project.labels.positive)})" if project.labels.positive else ""
    app.print_lines(
        f"Made {project.name}, with the labels {', '.join(project.labels.names)}{positive_note} "
        f"and a quorum of {project.quorum}.",
        *([f"Fields: {format_fields(project.fields)}."] if project.named_fields else []),
        *([_format_positive_warning(project.name)] if project.needs_positive_choice else []),
        f"Next: goldset import {project.name} FILE",
    )


@project_group.command("list")
@json_option
@click.pass_obj
def list_projects(app: App) -> None:
    """List the projects."""
    projects = app.workspace.projects.list()
    app.print_json({"projects": projects})
    app.print_table(
        ["Project", "Kind", "Labels", "Quorum", "Items", ""],
        (
            [
                project.name,
                project.kind,
                ", ".join(project.labels.names),
                project.quorum,
                project.item_count,
                "archived" if project.archived else "",
            ]
            for project in projects
        ),
    )


@project_group.command()
@click.argument("project")
@click.option("--quorum", type=int, help="How many people label each item.")
@click.option("--positive", callback=parse_comma_list, metavar="A", help='The labels that mean "flag it".')
@click.option(
    "--needs-same-clauses/--no-needs-same-clauses",
    default=None,
    help="Dispute an item whose positive annotations cite different clauses.",
)
@click.option("--dry-run", is_flag=True, help="Show how the counts would change, without changing them.")
@json_option
@click.pass_obj
def rules(app: App, /, project: str, dry_run: bool, **changes: Any) -> None:
    """Change the rules that make an item gold. All annotations are kept."""
    projects = app.workspace.projects
    preview = projects.preview_rules(project, **changes)
    if not dry_run:
        projects.change_rules(project, **changes)
    app.print_json(preview)
    app.print_table(
        ["State", "Before", "After"], ([state, count, preview.after[state]] for state, count in preview.before.items())
    )
    app.print_lines("Nothing was changed." if dry_run else f"Changed. Items in another state: {preview.moved:,}.")


@project_group.command("set")
@click.argument("project")
@click.option("--question", help="Shown above the labels on the annotation page.")
@click.option("--describe", "descriptions", multiple=True, help="What a label means. Give one for each, in order.")
@click.option("--content-warning", help="Shown before the first item.")
@click.option("--needs-clause/--no-needs-clause", default=None, help="A positive label must cite a clause.")
@click.option(
    "--needs-evidence/--no-needs-evidence", default=None, help="A violated clause must have an evidence span."
)
@click.option("--owner-annotates/--no-owner-annotates", default=None, help="The gold owner labels too.")
@click.option(
    "--show", "shown_columns", callback=parse_comma_list, metavar="COL,COL", help="Metadata that annotators see."
)
@click.option("--check-rate", type=float, help="The fraction of assignments that are control items, from 0 to 0.5.")
@click.option("--lease-minutes", type=int, help="How long an assigned item stays leased to its annotator.")
@click.option("--holdout-runs", type=int, help="How many holdout submissions engineers may make, over all releases.")
@click.option(
    "--acceptance-gate",
    "acceptance_gates",
    metavar="GATE",
    multiple=True,
    help="What a holdout submission must pass. Repeat for each gate; '' removes them all.",
)
@json_option
@click.pass_obj
def change_settings(app: App, /, project: str, **options: Any) -> None:
    """Change a project's settings, and show them all."""
    changes = {name: value for name, value in options.items() if value not in (None, ())}
    if "acceptance_gates" in changes:
        changes["acceptance_gates"] = [gate for gate in changes["acceptance_gates"] if gate]
    updated_project = app.workspace.projects.change_settings(project, **changes)
    app.print_json(updated_project)
    app.print_table(["Setting", "Value"], ([name, getattr(updated_project.settings, name)] for name in sorted(options)))


@project_group.command("rename-label")
@click.argument("project")
@click.argument("old")
@click.argument("new")
@json_option
@click.pass_obj
def rename_label(app: App, project: str, old: str, new: str) -> None:
    """Rename a label, in annotations and decisions too. Earlier releases keep the old name."""
    updated_project = app.workspace.projects.rename_label(project, old, new)
    app.print_json(updated_project)
    app.print_lines(f"The labels are now {', '.join(updated_project.labels.names)}.")


@project_group.command("add-label")
@click.argument("project")
@click.argument("name")
@json_option
@click.pass_obj
def add_label(app: App, project: str, name: str) -> None:
    """Append a label to the project's labels."""
    updated_project = app.workspace.projects.add_label(project, name)
    app.print_json(updated_project)
    app.print_lines(f"The labels are now {', '.join(updated_project.labels.names)}.")


@project_group.command()
@click.argument("project")
@click.option("--undo", is_flag=True, help="Unarchive the project.")
@json_option
@click.pass_obj
def archive(app: App, project: str, undo: bool) -> None:
    """Stop labelling, imports, decisions and releases. The project can still be read, exported and scored against."""
    updated_project = app.workspace.projects.archive(project, archived=not undo)
    app.print_json(updated_project)
    app.print_lines(f"{updated_project.name} is {'archived' if updated_project.archived else 'in use again'}.")


@click.command()
@click.argument("project")
@json_option
@click.pass_obj
def status(app: App, project: str) -> None:
    """Show the number of items in each state in PROJECT, and what blocks its progress."""
    project_status = app.workspace.projects.status(project)
    app.print_json(project_status)
    app.print_lines(
        f"{project_status.project}: {project_status.gold:,} of {project_status.items:,} items are gold, "
        f"from {project_status.annotations:,} annotations.",
        f"  gold      {project_status.gold:>9,}",
        f"  disputed  {project_status.disputed:>9,}",
        f"  open      {project_status.open:>9,}"
        + (f"  ({project_status.silver:,} silver)" if project_status.silver else ""),
        f"  excluded  {project_status.excluded:>9,}",
    )
    if (loaded_project := app.workspace.projects.get(project)).named_fields:
        app.print_lines(f"Fields: {format_fields(loaded_project.fields)}.")
    if project_status.stuck:
        app.print_lines(f"Open items that cannot reach their quorum: {project_status.stuck:,}. {project_status.remedy}")
    app.print_lines(*format_status_warnings(project_status))
    if project_status.disputed:
        app.print_lines(format_dispute_instructions(project_status.project))


@click.command()
@click.argument("project", required=False)
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--after", type=int, help="The `next` of the previous page.")
@json_option
@click.pass_obj
def log(app: App, project: str | None, limit: int, after: int | None) -> None:
    """Show the audit log of PROJECT or, with no project, of the server's accounts."""
    page = app.workspace.projects.log(project, after=after, limit=limit)
    app.print_json({"events": page.rows, "next": page.next})
    app.print_table(
        ["Time", "User", "Event", "Subject"],
        (
            [format_timestamp(event.at), event.by or "command line", event.message, event.about or event.item]
            for event in page.rows
        ),
    )
    if page.next:
        app.print_lines(f"Older: --after {page.next}")


def format_status_warnings(status: ProjectStatus) -> list[str]:
    """Return a paragraph, with its remedy, for each condition under which the project can make wrong gold."""
    warnings = [_format_positive_warning(status.project)] if status.needs_positive_choice else []
    for collision in status.name_collisions:
        names = [collision.annotator, collision.member]
        separator = ["--"] if any(name.startswith("-") for name in names) else []
        match_arguments = shlex.join([status.project, *separator, *names])
        separate_arguments = shlex.join([status.project, "--different-person", *separator, collision.annotator])
        warnings.append(
            f"The imported annotator {collision.annotator} and the member {collision.member} have the same name "
            f"but count as two people, on {format_count(collision.gold_item_count, 'gold item')} so far.\n"
            f"  Same person (recomputes the gold): goldset match {match_arguments}\n"
            f"  Different people: goldset match {separate_arguments}"
        )
    return warnings


def _format_positive_warning(project_name: str) -> str:
    return (
        "No label is positive, so labels are not checked against categories, and none needs a rationale or a clause.\n"
        f"  Choose them (recomputes the gold): goldset project rules {project_name} --positive LABEL\n"
        f"  Confirm that there is none: goldset project rules {project_name} --positive ''"
    )


def format_dispute_instructions(project_name: str) -> str:
    return (
        "Resolve the disputes in the browser (goldset serve), or from a table of id and decision:\n"
        f"  goldset item list {project_name} --state disputed\n"
        f"  goldset resolve {project_name} FILE"
    )


ROLE_CHOICE = click.Choice([role.value for role in Role], case_sensitive=False)


@click.group()
def user() -> None:
    """Add users, change their roles, and create their links and tokens."""


@user.command()
@click.argument("name")
@click.option("--project", required=True)
@click.option(
    "--role", type=ROLE_CHOICE, default="annotator", show_default=True, help="Adding an owner transfers that role."
)
@click.option("--different-person", is_flag=True, help="They are not the imported annotator who has the same name.")
@json_option
@click.pass_obj
def add(app: App, name: str, project: str, role: str, different_person: bool) -> None:
    """Add a user to a project, and print the link to send them."""
    _print_invitation(app, app.workspace.people.add(project, name, role, different_person=different_person))


@user.command()
@click.argument("name")
@json_option
@click.pass_obj
def link(app: App, name: str) -> None:
    """Print a new link that sets a user's password."""
    _print_invitation(app, app.workspace.people.new_link(name))


@user.command()
@click.argument("name")
@click.option("--for", "purpose", default="token", help="The token's purpose, to distinguish it from others.")
@json_option
@click.pass_obj
def token(app: App, name: str, purpose: str) -> None:
    """Print a new token for the JSON API. It has the user's permissions, and cannot be shown again."""
    secret = app.workspace.acting_as(name).accounts.create_token(purpose)
    app.print_json({"token": secret})
    app.print_lines(secret)


@user.command("list")
@click.option("--project", help="List this project's members. Default: every account.")
@json_option
@click.pass_obj
def list_users(app: App, project: str | None) -> None:
    """List a project's members, or the server's accounts."""
    if project is None:
        accounts = app.workspace.accounts.list()
        app.print_json({"users": accounts})
        app.print_table(
            ["Name", "Admin", "Active", "Joined"],
            ([account.name, account.is_admin, account.active, account.has_joined] for account in accounts),
        )
        return
    members = app.workspace.people.list(project)
    app.print_json({"users": members})
    app.print_table(
        ["Name", "Pseudonym", "Role", "Active", "Annotations", "Cap"],
        (
            [member.name, member.pseudonym, member.role or "imported", member.active, member.labelled, member.cap]
            for member in members
        ),
    )


@user.command("set")
@click.argument("name")
@click.option("--project", help="Change the user in this project only.")
@click.option("--role", type=ROLE_CHOICE)
@click.option("--cap", type=int, help="Their maximum number of annotations in the project. 0 means no limit.")
@click.option("--active/--inactive", default=None, help="Their annotations are kept either way.")
@click.option("--admin/--no-admin", default=None)
@json_option
@click.pass_obj
def change_user(
    app: App, name: str, project: str | None, role: str | None, cap: int | None, active: bool | None, admin: bool | None
) -> None:
    """Change a user's role or cap, deactivate them, or make them an admin."""
    if project is None and (role or cap is not None):
        raise click.UsageError("--role and --cap need --project.")
    if project is not None and admin is not None:
        raise click.UsageError("--admin and --no-admin apply to the whole server; omit --project.")
    if project is None:
        app.workspace.accounts.change(name, is_admin=admin, active=active)
    else:
        app.workspace.people.change(project, name, role=role, active=active, cap=cap)
    app.print_json({"name": name})
    app.print_lines(f"Changed {name}.")


def _print_invitation(app: App, invitation: Invitation) -> None:
    app.print_json(invitation)
    if invitation.matched_annotator:
        app.print_lines(
            f"The imported annotations of {invitation.matched_annotator} now count as those of {invitation.name}."
        )
    if invitation.sets_password:
        app.print_lines(f"Send {invitation.name} this link. It works once, for 7 days:", invitation.invite_url)
    else:
        app.print_lines(f"{invitation.name} signs in as before, at:", invitation.invite_url)


COMMANDS = [project_group, status, log, user]
