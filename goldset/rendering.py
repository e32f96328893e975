"""The Jinja environment that web pages and offline reports share."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from goldset import paths
from goldset.domain.content import Content, FieldValues, ImageDigest
from goldset.domain.enums import Category, DisputeReason, GoldSource, HoldReason, Role, SelectionReason, State, TaskKind
from goldset.domain.fields import ANSWER_COLUMN_NAMES, IMAGE_FIELD, QUERY_FIELD, TEXT_FIELD
from goldset.domain.highlights import split_text
from goldset.domain.task_types import get_task_type
from goldset.i18n import msg, nmsg, override_locale, translate

JINJA_OPTIONS: dict[str, Any] = {
    "autoescape": True,
    "trim_blocks": True,
    "lstrip_blocks": True,
    "undefined": StrictUndefined,
    "finalize": lambda value: translate(value) if isinstance(value, str) else value,
}


def configure_jinja_environment(environment: Environment) -> Environment:
    """Add the enums, functions and filters that every template may use, and return `environment`."""
    environment.globals.update(
        {
            enum.__name__: enum
            for enum in (Category, HoldReason, TaskKind, GoldSource, DisputeReason, Role, State, SelectionReason)
        }
    )
    environment.globals.update(_=_translate_template, ngettext=_translate_plural, get_task_type=get_task_type)
    environment.tests.update(image=lambda value: isinstance(value, ImageDigest), with_named_fields=_has_named_fields)
    environment.filters.update(
        escape_text=_escape_text,
        normalize_controls=_normalize_controls,
        select_body_fields=_select_body_fields,
        split_text=split_text,
        translate=translate,
        format_count="{:,}".format,
        format_timestamp=_format_timestamp,
        to_select_options=_to_select_options,
    )
    return environment


def render_offline_template(template: str, *, language: str = "en", **values: object) -> str:
    """Render `template` in `language` without a Flask application."""
    with override_locale(language):
        return _get_environment().get_template(template).render(language=language, **values)


@cache
def _get_environment() -> Environment:
    return configure_jinja_environment(Environment(loader=FileSystemLoader(paths.TEMPLATES), **JINJA_OPTIONS))


def _translate_template(template: str, /, **values: object) -> str:
    return translate(msg(template, **values))


def _translate_plural(singular: str, plural: str, n: int, /, **values: object) -> str:
    return translate(nmsg(singular, plural, n, **values))


def _to_select_options(choices: Iterable[str]) -> list[tuple[str, str]]:
    """Return (value, caption) for each enum member or string in `choices`."""
    return [(str(choice), getattr(choice, "caption", choice)) for choice in choices]


def _select_body_fields(content: Content) -> FieldValues:
    """Return the fields of `content` except its query and its answer pair, which have their own layout."""
    excluded_names = {name for name in (QUERY_FIELD.name, *ANSWER_COLUMN_NAMES) if getattr(content, name) is not None}
    return {name: value for name, value in content.fields.items() if name not in excluded_names}


def _has_named_fields(content: Content) -> bool:
    """Return False if `content` has only a plain `text` and `image`, which are displayed without their names."""
    preset_types = {TEXT_FIELD.name: str, IMAGE_FIELD.name: ImageDigest}
    return any(type(value) is not preset_types.get(name) for name, value in _select_body_fields(content).items())


def _normalize_controls(text: str) -> str:
    """Replace NUL, which HTML parsers drop, and a lone CR, which is not rendered. Offsets do not change."""
    return re.sub(r"\r(?!\n)", "\n", text).replace("\0", "\N{REPLACEMENT CHARACTER}")


def _escape_text(text: str) -> Markup:
    """Escape `text` for HTML, including CR: parsers convert a literal CRLF to LF, which would shift span offsets."""
    return escape(text).replace("\r", Markup("&#13;"))


def _format_timestamp(timestamp: datetime) -> str:
    return timestamp.astimezone().strftime("%Y-%m-%d %H:%M %Z")
