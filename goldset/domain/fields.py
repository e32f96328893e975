"""The fields of an item: the named parts that annotators and models see."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from goldset.i18n import msg


class FieldType(StrEnum):
    TEXT = "text"
    IMAGE = "image"
    MESSAGES = "messages"


@dataclass(frozen=True)
class FieldSpec:
    """One field of an item."""

    name: str  # its key in `Content.fields` and in exports
    type: FieldType
    caption: str  # describes its column on the import page
    is_required: bool = False  # a file that contains item content must have its column
    alias_of: str | None = None  # the item attribute that stores it, if it has no column of its own
    is_provisional: bool = False  # a named field that is text only until an import gives it values

    @property
    def column(self) -> str:
        """The field's role in an imported table, and its column in a release."""
        return self.alias_of or self.name


TEXT_FIELD = FieldSpec("text", FieldType.TEXT, msg("Text"))
IMAGE_FIELD = FieldSpec("image", FieldType.IMAGE, msg("Image file name"))
QUERY_FIELD = FieldSpec("query", FieldType.TEXT, msg("Query"), is_required=True, alias_of="group")
ANSWER_FIELDS = (
    FieldSpec("answer_a", FieldType.TEXT, msg("First answer"), is_required=True),
    FieldSpec("answer_b", FieldType.TEXT, msg("Second answer"), is_required=True),
)

# The fields of all task types. Content hashes, derived item ids and the stored search text depend on this order.
ALL_FIELDS = (TEXT_FIELD, IMAGE_FIELD, QUERY_FIELD, *ANSWER_FIELDS)


def deserialize_field_specs(data: Iterable[Mapping[str, str]] | None) -> tuple[FieldSpec, ...]:
    """Parse the stored fields of a project or a manifest. None gives an empty tuple."""
    return tuple(
        FieldSpec(entry["name"], FieldType(entry["type"]), entry["name"], is_provisional="is_provisional" in entry)
        for entry in data or ()
    )


def serialize_field_specs(fields: Iterable[FieldSpec]) -> list[dict[str, Any]]:
    """Return the name and type of each of `fields`, as a manifest stores them. `is_provisional` is omitted."""
    return [{"name": field.name, "type": field.type.value} for field in fields]


def list_columns(fields: Iterable[FieldSpec], field_type: FieldType | None = None) -> tuple[str, ...]:
    """Return the column names of `fields`, or of those that have the type `field_type`."""
    return tuple(field.column for field in fields if field_type in (None, field.type))


_STORED_FIELDS = tuple(field for field in ALL_FIELDS if field.alias_of is None)

CONTENT_COLUMN_NAMES = list_columns(_STORED_FIELDS)
TEXT_COLUMN_NAMES = list_columns(_STORED_FIELDS, FieldType.TEXT)
SEARCHED_COLUMN_NAMES = list_columns(ALL_FIELDS, FieldType.TEXT)
ANSWER_COLUMN_NAMES = list_columns(ANSWER_FIELDS)
