"""Nothing that an engineer can read from a release depends on the holdout's answers."""

import hashlib
import itertools
import re

import pytest

import goldset
from goldset.domain.releases import TABLE_FORMATS, ExportFormat
from goldset.errors import ForbiddenError
from goldset.serialization import to_jsonable
from goldset.services.decisions import Decision
from tests.support.exports import read_export_text

# These differ between any two releases.
_VOLATILE_PATTERN = re.compile(r"canary [\w-]+|\d{4}-\d\d-\d\d[T ][\d:.+]+|annotator-\w+|\bv[123]\b")


def collect_engineer_outputs(engineer, version, directory):
    releases = engineer.releases
    results = [to_jsonable(releases.get("ads", version)) | {"id": 0}, to_jsonable(releases.items("ads", version))]
    results += [
        to_jsonable(releases.items("ads", version, {"category": "edge"})),
        releases.compare("ads", "v1", version),
    ]
    results.append(to_jsonable(releases.diff("ads", "v1", version)))
    for export_format in ExportFormat:
        for inputs_only in (False, True):
            path = directory / f"{export_format}{inputs_only}{export_format.suffix}"
            releases.export("ads", version, path, format=export_format, inputs_only=inputs_only)
    for export_format in TABLE_FORMATS:
        releases.export_annotations("ads", version, directory / f"votes{export_format.suffix}")
    checksums = re.compile(r'("checksum|\.md|\.jsonl|\.parquet)"+: ?"+\w{64}')
    texts = [*map(str, results), *(read_export_text(path) for path in sorted(directory.iterdir()))]
    return [_VOLATILE_PATTERN.sub("", checksums.sub("", text)) for text in texts]


@pytest.fixture
def secret(team, rows):
    """Create v1 and v2, whose holdouts differ in everything except their inputs, and return the holdout's ids."""
    owner = team.owner
    owner.policy.write("ads", "H-1", title="Health", text="No cures.")
    items = [row | {"a": row["gold"], "b": row.pop("gold")} for row in rows(12)]
    owner.imports.add("ads", items, annotators=["a", "b"])
    owner.releases.create("ads", "v1", holdout=0.5)
    ids = owner.items.ids("ads", only="holdout")
    owner.items.reopen("ads", ids)
    votes = [
        {"id": id, "annotator": name, "label": label, "rationale": "MARKER"}
        for id in ids
        for name, label in (("c", "OK"), ("d", "NG"))
    ]
    owner.imports.add("ads", votes)
    owner.imports.add(
        "ads",
        [{"id": row["id"], "text": row["text"], "MARKER": "MARKER"} for row in items if row["id"] in ids],
        update=True,
    )
    owner.items.tag("ads", ids, "MARKER")
    owner.items.resolve("ads", dict.fromkeys(ids, Decision("NG", "MARKER", "edge", ["H-1"])))
    owner.releases.create("ads", "v2", holdout=0.5)
    return ids


@pytest.mark.sqlite
def test_engineer_outputs_are_independent_of_holdout_answers(team, secret, tmp_path):
    first, second = (collect_engineer_outputs(team.engineer, version, tmp_path / version) for version in ("v1", "v2"))
    for before, after in zip(first, second, strict=True):
        assert before == after
    assert len(secret) == 6
    assert all(id in str(team.engineer.releases.items("ads", "v2")) for id in secret)
    assert team.owner.releases.diff("ads", "v1", "v2").relabelled
    assert team.owner.releases.get("ads", "v2").hash != team.engineer.releases.get("ads", "v2").hash


@pytest.mark.sqlite
def test_holdout_answers_export_requires_owner_and_with_holdout(team, secret, tmp_path):
    for name, options in (("plain", {}), ("asked", {"with_holdout": True})):
        team.owner.releases.export("ads", "v2", tmp_path / name / "items.csv", **options)
        team.owner.releases.export_annotations("ads", "v2", tmp_path / name / "votes.csv", **options)
        team.owner.releases.export_annotations("ads", None, tmp_path / name / "live.csv", history=True, **options)
        assert ["MARKER" in read_export_text(path) for path in (tmp_path / name).iterdir()] == [bool(options)] * 3
    assert "with the holdout's answers" in team.owner.projects.log("ads").rows[0].message
    for export in (team.engineer.releases.export, team.engineer.releases.export_annotations):
        with pytest.raises(ForbiddenError):
            export("ads", "v2", tmp_path / "refused.csv", with_holdout=True)


@pytest.mark.sqlite
def test_engineer_pages_are_independent_of_holdout_answers(secret, visit):
    def get_page_texts(user_name, version):
        urls = [
            version,
            f"{version}/items",
            f"{version}/items?holdout=1",
            f"{version}/items?gold=NG",
            f"-/diff?before=v1&to={version}",
        ]
        page_texts = [visit(user_name).get(f"/projects/ads/releases/{url}").words for url in urls]
        return [_VOLATILE_PATTERN.sub("", text).replace("Changes since  ", "") for text in page_texts]

    assert get_page_texts("engineer", "v1") == get_page_texts("engineer", "v2")
    assert "MARKER" in get_page_texts("owner", "v2")[1]
    visit("engineer").post("/projects/ads/releases/v2/download", {"format": "csv", "with_holdout": "y"}, status=422)


@pytest.fixture
def holdout_texts(team):
    texts = {f"item-{n}": hashlib.sha256(bytes([n])).hexdigest() for n in range(8)}
    team.owner.imports.add("ads", [{"id": item_id, "text": text, "gold": "NG"} for item_id, text in texts.items()])
    team.owner.releases.create("ads", "v1", holdout=0.25)
    return {item_id: texts[item_id] for item_id in team.owner.items.ids("ads", only="holdout")}


@pytest.mark.sqlite
@pytest.mark.parametrize("inputs_only", [False, True])
def test_export_has_holdout_texts_only_with_holdout(team, holdout_texts, tmp_path, inputs_only):
    for export_format, with_holdout in itertools.product(ExportFormat, (False, True)):
        path = tmp_path / f"{export_format}-{with_holdout}{export_format.suffix}"
        exported = team.owner.releases.export(
            "ads", "v1", path, format=export_format, inputs_only=inputs_only, with_holdout=with_holdout
        )
        assert [text in read_export_text(path) for text in holdout_texts.values()] == [with_holdout] * 2
        assert (exported.items, exported.withheld) == ((8, 0) if with_holdout else (6, 2))
        if export_format in (*TABLE_FORMATS, ExportFormat.DIRECTORY, ExportFormat.ZIP, ExportFormat.HUGGINGFACE):
            verification = goldset.verify(path)
            assert (verification.hash, list(verification.problems)) == (exported.hash, [])


def test_public_export_is_scored_and_imported(workspace, holdout_texts, tmp_path):
    exported = workspace.releases.export("ads", "v1", tmp_path / "public.zip")
    report = goldset.score(exported.path, [{"id": f"item-{n}", "prediction": "NG"} for n in range(8)])
    assert (report.items, report.missing) == (6, 0)
    workspace.imports.create("copy", exported.path)
    assert workspace.releases.create("copy", "v1").hash == exported.hash


@pytest.mark.sqlite
def test_engineer_downloads_holdout_inputs_on_request(holdout_texts, api):
    engineer = api("engineer")
    for with_holdout in (False, True):
        options = {"format": "jsonl", "content": "inputs", "with_holdout": with_holdout}
        file_id = engineer("POST", "releases/v1/exports", status=202, json=options)["result"]["file"]["id"]
        content = engineer("GET", f"files/{file_id}").decode()
        assert [text in content for text in holdout_texts.values()] == [with_holdout] * 2
        assert '"gold"' not in content
    engineer("POST", "releases/v1/exports", status=403, json={"with_holdout": True})


@pytest.mark.sqlite
def test_scan_quotes_holdout_texts_only_with_holdout(workspace, holdout_texts, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(holdout_texts.values()))
    for with_holdout in (False, True):
        result = goldset.contamination("ads@v1", corpus, db=workspace, with_holdout=with_holdout)
        assert {match.id: bool(match.passage) for match in result.contaminated} == dict.fromkeys(
            holdout_texts, with_holdout
        )
