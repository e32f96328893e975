"""Tables of items, their states, images, silver audits, assignments, annotations and decisions.

An item's id is its project's id times 2**32, plus its number in the project. Annotations and decisions are versioned: a
change inserts a row, and only clears `current` on the previous one.
"""

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, LargeBinary, Table, Text, UniqueConstraint

from goldset.db.columns import (
    Id,
    Json,
    UtcTimestamp,
    make_created_at_column,
    make_foreign_key,
    make_partial_index,
    make_primary_key,
    metadata,
)

items = Table(
    "items",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("project_id", Id, nullable=False),
    Column("external_id", Text, nullable=False),  # the id that the user imported
    Column("image", Text),
    Column("group_key", Text),
    Column("language", Text),
    Column("translation_key", Text),
    Column("model_a", Text),
    Column("model_b", Text),
    make_created_at_column(),
    Column("search_text", Text, nullable=False),  # derived: see `goldset.domain.text.build_search_text`
    Column("text", Text, nullable=False),
    Column("answer_a", Text),
    Column("answer_b", Text),
    # The values of named fields. `text` and `image` are then derived from them: see `summarize_fields`.
    Column("fields", Json),
    Column("metadata", Json),  # maps a column name to its text value
    UniqueConstraint("project_id", "external_id"),
    make_partial_index("ix_items_image", "image IS NOT NULL", "image"),
)

# Separate from `items`, so that counting, filtering and annotation touch only narrow rows.
item_states = Table(
    "item_states",
    metadata,
    make_foreign_key("item_id", "items.id", primary_key=True),
    Column("project_id", Id, nullable=False),
    Column("category", Text),
    Column("round", Integer, nullable=False, default=1),
    Column("extra_annotation_count", Integer, nullable=False, default=0),  # beyond the quorum, in this round
    Column("hold_reason", Text),  # a `HoldReason`: why the item is withheld from assignment
    Column("holdout", Boolean),  # NULL until a release assigns it to a split
    Column("selection_reason", Text),  # a `SelectionReason`: how the item was selected for annotation
    Column("batch_id", Id),  # the item's silver batch
    Column("silver_label", Integer),
    # The remaining columns are derived. Only `goldset.services.item_state` writes them.
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("gold", Integer),
    Column("origin", Text),
    Column("is_started", Boolean, nullable=False),  # it has been annotated, skipped or reopened
    Column("open_slot_count", Integer, nullable=False),  # annotations needed and not yet leased
    Column("queue_position", BigInteger, nullable=False),  # see `goldset.domain.assignment_queue`
    Index(None, "project_id", "state", "item_id"),
    make_partial_index("ix_item_states_queue", "open_slot_count > 0", "project_id", "queue_position"),
    make_partial_index("ix_item_states_started", "state = 'open' AND is_started", "project_id", "state", "item_id"),
    make_partial_index("ix_item_states_extra_annotations", "extra_annotation_count > 0", "item_id"),
    make_partial_index("ix_item_states_hold_reason", "hold_reason IS NOT NULL", "project_id", "hold_reason", "state"),
    make_partial_index("ix_item_states_batch", "batch_id IS NOT NULL", "batch_id"),
)

item_tags = Table(
    "item_tags",
    metadata,
    make_foreign_key("item_id", "items.id", primary_key=True),
    Column("tag", Text, primary_key=True),
    Column("project_id", Id, nullable=False),
    Index(None, "project_id", "tag", "item_id"),
    sqlite_with_rowid=False,
)


# Stored in the database, so that every server and every backup has them.
images = Table(
    "images",
    metadata,
    make_foreign_key("project_id", "projects.id", primary_key=True),
    Column("digest", Text, primary_key=True),  # the SHA-256 of its bytes
    Column("media_type", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)


# `item_states` has each batch's items and the model's labels.
silver_batches = Table(
    "silver_batches",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id"),
    Column("model", Text, nullable=False),
    Column("source", Text, nullable=False),  # the file's name
    Column("size", Integer, nullable=False),  # 0 until its import finishes, and the batch is hidden until then
    make_foreign_key("user_id", "users.id", nullable=True),
    make_created_at_column(),
    Index(None, "project_id"),
)


# A batch has at most one audit, so that a failed sample cannot be redrawn.
audits = Table(
    "audits",
    metadata,
    make_primary_key(),
    make_foreign_key("batch_id", "silver_batches.id"),
    Column("error_limit", Float, nullable=False),
    Column("population_size", Integer, nullable=False),
    Column("sample_size", Integer, nullable=False),
    Column("max_error_count", Integer, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("verdict", Text),  # passed, failed or stopped. It never changes once it is set
    Column("error_count", Integer),
    Column("promoted_count", Integer),
    make_created_at_column(),
    UniqueConstraint("batch_id"),
)

audit_items = Table(
    "audit_items",
    metadata,
    make_foreign_key("audit_id", "audits.id", primary_key=True),
    make_foreign_key("item_id", "items.id", primary_key=True),
)


assignments = Table(
    "assignments",
    metadata,
    make_primary_key(),
    Column("project_id", Id, nullable=False),
    make_foreign_key("item_id", "items.id"),
    make_foreign_key("member_id", "members.id"),
    Column("round", Integer, nullable=False),
    Column("status", Text, nullable=False),  # leased, answered, skipped, expired or cancelled
    Column("swapped", Boolean, nullable=False),  # a pair's second answer was shown first
    Column("is_control_item", Boolean, nullable=False),
    Column("policy_version", Integer, nullable=False),
    Column("expires_at", UtcTimestamp, nullable=False),
    make_created_at_column(),
    Index(None, "item_id"),
    make_partial_index("ix_assignments_leased", "status = 'leased'", "project_id"),
)

annotations = Table(
    "annotations",
    metadata,
    make_primary_key(),
    make_foreign_key("item_id", "items.id"),
    make_foreign_key("member_id", "members.id"),
    Column("round", Integer, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("current", Boolean, nullable=False),
    Column("is_control_item", Boolean, nullable=False),  # if true, it never counts towards the quorum
    Column("label", Integer),  # NULL if the annotator escalated the item to the owner
    Column("confidence", Integer),
    Column("seconds", Float),
    Column("suggested_category", Text),
    Column("policy_version", Integer),
    make_foreign_key("assignment_id", "assignments.id", nullable=True),  # NULL if imported
    make_created_at_column(),
    Column("rationale", Text, nullable=False),
    Column("evidence", Json),  # see `goldset.domain.evidence`
    Column("unknown_clauses", Json),  # the codes of the clauses that were not assessed
    UniqueConstraint("item_id", "member_id", "round", "is_control_item", "revision"),
    make_partial_index("ix_annotations_assigned", "assignment_id IS NOT NULL", "member_id", "assignment_id"),
    make_partial_index("ix_annotations_control_items", "is_control_item", "item_id"),
)

decisions = Table(
    "decisions",
    metadata,
    make_primary_key(),
    make_foreign_key("item_id", "items.id"),
    Column("round", Integer, nullable=False),
    Column("current", Boolean, nullable=False),
    Column("verdict", Text, nullable=False),  # label, exclude, or none after an undo
    Column("label", Integer),
    Column("origin", Text, nullable=False),
    Column("category", Text),
    Column("category_before", Text),
    Column("replaces_id", Id),  # the decision that an undo of this one restores
    Column("is_undo", Boolean, nullable=False, default=False),
    Column("policy_version", Integer),
    make_foreign_key("user_id", "users.id", nullable=True),
    make_created_at_column(),
    Column("rationale", Text, nullable=False),
    Column("evidence", Json),  # see `goldset.domain.evidence`
    Column("unknown_clauses", Json),  # the codes of the clauses that were not assessed
    Index(None, "item_id"),
)

# A clause cited by an annotation or a decision, whose `policy_version` identifies the clause's version.
citations = Table(
    "citations",
    metadata,
    make_primary_key(),
    make_foreign_key("item_id", "items.id"),
    make_foreign_key("annotation_id", "annotations.id", nullable=True),
    make_foreign_key("decision_id", "decisions.id", nullable=True),
    Column("code", Text, nullable=False),
    Index(None, "item_id"),
    Index(None, "code", "item_id"),
    make_partial_index("ix_citations_precedents", "decision_id IS NOT NULL", "code", "decision_id"),
    Index(None, "annotation_id"),
    Index(None, "decision_id"),
)
