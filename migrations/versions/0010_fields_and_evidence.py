"""Add named fields, evidence spans and unknown clauses. Existing rows have none."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for table_name in ("projects", "items"):
        op.add_column(table_name, sa.Column("fields", sa.Text()))
    for table_name in ("annotations", "decisions"):
        op.add_column(table_name, sa.Column("evidence", sa.Text()))
        op.add_column(table_name, sa.Column("unknown_clauses", sa.Text()))
