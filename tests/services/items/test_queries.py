"""Item search, filters, pagination and tags."""

import pytest

from tests.support.annotation import add_items, annotate_all, annotate_next

TEXTS = {"a": "癌が治る", "b": "ｶﾞﾝに効く 100%", "c": "Cures_all ills", "d": "100 ways to cure"}


def list_item_ids(workspace, **filters):
    return [row.id for row in workspace.items.list("ads", **filters).rows]


def test_search_ignores_case_and_width_and_escapes_wildcards(workspace, team):
    workspace.imports.add("ads", [{"id": id, "text": text} for id, text in TEXTS.items()])
    expected = {
        "癌": "a",
        "ガン": "b",
        "ＣＵＲＥ": "cd",
        "100%": "b",
        "_": "c",
        "cure　100": "d",
        "' OR 1=1": "",
        "\\": "",
    }

    assert {query: "".join(list_item_ids(workspace, q=query)) for query in expected} == expected


def test_filter_count_matches_list(demo):
    def count_items(**filters):
        ids = demo.items.ids("demo", **filters)
        assert [row.id for row in demo.items.list("demo", limit=1000, **filters).rows] == ids
        assert demo.items.count("demo", **filters) == len(ids)
        return len(ids)

    assert [count_items(state=state) for state in ("gold", "disputed", "open")] == [133, 12, 125]
    assert count_items(state="gold", label="NG") + count_items(state="gold", label="ok") == 133
    assert (count_items(only="silver"), count_items(only="begun"), count_items(origin="decided")) == (70, 10, 16)
    assert sum(count_items(annotator=f"demo-annotator-{n}") for n in (1, 2, 3)) == 300
    assert count_items(clause="GREEN-1") > 0 == count_items(clause="GREEN-1", category="trap")
    assert count_items(tag="supplements") > 0 == count_items(annotator="nobody")


def test_pagination_returns_each_item_once(workspace, team):
    add_items(workspace, 7)
    item_ids, after = [], 0
    while after is not None:
        page = workspace.items.list("ads", after=after, limit=3)
        item_ids, after = item_ids + [row.id for row in page.rows], page.next

    assert item_ids == [f"item-{n}" for n in range(7)]


@pytest.mark.parametrize("filters", [{"label": "NG"}, {"annotator": "first"}, {"clause": "A-1"}])
def test_annotations_are_hidden_until_annotating_owner_submits(workspace, team, filters):
    add_items(workspace, 1)
    team.owner.policy.write("ads", "A-1", title="A clause", text="")
    annotate_next(team.first, "NG", clauses=["A-1"])

    assert list_item_ids(team.owner, **filters) == []
    assert team.owner.items.get("ads", "item-0").annotations == []
    assert team.owner.items.list("ads").rows[0].votes is None

    annotate_next(team.owner)
    assert list_item_ids(team.owner, **filters) == ["item-0"]


def test_annotation_records_cited_clause_version(workspace, team):
    add_items(workspace, 1)
    team.owner.policy.write("ads", "A-1", title="A clause", text="")
    annotate_next(team.first, "NG", clauses=["A-1"])
    team.owner.policy.write("ads", "A-1", title="A clause", text="Now stricter.", replaces=1)
    annotate_next(team.second, "NG", clauses=["A-1"])

    assert [annotation.clauses for annotation in workspace.items.get("ads", "item-0").votes] == [{"A-1": 1}, {"A-1": 2}]


def test_tag_removal_requeues_item_for_opted_out_member(workspace, team):
    add_items(workspace, 2)
    assert workspace.items.tag("ads", ["item-0"], "graphic") == 1
    team.first.desk.set_opt_outs("ads", ["graphic"])
    assert annotate_all(team.first) == ["item-1"]

    assert workspace.items.tag("ads", ["item-0", "item-1"], "graphic", remove=True) == 1

    assert annotate_all(team.first) == ["item-0"]
