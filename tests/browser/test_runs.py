"""The run pages in a browser."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect


@pytest.mark.sqlite
def test_run_upload_threshold_slider_and_report_download(team, server, open_tab, tmp_path):
    team.owner.imports.add(
        "ads", [{"id": f"ad-{n}", "text": f"Advert {n}", "gold": "NG" if n > 4 else "OK"} for n in range(10)]
    )
    team.owner.releases.create("ads", "v1")
    (tmp_path / "model.csv").write_text("id,score\n" + "".join(f"ad-{n},0.{n}\n" for n in range(10)))
    page = open_tab(server, "engineer")
    page.goto(f"{server.url}/projects/ads/runs/")
    page.set_input_files("[type=file]", tmp_path / "model.csv")
    page.get_by_role("button", name="Score the predictions").click()
    misses = page.locator("[data-metric=fn]")
    expect(misses).to_have_text("0")
    assert Axe().run(page).generate_snapshot() == ""
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the report").click()
    download.value.save_as(tmp_path / "report.html")

    page.get_by_role("slider").press("ArrowRight")
    expect(misses).to_have_text("1")
    misses.click()
    expect(page.locator(".mistakes tbody tr")).to_contain_text(["Advert 5"])

    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_role("slider").press("End")
    expect(misses).to_have_text("5")
    expect(page.locator("main")).to_contain_text(team.owner.releases.get("ads", "v1").hash)
