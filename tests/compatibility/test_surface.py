"""The public surface only grows, unless CHANGELOG.md gives the upgrade step."""

import pytest

from tests.compatibility.command_line import list_json_commands, run_scenario
from tests.compatibility.http_surface import list_schema_entries
from tests.compatibility.surface import DIRECTORY, SURFACES, match_entries, read_removals, read_snapshot


def format_entries(entries):
    return "\n".join([*sorted(entries)[:60], f"({len(entries)} in all)"])


@pytest.fixture(scope="module", params=SURFACES)
def surface(request):
    return request.param, set(SURFACES[request.param]())


def test_removed_entries_have_upgrade_step(surface):
    surface_name, entries = surface
    missing = read_snapshot(surface_name) - entries
    for removal in read_removals():
        for pattern in removal.get(surface_name, ()):
            matched = match_entries(pattern, missing)
            assert matched, f"{pattern!r} matches no removed entry"
            missing -= matched
    assert not missing, f"Restore these, or list them in removals.toml:\n{format_entries(missing)}"


def test_snapshot_has_every_entry(surface):
    surface_name, entries = surface
    added = entries - read_snapshot(surface_name)
    assert not added, f"Run `python -m tests.compatibility` to add:\n{format_entries(added)}"


def test_removals_quote_changelog():
    changelog = " ".join((DIRECTORY.parents[1] / "CHANGELOG.md").read_text(encoding="utf-8").split())
    for removal in read_removals():
        assert removal.keys() <= {"upgrade_step", *SURFACES}
        words = removal["upgrade_step"].split()
        assert len(words) >= 3
        assert " ".join(words) in changelog


def test_scenario_runs_every_json_command():
    assert set(list_json_commands()) - run_scenario().command_names == set()


def test_schema_entries_ignore_references_and_grow_with_types():
    schema = {"type": "object", "properties": {"title": {"type": "string"}}}
    document = {"components": {"schemas": {"Named": schema | {"title": "Named", "description": "Text."}}}}

    def list_entries(schema):
        return set(list_schema_entries(document, schema, "", is_response=True))

    assert list_entries({"$ref": "#/components/schemas/Named"}) == list_entries(schema)
    assert list_entries({}) < list_entries({"type": "object"}) < list_entries(schema)
    assert list_entries({"anyOf": [schema, {"type": "null"}]}) == list_entries(schema | {"type": ["object", "null"]})
