"""A failed call is not a prediction: nothing is scored or stored until it has been retried."""

import gzip
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import goldset
from goldset.errors import InvalidInputError
from goldset.tabular.blocks import serialize_array
from tests.support.errors import assert_raises
from tests.support.judge_examples import classify_ad, generate_item, make_ad_rows
from tests.support.llm_mock import make_error_response, make_verdict
from tests.support.synthetic_text import generate_text

JUDGES_URL = "/projects/ads/judges/"


def make_rows(count):
    return [
        row | {"text": row["text"] + generate_text(random.Random(row["id"]), "en", 80)} for row in make_ad_rows(count)
    ]


def fail_one_item(request):
    return make_error_response(500, "Overloaded") if "no. 1" in request.data["text"] else classify_ad(request)


def test_failed_call_exits_2_and_run_is_scored_only_after_resume(cli, mock, write, out):
    gold = write(make_ad_rows(6))
    command = "judge", "run", gold, "--base-url", mock.url, "--model", "judge-1", "--out", out
    mock.respond = fail_one_item

    result = cli(*command, "--json", status=2)

    assert result["failures"] == [{"reason": "HTTP 500: Overloaded", "call_count": 1, "item_ids": ["ad-001"]}]
    assert (result["error"]["code"], result["judged"]) == ("unavailable", 5)
    assert "HTTP 500: Overloaded" in cli(*command, status=2)
    for reader in (["score", gold, out], ["compare", gold, out, out], ["judge", "audit", gold, out]):
        assert cli(*reader, "--json", status=2)["error"]["field"] == "file"
    mock.respond = classify_ad
    assert cli(*command, "--json")["calls_made"] == 1
    assert cli("score", gold, out, "--json")["metrics"]["mcc"]["value"] == 1


def test_capped_run_is_not_scored_as_file_frame_or_answers(run, mock, write, out, tmp_path):
    gold = write(make_ad_rows(6))
    run(gold, max_calls=2)

    for source in (out, pd.read_json(out, lines=True)):
        with assert_raises(InvalidInputError, field="file"):
            goldset.score(gold, source)
    with assert_raises(InvalidInputError, field="file"):
        run(gold, answers=out, out=tmp_path / "grades.jsonl")


def test_one_failed_repeat_makes_the_item_incomplete(run, mock, write, lines):
    gold = write(make_ad_rows(2))
    mock.queue_responses(make_error_response(400), make_verdict("OK"))

    result = run(gold, repeats=2, concurrency=1)

    assert (result.errors, lines()["ad-000"]["prediction"]) == (1, None)
    version_1_lines = [line | {"status": "ok", "prediction": "OK", "error": None} for line in lines().values()]
    with assert_raises(InvalidInputError, field="file"):
        goldset.score(gold, write(version_1_lines, "old.jsonl"))


def test_incomplete_grading_has_no_mean(run, mock, write):
    answers = write([{"id": row["id"], "answer": "Fine."} for row in make_ad_rows(6)], "answers.jsonl")
    mock.queue_responses(make_error_response(400), make_verdict("5"))

    assert run(write(make_ad_rows(6)), answers=answers).mean_grade is None


def test_other_tools_error_status_counts_as_a_wrong_answer(write):
    rows = [{"id": "ad-000", "prediction": "OK", "status": "ok"}, {"id": "ad-001", "prediction": "", "status": "error"}]

    assert (
        goldset.score(write(make_ad_rows(2)), write(rows, "other.jsonl")).to_dict()["metrics"]["accuracy"]["value"]
        == 0.5
    )


def test_page_stores_no_run_or_audit_until_resumed(workspace, team, visit, mock):
    workspace.imports.add("ads", make_rows(6))
    workspace.releases.create("ads", "1")
    workspace.judges.add_endpoint("Local", base_url=mock.url, model="judge-1")
    mock.respond, engineer = fail_one_item, visit("engineer")

    page = engineer.post(JUDGES_URL + "run", {"endpoint": "Local", "version": "1", "repeats": 1, "start": ""})

    assert (workspace.runs.list("ads"), workspace.judges.task("ads", 1).result["audit"]) == ([], None)
    assert "HTTP 500: Overloaded 1 ad-001" in page.words
    with assert_raises(InvalidInputError, field="file"):
        workspace.runs.add("ads", "1", list(map(json.loads, workspace.judges.run_file("ads", 1))))
    mock.respond = classify_ad
    engineer.post(page.main.form["action"])
    assert [run.report.to_dict()["metrics"]["mcc"]["value"] for run in workspace.runs.list("ads")] == [1]


def test_incomplete_run_stored_by_version_1_leaves_the_leaderboard(tmp_path):
    path = tmp_path / "goldset.db"
    path.write_bytes(gzip.decompress((Path(__file__).parents[1] / "stored/0001/database.gz").read_bytes()))
    query = "SELECT r.id, p.name, v.version FROM runs r, releases v, projects p "
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        conditions = "WHERE v.id = r.release_id AND p.id = v.project_id AND NOT r.holdout"
        run_id, project, version = connection.execute(query + conditions).fetchone()
        errors = serialize_array(pa.array(["The endpoint gave no reply: HTTP 500", "The model refused to answer.", ""]))
        connection.execute("INSERT OR REPLACE INTO run_blocks VALUES (?, 'error', 0, ?)", (run_id, errors))

    with goldset.open(path) as workspace:
        leaderboard = workspace.runs.leaderboard(project, version)
        assert leaderboard is None or run_id not in [report.run_id for report in leaderboard.runs]
        assert workspace.runs.get(project, run_id).failed_item_count == 1
        with pytest.raises(InvalidInputError) as error:
            workspace.runs.score(project, version, f"run:{run_id}")
    assert error.value.field == "run"


def test_failed_prelabelling_exits_2_and_resumes_into_one_batch(cli, db, workspace, team, visit, mock):
    workspace.imports.add("ads", [{"id": row["id"], "text": row["text"]} for row in make_ad_rows(6)])
    command = "--db", db, "generate", "ads", "--label", "--base-url", mock.url, "--model", "judge-1", "--json"
    mock.respond = fail_one_item

    result = cli(*command, status=2)

    assert (result["batch"], result["errors"], result["failures"][0]["item_ids"]) == (None, 1, ["ad-001"])
    assert "judge-1 Unfinished" in visit("owner").get(JUDGES_URL).words
    mock.respond, mock.requests = classify_ad, []
    assert (cli(*command)["added"], len(mock.requests)) == (6, 1)
    assert [task.is_finished for task in workspace.judges.tasks("ads").rows] == [True]


@pytest.mark.sqlite
def test_failed_drafting_stores_nothing_until_resumed(workspace, team, mock):
    options = {"base_url": mock.url, "model": "m", "count": 3, "categories": ["safe"], "rubric": "No cures."}
    mock.respond = lambda request: (
        make_error_response(400) if request.data["variation"] == 2 else generate_item(request)
    )

    failed = workspace.judges.generate("ads", **options)
    mock.respond = generate_item
    resumed = workspace.judges.generate("ads", **options)

    assert (failed.added, failed.errors, resumed.added, len(mock.requests)) == (0, 1, 3, 4)
