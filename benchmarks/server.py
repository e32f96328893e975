"""Measures the server's startup and memory, and annotation through the API, alone and during a large import."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import requests

import goldset
from benchmarks.desk import start_server

API = "/api/v1/projects/ads"


class ApiAnnotator:
    def __init__(self, url: str, token: str) -> None:
        self.connection = HTTPConnection(urlsplit(url).netloc)
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def annotate_next(self) -> float:
        start = time.perf_counter()
        self._post_json(
            "annotations", {"assignment": self._post_json("next")["assignment"], "label": "OK", "confidence": 4}
        )
        return time.perf_counter() - start

    def _post_json(self, route: str, body: object = None) -> Any:
        self.connection.request("POST", f"{API}/{route}", json.dumps(body).encode() if body else None, self.headers)
        response = self.connection.getresponse()
        text = response.read()
        assert response.status == 200, text
        return json.loads(text)


def get_cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def measure_startup(db: str, name: str) -> None:
    start_time = time.perf_counter()
    with start_server(db) as (url, server):
        requests.get(url).raise_for_status()
        seconds, memory = time.perf_counter() - start_time, server.memory_info().rss / 1e6
        print(
            f"Command to first page, {name} database: {seconds:.2f} s "
            f"({get_cpu_seconds(server):.2f} s of CPU), {memory:.0f} MB"
        )


def measure_annotation(
    name: str, annotators: list[ApiAnnotator], server: psutil.Process, should_continue: Callable[[], bool]
) -> None:
    start_time, start_cpu, is_running = time.perf_counter(), get_cpu_seconds(server), True

    def annotate_until_stopped(annotator: ApiAnnotator) -> list[float]:
        return [annotator.annotate_next() for _ in iter(lambda: is_running, False)]

    with ThreadPoolExecutor(len(annotators)) as pool:
        results = pool.map(annotate_until_stopped, annotators)
        try:
            while time.sleep(0.5) or should_continue():
                pass
        finally:
            is_running = False
        times = sorted(1000 * seconds for entry in results for seconds in entry)
    seconds, entry = time.perf_counter() - start_time, 1000 * (get_cpu_seconds(server) - start_cpu) / len(times)
    measurements = (
        seconds,
        len(times) / seconds,
        statistics.median(times),
        times[len(times) * 99 // 100],
        times[-1],
        entry,
    )
    print(f"{name:<16}", *(f"{measurement:>10.1f}" for measurement in (*measurements, server.memory_info().rss / 1e6)))


def make_csv(prefix: str, row_count: int) -> str:
    return "id,text\n" + "".join(
        f"{prefix}{n},An advertisement that is numbered {prefix}{n}\n" for n in range(row_count)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="An empty database. Default: a new SQLite file.")
    parser.add_argument("--annotators", type=int, default=4)
    parser.add_argument("--rows", type=int, default=200_000, help="The size of the import.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        db, items = options.db or f"{directory}/goldset.db", Path(directory, "items.csv")
        measure_startup(db, "new")
        measure_startup(db, "existing")
        items.write_text(make_csv("a", 30_000))
        with goldset.open(db) as workspace:
            workspace.projects.create("ads")
            workspace.imports.add("ads", items)
            roles = {"owner": "owner", **{f"annotator {n}": "annotator" for n in range(options.annotators)}}
            names = [workspace.people.add("ads", name, role).name for name, role in roles.items()]
            owner, *tokens = (workspace.acting_as(name).accounts.create_token() for name in names)
        with start_server(db) as (url, server), requests.Session() as session:
            annotators = [ApiAnnotator(url, token) for token in tokens]
            annotators[0].annotate_next()
            columns = "seconds", "labels/s", "median ms", "p99 ms", "worst ms", "CPU ms", "server MB"
            print(" " * 16, *(f"{column:>10}" for column in columns))
            deadline = time.perf_counter() + 5
            measure_annotation("Alone", annotators, server, lambda: time.perf_counter() < deadline)
            session.headers["Authorization"] = f"Bearer {owner}"
            id = session.post(f"{url}{API}/imports", files={"file": ("b.csv", make_csv("b", options.rows))}).json()[
                "id"
            ]
            job = f"{url}{API}/jobs/{id}"
            measure_annotation(
                "During an import", annotators, server, lambda: not session.get(job).json()["finished_at"]
            )
            assert session.get(job).json()["result"]["added"] == options.rows


if __name__ == "__main__":
    main()
