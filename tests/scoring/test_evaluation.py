"""`goldset.score`, `compare` and `drift` on plain tables."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import goldset
from goldset.errors import InvalidInputError
from goldset.serialization import deserialize, serialize
from goldset.tabular.table import make_table_from_lists


def make_table(ids=None, **columns):
    size = len(next(iter(columns.values())))
    columns = {"id": ids or [f"i{n:03}" for n in range(size)], **columns}
    return make_table_from_lists("file.csv", {name: [str(cell) for cell in cells] for name, cells in columns.items()})


GOLD = make_table(gold=["NG"] * 5 + ["OK"] * 5, category=["violation"] * 5 + ["trap"] * 2 + ["safe"] * 3)
PREDICTIONS = ["NG", "NG", "NG", "NG", "OK", "NG", "OK", "OK", "OK", "OK"]
RUN = make_table(prediction=PREDICTIONS)


def test_metrics_match_scikit_learn_in_any_row_order():
    rng = np.random.default_rng(0)
    truth = rng.random(300) < 0.3
    scores = np.round(np.clip(0.3 * truth + 0.7 * rng.random(300), 0, 1), 2)
    gold = pd.DataFrame({"id": range(300), "gold": np.where(truth, "NG", "OK"), "group": np.arange(300) // 3})
    run = pd.DataFrame({"id": range(300), "score": scores})

    report = goldset.score(gold, run, pick="f2")

    values = report.to_frame()["value"]
    assert values["mcc"] == pytest.approx(sk.matthews_corrcoef(truth, scores >= 0.5))
    assert values["roc_auc"] == pytest.approx(sk.roc_auc_score(truth, scores))
    assert values["brier"] == pytest.approx(sk.brier_score_loss(truth, scores))
    assert report.metrics["recall"].method == "grouped dirichlet"
    shuffled = goldset.score(gold.sample(frac=1, random_state=1), run.sample(frac=1, random_state=2), pick="f2")
    assert shuffled.to_dict() == report.to_dict()
    assert deserialize(json.loads(json.dumps(serialize(report))), type(report)).to_html("ja") == report.to_html("ja")


def test_missing_and_unreadable_predictions_are_wrong_and_listed():
    run = make_table(["other", *(f"i{n:03}" for n in range(1, 10))], prediction=["NG", *PREDICTIONS[1:9], "maybe"])

    report = goldset.score(GOLD, run)

    assert (report.missing, report.unparsed, report.extra) == (1, 1, 1)
    assert report.counts == {"tp": 3, "fn": 2, "fp": 2, "tn": 3}
    assert report.answered_only["recall"].value == 0.75
    kinds = {mistake.id: mistake.kind for mistake in report.mistakes}
    assert kinds == {"i000": "missing", "i004": "miss", "i005": "false_alarm", "i009": "unparsed"}
    assert report.categories["trap"].metrics["fpr"].value == 0.5


def test_error_overrides_an_answer_and_a_retry_overrides_the_error():
    ids = [f"i{n:03}" for n in (*range(10), 8)]
    report = goldset.score(
        GOLD, make_table(ids, prediction=[*PREDICTIONS, "OK"], error=[""] * 8 + ["timeout", "timeout", ""])
    )

    assert [(mistake.id, mistake.words) for mistake in report.mistakes if mistake.kind == "unparsed"] == [
        ("i009", "timeout")
    ]


def test_constant_run_is_reported_as_useless_and_is_never_best():
    gold, constant = make_table(gold=["NG"] * 20 + ["OK"] * 980), make_table(prediction=["OK"] * 1000)
    sensitive = make_table(prediction=["NG"] * 80 + ["OK"] * 920)

    report, comparison = goldset.score(gold, constant), goldset.compare(gold, {"lazy": constant, "keen": sensitive})

    assert "useless" in report.summary
    assert report.metrics["mcc"].value is None
    assert comparison.pairs[0].only_a > comparison.pairs[0].only_b
    assert comparison.pairs[0].better == "keen"
    assert {best.run for best in comparison.best} == {"keen"}


@pytest.mark.parametrize(
    ("gold", "run", "field", "value"),
    [
        (
            make_table(["007", "10", "11"], gold=["NG", "OK", "OK"]),
            make_table(["7", "10", "11"], pred=["NG"] * 3),
            "id",
            "007",
        ),
        (make_table(["1", "2"], gold=["NG", "OK"]), make_table(["1.0", "2.0"], pred=["NG"] * 2), "id", "1.0"),
        (GOLD, make_table(prediction=["spam", "ham"] * 5), "prediction", "`map`"),
        (GOLD, make_table(prediction=[0.9, 0.1] * 5), "prediction", "`score`"),
        (GOLD, make_table(prediction=PREDICTIONS[:4]), "id", "4 of 10"),
        (GOLD, make_table(list("abcdefghij"), prediction=PREDICTIONS), "id", "'a', 'b', 'c'"),
        (GOLD, make_table(list("abcdefghij"), prediction=PREDICTIONS, sku=GOLD["id"].to_pylist()), "id", "'sku'"),
        (GOLD, make_table(["i000", "i000"], prediction=["NG", "OK"]), "file", "'i000'"),
        (GOLD, make_table(label=GOLD["gold"].to_pylist(), mine=PREDICTIONS), "prediction", "'label'"),
        (GOLD, make_table(score=["nan", "inf", "high"] * 3), "score", "'high'"),
        (GOLD, make_table(notes=PREDICTIONS), "prediction", "notes"),
        (make_table(gold=["spam", "ham"]), make_table(score=[0.9, 0.1]), "positive", "spam"),
    ],
)
def test_mismatch_error_names_the_field_and_the_cause(gold, run, field, value):
    with pytest.raises(InvalidInputError) as error:
        goldset.score(gold, run)

    assert error.value.field == field
    assert value in str(error.value)


@pytest.mark.parametrize(
    ("option", "value", "reported_value"),
    [
        ("live_rate", 0, "0%"),
        ("live_rate", 1, "100%"),
        ("live_rate", -0.02, "-2%"),
        ("live_rate", 2, "200%"),
        ("live_rate", float("nan"), "nan"),
        ("threshold", float("inf"), "inf"),
        ("beta", 101, "101"),
        ("cutoffs", [10, -3], "-3"),
        ("miss_cost", -1, "-1"),
        ("false_alarm_cost", -2.5, "-2.5"),
        ("split", "test", "'test'"),
    ],
)
def test_option_out_of_range_is_rejected(option, value, reported_value):
    with pytest.raises(InvalidInputError) as error:
        goldset.score(GOLD, RUN, **{option: value})

    assert error.value.field == option
    assert reported_value in error.value.message.replace("above 0% and below 100%", "")


@pytest.mark.parametrize(
    ("run", "options"),
    [
        (
            make_table(prediction=[{"NG": "1.0", "OK": 0}[label] for label in PREDICTIONS]),
            {"map": {"1": "NG", "0": "OK"}},
        ),
        (make_table(予測=[{"NG": " ｎｇ", "OK": "ok"}[label] for label in PREDICTIONS]), {}),
        (make_table(prediction=[f"**{label}**." for label in PREDICTIONS]), {}),
        (make_table(output=[json.dumps({"label": label}) for label in PREDICTIONS]), {}),
        (make_table(score=[{"NG": 0.5, "OK": 0.49}[label] for label in PREDICTIONS]), {}),
        (make_table(label=GOLD["gold"].to_pylist(), score=[int(label == "NG") for label in PREDICTIONS]), {}),
        (
            make_table(prediction=["OK"] * 10, score=[{"NG": 0.3, "OK": 0.1}[label] for label in PREDICTIONS]),
            {"threshold": 0.3},
        ),
    ],
)
def test_counts_are_independent_of_the_prediction_format(run, options):
    assert goldset.score(GOLD, run, **options).counts == {"tp": 4, "fn": 1, "fp": 1, "tn": 4}


def test_latency_column_with_a_malformed_number_is_ignored():
    assert (
        goldset.score(GOLD, make_table(prediction=PREDICTIONS, latency=[100, "n/a"] * 5)).metrics["latency_ms"].value
        == 100
    )

    report = goldset.score(GOLD, make_table(prediction=PREDICTIONS, latency=[100, "1,200"] * 5))

    assert "latency_ms" not in report.metrics
    assert "'1,200'" in report.notes[0]


def test_confidence_column_is_not_used_as_a_score():
    assert "roc_auc" not in goldset.score(GOLD, make_table(prediction=PREDICTIONS, score=[0.7, 0.99] * 5)).metrics


@pytest.mark.parametrize(
    ("gate", "passed"),
    [
        ("recall>=0.8", True),
        ("recall > 80%", False),
        ("recall.low>=0.8", False),
        ("f0.5.high>=0.8", True),
        ("f3>=0.8", True),
        ("trap.fpr<=0.1", False),
        ("safe.fpr<=0.1", True),
        ("edge.accuracy>=0", False),
        ("roc_auc>=0", False),
        ("missing<=0", True),
    ],
)
def test_gate_passes_only_if_its_condition_holds(gate, passed):
    assert goldset.score(GOLD, RUN, gates=[gate]).passed is passed


@pytest.mark.parametrize(
    "gate", ["recal>=0.9", "recall", "trp.fpr<=0.1", "fpr<=10", "recall=1", "mcc>=baseline", "mcc>=nan"]
)
def test_invalid_gate_is_rejected(gate):
    with pytest.raises(InvalidInputError) as error:
        goldset.score(GOLD, RUN, gates=[gate])

    assert error.value.field == "gates"
    assert repr(gate) in error.value.message


def test_baseline_gate_fails_a_worse_run():
    perfect = make_table(prediction=GOLD["gold"].to_pylist())

    assert goldset.score(GOLD, perfect, baseline=RUN).passed
    assert not goldset.score(GOLD, RUN, baseline=perfect).passed
    assert goldset.score(GOLD, RUN, baseline=perfect, gates=["recall>=baseline-0.2", "mcc.high>=baseline"]).passed


def test_missing_rating_fails_every_gate_unless_answer_rate_is_gated():
    gold, run = make_table(gold=[1, 2, 2, 3, 5]), make_table(prediction=[1, "２.５", 2, 4, "n/a"])

    report = goldset.score(gold, run, kind="rating", gates=["mae<=1"])

    assert report.metrics["mae"].value == pytest.approx(1.5 / 4)
    assert not report.passed
    assert goldset.score(gold, run, kind="rating", gates=["mae<=1", "answer_rate>=0.8"]).passed
    assert [mistake.id for mistake in report.mistakes] == ["i004", "i003", "i001"]


def test_multiclass_run_has_binary_and_per_label_metrics():
    gold = make_table(gold=["spam", "scam", "OK", "OK"])
    run = make_table(prediction=["scam", "scam", "OK", "spam"], score_scam=[0.6, 0.9, 0.1, 0.2])

    report = goldset.score(gold, run, positive=["spam", "scam"])

    assert report.counts == {"tp": 2, "fn": 0, "fp": 1, "tn": 1}
    assert report.labels["scam"].metrics["precision"].value == 0.5
    assert report.labels["scam"].metrics["roc_auc"].value == 1


def test_slices_are_sorted_worst_first_and_can_overlap():
    gold = make_table(gold=GOLD["gold"].to_pylist(), tags=["a"] * 4 + ["a;b", "b"] + ["c"] * 4)

    report = goldset.score(gold, RUN, contaminated=["i004"], gates=["tags:c.error_rate<=0"])

    assert [(result.name, result.items, result.mistakes) for result in report.slices[0].slices] == [
        ("b", 2, 2),
        ("a", 5, 1),
        ("c", 4, 0),
    ]
    assert report.contamination["clean"].metrics["recall"].value == 1
    assert report.passed


def test_empty_contamination_list_passes_gates_on_clean_items():
    report = goldset.score(GOLD, RUN, contaminated=[], gates=["clean.recall>=0.8", "contaminated.items<=0"])

    assert [(gate.passed, gate.value) for gate in report.gates] == [(True, 0.8), (True, 0)]


def test_live_rate_gives_production_precision():
    gold = make_table(gold=["NG"] * 50 + ["OK"] * 950)
    run = make_table(prediction=["NG"] * 40 + ["OK"] * 10 + ["NG"] * 20 + ["OK"] * 930)

    live = goldset.score(gold, run, live_rate=0.02).live

    assert live.metrics["precision"].value == pytest.approx(0.436782, abs=1e-6)
    assert live.metrics["misses"].value == pytest.approx(40)


@pytest.mark.parametrize("live_rate", [0, 1, -0.02, 2, float("inf"), float("nan")])
def test_live_rate_outside_open_unit_interval_is_rejected(live_rate):
    with pytest.raises(InvalidInputError) as error:
        goldset.score(GOLD, RUN, live_rate=live_rate)

    assert error.value.field == "live_rate"


@pytest.mark.parametrize("live_rate", [1e-6, 1 - 1e-6])
def test_live_rate_near_its_bounds_is_accepted(live_rate):
    report = goldset.score(GOLD, RUN, live_rate=live_rate)

    assert report.live.metrics["misses"].value == pytest.approx(10_000 * live_rate * report.metrics["fnr"].value)


def test_ranking_keeps_unjudged_documents_and_scores_an_unanswered_query_zero(tmp_path):
    qrels, run = tmp_path / "qrels", tmp_path / "run"
    qrels.write_text("q1 0 d1 2\nq1 0 d2 0\nq1 0 d3 1\nq1 0 d4 1\nq2 0 d1 0\nq2 0 d5 1\nq3 0 d2 1\nq4 0 d1 0\n")
    rows = ["q1 d1 .9", "q1 d2 .9", "q1 d9 .7", "q1 d3 .6", "q2 d5 .8", "q2 d1 .3", "q4 d1 .5"]
    run.write_text("".join("{} Q0 {} 1 {} mine\r\n".format(*row.split()) for row in rows))

    report = goldset.score(qrels, run, gates=["ndcg@3>=0.46"])

    assert (report.items, report.missing, report.passed) == (3, 1, True)
    assert report.metrics["map"].value == pytest.approx(0.444444, abs=1e-6)
    assert "q3" in report.to_html()
    assert "cannot be told apart" in goldset.compare(qrels, run, run).to_html()
    run.write_text(run.read_text() + "q1 Q0 d1 9 0.1 mine\n")
    with pytest.raises(InvalidInputError, match=r"line 8.*'d1'"):
        goldset.score(qrels, run)


def test_inconclusive_comparison_reports_the_required_sample_size():
    comparison = goldset.compare(GOLD, RUN, make_table(prediction=GOLD["gold"].to_pylist()))

    assert "too small" in comparison.summary
    assert comparison.pairs[0].only_b_ids == ["i004", "i005"]
    assert comparison.pairs[0].items_needed > 10
    assert [best.run for best in comparison.best] == [None] * 3


@pytest.mark.parametrize("rival", [["NG", "OK", "NG", "OK"], ["OK"] * 4])
def test_best_run_requires_significance_even_against_a_chance_level_run(rival):
    gold, run = make_table(gold=["NG", "NG", "OK", "OK"]), make_table(prediction=["NG", "NG", "NG", "OK"])

    assert [best.run for best in goldset.compare(gold, make_table(prediction=rival), run).best] == [None] * 3


def test_threshold_selection_accepts_a_baseline_without_scores():
    report = goldset.score(GOLD, make_table(score=[0.9] * 5 + [0.2] * 5), baseline=RUN, pick="cost", miss_cost=10)

    assert (report.picked.threshold, report.passed) == (0.9, True)


def test_drift_attributes_relabelling_to_the_gold_and_its_steps_sum():
    ids = [f"i{n:03}" for n in range(1, 11)]
    new_gold = make_table(ids, gold=["NG"] * 3 + ["OK"] * 6 + ["NG"])

    report = goldset.drift(GOLD, RUN, new_gold, make_table(ids, prediction=[*PREDICTIONS[1:], "OK"]))

    recall = {step: statistic.value for step, statistic in report.changes["recall"].items()}
    assert (report.removed, report.relabelled, report.added) == (1, 1, 1)
    assert recall == pytest.approx(
        {"before": 0.8, "removed": -0.05, "relabelled": 0.25, "model": 0, "added": -0.25, "after": 0.75}
    )


def test_score_command_exits_by_its_gates_and_escapes_text_in_reports(cli, tmp_path):
    (tmp_path / "gold.csv").write_text("id,gold,text\na,NG,<img src=x>\nb,OK,=1+1\nc,OK,fine\n")
    (tmp_path / "run.csv").write_text("id,prediction\na,OK\nb,NG\nc,OK\n")
    files = "--report", "r.html", "--report", "r.md", "--mistakes", "m.csv", "--name", "[x](y)|@z"

    assert "FAIL recall>=0.9" in cli("score", "gold.csv", "run.csv", "--gate", "recall>=0.9", *files, status=1)
    assert cli("score", "gold.csv", "run.csv", "--json")["counts"] == {"tp": 0, "fn": 1, "fp": 1, "tn": 1}
    assert "recall" in cli("score", "gold.csv", "run.csv", "--gate", "recal>=0.9", status=2)
    assert (
        cli("score", "gold.csv", "run.csv", "--mistakes", "run.csv", "--json", status=2)["error"]["field"] == "report"
    )
    assert "same items right" in cli("compare", "gold.csv", "run.csv", "run.csv")
    assert "&lt;img src=x&gt;" in (tmp_path / "r.html").read_text()
    assert r"\[x\](y)\|\@z" in (tmp_path / "r.md").read_text()
    assert "'=1+1" in (tmp_path / "m.csv").read_text()


def test_plain_files_load_no_database_and_no_pandas(tmp_path):
    (tmp_path / "set.csv").write_text("id,gold,score,tags\na,NG,0.9,x\nb,OK,0.6,y\nc,OK,0.1,y\n")
    code = "import goldset, sys; goldset.score('set.csv', 'set.csv').to_html(); print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert not {"sqlalchemy", "pandas", "scipy.stats", "flask"} & set(loaded.stdout.split())


def test_rating_run_that_omits_hard_items_is_not_best():
    gold = [{"id": f"{n}", "gold": f"{n % 5 + 1}"} for n in range(60)]
    complete = [{"id": f"{n}", "prediction": f"{n % 5 + 1 + (3 if n >= 40 else 0)}"} for n in range(60)]
    easy = [{"id": f"{n}", "prediction": f"{n % 5 + 1 + n % 2}"} for n in range(40)]

    comparison = goldset.compare(gold, complete, easy, kind="rating", name=["whole", "easy"])

    assert [run.metrics["mae"].value for run in comparison.runs] == [1, 0.5]
    assert comparison.best[0].run is None
    assert "did not rate: 20 of 60" in comparison.runs[1].summary


@pytest.mark.parametrize("steps", [("-2", "0", "+2"), ("\N{MINUS SIGN}2", "0", "2"), ("-2.0", "1e-15", "2.0")])
def test_rating_is_parsed_in_any_numeric_notation(steps):
    gold = [{"id": f"{n}", "gold": step} for n, step in enumerate(steps)]
    run = [{"id": f"{n}", "prediction": "0"} for n in range(3)]

    assert goldset.score(gold, run, kind="rating").metrics["mae"].value == pytest.approx(4 / 3)


def test_truncated_mistake_list_has_a_note():
    truncated, complete = goldset.score(GOLD, RUN, mistakes=1), goldset.score(GOLD, RUN)

    assert "1 of 2" in truncated.to_dict()["mistakes_note"]
    assert "1 of 2" in truncated.to_html()
    with pytest.warns(UserWarning, match="1 of 2"):
        truncated.mistakes_frame()
    assert (complete.to_dict()["mistakes_note"], len(complete.mistakes_frame())) == (None, 2)


@pytest.mark.parametrize(("score", "latency"), [("0.5", 1.2), ("0,5", None)])
def test_ambiguous_thousands_separator_is_not_parsed_as_a_decimal_point(score, latency):
    report = goldset.score(GOLD, make_table(score=[score] * 10, latency_ms=["1.200"] * 10))

    assert report.to_frame()["value"].get("latency_ms") == pytest.approx(latency)
    assert any("'1.200'" in note for note in report.notes) == (latency is None)
