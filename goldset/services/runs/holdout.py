"""The holdout rules: what an engineer may submit, what the submission costs, and what it reveals.

A submission reveals one bit: whether the owner's acceptance gates passed. Every other value that an engineer receives
must be independent of the holdout's labels, unless the owner has published the run's metrics.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, and_, func, insert, select, update

from goldset.db.connection import AnyRow
from goldset.db.tables.accounts import users
from goldset.db.tables.releases import holdout_submissions as submissions
from goldset.db.tables.releases import releases, runs
from goldset.domain.enums import Split, SubmissionStatus
from goldset.domain.metrics import parse_beta, parse_cutoff
from goldset.domain.permissions import Permission
from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from goldset.i18n import msg, param
from goldset.scoring import evaluation
from goldset.scoring.aligned_run import USAGE_METRICS, AlignedRun
from goldset.scoring.comparison import select_table_metrics
from goldset.scoring.gates import parse_gates, resolve_split
from goldset.scoring.options import ScoringOptions
from goldset.scoring.results import GateResult, HoldoutSubmission, RunComparison, ScoreReport
from goldset.services import events
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.paging import clip_id
from goldset.services.releases.repository import Release
from goldset.stats.classification import BINARY_METRICS
from goldset.stats.estimate import Estimate, Statistic

# These follow from the four counts. Any other metric could encode an item's label in its last digits.
_COUNT_METRICS = {*BINARY_METRICS, "majority_baseline", "macro_f1", "answer_rate", *USAGE_METRICS}
_PUBLISHED_CUTOFF = 10  # precision at every cutoff would identify the relevant documents
_MAX_LISTED_SUBMISSIONS = 100
_SUMMARIES = {
    SubmissionStatus.PASSED: msg("The run passed on the holdout."),
    SubmissionStatus.FAILED: msg("The run failed on the holdout."),
    SubmissionStatus.PENDING: msg("The holdout submission is waiting for the gold owner's decision."),
}
_RUN_OF_SUBMISSION = and_(
    runs.c.release_id == submissions.c.release_id, runs.c.holdout, runs.c.split_digest == submissions.c.digest
)


@dataclass(frozen=True)
class SubmissionRecord:
    """A past holdout submission. `run_id` and `run` are None once the run is removed."""

    run_id: int | None
    run: str | None
    version: str
    status: SubmissionStatus
    created_at: datetime
    created_by: str | None


@dataclass(frozen=True)
class HoldoutStatus:
    """A project's holdout quota and acceptance gates. `submissions` holds the latest 100, newest first."""

    quota: int
    used: int
    remaining: int
    acceptance_gates: Sequence[str]
    submissions: Sequence[SubmissionRecord]


def get_holdout_status(connection: Connection, actor: Actor, project: str) -> HoldoutStatus:
    """Return the project's holdout quota, its acceptance gates and the engineers' submissions."""
    loaded_project = load_project(connection, actor, project, Permission.SCORE)
    run_id, run_name = (
        select(column)
        .where(_RUN_OF_SUBMISSION)
        .order_by(runs.c.id.desc())
        .limit(1)
        .correlate(submissions)
        .scalar_subquery()
        for column in runs.c["id", "name"]
    )
    query = (
        select(run_id, run_name, releases.c.version, submissions.c.passed, submissions.c.created_at, users.c.name)
        .join_from(submissions, releases, releases.c.id == submissions.c.release_id)
        .outerjoin(users, users.c.id == submissions.c.user_id)
        .where(submissions.c.project_id == loaded_project.id)
        .order_by(submissions.c.id.desc())
        .limit(_MAX_LISTED_SUBMISSIONS)
    )
    records = [
        SubmissionRecord(run, name, version, _get_status(passed), created_at, created_by)
        for run, name, version, passed, created_at, created_by in connection.execute(query)
    ]
    quota, used = loaded_project.settings.holdout_runs, _count_submissions(connection, loaded_project)
    return HoldoutStatus(quota, used, max(quota - used, 0), loaded_project.settings.acceptance_gates, records)


def is_redacted(release: Release, holdout: bool) -> bool:
    """Return True if the actor may not see the per-item results of this split: the holdout, for an engineer."""
    return holdout and release.withheld


def build_visibility_conditions(release: Release, holdout: bool) -> list[ColumnElement[bool]]:
    """Return the conditions on `runs` that select the runs whose metrics the actor may see on this split."""
    return [runs.c.published] if is_redacted(release, holdout) else []


def get_result_permission(release: Release) -> Permission | None:
    """Return the additional permission needed to read the result of the actor's scoring job, if any.

    An owner's result can list the holdout's mistakes, so it must become unreadable when that role is transferred.
    """
    return Permission.REVIEW if release.holdout and not release.withheld else None


def is_submission(release: Release, options: ScoringOptions) -> bool:
    """Return True if scoring with `options` reads holdout labels that are withheld from the actor."""
    return is_redacted(release, resolve_split(options).includes_holdout)


def require_label_access(release: Release, field: str | None = None) -> None:
    """Raise `ForbiddenError` if the holdout's labels are withheld from the actor."""
    if release.withheld:
        raise ForbiddenError(
            msg(
                "Only the gold owner can do this on the holdout. An engineer submits one run with {split_holdout} "
                "or {split_all}, and learns whether it passed the owner's acceptance gates.",
                split_holdout=param("split", Split.HOLDOUT),
                split_all=param("split", Split.ALL),
            ),
            field=field,
        )


def validate_positive_override(release: Release) -> None:
    """Raise if an engineer overrides the positive labels: each choice would reveal the holdout's label counts."""
    if release.withheld:
        message = msg("A release with a holdout is scored with its own positive labels.")
        raise InvalidInputError(message, field="positive")


def validate_options(release: Release, options: ScoringOptions, *, has_baseline: bool = False) -> None:
    """Reject the options whose result would reveal more than the acceptance gates do.

    With the split `all`, an engineer's gates and baseline apply to the public split.
    """
    if options.get("with_holdout"):
        require_label_access(release, "with_holdout")
    is_holdout_only = resolve_split(options) is Split.HOLDOUT
    if any(is_holdout_only or gate.is_holdout_only for gate in parse_gates(options.get("gates", ()))):
        require_label_access(release, "gates")
    if is_holdout_only and has_baseline:
        require_label_access(release, "baseline")


def evaluate_acceptance_gates(
    project: Project, aligned_run: AlignedRun, contaminated_ids: Sequence[str] | None
) -> bool | None:
    """Return whether `aligned_run` passes the acceptance gates, or None if there are none.

    The submitter's options do not apply.
    """
    if not (gates := project.settings.acceptance_gates):
        return None
    options = ScoringOptions(gates=gates, contaminated=contaminated_ids, mistakes=0)
    try:
        return evaluation.score_run([aligned_run], options).passed
    except InvalidInputError:  # a gate names a slice that this holdout lacks, and the error would list its slices
        return False


def require_unchanged_gates(project: Project, evaluated_project: Project) -> None:
    """Raise `ConflictError` if the acceptance gates differ from those that the submission was evaluated under."""
    if project.settings.acceptance_gates != evaluated_project.settings.acceptance_gates:
        raise ConflictError(msg("The acceptance gates changed during the submission. Submit the run again."))


def record_submission(
    connection: Connection, actor: Actor, project: Project, release: Release, digest: str, passed: bool | None
) -> None:
    """Charge one submission to the project's quota, unless these predictions were submitted under the same gates.

    `project` must be loaded in this write transaction: its lock keeps the quota exact.

    Raises:
        InvalidInputError: If the quota is exhausted.
    """
    gates = list(project.settings.acceptance_gates)
    query = select(submissions).where(submissions.c.release_id == release.id, submissions.c.digest == digest)
    previous = connection.execute(query).all()
    if any(row.passed is None for row in previous):
        resolve_submission(connection, project, release.id, digest, passed)
        return
    if any(row.gates == gates for row in previous):
        return
    used, quota = require_quota(connection, project), project.settings.holdout_runs
    row = {"project_id": project.id, "release_id": release.id, "user_id": actor.user_id, "digest": digest}
    connection.execute(insert(submissions), row | {"gates": gates, "passed": passed})
    event = make_event(EventCode.HOLDOUT_SUBMITTED, used_count=used + 1, quota=quota, name=release.name)
    events.record_event(connection, actor, project, event)


def require_quota(connection: Connection, project: Project) -> int:
    """Return the number of submissions used. Raise `InvalidInputError` if none is left."""
    used, quota = _count_submissions(connection, project), project.settings.holdout_runs
    if used >= quota:
        message = msg(
            "The holdout quota of {project} is exhausted: {used:,} of {quota:,} submissions are used. Score "
            "with {split_public}, or ask the gold owner to raise the quota in Settings.",
            project=project.name,
            used=used,
            quota=quota,
            split_public=param("split", Split.PUBLIC),
        )
        raise InvalidInputError(message, field="split")
    return used


def list_pending_runs(connection: Connection, project: Project) -> list[tuple[int, str]]:
    """Return the stored run's id and the digest of each submission that has no result."""
    query = (
        select(func.min(runs.c.id), submissions.c.digest)
        .join_from(submissions, runs, _RUN_OF_SUBMISSION)
        .join(releases, releases.c.id == runs.c.release_id)
        .where(submissions.c.project_id == project.id, submissions.c.passed.is_(None))
        .where(releases.c.withdrawn_at.is_(None))
        .group_by(submissions.c.release_id, submissions.c.digest)
    )
    return [(run_id, digest) for run_id, digest in connection.execute(query)]


def resolve_submission(
    connection: Connection, project: Project, release_id: int, digest: str, passed: bool | None
) -> bool:
    """Store `passed` in the pending submission with this `digest`. Return False if there is none."""
    statement = (
        update(submissions)
        .where(submissions.c.release_id == release_id, submissions.c.digest == digest, submissions.c.passed.is_(None))
        .values(passed=passed, gates=list(project.settings.acceptance_gates))
    )
    return connection.execute(statement).rowcount > 0


def decide_submission(connection: Connection, actor: Actor, project: str, run: int, *, passed: bool) -> None:
    """Pass or fail a holdout submission that is waiting for the owner."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    row = _find_holdout_run(connection, loaded_project, run)
    if not resolve_submission(connection, loaded_project, row.release_id, row.split_digest, passed):
        raise ConflictError(msg("Run {id} has no pending holdout submission.", id=run), field="run")
    event = (
        make_event(EventCode.HOLDOUT_PASSED, run_id=row.id)
        if passed
        else make_event(EventCode.HOLDOUT_FAILED, run_id=row.id)
    )
    events.record_event(connection, actor, loaded_project, event)


def publish_run(connection: Connection, actor: Actor, project: str, run: int, *, published: bool = True) -> None:
    """Show a run's overall holdout metrics to engineers, or hide them again."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    row = _find_holdout_run(connection, loaded_project, run)
    if row.published != published:
        connection.execute(update(runs).where(runs.c.id == row.id).values(published=published))
        event = (
            make_event(EventCode.RUN_PUBLISHED, run_id=row.id)
            if published
            else make_event(EventCode.RUN_UNPUBLISHED, run_id=row.id)
        )
        events.record_event(connection, actor, loaded_project, event)


def load_submissions(
    connection: Connection, project: Project, run_ids: Sequence[int]
) -> Mapping[int, HoldoutSubmission]:
    """Return each run's submission under the current acceptance gates, or else its latest one."""
    if not run_ids:
        return {}
    query = (
        select(runs.c.id, *submissions.c["gates", "passed"])
        .join_from(submissions, runs, _RUN_OF_SUBMISSION)
        .where(submissions.c.project_id == project.id, runs.c.id.between(min(run_ids), max(run_ids)))
        .order_by(submissions.c.id)
    )
    current_gates = list(project.settings.acceptance_gates)
    rows = sorted(connection.execute(query), key=lambda row: row.gates == current_gates)
    quota = project.settings.holdout_runs
    remaining = max(quota - _count_submissions(connection, project), 0)
    return {row.id: HoldoutSubmission(_get_status(row.passed), quota, remaining) for row in rows}


def redact_report(
    report: ScoreReport, release: Release, submission: HoldoutSubmission | None, *, published: bool
) -> ScoreReport:
    """Return a stored holdout report as the actor may see it.

    An engineer's copy is built from an allowlist, so a new field of `ScoreReport` is hidden by default.
    """
    if not release.withheld:
        return replace(report, submission=submission)
    summary: str = msg("The gold owner has not published this run's holdout metrics.")
    gates = []
    if submission is not None:
        summary = _SUMMARIES[submission.status]
        gates.append(GateResult("holdout", submission.status is SubmissionStatus.PASSED, None, summary))
    redacted = ScoreReport(
        run=report.run,
        gold=report.gold,
        summary=summary,
        headline=report.headline,
        items=release.holdout,
        missing=None,
        unparsed=None,
        extra=None,
        metrics={},
        gates=gates,
        sealed=True,
        run_id=report.run_id,
        submission=submission,
    )
    if not published:
        return redacted
    return replace(
        redacted,
        summary=report.summary,
        items=report.items,
        missing=report.missing,
        unparsed=report.unparsed,
        extra=report.extra,
        metrics={
            name: _round_metric(name, statistic)
            for name, statistic in report.metrics.items()
            if name not in ("brier", "calibration_error") and parse_cutoff(name) in (None, _PUBLISHED_CUTOFF)
        },
        counts=report.counts,
        threshold=report.threshold,
    )


def combine_reports(public: ScoreReport | None, redacted: ScoreReport) -> ScoreReport:
    """Return an engineer's result, which passes only if the holdout submission passed too."""
    if public is None:
        return redacted
    return replace(public, holdout=redacted, gates=[*public.gates, *redacted.gates], submission=redacted.submission)


def build_published_leaderboard(reports: Sequence[ScoreReport]) -> RunComparison:
    """List published runs side by side. No run is named best, because paired tests depend on per-item results."""
    names = evaluation.deduplicate_run_names([report.run for report in reports])
    named = [replace(report, run=name, gates=()) for report, name in zip(reports, names, strict=True)]
    summary = msg("The gold owner has published the holdout metrics of these runs.")
    return RunComparison(named[0].gold, summary, select_table_metrics(named), named, (), ())


def _round_metric(name: str, statistic: Statistic) -> Statistic:
    if name in _COUNT_METRICS or parse_beta(name) or not isinstance(statistic, Estimate):
        return statistic
    low, high, p_value = (
        None if value is None else float(f"{value:.3g}") for value in (statistic.low, statistic.high, statistic.p_value)
    )
    return replace(statistic, value=float(f"{statistic.value:.3g}"), low=low, high=high, p_value=p_value)


def _get_status(passed: bool | None) -> SubmissionStatus:
    if passed is None:
        return SubmissionStatus.PENDING
    return SubmissionStatus.PASSED if passed else SubmissionStatus.FAILED


def _count_submissions(connection: Connection, project: Project) -> int:
    return connection.execute(select(func.count()).where(submissions.c.project_id == project.id)).scalar_one()


def _find_holdout_run(connection: Connection, project: Project, run_id: int) -> AnyRow:
    """`run_id` may name either split of the run."""
    named = runs.alias("named")
    same_run = and_(named.c.release_id == runs.c.release_id, named.c.digest == runs.c.digest)
    query = (
        select(*runs.c["id", "release_id", "split_digest", "published"])
        .join_from(runs, named, same_run)
        .join(releases, releases.c.id == runs.c.release_id)
        .where(releases.c.project_id == project.id, named.c.id == clip_id(run_id), runs.c.holdout)
    )
    if row := connection.execute(query).first():
        return row
    raise NotFoundError(msg("{project} has no holdout run {id}.", project=project.name, id=run_id), field="run")
