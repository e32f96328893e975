import pytest

from tests.support.tool_exports import EXPORTS

VOTES = "id,text,rater_1,rater_2\na,one,NG,NG\nb,two,NG,OK\nc,three,OK,NG\nd,four,,\n"


@pytest.fixture
def ads(cli):
    cli("project", "create", "ads")
    return cli("import", "ads", "-", "--annotators", "rater_1,rater_2", "--json", input=VOTES)


def test_import_reads_stdin_and_reports_counts(cli, ads):
    assert (ads["added"], ads["unchanged"], ads["annotations"], ads["status"]["disputed"]) == (4, 0, 6, 2)
    assert "Would add 1 item, 0 annotations. Unchanged: 0." in cli("import", "ads", "-", "--dry-run", input="text\nx\n")
    assert "stdin, line 2, column 'text'" in cli("import", "ads", "-", input="id,text\na,other\n", status=2)
    assert "--create" in cli("import", "ads", "-", "--quorum", 3, status=2)


def test_import_create_reports_agreement_and_disputes(cli, tmp_path):
    (tmp_path / "export.json").write_text(EXPORTS["Label Studio, JSON"])

    result = cli("import", "moved", "export.json", "--create", "--json")

    assert (result["agreement"]["metrics"]["observed"]["value"], result["status"]["disputed"]) == (0.5, 1)
    assert "Observed agreement" in cli("import", "moved", "export.json", "--create")


@pytest.mark.parametrize(
    ("file", "options", "rules"),
    [
        (VOTES, [], ("review", ["NG", "OK"], ["NG"])),
        ("text,gold\na,spam\nb,Ham\nc,SPAM\n", ["--positive", "spam"], ("review", ["Ham", "spam"], ["spam"])),
        ("text,gold\na,0\nb,3\nc,1\n", ["--kind", "rating"], ("rating", ["0", "1", "2", "3"], [])),
        ("text,answer_a,answer_b,gold\na,b,c,tie\n", [], ("pairwise", ["A", "B", "tie"], [])),
    ],
)
def test_import_create_infers_kind_and_labels(cli, file, options, rules):
    cli("import", "new", "-", "--create", *options, input=file)

    (project,) = cli("project", "list", "--json")["projects"]
    assert (project["kind"], project["labels"], project["positive"]) == rules


def test_import_create_makes_no_project_on_error_or_dry_run(cli):
    cli("import", "new", "-", "--create", input="id,text\na,one\na,two\n", status=2)

    assert cli("import", "new", "-", "--create", "--dry-run", "--json", input=VOTES)["added"] == 4
    assert cli("project", "list", "--json") == {"projects": []}


def test_resolve_decides_overrules_and_excludes(cli, ads):
    file = "id,decision,理由\na,OK,Looked again.\nb,ng,\nc,除外,\nd,,\n"
    count_keys = ("decided", "overruled", "unchanged", "blank")

    planned = cli("resolve", "ads", "-", "--dry-run", "--json", input=file)
    result = cli("resolve", "ads", "-", "--reason", "At the meeting.", "--json", input=file)
    repeated = cli("resolve", "ads", "-", "--json", input=file)

    assert [[output[name] for name in count_keys] for output in (planned, result, repeated)] == [[2, 1, 0, 1]] * 2 + [
        [0, 0, 3, 1]
    ]
    status = cli("status", "ads", "--json")
    assert (status["gold"], status["excluded"], status["open"]) == (2, 1, 1)


def test_resolve_lists_every_error_and_stores_nothing(cli, ads):
    error = cli("resolve", "ads", "-", "--json", input="id,label\nb,NG\nc,maybe\nz,OK\nb,OK\n", status=2)["error"]

    assert [problem.split(",")[1] for problem in error["problems"]] == [" line 3", " line 4", " line 5"]
    assert cli("status", "ads", "--json")["disputed"] == 2


def test_match_makes_an_imported_annotator_a_member(cli, ads):
    cli("user", "add", "kai", "--project", "ads", "--role", "annotator")

    assert "takes over 3 annotations" in cli("match", "ads", "rater_1", "kai")
    assert [annotator["member"] for annotator in cli("match", "ads", "--json")["annotators"]] == ["kai", None]


def test_resolve_matches_items_by_text_and_defaults_rationale_to_reason(add, workspace):
    add("text\none\ntwo\n")
    rows = [{"text": "one", "label": "NG", "rationale": "Its own.", "category": "違反"}, {"text": "two", "label": "OK"}]

    workspace.imports.resolve("ads", rows, reason="The rest.")

    items = [workspace.items.get("ads", id) for id in workspace.items.ids("ads")]
    assert [(item.decision.rationale, item.category) for item in items] == [
        ("Its own.", "violation"),
        ("The rest.", None),
    ]
