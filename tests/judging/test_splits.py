"""No holdout item is sent to a model unless `split` includes it."""

import random

import pytest

from goldset.errors import InvalidInputError
from tests.support.judge_examples import classify_ad, generate_item, make_ad_rows
from tests.support.synthetic_text import generate_text

pytestmark = pytest.mark.sqlite

RUN_URL = "/projects/ads/judges/run"
RUN_FORM = {"endpoint": "Local", "version": "1", "repeats": 1, "start": ""}


@pytest.fixture
def texts(workspace, team, mock):
    """Return the texts of the release `ads@1`, by split and id."""
    mock.respond = classify_ad
    rows = [
        row
        | {
            "text": row["text"] + generate_text(random.Random(index), "en", 200),
            "category": ("safe", "violation")[index % 2],
        }
        for index, row in enumerate(make_ad_rows(20))
    ]
    workspace.imports.add("ads", rows)
    workspace.releases.create("ads", "1", holdout=0.3)
    workspace.judges.add_endpoint("Local", base_url=mock.url, model="judge-1")
    gold = workspace.releases.gold("ads", "1")
    splits = {"public": gold.filter_items(~gold.holdout), "holdout": gold.filter_items(gold.holdout), "all": gold}
    assert len(splits["holdout"]) > 0
    return {
        name: {item_id: content.text for item_id, content in split.iter_contents()} for name, split in splits.items()
    }


def get_sent_texts(mock):
    return sorted(request.data["text"] for request in mock.requests)


@pytest.mark.parametrize("split", [None, "holdout", "all"])
def test_command_sends_and_audits_only_the_split(cli, db, mock, texts, split):
    split_args, expected = ["--split", split] if split else [], texts[split or "public"]

    cli("--db", db, "judge", "run", "ads@1", "--base-url", mock.url, "--model", "m", "--out", "run.jsonl", *split_args)
    audit = cli("--db", db, "judge", "audit", "ads@1", "run.jsonl", "--json", *split_args)

    assert get_sent_texts(mock) == sorted(expected.values())
    assert (audit["items"], audit["missing"]) == (len(expected), 0)


def test_public_run_extends_to_all_without_repeating_calls(run, db, texts):
    call_counts = [run("ads@1", db=db).calls_made, run("ads@1", db=db, split="all").calls_made]

    assert call_counts == [len(texts["public"]), len(texts["holdout"])]


@pytest.mark.parametrize("split", ["holdout", "test"])
def test_empty_or_unknown_split_is_rejected(run, write, split):
    with pytest.raises(InvalidInputError) as error:
        run(write(make_ad_rows(2)), split=split)

    assert error.value.field == "split"


@pytest.mark.parametrize("split", [None, "holdout", "all"])
def test_page_sends_and_stores_only_the_split(workspace, visit, mock, texts, split):
    visit("owner").post(RUN_URL, RUN_FORM | ({"split": split} if split else {}))

    assert get_sent_texts(mock) == sorted(texts[split or "public"].values())
    expected_flags = {None: [False], "holdout": [True], "all": [False, True]}[split]
    assert sorted(run.holdout for run in workspace.runs.list("ads")) == expected_flags


def test_engineer_holdout_run_is_a_submission(workspace, team, visit, mock, texts):
    workspace.projects.change_settings("ads", holdout_runs=1, acceptance_gates=["accuracy>=0.9"])
    engineer = visit("engineer")

    page = engineer.post(RUN_URL, RUN_FORM | {"split": "holdout"})

    (run,) = team.engineer.runs.list("ads")
    assert (run.report.passed, run.report.metrics, team.engineer.judges.task("ads", 1).result["audit"]) == (
        True,
        {},
        None,
    )
    assert "passed on the holdout" in engineer.get(page.find("a", string="See its scores and mistakes")["href"]).words
    engineer.post(RUN_URL, RUN_FORM | {"split": "all"}, status=422)
    assert len(mock.requests) == len(texts["holdout"])
    engineer.post(RUN_URL, RUN_FORM)


def test_prelabelling_omits_an_open_holdout_item(workspace, mock, texts):
    public_id, holdout_id = next(iter(texts["public"])), next(iter(texts["holdout"]))
    for item_id in (public_id, holdout_id):
        workspace.items.undo("ads", item_id)

    workspace.judges.generate("ads", label=True, base_url=mock.url, model="m")

    assert get_sent_texts(mock) == [texts["public"][public_id]]


def test_drafting_examples_omit_the_holdout(workspace, mock, texts):
    mock.respond = generate_item

    workspace.judges.generate(
        "ads",
        base_url=mock.url,
        model="m",
        rubric="No cures.",
        count=40,
        categories=["safe", "violation"],
        use_gold=True,
    )

    assert {text for request in mock.requests for text in request.data["examples"]} == set(texts["public"].values())
