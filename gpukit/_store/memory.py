"""Keeping DuckDB's cache small while rows stream through it."""

from collections.abc import Iterator
from contextlib import contextmanager

from duckdb import DuckDBPyConnection as Connection

_MB_PER_THREAD = 160


@contextmanager
def streaming(connection: Connection) -> Iterator[None]:
    """DuckDB keeps every block that it touches, up to most of the machine's memory. Work in batches of
    bounded size has no use for that; joins over a whole history do, and stay outside."""
    ((threads, before),) = connection.execute(
        "select current_setting('threads'), current_setting('memory_limit')"
    ).fetchall()
    connection.execute(f"set memory_limit = '{max(threads, 2) * _MB_PER_THREAD}MB'")
    yield
    connection.execute(f"set memory_limit = '{before}'")
