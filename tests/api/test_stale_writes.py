"""Base revisions and stale gold in the JSON API."""

import pytest

from tests.support.annotation import add_items

pytestmark = pytest.mark.sqlite


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("decisions", {"id": "item-0", "exclude": True, "rationale": "x"}),
        ("decisions/undo", {"id": "item-0"}),
        ("items/one-more-vote", {"id": "item-0"}),
        ("items/reopen", {"ids": ["item-0"]}),
        ("items/category", {"ids": ["item-0"], "category": "safe"}),
    ],
)
def test_stale_base_revision_is_409(workspace, team, api, path, body):
    add_items(workspace, 1)
    owner = api("owner")
    revision = owner("GET", "item?id=item-0")["revision"]
    workspace.items.decide("ads", "item-0", label="OK", rationale="Newer.")
    base = {"base_revision": revision} if "id" in body else {"base_revisions": {"item-0": revision}}

    assert owner("POST", path, 409, json=body | base)["error"]["field"] == "base_revision"
    assert workspace.items.get("ads", "item-0").gold == "OK"
