"""Builds reports, leaderboards, comparisons and drift reports from stored runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from goldset.db.connection import Database
from goldset.domain.enums import Split
from goldset.domain.permissions import Permission
from goldset.scoring import evaluation
from goldset.scoring.drift import compute_drift
from goldset.scoring.gates import evaluate_gates
from goldset.scoring.options import DEFAULT_MISTAKE_LIMIT, ScoringOptions, get_costs, validate_scoring_options
from goldset.scoring.references import format_run_reference
from goldset.scoring.reports import add_clause_thresholds, estimate_production, select_threshold
from goldset.scoring.results import (
    ClauseResult,
    DriftReport,
    RunComparison,
    ScoreReport,
    SelectedThreshold,
    SliceResult,
)
from goldset.scoring.slices import slice_by_contamination
from goldset.services.access import Actor, load_project
from goldset.services.releases.repository import load_release
from goldset.services.runs.context import ScoringContext, load_scoring_context
from goldset.services.runs.holdout import build_published_leaderboard, is_redacted, validate_options
from goldset.services.runs.items import select_run_items
from goldset.services.runs.repository import StoredRun, find_run


def build_run_report(
    database: Database,
    actor: Actor,
    project: str,
    run: int,
    *,
    mistakes: int | None = DEFAULT_MISTAKE_LIMIT,
    pick: str | None = None,
    miss_cost: float | None = None,
    false_alarm_cost: float | None = None,
    live_rate: float | None = None,
    gates: Sequence[str] = (),
    with_holdout: bool = False,
) -> ScoreReport:
    """Return a stored run's report, with its first `mistakes`. For other options, pass `run:12` to `score`.

    A holdout run's mistakes are listed only with `with_holdout`.
    """
    with database.read() as connection:
        loaded_project = load_project(connection, actor, project, Permission.SCORE)
        stored_run = find_run(connection, loaded_project, run, full=True)
        release = load_release(connection, loaded_project, stored_run.version)
    options = ScoringOptions(
        mistakes=mistakes,
        pick=pick,
        miss_cost=miss_cost,
        false_alarm_cost=false_alarm_cost,
        live_rate=live_rate,
        gates=gates,
        split=Split.HOLDOUT if stored_run.holdout else None,
        with_holdout=with_holdout,
    )
    options = validate_scoring_options(options)
    validate_options(release, options)
    if stored_run.report.sealed:
        return stored_run.report
    if stored_run.withdrawn:
        return replace(stored_run.report, gates=evaluate_gates([stored_run.report], gates))
    context = load_scoring_context(database, actor, project, stored_run.version)
    options["contaminated"] = context.load_contaminated_ids()
    report = _extend_report(context, stored_run, options)
    if not gates:
        return report
    # Gates go through the code path of `score`, which computes the metrics and splits that they name.
    gate_options: ScoringOptions = {**options, "pick": None, "live_rate": None, "mistakes": 0}
    reference = format_run_reference(run)
    run_splits = evaluation.read_single_run(context.gold, reference, gate_options, context.load_referenced_run)
    return replace(report, gates=evaluation.score_run(run_splits, gate_options).gates)


@dataclass(frozen=True)
class _SelectedThresholds:
    """The fields of `ScoreReport` that depend on the option `pick`."""

    picked: SelectedThreshold | None
    per_clause: Mapping[str, ClauseResult]


def _select_thresholds(context: ScoringContext, run: StoredRun, options: ScoringOptions) -> _SelectedThresholds:
    aligned_run = context.load_aligned_run(run)
    return _SelectedThresholds(
        select_threshold(aligned_run, options), add_clause_thresholds(run.report.per_clause, aligned_run, options)
    )


def _extend_report(context: ScoringContext, run: StoredRun, options: ScoringOptions) -> ScoreReport:
    """Add to the run's stored report the parts that depend on `options`."""
    report = run.report
    if objective := options.get("pick"):
        selected = context.get_or_compute(
            ("thresholds", run.id, objective, get_costs(options)),
            _SelectedThresholds,
            lambda: _select_thresholds(context, run, options),
        )
        report = replace(report, picked=selected.picked, per_clause=selected.per_clause)
    if prevalence := options.get("live_rate"):
        report = replace(report, live=estimate_production(context.load_aligned_run(run), prevalence))
    if (contaminated_ids := options.get("contaminated")) is not None:
        slices = context.get_or_compute(
            ("contamination", run.id, contaminated_ids),
            dict[str, SliceResult],
            lambda: slice_by_contamination(context.load_aligned_run(run), contaminated_ids),
        )
        report = replace(report, contamination=slices)
    if run.holdout and not options.get("with_holdout"):
        return evaluation.omit_holdout_mistakes(report)
    limit = options.get("mistakes", DEFAULT_MISTAKE_LIMIT)
    return replace(report, mistakes=() if limit == 0 else select_run_items(context, run.id, {}, 0, limit).items)


def get_leaderboard(
    database: Database, actor: Actor, project: str, version: str, *, holdout: bool = False
) -> RunComparison | None:
    """Return the release's latest 50 runs and the best for each objective, or None if it has no run."""
    return build_leaderboard(load_scoring_context(database, actor, project, version), holdout)


def build_leaderboard(context: ScoringContext, is_holdout: bool) -> RunComparison | None:
    """Compare the latest runs on one split of the release. Return None if the actor can see none."""
    if not (runs := context.list_latest_runs(is_holdout)):
        return None
    if is_redacted(context.release, is_holdout):
        return build_published_leaderboard([run.report for run in runs])
    leaderboard = context.get_or_compute(
        ("leaderboard", [run.id for run in runs]),
        RunComparison,
        lambda: evaluation.build_leaderboard(*context.load_runs_and_reports(runs)),
    )
    return context.prepare_comparison(leaderboard)


def compare_stored_runs(database: Database, actor: Actor, project: str, runs: Sequence[int]) -> RunComparison:
    """Compare stored runs, given their ids. They must be on the same split of one release."""
    run_ids = sorted(set(runs))
    evaluation.validate_run_count(len(run_ids))
    context = load_scoring_context(database, actor, project, run_ids[0])
    stored_runs = [context.get_run(run_id) for run_id in run_ids]
    if len({run.holdout for run in stored_runs}) > 1:
        raise evaluation.make_split_mismatch_error()
    context.require_split_access(stored_runs[0].holdout)
    comparison = context.get_or_compute(
        ("compare", run_ids),
        RunComparison,
        lambda: evaluation.build_comparison(*context.load_runs_and_reports(stored_runs)),
    )
    return context.prepare_comparison(comparison)


def compute_stored_drift(database: Database, actor: Actor, project: str, before: int, after: int) -> DriftReport:
    """Decompose the change in score between the runs `before` and `after` into gold and model effects."""
    old_context = load_scoring_context(database, actor, project, before)
    new_context = load_scoring_context(database, actor, project, after)
    old_run, new_run = old_context.get_run(before), new_context.get_run(after)
    for context, run in ((old_context, old_run), (new_context, new_run)):
        context.require_split_access(run.holdout)
        run.require_complete()
    report = new_context.get_or_compute(
        ("drift", before, after),
        DriftReport,
        lambda: compute_drift(old_context.load_aligned_run(old_run), new_context.load_aligned_run(new_run)),
    )
    return replace(report, gold_before=old_run.report.gold, gold=new_run.report.gold)
