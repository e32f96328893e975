"""Precompiled statements for the annotation hot path. Calling the driver directly cuts request time by a quarter."""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, Update

from goldset.db.connection import AnyRow, AnySelect


class PreparedStatement:
    """A statement that is compiled once for each dialect and set of parameter names. It cannot bind a list for `IN`."""

    def __init__(self, statement: AnySelect | Insert | Update) -> None:
        self._statement = statement
        self._compiled_by_key: dict[tuple[str, ...], _CompiledStatement] = {}

    def execute(self, connection: Connection, values: Mapping[str, Any]) -> list[AnyRow]:
        """Run the statement with `values`, as `Connection.execute` would, and return its rows as named tuples."""
        return self._get_compiled(connection, values).execute(connection.connection.dbapi_connection, values)

    def execute_many(self, connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        """Run a statement that returns no rows once for each of `rows`, which must all have the same keys."""
        if len(rows) == 1:
            self.execute(connection, rows[0])
        elif rows:
            self._get_compiled(connection, rows[0]).execute_many(connection.connection, rows)

    def fetch_first(self, connection: Connection, values: Mapping[str, Any]) -> AnyRow | None:
        """Run the statement and return its first row, or None."""
        return next(iter(self.execute(connection, values)), None)

    def _get_compiled(self, connection: Connection, values: Mapping[str, Any]) -> _CompiledStatement:
        cache_key = (connection.dialect.name, *values)
        if cache_key not in self._compiled_by_key:
            self._compiled_by_key[cache_key] = _CompiledStatement(self._statement, connection.dialect, list(values))
        return self._compiled_by_key[cache_key]


class _CompiledStatement:
    """The SQL of a statement in one dialect, with its parameter encoders and result decoders."""

    def __init__(self, statement: AnySelect | Insert | Update, dialect: Dialect, parameter_names: list[str]) -> None:
        compiled: Any = statement.compile(dialect=dialect, column_keys=parameter_names)
        columns = statement.exported_columns
        self._sql, self._parameter_order = compiled.string, compiled.positiontup
        self._options = {"prepare": True} if dialect.name == "postgresql" else {}
        self._constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
        self._defaults = {column.key: column.default for column in compiled.insert_prefetch}
        self._encoders = _list_converters(
            {name: bind.type.bind_processor(dialect) for bind, name in compiled.bind_names.items()}
        )
        self._decoders = _list_converters(
            {index: column.type.result_processor(dialect, None) for index, column in enumerate(columns)}
        )
        self._row_class: Any = namedtuple("Row", columns.keys())  # type: ignore[misc, arg-type]

    def execute(self, driver_connection: Any, values: Mapping[str, Any]) -> list[AnyRow]:
        cursor = driver_connection.execute(self._sql, self._encode_parameters(values), **self._options)
        return [self._decode_row(list(row)) for row in cursor.fetchall()] if self._row_class._fields else []

    def execute_many(self, driver_connection: Any, rows: Sequence[Mapping[str, Any]]) -> None:
        with closing(driver_connection.cursor()) as cursor:
            cursor.executemany(self._sql, map(self._encode_parameters, rows))

    def _encode_parameters(self, arguments: Mapping[str, Any]) -> Any:
        values = {**self._constants, **arguments}
        for name, default in self._defaults.items():
            if name not in arguments:
                values[name] = default.arg(None) if default.is_callable else default.arg
        for name, encode in self._encoders:
            values[name] = encode(values[name])
        return values if self._parameter_order is None else list(map(values.__getitem__, self._parameter_order))

    def _decode_row(self, row: list[Any]) -> Any:
        for index, decode in self._decoders:
            row[index] = decode(row[index])
        return self._row_class._make(row)


def _list_converters(converters: Mapping[Any, Callable[[Any], Any] | None]) -> list[tuple[Any, Callable[[Any], Any]]]:
    """Return the (key, converter) pairs whose converter is not None."""
    return [(key, convert) for key, convert in converters.items() if convert is not None]
