"""A message refers to a parameter with `param`, and each interface spells it in its own style."""

import ast
import re

import click
import pytest

from goldset.cli import main
from goldset.domain.enums import Split
from goldset.errors import InvalidInputError
from goldset.i18n import (
    PARAMETER_DISPLAY_NAMES,
    ParameterStyle,
    msg,
    nmsg,
    override_locale,
    override_parameter_style,
    param,
    translate,
)
from goldset.serialization import decode_outcome, encode_outcome
from tests.support.catalogue import ROOT, extract_messages

FLAG = re.compile(r"(?<![\w-])--(?:[a-z{]|$)")
# A complete command to type is the same in every interface.
COMMAND = re.compile(r"goldset [a-z]+ --[a-z]+")
AMBIGUOUS_CSV = "id,text\n1,ｾｰﾙ\n".encode("cp932")


def iter_nodes_below_cli():
    for path in sorted((ROOT / "goldset").rglob("*.py")):
        if not path.is_relative_to(ROOT / "goldset" / "cli"):
            yield from ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def iter_flags(command):
    yield from (flag for option in command.params for flag in option.opts)
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        yield from iter_flags(subcommand)


def test_text_below_cli_names_no_flag():
    nodes = list(iter_nodes_below_cli())
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    # `--` alone is the prefix with which `i18n` spells a flag.
    texts = [text for text in constants if isinstance(text, str) and text != "--"] + list(extract_messages())

    assert [text for text in texts if FLAG.search(COMMAND.sub("", text))] == []


def test_referenced_parameters_have_display_name_and_flag():
    calls = [node for node in iter_nodes_below_cli() if isinstance(node, ast.Call)]
    arguments = [call.args[0] for call in calls if getattr(call.func, "id", "") == "param"]
    arguments += [call.args[-1] for call in calls if getattr(call.func, "id", "") == "check_range"]
    names = {argument.value for argument in arguments if isinstance(argument, ast.Constant)}
    with override_parameter_style(ParameterStyle.FLAG):
        flags = set(map(param, PARAMETER_DISPLAY_NAMES))

    assert "skip_unsettled" in names
    assert names - PARAMETER_DISPLAY_NAMES.keys() == set()
    assert flags - set(iter_flags(main)) == set()


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        (ParameterStyle.KEYWORD, '2 items: `with_holdout`, `split="public"`, `id=""`'),
        (ParameterStyle.FLAG, "2 items: --with-holdout, --split public, --id ''"),
        (
            ParameterStyle.DISPLAY_NAME,
            f"2 items: “Include the holdout”, “Items to score: {Split.PUBLIC.caption}”, “Column of ids: none”",
        ),
    ],
)
@pytest.mark.parametrize("creation_style", ParameterStyle)
def test_parameter_is_spelled_in_style_of_reader(creation_style, style, expected):
    with override_parameter_style(creation_style):
        parameters = msg("{a}, {b}, {c}", a=param("with_holdout"), b=param("split", Split.PUBLIC), c=param("id", ""))
        message = nmsg("{n} item: {parameters}", "{n} items: {parameters}", 2, parameters=parameters)
        outcome = encode_outcome({"notes": [message]})

    with override_parameter_style(style):
        (restored,) = decode_outcome(outcome)["notes"]
        assert (translate(message), restored, translate(restored)) == (expected,) * 3


def test_display_name_is_translated():
    with override_locale("ja"), override_parameter_style(ParameterStyle.DISPLAY_NAME):
        assert translate(param("score")) == "「スコアの列」"


@pytest.mark.sqlite
def test_python_and_api_errors_name_keyword(team, workspace, api, tmp_path):
    (path := tmp_path / "items.csv").write_bytes(AMBIGUOUS_CSV)

    with pytest.raises(InvalidInputError) as error:
        workspace.imports.add("ads", path)
    with path.open("rb") as file:
        job = api("owner")("POST", "imports", 202, data={"file": (file, path.name)})

    assert "`encoding`" in error.value.message
    assert job["error"]["message"] == error.value.message


def test_cli_errors_and_notes_name_flag(cli):
    cli("project", "create", "ads")

    assert "--encoding" in cli("import", "ads", "-", input=AMBIGUOUS_CSV, status=2)
    assert "--encoding" in cli("import", "ads", "-", "--json", input=AMBIGUOUS_CSV, status=2)["error"]["message"]
    assert "--gold or --annotators" in cli("import", "ads", "-", input="id,text,label\na,one,NG\n")
    assert param("encoding") == "`encoding`"


@pytest.mark.sqlite
def test_cli_error_from_remote_server_names_flag(team, workspace, server, cli, tmp_path, monkeypatch):
    workspace.imports.add("ads", [{"id": label, "text": label, "gold": label} for label in ("NG", "OK")])
    workspace.releases.create("ads", "v1")
    (tmp_path / "run.csv").write_text("id,note\nNG,a\nOK,b\n")
    monkeypatch.setenv("GOLDSET_TOKEN", team.engineer.accounts.create_token())

    output = cli("score", f"{server.url}/projects/ads/releases/v1", tmp_path / "run.csv", status=2)

    assert "--prediction" in output
