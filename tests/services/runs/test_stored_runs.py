"""Runs stored against a release, through Python, the pages and the commands."""

import io

import pytest
from sqlalchemy import update

from goldset.db.columns import get_current_time
from goldset.db.tables.releases import releases
from goldset.errors import ConflictError, ForbiddenError, NotFoundError
from goldset.tabular.sources import Upload

ITEM_COUNT = 40


def make_predictions(wrong_indices=(), name="model.csv", order=1, labels=("NG", "OK")):
    """Return a run that is wrong on `wrong_indices`. Items with an even index are violations."""
    codes = [(n + (n in wrong_indices)) % 2 for n in range(ITEM_COUNT)]
    rows = [f"ad-{n:02},{labels[code]},{0.9 - 0.8 * code + n / 1000},why {n}" for n, code in enumerate(codes)]
    return Upload(name, "\n".join(["id,prediction,score,reasoning", *rows[::order]]).encode())


@pytest.fixture
def filled(team):
    rows = [
        {
            "id": f"ad-{n:02}",
            "text": f"Advert {n}",
            "gold": ("NG", "OK")[n % 2],
            "category": ("violation", "safe")[n % 2],
        }
        for n in range(ITEM_COUNT)
    ]
    team.owner.imports.add("ads", rows)
    return team


@pytest.fixture
def released(filled):
    filled.owner.releases.create("ads", "v1")
    return filled


def test_repeated_run_is_stored_once_and_lists_items_by_matrix_cell(released):
    runs = released.engineer.runs
    first = runs.add("ads", "v1", make_predictions({0, 2, 3}))

    again = runs.score("ads", "v1", make_predictions({0, 2, 3}, "copy.csv", order=-1))

    assert [run.id for run in runs.list("ads")] == [first.id] == [again.run_id]
    assert first.report.counts == again.counts == {"tp": 18, "fn": 2, "fp": 1, "tn": 19}
    misses = runs.items("ads", first.id, gold=1, predicted=0).items
    assert [(item.id, item.text, item.words) for item in misses] == [
        ("ad-00", "Advert 0", "why 0"),
        ("ad-02", "Advert 2", "why 2"),
    ]
    assert runs.items("ads", first.id, gold=1, predicted=0, threshold=0.101).total == 1
    assert not runs.score("ads", "v1", make_predictions(range(8)), baseline=f"run:{first.id}", keep=False).passed
    runs.remove("ads", first.id)
    assert runs.leaderboard("ads", "v1") is None


@pytest.mark.sqlite
def test_leaderboard_requires_significance_and_suspects_require_the_owner(released):
    runs = released.engineer.runs
    runs.add("ads", "v1", make_predictions({0}, "good.csv"))
    runs.add("ads", "v1", make_predictions(range(14), "poor.csv"))
    assert runs.leaderboard("ads", "v1").best[0].run == "good"

    runs.add("ads", "v1", make_predictions({0, 30}, "near.csv"))

    assert runs.leaderboard("ads", "v1").best[0].contenders == ("good", "near")
    assert [(suspect.item.id, suspect.wrong) for suspect in released.owner.runs.suspects("ads", "v1").items] == [
        ("ad-00", 3)
    ]
    with pytest.raises(ForbiddenError):
        runs.suspects("ads", "v1")
    with pytest.raises(ForbiddenError):
        released.first.runs.list("ads")


@pytest.mark.sqlite
def test_run_is_not_found_through_another_project(released, workspace):
    run = workspace.runs.add("ads", "v1", make_predictions())
    workspace.projects.create("other")

    with pytest.raises(NotFoundError):
        workspace.runs.report("other", run.id)


@pytest.mark.sqlite
def test_upload_with_unknown_labels_is_scored_after_a_label_map(released, visit):
    browser, file = visit("engineer"), make_predictions({0}, labels=("bad", "fine"))

    error_page = browser.post(
        "/projects/ads/runs/upload?version=v1", {"file": (io.BytesIO(file.data), file.name)}, status=422
    )
    report = browser.post(error_page.select("main form")[-1]["action"], {"map": "bad=NG\r\nfine=OK"})

    assert "'bad'" in error_page.words
    assert "It misses 5.0% (1 of 20)" in report.words
    assert "Advert 0" in browser.get(report.select_one(".matrix td.wrong a")["href"]).words


@pytest.mark.sqlite
def test_run_pages_and_their_errors_are_translated(released, visit):
    a = released.owner.runs.add("ads", "v1", make_predictions({0, 1})).id
    released.owner.releases.create("ads", "v2")
    b, c = (released.owner.runs.add("ads", "v2", make_predictions(wrong)).id for wrong in ({0}, {0, 4}))
    browser, base = visit("owner", "ja"), "/projects/ads/runs"

    assert "有意差なし" in browser.get(f"{base}/").words
    assert "再現率を 90% 以上にする" in browser.get(f"{base}/{b}", aim="recall", limit=90, live=2).words
    assert "指定値：200%" in browser.get(f"{base}/{b}", live=200, status=422).words
    assert "小さすぎます" in browser.get(f"{base}/compare?run={b}&run={c}").words
    assert "ゴールドによる変化が +0.000" in browser.get(f"{base}/drift", before=a, after=b).words
    assert "ad-00" in browser.get(f"{base}/suspects", version="v2").words


@pytest.mark.sqlite
def test_run_commands_list_and_rank_stored_runs(released, cli, db, tmp_path):
    for name, wrong in (("a.csv", {0}), ("b.csv", range(14))):
        (tmp_path / name).write_bytes(make_predictions(wrong).data)

    def run_command(*args):
        return cli("--db", db, *args)

    assert run_command("compare", "ads@v1", "a.csv", "b.csv", "--json")["pairs"][0]["only_a"] == 13
    assert [stored_run["name"] for stored_run in run_command("run", "list", "ads", "--json")["runs"]] == ["b", "a"]
    assert "a is the best overall" in run_command("run", "leaderboard", "ads@v1")
    assert "accepted by sample" in run_command("run", "show", "ads", 1)
    assert "beyond chance" in run_command("run", "drift", "ads", 1, 2)
    assert "ad-00" in run_command("run", "suspects", "ads@v1")


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("kind", "labels", "headline"),
    [
        ("rating", "12345", "MAE"),
        ("relevance", "0123", "nDCG@10"),
        ("pairwise", ["A", "B", "tie"], "MCC"),
        ("review", "xyz", "MCC"),
    ],
)
def test_run_pages_render_for_every_task_type(workspace, visit, kind, labels, headline):
    workspace.projects.create("set", kind=kind, labels=list(labels))
    workspace.people.add("set", "owner", "owner")
    pairwise_fields = {"answer_a": "One", "answer_b": "Two"} if kind == "pairwise" else {}
    rows = [
        {
            "id": f"d{n}",
            "text": f"Text {n}",
            "group": f"q{n // 4}",
            "gold": labels[n % len(labels)],
            "language": ("en", "ja")[n // 12],
            **pairwise_fields,
        }
        for n in range(24)
    ]
    workspace.imports.add("set", rows)
    workspace.releases.create("set", "v1")
    answers = ("".join(f"d{n},{labels[(n + (n % step == 0)) % len(labels)]}\n" for n in range(23)) for step in (2, 3))
    a, b = (
        workspace.runs.add("set", "v1", Upload("m.csv", f"id,prediction\n{run_rows}".encode())).id
        for run_rows in answers
    )
    browser, base = visit("owner"), "/projects/set/runs"

    report = browser.get(f"{base}/{a}")

    for link in report.select("main a[href*='/runs/'][href*='/items']"):
        if link.text.strip().isdecimal():
            assert f"in this selection: {link.text.strip()}" in browser.get(link["href"]).words
    for page in ("", a, f"compare?run={a}&run={b}", f"drift?before={a}&after={b}"):
        assert headline in browser.get(f"{base}/{page}").words
    assert "Suspected gold errors" in browser.get(f"{base}/suspects", version="v1").words
    assert headline in workspace.runs.report("set", a).to_markdown()


@pytest.mark.sqlite
def test_withdrawn_release_is_noted_and_cannot_be_scored(released, workspace, visit):
    run = workspace.runs.add("ads", "v1", make_predictions({0}))
    with workspace.database.write() as connection:
        connection.execute(update(releases).values(withdrawn_at=get_current_time()))

    page = visit("engineer").get(f"/projects/ads/runs/{run.id}")

    assert "was withdrawn" in page.words
    assert "Advert 0" not in page.words
    assert "was withdrawn" in visit("engineer").get("/projects/ads/runs/").words
    with pytest.raises(ConflictError, match="ads@v1"):
        workspace.runs.score("ads", "v1", make_predictions())


@pytest.mark.sqlite
def test_renaming_a_rating_label_causes_no_drift(workspace):
    workspace.projects.create("stars", kind="rating")
    workspace.imports.add("stars", [{"id": f"{n}", "text": f"Review {n}", "gold": f"{n % 4 + 1}"} for n in range(12)])
    run = [{"id": f"{n}", "prediction": f"{n % 3 + 1}"} for n in range(12)]
    workspace.releases.create("stars", "v1")
    workspace.projects.rename_label("stars", "5", "Excellent")
    workspace.releases.create("stars", "v2")

    steps = workspace.runs.drift("stars", *(workspace.runs.add("stars", v, run).id for v in ("v1", "v2"))).changes[
        "mae"
    ]

    assert [steps[name].value for name in ("relabelled", "model")] == [0, 0]


@pytest.mark.sqlite
def test_stored_run_is_gated_in_python_and_on_its_page(released, visit):
    run = released.owner.runs.add("ads", "v1", make_predictions({0})).id
    browser, url = visit("engineer"), f"/projects/ads/runs/{run}"

    page = browser.get(url, gates="recall>=0.99, safe.fpr<=0.1")

    assert not released.owner.runs.report("ads", run, gates=["recall>=0.99"]).passed
    assert "Gate failed recall>=0.99 Recall is 0.95" in page.words
    assert "Gate passed safe.fpr<=0.1" in page.words
    assert "Did you mean: recall" in browser.get(url, gates="recal>=0.9", status=422).words
