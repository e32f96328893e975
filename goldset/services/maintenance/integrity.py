"""Checks a database for corruption, and recomputes all derived data to compare it with what is stored.

A check reads one consistent snapshot. It changes nothing and blocks no writer.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from sqlalchemy import Connection, exists, func, literal, literal_column, or_, select

from goldset.db.bulk import iter_batches, stream_rows
from goldset.db.connection import Database
from goldset.db.maintenance import is_corruption_error, iter_row_errors, iter_storage_errors
from goldset.db.schema import read_schema_revision, upgrade_database
from goldset.db.tables.accounts import users
from goldset.db.tables.items import annotations, assignments, decisions, images, item_states, items, silver_batches
from goldset.db.tables.jobs import stored_chunks, stored_files
from goldset.db.tables.projects import events, members, projects
from goldset.db.tables.releases import releases, run_blocks, runs
from goldset.domain.assignment_queue import QueuePriority
from goldset.domain.content import deserialize_field_values, list_image_digests
from goldset.domain.enums import Role
from goldset.domain.fields import FieldSpec, FieldType
from goldset.domain.reporting import Progress
from goldset.domain.text import build_search_text
from goldset.errors import UnavailableError
from goldset.i18n import msg
from goldset.importers.images import compute_digest
from goldset.serialization import JsonDecodeError, decode_json
from goldset.services.access import OPERATOR, Project, list_projects
from goldset.services.annotation.assignments import can_annotate
from goldset.services.item_state import IS_LEASED, compute_item_states, get_item_id_range
from goldset.services.items.lookup import SEARCHED_COLUMNS
from goldset.services.members import MEMBER_NAME
from goldset.services.releases.storage import check_stored_releases
from goldset.tabular.blocks import deserialize_array

_HAS_OPEN_SLOT = item_states.c.open_slot_count > literal_column("0")


def find_derived_data_problems(connection: Connection, project: Project, progress: Progress) -> Iterator[str]:
    """Yield a message for each inconsistency in the project's items, annotations, states, counters and queue."""
    stage = msg("Checking the items of {project}", project=project.name)
    progress(stage, 0, project.item_count)
    yield from _find_item_problems(connection, project)
    yield from _find_annotation_problems(connection, project)
    stale_ids: list[int] = []
    for ids in iter_batches(get_item_id_range(project)):
        progress(stage, ids[0] - project.to_item_id(1), project.item_count)
        stale_ids += [
            id
            for state, state_item_ids in compute_item_states(connection, project, ids)
            if state.is_stale
            for id in state_item_ids
        ]
    yield from format_item_problem(
        connection, msg("An item's stored state does not match its annotations and decision."), stale_ids
    )
    yield from _find_annotation_count_problems(connection, project)
    yield from _find_queue_problems(connection, project)


def format_item_problem(connection: Connection, problem: str, item_ids: Iterable[int]) -> Iterator[str]:
    """Yield one message for `problem`, with the count and an example of `item_ids`. Yield nothing if there are none."""
    if unique_ids := set(item_ids):
        first_id = connection.execute(select(items.c.external_id).where(items.c.id == min(unique_ids))).scalar_one()
        yield msg(
            "{problem} Items: {n:,}, such as {first!r}.", problem=problem, n=len(unique_ids), first=first_id[:100]
        )


def _find_item_problems(connection: Connection, project: Project) -> Iterator[str]:
    in_project = project.build_visible_items_filter(items.c.id)
    conditions = in_project, items.c.project_id == project.id, item_states.c.project_id == project.id
    stored_count = connection.execute(
        select(func.count()).select_from(items.join(item_states)).where(*conditions)
    ).scalar_one()
    if stored_count != project.item_count:
        yield msg("Only {n:,} of its {total:,} items are stored.", n=stored_count, total=project.item_count)
    search_query = select(*items.c["id", "search_text", "external_id"], *SEARCHED_COLUMNS).where(in_project)
    mismatched_ids = [
        id for id, search, *parts in stream_rows(connection, search_query) if search != build_search_text(*parts)
    ]
    yield from format_item_problem(connection, msg("An item's search text does not match its content."), mismatched_ids)
    batch_size = select(func.count()).where(item_states.c.batch_id == silver_batches.c.id).scalar_subquery()
    finished_batches = select(silver_batches.c.id).where(
        silver_batches.c.project_id == project.id, silver_batches.c.size > 0
    )
    for batch_id in connection.scalars(finished_batches.where(silver_batches.c.size != batch_size)).all():
        yield msg("Silver batch {id} has lost or gained items.", id=batch_id)


def _find_annotation_problems(connection: Connection, project: Project) -> Iterator[str]:
    for table, annotator_columns in ((annotations, annotations.c["member_id", "is_control_item"]), (decisions, ())):
        item_ids = select(table.c.item_id).where(project.build_visible_items_filter(table.c.item_id))
        unknown_label_ids = item_ids.where(~table.c.label.between(0, len(project.labels.names) - 1))
        yield from format_item_problem(
            connection, msg("An item has a label that the project lacks."), connection.scalars(unknown_label_ids)
        )
        duplicate_ids = (
            item_ids.where(table.c.current)
            .group_by(table.c.item_id, table.c.round, *annotator_columns)
            .having(func.count() > 1)
        )
        yield from format_item_problem(
            connection,
            msg("An annotation or decision has more than one current revision."),
            connection.scalars(duplicate_ids),
        )
    assigned_ids = select(assignments.c.item_id).where(project.build_visible_items_filter(assignments.c.item_id))
    has_annotation = exists().where(
        annotations.c.item_id == assignments.c.item_id, annotations.c.assignment_id == assignments.c.id
    )
    missing_ids = assigned_ids.where(assignments.c.status == "answered", ~has_annotation)
    yield from format_item_problem(
        connection, msg("A submitted annotation is missing."), connection.scalars(missing_ids)
    )


def _find_annotation_count_problems(connection: Connection, project: Project) -> Iterator[str]:
    is_counted = annotations.c.current, ~annotations.c.is_control_item, annotations.c.label.is_not(None)
    count_query = select(annotations.c.member_id, func.count()).where(
        project.build_visible_items_filter(annotations.c.item_id), *is_counted
    )
    actual_counts = dict(connection.execute(count_query.group_by(annotations.c.member_id)).all())
    stored_counts = select(members.c.id, members.c.annotation_count, MEMBER_NAME).outerjoin_from(members, users)
    for member_id, stored_count, name in connection.execute(
        stored_counts.where(members.c.project_id == project.id)
    ).all():
        if stored_count != (count := actual_counts.get(member_id, 0)):
            yield msg(
                "The stored annotation count of {name} is {stored:,}; the actual count is {n:,}.",
                name=name,
                stored=stored_count,
                n=count,
            )


def _find_queue_problems(connection: Connection, project: Project) -> Iterator[str]:
    """Yield the problems that would permanently hide an item from an annotator: see `domain.assignment_queue`."""
    is_queued = (
        item_states.c.project_id == project.id,
        _HAS_OPEN_SLOT,
        project.build_visible_items_filter(item_states.c.item_id + 0),
    )
    position, queued_ids = item_states.c.queue_position, select(item_states.c.item_id).where(*is_queued)
    duplicate_position_ids = (
        select(func.min(item_states.c.item_id)).where(*is_queued).group_by(position).having(func.count() > 1)
    )
    is_allocated = (
        position.between(
            priority.start + 1, priority.end if priority is QueuePriority.NORMAL else priority.start + project.tickets
        )
        for priority in QueuePriority
    )
    invalid_position_ids = [
        *connection.scalars(duplicate_position_ids),
        *connection.scalars(queued_ids.where(~or_(*is_allocated))),
    ]
    yield from format_item_problem(
        connection, msg("An item has a duplicate or invalid position in the assignment queue."), invalid_position_ids
    )
    unreachable_ids: list[int] = []
    is_active_annotator = (
        members.c.project_id == project.id,
        members.c.active,
        members.c.role.in_([Role.ANNOTATOR, Role.OWNER]),
    )
    for member in connection.execute(select(members).where(*is_active_annotator)).all():
        is_leased = exists().where(
            assignments.c.item_id == item_states.c.item_id, assignments.c.member_id == member.id, IS_LEASED
        )
        eligible_ids = queued_ids.where(
            can_annotate(literal(member.id), literal(member.role == Role.OWNER)), ~is_leased
        )
        for priority in QueuePriority:
            unreachable_ids += connection.scalars(
                eligible_ids.where(position.between(priority.start, getattr(member, priority.cursor)))
            )
    yield from format_item_problem(
        connection, msg("An item can never be assigned to an eligible annotator."), unreachable_ids
    )


_COUNT_QUERIES = {
    "projects": select(func.count()).select_from(projects),
    "items": select(func.sum(projects.c.item_count)),
    "annotations": select(func.sum(members.c.annotation_count)),
    "images": select(func.count()).select_from(images),
    "releases": select(func.count()).select_from(releases),
}


@dataclass(frozen=True)
class IntegrityReport:
    """The result of a check. The counts are of the checked rows, and are 0 if the database itself is damaged."""

    ok: bool
    problems: tuple[str, ...]
    projects: int = 0
    items: int = 0
    annotations: int = 0
    images: int = 0
    releases: int = 0
    # A file copied without its WAL is a valid earlier state, and only this timestamp reveals the missing writes.
    last_changed_at: datetime | None = None

    def __bool__(self) -> bool:
        return self.ok


def check_database(database: Database, progress: Progress) -> IntegrityReport:
    """Check `database`. One from an earlier version of goldset is migrated first, as on any other use."""
    try:
        with database.read() as connection:
            if read_schema_revision(connection) is None:
                return IntegrityReport(False, (msg("The database is empty."),))
        upgrade_database(database)
        with database.read() as connection:
            return check_integrity(connection, progress)
    except UnavailableError as error:
        if not is_corruption_error(error):
            raise
        cause = str(getattr(error.__cause__, "orig", error.__cause__)).partition(" with text")[0]
        return IntegrityReport(False, (msg("The database is damaged: {cause}.", cause=cause),))


def check_integrity(connection: Connection, progress: Progress) -> IntegrityReport:
    """Check the storage and every project, within the caller's transaction."""
    progress(msg("Checking the database"), 0, None)
    if problems := list(iter_storage_errors(connection)) or list(iter_row_errors(connection)):
        return IntegrityReport(False, tuple(problems))
    for project in list_projects(connection, OPERATOR):
        project_problems = _find_project_problems(connection, project, progress)
        problems += [msg("{project}: {problem}", project=project.name, problem=problem) for problem in project_problems]
    totals = {name: int(connection.scalar(query) or 0) for name, query in _COUNT_QUERIES.items()}
    return IntegrityReport(not problems, tuple(problems), **totals, last_changed_at=_find_last_change_time(connection))


def _find_last_change_time(connection: Connection) -> datetime | None:
    """Return the time of the newest annotation, decision or project log entry."""
    queries = (
        select(func.max(annotations.c.created_at)),
        select(func.max(decisions.c.created_at)),
        select(func.max(events.c.created_at)).where(events.c.project_id.is_not(None)),
    )
    return max(filter(None, map(connection.scalar, queries)), default=None)


def _find_project_problems(connection: Connection, project: Project, progress: Progress) -> Iterator[str]:
    yield from find_derived_data_problems(connection, project, progress)
    progress(msg("Checking the images and releases of {project}", project=project.name), 0, None)
    yield from _find_image_problems(connection, project)
    yield from check_stored_releases(connection, project)
    yield from _find_run_problems(connection, project)
    stored_size = select(func.sum(func.length(stored_chunks.c.data))).where(
        stored_chunks.c.file_id == stored_files.c.id
    )
    is_incomplete = stored_files.c.size != func.coalesce(stored_size.scalar_subquery(), 0)
    if count := connection.scalar(select(func.count()).where(stored_files.c.project_id == project.id, is_incomplete)):
        yield msg("Stored uploads or downloads are incomplete. Files: {n:,}.", n=count)


def _find_image_problems(connection: Connection, project: Project) -> Iterator[str]:
    in_project = images.c.project_id == project.id
    rows = stream_rows(connection, select(*images.c["digest", "data"]).where(in_project))
    if corrupt_digests := [
        digest for digest, data in rows if not isinstance(data, bytes) or compute_digest(data) != digest
    ]:
        yield msg(
            "Images are damaged. Images: {n:,}, such as {first}.", n=len(corrupt_digests), first=corrupt_digests[0]
        )
    stored_digests = set(connection.scalars(select(images.c.digest).where(in_project)))
    query = select(*items.c["id", "image", "fields"]).where(
        project.build_visible_items_filter(items.c.id), items.c.image.is_not(None)
    )
    image_fields = [field for field in project.named_fields if field.type is FieldType.IMAGE]
    item_ids = [
        item_id
        for item_id, image, data in stream_rows(connection, query)
        if image not in stored_digests or (image_fields and not _has_images(image_fields, data, stored_digests))
    ]
    yield from format_item_problem(connection, msg("An item's image is missing."), item_ids)


def _has_images(fields: Sequence[FieldSpec], stored_json: str, digests: set[str]) -> bool:
    """Return True if `stored_json`, an item's field values, is readable and has only images among `digests`."""
    try:
        return digests.issuperset(list_image_digests(deserialize_field_values(fields, decode_json(stored_json))))
    except JsonDecodeError, AttributeError:
        return False


def _find_run_problems(connection: Connection, project: Project) -> Iterator[str]:
    query = (
        select(*run_blocks.c["run_id", "data"])
        .select_from(run_blocks.join(runs).join(releases))
        .where(releases.c.project_id == project.id)
    )
    damaged_run_ids = set()
    with closing(stream_rows(connection, query)) as blocks:
        for run_id, data in blocks:
            try:
                deserialize_array(data).validate(full=True)
            except pa.ArrowException, OSError:
                damaged_run_ids.add(run_id)
    yield from (msg("Run {id} is damaged.", id=run_id) for run_id in sorted(damaged_run_ids))
