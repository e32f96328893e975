"""Tables of jobs, stored files, LLM endpoints and tasks, and the locations of data copies."""

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, LargeBinary, Table, Text

from goldset.db.columns import (
    Id,
    Json,
    UtcTimestamp,
    make_created_at_column,
    make_foreign_key,
    make_primary_key,
    metadata,
)

# Jobs and stored files both expire.
jobs = Table(
    "jobs",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id"),
    make_foreign_key("user_id", "users.id", nullable=True),
    Column("permission", Text, nullable=False),  # the permission that its user needs to see it
    Column("kind", Text, nullable=False),
    Column("title", Json, nullable=False),
    Column("arguments", Json, nullable=False),
    Column("links", Json, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("cancel_requested", Boolean, nullable=False, default=False),
    Column("attempt", Integer, nullable=False, default=0),  # only the latest attempt may write to the row
    Column("crash_count", Integer, nullable=False, default=0),
    Column("lease_ends_at", UtcTimestamp),
    Column("is_in_grace_period", Boolean, nullable=False, default=False),  # its lease expired and was extended once
    Column("progress", Json),  # [stage, done, total]
    Column("outcome", Text),  # JSON: the result, or the error
    Column("finished_at", UtcTimestamp),
    make_created_at_column(),
)

stored_files = Table(
    "stored_files",
    metadata,
    Column("id", Text, primary_key=True),
    make_foreign_key("project_id", "projects.id"),
    make_foreign_key("user_id", "users.id", nullable=True),
    Column("permission", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("size", BigInteger),  # NULL until every chunk is stored
    Column("expires_at", UtcTimestamp, nullable=False),
)

stored_chunks = Table(
    "stored_chunks",
    metadata,
    Column("file_id", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)


# The LLM endpoints that admins have allowed. No API key is ever stored.
endpoints = Table(
    "endpoints",
    metadata,
    make_primary_key(),
    Column("name", Text, nullable=False),
    Column("name_key", Text, nullable=False, unique=True),
    Column("settings", Json, nullable=False),
    make_created_at_column(),
)

model_tasks = Table(
    "model_tasks",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id"),
    make_foreign_key("user_id", "users.id", nullable=True),
    Column("kind", Text, nullable=False),
    Column("endpoint", Text),  # the endpoint's name; NULL if the command line gave a URL
    Column("settings", Json, nullable=False),  # the endpoint's settings
    Column("options", Json, nullable=False),
    Column("plan", Json, nullable=False),  # the options as resolved when the task started
    # Hash of the model and prompts, so that replies to others are never reused.
    Column("fingerprint", Text, nullable=False),
    Column("job_id", Id),  # the latest job that worked on it
    Column("result", Text),  # JSON
    make_created_at_column(),
    Index(None, "project_id", "id"),
)

# A reply may quote its item, so erasing an item deletes the rows that have its id in `item`.
model_replies = Table(
    "model_replies",
    metadata,
    make_foreign_key("task_id", "model_tasks.id", primary_key=True),
    Column("key", Text, primary_key=True),
    Column("item", Text, nullable=False),
    Column("job_id", Id),
    Column("status", Text, nullable=False),
    Column("latency_ms", Float),
    Column("input_tokens", Integer),
    Column("output_tokens", Integer),
    Column("raw", Text, nullable=False),
)


# Where goldset has written copies of the data outside the database's directory, so that erasure can find them.
copy_locations = Table(
    "copy_locations",
    metadata,
    Column("path", LargeBinary, primary_key=True),  # absolute, from `os.fsencode`, as a path need not be valid text
    Column("kind", Text, nullable=False),  # stage_directory or safety_copy
)
