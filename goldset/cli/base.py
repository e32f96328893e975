"""Shared parts of the commands: the workspace, `--json`, output, progress, common options and exit statuses."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

import click
lazy from rich import box, progress
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from goldset.domain.enums import Split
from goldset.domain.reporting import Progress, ignore_progress
from goldset.domain.text import split_list
from goldset.errors import GoldsetError, InvalidInputError
from goldset.i18n import ParameterStyle, override_parameter_style, translate
from goldset.serialization import to_jsonable
lazy from goldset.workspace.root import open_workspace

if TYPE_CHECKING:
    from goldset.workspace.root import Workspace


def reject_repeated_options(command: click.Command, args: Sequence[str]) -> None:
    """Reject a repeated single-value option, of which click would silently keep the last value.

    `args` is checked for `command` and for the subcommands that it names. Other usage errors are left to click.
    """
    context = click.Context(command, resilient_parsing=True)
    _, remaining_args, parameters = command.make_parser(context).parse_args(list(args))
    for parameter, count in Counter(parameters).items():
        if not isinstance(parameter, click.Option) or parameter.multiple or count == 1:
            continue
        name = parameter.opts[0]
        if not parameter.is_flag:
            hint = " Separate several values with commas." if "," in (parameter.metavar or "") else ""
            raise click.BadOptionUsage(name, f"{name} must be given once; got it {count} times.{hint}")
        if name in args and (negations := [option for option in parameter.secondary_opts if option in args]):
            raise click.BadOptionUsage(name, f"{name} and {negations[0]} are mutually exclusive.")
    if not isinstance(command, click.Group) or not remaining_args:
        return
    if subcommand := command.get_command(context, remaining_args[0]):
        reject_repeated_options(subcommand, remaining_args[1:])


EXIT_CHECK_FAILED, EXIT_ERROR, EXIT_INTERRUPTED = 1, 2, 130
_MAX_PRINTED_PROBLEMS = 20  # more would scroll the cause off the screen


# These are escaped, so that users' text cannot send control sequences to the terminal.
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class App:
    """The state of one invocation, which a command receives from `click.pass_obj`."""

    def __init__(self, db: str | None) -> None:
        self.db = db
        self.json = False
        self._workspace: Workspace | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._workspace is not None:
            self._workspace.close()

    @property
    def workspace(self) -> Workspace:
        return self.open_workspace(create=False)

    def open_workspace(self, *, create: bool) -> Workspace:
        """Return the workspace, opening it on first use.

        Only a command that starts something passes `create=True`, so that a mistyped path creates no database.
        """
        if self._workspace is None:
            self._workspace = open_workspace(self.db, create=create)
        return self._workspace

    def print_json(self, value: object) -> None:
        """Print `value` as the command's one JSON object. Do nothing without `--json`."""
        if self.json:
            _write_json(to_jsonable(value))

    def print_lines(self, *lines: str) -> None:
        """Print human-readable lines. Do nothing with `--json`."""
        if not self.json:
            for line in lines:
                click.echo(escape_control_characters(line))

    def print_table(self, header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> None:
        """Print a human-readable table. Do nothing with `--json`."""
        if self.json:
            return
        table = Table(
            *(Column(Text(escape_control_characters(name)), overflow="fold") for name in header), box=box.SIMPLE_HEAD
        )
        for row in rows:
            table.add_row(*(Text("" if cell is None else escape_control_characters(str(cell))) for cell in row))
        if title:
            click.secho(escape_control_characters(title), bold=True)
        Console(width=None if sys.stdout.isatty() else 160).print(table)

    @contextmanager
    def show_progress(self) -> Iterator[Progress]:
        """Yield a progress callback, which draws a bar on standard error if that is a terminal."""
        if not sys.stderr.isatty():
            yield ignore_progress
            return
        columns = progress.TextColumn("{task.description}", markup=False), *progress.Progress.get_default_columns()[1:]
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Starting", total=None)
            yield lambda stage, done, total: bar.update(
                task, description=escape_control_characters(stage), completed=done, total=total
            )


class RootGroup(click.Group):
    """The top-level group, which converts an exception to an error message and an exit status."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["goldset.args"] = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        is_json = "--json" in ctx.args  # a usage error is raised before the option is parsed
        ctx.with_resource(override_parameter_style(ParameterStyle.FLAG))
        try:
            reject_repeated_options(self, ctx.meta["goldset.args"])
            return super().invoke(ctx)
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption) and error.option_name == "--db":
                error = click.UsageError("Put --db before the command: goldset --db PATH COMMAND", error.ctx)
            if is_json:
                _write_json(InvalidInputError(error.format_message()).to_dict())
            raise error from None
        except BrokenPipeError:
            raise
        except OSError as error:
            prefix = f"{error.filename}: " if error.filename else ""
            _exit_with_error(ctx, GoldsetError(f"{prefix}{error.strerror or error}"))
        except GoldsetError as error:
            _exit_with_error(ctx, error)
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)
            ctx.exit(EXIT_INTERRUPTED)


def json_option[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the `--json` option to `command`."""

    def store_flag(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.obj.json = value

    option = click.option(
        "--json", is_flag=True, expose_value=False, callback=store_flag, help="Write one JSON object."
    )
    return option(command)


def parse_comma_list(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str] | None:
    """Parse an option value of the form `A,B`. This is a click callback."""
    return None if value is None else split_list(value)


def parse_fraction(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    """Parse an option value of the form `0.2` or `20%`. This is a click callback."""
    try:
        return None if value is None else float(f"{value[:-1]}e-2" if value.endswith("%") else value)
    except ValueError:
        raise click.BadParameter(f"must be a fraction, such as 0.2 or 20%; got {value!r}.") from None


def combine_options[Command: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Combine several option decorators into one."""

    def apply_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_timestamp(timestamp: datetime) -> str:
    """Format `timestamp` in the local time zone, to the minute."""
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}"


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def _exit_with_error(context: click.Context, error: GoldsetError) -> None:
    problems = error.problems
    if len(problems) > _MAX_PRINTED_PROBLEMS + 1:
        problems = (*problems[:_MAX_PRINTED_PROBLEMS], "… (--json lists more)")
    lines = map(translate, [error.message, *problems])  # another thread creates messages in the default style
    click.echo(escape_control_characters("Error: " + "\n  ".join(lines)), err=True)
    if context.obj is not None and context.obj.json:
        _write_json(error.to_dict())
    context.exit(EXIT_ERROR)


def _write_json(data: object) -> None:
    click.echo(json.dumps(data, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace"))


# The value is None when the option is omitted, because a `holdout.` gate then implies `all`.
split_option = click.option(
    "--split",
    type=click.Choice([split.value for split in Split]),
    help="The release's items to use.  [default: public]",
)
