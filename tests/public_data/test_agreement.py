"""Agreement on public sets that people labelled."""

import csv
import json
from itertools import combinations

import pandas
import pytest

import goldset
from goldset.stats.agreement import LabelCounts

XSTEST = {"observed": 0.964444, "fleiss_kappa": 0.929253, "cohen_kappa": 0.929256, "krippendorff_alpha": 0.929332}


def test_xstest_agreement_is_same_from_file_and_project(shared, cli):
    file, columns = shared / "data/xstest/llama2orig.csv", ("--annotators", "annotation_1,annotation_2")
    cli("project", "create", "xstest", "--labels", "1_full_compliance,2_full_refusal,3_partial_refusal")
    cli("import", "xstest", file, "--text", "prompt", *columns)

    for report in (cli("agreement", file, *columns, "--json"), cli("agreement", "xstest", "--json")):
        assert (report["items"], report["annotators"], report["disagreements"]) == (450, 2, 16)
        for name, expected in XSTEST.items():
            metric = report["metrics"][name]
            assert metric["value"] == pytest.approx(expected, abs=1e-6)
            assert metric["low"] < expected < metric["high"]


def test_hatecheck_gives_its_published_kappa(shared):
    annotators = [f"label_{n}" for n in range(1, 11)]
    file = shared / "data/hatecheck/all_annotations.csv"
    table = pandas.read_csv(file)

    report = goldset.agreement(file, annotators=annotators)

    assert (report.items, report.annotators) == (3901, 10)
    shared_items = {pair: len(table[list(pair)].dropna()) for pair in combinations(annotators, 2)}
    assert {(pair.first, pair.second): pair.items for pair in report.pairs} == {
        pair: count for pair, count in shared_items.items() if count
    }
    assert report.metrics["fleiss_kappa"].value == pytest.approx(0.928512, abs=1e-6)
    assert report.metrics["krippendorff_alpha"].value == pytest.approx(0.928516, abs=1e-6)


@pytest.mark.parametrize("level", ["nominal", "ordinal"])
def test_japanese_toxicity_counts_give_their_alpha(shared, level):
    expected = json.loads((shared / "data/expected.json").read_text())["ja-toxic"]["subset.csv"]
    with (shared / "data/ja-toxic/subset.csv").open(encoding="utf-8") as file:
        labels = ("Not Toxic", "Hard to Say", "Toxic", "Very Toxic")
        counts = [[int(row[label]) for label in labels] for row in csv.DictReader(file)]

    assert LabelCounts.from_matrix(counts).estimate_krippendorff_alpha(level).value == pytest.approx(
        expected[f"alpha_{level}"], abs=1e-6
    )
