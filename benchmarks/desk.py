"""Times saving an annotation and getting the next item, through a real server and the annotation page's request."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil

import goldset
from goldset import paths
from goldset.tabular.table import make_table_from_lists

ANNOTATOR_COUNT = 8
ANNOTATION_PATH = "/projects/ads/desk"
# How many annotators have annotated all but `REMAINING_ITEM_COUNT` of the items.
CASES, REMAINING_ITEM_COUNT = {"new": 0, "ahead": 1, "nearly-done": 2}, 2000


class BrowserAnnotator:
    """Simulates a browser that accepts an invitation, opens the annotation page and labels every fifth item NG."""

    def __init__(self, url: str, invite: str) -> None:
        self.connection = HTTPConnection(urlsplit(url).netloc)
        self.cookie, self.annotation_count = "", 0
        self.send_request(invite, {**self._fetch_hidden_fields(invite), "password": "a long enough password"})
        self.fields = self._fetch_hidden_fields(ANNOTATION_PATH)

    def annotate_next(self) -> float:
        """Submit one annotation, and return the elapsed seconds."""
        self.annotation_count += 1
        annotation = (
            {"label": "OK"}
            if self.annotation_count % 5
            else {"label": "NG", "rationale": "A cure.", "clauses": "HEALTH-1"}
        )
        start = time.perf_counter()
        reply = self.send_request(
            f"{ANNOTATION_PATH}/answer", {**self.fields, **annotation, "confidence": "4", "seconds": "3"}
        )
        self.fields["assignment"] = json.loads(reply)["assignment"]
        return time.perf_counter() - start

    def send_request(self, path: str, form: dict[str, str] | None = None) -> str:
        headers = {"Cookie": self.cookie, "Accept-Language": "en-US,en;q=0.9"}
        if form:
            headers |= {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        self.connection.request("POST" if form else "GET", path, form and urlencode(form).encode(), headers)
        response = self.connection.getresponse()
        body = response.read().decode()
        if response.status >= 400:
            raise RuntimeError(body)
        self.cookie = response.getheader("Set-Cookie", self.cookie).partition(";")[0]
        return body

    def _fetch_hidden_fields(self, path: str) -> dict[str, str]:
        return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', self.send_request(path)))


def create_project(db: str, item_count: int, case: str, field_count: int = 1) -> list[str]:
    """Create the project, and return each annotator's invitation path.

    In the case `ahead`, the first one is far ahead.
    """
    ids = [str(number) for number in range(item_count)]
    with goldset.open(db) as workspace:
        workspace.projects.create("ads")
        workspace.policy.import_file("ads", paths.SEEDS / "policy.md")
        texts = [f"Advert {id}: washed linen sheets in nine colours, delivered this week." for id in ids]
        invitations = [
            workspace.people.add("ads", f"annotator-{number}", "annotator") for number in range(ANNOTATOR_COUNT)
        ]
        annotator_names = [invitation.name for invitation in invitations[: CASES[case]]]
        annotations = {
            name: ["OK" if number >= REMAINING_ITEM_COUNT else "" for number in range(item_count)]
            for name in annotator_names
        }
        content = {"text": texts} if field_count == 1 else {f"field_{index}": texts for index in range(field_count)}
        table = make_table_from_lists("items", {"id": ids, **content, **annotations})
        workspace.imports.add(
            "ads",
            table,
            fields=list(content),
            annotators=annotator_names,
            match=dict(zip(annotator_names, annotator_names, strict=True)),
        )
        return [urlsplit(invitation.invite_url).path for invitation in invitations]


@contextmanager
def create_temporary_database(*, postgres: bool) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        if not postgres:
            yield str(Path(directory, "goldset.db"))
            return
        subprocess.run(["createdb", name := Path(directory).name], check=True)
        try:
            yield f"postgresql:///{name}"
        finally:
            subprocess.run(["dropdb", "--force", name], check=True)


@contextmanager
def start_server(db: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "goldset", "--db", db, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0], psutil.Process(server.pid)
        finally:
            server.terminate()


def measure_annotation(db: str, item_count: int, case: str, annotation_count: int, field_count: int) -> list[float]:
    invites = create_project(db, item_count, case, field_count)
    serial_count, concurrent_count = (
        min(annotation_count, item_count // 2),
        min(annotation_count // 4, item_count // ANNOTATOR_COUNT),
    )
    with start_server(db) as (url, server):
        annotators = [BrowserAnnotator(url, invite) for invite in invites]
        start_cpu = sum(server.cpu_times()[:2])
        times = sorted(annotators[0].annotate_next() for _ in range(serial_count))
        middle_cpu, start = sum(server.cpu_times()[:2]), time.perf_counter()
        with ThreadPoolExecutor(ANNOTATOR_COUNT) as pool:
            list(pool.map(lambda annotator: [annotator.annotate_next() for _ in range(concurrent_count)], annotators))
        rate = concurrent_count * ANNOTATOR_COUNT / (time.perf_counter() - start)
        cpu = (
            (middle_cpu - start_cpu) / serial_count,
            (sum(server.cpu_times()[:2]) - middle_cpu) / (concurrent_count * ANNOTATOR_COUNT),
        )
    return [statistics.median(times) * 1000, times[int(serial_count * 0.95)] * 1000, cpu[0] * 1000, rate, cpu[1] * 1000]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[300, 10_000, 200_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["new"])
    parser.add_argument("--fields", type=int, help="also measure items with this many text fields, against one text")
    parser.add_argument("--labels", type=int, default=500, help="how many one annotator gives")
    parser.add_argument("--postgres", action="store_true", help="make a database for each size, on the server in PG*")
    options = parser.parse_args()
    print(
        "| Items | Case | Fields | Median, ms | 95%, ms | Server CPU, ms | Labels a second, 8 at once "
        "| Server CPU then, ms | Median against one text |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    for item_count, case in product(options.items, options.cases):
        medians = []
        for field_count in (1, options.fields) if options.fields else (1,):
            with create_temporary_database(postgres=options.postgres) as db:
                results = measure_annotation(db, item_count, case, options.labels, field_count)
            medians.append(results[0])
            cells = " | ".join(f"{result:.1f}" for result in results)
            print(f"| {item_count:,} | {case} | {field_count} | {cells} | {medians[-1] / medians[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
