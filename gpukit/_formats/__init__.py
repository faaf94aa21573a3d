"""Bytes to Polars frames. Here is what a format is, what it yields, and what every reader is written with."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

import polars as pl

from gpukit._formats.blocks import TEXT
from gpukit._formats.log import Log

Item = TypeVar("Item")
# In the order that they are needed.
Kind = Literal["Jobs", "Capacity", "Policy", "GPU", "Hosts", "Training", "Tables"]
# What any machine may call itself.
NO_HOST = r"(?i)^(?:localhost(?:\.\w+)?|127\.0\.0\.1|0\.0\.0\.0|\[?::1\]?|)$"


class Rows(NamedTuple):
    """Rows for one table of `tables.sql`, named without its underscore.

    The frame has `line` and any of the table's columns. Ingest casts them, fills in cluster, host and pool,
    applies `--start` and `--interval`, and turns impossible values into counted NULLs.
    """

    table: str
    frame: pl.DataFrame


@dataclass(frozen=True)
class Format:
    name: str
    kind: Kind
    summary: str
    record: str  # the best command to record it
    detect: Callable[[Log], bool]  # looks at `log.head` and `log.options` only
    read: Callable[[Log], Iterator[Rows]]  # raises UnreadableError where nothing can be taken
    # Where several formats detect a file, the highest wins. Keep 0 for output that looks like no other.
    # Formats told apart by their column names alone have -10 or less, and the generic tables -20 or less.
    precedence: int = 0
    # A grown log is read afresh, unless its reader keeps all it knows in `log.state` and yields each
    # block's rows before it asks for the next: then only the new bytes are read.
    resumable: bool = False
    # Matches a first line under which every row stands alone, with its own time and device. Small files that
    # start with the same one are parsed together.
    plain_start: re.Pattern[bytes] | None = None


def before(log: Log, key: str, values: pl.Series) -> pl.Series:
    """The value one row up, in this block or an earlier one."""
    joined = pl.concat([pl.Series([log.state.get(key)], dtype=values.dtype), values])
    log.state[key] = joined[-1]
    return joined.head(len(values)).alias(key)


def changes(log: Log, key: str, rows: pl.DataFrame, series: str, value: str) -> pl.DataFrame:
    """The rows whose `value` differs from the last one of their `series`, in this block or an earlier one."""
    known = log.state.setdefault(key, {})
    earlier = pl.col(series).replace_strict(known, default=None, return_dtype=rows[value].dtype)
    changed = rows.filter(pl.col(value).ne_missing(pl.col(value).shift().over(series).fill_null(earlier)))
    known.update(changed.select(series, value).iter_rows())
    return changed


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    items = iter(items)
    while batch := list(islice(items, 20_000)):
        yield batch


def column(frame: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    """The expression's value for each row, even if it is a constant."""
    return frame.with_columns(_value=expression)["_value"]


def matches(lines: pl.DataFrame, pattern: str) -> pl.DataFrame:
    """The lines that match, with the pattern's named groups."""
    groups = TEXT.str.extract_groups(pattern).struct.unnest()
    return lines.filter(TEXT.str.contains(pattern)).with_columns(groups)


def not_a_row(tool: str) -> pl.Expr:
    return pl.format("is not a row of {}: {}", pl.lit(tool), TEXT.str.slice(0, 80))


def host_named(names: pl.Series) -> pl.Series:
    """NULL where a machine calls itself localhost, so that ingest names it."""
    return names.set(names.str.contains(NO_HOST).fill_null(False), None).alias("host")
