"""The rule that annotators cite the same clauses, on each path that computes an item's state."""

import pytest

from goldset.domain.project_settings import ProjectSettings
from goldset.domain.reporting import ignore_progress
from goldset.services.decisions import Decision
from goldset.services.maintenance.integrity import find_derived_data_problems
from tests.support.annotation import add_items, annotate_next


@pytest.fixture(autouse=True)
def _write_clauses(workspace, team):
    for code in ("A-1", "B-1"):
        workspace.policy.write("ads", code, title="A clause")


def get_outcome(workspace, id="item-0"):
    item = workspace.items.get("ads", id)
    return item.state, item.reason, item.clauses, item.unknown_clauses


def import_annotations(workspace, id, *, label="NG", update=False, **codes_by_annotator):
    rows = [
        {"id": id, "text": id, "annotator": name, "label": label, "clauses": codes}
        for name, codes in codes_by_annotator.items()
    ]
    workspace.imports.add("ads", rows, update=update)


def test_rule_is_on_in_new_project_and_off_without_stored_value(workspace):
    assert workspace.projects.get("ads").settings.needs_same_clauses
    assert not ProjectSettings.from_dict({}).needs_same_clauses


def test_clause_difference_is_disputed_until_rule_is_off(workspace, team):
    add_items(workspace, 1)
    annotate_next(team.first, "NG", clauses=["A-1", "B-1"])
    annotate_next(team.second, "NG", clauses=["A-1"])
    assert workspace.items.get("ads", "item-0").disputed_clauses == ["B-1"]

    preview = workspace.projects.preview_rules("ads", needs_same_clauses=False)
    assert (preview.moved, preview.after["gold"]) == (1, 1)
    assert get_outcome(workspace) == ("disputed", "clauses", (), ())

    workspace.projects.change_rules("ads", needs_same_clauses=False)
    assert get_outcome(workspace) == ("gold", None, ("A-1",), ("B-1",))

    workspace.projects.change_settings("ads", needs_same_clauses=True)
    assert get_outcome(workspace) == ("disputed", "clauses", (), ())


def test_imports_apply_rule_as_check_does(workspace):
    import_annotations(workspace, "same", x="A-1, B-1", y="b-1, a-1")
    import_annotations(workspace, "different", x="A-1", y="B-1")
    import_annotations(workspace, "uncited", x="A-1", y="")
    import_annotations(workspace, "trap", label="OK", x="A-1", y="B-1")
    import_annotations(workspace, "later", x="A-1")
    import_annotations(workspace, "later", y="B-1")

    assert workspace.items.ids("ads", reason="clauses") == ["different", "later"]
    assert workspace.items.ids("ads", state="gold") == ["same", "uncited", "trap"]
    with workspace.database.read() as connection:
        assert list(find_derived_data_problems(connection, workspace.projects.get("ads"), ignore_progress)) == []


def test_unassessed_clause_is_no_difference(workspace):
    row = {"id": "item-0", "text": "An ad", "label": "NG", "A-1": "1"}
    rows = [row | {"annotator": "x", "B-1": "1"}, row | {"annotator": "y", "B-1": ""}]

    workspace.imports.add("ads", rows, clause_columns=["A-1", "B-1"])
    assert get_outcome(workspace) == ("gold", None, ("A-1", "B-1"), ())

    assert workspace.projects.preview_rules("ads").moved == 0


def test_label_of_clause_dispute_is_not_stale_gold(workspace):
    import_annotations(workspace, "item-0", x="A-1", y="B-1")
    workspace.items.reopen("ads", ["item-0"])

    result = workspace.imports.resolve("ads", [{"id": "item-0", "decision": "NG", "clauses": "A-1"}])

    assert (result.decided, result.stale) == (1, ())


def test_bulk_decision_leaves_differing_clauses_unknown(workspace):
    import_annotations(workspace, "item-0", x="A-1, B-1", y="A-1")
    import_annotations(workspace, "item-1", x="A-1", y="B-1")

    workspace.items.resolve("ads", dict.fromkeys(["item-0", "item-1"], Decision("NG", "Bulk.")))

    assert get_outcome(workspace) == ("gold", None, ("A-1",), ("B-1",))
    assert get_outcome(workspace, "item-1") == ("gold", None, (), ("A-1", "B-1"))
