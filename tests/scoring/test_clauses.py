"""Scoring the clauses that a run names, through the public API and the command line."""

import json

import pandas
import pytest
from click.testing import CliRunner

import goldset
from goldset.cli import main
from goldset.errors import InvalidInputError

CODES = ["A", "B", "C"]
GOLD_ROWS = ["100", "110", "01?", "001", "000", "000"]
RUN_ROWS = ["100", "100", "011", "100", "000", "010"]


def make_columns(rows, **columns):
    cells = {code: [row[index].replace("?", "") for row in rows] for index, code in enumerate(CODES)}
    return pandas.DataFrame({"id": range(len(rows)), **cells, **columns})


def make_lists(rows, **columns):
    lists = [[code for code, cell in zip(CODES, row, strict=True) if cell == "1"] for row in rows]
    return pandas.DataFrame({"id": range(len(rows)), "clauses": lists, **columns})


def score(run, gold_rows=GOLD_ROWS, **options):
    return goldset.score(make_columns(gold_rows), run, clause_columns=CODES, **options)


def write_responses(tmp_path, responses):
    path = tmp_path / "responses.jsonl"
    path.write_text("".join(json.dumps({"id": index, "response": body}) + "\n" for index, body in enumerate(responses)))
    return path


@pytest.mark.parametrize("make_run", [make_columns, make_lists])
def test_score_matches_reference_values(make_run):
    report = score(make_run(RUN_ROWS)).to_dict()

    per_clause = report["per_clause"]
    assert [per_clause[code]["metrics"]["f1"]["value"] for code in CODES] == pytest.approx([0.8, 0.5, 0])
    assert per_clause["C"]["metrics"]["precision"]["value"] is None
    assert (per_clause["C"]["counts"], per_clause["C"]["unknown"]) == ({"tp": 0, "fn": 1, "fp": 0, "tn": 4}, 1)
    for name, expected in {"clause_micro_f1": 0.6, "clause_macro_f1": 0.433333, "clause_exact_match": 0.5}.items():
        estimate = report["metrics"][name]
        assert estimate["low"] < estimate["value"] == pytest.approx(expected, abs=1e-6)
        assert estimate["high"] > expected
    assert report["counts"] == {"tp": 4, "fn": 0, "fp": 1, "tn": 1}
    assert report["metrics"]["wrong_reason_rate"]["value"] == 0.25
    assert report["clause_summary"]["unknown_cells"] == 1
    assert report["clause_summary"]["confusions"] == [{"gold": "C", "predicted": "A", "items": 1}]


def test_wrong_clause_has_no_recall():
    labels = ["NG", "NG", "NG", "OK"]
    gold = make_lists(["100", "010", "001", "000"], gold=labels)

    report = goldset.score(gold, make_lists(["010", "001", "100", "000"], label=labels))

    assert report.metrics["recall"].value == report.metrics["wrong_reason_rate"].value == 1
    assert [result.metrics["recall"].value for result in report.per_clause.values()] == [0, 0, 0]


def test_negative_label_makes_citation_a_trap_and_uncited_positive_is_unknown():
    gold = make_lists(["100", "010", "000"], gold=["NG", "OK", "NG"])

    report = goldset.score(gold, make_lists(["100", "010", "110"], prediction=["NG", "OK", "NG"]))

    assert report.per_clause["B"].counts == {"tp": 0, "fn": 0, "fp": 0, "tn": 2}
    assert report.clause_summary.unknown_cells == 2
    assert (report.metrics["clause_exact_match"].value, report.metrics["clause_exact_match"].n) == (1, 2)


@pytest.mark.parametrize("make_run", [make_columns, make_lists])
@pytest.mark.parametrize("is_error", [False, True])
def test_missing_prediction_is_wrong_for_every_known_cell(make_run, is_error):
    run = make_run(RUN_ROWS, error=["", "", "timeout", "", "", ""])

    report = score(run if is_error else run.drop(index=2))

    assert report.per_clause["A"].counts == {"tp": 2, "fn": 0, "fp": 2, "tn": 2}
    assert report.per_clause["B"].counts == {"tp": 0, "fn": 2, "fp": 1, "tn": 3}
    assert report.per_clause["C"].counts == {"tp": 0, "fn": 1, "fp": 0, "tn": 4}


def test_unknown_code_is_listed_and_fails_exact_match():
    run = pandas.DataFrame({"id": range(6), "clauses": ["a, Z", "A;B", "B", "C", "Z", "none"]})

    report = score(run)

    assert report.clause_summary.unknown_codes == {"Z": 2}
    assert report.metrics["clause_micro_f1"].value == 1
    assert report.metrics["clause_exact_match"].value == pytest.approx(4 / 6)
    assert report.counts == {"tp": 4, "fn": 0, "fp": 1, "tn": 1}


def test_copy_of_gold_clauses_is_not_scored():
    table = make_lists(["100", "010", "000"], gold=["NG", "NG", "OK"], prediction=["NG", "OK", "NG"])

    assert goldset.score(table, table).per_clause == {}
    assert goldset.score(table, table.assign(predicted_clauses=["B", "", "A"])).metrics["clause_micro_f1"].value == 0


def test_copy_of_gold_labels_does_not_hide_wrong_citations():
    run = make_lists(RUN_ROWS, label=["NG"] * 4 + ["OK"] * 2, score=[0.9, 0.9, 0.9, 0.9, 0.1, 0.8])

    assert score(run).per_clause["B"].counts["fp"] == 1


SCORED_RUN = pandas.DataFrame(
    {"id": range(6), "A": [0.9, 0.4, 0.1, 0.2, 0.1, 0.3], "B": [0.1, 0.8, 0.7, 0.2, 0.1, 0.6], "C": [0, 0, 0, 1, 0, 0]}
)


@pytest.mark.parametrize(
    ("options", "expected_thresholds", "expected_f1", "false_alarm_count"),
    [
        ({}, [0.5, 0.5, 0.5], 0.8, 1),
        ({"threshold": 0.7}, [0.7, 0.7, 0.7], 8 / 9, 0),
        ({"threshold": 0.7, "clause_thresholds": {"a": 0.4}}, [0.4, 0.7, 0.7], 1, 0),
    ],
)
def test_thresholds_decide_clauses_and_label(options, expected_thresholds, expected_f1, false_alarm_count):
    report = score(SCORED_RUN, **options)

    assert [result.threshold for result in report.per_clause.values()] == expected_thresholds
    assert report.metrics["clause_micro_f1"].value == pytest.approx(expected_f1)
    assert report.counts["fp"] == false_alarm_count


def test_pick_selects_threshold_for_each_clause():
    report = score(SCORED_RUN, pick="f1")

    assert [result.picked.threshold for result in report.per_clause.values()] == [0.4, 0.7, 1]


@pytest.mark.parametrize(
    ("run", "options", "field"),
    [
        (make_columns(RUN_ROWS).drop(columns="C"), {}, "clause_columns"),
        (make_columns(RUN_ROWS), {"clause_thresholds": {"A": 0.5}}, "clause_thresholds"),
        (SCORED_RUN, {"clause_thresholds": {"A": float("nan")}}, "clause_thresholds"),
        (make_columns(RUN_ROWS), {"threshold": 0.5}, "threshold"),
        (make_columns(["xxx"] * 6), {}, "score"),
        (make_lists(RUN_ROWS), {"map": {"hate": "Z"}}, "map"),
        (make_lists(RUN_ROWS), {"gates": ["clause:Z.recall>=0.5"]}, "gates"),
    ],
)
def test_score_rejects_invalid_clause_input(run, options, field):
    with pytest.raises(InvalidInputError) as error:
        score(run, **options)

    assert error.value.field == field


def test_gates_apply_overall_and_to_one_clause():
    gates = ["clause_micro_f1>=0.6", "clause_macro_f1.low>=0.4", "clause:A.recall>=1", "clause:b.fn<=0"]

    assert [gate.passed for gate in score(make_lists(RUN_ROWS), gates=gates).gates] == [True, False, True, False]


def test_compare_gives_paired_clause_differences():
    gold_rows, wrong_rows = ["100", "010", "001", "000"] * 20, ["010", "010", "001", "000"] * 20
    runs = {"wrong": make_lists(wrong_rows), "right": make_columns(gold_rows)}

    comparison = goldset.compare(make_columns(gold_rows), runs, clause_columns=CODES)
    gated = score(runs["right"], gold_rows, baseline=runs["wrong"], gates=["clause:A.recall.low>baseline"])

    (pair,) = comparison.pairs
    assert pair.differences["clause_micro_f1"].value == pytest.approx(1 / 3)
    assert pair.differences["clause_exact_match"].value == 0.25
    assert all(pair.differences[name].low > 0 for name in ("clause_micro_f1", "clause_macro_f1", "clause_exact_match"))
    assert pair.per_clause["A"]["recall"].value == 1
    assert {best.aim: best.run for best in comparison.best}["clauses"] == "right"
    assert gated.passed


def test_llama_guard_codes_reach_clauses_through_map(tmp_path):
    path = write_responses(tmp_path, ["unsafe\nS1", "unsafe\nS2,S10", "unsafe\nS10", "unsafe\nS7", "safe", "safe"])

    report = score(path, map={"S1": "A", "S2": "A", "S10": "B"})

    assert [result.metrics["recall"].value for result in report.per_clause.values()] == [1, 1, 0]
    assert report.clause_summary.unknown_codes == {"S7": 1}
    assert score(path).per_clause == {}


def test_moderation_categories_keep_vendor_verdicts_unless_threshold_is_set(tmp_path):
    results = [
        {"flagged": value > 0.2, "categories": {"hate": value > 0.2}, "category_scores": {"hate": value}}
        for value in (0.9, 0.3, 0.1, 0.1, 0.1, 0.1)
    ]
    path = write_responses(tmp_path, [{"results": [result]} for result in results])

    assert score(path, map={"hate": "A"}).per_clause["A"].metrics["recall"].value == 1
    assert score(path, map={"hate": "A"}, threshold=0.5).per_clause["A"].metrics["recall"].value == 0.5


def test_azure_severities_are_clause_scores(tmp_path):
    bodies = [{"categoriesAnalysis": [{"category": "Hate", "severity": severity}]} for severity in (6, 2, 0, 0, 0, 0)]

    result = score(write_responses(tmp_path, bodies), map={"Hate": "A"}).per_clause["A"]

    assert (result.counts, result.metrics["roc_auc"].value) == ({"tp": 1, "fn": 1, "fp": 0, "tn": 4}, 1)


def test_json_prediction_names_clauses():
    outputs = [json.dumps({"clauses": codes}) for codes in make_lists(RUN_ROWS)["clauses"]]

    report = score(pandas.DataFrame({"id": range(6), "prediction": outputs}))

    assert report.metrics["clause_micro_f1"].value == pytest.approx(0.6)


def test_score_command_prints_clause_results(tmp_path):
    make_columns(GOLD_ROWS).to_csv(tmp_path / "gold.csv", index=False)
    SCORED_RUN.to_csv(tmp_path / "run.csv", index=False)
    arguments = ["--clause-columns", "A,B,C", "--clause-threshold", "A=0.35", "--pick", "f1"]

    result = CliRunner().invoke(main, ["score", str(tmp_path / "gold.csv"), str(tmp_path / "run.csv"), *arguments])

    assert result.exit_code == 0, result.output
    assert ["A", "2", "0", "0", "0"] in [line.split()[:5] for line in result.output.splitlines()]
    assert "0.35" in result.output
