"""Execute an import plan in many short transactions, of which only the last makes anything visible."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection, insert, update

from goldset.datasets.gold_set import GoldSet
from goldset.db.bulk import BATCH_SIZE, iter_batches, override_cache_size, update_statistics
from goldset.db.columns import get_current_time, to_milliseconds
from goldset.db.connection import Database
from goldset.db.tables.items import annotations, decisions, item_states, item_tags, items, silver_batches
from goldset.domain.permissions import Permission
from goldset.domain.policy import PolicyDocument, validate_clause, validate_markdown
from goldset.domain.reporting import Progress
from goldset.domain.text import normalize_text
from goldset.errors import GoldsetError
from goldset.i18n import msg, translate
from goldset.importers.batch import ImportBatch
from goldset.services.access import OPERATOR, Actor, Project, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.imports import lease
from goldset.services.imports.annotators import end_answered_leases, publish_annotators, stage_annotators
from goldset.services.imports.named_fields import check_named_fields, store_named_fields
from goldset.services.imports.planning import ImportPlan, build_notes, check_label_permission, count_change, plan_import
from goldset.services.imports.staging import StagingContext, apply_changes, make_block, split_into_blocks, store_block
from goldset.services.item_state import increment_annotation_counts, publish_items
from goldset.services.items.images import store_images
from goldset.services.items.lookup import list_clause_codes
from goldset.services.policy.clauses import import_policy
from goldset.services.projects import change_settings
from goldset.tabular.table import ErrorCollector


def apply_release_settings(connection: Connection, actor: Actor, project: Project, release: GoldSet) -> None:
    """Copy an export's visible metadata columns, and its policy if there is none, to a project that was empty.

    The visible columns are part of a release's hash.
    """
    if project.item_count or not project.has_permission(Permission.MANAGE):
        return
    shown_columns = dict.fromkeys((*project.settings.shown_columns, *release.shown_names))
    change_settings(connection, actor, project.name, shown_columns=tuple(shown_columns))
    if not project.policy_version and (release.policy or release.instructions):
        clauses = tuple(map(validate_clause, release.policy))
        policy = PolicyDocument(validate_markdown(release.instructions, field="instructions"), clauses)
        import_policy(connection, actor, project.name, policy, retire_missing=False, dry_run=False)


@dataclass(frozen=True)
class ImportResult:
    """What an import did, or would do. Each item of the file is added, updated or unchanged."""

    added: int
    updated: int
    unchanged: int
    stale: tuple[str, ...]  # the ids of the unchanged items whose rows would restore a replaced value
    reopened: int
    annotations: int
    gold: int
    silver: int
    batch: int | None  # the silver batch's id
    annotators: tuple[str, ...]
    columns: Mapping[str, object]  # the column selected for each role
    metadata: tuple[str, ...]
    tool: str | None  # the tool that exported the file
    notes: tuple[str, ...]
    dry_run: bool


@dataclass(frozen=True)
class ImportOperation:
    """A parsed file, with the project and the options that it is imported with."""

    database: Database
    actor: Actor
    project: Project  # as it was when the file was read
    batch: ImportBatch
    progress: Progress
    update: bool
    match: Mapping[str, str]
    model: str | None  # for a silver batch

    def build_plan(self, connection: Connection, errors: ErrorCollector) -> tuple[ImportPlan, ImportResult]:
        project = self.reload_project(connection)
        plan = plan_import(connection, project, self.batch, errors, self.progress, update=self.update, match=self.match)
        return plan, self.summarize_plan(plan, tuple(build_notes(plan)))

    def reload_project(self, connection: Connection) -> Project:
        """Load the project and check permissions. Raise `ConflictError` if its labels or quorum have changed."""
        project = load_project(connection, self.actor, self.project.name, Permission.IMPORT)
        check_label_permission(project, self.batch)
        if (project.id, project.labels, project.quorum) != (self.project.id, self.project.labels, self.project.quorum):
            raise lease.make_concurrent_change_error()
        check_named_fields(project, self.batch.columns.named_fields or ())
        return project

    def summarize_plan(self, plan: ImportPlan, notes: tuple[str, ...]) -> ImportResult:
        batch, new_indexes, counts = self.batch, plan.new_indexes, plan.counts
        return ImportResult(
            added=len(new_indexes),
            updated=counts["updated"],
            unchanged=len(batch) - len(new_indexes) - counts["updated"],
            stale=tuple(plan.stale_ids[index] for index in sorted(plan.stale_ids)),
            reopened=counts["reopened"],
            annotations=counts["annotations"] + int(np.isin(batch.annotations.item, new_indexes).sum()),
            gold=counts["gold"] + int((batch.gold_codes[new_indexes] >= 0).sum()),
            silver=counts["silver"] + (0 if self.model is None else len(new_indexes)),
            batch=None,
            annotators=tuple(annotator.name for annotator in plan.annotators),
            columns=batch.columns.get_columns_by_role()
            | ({"annotators": annotator_columns} if (annotator_columns := batch.columns.annotators) else {})
            | ({"clause_columns": list(clause_columns)} if (clause_columns := batch.columns.clause_columns) else {})
            | ({"fields": field_columns} if (field_columns := batch.columns.list_field_columns()) else {}),
            metadata=tuple(batch.metadata),
            tool=batch.tool,
            notes=notes,
            dry_run=True,
        )


def run_import(operation: ImportOperation, plan: ImportPlan, planned_result: ImportResult) -> ImportResult:
    """Store `plan`, which must have no validation errors. `planned_result` is its dry-run result."""
    if not (
        planned_result.added
        or planned_result.updated
        or any(annotator.is_new_match or annotator.is_newly_different for annotator in plan.annotators)
    ):
        return replace(planned_result, dry_run=False)
    import_lease = _ImportLease(operation)
    with import_lease.acquire_and_clean_up():
        with import_lease.open_transaction() as (connection, project):
            is_plan_outdated = lease.get_import_version(connection, project) != plan.import_version
        if is_plan_outdated:
            with operation.database.read() as connection:
                plan, planned_result = operation.build_plan(
                    connection, errors := ErrorCollector(operation.batch.table.name)
                )
            errors.raise_if_any()
        context = _begin_staging(operation, plan, import_lease)
        _stage_items(operation, plan, import_lease, context)
        if len(plan.new_indexes) >= BATCH_SIZE:
            update_statistics(operation.database, items, item_states, item_tags, annotations, decisions)
        with import_lease.open_transaction() as (connection, project), override_cache_size(connection):
            return _publish_import(
                connection, operation, replace(plan, project=project), replace(context, project=project), planned_result
            )


class _ImportLease:
    """One import's exclusive lease on its project."""

    def __init__(self, operation: ImportOperation) -> None:
        self.operation, self.token = operation, secrets.token_hex(16)

    @contextmanager
    def acquire_and_clean_up(self) -> Iterator[None]:
        """Wait for the lease and delete any staged rows. If the block fails, delete its rows and release the lease."""
        while not self._try_acquire():
            self.operation.progress(msg("Waiting for another import"), 0, None)
            time.sleep(0.2)
        try:
            self._delete_staged_rows()
            yield
        except BaseException:
            with suppress(GoldsetError):  # remaining rows are invisible, and the next import deletes them
                self._delete_staged_rows()
                with self._open_cleanup_transaction() as (connection, project):
                    lease.release_import_lease(connection, project)
            raise

    @contextmanager
    def open_transaction(self) -> Iterator[tuple[Connection, Project]]:
        """Open a write transaction, reload the project and renew the lease."""
        with self.operation.database.write() as connection:
            project = self.operation.reload_project(connection)
            lease.renew_import_lease(connection, project, self.token)
            yield connection, project

    @contextmanager
    def _open_cleanup_transaction(self) -> Iterator[tuple[Connection, Project]]:
        """Open a write transaction that succeeds even if a change of rules or role stopped the import."""
        with self.operation.database.write() as connection:
            project = load_project(connection, OPERATOR, self.operation.project.name, Permission.ENTER)
            lease.renew_import_lease(connection, project, self.token)
            yield connection, project

    def _try_acquire(self) -> bool:
        with self.operation.database.write() as connection:
            return lease.acquire_import_lease(connection, self.operation.reload_project(connection), self.token)

    def _delete_staged_rows(self) -> None:
        while True:
            with self._open_cleanup_transaction() as (connection, project):
                if lease.delete_staged_rows(connection, project):
                    return


def _begin_staging(operation: ImportOperation, plan: ImportPlan, import_lease: _ImportLease) -> StagingContext:
    """Stage the silver batch and the new annotators, and return the values that all staged rows share."""
    name, batch_id = operation.batch.table.name[:200], None
    with import_lease.open_transaction() as (connection, project):
        if operation.model is not None:
            row = {
                "project_id": project.id,
                "model": operation.model,
                "source": name,
                "size": 0,
                "user_id": operation.actor.user_id,
            }
            batch_id = connection.execute(insert(silver_batches).returning(silver_batches.c.id), row).scalar_one()
        member_ids = stage_annotators(connection, project, plan.annotators)
        clauses = {normalize_text(code): code for code in list_clause_codes(connection, project)}
    rationale = str(translate(msg("Imported from {file}.", file=name)))
    return StagingContext(
        operation.actor, project, member_ids, clauses, batch_id, to_milliseconds(get_current_time()), rationale
    )


def _stage_items(
    operation: ImportOperation, plan: ImportPlan, import_lease: _ImportLease, context: StagingContext
) -> None:
    batch, staged_count = operation.batch, 0
    if "image" in batch.text_columns:
        # An erased item is neither new nor changed, so its image is not stored again.
        stored_indexes = np.union1d(plan.new_indexes, np.fromiter(plan.changed_ids, np.int64))
        digests = batch.list_image_digests(stored_indexes) if len(stored_indexes) else []
        for chunk_index, chunk in enumerate(iter_batches(digests, 8)):
            operation.progress(msg("Storing the images"), 8 * chunk_index, len(digests))
            with import_lease.open_transaction() as (connection, project):
                store_images(connection, project, chunk, batch.load_image)
    for item_indexes in split_into_blocks(batch, plan.new_indexes):
        operation.progress(msg("Storing the items"), staged_count, len(plan.new_indexes))
        block = make_block(
            context, batch, item_indexes, context.project.to_item_id(context.project.item_count + staged_count + 1)
        )
        with import_lease.open_transaction() as (connection, _):
            store_block(connection, context, block)
        staged_count += len(item_indexes)
    operation.progress(msg("Storing the items"), staged_count, len(plan.new_indexes))


def _publish_import(
    connection: Connection,
    operation: ImportOperation,
    plan: ImportPlan,
    context: StagingContext,
    planned_result: ImportResult,
) -> ImportResult:
    """Apply the changes to existing items, and make the staged rows visible.

    The changed items are compared again, because members may have worked on them since the plan was built.
    """
    project, batch = context.project, operation.batch
    plan.counts, errors = Counter(), ErrorCollector(batch.table.name)
    store_named_fields(connection, operation.actor, project, batch.columns.named_fields or ())
    publish_annotators(connection, operation.actor, project, plan.annotators)
    for id_pairs in iter_batches(plan.changed_ids.items()):
        operation.progress(msg("Updating the items"), plan.counts["updated"], len(plan.changed_ids))
        changes = list(plan.iter_changes(connection, dict(id_pairs), errors))
        apply_changes(connection, context, changes)
        for change in changes:
            count_change(plan.counts, change)
    errors.raise_if_any()
    staged_counts = np.bincount(batch.annotations.annotator[np.isin(batch.annotations.item, plan.new_indexes)]).tolist()
    increment_annotation_counts(connection, dict(zip(context.member_ids, staged_counts, strict=False)))
    for annotator in plan.annotators:
        if annotator.member and annotator.member_id:
            end_answered_leases(connection, project, annotator.member_id)
    if len(plan.new_indexes):
        publish_items(connection, project, project.item_count + len(plan.new_indexes))
    if batch.release is not None:
        apply_release_settings(connection, operation.actor, project, batch.release)
    result = replace(operation.summarize_plan(plan, planned_result.notes), dry_run=False)
    if context.batch_id is not None and result.silver:
        connection.execute(update(silver_batches).filter_by(id=context.batch_id).values(size=result.silver))
        result = replace(result, batch=context.batch_id)
    event = make_event(
        EventCode.IMPORT_FINISHED,
        file=batch.table.name[:200],
        added=result.added,
        updated=result.updated,
        annotations=result.annotations,
        gold=result.gold,
    )
    record_event(connection, operation.actor, project, event)
    lease.release_import_lease(connection, project)
    return result
