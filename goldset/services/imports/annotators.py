"""Match the annotators that a file names to project members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, exists, func, insert, select, update

from goldset.db.bulk import iter_batches
from goldset.db.connection import AnyRow
from goldset.db.tables.accounts import users
from goldset.db.tables.items import annotations
from goldset.db.tables.projects import members, projects
from goldset.domain.permissions import Permission
from goldset.domain.text import normalize_text
from goldset.errors import ConflictError, InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.services.access import Actor, Project, load_project
from goldset.services.annotation.assignments import expire_leases, list_leases
from goldset.services.erased_names import derive_erased_annotator_name, find_erasure_secret
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.imports.lease import is_import_running, make_concurrent_change_error
from goldset.services.item_state import increment_annotation_counts, recompute_item_states
from goldset.services.member_rows import generate_pseudonyms, insert_member


@dataclass(frozen=True)
class ImportedAnnotator:
    """An annotator who is named in an imported file."""

    name: str
    votes: int
    member: str | None  # the member that they are matched to


@dataclass(frozen=True)
class AnnotatorMatch:
    """An annotator named in a file, and the member to whom their annotations belong."""

    name: str
    imported_member_id: int | None  # the member row that an earlier import created for this name
    member_id: int | None  # the member who owns the annotations, if one exists yet
    member: str | None  # that member's name, if they have an account
    is_new_match: bool = False
    is_newly_different: bool = False  # the owner now declares that they are not the member of the same name
    requested_member: str | None = None  # the value that `match` gave for this name


def list_annotators(connection: Connection, actor: Actor, project: str) -> list[ImportedAnnotator]:
    """Return the annotators that imports have named, sorted by name."""
    rows = _list_published_members(connection, load_project(connection, actor, project, Permission.MANAGE))
    names = {row.id: row.name for row in rows}
    annotators = [
        ImportedAnnotator(row.imported_name, row.annotation_count, names.get(row.matched_to))
        for row in rows
        if row.imported_name
    ]
    return sorted(annotators, key=lambda annotator: normalize_text(annotator.name))


def match_annotator(connection: Connection, actor: Actor, project: str, name: str, member: str) -> int:
    """Transfer the annotations of the imported annotator `name` to `member`, and return the number transferred.

    The member is never assigned those items, and their states are recomputed. An empty `member` declares that `name` is
    not the member of the same name.
    """
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    if is_import_running(connection, loaded_project):
        raise ConflictError(msg("An import is running. Try again when it has finished."))
    (annotator,) = resolve_annotators(connection, loaded_project, [name], {name: member})
    if annotator.imported_member_id is None:
        raise NotFoundError(msg("No imported annotator is named {name!r}.", name=name[:100]), field="name")
    connection.execute(update(projects).where(projects.c.id == loaded_project.id).values(import_token=None))
    return apply_match(connection, actor, loaded_project, annotator)


def resolve_annotators(
    connection: Connection, project: Project, names: Sequence[str], match: Mapping[str, str]
) -> list[AnnotatorMatch]:
    """Determine the member, if any, for each of `names`. A member's name or export pseudonym identifies that member.

    `match` maps names to the members that the user specified.
    """
    rows = _list_published_members(connection, project)
    imported = {normalize_name(row.imported_name): row for row in rows if row.imported_name}
    accounts = {normalize_name(row.name): row for row in rows if row.name}
    by_id = {row.id: row for row in rows}
    pseudonyms = {row.pseudonym: row for row in rows}
    requested = _validate_match(project, names, match, accounts)
    annotators, secret = [], find_erasure_secret(connection)
    for name in map(_collapse_whitespace, names):
        key = normalize_name(name)
        erased_row = imported.get(derive_erased_annotator_name(secret, project.id, name)) if secret else None
        known_row = imported.get(key) or pseudonyms.get(name) or erased_row
        current_member = known_row and by_id[known_row.matched_to or known_row.id]
        is_undecided = known_row is None or (
            key in imported and not known_row.matched_to and not known_row.is_different_person
        )
        same_name_member = accounts.get(key) if is_undecided else None
        target_member = accounts.get(normalize_name(requested[key])) if key in requested else same_name_member
        if target_member and current_member and current_member.name and current_member.id != target_member.id:
            raise ConflictError(
                msg("{name} is already matched to {member}.", name=name, member=current_member.name), field="match"
            )
        resolved_member, is_new = (
            target_member or current_member,
            bool(target_member) and not (current_member and current_member.name),
        )
        member_id, member = (resolved_member.id, resolved_member.name) if resolved_member else (None, None)
        is_different = same_name_member is not None and target_member is None
        imported_member_id = known_row.id if known_row else None
        annotators.append(
            AnnotatorMatch(name, imported_member_id, member_id, member, is_new, is_different, requested.get(key))
        )
    _reject_duplicate_annotators(annotators)
    return annotators


def normalize_name(name: str) -> str:
    """Return the key by which names are compared, which ignores case, width and repeated whitespace."""
    return _collapse_whitespace(normalize_text(name))


def stage_annotators(connection: Connection, project: Project, annotators: Sequence[AnnotatorMatch]) -> list[int]:
    """Insert the new annotators, and return the member id of each of `annotators`.

    A new row is matched to itself, which hides it until the import is published.
    """
    if names := [annotator.name for annotator in annotators if annotator.member_id is None]:
        pseudonyms = generate_pseudonyms(connection, project, len(names))
        rows = [
            {"imported_name": name, "pseudonym": pseudonym} for name, pseudonym in zip(names, pseudonyms, strict=True)
        ]
        for member_ids in iter_batches(
            connection.scalars(insert(members).values(project_id=project.id).returning(members.c.id), rows).all()
        ):
            connection.execute(update(members).where(members.c.id.in_(member_ids)).values(matched_to=members.c.id))
    query = select(*members.c["imported_name", "id"]).where(members.c.project_id == project.id)
    ids = {row.imported_name: row.id for row in connection.execute(query)}
    return [annotator.member_id or ids[annotator.name] for annotator in annotators]


def publish_annotators(
    connection: Connection, actor: Actor, project: Project, annotators: Sequence[AnnotatorMatch]
) -> None:
    """Make the staged annotators visible, and apply their matches.

    Raises:
        ConflictError: If a member who was added during the import changes how `annotators` resolve.
    """
    match = {
        annotator.name: annotator.requested_member for annotator in annotators if annotator.requested_member is not None
    }
    if resolve_annotators(connection, project, [annotator.name for annotator in annotators], match) != list(annotators):
        raise make_concurrent_change_error()
    is_staged = members.c.project_id == project.id, members.c.matched_to == members.c.id
    connection.execute(update(members).where(*is_staged).values(matched_to=None))
    for annotator in annotators:
        apply_match(connection, actor, project, annotator)


def apply_match(connection: Connection, actor: Actor, project: Project, annotator: AnnotatorMatch) -> int:
    """Store the new match or distinction for `annotator`, and return the number of annotations transferred."""
    if annotator.is_newly_different:
        statement = update(members).filter_by(project_id=project.id)
        if annotator.imported_member_id is None:
            statement = statement.filter_by(imported_name=annotator.name)
        else:
            statement = statement.filter_by(id=annotator.imported_member_id)
        connection.execute(statement.values(is_different_person=True))
        event = make_event(EventCode.ANNOTATOR_DECLARED_DIFFERENT)
        record_event(connection, actor, project, event)
    return _transfer_annotations(connection, actor, project, annotator) if annotator.is_new_match else 0


def _transfer_annotations(connection: Connection, actor: Actor, project: Project, annotator: AnnotatorMatch) -> int:
    assert annotator.member_id is not None
    user_id = connection.scalar(select(members.c.user_id).where(members.c.id == annotator.member_id))
    record_event(
        connection,
        actor,
        project,
        make_event(EventCode.ANNOTATOR_MATCHED),
        about_user_id=user_id,
    )
    if annotator.imported_member_id is None:
        insert_member(connection, project, imported_name=annotator.name, matched_to=annotator.member_id)
        return 0
    connection.execute(
        update(members).where(members.c.id == annotator.imported_member_id).values(matched_to=annotator.member_id)
    )
    member_annotations = annotations.alias("own")
    is_imported = project.build_visible_items_filter(annotations.c.item_id) & (
        annotations.c.member_id == annotator.imported_member_id
    )
    is_duplicate = exists().where(
        member_annotations.c.item_id == annotations.c.item_id,
        member_annotations.c.member_id == annotator.member_id,
        member_annotations.c.round == annotations.c.round,
        ~member_annotations.c.is_control_item,
    )
    annotation_count = connection.execute(select(func.count()).where(is_imported, annotations.c.current)).scalar_one()
    # A member has one annotation for each item and round, so a duplicate imported one remains only in the history.
    supersede_duplicates = (
        update(annotations).where(is_imported, annotations.c.current, is_duplicate).values(current=False)
    )
    superseded_item_ids = connection.scalars(supersede_duplicates.returning(annotations.c.item_id)).all()
    connection.execute(update(annotations).where(is_imported, ~is_duplicate).values(member_id=annotator.member_id))
    increment_annotation_counts(
        connection,
        {
            annotator.imported_member_id: -annotation_count,
            annotator.member_id: annotation_count - len(superseded_item_ids),
        },
    )
    end_answered_leases(connection, project, annotator.member_id)
    recompute_item_states(connection, project, sorted(set(superseded_item_ids)))
    return annotation_count - len(superseded_item_ids)


def end_answered_leases(connection: Connection, project: Project, member_id: int) -> None:
    """End the member's leases on the items for which an annotation of theirs has now been imported."""

    def is_answered(lease: AnyRow) -> bool:
        answer = select(annotations.c.id).filter_by(item_id=lease.item_id, member_id=member_id, round=lease.round)
        return connection.scalar(answer.limit(1)) is not None

    expire_leases(connection, project, list(filter(is_answered, list_leases(connection, project, member_id))))


def _validate_match(
    project: Project, names: Sequence[str], match: Mapping[str, str], accounts: Mapping[str, AnyRow]
) -> dict[str, str]:
    """Return `match` keyed by normalized name. An empty value declares that the annotator is not a member."""
    if match:
        project.require_permission(Permission.MANAGE)
    file_names = set(map(normalize_name, names))
    for name, member in match.items():
        if normalize_name(name) not in file_names:
            raise InvalidInputError(msg("This file has no annotator named {name!r}.", name=name[:100]), field="match")
        if member and normalize_name(member) not in accounts:
            message = msg("{name!r} is not a member of {project}.", name=member[:100], project=project.name)
            raise NotFoundError(message, field="match")
    return {normalize_name(name): member for name, member in match.items()}


def _reject_duplicate_annotators(annotators: Sequence[AnnotatorMatch]) -> None:
    identities: set[int | str] = set()
    for annotator in annotators:
        identity = annotator.member_id or normalize_name(annotator.name)
        if identity in identities:
            message = msg("Two of this file's annotators are both {member}.", member=annotator.member or annotator.name)
            raise InvalidInputError(message, field="match")
        identities.add(identity)


def _list_published_members(connection: Connection, project: Project) -> Sequence[AnyRow]:
    query = select(members, users.c.name).outerjoin(users).where(members.c.project_id == project.id)
    return connection.execute(query.where(members.c.matched_to.is_distinct_from(members.c.id))).all()


def _collapse_whitespace(name: str) -> str:
    """Replace each run of whitespace with one space, since a spreadsheet heading can contain line breaks."""
    return " ".join(name.split())
