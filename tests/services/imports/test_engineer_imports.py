"""An engineer adds new items only, and learns no hidden value of a known item. All labels are model-labelled."""

import itertools

import pytest

from goldset.errors import ForbiddenError, GoldsetError, InvalidInputError
from tests.support.import_pages import get_tiles, submit_review, upload_file

pytestmark = pytest.mark.sqlite

HIDDEN_VALUES = {
    "category": ("edge", "safe"),
    "tags": ("stored", "other"),
    "note": ("stored", "other"),
    "group": ("stored", "other"),
    "language": ("ja", "en"),
    "translation_key": ("stored", "other"),
}
ITEM_IDS = ("gold", "disputed", "open", "excluded", "holdout")


@pytest.fixture
def get_items(add, item, workspace):
    """Create an item in each state, all with the first of each `HIDDEN_VALUES` pair, and return their reader."""
    stored_values = {column: values[0] for column, values in HIDDEN_VALUES.items()}
    labels = {"gold": ("NG", "NG"), "disputed": ("NG", "OK"), "open": ("", ""), "holdout": ("OK", "OK")}
    rows = [{"id": item_id, "text": f"Text of {item_id}", **stored_values} for item_id in ITEM_IDS]
    add(rows)
    add([{"id": item_id, "kai": kai, "mio": mio} for item_id, (kai, mio) in labels.items()], annotators=["kai", "mio"])
    workspace.items.decide("ads", "excluded", exclude=True, rationale="Off topic.")
    with workspace.database.write() as connection:
        connection.exec_driver_sql(
            "UPDATE item_states SET holdout = TRUE "
            "WHERE item_id IN (SELECT id FROM items WHERE external_id = 'holdout')"
        )
    return lambda: [item(item_id) for item_id in ITEM_IDS]


def get_reply(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except GoldsetError as error:
        return error.code, error.field, error.message, error.problems


@pytest.mark.parametrize("column", HIDDEN_VALUES)
@pytest.mark.parametrize("options", [{}, {"update": True}, {"silver": True}], ids=["default", "update", "silver"])
def test_reply_is_identical_for_every_guess_and_state(team, get_items, column, options):
    expected_items, imports = get_items(), team.engineer.imports
    results, previews = [], []

    for item_id, value in itertools.product(ITEM_IDS, HIDDEN_VALUES[column]):
        rows = [{"id": item_id, "text": f"Text of {item_id}", column: value, "label": "NG"}]
        results.append([get_reply(imports.add, "ads", rows, dry_run=flag, **options) for flag in (True, False)])
        previews.append(vars(imports.preview("ads", rows, **options)) | {"sample": None})

    assert all(result == results[0] for result in results)
    assert all(preview == previews[0] for preview in previews)
    assert (results[0][1].unchanged, get_items()) == (1, expected_items)


def test_reply_does_not_reveal_a_replaced_category(add, team, workspace, get_items):
    workspace.items.set_category("ads", ["gold"], "violation")

    replies = [
        get_reply(add, [{"id": "gold", "category": category}], by=team.engineer)
        for category in ("edge", "violation", "safe")
    ]

    assert replies[0] == replies[1] == replies[2]


@pytest.mark.parametrize("item_id", ITEM_IDS)
def test_engineer_cannot_change_text(add, team, get_items, item_id):
    expected_items = get_items()

    with pytest.raises(InvalidInputError) as error:
        add([{"id": item_id, "text": "Changed"}], update=True, by=team.engineer)

    assert (error.value.field, get_items()) == ("file", expected_items)


@pytest.mark.parametrize("item_id", [*ITEM_IDS, "new"])
@pytest.mark.parametrize("dry_run", [True, False])
def test_engineer_cannot_import_annotations(add, team, workspace, get_items, item_id, dry_run):
    expected_items = get_items()
    rows = [{"id": item_id, "text": f"Text of {item_id}", "annotator": name, "label": "OK"} for name in ("x", "y")]

    with pytest.raises(ForbiddenError) as error:
        add(rows, dry_run=dry_run, by=team.engineer)

    assert (error.value.field, get_items()) == ("annotators", expected_items)
    assert workspace.projects.status("ads").items == len(ITEM_IDS)


def test_engineer_adds_new_items_beside_known_ones(add, item, team, get_items):
    result = add("id,text,category\ngold,Text of gold,safe\nnew,New text,trap\n", by=team.engineer)

    assert (result.added, result.updated, result.unchanged) == (1, 0, 1)
    assert (item("new").category, item("gold").category) == ("trap", "edge")


def test_api_job_result_is_identical_for_every_guess(api, get_items):
    engineer, expected_items = api("engineer"), get_items()

    jobs = [
        engineer("POST", "items", 202, json={"rows": [{"id": "gold", "category": category}], "dry_run": True})
        for category in HIDDEN_VALUES["category"]
    ]
    vote_job = engineer("POST", "items", 202, json={"rows": [{"id": "gold", "annotator": "x", "label": "OK"}]})

    assert (jobs[0]["result"], jobs[0]["error"]) == (jobs[1]["result"], jobs[1]["error"])
    assert (vote_job["error"]["code"], get_items()) == ("forbidden", expected_items)


def test_review_page_is_identical_for_every_guess(visit, get_items):
    engineer = visit("engineer")

    pages = [upload_file(engineer, f"id,category\ngold,{category}\n") for category in HIDDEN_VALUES["category"]]

    assert get_tiles(pages[0]) == get_tiles(pages[1])
    assert pages[0].select(".notice") == pages[1].select(".notice")
    assert pages[0].select("input[name=update]") == []


def test_review_page_lets_an_engineer_omit_annotation_columns(visit, team, workspace):
    engineer = visit("engineer")

    page = upload_file(engineer, "id,text,rater_1,rater_2\na,one,NG,NG\n")

    assert page.select("button[name=store]") == []
    submit_review(engineer, submit_review(engineer, page, rater_1="", rater_2=""), store=True)
    status = workspace.projects.status("ads")
    assert (status.items, status.annotations) == (1, 0)
