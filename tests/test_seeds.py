"""The demo's seed files are consistent, and match their README."""

import csv
import re
from collections import Counter, defaultdict

import pytest

from goldset.domain.enums import Category, State
from goldset.domain.item_state import CurrentAnnotation, compute_item_state
from goldset.paths import SEEDS

RUNS = ["keyword-filter", "small-model", "large-model"]


def read_rows(name):
    with (SEEDS / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def compute_states_before_decisions():
    votes = defaultdict(list)
    for vote in read_rows("votes"):
        clauses = [code for code in vote["clauses"].split(";") if code]
        votes[vote["id"]].append(CurrentAnnotation(int(vote["label"] == "NG"), int(vote["confidence"]), clauses))
    return {
        item["id"]: compute_item_state(
            votes[item["id"]],
            None,
            quorum=2,
            category=Category(item["category"]),
            positive={1},
            needs_same_clauses=True,
        )
        for item in read_rows("items")
    }


def test_category_distribution_is_short_of_edge_cases():
    assert Counter(item["category"] for item in read_rows("items")) == {
        "violation": 77,
        "safe": 87,
        "trap": 20,
        "edge": 16,
    }


def test_ids_and_texts_are_unique():
    items = read_rows("items") + read_rows("silver")

    assert (
        len({item["id"] for item in items}) == len({(item["headline"], item["description"]) for item in items}) == 270
    )


def test_annotations_leave_open_and_disputed_items():
    states = Counter(result.state for result in compute_states_before_decisions().values())

    assert states == {State.GOLD: 119, State.OPEN: 55, State.DISPUTED: 26}


def test_decisions_resolve_disputes_and_overrule_two_gold_items():
    states = compute_states_before_decisions()
    overruling = [row for row in read_rows("decisions") if states[row["id"]].state != State.DISPUTED]

    assert len(read_rows("decisions")) == 16
    assert [(row["release"], states[row["id"]].gold, row["label"]) for row in overruling] == [("v2", 0, "NG")] * 2


def test_demo_has_banners_clause_disputes_and_gold_evidence(demo):
    items = {row["id"]: demo.items.get("demo", row["id"]) for row in read_rows("items")}

    assert sum(item.content.fields["banner"] is not None for item in items.values()) == 8
    assert [item_id for item_id, item in items.items() if item.reason == "clauses"] == ["ad-110", "ad-167"]
    assert all(item.evidence for item in items.values() if item.gold == "NG")
    assert [(span.clause, span.field) for span in items["ad-001"].evidence] == [
        ("HEALTH-1", "headline"),
        ("RANK-1", "description"),
    ]


def test_positive_and_low_confidence_annotations_have_rationale():
    assert all(
        vote["rationale"] for vote in read_rows("votes") if vote["label"] == "NG" or int(vote["confidence"]) <= 2
    )


def test_cited_clauses_match_policy():
    codes = re.findall(r"^## (\S+)", (SEEDS / "policy.md").read_text(encoding="utf-8"), re.MULTILINE)
    cited = {code for row in read_rows("votes") + read_rows("decisions") for code in row["clauses"].split(";") if code}

    assert cited == set(codes)


@pytest.mark.parametrize("run", RUNS)
def test_run_covers_all_items_and_scores_match_labels(run):
    predictions = read_rows(f"runs/{run}")

    assert [row["id"] for row in predictions] == [item["id"] for item in read_rows("items")]
    assert all((float(row["score"]) >= 0.5) == (row["prediction"] == "NG") for row in predictions if row["score"])
