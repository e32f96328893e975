"""Tables of projects, members, policies and the event log."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text, UniqueConstraint, false

from goldset.db.columns import Json, UtcTimestamp, make_created_at_column, make_foreign_key, make_primary_key, metadata

projects = Table(
    "projects",
    metadata,
    make_primary_key(),
    Column("name", Text, nullable=False),
    Column("name_key", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("labels", Json, nullable=False),  # {"names": [...], "positive": [...]}
    # False until the user specifies `positive`, which distinguishes an omitted list from an empty one.
    Column("is_positive_explicit", Boolean, nullable=False, server_default=false()),
    Column("fields", Json),  # [{"name", "type"}]; NULL for the preset of the project's kind
    Column("quorum", Integer, nullable=False),
    Column("settings", Json, nullable=False),
    Column("archived", Boolean, nullable=False, default=False),
    Column("policy_version", Integer, nullable=False, default=0),
    # Items numbered above this belong to an unfinished import, and every query must exclude them.
    Column("item_count", Integer, nullable=False, default=0),
    Column("import_token", Text),
    Column("import_expires_at", UtcTimestamp),
    # The last offset reserved for a requeued or skipped item.
    Column("last_queue_position", BigInteger, nullable=False, default=0),
    make_created_at_column(),
)

# A user's membership of a project, or (with no user and no role) an imported annotator.
members = Table(
    "members",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id"),
    make_foreign_key("user_id", "users.id", nullable=True),
    Column("role", Text),
    Column("imported_name", Text),
    make_foreign_key("matched_to", "members.id", nullable=True),
    # The owner declared that this imported annotator is not the member of the same name.
    Column("is_different_person", Boolean, nullable=False, server_default=false()),
    Column("pseudonym", Text, nullable=False),
    Column("active", Boolean, nullable=False, default=True),
    Column("max_annotations", Integer),
    Column("annotation_count", Integer, nullable=False, default=0),  # derived: current annotations, over all rounds
    # For each queue priority, the member is eligible for no item at or before this position.
    Column("requeued_cursor", BigInteger, nullable=False, default=0),
    Column("normal_cursor", BigInteger, nullable=False, default=0),
    Column("skipped_cursor", BigInteger, nullable=False, default=0),
    UniqueConstraint("project_id", "user_id"),
    UniqueConstraint("project_id", "imported_name"),
    UniqueConstraint("project_id", "pseudonym"),
)

opt_outs = Table(
    "opt_outs",
    metadata,
    make_foreign_key("member_id", "members.id", primary_key=True),
    Column("tag", Text, primary_key=True),
)

# One row for each version of a clause. `policy_version` is the project's policy version that introduced it.
clauses = Table(
    "clauses",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id"),
    Column("code", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("policy_version", Integer, nullable=False),
    Column("current", Boolean, nullable=False, default=True),
    Column("retired", Boolean, nullable=False, default=False),
    Column("position", Integer, nullable=False, default=0),
    Column("title", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("examples", Json, nullable=False),  # a list of texts
    make_foreign_key("user_id", "users.id", nullable=True),
    make_created_at_column(),
    UniqueConstraint("project_id", "code", "version"),
)

# Users are foreign keys and item text goes in `detail`, never in `parameters`, so that either can be erased.
events = Table(
    "events",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id", nullable=True),
    make_foreign_key("item_id", "items.id", nullable=True),
    make_foreign_key("user_id", "users.id", nullable=True),
    make_foreign_key("about_user_id", "users.id", nullable=True),
    Column("code", Text, nullable=False),  # an `EventCode`
    Column("parameters", Json, nullable=False),
    Column("detail", Json),
    make_created_at_column(),
    Index(None, "project_id", "id"),
    Index(None, "item_id"),
)


# The text above the clauses, one row for each version.
instructions = Table(
    "instructions",
    metadata,
    make_foreign_key("project_id", "projects.id", primary_key=True),
    Column("policy_version", Integer, primary_key=True, autoincrement=False),
    Column("text", Text, nullable=False),
    make_created_at_column(),
)

worked_examples = Table(
    "worked_examples",
    metadata,
    make_foreign_key("item_id", "items.id", primary_key=True),
    Column("code", Text, primary_key=True),
    make_created_at_column(),
)

# Clause versions that the owner has declared not to affect existing gold labels.
acknowledged_clause_versions = Table(
    "acknowledged_clause_versions", metadata, make_foreign_key("clause_id", "clauses.id", primary_key=True)
)
