"""Check and store the named fields that an import gives a project."""

from collections.abc import Sequence

from sqlalchemy import Connection

from goldset.domain.field_requests import format_fields
from goldset.domain.fields import FieldSpec
from goldset.domain.permissions import Permission
from goldset.errors import ForbiddenError
from goldset.i18n import msg
from goldset.importers.field_columns import ProjectFields, check_field_change
from goldset.services.access import Actor, Project
from goldset.services.projects import set_named_fields


def get_project_fields(project: Project) -> ProjectFields:
    return ProjectFields(project.named_fields, project.item_count > 0, project.settings.shown_columns)


def check_named_fields(project: Project, fields: Sequence[FieldSpec]) -> None:
    """Raise an error unless the actor may import items with the named `fields` into `project`."""
    check_field_change(get_project_fields(project), fields)
    is_unchanged = len(fields) == len(project.named_fields) and all(
        old.name == new.name and (old.is_provisional or old.type is new.type)
        for old, new in zip(project.named_fields, fields, strict=True)
    )
    if not is_unchanged and not project.has_permission(Permission.MANAGE):
        message = msg(
            "Only the gold owner can change the project's fields, which are: {names}.",
            names=format_fields(project.fields),
        )
        raise ForbiddenError(message, field="fields")


def store_named_fields(connection: Connection, actor: Actor, project: Project, fields: Sequence[FieldSpec]) -> None:
    """Store `fields`, which `check_named_fields` has accepted. A type that a concurrent import determined is kept."""
    final_fields = {field.name: field for field in project.named_fields if not field.is_provisional}
    merged_fields = [final_fields.get(field.name, field) if field.is_provisional else field for field in fields]
    set_named_fields(connection, actor, project, merged_fields)
