"""Contamination, policy quotations, duplicates and drift with named fields. All labels are model-labelled."""

import random

import pytest

import goldset
from goldset.domain.permissions import Permission
from goldset.services.access import load_project
from goldset.services.policy.quotations import find_quoted_item_ids
from tests.support.seed_data import make_png_upload
from tests.support.synthetic_text import generate_text

pytestmark = pytest.mark.sqlite

IMAGES = [make_png_upload(name) for name in ("banner", "logo", "other")]


def make_text(seed, length=80):
    return generate_text(random.Random(seed), "en", length)


SYSTEM_PROMPT, FOOTER = make_text("system", 2000), make_text("footer")


def make_row(index):
    turns = {"system": SYSTEM_PROMPT, "user": make_text(f"user{index}"), "assistant": make_text(f"assistant{index}")}
    return {
        "id": f"item{index}",
        "headline": make_text(f"headline{index}"),
        "button": "Order it today",
        "footer": FOOTER,
        "chat": [{"role": role, "content": content} for role, content in turns.items()],
        "banner": "banner.png",
        "logo": "logo.png",
        "gold": "NG" if index % 2 else "OK",
    }


@pytest.fixture(autouse=True)
def _add_items(workspace):
    fields = ["headline", "button", "footer", "chat:messages", "banner:image", "logo:image"]
    workspace.projects.create("ads", fields=fields)
    workspace.imports.add("ads", list(map(make_row, range(4))), images=IMAGES)


def export_release(workspace, tmp_path, version):
    workspace.releases.create("ads", version)
    workspace.releases.export("ads", version, tmp_path / version)
    return tmp_path / version


def test_contamination_searches_each_field_and_turn_and_skips_shared_texts(workspace, tmp_path):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("\n".join([SYSTEM_PROMPT, FOOTER, "Order it today", make_text("headline1"), make_text("user2")]))

    result = goldset.contamination(export_release(workspace, tmp_path, "v1"), corpus)

    assert [(match.id, match.part) for match in result.contaminated] == [("item1", "headline"), ("item2", "chat")]
    assert (result.review, result.too_short) == ([], [])
    assert '<div class="hint">headline</div>' in result._repr_html_()


def test_policy_quotations_match_one_field_and_skip_shared_texts(workspace):
    workspace.imports.add("ads", [make_row(4) | {"headline": "Lose ten kilos"}], images=IMAGES)
    examples = [FOOTER, "Order it today", make_text("assistant1"), "Lose ten kilos"]
    workspace.policy.write("ads", "H-1", title="Health", text=SYSTEM_PROMPT, examples=examples)

    with workspace.database.read() as connection:
        project = load_project(connection, workspace.actor, "ads", Permission.REVIEW)
        assert set(find_quoted_item_ids(connection, project)) == {project.to_item_id(2), project.to_item_id(5)}


def test_duplicates_compare_every_image_and_ignore_system_prompt(workspace):
    rows = [make_row(0) | {"id": "copy"}, make_row(1) | {"id": "other-logo", "logo": "other.png"}]
    workspace.imports.add("ads", rows, images=IMAGES)

    assert [(pair.first, pair.second) for pair in workspace.duplicates.find("ads").pairs] == [("item0", "copy")]


def test_drift_counts_item_with_replaced_second_image_as_edited(workspace, tmp_path):
    old_gold = export_release(workspace, tmp_path, "v1")
    workspace.imports.add("ads", [{"id": "item0", "logo": "other.png"}], images=IMAGES, update=True)
    workspace.items.decide("ads", "item0", label="OK", rationale="The new logo is acceptable.")
    run = [{"id": f"item{index}", "prediction": "NG"} for index in range(4)]

    report = goldset.drift(old_gold, run, export_release(workspace, tmp_path, "v2"), run)

    assert (report.shared, report.removed, report.added) == (3, 1, 1)
