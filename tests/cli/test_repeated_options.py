"""A single-value option or query parameter cannot be repeated."""

import click
import pytest

from goldset.cli import main


def iter_options(command, path=()):
    yield from ((path, option) for option in command.params if isinstance(option, click.Option))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_options(subcommand, (*path, name))


def test_single_value_options_reject_repetition(cli):
    options = [(path, option.opts[0]) for path, option in iter_options(main) if not (option.multiple or option.is_flag)]

    assert len(options) > 100
    for path, name in options:
        output = cli(*path, name, "1", f"{name}=2", *([] if path else ["status", "ads"]), status=2)
        assert f"{name} must be given once" in output, path


def test_repeated_option_changes_nothing(cli):
    cli("project", "create", "ads")

    result = cli("policy", "write", "ads", "P1", "--title", "Claims", "--text", "a", "--text", "b", "--json", status=2)

    assert result["error"]["code"] == "invalid_input"
    assert cli("policy", "list", "ads", "--json")["clauses"] == []


def test_flag_and_its_negation_are_rejected(cli):
    assert "--no-keep" in cli("contamination", "gold.csv", "corpus", "--keep", "--no-keep", status=2)


def test_repeated_flag_and_option_name_as_value_are_accepted(cli):
    cli("project", "create", "ads")

    clause = cli("policy", "write", "ads", "P1", "--title", "--text", "--text", "a", "--json", "--json")

    assert (clause["title"], clause["text"]) == ("--text", "a")


@pytest.mark.sqlite
def test_api_rejects_repeated_query_parameter(team, api):
    response = api("owner")("GET", "items?limit=1&limit=2", 422)

    assert response["error"]["field"] == "limit"
