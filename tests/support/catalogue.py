"""Finds the messages that are marked for translation. Run as a module, it prints those that have no Japanese."""

import ast
import json
from pathlib import Path

from jinja2 import Environment, nodes

from goldset.i18n import load_catalog

ROOT = Path(__file__).parents[2]


def extract_messages():
    """Return each English message template, with the first file that contains it."""
    paths_by_message = {}
    for path in sorted((ROOT / "goldset").rglob("*.py")):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_marked = isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("msg", "nmsg")
            if is_marked and isinstance(call.args[0], ast.Constant):
                paths_by_message.setdefault(call.args[0].value, path.relative_to(ROOT))
    for path in sorted((ROOT / "templates").rglob("*.*")):
        for call in Environment().parse(path.read_text(encoding="utf-8")).find_all(nodes.Call):
            if getattr(call.node, "name", "") in ("_", "ngettext"):
                paths_by_message.setdefault(call.args[0].as_const(), path.relative_to(ROOT))
    return paths_by_message


def find_untranslated_messages():
    return {text: path for text, path in extract_messages().items() if text not in load_catalog("ja")}


if __name__ == "__main__":
    for text, path in find_untranslated_messages().items():
        print(f"{path}: {json.dumps(text, ensure_ascii=False)}")  # noqa: T201
