"""Load the demo project from `seeds/`, using only the public API."""

import csv
import json

from goldset.domain.enums import Role
from goldset.domain.evidence import locate_quote
from goldset.paths import SEEDS
from goldset.workspace.root import Workspace

PROJECT = "demo"
OWNER = "demo-owner"
MEMBER_ROLES = {
    OWNER: Role.OWNER,
    "demo-engineer": Role.ENGINEER,
    "demo-annotator-1": Role.ANNOTATOR,
    "demo-annotator-2": Role.ANNOTATOR,
    "demo-annotator-3": Role.ANNOTATOR,
}
_FIELDS = ("headline", "description", "banner:image")
_RELEASE_NOTES = {
    "v1": "The first set. Model-written and model-labelled.",
    "v2": "More disputes settled, two labels overruled.",
}


def populate_demo(workspace: Workspace) -> None:
    """Create the demo project. No demo user is an admin, since anyone who reaches a demo can sign in as any of them."""
    workspace.projects.create(PROJECT)
    for name, role in MEMBER_ROLES.items():
        workspace.people.add(PROJECT, name, role)
    owner = workspace.acting_as(OWNER)
    owner.projects.change_settings(PROJECT, shown_columns=["channel"], target_size=200)
    owner.policy.import_file(PROJECT, SEEDS / "policy.md")
    owner.imports.add(PROJECT, SEEDS / "items.csv", fields=_FIELDS, images=SEEDS / "banners")
    owner.imports.add(PROJECT, SEEDS / "votes.csv")
    for version, note in _RELEASE_NOTES.items():
        _apply_decisions(owner, version)
        owner.releases.create(PROJECT, version, note=note, skip_unsettled=True)
    owner.runs.add(PROJECT, "v1", SEEDS / "runs/small-model.csv")
    for run in ("keyword-filter", "small-model", "large-model"):
        owner.runs.add(PROJECT, "v2", SEEDS / f"runs/{run}.csv")
    owner.duplicates.find(PROJECT)
    owner.imports.add(PROJECT, SEEDS / "silver.csv", silver=True, model="demo-drafter")


def _apply_decisions(owner: Workspace, version: str) -> None:
    with (SEEDS / "decisions.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["release"] != version:
                continue
            values = owner.items.get(PROJECT, row["id"]).content.fields
            quotes = json.loads(row["evidence"] or "[]")
            owner.items.decide(
                PROJECT,
                row["id"],
                label=row["label"],
                rationale=row["rationale"],
                clauses=[code for code in row["clauses"].split(";") if code],
                evidence=[span for entry in quotes if (span := locate_quote(entry["quote"], values, entry["clause"]))],
            )
