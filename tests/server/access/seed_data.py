"""Seeds a project that uses every feature, with markers in the data that must stay hidden."""

import hashlib

import goldset

# Hidden from annotators, and hidden from engineers too.
ANNOTATOR_HIDDEN_MARKER, HOLDOUT_MARKER = "blinded", "heldout"
PROBE_ID = f"{ANNOTATOR_HIDDEN_MARKER}-probe"  # the one id that requests name, so a response may repeat it
GOLD_IDS = [f"{ANNOTATOR_HIDDEN_MARKER}-{n}" for n in range(16)]
OPEN_IDS = [PROBE_ID, *(f"{ANNOTATOR_HIDDEN_MARKER}-open-{n}" for n in range(5))]
ROLES_BY_USER = {
    "owner": "owner",
    "engineer": "engineer",
    "annotator": "annotator",
    f"{ANNOTATOR_HIDDEN_MARKER}-colleague": "annotator",
}

# What a route's variables, query and form could be. A name that is not here gets "x".
REQUEST_VALUES = {
    "project": ["ads"],
    "version": ["v2", "v1"],
    "before": ["v1"],
    "to": ["v2"],
    "code": ["A-1"],
    "id": [PROBE_ID],
    "ids": [[PROBE_ID]],
    "assignment": [1],
    "label": ["OK"],
    "confidence": [5],
    "rationale": ["It reads well."],
    "name": ["annotator"],
    "format": ["jsonl"],
    "content": ["items"],
    "job": [1],
    "rows": [[{"id": "row", "text": "A new row"}]],
    "tags": [[]],
    "predictions": [["run:1"]],
    "run": [1, 2],
}


def seed_database(db):
    """Seed the database at `db`, and return the ids of the holdout items."""
    with goldset.open(db) as workspace:
        for project, roles in {"ads": ROLES_BY_USER, "other": {"outsider": "owner"}}.items():
            workspace.projects.create(project, quorum=3)
            for name, role in roles.items():
                workspace.people.add(project, name, role)
        owner = workspace.acting_as("owner")
        for code in ("A-1", "A-2"):
            owner.policy.write("ads", code, title=f"Clause {code}")
        owner.imports.add("ads", [_make_item(id) for id in GOLD_IDS])
        for name in ("annotator", f"{ANNOTATOR_HIDDEN_MARKER}-colleague"):
            desk, rationale = workspace.acting_as(name).desk, f"Said by {name}"
            while assigned_item := desk.next("ads"):
                desk.submit("ads", assignment=assigned_item.assignment, label="OK", confidence=4, rationale=rationale)
        decide_items(owner, GOLD_IDS, is_flipped=False, rationale=ANNOTATOR_HIDDEN_MARKER)
        owner.imports.add("ads", [_make_item(id) for id in OPEN_IDS])
        owner.imports.add(
            "ads", [{"id": OPEN_IDS[-1], "label": "NG"}], silver=True, model=f"{ANNOTATOR_HIDDEN_MARKER}-model"
        )
        owner.releases.create("ads", "v1", holdout=0.4)
        return [row.id for row in owner.items.list("ads", only="holdout").rows]


def decide_items(owner, ids, *, is_flipped, rationale):
    """Decide items in pairs, one NG and one OK. `is_flipped` swaps each pair's labels, which preserves every total."""
    for n, id in enumerate(ids[: len(ids) // 2 * 2]):
        label, category, clause = ("NG", "violation", "A-1") if n % 2 != is_flipped else ("OK", "trap", "A-2")
        owner.items.decide(
            "ads", id, label=label, category=category, clauses=[clause], rationale=f"{rationale} {label}"
        )


def import_annotations(owner, ids, *, is_flipped, rationale):
    """Import another annotator's annotations. `is_flipped` inverts their labels."""
    rows = [
        {
            "id": id,
            "annotator": f"{ANNOTATOR_HIDDEN_MARKER}-import",
            "label": label,
            "rationale": f"{rationale} {label}",
        }
        for n, id in enumerate(ids)
        for label in ["NG" if n % 2 != is_flipped else "OK"]
    ]
    owner.imports.add("ads", rows)


def _make_item(id):
    text = f"Visible text {hashlib.sha256(id.encode()).hexdigest()}"  # unlike the others, so no two are duplicates
    return {
        "id": id,
        "text": text,
        "group": f"{id}-group",
        "translation_key": f"{id}-key",
        f"{ANNOTATOR_HIDDEN_MARKER}_note": id,
    }
