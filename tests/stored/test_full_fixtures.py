"""Each `NNNN-full` fixture gives the results that were recorded by the version that stored it."""

import gzip
import json
import re
from pathlib import Path

import pytest

import goldset
from goldset.workspace.gold import load_gold
from tests.stored.recording import execute_call, find_mismatches

FIXTURE_DIRECTORIES = sorted(Path(__file__).parent.glob("[0-9]*-full"))
# Only revision 0001 tags a stored result with its type.
STORED_RESULT_KINDS = {
    *("Best", "Bin", "Breakdown", "Calibration", "Comparison", "Cut", "Drift", "Estimate", "Live"),
    *("Matrix", "Mistake", "Pair", "Picked", "Report", "Slice", "Subject", "Undefined", "Verdict"),
}


@pytest.fixture(params=FIXTURE_DIRECTORIES, ids=lambda path: path.name)
def directory(request):
    return request.param


@pytest.fixture
def expected(directory):
    content = gzip.decompress((directory / "expected.json.gz").read_bytes())
    # A remote scoring result of format 0001 is migrated to other keys, which test_documents.py checks.
    return json.loads(content, object_hook=lambda data: {} if data.keys() == {"kind", "fields"} else data)


def assert_calls_match(workspace, calls):
    mismatches = [
        mismatch
        for call in calls
        for path in [f"{call['method']}{tuple(call['arguments'])}"]
        for mismatch in find_mismatches(call["result"], execute_call(workspace, call), path)
    ]
    assert not mismatches, "\n".join(mismatches[:40])


def assert_workspace_matches(workspace, expected):
    assert_calls_match(workspace, expected["calls"])
    assert workspace.upkeep.check().problems == ()
    workspace.jobs.run_pending()
    assert_calls_match(workspace, expected["calls_after_jobs"])


def test_database_gives_recorded_results(directory, expected, tmp_path):
    (database_path := tmp_path / "goldset.db").write_bytes(gzip.decompress((directory / "database.gz").read_bytes()))
    with goldset.open(database_path) as workspace:
        assert_workspace_matches(workspace, expected)
        for export in expected["exports"]:
            project_name, version = Path(export["file"]).stem.split("-")
            workspace.releases.export(project_name, version, tmp_path / export["file"], with_holdout=True)
            assert goldset.verify(tmp_path / export["file"]).hash == export["hash"]


def test_restored_backup_gives_recorded_results(directory, expected, workspace):
    workspace.upkeep.restore(directory / "goldset.backup")
    assert_workspace_matches(workspace, expected)


def test_exports_verify_with_recorded_hashes(directory, expected):
    for export in expected["exports"]:
        verification = goldset.verify(directory / export["file"])
        assert (verification.hash, list(verification.problems)) == (export["hash"], [])


@pytest.mark.sqlite
def test_exports_import_and_keep_hash_unless_format_1_omitted_clauses(directory, expected, workspace):
    for index, export in enumerate(expected["exports"]):
        gold, name = load_gold(directory / export["file"]), f"copy{index}"
        workspace.projects.create(name, kind=gold.kind, labels=gold.labels.names, positive=gold.labels.positive)
        assert workspace.imports.add(name, directory / export["file"]).gold == len(gold)
        has_unhashed_clauses = gold.format_version == 1 and gold.has_column("clauses")
        assert (workspace.releases.create(name, "v1").hash == export["hash"]) != has_unhashed_clauses, export["file"]


def test_first_fixture_stores_every_result_kind():
    content = gzip.decompress((FIXTURE_DIRECTORIES[0] / "database.gz").read_bytes())
    assert set(map(bytes.decode, re.findall(rb'"kind": ?"(\w+)", ?"fields"', content))) >= STORED_RESULT_KINDS
    assert len(STORED_RESULT_KINDS) == 18


def test_find_mismatches_allows_only_new_keys():
    assert list(find_mismatches({"a": [1.0, None]}, {"a": [1.0, None], "b": 2})) == []
    for actual in ({}, {"a": [1.0]}, {"a": [1.001, None]}, {"a": [1.0, 0]}):
        assert len(list(find_mismatches({"a": [1.0, None]}, actual))) == 1
