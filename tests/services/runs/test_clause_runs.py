"""Stored runs keep their clauses, and a holdout submission reveals nothing about them."""

import pytest

from goldset.errors import ForbiddenError, InvalidInputError
from goldset.tabular.sources import Upload

CODES = ["PRICE", "HEALTH"]
CLAUSES = {f"ad-{index:02}": ("PRICE", "HEALTH", "")[index % 3] for index in range(60)}
SWAPPED = {"PRICE": "HEALTH", "HEALTH": "PRICE"}


def make_run(replacements):
    rows = [f"{item_id},{replacements.get(code, code)}" for item_id, code in CLAUSES.items()]
    return Upload("model.csv", "\n".join(["id,clauses", *rows]).encode())


@pytest.fixture(autouse=True)
def release(team):
    team.owner.policy.import_file("ads", [{"code": code, "title": code.title()} for code in CODES])
    rows = [
        {"id": item_id, "text": f"Advert {7 ** (index + 9)}", "gold": "NG" if code else "OK", "clauses": code}
        for index, (item_id, code) in enumerate(CLAUSES.items())
    ]
    team.owner.imports.add("ads", rows)
    team.owner.releases.create("ads", "v1", holdout=0.5)


def test_runs_that_differ_only_in_clauses_are_stored_separately(team):
    runs = team.engineer.runs
    right, wrong = (runs.score("ads", "v1", make_run(codes)) for codes in ({}, {"PRICE": "COST"}))

    rescored = runs.score("ads", "v1", f"run:{wrong.run_id}")

    assert right.run_id != wrong.run_id == rescored.run_id
    assert rescored.per_clause == wrong.per_clause == runs.report("ads", wrong.run_id).per_clause
    assert rescored.clause_summary.unknown_codes == {"COST": wrong.per_clause["PRICE"].counts["fn"]}
    assert runs.leaderboard("ads", "v1").best[-1].run == f"{right.run} (1)"


@pytest.mark.sqlite
def test_stored_run_keeps_clause_scores_and_thresholds(team):
    rows = [f"{item_id},{0.4 if code == 'PRICE' else 0.1}" for item_id, code in CLAUSES.items()]
    upload = Upload("scores.csv", "\n".join(["id,cost", *rows]).encode())
    runs = team.engineer.runs

    default = runs.score("ads", "v1", upload, clause_columns=["cost"], map={"cost": "PRICE"})
    lowered = runs.score("ads", "v1", f"run:{default.run_id}", clause_thresholds={"PRICE": 0.3})

    assert default.run_id != lowered.run_id
    assert [report.per_clause["PRICE"].metrics["recall"].value for report in (default, lowered)] == [0, 1]
    assert runs.score("ads", "v1", f"run:{lowered.run_id}").per_clause["PRICE"].threshold == 0.3
    assert runs.report("ads", default.run_id, pick="f2").per_clause["PRICE"].picked.threshold == 0.4
    with pytest.raises(InvalidInputError) as error:
        runs.score("ads", "v1", upload, clause_columns=["cost"])
    assert error.value.field == "clause_columns"


@pytest.mark.sqlite
def test_submission_reveals_only_whether_clause_gates_passed(team):
    team.owner.projects.change_settings("ads", acceptance_gates=["clause:PRICE.recall>=0.9", "clause_micro_f1>=0.9"])
    runs = team.engineer.runs

    right, wrong = (runs.score("ads", "v1", make_run(codes), split="holdout") for codes in ({}, SWAPPED))
    team.owner.runs.publish("ads", wrong.run_id)
    published = runs.report("ads", wrong.run_id)

    assert (right.passed, wrong.passed, runs.get_holdout_status("ads").used) == (True, False, 2)
    assert (wrong.metrics, wrong.per_clause, wrong.clause_summary) == ({}, {}, None)
    assert (published.metrics["clause_micro_f1"].value, published.per_clause, published.clause_summary) == (0, {}, None)
    with pytest.raises(ForbiddenError):
        runs.score("ads", "v1", make_run({}), gates=["holdout.clause:PRICE.recall>=0.5"])
