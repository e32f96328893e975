"""The content of a full stored fixture. Its items and labels are model-written and model-labelled."""

import hashlib
import io
from datetime import UTC, datetime
from unittest.mock import patch

from sqlalchemy import update

from goldset.db.schema import load_tables
from goldset.services.llm_tasks.repository import LlmTaskKind
from tests.support.llm_mock import MockEndpoint, make_verdict
from tests.support.seed_data import make_jsonl_upload, make_png_upload, seed_all_tables
from tests.support.serving import ApiClient, make_site

ITEM_COUNT = 60
REVIEW_IDS = [f"shop-{index}" for index in range(ITEM_COUNT)]


def seed_workspace(workspace):
    """Create `ads` (a row in every table), `shop` (runs and jobs), `typed`, `fields` and one of each other kind."""
    seed_all_tables(workspace)
    seed_review_project(workspace)
    seed_other_kinds(workspace)
    seed_typed_project(workspace)
    seed_fields_project(workspace)
    seed_jobs(workspace)
    # A waiting job reads its upload whenever the fixture is opened, so the upload must not expire.
    with workspace.database.write() as connection:
        connection.execute(
            update(load_tables().tables["stored_files"]).values(expires_at=datetime(2200, 1, 1, tzinfo=UTC))
        )


def make_text(item_id):
    """Return a text that is not a near duplicate of any other item's."""
    return f"広告 {hashlib.sha256(item_id.encode()).hexdigest()}"


def make_predictions(error_interval):
    """Return scores for `shop` that are wrong on every `error_interval`-th item."""
    return [
        {"id": item_id, "score": (0.6 if is_flagged else 0.1) + index / 200}
        for index, item_id in enumerate(REVIEW_IDS)
        for is_flagged in [(index % 3 == 0) != (index % error_interval == 0)]
    ]


def create_project(workspace, project_name, **options):
    workspace.projects.create(project_name, **options)
    for role in ("owner", "engineer"):
        workspace.people.add(project_name, role, role)
    return workspace.acting_as("owner")


def seed_review_project(workspace):
    """`shop@v1` has no holdout. `shop@v2` has one, and differs by a removed, a relabelled and an added item."""
    owner = create_project(workspace, "shop")
    rows = [
        {"id": item_id, "text": make_text(item_id), "channel": ("web", "app")[index % 2]}
        | dict(zip(("gold", "category"), (("NG", "violation"), ("OK", "safe"), ("OK", "trap"))[index % 3], strict=True))
        for index, item_id in enumerate(REVIEW_IDS)
    ]
    rows[0]["image"] = "banner.png"
    owner.imports.add("shop", rows[:-1], images=[make_png_upload("banner")])
    owner.releases.create("shop", "v1")
    owner.imports.add("shop", rows[-1:])
    owner.items.decide("shop", "shop-1", exclude=True, rationale="Not an advert.")
    owner.items.decide("shop", "shop-2", label="NG", category="edge", rationale="A claim after all.")
    owner.releases.create("shop", "v2", holdout=0.3)

    engineer = workspace.acting_as("engineer")
    owner.runs.add("shop", "v1", make_predictions(4), name="small")
    engineer.runs.add("shop", "v1", make_predictions(11), name="large")
    incomplete = [{"id": item_id, "prediction": "OK"} for item_id in REVIEW_IDS[:50]]
    owner.runs.add("shop", "v1", [*incomplete, {"id": REVIEW_IDS[50], "prediction": "Unsure"}], name="incomplete")
    owner.runs.add("shop", "v2", make_predictions(4), name="small")
    engineer.runs.add("shop", "v2", make_predictions(11), name="large")
    owner.runs.remove("shop", owner.runs.add("shop", "v1", make_predictions(2), name="removed").id)

    corpus = ApiClient(make_site(workspace), "owner")(
        "POST", "/projects/shop/files?name=corpus.txt", status=201, data=f"{make_text('shop-3')}\n"
    )
    owner.scans.run_on_uploads("shop", "v1", [corpus["id"]])
    with MockEndpoint(lambda request: make_verdict("NG")) as model:
        owner.judges.add_endpoint("Strict", base_url=model.url, model="judge-2")
        owner.judges.work("shop", owner.judges.begin("shop", LlmTaskKind.RUN, "Strict", {"version": "v1"}))


def seed_other_kinds(workspace):
    """Create a project named for each kind, with a release and two runs."""
    for kind, labels in {"rating": "12345", "relevance": "0123", "pairwise": "AB"}.items():
        owner = create_project(workspace, kind, kind=kind)
        rows = [
            {"id": f"{kind}-{index}", "text": make_text(f"{kind}-{index}"), "gold": labels[index % len(labels)]}
            | {"relevance": {"group": f"query-{index // 5}"}, "pairwise": {"answer_a": "Yes", "answer_b": "No"}}.get(
                kind, {}
            )
            for index in range(20)
        ]
        owner.imports.add(kind, rows)
        owner.releases.create(kind, "v1")
        column = "score" if kind == "relevance" else "prediction"
        for interval in (3, 7):
            predictions = [
                {"id": row["id"], column: labels[(index + (index % interval == 0)) % len(labels)]}
                for index, row in enumerate(rows)
            ]
            owner.runs.add(kind, "v1", predictions, name=f"model-{interval}")


def seed_typed_project(workspace):
    """`typed` has labels that were typed in, and a member who was added after an imported annotator of that name."""
    owner = create_project(workspace, "typed", labels=["NG", "OK", "Unsure"], positive=[])
    rows = [
        {"id": f"typed-{index}", "text": make_text(f"typed-{index}"), "category": "violation", "reviewer-a": "OK"}
        for index in range(8)
    ]
    owner.imports.add("typed", rows, annotators=["reviewer-a"])
    owner.people.add("typed", "reviewer-a", "annotator")
    desk = workspace.acting_as("reviewer-a").desk
    for _ in range(5):
        if task := desk.next("typed"):
            desk.submit("typed", assignment=task.assignment, label="OK", confidence=5)
    owner.projects.rename_label("typed", "Unsure", "保留")
    owner.projects.add_label("typed", "Other")
    owner.people.change("typed", "engineer", cap=5)
    owner.items.decide("typed", "typed-0", label="NG", rationale="A violation.")
    owner.items.reopen("typed", ["typed-0"])
    owner.items.decide("typed", "typed-1", label="NG", rationale="A violation.")
    owner.releases.create("typed", "v1", skip_unsettled=True)
    owner.projects.archive("typed")
    owner.projects.archive("typed", archived=False)


def seed_fields_project(workspace):
    """`fields` has named fields, conversations, clauses and spans. `v1` has no image, and `v2` adds two."""
    owner = create_project(workspace, "fields", fields=["headline", "chat:messages", "banner:image", "logo:image"])
    owner.projects.change_settings("fields", needs_same_clauses=False)
    for code in ("H-1", "M-1"):
        owner.policy.write("fields", code, title=f"Claims {code}", text="No promises.")
    chat = [
        {"role": "user", "content": "効きますか？"},
        {"role": "assistant", "content": "😀 必ず痩せる\r\n必ず儲かる"},
    ]
    rows = [{"id": f"fields-{index}", "headline": make_text(f"fields-{index}"), "chat": chat} for index in range(8)]
    owner.imports.add("fields", rows[:2])
    health_span = {"clause": "H-1", "field": "chat", "turn": 1, "start": 2, "end": 7}
    money_span = {"clause": "M-1", "field": "headline", "start": 0, "end": 2}
    # Only one annotator cites M-1, so that it is unknown in the gold.
    for name, spans in {"reviewer-b": [health_span], "reviewer-c": [health_span | {"start": 0}, money_span]}.items():
        owner.people.add("fields", name, "annotator")
        desk, clauses = workspace.acting_as(name).desk, [span["clause"] for span in spans]
        while task := desk.next("fields"):
            desk.submit(
                "fields",
                assignment=task.assignment,
                label="NG",
                confidence=5,
                rationale="A promise.",
                clauses=clauses,
                evidence=spans,
            )
    owner.imports.add("fields", [row | {"gold": "OK"} for row in rows[2:-1]])
    owner.releases.create("fields", "v1")

    images = {name: make_png_upload(name) for name in ("banner", "logo")}
    image_row = rows[-1] | {"gold": "OK"} | {name: image.name for name, image in images.items()}
    owner.imports.add("fields", [image_row], images=list(images.values()))
    owner.items.decide(
        "fields", "fields-1", label="NG", rationale="Both.", clauses=["H-1", "M-1"], evidence=[health_span, money_span]
    )
    owner.releases.create("fields", "v2")
    predictions = [
        {"id": row["id"], "prediction": "NG" if index < 3 else "OK", "clauses": "H-1" if index < 3 else ""}
        for index, row in enumerate(rows)
    ]
    owner.runs.add("fields", "v2", predictions, name="clauses")


def seed_jobs(workspace):
    """Finish, fail and cancel a job each through the JSON API, and leave three waiting."""
    site = make_site(workspace)
    owner, engineer = ApiClient(site, "owner"), ApiClient(site, "engineer")
    run_ids = {run.name: run.id for run in workspace.runs.list("shop", "v1")}
    options = {"predictions": [f"run:{run_ids['small']}"], "gates": ["recall>=0.99"], "live_rate": 0.02, "pick": "f2"}

    def start_job(api_client, path, **request):
        return api_client("POST", f"/projects/shop/{path}", status=202, **request)

    for is_frozen in (True, False):
        assert start_job(engineer, "releases/v1/scores", json=options | {"frozen": is_frozen})["state"] == "done"
    assert start_job(engineer, "releases/v1/scores", json={"predictions": ["run:999"]})["state"] == "failed"
    with patch("goldset.jobs.submission.run_pending_jobs"):
        workspace.jobs.cancel("shop", start_job(owner, "releases/v1/exports", json={"format": "csv"})["id"])
        upload = make_jsonl_upload("new", [{"id": "queued", "text": "Imported by a waiting job."}])
        start_job(owner, "imports", data={"file": (io.BytesIO(upload.data), upload.name)})
        start_job(engineer, "releases/v1/scores", json=options | {"threshold": 0.7, "keep": False})
        start_job(owner, "releases", json={"version": "v3", "skip_unsettled": True})
