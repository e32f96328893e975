"""A run's evidence and clauses in stored reports, mistake lists and rendered reports."""

import csv
import io
import json

import pytest

from goldset.errors import ForbiddenError
from goldset.scoring.rendering import render_mistakes_csv

ITEM_IDS = [f"ad-{index:02}" for index in range(40)]
VIOLATION_IDS = ITEM_IDS[::2]
HEADLINE = "😀<b>Cures every illness"
SPAN = {"clause": "HEALTH", "field": "headline", "start": 0, "end": 10, "turn": None}
QUOTE = HEADLINE[5:20]


def make_run(evidence=(QUOTE,), clause="HEALTH"):
    """Return a run that flags every item."""
    return [{"id": item_id, "prediction": "NG", "clauses": clause, "evidence": list(evidence)} for item_id in ITEM_IDS]


@pytest.fixture(autouse=True)
def release(team):
    team.owner.policy.import_file("ads", [{"code": code, "title": code.title()} for code in ("PRICE", "HEALTH")])
    rows = [
        {
            "id": item_id,
            "headline": f"{HEADLINE} {7 ** (index + 60)}",
            "chat": [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": f"{3 ** (index + 99)}"}],
            "gold": "NG" if item_id in VIOLATION_IDS else "OK",
            "clauses": "HEALTH" if item_id in VIOLATION_IDS else "",
            "evidence": [SPAN] if item_id in VIOLATION_IDS else [],
        }
        for index, item_id in enumerate(ITEM_IDS)
    ]
    team.owner.imports.add("ads", rows, fields=["headline", "chat:messages"])
    team.owner.releases.create("ads", "v1", holdout=0.5)


def test_stored_run_keeps_evidence_f1(team):
    runs = team.engineer.runs

    report = runs.score("ads", "v1", make_run([QUOTE, "Not quoted"]), gates=["evidence_f1>=0.5"])
    exact = runs.score("ads", "v1", make_run([SPAN]), gates=["evidence_f1>=0.5"])

    estimate = report.metrics["evidence_f1"]
    assert (estimate.value, estimate.n) == (pytest.approx(0.4), report.counts["tp"])
    assert (report.unmatched_quotes, report.passed) == (report.items, False)
    assert (exact.metrics["evidence_f1"].value, exact.unmatched_quotes, exact.passed) == (1, 0, True)
    assert runs.report("ads", report.run_id).metrics["evidence_f1"] == estimate
    assert runs.score("ads", "v1", f"run:{report.run_id}").metrics["evidence_f1"] == estimate
    assert "evidence_f1" in runs.compare_stored("ads", [report.run_id, exact.run_id]).columns


@pytest.mark.sqlite
def test_evidence_is_read_from_json_predictions(team):
    output = json.dumps({"label": "NG", "evidence": [{"clause": "HEALTH", "quote": QUOTE}]})

    report = team.engineer.runs.score("ads", "v1", [{"id": item_id, "prediction": output} for item_id in ITEM_IDS])

    assert report.metrics["evidence_f1"].value == pytest.approx(0.4)


@pytest.mark.sqlite
def test_gold_evidence_in_prediction_file_is_not_scored(team):
    rows = [row | {"gold": "NG"} for row in make_run([SPAN])]

    copied = team.engineer.runs.score("ads", "v1", rows)
    explicit = team.engineer.runs.score("ads", "v1", [row | {"predicted_evidence": QUOTE} for row in rows])

    assert "evidence_f1" not in copied.metrics
    assert explicit.metrics["evidence_f1"].value == pytest.approx(0.4)


@pytest.mark.sqlite
def test_wrong_reason_items_have_fields_clauses_and_evidence(team):
    report = team.engineer.runs.score("ads", "v1", make_run([QUOTE, "Not quoted"], "PRICE;COST"))

    page = team.engineer.runs.items("ads", report.run_id, show="wrong_reason")

    item = page.items[0]
    assert page.total == report.clause_summary.wrong_reason_items == report.counts["tp"]
    assert (item.clauses, item.predicted_clauses) == (("HEALTH",), ("PRICE", "COST"))
    assert [span.quote for span in (*item.evidence, *item.predicted_evidence)] == [HEADLINE[:10], QUOTE]
    assert item.unmatched_quotes == ("Not quoted",)
    assert item.fields["chat"][0] == {"role": "user", "content": "Why?"}


@pytest.mark.sqlite
@pytest.mark.parametrize("language", ["en", "ja"])
def test_rendered_reports_show_clauses_and_evidence(team, language):
    runs = team.engineer.runs
    report, other = (runs.score("ads", "v1", make_run(clause=clause)) for clause in ("PRICE;<i>", "HEALTH"))

    html, markdown = report.to_html(language), report.to_markdown(language)
    row = next(csv.DictReader(io.StringIO(render_mistakes_csv(report).decode("utf-8-sig"))))

    assert f'<mark class="evidence layer-1">{QUOTE}</mark>' in html
    assert "😀&lt;b&gt;" in html
    assert "<i>" not in html + markdown
    assert f"| HEALTH | PRICE | {report.counts['tp']} |" in markdown
    assert "<bdi>HEALTH</bdi>" in runs.compare_stored("ads", [report.run_id, other.run_id]).to_html(language)
    assert json.loads(row["predicted_evidence"])[0]["quote"] == QUOTE
    assert json.loads(row["fields"])["headline"].startswith(HEADLINE)


@pytest.mark.sqlite
def test_holdout_redaction_covers_evidence(team):
    runs = team.engineer.runs

    submitted = runs.score("ads", "v1", make_run([QUOTE, "Not quoted"]), split="holdout")
    team.owner.runs.publish("ads", submitted.run_id)
    published = runs.report("ads", submitted.run_id)

    assert (submitted.metrics, published.metrics["evidence_f1"].value) == ({}, 0.4)
    for report in (submitted, published):
        assert (report.unmatched_quotes, report.notes, report.mistakes) == (None, (), ())
        assert "Cures" not in report.to_html()
    with pytest.raises(ForbiddenError):
        runs.items("ads", submitted.run_id, show="wrong_reason")
