"""The job progress page, with a real worker process."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from goldset.domain.permissions import Permission
from goldset.i18n import msg


def test_job_page_shows_progress_cancels_and_redirects_to_result(sample_jobs, team, server, open_tab, tmp_path):
    def start_blocking_job():
        links = {"then": "/projects/ads/jobs/", "back": "/projects/ads/"}
        id = team.owner.jobs.begin(
            "ads", Permission.IMPORT, "sample.hold", msg("Job"), {"directory": str(tmp_path)}, links
        )
        tab.goto(f"/projects/ads/jobs/{id}")
        expect(tab.locator("progress")).to_have_attribute("value", "3", timeout=60_000)
        return id

    tab = open_tab(server, "owner")
    start_blocking_job()
    assert Axe().run(tab).violations_count == 0
    tab.get_by_role("button", name="Cancel this job").click()
    tab.get_by_text("This was cancelled.").wait_for()

    id = start_blocking_job()
    (tmp_path / "go").touch()
    tab.wait_for_url(f"**/jobs/?job={id}")

    file = team.owner.jobs.store("ads", Permission.IMPORT, "a.csv", b"ab")
    id = team.owner.jobs.begin("ads", Permission.IMPORT, "sample.double", msg("Job"), {"file": file.id})
    team.owner.jobs.wait("ads", id, 60)
    with tab.expect_download() as download:
        tab.goto(f"/projects/ads/jobs/{id}?watched")
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("二倍 a.csv", b"abab")
