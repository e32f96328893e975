"""Agreement among the votes in a file or DataFrame."""

import subprocess
import sys

import krippendorff
import numpy as np
import pandas
import pytest
from sklearn.metrics import cohen_kappa_score

import goldset
from goldset.errors import GoldsetError, InvalidInputError

WIDE = pandas.DataFrame(
    {"id": list("abcde"), "ann": ["NG", "NG", "OK", "OK", "OK"], "bo": ["NG", "OK", "OK", "ok", ""]}
)


def measure_pair(first, second, **options):
    return goldset.agreement(pandas.DataFrame({"a": first, "b": second}), annotators=["a", "b"], **options)


def test_wide_and_long_layouts_give_same_report():
    long = WIDE.melt("id", var_name="annotator", value_name="label").sample(frac=1, random_state=0)

    report = goldset.agreement(WIDE, annotators=["ann", "bo"])

    assert goldset.agreement(long).to_dict() == report.to_dict()
    assert (report.items, report.left_out, report.annotators, report.disagreements) == (4, 1, 2, 1)
    assert report.to_frame()["value"][["observed", "cohen_kappa"]].tolist() == [0.75, 0.5]
    assert report.metrics["positive_agreement"].value == pytest.approx(2 / 3)
    assert "Annotators disagree on 1 of 4 items." in report._repr_html_()


def test_positive_agreement_merges_positive_labels():
    report = measure_pair(["spam", "scam", "fine", "fine"], ["scam", "scam", "fine", "spam"], positive=["spam", "scam"])

    assert report.metrics["positive_agreement"].value == pytest.approx(4 / 5)
    assert report.metrics["negative_agreement"].value == pytest.approx(2 / 3)


def test_ordinal_level_requires_order_for_text_labels():
    first, second = ["low", "mid", "high", "high", "low"], ["low", "high", "high", "mid", "mid"]
    with pytest.raises(InvalidInputError, match="high, low, mid") as error:
        measure_pair(first, second, level="ordinal")
    assert error.value.field == "labels"

    metrics = measure_pair(first, second, level="ordinal", labels=["low", "mid", "high"]).metrics

    expected = krippendorff.alpha([[0, 1, 2, 2, 0], [0, 2, 2, 1, 1]], level_of_measurement="ordinal")
    assert metrics["krippendorff_alpha"].value == pytest.approx(expected)
    weighted = cohen_kappa_score(first, second, labels=["low", "mid", "high"], weights="quadratic")
    assert metrics["quadratic_kappa"].value == pytest.approx(weighted)


@pytest.mark.parametrize("level", ["ordinal", "interval"])
@pytest.mark.parametrize("labels", [None, ["10", "2", "-1", "0.5"]])
def test_numbers_are_ordered_by_value_however_they_are_listed(level, labels):
    votes = np.random.default_rng(0).choice([-1, 0.5, 2, 10], (2, 40))

    alpha = measure_pair(*votes, level=level, labels=labels).metrics["krippendorff_alpha"]

    assert alpha.value == pytest.approx(krippendorff.alpha(votes, level_of_measurement=level))


def test_continuous_scores_need_a_level_and_then_get_alpha():
    rng = np.random.default_rng(0)
    votes = (rng.normal(size=110) + rng.normal(size=(2, 110)) / 2) * 1e-6
    with pytest.raises(InvalidInputError, match=r"\b220\b") as error:
        measure_pair(*votes)
    assert error.value.field == "level"

    report = measure_pair(*votes, level="interval")

    alpha = report.metrics["krippendorff_alpha"]
    assert alpha.value == pytest.approx(krippendorff.alpha(votes))
    assert alpha.low < 0.8 < alpha.high
    assert report.pairs == report.labels == ()


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (["OK", "OK"], ["OK", "OK"], "Every vote is for the same label."),
        (["OK", ""], ["", "NG"], "No item has two votes."),
    ],
)
def test_undefined_metric_has_reason(first, second, reason):
    metrics = measure_pair(first, second).to_dict()["metrics"]

    assert metrics["fleiss_kappa"] == metrics["krippendorff_alpha"] == {"value": None, "reason": reason}


def test_observed_agreement_on_single_label_has_interval():
    observed = measure_pair(["OK"] * 5, ["OK"] * 5).metrics["observed"]

    assert observed.low < 0.7 < observed.value == 1


def test_pairs_are_limited_to_most_active_annotators():
    rows = [{"id": n // 2, "annotator": f"p{n % 150}", "label": "NG" if n % 7 else "OK"} for n in range(400)]

    report = goldset.agreement(pandas.DataFrame(rows))

    assert (report.annotators, report.items, len(report.pairs)) == (150, 200, 50)
    assert [note.values for note in report.notes] == [{"n": 100}]
    assert "each pair" in report.metrics["cohen_kappa"].reason


def test_missing_file_is_not_treated_as_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GoldsetError, match=r"votes\.csv") as error:
        goldset.agreement("votes.csv")

    assert "database" not in str(error.value)
    assert list(tmp_path.iterdir()) == []


def test_agreement_command_prints_table_or_json(cli):
    WIDE.to_csv("votes.csv", index=False)

    assert "75.0% (" in cli("agreement", "votes.csv", "--annotators", "ann,bo")
    assert cli("agreement", "votes.csv", "--annotators", "ann,bo", "--json")["disagreements"] == 1
    assert "--annotators" in cli("agreement", "votes.csv", status=2)
    assert "--category" in cli("agreement", "votes.csv", "--category", "edge", status=2)


def test_file_agreement_imports_no_database_or_slow_library(tmp_path):
    WIDE.to_csv(tmp_path / "votes.csv", index=False)
    script = (
        "import sys, goldset; goldset.agreement('votes.csv', annotators=['ann', 'bo']);"
        "print(sorted({'sqlalchemy', 'pandas', 'scipy'} & set(sys.modules)))"
    )

    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
