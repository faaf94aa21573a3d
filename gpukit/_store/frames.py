"""Polars frames into and out of DuckDB, through Arrow's C interface and so without pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection as Connection
from duckdb import DuckDBPyRelation


class _Stream:
    """Hides the frame's type, for which DuckDB would import pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        # DuckDB refuses a column of Arrow's null type; any other type of NULL casts to whatever is needed.
        self._frame = frame.cast({pl.Null: pl.String}) if pl.Null in frame.dtypes else frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._frame.__arrow_c_stream__(requested_schema)


@contextmanager
def registered(connection: Connection, **frames: pl.DataFrame) -> Iterator[None]:
    """Frames as tables, for the length of the block."""
    for name, frame in frames.items():
        connection.register(name, _Stream(frame))
    yield
    for name in frames:
        connection.unregister(name)


def insert(connection: Connection, table: str, frame: pl.DataFrame) -> None:
    if len(frame):
        with registered(connection, incoming=frame):
            connection.execute(f"insert into {table} by name from incoming")


def fetch(connection: Connection, sql: str) -> pl.DataFrame:
    """The result of the last statement; an empty frame if it has none."""
    relation: DuckDBPyRelation | None = connection.sql(sql)
    if relation is None:
        return pl.DataFrame()
    kinds = [str(kind) for kind in relation.types]
    if len(set(relation.columns)) == len(kinds) and not any(map(_is_foreign, kinds)):
        return pl.DataFrame(relation)
    names = _distinct(relation.columns)
    frame = pl.DataFrame(relation.project(", ".join(_portable(i, kind) for i, kind in enumerate(kinds, 1))))
    frame.columns = names
    spans = [name for name, kind in zip(names, kinds, strict=True) if kind == "INTERVAL"]
    return frame.with_columns(pl.col(name).cast(pl.Duration("us")) for name in spans)


def _is_foreign(kind: str) -> bool:
    return "INTERVAL" in kind or kind == "HUGEINT" or kind.startswith("DECIMAL")


def _portable(place: int, kind: str) -> str:
    """Sums of integers as integers, decimals as floats, and intervals in a form that Polars can take."""
    if kind == "INTERVAL":
        return f"(epoch(#{place}) * 1e6)::bigint as c{place}"
    target = "bigint" if kind == "HUGEINT" else "varchar" if "INTERVAL" in kind else "double"
    return f"#{place}::{target} as c{place}" if _is_foreign(kind) else f"#{place} as c{place}"


def _distinct(names: list[str]) -> list[str]:
    return [
        f"{name}_{seen}" if (seen := names[:place].count(name)) else name for place, name in enumerate(names)
    ]
