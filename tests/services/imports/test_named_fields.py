"""Imports of named fields and conversations. All labels are model-labelled."""

import json

import pytest

from goldset.domain.content import Turn
from goldset.errors import ForbiddenError, InvalidInputError, NotFoundError
from goldset.importers.images import compute_digest
from goldset.tabular.sources import Upload
from tests.support.errors import assert_raises
from tests.support.images import make_image
from tests.support.import_pages import IMPORT_URL, submit_review, upload_file
from tests.support.serving import ApiClient

ADS = "id,headline,description,note\na,Lose 10 kg,In one week,x\nb,秋の新色,,y\n"
CHAT = [{"role": "user", "content": "Hi\r\n👋"}, {"role": "assistant", "content": "Hello"}]
TURNS = (Turn("user", "Hi\r\n👋"), Turn("assistant", "Hello"))
RED, BLUE = make_image("red"), make_image("blue")
IMAGES = [Upload("red.png", RED), Upload("blue.png", BLUE)]


@pytest.fixture
def get_fields(workspace):
    return lambda: [f"{field['name']}:{field['type']}" for field in workspace.projects.get("ads").to_dict()["fields"]]


def test_first_import_sets_fields_and_later_imports_use_their_names(add, item, workspace, get_fields):
    result = add(ADS, fields="headline,description")
    add("Description,ID,HEADLINE\nWashed linen,c,Sheets\n")

    assert (result.columns["fields"], result.metadata) == (["headline", "description"], ("note",))
    assert get_fields() == ["headline:text", "description:text"]
    assert item("b").content.fields == {"headline": "秋の新色", "description": None}
    assert item("c").content.fields == {"headline": "Sheets", "description": "Washed linen"}
    assert (add(ADS).unchanged, [row.id for row in workspace.items.list("ads", q="LINEN").rows]) == (2, ["c"])


@pytest.mark.sqlite
def test_dry_run_and_rejected_import_do_not_set_fields(add, get_fields):
    add(ADS, fields=["headline"], dry_run=True)
    with assert_raises(InvalidInputError, field="file", values=["line 3"]):
        add(ADS, fields=["description"])

    assert get_fields() == ["text:text", "image:image"]


@pytest.mark.sqlite
def test_type_is_inferred_by_first_import_that_has_values(workspace):
    workspace.projects.create("new", fields=["chat", "banner", "file:text"])
    workspace.imports.add("new", [{"id": "a", "chat": CHAT, "banner": "", "file": "red.png"}])
    workspace.imports.add("new", [{"id": "b", "banner": "red.png"}], images=IMAGES)

    assert [field.type for field in workspace.projects.get("new").fields] == ["messages", "image", "text"]
    assert workspace.items.get("new", "a").content.fields == {"chat": TURNS, "banner": None, "file": "red.png"}
    assert workspace.items.get("new", "b").content.fields["banner"] == compute_digest(RED)


@pytest.mark.sqlite
@pytest.mark.parametrize("fields", [["a", "A"], ["id"], ["a:picture"], [""], [f"f{index}" for index in range(51)]])
def test_create_rejects_invalid_fields(workspace, fields):
    with assert_raises(InvalidInputError, field="fields"):
        workspace.projects.create("new", fields=fields)


@pytest.mark.sqlite
def test_preset_names_select_the_preset(add, workspace):
    add("text,response\none,two\n", fields=["text"])

    assert (workspace.projects.get("ads").named_fields, add("text\none\n").unchanged) == ((), 1)


def test_appended_field_updates_and_reopens_items(add, item, get_fields):
    add(ADS, fields=["headline", "description"])
    with assert_raises(InvalidInputError, field="file", values=["line 2", "'page'"]):
        add("id,page\na,Buy now\nb,\n", fields=["page"])

    result = add("id,page\na,Buy now\nb,\n", fields=["page"], update=True)

    assert (result.updated, result.reopened, result.unchanged, get_fields()[2]) == (1, 1, 1, "page:text")
    assert item("a").content.text == "Lose 10 kg\nIn one week\nBuy now"


def test_replaced_field_value_is_stale(add, item, workspace):
    add(ADS, fields=["headline", "description"])
    add("id,description\na,In a year\n", update=True)

    assert add(ADS, update=True).stale == ("a",)
    assert item("a").content.fields == {"headline": "Lose 10 kg", "description": "In a year"}
    assert [row.id for row in workspace.items.list("ads", q="a year").rows] == ["a"]


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("source", "options", "field"),
    [
        ("id,text\nc,one\n", {}, "fields"),
        ("text\none\n", {}, "fields"),
        ("id,copy\nc,one\n", {"text": "copy"}, "text"),
        ("id,headline,説明文\nc,one,two\n", {}, "fields"),
        ("id,headline,descripton\nc,one,two\n", {}, "fields"),
        ("id,headline\nc,one\n", {"fields": ["headline:image"]}, "fields"),
        ("id,headline\nc,one\n", {"fields": ["unknown"]}, "fields"),
    ],
)
def test_import_that_would_lose_content_is_rejected(add, workspace, source, options, field):
    add(ADS, fields=["headline", "description"])

    with assert_raises(InvalidInputError, field=field):
        add(source, **options)

    assert workspace.projects.get("ads").item_count == 2


@pytest.mark.sqlite
def test_project_with_preset_items_rejects_named_fields(add):
    add("text\none\n")

    with assert_raises(InvalidInputError, field="fields"):
        add(ADS, fields=["headline", "description"])


@pytest.mark.sqlite
def test_field_object_is_read_and_unknown_field_names_its_row(add, item):
    add([{"id": "a", "fields": {"headline": "one", "chat": CHAT}}])
    with assert_raises(InvalidInputError, field="file", values=["row 2", "'body'"]):
        add([{"id": "b", "fields": {"headline": "two"}}, {"id": "c", "fields": {"headline": "three", "body": "x"}}])

    assert item("a").content.fields == {"headline": "one", "chat": TURNS}
    with pytest.raises(NotFoundError):
        item("b")


@pytest.mark.sqlite
def test_derived_id_depends_on_every_field_and_identifies_decisions(add, workspace):
    result = add("headline,description\none,two\none,three\n,one\none,\n", fields=["headline", "description"])
    decisions = [{"description": "three", "headline": "one", "decision": "OK"}]

    assert (result.added, add("description,headline\ntwo,one\n").unchanged) == (4, 1)
    assert workspace.imports.resolve("ads", decisions).decided == 1


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "header", ["prompt,response", "text,completion", "headline,description", "本文,見出し", "広告文,説明文"]
)
def test_second_content_column_requires_a_choice(add, header):
    source = f"{header}\none,two\n"
    with assert_raises(InvalidInputError, field="fields", values=[header]):
        add(source)

    assert add(source, text=header.split(",")[0]).metadata == (header.split(",")[1],)


@pytest.mark.sqlite
def test_short_answer_and_empty_description_are_not_content(add):
    assert add("text,answer,description\none,yes,\n").added == 1


@pytest.mark.sqlite
@pytest.mark.parametrize("cell", [CHAT, json.dumps(CHAT), str(CHAT), {"messages": CHAT}])
@pytest.mark.parametrize("heading", ["messages", "prompt"])
def test_conversation_column_is_recognised(add, item, heading, cell):
    add([{"id": "a", heading: cell}])

    assert item("a").content.fields == {heading: TURNS}


@pytest.mark.sqlite
def test_text_parts_and_tool_calls_become_text(add, item):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    calls = [{"function": {"name": "pay"}}]
    add([{"id": "a", "messages": [{"role": "user", "content": parts}, {"role": "assistant", "tool_calls": calls}]}])

    assert item("a").content.fields["messages"] == (
        Turn("user", "one\ntwo"),
        Turn("assistant", '[tool_calls] [{"function":{"name":"pay"}}]'),
    )


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "cell",
    [
        '[{"role": "user", "content": "cut',
        "plain text",
        [],
        ["text"],
        [{"content": "no role"}],
        [{"role": "user", "content": None}],
        [{"role": "user", "content": ""}],
        [{"role": "user", "content": 5}],
        [{"role": "user", "content": "\x00"}],
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}],
    ],
)
def test_malformed_conversation_names_its_row(add, workspace, cell):
    with assert_raises(InvalidInputError, field="file", values=["row 2"]) as raised:
        add([{"id": "a", "messages": CHAT}, {"id": "b", "messages": cell}])

    assert (len(raised.value.problems), workspace.projects.get("ads").item_count) == (1, 0)


def test_annotator_sees_every_image_of_an_assigned_item_only(add, team):
    add("id,left,right\na,red.png,blue.png\n", fields=["left", "right"], images=IMAGES)
    with pytest.raises(NotFoundError):
        team.first.images.get("ads", compute_digest(BLUE))

    fields = team.first.desk.next("ads").to_dict()["fields"]

    assert [team.first.images.get("ads", digest).data for digest in fields.values()] == [RED, BLUE]


@pytest.mark.sqlite
def test_engineer_adds_items_but_changes_no_field(add, team):
    add(ADS, fields=["headline", "description"])

    assert add("id,headline\nc,New\na,Lose 10 kg\n", by=team.engineer).added == 1
    with assert_raises(InvalidInputError, field="file"):
        add("id,headline\na,Other\n", by=team.engineer, update=True)
    with assert_raises(ForbiddenError, field="fields"):
        add("id,headline,page\nd,New,Page\n", by=team.engineer, fields=["page"])


@pytest.mark.sqlite
def test_silver_import_and_pick_read_fields(add, item, workspace):
    silver = add("id,prompt,response,label\na,one,two,NG\n", fields=["prompt", "response"], silver=True)
    rows = [{"prompt": "same", "response": f"reply {index}", "score": index / 4} for index in range(5)]

    picked = workspace.plans.pick("ads", rows, count=3)

    assert (silver.silver, item("a").silver_label, picked.added) == (1, "NG", 3)
    assert {item(id).content.fields["prompt"] for ids in picked.picked.values() for id in ids} == {"same"}


@pytest.mark.sqlite
def test_pairwise_project_keeps_its_answers(workspace):
    workspace.imports.create("pairs", [{"id": "a", "messages": CHAT, "answer_a": "one", "answer_b": "two"}])

    assert workspace.items.get("pairs", "a").content.fields == {"messages": TURNS, "answer_a": "one", "answer_b": "two"}


@pytest.mark.sqlite
def test_import_page_preselects_content_columns(visit, team, item):
    owner = visit("owner")
    page = upload_file(owner, "id,prompt,response,note\na,one,two,three\n")
    assert [option["value"] for option in page.select("td [selected]")] == ["id", "fields:text", "fields:text", ""]

    page = submit_review(owner, page, prompt="text", note="fields:text")
    submit_review(owner, page, store=True)

    assert item("a").content.fields == {"prompt": "one", "response": "two", "note": "three"}
    assert "response" in owner.get("/projects/ads/settings/").select_one("#fields").text
    assert "response" in owner.get(IMPORT_URL).words


@pytest.mark.sqlite
def test_decision_page_matches_items_by_their_fields(visit, add):
    add("headline,description\none,two\n", fields=["headline", "description"])
    owner = visit("owner")

    page = upload_file(owner, "headline,description,decision\none,two,OK\n", url=IMPORT_URL + "decisions")

    assert "/decisions/done" in submit_review(owner, page, store=True).url


def test_commands_show_fields(cli):
    cli("project", "create", "chats", "--fields", "topic,chat:messages")
    cli("import", "chats", "-", input=json.dumps({"id": "a", "chat": CHAT}) + "\n")

    assert cli("status", "chats", "--json")["fields"][1] == {"name": "chat", "type": "messages"}
    assert cli("item", "show", "chats", "a", "--json")["content"]["fields"] == {"topic": None, "chat": CHAT}
    assert "assistant: Hello" in cli("item", "show", "chats", "a")
    assert "--fields prompt,response" in cli("import", "new", "-", "--create", input="prompt,response\na,b\n", status=2)


@pytest.mark.sqlite
def test_api_imports_and_returns_fields(team, site):
    owner, rows = ApiClient(site, "owner"), [{"id": "a", "topic": "x" * 400, "chat": CHAT}]

    owner("POST", "items", 202, json={"rows": rows, "fields": ["topic", "chat"]})

    assert owner("GET", "status")["fields"] == [{"name": "topic", "type": "text"}, {"name": "chat", "type": "messages"}]
    assert owner("GET", "items")["rows"][0]["excerpt"]["fields"] == {"topic": "x" * 300, "chat": CHAT[1:]}
    assert ApiClient(site, "first")("POST", "next")["fields"] == {"topic": "x" * 400, "chat": CHAT}


def test_check_reports_a_missing_second_image(add, workspace):
    add("id,left,right\na,red.png,blue.png\n", fields=["left", "right"], images=IMAGES)
    assert not workspace.upkeep.check().problems
    with workspace.database.write() as connection:
        connection.exec_driver_sql(f"DELETE FROM images WHERE digest = '{compute_digest(BLUE)}'")

    assert len(workspace.upkeep.check().problems) == 1
