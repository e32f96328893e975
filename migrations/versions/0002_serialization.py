"""Rewrite stored results as versioned documents that hold no class names."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_BATCH_SIZE = 200


def upgrade() -> None:
    op.execute("DELETE FROM run_results")  # a cache
    for column in ("layout", "overall", "report"):
        _rewrite_column("runs", column, _convert_result)
    _rewrite_column("jobs", "outcome", _convert_job_outcome)
    _rewrite_column("model_tasks", "result", _convert_outcome)
    _rewrite_column("model_tasks", "settings", _convert_outcome)
    _rewrite_column("endpoints", "settings", _convert_outcome)
    _rewrite_column("scans", "counts", _convert_outcome)
    _rewrite_column("scan_findings", "detail", _convert_finding, key_names=("scan_id", "kind", "place"))


def _rewrite_column(
    table_name: str, column_name: str, convert: Callable[[Any], Any], key_names: tuple[str, ...] = ("id",)
) -> None:
    """Replace each JSON value in the column with a document of `convert(value)`, in batches by primary key."""
    connection = op.get_bind()
    table = sa.table(table_name, *map(sa.column, (*key_names, column_name)))
    keys, column = [table.c[name] for name in key_names], table.c[column_name]
    first_batch = sa.select(*keys, column).where(column.is_not(None)).order_by(*keys).limit(_BATCH_SIZE)
    update = table.update().where(*(key == sa.bindparam(f"old_{key.name}") for key in keys))
    query = first_batch
    while rows := connection.execute(query).all():
        parameters = []
        for *key_values, text in rows:
            try:
                document = _make_document(convert(json.loads(text)))
            except ValueError, LookupError, TypeError:
                continue  # A corrupt value must not keep the rest of the database from opening.
            parameters.append(
                {f"old_{name}": value for name, value in zip(key_names, key_values, strict=True)}
                | {column_name: json.dumps(document, ensure_ascii=False, separators=(",", ":"))}
            )
        if parameters:
            connection.execute(update, parameters)
        query = first_batch.where(sa.tuple_(*keys) > sa.tuple_(*rows[-1][:-1]))


def _make_document(data: Any) -> dict[str, Any]:
    return {"format_version": 1, "data": data}


def _escape_key(key: str) -> str:
    return f"${key}" if key.startswith("$") else key


def _convert_result(data: Any) -> Any:
    """Convert a scoring result, in which every object was a message, a mapping's pairs, or a class with its fields."""
    if isinstance(data, list):
        return [_convert_result(child) for child in data]
    if not isinstance(data, dict):
        return data
    if "message" in data:
        return {"$message": data["message"]}
    pairs = data["pairs"] if "pairs" in data else data["fields"].items()
    return {_escape_key(str(key)): _convert_result(child) for key, child in pairs}


def _convert_outcome(data: Any) -> Any:
    """Convert plain data, in which a key that starts with NUL marked a message."""
    if isinstance(data, list):
        return [_convert_outcome(child) for child in data]
    if not isinstance(data, dict):
        return data
    if "\0message" in data:
        return {"$message": data["\0message"]}
    return {_escape_key(key): _convert_outcome(child) for key, child in data.items()}


def _convert_job_outcome(data: Any) -> Any:
    """Convert a job's outcome. That of remote scoring is itself a stored scoring result."""
    if isinstance(data, dict) and data.keys() == {"kind", "fields"}:
        data = _make_document(_convert_result(data))
    return _convert_outcome(data)


def _convert_finding(data: Any) -> Any:
    if isinstance(data.get("reason"), dict):
        return data | {"reason": {"$message": data["reason"]}}
    return data
