"""A stored run gives the same gate results as its file, and a result is truthy if it passed."""

import pytest

import goldset
from goldset.errors import InvalidInputError

GOLD = [{"id": f"{index}", "text": f"Advert {index}", "gold": ("NG", "OK")[index % 2]} for index in range(20)]
OLD_RUN = [{"id": row["id"], "score": 0.4 if row["gold"] == "NG" else 0.1} for row in GOLD]
NEW_RUN = [{"id": row["id"], "score": 0.9 if row["gold"] == "NG" and row["id"] != "0" else 0.1} for row in GOLD]


@pytest.fixture
def stored_run(workspace):
    workspace.projects.create("ads")
    workspace.imports.add("ads", GOLD)
    workspace.releases.create("ads", "v1")
    return f"run:{workspace.runs.add('ads', 'v1', OLD_RUN).id}"


@pytest.mark.sqlite
def test_stored_baseline_uses_the_threshold(workspace, stored_run):
    from_file, from_store = (
        workspace.runs.score("ads", "v1", NEW_RUN, baseline=baseline, threshold=0.3)
        for baseline in (OLD_RUN, stored_run)
    )

    assert from_store.gates == from_file.gates
    assert not from_store.passed
    assert not workspace.runs.compare("ads", "v1", [NEW_RUN, NEW_RUN], baseline=stored_run, threshold=0.3).passed


@pytest.mark.sqlite
@pytest.mark.parametrize(("option", "value"), [("map", {"NG": "OK"}), ("score", "other"), ("prediction", "other")])
def test_stored_run_rejects_file_options(workspace, stored_run, option, value):
    with pytest.raises(InvalidInputError) as error:
        workspace.runs.score("ads", "v1", stored_run, **{option: value})

    assert error.value.field == option


@pytest.mark.parametrize(("gate", "expected"), [("recall>=0.5", True), ("recall>=1", False)])
def test_report_and_comparison_truth_value_is_passed(gate, expected):
    report = goldset.score(GOLD, NEW_RUN, gates=[gate])
    comparison = goldset.compare(GOLD, {"a": NEW_RUN, "b": NEW_RUN}, gates=[gate])

    assert [bool(report), bool(report.gates[0]), bool(comparison)] == [expected] * 3


def test_contamination_is_true_only_if_nothing_is_found(tmp_path):
    text = "This cream removes every wrinkle overnight, and doctors all over the country recommend it to their patients"
    gold = [{"id": "a", "text": text, "gold": "NG"}]
    (tmp_path / "copy.txt").write_text(text)
    (tmp_path / "other.txt").write_text("Unrelated words")

    assert [bool(goldset.contamination(gold, tmp_path / name)) for name in ("copy.txt", "other.txt")] == [False, True]


@pytest.mark.sqlite
def test_verification_and_check_are_false_on_damage(workspace, stored_run, tmp_path):
    workspace.releases.export("ads", "v1", export_path := tmp_path / "ads.jsonl")
    assert goldset.verify(export_path)
    assert workspace.upkeep.check()

    export_path.write_text(export_path.read_text().replace("Advert 1", "Advert X"))
    (damaged_path := tmp_path / "damaged.db").write_bytes(b"SQLite format 3\0" + b"\xff" * 4096)

    assert not goldset.verify(export_path)
    assert not goldset.check(damaged_path)
