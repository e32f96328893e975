"""A judge run in a browser, with a mock endpoint."""

import threading

from playwright.sync_api import expect

from tests.support.judge_examples import classify_ad, make_ad_rows
from tests.support.llm_mock import MockEndpoint
from tests.support.web import run_server_thread


def test_judge_run_shows_progress_survives_restart_and_shows_audit(workspace, team, open_tab):
    workspace.imports.add("ads", make_ad_rows(12))
    workspace.releases.create("ads", "1")
    restarted = threading.Event()

    def handle_request(request):
        if len(mock.requests) > 5:
            restarted.wait(120)
        return classify_ad(request)

    with MockEndpoint(handle_request) as mock:
        workspace.judges.add_endpoint("Local", base_url=mock.url, model="judge-1", concurrency=1)
        with run_server_thread(workspace) as server:
            tab = open_tab(server, "engineer")
            tab.goto("/projects/ads/judges/")
            tab.get_by_role("link", name="Judge a release").click()
            tab.get_by_role("button", name="Start sending").click()
            expect(tab.get_by_text("5 of 12")).to_be_visible(timeout=60_000)
            progress_page = tab.url.removeprefix(server.url)
        restarted.set()
        with run_server_thread(workspace) as server:
            tab = open_tab(server, "engineer")
            tab.goto(progress_page)
            expect(tab.get_by_role("heading", name="Agreement with the gold")).to_be_visible(timeout=90_000)

    # Only the call that was under way at the restart is made again.
    assert len(mock.requests) == 13
