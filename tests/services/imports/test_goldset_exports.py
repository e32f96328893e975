import pytest

from goldset.errors import InvalidInputError
from goldset.tabular.sources import Upload
from tests.support.errors import assert_raises
from tests.support.images import make_image

pytestmark = pytest.mark.sqlite

TEXTS = ["=1+1", "'quoted", ' 髙\r\n"x",\t', "_x000D_\x0b🌸", "NA"]


@pytest.fixture
def release(add, workspace):
    workspace.policy.write("ads", "H-1", title="Cures", text="No cures.")
    workspace.projects.change_settings("ads", shown_columns=["site"])
    item = {"category": "edge", "group": " g ", "site": "-web", "text ": "", "tags": ["a, b", "c"], "clauses": "H-1"}
    rows = [
        item | {"id": f"00{index}", "body": text, "gold ": "", "annotator": annotator, "label": "NG", "confidence": 4}
        for index, text in enumerate(TEXTS)
        for annotator in ("first", "kai")
    ]
    add(rows, text="body", gold="")
    return workspace.releases.create("ads", "v1")


@pytest.mark.parametrize("name", ["directory", "a.zip", "a.jsonl", "a.csv", "a.xlsx", "a.parquet"])
def test_export_round_trip_preserves_hash(workspace, release, tmp_path, name):
    workspace.releases.export("ads", "v1", tmp_path / name)

    result = workspace.imports.create("copy", tmp_path / name)

    assert workspace.releases.create("copy", "v1").hash == release.hash
    copy = workspace.items.get("copy", "000")
    assert (result.annotations, copy.content.text, copy.tags, copy.cited) == (10, "=1+1", ("a, b", "c"), ["H-1"])
    reimport_result = workspace.imports.add("ads", tmp_path / name)
    assert (reimport_result.unchanged, reimport_result.annotations) == (5, 0)


def test_export_round_trip_preserves_images_policy_and_holdout(add, workspace, tmp_path):
    workspace.policy.write("ads", "H-1", title="Cures", text="No cures.")
    colours = ["red", "green", "blue", "white"]
    add(
        [{"id": colour, "image": f"{colour}.png", "gold": "OK"} for colour in colours],
        images=[Upload(f"{colour}.png", make_image(colour)) for colour in colours],
    )
    release = workspace.releases.create("ads", "v1", holdout=0.5)
    workspace.releases.export("ads", "v1", tmp_path / "a.zip", with_holdout=True)

    workspace.imports.create("copy", Upload("a.zip", (tmp_path / "a.zip").read_bytes()))

    assert workspace.releases.create("copy", "v1").hash == release.hash
    assert workspace.images.get("copy", workspace.items.get("copy", "red").content.image).data == make_image("red")
    assert [clause.code for clause in workspace.policy.get("copy").clauses] == ["H-1"]
    holdout_flags = [
        [workspace.items.get(project, colour).holdout for colour in colours] for project in ("ads", "copy")
    ]
    assert (holdout_flags[0], sum(holdout_flags[1])) == (holdout_flags[1], 2)


def test_engineer_import_ignores_holdout_column_of_export(add, team, workspace, tmp_path):
    item_ids = [f"item-{index}" for index in range(8)]
    workspace.imports.create("source", [{"id": id, "text": f"Text of {id}", "gold": "OK"} for id in item_ids])
    workspace.releases.create("source", "v1", holdout=0.5)
    path = tmp_path / "inputs.jsonl"
    workspace.releases.export("source", "v1", path, inputs_only=True, with_holdout=True)
    workspace.projects.create("copy")

    def get_holdout_flags(project):
        return [workspace.items.get(project, id).holdout for id in item_ids]

    assert add(path, by=team.engineer).added == workspace.imports.add("copy", path).added == 8

    assert get_holdout_flags("source").count(True) == 4
    assert get_holdout_flags("copy") == get_holdout_flags("source")
    assert get_holdout_flags("ads") == [False] * 8


def test_export_of_other_kind_is_rejected(workspace, release, tmp_path):
    workspace.releases.export("ads", "v1", tmp_path / "a.jsonl")
    workspace.projects.create("stars", kind="rating")

    with assert_raises(InvalidInputError, field="file", values=["Review", "Rating"]):
        workspace.imports.add("stars", tmp_path / "a.jsonl")


def test_leading_apostrophe_is_retained_in_other_files(add, item):
    add("id,text\na,'=1+1\n")

    assert item("a").content.text == "'=1+1"
