"""Never reuse a deleted row's id, and mark runs and model tasks with failed calls as incomplete."""

import json
import re
from collections import Counter
from contextlib import suppress

import sqlalchemy as sa
from alembic import op
lazy import pyarrow as pa

revision = "0007"
down_revision = "0006"

# The tables whose rows can be deleted, and whose ids are shown to users or stored in other rows.
AUTOINCREMENT_TABLES = (
    "credentials",
    "endpoints",
    "events",
    "jobs",
    "members",
    "model_tasks",
    "runs",
    "scans",
    "silver_batches",
)
# How a judge's run file begins the error of an item whose call failed or was not made.
FAILED_CALL_ERRORS = ("The endpoint gave no reply", "The run stopped before this item was judged")


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":  # PostgreSQL's sequences never return a value twice
        for table_name in AUTOINCREMENT_TABLES:
            add_autoincrement(connection, table_name)
        reserve_deleted_ids(connection)
    mark_incomplete_runs(connection)
    update_model_tasks(connection)


def add_autoincrement(connection: sa.Connection, table_name: str) -> None:
    """Recreate the table from its own DDL. It is never renamed, so other tables' foreign keys stay as they are."""
    query = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type != 'table'"
    create_table, *create_indexes_and_triggers = connection.exec_driver_sql(query, (table_name,)).scalars()
    if "AUTOINCREMENT" in create_table:
        return
    create_table = re.sub(r",\s*(CONSTRAINT \w+ )?PRIMARY KEY \(id\)", "", create_table)
    primary_key = f"id INTEGER NOT NULL CONSTRAINT pk_{table_name} PRIMARY KEY AUTOINCREMENT"
    for statement in (
        "PRAGMA defer_foreign_keys=ON",
        f"CREATE TABLE migrated_rows AS SELECT * FROM {table_name}",
        f"DROP TABLE {table_name}",
        re.sub(r"\bid INTEGER NOT NULL", primary_key, create_table),
        f"INSERT INTO {table_name} SELECT * FROM migrated_rows",
        "DROP TABLE migrated_rows",
        *create_indexes_and_triggers,
    ):
        connection.exec_driver_sql(statement)


def reserve_deleted_ids(connection: sa.Connection) -> None:
    """Skip the ids of rows that were deleted before this revision, as far as other rows still name them."""
    messages = connection.scalars(sa.text("SELECT message FROM events WHERE kind = 'run.added'"))
    last_run_id = max((json.loads(message)["values"]["id"] for message in messages), default=0)
    if last_run_id > (connection.scalar(sa.text("SELECT max(id) FROM runs")) or 0):
        reserve_id(connection, "runs", last_run_id + 1)  # the log omits the id of a run's holdout row
    reserve_id(connection, "jobs", connection.scalar(sa.text("SELECT max(job_id) FROM model_tasks")) or 0)


def reserve_id(connection: sa.Connection, table_name: str, last_id: int) -> None:
    parameters = {"name": table_name, "last_id": last_id}
    connection.execute(sa.text("DELETE FROM sqlite_sequence WHERE name = :name AND seq < :last_id"), parameters)
    insert = "INSERT INTO sqlite_sequence SELECT :name, :last_id WHERE :name NOT IN (SELECT name FROM sqlite_sequence)"
    connection.execute(sa.text(insert), parameters)


def mark_incomplete_runs(connection: sa.Connection) -> None:
    op.add_column("runs", sa.Column("failed_item_count", sa.Integer(), nullable=False, server_default="0"))
    counts: Counter[int] = Counter()
    for run_id, data in connection.execute(sa.text("SELECT run_id, data FROM run_blocks WHERE name = 'error'")):
        with suppress(pa.ArrowException, OSError):  # a damaged block must not keep the database from opening
            errors = pa.ipc.open_stream(data).read_all().column(0).to_pylist()
            counts[run_id] += sum(error.startswith(FAILED_CALL_ERRORS) for error in filter(None, errors))
    update = sa.text("UPDATE runs SET failed_item_count = :count WHERE id = :id")
    for run_id, count in (+counts).items():
        connection.execute(update, {"id": run_id, "count": count})
    if counts.total():
        connection.execute(sa.text("DELETE FROM run_results"))  # cached comparisons may include those runs


def update_model_tasks(connection: sa.Connection) -> None:
    """Drop the audit of a run with failed calls, and let a generation task with failed calls be resumed."""
    tasks = sa.table("model_tasks", *map(sa.column, ("id", "kind", "options", "result")))
    for task in connection.execute(sa.select(tasks).where(tasks.c.result.is_not(None))).all():
        options, document = json.loads(task.options), json.loads(task.result)
        result = document["data"]
        outcome = result["outcome"]
        if task.kind == "run" and result["finished"]:
            options["split"] = "all"  # it judged both; an unfinished run resumes on the public split
        elif task.kind == "run":
            result |= {"run": None, "audit": None, "problem": None}
        # The replies are gone, so resuming a partly stored draft would repeat its successful calls.
        elif outcome["errors"] and (task.kind == "label" or not outcome["added"]):
            result["finished"] = False
        values = {"options": dump_json(options), "result": dump_json(document)}
        connection.execute(tasks.update().where(tasks.c.id == task.id).values(values))


def dump_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
