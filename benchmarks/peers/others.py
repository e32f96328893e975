"""Potato and Label Studio."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import requests

from benchmarks.peers.base import PASSWORD, AnnotationTool, make_http_session


class Potato(AnnotationTool):
    """Potato reads its items at startup and stores each user's labels in a file, so it has no import or export."""

    def build_command(self, port: int) -> list[str]:
        Path("items.json").write_text(json.dumps(self.items))
        task = {
            "annotation_task_name": "ads",
            "task_dir": ".",
            "site_dir": "default",
            "output_annotation_dir": "labels",
            "data_files": ["items.json"],
            "item_properties": {"id_key": "id", "text_key": "text"},
            "user_config": {"allow_all_users": True},
            "annotation_schemes": [
                {"annotation_type": "radio", "name": "verdict", "description": "Verdict", "labels": ["NG", "OK"]}
            ],
        }
        Path("task.yaml").write_text(json.dumps(task))
        program = self.programs / "potato-annotation/bin/potato"
        return [str(program), "start", "task.yaml", "--host", "127.0.0.1", "--port", str(port)]

    def add_annotator(self, number: int) -> Callable[[], object]:
        session = make_http_session()
        session.post(f"{self.url}/register", {"email": f"annotator-{number}", "pass": PASSWORD})
        pages = [session.get(f"{self.url}/annotate")]

        def annotate_next() -> None:
            item = {"instance_id": re.search(r'id="instance_id"[^>]*value="([^"]+)"', pages.pop().text)[1]}
            answer = {"annotations": {"verdict:OK": "OK"}, "span_annotations": []}
            session.post(f"{self.url}/updateinstance", json=item | answer)
            pages.append(session.post(f"{self.url}/annotate", json=item | {"action": "next_instance"}))

        return annotate_next

    def count_stored_annotations(self) -> int:
        states = (json.loads(path.read_text()) for path in Path("labels").glob("*/user_state.json"))
        return sum(len(state["instance_id_to_label_to_value"]) for state in states)


class LabelStudio(AnnotationTool):
    def build_command(self, port: int) -> list[str]:
        options = ["--no-browser", "--data-dir", str(Path.cwd()), "--log-level", "ERROR"]
        program = self.programs / "label-studio/bin/label-studio"
        return [str(program), "start", *options, "--internal-host", "127.0.0.1", "--port", str(port)]

    def load_items(self) -> None:
        self.owner = self._sign_up("owner")
        choices = '<Choices name="verdict" toName="ad"><Choice value="NG"/><Choice value="OK"/></Choices>'
        project = {"title": "ads", "label_config": f'<View><Text name="ad" value="$text"/>{choices}</View>'}
        self.project = (
            f"{self.url}/api/projects/{self.owner.post(f'{self.url}/api/projects', json=project).json()['id']}"
        )
        with self.record_duration("Import, s"):
            self.owner.post(f"{self.project}/import", json=self.items)

    def add_annotator(self, number: int) -> Callable[[], object]:
        session = self._sign_up(f"annotator-{number}")
        result = [{"from_name": "verdict", "to_name": "ad", "type": "choices", "value": {"choices": ["OK"]}}]

        def annotate_next() -> None:
            task = session.get(f"{self.project}/next").json()["id"]
            session.post(f"{self.url}/api/tasks/{task}/annotations", json={"result": result})

        return annotate_next

    def count_stored_annotations(self) -> int:
        with self.record_duration("Export, s"):
            export = self.owner.get(
                f"{self.project}/export", params={"exportType": "JSON", "download_all_tasks": "true"}
            )
        return sum(len(task["annotations"]) for task in export.json())

    def _sign_up(self, name: str) -> requests.Session:
        session, page = make_http_session(), f"{self.url}/user/signup/"
        session.get(page)
        form = {"email": f"{name}@example.com", "password": PASSWORD, "how_find_us": "Other"}
        session.post(page, form | {"csrfmiddlewaretoken": session.cookies["csrftoken"]})
        return session
