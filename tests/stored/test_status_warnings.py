"""`status` reports the conditions under which the project `typed` of fixture 0001 made wrong gold."""

from pathlib import Path

import pytest


@pytest.fixture
def restored(workspace):
    workspace.upkeep.restore(Path(__file__).parent / "0001-full" / "goldset.backup")
    return workspace


def test_match_removes_gold_that_counts_one_person_twice(restored):
    before = restored.projects.status("typed")
    (collision,) = before.name_collisions

    restored.imports.match("typed", collision.annotator, collision.member)

    after = restored.projects.status("typed")
    assert before.gold - after.gold == collision.gold_item_count > 0
    assert (after.name_collisions, restored.upkeep.check().problems) == ((), ())


def test_setting_positive_label_disputes_mislabelled_violations(restored):
    before = restored.projects.status("typed")
    assert (before.needs_positive_choice, before.disputed) == (True, 0)

    restored.projects.change_rules("typed", positive=["NG"])

    after = restored.projects.status("typed")
    assert not after.needs_positive_choice
    assert after.disputed == before.gold - after.gold > 0
