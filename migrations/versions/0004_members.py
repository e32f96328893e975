"""Record two choices of the owner: that an imported annotator is not a member, and which labels are positive."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # Neither choice was recorded before, so existing rows get false and `status` asks where it matters.
    op.add_column("members", sa.Column("is_different_person", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("projects", sa.Column("is_positive_chosen", sa.Boolean(), nullable=False, server_default=sa.false()))
