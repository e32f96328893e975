"""Interactions between features: policy changes, silver items, decisions and password links."""

import pytest

from goldset.errors import NotFoundError
from goldset.tabular.sources import Upload


def write_policy(owner, text):
    owner.policy.import_file("ads", Upload("policy.csv", f"code,title,text\nC1,Claims,{text}\n".encode()))


def annotate_next(annotator, label, **options):
    item = annotator.desk.next("ads")
    annotator.desk.submit("ads", assignment=item.assignment, label=label, confidence=5, rationale="Why", **options)


def test_clause_change_reopens_decided_silver_item(team):
    owner = team.owner
    write_policy(owner, "No cures")
    owner.imports.add("ads", [{"id": "1", "text": "Cures all", "label": "OK"}], silver=True, model="drafter")
    owner.items.decide("ads", "1", label="NG", rationale="A cure", clauses=["C1"])
    write_policy(owner, "No false cures")

    assert [row.is_example for row in owner.policy.affected("ads", "C1").rows] == [False]
    assert owner.policy.reopen_affected("ads", "C1") == 1
    assert team.first.desk.next("ads").content.text == "Cures all"


@pytest.mark.parametrize(("label", "affected"), [("NG", {"C1": 1}), ("OK", {})])
def test_uncited_decision_depends_on_clauses_of_matching_annotations(team, label, affected):
    team.owner.projects.change_settings("ads", needs_clause=False)
    owner = team.owner
    write_policy(owner, "No cures")
    owner.imports.add("ads", [{"id": "1", "text": "Cures all"}])
    annotate_next(team.first, "NG", clauses=["C1"])
    annotate_next(team.second, "OK")
    owner.imports.resolve("ads", [{"id": "1", "label": label}])
    write_policy(owner, "No false cures")

    assert owner.policy.count_affected("ads") == affected
    owner.items.decide("ads", "1", label=label, rationale="Under the new wording too")
    assert owner.policy.count_affected("ads") == {}


def test_disputed_silver_item_accepts_extra_annotation(team):
    owner = team.owner
    owner.imports.add("ads", [{"id": "1", "text": "Cures all", "label": "OK"}], silver=True, model="drafter")
    owner.imports.add("ads", [{"id": "1", "x": "NG", "y": "OK"}], annotators=["x", "y"])

    owner.items.ask_one_more("ads", "1")

    assert team.first.desk.next("ads").content.text == "Cures all"


@pytest.mark.sqlite
@pytest.mark.parametrize("gain", ["project", "owner", "admin"])
def test_reset_link_is_revoked_when_user_gains_access(team, workspace, gain):
    def create_secret():
        return team.owner.people.new_link("first").invite_url.rpartition("/")[2]

    workspace.accounts.accept_invite(create_secret(), "a long password")
    reset_secret = create_secret()
    assert workspace.accounts.check_invite(reset_secret).name == "first"

    if gain == "project":
        workspace.people.add(workspace.projects.create("other").name, "first")
    elif gain == "owner":
        workspace.people.change("ads", "first", role="owner")
    else:
        workspace.accounts.change("first", is_admin=True)

    with pytest.raises(NotFoundError):
        workspace.accounts.check_invite(reset_secret)
