"""Gold that rests on an earlier version of a clause."""

import pytest

from goldset.errors import ConflictError


@pytest.fixture
def owner(voted):
    """Item 007 is gold under H-1 and M-1, and both have changed since."""
    for code in ("H-1", "M-1"):
        voted.owner.policy.write("ads", code, text="Reworded.")
    return voted.owner


def test_create_rejects_stale_gold(owner):
    with pytest.raises(ConflictError) as error:
        owner.releases.create("ads", "v1")

    assert error.value.field == "skip_unsettled"
    assert owner.releases.list("ads") == []


@pytest.mark.parametrize("holdout", [None, 0.3])
def test_skip_unsettled_omits_and_counts_stale_gold(owner, holdout, tmp_path):
    release = owner.releases.create("ads", "v1", skip_unsettled=True, holdout=holdout)

    assert owner.releases.gold("ads", "v1").ids.to_pylist() == ["7", "b", "c"]
    assert {key: count for key, count in release.manifest["left_out"].items() if count} == {"stale": 1, "excluded": 1}
    owner.releases.export("ads", "v1", tmp_path / "export")
    assert "changed clause" in (tmp_path / "export" / "README.md").read_text()


def test_gold_is_current_once_every_changed_clause_is_kept(owner):
    owner.policy.keep_affected("ads", "H-1")
    assert owner.releases.readiness("ads").stale == 1

    owner.policy.keep_affected("ads", "M-1")
    assert owner.releases.create("ads", "v1").items == 4


@pytest.mark.sqlite
def test_release_page_links_to_stale_gold(owner, visit):
    client = visit("owner")
    page = client.post("/projects/ads/releases/-/new", {"version": "v1"}, status=422)

    item_list = client.get(page.select_one("a[href*='only=stale']")["href"])
    assert [checkbox["value"] for checkbox in item_list.select("[name=id]")] == ["007"]
    page = client.post("/projects/ads/releases/-/new", {"version": "v1", "skip_unsettled": "y"})
    assert "Gold under a changed clause 1" in page.words
