"""The holdout is scored on request, and an engineer's submission reveals one bit."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import goldset
from goldset.errors import ConflictError, ForbiddenError, InvalidInputError
from goldset.tabular.sources import Upload

ITEM_IDS = [f"ad-{index:02}" for index in range(40)]
LABELS = {item_id: ("NG", "OK")[index % 2] for index, item_id in enumerate(ITEM_IDS)}


def make_predictions(wrong_ids=(), item_ids=ITEM_IDS):
    rows = [f"{item_id},{0.9 if (LABELS[item_id] == 'NG') != (item_id in wrong_ids) else 0.1}" for item_id in item_ids]
    return Upload("model.csv", "\n".join(["id,score", *rows]).encode())


def get_used_count(team):
    return team.engineer.runs.get_holdout_status("ads").used


@pytest.fixture
def holdout_ids(team):
    rows = [
        {"id": item_id, "text": f"Advert {7 ** (index + 9)}", "gold": label, "rationale": f"Reason for {item_id}"}
        for index, (item_id, label) in enumerate(LABELS.items())
    ]
    team.owner.imports.add("ads", rows)
    team.owner.releases.create("ads", "v1", holdout=0.5)
    gold = team.owner.releases.gold("ads", "v1")
    return gold.filter_items(gold.holdout).ids.to_pylist()


@pytest.fixture
def gated_team(team, holdout_ids):
    team.owner.projects.change_settings("ads", acceptance_gates=["accuracy>=0.9"])
    return team


@pytest.mark.sqlite
def test_default_split_is_public(team, holdout_ids):
    report = team.engineer.runs.score("ads", "v1", make_predictions(holdout_ids))

    assert (report.items, report.metrics["mcc"].value, report.holdout) == (20, 1, None)
    assert get_used_count(team) == 0


@pytest.mark.sqlite
def test_holdout_only_file_fails_completeness_gates(team, holdout_ids):
    predictions = make_predictions(item_ids=holdout_ids)

    for options in ({}, {"split": "all"}):
        with pytest.raises(InvalidInputError) as error:
            team.owner.runs.score("ads", "v1", predictions, gates=["missing<=0", "answer_rate>=0.99"], **options)
        assert error.value.field == "split"
    assert team.owner.runs.score("ads", "v1", predictions, gates=["missing<=0"], split="holdout").passed


@pytest.mark.sqlite
def test_plain_gate_and_baseline_must_hold_on_both_splits(team, holdout_ids):
    def score_run(**options):
        return team.owner.runs.score("ads", "v1", make_predictions(holdout_ids[:5]), **options)

    implied = score_run(gates=["accuracy>=0.9", "holdout.accuracy>=0.7"])

    assert [(gate.passed, gate.value) for gate in implied.gates] == [(False, 0.75), (True, 0.75)]
    assert score_run(gates=["accuracy>=0.9"], baseline=make_predictions()).passed
    assert not score_run(split="all", baseline=make_predictions()).passed
    with pytest.raises(InvalidInputError) as error:
        score_run(split="public", gates=["holdout.mcc>=0"])
    assert error.value.field == "split"


@pytest.mark.sqlite
def test_run_page_agrees_with_score_on_gates(team, holdout_ids, visit):
    gates = ["holdout.accuracy>=0.9", "f3>=0.9"]
    report = team.owner.runs.score("ads", "v1", make_predictions(), gates=gates)

    page = visit("owner").get(f"/projects/ads/runs/{report.run_id}", gates=",".join(gates))

    assert report.passed
    assert (page.words.count("Gate passed"), page.words.count("Gate failed")) == (2, 0)
    visit("engineer").get(f"/projects/ads/runs/{report.run_id}", gates=gates[0], status=403)


@pytest.mark.sqlite
def test_engineer_receives_no_holdout_metrics(team, holdout_ids):
    team.engineer.runs.score("ads", "v1", make_predictions(), gates=["mcc>=0"])
    team.owner.runs.score("ads", "v1", make_predictions(holdout_ids[:3]), gates=["holdout.mcc>=0"])

    reports = [run.report for run in team.engineer.runs.list("ads") if run.holdout]

    assert [(report.metrics, report.counts) for report in reports] == [({}, None)]
    assert team.engineer.runs.leaderboard("ads", "v1", holdout=True) is None


def test_submission_returns_only_the_acceptance_result(gated_team, holdout_ids):
    passing, *failing = (
        gated_team.engineer.runs.score("ads", "v1", make_predictions(holdout_ids[:count]), split="holdout", pick="f1")
        for count in (2, 3, 9)
    )

    assert (passing.passed, passing.submission.status, passing.submission.remaining) == (True, "passed", 9)
    assert [(report.passed, report.submission.status) for report in failing] == [(False, "failed")] * 2
    first, second = ({**report.to_dict(), "run_id": None, "submission": None} for report in failing)
    assert first == second
    assert (passing.metrics, passing.to_frame().empty) == ({}, True)
    assert "passed on the holdout" in passing.to_html()
    assert "passed on the holdout" in passing.to_markdown()
    assert gated_team.owner.runs.report("ads", passing.run_id).metrics["accuracy"].value == 0.9


@pytest.mark.sqlite
def test_split_all_passes_only_if_public_gates_and_submission_pass(gated_team, holdout_ids):
    public_ids = sorted(set(ITEM_IDS) - set(holdout_ids))

    reports = [
        gated_team.engineer.runs.score("ads", "v1", make_predictions(wrong_ids), split="all", gates=["mcc>=0.9"])
        for wrong_ids in ((), public_ids[:5], holdout_ids[:5])
    ]

    assert [[verdict.passed for verdict in report.gates] for report in reports] == [
        [True, True],
        [False, True],
        [True, False],
    ]
    assert get_used_count(gated_team) == 2


@pytest.mark.sqlite
def test_engineer_cannot_query_the_holdout_in_other_ways(gated_team, holdout_ids):
    runs = gated_team.engineer.runs
    first, second = (runs.add("ads", "v1", make_predictions(holdout_ids[:count]), split="all") for count in (1, 5))
    references, holdout_run_ids = [f"run:{first.id}", f"run:{second.id}"], [first.other_part, second.other_part]
    for run_id in holdout_run_ids:
        gated_team.owner.runs.publish("ads", run_id)

    for attempt in (
        lambda: runs.score("ads", "v1", references[0], gates=["holdout.tp>=5"]),
        lambda: runs.score("ads", "v1", references[0], split="holdout", gates=["tp>=5"]),
        lambda: runs.score("ads", "v1", references[0], split="holdout", baseline=references[1]),
        lambda: runs.score("ads", "v1", references[0], split="all", with_holdout=True),
        lambda: runs.compare("ads", "v1", references, split="all"),
        lambda: runs.compare_stored("ads", holdout_run_ids),
        lambda: runs.report("ads", first.other_part, gates=["tp>=5"]),
        lambda: runs.items("ads", first.other_part),
        lambda: runs.drift("ads", *holdout_run_ids),
        lambda: runs.publish("ads", first.other_part, published=False),
        lambda: runs.decide("ads", first.other_part, passed=True),
    ):
        with pytest.raises(ForbiddenError):
            attempt()
    assert get_used_count(gated_team) == 2


def test_quota_survives_run_removal_and_a_new_release(team, holdout_ids):
    team.owner.projects.change_settings("ads", holdout_runs=2)
    runs = team.engineer.runs
    team.owner.runs.add("ads", "v1", make_predictions(holdout_ids[:9]), split="all")
    first, second = (runs.add("ads", "v1", make_predictions([item_id]), split="all") for item_id in holdout_ids[:2])
    runs.remove("ads", second.id)
    team.owner.releases.create("ads", "v2")

    for version, source, options in (
        ("v1", make_predictions(), {"keep": False}),
        ("v1", f"run:{first.id}", {"threshold": 0.95}),
        ("v2", make_predictions(), {}),
    ):
        with pytest.raises(InvalidInputError) as error:
            runs.score("ads", version, source, split="holdout", **options)
        assert error.value.field == "split"

    assert runs.score("ads", "v1", make_predictions(holdout_ids[:1]), split="holdout").submission.remaining == 0
    assert runs.score("ads", "v2", make_predictions(), gates=["mcc>=1"]).passed
    assert [record.run_id for record in runs.get_holdout_status("ads").submissions] == [None, first.other_part]


def test_quota_is_exact_under_concurrency(gated_team, holdout_ids):
    gated_team.owner.projects.change_settings("ads", holdout_runs=3)

    def submit_run(item_id):
        try:
            gated_team.engineer.runs.score("ads", "v1", make_predictions([item_id]), split="holdout")
        except InvalidInputError:
            return False
        return True

    with ThreadPoolExecutor(6) as executor:
        accepted_count = sum(executor.map(submit_run, holdout_ids[:6]))

    assert accepted_count == get_used_count(gated_team) == len(gated_team.owner.runs.list("ads")) == 3


@pytest.mark.sqlite
def test_changed_gates_need_a_new_submission(gated_team, holdout_ids):
    def submit_run():
        return gated_team.engineer.runs.score("ads", "v1", make_predictions(holdout_ids[:1]), split="holdout").passed

    assert [submit_run(), submit_run(), get_used_count(gated_team)] == [True, True, 1]
    gated_team.owner.projects.change_settings("ads", acceptance_gates=["accuracy>=1"])
    assert [submit_run(), get_used_count(gated_team)] == [False, 2]


def test_submission_without_gates_waits_for_the_owner(team, holdout_ids):
    reports = [
        team.engineer.runs.score("ads", "v1", make_predictions(holdout_ids[:count]), split="holdout")
        for count in (9, 8, 1)
    ]
    assert {(report.passed, report.submission.status) for report in reports} == {(False, "pending")}

    team.owner.runs.decide("ads", reports[0].run_id, passed=True)
    team.owner.projects.change_settings("ads", acceptance_gates=["accuracy>=0.9"])

    assert [team.engineer.runs.report("ads", report.run_id).passed for report in reports] == [True, False, True]
    with pytest.raises(ConflictError):
        team.owner.runs.decide("ads", reports[1].run_id, passed=True)


@pytest.mark.sqlite
@pytest.mark.parametrize("gate", ["recal>=0.9", "mcc>=baseline", "trp.fpr<=0.1"])
def test_invalid_acceptance_gate_is_rejected(team, gate):
    with pytest.raises(InvalidInputError) as error:
        team.owner.projects.change_settings("ads", acceptance_gates=[gate])

    assert error.value.field == "acceptance_gates"


@pytest.mark.sqlite
def test_ranking_submission_does_not_reveal_queries_without_relevant_documents(workspace):
    workspace.projects.create("search", kind="relevance")
    workspace.people.add("search", "engineer", "engineer")
    rows = [{"id": f"d{n}", "text": f"{7**n}", "query": f"q{n // 4}", "gold": "0"} for n in range(24)]
    workspace.imports.add("search", rows)
    workspace.releases.create("search", "v1", holdout=0.5)
    workspace.projects.change_settings("search", acceptance_gates=["ndcg@10>=0.5"])
    run = [{"id": f"d{n}", "score": f"{n}"} for n in range(24)]

    report = workspace.acting_as("engineer").runs.score("search", "v1", run, split="holdout")

    assert (report.items, report.submission.status, list(report.notes)) == (12, "failed", [])


@pytest.mark.sqlite
def test_scoring_each_split_then_both_stores_one_run(team, holdout_ids):
    public, holdout, both = (
        team.owner.runs.score("ads", "v1", make_predictions(), split=split) for split in ("public", "holdout", "all")
    )

    assert (both.run_id, both.holdout.run_id) == (public.run_id, holdout.run_id)
    assert team.owner.runs.score("ads", "v1", make_predictions()).run_id == public.run_id
    assert len(team.owner.runs.list("ads")) == 2


@pytest.mark.sqlite
def test_pages_show_quota_and_let_the_owner_decide_and_publish(team, holdout_ids, visit):
    engineer, owner, base = visit("engineer"), visit("owner"), "/projects/ads/runs"
    upload = io.BytesIO(make_predictions(holdout_ids[:3]).data), "model.csv"
    assert "10 of 10" in engineer.get(f"{base}/").words

    submitted = engineer.post(f"{base}/upload?version=v1", {"file": upload, "split": "holdout"})
    assert "Waiting for the owner" in submitted.words
    assert "9 of 10" in submitted.words
    assert "Waiting for the owner" in owner.get(f"{base}/").words
    (run,) = team.owner.runs.list("ads")
    owner.post(f"{base}/{run.id}/decide", {"result": "passed"})
    page = engineer.get(f"{base}/{run.id}").words
    assert "passed on the holdout" in page
    assert "MCC" not in page

    owner.post(f"{base}/{run.id}/publish", {"published": "1"})
    assert "85.0%" in engineer.get(f"{base}/{run.id}").words
    assert "MCC" in engineer.get(f"{base}/", version="v1", holdout=1).words
    assert not team.engineer.runs.report("ads", run.id).mistakes

    reason = f"Reason for {holdout_ids[0]}"
    assert reason in owner.get(f"{base}/{run.id}").words
    assert reason not in owner.client.get(f"{base}/{run.id}?format=html").text
    assert reason in owner.client.get(f"{base}/{run.id}?format=html&with_holdout=1").text


@pytest.mark.sqlite
def test_commands_set_gates_decide_and_publish(team, holdout_ids, cli, db):
    run_id = team.engineer.runs.add("ads", "v1", make_predictions(), split="holdout").id

    cli("--db", db, "run", "decide", "ads", run_id, "fail")
    cli("--db", db, "run", "publish", "ads", run_id)
    cli("--db", db, "project", "set", "ads", "--acceptance-gate", "mcc>=0.5", "--acceptance-gate", "fp<=1")

    status = cli("--db", db, "run", "submissions", "ads", "--json")
    assert (status["acceptance_gates"], status["submissions"][0]["status"]) == (["mcc>=0.5", "fp<=1"], "failed")
    assert team.engineer.runs.report("ads", run_id).metrics["mcc"].value == 1
    cli("--db", db, "project", "set", "ads", "--acceptance-gate", "")
    assert "Acceptance gates: none" in cli("--db", db, "run", "submissions", "ads")


@pytest.mark.sqlite
@pytest.mark.parametrize("gold", ["ads@v1", "full.zip"])
def test_holdout_rationales_are_written_only_with_holdout_flag(team, holdout_ids, cli, db, tmp_path, gold):
    team.owner.releases.export("ads", "v1", tmp_path / "full.zip", with_holdout=True)
    (tmp_path / "model.csv").write_bytes(make_predictions(holdout_ids[:1]).data)
    command = "--db", db, "score", gold, "model.csv", "--gate", "holdout.mcc>=0", "--json"

    def find_rationale(*options):
        report = cli(*command, "--report", "report.html", "--mistakes", "mistakes.csv", *options)
        outputs = [json.dumps(report), *((tmp_path / name).read_text() for name in ("report.html", "mistakes.csv"))]
        return [f"Reason for {holdout_ids[0]}" in output for output in outputs]

    assert find_rationale() == find_rationale("--split", "holdout") == [False] * 3
    assert find_rationale("--with-holdout") == [True] * 3


@pytest.mark.sqlite
def test_export_without_holdout_answers_scores_only_the_public_split(team, holdout_ids, tmp_path):
    team.owner.releases.export("ads", "v1", tmp_path / "public.zip")

    assert goldset.score(tmp_path / "public.zip", make_predictions()).items == 20
    with pytest.raises(InvalidInputError) as error:
        goldset.score(tmp_path / "public.zip", make_predictions(), split="all")
    assert error.value.field == "split"


def test_holdout_runs_stored_by_first_version_follow_the_rule(workspace):
    workspace.upkeep.restore(Path(__file__).parents[2] / "stored/0001-full/goldset.backup")
    runs = workspace.acting_as("engineer").runs
    stored_runs = runs.list("shop")
    holdout_runs = [run for run in stored_runs if run.holdout]
    submitted = next(run for run in holdout_runs if run.created_by == "engineer")

    assert [run.report.metrics for run in holdout_runs] == [{}] * len(holdout_runs)
    used_count = runs.get_holdout_status("shop").used
    assert used_count == 1
    for split, run_id in (("holdout", submitted.id), ("public", submitted.other_part)):
        assert runs.score("shop", submitted.version, f"run:{submitted.id}", split=split).run_id == run_id
    assert (submitted.report.submission.status, runs.get_holdout_status("shop").used) == ("pending", used_count)


@pytest.mark.sqlite
def test_settings_page_sets_acceptance_gates(team, visit):
    owner, url = visit("owner"), "/projects/ads/settings/holdout"

    owner.post(url, {"holdout_runs": 3, "acceptance_gates": "recal>=0.9"}, status=422)
    owner.post(url, {"holdout_runs": 3, "acceptance_gates": "recall>=0.9\r\n\r\ntrap.fpr<=0.1"})

    status = team.engineer.runs.get_holdout_status("ads")
    assert (status.quota, status.acceptance_gates) == (3, ("recall>=0.9", "trap.fpr<=0.1"))


@pytest.mark.sqlite
@pytest.mark.parametrize(("passed", "expected_status"), [(True, "passed"), (False, "failed")])
def test_api_decision_resolves_a_pending_submission_once(team, holdout_ids, api, passed, expected_status):
    run_id = team.engineer.runs.add("ads", "v1", make_predictions(), split="holdout").id
    owner, engineer, path = api("owner"), api("engineer"), f"runs/{run_id}/decision"

    owner("PUT", path, 204, json={"passed": passed})
    error = owner("PUT", path, 409, json={"passed": not passed})["error"]

    assert (error["code"], error["field"]) == ("conflict", "run")
    report = engineer("GET", f"runs/{run_id}")["report"]
    assert (report["submission"]["status"], report["passed"], report["metrics"]) == (expected_status, passed, {})


@pytest.mark.sqlite
def test_api_publication_shows_and_hides_holdout_metrics(team, holdout_ids, api):
    run_id = team.engineer.runs.add("ads", "v1", make_predictions(holdout_ids[:3]), split="holdout").id
    owner, engineer, path = api("owner"), api("engineer"), f"runs/{run_id}"

    owner("PUT", f"{path}/publication", 204, json={"published": True})
    run = engineer("GET", path)
    assert (run["published"], run["report"]["metrics"]["accuracy"]["value"]) == (True, 0.85)
    engineer("GET", f"{path}/items", 403)

    owner("PUT", f"{path}/publication", 204, json={"published": False})
    run = engineer("GET", path)
    assert (run["published"], run["report"]["metrics"]) == (False, {})


@pytest.mark.sqlite
@pytest.mark.parametrize(("resource", "key"), [("decision", "passed"), ("publication", "published")])
def test_api_decision_and_publication_reject_invalid_requests(team, holdout_ids, api, resource, key):
    run_id = team.engineer.runs.add("ads", "v1", make_predictions(), split="holdout").id
    public_run_id = team.engineer.runs.add("ads", "v1", make_predictions(ITEM_IDS[:9])).id
    owner, path = api("owner"), f"runs/{run_id}/{resource}"

    responses = [
        api("engineer")("PUT", path, 403, json={key: True}),
        owner("PUT", path, 422, json={}),
        owner("PUT", path, 422, json={key: "maybe"}),
        owner("PUT", f"runs/{public_run_id}/{resource}", 404, json={key: True}),
        owner("PUT", f"runs/999/{resource}", 404, json={key: True}),
    ]

    assert [(response["error"]["code"], response["error"]["field"]) for response in responses] == [
        ("forbidden", None),
        ("invalid_input", key),
        ("invalid_input", key),
        ("not_found", "run"),
        ("not_found", "run"),
    ]
    run = team.owner.runs.get("ads", run_id)
    assert (run.published, run.report.submission.status) == (False, "pending")
