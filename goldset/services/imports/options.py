"""The options of an import."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict

from goldset.domain.text import split_list, validate_name
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.importers.image_files import ImageSource
from goldset.importers.roles import ROLES, ItemColumnMapping
from goldset.tabular.sources import Upload


class ColumnOptions(TypedDict, total=False):
    """The column for each role. None means that it is inferred from the header, and "" that there is none."""

    id: str | None
    text: str | None
    image: str | None
    answer_a: str | None
    answer_b: str | None
    model_a: str | None
    model_b: str | None
    group: str | None
    language: str | None
    translation_key: str | None
    tags: str | None
    category: str | None
    gold: str | None
    annotators: Sequence[str] | None  # a column for each annotator
    annotator: str | None  # or a row for each annotation, with `label`
    label: str | None  # of an annotation, or with `silver` the model's
    rationale: str | None
    confidence: str | None
    clauses: str | None  # a list of codes
    unknown_clauses: str | None
    clause_columns: Sequence[str] | None  # or a column for each clause
    evidence: str | None  # a JSON list of spans, or of `{clause, quote}`
    seconds: str | None
    fields: Sequence[str] | None  # a column for each named field, as `COLUMN` or `COLUMN:TYPE`


class ImportOptions(ColumnOptions, total=False):
    update: bool  # replace the stored values of existing items
    silver: bool  # the items or labels are a model's
    model: str | None  # that model's name
    match: Mapping[str, str] | None  # maps annotators in the file to members
    images: ImageSource | Sequence[ImageSource] | None  # directories, zip archives or single images
    encoding: str | None
    sheet: str | None


class ResolveOptions(TypedDict, total=False):
    id: str | None
    text: str | None  # for a file that has no ids
    label: str | None
    rationale: str | None
    category: str | None
    clauses: str | None
    evidence: str | None

    update: bool  # replace existing decisions
    reason: str | None  # the rationale of rows that have none
    encoding: str | None
    sheet: str | None


def get_requested_columns(options: Mapping[str, Any]) -> ItemColumnMapping:
    """Return the column mapping in `options`."""
    columns_by_role = {role: value for role, value in options.items() if role in ROLES}
    annotator_columns, field_columns = options.get("annotators"), options.get("fields")
    return ItemColumnMapping(
        **columns_by_role,
        annotators=annotator_columns.split(",") if isinstance(annotator_columns, str) else annotator_columns,
        clause_columns=split_list(names) if isinstance(names := options.get("clause_columns"), str) else names,
        fields=split_list(field_columns) if isinstance(field_columns, str) else field_columns,
    )


def to_import_options(columns: ItemColumnMapping) -> dict[str, Any]:
    """Return the options that select `columns` again, without inferring any field's type from other rows."""
    fields = {field.name: field for field in columns.named_fields or ()}
    entries = [
        name if fields[field_name].is_provisional else f"{name}:{fields[field_name].type}"
        for field_name, name in (columns.field_columns or {}).items()
    ]
    options = {name: value for name, value in vars(columns).items() if name in ImportOptions.__annotations__}
    return options | {"fields": entries or columns.list_field_columns()}


def get_image_sources(options: ImportOptions) -> Sequence[ImageSource]:
    images = options.get("images") or ()
    return [images] if isinstance(images, str | PathLike | Upload) else images


def get_silver_model_name(options: ImportOptions, file_name: str) -> str | None:
    """Return the model name of a silver import, which defaults to `file_name`, or None for any other import."""
    model = options.get("model")
    if model and not options.get("silver"):
        raise InvalidInputError(
            msg(
                "{model} requires {silver}; got the model {name!r} without it.",
                name=model[:100],
                model=param("model"),
                silver=param("silver"),
            ),
            field="model",
        )
    return validate_name(model or file_name[:100], field="model") if options.get("silver") else None
