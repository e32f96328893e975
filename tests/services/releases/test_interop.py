"""Loads exports with their target tools, which `.ci/interop` installs. No test uses the network."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from PIL import Image

pytestmark = [pytest.mark.interop, pytest.mark.sqlite]

TEXTS = {
    "007": "必ず痩せる",
    "7": "null",
    "date": "2020-01-01",
    "odd": ' =1+1 "NA"\r\n\u2028{a} <b>&amp;',
    "label": "NG",
}
OFFLINE_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
    "PROMPTFOO_DISABLE_SHARING": "1",
    "NODE_OPTIONS": f'--require "{Path(__file__).with_name("no_sockets.cjs")}"',
}

DATASETS_SCRIPT = """
import datasets, json
def shown(row):
    return row | {"image": row["image"] and row["image"].size}
print(json.dumps({name: [shown(row) for row in split] for name, split in datasets.load_dataset("./out").items()}))
"""
DATASETS_FIELDS_SCRIPT = """
import datasets, json
rows = [row["fields"] for row in datasets.load_dataset("./out")["test"]]
print(json.dumps([row | {"banner": row["banner"] and row["banner"].size} for row in rows]))
"""
INSPECT_SCRIPT = """
import json
from inspect_ai.dataset import json_dataset
print(json.dumps([sample.model_dump(mode="json") for sample in json_dataset("out.jsonl")]))
"""


@pytest.fixture
def run(workspace, tmp_path):
    """Release `TEXTS` and an image item as ads@v1, and return a function that runs a tool in `tmp_path`."""
    Image.new("RGB", (4, 3), "red").save(tmp_path / "red.png")
    items = [{"id": id, "text": text, "gold": "NG", "category": "violation", "site": id} for id, text in TEXTS.items()]
    workspace.projects.create("ads")
    workspace.imports.add("ads", items)
    workspace.imports.add(
        "ads", [{"id": "pic", "text": "A", "image": "red.png", "gold": "OK"}], images=tmp_path / "red.png"
    )
    workspace.releases.create("ads", "v1")

    def run_tool(program, *args, status=0):
        command = [Path(os.environ["GOLDSET_INTEROP"], program), *args]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **OFFLINE_ENVIRONMENT}
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert process.returncode == status, process.stdout + process.stderr
        return process.stdout

    return run_tool


def test_hugging_face_datasets_loads_each_split_with_its_text_and_images(run, workspace, tmp_path):
    workspace.imports.add("ads", [{"id": "private", "text": "Kept back", "a": "OK", "b": "OK"}], annotators=["a", "b"])
    workspace.releases.create("ads", "v2", holdout=0.1)
    workspace.releases.export("ads", "v2", tmp_path / "out", format="huggingface")
    splits = json.loads(run("python/bin/python", "-c", DATASETS_SCRIPT))
    assert {row["id"]: row["text"] for row in splits["test"]} == TEXTS | {"pic": "A"}
    assert [(row["gold"], row["image"]) for row in splits["test"][-2:]] == [("NG", None), ("OK", [4, 3])]
    assert splits["test"][0]["metadata"] == {"site": "007"}
    assert list(splits) == ["test"]

    workspace.releases.export("ads", "v2", tmp_path / "out", format="huggingface", with_holdout=True, force=True)
    splits = json.loads(run("python/bin/python", "-c", DATASETS_SCRIPT))
    assert [(row["id"], row["gold"]) for row in splits["holdout"]] == [("private", "OK")]


def test_inspect_loads_each_sample_with_its_target(run, workspace, tmp_path):
    workspace.releases.export("ads", "v1", tmp_path / "out.jsonl", format="inspect")
    *samples, pictured = json.loads(run("python/bin/python", "-c", INSPECT_SCRIPT))
    assert {sample["id"]: sample["input"] for sample in samples} == TEXTS
    assert {(sample["target"], sample["metadata"]["category"]) for sample in samples} == {("NG", "violation")}
    assert pictured["input"][0]["content"][1]["image"].startswith("data:image/png;base64,")


def test_promptfoo_echoes_each_text_unchanged_and_grades_it_against_the_gold(run, workspace, tmp_path):
    workspace.releases.export("ads", "v1", tmp_path / "tests.json", format="promptfoo")
    config = {"prompts": ["{{text}}"], "providers": ["echo"], "tests": "file://tests.json"}
    (tmp_path / "promptfooconfig.json").write_text(json.dumps(config))
    run("node_modules/.bin/promptfoo", "eval", "--no-cache", "--no-write", "--output", "results.json", status=100)
    results = json.loads((tmp_path / "results.json").read_bytes())["results"]["results"]
    assert {row["vars"]["item_id"]: row["response"]["output"] for row in results} == TEXTS | {"pic": "A"}
    assert [row["vars"]["item_id"] for row in results if row["success"]] == ["label"]


def test_tools_load_named_fields_and_conversations(run, workspace, tmp_path):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "必ず痩せる"}]
    workspace.projects.create("chats", fields=["topic", "chat:messages", "banner:image"])
    items = [{"id": "a", "chat": chat, "banner": "red.png", "gold": "NG"}, {"id": "b", "topic": "Diet", "gold": "OK"}]
    workspace.imports.add("chats", items, images=tmp_path / "red.png")
    workspace.releases.create("chats", "v1")
    for name, export_format in {"out": "huggingface", "out.jsonl": "inspect", "tests.json": "promptfoo"}.items():
        workspace.releases.export("chats", "v1", tmp_path / name, format=export_format)

    assert json.loads(run("python/bin/python", "-c", DATASETS_FIELDS_SCRIPT)) == [
        {"topic": None, "chat": chat, "banner": [4, 3]},
        {"topic": "Diet", "chat": None, "banner": None},
    ]
    sample, _ = json.loads(run("python/bin/python", "-c", INSPECT_SCRIPT))
    assert [{key: message[key] for key in ("role", "content")} for message in sample["input"][1:]] == chat
    prompt = "{{topic}}{% for turn in chat %}{{turn.role}}: {{turn.content}};{% endfor %}"
    config = {"prompts": [prompt], "providers": ["echo"], "tests": "file://tests.json"}
    (tmp_path / "promptfooconfig.json").write_text(json.dumps(config))
    run("node_modules/.bin/promptfoo", "eval", "--no-cache", "--no-write", "--output", "results.json", status=100)
    results = json.loads((tmp_path / "results.json").read_bytes())["results"]["results"]
    assert sorted(row["response"]["output"] for row in results) == ["Diet", "user: Hi;assistant: 必ず痩せる;"]
