"""Agreement and annotator quality commands."""

from typing import TYPE_CHECKING, Any

import click

from goldset.cli.base import App, json_option, parse_comma_list
lazy from goldset.domain.metrics import AGREEMENT_MEASURES
lazy from goldset.workspace.analysis import agreement as measure

if TYPE_CHECKING:
    from goldset.interrater.report import AgreementReport
    from goldset.stats.estimate import Statistic


MAX_PRINTED_PAIRS = 20


@click.command()
@click.argument("source", metavar="PROJECT_OR_FILE")
@click.option(
    "--level",
    type=click.Choice(["nominal", "ordinal", "interval"]),
    help="How far apart labels are, for alpha. The default is ordinal for a rating or relevance project, else nominal.",
)
@click.option("--category", help="In a project, only the items of this category.")
@click.option("--id", metavar="COL", help="The column of item ids.")
@click.option("--annotators", metavar="COL,COL", callback=parse_comma_list, help="A column for each annotator.")
@click.option("--annotator", metavar="COL", help="The annotator, in a file with a row per annotation.")
@click.option("--label", metavar="COL", help="The label, in a file with a row per annotation.")
@click.option(
    "--labels", metavar="A,B", callback=parse_comma_list, help="Every label, used or not, from lowest to highest."
)
@click.option(
    "--positive", metavar="A", callback=parse_comma_list, help="The labels that mean 'flag it'. The default is NG."
)
@click.option(
    "--clause-columns",
    metavar="COL,COL",
    callback=parse_comma_list,
    help="A column for each clause (1, 0 or empty), in a file with a row per annotation.",
)
@click.option("--encoding", help="The file's encoding, if it is not detected.")
@click.option("--sheet", help="The sheet of a workbook.")
@json_option
@click.pass_obj
def agreement(app: App, /, source: str, **options: Any) -> None:
    """Show how well the annotators of a project, or of a file of annotations, agree."""
    with app.show_progress() as progress:
        progress("Measuring agreement", 0, None)
        report = measure(source, db=app.db, **options)
    app.print_json(report)
    print_agreement(app, report)


def print_agreement(app: App, report: AgreementReport) -> None:
    app.print_lines(" ".join(filter(None, [report.summary, report.verdict])))
    counts = f"{report.annotators:,} annotators gave {report.votes:,} annotations on them. " if report.items else ""
    omitted = f"Items omitted, with fewer than two annotations: {report.left_out:,}." if report.left_out else ""
    app.print_lines(f"{counts}{omitted}".strip(), *report.notes)
    if report.items == 0:
        return
    captions = {name: entry.caption for name, entry in AGREEMENT_MEASURES.items()}
    captions["krippendorff_alpha"] += f" ({report.level})"
    app.print_table(
        ["Measure", "Value (95% interval)"],
        [
            (captions[name], format_statistic(entry, percent=AGREEMENT_MEASURES[name].percent))
            for name, entry in report.metrics.items()
        ],
    )
    if report.labels:
        rows = [
            (entry.label, f"{entry.votes:,}", format_statistic(entry.agreement, percent=True))
            for entry in report.labels
        ]
        app.print_table(["Label", "Annotations", "Another annotator gives it too"], rows)
    if report.per_clause:
        app.print_table(
            ["Clause", "Citations", "Another annotator cites it too", "Krippendorff's alpha"],
            [
                (
                    code,
                    f"{clause.citations:,}",
                    format_statistic(clause.metrics["positive_agreement"], percent=True),
                    format_statistic(clause.metrics["krippendorff_alpha"]),
                )
                for code, clause in report.per_clause.items()
            ],
        )
    if len(report.pairs) > 1:
        app.print_table(
            ["Annotator", "Annotator", "Shared items", "Same label", "Cohen's kappa"],
            [
                (
                    pair.first,
                    pair.second,
                    f"{pair.items:,}",
                    format_statistic(pair.observed, percent=True),
                    format_statistic(pair.cohen_kappa),
                )
                for pair in report.pairs[:MAX_PRINTED_PAIRS]
            ],
        )
    if len(report.pairs) > MAX_PRINTED_PAIRS:
        app.print_lines(
            f"These are the {MAX_PRINTED_PAIRS} pairs that agree least. --json lists all {len(report.pairs):,}."
        )


def format_statistic(statistic: Statistic, *, percent: bool = False, digits: int = 3) -> str:
    return statistic.format_interval(("{:.1%}" if percent else f"{{:,.{digits}f}}").format)


@click.command()
@click.argument("project")
@click.option("--quick", is_flag=True, help="Read a sample of a large project's items, as the page does.")
@json_option
@click.pass_obj
def quality(app: App, project: str, quick: bool) -> None:
    """Show quality metrics for each of PROJECT's annotators, and the clauses that cause the most disputes."""
    with app.show_progress() as progress:
        progress("Reading the annotations", 0, None)
        report = app.workspace.agreement.quality(project, quick=quick)
    app.print_json(report)
    app.print_lines(report.summary, *report.notes)
    annotators = report.annotators
    if not annotators:
        return
    app.print_lines(*(f"{entry.name}: {remark}" for entry in annotators for remark in entry.remarks), "")
    app.print_table(
        ["Annotator", "Annotations", "With the others", "With the owner's decisions", "Control items"],
        [
            (
                entry.name,
                f"{entry.votes:,}",
                *(
                    format_statistic(statistic, percent=True)
                    for statistic in (entry.with_others, entry.with_decisions, entry.checks)
                ),
            )
            for entry in annotators
        ],
        title="Agreement, with 95% intervals",
    )
    has_flag_rates = any(entry.flag_rate.value is not None for entry in annotators)
    app.print_table(
        ["Annotator", "Flag rate", "Above the others", "Median seconds", "Asked the owner"],
        [
            (
                entry.name,
                format_statistic(entry.flag_rate, percent=True),
                format_statistic(entry.lean, percent=has_flag_rates),
                format_statistic(entry.seconds, digits=1),
                entry.asked,
            )
            for entry in annotators
        ],
        title="Labelling behaviour",
    )
    app.print_table(
        ["Annotator", "Upheld at 4 or 5", "Upheld at 1 to 3", "Verdict"],
        [
            (
                name,
                format_statistic(confidence.sure, percent=True),
                format_statistic(confidence.less_sure, percent=True),
                confidence.verdict.caption,
            )
            for name, confidence in ((entry.name, entry.confidence) for entry in annotators)
        ],
        title="Confidence",
    )
    if report.clauses:
        app.print_table(
            ["Clause", "Title", "Disputed", "Of items", "Share"],
            [
                (entry.code, entry.title, entry.disputed, entry.items, format_statistic(entry.rate, percent=True))
                for entry in report.clauses
            ],
            title="Clauses that cause the most disputes",
        )


COMMANDS = [agreement, quality]
