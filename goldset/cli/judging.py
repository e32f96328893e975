"""The `judge run`, `judge audit` and `generate` commands."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldset.cli.base import (
    EXIT_ERROR,
    App,
    combine_options,
    escape_control_characters,
    format_count,
    json_option,
    parse_comma_list,
    split_option,
)
from goldset.errors import UnavailableError
from goldset.serialization import to_jsonable
lazy from goldset.judging.file_runs import JudgeRun
lazy from goldset.judging.runner import CallPreview
lazy from goldset.tabular.sources import read_text_file
lazy from goldset.workspace.judging import judge_audit, judge_run

if TYPE_CHECKING:
    from goldset.judging.report import JudgeAudit
    from goldset.stats.estimate import Statistic


def _read_rubric_file(context: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
    return None if path is None else read_text_file(path)


model_options = combine_options(
    click.option(
        "--base-url", required=True, metavar="URL", help="An OpenAI-compatible base URL, such as https://host/v1."
    ),
    click.option("--model", required=True, metavar="NAME", help="The model's name at that endpoint."),
    click.option("--key-env", metavar="NAME", help="The environment variable that holds the key, if one is needed."),
    click.option(
        "--rubric", metavar="FILE", callback=_read_rubric_file, help="A file of rules that replaces the policy."
    ),
    click.option("--dry-run", is_flag=True, help="Show the prompt and the number of calls, and send nothing."),
    click.option("--max-calls", type=int, metavar="N", help="Stop after this many calls."),
    click.option("--concurrency", type=int, default=8, show_default=True, help="The number of concurrent calls."),
    click.option("--calls-per-minute", type=int, metavar="N", help="The maximum call rate."),
    click.option("--timeout", type=float, default=120, show_default=True, help="Seconds to wait for a reply."),
    click.option("--temperature", type=float, help="The sampling temperature. Default: the endpoint's."),
    click.option("--max-tokens", type=int, metavar="N", help="The maximum length of a reply."),
    click.option("--input-price", type=float, help="The price of a million input tokens, to compute the cost."),
    click.option("--output-price", type=float, help="The price of a million output tokens."),
)


def print_preview(app: App, preview: CallPreview) -> None:
    saved_text = f" {preview.calls_saved:,} more already have a reply." if preview.calls_saved else ""
    app.print_lines("--- The prompt", preview.prompt, "", "--- The first item", preview.example or "", "")
    calls_text, items_text = format_count(preview.calls, "call"), format_count(preview.items, "item")
    app.print_lines(f"{calls_text} to {preview.model} for {items_text}.{saved_text}")
    app.print_lines("Nothing was sent.")


def require_no_failed_calls(app: App, outcome: Any) -> None:
    """Exit with status 2 if a call failed. With `--json`, the one object holds both the counts and the error."""
    if not outcome.failures:
        return
    problems = [
        f"{format_count(failure.call_count, 'call')}: {failure.reason}"
        + (f" (first items: {', '.join(failure.item_ids)})" if failure.item_ids else "")
        for failure in outcome.failures
    ]
    message = "Calls failed, so the result is incomplete. Run the same command again to retry only those calls."
    print_failure_counts(app, outcome)
    app.print_json(to_jsonable(outcome) | UnavailableError(message, problems=problems).to_dict())
    click.echo(escape_control_characters("\n  ".join([f"Error: {message}", *problems])), err=True)
    raise click.exceptions.Exit(EXIT_ERROR)


def print_failure_counts(app: App, outcome: Any) -> None:
    counts = {
        "Refused": outcome.refused,
        "Cut off (raise --max-tokens)": outcome.cut_off,
        "Unreadable": outcome.unreadable,
        "No reply": outcome.errors,
        "Not asked yet": outcome.pending,
    }
    app.print_lines(*(f"{name}: {count:,}" for name, count in counts.items() if count))
    if outcome.cost is not None:
        app.print_lines(f"Cost: {outcome.cost:,.4f}")


table_options = combine_options(
    click.option("--id", metavar="COL", help="A table's column of ids."),
    click.option("--gold", metavar="COL", help="A table's column of gold labels."),
    click.option("--group", metavar="COL", help="A table's column of groups, or of queries."),
    click.option("--kind", help="A table's kind: review, rating, relevance or pairwise."),
    click.option("--labels", metavar="A,B", callback=parse_comma_list, help="A table's labels, in order."),
    click.option("--positive", metavar="A", callback=parse_comma_list, help='The labels that mean "flag it".'),
    click.option("--encoding", help="A table's encoding, if it is misread."),
    click.option("--sheet", help="A workbook's sheet."),
)


@click.group()
def judge() -> None:
    """Run a language model on gold items, and audit it as a judge."""


@judge.command()
@click.argument("source", metavar="GOLD")
@click.option("--out", metavar="FILE", help="The run file to write. Give the same file again to resume.")
@split_option
@model_options
@click.option("--repeats", type=int, default=1, metavar="N", help="Send each item N times, and record every reply.")
@click.option("--anchors", metavar="FILE", help="Compare each answer with these reference answers.")
@click.option("--answers", metavar="FILE", help="Grade another model's free text about each item.")
@click.option("--answer", metavar="COL", help="The column of --answers that holds the text.")
@click.option("--grades", metavar="A,B", callback=parse_comma_list, help="The scale, lowest first. By default 1 to 5.")
@click.option("--reference", is_flag=True, help="With --answers: send the gold rationale as the reference.")
@click.option("--text", metavar="COL", help="A table's column of texts.")
@click.option("--fields", metavar="COL,COL", callback=parse_comma_list, help="A table's columns of named fields.")
@table_options
@json_option
@click.pass_obj
def run(app: App, /, source: str, **options: Any) -> None:
    """Send each item to a model, and write a run file that `score` reads.

    GOLD is project@version, an exported release or a table. The model never receives a gold label or a category. If a
    call fails, the run is incomplete and the exit status is 2. After a failure, Ctrl-C or a crash, the same command
    resumes the run without repeating completed calls.
    """
    with app.show_progress() as progress:
        result = judge_run(source, db=app.db, progress=progress, **options)
    if isinstance(result, JudgeRun):
        require_no_failed_calls(app, result)
    app.print_json(result)
    if not isinstance(result, JudgeRun):
        print_preview(app, result)
        return
    calls_text = format_count(result.calls_made, "new call")
    app.print_lines(
        f"{result.model} judged {result.judged:,} of {format_count(result.items, 'item')}, with {calls_text}."
    )
    if result.mean_grade is not None:
        name = "Share of wins against the anchors" if options["anchors"] else "Mean grade"
        app.print_lines(f"{name}: {_format_statistic(result.mean_grade)}")
    if result.ties:
        app.print_lines(f"Ties: {result.ties:,}")
    print_failure_counts(app, result)
    app.print_lines(*result.notes, f"The run is in {result.out}.")
    if not result.is_finished:
        app.print_lines("Run the same command again to make the calls that are left.")
    elif result.mean_grade is None:
        split_args = ["--split", options["split"]] if options["split"] else []
        app.print_lines(f"Next: goldset judge audit {shlex.join([source, result.out, *split_args])}")


@judge.command()
@click.argument("source", metavar="GOLD")
@click.argument("verdicts", required=False)
@click.option("--verdict", metavar="COL,COL", callback=parse_comma_list, help="The verdicts: a column for each repeat.")
@click.option("--swapped", metavar="COL,COL", callback=parse_comma_list, help="The verdicts with the answers swapped.")
@click.option("--swapped-names", type=click.Choice(["answer", "position"]), help="What a swapped verdict names.")
@click.option("--model", metavar="NAME", help="The judge, to test whether it favours its own vendor.")
@click.option(
    "--base-language", metavar="CODE", help="The language to compare others with. Default: the most frequent."
)
@click.option("--target", type=float, default=0.8, show_default=True, help="The kappa that counts as sufficient.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write the audit as an HTML file too.")
@click.option("--language", type=click.Choice(["en", "ja"]), default="en", help="The language of that file.")
@split_option
@table_options
@json_option
@click.pass_obj
def audit(app: App, /, source: str, verdicts: str | None, report: Path | None, language: str, **options: Any) -> None:
    """Measure a judge's agreement with the gold labels, its biases and its stability.

    VERDICTS is a run file, or a table from any tool. Omit it if GOLD is a table that also holds the verdicts. No model
    is called.
    """
    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("The name must end in .html.", param_hint="--report")
    result = judge_audit(source, verdicts, db=app.db, **options)
    if report is not None:
        report.write_text(result.to_html(language), encoding="utf-8")
    app.print_json(result)
    app.print_lines(f"{result.judge or 'The judge'} on {result.gold}: {format_count(result.items, 'item')}.")
    app.print_lines(
        f"Missing: {result.missing:,}. With no usable verdict: {result.unparsed:,}. Ties: {result.ties:,}.", ""
    )
    _print_agreement(app, result)
    _print_biases(app, result)
    _print_consistency(app, result)
    app.print_lines(*(f"Note: {note}" for note in result.notes), *result.statement)
    if result.changes:
        app.print_lines("", "What to change:", *(f"- {change}" for change in result.changes))


def _print_agreement(app: App, result: JudgeAudit) -> None:
    agreement, annotators = result.agreement, result.annotators
    rows = [
        ("MCC", _format_statistic(agreement.mcc), ""),
        ("Kappa", _format_statistic(agreement.kappa), _format_statistic(annotators.kappa)),
        (
            "Same label",
            _format_statistic(agreement.accuracy),
            _format_statistic(annotators.observed) if annotators.observed.value is not None else "",
        ),
        ("  always the commonest label", f"{agreement.majority_baseline:.3f}", ""),
    ]
    if result.missing or result.unparsed:
        rows.append(("  answered items only", _format_statistic(agreement.answered_accuracy), ""))
    rows += [
        (name, _format_statistic(statistic), "")
        for name, statistic in (("Recall", agreement.recall), ("False alarms", agreement.fpr))
        if statistic
    ]
    app.print_table(["", "Judge with gold", "Annotators with each other"], rows, title="Agreement (95% intervals)")


def _print_biases(app: App, result: JudgeAudit) -> None:
    if result.kind != "pairwise":
        app.print_lines("Position, verbosity and self-enhancement bias are measured on pairs of answers only.", "")
        return
    biases = {"Position": result.position, "Verbosity": result.verbosity, "Self-enhancement": result.self_enhancement}
    rows = (
        (name, bias.finding.caption, _format_statistic(bias.size, "+"), _format_p_value(bias.adjusted_p))
        for name, bias in biases.items()
    )
    app.print_table(["", "Finding", "Excess share of verdicts", "p (Holm)"], rows, title="Bias")
    if swap_counts := result.orders:
        app.print_lines(
            f"Right: {swap_counts.right_original:,} in the original order, {swap_counts.right_swapped:,} swapped, "
            f"{swap_counts.right_both:,} in both. Consistent: {swap_counts.consistent:,} of {swap_counts.pairs:,}.",
            "",
        )


def _print_consistency(app: App, result: JudgeAudit) -> None:
    rows = (
        (
            name,
            _format_statistic(entry.unanimous),
            *(() if entry.unanimous.value is None else (_format_statistic(entry.fleiss_kappa),)),
        )
        + {None: (), True: ("met",), False: ("not met",)}[entry.met]
        for name, entry in (("Repeats", result.stability), ("Translations", result.translations))
    )
    app.print_table(["", "Unanimous", "Fleiss' kappa", f"Target {result.target:g}"], rows, title="Consistency")
    if result.languages:
        app.print_table(
            ["Language", "Accuracy", f"p against {result.base_language} (Holm)"],
            (
                (entry.language, _format_statistic(entry.accuracy), _format_p_value(entry.adjusted_p))
                for entry in result.languages
            ),
        )


def _format_p_value(value: float | None) -> str:
    return "" if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def _format_statistic(statistic: Statistic, sign: str = "") -> str:
    text = statistic.format_interval(f"{{:{sign}.3f}}".format)
    return f"{text} {statistic.warning}" if statistic.warning else text


@click.command()
@click.argument("project")
@click.option("--label", is_flag=True, help="Pre-label the items that nobody has started, instead of drafting.")
@click.option("--count", type=int, metavar="N", help="How many items. By default, enough to fill the gaps.")
@click.option("--category", "categories", metavar="A,B", callback=parse_comma_list, help="Draft only these categories.")
@click.option("--clause", "clauses", metavar="A,B", callback=parse_comma_list, help="Draft only for these clauses.")
@click.option(
    "--language", "languages", metavar="A,B", callback=parse_comma_list, help="By default, the project's own."
)
@click.option("--use-gold", is_flag=True, help="Show the model gold items as examples. Never the holdout.")
@model_options
@json_option
@click.pass_obj
def generate(app: App, /, project: str, **options: Any) -> None:
    """Have a language model draft or pre-label silver items.

    Drafts fill the gaps in PROJECT's category mix and clause coverage. The result is a silver batch, which must be
    audited before a release can include it. If a call fails, no batch is stored and the exit status is 2. After a
    failure, Ctrl-C or a crash, the same command resumes without repeating completed calls.
    """
    with app.show_progress() as progress:
        specified_options = {name: value for name, value in options.items() if value is not None}
        result = app.workspace.judges.generate(project, progress=progress, **specified_options)
    if not isinstance(result, CallPreview):
        require_no_failed_calls(app, result)
    app.print_json(result)
    if isinstance(result, CallPreview):
        print_preview(app, result)
        return
    verb = "Pre-labelled" if options["label"] else "Drafted"
    app.print_lines(f"{verb} {format_count(result.added, 'item')} with {result.model}.")
    app.print_lines(*(f"  {category}: {count:,}" for category, count in result.categories.items()))
    if result.duplicates:
        app.print_lines(f"Dropped {format_count(result.duplicates, 'duplicate')}.")
    print_failure_counts(app, result)
    if result.added:
        app.print_lines(f"They are silver until they are audited: goldset audit {project}")


COMMANDS = [judge, generate]
