"""The data that each earlier version stored still opens. The items and labels are model-written and model-labelled."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

import goldset
from goldset.datasets.gold_set import compute_content_hash
from tests.stored.recording import summarize_workspace
from tests.support.annotation import annotate_next

pytestmark = pytest.mark.parametrize("directory", [Path(__file__).parent / "0001"], ids=lambda path: path.name)


def read_expected_summary(directory):
    return json.loads((directory / "expected.json").read_text(encoding="utf-8"))


def assert_workspace_intact(workspace, directory, tmp_path):
    assert summarize_workspace(workspace) == read_expected_summary(directory)
    assert workspace.upkeep.check().problems == ()
    workspace.releases.export("ads", "v2", tmp_path / "v2", with_holdout=True)
    assert goldset.verify(tmp_path / "v2").hash == read_expected_summary(directory)["hashes"]["v2"]
    assert all(workspace.runs.get("ads", run.id).report.to_dict()["metrics"] for run in workspace.runs.list("ads"))
    assert all(task.is_finished for task in workspace.judges.tasks("ads").rows)
    assert workspace.scans.contaminated("ads", "v1") >= {"doomed"}
    assert workspace.audits.list("ads")[0].audit.sample > 0
    workspace.people.add("ads", "third", "annotator")
    assert annotate_next(workspace.acting_as("third")).startswith("Candles")


def test_stored_database_opens(directory, tmp_path):
    (db := tmp_path / "goldset.db").write_bytes(gzip.decompress((directory / "database.gz").read_bytes()))
    with goldset.open(db) as workspace:
        assert_workspace_intact(workspace, directory, tmp_path)


def test_stored_backup_restores(directory, workspace, tmp_path):
    workspace.upkeep.restore(directory / "goldset.backup")
    assert_workspace_intact(workspace, directory, tmp_path)


@pytest.mark.sqlite
def test_stored_release_verifies_and_imports_with_same_content(directory, workspace):
    expected_hash = read_expected_summary(directory)["hashes"]["v1"]
    assert goldset.verify(directory / "release.zip").hash == expected_hash
    workspace.projects.create("again")
    workspace.imports.add("again", directory / "release.zip")
    workspace.releases.create("again", "v1")
    # The new release has format 2, whose hash also covers the clauses.
    assert compute_content_hash(replace(workspace.releases.gold("again", "v1"), format_version=1)) == expected_hash
