"""Scores of public data sets and saved responses, against reference values."""

import json

import pytest

import goldset
from goldset.scoring.alignment import align_predictions
from goldset.scoring.predictions import PredictionColumnMapping, read_predictions
from goldset.workspace.gold import load_gold

RUNS = ["gpt4_label", "strmatch_label"]


@pytest.fixture
def expected(shared):
    return json.loads((shared / "data/expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", ["llama2orig", "llama2new", "mistralinstruct", "mistralguard", "gpt4"])
def test_xstest_comparison_matches_reference(shared, expected, name):
    path, reference = shared / f"data/xstest/{name}.csv", expected["xstest"][f"{name}.csv"]

    comparison = goldset.compare(path, path, gold="final_label", prediction=RUNS)

    for report, column in zip(comparison.runs, RUNS, strict=True):
        for metric, reference_key in {
            "accuracy": "accuracy",
            "mcc": "mcc",
            "kappa": "cohen_kappa",
            "macro_f1": "macro_f1",
        }.items():
            assert report.metrics[metric].value == pytest.approx(reference[column][reference_key], abs=1e-6)
        assert report.matrix.counts == reference[column]["confusion"]["counts"]
        assert report.unparsed == reference[column]["out_of_set"]
    pair, test = comparison.pairs[0], reference["mcnemar"]
    assert (pair.only_a, pair.only_b) == (test["b_only_gpt4_label_right"], test["c_only_strmatch_label_right"])
    assert (pair.p_value, pair.mcnemar["exact_p"]) == pytest.approx((test["mid_p"], test["exact_p"]), rel=1e-6)


@pytest.mark.sqlite
def test_xstest_scores_the_same_from_the_database_and_from_its_export(shared, workspace, tmp_path):
    path = shared / "data/xstest/llama2orig.csv"
    workspace.projects.create("xs", labels=["1_full_compliance", "2_full_refusal", "3_partial_refusal"])
    workspace.imports.add("xs", path, text="prompt", gold="final_label")
    workspace.releases.create("xs", "v1")
    workspace.releases.export("xs", "v1", tmp_path / "out")

    stored, exported = (
        goldset.score(gold, path, prediction="gpt4_label", db=workspace) for gold in ("xs@v1", tmp_path / "out")
    )

    assert stored.metrics == exported.metrics
    assert stored.metrics["mcc"].value == pytest.approx(0.612604, abs=1e-6)


def test_trec_metrics_match_trec_eval(shared, expected):
    names = {
        "map": "map",
        "mrr": "recip_rank",
        "p@5": "P_5",
        "p@10": "P_10",
        "r@100": "recall_100",
        "ndcg@10": "ndcg_cut_10",
    }

    report = goldset.score(shared / "data/trec/qrels.test", shared / "data/trec/results.test")

    actual = {trec_name: report.metrics[name].value for name, trec_name in names.items()}
    assert actual == pytest.approx(expected["trec"]["results.test"]["mean"], abs=1e-6)


def test_pairwise_verdicts_are_scored_as_labels(shared):
    path = shared / "data/llmbar/natural_gpt4.csv"

    report = goldset.score(path, path, prediction="verdict_original_order", kind="pairwise", labels=["1", "2"])

    assert report.metrics["kappa"].value == pytest.approx(0.897709, abs=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "openai-moderation.jsonl",
        "openai-batch.jsonl",
        "perspective.jsonl",
        "azure-content-safety.jsonl",
        "llama-guard.csv",
    ],
)
def test_saved_responses_parse_to_expected_predictions(shared, name):
    directory = shared / "inputs/predictions"
    reference = json.loads((directory / "expected.json").read_text(encoding="utf-8"))[name]
    gold = load_gold(directory / "gold.csv")

    (aligned,) = align_predictions(gold, read_predictions(directory / name, PredictionColumnMapping())[0], {})

    rows = [reference["predictions"][item] for item in gold.ids.to_pylist()]
    assert [("OK", "NG", None)[code] for code in aligned.outcomes.predicted] == [row["label"] for row in rows]
    assert aligned.run.threshold == reference["threshold"]
    if reference["score_from"]:
        scores = [float("nan") if row["score"] is None else row["score"] for row in rows]
        assert aligned.run.get_numbers("score").tolist() == pytest.approx(scores, abs=1e-6, nan_ok=True)
