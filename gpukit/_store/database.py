"""One DuckDB file, opened for each interaction so that an idle notebook never blocks an ingest."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import duckdb
import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._errors import GpukitError
from gpukit._store import frames, locking, schema
from gpukit._store.quoting import literal
from gpukit._store.refresh import refresh
from gpukit._store.transaction import transaction

_held = threading.local()  # the connections that this thread has open, by path
_lingering: ContextVar[ExitStack | None] = ContextVar("lingering", default=None)


def let_go() -> None:
    """Before slow work: close a connection that only lingers, so that it keeps no ingest waiting."""
    if stack := _lingering.get():
        stack.close()


@contextmanager
def _lingers(stack: ExitStack | None) -> Iterator[None]:
    token = _lingering.set(stack)
    try:
        yield
    finally:
        _lingering.reset(token)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self._columns: dict[str, list[str]] = {}

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A read-only connection in the site's zone. Queries within the block share it."""
        if connection := vars(_held).get(str(self.path)):
            with _lingers(None):  # it is in use
                yield connection
            return
        with self._explained():
            connection, meta = self._open_to_read()
            if not schema.is_current(meta):
                connection.close()
                with self.writing():
                    pass
                connection, meta = self._open_to_read()
        with connection, self._sharing(connection, meta):
            yield connection

    @contextmanager
    def lingering(self) -> Iterator[None]:
        """Queries in the block share a connection until `let_go`, since connecting takes longer than most."""
        with ExitStack() as stack:
            stack.enter_context(self.reading())
            with _lingers(stack):
                yield

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The only connection, to a database that is created or upgraded if need be."""
        with ExitStack() as stack, self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locking.turn(self.path))
            if not self._exists():
                self._create()
            if Path(f"{self.path}.wal").exists():
                # Opening to write would merge that log into the file, so a newer format is refused before.
                with locking.open_file(self.path, read_only=True) as connection:
                    schema.read_meta(connection, self.path)
            connection = stack.enter_context(locking.open_file(self.path, read_only=False))
            meta = schema.read_meta(connection, self.path)
            stack.enter_context(self._sharing(connection, meta))
            if not schema.is_current(meta):
                with transaction(connection):
                    schema.upgrade(connection, meta)
                    refresh(connection)
            yield connection

    def query(self, sql: str, **tables: pl.DataFrame) -> pl.DataFrame:
        with self.reading() as connection, frames.registered(connection, **tables):
            return frames.fetch(connection, sql)

    def columns(self, relation: str) -> list[str]:
        if relation not in self._columns:
            listing = (
                "select table_name, list(column_name) from duckdb_columns() where not internal group by all"
            )
            self._columns = dict(self.query(listing).iter_rows())
        return self._columns[relation]

    def timezone(self) -> str:
        return self.query("select current_setting('TimeZone')").item()

    def _exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def _open_to_read(self) -> tuple[Connection, dict[str, str]]:
        if not self._exists():
            with self.writing():
                pass
        with locking.turn(self.path):
            connection = locking.open_file(self.path, read_only=True)
        try:
            return connection, schema.read_meta(connection, self.path)
        except BaseException:
            connection.close()
            raise

    def _create(self) -> None:
        # Built aside and renamed, so that a kill never leaves half a file under the real name.
        draft = self.path.with_name(f"{self.path.name}.new")
        for leftover in (draft, Path(f"{draft}.wal"), Path(f"{self.path}.wal")):
            leftover.unlink(missing_ok=True)
        with locking.open_file(draft, read_only=False) as connection:
            with transaction(connection):
                schema.upgrade(connection, {})
            connection.execute("checkpoint")
        draft.replace(self.path)

    @contextmanager
    def _sharing(self, connection: Connection, meta: dict[str, str]) -> Iterator[None]:
        zone = literal(meta.get("timezone", "UTC"))
        connection.execute(
            f"set TimeZone = {zone}; set Calendar = 'gregorian'; set enable_progress_bar = false"
        )
        vars(_held)[str(self.path)] = connection
        try:
            yield
        finally:
            with suppress(KeyError):
                del vars(_held)[str(self.path)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException, OSError) as error:
            cause = str(error).splitlines()[0]
            raise GpukitError(
                f"Cannot use the database {self.path}: {cause}. Check the path, its permissions and the free "
                "space, then run the command again; what was stored before is intact."
            ) from None
