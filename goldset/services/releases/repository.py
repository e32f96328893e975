"""Release records as one actor may see them, and a project's readiness for a release. No item content is read here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from goldset.db.connection import AnyRow
from goldset.db.tables.accounts import users
from goldset.db.tables.items import item_states
from goldset.db.tables.releases import releases
from goldset.domain.enums import HoldReason, State
from goldset.domain.permissions import Permission
from goldset.domain.releases import ReleaseRequest
from goldset.domain.text import make_lookup_key, normalize_text
from goldset.errors import ConflictError, NotFoundError
from goldset.i18n import msg, nmsg, param
from goldset.serialization import get_field_values
from goldset.services.access import Actor, Project, load_project
from goldset.services.item_state import build_started_items_filter
from goldset.services.name_collisions import find_colliding_gold_ids, list_name_collisions
from goldset.services.policy.gold_links import build_stale_gold_query
from goldset.services.status import count_items, count_states


@dataclass(frozen=True)
class Release:
    """A stored release. For an engineer, `hash` and the statistics in `manifest` exclude the holdout's answers."""

    id: int
    project: str
    version: str
    items: int
    hash: str
    holdout: int  # the number of holdout items
    withheld: bool  # True if the holdout's answers are withheld from this actor
    note: str
    created_at: datetime
    created_by: str | None  # None for the command line
    withdrawn_at: datetime | None
    manifest: Mapping[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.project}@{self.version}"

    def require_not_withdrawn(self) -> None:
        if self.withdrawn_at is not None:
            raise ConflictError(
                msg("{name} was withdrawn, because an item in it was erased. Use a later release.", name=self.name)
            )


_RELEASES_QUERY = select(
    *releases.c["id", "version", "created_at", "withdrawn_at", "manifest", "public_manifest"], users.c.name.label("by")
).outerjoin(users, users.c.id == releases.c.user_id)


def list_releases(connection: Connection, actor: Actor, project: str) -> list[Release]:
    """Return the project's releases, newest first."""
    return load_releases(connection, load_project(connection, actor, project, Permission.INSPECT))


def get_release(connection: Connection, actor: Actor, project: str, version: str) -> Release:
    """Return a release's summary: its version, hash and item counts."""
    return load_release(connection, load_project(connection, actor, project, Permission.INSPECT), version)


def load_releases(connection: Connection, project: Project) -> list[Release]:
    rows = connection.execute(_RELEASES_QUERY.where(releases.c.project_id == project.id).order_by(releases.c.id.desc()))
    return [_build_release(project, row) for row in rows]


def load_release(connection: Connection, project: Project, version: str, *, public: bool = False) -> Release:
    """Return the release `version`, or raise `NotFoundError`. With `public`, return the engineer's view."""
    has_version = releases.c.version_key == make_lookup_key(version)
    if row := connection.execute(_RELEASES_QUERY.where(releases.c.project_id == project.id, has_version)).first():
        return _build_release(project, row, public)
    versions = [release.version for release in load_releases(connection, project)]
    if not versions:
        raise NotFoundError(msg("{project} has no release yet.", project=project.name), field="version")
    raise NotFoundError(
        msg(
            "{project} has no release {version!r}. Its latest are: {known}.",
            project=project.name,
            version=version[:100],
            known=", ".join(versions[:10]),
        ),
        field="version",
    )


def _build_release(project: Project, row: AnyRow, public: bool = False) -> Release:
    is_withheld = row.public_manifest is not None and (public or not project.has_permission(Permission.REVIEW))
    manifest = row.public_manifest if is_withheld else row.manifest
    return Release(
        id=row.id,
        project=project.name,
        version=row.version,
        items=manifest["items"],
        hash=manifest["hash"],
        holdout=manifest["holdout"]["items"] if manifest["holdout"] else 0,
        withheld=is_withheld,
        note=manifest["note"],
        created_at=row.created_at,
        created_by=row.by,
        withdrawn_at=row.withdrawn_at,
        manifest=manifest,
    )


@dataclass(frozen=True)
class Readiness:
    """The number of items that a release would contain now, and the numbers that it would omit, by reason."""

    gold: int  # excluding the gold items that `begun` or `stale` counts
    disputed: int
    # Open after an annotation, a skip or a reopening; or gold on a quorum that a name collision puts in doubt.
    begun: int
    untouched: int
    silver: int
    excluded: int
    stale: int  # gold under a clause that has changed since

    @property
    def unsettled(self) -> int:
        return self.disputed + self.begun + self.stale

    @property
    def left_out(self) -> dict[str, int]:
        return {name: count for name, count in get_field_values(self).items() if name != "gold"}


def get_readiness(connection: Connection, actor: Actor, project: str) -> Readiness:
    """Return the project's readiness. It is for the owner only, because `stale` reveals the labels of holdout items."""
    return compute_readiness(connection, load_project(connection, actor, project, Permission.REVIEW))


def require_releasable(connection: Connection, project: Project, request: ReleaseRequest) -> Readiness:
    """Return the readiness, or raise `ConflictError` if `request` cannot be released now."""
    require_unused_version(connection, project, request.version)
    readiness = compute_readiness(connection, project)
    if readiness.unsettled and not request.skip_unsettled:
        raise ConflictError(
            msg(
                "Omitting hard items makes a set easier than it is. Settle them first, or set {skip_unsettled}.",
                skip_unsettled=param("skip_unsettled"),
            ),
            field="skip_unsettled",
            problems=list(_describe_unsettled_items(connection, project, readiness)),
        )
    if not readiness.gold:
        raise ConflictError(msg("No item is gold yet, and a release cannot be empty."))
    return readiness


def _describe_unsettled_items(connection: Connection, project: Project, readiness: Readiness) -> Iterator[str]:
    if readiness.disputed:
        yield nmsg("{n:,} item is disputed.", "{n:,} items are disputed.", readiness.disputed)
    if started_count := _count_started_items(connection, project):
        yield nmsg("{n:,} item is partly annotated.", "{n:,} items are partly annotated.", started_count)
    if readiness.stale:
        yield msg("Gold items under a changed clause: {n:,}. Reopen or keep them.", n=readiness.stale)
    for collision in list_name_collisions(connection, project):
        if collision.gold_item_count:
            yield msg(
                "Gold items annotated by both the imported annotator {name} and the member {member}: {n:,}. "
                "The project's status asks whether they are the same person.",
                name=collision.annotator,
                member=collision.member,
                n=collision.gold_item_count,
            )


def _count_started_items(connection: Connection, project: Project) -> int:
    return connection.execute(select(func.count()).where(build_started_items_filter(project))).scalar_one()


def require_unused_version(connection: Connection, project: Project, version: str) -> None:
    project.require_not_archived()
    conditions = releases.c.project_id == project.id, releases.c.version_key == normalize_text(version)
    if (existing_version := connection.scalar(select(releases.c.version).where(*conditions))) is not None:
        raise ConflictError(
            msg(
                "{name} exists, and a release never changes. Choose another version.",
                name=f"{project.name}@{existing_version}",
            ),
            field="version",
        )


def compute_readiness(connection: Connection, project: Project) -> Readiness:
    state_counts = count_states(connection, project)
    started_count = _count_started_items(connection, project)
    is_unstarted_silver = (
        item_states.c.hold_reason == HoldReason.SILVER.value,
        item_states.c.state == State.OPEN.value,
        ~item_states.c.is_started,
    )
    silver_count = (
        count_items(connection, project, *is_unstarted_silver) if state_counts[State.OPEN] > started_count else 0
    )
    untouched_count = state_counts[State.OPEN] - started_count - silver_count
    stale_ids = set(connection.scalars(build_stale_gold_query(project)))
    colliding_count = len(find_colliding_gold_ids(connection, project) - stale_ids)
    return Readiness(
        gold=state_counts[State.GOLD] - len(stale_ids) - colliding_count,
        disputed=state_counts[State.DISPUTED],
        begun=started_count + colliding_count,
        untouched=untouched_count,
        silver=silver_count,
        excluded=state_counts[State.EXCLUDED],
        stale=len(stale_ids),
    )
