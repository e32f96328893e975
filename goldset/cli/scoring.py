"""The `score`, `compare`, `drift` and `run` commands."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import goldset
from goldset.cli.base import (
    EXIT_CHECK_FAILED,
    App,
    combine_options,
    format_timestamp,
    json_option,
    parse_comma_list,
    parse_fraction,
)
from goldset.cli.score_output import format_quota, print_comparison, print_drift, print_report
from goldset.domain.enums import Split
from goldset.domain.metrics import describe_metric, format_metric
from goldset.domain.releases import split_reference
from goldset.errors import InvalidInputError, NotFoundError
from goldset.scoring.options import (
    DEFAULT_MISTAKE_LIMIT,
    GoldTableOptions,
    PredictionOptions,
    ReportOptions,
    ScoreFunctionOptions,
    list_options,
    parse_label_map,
)
lazy from goldset.scoring.gates import resolve_split
lazy from goldset.scoring.rendering import render_mistakes_csv
lazy from goldset.workspace.remote import fetch_holdout_quota, is_release_url

if TYPE_CHECKING:
    from goldset.scoring.results import RenderableResult, ScoreReport


def _parse_map_option(
    context: click.Context, parameter: click.Parameter, value: Sequence[str]
) -> dict[str, str] | None:
    if not value:
        return None
    return parse_label_map(value)


def _parse_clause_thresholds(
    context: click.Context, parameter: click.Parameter, value: Sequence[str]
) -> dict[str, float] | None:
    thresholds = {}
    for pair in (pair for line in value for pair in line.split(",")):
        code, _, number = pair.rpartition("=")
        if not code.strip():
            raise click.BadParameter(f"must be CODE=NUMBER, such as HEALTH-1=0.7; got {pair[:80]!r}.")
        thresholds[code.strip()] = click.FLOAT(number, parameter, context)
    return thresholds or None


# How the CLI spells the options whose flag or syntax does not follow from their declaration.
_FLAG_OVERRIDES = {
    "cutoffs": "--cutoff",
    "contaminated": "--contamination",
    "gates": "--gate",
    "clause_thresholds": "--clause-threshold",
}
_COMMA_LIST = {"metavar": "A,B", "multiple": False, "callback": parse_comma_list}
_SYNTAX_OVERRIDES: dict[str, dict[str, Any]] = {
    "kind": {"metavar": "KIND"},
    "fields": _COMMA_LIST | {"metavar": "COL,COL"},
    "labels": _COMMA_LIST,
    "positive": _COMMA_LIST,
    "clause_columns": _COMMA_LIST,
    "clause_thresholds": {"type": str, "metavar": "CODE=NUMBER", "callback": _parse_clause_thresholds},
    "map": {"metavar": "MODEL=GOLD", "callback": _parse_map_option},
    "split": {"type": click.Choice([split.value for split in Split])},
    "with_holdout": {"is_flag": True, "default": None},
    "pick": {"metavar": "OBJECTIVE"},
    "live_rate": {"type": str, "metavar": "SHARE", "callback": parse_fraction},
    "contaminated": {"metavar": "FILE", "multiple": False},
}


def _make_options(names: Iterable[str]) -> Callable[[Any], Any]:
    """Return a decorator that adds the click option for each of the scoring options `names`."""
    decorators = []
    for name in names:
        spec = list_options(ScoreFunctionOptions)[name]
        attributes: dict[str, Any] = {
            "type": spec.value_type,
            "multiple": spec.container is not None,
            "metavar": "COLUMN" if spec.is_column else None,
            **_SYNTAX_OVERRIDES.get(name, {}),
        }
        description = f"{spec.description} Repeatable." if attributes["multiple"] else spec.description
        flag = _FLAG_OVERRIDES.get(name, "--" + name.replace("_", "-"))
        decorators.append(click.option(flag, name, help=description, **attributes))
    return combine_options(*decorators)


reading_options = _make_options(list_options(GoldTableOptions, PredictionOptions))
with_holdout_option = _make_options(["with_holdout"])
scoring_options = combine_options(
    # `--mistakes` names an output file, unlike the option `mistakes`.
    _make_options(name for name in [*list_options(ReportOptions), "contaminated"] if name != "mistakes"),
    click.option("--baseline", metavar="PREDICTIONS", help="Exit 1 if the run is worse than this run."),
    click.option("--keep/--no-keep", default=True, help="Store a run that is scored against a stored release."),
)


report_options = combine_options(
    click.option("--report", "reports", metavar="FILE", multiple=True, help="Write an .html report or an .md summary."),
    click.option("--language", type=click.Choice(["en", "ja"]), default="en", help="The report's language."),
)


REPORT_SUFFIXES = (".html", ".htm", ".md")


@click.command()
@click.argument("source", metavar="GOLD")
@click.argument("predictions")
@reading_options
@scoring_options
@report_options
@click.option("--mistakes", "mistakes_path", metavar="FILE.csv", help="Write every mistake to this file.")
@json_option
@click.pass_obj
def score(
    app: App,
    /,
    source: str,
    predictions: str,
    reports: Sequence[str],
    language: str,
    mistakes_path: str | None,
    **options: Any,
) -> None:
    """Score a model's PREDICTIONS against GOLD.

    GOLD is project@version, an exported release, a table or TREC qrels. PREDICTIONS is a table, a TREC run, a
    service's saved responses, or a stored run such as run:12.
    """
    inputs = [source, predictions, options["baseline"]]
    validate_output_paths(reports, REPORT_SUFFIXES, inputs)
    validate_output_paths([mistakes_path] if mistakes_path else [], (".csv",), inputs)
    if mistakes_path:
        options["mistakes"] = None
    _print_remaining_quota(source, {"split": options["split"], "gates": options["gates"]})
    with app.show_progress() as progress:
        report = goldset.score(source, predictions, db=app.db, progress=progress, **options)
    if mistakes_path:
        Path(mistakes_path).write_bytes(render_mistakes_csv(report))
        report = _truncate_mistakes(report)
    write_result(app, report, reports, language)
    print_report(app, report)
    click.get_current_context().exit(0 if report.passed else EXIT_CHECK_FAILED)


@click.command()
@click.argument("source", metavar="GOLD")
@click.argument("runs", metavar="A B [C]...", nargs=-1, required=True)
@reading_options
@scoring_options
@report_options
@json_option
@click.pass_obj
def compare(
    app: App, /, source: str, runs: Sequence[str], reports: Sequence[str], language: str, **options: Any
) -> None:
    """Compare models' runs on the same GOLD.

    One file is enough if it holds several runs: promptfoo's results, or a table with --prediction given for each.
    """
    validate_output_paths(reports, REPORT_SUFFIXES, [source, *runs, options["baseline"]])
    with app.show_progress() as progress:
        comparison = goldset.compare(source, *runs, db=app.db, progress=progress, **options)
    write_result(app, comparison, reports, language)
    print_comparison(app, comparison)
    click.get_current_context().exit(0 if comparison.passed else EXIT_CHECK_FAILED)


@click.command("drift")
@click.argument("sources", metavar="OLD_GOLD OLD_RUN NEW_GOLD NEW_RUN", nargs=4)
@reading_options
@report_options
@json_option
@click.pass_obj
def drift_scoring(app: App, /, sources: Sequence[str], reports: Sequence[str], language: str, **options: Any) -> None:
    """Decompose a change in score into gold and model effects."""
    validate_output_paths(reports, REPORT_SUFFIXES, sources)
    report = goldset.drift(*sources, db=app.db, **options)
    write_result(app, report, reports, language)
    print_drift(app, report)


def _print_remaining_quota(source: str, options: ReportOptions) -> None:
    """Before an engineer's holdout submission, write the quota to standard error."""
    if "://" not in source or not is_release_url(source) or not resolve_split(options).includes_holdout:
        return
    if (quota := fetch_holdout_quota(source)) is not None:
        click.echo(format_quota(*quota), err=True)


def _truncate_mistakes(report: ScoreReport) -> ScoreReport:
    holdout = None if report.holdout is None else _truncate_mistakes(report.holdout)
    return replace(report, mistakes=report.mistakes[:DEFAULT_MISTAKE_LIMIT], holdout=holdout)


def validate_output_paths(
    output_paths: Sequence[str], suffixes: Sequence[str], input_paths: Sequence[str | None] = ()
) -> None:
    """Raise unless each path has one of `suffixes`, is in an existing directory, and is not one of the inputs."""
    for output_path in map(Path, output_paths):
        if output_path.suffix.lower() not in suffixes:
            raise InvalidInputError(f"{output_path}: the name must end in {' or '.join(suffixes)}.", field="report")
        if not output_path.parent.is_dir():
            raise InvalidInputError(f"There is no directory {output_path.parent}.", field="report")
        if output_path.exists() and any(
            input_path and Path(input_path).exists() and output_path.samefile(input_path) for input_path in input_paths
        ):
            raise InvalidInputError(f"{output_path} is one of the inputs. Choose another name.", field="report")


def write_result(app: App, result: RenderableResult, report_paths: Sequence[str], language: str) -> None:
    """Write `result` to each of `report_paths`, and to standard output under `--json`."""
    for path in map(Path, report_paths):
        text = result.to_markdown(language) if path.suffix.lower() == ".md" else result.to_html(language)
        path.write_text(text, "utf-8", errors="replace")
    app.print_json(result)


@click.group()
def run() -> None:
    """Manage the runs that were scored against a stored release."""


@run.command("list")
@click.argument("reference", metavar="PROJECT[@VERSION]")
@click.option(
    "--limit", type=click.IntRange(1, 100_000), default=100, show_default=True, help="The maximum number to list."
)
@json_option
@click.pass_obj
def list_runs(app: App, reference: str, limit: int) -> None:
    """List the runs, newest first."""
    project, _, version = reference.partition("@")
    stored_runs = app.workspace.runs.list(project, version or None, limit=limit)
    app.print_json({"runs": stored_runs})
    if not stored_runs:
        app.print_lines(f"No runs yet. Add one with: goldset score {project}@{version or 'VERSION'} PREDICTIONS")
        return
    headline = stored_runs[0].report.headline
    rows = (
        [
            stored_run.id,
            stored_run.name,
            stored_run.version
            + (" (holdout)" if stored_run.holdout else "")
            + (" (withdrawn)" if stored_run.withdrawn else ""),
            _format_headline(stored_run.report),
            format_timestamp(stored_run.created_at),
        ]
        for stored_run in stored_runs
    )
    app.print_table(["Run", "Name", "Release", describe_metric(headline).caption, "Scored"], rows)


def _format_headline(report: ScoreReport) -> str:
    if (statistic := report.metrics.get(report.headline)) is None:
        return "not published"
    return "undefined" if statistic.value is None else format_metric(report.headline, statistic.value)


@run.command("show")
@click.argument("project")
@click.argument("id", type=int)
@with_holdout_option
@report_options
@json_option
@click.pass_obj
def show_run(app: App, project: str, id: int, with_holdout: bool | None, reports: Sequence[str], language: str) -> None:
    """Show a stored run's report."""
    validate_output_paths(reports, REPORT_SUFFIXES)
    report = app.workspace.runs.report(project, id, with_holdout=bool(with_holdout))
    write_result(app, report, reports, language)
    print_report(app, report)


@run.command()
@click.argument("release", metavar="PROJECT@VERSION")
@click.option("--holdout", is_flag=True, help="Rank the runs on the holdout.")
@report_options
@json_option
@click.pass_obj
def leaderboard(app: App, release: str, holdout: bool, reports: Sequence[str], language: str) -> None:
    """Rank a release's runs, and name the best for each objective."""
    validate_output_paths(reports, REPORT_SUFFIXES)
    comparison = app.workspace.runs.leaderboard(*split_reference(release), holdout=holdout)
    if comparison is None:
        raise NotFoundError(f"No runs yet. Add one with: goldset score {release} PREDICTIONS")
    write_result(app, comparison, reports, language)
    print_comparison(app, comparison)


@run.command("drift")
@click.argument("project")
@click.argument("before", type=int)
@click.argument("after", type=int)
@report_options
@json_option
@click.pass_obj
def drift_runs(app: App, project: str, before: int, after: int, reports: Sequence[str], language: str) -> None:
    """Decompose the change between two stored runs into gold and model effects."""
    validate_output_paths(reports, REPORT_SUFFIXES)
    report = app.workspace.runs.drift(project, before, after)
    write_result(app, report, reports, language)
    print_drift(app, report)


@run.command()
@click.argument("release", metavar="PROJECT@VERSION")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="The maximum number to list.")
@json_option
@click.pass_obj
def suspects(app: App, release: str, limit: int) -> None:
    """List the items that most runs get wrong. Their gold label may be wrong."""
    page = app.workspace.runs.suspects(*split_reference(release), limit=limit)
    app.print_json(page)
    app.print_lines(
        f"Items that most of {page.runs} runs get wrong: {page.total:,}."
        if page.runs
        else "At least two runs are needed."
    )
    rows = [
        [suspect.item.id, suspect.item.gold, suspect.item.prediction, suspect.wrong, suspect.item.text[:80]]
        for suspect in page.items
    ]
    if rows:
        app.print_table(["Id", "Gold", "Predicted", "Runs wrong", "Text"], rows)


@run.command()
@click.argument("project")
@click.argument("id", type=int)
@json_option
@click.pass_obj
def remove(app: App, project: str, id: int) -> None:
    """Remove a stored run."""
    app.workspace.runs.remove(project, id)
    app.print_json({"removed": id})
    app.print_lines(f"Removed run {id}.")


@run.command("submissions")
@click.argument("project")
@json_option
@click.pass_obj
def list_submissions(app: App, project: str) -> None:
    """Show the holdout quota, the acceptance gates and engineers' submissions."""
    status = app.workspace.runs.get_holdout_status(project)
    app.print_json(status)
    app.print_lines(
        format_quota(status.remaining, status.quota),
        f"Acceptance gates: {', '.join(status.acceptance_gates) or 'none, so a submission waits for the owner'}",
    )
    rows = [
        [
            record.run_id,
            record.run or "(removed)",
            record.version,
            record.status,
            record.created_by,
            format_timestamp(record.created_at),
        ]
        for record in status.submissions
    ]
    if rows:
        app.print_table(["Run", "Name", "Release", "Result", "By", "Submitted"], rows)


@run.command("decide")
@click.argument("project")
@click.argument("id", type=int)
@click.argument("result", type=click.Choice(["pass", "fail"]))
@json_option
@click.pass_obj
def decide_submission(app: App, project: str, id: int, result: str) -> None:
    """Pass or fail a holdout submission that is waiting for the owner."""
    passed = result == "pass"
    app.workspace.runs.decide(project, id, passed=passed)
    app.print_json({"run": id, "passed": passed})
    app.print_lines(f"Run {id} {'passed' if passed else 'failed'} on the holdout.")


@run.command("publish")
@click.argument("project")
@click.argument("id", type=int)
@click.option("--undo", is_flag=True, help="Hide the metrics again.")
@json_option
@click.pass_obj
def publish_run(app: App, project: str, id: int, undo: bool) -> None:
    """Show a run's overall holdout metrics to engineers.

    Published metrics reveal information about the holdout's labels, so publish few runs.
    """
    app.workspace.runs.publish(project, id, published=not undo)
    app.print_json({"run": id, "published": not undo})
    app.print_lines(f"The holdout metrics of run {id} are {'hidden from' if undo else 'visible to'} engineers.")


COMMANDS = [score, compare, drift_scoring, run]
