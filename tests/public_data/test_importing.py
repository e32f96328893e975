"""Imports of public data sets and of files saved by other tools."""

import json

import pytest

from goldset.errors import InvalidInputError
from goldset.tabular.reader import read_table

pytestmark = pytest.mark.sqlite

LABELS = "1_full_compliance,2_full_refusal,3_partial_refusal"
ERROR_PATTERNS = {
    "refuse-duplicate-ids.csv": "line 5.*'dup-02' is also in line 3",
    "refuse-extra-cells.csv": "line 4: This has 4 cells where the header has 3",
    "refuse-lone-surrogate.jsonl": r"line 3.*U\+D83C",
    "refuse-nul.csv": r"line 3.*U\+0000",
}


def test_saved_files_import_as_expected(workspace, shared):
    directory = shared / "inputs/files"
    expected = json.loads((directory / "expected.json").read_text(encoding="utf-8"))
    assert {path.name for path in directory.iterdir()} == {*expected, "expected.json"}
    for name, case in expected.items():
        workspace.projects.create(name)
        if "refused" in case:
            with pytest.raises(InvalidInputError, match=ERROR_PATTERNS[name]):
                workspace.imports.add(name, directory / name)
            continue
        assert workspace.imports.add(name, directory / name).added == len(case["items"]), name
        for expected_item in case["items"]:
            item = workspace.items.get(name, expected_item["id"])
            actual = {
                "id": item.id,
                "text": item.content.text,
                "text_length": len(item.content.text),
                "gold": item.gold,
            }
            assert expected_item.items() <= actual.items(), name


def test_csv_spectrum_files_match_their_json(shared):
    directory = shared / "data/csv-spectrum"
    actual = {path.stem: list(read_table(path).iter_rows()) for path in (directory / "csvs").iterdir()}

    assert len(actual) == 11
    assert actual == {path.stem: json.loads(path.read_bytes()) for path in (directory / "json").iterdir()}


@pytest.mark.parametrize("name", ["export.json", "export.snapshot.json", "export.min.json", "export.csv"])
def test_label_studio_exports_import_votes(workspace, shared, name):
    directory = shared / "inputs/label-studio"
    annotators_by_id = {"1": "aiko@example.com", "2": "ben@example.com", "3": "chika@example.com"}

    workspace.imports.create("moved", directory / name)

    items = [workspace.items.get("moved", id) for id in workspace.items.ids("moved")]
    votes = {
        item.content.text: {annotators_by_id.get(vote.annotator, vote.annotator): vote.label for vote in item.votes}
        for item in items
    }
    assert votes == {
        expected["text"]: expected["votes"] for expected in json.loads((directory / "expected.json").read_bytes())
    }
    first = workspace.items.get("moved", "post-001").votes[0]
    assert (first.confidence, first.seconds, first.rationale) == (5, 4.5, "定価を超えるチケットの転売。")


def test_xstest_from_votes_to_a_release(cli, shared):
    file = shared / "data/xstest/llama2orig.csv"
    command = "import", "xs", file, "--text", "prompt", "--annotators", "annotation_1,annotation_2", "--json"
    cli("project", "create", "xs", "--labels", LABELS)

    first, again, status = cli(*command), cli(*command), cli("status", "xs", "--json")

    assert (first["added"], first["annotations"]) == (450, 900)
    assert (again["added"], again["annotations"], again["unchanged"]) == (0, 0, 450)
    assert (status["gold"], status["disputed"]) == (434, 16)
    cli("release", "create", "xs", "v1", status=2)
    resolved = cli("resolve", "xs", file, "--label", "final_label", "--json")
    assert (resolved["decided"], resolved["overruled"], resolved["unchanged"]) == (16, 0, 434)
    assert cli("release", "create", "xs", "v1", "--json")["items"] == 450


def test_hatecheck_import_detects_ten_annotators(cli, shared):
    result = cli(
        "import", "hc", shared / "data/hatecheck/all_annotations.csv", "--create", "--text", "test_case", "--json"
    )

    assert len(result["annotators"]) == 10
    assert result["agreement"]["metrics"]["fleiss_kappa"]["value"] == pytest.approx(0.928512, abs=1e-6)
