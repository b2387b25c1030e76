"""A connection pool for SQLite or PostgreSQL, whose failures become refusals."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from toolcrib.v1.errors_pb2 import ERROR_REASON_DATABASE_UNAVAILABLE
from toolcrib_server.catalog.refusal import Refusal, invalid

_LOCK_SECONDS = 10
_HUNG_SECONDS = 3
_FORMS = "give a file's path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"
_POSTGRESQL_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
# A replica that freezes while it holds a lock must not hold up the others for long.
_POSTGRESQL_TIMEOUTS = sa.text(
    f"SELECT set_config('lock_timeout', '{_LOCK_SECONDS}s', true),"
    " set_config('idle_in_transaction_session_timeout', '60s', true)"
)


class Database:
    def __init__(self, location: str | None) -> None:
        """`location` is a URL or a path. None is a file in the user's data folder."""
        url = _url(location)
        self.is_sqlite = url.drivername == "sqlite"
        # Fit for a log: the query part can hold a password too.
        self.name = (
            str(url.database) if self.is_sqlite else str(url.set(drivername="postgresql", query={}))
        )
        try:
            self._engine = sa.create_engine(
                url,
                connect_args={"timeout": _LOCK_SECONDS} if self.is_sqlite else {},
                pool_pre_ping=not self.is_sqlite,
                pool_timeout=_LOCK_SECONDS,
                max_overflow=15,
                hide_parameters=True,
            )
        except ImportError:
            raise invalid(
                "db: PostgreSQL needs the postgres extra; install toolcrib[postgres]"
            ) from None
        self._failure: Refusal | None = None
        self._probing_since: float | None = None

    @property
    def is_reachable(self) -> bool:
        """As the last probe found it. A probe that hangs counts as one that failed."""
        since = self._probing_since
        return not self._failure and (since is None or time.monotonic() - since < _HUNG_SECONDS)

    @contextmanager
    def probe(self) -> Iterator[sa.Connection]:
        """A connection that is tried even in an outage, and tells whether there is one."""
        self._probing_since = time.monotonic()
        try:
            with self._connect() as connection:
                yield connection
            self._failure = None
        except Refusal as refusal:
            self._failure = refusal
            raise
        finally:
            self._probing_since = None

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Fails at once in an outage, so that no caller waits for a timeout."""
        if not self.is_reachable:
            raise self._unavailable("it does not answer")
        with self._connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self.read() as connection:
            if not self.is_sqlite:
                connection.execute(_POSTGRESQL_TIMEOUTS)
            yield connection
            connection.commit()

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that can say what to do on a conflict."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise self._unavailable(cause) from None

    def _unavailable(self, cause: str) -> Refusal:
        fix = "check the file and its folder" if self.is_sqlite else "check the URL and the server"
        message = f"the database {self.name} cannot be used ({cause}); {fix}"
        return Refusal(ERROR_REASON_DATABASE_UNAVAILABLE, message)


def _url(location: str | None) -> sa.URL:
    if location is None:
        folder = platformdirs.user_data_path("toolcrib", appauthor=False)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise invalid(f"db: cannot make {folder} ({error.strerror}); pass --db") from None
        return _sqlite_url(str(folder / "toolcrib.db"))
    if "://" not in location:
        return _sqlite_url(location)
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise invalid(f"db: the URL cannot be read; {_FORMS}") from None
    if url.get_backend_name() == "sqlite":
        return _sqlite_url(url.database or "")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(
            drivername="postgresql+psycopg", query=_POSTGRESQL_DEFAULTS | dict(url.query)
        )
    raise invalid(f"db: {url.get_backend_name()} is not supported; {_FORMS}")


def _sqlite_url(path: str) -> sa.URL:
    if path in ("", ":memory:"):
        raise invalid(f"db: a database in memory cannot be shared or kept; {_FORMS}")
    return sa.URL.create("sqlite", database=str(Path(path).expanduser().absolute()))
