"""Actors, and permission-checked loading of projects. Every project service starts with `load_project`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from sqlalchemy import ColumnElement, Connection, and_, bindparam, select

from goldset.db.connection import AnyRow, is_sqlite, is_writing
from goldset.db.prepared import PreparedStatement
from goldset.db.tables.accounts import users
from goldset.db.tables.projects import members, projects
from goldset.domain.enums import Role, TaskKind
from goldset.domain.fields import FieldSpec, FieldType, deserialize_field_specs
from goldset.domain.labels import LabelSet
from goldset.domain.permissions import DENIED_WHEN_ARCHIVED, ROLE_PERMISSIONS, Permission
from goldset.domain.project_settings import ProjectSettings
from goldset.domain.task_types import get_task_type
from goldset.domain.text import make_lookup_key, normalize_text
from goldset.errors import ConflictError, ForbiddenError, NotFoundError
from goldset.i18n import msg
from goldset.serialization import get_field_values


@dataclass(frozen=True)
class Actor:
    """The user on whose behalf a service runs, or the operator if `user_id` is None."""

    user_id: int | None
    name: str
    is_admin: bool
    language: str | None = None
    preferences: Mapping[str, Any] = field(default_factory=dict)


# The actor for the command line and the Python API, which have direct access to the database.
OPERATOR = Actor(user_id=None, name="", is_admin=True)


@dataclass(frozen=True)
class Member:
    """The actor's active membership of a project."""

    id: int
    role: Role
    cap: int | None
    labelled: int
    cursors: tuple[int, int, int]


class FieldDict(TypedDict):
    name: str
    type: Annotated[str, FieldType]


def to_field_dicts(fields: Iterable[FieldSpec]) -> list[FieldDict]:
    return [{"name": spec.name, "type": spec.type.value} for spec in fields]


class ProjectDict(TypedDict):
    name: str
    kind: Annotated[str, TaskKind]
    fields: list[FieldDict]
    labels: list[str]
    positive: list[str]
    quorum: int
    archived: bool
    role: Annotated[str, Role]
    settings: Annotated[dict[str, Any], ProjectSettings]


@dataclass(frozen=True)
class Project:
    """A project, with the membership of the actor who loaded it."""

    id: int
    name: str
    kind: TaskKind
    labels: LabelSet
    quorum: int
    settings: ProjectSettings
    archived: bool
    policy_version: int
    item_count: int
    tickets: int
    member: Member | None  # an admin or the operator may have no membership
    needs_positive_choice: bool  # a review project with no positive label, which the user did not ask for
    is_managed_as_admin: bool  # the actor is an admin with another role here, and no owner can sign in
    named_fields: tuple[FieldSpec, ...] = ()  # empty if the project uses the preset of its kind

    @property
    def fields(self) -> tuple[FieldSpec, ...]:
        """The fields of the project's items, in display order."""
        return get_task_type(self.kind).resolve_fields(self.named_fields)

    @property
    def role(self) -> Role:
        return self.member.role if self.member else Role.OWNER

    def has_permission(self, permission: Permission | str) -> bool:
        if permission == Permission.ANNOTATE and self.role is Role.OWNER:
            return self.member is not None and self.settings.owner_annotates
        return permission in ROLE_PERMISSIONS[self.role] or (
            permission == Permission.MANAGE and self.is_managed_as_admin
        )

    def require_permission(self, permission: Permission) -> None:
        if not self.has_permission(permission):
            raise ForbiddenError(
                msg(
                    "Your role in {project} does not have the {permission} permission.",
                    project=self.name,
                    permission=permission.value,
                )
            )

    def require_not_archived(self) -> None:
        if self.archived:
            raise ConflictError(
                msg("{project} is archived. Its owner can unarchive it in Settings.", project=self.name)
            )

    def to_item_id(self, number: int) -> int:
        """Return the internal id of the project's item with this 1-based `number`."""
        return self.id << 32 | number

    def build_visible_items_filter(self, item_id: ColumnElement[int]) -> ColumnElement[bool]:
        """Return the condition that every item query needs: in this project, and not part of an unfinished import."""
        return item_id.between(self.to_item_id(1), self.to_item_id(self.item_count))

    def to_dict(self) -> ProjectDict:
        return {
            "name": self.name,
            "kind": str(self.kind),
            "fields": to_field_dicts(self.fields),
            "labels": list(self.labels.names),
            "positive": list(self.labels.positive),
            "quorum": self.quorum,
            "archived": self.archived,
            "role": str(self.role),
            "settings": get_field_values(self.settings),
        }


_HAS_NAME = projects.c.name_key == bindparam("name_key")
_LOCK_PROJECT = PreparedStatement(select(projects.c.id).where(_HAS_NAME).with_for_update(key_share=True))
_PROJECTS_WITH_MEMBERSHIP = select(
    projects,
    members.c.id.label("member_id"),
    *members.c["role", "max_annotations", "annotation_count", "requeued_cursor", "normal_cursor", "skipped_cursor"],
).outerjoin(
    members, and_(members.c.project_id == projects.c.id, members.c.user_id == bindparam("user_id"), members.c.active)
)
_SELECT_PROJECT = PreparedStatement(_PROJECTS_WITH_MEMBERSHIP.where(_HAS_NAME))


def load_project(connection: Connection, actor: Actor, name: str, permission: Permission) -> Project:
    """Return the project `name` after checking `permission`. In a write transaction, also lock the project.

    A member has the permissions of their role, even if they are an admin. An admin who is not a member has the owner's.
    While no owner can sign in, an admin who is a member also has `Permission.MANAGE`, to reassign that role.

    Raises:
        NotFoundError: If the project does not exist, or the actor is neither a member nor an admin.
        ForbiddenError: If the actor lacks `permission`.
        ConflictError: If the project is archived, and the write is one that archiving prevents.
    """
    parameters = {"name_key": make_lookup_key(name)}
    if is_writing(connection) and not is_sqlite(connection):
        _LOCK_PROJECT.execute(connection, parameters)
    row = _SELECT_PROJECT.fetch_first(connection, {**parameters, "user_id": actor.user_id})
    if row is None or (row.member_id is None and not actor.is_admin):
        other_names = (
            [other_project.name for other_project in list_projects(connection, actor)[:10]]
            if actor.user_id is None
            else []
        )
        hint = [msg("Projects here include: {names}.", names=", ".join(other_names))] if other_names else []
        raise NotFoundError(msg("There is no project named {name!r}.", name=name[:100]), problems=hint)
    project = _build_project(connection, actor, row)
    project.require_permission(permission)
    if permission in DENIED_WHEN_ARCHIVED and is_writing(connection):
        project.require_not_archived()
    return project


def list_projects(connection: Connection, actor: Actor) -> list[Project]:
    """Return the projects that the actor can access, sorted by name, with archived ones last."""
    rows = connection.execute(_PROJECTS_WITH_MEMBERSHIP, {"user_id": actor.user_id})
    accessible_projects = [
        _build_project(connection, actor, row) for row in rows if row.member_id is not None or actor.is_admin
    ]
    return sorted(accessible_projects, key=lambda project: (project.archived, normalize_text(project.name)))


def require_admin(actor: Actor) -> None:
    if not actor.is_admin:
        raise ForbiddenError(msg("Only an admin can do this."))


def require_operator(actor: Actor) -> None:
    if actor.user_id is not None:
        raise ForbiddenError(msg("This can be done only from the command line or Python."))


def _can_owner_sign_in(connection: Connection, project_id: int) -> bool:
    has_joined = users.c.password_hash.is_not(None) | users.c.subject.is_not(None)
    owner = select(members.c.id).join(users).where(members.c.project_id == project_id, members.c.role == Role.OWNER)
    return connection.scalar(owner.where(users.c.active, has_joined)) is not None


def _build_project(connection: Connection, actor: Actor, row: AnyRow) -> Project:
    member = None
    if row.member_id is not None:
        cursors = row.requeued_cursor, row.normal_cursor, row.skipped_cursor
        member = Member(row.member_id, Role(row.role), row.max_annotations, row.annotation_count, cursors)
    is_restricted_admin = actor.is_admin and member is not None and member.role is not Role.OWNER
    return Project(
        id=row.id,
        name=row.name,
        kind=TaskKind(row.kind),
        labels=LabelSet(tuple(row.labels["names"]), tuple(row.labels["positive"])),
        quorum=row.quorum,
        settings=ProjectSettings.from_dict(row.settings),
        archived=row.archived,
        policy_version=row.policy_version,
        item_count=row.item_count,
        tickets=row.last_queue_position,
        member=member,
        named_fields=deserialize_field_specs(row.fields),
        needs_positive_choice=get_task_type(row.kind).allows_positive_labels
        and not row.labels["positive"]
        and not row.is_positive_explicit,
        is_managed_as_admin=is_restricted_admin and not _can_owner_sign_in(connection, row.id),
    )
