"""Translatable messages. Every layer creates them in English, and pages and reports translate them when rendering.

A message refers to a parameter with `param`, and each interface spells it in its own `ParameterStyle`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from functools import cache
from typing import Any, Self

lazy from babel.messages.pofile import read_po

from goldset import paths

LANGUAGES = {"en": "English", "ja": "日本語"}

# The template of the message that `param` returns. It is stored with job outcomes and reports.
_PARAMETER_TEMPLATE = "$parameter"
# The parameters whose flag is not derived from their keyword.
_RENAMED_FLAGS = {"target_size": "size"}


class ParameterStyle(StrEnum):
    """How a message spells a parameter."""

    KEYWORD = "keyword"  # `skip_unsettled`, in Python and the JSON API
    FLAG = "flag"  # --skip-unsettled, on the command line
    DISPLAY_NAME = "display_name"  # a translated name, on pages


current_language: ContextVar[str] = ContextVar("language", default="en")
current_parameter_style: ContextVar[ParameterStyle] = ContextVar("parameter_style", default=ParameterStyle.KEYWORD)


class Message(str):
    """An English string that retains its template and values, so that it can be translated later.

    The string spells parameters in the style that was current when it was created; `translate` uses the current one.
    """

    template: str
    values: Mapping[str, object]
    plural: str | None = None  # the English template, if it is the plural form

    def __new__(cls, template: str, values: Mapping[str, object], plural: str | None = None) -> Self:
        is_parameter = template == _PARAMETER_TEMPLATE
        text = _spell_parameter(values) if is_parameter else (plural or template).format_map(values)
        message = super().__new__(cls, text)
        message.template, message.values, message.plural = template, values, plural
        return message

    @property
    def has_parameter(self) -> bool:
        """Whether the text depends on the `ParameterStyle`."""
        return self.template == _PARAMETER_TEMPLATE or any(
            isinstance(value, Message) and value.has_parameter for value in self.values.values()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return str.__new__, (Message, str(self)), vars(self)


def msg(template: str, /, **values: object) -> Message:
    """Return a translatable message. `template` must be a string literal, with `{name}` placeholders for `values`."""
    return Message(template, values)


def nmsg(singular: str, plural: str, n: int, /, **values: object) -> Message:
    """Return a translatable message in its singular or plural form. The templates refer to the count as `{n}`."""
    return Message(singular, {"n": n, **values}, None if n == 1 else plural)


def param(name: str, value: str | None = None) -> Message:
    """Return a placeholder value that refers to the parameter whose Python keyword is `name`.

    `param("split", Split.PUBLIC)` is spelled --split public, `split="public"` or “Items to score: Public”.
    """
    if value is None:
        return Message(_PARAMETER_TEMPLATE, {"name": name})
    display_value = getattr(value, "caption", value or msg("none"))  # an enum member has a translatable caption
    return Message(_PARAMETER_TEMPLATE, {"name": name, "value": str(value), "display_value": display_value})


def _spell_parameter(values: Mapping[str, object]) -> str:
    name, value = str(values["name"]), values.get("value")
    match current_parameter_style.get():
        case ParameterStyle.KEYWORD:
            return f"`{name}`" if value is None else f'`{name}="{value}"`'
        case ParameterStyle.FLAG:
            flag = "--" + _RENAMED_FLAGS.get(name, name).replace("_", "-")
            return flag if value is None else f"{flag} {value or "''"}"
        case ParameterStyle.DISPLAY_NAME:
            display_name = PARAMETER_DISPLAY_NAMES.get(name, name.replace("_", " "))
            if value is None:
                return msg("“{name}”", name=display_name)
            return msg("“{name}: {value}”", name=display_name, value=values["display_value"])


def translate(text: str) -> str:
    """Return a `Message` in the current language and parameter style. Any other string is returned unchanged."""
    if not isinstance(text, Message):
        return text
    if text.template == _PARAMETER_TEMPLATE:
        return translate(_spell_parameter(text.values))
    template = load_catalog(current_language.get()).get(text.template)
    if template is None and text.has_parameter:
        template = text.plural or text.template
    if template is None:
        return str(text)
    values = {name: translate(value) if isinstance(value, str) else value for name, value in text.values.items()}
    return template.format_map(values)


@contextmanager
def override_locale(language: str) -> Iterator[None]:
    """Set the current language to `language` for the duration of the block."""
    token = current_language.set(language)
    try:
        yield
    finally:
        current_language.reset(token)


@contextmanager
def override_parameter_style(style: ParameterStyle) -> Iterator[None]:
    """Spell parameters in `style` for the duration of the block."""
    token = current_parameter_style.set(style)
    try:
        yield
    finally:
        current_parameter_style.reset(token)


@cache
def load_catalog(language: str) -> dict[str, str]:
    """Return the translations for `language` by English template.

    Japanese has no plural forms, so the singular template is the key for both.
    """
    translations: dict[str, str] = {}
    for path in sorted((paths.TRANSLATIONS / language).glob("*.po")):
        with path.open("rb") as file:
            entries = read_po(file, abort_invalid=True)
        translations.update({str(entry.id): str(entry.string) for entry in entries if entry.id and entry.string})
    return translations


# What pages call each parameter that a message refers to: the label of its form field, where there is one.
PARAMETER_DISPLAY_NAMES = {
    "allow_damage": msg("Allow damaged data"),
    "annotator": msg("Annotator (one row per annotation)"),
    "annotators": msg("One annotator's labels"),
    "answer": msg("Answer column"),
    "answer_a": msg("First answer"),
    "answer_b": msg("Second answer"),
    "answers": msg("Answers file"),
    "attribute": msg("Perspective attribute"),
    "baseline": msg("Baseline run"),
    "calls_per_minute": msg("Maximum calls per minute"),
    "category": msg("Category"),
    "clause_columns": msg("Clause columns"),
    "concurrency": msg("Concurrent calls"),
    "count": msg("Number of items"),
    "db": msg("Database"),
    "encoding": msg("Character encoding"),
    "fields": msg("Fields"),
    "force": msg("Overwrite"),
    "format": msg("Format"),
    "gold": msg("Gold label"),
    "grades": msg("Grades"),
    "group": msg("Group or query column"),
    "holdout_runs": msg("Holdout submissions that engineers may make"),
    "id": msg("Column of ids"),
    "input_price": msg("Price per million input tokens"),
    "key_env": msg("API key environment variable"),
    "kind": msg("Task type"),
    "label": msg("Label column"),
    "labels": msg("Labels"),
    "lease_minutes": msg("Lease duration (minutes)"),
    "level": msg("Level of measurement"),
    "map": msg("The model's own labels"),
    "max_calls": msg("Maximum calls"),
    "max_tokens": msg("Maximum output tokens"),
    "mistakes": msg("Mistakes"),
    "model": msg("Model"),
    "out": msg("Output file"),
    "output_price": msg("Price per million output tokens"),
    "port": msg("Port"),
    "positive": msg("Positive labels"),
    "prediction": msg("Column of predictions"),
    "reference": msg("Reference answer column"),
    "repeats": msg("Repeats per item"),
    "sample": msg("Sample size"),
    "score": msg("Column of scores"),
    "scores": msg("Columns of scores"),
    "seed": msg("Seed"),
    "sheet": msg("Sheet"),
    "silver": msg("Silver data"),
    "skip_unsettled": msg("Release without the unsettled items"),
    "split": msg("Items to score"),
    "swapped_names": msg("Meaning of swapped verdicts"),
    "target": msg("Target kappa"),
    "target_size": msg("Target size"),
    "temperature": msg("Temperature"),
    "text": msg("Text"),
    "timeout": msg("Timeout (seconds)"),
    "update": msg("Update existing values"),
    "verdict": msg("Verdict column"),
    "with_holdout": msg("Include the holdout"),
}
