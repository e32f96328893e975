"""The `policy` commands."""

import click

from goldset.cli.base import App, format_timestamp, json_option


@click.group()
def policy() -> None:
    """Write and import the clauses that annotators apply."""


@policy.command("import")
@click.argument("project")
@click.argument("file")
@click.option("--retire-missing", is_flag=True, help="Retire the clauses that the file does not have.")
@click.option("--dry-run", is_flag=True, help="Show what would change, without changing anything.")
@click.option("--encoding", help="The file's encoding, if it is not recognised.")
@json_option
@click.pass_obj
def import_policy(app: App, project: str, file: str, retire_missing: bool, dry_run: bool, encoding: str | None) -> None:
    """Add and update clauses from Markdown or a table.

    In Markdown each clause is a heading that starts with its code, as in "## HEALTH-1 Cures". A table has the columns
    code, title, text and examples.
    """
    result = app.workspace.policy.import_file(
        project, file, retire_missing=retire_missing, dry_run=dry_run, encoding=encoding
    )
    app.print_json(result)
    app.print_lines(result.summary)
    if result.kept:
        app.print_lines(f"Still in effect, though the file does not have them: {', '.join(result.kept)}.")
    if dry_run:
        app.print_lines("This was a dry run, and nothing was changed.")
    else:
        _print_affected_counts(app, project)


@policy.command("list")
@click.argument("project")
@json_option
@click.pass_obj
def list_clauses(app: App, project: str) -> None:
    """List the clauses in effect."""
    current_policy = app.workspace.policy.get(project)
    app.print_json(current_policy)
    if current_policy.clauses:
        app.print_table(
            ["Code", "Version", "Title"],
            [(clause.code, clause.version, clause.title) for clause in current_policy.clauses],
        )
    else:
        app.print_lines(f"There are no clauses yet. Add some with: goldset policy import {project} FILE")
    _print_affected_counts(app, project)


@policy.command()
@click.argument("project")
@click.argument("code")
@json_option
@click.pass_obj
def show(app: App, project: str, code: str) -> None:
    """Show every version of a clause, newest first."""
    versions = app.workspace.policy.versions(project, code)
    app.print_json({"versions": versions})
    for version in versions:
        clause, state = version.clause, ", retired" if version.retired else ""
        app.print_lines(
            f"{clause.code} {clause.title} (version {clause.version}{state}, {format_timestamp(version.at)})",
            clause.text,
        )
        app.print_lines(*(f"- {example}" for example in clause.examples), "")


@policy.command()
@click.argument("project")
@click.argument("code")
@click.option("--title", help="The clause's name.")
@click.option("--text", help="The rule, in Markdown.")
@click.option("--example", "examples", multiple=True, help="An example; repeatable. Replaces all existing examples.")
@json_option
@click.pass_obj
def write(app: App, project: str, code: str, title: str | None, text: str | None, examples: tuple[str, ...]) -> None:
    """Add a clause, or a new version of one. Omitted options keep their values."""
    clause = app.workspace.policy.write(project, code, title=title, text=text, examples=examples or None)
    app.print_json(clause)
    app.print_lines(f"{clause.code} is at version {clause.version}.")
    _print_affected_counts(app, project)


@policy.command()
@click.argument("project")
@click.argument("code")
@json_option
@click.pass_obj
def retire(app: App, project: str, code: str) -> None:
    """Retire a clause. Writing it again reactivates it."""
    app.workspace.policy.retire(project, code)
    app.print_json({"retired": code})
    app.print_lines(f"Retired {code}.")
    _print_affected_counts(app, project)


@policy.command()
@click.argument("project")
@click.argument("code")
@json_option
@click.pass_obj
def affected(app: App, project: str, code: str) -> None:
    """List the gold items that depend on an earlier version of a clause."""
    page = app.workspace.policy.affected(project, code, limit=1000)
    rows = list(page.rows)
    while page.next is not None:
        page = app.workspace.policy.affected(project, code, after=page.next, limit=1000)
        rows += page.rows
    app.print_json({"items": rows})
    app.print_lines(*(f"{row.id}\t{row.gold}\t{' '.join(row.excerpt.text.split())[:80]}" for row in rows))
    app.print_lines(f"Gold items that depend on an earlier version of {code}: {len(rows):,}.")


@policy.command()
@click.argument("project")
@click.argument("code")
@json_option
@click.pass_obj
def reopen(app: App, project: str, code: str) -> None:
    """Reopen the gold items that depend on an earlier version of a clause."""
    count = app.workspace.policy.reopen_affected(project, code)
    app.print_json({"reopened": count})
    app.print_lines(f"Items reopened: {count:,}.")


@policy.command()
@click.argument("project")
@click.argument("code")
@json_option
@click.pass_obj
def keep(app: App, project: str, code: str) -> None:
    """Confirm that the change to a clause does not affect earlier gold."""
    app.workspace.policy.keep_affected(project, code)
    app.print_json({"kept": code})
    app.print_lines(f"Kept the gold that depends on {code}.")


@policy.command()
@click.argument("project")
@click.argument("code")
@click.argument("id")
@click.option("--undo", is_flag=True, help="Stop showing it. It is still never assigned.")
@json_option
@click.pass_obj
def publish(app: App, project: str, code: str, id: str, undo: bool) -> None:
    """Publish a decided item to all members as a worked example of a clause. It is never assigned again."""
    (app.workspace.policy.unpublish if undo else app.workspace.policy.publish)(project, id, code)
    app.print_json({"id": id, "example_of": app.workspace.policy.example_of(project, id)})
    app.print_lines(f"{id} is {'no longer ' if undo else ''}a worked example of {code}.")


def _print_affected_counts(app: App, project_name: str) -> None:
    for code, count in app.workspace.policy.count_affected(project_name).items():
        app.print_lines(
            f"Gold items on an earlier version of {code}: {count:,}. See: goldset policy affected {project_name} {code}"
        )


COMMANDS = [policy]
