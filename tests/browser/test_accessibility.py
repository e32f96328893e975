"""Accessibility (axe) and narrow-viewport checks on every page."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.support.crawl import crawl_demo

COLOR_RULES = {"runOnly": ["color-contrast", "link-in-text-block"]}
ALL_RULES = {"rules": {"target-size": {"enabled": True}}}  # the one rule of WCAG 2.2 AA that is off by default


def find_violations(tab):
    tab.evaluate(Axe().axe_script)
    violations = []
    for scheme, rules in (("light", ALL_RULES), ("dark", COLOR_RULES)):
        tab.emulate_media(color_scheme=scheme)
        results = tab.evaluate("(options) => axe.run(options)", {**rules, "resultTypes": ["violations"]})
        violations += [f"{scheme} {rule['id']}: {rule['nodes'][0]['html'][:150]}" for rule in results["violations"]]
    return violations


@pytest.mark.timeout(900)
def test_pages_pass_axe_in_both_schemes_and_fit_phone(demo, server, open_tab):
    tabs, seen, failures = {}, set(), []
    for name, url, route, page in crawl_demo(server.app):
        # A page made only of parts already checked on its route has nothing new to find, nor has a long table.
        parts = {(route, tag.name, *tag.get("class", ())) for tag in page.select("body *")}
        if parts <= seen:
            continue
        seen |= parts
        tab = tabs[name] = tabs.get(name) or open_tab(server, name)
        tab.set_viewport_size({"width": 360, "height": 740})
        tab.goto(url)
        if tab.evaluate("document.documentElement.scrollWidth") > 360:
            failures.append(f"{url} is wider than a phone")
        tab.set_viewport_size({"width": 1280, "height": 720})
        tab.locator("tbody tr:nth-child(n + 11)").evaluate_all("(rows) => rows.forEach((row) => row.remove())")
        failures += [f"{url} {violation}" for violation in find_violations(tab)]

    assert {"annotation.show_next_item", "annotation.edit_annotation", "disputes.show_dispute", "auth.sign_in"} <= {
        route for route, *_ in seen
    }
    assert not failures, "\n".join(failures)


def test_annotation_page_passes_axe_during_input(demo, server, open_tab):
    tab = open_tab(server, "demo-annotator-1")
    tab.goto("/projects/demo/desk")
    tab.route("**/answer", lambda route: route.abort())
    for key in ("n", "2", "/", "ArrowDown", "Enter", "x", "Enter"):
        tab.keyboard.press(key)
    tab.get_by_role("button", name="Try again").wait_for()
    tab.get_by_label("Search the policy").fill("cure")
    assert find_violations(tab) == []

    tab.get_by_role("button", name="Shortcuts").click()
    assert find_violations(tab) == []
    tab.evaluate("document.querySelector('dialog').append(document.createElement('button'))")
    assert "button-name" in find_violations(tab)[0]
