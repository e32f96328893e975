"""Erasure in a project with named fields. All labels are model-labelled."""

import hashlib

import pytest

from goldset.services.maintenance.erasure import ItemReference
from tests.services.maintenance.test_erasure import find_tables_containing
from tests.support.seed_data import make_png_upload, read_all_rows

IMAGES = {name: make_png_upload(name) for name in ("banner", "logo", "replaced", "shared")}
SYSTEM_TURN = {"role": "system", "content": "You write ads."}


@pytest.fixture(autouse=True)
def _add_items(workspace):
    workspace.projects.create("ads", fields=["headline", "chat:messages", "banner:image", "logo:image", "icon:image"])
    workspace.policy.write("ads", "H-1", title="Health")
    chat = [SYSTEM_TURN, {"role": "user", "content": "secret turn"}]
    rows = [
        {"id": "a", "headline": "secret headline", "chat": chat}
        | {"banner": "banner.png", "logo": "replaced.png", "icon": "shared.png"},
        {"id": "b", "headline": "Linen", "banner": "banner.png", "logo": "shared.png"},
        {"id": "c", "chat": [SYSTEM_TURN, {"role": "user", "content": "Ask Hanako"}]},
    ]
    workspace.imports.add("ads", rows, images=list(IMAGES.values()))


def test_erasure_removes_fields_images_and_spans(workspace):
    workspace.imports.add("ads", [{"id": "a", "logo": "logo.png"}], images=[IMAGES["logo"]], update=True)
    span = {"clause": "H-1", "field": "chat", "turn": 1, "start": 0, "end": 6}
    workspace.items.decide("ads", "a", label="NG", rationale="Because.", clauses=["H-1"], evidence=[span])
    workspace.releases.create("ads", "v1", skip_unsettled=True)
    assert find_tables_containing(workspace, "secret turn") == {"items", "events", "release_blocks"}
    assert find_tables_containing(workspace, '"start"') >= {"decisions", "release_blocks"}

    workspace.upkeep.erase_item("ads", "a")

    digests = {name: hashlib.sha256(image.data).hexdigest() for name, image in IMAGES.items()}
    for marker in ("secret turn", "secret headline", '"start"', digests["logo"], digests["replaced"]):
        assert find_tables_containing(workspace, marker) == set()
    assert len(read_all_rows(workspace)["images"]) == 2  # the item "b" uses both
    assert workspace.upkeep.check().problems == ()


def test_copies_are_found_in_every_field(workspace):
    workspace.imports.add("ads", [{"id": "d", "headline": "secret turn", "chat": [{"role": "user", "content": "Hi"}]}])
    workspace.projects.create("other")
    rows = [{"id": "e", "text": "secret headline", "image": ""}, {"id": "f", "text": "Sale", "image": "replaced.png"}]
    workspace.imports.add("other", rows, images=[IMAGES["replaced"]])

    assert [copy.id for copy in workspace.upkeep.erase_item("ads", "a").copies] == ["b", "d", "e", "f"]


def test_person_name_is_found_in_conversation(workspace):
    workspace.imports.add("ads", [{"id": "b", "annotator": "hanako", "label": "OK"}])

    assert workspace.upkeep.erase_person("hanako").mentions == (ItemReference("ads", "c"),)
