"""A release loaded for scoring, with access to its stored runs and a cache of results derived from them."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError

from goldset.datasets.gold_set import GoldSet
from goldset.db.connection import Database
from goldset.db.tables.releases import run_results, runs
from goldset.domain.enums import Split
from goldset.domain.permissions import Permission
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.aligned_run import AlignedRun
from goldset.scoring.evaluation import MAX_COMPARED_RUNS, RunSplits, deduplicate_run_names
from goldset.scoring.references import parse_run_reference
from goldset.scoring.results import RunComparison, ScoreReport
from goldset.serialization import deserialize, serialize
from goldset.services.access import Actor, Project, load_project
from goldset.services.releases.repository import Release, load_release
from goldset.services.releases.storage import load_stored_gold
from goldset.services.runs.holdout import build_visibility_conditions, require_label_access
from goldset.services.runs.repository import StoredRun, apply_release_state, find_run, find_runs
from goldset.services.runs.storage import load_aligned_run
from goldset.services.scans import load_contaminated_ids


@dataclass(frozen=True)
class ScoringContext:
    """A release loaded for one actor.

    `gold` includes the holdout's labels for every actor. Call `require_split_access` or `prepare_comparison` before
    returning anything that is derived from them.
    """

    database: Database
    actor: Actor
    project: Project
    release: Release
    gold: GoldSet
    has_custom_positive_labels: bool = False  # the option `positive` differs from the release's labels

    def get_run(self, run_id: int, *, full: bool = False) -> StoredRun:
        """Return the stored run `run_id`. Raise if it belongs to another release."""
        with self.database.read() as connection:
            run = find_run(connection, self.project, run_id, full=full)
        if run.version != self.release.version:
            raise InvalidInputError(
                msg(
                    "Run {id} belongs to release {actual}, not {expected}.",
                    id=run_id,
                    actual=run.version,
                    expected=self.release.version,
                ),
                field="runs",
            )
        return run

    def list_latest_runs(self, holdout: bool) -> list[StoredRun]:
        """Return the latest complete runs, oldest first. An engineer gets only the published holdout runs."""
        conditions = [runs.c.release_id == self.release.id, runs.c.holdout == holdout, runs.c.failed_item_count == 0]
        conditions += build_visibility_conditions(self.release, holdout)
        with self.database.read() as connection:
            return find_runs(connection, self.project, conditions, limit=MAX_COMPARED_RUNS)[::-1]

    def load_aligned_run(self, run: StoredRun) -> AlignedRun:
        with self.database.read() as connection:
            return load_aligned_run(connection, self.database.read, self.gold, run.id)

    def load_complete_run(self, run: StoredRun) -> AlignedRun:
        """Load a run for scoring or comparison. Raise `InvalidInputError` if it is incomplete."""
        run.require_complete()
        return self.load_aligned_run(run)

    def load_runs_and_reports(self, stored_runs: Sequence[StoredRun]) -> tuple[list[AlignedRun], list[ScoreReport]]:
        """Load runs of one split and their unredacted overall reports, under unique names."""
        aligned_runs = [self.load_complete_run(run) for run in stored_runs]
        names = deduplicate_run_names([run.name for run in stored_runs])
        with self.database.read() as connection:
            query = select(*runs.c["id", "overall"]).where(runs.c.id.in_([run.id for run in stored_runs]))
            reports = {row.id: deserialize(row.overall, ScoreReport) for row in connection.execute(query)}
        return (
            [
                replace(aligned_run, gold=aligned_runs[0].gold).with_name(name)
                for aligned_run, name in zip(aligned_runs, names, strict=True)
            ],
            [replace(reports[run.id], run=name, run_id=run.id) for run, name in zip(stored_runs, names, strict=True)],
        )

    def load_referenced_run(self, source: object, splits: Sequence[bool]) -> RunSplits | None:
        """Return the stored run that a `source` such as `run:12` refers to, or None for any other source.

        `splits` has the `holdout` flag of each split to load.
        """
        run_id = parse_run_reference(source)
        if run_id is None:
            return None
        if self.has_custom_positive_labels:
            raise InvalidInputError(
                msg("A stored run is scored with its release's own positive labels."), field="positive"
            )
        run = self.get_run(run_id)
        by_split = {run.holdout: run}
        if run.other_part is not None:
            by_split[not run.holdout] = self.get_run(run.other_part)
        if not by_split.keys() >= set(splits):
            split = Split.HOLDOUT if run.holdout else Split.PUBLIC
            message = msg(
                "Run {id} is stored only for split '{split}'. Use {parameter}, or score its file again.",
                id=run_id,
                split=split.value,
                parameter=param("split", split),
            )
            raise InvalidInputError(message, field="split")
        return [self.load_complete_run(by_split[holdout]) for holdout in splits]

    def load_contaminated_ids(self) -> Sequence[str] | None:
        """Return the ids that the release's scans found in training data, or None if it was never scanned."""
        with self.database.read() as connection:
            item_ids = load_contaminated_ids(connection, self.release)
        return None if item_ids is None else sorted(item_ids)

    def require_split_access(self, holdout: bool) -> None:
        """Raise `ForbiddenError` if `holdout` is True and its labels are withheld from the actor."""
        if holdout:
            require_label_access(self.release)

    def prepare_comparison(self, comparison: RunComparison) -> RunComparison:
        """Check that the actor may see `comparison`, and apply the release's current state to its reports."""
        self.require_split_access(comparison.gold.holdout)
        reports = [apply_release_state(report, self.release) for report in comparison.runs]
        return replace(comparison, gold=reports[0].gold, runs=reports)

    def get_or_compute[R](self, cache_key: tuple[object, ...], result_type: type[R], compute: Callable[[], R]) -> R:
        """Return the cached result for `cache_key`, or compute and cache it.

        Runs and releases are immutable, so a result that depends only on them never becomes stale.
        """
        row = {
            "project_id": self.project.id,
            "key": hashlib.sha256(repr((self.release.id, cache_key)).encode()).hexdigest(),
        }
        with self.database.read() as connection:
            stored: Any = connection.scalar(select(run_results.c.result).filter_by(**row))
        if stored is not None:
            cached: R = deserialize(stored, result_type)
            return cached
        result = compute()
        with suppress(IntegrityError), self.database.write() as connection:  # a concurrent request stored it first
            connection.execute(insert(run_results), {**row, "result": serialize(result)})
        return result


def load_scoring_context(
    database: Database,
    actor: Actor,
    project: str,
    version_or_run_id: str | int,
    permission: Permission = Permission.SCORE,
) -> ScoringContext:
    """Load a release for scoring, given its version or the id of a run on it."""
    with database.read() as connection:
        loaded_project = load_project(connection, actor, project, permission)
        version = version_or_run_id
        if isinstance(version, int):
            version = find_run(connection, loaded_project, version).version
        release = load_release(connection, loaded_project, version)
        gold = load_stored_gold(connection, loaded_project, release, unredacted=True, connect=database.read)
        return ScoringContext(database, actor, loaded_project, release, gold)
