"""Routes for items, decisions and imports.

An item's id can be any text, so it is never part of a path. Each import runs as a job, and is atomic.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

from marshmallow import fields
from werkzeug.datastructures import FileStorage

from goldset.api.fields import (
    make_boolean_field,
    make_choice_field,
    make_evidence_field,
    make_file_field,
    make_file_list_field,
    make_integer_field,
    make_pagination_fields,
    make_string_field,
    make_string_list_field,
)
from goldset.api.jobs import JobResponse, make_wait_fields, start_job, store_upload
from goldset.api.operations import RouteGroup
from goldset.domain import limits
from goldset.domain.enums import Category, DisputeReason, GoldSource, State
from goldset.domain.fields import CONTENT_COLUMN_NAMES
from goldset.domain.permissions import Permission
from goldset.domain.text import parse_matches
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.jobs.files import sanitize_file_name
from goldset.request_context import g
from goldset.serialization import JsonEncodeError, encode_json
from goldset.services.items.detail import Item
from goldset.services.items.queries import ItemSubset, ItemSummary
from goldset.services.paging import Page

item_routes = RouteGroup("items", "The gold owner's view of items.")

_FILTER_FIELDS = {
    "q": make_string_field("Words that must all be in its id, text, group or answers."),
    "state": make_choice_field(State),
    "reason": make_choice_field(DisputeReason, "Why it is disputed."),
    "origin": make_choice_field(GoldSource, "How it became gold."),
    "category": make_choice_field([*Category, "none"]),
    "label": make_string_field("Its gold label or, while it has none, the label of any of its annotations."),
    "clause": make_string_field(),
    "tag": make_string_field(),
    "annotator": make_string_field("A name or a pseudonym."),
    "only": make_choice_field(ItemSubset),
}


@item_routes.get(
    "/items",
    Permission.REVIEW,
    Page[ItemSummary],
    query=_FILTER_FIELDS | make_pagination_fields(),
    operation_id="items_index",
)
def list_items(project: str, **filters: Any) -> Any:
    """List the items that match the filters, in import order."""
    return g.workspace.items.list(project, **filters)


@item_routes.get(
    "/item", Permission.REVIEW, Item, query={"id": make_string_field(required=True)}, operation_id="items_show"
)
def get_item(project: str, id: str) -> Any:
    """Read an item, with all its annotations and decisions."""
    return g.workspace.items.get(project, id)


decision_routes = RouteGroup("decisions", "The gold owner's decisions on items.")

_ID_FIELDS = {
    "id": make_string_field(required=True),
    "base_revision": make_integer_field(
        "The item's `revision` when you read it. If it has changed since, the response is 409."
    ),
}
_ID_LIST_FIELDS = {
    "ids": make_string_list_field(required=True),
    "base_revisions": fields.Dict(
        make_string_field(),
        make_integer_field(),
        metadata={"description": "Each item's `revision`, by id. If one has changed, the response is 409."},
    ),
}
_DECISION_FIELDS = {
    **_ID_FIELDS,
    "label": make_string_field("The gold label. Omit it only with `exclude`."),
    "exclude": make_boolean_field(),
    "rationale": make_string_field(required=True),
    "category": make_choice_field([*Category, ""], "Default: the item's current category. An empty string clears it."),
    "clauses": make_string_list_field("The codes of the clauses that apply."),
    "evidence": make_evidence_field(),
}


class ChangedCountResponse(TypedDict):
    changed: int


@decision_routes.post("/decisions", Permission.DECIDE, json=_DECISION_FIELDS, operation_id="decisions_decide")
def decide_item(project: str, **decision: Any) -> None:
    """Set the gold label of an item in any state, or exclude the item."""
    g.workspace.items.decide(project, **decision)


@decision_routes.post("/decisions/undo", Permission.DECIDE, json=_ID_FIELDS, operation_id="decisions_undo")
def undo_decision(project: str, id: str, **options: Any) -> None:
    """Revert an item's last decision."""
    g.workspace.items.undo(project, id, **options)


@decision_routes.post(
    "/items/reopen", Permission.DECIDE, ChangedCountResponse, json=_ID_LIST_FIELDS, operation_id="decisions_reopen"
)
def reopen_items(project: str, ids: list[str], **options: Any) -> ChangedCountResponse:
    """Start a new round of annotation for the items."""
    return ChangedCountResponse(changed=g.workspace.items.reopen(project, ids, **options))


@decision_routes.post("/items/one-more-vote", Permission.DECIDE, json=_ID_FIELDS, operation_id="decisions_ask_one_more")
def request_extra_annotation(project: str, id: str, **options: Any) -> None:
    """Request one more annotation for an item, and keep its existing annotations."""
    g.workspace.items.ask_one_more(project, id, **options)


@decision_routes.post(
    "/items/category",
    Permission.DECIDE,
    ChangedCountResponse,
    json={**_ID_LIST_FIELDS, "category": make_choice_field([*Category, ""], required=True)},
    operation_id="decisions_set_category",
)
def set_category(project: str, ids: list[str], category: str, **options: Any) -> ChangedCountResponse:
    """Set the category of the items."""
    return ChangedCountResponse(changed=g.workspace.items.set_category(project, ids, category, **options))


import_routes = RouteGroup("imports", "Imports of items, annotations, gold labels and decisions.")

_COLUMN_ROLES = (
    *("id", *CONTENT_COLUMN_NAMES, "model_a", "model_b", "group", "language", "translation_key"),
    *("tags", "category", "gold", "annotator", "label", "rationale", "confidence", "clauses", "seconds"),
    *("unknown_clauses", "evidence"),
)
_COLUMN_DESCRIPTION = "The column for this role, if it cannot be inferred from the header."
_IMPORT_FIELDS = {
    **{role: make_string_field(_COLUMN_DESCRIPTION) for role in _COLUMN_ROLES},
    "fields": make_string_list_field("One column for each named field, as `COLUMN` or `COLUMN:TYPE`."),
    "annotators": make_string_list_field("One column for each annotator."),
    "clause_columns": make_string_list_field("One column for each clause: 1, 0, or empty for unknown."),
    "update": make_boolean_field(
        "Replace the stored values of a known id. Only the owner's import changes existing items."
    ),
    "match": make_string_list_field(
        "NAME=MEMBER for an annotator who is a member, or NAME= for one who only shares a member's name."
    ),
    "silver": make_boolean_field("The items or labels are a model's."),
    "model": make_string_field("That model's name."),
    "dry_run": make_boolean_field(),
}
_FILE_FIELDS = {
    "file": make_file_field("A table in any format that goldset reads.", required=True),
    "encoding": make_string_field(),
    "sheet": make_string_field(),
}
_ROW_FIELDS = {"rows": fields.List(fields.Dict(), required=True, metadata={"description": "An object for each row."})}
_DECISION_FILE_FIELDS = {
    **{role: make_string_field(_COLUMN_DESCRIPTION) for role in ("id", "label", "clauses", "evidence")},
    "reason": make_string_field("The rationale, for rows that have none."),
    "update": make_boolean_field("Replace existing decisions. A value that was since replaced is never restored."),
    "dry_run": make_boolean_field(),
}


@import_routes.post(
    "/imports",
    Permission.IMPORT,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    form={**_FILE_FIELDS, "images": make_file_list_field("Images, or zips of them."), **_IMPORT_FIELDS},
    operation_id="imports_import_file",
)
def import_file(
    project: str, wait: int, file: FileStorage, images: Sequence[FileStorage] = (), **options: Any
) -> JobResponse:
    """Import a file. Importing the same file again changes nothing."""
    options["match"] = parse_matches(options.get("match", ()))
    arguments = {
        "file": store_upload(project, file),
        "images": [store_upload(project, image) for image in images],
        "choices": options,
    }
    return start_job(project, "imports.import_file", _format_import_title(file.filename), arguments, wait)


@import_routes.post(
    "/items",
    Permission.IMPORT,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    json=_ROW_FIELDS | _IMPORT_FIELDS,
    operation_id="imports_import_rows",
)
def import_rows(project: str, wait: int, rows: list[Any], **options: Any) -> JobResponse:
    """Import rows, as if they were a JSON file."""
    options["match"] = parse_matches(options.get("match", ()))
    try:
        stored_file = g.workspace.jobs.store(project, g.permission, "rows.json", encode_json(rows))
    except JsonEncodeError as error:
        message = msg("This JSON is nested deeper than the limit of {limit} levels.", limit=limits.JSON_DEPTH)
        raise InvalidInputError(message, field="rows") from error
    arguments = {"file": stored_file.id, "images": [], "choices": options}
    return start_job(project, "imports.import_file", _format_import_title(stored_file.name), arguments, wait)


@import_routes.post(
    "/decisions/file",
    Permission.DECIDE,
    JobResponse,
    status=202,
    query=make_wait_fields(),
    form=_FILE_FIELDS | _DECISION_FILE_FIELDS,
    operation_id="imports_resolve",
)
def import_decisions(project: str, wait: int, file: FileStorage, **options: Any) -> JobResponse:
    """Import decisions from a table of ids and labels."""
    arguments = {"file": store_upload(project, file), "choices": options}
    return start_job(project, "imports.resolve_file", _format_import_title(file.filename), arguments, wait)


def _format_import_title(file_name: str | None) -> str:
    return msg("Importing {name}", name=sanitize_file_name(file_name or ""))
