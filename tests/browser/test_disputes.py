"""The dispute page in a browser."""

import pytest
from playwright.sync_api import expect

from goldset.domain.evidence import EvidenceSpan
from tests.support.annotation import annotate_next

MARKUP_TEXT = "<script>alert(1)</script> {{7*7}} \u202egnirts " + "あ" * 100_000


def is_within_viewport(tab):
    return tab.evaluate("document.documentElement.scrollHeight <= 720 && document.documentElement.scrollWidth <= 1280")


@pytest.mark.parametrize(
    ("locale", "left"), [("en-US", "{} disputes left"), ("ja-JP", "裁定待ち 残り{}件")], ids=["en", "ja"]
)
def test_disputes_are_resolved_by_keyboard_without_scrolling(demo, server, open_tab, locale, left):
    tab = open_tab(server, "demo-owner", locale=locale)
    tab.goto("/projects/demo/disputes/")

    for remaining in range(12, 2, -1):
        expect(tab.locator("h1")).to_have_text(left.format(remaining))
        tab.wait_for_load_state()
        assert is_within_viewport(tab)
        tab.keyboard.press("2")
        tab.keyboard.press("r")
        tab.keyboard.type("jx1")  # these are text here, not shortcuts
        tab.keyboard.press("Control+Enter")

    expect(tab.locator("h1")).to_have_text(left.format(2))
    tab.wait_for_load_state()
    tab.keyboard.press("u")
    expect(tab.locator("h1")).to_have_text(left.format(3))
    decisions = [demo.items.get("demo", id).decision for id in demo.items.ids("demo", origin="decided")]
    assert [decision.label for decision in decisions if decision.rationale == "jx1"] == ["OK"] * 9


def test_decision_copies_annotation_with_two_keys_and_text_does_not_overflow(workspace, team, server, open_tab):
    annotation = {"id": "a", "text": MARKUP_TEXT, "confidence": "4", "rationale": MARKUP_TEXT[:5000]}
    workspace.imports.add(
        "ads", [annotation | {"annotator": "x", "label": "NG"}, annotation | {"annotator": "y", "label": "OK"}]
    )
    tab = open_tab(server, "owner")
    tab.goto("/projects/ads/disputes/")
    expect(tab.locator(".content")).to_contain_text("<script>alert(1)</script> {{7*7}}")
    expect(tab.locator("#decide")).to_be_in_viewport()
    assert is_within_viewport(tab)

    tab.keyboard.press("w")
    tab.keyboard.press("Enter")

    expect(tab.get_by_text("No disputes to resolve")).to_be_visible()
    decision = workspace.items.get("ads", "a").decision
    assert (decision.label, decision.rationale) == ("OK", MARKUP_TEXT[:5000])


def test_decision_copied_from_annotation_without_rationale_requires_one(workspace, team, server, open_tab):
    annotation = {"id": "a", "text": "An ad"}
    workspace.imports.add(
        "ads", [annotation | {"annotator": "x", "label": "NG"}, annotation | {"annotator": "y", "label": "OK"}]
    )
    tab = open_tab(server, "owner")
    tab.goto("/projects/ads/disputes/")

    tab.keyboard.press("w")
    tab.keyboard.type("Plain.")
    tab.keyboard.press("Control+Enter")

    expect(tab.get_by_text("No disputes to resolve")).to_be_visible()
    decision = workspace.items.get("ads", "a").decision
    assert (decision.label, decision.rationale) == ("OK", "Plain.")


@pytest.fixture
def dispute_tab(workspace, team, server, open_tab):
    """Open the dispute page for an item with an NG that cites A-1 and an OK that cites B-1."""
    for code in ("A-1", "B-1", "C-1"):
        workspace.policy.write("ads", code, title="A clause")
    item = {"id": "a", "text": "An ad", "rationale": "Because."}
    annotations = [
        {"annotator": "x", "label": "NG", "clauses": "A-1"},
        {"annotator": "y", "label": "OK", "clauses": "B-1"},
    ]
    workspace.imports.add("ads", [item | annotation for annotation in annotations])
    tab = open_tab(server, "owner")
    tab.goto("/projects/ads/disputes/")
    return tab


@pytest.mark.parametrize(("keys", "expected"), [("q", ["A-1"]), ("qw", ["B-1"]), ("q2", ["B-1"]), ("qx", [])])
def test_decision_cites_only_the_selected_labels_clauses(workspace, dispute_tab, keys, expected):
    dispute_tab.keyboard.type(keys)
    dispute_tab.keyboard.press("Control+Enter")

    expect(dispute_tab.get_by_text("No disputes to resolve")).to_be_visible()
    assert list(workspace.items.get("ads", "a").decision.clauses) == expected


def test_stale_tab_preserves_input_and_can_be_resubmitted(workspace, dispute_tab):
    dispute_tab.check("input[value=C-1]")
    dispute_tab.keyboard.type("1rTyped.")
    workspace.items.decide("ads", "a", label="OK", rationale="Newer.")

    dispute_tab.keyboard.press("Control+Enter")

    expect(dispute_tab.locator(".error-summary")).to_be_in_viewport()
    assert workspace.items.get("ads", "a").gold == "OK"
    dispute_tab.click("#decide")
    expect(dispute_tab.get_by_text("The decision is saved.")).to_be_visible()
    decision = workspace.items.get("ads", "a").decision
    assert (decision.label, decision.rationale, list(decision.clauses)) == ("NG", "Typed.", ["C-1"])


@pytest.fixture
def clause_dispute_tab(workspace, team, server, open_tab):
    """Open the dispute page for an ad on which both annotators cite A-1, and only the second cites B-1."""
    for code in ("A-1", "B-1"):
        workspace.policy.write("ads", code, title=f"Title of {code}")
    workspace.imports.add(
        "ads", [{"id": "a", "headline": "😀 Cures colds", "body": "The best tea"}], fields=["headline", "body"]
    )
    spans = [EvidenceSpan("A-1", "headline", 2, 13), EvidenceSpan("B-1", "body", 4, 8)]
    annotate_next(team.first, "NG", clauses=["A-1"], evidence=[EvidenceSpan("A-1", "headline", 2, 7)])
    annotate_next(team.second, "NG", clauses=["A-1", "B-1"], evidence=spans)
    tab = open_tab(server, "owner")
    tab.goto("/projects/ads/disputes/")
    return tab


def get_gold_phrases(workspace, tab):
    expect(tab.get_by_text("No disputes to resolve")).to_be_visible()
    item = workspace.items.get("ads", "a")
    return [(span.clause, item.get_span_text(span)) for span in item.evidence]


def test_clause_dispute_shows_only_difference_and_copies_spans(workspace, clause_dispute_tab):
    tab = clause_dispute_tab
    expect(tab.locator(".clause-difference .badge")).to_have_text(["Does not cite B-1", "Cites B-1"])
    expect(tab.locator("[data-field] mark")).to_have_text(["best"])
    expect(tab.locator(".side")).not_to_contain_text("Title of A-1")
    assert is_within_viewport(tab)

    tab.keyboard.press("q")
    expect(tab.locator("#decide")).to_be_focused()
    tab.keyboard.press("Enter")

    assert get_gold_phrases(workspace, tab) == [("A-1", "Cures")]


def test_own_span_is_marked_by_keyboard_and_survives_rejected_form(workspace, clause_dispute_tab):
    tab = clause_dispute_tab
    tab.keyboard.type("1pcolds")
    tab.keyboard.press("Enter")
    tab.keyboard.press("Enter")
    expect(tab.locator(".error-summary")).to_be_visible()
    expect(tab.locator(".evidence-chip .phrase")).to_have_text(["colds"])

    tab.keyboard.type("rA cure.")
    tab.keyboard.press("Control+Enter")

    assert get_gold_phrases(workspace, tab) == [("A-1", "colds")]
    tab.goto("/projects/ads/items/item?id=a")
    expect(tab.locator("[data-field] mark")).to_have_text(["colds"])
    expect(tab.locator("dt:text-is('Violated clauses') + dd")).to_have_text("A-1")
