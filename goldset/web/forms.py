"""Form base classes and fields, and the display of service errors on forms."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from flask import flash, request
from flask_wtf import FlaskForm
from wtforms import Field, FieldList, HiddenField, SelectMultipleField, TextAreaField

from goldset.domain.enums import LabeledEnum
from goldset.errors import ConflictError, GoldsetError, InvalidInputError, NotFoundError, TooManyAttemptsError
from goldset.i18n import current_language, msg, translate
from goldset.services.revisions import make_revision_conflict

_CORRECTABLE_ERRORS = InvalidInputError, ConflictError, NotFoundError, TooManyAttemptsError


class Form(FlaskForm):  # type: ignore[misc]
    """Base class of all forms. Wrap field labels, descriptions and choices in `msg(...)`."""

    class Meta:
        csrf = False  # `requires` has checked the token

        @property
        def locales(self) -> list[str]:
            return [current_language.get()]


class MultilineField(TextAreaField):
    """A text area that converts the CR LF line breaks that browsers send to LF."""

    def process_formdata(self, valuelist: list[Any]) -> None:
        self.data = valuelist[0].replace("\r\n", "\n") if valuelist else ""


class CheckboxListField(SelectMultipleField):
    """A list of checkboxes whose data is an empty list when none is checked."""

    def process_formdata(self, valuelist: list[Any]) -> None:
        self.data = list(valuelist)


def build_choices(members: Iterable[LabeledEnum]) -> dict[str, str]:
    """Return a field's choices: the display name of each enum member, by value."""
    return {member.value: member.caption for member in members}


@contextmanager
def show_errors_on(form: Form) -> Iterator[None]:
    """Catch a correctable error and attach it to the field of `form` that it names, or else to the form itself."""
    try:
        yield
    except _CORRECTABLE_ERRORS as error:
        if error.field in form and not isinstance(form[error.field], FieldList):
            form[error.field].errors = [*form[error.field].errors, error.message]
            form.form_errors.extend(error.problems)
        else:
            form.form_errors.extend([error.message, *error.problems])


@contextmanager
def flash_errors() -> Iterator[None]:
    """Catch a correctable error and flash it on the next page. For actions that have a button but no form fields."""
    try:
        yield
    except _CORRECTABLE_ERRORS as error:
        _flash_error(error)


def flash_message(message: str, level: str = "success") -> None:
    """Show `message` on the next page, styled by `level`."""
    flash(translate(message), level)


def get_status_code(form: Form) -> int:
    """Return the HTTP status for a page with `form`: 409 for a stale write, 422 for other errors, else 200."""
    if "base_revision" in form.errors:
        return 409
    return 422 if form.errors else 200


def get_page_cursor() -> int | None:
    """Return the `after` query parameter: the key after which this page of a list starts."""
    return request.args.get("after", type=int)


def _flash_error(error: GoldsetError) -> None:
    flash(translate(error.message)[:500], "error")  # truncated to fit the session cookie


class EditForm(Form):
    """Rejects a submission if a stored value has changed since the page was rendered.

    Construct it with the stored values on POST as well as on GET. After a conflict, edited fields keep their input,
    the other fields show the stored values, and the form can be submitted again.
    """

    base_revision = HiddenField()  # a digest of each field's stored value

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        fields = [field for field in self if field is not self.base_revision]
        digests = [_hash_value(field.object_data) for field in fields]
        self._stale_fields: list[Field] = []
        for field, digest, base_digest in zip(fields, digests, (self.base_revision.data or "").split(), strict=False):
            if digest != base_digest and digest != _hash_value(field.data):
                self._stale_fields.append(field)
                if _hash_value(field.data) == base_digest:
                    field.process(None, field.object_data)
                    field.raw_data = None
        self.base_revision.data = " ".join(digests)

    def validate(self, *args: Any, **kwargs: Any) -> bool:
        if not self._stale_fields:
            return bool(super().validate(*args, **kwargs))
        self.base_revision.errors = [make_revision_conflict(msg("These values changed after you loaded them.")).message]
        for field in self._stale_fields:
            value = _format_value(field.object_data)
            self.form_errors.append(msg("{name} is now: {value}", name=field.label.text, value=value or "-"))
        return False


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, bool):
        return msg("Selected") if value else ""
    return "" if value is None else str(value)


def _hash_value(value: object) -> str:
    return sha256(_format_value(value).encode(errors="replace")).hexdigest()[:16]
