"""Item generation and pre-labelling."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldset.domain.distribution import PRESETS, make_distribution
from goldset.domain.enums import Category
from goldset.domain.permissions import Permission
from goldset.errors import ForbiddenError, InvalidInputError, UnavailableError
from goldset.services.access import load_project
from goldset.services.planning import find_gaps
from tests.support.errors import assert_raises
from tests.support.judge_examples import classify_ad, generate_item, make_ad_rows
from tests.support.llm_mock import make_completion, make_error_response
from tests.support.synthetic_text import generate_text


@pytest.fixture
def generate(workspace, team, mock):
    workspace.projects.change_settings("ads", target_size=20)
    for code in ("H-1", "H-2"):
        workspace.policy.write("ads", code, title=f"Rule {code}")
    mock.respond = generate_item
    return lambda **options: workspace.judges.generate("ads", base_url=mock.url, model="writer-1", **options)


def load_gaps(workspace, **options):
    with workspace.database.read() as connection:
        return find_gaps(connection, load_project(connection, workspace.actor, "ads", Permission.REVIEW), **options)


def make_gold_rows(count, category="violation", **extra_columns):
    texts = (generate_text(random.Random(f"{category}{n}"), "en", 80) for n in range(count))
    label = "NG" if category == "violation" else "OK"
    return [
        {"id": f"{category}{n}", "text": text, "gold": label, "category": category, **extra_columns}
        for n, text in enumerate(texts)
    ]


@given(st.sampled_from(list(PRESETS)), st.integers(1, 3000), st.lists(st.integers(0, 2000), min_size=4, max_size=4))
def test_items_to_add_are_sufficient_and_minimal(preset, size, counts):
    mix, current_counts = make_distribution(preset), dict(zip(Category, counts, strict=True))

    added_counts = mix.count_items_to_add(size, current_counts)

    final_counts = {category: current_counts[category] + added_counts[category] for category in current_counts}
    assert mix.compute_quotas(size, final_counts) is not None
    assert all(
        mix.compute_quotas(size, final_counts | {category: final_counts[category] - 1}) is None
        for category in added_counts
        if added_counts[category]
    )


def test_gaps_list_missing_categories_and_uncovered_clauses(workspace, generate):
    workspace.imports.add("ads", make_gold_rows(8, clauses="H-1") + make_gold_rows(12, "safe", clauses=""))

    gaps = load_gaps(workspace)

    assert gaps.missing_counts == {"violation": 0, "safe": 0, "trap": 2, "edge": 2}
    assert (gaps.clauses_without_violation, gaps.clauses_without_trap) == (("H-2",), ("H-1", "H-2"))


def test_generated_items_fill_gaps_as_unassigned_silver(workspace, team, generate, mock):
    expected_counts = load_gaps(workspace).missing_counts

    result = generate(languages=["ja", "en"])

    assert (result.added, result.categories) == (20, expected_counts)
    assert workspace.projects.status("ads").silver == 20
    assert team.first.desk.next("ads") is None
    assert {(request.data.get("clause"), request.data["language"]) for request in mock.requests} == {
        (clause, language) for clause in ("H-1", "H-2", None) for language in ("ja", "en")
    }
    assert len(mock.requests) < 20, "a trap and its twin come from one call"
    assert (load_gaps(workspace).missing_counts, load_gaps(workspace, with_silver=True).clauses_without_trap) == (
        expected_counts,
        (),
    )
    with assert_raises(InvalidInputError, field="count"):
        generate()


@pytest.mark.sqlite
def test_duplicates_and_mislabeled_generated_items_are_dropped(workspace, generate, mock):
    known, new = make_gold_rows(1)[0], generate_text(random.Random(1), "en", 120)
    workspace.imports.add("ads", [known])
    replies = [(known["text"].upper(), "NG"), (new, "NG"), (new + " now", "NG"), ("Plain bread.", "OK"), (" ", "NG")]
    mock.queue_responses(*(make_completion(json.dumps({"text": text, "label": label})) for text, label in replies))

    result = generate(count=5, categories=["violation"], concurrency=1)

    assert (result.added, result.duplicates, result.unreadable) == (1, 2, 2)


@pytest.mark.sqlite
def test_gold_examples_require_use_gold_and_exclude_holdout(workspace, generate, mock):
    rows = make_gold_rows(12)
    workspace.imports.add("ads", rows)
    workspace.releases.create("ads", "1", holdout=0.5)
    release = workspace.releases.gold("ads", "1")
    holdout_texts = set(release.filter_items(release.holdout).read_column("text").to_pylist())
    public = {row["text"] for row in rows} - holdout_texts
    workspace.policy.write("ads", "H-1", title="Rule", examples=[f"NG: {min(public).strip()}"])

    def get_sent_texts():
        sent = json.dumps([request.body for request in mock.requests])
        return {row["text"] for row in rows if row["text"].strip() in sent}

    generate(count=6, categories=["violation", "trap"])
    assert get_sent_texts() == set()
    twins = generate(count=12, categories=["trap"], use_gold=True)
    assert get_sent_texts() == public
    assert twins.categories.keys() == {"trap"}


def test_interrupted_generation_resumes_without_repeating_calls(workspace, generate, mock):
    mock.respond = lambda request: generate_item(request) if len(mock.requests) <= 4 else make_error_response(402)
    with assert_raises(UnavailableError):
        generate(count=6, categories=["safe"], concurrency=1)
    assert workspace.projects.status("ads").items == 0
    mock.respond = generate_item

    assert generate(count=6, categories=["safe"]).added == 6
    assert len(mock.requests) == 7


def test_prelabelling_uses_only_unstarted_items_and_creates_no_gold(workspace, generate, mock):
    rows = make_ad_rows(6)
    workspace.imports.add("ads", rows[:1])
    workspace.imports.add("ads", [{"id": row["id"], "text": row["text"], "category": "edge"} for row in rows[1:]])
    mock.respond = classify_ad

    assert generate(label=True, count=3).added == 3

    assert sorted(request.data["text"][-1] for request in mock.requests) == ["1", "2", "3"]
    status = workspace.projects.status("ads")
    assert (status.gold, status.silver, status.annotations) == (1, 3, 0)
    assert generate(label=True).added == 2


@pytest.mark.sqlite
def test_generate_command_supports_dry_run_and_max_calls(generate, mock, cli, db):
    command = [
        "--db",
        db,
        "generate",
        "ads",
        "--base-url",
        mock.url,
        "--model",
        "m",
        "--category",
        "safe",
        "--count",
        5,
    ]

    assert "5 calls to m for 5 items." in cli(*command, "--dry-run")
    assert mock.requests == []
    assert "Drafted 2 items with m.\n  safe: 2\nNot asked yet: 3" in cli(*command, "--max-calls", 2)
    error = cli(*command, "--clause", "X", "--json", status=2)["error"]
    assert error["field"] == "clauses"
    assert "'X'" in error["message"]


@pytest.mark.sqlite
def test_owner_cannot_supply_base_url(team, generate, mock):
    with pytest.raises(ForbiddenError):
        team.owner.judges.generate("ads", base_url=mock.url, model="m")
