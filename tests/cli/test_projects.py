"""The `project`, `status`, `user` and `item` commands."""

from pathlib import Path

import click
import pytest

from goldset.cli import main


def iter_leaf_commands(command, path=()):
    if not isinstance(command, click.Group):
        yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_leaf_commands(subcommand, (*path, name))


@pytest.fixture
def ads(cli):
    cli("project", "create", "ads")
    Path("ads.csv").write_text("id,text,a,b\n007,One,NG,OK\n7,Two,OK,OK\n8,Three,,\n")
    cli("import", "ads", "ads.csv", "--annotators", "a,b")


def test_commands_have_help_and_json_option():
    commands = dict(iter_leaf_commands(main))

    assert [path for path, command in commands.items() if not command.help] == []
    paths_without_json = [
        path for path, command in commands.items() if "json" not in [option.name for option in command.params]
    ]
    assert sorted(paths_without_json) == [("demo",), ("serve",)]


def test_missing_database_is_not_created(cli):
    assert cli("--db", "typo.db", "status", "ads", "--json", status=2)["error"]["code"] == "not_found"
    assert list(Path().iterdir()) == []


def test_status_shows_counts_and_remedy(cli, ads):
    status = cli("status", "ads", "--json")

    assert [status[name] for name in ("items", "annotations", "open", "disputed", "gold", "excluded")] == [
        3,
        4,
        1,
        1,
        1,
        0,
    ]
    assert "Nobody can label yet" in cli("status", "ads")


def test_invitation_link_uses_public_url(cli, ads, monkeypatch):
    monkeypatch.setenv("GOLDSET_URL", "http://gold.example:8000/")

    added = cli("user", "add", "first", "--project", "ads", "--role", "annotator", "--json")

    assert added["invite_url"].startswith("http://gold.example:8000/invite/")
    assert cli("user", "link", "first", "--json")["invite_url"] != added["invite_url"]
    assert cli("user", "token", "first", "--json")["token"].startswith("gs_")
    cli("user", "set", "first", "--project", "ads", "--cap", "5")
    assert cli("user", "list", "--project", "ads", "--json")["users"][0]["cap"] == 5
    assert "first" in cli("user", "list")


def test_item_commands_decide_undo_and_reopen(cli, ads):
    assert [item["id"] for item in cli("item", "list", "ads", "--state", "disputed", "--json")["items"]] == ["007"]
    assert cli("item", "decide", "ads", "007", "--label", "ng", "--reason", "Plain.", "--json")["gold"] == "NG"
    assert "Plain." in cli("item", "show", "ads", "007")
    assert cli("item", "undo", "ads", "007", "--json")["state"] == "disputed"
    assert cli("item", "one-more", "ads", "007", "--json")["state"] == "open"
    cli("item", "reopen", "ads", "7")
    assert cli("item", "show", "ads", "7", "--json")["round"] == 2
    assert "Reopened the item." in cli("log", "ads")


def test_project_commands_change_rules_labels_and_settings(cli, ads):
    assert cli("project", "rules", "ads", "--quorum", "3", "--dry-run", "--json")["moved"] == 2
    cli("project", "rename-label", "ads", "NG", "違反")
    cli("project", "add-label", "ads", "保留")
    cli("project", "set", "ads", "--no-needs-clause", "--check-rate", "0.1")
    cli("project", "archive", "ads")

    (project,) = cli("project", "list", "--json")["projects"]
    assert (project["labels"], project["quorum"], project["archived"]) == (["違反", "OK", "保留"], 2, True)
    assert (project["settings"]["needs_clause"], project["settings"]["check_rate"]) == (False, 0.1)
