import zipfile

import pandas as pd
import pytest

import goldset
from goldset.errors import ConflictError, ForbiddenError, InvalidInputError
from goldset.tabular.sources import Upload
from tests.support.annotation import annotate_all, annotate_next, get_state_counts
from tests.support.errors import assert_raises
from tests.support.images import make_image

sqlite = pytest.mark.sqlite


def test_import_stores_values_verbatim_and_is_idempotent(add, item, workspace):
    file = "ID,本文,カテゴリ,言語,group,翻訳キー,tags,媒体\n"
    file += '007," ＮＡ\r\n ",偽陽性の罠,ja,g,k,"美容、健康",web\n7,null,,,,,,\n'

    first, log, again = add(file), workspace.projects.log("ads").rows, add(file)

    assert (first.added, again.added, again.updated, again.unchanged) == (2, 0, 0, 2)
    assert workspace.projects.log("ads").rows == log
    stored = item("007")
    assert (stored.content.text, stored.category, stored.language) == (" ＮＡ\r\n ", "trap", "ja")
    assert (stored.group, stored.translation_key, set(stored.tags)) == ("g", "k", {"美容", "健康"})
    assert (stored.metadata, item("7").metadata, item("7").content.text) == ({"媒体": "web"}, {}, "null")


@sqlite
def test_ids_are_derived_from_content_without_id_column(add):
    assert add("text\none\ntwo\none\n").added == 2

    again = add(pd.DataFrame({"note": ["x", "y"], "text": ["three", "one"]}))

    assert (again.added, again.unchanged) == (1, 1)


def test_import_lists_every_error_location_and_stores_nothing(add, workspace):
    add("id,text\nz,old\n")
    rows = ["a,fine,safe,OK", "b,,safe,OK", ",no id,,", "c,text,odd,maybe", "a,other,safe,OK", "z,new,,"]

    with assert_raises(InvalidInputError, field="file", values=["6"]) as error:
        add("id,text,category,gold\n" + "\n".join(rows))

    locations = {problem.split(":")[0] for problem in error.value.problems if problem.startswith("items.csv")}
    expected = [(3, "text"), (4, "id"), (5, "category"), (5, "gold"), (6, "id"), (7, "text")]
    assert locations == {f"items.csv, line {line}, column {column!r}" for line, column in expected}
    assert workspace.projects.status("ads").items == 1


@pytest.mark.parametrize(
    ("row", "expected_value"),
    [
        ({"text": "a" * 1_000_001}, "1,000,000"),
        ({"text": "a" * 600_000, "note": "b" * 600_000}, "1,000,000"),
        ({"id": "i" * 501}, "500"),
        ({"id": "a\x00"}, "U+0000"),
        ({"note": "a\x00"}, "U+0000"),
        ({"no\x00te": "a"}, "U+0000"),
        ({"tags": ["a\x00"]}, "column 'tags'"),
        ({"tags": "t" * 101}, "column 'tags'"),
        ({"gold": "OK", "rationale": "r" * 20_001}, "20,000"),
    ],
    ids=range(9),
)
@sqlite
def test_import_rejects_unstorable_value(add, row, expected_value):
    with assert_raises(InvalidInputError, field="file", values=[expected_value]):
        add([{"id": "a", "text": "text"} | row])


@sqlite
def test_dry_run_result_equals_import_result(add, workspace):
    file = "id,text,x,y,gold\na,one,NG,NG,\nb,two,NG,,OK\n"

    planned = add(file, annotators=["x", "y"], dry_run=True)

    assert (workspace.projects.status("ads").items, workspace.imports.annotators("ads")) == (0, [])
    assert (planned.added, planned.annotations, planned.gold) == (2, 3, 1)
    assert vars(add(file, annotators=["x", "y"])) == vars(planned) | {"dry_run": False}


@sqlite
def test_gold_import_requires_owner_and_explicit_label_column(add, item, team):
    result = add("id,text,label\na,one,NG\n")
    assert (item("a").state, item("a").metadata) == ("open", {"label": "NG"})
    assert result.notes[0].values["names"] == "label"
    with assert_raises(ForbiddenError, field="gold"):
        add("id,text,label\na,one,NG\n", gold="label", by=team.engineer)
    with pytest.raises(ForbiddenError):
        add("id,text\nb,two\n", by=team.first)

    add("id,label,reason,clauses\na, ｎｇ ,A cure.,H-1\n", gold="label", by=team.owner)

    decision = item("a").decision
    assert (item("a").gold, decision.origin, decision.by, decision.rationale) == ("NG", "imported", "owner", "A cure.")
    assert list(decision.clauses) == ["H-1"]


@sqlite
@pytest.mark.parametrize("row", ["a,new,safe,OK,t", "a,one,trap,OK,t", "a,one,safe,NG,t", "a,one,safe,OK,u"])
def test_changed_value_requires_update(add, item, row):
    header = "id,text,category,gold,tags\n"
    add(header + "a,one,safe,OK,t\n")

    with assert_raises(InvalidInputError, field="file", values=["line 2", "`update`"]):
        add(header + row)
    assert add(header + row, update=True).updated == 1

    stored = item("a")
    assert ",".join([stored.id, stored.content.text, stored.category, stored.gold, *stored.tags]) == row
    assert add(header + row).unchanged == 1


def test_changed_text_reopens_item_for_same_annotators(add, item, team, workspace):
    add("id,text,note\na,old words,x\n")
    annotate_next(team.first), annotate_next(team.second)
    with assert_raises(InvalidInputError, field="file", values=["line 2, column 'text'"]):
        add("id,text\na,new words\n", update=True, by=team.engineer)

    assert add("id,text,more\na,new words,y\n", update=True).reopened == 1

    assert (item("a").state, item("a").round, item("a").metadata) == ("open", 2, {"note": "x", "more": "y"})
    assert (workspace.items.ids("ads", q="new"), workspace.items.ids("ads", q="old")) == (["a"], [])
    assert annotate_next(team.first) == "new words"


@sqlite
def test_metadata_change_conflicts_only_in_shown_columns(add, item, workspace):
    add("id,text,site\na,one,x\n")
    assert "`update`" in add("id,text,site\na,one,y\n").notes[0]
    assert item("a").metadata == {"site": "x"}

    workspace.projects.change_settings("ads", shown_columns=["site"])

    with assert_raises(InvalidInputError, field="file", values=["column 'site'"]):
        add("id,text,site\na,one,y\n")
    assert add("id,text,site\na,one,y\n", update=True).reopened == 1


@sqlite
def test_repeated_import_does_not_undo_reopening_or_exclusion(add, item, workspace):
    file = "id,text,gold,x,y\na,one,NG,NG,NG\n"
    add(file, annotators=["x", "y"])
    workspace.items.reopen("ads", ["a"])

    assert (add(file, annotators=["x", "y"]).unchanged, item("a").state) == (1, "open")

    workspace.items.decide("ads", "a", exclude=True, rationale="Off topic.")
    assert (add(file, annotators=["x", "y"]).stale, item("a").state) == (("a",), "excluded")


@sqlite
def test_category_column_of_topics_is_metadata(add, item):
    add("id,text,category\na,one,cosmetics\n")

    assert (item("a").category, item("a").metadata) == (None, {"category": "cosmetics"})


@sqlite
def test_archived_project_rejects_import(add, workspace):
    workspace.projects.archive("ads")

    with assert_raises(ConflictError):
        add("id,text\na,one\n")


@sqlite
def test_import_requires_columns_of_project_kind(workspace):
    for kind in ("pairwise", "relevance", "rating"):
        workspace.projects.create(kind, kind=kind)
    pair = {"id": "p", "prompt": "Hi?", "response_a": "Yes", "response_b": "No", "model_a": "m", "gold": "b"}

    workspace.imports.add("pairwise", [pair])
    workspace.imports.add("relevance", [{"query": "tea", "text": "Green"}, {"query": "paint", "text": "Green"}])
    workspace.imports.add("rating", [{"id": "r", "text": "Fine", "gold": "４"}])

    stored = workspace.items.get("pairwise", "p")
    assert (stored.content.answer_a, stored.content.answer_b, stored.model_a, stored.gold) == ("Yes", "No", "m", "B")
    assert workspace.projects.status("relevance").items == 2
    assert workspace.items.get("rating", "r").gold == "4"
    for kind, missing in (("pairwise", "answer_a"), ("relevance", "group")):
        with assert_raises(InvalidInputError, field=missing):
            workspace.imports.add(kind, [{"id": "x", "text": "Alone"}])


def test_silver_items_form_batch_and_are_not_assigned(add, item, team, workspace):
    add("id,text\nknown,one\nbegun,two\n")
    add("id,annotator,label\nbegun,x,OK\n")
    file = "id,text,label\nnew,three,NG\nknown,one,OK\nbegun,two,NG\n"

    result = add(file, silver=True, model="drafter")

    assert (result.added, result.silver, result.gold, workspace.projects.status("ads").silver) == (1, 2, 0, 2)
    assert [item(id).silver_label for id in ("new", "known", "begun")] == ["NG", "OK", None]
    assert annotate_all(team.first) == ["two"]
    assert (result.batch is not None, add(file, silver=True).batch) == (True, None)


@sqlite
def test_silver_labels_never_become_gold_or_annotations(add, item, workspace):
    add("id,text,gold\na,one,NG\n", silver=True)

    assert (item("a").silver_label, get_state_counts(workspace)) == ("NG", (1, 0, 0, 0))
    with assert_raises(InvalidInputError, field="silver"):
        add("id,text,x,y\nb,two,NG,NG\n", silver=True, annotators=["x", "y"])


@sqlite
def test_images_are_read_from_directory_zip_or_single_file(add, item, tmp_path, workspace):
    (directory := tmp_path / "shots").mkdir()
    (directory / "red.png").write_bytes(make_image("red"))
    (tmp_path / "items.csv").write_text("id,image\nbeside,shots/red.png\n")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("set/items.csv", "id,text,image\nzipped,Blue,blue.png\n")
        archive.writestr("set/blue.png", make_image("blue"))

    add(tmp_path / "items.csv"), add(tmp_path / "all.zip"), add(directory), add(Upload("one.png", make_image("green")))
    add([{"id": "given", "image": "red.png"}], images=directory)

    ids = {"beside": "red", "zipped": "blue", "red.png": "red", "one.png": "green", "given": "red"}
    assert {id: workspace.images.get("ads", item(id).content.image).data for id in ids} == {
        id: make_image(colour) for id, colour in ids.items()
    }


@sqlite
def test_upload_cannot_reference_server_image(add, tmp_path, monkeypatch):
    (tmp_path / "red.png").write_bytes(make_image("red"))
    monkeypatch.chdir(tmp_path)

    with assert_raises(InvalidInputError, field="file", values=["line 2, column 'image'", "line 3, column 'image'"]):
        add(f"id,text,image\na,one,red.png\nb,two,{tmp_path / 'red.png'}\n")


@sqlite
def test_missing_text_column_is_reported_once(add):
    with assert_raises(InvalidInputError, field="text", values=["id, copy"]) as error:
        add("id,copy\na,one\nb,two\n")

    assert error.value.problems == ()


@sqlite
def test_engineer_import_result_is_independent_of_holdout_values(add, item, team, workspace):
    add("id,text,category,gold,tags,note\na,first thing,trap,OK,t,n\nb,another one,trap,OK,t,n\n")
    workspace.releases.create("ads", "v1", holdout=0.5)
    (holdout_item,) = (candidate for candidate in map(item, "ab") if candidate.holdout)
    row = {"id": holdout_item.id, "text": holdout_item.content.text}

    right = add([row | {"category": "trap", "tags": "t", "note": "n"}], update=True, by=team.engineer)
    wrong = add([row | {"category": "safe", "tags": "u", "note": "m"}], update=True, by=team.engineer)

    assert (wrong, item(holdout_item.id)) == (right, holdout_item)


@sqlite
@pytest.mark.parametrize(
    ("header", "first", "second", "category"),
    [
        ("区分", "明確に安全", "罠", "safe"),
        ("種別", "安全", "違反", "safe"),
        ("category,区分", "food,safe", "travel,trap", "safe"),
        ("区分", "食品", "旅行", None),
        ("type", "safe", "unsafe", None),
    ],
)
def test_category_column_is_inferred_from_heading_and_values(add, item, header, first, second, category):
    add(f"通し番号,広告コピー,{header}\n1,one,{first}\n2,two,{second}\n")

    assert (item("1").content.text, item("1").category) == ("one", category)


@sqlite
def test_labels_differing_in_trailing_punctuation_are_rejected(workspace):
    rows = [{"text": "one", "rater_1": "OK", "rater_2": "OK。"}, {"text": "two", "rater_1": "NG", "rater_2": "NG"}]

    for read in (goldset.agreement, lambda rows: workspace.imports.create("new", rows)):
        with assert_raises(InvalidInputError, field="labels", values=["'OK'", "'OK。'"]):
            read(rows)
