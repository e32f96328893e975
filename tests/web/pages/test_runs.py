"""The run report page."""

import pytest

from goldset.tabular.sources import Upload
from tests.support.images import make_image

pytestmark = pytest.mark.sqlite


def test_mistake_list_shows_image_and_answers(workspace, team, visit):
    workspace.projects.create("pairs", kind="pairwise")
    workspace.people.add("pairs", "engineer", "engineer")
    item = {"id": "a", "text": "Ready?", "image": "a.png", "answer_a": "Yes", "answer_b": "No", "gold": "A"}
    workspace.imports.add("pairs", [item], images=[Upload("a.png", make_image())])
    workspace.releases.create("pairs", "v1")
    run, engineer = workspace.runs.add("pairs", "v1", [{"id": "a", "prediction": "B"}]).id, visit("engineer")

    mistakes = engineer.get(f"/projects/pairs/runs/{run}").select_one(".mistakes")

    assert "Ready? Answer A Yes Answer B No" in mistakes.get_text(" ", strip=True)
    assert engineer.client.get(mistakes.img["src"]).data == make_image()
    assert "This item has an image." in workspace.runs.score("pairs", "v1", f"run:{run}").to_html()
