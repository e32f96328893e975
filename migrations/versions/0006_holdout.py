"""Holdout submissions, published runs, and a digest for each split of a run.

An engineer's earlier holdout runs become pending submissions, which count against the project's quota.
"""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op
lazy import pyarrow as pa

revision = "0006"
down_revision = "0005"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT_COLUMNS = {"answer", "words", "error", "query", "document"}


def upgrade() -> None:
    op.add_column("runs", sa.Column("split_digest", sa.Text(), nullable=False, server_default=""))
    op.add_column("runs", sa.Column("published", sa.Boolean(), nullable=False, server_default=sa.false()))
    submissions = op.create_table(
        "holdout_submissions",
        sa.Column("id", ID, nullable=False),
        sa.Column("project_id", ID, autoincrement=False, nullable=False),
        sa.Column("release_id", ID, autoincrement=False, nullable=False),
        sa.Column("user_id", ID, autoincrement=False, nullable=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("gates", sa.Text(), nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_holdout_submissions_project_id")),
        sa.ForeignKeyConstraint(["release_id"], ["releases.id"], name=op.f("fk_holdout_submissions_release_id")),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name=op.f("fk_holdout_submissions_user_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_holdout_submissions")),
    )
    connection = op.get_bind()
    fill_split_digests(connection)
    if rows := build_submissions(connection):
        connection.execute(sa.insert(submissions), rows)
    expire_scoring_jobs(connection)


def fill_split_digests(connection: sa.Connection) -> None:
    """Set `runs.split_digest`. A row that was stored alone already has the digest of its split."""
    connection.execute(sa.text("UPDATE runs SET split_digest = digest"))
    paired = sa.text(
        "SELECT r.id, r.holdout, r.layout FROM runs r JOIN runs o "
        "ON o.release_id = r.release_id AND o.digest = r.digest AND o.id <> r.id"
    )
    for run in connection.execute(paired).all():
        digest = compute_split_digest(connection, run.id, bool(run.holdout), read_layout(run.layout))
        connection.execute(
            sa.text("UPDATE runs SET split_digest = :digest WHERE id = :id"), {"digest": digest, "id": run.id}
        )


def read_layout(text: str) -> dict[str, Any]:
    return dict(json.loads(text)["data"])


def compute_split_digest(connection: sa.Connection, run_id: int, holdout: bool, layout: dict[str, Any]) -> str:
    def read_column(name: str) -> list[Any]:
        query = sa.text("SELECT data FROM run_blocks WHERE run_id = :id AND name = :name ORDER BY number")
        blocks = connection.scalars(query, {"id": run_id, "name": name})
        return [pa.ipc.open_stream(bytes(data)).read_all().column(0) for data in blocks]

    digest, names = hashlib.sha256(repr((holdout, layout["threshold"])).encode()), set(layout["columns"])
    for name in sorted(names - TEXT_COLUMNS):
        digest.update(name.encode() + b"".join(block.to_numpy().tobytes() for block in read_column(name)))
    for name in sorted(names & {"query", "document"}):
        digest.update("\x00".join(text or "" for block in read_column(name) for text in block.to_pylist()).encode())
    return digest.hexdigest()


def build_submissions(connection: sa.Connection) -> list[dict[str, Any]]:
    """Return a row for each `run.holdout` event. It was logged just before its run, which may be removed since."""
    release_ids = {
        (row.project_id, row.version): row.id
        for row in connection.execute(sa.text("SELECT id, project_id, version FROM releases"))
    }
    events = sa.text(
        "SELECT project_id, user_id, created_at, detail FROM events WHERE kind = 'run.holdout' ORDER BY id"
    )
    rows = [
        {
            "project_id": event.project_id,
            "release_id": release_ids[event.project_id, json.loads(event.detail)["version"]],
            "user_id": event.user_id,
            "created_at": event.created_at,
            "digest": "",
            "gates": "[]",
        }
        for event in connection.execute(events)
    ]
    holdout_runs = sa.text("SELECT release_id, user_id, created_at, split_digest FROM runs WHERE holdout ORDER BY id")
    for run in connection.execute(holdout_runs):
        for row in reversed(rows):
            same_submitter = (row["release_id"], row["user_id"]) == (run.release_id, run.user_id)
            if same_submitter and not row["digest"] and row["created_at"] <= run.created_at:
                row["digest"] = run.split_digest
                break
    return rows


def expire_scoring_jobs(connection: sa.Connection) -> None:
    """Delete the jobs whose result gives an engineer a holdout's metrics."""
    statement = sa.text("DELETE FROM jobs WHERE kind = 'remote_scoring.evaluate' AND outcome LIKE :pattern")
    connection.execute(statement, {"pattern": '%"sealed":true%'})
