"""Real server processes: restarts, kill -9, and two on one PostgreSQL."""

import io
import stat
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
import requests
from bs4 import BeautifulSoup
from PIL import Image
from sqlalchemy import update

import goldset
from goldset.db.columns import get_current_time
from goldset.db.tables.jobs import jobs
from goldset.domain.permissions import Permission
from goldset.tabular.sources import Upload
from tests.support.serving import wait_until

pytestmark = pytest.mark.usefixtures("sample_jobs")


def read_worker_pids(directory, job_id):
    """Return the process id of each attempt at a job."""
    path = directory / f"{job_id}.runs"
    return path.read_text().split() if path.exists() else []


@pytest.mark.sqlite
def test_job_resumes_after_server_and_worker_are_killed(team, workspace, db, start_server, tmp_path):
    job_id = team.owner.jobs.begin("ads", Permission.IMPORT, "sample.hold", "Holding", {"directory": str(tmp_path)})
    first = start_server(db)
    wait_until(lambda: read_worker_pids(tmp_path, job_id))
    first.process.kill()
    wait_until(lambda: team.owner.jobs.get("ads", job_id).state == "waiting")

    second = start_server(db)
    wait_until(lambda: len(read_worker_pids(tmp_path, job_id)) == 2)
    second.kill()
    assert team.owner.jobs.get("ads", job_id).state == "running"
    with workspace.database.write() as connection:  # in place of waiting for the lease to run out
        connection.execute(
            update(jobs).values(lease_ends_at=get_current_time() - timedelta(seconds=1), is_in_grace_period=True)
        )

    (tmp_path / "go").touch()
    third = start_server(db)
    assert wait_until(lambda: team.owner.jobs.get("ads", job_id).result) == {"resumed": True}
    assert len(read_worker_pids(tmp_path, job_id)) == 3

    third.process.terminate()
    assert third.process.wait() == 0
    assert not psutil.pid_exists(int(read_worker_pids(tmp_path, job_id)[-1]))


def test_new_database_files_are_private(start_server, tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()

    assert requests.get(f"{start_server(str(directory / 'new.db')).url}/readyz").status_code == 200

    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path(directory).iterdir()}
    assert modes == {"new.db": 0o600, "new.db-wal": 0o600, "new.db-shm": 0o600}


@pytest.mark.postgres
def test_concurrently_started_servers_share_all_state(make_db, start_server, tmp_path):
    db = make_db("postgres", empty=True)
    first, second = (server.url for server in [start_server(db), start_server(db)])
    with goldset.open(db) as workspace, requests.Session() as browser:
        workspace.projects.create("ads")
        invite = workspace.people.add("ads", "owner", "owner", base_url=first).invite_url
        owner = workspace.acting_as("owner")

        token = BeautifulSoup(browser.get(invite).text, "html.parser").select_one("[name=csrf_token]")["value"]
        browser.post(invite.replace(first, second), {"csrf_token": token, "password": "long enough"})
        assert [browser.get(f"{url}/projects/ads/jobs/").history for url in (first, second)] == [[], []]

        (tmp_path / "go").touch()
        arguments = {"directory": str(tmp_path)}
        ids = [owner.jobs.begin("ads", Permission.IMPORT, "sample.hold", "Holding", arguments) for _ in range(20)]
        file = owner.jobs.store("ads", Permission.IMPORT, "a.txt", b"ab")
        ids.append(owner.jobs.begin("ads", Permission.IMPORT, "sample.double", "Doubling", {"file": file.id}))
        wait_until(lambda: all(job.state == "done" for job in owner.jobs.list("ads").rows))
        assert [len(read_worker_pids(tmp_path, id)) for id in ids[:-1]] == [1] * 20
        file_id = owner.jobs.get("ads", ids[-1]).file["id"]
        assert [browser.get(f"{url}/projects/ads/files/{file_id}").content for url in (first, second)] == [b"abab"] * 2

        image = io.BytesIO()
        Image.new("RGB", (2, 2)).save(image, "PNG")
        owner.imports.add("ads", [{"id": "1", "image": "a.png"}], images=[Upload("a.png", image.getvalue())])
        path = f"/projects/ads/images/{owner.items.get('ads', '1').content.image}"
        assert [browser.get(url + path).content for url in (first, second)] == [image.getvalue()] * 2

        headers = {"X-CSRFToken": BeautifulSoup(browser.get(first).text, "html.parser").form.input["value"]}
        cookies = browser.cookies.get_dict()
        browser.post(f"{first}/sign-out", headers=headers)
        assert "/sign-in" in requests.get(f"{second}/projects/ads/jobs/", cookies=cookies).url
