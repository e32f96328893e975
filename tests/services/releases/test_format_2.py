"""Named fields, gold clauses and evidence spans in releases, their hash, their diff and their exports."""

import hashlib
import json

import pyarrow.parquet as pq
import pytest

import goldset
from goldset.errors import InvalidInputError
from goldset.workspace.gold import load_gold
from tests.support.errors import assert_raises
from tests.support.seed_data import make_png_upload

FIELDS = ["headline", "chat:messages", "banner:image", "logo:image"]
CHAT = [
    {"role": "system", "content": ""},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "😀 必ず儲かる"},
]
HEADLINE = '=😀 "Cures"\r\nall'
IMAGES = [make_png_upload(name) for name in ("banner", "logo")]
BANNER, LOGO = (hashlib.sha256(image.data).hexdigest() for image in IMAGES)
SPANS = [
    {"clause": "H-1", "field": "headline", "start": 4, "end": 9, "turn": None},
    {"clause": "M-1", "field": "chat", "start": 2, "end": 4, "turn": 2},
]
ROWS = [
    {"id": "a", "headline": HEADLINE, "chat": CHAT, "gold": "NG"},
    {"id": "b", "headline": "Linen sheets", "gold": "OK"},
]


def create_project(workspace, *, with_images=True):
    workspace.projects.create("ads", fields=FIELDS)
    for code in ("H-1", "M-1"):
        workspace.policy.write("ads", code, title=code, text="No promises.")
    images = {"banner": "banner.png", "logo": "logo.png"} if with_images else {}
    workspace.imports.add("ads", [ROWS[0] | images, ROWS[1]], images=IMAGES)


def create_release(workspace, version="v1", clauses=("M-1", "H-1"), evidence=SPANS):
    workspace.items.decide("ads", "a", label="NG", rationale=version, clauses=clauses, evidence=evidence)
    return workspace.releases.create("ads", version)


def export_records(workspace, path, export_format=None):
    workspace.releases.export("ads", "v1", path, format=export_format)
    content = path.read_text("utf-8")
    return json.loads(content) if path.suffix == ".json" else list(map(json.loads, content.splitlines()))


def test_hash_covers_fields_clauses_and_spans_as_documented(workspace):
    create_project(workspace)
    release = create_release(workspace)

    types = {"headline": "text", "chat": "messages", "banner": "image", "logo": "image"}
    specs = [{"name": name, "type": field_type} for name, field_type in types.items()]
    fields = {"headline": HEADLINE, "chat": CHAT, "banner": BANNER, "logo": LOGO}
    extension = {"clauses": ["H-1", "M-1"], "evidence": SPANS, "fields": fields}
    lines = [
        ["review", ["NG", "OK"], ["NG"], {"fields": specs}],
        ["a", f"{HEADLINE}\nHi\n😀 必ず儲かる", BANNER, None, None, {}, None, None, "NG", extension],
        ["b", "Linen sheets", None, None, None, {}, None, None, "OK", {"fields": {"headline": "Linen sheets"}}],
    ]
    text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":"), sort_keys=True) + "\n" for line in lines)
    assert release.hash == hashlib.sha256(text.encode()).hexdigest()
    assert (release.manifest["format_version"], release.manifest["fields"]) == (2, specs)
    assert workspace.upkeep.check().problems == ()


@pytest.mark.sqlite
def test_diff_reports_clauses_spans_and_fields_but_not_citation_order(workspace):
    create_project(workspace)
    first = create_release(workspace)
    assert create_release(workspace, "v2", ("H-1", "M-1"), SPANS[::-1]).hash == first.hash
    create_release(workspace, "v3", evidence=SPANS[:1])
    create_release(workspace, "v4", ("H-1",), SPANS[:1])
    workspace.imports.add("ads", [{"id": "b", "note": "New"}], fields=["note"], update=True)
    workspace.items.decide("ads", "b", label="OK", rationale="Still safe.")
    workspace.releases.create("ads", "v5")

    differences = [workspace.releases.diff("ads", f"v{number}", f"v{number + 1}") for number in range(1, 5)]

    assert [
        (diff.evidence_changed, diff.clauses_changed, diff.edited, diff.fields_changed) for diff in differences
    ] == [
        ([], [], [], False),
        (["a"], [], [], False),
        ([], ["a"], [], False),
        ([], [], ["b"], True),
    ]
    assert [diff.unchanged for diff in differences] == [2, 1, 1, 1]


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("names", "with_images"), [(["directory", "a.zip", "a.jsonl", "a.parquet"], True), (["a.csv", "a.xlsx"], False)]
)
def test_export_round_trips_fields_clauses_and_spans(workspace, tmp_path, names, with_images):
    create_project(workspace, with_images=with_images)
    release = create_release(workspace)
    expected_items = workspace.releases.gold("ads", "v1").take_items(range(2))
    for index, name in enumerate(names):
        workspace.releases.export("ads", "v1", tmp_path / name)
        assert goldset.verify(tmp_path / name).problems == ()
        assert load_gold(tmp_path / name).take_items(range(2)) == expected_items
        workspace.projects.create(f"copy{index}")
        workspace.imports.add(f"copy{index}", tmp_path / name)
        assert workspace.releases.create(f"copy{index}", "v1").hash == release.hash, name
        assert workspace.imports.add("ads", tmp_path / name).unchanged == 2
    assert workspace.upkeep.check().problems == ()


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "change",
    [{"text": "Other"}, {"image": LOGO}, {"fields": {"headline": "Other"}}, {"clauses": ["H-1"]}, {"evidence": []}],
    ids=lambda change: next(iter(change)),
)
def test_changed_export_is_rejected(workspace, tmp_path, change):
    create_project(workspace)
    create_release(workspace)
    first, second = export_records(workspace, tmp_path / "a.jsonl")
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(first | change)}\n{json.dumps(second)}\n")

    with assert_raises(InvalidInputError, field="file"):
        load_gold(tmp_path / "a.jsonl")


@pytest.mark.sqlite
def test_preset_export_has_fields_that_must_match_its_text(workspace, tmp_path):
    workspace.projects.create("ads", kind="relevance")
    workspace.imports.add("ads", [{"id": "a", "text": "A page", "group": "a query", "gold": "2"}])
    workspace.releases.create("ads", "v1")
    (item,) = export_records(workspace, tmp_path / "a.jsonl")
    assert (item["text"], item["fields"]) == ("A page", {"query": "a query", "text": "A page"})

    (tmp_path / "a.jsonl").write_text(json.dumps(item | {"fields": {"query": "a query", "text": "Other"}}))

    with assert_raises(InvalidInputError, field="file"):
        load_gold(tmp_path / "a.jsonl")


@pytest.mark.sqlite
def test_tool_exports_contain_fields_clauses_and_spans(workspace, tmp_path):
    create_project(workspace)
    create_release(workspace)

    sample, plain_sample = export_records(workspace, tmp_path / "inspect.jsonl", "inspect")
    assert sample["input"][1:] == CHAT
    assert [part["type"] for part in sample["input"][0]["content"]] == ["text", "image", "image"]
    assert (sample["metadata"]["evidence"], plain_sample["input"]) == (SPANS, "headline:\nLinen sheets")

    tests = export_records(workspace, tmp_path / "promptfoo.json", "promptfoo")
    assert [(test["vars"]["headline"], test["vars"]["chat"]) for test in tests] == [
        (HEADLINE, CHAT),
        ("Linen sheets", []),
    ]

    task, _ = export_records(workspace, tmp_path / "tasks.json", "label-studio")
    assert (task["data"]["chat"], task["data"]["logo"][:15]) == (CHAT, "data:image/png;")
    turn_position = {"start": "2", "end": "2", "startOffset": 3, "endOffset": 5}  # in UTF-16 units
    assert [
        (result["from_name"], result["to_name"], result["value"]) for result in task["annotations"][0]["result"]
    ] == [
        ("label", "text", {"choices": ["NG"]}),
        ("clauses", "text", {"choices": ["H-1", "M-1"]}),
        ("evidence_headline", "headline", {"start": 4, "end": 9, "text": "Cures", "labels": ["H-1"]}),
        ("evidence_chat", "chat", turn_position | {"text": "必ず", "paragraphlabels": ["M-1"]}),
    ]

    workspace.releases.export("ads", "v1", tmp_path / "hub", format="huggingface")
    item, _ = pq.read_table(tmp_path / "hub/data/test.parquet").to_pylist()
    assert (item["fields"]["chat"], item["fields"]["logo"]["bytes"], item["evidence"]) == (CHAT, IMAGES[1].data, SPANS)


@pytest.mark.sqlite
def test_holdout_clauses_and_spans_are_withheld_from_engineers(team, rows):
    owner = team.owner
    owner.policy.write("ads", "H-1", title="Health claims", text="No promise of a cure.")
    owner.imports.add("ads", rows(8))
    owner.releases.create("ads", "v1", holdout=0.5)
    gold = owner.releases.gold("ads", "v1")
    item_id = gold.filter_items(gold.holdout).ids[0].as_py()
    span = {"clause": "H-1", "field": "text", "start": 0, "end": 3}
    owner.items.decide("ads", item_id, label="NG", rationale="A claim.", clauses=["H-1"], evidence=[span])
    owner.releases.create("ads", "v2")

    assert owner.releases.diff("ads", "v1", "v2").evidence_changed == [item_id]
    assert team.engineer.releases.diff("ads", "v1", "v2").unchanged == 8
    assert len({release.hash for release in team.engineer.releases.list("ads")}) == 1
    assert not team.engineer.releases.gold("ads", "v2").has_column("evidence")


def test_export_round_trips_unknown_clauses_and_annotation_spans(workspace, tmp_path):
    workspace.projects.create("ads", fields=FIELDS)
    workspace.projects.change_settings("ads", needs_same_clauses=False)
    annotations = [
        ROWS[0] | {"gold": "", "annotator": name, "label": "NG", "clauses": codes, "evidence": SPANS[: len(codes)]}
        for name, codes in {"first": ["H-1"], "second": ["H-1", "M-1"]}.items()
    ]
    workspace.imports.add("ads", annotations)
    release = workspace.releases.create("ads", "v1")

    (item,) = export_records(workspace, tmp_path / "a.jsonl")
    assert (item["clauses"], item["unknown_clauses"], item["evidence"]) == (["H-1"], ["M-1"], SPANS[:1])
    workspace.projects.create("copy")
    workspace.imports.add("copy", tmp_path / "a.jsonl")
    assert workspace.releases.create("copy", "v1").hash == release.hash
    (votes,) = workspace.releases.gold("copy", "v1").read_column("votes").to_pylist()
    assert sorted((vote["evidence"] for vote in votes), key=len) == [SPANS[:1], SPANS]

    for index, version in enumerate(("v1", None)):
        workspace.releases.export_annotations("ads", version, path := tmp_path / f"annotations{index}.jsonl")
        rows = list(map(json.loads, path.read_text("utf-8").splitlines()))
        assert [(row["fields"]["chat"], row["evidence"]) for row in rows] == [(CHAT, SPANS[:1]), (CHAT, SPANS)]
        workspace.projects.create(project_name := f"annotations{index}")
        assert workspace.imports.add(project_name, path, fields=["fields"]).annotations == 2
