"""The `release`, `export` and `verify` commands."""

import pytest

pytestmark = pytest.mark.sqlite


@pytest.fixture
def run(voted, db, cli):
    return lambda *args, **options: cli("--db", db, *args, **options)


def test_commands_create_list_diff_export_and_verify_release(run, workspace):
    assert "no release yet" in run("release", "list", "ads")
    release = run("release", "create", "ads", "v1", "--note", "First", "--json")
    workspace.items.decide("ads", "c", label="OK", rationale="Only a hope")
    assert "Left out: 1 excluded." in run("release", "create", "ads", "v2")
    assert [entry["version"] for entry in run("release", "list", "ads", "--json")["releases"]] == ["v2", "v1"]
    assert release["hash"][:12] in run("release", "list", "ads")
    difference = run("release", "diff", "ads@v1", "ads@v2", "--json")
    assert (difference["added"], difference["removed"], difference["relabelled"]) == ([], [], ["c"])
    assert "Relabelled (1): c" in run("release", "diff", "ads@v1", "ads@v2")
    assert (
        run("export", "ads@v1", "ads-1.0", "--json")["hash"]
        == run("verify", "ads-1.0", "--json")["hash"]
        == release["hash"]
    )
    assert run("export", "ads", "votes.xlsx", "--annotations", "--json")["annotations"] == 6


def test_export_reports_omitted_holdout(run):
    release = run("release", "create", "ads", "v1", "--holdout", "25%", "--json")
    assert "The holdout (1 item) is omitted" in run("export", "ads@v1", "a.zip")
    assert run("export", "ads@v1", "b.zip", "--with-holdout", "--json")["hash"] == release["hash"]


@pytest.mark.parametrize(
    ("args", "field", "value"),
    [
        (("export", "ads", "a.zip"), None, "'ads'"),
        (("export", "ads@v1", "a.txt"), "path", "'a.txt'"),
        (("export", "ads@v1", "a.json", "--format", "inspect"), "path", "'a.json'"),
        (("export", "ads@v1", "a.zip", "--annotations"), "format", ".jsonl"),
        (("export", "ads@v1", "a.csv", "--history"), "content", "history"),
        (("release", "create", "ads", "v2", "--holdout", "120%"), "holdout", "120%"),
        (("release", "diff", "ads@v1", "ads@v9"), "version", "'v9'"),
    ],
)
def test_commands_reject_invalid_arguments(run, workspace, args, field, value):
    workspace.releases.create("ads", "v1")
    error = run(*args, "--json", status=2)["error"]
    assert error["field"] == field
    assert value in error["message"]
