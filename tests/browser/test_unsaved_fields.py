"""A typed value is not lost when another button on the page is pressed."""

import pytest

pytestmark = pytest.mark.sqlite


def test_settings_keep_edits_of_other_forms(team, workspace, server, open_tab):
    tab = open_tab(server, "owner")
    tab.goto("/projects/ads/settings/")
    tab.fill("#question", "Is this ad allowed?")
    tab.uncheck("#needs_clause")
    tab.fill("#name", "unsure")

    with tab.expect_navigation():
        tab.get_by_role("button", name="Add the label").click()

    assert (tab.input_value("#question"), tab.is_checked("#needs_clause")) == ("Is this ad allowed?", False)
    assert (tab.input_value("#name"), workspace.projects.get("ads").settings.question) == ("", "")


def test_run_page_keeps_typed_gates(demo, server, open_tab):
    tab = open_tab(server, "demo-owner")
    tab.goto("/projects/demo/runs/")
    tab.get_by_role("link", name="large-model").first.click()
    tab.fill("#gates", "recall>=0.9")
    tab.fill("#live", "2")

    with tab.expect_navigation():
        tab.press("#live", "Enter")

    assert tab.input_value("#gates") == "recall>=0.9"


def test_password_is_not_restored(team, server, open_tab):
    tab = open_tab(server, "owner")
    tab.goto("/account/")
    tab.fill("#password", "long password")

    with tab.expect_navigation():
        tab.get_by_role("button", name="Create a token").click()

    assert tab.input_value("#password") == ""
