"""Connections and transactions that behave the same on SQLite and PostgreSQL, and SQLite's WAL checkpoints."""

import atexit
import re
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from weakref import WeakSet

from sqlalchemy import URL, Connection, Engine, Row, Select, create_engine, event, exc, make_url

from goldset.errors import InvalidInputError, NotFoundError, UnavailableError, require_extra
from goldset.i18n import msg, param

_CHECKPOINT_DELAY_SECONDS = 1.0


class Checkpointer:
    """Copies committed writes from SQLite's write-ahead log (WAL) to the database file.

    It runs passive checkpoints, which block no reader or writer, in a thread that exists only while one is due.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop_event = threading.Event()
        self._is_due = False

    def schedule_checkpoint(self) -> None:
        """Run a checkpoint within `_CHECKPOINT_DELAY_SECONDS`, and repeat it until the whole WAL is copied."""
        with self._lock:
            self._is_due = True
            if self._thread is None or not self._thread.is_alive():  # no thread survives a fork
                self._stop_event = threading.Event()
                self._thread = threading.Thread(
                    target=self._run_while_due, args=[self._stop_event], name="goldset-checkpoint", daemon=True
                )
                self._thread.start()

    def flush_checkpoint(self) -> None:
        """Run the scheduled checkpoint now, if there is one, and end the thread."""
        with self._lock:
            thread = self._thread
            self._stop_event.set()
        if thread is not None:
            thread.join()

    def _run_while_due(self, stop_event: threading.Event) -> None:
        while True:
            is_stopping = stop_event.wait(_CHECKPOINT_DELAY_SECONDS)
            self._is_due = False
            is_complete = self._run_checkpoint()
            with self._lock:
                if not self._is_due and (is_complete or is_stopping):
                    self._thread = None
                    return

    def _run_checkpoint(self) -> bool:
        """Return False if a retry could copy more: a lock was held, or a reader still needs the old pages."""
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", uri=True, timeout=0)) as connection:
                is_busy, frame_count, copied_count = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        except sqlite3.Error as error:
            # The writes stay in the WAL. A full disk or a damaged file is reported by the next transaction.
            return not error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_FULL"))
        return not is_busy and frame_count == copied_count


type AnyRow = Row[*tuple[Any, ...]]
type AnySelect = Select[*tuple[Any, ...]]

APPLICATION_NAME = "goldset"  # identifies its connections in `pg_stat_activity`
_BUSY_TIMEOUT_SECONDS = 120
_SERVER_LOCK_KEY = int.from_bytes(b"goldset")
# SQLSTATEs that the driver groups with invalid SQL: internal errors, corruption, and a read-only server.
_POSTGRESQL_OUTAGE_CODES = ("XX", "25006")

_databases: WeakSet[Database] = WeakSet()


class Database:
    """A connection pool for a SQLite path or a PostgreSQL URL. With `create`, a missing SQLite file is created."""

    def __init__(self, location: str, *, create: bool = True) -> None:
        self.url = _parse_location(location)
        self.path = self.get_sqlite_path(location)
        self.engine = (
            _create_postgresql_engine(self.url)
            if self.path is None
            else _create_sqlite_engine(self.url, self.path, create)
        )
        # SQLite polls for the write lock. Threads that wait on this lock instead are woken immediately.
        self._write_lock: AbstractContextManager[object] = nullcontext() if self.path is None else threading.RLock()
        self._checkpointer = Checkpointer(self.path) if self.path else None
        self.is_serving = False  # True while a server in this process uses it
        _databases.add(self)

    @property
    def location(self) -> str:
        """The path or URL that reopens this database. It may contain a password."""
        return str(self.path or self.url.render_as_string(hide_password=False))

    @property
    def identity(self) -> str:
        """The resolved path of a SQLite file, or the name of a PostgreSQL database."""
        return str(self.path.resolve()) if self.path else self.url.database or ""

    @staticmethod
    def get_sqlite_path(location: str) -> Path | None:
        """Return the file that `location` refers to, or None for a PostgreSQL URL."""
        url = _parse_location(location)
        return Path(url.database or "") if url.get_backend_name() == "sqlite" else None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection in a read transaction, which sees one consistent snapshot and blocks no writer."""
        with self.translate_driver_errors(), self.engine.connect() as connection:
            connection.info["writing"] = False
            connection.exec_driver_sql("BEGIN" if self.path else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection
            connection.commit()  # a rollback would make the PostgreSQL driver drop its prepared statements

    @contextmanager
    def write(self, *, is_migration: bool = False) -> Iterator[Connection]:
        """Yield a connection in a write transaction, which is committed and flushed to disk when the block ends.

        On SQLite it holds the write lock from the start. With `is_migration`, SQLite does not enforce foreign keys, so
        a referenced table can be recreated.
        """
        with self.translate_driver_errors(), self._write_lock, self.engine.begin() as connection:
            connection.info["writing"] = True
            if self.path:
                if is_migration:
                    connection.exec_driver_sql("PRAGMA foreign_keys=OFF")  # has no effect inside a transaction
                _begin_immediate(connection)
            try:
                yield connection
            finally:
                if self.path and is_migration:
                    connection.detach()  # closes it after the transaction, so the pool never reuses it
        self.schedule_checkpoint()

    def schedule_checkpoint(self) -> None:
        """On SQLite, copy the WAL to the database file in the background, so that the file alone is up to date."""
        if self._checkpointer:
            self._checkpointer.schedule_checkpoint()

    @contextmanager
    def connect_autocommit(self) -> Iterator[Connection]:
        """Yield a connection with no transaction, for statements such as `VACUUM`."""
        with self.translate_driver_errors(), self.engine.connect() as connection:
            yield connection if self.path else connection.execution_options(isolation_level="AUTOCOMMIT")

    def close(self) -> None:
        """Finish the scheduled checkpoint and close the idle connections. The next transaction reconnects."""
        if self._checkpointer:
            self._checkpointer.flush_checkpoint()
        self.engine.dispose()

    @contextmanager
    def translate_driver_errors(self) -> Iterator[None]:
        """Convert driver errors that indicate an outage or corruption to `UnavailableError`. Other errors propagate."""
        try:
            yield
        except (exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            # A constraint violation or invalid SQL is a bug. A full disk, a lost connection or corruption is not.
            driver_error = getattr(error, "orig", error)
            driver = self.engine.dialect.loaded_dbapi
            is_outage = isinstance(driver_error, driver.OperationalError | driver.InterfaceError)
            is_outage = is_outage or (getattr(driver_error, "sqlstate", None) or "").startswith(
                _POSTGRESQL_OUTAGE_CODES
            )
            if not is_outage and type(driver_error) is not driver.DatabaseError:
                raise
            if self.path and (self.path.is_dir() or getattr(driver_error, "sqlite_errorname", "") == "SQLITE_NOTADB"):
                raise UnavailableError(msg("{path} is not a database, or is damaged.", path=str(self.path))) from error
            # Unauthenticated users can see this message, so it omits the server's address.
            cause = re.sub("connection to server .*? failed: ", "", str(driver_error).partition("\n")[0])
            raise UnavailableError(
                msg("The database failed: {cause}. Try again after the cause is fixed.", cause=cause)
            ) from error


def close_idle_connections(database: Database) -> None:
    """Close this process's idle connections to `database` under any spelling of its location, except a server's."""
    for other in list(_databases):
        if other.identity == database.identity and not other.is_serving:
            other.close()


@atexit.register
def _close_databases() -> None:
    for database in list(_databases):
        if database.path:
            database.close()


def is_writing(connection: Connection) -> bool:
    """Return True if the connection is in a `Database.write` transaction."""
    return bool(connection.info["writing"])


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def lock_server(connection: Connection) -> None:
    """Take the server-wide lock until the transaction ends, to serialize writes that belong to no single project.

    SQLite needs no such lock, because it allows one writer at a time.
    """
    if not is_sqlite(connection):
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SERVER_LOCK_KEY})")


def _begin_immediate(connection: Connection) -> None:
    """Begin a write transaction, polling for the lock until `_BUSY_TIMEOUT_SECONDS` have passed.

    SQLite's busy handler backs off to 100 ms, which misses the gaps between another process's batches.
    """
    driver_connection, deadline = connection.connection.driver_connection, time.monotonic() + _BUSY_TIMEOUT_SECONDS
    assert driver_connection is not None
    driver_connection.execute("PRAGMA busy_timeout=3")
    try:
        while not driver_connection.in_transaction:
            try:
                driver_connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
    finally:
        driver_connection.execute(f"PRAGMA busy_timeout={_BUSY_TIMEOUT_SECONDS * 1000}")


def _parse_location(location: str) -> URL:
    try:
        url = make_url(location) if "://" in location else URL.create("sqlite", database=location)
    except exc.ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InvalidInputError(msg("The database must be a file's path, or a URL that begins with postgresql://."))
    return URL.create("sqlite", database=str(Path(url.database or "").expanduser().absolute()))


def _create_postgresql_engine(url: URL) -> Engine:
    with require_extra("postgres"):
        # An automatically prepared statement soon gets a generic plan, which can make a
        # batch 100 times slower. So only the statements of `goldset.db.prepared` are prepared.
        options = {
            "application_name": APPLICATION_NAME,
            "client_encoding": "utf8",
            "connect_timeout": 10,
            "prepare_threshold": sys.maxsize,
        }
        engine = create_engine(url, hide_parameters=True, pool_size=10, max_overflow=20, connect_args=options)
    event.listen(engine, "connect", _disable_jit)
    return engine


def _disable_jit(connection: Any, _: object) -> None:
    """Disable JIT compilation, on which PostgreSQL would spend 300 ms for a count that runs in 1 ms."""
    connection.execute("SET jit = off")
    connection.commit()


def _create_sqlite_engine(url: URL, path: Path, create: bool) -> Engine:
    if not path.exists():
        if not create:
            raise NotFoundError(
                msg(
                    "There is no database at {path}. Name one with {db}, or start with: goldset project create NAME",
                    path=str(path),
                    db=param("db"),
                )
            )
        try:
            path.touch(mode=0o600)  # SQLite gives the WAL and shared-memory files the same mode
        except OSError as error:
            raise UnavailableError(msg("Cannot make {path}: {cause}.", path=str(path), cause=error.strerror)) from error
    options = {"isolation_level": None, "timeout": _BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
    engine = create_engine(url, hide_parameters=True, connect_args=options, max_overflow=-1, pool_use_lifo=True)
    event.listen(engine, "connect", _set_pragmas)
    return engine


def _set_pragmas(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON; PRAGMA journal_size_limit=67108864")
