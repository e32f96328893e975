"""Runs migrations inside the transaction that `goldset.db.schema` opened."""

from alembic import context

from goldset.db.schema import load_tables

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=load_tables(),
    version_table="goldset_version",
    render_as_batch=True,
    transactional_ddl=True,
)
context.run_migrations()
