"""Fault scenarios of any size. Each fails an assertion if a write is lost, duplicated or partially applied."""

import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

from tests.fault_injection.harness import AnnotatorLoadGenerator, FailoverClient
from tests.support.serving import wait_until
from tests.support.suites import ROOT

_FULL_DISK_FILE_SIZE = 4096


def run_annotation_race(harness, annotator_count, item_count, *, project="race", repeat_rate=0.1):
    """Annotate a new project concurrently, and return the load generator and the elapsed seconds.

    `repeat_rate` is the fraction of submissions that are sent twice.
    """
    load = AnnotatorLoadGenerator(harness, project, annotator_count, item_count, repeat_rate=repeat_rate)
    start = time.perf_counter()
    with load:
        load.join_threads()
    seconds = time.perf_counter() - start
    load.verify_annotations()
    assignment_counts = harness.execute_sql(
        f"SELECT count(*) FROM assignments WHERE project_id = {load.project.id} GROUP BY item_id"
    )
    assert Counter(count for (count,) in assignment_counts) == {2: item_count}
    assert Counter(Counter(text for text, *_ in load.acknowledged.values()).values()) == {2: item_count}
    assert harness.workspace.projects.status(project).open == 0
    return load, seconds


def kill_while_labelling(harness, load, kill_count):
    pause, load.pause = load.pause, 0
    for _ in range(kill_count):
        load.wait_for_annotations(random.randint(5, 20))
        random.choice(list(harness.servers.values())).kill()
        load.pause = pause
        load.verify_annotations(0)
        harness.start_servers()
        load.pause = 0
    load.pause = pause


def kill_while_releasing(harness, load, kill_count, item_count):
    workspace = harness.workspace
    workspace.projects.create("releases")
    workspace.imports.add("releases", [{"id": str(n), "text": f"{n} " * 9, "gold": "OK"} for n in range(item_count)])
    step_count = _run_command(harness, 0, "release", "create", "releases", "complete")
    complete_releases = workspace.releases.list("releases")
    for step in _choose_kill_steps(step_count, kill_count):
        _run_command(harness, step, "release", "create", "releases", "killed")
        assert workspace.releases.list("releases") == complete_releases
        load.verify_annotations(0)
    assert workspace.releases.create("releases", "killed").hash == complete_releases[0].hash


def kill_while_importing(harness, load, kill_count, item_count):
    """Return the number of kills that left hidden rows for the next import to delete."""
    workspace, file = harness.workspace, harness.directory / "votes.csv"
    file.write_text("id,text,annotator,label\n" + "".join(f"{n},Advert {n},v{n % 3},OK\n" for n in range(item_count)))
    workspace.projects.create("complete")
    step_count, leftover_count = _run_command(harness, 0, "import", "complete", file), 0
    project = workspace.projects.create("killed")
    for step in _choose_kill_steps(step_count, kill_count):
        _run_command(harness, step, "import", "killed", file)
        status = workspace.projects.status("killed")
        assert (status.items, status.annotations, workspace.people.list("killed")) == (0, 0, [])
        leftover_count += bool(harness.execute_sql(f"SELECT 1 FROM items WHERE project_id = {project.id} LIMIT 1"))
        load.verify_annotations(0)
        _expire_leases(harness)
    result = workspace.imports.add("killed", file)
    assert (result.added, result.annotations) == (item_count, item_count)
    return leftover_count


def kill_during_jobs(harness, load, kill_count, item_count):
    """Kill every server and worker during each job. Return the number of jobs that were interrupted and resumed."""
    workspace, resumed_count = harness.workspace, 0
    workspace.projects.create("jobs")
    workspace.people.add("jobs", "jobs-owner", "owner")
    for index in range(kill_count):
        rows = [{"id": f"{index}-{n}", "text": f"Advert {n}", "gold": "OK"} for n in range(item_count)]
        path, body = ("releases", {"version": f"v{index}"}) if index % 2 else ("items", {"rows": rows})
        with closing(FailoverClient(harness, "jobs", "jobs-owner")) as client:
            status, job = client.post_json(path, body)
        assert status == 202, job
        resumed_count += _kill_job(harness, job["id"])
        assert workspace.projects.status("jobs").gold == item_count * (index // 2 + 1)
        assert len(workspace.releases.list("jobs")) == (index + 1) // 2
        load.verify_annotations(0)
    return resumed_count


def simulate_full_disk(harness, load):
    """Return the error messages that annotators received."""
    return _simulate_outage(
        harness, load, lambda: harness.limit_file_size(_FULL_DISK_FILE_SIZE), lambda: harness.limit_file_size(None)
    )


def restart_postgresql(harness, load, mode):
    """Return the error messages that annotators received. The `mode` `immediate` is a crash, recovered from the WAL."""
    return _simulate_outage(harness, load, lambda: harness.cluster.run_pg_ctl("stop", mode), lambda: None)


def _simulate_outage(harness, load, start_outage, end_outage):
    load.wait_for_annotations(5)
    load.errors.clear()
    processes = [process.process for process in harness.servers.values()]
    start_outage()
    try:
        wait_until(lambda: load.errors)
    finally:
        end_outage()
        harness.restart_database()
    load.wait_for_annotations(20)
    harness.workspace.close()
    load.verify_annotations(0, 503)
    assert all(process.poll() is None for process in processes)
    assert all(error.startswith("The database failed: ") for error in load.errors), load.errors
    assert not any(".s.PGSQL" in error for error in load.errors), "the database's address was shown"
    return set(load.errors)


def _kill_job(harness, job_id):
    """Kill the servers while a job runs, restart them, and return True if the job was interrupted."""

    def get_job():
        return harness.workspace.jobs.get("jobs", job_id)

    wait_until(lambda: get_job().state != "waiting")
    time.sleep(random.uniform(0, 0.4))
    harness.kill_servers()
    was_interrupted = not get_job().finished
    _expire_leases(harness)
    harness.start_servers()
    wait_until(lambda: get_job().finished)
    assert get_job().state == "done", get_job().error
    return was_interrupted


def _run_command(harness, kill_step, *arguments):
    """Run a command that is killed at write number `kill_step`. With 0 it completes, and its step count is returned."""
    command = [
        sys.executable,
        "-m",
        "tests.fault_injection.crash_subprocess",
        str(kill_step),
        "--db",
        harness.db,
        *map(str, arguments),
    ]
    process = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert process.returncode == (-signal.SIGKILL if kill_step else 0), process.stderr
    return None if kill_step else int(process.stdout.split()[-1])


def _choose_kill_steps(step_count, kill_count):
    """Return `kill_count` evenly spaced steps, the last of which is the final commit."""
    return [max(1, step_count * (index + 1) // kill_count) for index in range(kill_count)]


def _expire_leases(harness):
    """Expire the import and job leases, instead of waiting up to 25 seconds after each kill."""
    harness.execute_sql("UPDATE projects SET import_expires_at = 0")
    harness.execute_sql("UPDATE jobs SET lease_ends_at = 0, is_in_grace_period = true WHERE state = 'running'")
