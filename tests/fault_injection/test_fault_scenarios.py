"""Small versions of the scenarios that `benchmarks.faults` runs."""

import pytest
from sqlalchemy import event

import goldset
from goldset.db.maintenance import is_corruption_error
from goldset.errors import UnavailableError
from tests.fault_injection import fault_scenarios
from tests.fault_injection.harness import AnnotatorLoadGenerator, start_harness
from tests.support.annotation import add_items


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def harness(request):
    with start_harness(request.param) as server_harness:
        yield server_harness


@pytest.fixture
def load(harness, request):
    with AnnotatorLoadGenerator(
        harness, request.function.__name__[:40], annotator_count=4, item_count=500, quorum=4, pause=0.3
    ) as load_generator:
        yield load_generator


def test_concurrent_annotators_fill_each_quorum_exactly(harness):
    fault_scenarios.run_annotation_race(harness, annotator_count=50, item_count=100)


def test_kills_lose_no_annotation_and_leave_no_partial_write(harness, load):
    fault_scenarios.kill_while_labelling(harness, load, kill_count=1)
    fault_scenarios.kill_while_releasing(harness, load, kill_count=1, item_count=20)
    assert fault_scenarios.kill_while_importing(harness, load, kill_count=1, item_count=20) == 1
    fault_scenarios.kill_during_jobs(harness, load, kill_count=1, item_count=20)


def test_outage_reports_error_and_recovers(harness, load):
    load.pause = 0.05
    assert fault_scenarios.simulate_full_disk(harness, load)
    if harness.cluster:
        assert fault_scenarios.restart_postgresql(harness, load, "immediate")


@pytest.mark.sqlite
def test_import_on_full_disk_stores_nothing_and_can_be_retried(team, workspace):
    def limit_page_count(connection, _):
        connection.execute("PRAGMA max_page_count=1")

    event.listen(workspace.database.engine, "connect", limit_page_count)
    workspace.close()
    with pytest.raises(UnavailableError, match="disk is full"):
        add_items(workspace, 500)
    event.remove(workspace.database.engine, "connect", limit_page_count)
    workspace.close()

    assert (workspace.projects.status("ads").items, workspace.upkeep.check().ok) == (0, True)
    add_items(workspace, 500)
    assert workspace.projects.status("ads").items == 500


@pytest.mark.sqlite
def test_sqlite_flushes_each_commit(workspace):
    with workspace.database.write() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2


@pytest.mark.postgres
@pytest.mark.parametrize("code", ["disk_full", "internal_error", "data_corrupted", "read_only_sql_transaction"])
def test_postgresql_server_errors_are_reported_as_unavailable(make_db, code):
    with (
        goldset.open(make_db("postgres")) as workspace,
        pytest.raises(UnavailableError, match="The database failed: injected failure") as error,
        workspace.database.write() as connection,
    ):
        connection.exec_driver_sql(f"DO $$ BEGIN RAISE 'injected failure' USING ERRCODE = '{code}'; END $$")
    assert is_corruption_error(error.value) == (code == "data_corrupted")
