"""The end-to-end workflow in a browser only, from an empty database to a scored run."""

import json
import re

from playwright.sync_api import expect

import goldset
from goldset import paths
from goldset.domain.enums import DisputeReason
from goldset.domain.evidence import EvidenceSpan
from tests.support.browser import mark_evidence, send_keys
from tests.support.images import make_image

PASSWORD = "correct horse"
ADS = {"007": "飲むだけで癌が治る", "7": "Linen sheets in nine colours", "8": "The cure for a dull weekend"}
SHEET = "ID,本文,カテゴリ\r\n" + "".join(
    f"{id},{ADS[id]},{kind}\r\n" for id, kind in zip(ADS, ["明確な違反", "安全", "罠"], strict=True)
)


def upload_file(tab, label, name, data):
    tab.get_by_label(label).set_input_files({"name": name, "mimeType": "text/csv", "buffer": data})


def click_control(tab, name):
    tab.locator("main").get_by_role("button", name=name).or_(
        tab.locator("main").get_by_role("link", name=name)
    ).first.click()


def click_menu_link(tab, name):
    tab.get_by_role("navigation", name="Menu").get_by_role("link", name=name, exact=True).click()


def annotate_all_items(tab, invite_url, flagged_texts):
    tab.goto(invite_url)
    tab.get_by_label("New password").fill(PASSWORD)
    tab.keyboard.press("Enter")
    click_control(tab, "Start annotating")
    for done_count in range(len(ADS)):
        expect(tab.locator("#done-count")).to_have_text(str(done_count))
        tab.wait_for_load_state()
        is_flagged = tab.locator("#item").inner_text().strip() in flagged_texts
        tab.keyboard.press("n" if is_flagged else "o")
        tab.keyboard.press("4")
        if is_flagged:
            tab.locator("#rationale").fill("It promises a cure.")
        tab.keyboard.press("Control+Enter")
    expect(tab.locator("#item")).to_be_hidden()


def test_workflow_from_setup_to_scored_run(workspace, server, open_tab, tmp_path):
    owner = open_tab(server)
    owner.goto(f"/setup/{workspace.accounts.offer_setup()}")
    owner.get_by_label("Your name").fill("owner")
    owner.get_by_label("New password").fill(PASSWORD)
    click_control(owner, "Create my account")
    click_control(owner, "New project")
    owner.get_by_label("Name", exact=True).fill("ads")
    click_control(owner, "Create the project")

    click_control(owner, "Import items")
    upload_file(owner, "File to import", "広告.csv", SHEET.encode("cp932"))
    click_control(owner, "Check the file")
    owner.locator("button[name=store]").click()
    owner.wait_for_url("**/import/done*")

    click_menu_link(owner, "Members")
    for name, flagged in {"first": [ADS["007"]], "second": [ADS["007"], ADS["8"]]}.items():
        owner.get_by_label("Name", exact=True).fill(name)
        click_control(owner, "Add and create an invite link")
        expect(owner.get_by_role("status")).to_contain_text(f"Send {name} this link")
        annotate_all_items(open_tab(server), owner.locator(".copy code").inner_text(), flagged)

    click_menu_link(owner, "Overview")
    expect(owner.locator(".lead")).to_have_text("2 of 3 items are gold.")
    click_control(owner, "Resolve disputes")
    expect(owner.locator(".content")).to_have_text(ADS["8"])
    owner.get_by_role("radio", name="OK").check()
    owner.get_by_label("Rationale").fill("A figure of speech.")
    click_control(owner, "Decide")
    click_control(owner, "See what to do next")

    click_control(owner, "Create a release")
    click_control(owner, "Create the release")
    with owner.expect_download() as download:
        owner.get_by_role("button", name="Download").click()
    download.value.save_as(tmp_path / "v1.zip")
    assert goldset.verify(tmp_path / "v1.zip").hash == workspace.releases.get("ads", "v1").hash

    owner.goto("/projects/ads/runs/")
    upload_file(owner, "predictions", "model.csv", b"id,prediction\n007,NG\n7,OK\n8,NG\n")
    click_control(owner, "Score the predictions")
    owner.locator(".matrix td.wrong a", has_text="1").click()
    expect(owner.locator("main")).to_contain_text("A figure of speech.")
    expect(owner.locator("main")).not_to_contain_text(ADS["007"])


def test_ad_and_conversation_go_from_import_through_clause_dispute_to_scored_release(workspace, team, server, open_tab):
    workspace.policy.import_file("ads", paths.SEEDS / "policy.md")
    chat = [{"role": "user", "content": "Is it safe?"}, {"role": "assistant", "content": "🙂 It is risk-free."}]
    rows = [
        {"id": "ad", "headline": "花粉症が完治", "description": "The No. 1 tea.", "banner": "tea.png"},
        {"id": "chat", "messages": chat},
    ]
    owner = open_tab(server, "owner")
    owner.goto("/projects/ads/")
    click_control(owner, "Import items")
    upload_file(owner, "File to import", "items.jsonl", "\n".join(map(json.dumps, rows)).encode())
    owner.locator("[name=images]").set_input_files({"name": "tea.png", "mimeType": "image/png", "buffer": make_image()})
    click_control(owner, "Check the file")
    for column, field_type in {
        "headline": "text",
        "description": "text",
        "banner": "image",
        "messages": "messages",
    }.items():
        owner.get_by_label(column, exact=True).select_option(f"fields:{field_type}")
    click_control(owner, "Check again")
    owner.locator("button[name=store]").click()
    owner.wait_for_url("**/import/done*")

    ad_evidence = {"完治": "HEALTH-1", "No. 1": "RANK-1"}
    for name, ad_phrases in {"first": ["完治", "No. 1"], "second": ["完治"]}.items():
        tab = open_tab(server, name)
        tab.goto("/projects/ads/desk")
        for done_count in range(len(rows)):
            expect(tab.locator("#done-count")).to_have_text(str(done_count))
            if tab.locator("#item img").count():
                for phrase in ad_phrases:
                    mark_evidence(tab, phrase, ad_evidence[phrase])
            else:
                expect(tab.locator(".turn.judged")).to_contain_text("It is risk-free.")
                mark_evidence(tab, "risk-free", "MONEY-1")
            send_keys(tab, "n 5 r x Enter")
        expect(tab.locator("#item")).to_be_hidden()

    owner.goto("/projects/ads/disputes/")
    expect(owner.locator(".reason")).to_have_text(DisputeReason.CLAUSES.caption)
    expect(owner.locator("[data-field] mark")).to_have_text(["No. 1"])
    owner.locator("[data-copy-label][data-clauses*='RANK-1']").click()
    mark_evidence(owner, "花粉症が", "HEALTH-1")
    click_control(owner, "Decide")
    click_control(owner, "See what to do next")
    click_control(owner, "Create a release")
    click_control(owner, "Create the release")
    expect(owner.get_by_role("button", name="Download")).to_be_visible()
    assert {item_id: tuple(workspace.items.get("ads", item_id).evidence) for item_id in ("ad", "chat")} == {
        "ad": (EvidenceSpan("HEALTH-1", "headline", 0, 6), EvidenceSpan("RANK-1", "description", 4, 9)),
        "chat": (EvidenceSpan("MONEY-1", "messages", 8, 17, turn=1),),
    }

    owner.goto("/projects/ads/runs/")
    upload_file(owner, "predictions", "model.csv", b"id,prediction,clauses\nad,NG,HEALTH-1\nchat,OK,\n")
    click_control(owner, "Score the predictions")
    # One of the three violated clauses is cited, and no other: F1 = 2 / (2 + 2).
    expect(owner.locator("tr, .tile").filter(has_text="Clause F1, micro").first).to_contain_text(re.compile(r"50|0\.5"))
    expect(owner.locator("main mark.evidence", has_text="risk-free").first).to_be_attached()
