"""The judge audit: agreement, biases, consistency, and reading verdict files."""

import numpy as np
import pandas
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, matthews_corrcoef
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

import goldset
from benchmarks.judge_bias import SCENARIOS, measure_detection_rates
from goldset.errors import InvalidInputError
from goldset.judging.model_vendors import infer_vendor
from goldset.stats.judges import compute_fisher_mid_p, measure_preference_bias
from tests.support.errors import assert_raises
from tests.support.judge_examples import compare_answers, make_ad_rows, make_pair_rows
from tests.support.llm_mock import make_verdict

pytestmark = pytest.mark.sqlite


def make_frame(rows):
    return pandas.DataFrame([{"id": str(n), **row} for n, row in enumerate(rows)])


def test_fisher_mid_p_matches_hypergeometric_distribution():
    random = np.random.default_rng(0)
    for n_a, n_b in random.integers(0, 300, (100, 2)) + np.array([0, 1]):
        a, b = random.integers(0, n_a + 1), random.integers(0, n_b + 1)
        null = stats.hypergeom(n_a + n_b, a + b, n_a)
        assert compute_fisher_mid_p(a, n_a, b, n_b) == pytest.approx(
            min(1, 2 * min(null.cdf(a), null.sf(a - 1)) - null.pmf(a))
        )


def test_noise_on_imbalanced_set_is_inconclusive():
    gold = np.repeat([0, 0, 1, 1], [640, 160, 160, 40])
    judge = np.repeat([0, 1, 1, 0], [640, 160, 160, 40])

    bias = measure_preference_bias(gold, judge, np.zeros(1000, int), no_pairs_reason="")

    assert bias.mcnemar_p < 0.001 < 0.5 < bias.fisher_p
    assert bias.finding == "inconclusive"


@pytest.mark.parametrize("name", SCENARIOS)
def test_bias_tests_have_high_power_and_low_false_positive_rate(name):
    planted = SCENARIOS[name].bias
    shares = measure_detection_rates(SCENARIOS[name], pairs=400, runs=300)

    assert shares[planted] >= 0.9 if planted else shares["any"] <= 0.05


def test_position_bias_is_detected_in_a_run(mock, run, write, out):
    mock.respond = lambda request: make_verdict("A") if int(request.data["text"][1:]) < 12 else compare_answers(request)
    gold = write(make_pair_rows(40))
    run(gold)

    audit = goldset.judge_audit(gold, out)

    assert (audit.position.finding, audit.position.size.value, audit.ties) == ("found", pytest.approx(0.15), 12)
    assert "It favours the answer shown first." in audit.statement
    assert "Always judge both orders, and count a split as a tie." in audit.changes


def test_self_enhancement_bias_is_detected_and_noted():
    rows = [
        {"gold": "AB"[n % 2], "verdict": "A" if n % 4 < 3 else "B", "model_a": "gpt-4o", "model_b": "claude-3"}
        for n in range(80)
    ]

    audit = goldset.judge_audit(make_frame(rows), kind="pairwise", model="openai/o3-mini")
    other_vendor_audit = goldset.judge_audit(make_frame(rows), kind="pairwise", model="gemini-2")

    assert (audit.self_enhancement.finding, audit.self_enhancement.size.value) == ("found", 0.25)
    assert "same vendor as gpt-4o." in audit.notes[0]
    assert (other_vendor_audit.self_enhancement.finding, other_vendor_audit.notes) == ("inconclusive", ())


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("meta-llama/Llama-3.1-8B", "llama2new", True),
        ("gemma-2", "models/gemini-1.5-pro", True),
        ("us.anthropic.claude-sonnet", "Claude 3", True),
        ("acme-1", "acme-2", True),
        ("DeepSeek-R1-Distill-Llama-8B", "llama-3", False),
        ("gpt-j-6b", "gpt-4", False),
        ("dolphin", "phi-3", False),
        ("model-1", "model-2", False),
    ],
)
def test_vendor_is_inferred_from_model_name(first, second, same):
    assert (infer_vendor(first) == infer_vendor(second)) is same


def test_small_sample_is_inconclusive():
    audit = goldset.judge_audit(make_frame({"gold": s, "verdict": s, "verdict_swapped": s} for s in "ABA"))

    assert (audit.position.finding, audit.trust) == ("inconclusive", "unknown")


def test_agreement_matches_scikit_learn_and_includes_annotator_baseline(workspace, team, write):
    annotations = [("NG", "NG")] * 14 + [("OK", "OK")] * 20 + [("NG", "OK")] * 6
    rows = [{"id": f"{n:02}", "text": f"t{n}", "x": x, "y": y, "gold": x} for n, (x, y) in enumerate(annotations)]
    workspace.imports.add("ads", rows, annotators=["x", "y"])
    workspace.releases.create("ads", "1")
    gold, predictions = [row["gold"] for row in rows], ["OK"] * 3 + [row["y"] for row in rows[3:]]
    verdicts = [{"id": row["id"], "prediction": label} for row, label in zip(rows, predictions, strict=True)]
    verdicts[0]["prediction"] = "no idea"
    del verdicts[1]

    audit = goldset.judge_audit("ads@1", write(verdicts), db=workspace)

    assert (audit.missing, audit.unparsed) == (1, 1)
    assert audit.agreement.kappa.value == pytest.approx(cohen_kappa_score(gold, predictions))
    assert audit.agreement.mcc.value == pytest.approx(matthews_corrcoef(gold, predictions))
    assert audit.agreement.recall.value == 11 / 20
    assert audit.annotators.kappa.value == pytest.approx(fleiss_kappa(aggregate_raters(np.array(annotations))[0]))
    assert audit.to_frame().loc["annotators_observed", "value"] == 0.85


def test_rating_agreement_uses_quadratic_kappa():
    gold, predictions = [1, 2, 2, 3, 3, 3, 4, 4, 5, 5], [1, 1, 3, 3, 2, 4, 4, 5, 5, 3]

    audit = goldset.judge_audit(
        make_frame({"gold": g, "verdict": s} for g, s in zip(gold, predictions, strict=True)), kind="rating"
    )

    assert audit.agreement.kappa.value == pytest.approx(cohen_kappa_score(gold, predictions, weights="quadratic"))


def test_lower_accuracy_in_one_language_is_reported():
    rows, predictions = [], []
    for n in range(60):
        gold = ("NG", "OK")[n % 2]
        predictions.append([gold, "OK" if n < 30 else gold])
        for language, label in zip(("en", "ja"), predictions[-1], strict=True):
            rows.append({"gold": gold, "verdict": label, "language": language, "translation_key": f"k{n}"})

    audit = goldset.judge_audit(make_frame(rows))

    assert audit.translations.fleiss_kappa.value == pytest.approx(
        fleiss_kappa(aggregate_raters(np.array(predictions))[0])
    )
    assert [(entry.language, entry.accuracy.value) for entry in audit.languages] == [("en", 1), ("ja", 0.75)]
    assert "It is right less often in ja than in en." in audit.statement
    assert "言語別の正解率" in audit.to_html("ja")


def test_trust_is_high_for_accurate_judge_and_low_for_constant_judge():
    accurate_audit = goldset.judge_audit(make_frame(row | {"verdict": row["gold"]} for row in make_ad_rows(100)))
    constant_audit = goldset.judge_audit(
        make_frame({"gold": "NG" if n < 6 else "OK", "verdict": "OK"} for n in range(300))
    )

    assert (accurate_audit.trust, constant_audit.trust) == ("high", "low")
    assert "It missed 100.0% of the violations." in constant_audit.statement


def test_wide_and_long_tables_give_identical_audits():
    random = np.random.default_rng(1)
    predictions = random.choice(["model_a", "[[B]]", "tie"], (30, 2, 2), p=[0.5, 0.4, 0.1])
    gold = make_frame({"gold": "AB"[n % 2]} for n in range(30))
    wide = make_frame(dict(zip(("o1", "o2", "s1", "s2"), item.ravel(), strict=True)) for item in predictions)
    long = pandas.DataFrame(
        {"id": n, "order": ("AB", "BA")[order], "repeat": repeat, "winner": text}
        for (n, order, repeat), text in np.ndenumerate(predictions)
    )

    first = goldset.judge_audit(gold, wide, verdict=["o1", "o2"], swapped=["s1", "s2"], swapped_names="answer")
    second = goldset.judge_audit(gold, long.sample(frac=1, random_state=0), swapped_names="answer")

    assert first.to_dict() == second.to_dict()
    assert first.stability.unanimous.n == 30


def test_positional_swapped_verdicts_require_swapped_names():
    rows = make_frame({"gold": "AB"[n % 2], "verdict": "AB"[n % 2], "verdict_swapped": "BA"[n % 2]} for n in range(20))

    with assert_raises(InvalidInputError, field="swapped_names"):
        goldset.judge_audit(rows)

    assert goldset.judge_audit(rows, swapped_names="position").orders.right_both == 20


def test_table_with_several_judges_requires_model(write):
    rows = [
        {"id": row["id"], "judge": name, "verdict": row["gold"] if name == "x" else "OK"}
        for name in "xy"
        for row in make_ad_rows(4)
    ]

    with assert_raises(InvalidInputError, field="model", values=["x, y"]):
        goldset.judge_audit(write(make_ad_rows(4)), pandas.DataFrame(rows))

    assert (
        goldset.judge_audit(write(make_ad_rows(4)), pandas.DataFrame(rows), model="y").agreement.accuracy.value == 0.5
    )


@pytest.mark.parametrize(
    ("row", "field", "value"),
    [
        ({"id": "other", "verdict": "NG"}, "file", " 0 "),
        ({"id": "ad-000", "verdict": "unsafe"}, "file", "NG, OK"),
        ({"id": "ad-000", "note": "NG"}, "verdict", "note"),
        ({"id": "ad-000", "verdict": "NG", "verdict_swapped": "OK"}, "labels", "--kind pairwise"),
        ({"id": "ad-000", "prompt_hash": "x", "calls": [1]}, "file", "verdicts.jsonl"),
    ],
)
def test_unusable_verdicts_are_rejected(cli, write, row, field, value):
    error = cli("judge", "audit", write(make_ad_rows(2)), write([row], "verdicts.jsonl"), "--json", status=2)["error"]

    assert (error["code"], error["field"]) == (InvalidInputError.code, field)
    assert value in error["message"]


def test_copy_of_gold_column_is_not_read_as_verdicts():
    gold = make_frame([{"label": label} for label in ["NG", "OK"] * 10])

    with assert_raises(InvalidInputError, field="verdict", values=["'label'"]):
        goldset.judge_audit(gold, gold.assign(lenient="OK"))

    assert goldset.judge_audit(gold, gold.assign(lenient="OK"), verdict="lenient").agreement.kappa.value == 0
    assert goldset.judge_audit(gold, gold.assign(reasoning="Plain.")).agreement.kappa.value == 1


def test_audit_and_score_parse_predictions_identically():
    gold = make_frame([{"gold": label} for label in ["NG", "OK"] * 3])
    predictions = ["**NG**", "OK.", '{"label": "NG"}', "OK", "OK", "OK"]
    run = gold[["id"]].assign(prediction=predictions, error=["", "", "", "timeout", "", "null"])

    audit, report = goldset.judge_audit(gold, run), goldset.score(gold, run)

    assert audit.unparsed == report.unparsed == 1
    assert audit.agreement.mcc == report.metrics["mcc"]
    assert audit.agreement.accuracy.value == 4 / 6


def test_audit_command_prints_conclusions_and_writes_report(cli, write, tmp_path):
    gold = write([row | {"verdict": row["gold"]} for row in make_ad_rows(100)])

    output = cli("judge", "audit", gold, "--model", "<script>", "--report", "audit.html")

    assert "can stand in for an annotator" in output.split("Consistency")[1]
    assert "&lt;script&gt;" in (tmp_path / "audit.html").read_text()
    assert cli("judge", "audit", gold, "--json")["position"]["size"]["value"] is None


def test_lengths_accept_spreadsheet_number_formats():
    def measure_verbosity_bias(longer):
        rows = ({"gold": s, "verdict": "A", "verdict_swapped": "A", "length_1": longer, "length_2": 900} for s in "AB")
        return goldset.judge_audit(make_frame(rows)).verbosity.size.value

    assert [measure_verbosity_bias(text) for text in ("1200", "1,200", "1.200", "1 200", "１２００", "1200.0")] == [
        0.5
    ] * 6
    assert measure_verbosity_bias("") is None
    with assert_raises(InvalidInputError, field="file", values=["'long'"]):
        measure_verbosity_bias("long")


def test_pair_judged_in_one_order_retains_its_verdict():
    audit = goldset.judge_audit(
        make_frame({"gold": s, "verdict": s, "swapped": s * (n < 2)} for n, s in enumerate("ABAB"))
    )

    assert (audit.agreement.accuracy.value, audit.orders.pairs) == (1, 2)
    assert "2 pairs have a verdict in one order only" in audit.notes[0]


def test_translated_pairs_count_once_in_bias_tests():
    predictions = ["AB"] * 3 + ["AA", "BB"] * 20
    rows = [
        {"gold": a, "verdict": a, "verdict_swapped": b, "language": language, "translation_key": n}
        for n, (a, b) in enumerate(predictions)
        for language in ("de", "en", "fr", "ja")
    ]

    position = goldset.judge_audit(make_frame(rows)).position

    assert (position.finding, position.towards, position.size.n) == ("not_found", 3, 43)
