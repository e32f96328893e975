"""Renders a result as a standalone HTML file, as Markdown, or as a CSV of its mistakes."""

import base64
import hashlib
import io
import re

from markupsafe import Markup

from goldset import paths
from goldset.datasets.sheets import write_csv
from goldset.domain.metrics import TEMPLATE_FUNCTIONS
from goldset.domain.text import describe_invalid_choice
from goldset.errors import InvalidInputError
from goldset.i18n import LANGUAGES, translate
from goldset.rendering import render_offline_template
from goldset.scoring.results import Mistake, ScoreReport
from goldset.serialization import encode_json, get_field_values, list_json_fields, to_jsonable
from goldset.tabular.arrays import to_string_array

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@#!]")


def render_html(result: object, language: str) -> str:
    static = {name: Markup((paths.STATIC / name).read_text("utf-8")) for name in ("goldset.css", "runs.css", "runs.js")}
    script_hash = base64.b64encode(hashlib.sha256(static["runs.js"].encode()).digest()).decode()
    return _render_template("runs/offline.html", result, language, static=static, script_hash=script_hash)


def render_markdown(result: object, language: str) -> str:
    return _render_template("runs/summary.md", result, language, escape_markdown=_escape_markdown)


def render_mistakes_csv(report: ScoreReport) -> bytes:
    """Return the mistakes of both splits as a CSV that opens in Excel, with formulas escaped."""
    names = [field.key for field in list_json_fields(Mistake) if field.key != "field_types"]
    holdout_mistakes = () if report.holdout is None else report.holdout.mistakes
    rows = [get_field_values(mistake) for mistake in (*report.mistakes, *holdout_mistakes)]
    file = io.BytesIO()
    write_csv(file, [{name: to_string_array([_format_csv_cell(row[name]) for row in rows]) for name in names}])
    return file.getvalue()


def _format_csv_cell(value: object) -> str:
    """Format a collection as JSON, and any other value as text."""
    if isinstance(value, tuple | list | dict):
        return encode_json(to_jsonable(value)).decode() if value else ""
    return "" if value is None else str(value)


def _render_template(template: str, result: object, language: str, **values: object) -> str:
    if language not in LANGUAGES:
        raise InvalidInputError(describe_invalid_choice(language, LANGUAGES), field="language")
    return render_offline_template(
        template, language=language, result=result, result_type=type(result).__name__, **TEMPLATE_FUNCTIONS, **values
    )


def _escape_markdown(text: str) -> str:
    """Translate `text` and escape it, so that it forms no link, tag, mention or table cell."""
    escaped = _MARKDOWN_SPECIAL.sub(
        lambda match: f"&#{ord(match[0])};" if match[0] in "<&" else "\\" + match[0], translate(text)
    )
    return " ".join(escaped.split())
