"""Reads the items of stored releases, erases an item from them, and checks their integrity."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, select, update

from goldset.datasets.gold_set import HASHED_COLUMNS, GoldSet, compute_content_hash
from goldset.datasets.manifest import build_gold_set
from goldset.db.bulk import iter_batches
from goldset.db.columns import get_current_time
from goldset.db.tables.releases import release_blocks, releases
from goldset.errors import NotFoundError
from goldset.i18n import msg
from goldset.services.access import Actor, Project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.items.images import read_image
from goldset.services.releases.repository import Release, load_release, load_releases
from goldset.tabular.arrays import to_arrow, to_numpy, to_string_scalar
from goldset.tabular.blocks import SCHEMA, Blocks, deserialize_array, mask_values, serialize_array

ConnectionFactory = Callable[[], AbstractContextManager[Connection]]

_BLOCKS_PER_QUERY = 16


def load_stored_gold(
    connection: Connection,
    project: Project,
    release: Release,
    *,
    unredacted: bool = False,
    connect: ConnectionFactory | None = None,
) -> GoldSet:
    """Return the items of `release` as its reader may see them, or raise `ConflictError` if it was withdrawn.

    Columns are read on demand, through `connect` if it is given, otherwise through `connection`. `unredacted` includes
    the holdout's answers for any actor. It is for computing aggregate metrics on the server, and the caller must not
    reveal anything else to an engineer.
    """
    release.require_not_withdrawn()
    return load_stored_gold_unchecked(connection, project, release, unredacted=unredacted, connect=connect)


def load_stored_gold_unchecked(
    connection: Connection,
    project: Project,
    release: Release,
    *,
    unredacted: bool = False,
    connect: ConnectionFactory | None = None,
) -> GoldSet:
    """Return the same as `load_stored_gold`, even if `release` was withdrawn."""
    connect = connect or (lambda: nullcontext(connection))
    layout, policy = connection.execute(
        select(*releases.c["layout", "policy"]).where(releases.c.id == release.id)
    ).one()
    blocks = Blocks(
        layout["sizes"], frozenset(layout["filled"]), partial(_fetch_blocks, connect, release.id, layout["sizes"])
    )
    if release.withheld and not unredacted:
        blocks = blocks.redact_holdout_answers(layout["public_filled"])
    return build_gold_set(release.manifest, policy, blocks, partial(_read_image_bytes, connect, project))


def _fetch_blocks(
    connect: ConnectionFactory, release_id: int, sizes: Sequence[int], name: str, block_indexes: Sequence[int]
) -> Iterator[pa.Array]:
    data_type = SCHEMA.field(name).type
    conditions = release_blocks.c.release_id == release_id, release_blocks.c.name == name
    for index_batch in iter_batches(block_indexes, _BLOCKS_PER_QUERY):
        query = select(*release_blocks.c["number", "data"]).where(*conditions, release_blocks.c.number.in_(index_batch))
        with connect() as session:
            data_by_index = {row.number: row.data for row in session.execute(query)}
        for block_index in index_batch:
            if block_index not in data_by_index:
                yield pa.nulls(sizes[block_index], data_type)
                continue
            values = deserialize_array(data_by_index[block_index])
            # The `votes` of format 1 have fewer members, which the cast adds as nulls.
            yield values if values.type == data_type else values.cast(data_type)


def _read_image_bytes(connect: ConnectionFactory, project: Project, digest: str) -> bytes:
    with connect() as session:
        return read_image(session, project, digest).data


# These columns reveal no content, and later releases need the item's id and split.
_RETAINED_COLUMNS = ("id", "holdout", "category", "gold", "origin")


def erase_released_item(connection: Connection, actor: Actor, project: Project, item_id: str) -> list[str]:
    """Erase an item's content, rationales and annotations from every release that contains it, and withdraw them.

    Returns their versions. The caller deletes the project's own copy, and calls `find_released_images` first.
    """
    withdrawn_versions = []
    for release, gold, row in _find_item_rows(connection, project, item_id):
        block_index = int(np.searchsorted(np.cumsum(gold.blocks.sizes), row, side="right"))
        erase_mask = to_arrow(np.arange(gold.blocks.sizes[block_index]) == row - sum(gold.blocks.sizes[:block_index]))
        in_block = release_blocks.c.release_id == release.id, release_blocks.c.number == block_index
        for name, data in connection.execute(select(*release_blocks.c["name", "data"]).where(*in_block)).all():
            if name not in _RETAINED_COLUMNS:
                erased_data = serialize_array(mask_values(deserialize_array(data), erase_mask))
                connection.execute(
                    update(release_blocks).where(*in_block, release_blocks.c.name == name).values(data=erased_data)
                )
        values = {
            "withdrawn_at": release.withdrawn_at or get_current_time(),
            "scrubbed_hash": compute_content_hash(gold),
        }
        connection.execute(update(releases).where(releases.c.id == release.id).values(values))
        if release.withdrawn_at is None:
            record_event(
                connection,
                actor,
                project,
                make_event(EventCode.RELEASE_WITHDRAWN, name=release.name),
            )
        withdrawn_versions.append(release.version)
    record_event(connection, actor, project, make_event(EventCode.RELEASES_SCRUBBED))
    return withdrawn_versions


def find_released_images(connection: Connection, project: Project, item_id: str) -> set[str]:
    """Return the digests of the item's images in all releases, which may differ from its current image."""
    return {
        digest
        for _, gold, row in _find_item_rows(connection, project, item_id)
        for digest in gold.filter_items(np.arange(len(gold)) == row).list_image_digests()
    }


def list_versions_containing(connection: Connection, project: Project, item_id: str) -> list[str]:
    return [release.version for release, _, _ in _find_item_rows(connection, project, item_id)]


def find_referenced_images(connection: Connection, project: Project, digests: set[str]) -> set[str]:
    """Return the `digests` that are referenced by a release that is not withdrawn."""
    active_releases = (release for release in load_releases(connection, project) if release.withdrawn_at is None)
    gold_sets = (
        load_stored_gold_unchecked(connection, project, release, unredacted=True) for release in active_releases
    )
    return {digest for gold in gold_sets for digest in digests.intersection(gold.list_image_digests())}


def check_stored_releases(connection: Connection, project: Project) -> Iterator[str]:
    """Read every release in full, recompute its hashes and read its images. Yield a message for each damaged one."""
    for release in load_releases(connection, project):
        try:
            is_intact = _is_release_intact(connection, project, release)
        except pa.ArrowException, OSError, NotFoundError, LookupError, ValueError:
            is_intact = False
        if not is_intact:
            yield msg("The release {name} is damaged.", name=release.name)


def _is_release_intact(connection: Connection, project: Project, release: Release) -> bool:
    gold = load_stored_gold_unchecked(connection, project, release, unredacted=True)
    stored = connection.execute(
        select(*releases.c["manifest", "scrubbed_hash"]).where(releases.c.id == release.id)
    ).one()
    for batch in gold.iter_batches(*(gold.blocks.non_null_columns - set(HASHED_COLUMNS))):
        batch.validate(full=True)
    if compute_content_hash(gold) != (stored.scrubbed_hash or stored.manifest["hash"]):
        return False
    if release.withdrawn_at is not None:
        return True
    for digest in gold.list_image_digests():
        gold.image(digest)
    public = load_release(connection, project, release.version, public=True)
    return (
        not public.withheld
        or compute_content_hash(load_stored_gold_unchecked(connection, project, public)) == public.hash
    )


def _find_item_rows(connection: Connection, project: Project, item_id: str) -> Iterator[tuple[Release, GoldSet, int]]:
    """Yield (release, its items, row index) for each release that contains `item_id`."""
    for release in load_releases(connection, project):
        gold = load_stored_gold_unchecked(connection, project, release, unredacted=True)
        for row in np.flatnonzero(to_numpy(pc.equal(gold.ids, to_string_scalar(item_id)))).tolist():
            yield release, gold, row
