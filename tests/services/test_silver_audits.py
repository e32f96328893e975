"""Audits of silver batches."""

import pytest

from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from tests.support.annotation import annotate_all, annotate_next, get_state_counts


@pytest.fixture
def audits(workspace, team):
    """Return the owner's `audits`, in a project with a quorum of 1 and 40 items that a model labelled OK."""
    workspace.projects.change_rules("ads", quorum=1)
    rows = [{"id": f"item-{n}", "text": f"item-{n}", "label": "OK"} for n in range(40)]
    team.engineer.imports.add("ads", rows, silver=True, model="drafter")
    return team.owner.audits


def get_audit(audits):
    return audits.list("ads")[0].audit


def test_passed_batch_is_promoted_and_recorded_in_manifest(workspace, team, audits):
    assert annotate_next(team.first) is None
    started = audits.start("ads", limit=0.25, errors=1).audit
    annotate_next(team.first, "NG")
    for _ in range(started.sample - 2):
        annotate_next(team.first)
    unfinished = get_audit(audits)
    assert (unfinished.settled, unfinished.verdict, unfinished.errors, unfinished.bound) == (
        started.sample - 1,
        None,
        None,
        None,
    )
    with pytest.raises(ConflictError):
        audits.promote("ads")

    assert len(annotate_all(team.first)) == 1
    assert (get_audit(audits).verdict, get_audit(audits).errors) == ("passed", 1)
    assert get_audit(audits).bound < 0.25
    assert workspace.releases.create("ads", "before").items == started.sample
    for _ in range(2):
        assert audits.promote("ads").audit.promoted == 40 - started.sample

    release = workspace.releases.create("ads", "after")
    assert release.manifest["sampled_share"] == pytest.approx((40 - started.sample) / 40)
    assert workspace.items.count("ads", label="NG") == 1


def test_failed_audit_is_final(workspace, team, audits):
    sample = audits.start("ads", limit=0.25, errors=0).audit.sample
    excluded = workspace.items.ids("ads", only="sample")[0]
    team.owner.items.decide("ads", excluded, exclude=True, rationale="Not an ad.")
    annotate_all(team.first)
    assert get_audit(audits).verdict == "failed"

    team.owner.items.decide("ads", excluded, label="OK", rationale="On second thoughts.")
    for action in (audits.promote, audits.start):
        with pytest.raises(ConflictError):
            action("ads")

    audits.review_all("ads")
    assert len(annotate_all(team.first)) == 40 - sample
    assert (get_audit(audits).verdict, get_audit(audits).errors) == ("failed", 1)


def test_promotion_sends_changed_and_mismatched_items_to_annotators(workspace, team, audits):
    audits.start("ads", limit=0.25, errors=0)
    annotate_all(team.first)
    changed, mismatched = workspace.items.ids("ads", only="silver")[:2]
    workspace.imports.add("ads", [{"id": changed, "text": "Other words"}], update=True)
    workspace.items.set_category("ads", [mismatched], "violation")

    audits.promote("ads")

    assert sorted(annotate_all(team.first, "NG")) == ["Other words", mismatched]
    assert get_state_counts(workspace) == (0, 0, 40, 0)


def test_error_after_verdict_blocks_promotion(workspace, team, audits):
    audits.start("ads", limit=0.25, errors=0)
    text = annotate_all(team.first)[0]
    assert get_audit(audits).verdict == "passed"

    team.owner.items.decide("ads", text, label="NG", rationale="They missed it.")

    with pytest.raises(ConflictError):
        audits.promote("ads")
    assert get_audit(audits).promoted is None


def test_model_label_is_hidden_on_unsettled_sample(workspace, audits):
    audits.start("ads", limit=0.25)

    sampled, unsampled = (workspace.items.ids("ads", only=only)[0] for only in ("sample", "silver"))

    assert [workspace.items.get("ads", id).silver_label for id in (sampled, unsampled)] == [None, "OK"]
    assert audits.review_all("ads").audit.verdict == "stopped"


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "arguments",
    [{"sample": 5}, {"sample": 41}, {"errors": 2}, {"errors": -1}, {"limit": 5}, {"limit": float("nan")}, {"seed": -1}],
)
def test_start_rejects_invalid_sampling_plan(team, audits, arguments):
    with pytest.raises(InvalidInputError) as error:
        audits.start("ads", **arguments)
    assert [error.value.field] == list(arguments)
    with pytest.raises(ForbiddenError):
        team.engineer.audits.start("ads")
    assert get_audit(audits) is None


@pytest.mark.sqlite
@pytest.mark.parametrize(("project", "batch"), [("ads", 99), ("empty", None)])
def test_start_rejects_unknown_batch(workspace, audits, project, batch):
    workspace.projects.create("empty")

    with pytest.raises(NotFoundError) as error:
        workspace.audits.start(project, batch)

    assert error.value.field == "batch"
    assert error.value.message.values.get("batch") == batch


@pytest.mark.sqlite
def test_audit_command_starts_audit_and_exits_1_on_failure(db, cli, team, audits):
    assert "Passes if 2.5% are wrong" in cli("--db", db, "audit", "ads")
    (batch,) = cli("--db", db, "audit", "ads", "--start", "--sample", "35", "--seed", "7", "--json")["batches"]
    assert (batch["audit"]["allowed_errors"], batch["audit"]["bound"], batch["silver"]) == (0, None, 5)

    annotate_all(team.first, "NG")

    assert "Failed, with 35 of 35 wrong" in cli("--db", db, "audit", "ads", "--batch", batch["id"], status=1)
    cli("--db", db, "audit", "ads", "--batch", "9", status=2)


@pytest.mark.sqlite
def test_audit_page_starts_audit_and_promotes_batch(workspace, team, audits, visit):
    owner = visit("owner")
    page = owner.get("/projects/ads/audits/", percent=25)
    page = owner.post(page.select_one("form[action*=start]")["action"], {"errors": "1"})
    assert "no verdict until all are" in page.words
    annotate_all(team.first)

    page = owner.get("/projects/ads/audits/")
    assert "under the limit of 25.0%" in page.words
    assert "Accepted by sample" in owner.post(page.select_one("form[action*=promote]")["action"]).words
    assert get_state_counts(workspace) == (0, 0, 40, 0)


def submit_audit_form(client, button_index, percent):
    """Type `percent`, and submit what a browser would for the batch's first or second button."""
    page = client.get("/projects/ads/audits/")
    page.select_one("[name=percent]")["value"] = percent
    button = page.select(".card button")[button_index]
    form = button.find_parent("form")
    fields = [*form.select("input:not([type=radio]), input[checked]"), *([button] if button.get("name") else [])]
    return client.post(form["action"], {field["name"]: field.get("value", "") for field in fields})


@pytest.mark.sqlite
def test_draw_button_uses_typed_limit(audits, visit):
    submit_audit_form(visit("owner"), 1, "10")

    assert get_audit(audits).limit == 0.1


@pytest.mark.sqlite
def test_recalculate_button_keeps_typed_limit_and_draws_nothing(audits, visit):
    page = submit_audit_form(visit("owner"), 0, "10")

    assert (page.select_one("[name=percent]")["value"], get_audit(audits)) == ("10", None)


@pytest.mark.sqlite
@pytest.mark.parametrize("percent", ["", "ten", "nan", "60"])
def test_draw_button_rejects_invalid_limit(audits, visit, percent):
    page = submit_audit_form(visit("owner"), 1, percent)

    assert page.select(".notice.error")
    assert get_audit(audits) is None
