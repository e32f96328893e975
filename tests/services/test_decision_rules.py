"""Base revisions, required clauses and undo."""

import pytest

from goldset.errors import ConflictError, InvalidInputError
from goldset.services.decisions import Decision
from tests.support.annotation import add_items, annotate_next, get_state_counts

WRITES = {
    "decide": lambda items, base: items.decide("ads", "item-0", exclude=True, rationale="x", base_revision=base),
    "undo": lambda items, base: items.undo("ads", "item-0", base_revision=base),
    "reopen": lambda items, base: items.reopen("ads", ["item-0"], base_revisions={"item-0": base}),
    "category": lambda items, base: items.set_category("ads", ["item-0"], "safe", base_revisions={"item-0": base}),
    "resolve": lambda items, base: items.resolve(
        "ads", {"item-0": Decision(None, "x")}, base_revisions={"item-0": base}
    ),
}


@pytest.fixture
def items(workspace, team):
    """Return the owner's item methods. `item-0` has an NG that cites A-1, and an OK that cites B-1."""
    for code in ("A-1", "B-1"):
        workspace.policy.write("ads", code, title="A clause")
    add_items(workspace, 1, category="edge")
    annotate_next(team.first, "NG", clauses=["A-1"])
    annotate_next(team.second, "OK", clauses=["B-1"])
    return team.owner.items


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_write_requires_current_base_revision(items, write):
    stale_revision = items.get("ads", "item-0").revision
    items.decide("ads", "item-0", label="OK", rationale="Newer.")
    item = items.get("ads", "item-0")

    with pytest.raises(ConflictError) as error:
        write(items, stale_revision)

    assert error.value.field == "base_revision"
    assert items.get("ads", "item-0") == item
    write(items, item.revision)
    assert items.get("ads", "item-0").revision > item.revision


def test_revision_tracks_content_but_not_tags(workspace, items):
    revision = items.get("ads", "item-0").revision
    items.tag("ads", ["item-0"], "diet")
    assert items.list("ads").rows[0].revision == revision

    workspace.imports.add("ads", [{"id": "item-0", "text": "Edited"}], update=True)
    assert items.get("ads", "item-0").revision > revision


def test_positive_decision_requires_clause_unless_disabled(workspace, items):
    with pytest.raises(InvalidInputError) as error:
        items.decide("ads", "item-0", label="NG", rationale="x")
    assert error.value.field == "clauses"

    workspace.projects.change_settings("ads", needs_clause=False)
    items.decide("ads", "item-0", label="NG", rationale="x")
    assert items.get("ads", "item-0").gold == "NG"


def test_resolve_inherits_clauses_cited_for_the_same_label(workspace, items):
    workspace.imports.resolve("ads", [{"id": "item-0", "label": "NG"}])

    assert list(items.get("ads", "item-0").decision.clauses) == ["A-1"]


def test_resolve_rejects_positive_label_with_no_clause_to_inherit(workspace, items):
    workspace.imports.add("ads", [{"id": "new", "text": "An ad"}])

    with pytest.raises(InvalidInputError) as error:
        workspace.imports.resolve("ads", [{"id": "item-0", "label": "NG"}, {"id": "new", "label": "NG"}])

    assert error.value.field == "clauses"
    assert get_state_counts(workspace) == (1, 1, 0, 0)


@pytest.mark.parametrize("later_categories", [["safe"], ["safe", "trap"]])
@pytest.mark.parametrize("later_decision_count", [0, 1])
def test_undo_preserves_later_category_change(items, later_categories, later_decision_count):
    items.decide("ads", "item-0", label="OK", rationale="x", category="trap")
    for category in later_categories:
        items.set_category("ads", ["item-0"], category)
    if later_decision_count:
        items.decide("ads", "item-0", exclude=True, rationale="x", category="violation")

    for _ in range(1 + later_decision_count):
        items.undo("ads", "item-0")

    item = items.get("ads", "item-0")
    assert (item.state, item.category) == ("disputed", later_categories[-1])
