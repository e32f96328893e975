"""An imported annotator and a member who have the same name are one person, unless the owner declares otherwise."""

import shlex

import pytest
from sqlalchemy import update

from goldset.db.tables.projects import members
from goldset.errors import ConflictError, InvalidInputError
from goldset.services.authentication import sign_in_with_claims
from tests.support.annotation import annotate_all, get_state_counts
from tests.support.errors import assert_raises

sqlite = pytest.mark.sqlite


def import_annotations(workspace, name, item_ids="ab", **options):
    rows = [{"id": item_id, "text": item_id, name: "OK"} for item_id in item_ids]
    return workspace.imports.add("ads", rows, annotators=[name], **options)


def list_collisions(workspace):
    collisions = workspace.projects.status("ads").name_collisions
    return [(collision.annotator, collision.member, collision.gold_item_count) for collision in collisions]


@pytest.fixture
def collision(team, workspace):
    """Store rows as schema 0001 could: `First` and the member `first` made `a` and `b` gold. `c` has one vote."""
    import_annotations(workspace, "placeholder")
    annotate_all(team.first)
    import_annotations(workspace, "placeholder", "c")
    with workspace.database.write() as connection:
        connection.execute(update(members).filter_by(imported_name="placeholder").values(imported_name="First"))
    assert get_state_counts(workspace) == (1, 0, 2, 0)


@sqlite
@pytest.mark.parametrize("import_first", [True, False])
@pytest.mark.parametrize(
    ("annotator", "member"),
    [
        ("reviewer-a", "reviewer-a"),
        ("Reviewer-A", "reviewer-a"),
        ("reviewer-a", "ＲＥＶＩＥＷＥＲ－Ａ"),
        ("ﾔﾏﾀﾞ 花子", "ヤマダ　花子"),
        ("Kai Ito", "kai  ito"),
    ],
)
def test_same_name_is_one_person_in_either_order(team, workspace, annotator, member, import_first):
    steps = [lambda: import_annotations(workspace, annotator), lambda: workspace.people.add("ads", member)]
    for step in steps if import_first else reversed(steps):
        step()

    assert annotate_all(workspace.acting_as(member)) == []
    assert get_state_counts(workspace) == (2, 0, 0, 0)


def test_add_reports_match_and_moves_votes(team, workspace):
    import_annotations(workspace, "Kai")

    assert workspace.people.add("ads", "kai").matched_annotator == "Kai"
    assert [vote.annotator for vote in workspace.items.get("ads", "a").votes] == ["kai"]
    assert import_annotations(workspace, "Kai").annotations == 0
    assert len(annotate_all(team.first)) == 2
    assert get_state_counts(workspace) == (0, 0, 2, 0)


@sqlite
def test_engineer_who_becomes_annotator_is_matched(team, workspace):
    import_annotations(workspace, "kai")
    workspace.people.add("ads", "kai", "engineer")
    workspace.people.change("ads", "kai", role="annotator")

    assert annotate_all(workspace.acting_as("kai")) == []


@sqlite
def test_first_admin_who_adopts_project_is_matched(workspace):
    workspace.projects.create("ads")
    import_annotations(workspace, "Kai")

    workspace.accounts.set_up(workspace.accounts.offer_setup(), "kai", "long password")

    assert annotate_all(workspace.acting_as("kai")) == []


@sqlite
@pytest.mark.parametrize("is_invited", [True, False])
def test_single_sign_on_member_is_matched(team, workspace, is_invited):
    name = "kai@example.com"
    claims = {"iss": "https://issuer.example", "sub": "1", "email": name, "email_verified": True}
    import_annotations(workspace, name.upper())
    invite = workspace.people.add("ads", name).invite_url.rpartition("/")[2] if is_invited else None
    with workspace.database.write() as connection:
        sign_in_with_claims(connection, workspace.actor, claims, invite=invite)
    if not is_invited:
        workspace.people.add("ads", name)

    assert annotate_all(workspace.acting_as(name)) == []


@pytest.mark.parametrize("import_first", [True, False])
def test_different_person_persists_across_imports_and_invitations(team, workspace, import_first):
    if import_first:
        import_annotations(workspace, "kai")
        workspace.people.add("ads", "kai", different_person=True)
    else:
        workspace.people.add("ads", "kai")
        import_annotations(workspace, "kai", match={"kai": ""})

    import_annotations(workspace, "kai", "c")
    workspace.people.add("ads", "kai")

    assert len(annotate_all(workspace.acting_as("kai"))) == 3
    assert (get_state_counts(workspace), list_collisions(workspace)) == ((0, 0, 3, 0), [])


@sqlite
def test_annotator_matched_to_another_member_stays_matched(team, workspace):
    import_annotations(workspace, "kai", match={"kai": "first"})

    assert workspace.people.add("ads", "kai").matched_annotator is None
    assert (annotate_all(team.first), len(annotate_all(workspace.acting_as("kai")))) == ([], 2)


@sqlite
def test_import_rejects_two_vote_columns_with_same_name(team, workspace):
    with pytest.raises(InvalidInputError):
        workspace.imports.add(
            "ads", [{"text": "a", "kai ito": "OK", "Kai  Ito": "OK"}], annotators=["kai ito", "Kai  Ito"]
        )

    assert get_state_counts(workspace) == (0, 0, 0, 0)


@pytest.mark.parametrize("is_known_annotator", [True, False])
def test_member_added_during_import_fails_import(team, workspace, is_known_annotator):
    if is_known_annotator:
        import_annotations(workspace, "kai", "z")

    def add_member_while_staging(stage, done, total):
        if stage == "Storing the items" and done == total:
            workspace.people.add("ads", "kai")

    with pytest.raises(ConflictError):
        import_annotations(workspace, "kai", progress=add_member_while_staging)

    assert import_annotations(workspace, "kai").added == 2
    assert annotate_all(workspace.acting_as("kai")) == []


def test_release_rejects_gold_of_unresolved_collision(collision, workspace):
    with assert_raises(ConflictError, field="skip_unsettled", values=["First", "first"]):
        workspace.releases.create("ads", "v1")
    workspace.items.decide("ads", "c", label="OK", rationale="Harmless.")
    with assert_raises(ConflictError, field="skip_unsettled", values=["First", "first"]):
        workspace.releases.create("ads", "v1")

    workspace.imports.match("ads", "First", "")

    assert workspace.releases.create("ads", "v1").items == 3


@pytest.mark.parametrize("holdout", [None, 0.5])
def test_skip_unsettled_omits_gold_of_unresolved_collision(collision, workspace, holdout):
    for item_id in "bc":
        workspace.items.decide("ads", item_id, label="OK", rationale="Harmless.")

    release = workspace.releases.create("ads", "v1", skip_unsettled=True, holdout=holdout)

    assert workspace.releases.gold("ads", "v1").ids.to_pylist() == ["b", "c"]
    assert {reason: count for reason, count in release.manifest["left_out"].items() if count} == {"begun": 1}


@sqlite
def test_release_page_links_to_gold_of_unresolved_collision(collision, workspace, visit):
    workspace.items.decide("ads", "b", label="OK", rationale="Harmless.")
    client = visit("owner")
    page = client.post("/projects/ads/releases/-/new", {"version": "v1"}, status=422)

    item_list = client.get(page.select_one(".tiles a[href*='origin=unanimous']")["href"])

    assert [checkbox["value"] for checkbox in item_list.select("[name=id]")] == ["a"]
    assert page.select_one(".notice a[href='/projects/ads/']")


def test_match_recomputes_gold_of_existing_collision(collision, team, workspace):
    team.owner.items.decide("ads", "b", label="NG", rationale="A cure.")
    assert (list_collisions(team.owner), list_collisions(team.engineer)) == ([("First", "first", 1)], [])

    workspace.imports.match("ads", "First", "first")

    assert (get_state_counts(workspace), list_collisions(workspace)) == ((2, 0, 1, 0), [])
    assert (annotate_all(team.first), sorted(annotate_all(team.second))) == ([], ["a", "c"])


@sqlite
def test_import_resolves_existing_collision(collision, team, workspace):
    import_annotations(workspace, "First", "d")

    assert (get_state_counts(workspace), annotate_all(team.first)) == ((4, 0, 0, 0), [])


@sqlite
@pytest.mark.parametrize(("remedy_index", "gold_count"), [(0, 0), (1, 2)])
def test_status_prints_runnable_remedies(collision, cli, db, remedy_index, gold_count):
    commands = [line.partition(": goldset ")[2] for line in cli("--db", db, "status", "ads").splitlines()]

    cli("--db", db, *shlex.split([command for command in commands if command][remedy_index]))

    status = cli("--db", db, "status", "ads", "--json")
    assert (status["gold"], status["name_collisions"]) == (gold_count, [])


@sqlite
@pytest.mark.parametrize(("remedy_index", "gold_count"), [(0, 0), (1, 2)])
def test_overview_offers_remedies(collision, visit, workspace, remedy_index, gold_count):
    owner = visit("owner")
    form = owner.get("/projects/ads/").select(".notice form")[remedy_index]

    page = owner.post(form["action"], {field["name"]: field["value"] for field in form.select("input")})

    assert (workspace.projects.status("ads").gold, page.select(".notice form")) == (gold_count, [])


@sqlite
@pytest.mark.parametrize(("member", "gold_count"), [("first", 0), ("", 2)])
def test_api_lists_and_resolves_collision(collision, api, member, gold_count):
    call_api = api("owner")
    expected = [{"annotator": "First", "member": "first", "gold_item_count": 2}]
    assert call_api("GET", "status")["name_collisions"] == expected

    call_api("POST", "people/matches", 204, json={"name": "First", "member": member})

    status = call_api("GET", "status")
    assert (status["gold"], status["name_collisions"]) == (gold_count, [])


@sqlite
@pytest.mark.parametrize("different_person", [False, True])
@pytest.mark.parametrize("interface", ["cli", "page", "api"])
def test_add_member_honours_different_person_in_every_interface(
    team, workspace, request, db, interface, different_person
):
    import_annotations(workspace, "kai")
    options = {"different_person": True} if different_person else {}

    if interface == "cli":
        flags = ["--different-person"] if different_person else []
        request.getfixturevalue("cli")("--db", db, "user", "add", "kai", "--project", "ads", *flags)
    elif interface == "page":
        owner = request.getfixturevalue("visit")("owner")
        assert owner.get("/projects/ads/people/").select("form [name=different_person]")
        owner.post("/projects/ads/people/", {"name": "kai", "role": "annotator", **options})
    else:
        request.getfixturevalue("api")("owner")("POST", "people", 201, json={"name": "kai", **options})

    assert len(annotate_all(workspace.acting_as("kai"))) == (2 if different_person else 0)


@sqlite
def test_api_import_declares_different_person(team, workspace, api):
    body = {"rows": [{"id": "a", "text": "a", "first": "OK"}], "annotators": ["first"]}
    assert api("owner")("POST", "items", 422, json={**body, "match": ["first"]})["error"]["field"] == "match"

    api("owner")("POST", "items", 202, json={**body, "match": ["first="]})
    workspace.jobs.run_pending()

    assert (annotate_all(team.first), list_collisions(workspace)) == (["a"], [])


@sqlite
def test_unchanged_import_declares_different_person(collision, workspace):
    import_annotations(workspace, "First", match={"First": ""})

    assert (get_state_counts(workspace), list_collisions(workspace)) == ((1, 0, 2, 0), [])
