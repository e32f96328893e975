"""Create, load and compare releases. Modules that need numpy are imported on first use, so listing stays fast."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from goldset.db.connection import Database
from goldset.domain.arguments import validate_options
from goldset.domain.permissions import Permission
from goldset.domain.releases import ReleaseRequest, split_reference
from goldset.domain.reporting import Progress, ignore_progress
from goldset.services.access import Actor, load_project
from goldset.services.releases.repository import Release, load_release, require_releasable
lazy from goldset.datasets.diff import find_changes
lazy from goldset.services.releases.browsing import list_released_items, read_changed_items, summarize_changes
lazy from goldset.services.releases.creation import prepare_release, store_release
lazy from goldset.services.releases.storage import load_stored_gold

if TYPE_CHECKING:
    from goldset.datasets.diff import ChangedRows, ReleaseDiff
    from goldset.datasets.gold_set import GoldSet
    from goldset.services.paging import Page
    from goldset.services.releases.browsing import ReleasedItem


def create_release(
    database: Database,
    actor: Actor,
    project: str,
    version: str,
    *,
    note: str = "",
    skip_unsettled: bool = False,
    sample: int | None = None,
    holdout: float | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> Release:
    """Release the gold items, or a `sample` of that many drawn to match the target mix.

    `holdout` is the fraction of items to put in the holdout split.
    """
    request = ReleaseRequest(version, note, skip_unsettled, sample, holdout, seed)
    with database.read() as connection:
        pending_release = prepare_release(connection, actor, project, request, progress)
    with database.write() as connection:
        return store_release(connection, actor, pending_release)


class ReleaseOptions(TypedDict, total=False):
    """The options of `releases.create`."""

    note: str
    skip_unsettled: bool
    sample: int | None
    holdout: float | None
    seed: int


def check_release_request(
    database: Database, actor: Actor, /, project: str, version: str, **options: Unpack[ReleaseOptions]
) -> str:
    """Run the checks of `create` that need no item data, and return the normalized version name."""
    request = ReleaseRequest(version, **validate_options(ReleaseRequest, options))
    with database.read() as connection:
        require_releasable(connection, load_project(connection, actor, project, Permission.RELEASE), request)
    return request.version


def load_release_gold(database: Database, actor: Actor, project: str, version: str, *, public: bool = False) -> GoldSet:
    """Return a release's items. The holdout's labels are withheld from engineers, and from anyone with `public`."""
    with database.read() as connection:
        loaded_project = load_project(connection, actor, project, Permission.EXPORT)
        release = load_release(connection, loaded_project, version, public=public)
        return load_stored_gold(connection, loaded_project, release, connect=database.read)


def list_release_items(
    database: Database,
    actor: Actor,
    project: str,
    version: str,
    filters: Mapping[str, str] | None = None,
    *,
    after: int | None = None,
) -> Page[ReleasedItem]:
    """Return a page of a release's items. `filters` can have the keys `gold`, `category`, `origin` and `holdout`."""
    return list_released_items(load_release_gold(database, actor, project, version), filters or {}, after)


def diff_releases(database: Database, actor: Actor, project: str, before: str, after: str) -> ReleaseDiff:
    """Return the ids that were added, removed or changed. `after` can be another project's `project@version`."""
    return _find_release_changes(database, actor, project, before, after).to_diff()


def compare_releases(database: Database, actor: Actor, project: str, before: str, after: str) -> dict[str, Any]:
    """Return the counts of `diff`, and the row indices to pass to `changed_items`."""
    return summarize_changes(_find_release_changes(database, actor, project, before, after))


def list_changed_items(
    database: Database, actor: Actor, project: str, before: str, after: str, rows: Sequence[Sequence[int]]
) -> Sequence[tuple[ReleasedItem | None, ReleasedItem | None]]:
    """Return the (before, after) items for `rows`, which are index pairs from `compare`."""
    before_gold, after_gold = (load_release_gold(database, actor, project, version) for version in (before, after))
    return read_changed_items(before_gold, after_gold, rows)


def _find_release_changes(database: Database, actor: Actor, project: str, before: str, after: str) -> ChangedRows:
    after_project, after_version = split_reference(after) if "@" in after else (project, after)
    before_gold = load_release_gold(database, actor, project, before)
    after_gold = load_release_gold(database, actor, after_project, after_version)
    is_same_project = before_gold.manifest["project"] == after_gold.manifest["project"]
    return find_changes(before_gold, after_gold, same_project=is_same_project)
