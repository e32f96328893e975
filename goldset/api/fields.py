"""Factories for the marshmallow fields of a request. A field that a request omits takes the service's default."""

from collections.abc import Iterable
from typing import Any

from flask_smorest.fields import Upload
from marshmallow import ValidationError, fields, validate
from werkzeug.datastructures import FileStorage

from goldset.domain.text import UNSTORABLE_PATTERN
from goldset.services.paging import MAX_PAGE_SIZE

Field = fields.Field[Any]

_MAX_SAFE_INTEGER = 2**53


def make_string_field(description: str = "", **options: Any) -> Field:
    return fields.String(validate=_validate_storable_text, **_add_description(description, options))


def make_string_list_field(description: str = "", **options: Any) -> Field:
    return fields.List(make_string_field(), **_add_description(description, options))


def make_choice_field(choices: Iterable[str], description: str = "", **options: Any) -> Field:
    return fields.String(
        validate=validate.OneOf([str(choice) for choice in choices]), **_add_description(description, options)
    )


def make_integer_field(
    description: str = "", *, minimum: int = 0, maximum: int = _MAX_SAFE_INTEGER, **options: Any
) -> Field:
    """Return an integer field. Pass `strict=False` for a query or form field, whose value arrives as a string."""
    return fields.Integer(
        validate=validate.Range(minimum, maximum), **_add_description(description, {"strict": True, **options})
    )


def make_float_field(description: str = "", **options: Any) -> Field:
    return fields.Float(**_add_description(description, options))


def make_boolean_field(description: str = "", **options: Any) -> Field:
    return fields.Boolean(
        truthy={True, "true", "True"}, falsy={False, "false", "False"}, **_add_description(description, options)
    )


def make_file_field(description: str = "", **options: Any) -> Field:
    upload: Field = Upload(validate=_validate_file, **_add_description(description, options))
    return upload


def make_file_list_field(description: str = "", **options: Any) -> Field:
    return fields.List(make_file_field(), **_add_description(description, options))


def make_evidence_field() -> Field:
    description = (
        "Spans, each with a cited `clause`, a `field`, the code point offsets `start` and `end` (exclusive), and in a "
        "conversation the index of the `turn`."
    )
    return fields.List(fields.Dict(), **_add_description(description, {}))


def make_pagination_fields() -> dict[str, Field]:
    return {
        "after": make_integer_field("The `next` of the previous page.", strict=False),
        "limit": make_integer_field(
            "The number of rows on a page. Default: 50.", minimum=1, maximum=MAX_PAGE_SIZE, strict=False
        ),
    }


def _add_description(description: str, options: dict[str, Any]) -> dict[str, Any]:
    return {"metadata": {"description": description} if description else {}, **options}


def _validate_file(value: object) -> None:
    if not isinstance(value, FileStorage):
        raise ValidationError("Must be an uploaded file, as with curl -F name=@path; got text.")


def _validate_storable_text(value: str) -> None:
    if UNSTORABLE_PATTERN.search(value):
        raise ValidationError("Must not contain NUL or a lone surrogate.")
