"""Sampling to the target distribution, and assigning items to the holdout."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldset.domain.distribution import PRESETS, make_distribution
from goldset.domain.enums import Category
from goldset.errors import ConflictError, InvalidInputError
from goldset.stats import sampling
from tests.support.errors import assert_raises


def get_holdout_ids(workspace, version, project="ads"):
    gold = workspace.releases.gold(project, version)
    return set(gold.filter_items(gold.holdout).ids.to_pylist())


@given(st.sampled_from(list(PRESETS)), st.integers(1, 5000), st.lists(st.integers(0, 4000), min_size=4, max_size=4))
def test_quotas_are_within_bounds_when_pool_is_sufficient(preset, size, pool):
    distribution, available = make_distribution(preset), dict(zip(Category, pool, strict=True))
    quotas, bounds = distribution.compute_quotas(size, available), distribution.compute_bounds(size)
    has_minimums = all(available[category] >= low for category, (low, _) in bounds.items())
    assert (quotas is not None) == (
        has_minimums and sum(min(available[category], bounds[category][1]) for category in Category) >= size
    )
    if quotas:
        assert sum(quotas.values()) == size
        for category, (low, high) in distribution.percents.items():
            assert quotas[category] <= available[category]
            assert low * size / 100 - (size < 30) <= quotas[category] <= high * size / 100 + (size < 30)


@pytest.mark.sqlite
@pytest.mark.parametrize("own", [(60, 70, 50, 60, 0, 0, 0, 0), (10, 20) * 4, (50, 40, 0, 100, 0, 0, 0, 0), (25, 25)])
def test_settings_reject_invalid_custom_distribution(team, own):
    with pytest.raises(InvalidInputError):
        team.owner.projects.change_settings("ads", mix="own", own_mix=own)


@pytest.mark.sqlite
def test_sample_depends_on_distribution_and_seed_but_not_import_order(workspace, rows):
    for name, items in (("ads", rows(400)), ("other", rows(400)[::-1])):
        workspace.projects.create(name)
        workspace.imports.add(name, items)
    create = workspace.releases.create
    release = create("ads", "v1", sample=100, seed=7)
    assert release.manifest["counts"]["categories"] == {"violation": 33, "safe": 43, "trap": 12, "edge": 12}
    assert (release.manifest["left_out"]["not_drawn"], release.manifest["selection"]["seed"]) == (300, 7)
    assert create("other", "v1", sample=100, seed=7).hash == release.hash != create("ads", "v2", sample=100).hash
    workspace.projects.change_settings("ads", mix="own", own_mix=[0, 0, 20, 20, 80, 80, 0, 0])
    assert list(create("ads", "v3", sample=50).manifest["counts"]["categories"].values()) == [0, 10, 40, 0]
    with assert_raises(ConflictError, field="sample", values=["Trap", "160", "100"]):
        create("ads", "v4", sample=200)


@pytest.mark.sqlite
def test_holdout_is_stratified_by_category(team, rows):
    team.owner.imports.add("ads", rows(200))
    team.owner.releases.create("ads", "v1", holdout=0.2)
    assert Counter(int(id[1:]) % 4 for id in get_holdout_ids(team.owner, "v1")) == dict.fromkeys(range(4), 10)


@pytest.mark.sqlite
def test_linked_items_share_one_split(team, rows):
    items = rows(
        120,
        group=lambda n: f"g{n // 4}" if n % 4 < 2 else "",
        translation_key=lambda n: f"t{n // 4}" if n % 4 in (1, 2) else "",
    )
    for number in range(3, 120, 4):
        items[number]["text"] = items[number - 1]["text"].upper() + " now!"
    team.owner.imports.add("ads", items)
    team.owner.releases.create("ads", "v1", holdout=0.5)
    assert Counter(Counter(int(id[1:]) // 4 for id in get_holdout_ids(team.owner, "v1")).values()) == {4: 15}


def test_split_persists_and_extends_to_new_linked_items(team, rows):
    owner = team.owner
    owner.imports.add("ads", rows(40, group=lambda n: f"g{n}"))
    owner.releases.create("ads", "v1", holdout=0.25)
    private = get_holdout_ids(owner, "v1")
    owner.imports.add("ads", rows(40, start=40, group=lambda n: f"g{n - 40}"))
    owner.releases.create("ads", "v2", seed=5)
    assert get_holdout_ids(owner, "v2") == private | {f"i{int(id[1:]) + 40:04}" for id in private}
    owner.imports.add("ads", rows(20, start=80))
    owner.releases.create("ads", "v3", holdout=0.9)
    assert get_holdout_ids(owner, "v3") == get_holdout_ids(owner, "v2") | {row["id"] for row in rows(20, start=80)}


@pytest.mark.sqlite
def test_revealed_item_is_never_held_out(team, rows):
    owner = team.owner
    owner.imports.add("ads", rows(8))
    owner.releases.create("ads", "v1")
    owner.policy.write("ads", "H-1", title="Health", text="No cures.")
    owner.imports.add("ads", [{"id": "example", "text": "Cures all"}])
    owner.items.decide("ads", "example", label="NG", rationale="A cure", clauses=["H-1"])
    owner.policy.publish("ads", "example", "H-1")
    owner.imports.add("ads", [{"id": "quoted", "text": "Heals the blind", "gold": "NG"}])
    owner.policy.write("ads", "H-1", examples=["NG: Heals the blind"])
    owner.policy.keep_affected("ads", "H-1")
    with assert_raises(ConflictError, field="holdout"):
        owner.releases.create("ads", "v2", holdout=0.5)


def test_unassigned_item_linked_to_both_splits_is_held_out():
    splits = np.array([sampling.PUBLIC, sampling.UNASSIGNED, sampling.HOLDOUT])
    zeros, is_selected = np.zeros(3, dtype=int), np.ones(3, dtype=bool)
    assert sampling.split_holdout(sampling.hash_ids("abc", "0"), zeros, zeros, splits, is_selected, 0).tolist() == [
        False,
        True,
        True,
    ]


def test_holdout_probability_is_independent_of_component_size():
    component_ids = np.repeat(np.arange(200), np.tile([1, 5], 100))
    zeros, is_selected, ids = np.zeros(600, dtype=int), np.ones(600, dtype=bool), list(map(str, range(600)))
    private = np.mean(
        [
            sampling.split_holdout(
                sampling.hash_ids(ids, str(seed)), zeros, component_ids, zeros + sampling.UNASSIGNED, is_selected, 180
            )
            for seed in range(30)
        ],
        axis=0,
    )
    assert [private[component_ids % 2 == parity].mean() for parity in (0, 1)] == pytest.approx([0.3, 0.3], abs=0.04)
