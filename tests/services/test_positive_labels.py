"""`NG` is positive unless the user specifies otherwise, however the labels are given."""

import pytest

import goldset
from tests.support.annotation import get_state_counts

sqlite = pytest.mark.sqlite


def import_passed_violation(workspace):
    row = {"id": "a", "text": "Cures cancer.", "category": "violation", "x": "OK", "y": "OK"}
    workspace.imports.add("ads", [row], annotators=["x", "y"])


@pytest.fixture
def admin(workspace):
    workspace.accounts.set_up(workspace.accounts.offer_setup(), "admin", "long password")
    return workspace.acting_as("admin")


@pytest.mark.parametrize("labels", [["NG", "OK"], ["OK", "ｎｇ", "unsure"]])
def test_typed_ng_is_positive(workspace, labels):
    workspace.projects.create("ads", labels=labels)

    import_passed_violation(workspace)

    assert workspace.items.get("ads", "a").reason == "category"


@sqlite
@pytest.mark.parametrize("positive", [[], ["OK"]])
def test_explicit_positive_overrides_default(workspace, positive):
    project = workspace.projects.create("ads", labels=["NG", "OK"], positive=positive)

    assert list(project.labels.positive) == positive
    assert not workspace.projects.status("ads").needs_positive_choice


@sqlite
def test_rating_with_ng_step_has_no_positive(workspace):
    assert workspace.projects.create("ads", kind="rating", labels=["NG", "OK"]).labels.positive == ()
    assert not workspace.projects.status("ads").needs_positive_choice


def test_cli_create_defaults_to_ng(cli):
    assert cli("project", "create", "ads", "--labels", "NG, OK", "--json")["positive"] == ["NG"]
    assert cli("project", "create", "none", "--labels", "NG, OK", "--positive", "", "--json")["positive"] == []


@sqlite
def test_api_create_defaults_to_ng(admin, api):
    project = api("admin")("POST", "/projects", 201, json={"name": "ads", "labels": ["NG", "OK"]})

    assert project["positive"] == ["NG"]


@sqlite
@pytest.mark.parametrize(("labels", "positive"), [(["NG", "OK"], ("NG",)), (["bad", "OK"], ())])
def test_import_create_defaults_to_ng(workspace, labels, positive):
    workspace.imports.create("ads", [{"text": "a", "gold": "OK"}], labels=labels)

    assert workspace.projects.get("ads").labels.positive == positive
    assert workspace.projects.status("ads").needs_positive_choice == (not positive)


def test_score_with_typed_labels_defaults_to_ng():
    gold = [{"id": "a", "gold": "NG"}, {"id": "b", "gold": "NG"}, {"id": "c", "gold": "OK"}]
    predictions = [
        {"id": item_id, "prediction": label} for item_id, label in zip("abc", ["NG", "OK", "OK"], strict=True)
    ]

    assert goldset.score(gold, predictions, labels=["NG", "OK"]).to_dict()["metrics"]["recall"]["value"] == 0.5


@sqlite
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"labels": "NG, OK"}, ("NG",)),
        ({"labels": "bad, OK", "positive": "bad"}, ("bad",)),
        ({"labels": "bad, OK", "no_positive": "y"}, ()),
        ({"labels": "low, high", "kind": "rating"}, ()),
    ],
)
def test_form_stores_positive_labels(admin, visit, fields, expected):
    visit("admin").post("/new-project", {"name": "ads", "kind": "review", "quorum": 2, **fields})

    assert admin.projects.get("ads").labels.positive == expected
    assert not admin.projects.status("ads").needs_positive_choice


@sqlite
@pytest.mark.parametrize("fields", [{}, {"positive": "bad", "no_positive": "y"}])
def test_form_requires_one_choice_without_ng(admin, visit, fields):
    data = {"name": "ads", "kind": "review", "quorum": 2, "labels": "bad, OK", **fields}

    page = visit("admin").post("/new-project", data, status=422)

    assert (page.select_one("[aria-invalid]")["name"], page.select_one("#labels")["value"]) == ("positive", "bad, OK")
    assert admin.projects.list() == []


@pytest.mark.parametrize("method", ["rename_label", "add_label"])
@pytest.mark.parametrize(("positive", "expected_counts"), [(None, (0, 1, 0, 0)), ([], (0, 0, 1, 0))])
def test_label_named_ng_later_is_positive_by_default(workspace, method, positive, expected_counts):
    workspace.projects.create("ads", labels=["bad", "OK"], positive=positive)
    import_passed_violation(workspace)

    arguments = ["bad", "NG"] if method == "rename_label" else ["NG"]
    getattr(workspace.projects, method)("ads", *arguments)

    assert get_state_counts(workspace) == expected_counts


@pytest.mark.parametrize(("positive", "gold_count"), [("bad", 0), ("", 1)])
def test_status_warns_until_positive_is_chosen(cli, db, workspace, positive, gold_count):
    workspace.projects.create("ads", labels=["bad", "OK"])
    import_passed_violation(workspace)
    assert "goldset project rules ads --positive" in cli("--db", db, "status", "ads")

    cli("--db", db, "project", "rules", "ads", "--positive", positive)

    status = cli("--db", db, "status", "ads", "--json")
    assert (status["needs_positive_choice"], status["gold"]) == (False, gold_count)


@sqlite
@pytest.mark.parametrize("newer_positive", [(), ("bad",)])
def test_overview_confirms_no_positive_without_reverting_newer_choice(admin, visit, newer_positive):
    admin.projects.create("ads", labels=["bad", "OK"])
    client = visit("admin")
    action = client.get("/projects/ads/").select_one(".notice form")["action"]
    if newer_positive:
        admin.projects.change_rules("ads", positive=newer_positive)

    page = client.post(action)

    assert (admin.projects.get("ads").labels.positive, page.select(".notice form")) == (newer_positive, [])
