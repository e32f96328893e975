"""A file name is never mistaken for the file's text."""

from pathlib import Path

import pytest

from goldset.errors import InvalidInputError
from tests.support.judge_examples import make_ad_rows

pytestmark = pytest.mark.sqlite


@pytest.mark.parametrize("path_type", [str, Path])
def test_rubric_is_read_from_the_named_file(run, mock, write, workspace, team, tmp_path, path_type):
    (tmp_path / "rubric 3.md").write_text("Flag every cure.")
    rubric = path_type(tmp_path / "rubric 3.md")
    workspace.imports.add("ads", [{"id": "a", "text": "An ad"}])

    run(write(make_ad_rows(2)), rubric=rubric)
    workspace.judges.generate("ads", label=True, base_url=mock.url, model="m", rubric=rubric)

    assert ["Flag every cure." in request.instructions for request in mock.requests] == [True] * 3


@pytest.mark.parametrize("rubric", ["p3.md", "rubrics/基準.txt"])
def test_missing_rubric_file_is_rejected(run, mock, write, rubric):
    with pytest.raises(InvalidInputError) as error:
        run(write(make_ad_rows(2)), rubric=rubric)

    assert (error.value.field, mock.requests) == ("rubric", [])


@pytest.mark.parametrize("rubric", ["Flag cures, as in p3.md", "効能の断定はNG。", "Flag cures. " * 1000])
def test_rubric_text_is_sent_as_given(run, write, rubric):
    assert rubric.strip() in run(write(make_ad_rows(2)), rubric=rubric, dry_run=True).prompt


def test_page_rejects_a_file_name_as_rubric(workspace, team, visit, mock, tmp_path):
    (tmp_path / "p3.md").write_text("Flag every cure.")
    workspace.imports.add("ads", [{"id": "a", "text": "An ad"}])
    workspace.judges.add_endpoint("Local", base_url=mock.url, model="m")
    form = {"endpoint": "Local", "rubric": str(tmp_path / "p3.md"), "start": ""}

    visit("owner").post("/projects/ads/judges/label", form, status=422)

    assert mock.requests == []


def test_policy_rejects_a_file_name_as_text(workspace, team):
    with pytest.raises(InvalidInputError) as clause_error:
        workspace.policy.write("ads", "P3", title="Cures", text="p3.md")
    with pytest.raises(InvalidInputError) as instructions_error:
        workspace.policy.write_instructions("ads", "docs/instructions.md")

    assert (clause_error.value.field, instructions_error.value.field) == ("text", "text")
