"""Parse and validate the named fields that a user lists, each as `NAME` or `NAME:TYPE`."""

from collections.abc import Sequence

from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.fields import IMAGE_FIELD, TEXT_FIELD, FieldSpec, FieldType
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text, validate_name
from goldset.errors import InvalidInputError
from goldset.i18n import msg

_TYPES_BY_NAME = {field_type.value: field_type for field_type in FieldType}


def make_named_field(name: str, field_type: FieldType | None) -> FieldSpec:
    """Return a named field. Without a `field_type` it is provisionally text, until values determine its type."""
    return FieldSpec(name, field_type or FieldType.TEXT, name, is_provisional=field_type is None)


def parse_field_request(entry: str) -> FieldSpec:
    """Return the field that `entry` describes. A suffix that is not a type is part of the name."""
    name, _, suffix = entry.rpartition(":")
    field_type = _TYPES_BY_NAME.get(normalize_text(suffix)) if name else None
    return make_named_field((name if field_type else entry).strip(), field_type)


def parse_named_fields(entries: Sequence[str], kind: TaskKind) -> tuple[FieldSpec, ...]:
    """Return the validated named fields of a new project, or none if `entries` lists only the preset fields."""
    fields = tuple(map(parse_field_request, entries))
    for field in fields:
        if field.is_provisional and ":" in field.name:
            message = msg(
                "A field's type must be one of {choices}; got {entry!r}.",
                choices=", ".join(FieldType),
                entry=field.name[:100],
            )
            raise InvalidInputError(message, field="fields")
    validate_named_fields(fields, kind)
    return () if is_preset(fields) else fields


def is_preset(fields: Sequence[FieldSpec]) -> bool:
    """Return True if `fields` are the preset text, the preset image, or both in that order."""
    presets = [preset for preset in (TEXT_FIELD, IMAGE_FIELD) if any(field.name == preset.name for field in fields)]
    return len(presets) == len(fields) and all(
        field.name == preset.name and (field.is_provisional or field.type is preset.type)
        for field, preset in zip(fields, presets, strict=True)
    )


def validate_named_fields(fields: Sequence[FieldSpec], kind: TaskKind) -> None:
    """Raise `InvalidInputError` if there are too many `fields`, or if a name is invalid, repeated or reserved."""
    if len(fields) > limits.FIELDS:
        message = msg("A project can have at most {limit} fields; got {n}.", limit=limits.FIELDS, n=len(fields))
        raise InvalidInputError(message, field="fields")
    # A model receives the id, the named fields and the kind's other fields in one mapping.
    reserved_names = {"id", *(field.name for field in get_task_type(kind).fields if field.is_required)}
    seen_names: set[str] = set()
    for field in fields:
        name = normalize_text(validate_name(field.name, field="fields"))
        if name in reserved_names:
            raise InvalidInputError(msg("The field name {name!r} is reserved.", name=field.name), field="fields")
        if name in seen_names:
            raise InvalidInputError(msg("The field {name!r} is listed twice.", name=field.name), field="fields")
        seen_names.add(name)


def format_fields(fields: Sequence[FieldSpec]) -> str:
    """Return `fields` as a user would list them, with a type only where it is not text."""
    return ", ".join(field.name if field.type is FieldType.TEXT else f"{field.name}:{field.type}" for field in fields)
