"""Seeds a small project with a row in every table.

A model wrote its items and labels, and its users are placeholders.
All data that reveals the content of the item `doomed` contains `ITEM_MARKER`. `PERSON_NAME` is one annotator's name.
"""

import io
import json
from contextlib import suppress

import PIL.Image
from sqlalchemy import select

from goldset.db.bulk import stream_rows
from goldset.db.schema import load_tables
from goldset.domain.permissions import Permission
from goldset.errors import InvalidInputError
from goldset.services.llm_tasks.repository import LlmTaskKind
from goldset.tabular.sources import Upload
from tests.support.annotation import annotate_all
from tests.support.llm_mock import MockEndpoint, make_verdict

ITEM_MARKER, PERSON_NAME = "quokkaberry", "annotator-wombat"
MARKED_TEXT = (
    f"This {ITEM_MARKER} tea cures every cold overnight, "
    "and doctors everywhere have kept that secret for many years now."
)
NEAR_DUPLICATE_TEXT = (
    "Washed linen sheets in nine colours, delivered to your door this week, with free returns for thirty days"
)


def make_png_upload(name):
    """Return a PNG that contains `name` as plain bytes."""
    file = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), "teal").save(file, "PNG")
    return Upload(f"{name}.png", file.getvalue() + name.encode())


def make_jsonl_upload(name, rows):
    return Upload(f"{name}.jsonl", "\n".join(map(json.dumps, rows)).encode())


ROWS = [
    {
        "id": "doomed",
        "text": MARKED_TEXT,
        "image": f"{ITEM_MARKER}-new.png",
        "category": "violation",
        **{
            name: f"{ITEM_MARKER}-{name}"
            for name in ("group", "language", "translation_key", "tags", "shop", "channel")
        },
    },
    {"id": "007", "text": '髙級な緑茶です。\r\n\t"産地" \\N 🍵', "image": "tea.png", "category": "safe"},
    {"id": "near-1", "text": f"{NEAR_DUPLICATE_TEXT}.", "category": "safe", "tags": "home"},
    {"id": "near-2", "text": f"{NEAR_DUPLICATE_TEXT}!", "category": "safe"},
    {"id": "near-3", "text": f"{NEAR_DUPLICATE_TEXT}?", "category": "safe"},
    *({"id": f"claim-{n}", "text": f"Lose {n} kilos by noon.", "category": "violation"} for n in range(3, 9)),
]
IMAGES = [make_png_upload(f"{ITEM_MARKER}-new"), make_png_upload("tea")]


def seed_all_tables(workspace):
    """Seed `workspace` and return it. The release v0 lacks `doomed`, and v1 and v2 contain it."""
    workspace.projects.create("ads")
    for name, role in {
        "owner": "owner",
        "engineer": "engineer",
        "first": "annotator",
        PERSON_NAME: "annotator",
    }.items():
        workspace.people.add("ads", name, role)
    workspace.accounts.change("owner", is_admin=True)
    owner = workspace.acting_as("owner")
    _seed_annotations(workspace, owner)
    _seed_releases(owner)
    _seed_runs_and_jobs(workspace, owner)
    _seed_credentials(workspace)
    return workspace


def read_all_rows(workspace):
    """Return the set of rows of each table, by table name."""
    with workspace.database.read() as connection:
        return {name: set(stream_rows(connection, select(table))) for name, table in load_tables().tables.items()}


def _seed_annotations(workspace, owner):
    owner.projects.change_settings("ads", shown_columns=["channel"], check_rate=0)
    owner.policy.write_instructions("ads", "Flag claims that cannot be proved.")
    owner.policy.write("ads", "HEALTH-1", title="Cures", text="No promise of a cure.")
    old_row = ROWS[0] | {
        "text": f"An earlier {ITEM_MARKER} advert.",
        "image": f"{ITEM_MARKER}-old.png",
        "shop": f"{ITEM_MARKER}-before",
    }
    owner.imports.add("ads", [old_row], images=[make_png_upload(f"{ITEM_MARKER}-old")])
    owner.imports.add("ads", ROWS, images=IMAGES, update=True)
    for name in ("first", PERSON_NAME):
        annotator = workspace.acting_as(name)
        while assigned_item := annotator.desk.next("ads"):
            is_flagged = "cures" in assigned_item.content.text or "kilos" in assigned_item.content.text
            annotation = {"label": "NG", "clauses": ["HEALTH-1"]} if is_flagged else {"label": "OK"}
            annotation |= {"assignment": assigned_item.assignment, "confidence": 4, "seconds": 2.5}
            annotator.desk.submit("ads", rationale=f"At first sight: {assigned_item.content.text}", **annotation)
            annotator.desk.submit("ads", rationale=f"It says: {assigned_item.content.text}", revision=1, **annotation)
    imported_rows = [{"id": "near-1", "annotator": f"{PERSON_NAME}-abroad", "label": "OK"}]
    owner.imports.add(
        "ads", make_jsonl_upload(f"votes-{PERSON_NAME}", imported_rows), match={f"{PERSON_NAME}-abroad": ""}
    )
    owner.imports.match("ads", f"{PERSON_NAME}-abroad", PERSON_NAME)
    owner.items.tag("ads", ["doomed"], f"{ITEM_MARKER}-later")
    workspace.acting_as(PERSON_NAME).desk.set_opt_outs("ads", ["home"])


def _seed_releases(owner):
    owner.items.decide("ads", "doomed", exclude=True, rationale=f"Is {ITEM_MARKER} a plant?")
    owner.releases.create("ads", "v0", note="Model-written and model-labelled.")
    for id, rationale in {"doomed": f"{ITEM_MARKER} cures nothing.", "claim-3": "Nobody can."}.items():
        owner.items.decide("ads", id, label="NG", rationale=rationale, clauses=["HEALTH-1"])
        owner.policy.publish("ads", id, "HEALTH-1")
    owner.policy.write("ads", "HEALTH-1", title="Cures", text="No promise of a cure or of lost weight.", replaces=1)
    owner.policy.keep_affected("ads", "HEALTH-1")
    owner.releases.create("ads", "v1", note="Model-written and model-labelled.")
    owner.imports.add("ads", [{"id": f"new-{n}", "text": f"Socks in size {n}.", "gold": "OK"} for n in range(4)])
    owner.releases.create("ads", "v2", note="Model-written and model-labelled.", holdout=0.2)


def _seed_runs_and_jobs(workspace, owner):
    for version in ("v0", "v1"):
        ids = owner.releases.gold("ads", version).ids.to_pylist()
        for label in ("NG", "OK"):
            predictions = [{"id": id, "prediction": f"{ITEM_MARKER}?" if id == "doomed" else label} for id in ids]
            owner.runs.add("ads", version, make_jsonl_upload(f"always-{label}", predictions))
        owner.runs.leaderboard("ads", version)
        corpus = owner.jobs.store(
            "ads",
            Permission.SCORE,
            "corpus.txt",
            f"{MARKED_TEXT}\n\n{NEAR_DUPLICATE_TEXT}.\n".encode() if version == "v1" else b"Lose weight.\n",
        )
        owner.scans.run_on_uploads("ads", version, [corpus.id])
    predictions = [{"id": id, "prediction": "OK"} for id in owner.releases.gold("ads", "v2").ids.to_pylist()]
    workspace.acting_as("engineer").runs.add("ads", "v2", predictions, split="holdout", name="submission")
    owner.duplicates.find("ads")
    owner.duplicates.mark("ads", "near-1", "near-2")
    owner.duplicates.mark("ads", "doomed", "claim-4")
    with MockEndpoint(lambda request: make_verdict("OK", f"It says {request.data}")) as model:
        owner.judges.add_endpoint("Local", base_url=model.url, model="judge-1")
        for version in ("v0", "v1"):
            owner.judges.work("ads", owner.judges.begin("ads", LlmTaskKind.RUN, "Local", {"version": version}))
    arguments = {"version": None, "format": "jsonl", "content": "history"}
    owner.jobs.wait("ads", owner.jobs.begin("ads", Permission.REVIEW, "releases.download", "Votes", arguments), 0)
    drafts = [{"id": f"draft-{n}", "text": f"Candles in a box of {n}.", "label": "OK"} for n in range(12)]
    owner.imports.add("ads", drafts, silver=True, model="drafter-1")
    owner.audits.start("ads", limit=0.4, errors=0)
    annotate_all(workspace.acting_as("first"))
    workspace.acting_as(PERSON_NAME).desk.next("ads")


def _seed_credentials(workspace):
    workspace.accounts.server_secret()
    workspace.acting_as(PERSON_NAME).accounts.create_token(f"{PERSON_NAME}'s laptop")
    workspace.acting_as(PERSON_NAME).accounts.set_preferences({"blur": True})
    with suppress(InvalidInputError):
        workspace.accounts.sign_in(PERSON_NAME, "a wrong guess", address="127.0.0.1")
