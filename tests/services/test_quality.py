"""Annotator quality and clause disputes."""

import pytest

from goldset.errors import ForbiddenError
from goldset.services import agreement, quality
from tests.support.annotation import annotate_next


def make_vote_row(item_id, annotator, label, **columns):
    blank = {"confidence": "", "seconds": "", "clauses": ""}
    return {"id": str(item_id), "text": f"Advert {item_id}", "annotator": annotator, "label": label, **blank, **columns}


def assess_by_name(workspace, project="ads", **options):
    return {annotator.name: annotator for annotator in workspace.agreement.quality(project, **options).annotators}


def to_fraction(statistic):
    return round(statistic.value * statistic.n, 6), statistic.n


def make_votes_with_outlier():
    """Return votes on 60 safe items, of which `strict` flags every second one, with low confidence."""
    rows = [make_vote_row(n, name, "OK", confidence=5) for n in range(60) for name in ("ann", "bo", "cy")]
    return rows + [make_vote_row(n, "strict", "NG" if n % 2 else "OK", confidence=3 if n % 2 else 5) for n in range(60)]


def test_annotator_metrics_count_expected_votes(team):
    rows = [make_vote_row("a", "ann", "NG", seconds=2), make_vote_row("a", "bo", "NG"), make_vote_row("a", "cy", "OK")]
    rows += [make_vote_row("b", "ann", "OK", seconds=4.5), make_vote_row("b", "bo", "OK")]
    rows += [
        make_vote_row("c", "ann", "NG", seconds=1e300),
        make_vote_row("c", "bo", "OK"),
        make_vote_row("d", "ann", "NG"),
    ]
    team.owner.imports.add("ads", rows)
    team.owner.imports.resolve("ads", [{"id": "a", "label": "NG"}, {"id": "c", "label": "OK"}], reason="Checked")

    ann = assess_by_name(team.owner)["ann"]

    assert ann.votes == 3  # the fourth item still waits for the owner's own vote
    assert to_fraction(ann.with_others) == (1.5, 3)
    assert to_fraction(ann.with_decisions) == (1, 2)  # unanimous gold is not a decision
    assert to_fraction(ann.flag_rate) == (2, 3)
    assert ann.lean.value == pytest.approx((0.5 + 0 + 1) / 3)
    assert ann.seconds.value == 4.5
    assert ann.checks.value is None


def test_summary_names_only_the_outlier(team):
    team.owner.imports.add("ads", make_votes_with_outlier())

    report, annotators = team.owner.agreement.quality("ads"), assess_by_name(team.owner)

    assert report.summary == "Annotators agree with each other 75.0% of the time. strict clearly agrees less."
    assert annotators["strict"].remarks == ("Agrees with the others less than most.", "Flags more than the others do.")
    assert "Agrees with the others less than most." not in annotators["ann"].remarks
    assert report.to_frame().set_index("name")["with_others.value"]["strict"] == 0.5


@pytest.mark.sqlite
def test_confidence_is_calibrated_only_if_confident_labels_are_upheld_more(team):
    rows = make_votes_with_outlier() + [
        make_vote_row(n, "rash", "NG" if n % 2 else "OK", confidence=5 if n % 2 else 3) for n in range(60)
    ]
    team.owner.imports.add("ads", rows)

    verdicts = {name: annotator.confidence.verdict for name, annotator in assess_by_name(team.owner).items()}

    assert (verdicts["strict"], verdicts["rash"], verdicts["ann"]) == ("borne_out", "not_borne_out", "unknown")


@pytest.mark.sqlite
def test_rating_bias_is_reported(workspace):
    workspace.projects.create("stars", kind="rating")
    workspace.imports.add(
        "stars",
        [make_vote_row(n, name, str(n % 3 + 1 + offset)) for n in range(12) for name, offset in (("a", 0), ("b", 2))],
    )

    annotators = assess_by_name(workspace, "stars")

    assert (annotators["a"].lean.value, annotators["b"].remarks) == (-2, ("Rates higher than the others do.",))
    assert annotators["a"].flag_rate.value is None


def test_control_items_are_scored_against_current_decision_and_are_not_votes(team, monkeypatch):
    team.owner.imports.add(
        "ads", [{"id": "known", "text": "Known", "gold": "NG"}, {"id": "new", "text": "New", "gold": ""}]
    )
    team.owner.projects.change_settings("ads", check_rate=0.5)
    monkeypatch.setattr("random.random", lambda: 0.0)
    assert annotate_next(team.first, "OK") == annotate_next(team.second, "NG") == "Known"

    annotators = assess_by_name(team.owner)
    assert (to_fraction(annotators["first"].checks), to_fraction(annotators["second"].checks)) == ((0, 1), (1, 1))
    assert annotators["first"].votes == team.owner.agreement.measure("ads").items == 0

    team.owner.imports.resolve("ads", [{"id": "known", "label": "OK"}], reason="On reflection", update=True)
    assert to_fraction(assess_by_name(team.owner)["first"].checks) == (1, 1)


def test_clause_ranking_includes_resolved_disputes(team):
    for code in ("CLEAR", "VAGUE"):
        team.owner.policy.write("ads", code, title=code.title(), text="A rule.")
    rows = [make_vote_row(n, "ann", "NG", clauses="VAGUE") for n in range(3)] + [
        make_vote_row(0, "bo", "OK"),
        make_vote_row(1, "bo", "OK"),
    ]
    rows += [make_vote_row(2, "bo", "NG", clauses="VAGUE", confidence=2)]
    rows += [make_vote_row(n, name, "NG", clauses="CLEAR") for n in range(3, 8) for name in ("ann", "bo")]
    team.owner.imports.add("ads", [*rows, make_vote_row("waiting", "ann", "NG", clauses="CLEAR")])
    team.owner.imports.resolve("ads", [{"id": "0", "label": "NG"}], reason="Checked")

    def list_clauses():
        return [(clause.title, clause.disputed, clause.items) for clause in team.owner.agreement.quality("ads").clauses]

    assert list_clauses() == [("Vague", 3, 3), ("Clear", 0, 5)]
    team.owner.items.reopen("ads", ["1"])
    assert list_clauses()[0] == ("Vague", 2, 2)


def test_quick_report_samples_items_and_adds_note(team, monkeypatch):
    monkeypatch.setattr(quality, "QUICK_MAX_VOTES", 80)
    monkeypatch.setattr(agreement, "SAMPLED_RANGE_COUNT", 10)
    monkeypatch.setattr(agreement, "MAX_RANGE_SIZE", 7)
    team.owner.imports.add("ads", [row | {"clauses": "A1"} for row in make_votes_with_outlier()])

    quick, full = team.owner.agreement.quality("ads", quick=True), team.owner.agreement.quality("ads")

    assert (quick.votes, quick.clauses[0].items, full.votes, full.clauses[0].items) == (80, 20, 240, 60)
    assert any("sample" in note for note in quick.notes)
    assert not any("sample" in note for note in full.notes)


@pytest.mark.sqlite
def test_quality_report_requires_owner(team, visit):
    for name in ("engineer", "first"):
        visit(name).get("/projects/ads/quality/", status=403)
        with pytest.raises(ForbiddenError):
            getattr(team, name).agreement.quality("ads")


@pytest.mark.sqlite
def test_quality_page_and_command_show_report(team, visit, cli, db):
    url = "/projects/ads/quality/"
    assert "Nobody has labelled an item yet." in visit("owner").get(url).words
    assert "Nobody has labelled an item yet." in cli("--db", db, "quality", "ads")
    team.owner.policy.write("ads", "A1", title="<i>Cures</i>", text="A rule.")
    team.owner.imports.add("ads", [row | {"clauses": "A1"} for row in make_votes_with_outlier()])

    page = visit("owner").get(url)

    assert "strict clearly agrees less" in page.select_one(".lead").text
    assert "A1 <i>Cures</i> 30 60 50.0%" in page.words
    for link in page.select("main a"):
        visit("owner").get(link["href"])
    assert "陽性と判定しがち" in visit("owner", "ja").get(url).words
    assert "strict: Flags more than the others do." in cli("--db", db, "quality", "ads")
    assert cli("--db", db, "quality", "ads", "--json")["clauses"][0]["disputed"] == 30
