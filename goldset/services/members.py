"""Project membership: adding members, their roles and annotation caps, and their invitation links."""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from sqlalchemy import Connection, func, select, update

from goldset import settings
from goldset.db.connection import AnyRow
from goldset.db.tables.accounts import users
from goldset.db.tables.projects import members
from goldset.domain.enums import Role
from goldset.domain.permissions import Permission
from goldset.domain.text import normalize_text
from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.services.access import Actor, Project, list_projects, load_project
from goldset.services.accounts import (
    CredentialKind,
    create_credential,
    create_user,
    find_user,
    has_joined,
    require_user,
    require_user_id,
    revoke_credentials,
    revoke_reset_links,
)
from goldset.services.annotation.assignments import expire_leases, list_leases, reset_cursors
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.member_rows import insert_member
from goldset.services.name_collisions import resolve_name_collisions

# Select this from `members` outer-joined to `users`.
MEMBER_NAME = func.coalesce(users.c.name, members.c.imported_name)
_MAX_CAP = 1_000_000_000


@dataclass(frozen=True)
class MemberSummary:
    """A member or an imported annotator, as the owner sees them."""

    name: str
    pseudonym: str
    role: Role | None  # None for an imported annotator
    active: bool
    has_joined: bool
    cap: int | None
    labelled: int


@dataclass(frozen=True)
class Invitation:
    """A member's invitation link."""

    name: str
    invite_url: str  # the project's URL, if `sets_password` is false
    sets_password: bool
    matched_annotator: str | None = None  # the imported annotator of the same name, now matched to the member


def list_members(connection: Connection, actor: Actor, project: str) -> list[MemberSummary]:
    """Return the owner, then the other members, then the unmatched imported annotators, each sorted by name."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    query = (
        select(members, MEMBER_NAME.label("name"), users.c.active.label("user_active"))
        .add_columns(*users.c["password_hash", "subject"])
        .outerjoin(users)
        .where(members.c.project_id == loaded_project.id, members.c.matched_to.is_(None))
    )
    summaries = [
        MemberSummary(
            row.name,
            row.pseudonym,
            row.role and Role(row.role),
            row.active and row.user_active is not False,
            has_joined(row),
            row.max_annotations,
            row.annotation_count,
        )
        for row in connection.execute(query)
    ]
    return sorted(
        summaries,
        key=lambda summary: (summary.role is None, summary.role is not Role.OWNER, normalize_text(summary.name)),
    )


def add_member(
    connection: Connection,
    actor: Actor,
    project: str,
    name: str,
    role: str = Role.ANNOTATOR,
    *,
    different_person: bool = False,
    base_url: str = "",
) -> Invitation:
    """Add the user `name` to the project, creating the account if necessary. Adding an owner transfers that role.

    An imported annotator with the same `name` is matched to them, unless `different_person` is true.
    """
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    new_role = Role.parse(role, field="role")
    user = find_user(connection, name) or create_user(connection, name)
    if not user.active:
        raise ConflictError(msg("{name} has been deactivated.", name=user.name), field="name")
    needs_password_link = not has_joined(user) and _can_manage_account(connection, actor, user)
    if _find_member(connection, loaded_project, user.id) is None:
        insert_member(
            connection, loaded_project, user_id=user.id, role=Role.ANNOTATOR if new_role is Role.OWNER else new_role
        )
        record_event(connection, actor, loaded_project, make_event(EventCode.MEMBER_ADDED), about_user_id=user.id)
        revoke_reset_links(connection, user)
    _set_role_and_status(connection, actor, loaded_project, user, role=new_role, active=True)
    matched_name = resolve_name_collisions(
        connection, actor, loaded_project, user.id, different_person=different_person
    )
    if needs_password_link:
        return replace(_create_invitation(connection, user, base_url), matched_annotator=matched_name)
    project_url = f"{base_url or settings.get_base_url()}/projects/{quote(loaded_project.name)}/"
    return Invitation(user.name, project_url, False, matched_name)


def update_member(
    connection: Connection,
    actor: Actor,
    project: str,
    name: str,
    *,
    role: str | None = None,
    active: bool | None = None,
    cap: int | None = None,
) -> None:
    """Change a member's `role`, `active` flag or annotation `cap` (0 removes the cap). Their annotations are kept."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    if cap is not None and not 0 <= cap <= _MAX_CAP:
        raise InvalidInputError(
            msg("cap must be between 0 (no cap) and {limit:,}; got {value}.", limit=_MAX_CAP, value=cap), field="cap"
        )
    user = find_user(connection, name)
    if user is None or (member := _find_member(connection, loaded_project, user.id)) is None:
        raise NotFoundError(msg("{name!r} is not a member of {project}.", name=name[:100], project=loaded_project.name))
    _set_role_and_status(
        connection, actor, loaded_project, user, role=Role.parse(role, field="role") if role else None, active=active
    )
    if cap is not None and (cap or None) != member.max_annotations:
        _update_member_row(connection, member.id, max_annotations=cap or None)
        event = make_event(EventCode.MEMBER_CAP_SET, cap=cap) if cap else make_event(EventCode.MEMBER_CAP_REMOVED)
        record_event(connection, actor, loaded_project, event, about_user_id=user.id)


def create_password_link(connection: Connection, actor: Actor, name: str, *, base_url: str = "") -> Invitation:
    """Create a link that sets the password of the user `name`, and revoke any earlier link."""
    user = require_user(connection, name)
    if not _can_manage_account(connection, actor, user) or not (
        actor.is_admin or _read_user_project_ids(connection, user.id)
    ):
        raise ForbiddenError(
            msg("{name} has access beyond your projects, so only an admin can create their link.", name=user.name)
        )
    if not user.active:
        raise ConflictError(msg("{name} has been deactivated.", name=user.name), field="name")
    record_event(connection, actor, None, make_event(EventCode.ACCOUNT_PASSWORD_LINK_CREATED), about_user_id=user.id)
    return _create_invitation(connection, user, base_url)


def claim_ownerless_projects(connection: Connection, admin: Actor) -> None:
    """Make `admin` the owner of each project that has no owner and that they are not a member of."""
    for project in list_projects(connection, admin):
        if project.member is None and _find_owner(connection, project) is None:
            insert_member(connection, project, user_id=require_user_id(admin), role=Role.OWNER)
            resolve_name_collisions(connection, admin, project, require_user_id(admin))


def _set_role_and_status(
    connection: Connection, actor: Actor, project: Project, user: AnyRow, *, role: Role | None, active: bool | None
) -> None:
    """Apply a change of `role` or `active` (None keeps the value), end the affected leases, and log it."""
    member = _find_member(connection, project, user.id)
    assert member is not None
    role, active = role or Role(member.role), member.active if active is None else active
    if (role, active) == (member.role, member.active):
        return
    if member.role == Role.OWNER or (role is Role.OWNER and not (active and user.active)):
        raise ConflictError(msg("A project must have an active gold owner. Transfer that role first."), field="role")
    if role is Role.OWNER and (former_owner := _find_owner(connection, project)):
        _update_member_row(connection, former_owner.id, role=Role.ENGINEER)
        expire_leases(connection, project, list_leases(connection, project, former_owner.id))
    _update_member_row(connection, member.id, role=role, active=active)
    expire_leases(connection, project, list_leases(connection, project, member.id))
    reset_cursors(connection, member.id)
    if role != member.role:
        revoke_reset_links(connection, user)
        event = make_event(EventCode.MEMBER_ROLE_CHANGED, role=role)
        record_event(connection, actor, project, event, about_user_id=user.id)
    if active != member.active:
        event = make_event(EventCode.MEMBER_REACTIVATED) if active else make_event(EventCode.MEMBER_DEACTIVATED)
        record_event(connection, actor, project, event, about_user_id=user.id)
    if not active and not user.is_admin and not _read_user_project_ids(connection, user.id, members.c.active):
        revoke_credentials(connection, user.id)


def _can_manage_account(connection: Connection, actor: Actor, user: AnyRow) -> bool:
    """Return True if the actor may get a password link for `user`.

    A link grants the account, so an owner gets one only for a user who has no access that the owner lacks.
    """
    if actor.is_admin:
        return True
    owned_project_ids = {project.id for project in list_projects(connection, actor) if project.role is Role.OWNER}
    return (
        not user.is_admin and user.subject is None and _read_user_project_ids(connection, user.id) <= owned_project_ids
    )


def _create_invitation(connection: Connection, user: AnyRow, base_url: str) -> Invitation:
    revoke_credentials(connection, user.id, CredentialKind.INVITE)
    secret = create_credential(connection, CredentialKind.INVITE, user.id)
    return Invitation(user.name, f"{base_url or settings.get_base_url()}/invite/{secret}", True)


def _read_user_project_ids(connection: Connection, user_id: int, *conditions: Any) -> set[int]:
    return set(connection.scalars(select(members.c.project_id).where(members.c.user_id == user_id, *conditions)))


def _find_member(connection: Connection, project: Project, user_id: int) -> AnyRow | None:
    return connection.execute(select(members).filter_by(project_id=project.id, user_id=user_id)).first()


def _find_owner(connection: Connection, project: Project) -> AnyRow | None:
    return connection.execute(select(members).filter_by(project_id=project.id, role=Role.OWNER.value)).first()


def _update_member_row(connection: Connection, member_id: int, **values: Any) -> None:
    connection.execute(update(members).where(members.c.id == member_id).values(**values))
