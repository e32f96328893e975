"""The log stores event codes and parameters, and migration 0009 converts the rows that stored message templates."""

import importlib
import inspect
import json
from contextlib import closing

import pytest
from sqlalchemy import select, text

import goldset
from goldset.db.connection import Database
from goldset.db.schema import run_migrations
from goldset.db.tables.projects import events
from goldset.i18n import override_locale, translate
from goldset.serialization import serialize_message
from goldset.services.event_codes import EventCode, make_event

SAMPLE_VALUES = {
    "role": ["annotator", "engineer", "owner"],
    "task": ["run", "draft", "label"],
    "passed": [True, False],
    "content": ["release", "inputs", "annotations"],
    "with_holdout": [True, False],
    "old": [None, "violation", "safe"],
    "new": ["trap", "edge"],
    "item_count": [1, 1234],
}
CODES_BY_TEMPLATE = importlib.import_module("migrations.versions.0009_event_codes").CODES_BY_TEMPLATE


def list_sample_events():
    """Return every event that revision 0008 could store, with each combination of `SAMPLE_VALUES`."""
    samples = []
    for code in map(EventCode, dict.fromkeys(CODES_BY_TEMPLATE.values())):
        combinations = [{}]
        for name in inspect.signature(code.format_message).parameters:
            values = SAMPLE_VALUES.get(name, [7])
            if name == "old" and code is not EventCode.ITEM_CATEGORY_CHANGED:
                values = ["旧 {name}"]
            combinations = [{**parameters, name: value} for parameters in combinations for value in values]
        samples += [make_event(code, **parameters) for parameters in combinations]
    return samples


def insert_old_events(location, revision, rows):
    """Create the schema at `revision`, and insert (kind, message JSON) rows."""
    with closing(Database(location)) as database, database.write(is_migration=True) as connection:
        run_migrations(connection, revision)
        statement = text("INSERT INTO events (kind, message, created_at) VALUES (:kind, :message, 0)")
        connection.execute(statement, [{"kind": kind, "message": message} for kind, message in rows])


def to_old_row(event):
    return event.code.kind, json.dumps(serialize_message(event.code.format_message(**event.parameters)))


def read_events(workspace, *column_names):
    with workspace.database.read() as connection:
        return list(map(tuple, connection.execute(select(*events.c[column_names]).order_by(events.c.id))))


def test_log_stores_code_and_parameters_and_translates_message(workspace):
    workspace.projects.create("ads")
    workspace.projects.change_rules("ads", quorum=3)

    event = workspace.projects.log("ads").rows[0]

    assert read_events(workspace, "code", "parameters")[-1] == ("project.quorum_changed", {"old": 2, "new": 3})
    assert (event.kind, event.message) == ("project", "Changed the quorum from 2 to 3.")
    with override_locale("ja"):
        assert not translate(event.message).isascii()


def test_make_event_rejects_parameters_that_message_lacks():
    with pytest.raises(TypeError):
        make_event(EventCode.TAG_ADDED, name="diet")


def test_migration_converts_every_template(backend, make_db):
    location, expected = make_db(backend, empty=True), list_sample_events() * 2
    insert_old_events(location, "0008", map(to_old_row, expected))

    with goldset.open(location) as workspace:
        assert read_events(workspace, "code", "parameters") == expected


def test_migration_keeps_row_with_unknown_template(backend, make_db):
    location, message = make_db(backend, empty=True), {"text": "?", "template": "?", "values": {}}
    insert_old_events(location, "0008", [("account", json.dumps(message))])

    with goldset.open(location) as workspace:
        assert read_events(workspace, "code", "parameters") == [("unreadable", message)]
        assert [event.kind for event in workspace.projects.log(None).rows] == ["unreadable"]


def test_migration_from_first_revision_fills_category_and_tag_details(backend, make_db):
    categories = ["violation", "safe", "trap", "edge", None]
    old_events = [make_event(EventCode.ITEM_CATEGORY_CHANGED, old=category, new="safe") for category in categories]
    old_events += [make_event(EventCode.TAG_ADDED, tag="新規"), make_event(EventCode.TAG_REMOVED, tag="old")]
    location = make_db(backend, empty=True)
    insert_old_events(location, "0001", map(to_old_row, old_events))

    with goldset.open(location) as workspace:
        details = [detail for _, detail in read_events(workspace, "code", "detail")]

    assert details == [
        *({"category": category} for category in categories),
        {"added": ["新規"], "removed": []},
        {"added": [], "removed": ["old"]},
    ]
