"""Exporting releases and annotations."""

import csv
import hashlib
import io
import json
import os
import signal
import subprocess
import sys

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import goldset
from goldset.domain.releases import TOOL_FORMATS
from goldset.errors import ConflictError, InvalidInputError
from goldset.tabular.sources import Upload
from goldset.workspace.gold import load_gold
from tests.support.errors import assert_raises
from tests.support.exports import read_export_text

ROUND_TRIP_NAMES = ["folder", "a.zip", "a.jsonl", "a.csv", "a.xlsx", "a.parquet"]


def create_project_and_release(workspace, items, name="ads", **options):
    workspace.projects.create(name, **options)
    workspace.imports.add(name, items)
    return workspace.releases.create(name, "v1")


def compute_reimported_hash(workspace, path, name, **options):
    return create_project_and_release(workspace, path, name, **options).hash


@pytest.mark.sqlite
def test_export_verifies_and_reimports_with_same_hash(voted, workspace, tmp_path):
    release = workspace.releases.create("ads", "v1")
    for number, name in enumerate(ROUND_TRIP_NAMES):
        assert workspace.releases.export("ads", "v1", tmp_path / name).hash == release.hash
        assert goldset.verify(tmp_path / name).problems == ()
        assert compute_reimported_hash(workspace, tmp_path / name, f"copy{number}") == release.hash
        assert load_gold(tmp_path / name).take_items(range(4)) == workspace.releases.gold("ads", "v1").take_items(
            range(4)
        )
    assert [clause.code for clause in workspace.policy.get("copy1").clauses] == ["H-1", "M-1"]
    assert sum(event.kind == "exported" for event in workspace.projects.log("ads").rows) == 6


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("kind", "items"),
    [
        ("rating", [{"id": "a", "text": "Good", "gold": "5"}]),
        ("relevance", [{"id": "a", "text": "A page", "group": "a query", "gold": "2"}]),
        (
            "pairwise",
            [{"id": "a", "text": "Why?", "answer_a": "-So", "answer_b": "@No", "model_a": "m", "gold": "tie"}],
        ),
    ],
)
def test_export_round_trips_every_task_kind(workspace, tmp_path, kind, items):
    release = create_project_and_release(workspace, items, kind=kind)
    for number, name in enumerate(ROUND_TRIP_NAMES):
        workspace.releases.export("ads", "v1", tmp_path / name)
        assert compute_reimported_hash(workspace, tmp_path / name, f"copy{number}", kind=kind) == release.hash


_PIECES = [
    "=",
    "+",
    "-",
    "@",
    "'",
    '"',
    ",",
    "\t",
    "\r",
    "\n",
    " ",
    "\\",
    "_x000D_",
    "\ufeff",
    "\u2028",
    "NA",
    "null",
    "007",
    "1e3",
    "&amp;",
    "＝",
    "\x1b",
    "\uffff",
    "2020-01-01",
]
_TEXT = st.lists(st.sampled_from(_PIECES) | st.characters(min_codepoint=1, codec="utf-8"), max_size=6).map("".join)
_NON_BLANK_TEXT = _TEXT.filter(str.strip)


@pytest.mark.sqlite
@settings(max_examples=3)
@given(
    st.dictionaries(
        _NON_BLANK_TEXT.map(str.strip), st.tuples(_NON_BLANK_TEXT, _TEXT, _TEXT, _TEXT), min_size=25, max_size=40
    )
)
def test_export_round_trips_arbitrary_unicode(workspace, tmp_path_factory, items):
    directory = tmp_path_factory.mktemp("unicode")
    name = directory.name
    workspace.projects.create(name)
    workspace.projects.change_settings(name, shown_columns=("site",))
    lines = [
        json.dumps({"id": id, "gold": "NG", **dict(zip(("text", "group", "site", "=note"), values, strict=True))})
        for id, values in items.items()
    ]
    workspace.imports.add(name, Upload("items.jsonl", "\n".join(lines).encode()))
    release = workspace.releases.create(name, "v1")
    stored = workspace.releases.gold(name, "v1").take_items(range(release.items))
    assert sorted(stored["text"].to_pylist()) == sorted(values[0] for values in items.values())
    for number, file in enumerate(ROUND_TRIP_NAMES):
        workspace.releases.export(name, "v1", directory / file)
        assert load_gold(directory / file).take_items(range(release.items)) == stored, file
        assert compute_reimported_hash(workspace, directory / file, f"{name}-{number}") == release.hash, file


@pytest.mark.sqlite
def test_spreadsheet_export_escapes_formulas_and_import_unescapes_only_exports(workspace, tmp_path):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "＝1", "'=1", "'tis"]
    create_project_and_release(
        workspace, [{"id": f"={n}", "text": text, "gold": "NG", "=column": text} for n, text in enumerate(texts)]
    )
    for name in ("a.csv", "a.xlsx"):
        workspace.releases.export("ads", "v1", tmp_path / name)
    data = (tmp_path / "a.csv").read_bytes()
    table = list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert data.startswith(b"\xef\xbb\xbf")
    assert [row[1] for row in table[1:]] == [f"'{text}" for text in texts]
    assert not [cell for row in table for cell in row if cell.lstrip().startswith(tuple("=+-@"))]
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["B"][1:]] == [(text, "s") for text in texts]
    (tmp_path / "other.csv").write_text("id,text,gold\na,'=1+1,NG\n")
    assert load_gold(tmp_path / "other.csv").read_column("text").to_pylist() == ["'=1+1"]


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("text", "name", "form"),
    [
        ("😀" * 16_384, "a.xlsx", None),
        ("file://notes.txt", "a.json", "promptfoo"),
        ("{{ 7 * 7 }}", "a.json", "promptfoo"),
        ("A last line\n", "a.json", "promptfoo"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_export_rejects_unsupported_item_and_writes_nothing(workspace, tmp_path, text, name, form):
    create_project_and_release(
        workspace, [{"id": "fits", "text": "あ" * 32_767, "gold": "OK"}, {"id": "odd", "text": text, "gold": "NG"}]
    )
    with assert_raises(InvalidInputError, values=["'odd'"]) as error:
        workspace.releases.export("ads", "v1", tmp_path / "out" / name, format=form)
    assert "fits" not in str(error.value)
    assert list((tmp_path / "out").iterdir()) == []


def test_jsonl_export_escapes_unicode_line_breaks(workspace, tmp_path):
    text = "a\u2028b\u2029c\x85d"
    items = [{"id": item_id, "text": text, "first": "NG", "second": "NG"} for item_id in "12"]
    workspace.projects.create("ads")
    workspace.imports.add("ads", items, annotators=["first", "second"])
    release = workspace.releases.create("ads", "v1", note=text)
    workspace.releases.export("ads", "v1", tmp_path / "items.jsonl")
    workspace.releases.export("ads", "v1", tmp_path / "bundle")
    workspace.releases.export_annotations("ads", "v1", tmp_path / "annotations.jsonl")

    for name, line_count in {"items.jsonl": 2, "bundle/items.jsonl": 2, "annotations.jsonl": 4}.items():
        lines = (tmp_path / name).read_text("utf-8").splitlines()
        assert [json.loads(line)["text"] for line in lines] == [text] * line_count
    assert [goldset.verify(tmp_path / name).problems for name in ("items.jsonl", "bundle")] == [(), ()]
    # The hash is still computed over the unescaped characters.
    rows = [
        ["review", ["NG", "OK"], ["NG"]],
        *([item_id, text, None, None, None, {}, None, None, "NG"] for item_id in "12"),
    ]
    hashed_text = "".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    assert release.hash == hashlib.sha256(hashed_text.encode()).hexdigest()


def test_export_round_trips_images(workspace, tmp_path):
    Image.new("RGB", (4, 4), "red").save(tmp_path / "red.png")
    items = [{"id": id, "text": id, "image": "red.png" if id != "c" else "", "gold": "NG"} for id in "abc"]
    workspace.projects.create("ads")
    workspace.imports.add("ads", items, images=tmp_path / "red.png")
    release = workspace.releases.create("ads", "v1")
    for number, name in enumerate(["folder", "a.zip", "a.jsonl", "a.parquet"]):
        workspace.releases.export("ads", "v1", tmp_path / name)
        assert goldset.verify(tmp_path / name).ok
        assert compute_reimported_hash(workspace, tmp_path / name, f"copy{number}") == release.hash
        copy = workspace.releases.gold(f"copy{number}", "v1")
        assert copy.image(copy.read_column("image")[1].as_py()) == (tmp_path / "red.png").read_bytes()
    with assert_raises(InvalidInputError, values=["'a'"]):
        workspace.releases.export("ads", "v1", tmp_path / "a.csv")


@pytest.mark.sqlite
def test_exports_are_pseudonymized_and_contain_canary(voted, workspace, tmp_path):
    canary = voted.owner.releases.create("ads", "v1").manifest["canary"]
    output_directory = tmp_path / "out"
    for name in ROUND_TRIP_NAMES:
        workspace.releases.export("ads", "v1", output_directory / name)
    for export_format in TOOL_FORMATS:
        workspace.releases.export(
            "ads", "v1", output_directory / f"{export_format}{export_format.suffix}", format=export_format
        )
    workspace.releases.export_annotations("ads", "v1", output_directory / "votes.csv")
    for path in output_directory.iterdir():
        assert canary in read_export_text(path)
        assert not [name for name in ("Hanako", '"first"', '"owner"') if name in read_export_text(path)]
    workspace.releases.export_annotations("ads", None, tmp_path / "live.csv")
    live, released = (
        list(csv.DictReader(path.read_text("utf-8-sig").splitlines(True)))
        for path in (tmp_path / "live.csv", output_directory / "votes.csv")
    )
    assert {(row["id"], row["annotator"], row["label"]) for row in live} == {
        (row["id"], row["annotator"], row["label"]) for row in released
    }
    assert len({row["annotator"] for row in live}) == 2


@pytest.mark.sqlite
def test_inputs_only_export_contains_no_answers(voted, workspace, tmp_path):
    release = workspace.releases.create("ads", "v1")
    workspace.releases.export("ads", "v1", tmp_path / "inputs", inputs_only=True)
    first_item = json.loads((tmp_path / "inputs/items.jsonl").read_text("utf-8").splitlines()[0])
    assert set(first_item) == {"id", "text", "fields", "shown", "group", "language", "canary"}
    assert release.hash not in (tmp_path / "inputs/manifest.json").read_text("utf-8")
    assert goldset.verify(tmp_path / "inputs").ok
    with assert_raises(InvalidInputError, values=["ads@v1"]):
        load_gold(tmp_path / "inputs")


def test_history_export_has_every_revision_and_keeps_owner_blind(team, workspace, tmp_path):
    workspace.imports.add("ads", [{"id": "a", "text": "Words"}])
    assignment = team.first.desk.next("ads").assignment
    team.first.desk.submit("ads", assignment=assignment, label="OK", confidence=4, seconds=2.5)
    team.first.desk.submit(
        "ads", assignment=assignment, label="NG", confidence=5, rationale="On reflection", revision=1
    )

    def export_rows(member, **options):
        member.releases.export_annotations("ads", None, tmp_path / "a.jsonl", force=True, **options)
        return [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]

    assert [(row["label"], row["confidence"]) for row in export_rows(workspace)] == [("NG", 5)]
    history = export_rows(workspace, history=True)
    assert [(row["label"], row["revision"], row["counts"]) for row in history] == [("OK", 1, False), ("NG", 2, True)]
    assert history[0]["seconds"] == 2.5
    with assert_raises(ConflictError):
        export_rows(team.owner)


@pytest.mark.sqlite
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.xlsx", "a.parquet"])
def test_annotation_export_round_trips(workspace, tmp_path, name):
    for project in ("ads", "copy"):
        workspace.projects.create(project, kind="rating", labels=["-1", "0", "+1"])
    workspace.imports.add("ads", [{"id": "-5", "text": "=1", "a": "-1", "b": "-1"}], annotators=["a", "b"])
    workspace.releases.export_annotations("ads", None, tmp_path / name)
    assert workspace.imports.add("copy", tmp_path / name).annotations == 2
    assert workspace.releases.create("copy", "v1").hash == workspace.releases.create("ads", "v1").hash


@pytest.mark.sqlite
def test_label_studio_export_round_trips_ids_and_labels(voted, workspace, tmp_path):
    workspace.releases.create("ads", "v1")
    workspace.releases.export("ads", "v1", tmp_path / "tasks.json", format="label-studio")
    task = json.loads((tmp_path / "tasks.json").read_text("utf-8"))[0]
    assert (task["data"]["item_id"], task["annotations"][0]["result"][0]["value"]) == ("007", {"choices": ["NG"]})
    workspace.projects.create("copy")
    workspace.imports.add("copy", tmp_path / "tasks.json")
    assert workspace.items.ids("copy") == ["007", "7", "b", "c"]


@pytest.mark.sqlite
@pytest.mark.parametrize("name", ["folder", "a.csv"])
def test_export_overwrites_only_exports_and_only_with_force(workspace, rows, tmp_path, name):
    create_project_and_release(workspace, rows(2))
    export, path = workspace.releases.export, tmp_path / name
    export("ads", "v1", path)
    with assert_raises(ConflictError, values=[str(path), "`force`"]):
        export("ads", "v1", path, inputs_only=True)
    assert (
        goldset.verify(path).hash
        != export("ads", "v1", path, inputs_only=True, force=True).hash
        == goldset.verify(path).hash
    )
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("Keep")
    with assert_raises(ConflictError, values=[str(tmp_path / "mine")]):
        export("ads", "v1", tmp_path / "mine", force=True)


KILL_SCRIPT = """
import os, sys, goldset, sqlalchemy
def die(*_):
    os.kill(os.getpid(), 9)
workspace = goldset.open(sys.argv[1])
if sys.argv[2] == "release":
    sqlalchemy.event.listen(workspace.database.engine, "commit", lambda session: session.info["writing"] and die())
    workspace.releases.create("ads", "v2", holdout=0.5)
else:
    os.fsync = die
    workspace.releases.export("ads", "v1", sys.argv[2], inputs_only=True, force=True)
"""


def test_killed_process_leaves_no_partial_release_or_export(workspace, db, rows, tmp_path, monkeypatch):
    release = create_project_and_release(workspace, rows(4))
    workspace.imports.add("ads", rows(4, start=4))
    workspace.releases.export("ads", "v1", tmp_path / "out/a.zip")
    for operation in ("release", tmp_path / "out/a.zip"):
        assert (
            subprocess.run([sys.executable, "-c", KILL_SCRIPT, db, operation], check=False).returncode
            == -signal.SIGKILL
        )
    assert (len(workspace.releases.list("ads")), workspace.items.count("ads", only="holdout")) == (1, 0)
    assert goldset.verify(tmp_path / "out/a.zip").hash == release.hash
    assert workspace.releases.create("ads", "v2", holdout=0.5).holdout == 4
    monkeypatch.setattr("goldset.datasets.staging._MAX_IDLE_SECONDS", 0)
    workspace.releases.export("ads", "v2", tmp_path / "out/b.zip")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.zip", "b.zip"]


@pytest.mark.sqlite
def test_sigterm_during_export_leaves_no_files(workspace, db, rows, cli, tmp_path, monkeypatch):
    create_project_and_release(workspace, rows(2))
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    cli("--db", db, "export", "ads@v1", "out/a", status=130)
    assert list((tmp_path / "out").iterdir()) == []
