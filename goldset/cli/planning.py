"""Planning, candidate selection and silver audit commands."""

import re
from typing import TYPE_CHECKING, Any

import click

from goldset.cli.base import EXIT_CHECK_FAILED, App, json_option, parse_comma_list

if TYPE_CHECKING:
    from goldset.services.planning import CategoryPlan, ProjectPlan
    from goldset.services.silver_audits import SilverBatch


_BAR_WIDTH = 40


def _parse_ranges(context: click.Context, parameter: click.Parameter, value: str | None) -> list[int] | None:
    if value is not None and not re.fullmatch(r"\d{1,3}-\d{1,3}(,\d{1,3}-\d{1,3}){3}", value.replace(" ", "")):
        raise click.BadParameter(f"Expected four ranges, as in 30-40,40-50,10-15,10-15; got {value!r}.")
    return None if value is None else [int(number) for number in re.findall(r"\d+", value)]


@click.command()
@click.argument("project")
@click.option("--size", type=int, help="Set the target size.")
@click.option(
    "--mix", type=click.Choice(["balanced", "recall", "precision"]), help="Set the target category distribution."
)
@click.option(
    "--ranges",
    callback=_parse_ranges,
    metavar="30-40,40-50,10-15,10-15",
    help="Set a custom distribution, in percent: violations, safe items, traps, edge cases.",
)
@click.option("--recall", type=float, default=0.8, show_default=True, help="The recall that the intervals assume.")
@json_option
@click.pass_obj
def plan(app: App, project: str, size: int | None, mix: str | None, ranges: list[int] | None, recall: float) -> None:
    """Compare PROJECT's category distribution with its target, and list what to add."""
    if mix and ranges:
        raise click.UsageError("Give --mix or --ranges, not both.")
    target: dict[str, Any] = {"target_size": size, "mix": "own" if ranges else mix, "own_mix": ranges}
    if changes := {name: value for name, value in target.items() if value is not None}:
        app.workspace.plans.get(project, recall=recall)  # validate `recall` before changing the settings
        app.workspace.projects.change_settings(project, **changes)
    project_plan = app.workspace.plans.get(project, recall=recall)
    app.print_json(project_plan)
    app.print_lines(project_plan.summary, *(f"  - {advice}" for advice in project_plan.advice))
    if not project_plan.categories:
        return
    app.print_table(
        ["Category", "Items", "Share", f"Target ({project_plan.mix})", "Share, with the target in brackets", "Silver"],
        (
            [
                row.category,
                row.items,
                f"{row.share or 0:.1%}",
                f"{row.low:.0%} to {row.high:.0%}",
                _format_share_bar(row),
                row.silver or "",
            ]
            for row in project_plan.categories
        ),
    )
    _print_recall_margins(app, project_plan)


@click.command()
@click.argument("project")
@click.argument("file")
@click.option("--count", type=int, default=100, show_default=True, help="How many items to pick.")
@click.option("--scores", callback=parse_comma_list, metavar="COL,COL", help="A column of scores for each model.")
@click.option("--threshold", type=float, default=0.5, show_default=True, help="A score flags an item from here up.")
@click.option("--id", metavar="COL")
@click.option("--text", metavar="COL")
@click.option("--fields", callback=parse_comma_list, metavar="COL,COL", help="The columns of named fields.")
@click.option("--category", metavar="COL")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
@click.option("--encoding", metavar="NAME", help="The file's encoding, if it is misread.")
@click.option("--dry-run", is_flag=True, help="Show what would be picked, and store nothing.")
@json_option
@click.pass_obj
def pick(app: App, /, project: str, file: str, **options: Any) -> None:
    """Import the items of a large scored FILE that are most worth labelling.

    They are those where models disagree, from underrepresented categories, and near the threshold.
    A release records this.
    """
    with app.show_progress() as progress:
        result = app.workspace.plans.pick(project, file, progress=progress, **options)
    app.print_json(result)
    verb = "Would pick" if result.dry_run else "Picked"
    app.print_lines(
        f"{verb} {result.added:,} of {result.rows:,} rows, by {', '.join(result.scores)}.",
        *(f"  {reason.caption}: {len(ids):,}" for reason, ids in result.picked.items()),
    )


def _format_share_bar(category_plan: CategoryPlan) -> str:
    cells = list(("#" * round((category_plan.share or 0) * _BAR_WIDTH)).ljust(_BAR_WIDTH + 1, "."))
    cells[round(category_plan.high * _BAR_WIDTH)], cells[round(category_plan.low * _BAR_WIDTH)] = "]", "["
    return "".join(cells)


def _print_recall_margins(app: App, project_plan: ProjectPlan) -> None:
    rows = [
        ("Now", project_plan.now),
        ("At the target", project_plan.at_target),
        *(("Narrower", entry) for entry in project_plan.narrower),
    ]
    app.print_table(
        ["", "Items", "Violations", "95% interval"],
        (
            [name, f"{entry.items:,}", f"{entry.violations:,}", f"±{entry.margin * 100:.1f} points"]
            for name, entry in rows
            if entry
        ),
        title=f"How well a recall of {project_plan.recall:.0%} can be measured",
    )


@click.command()
@click.argument("project")
@click.option("--start", is_flag=True, help="Fix the sampling plan, draw the sample and give it to the annotators.")
@click.option("--promote", is_flag=True, help="Make the rest of a batch that passed gold.")
@click.option("--review-all", is_flag=True, help="Give all that is still silver to the annotators.")
@click.option("--batch", type=int, help="Which batch, if several have silver. Alone, it exits 1 if that audit failed.")
@click.option("--limit", type=float, default=0.05, show_default=True, help="The batch's maximum error rate.")
@click.option("--errors", type=int, help="With --start: the errors to allow. Default: 3, or fewer in a small batch.")
@click.option("--sample", type=int, help="With --start: the sample's size, in place of --errors.")
@click.option("--seed", type=int, help="With --start. Default: a random one, which is recorded.")
@json_option
@click.pass_obj
def audit(app: App, /, project: str, batch: int | None, limit: float, **options: Any) -> None:
    """Show PROJECT's silver batches and their audits, or act on one.

    An audit has annotators label a random sample blind. There is no verdict until all of it is settled.
    """
    audits = app.workspace.audits
    actions = [name for name in ("start", "promote", "review_all") if options.pop(name)]
    if len(actions) > 1:
        raise click.UsageError("Give one of --start, --promote and --review-all.")
    if actions != ["start"] and any(value is not None for value in options.values()):
        raise click.UsageError("--errors, --sample and --seed go with --start.")
    if actions:
        arguments = {"limit": limit, **options} if actions == ["start"] else {}
        batches = [getattr(audits, actions[0])(project, batch, **arguments)]
    else:
        batches = list(audits.list(project, batch))
    app.print_json({"batches": batches})
    if not batches:
        app.print_lines(f"{project} has no silver. Add some with: goldset import {project} FILE --silver --model NAME")
    for silver_batch in batches:
        _print_batch(app, project, silver_batch, limit)
    if (
        batch is not None
        and not actions
        and batches[0].audit is not None
        and batches[0].audit.verdict in ("failed", "stopped")
    ):
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)


def _print_batch(app: App, project: str, batch: SilverBatch, limit: float) -> None:
    command, audit = f"goldset audit {project} --batch {batch.id}", batch.audit
    app.print_lines(
        f"Batch {batch.id}: {batch.size:,} items by {batch.model}, {batch.silver:,} still silver.", batch.summary
    )
    if audit is None and batch.labelled and not app.json:
        plans = app.workspace.audits.terms(project, batch.id, limit=limit)
        app.print_table(
            [
                "Errors allowed",
                "Sample",
                *(f"Passes if {rate:.1%} are wrong" for rate, _ in plans[0].pass_chances),
                "",
            ],
            (
                [
                    sampling_plan.allowed_errors,
                    sampling_plan.sample,
                    *(f"{chance:.0%}" for _, chance in sampling_plan.pass_chances),
                    "default" if sampling_plan.usual else "",
                ]
                for sampling_plan in plans
            ),
        )
        app.print_lines(f"Next: {command} --start --limit {limit:g}")
    elif audit is not None and audit.promoted is not None:
        app.print_lines(f"Promoted: {audit.promoted:,} items are gold, accepted by sample.")
    elif audit is not None and audit.verdict is None:
        app.print_lines(
            f"Errors allowed: {audit.allowed_errors}. Annotators get the sample first, on the annotation page."
        )
    elif batch.silver:
        app.print_lines(f"Next: {command} {'--promote' if audit else '--review-all'}")


COMMANDS = [plan, pick, audit]
