"""The parts of the public surface, their snapshots, and the removals that the changelog explains."""

import tomllib
from pathlib import Path

from tests.compatibility import command_line, http_surface, python_surface

DIRECTORY = Path(__file__).parent
SURFACES = {
    "commands": command_line.list_command_entries,
    "json": command_line.list_json_entries,
    "exports": command_line.list_export_entries,
    "openapi": http_surface.list_openapi_entries,
    "pages": http_surface.list_page_entries,
    "python": python_surface.list_python_entries,
}


def read_snapshot(surface_name):
    path = DIRECTORY / "snapshots" / f"{surface_name}.txt"
    return set(path.read_text(encoding="utf-8").splitlines()) if path.exists() else set()


def add_snapshot_entries(surface_name, entries):
    """Return the number of entries that were new."""
    snapshot = read_snapshot(surface_name)
    content = "".join(f"{entry}\n" for entry in sorted(snapshot | entries))
    (DIRECTORY / "snapshots" / f"{surface_name}.txt").write_text(content, encoding="utf-8")
    return len(entries - snapshot)


def read_removals():
    return tomllib.loads((DIRECTORY / "removals.toml").read_text(encoding="utf-8")).get("removal", [])


def match_entries(pattern, entries):
    """Return the entries that equal `pattern` or, if it ends in `*`, that start with the rest of it."""
    if pattern.endswith("*"):
        return {entry for entry in entries if entry.startswith(pattern[:-1])}
    return entries & {pattern}
