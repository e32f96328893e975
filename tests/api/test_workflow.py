"""A golden set, from an empty project to an export, through the API alone."""

import io
import json

import pytest
from PIL import Image

from tests.support.serving import ApiClient

ROWS = [{"id": id, "text": f"text of {id}"} for id in ("007", "7", "a/b?c")]


def make_upload(name, text):
    return io.BytesIO(text.encode()), name


def annotate_all(api_client, choose_label):
    while assigned_item := api_client.client.post("/api/v1/projects/ads/next").get_json(silent=True):
        annotation = {
            "label": choose_label(assigned_item["text"]),
            "confidence": 5,
            "rationale": "why",
            "clauses": ["A-1"],
        }
        api_client("POST", "annotations", json={"assignment": assigned_item["assignment"], **annotation})


def test_project_is_built_released_and_exported(workspace, site):
    workspace.projects.create("other")
    workspace.people.add("other", "boss")
    workspace.accounts.change("boss", is_admin=True)
    owner = ApiClient(site, "boss")
    assert owner("POST", "/projects", 201, json={"name": "ads"})["role"] == "owner"
    for name in ("first", "second"):
        assert "/invite/" in owner("POST", "people", 201, json={"name": name})["invite_url"]
    assert owner("PUT", "policy/clauses/A-1", json={"title": "No cures"})["version"] == 1
    assert owner("POST", "items", 202, json={"rows": ROWS})["result"]["added"] == 3

    annotate_all(ApiClient(site, "first"), lambda text: "NG")
    annotate_all(ApiClient(site, "second"), lambda text: "OK" if "a/b" in text else "NG")

    assert [row["id"] for row in owner("GET", "items?state=disputed")["rows"]] == ["a/b?c"]
    assert owner("GET", "agreement")["disagreements"] == 1
    assert owner("POST", "releases", 202, json={"version": "v1"})["error"]["code"] == "conflict"
    owner("POST", "decisions", 204, json={"id": "a/b?c", "label": "OK", "rationale": "It is fine."})
    assert owner("GET", "item", query_string={"id": "a/b?c"})["origin"] == "decided"
    release = owner("POST", "releases", 202, json={"version": "v1"})["result"]
    assert release["hash"] == owner("GET", "releases/v1")["hash"] == workspace.releases.get("ads", "v1").hash
    file = owner("POST", "releases/v1/exports", 202, json={"format": "jsonl"})["result"]["file"]
    lines = map(json.loads, owner("GET", f"files/{file['id']}").splitlines())
    assert {line["id"]: line["gold"] for line in lines} == {"007": "NG", "7": "NG", "a/b?c": "OK"}

    table = {"file": make_upload("d.csv", "id,label\n7,OK\n"), "reason": "Looked again."}
    assert owner("POST", "decisions/file", 202, data=table)["result"]["overruled"] == 1
    owner("POST", "releases", 202, json={"version": "v2"})
    assert owner("GET", "releases/v1/diff?to=v2")["relabelled"] == ["7"]


@pytest.mark.sqlite
def test_repeated_submission_stores_one_annotation(team, api):
    team.owner.imports.add("ads", ROWS[:1])
    first = api("first")
    annotation = {"assignment": first("POST", "next")["assignment"], "label": "OK", "confidence": 4}

    assert first("POST", "annotations", json=annotation) == first("POST", "annotations", json=annotation)

    assert first("POST", "annotations", 409, json=annotation | {"confidence": 5})["error"]["code"] == "conflict"
    assert first("POST", "annotations", json=annotation | {"confidence": 5, "revision": 1})["revision"] == 2
    assert (first("POST", "next", 204), api("engineer")("GET", "status")["annotations"]) == (b"", 1)


@pytest.mark.sqlite
def test_file_import_accepts_options_and_images(team, api):
    image = io.BytesIO()
    Image.new("RGB", (2, 2)).save(image, "PNG")
    table = make_upload("審査.csv", "番号,文,image,x,y\n1,一,a.png,NG,OK\n2,二,a.png,,\n")
    form = {"id": "番号", "text": "文", "annotators": ["x", "y"], "images": [(io.BytesIO(image.getvalue()), "a.png")]}

    job = api("owner")("POST", "imports", 202, data={"file": table, **form})

    assert (job["result"]["added"], job["result"]["annotations"]) == (2, 2)
    assert api("owner")("GET", "jobs")["rows"] == [job]
    assert api("first")("GET", f"images/{api('first')('POST', 'next')['image']}") == image.getvalue()


def test_pagination_returns_each_item_once_despite_insertions(team, api):
    team.owner.imports.add("ads", [{"id": str(n), "text": f"t{n}"} for n in range(5)])
    owner = api("owner")
    page = owner("GET", "items?limit=2")
    team.owner.imports.add("ads", [{"id": "5", "text": "t5"}])

    rows = page["rows"]
    while page["next"] is not None:
        page = owner("GET", f"items?limit=2&after={page['next']}")
        rows += page["rows"]

    assert [row["id"] for row in rows] == list("012345")
