"""The table definitions match the migrations, and a database with an unknown schema is rejected."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import goldset
from goldset.db.schema import load_tables
from goldset.errors import ConflictError, InvalidInputError


def test_table_definitions_match_migrations(workspace):
    with workspace.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "goldset_version"})
        assert compare_metadata(context, load_tables()) == []


def test_open_rejects_database_from_newer_version(db, workspace):
    with workspace.database.write() as connection:
        connection.exec_driver_sql("UPDATE goldset_version SET version_num = '9999'")

    with pytest.raises(ConflictError):
        goldset.open(db)


def test_open_rejects_foreign_database(db, workspace):
    with workspace.database.write() as connection:
        connection.exec_driver_sql("DROP TABLE goldset_version")

    with pytest.raises(InvalidInputError):
        goldset.open(db)
