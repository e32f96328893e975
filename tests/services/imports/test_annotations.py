import pytest

from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from goldset.tabular.sources import Upload
from tests.support.annotation import annotate_all, annotate_next, get_state_counts
from tests.support.errors import assert_raises
from tests.support.tool_exports import EXPORTS, TEXTS, VOTES

sqlite = pytest.mark.sqlite

LONG_FORMAT_CSV = """id,text,annotator,label,confidence,rationale,clauses,seconds,at
a,one,kai,NG,５,A cure.,"h-1, X-9",3.5,1
b,two,kai,OK,2,,,,2
a,one,Mio,ng,,,,,3
b,two,MIO,OK,4,,,,4
c,three,,,,,,,5
"""


def test_long_format_imports_annotation_details(add, item, workspace):
    workspace.policy.write("ads", "H-1", title="Cures", text="No cures.")

    result = add(LONG_FORMAT_CSV)

    assert (result.added, result.annotations, result.annotators, result.metadata) == (3, 4, ("kai", "Mio"), ())
    first = item("a").votes[0]
    assert (first.confidence, first.rationale, list(first.clauses), first.seconds) == (
        5,
        "A cure.",
        ["H-1", "X-9"],
        3.5,
    )
    assert [(item(id).state, item(id).reason) for id in "abc"] == [
        ("gold", None),
        ("disputed", "low_confidence"),
        ("open", None),
    ]
    assert (add(LONG_FORMAT_CSV).annotations, workspace.projects.status("ads").annotations) == (0, 4)


@sqlite
def test_wide_format_imports_detail_columns(add, item, votes):
    add("id,text,一次,一次の理由,二次,二次の確信度\na,one,NG,誇大,OK,3\nb,two,,,OK,\n", annotators=["一次", "二次"])

    assert [(annotation.rationale, annotation.confidence) for annotation in item("a").votes] == [
        ("誇大", None),
        ("", 3),
    ]
    assert (votes("b"), item("a").metadata) == ({"二次": "OK"}, {})


@sqlite
@pytest.mark.parametrize(
    ("rows", "expected_values"),
    [
        ("a,one,kai,maybe,,", ["line 2, column 'label'", "'maybe'"]),
        ("a,one,kai,NG,6,", ["line 2, column 'confidence'", "'6'"]),
        ("a,one,kai,NG,,soon", ["line 2, column 'seconds'", "'soon'"]),
        ("a,one,,NG,,", ["line 2, column 'annotator'"]),
        ("a,one,kai,NG,,\na,one,kai,OK,,", ["line 3:", "line 2"]),
        ("a,one,kai,NG,,\na,two,mio,NG,,", ["line 3, column 'id'", "line 2", "'text'"]),
    ],
)
def test_invalid_annotation_is_rejected(add, rows, expected_values):
    with assert_raises(InvalidInputError, field="file", values=expected_values):
        add("id,text,annotator,label,confidence,seconds\n" + rows)


def test_annotation_only_file_adds_to_existing_items_and_revises_with_update(add, item, votes, workspace):
    add("id,text\na,one\n")
    with assert_raises(InvalidInputError, field="file", values=["line 3, column 'id'", "'b'"]):
        add("id,annotator,label\na,kai,NG\nb,kai,NG\n")
    add("id,annotator,label\na,kai,NG\na,mio,OK\n")
    with assert_raises(InvalidInputError, field="file", values=["line 2:", "mio"]):
        add("id,annotator,label\na,mio,NG\n")

    add("id,annotator,label\na,mio,NG\n", update=True)

    assert (votes("a"), item("a").state, len(item("a").annotations)) == ({"kai": "NG", "mio": "NG"}, "gold", 3)
    assert [annotator.votes for annotator in workspace.imports.annotators("ads")] == [1, 1]


@sqlite
def test_imported_gold_overrides_dissenting_annotation(add, item):
    add("id,text,x,y\na,one,NG,NG\n", annotators=["x", "y"])

    add("id,gold,z\na,NG,OK\n", annotators=["z"])

    assert (item("a").state, item("a").origin) == ("gold", "imported")


@sqlite
def test_matched_member_is_not_assigned_annotated_items(add, team, votes):
    file = "id,text,kai,Second\na,one,NG,\nb,two,,OK\n"

    add(file, annotators=["kai", "Second"], match={"kai": "first"})

    assert (votes("a"), votes("b")) == ({"first": "NG"}, {"second": "OK"})
    assert (annotate_all(team.first), annotate_all(team.second)) == (["two"], ["one"])
    assert add(file, annotators=["kai", "Second"]).unchanged == 2


def test_match_after_import_leaves_one_annotation_per_member(add, item, team, votes, workspace):
    add("id,text,kai\na,a,OK\nb,b,OK\nc,c,OK\n", annotators=["kai"])
    duplicated_id, assigned_item = annotate_next(team.first), team.first.desk.next("ads")
    assert item(duplicated_id).state == "gold"

    assert workspace.imports.match("ads", "kai", "first") == 2

    assert (get_state_counts(workspace), workspace.projects.status("ads").annotations) == ((3, 0, 0, 0), 3)
    assert [votes(id) for id in "abc"] == [{"first": "OK"}] * 3
    with pytest.raises(ConflictError):
        team.first.desk.submit("ads", assignment=assigned_item.assignment, label="OK", confidence=5)
    assert (team.first.desk.next("ads"), len(annotate_all(team.second))) == (None, 3)


@sqlite
def test_match_requires_owner_and_distinct_members(add, team, workspace):
    add("id,text,first\na,one,NG\n", annotators=["first"], match={"first": ""})

    assert [(annotator.name, annotator.member) for annotator in workspace.imports.annotators("ads")] == [
        ("first", None)
    ]
    with pytest.raises(ForbiddenError):
        add("id,text,kai\nb,two,NG\n", annotators=["kai"], match={"kai": "first"}, by=team.engineer)
    with assert_raises(NotFoundError, field="match", values=["'nobody'"]):
        workspace.imports.match("ads", "first", "nobody")
    with assert_raises(InvalidInputError, field="match", values=["third"]):
        add("id,text,x,y\nb,two,NG,NG\n", annotators=["x", "y"], match={"x": "third", "y": "third"})


@sqlite
def test_import_does_not_replace_submitted_annotation(add, team, votes):
    add("id,text\na,one\n")
    annotate_next(team.first, "OK")

    result = add("id,annotator,label\na,first,NG\n", update=True)

    assert (votes("a"), result.annotations) == ({"first": "OK"}, 0)
    assert [note.values for note in result.notes] == [{"n": 1}, {"names": "first"}]


@sqlite
@pytest.mark.parametrize("export", EXPORTS)
def test_tool_export_imports_only_submitted_annotations(workspace, item, export):
    data = EXPORTS[export]

    result = workspace.imports.create("ads", Upload("export", data.encode() if isinstance(data, str) else data))

    assert (result.tool, result.metadata, get_state_counts(workspace)) == (export.partition(",")[0], (), (1, 1, 1, 0))
    assert {id: item(id).content.text for id in TEXTS} == TEXTS
    assert [(id, annotation.annotator, annotation.label) for id in TEXTS for annotation in item(id).votes] == VOTES
    if result.tool == "Label Studio":
        assert {
            (annotation.rationale, annotation.confidence, annotation.seconds) for annotation in item("a").votes
        } == {("It is NG.", 4, 6.5)}
