"""The `goldset` command, which registers the `COMMANDS` of each module."""

import click

from goldset.cli import (
    imports,
    items,
    judging,
    maintenance,
    overlap,
    planning,
    policy,
    projects,
    quality,
    releases,
    scoring,
    server,
)
from goldset.cli.base import App, RootGroup

COMMAND_MODULES = (
    imports,
    items,
    judging,
    maintenance,
    overlap,
    planning,
    policy,
    projects,
    quality,
    releases,
    scoring,
    server,
)


@click.group(cls=RootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--db", metavar="PATH_OR_URL", help="The database. Default: GOLDSET_DB, else ./goldset.db.")
@click.version_option(package_name="goldset")
@click.pass_context
def main(context: click.Context, db: str | None) -> None:
    """Build a golden set, release it, and score models against it.

    New here? Run `goldset demo`.
    """
    context.obj = context.with_resource(App(db))


for _module in COMMAND_MODULES:
    for _command in _module.COMMANDS:
        main.add_command(_command)
