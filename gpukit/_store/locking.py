"""Taking turns at a DuckDB file, which allows either one writer or any number of readers.

Everyone passes a lock on a side file. Readers hold it only while they connect, and a writer until it is
done, so that a stream of short reads cannot starve an ingest.
"""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from gpukit._errors import GpukitError, UsageError

_WAIT_VARIABLE = "GPUKIT_LOCK_WAIT_S"
_POLL_S = 0.02
_QUIET_S = 2
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "disabled_compression_methods": "alprd,fsst",  # slow to try, and of little use on logs
    "storage_compatibility_version": "v1.0.0",  # so that DuckDB 1.x clients open the file
}


class _Patience:
    """A bounded wait that says what it is waiting for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._started = time.monotonic()
        self._announced = False
        try:
            self._limit_s = float(os.environ.get(_WAIT_VARIABLE, 60))
        except ValueError:
            raise UsageError(f"{_WAIT_VARIABLE} must be a number of seconds.") from None

    def pause(self, holder: str) -> None:
        waited = time.monotonic() - self._started
        if waited >= self._limit_s:
            raise GpukitError(
                f"{self._path} is still locked by {holder} after {self._limit_s:g} s. Let it finish or close "
                f"it, then try again; {_WAIT_VARIABLE} sets how long to wait."
            ) from None
        if waited > _QUIET_S and not self._announced:
            self._announced = True
            print(f"Waiting up to {self._limit_s:g} s for {holder} to release {self._path}.", file=sys.stderr)
        time.sleep(_POLL_S)


@contextmanager
def turn(path: Path) -> Iterator[None]:
    patience, lock = _Patience(path), FileLock(f"{path}.lock")
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(lock.acquire(blocking=False))
                break
            except Timeout:
                patience.pause("a gpukit ingest or another change")
            except (OSError, NotImplementedError):
                break  # A read-only folder, or no flock there: DuckDB's own lock still guards the file.
        yield


def open_file(path: Path, *, read_only: bool) -> duckdb.DuckDBPyConnection:
    patience = _Patience(path)
    while True:
        try:
            # Without the prefix, DuckDB would take a name such as gpu.csv for data to query.
            return duckdb.connect(f"duckdb:{path}", read_only=read_only, config=_CONFIG)
        except (duckdb.IOException, duckdb.ConnectionException, duckdb.BinderException) as error:
            if not (holder := _holder(str(error))):
                raise
            patience.pause(holder)


def _holder(message: str) -> str | None:
    if other := re.search(r"held in (.*?\(PID \d+\))", message):
        return other[1]
    if re.search("different configuration|handle conflict", message):
        return "a connection that is open in this process"
    return "another program" if re.search("set lock|another process", message) else None
