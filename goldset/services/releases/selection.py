"""Selects the gold items of a release, and assigns them to the public split or the holdout."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from goldset.db.tables.items import item_states, items
from goldset.domain.content import Content
from goldset.domain.enums import Category, HoldReason, State
from goldset.domain.releases import ReleaseRequest
from goldset.domain.reporting import Progress
from goldset.domain.task_types import get_task_type
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg
from goldset.overlap.duplicates import find_components, find_duplicates
from goldset.services.access import Project
from goldset.services.items.lookup import CONTENT_COLUMNS, build_content
from goldset.services.name_collisions import find_colliding_gold_ids
from goldset.services.policy.gold_links import build_stale_gold_query
from goldset.services.policy.quotations import find_quoted_item_ids
from goldset.services.releases.columns import iter_id_ranges, read_columns
from goldset.services.releases.repository import load_releases
from goldset.services.releases.storage import load_stored_gold_unchecked
from goldset.stats import sampling
from goldset.tabular.arrays import dictionary_encode, to_numpy, to_string_array, to_string_scalar
from goldset.tabular.blocks import to_nullable_string_array

_LINK_COLUMNS = ("group_key", "translation_key")
_ATTRIBUTES_QUERY = (
    select(*items.c[("external_id", *_LINK_COLUMNS)], *item_states.c["category", "state", "hold_reason", "holdout"])
    .select_from(item_states.join(items))
    .order_by(item_states.c.item_id)
)


@dataclass(frozen=True)
class ReleaseSelection:
    """The items of a release and their splits. Each mask has one element for each project item, in import order."""

    is_selected: NDArray[np.bool_]  # only the elements of gold items are meaningful
    is_holdout: NDArray[np.bool_]
    is_new_holdout: NDArray[np.bool_]
    manifest_entry: dict[str, Any] = field(default_factory=lambda: {"method": "all"})
    exposed_count: int = 0  # holdout items whose group or near-duplicate was already public
    newly_public_ids: list[int] = field(default_factory=list)  # holdout items that the policy quotes


def select_release_items(
    connection: Connection, project: Project, request: ReleaseRequest, progress: Progress
) -> ReleaseSelection:
    """Apply the sample and the holdout of `request`. An item keeps the split that an earlier release gave it."""
    holdout_query = select(item_states.c.item_id).where(
        project.build_visible_items_filter(item_states.c.item_id), item_states.c.holdout
    )
    has_holdout = request.holdout is not None or connection.scalar(holdout_query.limit(1)) is not None
    empty_mask = np.zeros(project.item_count, dtype=bool)
    is_unsettled = _build_item_mask(project, connection.scalars(build_stale_gold_query(project)))
    is_unsettled |= _build_item_mask(project, find_colliding_gold_ids(connection, project))
    if request.sample is None and not has_holdout:
        return ReleaseSelection(~is_unsettled, empty_mask, empty_mask)
    attributes = pa.concat_tables(_iter_item_attributes(connection, project, progress))
    strata = to_numpy(pc.index_in(attributes["category"], value_set=to_string_array(list(Category))), null=-1)
    is_selected = _mask_equal(attributes["state"], State.GOLD) & ~is_unsettled
    manifest_entry: dict[str, Any] = {"method": "all"}
    if request.sample is not None:
        is_selected, manifest_entry = _draw_sample(
            project, attributes["external_id"], np.where(is_selected, strata, -2), request.sample, request.seed
        )
    if not has_holdout:
        return ReleaseSelection(is_selected, empty_mask, empty_mask, manifest_entry)
    splits = _get_existing_splits(connection, project, attributes)
    component_ids = _find_linked_components(connection, project, attributes, progress)
    is_quoted = _build_item_mask(project, find_quoted_item_ids(connection, project))
    newly_public_ids = (np.flatnonzero(is_quoted & (splits == sampling.HOLDOUT)) + project.to_item_id(1)).tolist()
    splits[is_quoted] = sampling.PUBLIC
    target_count = 0 if request.holdout is None else max(1, round(request.holdout * is_selected.sum()))
    id_hashes = _hash_ids(attributes["external_id"], f"holdout {request.seed}")
    is_holdout = sampling.split_holdout(id_hashes, strata, component_ids, splits, is_selected, target_count)
    is_holdout &= is_selected
    if target_count and not is_holdout.any():
        raise ConflictError(
            msg(
                "No item can be held out. An item that was public in a release stays public, with its group and "
                "near-duplicates, and a group is never split. Add new items, or ask for a larger holdout."
            ),
            field="holdout",
        )
    if target_count:
        manifest_entry |= {"holdout_share": request.holdout, "seed": request.seed}
    is_exposed = is_holdout & (np.bincount(component_ids, splits == sampling.PUBLIC) > 0)[component_ids]
    return ReleaseSelection(
        is_selected,
        is_holdout,
        is_holdout & (splits != sampling.HOLDOUT),
        manifest_entry,
        int(is_exposed.sum()),
        newly_public_ids,
    )


def _build_item_mask(project: Project, item_ids: Iterable[int]) -> NDArray[np.bool_]:
    mask = np.zeros(project.item_count, dtype=bool)
    mask[np.fromiter(item_ids, np.int64) - project.to_item_id(1)] = True
    return mask


def _iter_item_attributes(connection: Connection, project: Project, progress: Progress) -> Iterator[pa.Table]:
    for id_range in iter_id_ranges(connection, project):
        progress(msg("Choosing the items"), id_range[0] - project.to_item_id(1), project.item_count)
        columns = read_columns(
            connection, _ATTRIBUTES_QUERY.where(item_states.c.item_id.between(*id_range), items.c.id.between(*id_range))
        )
        columns["holdout"] = ["yes" if is_holdout else None for is_holdout in columns["holdout"]]
        yield pa.table({name: to_nullable_string_array(values) for name, values in columns.items()})


def _draw_sample(
    project: Project, ids: pa.ChunkedArray, strata: NDArray[Any], size: int, seed: int
) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    """Return the mask of `size` items sampled to the target distribution, and the manifest's `selection` entry.

    `strata` is the category index of a gold item, -1 if it has no category, and -2 for an item that is not gold.
    """
    if get_task_type(project.kind).is_ranking:
        raise InvalidInputError(
            msg("A relevance project cannot be sampled, because a sample would split its queries."), field="sample"
        )
    distribution = project.settings.target_mix
    available = {category: int((strata == code).sum()) for code, category in enumerate(Category)}
    if (quotas := distribution.compute_quotas(size, available)) is None:
        raise ConflictError(
            msg("There is not enough gold to sample {size:,} items with the target distribution.", size=size),
            field="sample",
            problems=[
                msg(
                    "{category}: the sample needs {low:,} to {high:,}, and there are {have:,}.",
                    category=category.caption,
                    low=low,
                    high=high,
                    have=available[category],
                )
                for category, (low, high) in distribution.compute_bounds(size).items()
                if available[category] < high
            ],
        )
    is_selected = sampling.draw_stratified_sample(
        _hash_ids(ids, f"sample {seed}"), strata, dict(enumerate(quotas.values()))
    )
    ranges = {category.value: list(bounds) for category, bounds in distribution.percents.items()}
    return is_selected, {
        "method": "mix",
        "mix": distribution.preset.value,
        "percents": ranges,
        "pool": int((strata > -2).sum()),
        "seed": seed,
    }


def _get_existing_splits(connection: Connection, project: Project, attributes: pa.Table) -> NDArray[Any]:
    """Return each item's split so far. An item is public once a release or a worked example has revealed its label."""
    is_revealed = _mask_equal(attributes["hold_reason"], HoldReason.EXAMPLE)
    for release in load_releases(connection, project):
        is_revealed = is_revealed | to_numpy(
            pc.is_in(attributes["external_id"], value_set=load_stored_gold_unchecked(connection, project, release).ids)
        )
    return np.where(
        to_numpy(pc.is_valid(attributes["holdout"])),
        sampling.HOLDOUT,
        np.where(is_revealed, sampling.PUBLIC, sampling.UNASSIGNED),
    )


def _find_linked_components(
    connection: Connection, project: Project, attributes: pa.Table, progress: Progress
) -> NDArray[Any]:
    """Return each item's connected component, where groups, translations and near-duplicates link items."""
    duplicates = find_duplicates(_iter_contents(connection, project), progress=progress)
    sources, targets = [duplicates.first], [duplicates.second]
    for name in _LINK_COLUMNS:
        rows = np.flatnonzero(to_numpy(pc.is_valid(attributes[name])))
        codes = dictionary_encode(attributes[name].drop_null().combine_chunks())[1]
        sources.append(rows[np.unique(codes, return_index=True)[1]][codes])
        targets.append(rows)
    return find_components(len(attributes), np.concatenate(sources), np.concatenate(targets))


def _iter_contents(connection: Connection, project: Project) -> Iterator[Content]:
    query = select(*CONTENT_COLUMNS).order_by(items.c.id)
    for id_range in iter_id_ranges(connection, project):
        yield from (
            build_content(project, row) for row in connection.execute(query.where(items.c.id.between(*id_range))).all()
        )


def _hash_ids(ids: pa.ChunkedArray, seed: str) -> NDArray[np.uint64]:
    return np.concatenate([sampling.hash_ids(chunk.to_pylist(), seed) for chunk in ids.chunks])


def _mask_equal(column: pa.ChunkedArray, value: str) -> NDArray[np.bool_]:
    return to_numpy(pc.equal(column, to_string_scalar(value)))
