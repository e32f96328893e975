"""The agreement and annotator quality pages in a browser."""

import re

from axe_playwright_python.sync_playwright import Axe

from goldset.workspace.demo import OWNER


def test_agreement_page_filters_by_category_and_links_to_quality(demo, server, open_tab):
    tab = open_tab(server, OWNER, locale="ja-JP", color_scheme="dark")
    tab.goto("/projects/demo/agreement/")
    assert Axe().run(tab).violations_count == 0

    tab.select_option("#category", "edge")
    tab.click(".filters button")
    tab.wait_for_url("**/*category=edge*")
    report = demo.agreement.measure("demo", category="edge")
    assert 0 < report.items < demo.agreement.measure("demo").items
    assert re.findall(r"(\d+)件中(\d+)件", tab.inner_text(".lead")) == [(str(report.items), str(report.disagreements))]

    tab.click("main a[href*=quality]")
    tab.wait_for_url("**/quality/")
    assert Axe().run(tab).violations_count == 0
