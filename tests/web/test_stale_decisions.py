"""An item write from a page that was loaded before a later change."""

import pytest

from tests.support.annotation import add_items, annotate_all, annotate_next, get_state_counts
from tests.support.forms import get_error_fields, read_form

DISPUTES_URL = "/projects/ads/disputes/"
ITEM_URL = "/projects/ads/items/item?id=item-0"
LIST_URL = "/projects/ads/items/"
TYPED = {"label": ["NG"], "rationale": ["Typed in the old tab."], "clauses": ["A-1"]}


@pytest.fixture
def owner(workspace, team, visit):
    """Return the owner's client, with two disputed items."""
    workspace.policy.write("ads", "A-1", title="Cures")
    add_items(workspace, 2, category="edge")
    annotate_all(team.first, "NG", clauses=["A-1"])
    annotate_all(team.second, "OK")
    return visit("owner")


@pytest.mark.parametrize("url", [DISPUTES_URL, ITEM_URL])
@pytest.mark.parametrize("label", ["NG", " exclude"])
def test_stale_decision_conflicts_and_preserves_input(workspace, owner, url, label):
    typed = TYPED | {"label": [label]}
    action, values = read_form(owner.get(url), "#decision")
    workspace.items.decide("ads", "item-0", label="OK", rationale="Newer.", category="trap")

    page = owner.post(action, values | typed, status=409)

    assert workspace.items.get("ads", "item-0").gold == "OK"
    assert "Newer." in page.words
    action, values = read_form(page, "#decision")
    assert values.items() >= typed.items()

    owner.post(action, values)
    item = workspace.items.get("ads", "item-0")
    assert (item.decision.rationale, item.category) == ("Typed in the old tab.", "trap")


def test_stale_decision_on_still_disputed_item_preserves_edited_category(workspace, owner):
    action, values = read_form(owner.get(DISPUTES_URL), "#decision")
    workspace.items.set_category("ads", ["item-0"], "trap")

    page = owner.post(action, values | TYPED | {"category": "violation"}, status=409)
    owner.post(*read_form(page, "#decision"))

    assert workspace.items.get("ads", "item-0").category == "violation"


def test_decision_without_base_revision_conflicts(workspace, owner):
    owner.post(ITEM_URL, TYPED, status=409)

    assert get_state_counts(workspace) == (0, 2, 0, 0)


def test_double_submit_is_one_decision(workspace, owner):
    action, values = read_form(owner.get(DISPUTES_URL), "#decision")
    owner.post(action, values | TYPED)
    owner.post(action, values | TYPED)

    assert len(workspace.items.get("ads", "item-0").decisions) == 1


def test_stale_annotation_request_conflicts_and_preserves_input(workspace, team, owner):
    page = owner.get(DISPUTES_URL)
    workspace.items.ask_one_more("ads", "item-0")
    annotate_next(team.third)

    page = owner.post(
        page.select_one("[formaction]")["formaction"], read_form(page, "#decision")[1] | TYPED, status=409
    )

    assert get_state_counts(workspace) == (0, 2, 0, 0)
    assert read_form(page, "#decision")[1].items() >= TYPED.items()


@pytest.mark.parametrize(
    ("url", "button"), [(f"{DISPUTES_URL}?decided=item-0", "undo"), (ITEM_URL, "undo"), (ITEM_URL, "reopen")]
)
def test_stale_button_preserves_newer_decision(workspace, owner, url, button):
    workspace.items.decide("ads", "item-0", exclude=True, rationale="Older.")
    stale_request = read_form(owner.get(url), f"form[action*={button}]")
    workspace.items.decide("ads", "item-0", label="OK", rationale="Newer.")

    assert owner.post(*stale_request).select(".notice.error")
    assert workspace.items.get("ads", "item-0").gold == "OK"

    owner.post(*read_form(owner.get(url), f"form[action*={button}]"))
    assert workspace.items.get("ads", "item-0").gold is None


def test_stale_annotation_request_on_item_page_preserves_newer_gold(workspace, team, owner):
    stale_request = read_form(owner.get(ITEM_URL), "form[action*=one-more]")
    workspace.items.reopen("ads", ["item-0"])
    annotate_next(team.first)
    annotate_next(team.second)

    owner.post(*stale_request)

    assert workspace.items.get("ads", "item-0").gold == "OK"


@pytest.mark.parametrize("selection", [{"id": ["item-0", "item-1"]}, {"all": ["1"]}], ids=["selected", "all"])
@pytest.mark.parametrize(
    "typed",
    [{"action": ["decide"], **TYPED}, {"action": ["reopen"]}, {"action": ["category"], "category": ["safe"]}],
    ids=["decide", "reopen", "category"],
)
def test_stale_bulk_action_conflicts_and_preserves_input(workspace, owner, selection, typed):
    workspace.imports.add("ads", [{"id": f"extra-{index}", "text": "An ad"} for index in range(50)])
    action, values = read_form(owner.get(LIST_URL), "#bulk")
    workspace.items.decide("ads", "item-0", label="OK", rationale="Newer.", category="trap")
    rows_before = workspace.items.list("ads").rows

    page = owner.post(action, values | selection | typed, status=409)

    assert workspace.items.list("ads").rows == rows_before
    action, values = read_form(page, "#bulk")
    assert values.items() >= (selection | typed).items()
    owner.post(action, values)
    assert workspace.items.list("ads").rows[0] != rows_before[0]


def test_bulk_category_change_does_not_conflict_with_new_annotations(workspace, team, visit):
    add_items(workspace, 51)
    owner = visit("owner")
    action, values = read_form(owner.get(LIST_URL), "#bulk")
    annotate_next(team.first)

    owner.post(action, values | {"all": "1", "action": "category", "category": "safe"})

    assert workspace.items.count("ads", category="safe") == 51


@pytest.mark.parametrize("url", [DISPUTES_URL, ITEM_URL])
def test_positive_decision_requires_clause(workspace, owner, url):
    action, values = read_form(owner.get(url), "#decision")

    page = owner.post(action, values | TYPED | {"clauses": []}, status=422)

    assert get_error_fields(page) == ["clauses"]
    assert get_state_counts(workspace) == (0, 2, 0, 0)
