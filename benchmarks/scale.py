"""Times each feature through the command line, Python, the pages and the JSON API, at any size."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from urllib.parse import quote, urlsplit

import goldset
from benchmarks.desk import BrowserAnnotator, create_temporary_database, start_server
from benchmarks.inputs import DatasetShape, write_files
from benchmarks.peers.base import make_http_session

PAGES = [
    "",
    "desk",
    "disputes/",
    "items/",
    "items/?state=gold&category=trap",
    "items/?after={middle}",
    "items/item?id=item-7",
    f"items/?q={quote('送料')}",
    "items/?q=nowhere-to-be-found",
    "agreement/",
    "quality/",
    "plan/",
    "policy",
    "people/",
    "settings/",
    "log/",
    "releases/",
    "releases/-/new",
    "releases/v1",
    "releases/v1/items",
    "runs/",
    "runs/1",
]
ROUTES = ["status", "items", "items?state=disputed", "agreement", "releases", "runs"]

Measurements = dict[str, str]


# A child's peak memory starts from its parent's, so a small process in between does the measuring.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "goldset", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(f"{time.perf_counter() - start:.2f} s, {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024} MB")
"""


def measure_command(line: str, measurements: Measurements) -> None:
    """Record the duration and peak memory of a command's whole process."""
    output = subprocess.check_output([sys.executable, "-c", _MEASURE_SCRIPT, *line.split()], text=True)
    measurements[f"`goldset {line}`"] = output.strip()


def time_once(call: Callable[[], object]) -> str:
    start = time.perf_counter()
    call()
    return f"{time.perf_counter() - start:.2f} s"


def time_median(call: Callable[[], object]) -> str:
    """Return the median duration of `call`, after one warm-up call."""
    call()
    times: list[float] = []
    while len(times) < 5 and sum(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1000:,.0f} ms"


def measure_all(shape: DatasetShape, db: str) -> Measurements:
    measurements: Measurements = {}
    os.environ["GOLDSET_DB"] = db
    write_files(Path(), shape)
    with goldset.open() as workspace:
        for project in ("python", "api", "ads"):
            workspace.projects.create(project, labels=shape.label_names, positive=["NG"])
        workspace.people.add("api", "engineer", "engineer")
        invite = urlsplit(workspace.people.add("ads", "owner", "owner").invite_url).path
    for line in (
        "import ads items.csv",
        "import ads votes.csv",
        "status ads",
        "agreement ads",
        "agreement votes.csv",
        "plan ads",
        "release create ads v1 --skip-unsettled",
        "export ads@v1 v1",
        "verify v1",
        "score ads@v1 run-a.csv",
        "score v1 run-a.csv",
        "compare v1 run-a.csv run-b.csv",
    ):
        measure_command(line, measurements)
    _measure_python_queries(measurements)
    token = _measure_pages_and_routes(db, invite, shape, measurements)
    for line in ("resolve ads final.csv --label label", "duplicates ads", "check", "backup backup.zip"):
        measure_command(line, measurements)
    _measure_python_bulk_calls(measurements)
    _measure_api_jobs(db, token, measurements)
    return measurements


def _measure_python_queries(measurements: Measurements) -> None:
    with goldset.open() as workspace:
        measurements["Python `projects.status`"] = time_median(lambda: workspace.projects.status("ads"))
        measurements["Python `items.list`"] = time_median(lambda: workspace.items.list("ads", state="disputed"))
    measurements["Python `agreement`"] = time_median(lambda: goldset.agreement("ads"))
    measurements["Python `score`"] = time_median(lambda: goldset.score("v1", "run-a.csv"))


def _measure_python_bulk_calls(measurements: Measurements) -> None:
    with goldset.open() as workspace:
        measurements["Python `imports.add`"] = time_once(lambda: workspace.imports.add("python", "items.csv"))
        measurements["Python `releases.create`"] = time_once(lambda: workspace.releases.create("ads", "v2"))
        measurements["Python `releases.export`"] = time_once(lambda: workspace.releases.export("ads", "v2", "v2.jsonl"))


def _measure_api_jobs(db: str, token: str, measurements: Measurements) -> None:
    """Time each job from its request until it is done. The first also starts the worker."""
    with start_server(db) as (url, _), make_http_session() as session, goldset.open() as workspace:
        engineer = workspace.acting_as("engineer").accounts.create_token()

        def run_job(token: str, project: str, route: str, **request: object) -> None:
            session.headers["Authorization"], base = f"Bearer {token}", f"{url}/api/v1/projects/{project}"
            job = session.post(f"{base}/{route}?wait=20", **request).json()
            while not job["finished_at"]:
                job = session.get(f"{base}/jobs/{job['id']}?wait=20").json()
            if job["state"] != "done":
                raise RuntimeError(job["error"])

        def read_upload(name: str) -> dict[str, object]:
            return {"file": (name, Path(name).read_bytes())}

        for name, call in {
            "imports": lambda: run_job(engineer, "api", "imports", files=read_upload("items.csv")),
            "releases": lambda: run_job(token, "ads", "releases", json={"version": "v3"}),
            "exports": lambda: run_job(token, "ads", "releases/v3/exports", json={"format": "jsonl"}),
            "runs": lambda: run_job(token, "ads", "releases/v3/runs", files=read_upload("run-a.csv")),
        }.items():
            measurements[f"API `POST {name}`"] = time_once(call)


def _measure_pages_and_routes(db: str, invite: str, shape: DatasetShape, measurements: Measurements) -> str:
    """Time the pages and API routes, and return the owner's token."""
    with start_server(db) as (url, server):
        owner = BrowserAnnotator(url, invite)
        with goldset.open() as workspace:
            token = workspace.acting_as("owner").accounts.create_token()
        bearer = {"Authorization": f"Bearer {token}"}

        def fetch_path(path: str) -> None:
            owner.connection.request("GET", path, headers=bearer | {"Cookie": owner.cookie})
            response = owner.connection.getresponse()
            if response.read() is None or response.status != 200:
                raise RuntimeError(f"{path} answered {response.status}")

        for page in PAGES:
            measurements[f"Page `/{page}`"] = time_median(
                lambda page=page: fetch_path(f"/projects/ads/{page.format(middle=shape.items // 2)}")
            )
        for route in ROUTES:
            measurements[f"API `{route}`"] = time_median(
                lambda route=route: fetch_path(f"/api/v1/projects/ads/{route}")
            )
        peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        measurements["Server's peak memory"] = f"{int(peak) // 1024} MB"
    return token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[300, 10_000, 100_000])
    parser.add_argument("--words", type=int, default=12, help="in a usual item")
    parser.add_argument("--annotators", type=int, default=2)
    parser.add_argument("--labels", type=int, default=2)
    parser.add_argument("--postgres", action="store_true", help="make a database for each size, on the server in PG*")
    options = parser.parse_args()
    columns = []
    for size in options.items:
        with (
            tempfile.TemporaryDirectory() as directory,
            chdir(directory),
            create_temporary_database(postgres=options.postgres) as db,
        ):
            columns.append(measure_all(DatasetShape(size, options.words, options.annotators, options.labels), db))
    print("| Items | " + " | ".join(f"{size:,}" for size in options.items) + " |\n|---|" + "---|" * len(columns))
    for name in columns[0]:
        print(f"| {name} | " + " | ".join(column[name] for column in columns) + " |")


if __name__ == "__main__":
    main()
