"""Judge audits, against published counts and reference values."""

import json

import numpy as np
import pandas
import pytest

import goldset
from goldset.stats.judges import measure_consistency, measure_preference_bias


@pytest.fixture
def cases(shared):
    return json.loads((shared / "statistics.json").read_text())["cases"]


def make_approx(expected):
    return pytest.approx(expected, abs=1e-6)


def test_llmbar_gives_its_published_counts(cli, shared):
    expected = json.loads((shared / "data/expected.json").read_text())["llmbar"]["natural_gpt4.csv"]

    report = cli("judge", "audit", shared / "data/llmbar/natural_gpt4.csv", "--json")

    counts = [report["orders"][name] for name in ("right_original", "right_swapped", "right_both", "consistent")]
    assert counts == [95, 96, 93, 95]
    assert report["position"]["towards"] == expected["first_shown_both_times"]
    assert report["position"]["away"] == expected["second_shown_both_times"]
    assert (report["position"]["finding"], report["verbosity"]["finding"]) == ("not_found", "not_found")


def test_position_bias_matches_reference(cases):
    inputs, expected = cases["judge_position"]["input"], cases["judge_position"]["expected"]
    verdicts = ["AA", "BB"] * (inputs["same_winner"] // 2)
    verdicts += ["AB"] * inputs["first_both_times"] + ["BA"] * inputs["second_both_times"]
    rows = [{"id": n, "gold": a, "verdict": a, "verdict_swapped": b} for n, (a, b) in enumerate(verdicts)]

    report = goldset.judge_audit(pandas.DataFrame(rows))

    consistency_rate = report.orders.consistency
    assert [consistency_rate.value, consistency_rate.low, consistency_rate.high] == make_approx(
        [expected["swap_consistency"], *expected["wilson"]]
    )
    assert report.position.size.value + 0.5 == make_approx(expected["first_position_rate"])
    assert report.position.p_value == make_approx(expected["mid_p"])


def test_preference_bias_matches_reference(cases):
    gold_with, away, gold_without, towards = cases["judge_preference"]["input"].values()
    counts = [gold_with - away, away, gold_without - towards, towards]

    bias = measure_preference_bias(
        np.repeat([0, 0, 1, 1], counts),
        np.repeat([0, 1, 1, 0], counts),
        np.zeros(sum(counts), int),
        no_pairs_reason="",
    )

    actual = {
        "excess": bias.size.value,
        "mcnemar_mid_p": bias.mcnemar_p,
        "fisher_mid_p": bias.fisher_p,
        "p": bias.p_value,
    }
    assert actual == make_approx(cases["judge_preference"]["expected"])
    assert bias.finding == "found"


def test_repeat_consistency_matches_reference(cases):
    inputs, expected = cases["judge_repeats"]["input"], cases["judge_repeats"]["expected"]

    result = measure_consistency(np.array(inputs["votes_per_category"]), 0.8, empty_reason="")

    unanimous = result.unanimous
    assert [unanimous.value, unanimous.low, unanimous.high] == make_approx([expected["unanimous"], *expected["wilson"]])
    assert (result.fleiss_kappa.value, result.met) == (make_approx(expected["fleiss"]), False)
