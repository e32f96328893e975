"""Bulk reads and writes that bypass SQLAlchemy's per-row overhead."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, Text, cast, func
lazy import numpy as np
lazy from numpy.typing import NDArray

from goldset.db.connection import AnySelect, Database, is_sqlite

# Well below the maximum number of bound parameters in either database.
BATCH_SIZE = 5_000


def iter_batches[T](values: Iterable[T], size: int = BATCH_SIZE) -> Iterator[list[T]]:
    """Yield `values` in lists of at most `size`."""
    return map(list, batched(values, size, strict=False))


def build_id_filter(column: ColumnElement[int], ids: Sequence[int]) -> ColumnElement[bool]:
    """Return a condition on `column` that matches at least `ids`.

    Nearly contiguous ids become a range, which is much faster than a list but may match other ids too.
    """
    min_id, max_id = min(ids), max(ids)
    return column.between(min_id, max_id) if max_id - min_id < 2 * len(ids) else column.in_(ids)


@contextmanager
def override_cache_size(connection: Connection) -> Iterator[None]:
    """Enlarge SQLite's page cache for the duration of the block.

    Random queue positions touch every page of an index, and the default cache would write those pages out repeatedly.
    """
    if not is_sqlite(connection):
        yield
        return
    original_size = connection.exec_driver_sql("PRAGMA cache_size").scalar()
    connection.exec_driver_sql("PRAGMA cache_size = -64000")
    try:
        yield
    finally:
        connection.exec_driver_sql(f"PRAGMA cache_size = {original_size}")


def update_statistics(database: Database, *tables: Table) -> None:
    """Run `ANALYZE` on `tables` in PostgreSQL, whose planner would use stale row counts until the next autovacuum."""
    if database.path is None:
        with database.write() as connection:
            connection.exec_driver_sql("ANALYZE (SKIP_LOCKED) " + ", ".join(f'"{table.name}"' for table in tables))


def insert_rows(connection: Connection, table: Table, columns: Sequence[str], rows: Iterable[tuple[Any, ...]]) -> None:
    """Insert `rows` through the driver. Column defaults are not applied.

    Values must be in their stored form: JSON as text, and timestamps as milliseconds.
    """
    if not rows:
        return
    column_list = ", ".join(f'"{table.c[name].name}"' for name in columns)
    cursor: Any = connection.connection.cursor()
    with closing(cursor):
        if is_sqlite(connection):
            placeholders = ", ".join("?" * len(columns))
            cursor.executemany(f'INSERT INTO "{table.name}" ({column_list}) VALUES ({placeholders})', rows)
            return
        with cursor.copy(f'COPY "{table.name}" ({column_list}) FROM STDIN') as copy:
            for row in rows:
                copy.write_row(row)


def read_rows(connection: Connection, query: AnySelect) -> Sequence[Sequence[Any]]:
    """Return raw driver rows: JSON is text, a timestamp is milliseconds, and a boolean may be 0 or 1."""
    with connection.execute(query) as result:
        return result.cursor.fetchall()


def stream_rows(connection: Connection, query: AnySelect) -> Generator[tuple[Any, ...]]:
    """Yield raw driver rows one at a time. The connection can run nothing else until the generator is closed."""
    sql = str(query.compile(connection, compile_kwargs={"literal_binds": True}))
    cursor: Any = connection.connection.cursor()
    with closing(cursor):
        yield from cursor.execute(sql) if is_sqlite(connection) else cursor.stream(sql, binary=True)


def read_integer_columns(
    connection: Connection, query: AnySelect, parameter_sets: Iterable[Mapping[str, int]]
) -> NDArray[np.int64]:
    """Return a 2-D array with one row for each column of `query`, without creating an object for each database row.

    No column may contain NULL, and the row order is undefined. `query` runs once for each of `parameter_sets`, which
    bounds the size of each result.
    """
    aggregates = (
        func.group_concat(column) if is_sqlite(connection) else func.string_agg(cast(column, Text), ",")
        for column in query.selected_columns
    )
    statement = query.with_only_columns(*aggregates, maintain_column_froms=True)
    rows = (connection.execute(statement, parameters).one() for parameters in parameter_sets)
    arrays = (np.array([np.fromstring(text or "", dtype=np.int64, sep=",") for text in row]) for row in rows)
    return np.hstack([np.empty((len(query.selected_columns), 0), dtype=np.int64), *arrays])
