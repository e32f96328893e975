"""Prepared statements behave like SQLAlchemy's own execution."""

import pytest
from sqlalchemy import bindparam, insert, select

import goldset
from goldset.db.prepared import PreparedStatement
from goldset.db.tables.accounts import users
from goldset.db.tables.projects import projects


def test_prepared_statement_matches_sqlalchemy(workspace):
    insert_user = PreparedStatement(insert(users).returning(users.c.id))
    query = select(users).where(users.c.active, users.c.name != "100%", users.c.id == bindparam("id"))
    rows = [
        {"name": "髙橋", "name_key": "a", "preferences": {"blur": [1]}},
        {"name": "b", "name_key": "b", "is_admin": True},
    ]
    with workspace.database.write() as connection:
        for row in rows:
            parameters = {"id": insert_user.execute(connection, row)[0].id}
            actual = PreparedStatement(query).fetch_first(connection, parameters)._asdict()

            assert repr(actual) == repr(
                {str(key): value for key, value in connection.execute(query, parameters).one()._asdict().items()}
            )
            assert actual.items() >= {"active": True, **row}.items()
            assert actual["created_at"].tzinfo is not None
        assert PreparedStatement(query).fetch_first(connection, {"id": 0}) is None


@pytest.mark.postgres
def test_postgresql_caches_plan_only_for_prepared_statement(make_db):
    select_name = PreparedStatement(select(projects.c.name).where(projects.c.id == bindparam("id")))
    with goldset.open(make_db("postgres")) as workspace, workspace.database.read() as connection:
        for project_id in range(20):
            select_name.execute(connection, {"id": project_id})
            connection.execute(select(projects.c.kind).where(projects.c.id.between(project_id, project_id + 5000)))
        cached_statements = connection.exec_driver_sql("SELECT statement FROM pg_prepared_statements").scalars().all()

    assert [statement.split()[1] for statement in cached_statements] == ["projects.name"]
