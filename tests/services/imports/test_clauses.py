"""Imports of clause columns, lists of codes, sets of choices and evidence."""

import json

import pytest

from goldset.errors import InvalidInputError
from goldset.tabular.sources import Upload
from tests.support.import_pages import get_tiles, submit_review, upload_file

MATRIX = "id,text,H,V\na,one,1,1\nb,two,1,\nc,three,0,0\nd,four,0,\ne,five,,\n"
TEXT = "😀 Cures\r\nall colds"


def make_csv(text):
    return Upload("items.csv", text.encode())


def read_gold(workspace):
    """Return each gold item's label, clauses and unknown clauses, as a release has them."""
    workspace.releases.create("mod", "v1", skip_unsettled=True)
    gold_set = workspace.releases.gold("mod", "v1")
    columns = (gold_set.read_column(name).to_pylist() for name in ("id", "gold", "clauses", "unknown_clauses"))
    return {
        id: (label, sorted(codes or ()), sorted(unknown or ()))
        for id, label, codes, unknown in zip(*columns, strict=True)
    }


def list_codes(workspace):
    return [clause.code for clause in workspace.policy.get("mod").clauses]


def list_spans(record):
    return [(span.clause, span.field, span.start, span.end, span.turn) for span in record.evidence]


def read_annotations(workspace, id):
    return {vote.annotator: (vote.label, sorted(vote.clauses)) for vote in workspace.items.get("mod", id).votes}


def make_row(*evidence, **cells):
    return {"id": "a", "text": TEXT, "gold": "NG", "clauses": "H", "evidence": list(evidence)} | cells


def make_task(id, *results, data=None):
    annotations = [{"id": index, "completed_by": index, "result": result} for index, result in enumerate(results, 1)]
    return {"id": id, "data": data or {"text": f"text {id}"}, "annotations": annotations}


def make_choices(*choices, name="topic"):
    return {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": list(choices)}}


def test_clause_columns_create_policy_and_gold(workspace):
    result = workspace.imports.create("mod", make_csv(MATRIX), clause_columns=["H", "V"])

    assert (result.gold, result.metadata, result.columns["clause_columns"]) == (4, (), ["H", "V"])
    assert list_codes(workspace) == ["H", "V"]
    assert read_gold(workspace) == {
        "a": ("NG", ["H", "V"], []),
        "b": ("NG", ["H"], ["V"]),
        "c": ("OK", [], []),
        "d": ("OK", [], ["V"]),
    }
    assert workspace.imports.add("mod", make_csv(MATRIX), clause_columns="H,V").unchanged == 5


def test_update_keeps_clauses_that_the_file_does_not_assess(workspace):
    workspace.imports.create("mod", make_csv(MATRIX), clause_columns=["H", "V"])
    second = make_csv("id,text,V\nb,two,0\nd,four,1\nf,six,0\n")

    with pytest.raises(InvalidInputError):
        workspace.imports.add("mod", second, clause_columns=["V"])
    workspace.imports.add("mod", second, clause_columns=["V"], update=True)

    gold = read_gold(workspace)
    assert [gold[id] for id in "bdf"] == [("NG", ["H"], []), ("NG", ["V"], []), ("OK", [], ["H"])]
    assert workspace.imports.add("mod", make_csv(MATRIX), clause_columns=["H", "V"]).updated == 0


@pytest.mark.parametrize("heading", ["gold", "label"])
@pytest.mark.parametrize("cells", ["OK,1,0", "NG,0,0", "NG,1,maybe"])
def test_contradicting_label_or_invalid_cell_names_its_row(workspace, heading, cells):
    with pytest.raises(InvalidInputError) as error:
        workspace.imports.create(
            "mod", make_csv(f"id,text,{heading},H,V\na,one,NG,1,0\nb,two,{cells}\n"), clause_columns=["H", "V"]
        )

    assert ["line 3" in problem for problem in error.value.problems] == [True]
    assert not workspace.projects.list()


def test_clause_columns_give_annotations(workspace):
    rows = make_csv("id,text,annotator,H,V\na,one,x,1,0\na,one,y,1,1\nb,two,x,1,\nb,two,y,1,1\n")

    workspace.imports.create("mod", rows, clause_columns=["H", "V"])

    assert read_annotations(workspace, "a") == {"x": ("NG", ["H"]), "y": ("NG", ["H", "V"])}
    assert [workspace.items.get("mod", id).state for id in "ab"] == ["disputed", "gold"]


@pytest.mark.parametrize("role", ["gold", "clauses"])
@pytest.mark.parametrize("lists", [(["V", "hate/threat"], ["V"], []), ("hate/threat; V", "V", "none")])
def test_list_of_codes_never_becomes_a_label(workspace, role, lists):
    rows = [{"id": id, "text": id, "topics": codes} for id, codes in zip("abcd", (*lists, "hate/threat"), strict=True)]

    workspace.imports.create("mod", rows, **{role: "topics"})

    assert read_gold(workspace) == {
        "a": ("NG", ["V", "hate-threat"], []),
        "b": ("NG", ["V"], []),
        "c": ("OK", [], []),
        "d": ("NG", ["hate-threat"], []),
    }
    assert workspace.imports.add("mod", rows, **{role: "topics"}).unchanged == 4


def test_label_with_comma_stays_a_label(workspace):
    workspace.imports.create("mod", [{"text": label, "gold": label} for label in ("Yes, fully", "Yes, partly", "No")])

    assert workspace.projects.get("mod").labels.names == ("No", "Yes, fully", "Yes, partly")


def test_annotator_columns_can_hold_sets(workspace):
    workspace.imports.create("mod", [{"id": "a", "text": "one", "x": ["H", "V"], "y": "H"}], annotators=["x", "y"])

    assert read_annotations(workspace, "a") == {"x": ("NG", ["H", "V"]), "y": ("NG", ["H"])}


@pytest.mark.parametrize("owner", [{}, {"gold": "", "annotator": "x", "label": "NG"}], ids=["gold", "annotation"])
@pytest.mark.parametrize("change", [{"clauses": "H,V"}, {"evidence": [{"clause": "H", "quote": "colds"}]}])
def test_changed_clauses_or_spans_need_update_and_old_row_is_stale(workspace, owner, change):
    first = make_row({"clause": "H", "quote": "Cures"}, **owner)
    workspace.imports.create("mod", [first])

    with pytest.raises(InvalidInputError):
        workspace.imports.add("mod", [first | change])
    assert workspace.imports.add("mod", [first | change], update=True).updated == 1
    assert workspace.imports.add("mod", [first | change]).unchanged == 1
    assert workspace.imports.add("mod", [first], update=True).stale == ("a",)


def test_evidence_is_located_in_stored_text(workspace):
    workspace.imports.create("mod", [{"id": "a", "text": TEXT}])
    evidence = [{"clause": "H", "quote": "all"}, {"clause": "V", "field": "text", "start": 0, "end": 1}]

    workspace.imports.add("mod", [{"id": "a", "annotator": "x", "label": "NG", "evidence": evidence}])

    (annotation,) = workspace.items.get("mod", "a").votes
    assert list_spans(annotation) == [("H", "text", 9, 12, None), ("V", "text", 0, 1, None)]
    assert sorted(annotation.clauses) == ["H", "V"]


@pytest.mark.parametrize(
    "entry",
    [
        {"clause": "H", "field": "text", "start": 0, "end": len(TEXT) + 1},
        {"clause": "H", "field": "body", "start": 0, "end": 1},
        {"clause": "H", "field": "text", "start": "0", "end": 1},
        {"clause": "H", "quote": "absent"},
        {"clause": "V", "quote": "Cures"},
    ],
)
def test_invalid_evidence_names_its_row_and_stores_nothing(workspace, entry):
    workspace.projects.create("mod")

    with pytest.raises(InvalidInputError) as error:
        workspace.imports.add("mod", [make_row(id="b"), make_row(entry)])

    assert ["row 2" in problem for problem in error.value.problems] == [True]
    assert workspace.projects.status("mod").items == 0


def test_free_text_evidence_column_is_metadata(workspace):
    assert workspace.imports.create("mod", [make_row(evidence="See the brochure")]).metadata == ("evidence",)


def test_resolve_sees_changed_clauses_and_spans(workspace):
    workspace.imports.create("mod", [make_row(clauses="H,V")])
    rows = [{"id": "a", "decision": "NG", "evidence": [{"clause": "V", "quote": "colds"}]}]

    with pytest.raises(InvalidInputError):
        workspace.imports.resolve("mod", rows)
    assert workspace.imports.resolve("mod", rows, update=True).decided == 1
    assert workspace.imports.resolve("mod", rows).unchanged == 1
    assert workspace.imports.resolve("mod", [{"id": "a", "decision": "NG", "clauses": "V,H"}], update=True).stale == (
        "a",
    )
    assert read_gold(workspace) == {"a": ("NG", ["V"], [])}


def test_label_studio_choices_are_clauses(workspace):
    tasks = [make_task(1, [make_choices("H", "V")], [make_choices("V", "H")]), make_task(2, [make_choices("H")], [])]

    workspace.imports.create("mod", tasks)

    assert workspace.items.get("mod", "1").gold == "NG"
    assert read_annotations(workspace, "2") == {"1": ("NG", ["H"]), "2": ("OK", [])}


def test_label_studio_choices_beside_a_verdict_are_clauses(workspace):
    workspace.imports.create("mod", [make_task(1, [make_choices("NG", name="q"), make_choices("H", "V")])])

    assert read_annotations(workspace, "1") == {"1": ("NG", ["H", "V"])}


@pytest.mark.parametrize("start", [13, 14, 12], ids=["code points", "utf-16", "crlf as one"])
@pytest.mark.parametrize("is_flat", [False, True])
def test_label_studio_spans_are_evidence(workspace, start, is_flat):
    region = {"start": start, "end": start + 5, "text": "colds", "labels": ["H"]}
    task = make_task(
        1, [{"from_name": "spans", "to_name": "tag", "type": "labels", "value": region}], data={"body": TEXT}
    )
    flat_task = {"id": 1, "body": TEXT, "label": [region], "annotator": 1, "annotation_id": 1, "lead_time": 2}

    workspace.imports.create("mod", [flat_task if is_flat else task])

    (annotation,) = workspace.items.get("mod", "1").votes
    assert (annotation.label, list_spans(annotation)) == ("NG", [("H", "text", 13, 18, None)])


def test_label_studio_paragraph_spans_are_evidence(workspace):
    region = {"start": "1", "end": "1", "startOffset": 3, "endOffset": 8, "text": "Cures", "paragraphlabels": ["H"]}
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": TEXT}]
    results = [make_choices("NG"), {"from_name": "spans", "to_name": "chat", "value": region}]

    workspace.imports.create("mod", [make_task(1, results, data={"chat": turns})])

    assert list_spans(workspace.items.get("mod", "1").votes[0]) == [("H", "chat", 2, 7, 1)]


@pytest.mark.parametrize("tool", ["doccano", "Argilla", "Prodigy"])
def test_other_tools_choices_are_clauses(workspace, tool):
    records = {
        "doccano": {"text": "one", "label": ["V", "H"], "Comments": []},
        "Argilla": {"fields": {"text": "one"}, "responses": {"topic": [{"user_id": "x", "value": ["V", "H"]}]}},
        "Prodigy": {"text": "one", "_input_hash": 1, "_annotator_id": "x", "accept": ["V", "H"], "answer": "accept"},
    }

    workspace.imports.create("mod", Upload("x.jsonl", json.dumps({"id": "a", **records[tool]}).encode()))

    assert read_annotations(workspace, "a") == {"x": ("NG", ["H", "V"])}


def test_misspelt_label_does_not_become_a_clause(workspace):
    workspace.imports.create("mod", make_csv(MATRIX), clause_columns=["H", "V"])

    with pytest.raises(InvalidInputError) as error:
        workspace.imports.add("mod", make_csv("id,text,gold\nx,six,H\ny,seven,OKK\n"))

    assert ["line 3" in problem for problem in error.value.problems] == [True]


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_export_keeps_unknown_clauses_and_evidence(workspace, tmp_path, format):
    evidence = [{"clause": "H", "quote": "Cures"}]
    rows = [{"id": "a", "text": TEXT, "annotator": name, "H": 1, "V": None, "evidence": evidence} for name in "xy"]
    workspace.imports.create("mod", rows, clause_columns=["H", "V"])
    release = workspace.releases.create("mod", "v1")
    workspace.releases.export("mod", "v1", tmp_path / f"v1.{format}", format=format)

    workspace.imports.create("copy", tmp_path / f"v1.{format}")

    assert workspace.releases.create("copy", "v1").hash == release.hash
    assert list_spans(workspace.items.get("copy", "a").votes[0]) == [("H", "text", 2, 7, None)]
    for project in ("mod", "copy"):
        assert workspace.imports.add(project, tmp_path / f"v1.{format}").unchanged == 1


def test_import_page_selects_clause_columns(visit, team, workspace):
    owner = visit("owner")

    page = submit_review(owner, upload_file(owner, MATRIX), H="clause_columns", V="clause_columns")
    assert get_tiles(page)["New gold labels"] == "4"
    submit_review(owner, page, store=True)

    assert [workspace.items.get("ads", id).gold for id in "abcde"] == ["NG", "NG", "OK", "OK", None]


def test_cli_imports_clause_columns(cli, tmp_path):
    (file := tmp_path / "items.csv").write_text(MATRIX)

    assert cli("import", "mod", file, "--create", "--clause-columns", "H,V", "--json")["gold"] == 4


def test_api_imports_clause_columns_and_evidence(api, team, workspace):
    rows = [{"id": "a", "text": TEXT, "H": True, "V": False, "spans": [{"clause": "H", "quote": "Cures"}]}]

    api("owner")("POST", "items?wait=20", 202, json={"rows": rows, "clause_columns": ["H", "V"], "evidence": "spans"})

    assert list_spans(workspace.items.get("ads", "a").decisions[0]) == [("H", "text", 2, 7, None)]
