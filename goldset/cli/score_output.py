"""Prints score reports, comparisons and drift reports as terminal text."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from goldset.cli.base import App
from goldset.domain.metrics import describe_metric, format_metric, get_metric_captions
from goldset.domain.task_types import get_task_type
from goldset.scoring.references import format_run_reference

if TYPE_CHECKING:
    from goldset.scoring.results import (
        ConfusionTable,
        DriftReport,
        GoldSetInfo,
        Metrics,
        RunComparison,
        ScoreReport,
        SliceResult,
    )
    from goldset.stats.estimate import Statistic

_MAX_ROWS = 5
_CLAUSE_METRICS = ("precision", "recall", "f1")


def print_report(app: App, report: ScoreReport) -> None:
    unit = get_task_type(report.gold.kind).scored_units
    summaries = [report.summary, *([report.clause_summary.summary] if report.clause_summary else [])]
    app.print_lines(
        f"{report.run}: {' '.join(summaries)}", "", _format_gold_set(report.gold, f"{report.items:,} {unit}")
    )
    if report.mix:
        app.print_lines("Gold labels: " + ", ".join(f"{name} {count:,}" for name, count in report.mix.items()))
    if report.missing or report.unparsed or report.extra:
        app.print_lines(
            f"Predictions: {report.missing:,} missing, {report.unparsed:,} unreadable, {report.extra:,} extra (ignored)"
        )
    if report.threshold is not None:
        app.print_lines(f"Scores of {report.threshold} and above are flagged.")
    if report.run_id is not None:
        app.print_lines(f"Stored as {format_run_reference(report.run_id)}.")
    app.print_lines(*(f"Note: {note}" for note in report.notes), "")
    for matrix in filter(None, (report.matrix, report.label_matrix)):
        _print_matrix(app, matrix)
    _print_metrics(app, {"Value (95% interval)": report.metrics, "Answered only": report.answered_only})
    if (noise_floor := getattr(report.calibration, "noise_floor", None)) is not None:
        app.print_lines(f"The calibration error's noise floor is {noise_floor:.3f}.")
    _print_metrics(app, {"Over all labels": report.label_metrics})
    _print_slices(app, "Label", report.labels.values(), ["precision", "recall", "f1", "roc_auc"])
    _print_clauses(app, report)
    slice_metrics = ["recall", "fpr", "error_rate", "mae", "ndcg@10"]
    _print_slices(app, "Category", report.categories.values(), slice_metrics)
    _print_slices(
        app, "Contamination", report.contamination.values(), list(dict.fromkeys([report.headline, *slice_metrics]))
    )
    for breakdown in report.slices:
        _print_slices(app, f"{breakdown.caption}, worst first", breakdown.slices[:_MAX_ROWS], slice_metrics)
    _print_threshold_and_production(app, report)
    _print_mistakes(app, report)
    if (holdout := report.holdout) is not None:
        app.print_lines(f"On the holdout ({holdout.items:,} items): {holdout.summary}")
        app.print_lines(*(f"Note: {note}" for note in holdout.notes if note not in report.notes))
        _print_metrics(app, {"Holdout": holdout.metrics})
        _print_clauses(app, holdout)
        if holdout.mistakes:
            _print_mistakes(app, holdout)
    _print_gates(app, [report])
    if (submission := report.submission) is not None:
        app.print_lines(
            f"Holdout submission: {submission.status}. {format_quota(submission.remaining, submission.quota)}"
        )


def format_quota(remaining: int, quota: int) -> str:
    return f"Holdout submissions left: {remaining:,} of {quota:,}."


def print_comparison(app: App, comparison: RunComparison) -> None:
    first_run = comparison.runs[0]
    app.print_lines(
        comparison.summary,
        "",
        _format_gold_set(comparison.gold, f"{first_run.items:,} {get_task_type(comparison.gold.kind).scored_units}"),
    )
    notes = [f"{run.run}: {note}" for run in comparison.runs for note in run.notes]
    app.print_lines(*(f"Note: {note}" for note in (*notes, *comparison.notes)), "")
    names = [
        run.run if run.run_id is None else f"{run.run} ({format_run_reference(run.run_id)})" for run in comparison.runs
    ]
    rows = [
        [name, *(_format_statistic(metric, run.metrics.get(metric)) for metric in comparison.columns)]
        for name, run in zip(names, comparison.runs, strict=True)
    ]
    table = [["Run", *(describe_metric(metric).caption for metric in comparison.columns)], *rows]
    header, *body = [list(row) for row in zip(*table, strict=True)] if len(rows) <= 4 else table
    app.print_table(header, body)
    app.print_lines(*(f"{best.caption}: {best.summary}" for best in comparison.best), "")
    for pair in comparison.pairs:
        app.print_lines(
            f"A = {pair.a}, B = {pair.b}. {pair.summary}",
            f"  Only A wins on {pair.only_a:,}, only B on {pair.only_b:,}; p = {_format_p_value(pair.p_value)}"
            + (f" (Holm {_format_p_value(pair.holm_p_value)})" if len(comparison.pairs) > 1 else "")
            + f"; probability that B is better {_format_probability(pair.probability_b_better)}",
            *(
                f"  B - A in {describe_metric(name).caption}: {_format_statistic(name, pair.differences[name])}"
                for name in comparison.columns
                if name in pair.differences
            ),
            "",
        )
        if pair.per_clause:
            clause_rows = (
                [code, *(_format_statistic(name, differences[name]) for name in _CLAUSE_METRICS)]
                for code, differences in pair.per_clause.items()
            )
            app.print_table(["B - A by clause", *get_metric_captions(_CLAUSE_METRICS)], clause_rows)
    app.print_lines(
        *(f"{run.run}, on the holdout: {run.holdout.summary}" for run in comparison.runs if run.holdout is not None)
    )
    _print_gates(app, comparison.runs)


def print_drift(app: App, report: DriftReport) -> None:
    app.print_lines(
        report.summary, "", f"From {report.before} on {report.gold_before.name} to {report.after} on {report.gold.name}"
    )
    steps = {
        "before": "Before",
        "removed": f"{report.removed:,} removed",
        "relabelled": f"{report.relabelled:,} relabelled",
        "model": f"The model, on {report.shared:,} shared",
        "added": f"{report.added:,} added",
        "after": "After",
    }
    rows = [
        [caption, *(_format_statistic(name, metric_steps[step]) for name, metric_steps in report.changes.items())]
        for step, caption in steps.items()
    ]
    app.print_table(["", *(describe_metric(name).caption for name in report.changes)], rows)


def _format_gold_set(gold: GoldSetInfo, size: str) -> str:
    parts = [f"{gold.name} (holdout)" if gold.holdout else gold.name, size]
    if gold.hash:
        parts += [
            f"{format_metric('recall', gold.sampled_share or 0)} model-made and accepted by sample",
            f"hash {gold.hash}",
        ]
    return "Gold: " + ", ".join(parts)


def _print_matrix(app: App, matrix: ConfusionTable) -> None:
    if len(matrix.labels) <= 12:
        width = len(matrix.labels) + any(row[-1] for row in matrix.counts)
        rows = (
            [name, *map("{:,}".format, row[:width])] for name, row in zip(matrix.labels, matrix.counts, strict=True)
        )
        app.print_table(["Gold \\ predicted", *[*matrix.labels, "No answer"][:width]], rows)


def _print_metrics(app: App, columns: dict[str, Metrics | None]) -> None:
    nonempty_columns = {caption: metrics for caption, metrics in columns.items() if metrics}
    if nonempty_columns:
        names = next(iter(nonempty_columns.values()))
        rows = (
            [
                describe_metric(name).caption,
                *(_format_statistic(name, column.get(name), with_reason=True) for column in nonempty_columns.values()),
            ]
            for name in names
        )
        app.print_table(["Metric", *nonempty_columns], rows)


def _print_slices(app: App, title: str, slices: Iterable[SliceResult], metric_names: Sequence[str]) -> None:
    if results := list(slices):
        names = [name for name in metric_names if any(name in result.metrics for result in results)]
        rows = (
            [result.name, f"{result.items:,}", *(_format_statistic(name, result.metrics.get(name)) for name in names)]
            for result in results
        )
        app.print_table([title, "Items", *(describe_metric(name).caption for name in names)], rows)


def _print_clauses(app: App, report: ScoreReport) -> None:
    if (summary := report.clause_summary) is None:
        return
    rows = (
        [
            code,
            *(
                f"{count:,}"
                for count in (result.counts["tp"], result.counts["fn"], result.counts["fp"], result.unknown)
            ),
            *(_format_statistic(name, result.metrics[name]) for name in _CLAUSE_METRICS),
        ]
        for code, result in report.per_clause.items()
    )
    app.print_table(["Clause", "TP", "FN", "FP", "Unknown", *get_metric_captions(_CLAUSE_METRICS)], rows)
    if summary.unknown_cells:
        app.print_lines(f"Unknown gold cells, which enter no count: {summary.unknown_cells:,}.", "")
    if summary.unknown_codes:
        codes = ", ".join(f"{_truncate_cell(code)} ({count:,})" for code, count in summary.unknown_codes.items())
        app.print_lines(f"Cited codes that are not clauses of the gold set: {codes}. --map can map them.", "")
    if summary.confusions:
        rows = ([entry.gold, entry.predicted, f"{entry.items:,}"] for entry in summary.confusions[:_MAX_ROWS])
        app.print_table(["Violated clause", "Cited instead", "Items"], rows)
    _print_clause_thresholds(app, report)


def _print_clause_thresholds(app: App, report: ScoreReport) -> None:
    rows: list[list[str]] = []
    has_selection = any(result.picked for result in report.per_clause.values())
    for code, result in report.per_clause.items():
        if "roc_auc" not in result.metrics:
            continue
        threshold = "the run's own" if result.threshold is None else str(result.threshold)
        rows.append([code, threshold, _format_statistic("roc_auc", result.metrics["roc_auc"])])
        if picked := result.picked:
            name, statistic = next(iter(picked.cross_fitted.items()))
            selected = picked.summary if picked.threshold is None else str(picked.threshold)
            rows[-1] += [selected, f"{describe_metric(name).caption} {_format_statistic(name, statistic)}"]
    if rows:
        selection_header = ["Selected threshold", "Expected (cross-fitted)"] if has_selection else []
        app.print_table(["Clause", "Threshold", "ROC AUC", *selection_header], rows)


def _print_threshold_and_production(app: App, report: ScoreReport) -> None:
    if picked := report.picked:
        app.print_lines(picked.summary)
        _print_metrics(app, {"Expected (cross-fitted)": picked.cross_fitted, "In-sample (optimistic)": picked.fitted})
    if live := report.live:
        intervals = (
            f"{name.replace('_', ' ')} {statistic.low:,.{digits}} to {statistic.high:,.{digits}}"
            for name, digits in (("precision", "1%"), ("misses", "0f"), ("false_alarms", "0f"))
            if (statistic := live.metrics[name]).low is not None
        )
        app.print_lines(
            live.summary,
            f"95% intervals: {'; '.join(intervals) or 'none'}. They assume that live items are as hard as these.",
            "",
        )


def _print_mistakes(app: App, report: ScoreReport) -> None:
    if mistakes := report.mistakes[:_MAX_ROWS]:
        rows = (
            [
                mistake.id,
                _truncate_cell(mistake.gold),
                _truncate_cell(mistake.prediction) or f"({mistake.kind})",
                _truncate_cell(mistake.text),
                _truncate_cell(mistake.words),
            ]
            for mistake in mistakes
        )
        app.print_table([f"Mistakes ({report.mistake_count:,})", "Gold", "Predicted", "Text", "Model output"], rows)
    if report.mistake_count > len(mistakes) and (mistakes or not report.gold.holdout):
        app.print_lines("For every mistake, add --mistakes FILE.csv; for charts, --report FILE.html.", "")


def _print_gates(app: App, reports: Sequence[ScoreReport]) -> None:
    for report in reports:
        prefix = f"{report.run}: " if len(reports) > 1 else ""
        app.print_lines(
            *(f"{'PASS' if gate.passed else 'FAIL'} {prefix}{gate.gate}: {gate.why}" for gate in report.gates)
        )


def _format_statistic(name: str, statistic: Statistic | None, *, with_reason: bool = False) -> str:
    if statistic is None:
        return ""
    if statistic.value is None:
        return f"undefined: {statistic.reason}" if with_reason else "-"
    if statistic.low is None and (not with_reason or name == "majority_baseline"):
        return format_metric(name, statistic.value)
    return statistic.format_interval(lambda number: format_metric(name, number))


def _format_p_value(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3g}"


def _format_probability(value: float | None) -> str:
    """Format a probability without rounding it to 0% or 100%."""
    if value is None:
        return "undefined"
    return ">99.9%" if value > 0.999 else "<0.1%" if value < 0.001 else f"{value:.1%}"


def _truncate_cell(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 40 else line[:39] + "…"
