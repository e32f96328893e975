"""Erases an item's content or a person's identity.

An erased item keeps its id, category and labels, so that counts and the log remain consistent. An erased person's
annotations are kept under a placeholder name, so no gold and no release changes.
"""

import heapq
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Text, delete, or_, select, type_coerce, update

from goldset.db.bulk import BATCH_SIZE
from goldset.db.columns import get_current_time
from goldset.db.connection import AnyRow, lock_server
from goldset.db.tables.accounts import sign_in_attempts, users
from goldset.db.tables.items import annotations, decisions, images, item_states, item_tags, items, silver_batches
from goldset.db.tables.jobs import jobs, model_replies, model_tasks, stored_chunks, stored_files
from goldset.db.tables.projects import events, members, opt_outs, projects, worked_examples
from goldset.db.tables.releases import (
    allowed_duplicate_pairs,
    duplicate_pairs,
    releases,
    run_blocks,
    run_results,
    runs,
    scan_findings,
    scans,
)
from goldset.domain.content import deserialize_field_values, iter_comparable_texts, list_image_digests
from goldset.domain.enums import HoldReason, JobState, Role
from goldset.domain.fields import CONTENT_COLUMN_NAMES, TEXT_COLUMN_NAMES, FieldSpec, deserialize_field_specs
from goldset.domain.permissions import Permission
from goldset.domain.text import build_search_text, normalize_text
from goldset.errors import ConflictError, NotFoundError
from goldset.i18n import msg
from goldset.serialization import decode_json
from goldset.services.access import Actor, Project, load_project, require_admin
from goldset.services.accounts import find_user, hash_secret, revoke_credentials, update_user
from goldset.services.annotation.assignments import expire_leases, list_leases
from goldset.services.decisions import Decision, store_decisions
from goldset.services.erased_names import (
    create_erasure_secret,
    derive_erased_annotator_name,
    find_erasure_secret,
    generate_erased_user_name,
)
from goldset.services.event_codes import TAG_EVENT_CODES, EventCode, make_event
from goldset.services.events import record_event
from goldset.services.imports import lease
from goldset.services.item_state import set_hold_reason
from goldset.services.items.images import build_image_filter
from goldset.services.items.lookup import require_item_id
from goldset.services.releases.storage import (
    erase_released_item,
    find_referenced_images,
    find_released_images,
    list_versions_containing,
)

_MAX_LISTED_ITEMS = 50


@dataclass(frozen=True)
class ItemReference:
    project: str
    id: str


def load_project_as_admin(connection: Connection, actor: Actor, project_name: str) -> Project:
    """Load a project for a server admin, whatever their role in it, and even if it is archived."""
    require_admin(actor)
    return load_project(connection, replace(actor, user_id=None), project_name, Permission.MANAGE)


def find_item_references(connection: Connection, condition: ColumnElement[bool]) -> tuple[ItemReference, ...]:
    """Return the first `_MAX_LISTED_ITEMS` items that meet `condition`, across all projects."""
    query = select(projects.c.name, items.c.external_id).join_from(items, projects, projects.c.id == items.c.project_id)
    return tuple(
        ItemReference(*row)
        for row in connection.execute(query.where(condition).order_by(items.c.id).limit(_MAX_LISTED_ITEMS))
    )


def request_job_cancellation(connection: Connection, projects: Collection[Project]) -> bool:
    """Request cancellation of the running jobs of `projects`. Return True if no job or import is still running."""
    is_running = jobs.c.project_id.in_([project.id for project in projects]), jobs.c.state == JobState.RUNNING
    statement = update(jobs).where(*is_running).values(cancel_requested=True).returning(jobs.c.lease_ends_at)
    has_live_job = any(ends_at > get_current_time() for ends_at in connection.scalars(statement).all())
    return not has_live_job and not any(lease.is_import_running(connection, project) for project in projects)


def delete_jobs_and_files(connection: Connection, projects: Collection[Project]) -> None:
    """Delete the jobs, uploads and downloads of `projects`, which may hold the erased data and can all be recreated.

    Raise a conflict if a job or import is still running, because it could store again what it has already read.
    """
    project_ids = [project.id for project in projects]
    connection.execute(delete(jobs).where(jobs.c.project_id.in_(project_ids), jobs.c.state != JobState.RUNNING))
    if not request_job_cancellation(connection, projects):
        raise ConflictError(
            msg("An import or a job is still running, so nothing was erased. Try again when it has ended.")
        )
    connection.execute(delete(jobs).where(jobs.c.project_id.in_(project_ids)))
    connection.execute(delete(stored_files).where(stored_files.c.project_id.in_(project_ids)))
    connection.execute(delete(stored_chunks).where(stored_chunks.c.file_id.not_in(select(stored_files.c.id))))
    for project in projects:
        lease.release_import_lease(connection, project)
        while not lease.delete_staged_rows(connection, project):
            pass


_RETAINED_ITEM_COLUMNS = ("id", "project_id", "external_id", "created_at")


@dataclass(frozen=True)
class ItemErasure:
    """The effect of erasing an item."""

    project: str
    id: str
    withdrawn: tuple[str, ...]  # the release versions that contain the item
    copies: tuple[ItemReference, ...]  # other items with the same text or image in any field, which are not erased
    deleted_paths: tuple[Path, ...] = ()  # goldset's own copies of the database


def preview_item_erasure(connection: Connection, actor: Actor, project: str, id: str) -> ItemErasure:
    """Return what `erase_item` would do, without changing anything."""
    loaded_project = load_project_as_admin(connection, actor, project)
    item = connection.execute(select(items).where(items.c.id == require_item_id(connection, loaded_project, id))).one()
    copies = _find_copies(connection, loaded_project, item)
    return ItemErasure(loaded_project.name, id, tuple(list_versions_containing(connection, loaded_project, id)), copies)


def _find_copies(connection: Connection, project: Project, item: AnyRow) -> tuple[ItemReference, ...]:
    """Return the `_MAX_LISTED_ITEMS` items of any project that share the most content with `item`."""
    erased_values = _collect_content_values(project.named_fields, item)

    def iter_matches() -> Iterator[tuple[int, int, ItemReference]]:
        query = select(*items.c[("id", "external_id", "fields", *CONTENT_COLUMN_NAMES)]).where(items.c.id != item.id)
        for project_id, name, stored_specs in connection.execute(select(*projects.c["id", "name", "fields"])).all():
            specs = deserialize_field_specs(stored_specs)
            project_query = query.where(items.c.project_id == project_id)
            for row in connection.execute(project_query, execution_options={"yield_per": BATCH_SIZE}):
                if shared_values := erased_values & _collect_content_values(specs, row):
                    yield -sum(map(len, shared_values)), row.id, ItemReference(name, row.external_id)

    matches = heapq.nsmallest(_MAX_LISTED_ITEMS, iter_matches())
    return tuple(reference for _, _, reference in sorted(matches, key=lambda match: match[1]))


def _collect_content_values(specs: Sequence[FieldSpec], row: AnyRow) -> set[str]:
    """Return the texts and image digests of an item. A pair's prompt and answers count as one text."""
    values = deserialize_field_values(specs, row.fields)
    full_text = row.text and "\0".join(filter(None, (getattr(row, name) for name in TEXT_COLUMN_NAMES)))
    texts = (text for _, text in iter_comparable_texts(values))
    return set(filter(None, (full_text, row.image, *texts, *list_image_digests(values))))


def erase_item(connection: Connection, actor: Actor, project: str, id: str) -> ItemErasure:
    """Erase an item's content, rationales and evidence spans, exclude it, and withdraw the releases that contain it."""
    erasure = preview_item_erasure(connection, actor, project, id)
    loaded_project = load_project_as_admin(connection, actor, project)
    item_id = require_item_id(connection, loaded_project, id)
    delete_jobs_and_files(connection, [loaded_project])
    digests = _list_image_digests(connection, loaded_project, item_id)
    digests |= find_released_images(connection, loaded_project, id)
    erase_released_item(connection, actor, loaded_project, id)
    _delete_derived_results(connection, loaded_project, id, erasure.withdrawn)
    _clear_item_content(connection, item_id, id)
    if (
        connection.scalar(select(item_states.c.hold_reason).where(item_states.c.item_id == item_id))
        != HoldReason.ERASED
    ):
        store_decisions(connection, actor, loaded_project, {item_id: Decision(None, "-")})
        set_hold_reason(connection, loaded_project, [item_id], HoldReason.ERASED)
    for table in (annotations, decisions):
        connection.execute(update(table).where(table.c.item_id == item_id).values(rationale="", evidence=None))
    _delete_unused_images(connection, loaded_project, digests)
    record_event(connection, actor, loaded_project, make_event(EventCode.ITEM_ERASED), item_ids=[item_id])
    record_event(connection, actor, None, make_event(EventCode.PROJECT_ITEM_ERASED, project=loaded_project.name))
    return erasure


def _list_image_digests(connection: Connection, project: Project, item_id: int) -> set[str]:
    """Return the digests of the item's current images and of those that imports replaced."""
    versions = [tuple(connection.execute(select(*items.c["image", "fields"]).where(items.c.id == item_id)).one())]
    previous_values = connection.scalars(
        select(events.c.detail).where(events.c.item_id == item_id, events.c.code == EventCode.ITEM_UPDATED)
    )
    versions += [(detail.get("image"), detail.get("fields")) for detail in previous_values if detail]
    digests: set[str | None] = set()
    for image, fields in versions:
        data = decode_json(fields) if fields and isinstance(fields, str) else fields  # an event has the JSON text
        digests |= {image, *list_image_digests(deserialize_field_values(project.named_fields, data))}
    return set(filter(None, digests))


def _clear_item_content(connection: Connection, item_id: int, external_id: str) -> None:
    values = dict.fromkeys(set(items.c.keys()) - set(_RETAINED_ITEM_COLUMNS)) | {
        "text": "",
        "search_text": build_search_text(external_id),
    }
    connection.execute(update(items).where(items.c.id == item_id).values(values))
    for table in (item_tags, worked_examples):
        connection.execute(delete(table).where(table.c.item_id == item_id))
    for table in (duplicate_pairs, allowed_duplicate_pairs):
        connection.execute(delete(table).where((table.c.first_id == item_id) | (table.c.second_id == item_id)))
    connection.execute(delete(events).where(events.c.item_id == item_id, events.c.code.in_(TAG_EVENT_CODES)))
    connection.execute(update(events).where(events.c.item_id == item_id).values(detail=None))


def _delete_derived_results(
    connection: Connection, project: Project, external_id: str, versions: tuple[str, ...]
) -> None:
    """Delete the runs, scans and model replies that can quote the item or name its metadata values."""
    withdrawn_ids = select(releases.c.id).where(releases.c.project_id == project.id, releases.c.version.in_(versions))
    for table, foreign_key in ((runs, run_blocks.c.run_id), (scans, scan_findings.c.scan_id)):
        is_withdrawn = table.c.release_id.in_(withdrawn_ids)
        connection.execute(delete(foreign_key.table).where(foreign_key.in_(select(table.c.id).where(is_withdrawn))))
        connection.execute(delete(table).where(is_withdrawn))
    connection.execute(delete(run_results).where(run_results.c.project_id == project.id))
    tasks = connection.execute(select(*model_tasks.c["id", "kind", "options"]).filter_by(project_id=project.id)).all()
    for task in tasks:
        delete_replies = delete(model_replies).where(model_replies.c.task_id == task.id)
        is_of_withdrawn_release = normalize_text(task.options.get("version", "")) in map(normalize_text, versions)
        # The replies of a drafting task are not keyed by the ids of the items that they generated.
        connection.execute(
            delete_replies
            if is_of_withdrawn_release or task.kind == "draft"
            else delete_replies.where(model_replies.c.item == external_id)
        )
        if is_of_withdrawn_release:
            connection.execute(delete(model_tasks).where(model_tasks.c.id == task.id))


def _delete_unused_images(connection: Connection, project: Project, digests: set[str]) -> None:
    """Delete the images in `digests`, except those that another item uses in the project or in a valid release."""
    query = select(items.c.id).where(project.build_visible_items_filter(items.c.id)).limit(1)
    if unused := {
        digest for digest in digests if connection.scalar(query.where(build_image_filter(project, digest))) is None
    }:
        unused -= find_referenced_images(connection, project, unused)
        connection.execute(delete(images).where(images.c.project_id == project.id, images.c.digest.in_(unused)))


@dataclass(frozen=True)
class PersonErasure:
    """The effect of erasing a user's personal data."""

    has_account: bool
    projects: tuple[str, ...]  # where they are a member, or an annotator that an import named
    mentions: tuple[ItemReference, ...]  # items whose content or rationales contain the name, which are not erased
    deleted_paths: tuple[Path, ...] = ()  # goldset's own copies of the database


def preview_person_erasure(connection: Connection, actor: Actor, name: str) -> PersonErasure:
    """Return what `erase_person` would do, without changing anything."""
    user, member_rows = _find_erasable_person(connection, actor, name)
    names = _collect_names(user, member_rows)
    rationale_queries = (
        select(table.c.item_id).where(_build_name_filter(table.c.rationale, names))
        for table in (annotations, decisions)
    )
    text_conditions = (items.c.search_text.contains(normalize_text(name), autoescape=True) for name in names)
    mentions_name = or_(
        *text_conditions,
        _build_name_filter(type_coerce(items.c.metadata, Text), names),
        *map(items.c.id.in_, rationale_queries),
    )
    return PersonErasure(
        user is not None,
        tuple(sorted({row.project for row in member_rows})),
        find_item_references(connection, mentions_name),
    )


def erase_person(connection: Connection, actor: Actor, name: str) -> PersonErasure:
    """Erase the account called `name`, the imported annotators matched to it, and any that have the same name."""
    lock_server(connection)
    erasure = preview_person_erasure(connection, actor, name)
    projects_by_name = {project: load_project_as_admin(connection, actor, project) for project in erasure.projects}
    user, member_rows = _find_erasable_person(connection, actor, name)
    delete_jobs_and_files(connection, projects_by_name.values())
    secret = find_erasure_secret(connection) or create_erasure_secret(connection)
    for row in member_rows:
        placeholder = row.imported_name and derive_erased_annotator_name(secret, row.project_id, row.imported_name)
        changes = {"imported_name": placeholder, "active": row.active and row.user_id is None, "max_annotations": None}
        connection.execute(update(members).where(members.c.id == row.id).values(changes))
        connection.execute(delete(opt_outs).where(opt_outs.c.member_id == row.id))
        expire_leases(
            connection, projects_by_name[row.project], list_leases(connection, projects_by_name[row.project], row.id)
        )
    if user is not None:
        _anonymize_account(connection, user)
    for project in projects_by_name.values():
        _erase_names_from_file_names(connection, project, _collect_names(user, member_rows))
    user_id = None if user is None else user.id
    for logged_project in (None, *projects_by_name.values()):
        record_event(connection, actor, logged_project, make_event(EventCode.ACCOUNT_ERASED), about_user_id=user_id)
    return erasure


def _find_erasable_person(connection: Connection, actor: Actor, name: str) -> tuple[AnyRow | None, list[AnyRow]]:
    """Return the user row, if any, and the member rows for `name`. Raise an error if the person cannot be erased."""
    require_admin(actor)
    user = find_user(connection, name)
    all_members = connection.execute(
        select(members, projects.c.name.label("project")).join_from(members, projects)
    ).all()
    account_member_ids = {row.id for row in all_members if user and row.user_id == user.id}
    same_name_ids = {
        row.id for row in all_members if row.imported_name and normalize_text(row.imported_name) == normalize_text(name)
    }
    member_rows = [
        row
        for row in all_members
        if row.id in account_member_ids or row.id in same_name_ids or row.matched_to in account_member_ids
    ]
    if user is None and not member_rows:
        raise NotFoundError(msg("There is no user named {name!r}.", name=name[:100]), field="name")
    if user and user.id == actor.user_id:
        raise ConflictError(
            msg(
                "You cannot erase your own account, {name}. Ask another admin, so that the server always has one.",
                name=user.name,
            ),
            field="name",
        )
    if owned_projects := [row.project for row in member_rows if row.role == Role.OWNER]:
        message = msg(
            "{name} is the gold owner of {project}. Transfer that role first.",
            name=name[:100],
            project=", ".join(owned_projects),
        )
        raise ConflictError(message, field="name")
    return user, member_rows


def _collect_names(user: AnyRow | None, member_rows: Sequence[AnyRow]) -> set[str]:
    return {row.imported_name for row in member_rows if row.imported_name} | ({user.name} if user else set())


def _build_name_filter(column: ColumnElement[str], names: set[str]) -> ColumnElement[bool]:
    return or_(*(column.icontains(name, autoescape=True) for name in names))


def _anonymize_account(connection: Connection, user: AnyRow) -> None:
    name = generate_erased_user_name()
    null_values = dict.fromkeys(column.name for column in users.c if column.nullable)
    update_user(connection, user.id, name=name, name_key=name, is_admin=False, active=False, **null_values)
    revoke_credentials(connection, user.id)
    connection.execute(delete(sign_in_attempts).where(sign_in_attempts.c.name_digest == hash_secret(user.name_key)))


def _erase_names_from_file_names(connection: Connection, project: Project, names: set[str]) -> None:
    """Replace `names` in the stored names of imported files, since a file is often named after its annotator."""
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    name_pattern = re.compile(f"(?<![a-z])(?:{alternatives})(?![a-z])", re.IGNORECASE)
    imports = select(*events.c["id", "parameters"]).filter_by(project_id=project.id, code=EventCode.IMPORT_FINISHED)
    for id, parameters in connection.execute(imports).all():
        parameters["file"] = name_pattern.sub("erased", parameters["file"])
        connection.execute(update(events).where(events.c.id == id).values(parameters=parameters))
    batches = select(*silver_batches.c["id", "source"]).filter_by(project_id=project.id)
    for id, source in connection.execute(batches).all():
        connection.execute(update(silver_batches).filter_by(id=id).values(source=name_pattern.sub("erased", source)))
