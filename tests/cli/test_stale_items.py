"""Base revisions and stale gold on the command line."""

from pathlib import Path

import pytest


@pytest.fixture
def project(cli):
    cli("project", "create", "ads")
    cli("policy", "write", "ads", "A-1", "--title", "Cures")
    Path("ads.csv").write_text("id,text,gold\na,One,OK\nb,Two,OK\n")
    cli("import", "ads", "ads.csv")


@pytest.mark.parametrize("command", [("decide", "--exclude", "--reason", "x"), ("undo",), ("reopen",)])
def test_item_command_rejects_stale_base_revision(cli, project, command):
    revision = cli("item", "show", "ads", "a", "--json")["revision"]
    cli("item", "decide", "ads", "a", "--label", "OK", "--reason", "Newer.", "--base-revision", revision)

    result = cli("item", *command, "ads", "a", "--base-revision", revision, "--json", status=2)

    assert result["error"]["field"] == "base_revision"


def test_release_create_omits_stale_gold_only_on_request(cli, project):
    cli("item", "decide", "ads", "a", "--label", "NG", "--reason", "A cure.", "--clauses", "A-1")
    cli("policy", "write", "ads", "A-1", "--title", "False cures")

    cli("release", "create", "ads", "v1", status=2)

    assert "1 stale" in cli("release", "create", "ads", "v1", "--skip-unsettled")
