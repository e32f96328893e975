"""Give tables, columns, indexes and constraints standard names. No row is read or written."""

import re
import sqlite3

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

# Each mapping is from the old name to the new one, and is keyed by the old table name.
TABLE_NAMES = {
    "standings": "item_states",
    "harmless_changes": "acknowledged_clause_versions",
    "intended_pairs": "allowed_duplicate_pairs",
}
COLUMN_NAMES = {
    "annotations": {"is_check": "is_control_item"},
    "assignments": {"is_check": "is_control_item"},
    "audits": {
        "pool": "population_size",
        "size": "sample_size",
        "allowed": "max_error_count",
        "errors": "error_count",
        "promoted": "promoted_count",
    },
    "clauses": {"since": "policy_version"},
    "duplicate_searches": {"left_out": "omitted_count"},
    "instructions": {"since": "policy_version"},
    "items": {"key": "external_id", "search": "search_text"},
    "jobs": {"cancelling": "cancel_requested", "crashes": "crash_count", "doubted": "is_in_grace_period"},
    "members": {
        "cap": "max_annotations",
        "labelled": "annotation_count",
        "first_cursor": "requeued_cursor",
        "main_cursor": "normal_cursor",
        "later_cursor": "skipped_cursor",
    },
    "projects": {"tickets": "last_queue_position", "is_positive_chosen": "is_positive_explicit"},
    "scan_findings": {"place": "position", "item_key": "external_id"},
    "standings": {
        "extra_votes": "extra_annotation_count",
        "held": "hold_reason",
        "chosen": "selection_reason",
        "begun": "is_started",
        "wanted": "open_slot_count",
        "place": "queue_position",
    },
}
INDEX_NAMES = {
    "annotations": {
        "ix_annotations_work": "ix_annotations_assigned",
        "ix_annotations_checks": "ix_annotations_control_items",
    },
    "standings": {
        "ix_standings_project_id_state_item_id": "ix_item_states_project_id_state_item_id",
        "ix_standings_line": "ix_item_states_queue",
        "ix_standings_begun": "ix_item_states_started",
        "ix_standings_extra": "ix_item_states_extra_annotations",
        "ix_standings_held": "ix_item_states_hold_reason",
        "ix_standings_batch": "ix_item_states_batch",
    },
}
CONSTRAINT_NAMES = {
    "annotations": {
        "uq_annotations_item_id_member_id_round_is_check_revision": (
            "uq_annotations_item_id_member_id_round_is_control_item_revision"
        )
    },
    "harmless_changes": {
        "pk_harmless_changes": "pk_acknowledged_clause_versions",
        "fk_harmless_changes_clause_id": "fk_acknowledged_clause_versions_clause_id",
    },
    "intended_pairs": {
        "pk_intended_pairs": "pk_allowed_duplicate_pairs",
        "fk_intended_pairs_first_id": "fk_allowed_duplicate_pairs_first_id",
        "fk_intended_pairs_second_id": "fk_allowed_duplicate_pairs_second_id",
    },
    "items": {"uq_items_project_id_key": "uq_items_project_id_external_id"},
    "standings": {"pk_standings": "pk_item_states", "fk_standings_item_id": "fk_item_states_item_id"},
}


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        rename_sqlite_indexes_and_constraints(connection)
    else:
        rename_postgresql_indexes_and_constraints(connection)
    for table_name, names in COLUMN_NAMES.items():
        for old_name, new_name in names.items():
            connection.exec_driver_sql(f'ALTER TABLE {table_name} RENAME COLUMN "{old_name}" TO {new_name}')
    for old_name, new_name in TABLE_NAMES.items():
        connection.exec_driver_sql(f"ALTER TABLE {old_name} RENAME TO {new_name}")


def rename_postgresql_indexes_and_constraints(connection: sa.Connection) -> None:
    for names in INDEX_NAMES.values():
        for old_name, new_name in names.items():
            connection.exec_driver_sql(f"ALTER INDEX IF EXISTS {old_name} RENAME TO {new_name}")
    for table_name, names in CONSTRAINT_NAMES.items():
        for old_name, new_name in names.items():
            connection.exec_driver_sql(f"ALTER TABLE {table_name} RENAME CONSTRAINT {old_name} TO {new_name}")


def rename_sqlite_indexes_and_constraints(connection: sa.Connection) -> None:
    """Edit the names in the stored DDL, as SQLite documents for a change that does not affect the stored rows.

    It has no statement for these renames, and recreating `items` and `annotations` would copy every row. The
    `ALTER TABLE` statements that follow validate the edited schema, and make other connections reload it.
    """
    new_names = {
        old_name: new_name
        for names in (*INDEX_NAMES.values(), *CONSTRAINT_NAMES.values())
        for old_name, new_name in names.items()
    }
    pattern = re.compile(rf"\b({'|'.join(new_names)})\b")
    driver_connection = connection.connection.driver_connection
    assert isinstance(driver_connection, sqlite3.Connection)
    was_defensive = driver_connection.getconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE)  # the default on macOS
    driver_connection.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, False)
    connection.exec_driver_sql("PRAGMA writable_schema=ON")
    try:
        for name, sql in connection.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL").all():
            if pattern.search(sql):
                parameters = new_names.get(name, name), pattern.sub(lambda match: new_names[match[0]], sql), name
                connection.exec_driver_sql("UPDATE sqlite_master SET name = ?, sql = ? WHERE name = ?", parameters)
    finally:
        connection.exec_driver_sql("PRAGMA writable_schema=RESET")
        driver_connection.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, was_defensive)
