"""Keyset pagination, whose cost is the same for every page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection

from goldset.db.connection import AnyRow, AnySelect

PAGE_SIZE = 50
MAX_PAGE_SIZE = 1000
_MAX_KEY = 2**63 - 1


@dataclass(frozen=True)
class Page[T]:
    """One page of results. Pass `next` as `after` to get the following page. It is None on the last page."""

    rows: Sequence[T]
    next: int | None


def clip_id(number: int) -> int:
    """Clamp an untrusted integer to the range that an id column can be compared with."""
    return max(-1, min(number, _MAX_KEY))


def read_page[T](
    connection: Connection,
    query: AnySelect,
    key_column: ColumnElement[int],
    build_rows: Callable[[Sequence[AnyRow]], Sequence[T]],
    *,
    after: int | None,
    limit: int = PAGE_SIZE,
    newest_first: bool = False,
) -> Page[T]:
    """Return the rows of `query` that follow `after` in the order of `key_column`, converted by `build_rows`."""
    limit = max(1, min(limit, MAX_PAGE_SIZE))
    if after is not None:
        query = query.where(key_column < clip_id(after) if newest_first else key_column > clip_id(after))
    query = query.add_columns(key_column.label("page_key")).order_by(key_column.desc() if newest_first else key_column)
    rows = connection.execute(query.limit(limit + 1)).all()
    return Page(build_rows(rows[:limit]), rows[limit - 1].page_key if len(rows) > limit else None)
