"""Queries and removes a project's stored runs, redacted for the actor. Nothing here reads an item."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, delete, select

from goldset.db.connection import AnyRow
from goldset.db.tables.accounts import users
from goldset.db.tables.releases import releases, run_blocks, run_results, runs
from goldset.domain.permissions import Permission
from goldset.errors import ForbiddenError, InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.scoring.results import ScoreReport
from goldset.serialization import deserialize
from goldset.services import events
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.paging import clip_id
from goldset.services.releases.repository import Release, load_release, load_releases
from goldset.services.runs.holdout import load_submissions, redact_report


@dataclass(frozen=True)
class StoredRun:
    """A run stored for one split. `other_part` is the id of the same run on the other split, if it is stored."""

    id: int
    name: str
    version: str
    holdout: bool
    withdrawn: bool
    created_at: datetime
    created_by: str | None
    report: ScoreReport
    other_part: int | None
    published: bool  # engineers see its holdout metrics
    failed_item_count: int  # above 0, the run is incomplete

    def require_complete(self) -> None:
        if self.failed_item_count:
            raise InvalidInputError(_describe_incomplete_run(self.id, self.failed_item_count), field="run")


_other_split = runs.alias("other")
_RUN_QUERY = (
    select(
        *runs.c["id", "release_id", "name", "holdout", "published", "failed_item_count", "created_at"],
        users.c.name.label("by"),
        _other_split.c.id.label("other"),
    )
    .join(releases, releases.c.id == runs.c.release_id)
    .outerjoin(users, users.c.id == runs.c.user_id)
    .outerjoin(
        _other_split,
        (_other_split.c.release_id == runs.c.release_id)
        & (_other_split.c.digest == runs.c.digest)
        & (_other_split.c.id != runs.c.id),
    )
    .order_by(runs.c.id.desc())
)


def list_runs(
    connection: Connection,
    actor: Actor,
    project: str,
    version: str | None = None,
    *,
    after: int | None = None,
    limit: int = 100,
) -> list[StoredRun]:
    """Return the runs with their overall metrics, newest first. `after` is the last id of the previous page."""
    loaded_project = load_project(connection, actor, project, Permission.SCORE)
    conditions = [] if version is None else [runs.c.release_id == load_release(connection, loaded_project, version).id]
    return find_runs(
        connection, loaded_project, conditions + ([] if after is None else [runs.c.id < clip_id(after)]), limit=limit
    )


def get_run(connection: Connection, actor: Actor, project: str, run: int) -> StoredRun:
    """Return a run with its full report, except for the mistakes, which `items` lists by page."""
    return find_run(connection, load_project(connection, actor, project, Permission.SCORE), run, full=True)


def remove_run(connection: Connection, actor: Actor, project: str, run: int) -> None:
    """Remove the run from both splits, except a split that another member added. No holdout quota is refunded."""
    loaded_project = load_project(connection, actor, project, Permission.SCORE)
    stored_run = find_run(connection, loaded_project, run)
    if not loaded_project.has_permission(Permission.MANAGE) and stored_run.created_by != actor.name:
        raise ForbiddenError(msg("Only the member who added run {id}, or the gold owner, can remove it.", id=run))
    split_runs = (
        [stored_run]
        if stored_run.other_part is None
        else [stored_run, find_run(connection, loaded_project, stored_run.other_part)]
    )
    run_ids = [
        split_run.id
        for split_run in split_runs
        if loaded_project.has_permission(Permission.MANAGE) or split_run.created_by == actor.name
    ]
    connection.execute(delete(run_blocks).where(run_blocks.c.run_id.in_(run_ids)))
    connection.execute(delete(runs).where(runs.c.id.in_(run_ids)))
    connection.execute(delete(run_results).where(run_results.c.project_id == loaded_project.id))
    events.record_event(
        connection,
        actor,
        loaded_project,
        make_event(EventCode.RUN_REMOVED, run_id=run, version=stored_run.version),
    )


def find_run(connection: Connection, project: Project, run_id: int, *, full: bool = False) -> StoredRun:
    """Return the run `run_id`, or raise `NotFoundError`. With `full`, its report includes slices and curves."""
    if matches := find_runs(connection, project, [runs.c.id == clip_id(run_id)], full=full):
        return matches[0]
    raise NotFoundError(msg("{project} has no run {id}.", project=project.name, id=run_id), field="run")


def find_runs(
    connection: Connection,
    project: Project,
    conditions: Sequence[ColumnElement[bool]],
    *,
    limit: int = 1,
    full: bool = False,
) -> list[StoredRun]:
    """Return the runs that match `conditions`, newest first, with holdout reports redacted for the actor."""
    query = _RUN_QUERY.add_columns((runs.c.report if full else runs.c.overall).label("report"))
    rows = connection.execute(query.where(releases.c.project_id == project.id, *conditions).limit(limit)).all()
    releases_by_id = {release.id: release for release in load_releases(connection, project)}
    submissions = load_submissions(connection, project, [row.id for row in rows if row.holdout])

    def load_report(row: AnyRow) -> ScoreReport:
        report, release = replace(deserialize(row.report, ScoreReport), run_id=row.id), releases_by_id[row.release_id]
        if row.holdout:
            report = redact_report(report, release, submissions.get(row.id), published=row.published)
        if row.failed_item_count:
            report = replace(report, summary=_describe_incomplete_run(row.id, row.failed_item_count))
        return apply_release_state(report, release)

    return [
        StoredRun(
            id=row.id,
            name=row.name,
            version=releases_by_id[row.release_id].version,
            holdout=row.holdout,
            withdrawn=releases_by_id[row.release_id].withdrawn_at is not None,
            created_at=row.created_at,
            created_by=row.by,
            report=load_report(row),
            other_part=row.other,
            published=row.published,
            failed_item_count=row.failed_item_count,
        )
        for row in rows
    ]


def _describe_incomplete_run(run_id: int, failed_item_count: int) -> str:
    return msg(
        "Run {id} is incomplete: calls failed or were not made for {count:,} items, so its metrics are not the "
        "model's. Resume the judge run, and score it again.",
        id=run_id,
        count=failed_item_count,
    )


def apply_release_state(report: ScoreReport, release: Release) -> ScoreReport:
    """Return `report` with the release hash that the actor may see, and a note if the release is withdrawn."""
    share = release.manifest.get("sampled_share")
    report = replace(report, gold=replace(report.gold, hash=release.hash, sampled_share=share))
    if release.withdrawn_at is None:
        return report
    note = msg("{name} was withdrawn, because an item in it was erased. Use a later release.", name=release.name)
    return replace(report, notes=(note, *report.notes))
