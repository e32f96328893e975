"""Tables of releases, runs, contamination scans and duplicate searches."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from goldset.db.columns import Json, UtcTimestamp, make_created_at_column, make_foreign_key, make_primary_key, metadata

releases = Table(
    "releases",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id"),
    Column("version", Text, nullable=False),
    Column("version_key", Text, nullable=False),
    make_foreign_key("user_id", "users.id", nullable=True),
    make_created_at_column(),
    Column("withdrawn_at", UtcTimestamp),
    Column("scrubbed_hash", Text),  # the content hash of a withdrawn release after erasure
    Column("manifest", Json, nullable=False),
    Column("public_manifest", Json),  # for users who may not see the holdout's labels
    Column("layout", Json, nullable=False),  # {"sizes": rows in each block, "filled": [...], "public_filled": [...]}
    Column("policy", Json, nullable=False),
    UniqueConstraint("project_id", "version_key"),
)

# One column of a few thousand items, in id order (see `goldset.tabular.blocks`). An all-null block has no row.
release_blocks = Table(
    "release_blocks",
    metadata,
    make_foreign_key("release_id", "releases.id", primary_key=True),
    Column("name", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)


# A run that covers both the public split and the holdout has two rows. No column holds item text.
runs = Table(
    "runs",
    metadata,
    make_primary_key(),
    make_foreign_key("release_id", "releases.id"),
    Column("holdout", Boolean, nullable=False),
    Column("digest", Text, nullable=False),  # hash of its predictions on all splits, to detect a repeated run
    Column("name", Text, nullable=False),
    make_foreign_key("user_id", "users.id", nullable=True),
    make_created_at_column(),
    Column("layout", Json, nullable=False),  # the run's attributes that are not in `run_blocks`
    Column("overall", Json, nullable=False),  # a report of the overall metrics
    Column("report", Json, nullable=False),  # the full report, without its list of mistakes
    Column("split_digest", Text, nullable=False, server_default=""),  # hash of its predictions on this split
    Column("published", Boolean, nullable=False, server_default=false()),  # engineers see its holdout metrics
    # Items whose call failed or was not made. Only version 0.1.0 stored such runs.
    Column("failed_item_count", Integer, nullable=False, server_default="0"),
    UniqueConstraint("release_id", "digest", "holdout"),
)

# One row for each use of the project's holdout quota. It outlives its run, so removing a run refunds nothing.
holdout_submissions = Table(
    "holdout_submissions",
    metadata,
    make_primary_key(),
    make_foreign_key("project_id", "projects.id"),
    make_foreign_key("release_id", "releases.id"),
    make_foreign_key("user_id", "users.id", nullable=True),
    make_created_at_column(),
    Column("digest", Text, nullable=False),  # the run's `split_digest`
    Column("gates", Json, nullable=False),  # the acceptance gates that `passed` refers to
    Column("passed", Boolean),  # NULL while it waits for the owner
)

# A numeric column is one block. A text column, which may quote an item, is split into blocks like a release's.
run_blocks = Table(
    "run_blocks",
    metadata,
    make_foreign_key("run_id", "runs.id", primary_key=True),
    Column("name", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)

# A cache of leaderboards, comparisons and other results. A deleted row is recomputed on demand.
run_results = Table(
    "run_results",
    metadata,
    make_foreign_key("project_id", "projects.id", primary_key=True),
    Column("key", Text, primary_key=True),
    Column("result", Json, nullable=False),
)


scans = Table(
    "scans",
    metadata,
    make_primary_key(),
    make_foreign_key("release_id", "releases.id"),
    Column("corpus", Json, nullable=False),  # the paths or file names, as they were given
    Column("counts", Json, nullable=False),
    make_foreign_key("user_id", "users.id", nullable=True),
    make_created_at_column(),
    Index(None, "release_id"),
)

# One row for each entry of a scan result's lists. A match's `detail` quotes the corpus, and therefore the item.
scan_findings = Table(
    "scan_findings",
    metadata,
    make_foreign_key("scan_id", "scans.id", primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("external_id", Text),
    Column("holdout", Boolean, nullable=False),
    Column("detail", Json),
)

# A project's latest duplicate search. `duplicate_pairs` has its results.
duplicate_searches = Table(
    "duplicate_searches",
    metadata,
    make_foreign_key("project_id", "projects.id", primary_key=True),
    Column("threshold", Float, nullable=False),
    Column("item_count", Integer, nullable=False),
    Column("omitted_count", Integer, nullable=False),  # pairs that were found but not stored
    make_created_at_column(),
)

duplicate_pairs = Table(
    "duplicate_pairs",
    metadata,
    make_foreign_key("first_id", "items.id", primary_key=True),
    make_foreign_key("second_id", "items.id", primary_key=True),
    Column("similarity", Float, nullable=False),
    Column("swapped", Boolean, nullable=False),
)

allowed_duplicate_pairs = Table(
    "allowed_duplicate_pairs",
    metadata,
    make_foreign_key("first_id", "items.id", primary_key=True),
    make_foreign_key("second_id", "items.id", primary_key=True),
    Column("checksum", BigInteger, nullable=False),  # of both items, so that the row stops applying when either changes
)
