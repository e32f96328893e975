"""Tables of users, credentials, sign-in attempts and server secrets."""

from sqlalchemy import Boolean, Column, Table, Text, UniqueConstraint

from goldset.db.columns import Json, UtcTimestamp, make_created_at_column, make_foreign_key, make_primary_key, metadata

server_secrets = Table(
    "server_secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

users = Table(
    "users",
    metadata,
    make_primary_key(),
    Column("name", Text, nullable=False),
    Column("name_key", Text, nullable=False, unique=True),
    Column("password_hash", Text),
    Column("is_admin", Boolean, nullable=False, default=False),
    Column("active", Boolean, nullable=False, default=True),
    Column("language", Text),
    Column("preferences", Json),
    Column("issuer", Text),
    Column("subject", Text),
    make_created_at_column(),
    UniqueConstraint("issuer", "subject"),
)

# Sessions, API tokens and one-time links. Only a hash of each secret is kept, and revoking one deletes its row.
credentials = Table(
    "credentials",
    metadata,
    make_primary_key(),
    make_foreign_key("user_id", "users.id", nullable=True),
    Column("kind", Text, nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False, default=""),
    Column("expires_at", UtcTimestamp),
    make_created_at_column(),
)

sign_in_attempts = Table(
    "sign_in_attempts",
    metadata,
    make_primary_key(),
    Column("name_digest", Text, nullable=False, index=True),
    Column("address", Text, nullable=False, index=True),
    make_created_at_column(),
)
