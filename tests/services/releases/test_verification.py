"""Export verification."""

import csv
import json
import random
import shutil
import subprocess
import sys
import zipfile

import pytest

import goldset
from goldset.errors import GoldsetError, InvalidInputError
from goldset.workspace.gold import load_gold
from tests.support.errors import assert_raises

pytestmark = pytest.mark.sqlite


@pytest.fixture
def export(voted, workspace, tmp_path):
    workspace.releases.create("ads", "v1")
    return lambda name, **options: workspace.releases.export("ads", "v1", tmp_path / name, **options).path


@pytest.mark.parametrize("form", ["folder", "huggingface"])
def test_verify_detects_changed_missing_and_added_files(export, cli, form):
    directory = export("out", format=form)
    assert cli("verify", directory, "--json")["ok"]
    for path in [path for path in directory.rglob("*") if path.is_file()]:
        data = path.read_bytes()
        path.write_bytes(data + b"\n")
        assert f"{path.name} has been changed" in cli("verify", directory, status=1)
        path.unlink()
        assert path.name in cli("verify", directory, status=1)
        path.write_bytes(data)
    (directory / "extra.txt").touch()
    assert cli("verify", directory, "--json", status=1)["problems"] == ["extra.txt has been added."]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.xlsx", "a.parquet", "a.zip"])
def test_corrupt_file_fails_verification_and_never_loads_as_release(export, name):
    path, rng = export(name), random.Random(name)
    data, items = path.read_bytes(), load_gold(path).take_items(range(4), "id", "text", "gold")
    for _ in range(25):
        offset = rng.randrange(len(data))
        changed = data[:offset] + bytes([data[offset] ^ 1 << rng.randrange(8)]) + data[offset + 1 :]
        path.write_bytes(rng.choice([changed, changed, data[:offset]]))
        # A zip's own bookkeeping, such as a file's date, is no part of the export.
        assert not goldset.verify(path).ok or name == "a.zip"
        try:
            gold = load_gold(path)
        except GoldsetError:
            assert not goldset.verify(path).ok
        else:
            assert gold.hash is None or gold.take_items(range(4), "id", "text", "gold") == items


def test_load_gold_rejects_edited_export(export):
    path = export("out") / "items.jsonl"
    path.write_text(path.read_text("utf-8").replace('"gold":"NG"', '"gold":"OK"'), "utf-8")
    with assert_raises(InvalidInputError, field="file", values=["ads@v1"]):
        load_gold(path.parent)


def test_resaved_csv_with_sorted_rows_and_uppercase_header_keeps_hash(export):
    path = export("a.csv")
    original = load_gold(path).hash
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    with path.open("w", encoding="cp932", newline="") as file:
        csv.writer(file).writerows([[name if "." in name else name.upper() for name in header], *reversed(rows)])
    assert (load_gold(path).hash, load_gold(path).read_column("text")[1].as_py()) == (original, "=1+1 is on sale")
    assert not goldset.verify(path).ok


def test_verify_accepts_manual_zip_and_detects_added_file(export, tmp_path):
    export("out")
    zipped = shutil.make_archive(tmp_path / "by-hand", "zip", tmp_path, "out")
    assert goldset.verify(zipped).ok
    with zipfile.ZipFile(zipped, "a") as archive:
        archive.writestr("out/extra.txt", "")
    assert goldset.verify(zipped).problems == ("extra.txt has been added.",)


def test_verify_reports_newer_format_and_invalid_path(export, cli, tmp_path):
    manifest = export("out") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"format_version": 3}))
    assert "newer goldset" in cli("verify", manifest.parent, status=1)
    assert "no file" in cli("verify", "nothing.zip", status=2)
    assert cli("verify", tmp_path, "--json", status=2)["error"]["field"] == "file"


def test_verify_and_load_gold_import_no_database_code(export):
    code = (
        "import sys, goldset; from goldset.workspace.gold import load_gold;"
        "assert goldset.verify(sys.argv[1]).ok and len(load_gold(sys.argv[1])) == 4;"
        "assert not {'sqlalchemy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, export("a.zip")], check=True)
