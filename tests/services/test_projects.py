"""Project rules, labels, status, ownership and archiving."""

import pytest

from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from tests.support.annotation import add_items, annotate_all, annotate_next, get_state_counts


def test_quorum_change_matches_preview_and_keeps_annotations(workspace, team):
    add_items(workspace, 4)
    annotate_all(team.first)
    annotate_next(team.second, "NG")

    preview = team.owner.projects.preview_rules("ads", quorum=1)
    assert get_state_counts(workspace) == tuple(preview.before.values()) == (3, 1, 0, 0)
    team.owner.projects.change_rules("ads", quorum=1)
    assert get_state_counts(workspace) == tuple(preview.after.values()) == (0, 1, 3, 0)

    team.owner.projects.change_rules("ads", quorum=3)
    assert [len(annotate_all(member)) for member in (team.first, team.second, team.third)] == [0, 3, 4]
    assert get_state_counts(workspace) == (0, 1, 3, 0)


def test_rename_label_applies_to_existing_annotations(workspace, team):
    add_items(workspace, 1)
    annotate_next(team.first, "NG")

    team.owner.projects.rename_label("ads", "NG", "違反")
    annotate_next(team.second, "違反")

    assert workspace.items.get("ads", "item-0").gold == "違反"
    assert workspace.projects.get("ads").labels.positive == ("違反",)


def test_status_counts_items_that_cannot_reach_quorum(workspace, team):
    add_items(workspace, 3)
    annotate_next(team.second)
    workspace.projects.change_settings("ads", owner_annotates=False)
    workspace.people.change("ads", "third", active=False)
    assert workspace.projects.status("ads").stuck == 0

    preview = team.owner.people.preview_change("ads", "second", active=False)
    assert workspace.projects.status("ads") == preview.before
    team.owner.people.change("ads", "second", active=False)

    status = workspace.projects.status("ads")
    assert status == preview.after
    assert (status.stuck, status.annotations) == (2, 1)
    assert status.remedy.values == {"n": 1, "quorum": 2}
    assert workspace.items.count("ads", only="stuck") == 2


def test_sole_owner_completes_release_with_quorum_one(workspace):
    workspace.projects.create("ads", quorum=1)
    workspace.people.add("ads", "owner", "owner")
    owner = workspace.acting_as("owner")
    add_items(owner, 3)

    annotate_all(owner)

    assert owner.releases.create("ads", "v1").items == 3


def test_project_always_has_one_owner(workspace, team):
    with pytest.raises(ConflictError) as error:
        team.owner.people.change("ads", "owner", active=False)
    assert error.value.field == "role"

    team.owner.people.change("ads", "first", role="owner")

    roles = {member.name: member.role for member in workspace.people.list("ads")}
    assert (roles["first"], roles["owner"]) == ("owner", "engineer")


def test_owner_gets_no_link_for_account_with_wider_access(workspace, team):
    workspace.projects.create("other")
    workspace.people.add("other", "outsider", "engineer")

    assert not team.owner.people.add("ads", "outsider").sets_password
    with pytest.raises(ForbiddenError):
        team.owner.people.new_link("outsider")
    with pytest.raises(NotFoundError):
        team.owner.projects.get("other")


def test_archived_project_is_read_only(workspace, team):
    add_items(workspace, 1)

    team.owner.projects.archive("ads")

    with pytest.raises(ConflictError):
        annotate_next(team.first)
    assert team.owner.items.get("ads", "item-0").state == "open"
    assert team.owner.projects.log("ads").rows[0].message == "Archived the project."
    team.owner.projects.archive("ads", archived=False)
    assert annotate_next(team.first) == "item-0"


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("kind", "labels", "old", "new"),
    [
        ("rating", ["1", "2", "3"], None, "Unsure"),
        ("relevance", ["0", "1", "2"], None, "Unsure"),
        ("relevance", ["1", "2", "3"], "3", "Perfect"),
        ("rating", ["3", "2", "1"], "3", "Good"),
        ("rating", ["1", "2", "3"], "1", "10"),
    ],
)
def test_label_change_that_alters_scale_is_rejected(workspace, kind, labels, old, new):
    projects = workspace.projects
    projects.create("scale", kind=kind, labels=labels)

    with pytest.raises(InvalidInputError) as error:
        projects.rename_label("scale", old, new) if old else projects.add_label("scale", new)

    assert error.value.field == ("new" if old else "name")
    assert new in error.value.message
    assert projects.add_label("scale", "4").labels.values == (*map(float, labels), 4)
