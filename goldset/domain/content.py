"""The content of an item: the values of its fields."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from goldset.domain.fields import ALL_FIELDS, ANSWER_FIELDS, QUERY_FIELD, FieldSpec, FieldType

EXCERPT_LENGTH = 300  # the number of characters of each field that lists show
_INSTRUCTION_ROLES = frozenset(("system", "developer"))


class ImageDigest(str):
    """The value of an image field: the SHA-256 of the image's bytes."""


@dataclass(frozen=True, slots=True)
class Turn:
    """One message of a conversation. The last turn is the one that is judged."""

    role: str
    content: str


# None is an empty field.
FieldValue = str | tuple[Turn, ...] | None
FieldValues = Mapping[str, FieldValue]


@dataclass(frozen=True, slots=True)
class Content:
    """What an annotator or a model sees of an item.

    `fields` has every field by name, in display order, for presets too. To construct it, pass only the named fields.
    With named fields, `text` and `image` are a summary of them: see `summarize_fields`.
    """

    text: str
    image: str | None = None  # the SHA-256 of its bytes
    query: str | None = None  # a relevance item's group
    answer_a: str | None = None
    answer_b: str | None = None
    shown: Mapping[str, str] = field(default_factory=dict)  # the metadata columns marked as shown
    fields: FieldValues = field(default_factory=dict)

    def __post_init__(self) -> None:
        preset = {spec.name: value for spec in ALL_FIELDS if (value := getattr(self, spec.name))}
        if self.image:
            preset["image"] = ImageDigest(self.image)
        if self.fields:
            query = {QUERY_FIELD.name: self.query} if self.query else {}
            answers = {spec.name: preset[spec.name] for spec in ANSWER_FIELDS if spec.name in preset}
            preset = {**query, **self.fields, **answers}
        object.__setattr__(self, "fields", preset)


def deserialize_field_values(specs: Sequence[FieldSpec], data: Mapping[str, Any] | None) -> dict[str, FieldValue]:
    """Return a value for each of `specs` from `data`, the JSON object that `serialize_field_values` stored."""
    values: dict[str, FieldValue] = {}
    for spec in specs:
        value = data.get(spec.name) if data else None
        if value and spec.type is FieldType.MESSAGES:
            value = tuple(Turn(turn["role"], turn["content"]) for turn in value)
        elif value and spec.type is FieldType.IMAGE:
            value = ImageDigest(value)
        values[spec.name] = value or None
    return values


def serialize_field_values(values: FieldValues) -> dict[str, Any]:
    """Return `values` as a JSON object, without the empty fields."""
    return {
        name: str(value) if isinstance(value, str) else [{"role": turn.role, "content": turn.content} for turn in value]
        for name, value in values.items()
        if value
    }


def iter_texts(values: FieldValues) -> Iterator[tuple[str, int | None, str]]:
    """Yield (field name, turn index, text) for each non-empty text. The turn index is None outside a conversation."""
    for name, value in values.items():
        if isinstance(value, tuple):
            yield from ((name, index, turn.content) for index, turn in enumerate(value) if turn.content)
        elif value and not isinstance(value, ImageDigest):
            yield name, None, value


def iter_comparable_texts(values: FieldValues) -> Iterator[tuple[str, str]]:
    """Yield (field name, text) as `iter_texts` does, without the system prompts that precede a judged turn."""
    for name, value in values.items():
        if isinstance(value, tuple):
            turns = [*(turn for turn in value[:-1] if turn.role.lower() not in _INSTRUCTION_ROLES), *value[-1:]]
            yield from ((name, turn.content) for turn in turns if turn.content)
        elif value and not isinstance(value, ImageDigest):
            yield name, value


def list_image_digests(values: FieldValues) -> list[str]:
    return [str(value) for value in values.values() if isinstance(value, ImageDigest)]


def summarize_fields(values: FieldValues) -> tuple[str, str | None]:
    """Return the `text` and `image` of an item with named fields: its texts, one to a line, and its first image."""
    return "\n".join(text for _, _, text in iter_texts(values)), next(iter(list_image_digests(values)), None)
