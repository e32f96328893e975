"""The image store. A project stores each image once, keyed by the SHA-256 of its bytes, and releases rely on that."""

import re
from collections.abc import Callable, Iterable

from sqlalchemy import ColumnElement, Connection, Text, exists, insert, literal_column, or_, select, type_coerce

from goldset.db.bulk import iter_batches
from goldset.db.tables.items import assignments, images, item_states, items
from goldset.db.tables.projects import worked_examples
from goldset.domain.fields import FieldType
from goldset.domain.permissions import Permission
from goldset.errors import NotFoundError
from goldset.i18n import msg
from goldset.importers.images import Image
from goldset.serialization import encode_json
from goldset.services.access import Actor, Project, load_project

_DIGEST_PATTERN = re.compile("[0-9a-f]{64}")


def store_images(
    connection: Connection, project: Project, digests: Iterable[str | None], load: Callable[[str], Image]
) -> int:
    """Store those of `digests` that the project lacks, loading one at a time, and return their number."""
    stored_count = 0
    for batch in iter_batches({digest for digest in digests if digest}):
        existing_query = select(images.c.digest).where(images.c.project_id == project.id, images.c.digest.in_(batch))
        for digest in set(batch).difference(connection.scalars(existing_query)):
            connection.execute(insert(images), {"project_id": project.id, **vars(load(digest))})
            stored_count += 1
    return stored_count


def read_image(connection: Connection, project: Project, digest: str) -> Image:
    """Return the image with `digest`. The caller must have checked the actor's permission."""
    query = select(*images.c["digest", "media_type", "data"]).where(images.c.project_id == project.id)
    row = (
        connection.execute(query.where(images.c.digest == digest)).first()
        if _DIGEST_PATTERN.fullmatch(digest)
        else None
    )
    if row is None:
        raise _make_missing_image_error(digest)
    return Image(*row)


def get_image(connection: Connection, actor: Actor, project: str, digest: str) -> Image:
    """Return the image with `digest` if the actor may see it.

    An annotator sees the images of their own assignments and of worked examples. An engineer sees none that only
    holdout items use.
    """
    loaded_project = load_project(connection, actor, project, Permission.ENTER)
    if not _DIGEST_PATTERN.fullmatch(digest) or not _can_view_image(connection, loaded_project, digest):
        raise _make_missing_image_error(digest)
    return read_image(connection, loaded_project, digest)


def build_image_filter(project: Project, digest: str) -> ColumnElement[bool]:
    """Return the condition that an item of `project` has the image with `digest`, in any of its fields."""
    # `items.image` is the first image. Quotes are escaped in JSON strings, so no text field can contain a member.
    names = [field.name for field in project.named_fields if field.type is FieldType.IMAGE][1:]
    members = [encode_json({name: digest}).decode()[1:-1] for name in names]
    stored_json = type_coerce(items.c.fields, Text)
    return or_(items.c.image == digest, *(stored_json.contains(member, autoescape=True) for member in members))


def _can_view_image(connection: Connection, project: Project, digest: str) -> bool:
    if project.member is None or project.has_permission(Permission.REVIEW):
        return True
    uses_image = build_image_filter(project, digest)
    item_query = select(items.c.id).where(uses_image, project.build_visible_items_filter(items.c.id + 0))
    if project.has_permission(Permission.SCORE):
        split_query = item_query.join(item_states).with_only_columns(item_states.c.holdout).distinct()
        return set(connection.scalars(split_query)) != {True}  # an image that no item uses is from an earlier release
    # The leased item is checked first, because only an item's first image is indexed.
    leased_ids = select(assignments.c.item_id).where(
        assignments.c.project_id == project.id,
        assignments.c.member_id == project.member.id,
        assignments.c.status == literal_column("'leased'"),
    )
    if connection.scalar(item_query.where(items.c.id.in_(leased_ids)).limit(1)) is not None:
        return True
    is_assigned = exists().where(assignments.c.item_id == items.c.id, assignments.c.member_id == project.member.id)
    is_worked_example = exists().where(worked_examples.c.item_id == items.c.id)
    return connection.scalar(item_query.where(is_assigned | is_worked_example).limit(1)) is not None


def _make_missing_image_error(digest: str) -> NotFoundError:
    return NotFoundError(msg("There is no image with the digest {digest!r}.", digest=digest[:100]))
