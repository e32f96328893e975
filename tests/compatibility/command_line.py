"""Snapshot entries for the command line: its options, its `--json` keys, and the files that it exports."""

import csv
import gzip
import json
import shlex
import shutil
import tempfile
from contextlib import chdir, closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import click
import openpyxl
import pyarrow.parquet
from click.testing import CliRunner

from goldset.cli import main
from tests.support.llm_mock import MockEndpoint
from tests.support.seed_data import MARKED_TEXT, NEAR_DUPLICATE_TEXT

TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
INPUT_FILES = {
    "corpus.txt": [MARKED_TEXT, "", NEAR_DUPLICATE_TEXT[:55]],
    "pairs.csv": ["id,text,first,second", *(f"pairwise-{n},Text {n},{'AB'[n % 2]},{'ABB'[n % 3]}" for n in range(20))],
    "pool.csv": ["text,score_a,score_b", "One,0.4,0.6", "Two,0.1,0.2", "Three,0.9,0.2"],
    "rating-votes.csv": ["id,first,second", *(f"{n},{n % 5},{n % 4}" for n in range(20))],
    "rating.csv": ["id,prediction", *(f"rating-{n},{n % 4 + 1}" for n in range(20))],
    "relevance.csv": ["id,score", *(f"relevance-{n},{n % 7}" for n in range(20))],
    "shop.csv": ["id,score", *(f"shop-{n},{n % 10 / 10}" for n in range(60))],
}


@dataclass
class ScenarioOutput:
    command_names: set = field(default_factory=set)
    json_entries: set = field(default_factory=set)
    export_entries: set = field(default_factory=set)


def list_commands(command=main, words=()):
    yield " ".join(words), command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands(subcommand, (*words, name))


def list_json_commands():
    return [name for name, command in list_commands() if any("--json" in option.opts for option in command.params)]


def list_command_entries():
    for name, command in list_commands():
        yield (name := name or "goldset")
        arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
        for index, argument in enumerate(arguments):
            yield from list_parameter_entries(f"{name} argument {index}", argument)
        for option in command.params:
            for flag in (*option.opts, *option.secondary_opts) if option not in arguments else ():
                yield f"{name} option {flag} {'flag' if option.is_flag else 'value'}"
                yield from list_parameter_entries(f"{name} option {flag}", option)


def list_parameter_entries(prefix, parameter):
    yield prefix
    if not parameter.required:
        yield f"{prefix} optional"
    if parameter.multiple or parameter.nargs == -1:
        yield f"{prefix} repeatable"
    if isinstance(parameter.default, int | float | str) and parameter.default is not False:
        yield f"{prefix} default {parameter.default}"
    yield from (f"{prefix} choice {choice}" for choice in getattr(parameter.type, "choices", ()))


def list_json_entries():
    return run_scenario().json_entries


def list_export_entries():
    return run_scenario().export_entries


def list_key_paths(value, path):
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{path}.{key}"
            yield from list_key_paths(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from list_key_paths(child, f"{path}[]")


def list_file_keys(path):
    """Return the key paths of a JSON or JSONL file, or the column names of a table."""
    match path.suffix:
        case ".json":
            return list_key_paths(json.loads(path.read_bytes()), "$")
        case ".jsonl":
            return [key for line in path.read_bytes().splitlines() for key in list_key_paths(json.loads(line), "$")]
        case ".csv":
            return next(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
        case ".parquet":
            return pyarrow.parquet.read_schema(path).names
        case ".xlsx":
            with closing(openpyxl.load_workbook(path, read_only=True)) as workbook:
                return next(workbook.worksheets[0].values)
    return ()


def join_text_fields(path):
    """Rewrite a seed file with one `text` column, since the scenario covers projects without named fields."""
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    for row in rows:
        row.pop("banner", None)
        row["text"] = f"{row.pop('headline')} {row.pop('description')}".strip()
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def write_scenario_inputs():
    shutil.copytree(TESTS_DIRECTORY.parent / "seeds", ".", dirs_exist_ok=True)
    for file_name in ("items.csv", "silver.csv"):
        join_text_fields(Path(file_name))
    Path("goldset.db").write_bytes(gzip.decompress((TESTS_DIRECTORY / "stored/0001-full/database.gz").read_bytes()))
    Path("exports").mkdir()
    for file_name, lines in INPUT_FILES.items():
        Path(file_name).write_text("\n".join(lines), encoding="utf-8")


@cache
def run_scenario():
    """Run each line of scenario.txt with `--json`."""
    output, command_names = ScenarioOutput(), list_json_commands()
    lines = Path(__file__).with_name("scenario.txt").read_text(encoding="utf-8").splitlines()
    with tempfile.TemporaryDirectory() as directory, chdir(directory), MockEndpoint() as model:
        write_scenario_inputs()
        for line in (line for line in lines if not line.startswith("#")):
            words = shlex.split(line.removeprefix("!").format(base_url=model.url))
            result = CliRunner(env={"GOLDSET_DB": None}).invoke(main, [*words, "--json"], catch_exceptions=False)
            assert (result.exit_code == 2) == line.startswith("!"), f"{line}\n{result.output}"
            words = words[2:] if words[0] == "--db" else words
            name = "error" if line.startswith("!") else words[0] if words[0] in command_names else " ".join(words[:2])
            output.command_names.add(name)
            output.json_entries.update(list_key_paths(json.loads(result.stdout), f"{name} $"))
        for path in Path("exports").rglob("*.*"):
            file_name = path.relative_to("exports").as_posix()
            output.export_entries.update([file_name, *(f"{file_name} {key}" for key in list_file_keys(path))])
    return output
