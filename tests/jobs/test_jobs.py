import io
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from goldset.db.columns import get_current_time
from goldset.db.tables.jobs import jobs, stored_chunks, stored_files
from goldset.domain import limits
from goldset.domain.permissions import Permission
from goldset.errors import ForbiddenError, InvalidInputError, NotFoundError, UnavailableError
from goldset.i18n import msg, override_locale, translate
from goldset.jobs import queue
from goldset.jobs.files import CHUNK_BYTES
from tests.support.errors import assert_raises
from tests.support.serving import wait_until

pytestmark = pytest.mark.usefixtures("sample_jobs")


def enqueue_test_job(user, kind, permission=Permission.IMPORT, **arguments):
    return user.jobs.begin("ads", permission, f"sample.{kind}", msg("Working"), arguments)


def execute_statement(workspace, statement):
    with workspace.database.write() as connection:
        result = connection.execute(statement)
        return result.scalar() if result.returns_rows else None


def claim_job(workspace):
    with workspace.database.write() as connection:
        return queue.claim_next_job(connection)


def expire_leases(workspace):
    execute_statement(workspace, update(jobs).values(lease_ends_at=get_current_time() - timedelta(seconds=1)))


def test_job_runs_as_its_user_and_result_is_translatable(team):
    data = bytes(range(256)) * (CHUNK_BYTES // 100)
    file = team.engineer.jobs.store("ads", Permission.IMPORT, "C:\\Users\\me\\審査\n.csv", io.BytesIO(data))

    result = team.engineer.jobs.wait("ads", enqueue_test_job(team.engineer, "double", file=file.id), 0).result

    output = team.engineer.jobs.read("ads", result["file"]["id"])
    assert (result["by"], output.name, output.data) == ("engineer", "二倍 審査 .csv", data * 2)
    with override_locale("ja"):
        assert translate(result["note"]) == "完了しました。"


def test_job_error_retains_type_field_and_translation(team):
    job = team.owner.jobs.wait("ads", enqueue_test_job(team.owner, "refuse"), 0)

    assert (job.state, type(job.error), job.error.field) == ("failed", InvalidInputError, "file")
    with override_locale("ja"):
        assert translate(job.error.problems[0]) == "アップロードできるのは 3 MB までです。"


@pytest.mark.sqlite
def test_unexpected_exception_is_logged_without_its_message(team, caplog):
    job = team.owner.jobs.wait("ads", enqueue_test_job(team.owner, "crash", text="confidential"), 0)

    assert job.state == "failed"
    assert "KeyError" in caplog.text
    assert "confidential" not in caplog.text + str(job.error)


@pytest.mark.sqlite
def test_jobs_and_files_are_visible_only_to_their_permitted_user(team):
    file = team.owner.jobs.store("ads", Permission.REVIEW, "holdout.csv", b"answers")
    id = enqueue_test_job(team.owner, "double", Permission.REVIEW, file=file.id)

    def assert_not_visible(user):
        for call in (user.jobs.get, user.jobs.cancel):
            with pytest.raises(NotFoundError):
                call("ads", id)
        for call in (user.jobs.read, user.jobs.discard):
            with pytest.raises(NotFoundError):
                call("ads", file.id)
        assert user.jobs.list("ads").rows == []

    assert_not_visible(team.engineer)
    team.owner.people.add("ads", "engineer", "owner")
    assert_not_visible(team.engineer)
    assert_not_visible(team.owner)
    with pytest.raises(ForbiddenError):
        enqueue_test_job(team.first, "refuse")


@pytest.mark.sqlite
def test_job_fails_after_its_user_loses_the_permission(team, workspace, tmp_path):
    id = enqueue_test_job(team.engineer, "hold", directory=str(tmp_path))
    team.owner.people.change("ads", "engineer", role="annotator")

    assert type(workspace.jobs.wait("ads", id, 0).error) is ForbiddenError
    assert not list(tmp_path.glob("*.runs"))


def test_cancel_stops_waiting_and_running_jobs(team, workspace, tmp_path):
    running, waiting = (enqueue_test_job(team.owner, "hold", directory=str(tmp_path)) for _ in range(2))
    assert team.owner.jobs.cancel("ads", waiting).state == "cancelled"
    thread = threading.Thread(target=workspace.jobs.run_pending)
    thread.start()
    wait_until(lambda: team.owner.jobs.get("ads", running).done == 3)

    team.owner.jobs.cancel("ads", running)
    thread.join()

    assert team.owner.jobs.get("ads", running).state == "cancelled"
    assert [path.name for path in tmp_path.glob("*.runs")] == [f"{running}.runs"]


def test_concurrent_workers_run_each_job_once(team, workspace, tmp_path):
    (tmp_path / "go").touch()
    ids = [enqueue_test_job(team.owner, "hold", directory=str(tmp_path)) for _ in range(30)]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: workspace.jobs.run_pending(), range(6)))

    assert [len((tmp_path / f"{id}.runs").read_text().split()) for id in ids] == [1] * 30


def test_expired_lease_is_reassigned_only_after_grace_period(team, workspace):
    id = enqueue_test_job(team.owner, "refuse")
    first_claim = claim_job(workspace)
    for _ in range(2):
        expire_leases(workspace)
        assert claim_job(workspace) is None
        with workspace.database.write() as connection:
            assert queue.renew_lease(connection, first_claim, None)

    expire_leases(workspace)
    claim_job(workspace)
    expire_leases(workspace)
    assert claim_job(workspace).attempt == 2

    with workspace.database.write() as connection:
        assert not queue.renew_lease(connection, first_claim, None)
        queue.finish_job(connection, first_claim, "done", "1")
    assert team.owner.jobs.get("ads", id).state == "running"


@pytest.mark.sqlite
def test_job_fails_after_three_worker_crashes(team, workspace):
    id = enqueue_test_job(team.owner, "refuse")
    for _ in range(7):
        claim_job(workspace)
        expire_leases(workspace)

    job = team.owner.jobs.get("ads", id)
    assert (job.state, type(job.error)) == ("failed", UnavailableError)


@pytest.mark.sqlite
def test_oversized_upload_is_rejected_and_leaves_no_chunks(team, workspace, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 2_000_000)
    assert team.owner.jobs.store("ads", Permission.IMPORT, "a.csv", b"").size == 0

    with assert_raises(InvalidInputError, field="file", values=["2 MB"]):
        team.owner.jobs.store("ads", Permission.IMPORT, "b.csv", bytes(2_000_001))
    workspace.jobs.sweep()

    assert execute_statement(workspace, select(func.count()).select_from(stored_chunks)) == 0


def test_expired_files_are_deleted_once_no_job_is_unfinished(team, workspace):
    file = team.owner.jobs.store("ads", Permission.IMPORT, "a.csv", b"data")
    id = enqueue_test_job(team.owner, "double", file=file.id)
    execute_statement(workspace, update(stored_files).values(expires_at=get_current_time() - timedelta(seconds=1)))
    workspace.jobs.sweep()
    output = team.owner.jobs.wait("ads", id, 0).file["id"]
    execute_statement(workspace, update(jobs).values(finished_at=get_current_time() - timedelta(days=8)))

    workspace.jobs.sweep()

    assert team.owner.jobs.list("ads").rows == []
    assert team.owner.jobs.read("ads", output).data == b"datadata"
    assert execute_statement(workspace, select(func.count()).select_from(stored_chunks)) == 1
    with assert_raises(NotFoundError, field="file"):
        team.owner.jobs.read("ads", file.id)


@pytest.mark.sqlite
def test_job_page_shows_waiting_state_then_download(team, workspace, visit):
    file = team.owner.jobs.store("ads", Permission.IMPORT, "a.html", b"<b>")
    id = enqueue_test_job(team.owner, "double", file=file.id)
    owner, url = visit("owner", "ja"), f"/projects/ads/jobs/{id}"
    assert "開始待ち" in owner.get(url).words
    assert "開始待ち" in owner.get("/projects/ads/jobs/").words

    workspace.jobs.run_pending()

    assert owner.client.get(f"{url}/progress").status_code == 204
    download = owner.client.get(owner.get(url).select_one("a[download]")["href"])
    assert (download.data, download.mimetype) == (b"<b><b>", "application/octet-stream")
    assert download.headers["Content-Disposition"].endswith("UTF-8''%E4%BA%8C%E5%80%8D%20a.html")


@pytest.mark.sqlite
def test_job_page_shows_validation_errors(team, visit):
    id = enqueue_test_job(team.owner, "refuse")
    team.owner.jobs.run_pending()

    assert "3 MB までです" in visit("owner", "ja").get(f"/projects/ads/jobs/{id}").words
