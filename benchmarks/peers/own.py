"""goldset, through its pages."""

import csv
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import requests
from bs4 import BeautifulSoup

from benchmarks.peers.base import PASSWORD, AnnotationTool, make_http_session


class Goldset(AnnotationTool):
    def build_command(self, port: int) -> list[str]:
        return [sys.executable, "-m", "goldset", "serve", "--port", str(port)]

    def load_items(self) -> None:
        """Import by upload, which validates the whole file first, and then by command into a second project."""
        for name in ("ads", "spare", "voted"):
            _run_command(f"project create {name}")
        self.owner = self._add_member("owner", "owner")
        _write_csv("items.csv", self.items)
        form = self.owner.get(f"{self.url}/projects/ads/import/")
        time.sleep(2)  # the user chooses the file while the server starts its worker
        with self.record_duration("Import, s"), Path("items.csv").open("rb") as file:
            review = self._submit_form(form, files={"file": file})
            self._submit_form(review, {"store": "1"})
        with self.record_duration("Import by command, s"):
            _run_command("import spare items.csv")

    def add_annotator(self, number: int) -> Callable[[], object]:
        session, annotation_url = self._add_member(f"annotator-{number}", "annotator"), f"{self.url}/projects/ads/desk"
        fields = _get_hidden_fields(session.get(annotation_url)) | {"label": "OK", "confidence": "4", "seconds": "3"}
        session.headers["Accept"] = "application/json"

        def annotate_next() -> None:
            fields["assignment"] = session.post(f"{annotation_url}/answer", fields).json()["assignment"]

        return annotate_next

    def count_stored_annotations(self) -> int:
        """Count the annotations. Only gold is released, so the timed export is of a copy with two on every item."""
        _write_csv("voted.csv", [item | {"a": "OK", "b": "OK"} for item in self.items])
        _run_command("import voted voted.csv --annotators a,b")
        _run_command("user add owner --project voted --role owner")
        releases = f"{self.url}/projects/voted/releases"
        with self.record_duration("Release, s"):
            self._submit_form(self.owner.get(f"{releases}/-/new"), {"version": "v1"})
        page = self.owner.get(f"{releases}/v1")
        with self.record_duration("Export, s"):
            export = self._submit_form(page, {"content": "items", "format": "jsonl"}, to=f"{releases}/v1/download")
        if sum(len(json.loads(line).get("votes") or ()) for line in export.content.splitlines()) != 2 * len(self.items):
            raise RuntimeError("The export lacks votes.")
        return _run_command("status ads")["annotations"]

    def _add_member(self, name: str, role: str) -> requests.Session:
        session, invite = (
            make_http_session(),
            _run_command(f"user add {name} --project ads --role {role}")["invite_url"],
        )
        page = session.get(self.url + urlsplit(invite).path)
        session.post(page.url, _get_hidden_fields(page) | {"password": PASSWORD})
        return session

    def _submit_form(
        self, page: requests.Response, values: dict | None = None, to: str = "", **options: object
    ) -> requests.Response:
        """Submit a page's form with its current values, and wait for the job that it starts."""
        selected_options = BeautifulSoup(page.text, "html.parser").select("main select option[selected]")
        form = _get_hidden_fields(page) | {option.parent["name"]: option["value"] for option in selected_options}
        reply = self.owner.post(to or page.url, form | (values or {}), **options)
        if not re.search(r"/jobs/\d+$", reply.url):
            return reply
        while self.owner.get(f"{reply.url}/progress").status_code != 204:
            time.sleep(0.1)
        reply = self.owner.get(reply.url)
        download = re.search(r'href="([^"]*/files/[^"]*)"', reply.text)
        return self.owner.get(self.url + download[1]) if download else reply


def _get_hidden_fields(page: requests.Response) -> dict[str, str]:
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))


def _run_command(line: str) -> dict:
    command = [sys.executable, "-m", "goldset", *line.split(), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def _write_csv(name: str, rows: list[dict[str, str]]) -> None:
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
