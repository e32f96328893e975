"""`python -m tests.stored.make` writes the fixture `NNNN-full`, where NNNN is the schema's revision.

It holds a database, its backup, exported releases and the results expected from them. Run it once for each version
that changes what is stored, and never again for a version that has been released.
"""

import gzip
import json
import shutil
import tempfile
from pathlib import Path

import goldset
from goldset.db.schema import list_known_revisions
from tests.stored.recording import execute_call, make_call
from tests.stored.seed_data import seed_workspace
from tests.support.seed_data import read_all_rows

EXPORTS = [
    *[(project_name, "v1", "zip") for project_name in ("ads", "rating", "relevance", "pairwise", "typed")],
    *[("shop", "v2", suffix) for suffix in ("zip", "jsonl", "parquet")],
    *[("pairwise", "v1", suffix) for suffix in ("csv", "xlsx")],
    *[("fields", "v1", suffix) for suffix in ("csv", "xlsx")],
    *[("fields", "v2", suffix) for suffix in ("zip", "jsonl", "parquet")],
]
JOB_ATTRIBUTES = ["id", "title", "state", "result", "created_at", "finished_at"]


def list_project_calls(workspace, project_name):
    yield make_call("projects.status", project_name, attributes=["open", "disputed", "gold", "excluded"])
    yield make_call("people.list", project_name, attributes=["name", "role", "labelled", "cap"])
    for method in ("items.list", "policy.get", "imports.annotators", "audits.list", "releases.list", "runs.list"):
        yield make_call(method, project_name)
    yield make_call("projects.log", project_name, limit=1000)
    yield make_call("projects.log", project_name, limit=1000, attributes=["message"], language="ja")
    yield make_call("jobs.list", project_name, attributes=JOB_ATTRIBUTES)
    yield make_call("jobs.list", project_name, attributes=["title"], language="ja")
    yield make_call("judges.tasks", project_name, attributes=["id", "kind", "is_finished", "result"])
    for item in workspace.items.list(project_name).rows[:12]:
        yield make_call("items.get", project_name, item.id)
    for release in workspace.releases.list(project_name):
        yield make_call("scans.list", project_name, release.version)
        yield make_call("scans.contaminated", project_name, release.version)
        for is_holdout in (False, True):
            yield make_call("runs.leaderboard", project_name, release.version, holdout=is_holdout)
    for run in workspace.runs.list(project_name):
        yield make_call("runs.report", project_name, run.id)
        yield make_call("runs.report", project_name, run.id, attributes=["summary"], language="ja")


def list_calls(workspace):
    for project in workspace.projects.list():
        yield from list_project_calls(workspace, project.name)
    run_ids = {(run.version, run.name): run.id for run in workspace.runs.list("shop") if not run.holdout}
    small, large = run_ids["v1", "small"], run_ids["v1", "large"]
    yield make_call("runs.report", "shop", small, pick="f2", live_rate=0.02, gates=["recall>=0.5"])
    yield make_call("runs.compare_stored", "shop", [small, large])
    yield make_call("runs.drift", "shop", small, run_ids["v2", "large"])
    yield make_call("runs.score", "shop", "v1", f"run:{large}", by=["channel"], keep=False)
    yield make_call("releases.diff", "shop", "v1", "v2")
    yield make_call("releases.diff", "fields", "v1", "v2")
    yield make_call("agreement.measure", "ads")
    yield make_call("duplicates.list", "ads")


def record_calls(workspace, calls):
    return [call | {"result": execute_call(workspace, call)} for call in list(calls)]


def write_fixture(output_directory, database_path):
    with goldset.open(database_path) as workspace:
        seed_workspace(workspace)
        exports = []
        for project_name, version, suffix in EXPORTS:
            file_name = f"{project_name}-{version}.{suffix}"
            exported = workspace.releases.export(project_name, version, output_directory / file_name, with_holdout=True)
            exports.append({"file": file_name, "hash": exported.hash})
        calls = record_calls(workspace, list_calls(workspace))  # also fills the cache of run results
        assert all(read_all_rows(workspace).values())
        workspace.upkeep.backup(output_directory / "goldset.backup")
    (output_directory / "database.gz").write_bytes(gzip.compress(database_path.read_bytes(), mtime=0))

    with goldset.open(database_path) as workspace:
        waiting_ids = [job.id for job in workspace.jobs.list("shop").rows if not job.finished]
        workspace.jobs.run_pending()
        import_id, score_id, _ = sorted(waiting_ids)
        calls_after_jobs = [
            *[make_call("jobs.get", "shop", job_id, attributes=["state", "error"]) for job_id in waiting_ids],
            *[make_call("jobs.get", "shop", job_id, attributes=["result"]) for job_id in (import_id, score_id)],
            make_call("items.get", "shop", "queued", attributes=["id", "state"]),
            make_call("releases.get", "shop", "v3", attributes=["items"]),
        ]
        expected = {"exports": exports, "calls": calls, "calls_after_jobs": record_calls(workspace, calls_after_jobs)}
    content = json.dumps(expected, ensure_ascii=False).encode()
    (output_directory / "expected.json.gz").write_bytes(gzip.compress(content, mtime=0))


def main():
    output_directory = Path(__file__).parent / f"{list_known_revisions()[-1]}-full"
    with tempfile.TemporaryDirectory() as temporary_directory:
        (staging_directory := Path(temporary_directory, "fixture")).mkdir()
        write_fixture(staging_directory, Path(temporary_directory, "goldset.db"))
        shutil.copytree(staging_directory, output_directory)  # fails rather than replace a fixture


if __name__ == "__main__":
    main()
