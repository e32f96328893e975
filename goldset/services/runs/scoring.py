"""Scores predictions against a stored release, and stores the runs.

Scoring happens outside any transaction, so that a large run does not block annotators.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from goldset.datasets.reader import apply_gold_options
from goldset.db.connection import Database
from goldset.domain.enums import Split
from goldset.domain.permissions import Permission
from goldset.domain.reporting import Progress, ignore_progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.scoring import evaluation
from goldset.scoring.aligned_run import AlignedRun
from goldset.scoring.evaluation import RunSplits
from goldset.scoring.options import ScoringOptions, validate_scoring_options
from goldset.scoring.references import parse_run_reference
from goldset.scoring.reports import add_requested_metrics, build_full_report, build_overall_report
from goldset.scoring.results import RunComparison, ScoreReport
from goldset.services.access import Actor, load_project
from goldset.services.releases.repository import load_release
from goldset.services.runs import holdout, storage
from goldset.services.runs.context import ScoringContext, load_scoring_context
from goldset.services.runs.reports import build_leaderboard
from goldset.services.runs.repository import StoredRun
from goldset.tabular.reader import Source

# A stored run keeps the columns and labels that it was read with, so these options would have no effect on it.
_FILE_ONLY_OPTIONS = ("prediction", "score", "map", "attribute", "clause_columns")


def add_run(
    database: Database,
    actor: Actor,
    /,
    project: str,
    version: str,
    source: Source,
    *,
    progress: Progress = ignore_progress,
    **options: Unpack[ScoringOptions],
) -> StoredRun:
    """Score a run and store it. Adding the same predictions again returns the stored run."""
    return add_runs(database, actor, project, version, source, progress=progress, **options)[0]


def add_runs(
    database: Database,
    actor: Actor,
    /,
    project: str,
    version: str,
    source: Source,
    *,
    progress: Progress = ignore_progress,
    **options: Unpack[ScoringOptions],
) -> Sequence[StoredRun]:
    """Score and store every run in a file that may hold several."""
    context, options = load_scoring_context(database, actor, project, version), validate_scoring_options(options)
    holdout.validate_options(context.release, options)
    progress(evaluation.READING_STAGE, 0, None)
    runs = evaluation.read_runs(context.gold, [source], options, context.load_referenced_run)
    progress(evaluation.SCORING_STAGE, 0, None)
    return [context.get_run(run_ids[0], full=True) for run_ids in _save_runs(context, runs)]


def score_predictions(
    database: Database,
    actor: Actor,
    /,
    project: str,
    version: str,
    predictions: Source,
    *,
    baseline: Source | None = None,
    keep: bool = True,
    progress: Progress = ignore_progress,
    **options: Unpack[ScoringOptions],
) -> ScoreReport:
    """Score a run. An engineer's run on the holdout is a submission, which is stored even if `keep` is False."""
    context = load_scoring_context(database, actor, project, version)
    context, options = _apply_options(context, options, [predictions], baseline)
    if holdout.is_submission(context.release, options):
        return _submit_source(context, predictions, baseline, options, progress)
    report, run_splits = evaluation.score_source(
        context.gold, predictions, baseline, options, progress, context.load_referenced_run
    )
    return _save_reported_runs(context, [run_splits], [report])[0] if keep else report


def compare_predictions(
    database: Database,
    actor: Actor,
    /,
    project: str,
    version: str,
    predictions: Sequence[Source],
    *,
    baseline: Source | None = None,
    keep: bool = True,
    progress: Progress = ignore_progress,
    **options: Unpack[ScoringOptions],
) -> RunComparison:
    """Score several runs and compare every pair. With `keep`, the runs are stored."""
    context = load_scoring_context(database, actor, project, version)
    context, options = _apply_options(context, options, predictions, baseline)
    if holdout.is_submission(context.release, options):
        holdout.require_label_access(context.release, "split")
    comparison, runs = evaluation.compare_sources(
        context.gold, predictions, baseline, options, progress, context.load_referenced_run
    )
    return replace(comparison, runs=_save_reported_runs(context, runs, comparison.runs)) if keep else comparison


def evaluate_pending_submissions(database: Database, actor: Actor, project: str) -> None:
    """Decide the pending holdout submissions by the acceptance gates. Only the owner may call this."""
    with database.read() as connection:
        loaded_project = load_project(connection, actor, project, Permission.MANAGE)
        pending_runs = holdout.list_pending_runs(connection, loaded_project)
    for run_id, digest in pending_runs:
        context = load_scoring_context(database, actor, project, run_id)
        passed = _evaluate_submission(context, context.load_aligned_run(context.get_run(run_id)))
        with database.write() as connection:
            holdout.resolve_submission(connection, context.project, context.release.id, digest, passed)


def _evaluate_submission(context: ScoringContext, aligned_run: AlignedRun) -> bool | None:
    return holdout.evaluate_acceptance_gates(context.project, aligned_run, context.load_contaminated_ids())


def _apply_options(
    context: ScoringContext, options: ScoringOptions, sources: Sequence[Source], baseline: Source | None
) -> tuple[ScoringContext, ScoringOptions]:
    """Validate `options` for this release. Apply `positive` to the context, and default `contaminated` to the scans."""
    options = validate_scoring_options(options)
    holdout.validate_options(context.release, options, has_baseline=baseline is not None)
    if all(parse_run_reference(source) is not None for source in (*sources, baseline) if source is not None):
        _reject_file_options(options)
    if options.get("contaminated") is None:
        options = {**options, "contaminated": context.load_contaminated_ids()}
    gold = apply_gold_options(context.gold, positive=options.get("positive"))
    if gold.labels == context.gold.labels:
        return context, options
    holdout.validate_positive_override(context.release)
    return replace(context, gold=gold, has_custom_positive_labels=True), options


def _reject_file_options(options: ScoringOptions) -> None:
    for name in _FILE_ONLY_OPTIONS:
        if options.get(name):
            message = msg(
                "{name} applies to a file of predictions, not to a stored run. Score the file again.", name=name
            )
            raise InvalidInputError(message, field=name)


def _submit_source(
    context: ScoringContext, source: Source, baseline: Source | None, options: ScoringOptions, progress: Progress
) -> ScoreReport:
    """Store an engineer's holdout run. The public split is scored first, so that an invalid option uses no quota."""
    progress(evaluation.READING_STAGE, 0, None)
    run_splits = evaluation.read_single_run(context.gold, source, options, context.load_referenced_run)
    public_report = None
    if not run_splits[0].holdout:
        public_options: ScoringOptions = {**options, "split": Split.PUBLIC}
        baseline_splits = evaluation.read_baseline(context.gold, baseline, public_options, context.load_referenced_run)
        public_report = evaluation.score_run(run_splits[:1], public_options, baseline_splits)
    (run_ids,) = _save_runs(context, [run_splits])
    if public_report is not None:
        public_report = replace(public_report, run_id=run_ids[0])
    redacted_report = replace(context.get_run(run_ids[-1], full=True).report, run=run_splits[-1].run.name)
    return holdout.combine_reports(public_report, redacted_report)


def _save_reported_runs(
    context: ScoringContext, runs: Sequence[RunSplits], reports: Sequence[ScoreReport]
) -> Sequence[ScoreReport]:
    """Store `runs`, and return `reports` with their ids. A run scored with custom positive labels is not stored."""
    if context.has_custom_positive_labels:
        return reports
    return [
        replace(
            report,
            run_id=run_ids[0],
            holdout=None if report.holdout is None else replace(report.holdout, run_id=run_ids[-1]),
        )
        for report, run_ids in zip(reports, _save_runs(context, runs), strict=True)
    ]


def _save_runs(context: ScoringContext, runs: Sequence[RunSplits]) -> list[Sequence[int]]:
    """Store `runs`, and return each one's id on each split. Then cache the leaderboard, so that its page is fast."""
    run_ids = [_save_run(context, run_splits) for run_splits in runs]
    for is_holdout in {aligned_run.holdout for run_splits in runs for aligned_run in run_splits}:
        build_leaderboard(context, is_holdout)
    return run_ids


def _save_run(context: ScoringContext, run_splits: RunSplits) -> Sequence[int]:
    """Store a run unless it is stored already. An engineer's holdout run is charged to the quota."""
    last_split = run_splits[-1]
    if not last_split.holdout:
        with context.database.read() as connection:
            (run_id,) = storage.find_run_ids(connection, context.release.id, run_splits)
        if run_id is not None:
            return [run_id]
    serialized_splits = [_serialize_run(aligned_run) for aligned_run in run_splits]
    is_submission = holdout.is_redacted(context.release, last_split.holdout)
    passed = _evaluate_submission(context, last_split) if is_submission else None
    with context.database.write() as connection:
        project = load_project(connection, context.actor, context.project.name, Permission.SCORE)
        release = load_release(connection, project, context.release.version)
        release.require_not_withdrawn()
        if is_submission:
            holdout.require_unchanged_gates(project, context.project)
            digest = storage.compute_run_digest([last_split])
            holdout.record_submission(connection, context.actor, project, release, digest, passed)
        return storage.save_run(connection, context.actor, project, release, serialized_splits)


def _serialize_run(aligned_run: AlignedRun) -> storage.SerializedRun:
    """Score one split with the default options, and serialize its columns."""
    aligned_run = add_requested_metrics(aligned_run, {})
    has_scores = aligned_run.has_scores or aligned_run.run.scored_clause_codes
    report = build_full_report(aligned_run, {"pick": "mcc" if has_scores else None, "mistakes": 0})
    blocks = list(storage.iter_run_blocks(aligned_run.run))
    return storage.SerializedRun(aligned_run, build_overall_report(aligned_run), report, blocks)
