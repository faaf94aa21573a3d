"""One DuckDB file, opened for each interaction so that an idle notebook never blocks an ingest.

DuckDB allows either one writer or any number of readers, so everyone first takes a lock on a side file.
Readers hold it only while they connect and a writer until it is done, so short reads cannot starve an ingest.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import duckdb
import polars as pl
from duckdb import DuckDBPyConnection as Connection
from filelock import FileLock, Timeout

from gpukit._errors import GpukitError, UsageError
from gpukit._store import schema
from gpukit._store.connection import fetch_once, literal, one_row, registered, transaction
from gpukit._store.refresh import refresh

T = TypeVar("T")

_WAIT_VARIABLE = "GPUKIT_LOCK_WAIT_S"
_POLL_S = 0.02
_QUIET_S = 2
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "disabled_compression_methods": "alprd,fsst",  # slow to try, and of little use on logs
    "storage_compatibility_version": "v1.0.0",  # so that DuckDB 1.x clients open the file
}
_READING = _CONFIG | {"allocator_background_threads": True}  # or a large query's memory is never given back
_FILE_ERRORS = (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException)
_DAMAGE = re.compile(
    "not a valid DuckDB|Corrupt database|Could not read enough bytes|Serialization Error|replaying WAL", re.I
)

_held = threading.local()  # the connections that this thread has open, by path
_lingering: ContextVar[ExitStack | None] = ContextVar("lingering", default=None)


def let_go() -> None:
    """Before slow work: close a connection that only lingers, so that it keeps no ingest waiting."""
    if stack := _lingering.get():
        stack.close()


class _Readers:
    """The read-only connections of this process to one file.

    Starting DuckDB takes thrice as long as attaching a file, so it stays, and only the file comes and goes.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._count = path, threading.Lock(), 0
        # The name that DuckDB gives a file that it opens, which a user's views may have in them.
        name = re.sub(r"^(|memory|temp|system|main)$", r"\1_db", path.name.partition(".")[0])
        self._name = '"{}"'.format(name.replace('"', '""'))
        self._engine: Connection | None = None

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        with self._lock:
            engine = self._engine or duckdb.connect(config=_READING | {"temp_directory": f"{self._path}.tmp"})
            if not self._count:
                attach = f"attach {literal(str(self._path))} as {self._name} (type duckdb, read_only)"
                _patiently(self._path, lambda: engine.execute(attach))
            self._engine, self._count = engine, self._count + 1
            connection = engine.cursor()
        try:
            with connection:
                yield connection.execute(f"use {self._name}")
        finally:
            with self._lock:
                self._count -= 1
                if not self._count:
                    self._release(engine)

    def _release(self, engine: Connection) -> None:
        with suppress(duckdb.Error):
            engine.execute(f"detach {self._name}")
            if one_row(engine, "select count(*) from duckdb_databases() where not internal") == (1,):
                return
        # A damaged file has spoilt it, or a user's query has attached other files.
        self._engine = None
        engine.close()


_readers: WeakValueDictionary[Path, _Readers] = WeakValueDictionary()


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self._readers = _readers.setdefault(self.path, _Readers(self.path))
        self._created_ns: int | None = None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A read-only connection in the site's zone. Queries within the block share it."""
        with ExitStack() as stack:
            if connection := vars(_held).get(str(self.path)):
                stack.callback(_lingering.reset, _lingering.set(None))  # it is in use
                yield connection
                return
            with self._explained(OSError):
                while not (self.exists() and (connection := self._open_if_current(stack))):
                    stack.close()
                    with self.writing():  # creates or upgrades it
                        pass
            with self._explained():
                yield connection

    @contextmanager
    def lingering(self) -> Iterator[None]:
        """Queries in the block share a connection until `let_go`, since connecting takes longer than most."""
        with ExitStack() as reading, ExitStack() as block:
            reading.enter_context(self.reading())
            block.callback(_lingering.reset, _lingering.set(reading))
            yield

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The only connection, to a database that is created or upgraded if need be."""
        with self._explained(OSError), ExitStack() as stack:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(turn(self.path))
            if not self.exists():
                self._create()
            if self.beside("wal").exists():
                # Opening to write would merge that log into the file, so a newer format is refused before.
                with _open_file(self.path, read_only=True) as connection:
                    schema.read_meta(connection, self.path)
            connection = stack.enter_context(_open_file(self.path, read_only=False))
            if not schema.is_current(meta := self._share(connection, stack)):
                with transaction(connection):
                    schema.upgrade(connection, meta)
                    refresh(connection)
            yield connection

    def catch_up(self) -> None:
        """Bring the derived tables up to the rows that an ingest stored before it was cut off."""
        if self.query("from _stale limit 1").is_empty():
            return
        print(f"An ingest into {self.path} was cut off. Run it again to read the rest.", file=sys.stderr)
        try:
            with self.writing() as connection, transaction(connection):
                warnings = refresh(connection)
        except (GpukitError, duckdb.Error) as error:  # what came before can still be read, or removed
            warnings = [f"most figures leave out what that ingest stored. {error}"]
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)

    def query(self, sql: str, **tables: pl.DataFrame) -> pl.DataFrame:
        with self.reading() as connection, registered(connection, **tables):
            return fetch_once(connection, sql)

    def version(self) -> tuple[object, ...]:
        """Changes whenever the file does."""
        stamps: list[object] = [self.path]
        for file in (self.path, self.beside("wal")):
            with suppress(FileNotFoundError):
                stamps += [(status := file.stat()).st_mtime_ns, status.st_size]
        return tuple(stamps)

    def beside(self, suffix: str) -> Path:
        return Path(f"{self.path}.{suffix}")

    def exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def _open_if_current(self, stack: ExitStack) -> Connection | None:
        with turn(self.path):
            connection = stack.enter_context(self._readers.connection())
        return connection if schema.is_current(self._share(connection, stack)) else None

    def _share(self, connection: Connection, stack: ExitStack) -> dict[str, str]:
        """Set the connection up as this thread's, until `stack` closes. Returns the rows of `_meta`."""
        meta = schema.read_meta(connection, self.path)
        zone = literal(meta.get("timezone", "UTC"))
        connection.execute(
            f"set TimeZone = {zone}; set Calendar = 'gregorian'; set enable_progress_bar = false"
        )
        vars(_held)[str(self.path)] = connection
        stack.callback(vars(_held).pop, str(self.path), None)
        return meta

    def _create(self) -> None:
        # Built aside and renamed, so that a kill never leaves half a file under the real name.
        draft = self.beside("new")
        for leftover in (draft, self.beside("new.wal"), self.beside("wal")):
            leftover.unlink(missing_ok=True)
        with _open_file(draft, read_only=False) as connection:
            with transaction(connection):
                schema.upgrade(connection, {})
            connection.execute("checkpoint")
        draft.replace(self.path)
        self._created_ns = self.path.stat().st_mtime_ns

    def discard_if_unused(self) -> None:
        """Delete the file if this object created it, and nothing has written to it since."""
        if self._created_ns and self.exists():
            with turn(self.path):
                if self.path.stat().st_mtime_ns == self._created_ns:
                    self.path.unlink()
                    self.beside("lock").unlink(missing_ok=True)

    @contextmanager
    def _explained(self, *others: type[Exception]) -> Iterator[None]:
        """Turn DuckDB's errors about the file, and `others`, into ones that say what to do."""
        try:
            yield
        except Exception as error:
            cause = str(error).partition("\n")[0]
            # Damage shows when a block is first read, so it may come wrapped in Polars' error or a query's.
            if _DAMAGE.search(cause):
                raise GpukitError(
                    f"{self.path} is damaged, or is not a database. Check the path. Otherwise restore the "
                    "file from a backup, or move it aside and ingest the logs again."
                ) from None
            if isinstance(error, (*_FILE_ERRORS, *others)):
                raise GpukitError(
                    f"Cannot use the database {self.path}: {cause}. Check the path, its permissions and the "
                    "free space, then run the command again; what was stored before is intact."
                ) from None
            raise


@contextmanager
def turn(path: Path) -> Iterator[None]:
    """Hold the lock on the side file."""
    with ExitStack() as held:
        # In a read-only folder, or with no flock there, DuckDB's own lock still guards the file.
        with suppress(OSError, NotImplementedError):
            held.enter_context(_patiently(path, partial(FileLock(f"{path}.lock").acquire, blocking=False)))
        yield


def _open_file(path: Path, *, read_only: bool) -> Connection:
    # Without the prefix, DuckDB would take a name such as gpu.csv for data to query.
    return _patiently(path, lambda: duckdb.connect(f"duckdb:{path}", read_only=read_only, config=_CONFIG))


def _patiently(path: Path, attempt: Callable[[], T]) -> T:
    """Try again while the file is locked, for a bounded time, and say what holds it."""
    try:
        limit_s = float(os.environ.get(_WAIT_VARIABLE, 60))
    except ValueError:
        raise UsageError(f"{_WAIT_VARIABLE} must be a number of seconds.") from None
    started, announced = time.monotonic(), False
    while True:
        try:
            return attempt()
        except (Timeout, duckdb.Error) as error:
            if not (holder := _holder(error)):
                raise
        if (waited := time.monotonic() - started) >= limit_s:
            raise GpukitError(
                f"{path} is still locked by {holder} after {limit_s:g} s. Let it finish or close it, then "
                f"try again; {_WAIT_VARIABLE} sets how long to wait."
            )
        if waited > _QUIET_S and not announced:
            announced = True
            print(f"Waiting up to {limit_s:g} s for {holder} to release {path}.", file=sys.stderr)
        time.sleep(_POLL_S)


def _holder(error: Exception) -> str | None:
    if isinstance(error, Timeout):
        return "a gpukit ingest or another change"
    if other := re.search(r"held in (.*?\(PID \d+\))", str(error)):
        return other[1]
    if re.search("different configuration|handle conflict", str(error)):
        return "a connection that is open in this process"
    return "another program" if re.search("set lock|another process", str(error)) else None
