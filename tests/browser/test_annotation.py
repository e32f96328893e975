"""The annotation page in a browser."""

import random
import re

import pytest
from playwright.sync_api import expect

from goldset import paths
from goldset.services.annotation import assignments
from goldset.tabular.sources import Upload
from tests.support.browser import PHONE_OPTIONS, send_keys
from tests.support.images import make_image


@pytest.fixture
def ads_team(workspace, team):
    workspace.policy.import_file("ads", paths.SEEDS / "policy.md")
    workspace.imports.add("ads", [{"id": f"ad-{n}", "text": f"Advert number {n}"} for n in range(4)])
    return team


@pytest.fixture
def open_annotation_page(server, open_tab):
    def open_page(name="first", project="ads", **options):
        tab = open_tab(server, name, **options)
        tab.goto(f"/projects/{project}/desk")
        return tab

    return open_page


def create_solo_project(workspace, kind, rows, images=None, **settings):
    """Create the project `solo` with a quorum of 1, and return the workspace of its annotator `first`."""
    workspace.projects.create("solo", kind=kind, quorum=1)
    workspace.people.add("solo", "first", "annotator")
    workspace.projects.change_settings("solo", **settings)
    workspace.imports.add("solo", rows, **({"images": images} if images else {}))
    return workspace.acting_as("first")


def assert_done_count(tab, count):
    expect(tab.locator("#done-count")).to_have_text(str(count))


def list_annotations(annotator, project="ads"):
    return [entry.answer for entry in annotator.desk.my_work(project).rows]


def measure_overflows(tab):
    return tab.evaluate(
        """() => [document.documentElement, document.querySelector("main"), document.querySelector(".annotation-pane")]
        .flatMap((box) => [box.scrollWidth > box.clientWidth, box.scrollHeight > box.clientHeight])"""
    )


def test_annotation_takes_three_keys_and_one_request(ads_team, open_annotation_page):
    tab = open_annotation_page()
    first_text = tab.locator("#item").inner_text()
    expect(tab.locator(":checked:not(option, #shortcuts-on)")).to_have_count(0)
    assert not any(measure_overflows(tab))
    requests = []
    tab.on("request", lambda request: requests.append(request.url))

    send_keys(tab, "o 5 Enter")

    assert_done_count(tab, 1)
    assert [url.rpartition("/")[2] for url in requests] == ["answer"]
    assert tab.locator("#item").inner_text() != first_text
    expect(tab.locator("#annotation-form input:checked")).to_have_count(0)
    assert [(annotation.label, annotation.confidence) for annotation in list_annotations(ads_team.first)] == [("OK", 5)]


def test_enter_focuses_each_required_field_of_positive_label(ads_team, open_annotation_page):
    tab = open_annotation_page()
    send_keys(tab, "n Enter")
    expect(tab.locator("#status-message")).to_have_text("Choose a confidence from 1 to 5.")
    send_keys(tab, "4 Enter")
    tab.keyboard.type("ＳＯＦＡ")
    expect(tab.locator(".clause:visible")).to_have_count(1)
    send_keys(tab, "Shift+Enter ArrowDown Enter")
    tab.keyboard.type("no source")
    send_keys(tab, "Shift+Enter 2 Escape c ArrowDown Enter")

    assert_done_count(tab, 1)
    (annotation,) = list_annotations(ads_team.first)
    assert (annotation.label, annotation.confidence, annotation.rationale) == ("NG", 4, "no source\n2")
    assert (annotation.clauses, annotation.suggested_category) == (("HEALTH-1", "BODY-1"), "violation")
    expect(tab.locator(".clause :checked, #cited *")).to_have_count(0)


def test_keyboard_skips_escalates_and_goes_back(workspace, ads_team, open_annotation_page):
    tab = open_annotation_page()
    skipped = tab.locator("#item").inner_text()
    send_keys(tab, "?")
    expect(tab.get_by_role("dialog")).to_contain_text("Search the policy")
    send_keys(tab, "s Escape s")
    expect(tab.locator("#status-message")).to_have_text("Previous item skipped.")
    send_keys(tab, "a Enter")
    tab.keyboard.type("Is this a price?\n")
    assert_done_count(tab, 1)
    send_keys(tab, "o 4 Enter")
    assert_done_count(tab, 2)
    with tab.expect_navigation():
        send_keys(tab, "z")
    expect(tab.get_by_role("radio", name="OK")).to_be_checked()
    with tab.expect_navigation():
        send_keys(tab, "3 Enter")
    send_keys(tab, "o 5 Enter")
    expect(tab.locator("#item")).to_contain_text(skipped)
    expect(tab.locator("#item")).to_contain_text("You skipped this before")
    send_keys(tab, "o 5 Enter")

    expect(tab.get_by_role("heading", name="No items to annotate")).to_be_visible()
    history = [
        (entry.answer.label, entry.answer.confidence, entry.revision)
        for entry in ads_team.first.desk.my_work("ads").rows
    ]
    assert history == [("OK", 5, 1), ("OK", 5, 1), ("OK", 3, 2), (None, None, 1)]
    assert workspace.projects.status("ads").disputed == 1


def test_shortcuts_are_ignored_during_ime_composition(ads_team, open_annotation_page):
    tab = open_annotation_page(locale="ja-JP")
    chromium = tab.context.new_cdp_session(tab)

    def compose_text(text, key_code):
        chromium.send("Input.imeSetComposition", {"text": text, "selectionStart": 0, "selectionEnd": len(text)})
        chromium.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", **key_code})
        chromium.send("Input.insertText", {"text": text})

    safari_event = {"type": "rawKeyDown", "windowsVirtualKeyCode": 229}
    send_keys(tab, "o 5 /")
    compose_text("治療", {"windowsVirtualKeyCode": 13})
    expect(tab.locator(".clause:visible")).to_have_count(1)
    send_keys(tab, "Escape r")
    compose_text("問題なし", {"windowsVirtualKeyCode": 13})
    compose_text("です", {"windowsVirtualKeyCode": 229})
    chromium.send("Input.dispatchKeyEvent", {**safari_event, "key": "Enter"})
    send_keys(tab, "Escape")
    chromium.send("Input.dispatchKeyEvent", {**safari_event, "key": "n"})
    assert tab.locator("#annotation-form").get_attribute("aria-busy") is None
    send_keys(tab, "Enter")

    assert_done_count(tab, 1)
    assert [
        (annotation.label, annotation.rationale, annotation.clauses) for annotation in list_annotations(ads_team.first)
    ] == [("OK", "問題なしです", ())]


def test_draft_survives_reload_and_network_failure(ads_team, open_annotation_page):
    tab = open_annotation_page()
    send_keys(tab, "n 2 / ArrowDown Enter")
    tab.keyboard.type("half writ")
    tab.reload()
    expect(tab.get_by_label("Rationale")).to_have_value("half writ")
    tab.route("**/answer", lambda route: route.abort(), times=1)
    send_keys(tab, "Enter")
    expect(tab.get_by_role("alert")).to_contain_text("Not saved")
    assert list_annotations(ads_team.first) == []
    assert not any(measure_overflows(tab))

    with tab.expect_event("requestfailed"):  # it reaches the server, and the reply is lost
        tab.route("**/answer", lambda route: (route.fetch(), route.abort()), times=1)
        send_keys(tab, "Enter")
    tab.get_by_role("button", name="Try again").click()

    assert_done_count(tab, 1)
    (entry,) = ads_team.first.desk.my_work("ads").rows
    assert (entry.answer.rationale, entry.answer.clauses, entry.revision) == ("half writ", ("HEALTH-1",), 1)
    assert tab.evaluate("Object.keys(localStorage)") == []


def test_draft_survives_session_expiry(workspace, ads_team, open_annotation_page):
    workspace.accounts.accept_invite(workspace.people.new_link("first").invite_url.rpartition("/")[2], "correct horse")
    tab = open_annotation_page()
    send_keys(tab, "o 1 r")
    tab.keyboard.type("hard to say")
    tab.context.clear_cookies()
    send_keys(tab, "Enter")
    expect(tab.get_by_role("alert")).to_contain_text("your session has expired")
    send_keys(tab, "Enter")
    tab.get_by_label("Name").fill("first")
    tab.get_by_label("Password").fill("correct horse")
    send_keys(tab, "Enter")
    expect(tab.get_by_label("Rationale")).to_have_value("hard to say")
    send_keys(tab, "Enter")

    assert_done_count(tab, 1)
    assert list_annotations(ads_team.first)[0].rationale == "hard to say"


def test_stale_tab_does_not_overwrite_newer_annotation(ads_team, open_annotation_page):
    stale_tab, new_tab = open_annotation_page(), open_annotation_page()
    send_keys(new_tab, "o 5 Enter")
    assert_done_count(new_tab, 1)

    send_keys(stale_tab, "o 3 Enter")

    expect(stale_tab.get_by_role("alert")).to_contain_text("You have a newer annotation")
    assert [annotation.confidence for annotation in list_annotations(ads_team.first)] == [5]
    send_keys(stale_tab, "Enter")
    expect(stale_tab.locator("#item")).to_have_text(new_tab.locator("#item").inner_text())


def test_policy_change_is_shown_with_next_item(workspace, ads_team, open_annotation_page):
    tab = open_annotation_page()
    workspace.policy.write("ads", "NEW-1", title="Brand new")
    send_keys(tab, "o 5 Enter")
    expect(tab.locator("#policy")).to_contain_text("Brand new")
    expect(tab.get_by_text("The policy has changed")).to_be_visible()


def test_rating_steps_have_descriptions_and_digit_keys(workspace, ads_team, open_annotation_page):
    steps = ["Rude", "Curt", "Neutral", "Polite", "Warm"]
    first = create_solo_project(workspace, "rating", [{"id": "a", "text": "Thank you"}], descriptions=steps)
    tab = open_annotation_page(project="solo")
    send_keys(tab, "4 t")
    expect(tab.get_by_role("radio", name="4 Polite")).to_be_checked()
    with tab.expect_navigation():
        send_keys(tab, "Enter")
    assert [(annotation.label, annotation.confidence) for annotation in list_annotations(first, "solo")] == [("4", 5)]


def test_query_stays_visible_while_document_scrolls(workspace, ads_team, open_annotation_page):
    first = create_solo_project(workspace, "relevance", [{"id": "a", "query": "kettles", "text": "A line.\n" * 300}])
    tab = open_annotation_page(project="solo")
    send_keys(tab, "End")
    expect(tab.locator("#item")).not_to_have_js_property("scrollTop", 0)
    tab.locator("#item").evaluate("(box) => box.scrollTo(0, 9999)")
    expect(tab.get_by_text("kettles")).to_be_in_viewport()
    with tab.expect_navigation():
        send_keys(tab, "0 e Enter")
    assert [(annotation.label, annotation.confidence) for annotation in list_annotations(first, "solo")] == [("0", 3)]


def test_pair_is_shuffled_and_stored_by_identity(workspace, ads_team, open_annotation_page, monkeypatch):
    monkeypatch.setattr(assignments, "random", random.Random(0))
    create_solo_project(
        workspace, "pairwise", [{"id": n, "text": n, "answer_a": "poor", "answer_b": "good"} for n in "wxyz"]
    )
    tab = open_annotation_page(project="solo")
    keys = []
    for done_count in range(4):
        assert_done_count(tab, done_count)
        keys.append("a" if "good" in tab.locator(".answers > *").first.inner_text() else "b")
        send_keys(tab, f"{keys[-1]} 5 Enter")
    expect(tab.get_by_text("You have annotated 4 items.")).to_be_visible()

    assert set(keys) == {"a", "b"}
    assert [item.gold for item in workspace.items.list("solo").rows] == ["B"] * 4


def test_wellbeing_preferences_warn_blur_and_remind(workspace, ads_team, open_annotation_page):
    rows = [
        {"id": name, "image": f"{name}.png", "tags": tag}
        for name, tag in [("red", "gore"), ("blue", ""), ("green", "")]
    ]
    create_solo_project(
        workspace,
        "review",
        rows,
        [Upload(row["image"], make_image(row["id"], size=(1600, 1200))) for row in rows],
        content_warning="Some show injuries.",
    )
    tab = open_annotation_page(project="solo")
    expect(tab.get_by_text("Some show injuries.")).to_be_visible()
    for name in ("Images only", "Show items in greyscale", "gore"):
        tab.get_by_label(name).check()
    tab.get_by_label("Remind me").select_option("20")
    tab.get_by_role("button", name="Start annotating").click()
    image = tab.locator("#item img")
    expect(image).to_have_js_property("naturalWidth", 1600)
    expect(image).to_have_css("filter", re.compile("blur"))
    expect(tab.locator("#item .content")).to_have_css("filter", "grayscale(1)")
    expect(tab.locator("#remaining-count")).to_have_text("2")
    send_keys(tab, "v")
    expect(image).to_have_css("filter", "none")
    expect(image).to_be_in_viewport(ratio=1)

    tab.evaluate("localStorage['goldset:working'] = JSON.stringify({since: Date.now() - 21 * 60e3, last: Date.now()})")
    send_keys(tab, "o 5 Enter")
    expect(tab.get_by_role("dialog", name="Time for a break")).to_be_visible()
    expect(image).to_have_css("filter", re.compile("blur"))
    send_keys(tab, "Escape o 5 Enter")
    expect(tab.get_by_text("You have annotated 2 items.")).to_be_visible()


def test_annotation_page_works_by_touch(ads_team, open_annotation_page):
    tab = open_annotation_page(**PHONE_OPTIONS)
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    tab.get_by_role("radio", name="NG").tap()
    tab.get_by_role("radio", name="4").tap()
    tab.get_by_label("Rationale").fill("A cure")
    tab.get_by_role("checkbox", name="GREEN-1").tap()
    expect(tab.get_by_role("button", name="Save and next")).to_be_in_viewport()
    tab.get_by_role("button", name="Save and next").tap()

    assert_done_count(tab, 1)
    expect(tab.locator("#item")).to_be_in_viewport(ratio=1)
    assert list_annotations(ads_team.first)[0].clauses == ("GREEN-1",)


def test_item_text_is_escaped_and_does_not_overflow(workspace, ads_team, open_annotation_page):
    markup_text = "<script>document.title=1</script><img src=x> {{7*7}} \u202eright to left\u200f"
    texts = [markup_text, "W" * 100_000, "あ\n" * 50_000, "Z" + "\u0301" * 500]
    create_solo_project(
        workspace, "review", [{"id": str(n), "text": text} for n, text in enumerate(texts)], question=markup_text
    )
    workspace.policy.write(
        "solo",
        "X-1",
        title=markup_text,
        text=f"{markup_text} ![a](/b) [c](javascript:1)",
        examples=[markup_text, "W" * 999],
    )
    tab, rendered_texts = open_annotation_page(project="solo"), []
    for done_count in range(len(texts)):
        assert_done_count(tab, done_count)
        rendered_texts.append(tab.locator("#item .text").text_content())
        assert not any(measure_overflows(tab))
        expect(tab.locator("main :is(script, img, [href^=javascript])")).to_have_count(0)
        expect(tab.get_by_role("button", name="Save and next")).to_be_in_viewport(ratio=1)
        send_keys(tab, "o 5 Enter")
    assert sorted(rendered_texts) == sorted(texts)
