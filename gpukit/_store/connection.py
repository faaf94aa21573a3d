"""Working with a DuckDB connection: quoting, transactions, and Polars frames in and out without pyarrow."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from numbers import Real
from typing import Any

import duckdb
import polars as pl
from duckdb import DuckDBPyConnection as Connection
from duckdb import DuckDBPyRelation

_MB_PER_THREAD = 160
_NOT_IN_POLARS = re.compile(r"\b(?:INTERVAL|UNION|VARIANT|TIME WITH TIME ZONE)\b")


def literal(value: Any) -> str:
    """A value as SQL text, for queries that are shown to the user. A tuple is a row."""
    if value is None:
        return "null"
    if isinstance(value, list | tuple):
        return ("[{}]" if isinstance(value, list) else "({})").format(", ".join(map(literal, value)))
    if isinstance(value, datetime):
        return f"timestamptz '{value.astimezone(UTC).isoformat(sep=' ')}'"
    if isinstance(value, Real):
        return str(value) if math.isfinite(value) else f"'{value}'::double"
    return "'" + value.replace("\0", "").replace("'", "''") + "'"


def one_of(expression: str, values: Iterable[Any]) -> str:
    """SQL that is true where `expression` has one of the values."""
    listed = sorted(map(literal, values))
    return f"{expression} in ({', '.join(listed)})" if listed else "false"


def table_sql(rows: Iterable[Iterable[Any]], **types: str) -> str:
    """A subquery that holds `rows`, whose columns have these names and SQL types."""
    listed = ", ".join(literal(tuple(row)) for row in rows)
    columns = ", ".join(f'col{place}::{kind} as "{name}"' for place, (name, kind) in enumerate(types.items()))
    empty = f"({', '.join(['null'] * len(types))})) where (false"
    return f"(select {columns} from (values {listed or empty}))"


@contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    connection.begin()
    try:
        yield
    except BaseException:
        with suppress(duckdb.Error):  # a full disk has ended the transaction already
            connection.rollback()
        raise
    connection.commit()


@contextmanager
def streaming(connection: Connection) -> Iterator[None]:
    """Keep DuckDB's cache small for work in batches. Joins over a whole history need it, and stay outside."""
    threads, before = one_row(
        connection, "select current_setting('threads'), current_setting('memory_limit')"
    )
    connection.execute(f"set memory_limit = '{max(threads, 2) * _MB_PER_THREAD}MB'")
    yield
    connection.execute(f"set memory_limit = '{before}'")


def one_row(connection: Connection, sql: str) -> tuple[Any, ...]:
    (row,) = connection.execute(sql).fetchall()
    return row


def one_column(connection: Connection, sql: str) -> list[Any]:
    return [value for (value,) in connection.execute(sql).fetchall()]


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
    columns = [_portable(place, kind) for place, kind in enumerate(kinds, 1)]
    given = relation.columns
    names = [f"{name}_{n}" if (n := given[:place].count(name)) else name for place, name in enumerate(given)]
    if names == given and not any("::" in column for column in columns):
        return pl.DataFrame(relation)
    frame = pl.DataFrame(relation.project(", ".join(f"{c} as c{i}" for i, c in enumerate(columns))))
    frame.columns = names
    spans = [name for name, kind in zip(names, kinds, strict=True) if kind == "INTERVAL"]
    return frame.with_columns(pl.col(name).cast(pl.Duration("us")) for name in spans)


def fetch_once(connection: Connection, query: str) -> pl.DataFrame:
    """Quicker for a long query, which a relation would bind once for its columns and again to run it."""
    return fetch(connection, f"call query({literal(query)})")


def _portable(place: int, kind: str) -> str:
    """Sums of integers as integers, decimals as floats, and what Polars has no type for as text."""
    if kind == "INTERVAL":
        return f"(epoch(#{place}) * 1e6)::bigint"
    if _NOT_IN_POLARS.search(kind):
        return f"#{place}::varchar"
    if number := re.fullmatch(r"(?:(HUGEINT)|DECIMAL\([\d, ]+\))((?:\[\d*\])*)", kind):
        return f"#{place}::{'bigint' if number[1] else 'double'}{number[2]}"
    return f"#{place}"
