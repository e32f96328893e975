"""A file never restores a value that was since replaced. All labels here are model-labelled."""

import io

import pytest

from goldset.errors import InvalidInputError
from tests.support.annotation import annotate_next
from tests.support.images import make_image
from tests.support.import_pages import IMPORT_URL, submit_review, upload_file

sqlite = pytest.mark.sqlite
with_and_without_update = pytest.mark.parametrize("options", [{}, {"update": True}], ids=["default", "update"])

ITEMS_CSV = "id,text\na,one\nb,two\nc,three\nd,four\n"
DECISIONS_CSV = "id,gold\na,NG\nb,NG\nc,NG\nd,NG\n"
DECISION_ROWS = [{"id": item_id, "gold": "NG"} for item_id in "abcd"]
EXPECTED_STATES = [("gold", "OK"), ("excluded", None), ("open", None), ("open", None)]


def replace_decisions(workspace):
    workspace.items.decide("ads", "a", label="OK", rationale="Reconsidered.")
    workspace.items.decide("ads", "b", exclude=True, rationale="Off topic.")
    workspace.items.reopen("ads", ["c"])
    workspace.items.undo("ads", "d")


def get_states(workspace, item_ids="abcd"):
    return [(item.state, item.gold) for item in (workspace.items.get("ads", item_id) for item_id in item_ids)]


@with_and_without_update
@pytest.mark.parametrize("method", ["resolve", "add"])
def test_old_file_does_not_revert_decision_exclusion_reopening_or_undo(add, workspace, method, options):
    add(ITEMS_CSV)
    apply_file = getattr(workspace.imports, method)
    apply_file("ads", DECISION_ROWS)
    replace_decisions(workspace)

    planned = apply_file("ads", DECISION_ROWS, dry_run=True, **options)
    result = apply_file("ads", DECISION_ROWS, **options)

    assert get_states(workspace) == EXPECTED_STATES
    assert (planned.stale, result.stale, result.unchanged) == (tuple("abcd"), tuple("abcd"), 4)


@sqlite
def test_resolve_applies_the_other_rows_of_a_file_with_a_stale_exclusion(add, workspace):
    add(ITEMS_CSV)
    workspace.imports.resolve("ads", [{"id": "a", "label": "exclude"}])
    workspace.items.decide("ads", "a", label="OK", rationale="In scope.")

    result = workspace.imports.resolve("ads", [{"id": "a", "label": "exclude"}, {"id": "b", "label": "exclude"}])

    assert get_states(workspace, "ab") == [("gold", "OK"), ("excluded", None)]
    assert (result.stale, result.decided) == (("a",), 1)


@sqlite
@pytest.mark.parametrize("change", [{"label": "OK"}, {"label": "exclude"}, {"label": "NG", "category": "edge"}])
def test_resolve_requires_update_to_change_a_decision(add, workspace, change):
    add(ITEMS_CSV)
    workspace.items.decide("ads", "a", label="NG", rationale="A cure.")
    rows = [{"id": "a", **change}, {"id": "b", "label": "OK"}]

    with pytest.raises(InvalidInputError) as error:
        workspace.imports.resolve("ads", rows)

    assert (error.value.field, get_states(workspace, "ab")) == ("file", [("gold", "NG"), ("open", None)])
    result = workspace.imports.resolve("ads", rows, update=True)
    assert (result.decided + result.overruled, result.stale) == (2, ())


@sqlite
@pytest.mark.parametrize("method", ["resolve", "add"])
@pytest.mark.parametrize("replaced_by", ["set_category", "decision", "clearing"])
def test_old_file_does_not_revert_a_category(add, item, workspace, method, replaced_by):
    add(ITEMS_CSV)
    rows = [{"id": "a", "gold": "NG", "category": "violation"}]
    apply_file = getattr(workspace.imports, method)
    apply_file("ads", rows, **({"update": True} if method == "add" else {}))
    expected_category = None if replaced_by == "clearing" else "edge"
    if replaced_by == "decision":
        workspace.items.decide("ads", "a", label="NG", category="edge", rationale="Borderline.")
    else:
        workspace.items.set_category("ads", ["a"], expected_category)

    result = apply_file("ads", rows, update=True)

    assert (item("a").category, result.stale) == (expected_category, ("a",))


@sqlite
@with_and_without_update
@pytest.mark.parametrize(
    "column", ["text", "group", "language", "translation_key", "tags", "category", "site", "note", "kai"]
)
def test_old_file_does_not_revert_a_newer_import(add, item, workspace, column, options):
    workspace.projects.change_settings("ads", shown_columns=["site"])
    old_row = dict.fromkeys(["text", "group", "language", "translation_key", "tags", "site", "note"], "old")
    old_row |= {"id": "a", "category": "edge", "kai": "NG"}
    add([old_row], annotators=["kai"])
    new_value = {"category": "trap", "kai": "OK"}.get(column, "new")
    assert add([old_row | {column: new_value}], annotators=["kai"], update=True).updated == 1
    expected_item = item("a")

    result = add([old_row], annotators=["kai"], **options)

    assert (item("a"), result.stale) == (expected_item, ("a",))


@sqlite
def test_old_file_does_not_restore_an_image(add, item, tmp_path):
    for colour in ("red", "blue"):
        (tmp_path / f"{colour}.png").write_bytes(make_image(colour))
        add([{"id": "a", "image": f"{colour}.png"}], images=tmp_path, update=True)
    expected_item = item("a")

    result = add([{"id": "a", "image": "red.png"}], images=tmp_path, update=True)

    assert (item("a"), result.stale) == (expected_item, ("a",))


@sqlite
def test_old_annotation_does_not_replace_the_annotation_of_a_later_round(add, votes, workspace):
    add("id,text,kai\na,one,NG\n", annotators=["kai"])
    workspace.items.reopen("ads", ["a"])
    add("id,kai\na,OK\n", annotators=["kai"])

    result = add("id,kai\na,NG\n", annotators=["kai"], update=True)

    assert (votes("a"), result.stale) == ({"kai": "OK"}, ("a",))


@sqlite
def test_new_annotation_is_added_beside_one_from_an_earlier_round(add, votes, workspace):
    add("id,text,kai\na,one,NG\n", annotators=["kai"])
    workspace.items.reopen("ads", ["a"])

    result = add("id,kai,mio\na,NG,OK\n", annotators=["kai", "mio"])

    assert (votes("a"), result.stale) == ({"mio": "OK"}, ())


def test_old_file_does_not_revert_the_owners_tags_or_categories(add, item, workspace):
    categories = ["violation", "safe", "trap", "edge"]
    rows = [{"id": name, "text": name, "category": name} for name in categories]
    rows += [{"id": name, "text": name, "tags": "old"} for name in ("added", "removed")]
    add(rows)
    workspace.items.set_category("ads", categories, None)
    workspace.items.tag("ads", ["added"], "新規")
    workspace.items.tag("ads", ["removed"], "old", remove=True)
    expected_items = [item(row["id"]) for row in rows]

    result = add(rows, update=True)

    assert [item(row["id"]) for row in rows] == expected_items
    assert result.stale == tuple(row["id"] for row in rows)


OWNER_ACTIONS = {
    "reopen": lambda workspace: workspace.items.reopen("ads", ["a"]),
    "overrule": lambda workspace: workspace.items.decide("ads", "a", label="OK", rationale="Reconsidered."),
    "exclude": lambda workspace: workspace.items.decide("ads", "a", exclude=True, rationale="Off topic."),
    "one_more": lambda workspace: workspace.items.ask_one_more("ads", "a"),
    "category": lambda workspace: workspace.items.set_category("ads", ["a"], "safe"),
    "quorum": lambda workspace: workspace.projects.change_rules("ads", quorum=3),
}


@sqlite
@with_and_without_update
@pytest.mark.parametrize("action", OWNER_ACTIONS)
def test_own_export_does_not_restore_unanimous_gold(add, item, team, workspace, tmp_path, action, options):
    add("id,text\na,one\n")
    annotate_next(team.first, "NG"), annotate_next(team.second, "NG")
    workspace.releases.create("ads", "v1")
    workspace.releases.export("ads", "v1", tmp_path / "v1.csv")
    OWNER_ACTIONS[action](workspace)
    expected_item = item("a")

    result = add(tmp_path / "v1.csv", **options)

    assert (item("a"), result.stale) == (expected_item, ("a",))


@sqlite
@pytest.mark.parametrize("action", ["reopen", "overrule", "exclude", "one_more"])
def test_resolve_does_not_restore_unanimous_gold(add, item, workspace, action):
    add("id,text,kai,mio\na,one,NG,NG\n", annotators=["kai", "mio"])
    OWNER_ACTIONS[action](workspace)
    expected_item = item("a")

    result = workspace.imports.resolve("ads", [{"id": "a", "label": "NG"}], update=True)

    assert (item("a"), result.stale) == (expected_item, ("a",))


@sqlite
def test_label_that_was_never_gold_is_not_stale(add, workspace):
    add("id,text,category,kai,mio\na,one,,NG,OK\nb,two,safe,NG,NG\nc,three,,NG,\n", annotators=["kai", "mio"])
    add("id,text,gold,kai,mio\nd,four,OK,NG,NG\n", annotators=["kai", "mio"])
    workspace.items.reopen("ads", ["a", "b", "c"])

    result = workspace.imports.resolve("ads", DECISION_ROWS, update=True)

    assert (get_states(workspace), result.stale) == ([("gold", "NG")] * 4, ())


@sqlite
def test_row_that_becomes_stale_during_the_import_is_not_applied(add, item, workspace):
    add(ITEMS_CSV)

    def decide_and_reopen(stage, *counts):
        if stage == "Storing the items" and not item("a").decisions:
            workspace.items.decide("ads", "a", label="NG", rationale="A cure.")
            workspace.items.reopen("ads", ["a"])

    result = add("id,gold\na,NG\nb,NG\n", progress=decide_and_reopen)

    assert (get_states(workspace, "ab"), result.stale) == ([("open", None), ("gold", "NG")], ("a",))


def test_cli_reports_stale_ids_and_accepts_update(cli):
    cli("import", "ads", "-", "--create", "--labels", "NG,OK", "--positive", "NG", input=ITEMS_CSV)
    cli("resolve", "ads", "-", input=DECISIONS_CSV)
    cli("resolve", "ads", "-", input="id,gold\na,OK\n", status=2)
    assert cli("resolve", "ads", "-", "--update", "--json", input="id,gold\na,OK\n")["overruled"] == 1

    for command in ("resolve", "import"):
        assert cli(command, "ads", "-", "--update", "--json", input=DECISIONS_CSV)["stale"] == ["a"]
        assert "Stale: 1 item" in cli(command, "ads", "-", input=DECISIONS_CSV)


@sqlite
@pytest.mark.parametrize("url", [IMPORT_URL, IMPORT_URL + "decisions"])
def test_pages_link_to_stale_items(add, visit, workspace, url):
    add(ITEMS_CSV)
    add(DECISIONS_CSV)
    replace_decisions(workspace)
    owner = visit("owner")

    review_page = submit_review(owner, upload_file(owner, DECISIONS_CSV, url=url), update="y")
    result_page = submit_review(owner, review_page, store=True)

    assert get_states(workspace) == EXPECTED_STATES
    for page in (review_page, result_page):
        assert [link.text for link in page.select(".notice a")] == list("abcd")


@sqlite
def test_decisions_page_requires_update_to_change_a_decision(add, item, visit):
    add("id,text,gold\na,one,NG\n")
    owner = visit("owner")

    page = upload_file(owner, "id,decision\na,OK\n", url=IMPORT_URL + "decisions")

    assert page.select("button[name=store]") == []
    submit_review(owner, submit_review(owner, page, update="y"), store=True)
    assert item("a").gold == "OK"


@sqlite
def test_api_reports_stale_ids_and_accepts_update(add, api):
    add(ITEMS_CSV)
    add(DECISIONS_CSV)

    def post_file(path, text, **options):
        return api("owner")("POST", path, 202, data={"file": (io.BytesIO(text.encode()), "a.csv"), **options})

    assert post_file("decisions/file", "id,gold\na,OK\n")["error"]["code"] == "invalid_input"
    assert post_file("decisions/file", "id,gold\na,OK\n", update="true")["result"]["overruled"] == 1
    for path in ("decisions/file", "imports"):
        assert post_file(path, DECISIONS_CSV, update="true")["result"]["stale"] == ["a"]
