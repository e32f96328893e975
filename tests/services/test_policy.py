"""Clause versions, policy imports, affected gold and worked examples."""

import pytest

from goldset import paths
from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from goldset.tabular.sources import Upload


def make_markdown_upload(text):
    return Upload("policy.md", text.encode())


def annotate_next(annotator, label="NG", clauses=("A-1",), **options):
    assigned_item = annotator.desk.next("ads")
    annotator.desk.submit(
        "ads",
        assignment=assigned_item.assignment,
        label=label,
        confidence=4,
        rationale="why",
        clauses=clauses,
        **options,
    )
    return assigned_item


def add_items(workspace, *ids, **columns):
    workspace.imports.add("ads", [{"id": id, "text": f"text of {id}", **columns} for id in ids])


def list_affected_ids(workspace, code="A-1"):
    return [item.id for item in workspace.policy.affected("ads", code).rows]


@pytest.fixture
def policy(workspace, team):
    workspace.policy.import_file("ads", make_markdown_upload("Read this.\n## A-1 First\nOne.\n## B-1 Second\nTwo."))
    return workspace.policy


def test_clause_edit_adds_version_only_if_text_changes(policy):
    assert policy.write("ads", "ａ-1", text=" One.\r\n").version == 1
    assert policy.get("ads").version == 1

    policy.write("ads", "a-1", text="Uno.")

    versions = [
        (version.clause.code, version.clause.title, version.clause.text, version.since)
        for version in policy.versions("ads", "A-1")
    ]
    assert versions == [("A-1", "First", "Uno.", 2), ("A-1", "First", "One.", 1)]
    assert [clause.code for clause in policy.get("ads").clauses] == ["A-1", "B-1"]
    for replaces in (0, 1):
        with pytest.raises(ConflictError):
            policy.write("ads", "A-1", text="From an old tab.", replaces=replaces)


def test_annotation_records_displayed_clause_version(workspace, team, policy):
    add_items(workspace, "x")
    stale_item = team.first.desk.next("ads")
    policy.write("ads", "A-1", text="Uno.")
    annotate_next(
        team.first, policy_version=stale_item.policy_version
    )  # a second tab has since been given the new policy
    annotate_next(team.second)

    cited_versions = {
        annotation.annotator: annotation.clauses for annotation in workspace.items.get("ads", "x").annotations
    }
    assert cited_versions == {"first": {"A-1": 1}, "second": {"A-1": 2}}


def test_retired_clause_cannot_be_cited_until_rewritten(workspace, team, policy):
    add_items(workspace, "x")
    policy.retire("ads", "A-1")
    with pytest.raises(InvalidInputError, match="A-1", check=lambda error: error.field == "clauses"):
        annotate_next(team.first)
    assert [clause.code for clause in policy.retired("ads")] == ["A-1"]

    assert policy.write("ads", "A-1").version == 3
    annotate_next(team.first)


def test_policy_import_is_idempotent_and_retires_only_on_request(policy):
    partial_file = make_markdown_upload("## B-1 Second\nDos.\n## C-1 Third")
    before = policy.get("ads")
    preview = policy.import_file("ads", partial_file, dry_run=True)
    assert policy.get("ads") == before

    assert policy.import_file("ads", partial_file) == preview
    assert (preview.added, preview.changed, preview.kept) == (("C-1",), ("B-1",), ("A-1",))
    after = policy.get("ads")
    assert (after.instructions, [clause.code for clause in after.clauses]) == ("Read this.", ["A-1", "B-1", "C-1"])
    assert policy.import_file("ads", partial_file).unchanged == ("B-1", "C-1")
    assert policy.get("ads") == after

    assert policy.import_file(
        "ads", make_markdown_upload("## C-1 Third\n## B-1 Second\nDos."), retire_missing=True
    ).retired == ("A-1",)
    assert [(clause.code, clause.version) for clause in policy.get("ads").clauses] == [("C-1", 1), ("B-1", 2)]


def test_reopen_affects_only_gold_citing_earlier_version(workspace, team, policy):
    def decide_item(id, code):
        workspace.items.decide("ads", id, label="NG", rationale="why", clauses=[code])

    for id in ("unanimous", "overruled"):
        add_items(workspace, id)
        annotate_next(team.first)
        annotate_next(team.second)
    imported = {"id": "imported", "text": "t", "label": "NG", "clauses": "A-1"}
    workspace.imports.add("ads", [{**imported, "annotator": name} for name in "pq"])
    add_items(workspace, "decided", "other", "later", "example")
    for id, code in {"overruled": "B-1", "decided": "A-1", "other": "B-1", "example": "A-1"}.items():
        decide_item(id, code)
    policy.publish("ads", "example", "A-1")
    release = workspace.releases.create("ads", "v1")
    assert policy.count_affected("ads") == {}

    policy.write("ads", "A-1", text="Uno.")
    decide_item("later", "A-1")

    assert list_affected_ids(workspace) == ["unanimous", "imported", "decided", "example"]
    assert policy.count_affected("ads") == {"A-1": 4}
    assert policy.reopen_affected("ads", "A-1") == 3
    assert (list_affected_ids(workspace), workspace.projects.status("ads").open) == (["example"], 3)
    gold_set = workspace.releases.gold("ads", "v1")
    assert (gold_set.hash, len(gold_set), gold_set.policy[0].text) == (release.hash, 6, "One.")


def test_acknowledged_gold_is_affected_by_next_change(workspace, policy):
    add_items(workspace, "x")
    workspace.items.decide("ads", "x", label="NG", rationale="why", clauses=["A-1"])
    policy.write("ads", "A-1", text="A typo is fixed.")
    policy.keep_affected("ads", "A-1", version=2)
    assert (policy.count_affected("ads"), policy.reopen_affected("ads", "A-1")) == ({}, 0)

    policy.retire("ads", "A-1")

    with pytest.raises(ConflictError):
        policy.keep_affected("ads", "A-1", version=2)
    assert list_affected_ids(workspace) == ["x"]


def test_clause_imported_from_export_affects_no_gold_until_changed(workspace, policy, tmp_path):
    policy.write("ads", "A-1", text="Uno.")
    add_items(workspace, "x")
    workspace.items.decide("ads", "x", label="NG", rationale="why", clauses=["A-1"])
    workspace.releases.create("ads", "v1")
    workspace.releases.export("ads", "v1", tmp_path / "v1.zip")
    workspace.projects.create("copy")
    workspace.imports.add("copy", tmp_path / "v1.zip")

    assert policy.count_affected("copy") == {}
    assert (policy.affected("copy", "A-1").rows, policy.reopen_affected("copy", "A-1")) == ([], 0)
    assert workspace.releases.create("copy", "v1").items == 1

    policy.write("copy", "A-1", text="Eins.")
    assert policy.count_affected("copy") == {"A-1": 1}


def test_worked_example_is_visible_and_never_assigned(workspace, team, policy):
    add_items(workspace, "x", tags="gore", category="trap")
    with pytest.raises(ConflictError, match="'x'"):
        policy.publish("ads", "x", "A-1")
    annotated_item = annotate_next(team.first)
    workspace.items.decide("ads", "x", label="OK", rationale="It is a pun.")
    policy.publish("ads", "x", "a-1")
    policy.publish("ads", "x", "A-1")

    (example,) = team.second.policy.worked_examples("ads")
    assert (example.content.text, example.label, example.rationale, example.id) == (
        "text of x",
        "OK",
        "It is a pun.",
        None,
    )
    with pytest.raises(ConflictError):
        team.first.desk.submit("ads", assignment=annotated_item.assignment, label="OK", confidence=5, revision=1)
    team.third.desk.set_opt_outs("ads", ["gore"])
    assert team.third.policy.worked_examples("ads") == []

    workspace.projects.change_settings("ads", check_rate=0.5)
    add_items(workspace, *map(str, range(20)))
    assert "text of x" not in {annotate_next(team.second).content.text for _ in range(20)}
    workspace.items.reopen("ads", ["x"])
    assert team.second.policy.worked_examples("ads") == []
    policy.unpublish("ads", "x", "A-1")
    assert team.second.desk.next("ads") is None


@pytest.mark.sqlite
def test_holdout_item_cannot_be_published(workspace, policy):
    add_items(workspace, *"abcdefghij", gold="NG")
    workspace.releases.create("ads", "v1", holdout=0.5)
    release = workspace.releases.gold("ads", "v1")
    holdout_id = release.ids[int(release.holdout.argmax())].as_py()
    with pytest.raises(ConflictError, match=repr(holdout_id)):
        policy.publish("ads", holdout_id, "A-1")
    example = f"NG: {release.read_column('text')[int(release.holdout.argmax())]}"
    with pytest.raises(ConflictError, check=lambda error: error.field == "examples"):
        policy.write("ads", "A-1", examples=[example])
    with pytest.raises(ConflictError, check=lambda error: error.field == "examples"):
        policy.import_file("ads", make_markdown_upload(f"## C-1 Third\n- {example}"))


@pytest.mark.sqlite
def test_policy_is_readable_by_members_and_writable_by_owner(workspace, team, policy):
    for member_policy in (team.first.policy, team.engineer.policy):
        assert len(member_policy.get("ads").clauses) == 2
        for call in (
            member_policy.write,
            member_policy.retire,
            member_policy.affected,
            member_policy.reopen_affected,
            member_policy.keep_affected,
        ):
            with pytest.raises(ForbiddenError):
                call("ads", "A-1")
        with pytest.raises(ForbiddenError):
            member_policy.import_file("ads", paths.SEEDS / "policy.md")
    workspace.projects.create("other")
    with pytest.raises(NotFoundError):
        team.owner.policy.get("other")


@pytest.mark.parametrize("code", ["", "A 1", "A,1", "a/b", "..", "x" * 41, "A\x00"])
@pytest.mark.sqlite
def test_clause_code_rejects_unsafe_characters(policy, code):
    with pytest.raises(InvalidInputError, check=lambda error: error.field == "code"):
        policy.write("ads", code, title="t")
