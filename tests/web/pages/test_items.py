"""The dispute page, the item list, an item's page, and access to images."""

import hashlib

import pytest

from goldset.tabular.sources import Upload
from tests.support.annotation import add_items, annotate_all, get_state_counts
from tests.support.forms import get_error_fields, read_form
from tests.support.images import make_image


@pytest.fixture
def disputes(workspace, team):
    add_items(workspace, 2, category="edge")
    annotate_all(team.first, "NG", rationale="<script>{{7*7}}")
    annotate_all(team.second)


def get_image_url(data):
    return f"/projects/ads/images/{hashlib.sha256(data).hexdigest()}"


def import_images(workspace, images, **columns):
    rows = [{"id": name, "image": name, **columns} for name in images]
    workspace.imports.add("ads", rows, images=[Upload(*entry) for entry in images.items()])


@pytest.mark.sqlite
def test_dispute_page_shows_pseudonyms_by_default(visit, disputes):
    page = visit("owner").get("/projects/ads/disputes/")

    assert "The labels differ" in page.words
    assert "<script>{{7*7}}" in page.select_one(".annotations").text
    assert "first" not in page.select_one(".annotations").text
    assert not page.select("[name=label][checked]")
    assert "first" in visit("owner").get("/projects/ads/disputes/", names=1).select_one(".annotations").text


@pytest.mark.sqlite
def test_decision_advances_queue_and_can_be_undone(workspace, visit, disputes):
    owner = visit("owner")
    action, values = read_form(owner.get("/projects/ads/disputes/"), "#decision")
    rejected_page = owner.post(action, values | {"label": "NG", "category": "violation"}, status=422)
    assert get_error_fields(rejected_page) == ["rationale"]

    page = owner.post(action, read_form(rejected_page, "#decision")[1] | {"rationale": "One.\r\nTwo."})

    item = workspace.items.get("ads", "item-0")
    assert (item.gold, item.category, item.decision.rationale) == ("NG", "violation", "One.\nTwo.")
    assert "1 dispute left" in page.words
    assert "item-0" in owner.post(*read_form(page, "form[action*=undo]")).select_one(".content").text
    assert get_state_counts(workspace) == (0, 2, 0, 0)


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("kind", "labels", "keys"),
    [
        ("review", ["NG", "OK"], ["1", "2"]),
        ("relevance", ["0", "1", "2"], ["0", "1", "2"]),
        ("rating", ["-1", "０", "1", "10"], [None, "0", "1", None]),
    ],
)
def test_decision_key_is_never_another_labels_number(workspace, team, visit, kind, labels, keys):
    workspace.projects.create("keys", kind=kind, labels=labels)
    workspace.people.add("keys", "owner", "owner")
    workspace.imports.add("keys", [{"id": "a", "text": "t", "group": "q"}])

    page = visit("owner").get("/projects/keys/items/item", id="a")

    assert [field.get("data-key") for field in page.select("#label input")] == [*keys, "x"]


@pytest.mark.sqlite
def test_bulk_action_applies_to_checked_or_all_matching_items(workspace, team, visit):
    add_items(workspace, 60)
    owner = visit("owner")

    action, values = read_form(owner.get("/projects/ads/items/"), "#bulk")
    assert owner.post(action, values | {"action": "reopen"}, status=422).select(".error-summary")
    owner.post(action, values | {"id": ["item-1", "item-2"], "action": "category", "category": "trap"})
    assert "2 items match" in owner.get("/projects/ads/items/", category="trap").words
    decision_values = {"all": "1", "action": "decide", "label": "OK", "rationale": "Plain."}
    action, values = read_form(owner.get("/projects/ads/items/", category="none"), "#bulk")
    assert "Changed 58 items" in owner.post(action, values | decision_values).words
    assert get_state_counts(workspace) == (2, 0, 58, 0)


@pytest.mark.sqlite
@pytest.mark.parametrize("id", ["../a/b?c=#d", "007", "<b>{{7*7}}</b> 項目"])
def test_item_page_opens_for_any_id(workspace, team, visit, id):
    workspace.imports.add("ads", [{"id": id, "text": "An ad"}])
    owner = visit("owner")

    page = owner.get(owner.get("/projects/ads/items/").select_one("td.wide a")["href"])
    action, values = read_form(page, "#decision")
    page = owner.post(action, values | {"label": " exclude", "rationale": "Not an ad."})

    assert page.h1.text == id
    assert "Excluded from the set" in page.words
    assert "Not an ad." in page.select("tbody tr")[0].text


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("kind", "columns", "expected"),
    [
        ("review", {"gold": "NG"}, ""),
        ("relevance", {"text": "Seven minutes", "query": "Boiling eggs", "gold": "3"}, "Boiling eggs Seven minutes"),
        ("pairwise", {"text": "Ready?", "answer_a": "Yes", "answer_b": "No", "gold": "A"}, "Ready? A Yes B No"),
    ],
)
def test_item_list_shows_image_query_and_answers(workspace, team, visit, kind, columns, expected):
    workspace.projects.create("lists", kind=kind)
    workspace.people.add("lists", "owner", "owner")
    workspace.imports.add("lists", [{"id": "a", "image": "a.png", **columns}], images=[Upload("a.png", make_image())])
    workspace.acting_as("owner").accounts.set_preferences({"blur": "images"})
    workspace.releases.create("lists", "v1")
    owner = visit("owner")

    for path in ("items/", "releases/v1/items"):
        cell = owner.get(f"/projects/lists/{path}").select_one(".blur-images .blurrable")
        assert cell.get_text(" ", strip=True) == expected
        assert owner.client.get(cell.img["src"]).data == make_image()


def test_annotator_gets_only_assigned_and_example_images(workspace, team, visit):
    import_images(workspace, {"a.png": make_image()})
    workspace.projects.create("other")
    workspace.people.add("other", "outsider", "owner")
    team.first.desk.next("ads")

    statuses = {
        name: visit(name).client.get(get_image_url(make_image())).status_code
        for name in ("owner", "engineer", "first", "second", "outsider", None)
    }
    assert statuses == {"owner": 200, "engineer": 200, "first": 200, "second": 404, "outsider": 404, None: 303}
    assert visit("outsider").client.get(get_image_url(make_image()).replace("/ads/", "/other/")).status_code == 404

    workspace.policy.write("ads", "A-1", title="t")
    workspace.items.decide("ads", "a.png", label="OK", rationale="why")
    workspace.policy.publish("ads", "a.png", "A-1")
    client = visit("second").client
    response = client.get(get_image_url(make_image()))
    assert (response.data, response.mimetype) == (make_image(), "image/png")
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert (
        client.get(get_image_url(make_image()), headers={"If-None-Match": response.headers["ETag"]}).status_code == 304
    )


@pytest.mark.sqlite
def test_engineer_gets_no_holdout_image(workspace, team, visit):
    import_images(workspace, {f"{n}.png": make_image((n, 0, 0)) for n in range(10)}, gold="OK")
    workspace.releases.create("ads", "v1", holdout=0.5)
    release, client = workspace.releases.gold("ads", "v1"), visit("engineer").client

    statuses = [
        client.get(f"/projects/ads/images/{digest}").status_code for digest in release.read_column("image").to_pylist()
    ]

    assert statuses == [404 if is_holdout else 200 for is_holdout in release.holdout]
    assert set(statuses) == {200, 404}
