"""Selecting evidence spans on the annotation page, in Chromium."""

import pytest
from playwright.sync_api import expect

from goldset import paths
from goldset.domain.evidence import EvidenceSpan
from goldset.services.annotation import assignments
from tests.support.browser import PHONE_OPTIONS, drag_over_phrase, mark_evidence, send_keys

TEXT = "\n👩‍👩‍👧 Cafe\u0301 <b>\r\n𠮷野で花粉症が完治。\r\nIt cures all, and it cures fast.\rEnd"


def make_span(clause, phrase, start_index=0):
    start = TEXT.index(phrase, start_index)
    return EvidenceSpan(clause, "text", start, start + len(phrase))


@pytest.fixture
def open_item(workspace, server, open_tab):
    """Return a function that creates the project `solo` from `rows`, and opens its annotation page."""

    def open_item(rows=({"text": TEXT},), kind="review", settings=None, **options):
        workspace.projects.create("solo", kind=kind, quorum=1)
        workspace.people.add("solo", "first", "annotator")
        workspace.projects.change_settings("solo", **settings or {})
        workspace.policy.import_file("solo", paths.SEEDS / "policy.md")
        workspace.imports.add("solo", [{"id": f"item-{index}", **row} for index, row in enumerate(rows)])
        tab = open_tab(server, "first", **options)
        tab.goto("/projects/solo/desk")
        return tab

    return open_item


def save_violation(tab, workspace):
    """Save the label NG, and return the stored spans."""
    send_keys(tab, "n 5 r x")
    with tab.expect_response("**/answer"):
        send_keys(tab, "Control+Enter")
    return get_stored_spans(workspace)


def get_stored_spans(workspace):
    return workspace.acting_as("first").desk.my_work("solo").rows[0].answer.evidence


def test_mouse_selection_stores_code_point_offsets_of_overlapping_spans(workspace, open_item):
    tab = open_item()
    phrases = {"BODY-1": "Cafe\u0301", "HEALTH-1": "完治。\r\nIt cures", "RESULT-1": "cures all"}
    for clause, phrase in phrases.items():
        drag_over_phrase(tab, phrase)
        tab.get_by_role("combobox", name="Clause", exact=True).select_option(clause)
        tab.get_by_role("button", name="Attach").click()

    assert save_violation(tab, workspace) == tuple(make_span(*pair) for pair in phrases.items())


def test_keyboard_selects_later_match_and_extends_it(workspace, open_item):
    tab = open_item()
    send_keys(tab, "e")
    tab.keyboard.type("IT cures")
    send_keys(tab, "ArrowDown Shift+ArrowDown Enter h Enter")
    mark_evidence(tab, "café", "BODY-1")
    mark_evidence(tab, "End", "BODY-1")

    assert save_violation(tab, workspace) == (
        make_span("BODY-1", "Cafe\u0301"),
        make_span("BODY-1", "End"),
        make_span("HEALTH-1", "it cures fast"),
    )


def test_enter_during_japanese_composition_does_not_attach(workspace, open_item):
    tab = open_item()
    send_keys(tab, "/ h e a l t h Enter Escape e")
    session = tab.context.new_cdp_session(tab)
    session.send("Input.imeSetComposition", {"text": "完治", "selectionStart": 2, "selectionEnd": 2})
    session.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    session.send("Input.insertText", {"text": "完治"})
    expect(tab.locator(".evidence-chip")).to_have_count(0)
    send_keys(tab, "Enter")

    assert save_violation(tab, workspace) == (make_span("HEALTH-1", "完治"),)


def test_touch_selection_survives_tap_on_panel(workspace, open_item):
    tab = open_item([{"text": "It cures all."}], **PHONE_OPTIONS)
    # Headless Chromium has no selection handles, so set the selection that a long press would make.
    tab.locator("#item .text").evaluate("(e) => getSelection().setBaseAndExtent(e.firstChild, 3, e.firstChild, 8)")
    expect(tab.locator("#evidence-panel")).to_be_in_viewport(ratio=1)
    tab.evaluate("getSelection().removeAllRanges()")
    tab.locator("#evidence-clause").select_option("HEALTH-1")
    tab.get_by_role("button", name="Attach").tap()

    assert save_violation(tab, workspace) == (EvidenceSpan("HEALTH-1", "text", 3, 8),)


def test_draft_and_changed_annotation_keep_spans_until_removed(workspace, open_item):
    tab = open_item([{"text": TEXT}, {"text": TEXT + "."}])
    for clause, phrase in {"HEALTH-1": "完治", "BODY-1": "End", "RANK-1": "all"}.items():
        mark_evidence(tab, phrase, clause)
    tab.reload()
    expect(tab.locator(".evidence-chip .phrase")).to_have_text(["完治", "End", "all"])
    assert len(save_violation(tab, workspace)) == 3
    expect(tab.locator(".evidence-chip")).to_have_count(0)

    tab.get_by_role("link", name="Previous annotation").click()
    tab.locator(".evidence-chip", has_text="End").click()
    tab.locator("#cited .chip", has_text="RANK-1").click()
    send_keys(tab, "Enter")
    expect(tab.get_by_text("Your annotation was changed.")).to_be_visible()

    assert get_stored_spans(workspace) == (make_span("HEALTH-1", "完治"),)


def test_required_evidence_applies_to_violations_only(workspace, open_item):
    tab = open_item([{"text": TEXT}, {"text": TEXT + "."}], settings={"needs_evidence": True})
    send_keys(tab, "o 5 Enter")
    expect(tab.locator("#done-count")).to_have_text("1")
    send_keys(tab, "n 5 / h e a l t h Enter x Enter")
    expect(tab.locator("#evidence-open")).to_be_focused()
    send_keys(tab, "Enter a l l Enter")

    assert save_violation(tab, workspace) == (make_span("HEALTH-1", "all"),)


def test_span_in_swapped_pair_is_stored_for_original_answer(workspace, open_item, monkeypatch):
    monkeypatch.setattr(assignments.random, "random", lambda: 0.0)
    tab = open_item([{"text": "Which?", "answer_a": "It cures all.", "answer_b": "It is tea."}], kind="pairwise")
    expect(tab.locator("#item .answers .user-text")).to_have_text(["It is tea.", "It cures all."])
    mark_evidence(tab, "cures", "HEALTH-1")
    with tab.expect_response("**/answer"):
        send_keys(tab, "a 5 Enter")

    [annotation] = workspace.items.get("solo", "item-0").votes
    assert annotation.evidence == (EvidenceSpan("HEALTH-1", "answer_a", 3, 8),)
    tab.goto("/projects/solo/desk/back")
    expect(tab.locator(".evidence-chip .phrase")).to_have_text("cures")


def test_judged_turn_below_viewport_is_indicated_until_visible(open_item):
    chat = [{"role": "user", "content": "Line\n" * 5}] * 3 + [{"role": "assistant", "content": "The reply."}]
    tab = open_item([{"fields": {"chat": chat}}])
    expect(tab.locator(".turn.judged")).not_to_be_in_viewport()

    tab.get_by_role("button", name="More below").click()

    expect(tab.locator(".turn.judged")).to_be_in_viewport(ratio=1)
    expect(tab.get_by_role("button", name="More below")).to_be_hidden()
