"""Project plans and candidate selection."""

import io
from pathlib import Path

import pytest
from statsmodels.stats.proportion import proportion_confint

from goldset.errors import InvalidInputError

SCORED_ROWS = [
    {"id": "sure", "text": "a", "score_a": "0.99", "score_b": "0.98", "category": ""},
    {"id": "near", "text": "b", "score_a": "0.52", "score_b": "0.5", "category": ""},
    {"id": "copy", "text": "Ｂ", "score_a": "0.53", "score_b": "0.5", "category": ""},
    {"id": "split", "text": "c", "score_a": "0.95", "score_b": "0.2", "category": ""},
    {"id": "trap", "text": "d", "score_a": "0.1", "score_b": "", "category": "罠"},
    {"id": "next", "text": "e", "score_a": "0.3", "score_b": "0.3", "category": ""},
]


@pytest.fixture
def plans(workspace, team):
    """Return the owner's `plans`, in a project whose target distribution is all traps."""
    workspace.projects.change_settings("ads", mix="own", own_mix=[0, 0, 0, 0, 100, 100, 0, 0])
    return team.owner.plans


def test_demo_plan_lists_missing_items(demo):
    plan = demo.plans.get("demo")

    assert [(part.items, part.add) for part in plan.categories] == [(77, 0), (87, 0), (20, 0), (16, 4)]
    assert plan.advice[0] == "Add 4 edge cases."
    assert plan.no_trap == ("GREEN-1",)
    for part in plan.categories:
        assert demo.items.count("demo", category=part.category, only="counted") == part.items


@pytest.mark.sqlite
def test_recall_margins_match_wilson_with_minimal_sizes(demo):
    def compute_margin(n):
        low, high = proportion_confint(0.8 * n, n, method="wilson")
        return (high - low) / 2

    plan = demo.plans.get("demo")

    assert (plan.now.violations, plan.now.margin) == (77, pytest.approx(compute_margin(77)))
    for entry, target_margin in zip(plan.narrower, (0.05, 0.03, 0.02), strict=True):
        assert compute_margin(entry.violations) <= target_margin < compute_margin(entry.violations - 1)
        assert entry.items * 0.35 >= entry.violations - 1e-9 > (entry.items - 1) * 0.35


@pytest.mark.sqlite
def test_narrower_margins_are_below_margin_at_target(workspace, team):
    plan = workspace.plans.get("ads")

    assert max(entry.margin for entry in plan.narrower) < plan.at_target.margin


@pytest.mark.sqlite
def test_ratings_are_planned_by_size_until_one_has_a_category(workspace, team, visit):
    workspace.projects.create("stars", kind="rating")
    workspace.people.add("stars", "owner", "owner")
    workspace.imports.add("stars", [{"id": "a", "text": "Fine."}])

    words = visit("owner").get("/projects/stars/plan/").words
    assert "The set has 1 of its target of 200 items." in words
    assert "violations" not in words
    workspace.items.set_category("stars", ["a"], "edge")
    assert "Add 22 edge cases." in workspace.plans.get("stars").advice


def test_plan_omits_excluded_items_of_its_own_project_only(workspace):
    categories = ["violation", "violation", "safe", "trap", "edge", "", ""]
    rows = [{"id": str(n), "text": f"Advert {n}", "category": category} for n, category in enumerate(categories)]
    for project in ("ads", "other"):
        workspace.projects.create(project)
        workspace.imports.add(project, rows)
    workspace.imports.resolve("ads", [{"id": id, "decision": "exclude"} for id in "035"])

    def count_items(project):
        plan = workspace.plans.get(project)
        return {part.category: part.items for part in plan.categories}, plan.uncategorised

    assert count_items("ads") == ({"violation": 1, "safe": 1, "trap": 0, "edge": 1}, 1)
    assert count_items("other") == ({"violation": 2, "safe": 1, "trap": 1, "edge": 1}, 2)


@pytest.mark.sqlite
@pytest.mark.parametrize("recall", [0, 1, 1.5, float("nan")])
def test_plan_rejects_recall_out_of_range(plans, recall):
    with pytest.raises(InvalidInputError) as error:
        plans.get("ads", recall=recall)

    assert error.value.field == "recall"


def test_pick_rotates_reasons_and_release_records_them(workspace, plans):
    result = plans.pick("ads", SCORED_ROWS, count=3)

    assert result.picked == {"models disagree": ["split"], "thin category": ["trap"], "near the threshold": ["near"]}
    assert workspace.items.get("ads", "near").metadata == {}
    for item_id in ("near", "split"):
        workspace.items.decide("ads", item_id, label="OK", rationale="Fine.")
    reason_counts = workspace.releases.create("ads", "v1").manifest["selection"]["chosen"]
    assert reason_counts == {"near the threshold": 1, "models disagree": 1}


@pytest.mark.sqlite
def test_pick_skips_duplicates_and_known_items_without_ids(workspace, plans):
    rows = [{name: value for name, value in row.items() if name != "id"} for row in SCORED_ROWS]
    assert plans.pick("ads", rows, dry_run=True).added == 5
    assert workspace.projects.get("ads").item_count == 0

    del rows[2]
    assert [plans.pick("ads", rows, count=3).added for _ in range(3)] == [3, 2, 0]


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("change", "options", "field", "value"),
    [
        ({"score_a": "high"}, {}, "file", "'score_a'"),
        ({}, {"threshold": 50}, "threshold", "50"),
        ({}, {"scores": ["nothing"]}, "scores", "'nothing'"),
        ({}, {"count": -7}, "count", "-7"),
        ({}, {"count": 0}, "count", "0"),
    ],
)
def test_pick_rejects_invalid_input(workspace, plans, change, options, field, value):
    with pytest.raises(InvalidInputError, match=value) as error:
        plans.pick("ads", [SCORED_ROWS[0] | change, *SCORED_ROWS[1:]], **options)

    assert error.value.field == field
    assert workspace.projects.get("ads").item_count == 0


@pytest.mark.sqlite
def test_plan_and_pick_commands_set_target_and_import(db, cli, team):
    assert "Add 12 traps." in cli("--db", db, "plan", "ads", "--size", "100")
    assert "cannot sum to 100%" in cli("--db", db, "plan", "ads", "--ranges", "10-20,10-20,10-20,10-20", status=2)
    assert cli("--db", db, "plan", "ads", "--mix", "recall", "--json")["categories"][0]["low"] == 0.6

    Path("pool.csv").write_bytes("本文;スコア\n一;0,4\n二;0,9\n".encode("cp932"))
    assert cli("--db", db, "pick", "ads", "pool.csv", "--json")["added"] == 2


@pytest.mark.sqlite
def test_plan_page_sets_target_and_imports(workspace, team, visit):
    owner, ranges = visit("owner"), {f"own_mix-{n}": "25" for n in range(8)}
    form = {"target_size": "40", "mix": "own", **ranges}

    assert (
        "cannot sum to 100%"
        in owner.post("/projects/ads/plan/", form | {"own_mix-0": "5", "own_mix-1": "5"}, 422).words
    )
    assert "Add 10 traps." in owner.post("/projects/ads/plan/", form).words

    file = io.BytesIO(b"text,score\na,0.4\nb,0.9\nc,0.1\n"), "pool.csv"
    page = owner.post("/projects/ads/plan/pick", {"file": file, "count": "2", "threshold": "0.5"})
    assert "Selected 2 of 3 rows" in page.words
