"""Select the columns of an import's named fields, and infer their types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.field_requests import (
    format_fields,
    is_preset,
    make_named_field,
    parse_field_request,
    validate_named_fields,
)
from goldset.domain.fields import FieldSpec, FieldType
from goldset.domain.text import split_list
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.importers.conversations import CONVERSATION_PATTERN
from goldset.importers.field_values import split_field_objects
from goldset.importers.images import SUFFIXES
from goldset.importers.roles import ItemColumnMapping
from goldset.tabular.arrays import is_non_blank, to_numpy
from goldset.tabular.columns import SYNONYMS, find_column, format_names, normalize_heading, resolve_column
from goldset.tabular.table import Table

_OBJECT_COLUMN = "fields"
_IMAGE_NAME_PATTERN = rf"(?i)^[^\n]+\.(?:{'|'.join(suffix[1:] for suffix in SUFFIXES)})\s*$"


def _normalize_headings(headings: str) -> frozenset[str]:
    return frozenset(map(normalize_heading, headings.split()))


_CONVERSATION_HEADINGS = _normalize_headings(
    "messages conversation conversations chat dialogue dialog 会話 対話 会話履歴"
)
_CONTENT_HEADINGS = _normalize_headings(
    "response completion reply description headline title subject caption context system_prompt model_response "
    "assistant_response bot_response landing_page landing_page_text lp_text ad_title ad_headline ad_description "
    "見出し 説明文 説明 タイトル 件名 応答 返答 返信 応答文 回答文 キャッチコピー 広告見出し 広告タイトル 商品説明 "
    "ランディングページ lp本文"
)
# These headings are also used for labels and codes, so their columns count as content only if a cell is longer.
_AMBIGUOUS_CONTENT_HEADINGS = _normalize_headings("answer output generation assistant 回答 出力") | {*SYNONYMS["text"]}
_MAX_LABEL_CHARACTERS = 12


@dataclass(frozen=True)
class ProjectFields:
    """The state of the target project that determines how a file's content is read."""

    named_fields: tuple[FieldSpec, ...] = ()
    has_items: bool = False
    shown_columns: Collection[str] = ()


NEW_PROJECT = ProjectFields()


class ContentOptions(TypedDict, total=False):
    text: str | None
    fields: Sequence[str] | None


class AmbiguousContentError(InvalidInputError):
    """Several columns look like content. `suggested_options` are the import options to preselect."""

    suggested_options: ContentOptions


def select_field_columns(
    table: Table, columns: ItemColumnMapping, kind: TaskKind, project: ProjectFields
) -> ItemColumnMapping:
    """Return `columns` with the project's named fields as they are after the import, and the column of each.

    A project's fields are read from the columns that have their names. A new name in `columns.fields` is appended,
    or replaces the list if the project has no items.
    """
    requests = [field for entry in columns.fields or () for field in _resolve_request(table, entry)]
    has_preset_columns = bool(columns.text or columns.image)
    if requests and has_preset_columns:
        raise _make_preset_column_error(columns, requests)
    if _has_field_objects(table, columns, requests, project):
        cells_by_name = split_field_objects(table[_OBJECT_COLUMN], limits.FIELDS + 1)
        fields = project.named_fields or tuple(make_named_field(name, None) for name in cells_by_name)
        return _set_fields(replace(columns, field_object=_OBJECT_COLUMN), fields, cells_by_name, kind, project)
    if columns.fields is None and not (columns.text or project.named_fields or project.has_items):
        requests = _infer_conversation_fields(table, columns)
    validate_named_fields(requests, kind)
    if not project.named_fields and is_preset(requests):
        text, image = (role if any(field.name == role for field in requests) else "" for role in ("text", "image"))
        return replace(columns, text=text, image=image) if requests else columns
    if has_preset_columns and not requests:
        raise _make_preset_column_error(columns, project.named_fields)
    fields = _merge_fields(project, requests)
    field_columns = {field.name: name for field in fields if (name := _find_field_column(table, field.name))}
    cells_by_name = {field_name: table[name] for field_name, name in field_columns.items()}
    return _set_fields(replace(columns, field_columns=field_columns), fields, cells_by_name, kind, project)


def check_field_change(project: ProjectFields, fields: Sequence[FieldSpec]) -> None:
    """Raise `InvalidInputError` unless the stored items of `project` can be read with the named `fields`."""
    old_fields = project.named_fields
    is_extension = len(fields) >= len(old_fields) and all(
        old.name == new.name and (old.is_provisional or old.type is new.type)
        for old, new in zip(old_fields, fields, strict=False)
    )
    if not project.has_items or (is_extension and bool(old_fields) == bool(fields)):
        return
    message = msg(
        "The project's items have the fields {old}, which cannot change to {new}. Import this file into a new project.",
        old=format_fields(old_fields) or "text, image",
        new=format_fields(fields) or "text, image",
    )
    raise InvalidInputError(message, field="fields")


def check_unused_content(
    table: Table, columns: ItemColumnMapping, unused_columns: Sequence[str], project: ProjectFields
) -> None:
    """Raise `InvalidInputError` if inference has left content in `unused_columns`, where nobody would see it."""
    candidates = [name for name in unused_columns if name not in project.shown_columns]
    content_columns = list_content_columns(table, candidates)
    if project.named_fields:
        _check_missing_fields(table, columns, candidates, content_columns)
        return
    selected_columns = [name for name in (columns.text, columns.image, *(columns.field_columns or {}).values()) if name]
    if not content_columns or not (selected_columns or (len(content_columns) > 1 and not project.has_items)):
        return
    image_columns = [name for name in candidates if infer_field_type(name, table[name]) is FieldType.IMAGE]
    names = [name for name in table.header if name in {*selected_columns, *content_columns, *image_columns}]
    if project.has_items:
        message = msg(
            "These columns look like content, but the project's items have only one text: {names}. To store the "
            "others as hidden metadata, select the text column: {text}.",
            names=format_names(names),
            text=param("text", columns.text or ""),
        )
    else:
        message = msg(
            "These columns look like content: {names}. To show them all to annotators and models, set {fields}. To "
            "show only one, and store the others as hidden metadata, select it as {text}.",
            names=format_names(names),
            fields=param("fields", ",".join(names[: limits.FIELDS])),
            text=param("text"),
        )
    error = AmbiguousContentError(message, field="fields")
    error.suggested_options = {"text": columns.text or ""} if project.has_items else {"fields": names}
    raise error


def make_missing_fields_error(table: Table, fields: Sequence[FieldSpec]) -> InvalidInputError:
    message = msg(
        "{file} has no column for any of the project's fields: {names}. Its columns are: {columns}.",
        file=table.name,
        names=format_fields(fields),
        columns=format_names(table.header),
    )
    return InvalidInputError(message, field="fields")


def build_field_notes(table: Table, columns: ItemColumnMapping, metadata_columns: Sequence[str]) -> list[str]:
    """Return notes about the named fields that have no column, and about content that is stored as metadata."""
    if not columns.field_columns:
        return []
    notes: list[str] = []
    if missing_names := [field.name for field in columns.named_fields or () if field.name not in columns.field_columns]:
        notes.append(msg("This file has no column for these fields: {names}.", names=format_names(missing_names)))
    image_column = next((name for name in metadata_columns if normalize_heading(name) in SYNONYMS["image"]), None)
    if names := [*list_content_columns(table, metadata_columns), *filter(None, [image_column])]:
        notes.append(
            msg(
                "These columns look like content, but are stored only as metadata: {names}. To show them, list "
                "them in {fields}.",
                names=format_names(names),
                fields=param("fields"),
            )
        )
    return notes


def list_content_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Return those of `names` whose heading and values suggest text or a conversation that annotators should see."""

    def is_content(name: str) -> bool:
        heading = normalize_heading(table.duplicate_headings.get(name, name)).rstrip("0123456789")
        if heading in _CONTENT_HEADINGS:
            return bool(is_non_blank(table[name]).any())
        if heading in _AMBIGUOUS_CONTENT_HEADINGS:
            return bool((to_numpy(pc.utf8_length(table[name])) > _MAX_LABEL_CHARACTERS).any())
        return _holds_conversations(name, table[name].slice(0, 1000))

    return [name for name in names if is_content(name)]


def infer_field_type(name: str, cells: pa.ChunkedArray) -> FieldType | None:
    """Return the type of the field `name` that has `cells`, or None if they are all blank.

    Half of the values suffice, so that a malformed one is reported and does not turn the field into text.
    """
    if not is_non_blank(cells).any():
        return None
    if _holds_conversations(name, cells):
        return FieldType.MESSAGES
    is_image = normalize_heading(name) in SYNONYMS["image"] or _mostly_matches(cells, _IMAGE_NAME_PATTERN)
    return FieldType.IMAGE if is_image else FieldType.TEXT


def _holds_conversations(name: str, cells: pa.ChunkedArray) -> bool:
    if normalize_heading(name) in _CONVERSATION_HEADINGS:
        return bool(to_numpy(pc.match_substring_regex(cells, r"""^\s*(?:\[\s*["'{]|\{\s*["'])""")).any())
    return _mostly_matches(cells, CONVERSATION_PATTERN)


def _mostly_matches(cells: pa.ChunkedArray, pattern: str) -> bool:
    match_count = int(to_numpy(pc.match_substring_regex(cells, pattern)).sum())
    return match_count > 0 and 2 * match_count >= int(is_non_blank(cells).sum())


def _resolve_request(table: Table, entry: str) -> list[FieldSpec]:
    """Return the fields in `entry`, named as in the header. It is split at commas, unless it names one column."""
    parts = [entry] if parse_field_request(entry).name in table.columns else split_list(entry)
    return [
        replace(field, name=(name := resolve_column(table, field.name, field="fields")), caption=name)
        for field in map(parse_field_request, parts)
    ]


def _find_field_column(table: Table, field_name: str) -> str | None:
    is_present = normalize_heading(field_name) in map(normalize_heading, table.header)
    return resolve_column(table, field_name, field="fields") if is_present else None


def _has_field_objects(
    table: Table, columns: ItemColumnMapping, requests: Sequence[FieldSpec], project: ProjectFields
) -> bool:
    """Return True if each row's fields are one JSON object in the column `fields`, as the API returns them."""
    if _OBJECT_COLUMN not in table.columns or not _mostly_matches(table[_OBJECT_COLUMN], r"^\s*\{"):
        return False
    if columns.fields is not None:
        return [field.name for field in requests] == [_OBJECT_COLUMN]
    if columns.text or columns.image:
        return False
    return bool(project.named_fields) or not (project.has_items or find_column(table, "text"))


def _infer_conversation_fields(table: Table, columns: ItemColumnMapping) -> list[FieldSpec]:
    """Return a field for the file's conversation and one for its image, or none if its content is no conversation."""
    used_columns = columns.get_used_columns()
    text_column = find_column(table, "text", excluded=used_columns)
    names = [text_column] if text_column else [name for name in table.header if name not in used_columns]
    conversations = [name for name in names if _holds_conversations(name, table[name].slice(0, 1000))]
    if not conversations:
        return []
    image_column = columns.infer_roles(table, "image").image
    return [
        make_named_field(conversations[0], FieldType.MESSAGES),
        *([make_named_field(image_column, FieldType.IMAGE)] if image_column else []),
    ]


def _merge_fields(project: ProjectFields, requests: Sequence[FieldSpec]) -> tuple[FieldSpec, ...]:
    """Return the project's fields followed by the new ones in `requests`, with the types that `requests` declares."""
    fields = {field.name: field for field in project.named_fields}
    names_by_heading = {normalize_heading(name): name for name in fields}
    requested_fields: dict[str, FieldSpec] = {}
    for request in requests:
        name = request.name if request.name in fields else names_by_heading.get(normalize_heading(request.name))
        field = replace(request, name=name, caption=name) if name else request
        requested_fields[field.name] = fields[name] if name and request.is_provisional else field
    is_replacement = not project.has_items and not requested_fields.keys() <= fields.keys()
    return tuple((requested_fields if is_replacement else fields | requested_fields).values())


def _set_fields(
    columns: ItemColumnMapping,
    fields: Sequence[FieldSpec],
    cells_by_name: Mapping[str, pa.ChunkedArray],
    kind: TaskKind,
    project: ProjectFields,
) -> ItemColumnMapping:
    """Return `columns` with `fields` as its content, after inferring the provisional types from `cells_by_name`."""
    typed_fields = tuple(
        make_named_field(field.name, infer_field_type(field.name, cells_by_name[field.name]))
        if field.is_provisional and field.name in cells_by_name
        else field
        for field in fields
    )
    validate_named_fields(typed_fields, kind)
    check_field_change(project, typed_fields)
    return replace(columns, named_fields=typed_fields, text="", image="")


def _check_missing_fields(
    table: Table, columns: ItemColumnMapping, candidates: Sequence[str], content_columns: Sequence[str]
) -> None:
    """Raise `InvalidInputError` if a field has no column, and one of `candidates` may be it under another heading."""
    if not columns.field_columns:
        return
    for field in columns.named_fields or ():
        if field.name in columns.field_columns:
            continue
        same_type_columns = [
            name
            for name in (candidates if field.type is FieldType.IMAGE else content_columns)
            if infer_field_type(name, table[name]) is field.type
        ]
        if matches := get_close_matches(field.name, candidates, 1, 0.8) or same_type_columns:
            message = msg(
                "{file} has no column for the field {name!r}, and its column {column!r} would be hidden metadata. "
                "Rename that column, or list the columns to read with {fields}.",
                file=table.name,
                name=field.name,
                column=matches[0],
                fields=param("fields"),
            )
            raise InvalidInputError(message, field="fields")


def _make_preset_column_error(columns: ItemColumnMapping, fields: Sequence[FieldSpec]) -> InvalidInputError:
    role = "text" if columns.text else "image"
    message = msg(
        "{parameter} cannot be combined with named fields ({names}). List the column {column!r} in {fields}.",
        parameter=param(role),
        names=format_fields(fields),
        column=getattr(columns, role),
        fields=param("fields"),
    )
    return InvalidInputError(message, field=role)
