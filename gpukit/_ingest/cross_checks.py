"""Warnings about logs that each make sense alone, but not together."""

from duckdb import DuckDBPyConnection as Connection


def warnings(connection: Connection) -> list[str]:
    return []
