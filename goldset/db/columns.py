"""The schema's metadata, column factories, and types that have the same stored form in SQLite and PostgreSQL."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, Column, Dialect, ForeignKey, Index, Integer, MetaData, Text, TypeDecorator, text

from goldset.serialization import decode_json, encode_json

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

# Only a key declared INTEGER becomes SQLite's row id.
Id = BigInteger().with_variant(Integer, "sqlite")


class UtcTimestamp(TypeDecorator[datetime]):
    """A timezone-aware datetime, stored as milliseconds since the Unix epoch."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else to_milliseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value / 1000, UTC)


class Json(TypeDecorator[Any]):
    """JSON data, stored as text."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else encode_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else decode_json(value)


def get_current_time() -> datetime:
    return datetime.now(UTC)


def to_milliseconds(timestamp: datetime) -> int:
    return round(timestamp.timestamp() * 1000)


def make_primary_key() -> Column[int]:
    return Column("id", Id, primary_key=True)


def make_foreign_key(name: str, target: str, *, nullable: bool = False, primary_key: bool = False) -> Column[int]:
    return Column(name, Id, ForeignKey(target), nullable=nullable, primary_key=primary_key, autoincrement=False)


def make_created_at_column() -> Column[datetime]:
    return Column("created_at", UtcTimestamp, nullable=False, default=get_current_time)


def make_partial_index(name: str, condition: str, *columns: str) -> Index:
    """Return an index of the rows that satisfy the SQL `condition`.

    A query uses the index only if it repeats `condition` with literal values (see `literal_column`).
    """
    return Index(name, *columns, sqlite_where=text(condition), postgresql_where=text(condition))
