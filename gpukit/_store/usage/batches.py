"""Divides the samples to be rolled up into batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.frames import fetch
from gpukit._store.quoting import literal
from gpukit._store.usage.series import Series
from gpukit._store.usage.weights import REACH_MS

HOUR_MS = 3_600_000
BATCH_ROWS = 1_500_000
_SLICE_ROWS = 8  # a slice takes the memory of so many samples, which matters where they are sparse
_BLOCK_MS = 6 * HOUR_MS
_HOST = ("cluster", "short_name")


@dataclass(frozen=True)
class Batch:
    """The samples that meet `condition`. They are fetched with a hash, `label`, in place of their texts."""

    condition: str
    labels: pl.DataFrame  # the texts behind each hash, and the hours to write: `since_ms` up to `until_ms`
    measures: list[str]  # those that are not NULL throughout
    clocked: bool


def clocked_batches(connection: Connection, series: Series, hosts: pl.DataFrame) -> Iterator[Batch]:
    offset = hosts["hour_offset_ms"][0]
    block = f"(epoch_us(ts) + {offset * 1000}) // {_BLOCK_MS * 1000}"
    survey = _survey(connection, series, hosts, _within(hosts), block).with_columns(
        block_ms=pl.col("block") * _BLOCK_MS - offset
    )
    for part in _halves(survey):
        since, last = part.select(pl.min("block_ms"), last=pl.max("block_ms")).row(0)
        chosen = survey.join(part, on=_HOST, how="semi").with_columns(
            pl.col("since_ms").clip(lower_bound=since), pl.col("until_ms").clip(upper_bound=last + _BLOCK_MS)
        )
        yield _batch(series, chosen, _within(chosen), clocked=True)


def unclocked_batches(connection: Connection, series: Series, hosts: pl.DataFrame) -> Iterator[Batch]:
    condition = f"{_named(hosts)} and ts is null"
    survey = _survey(connection, series, hosts, condition, block="0")
    parts = -(-int(survey["rows"].sum()) // BATCH_ROWS)
    for part in range(parts):
        yield _batch(series, survey, f"{condition} and coalesce(line, 0) % {parts} = {part}", clocked=False)


def _survey(
    connection: Connection, series: Series, hosts: pl.DataFrame, condition: str, block: str
) -> pl.DataFrame:
    labels = ", ".join(f"any_value({name}) as {name}" for name in series.labels)
    counts = ", ".join(f"count({name}) as {name}" for name in series.measures)
    return fetch(
        connection,
        f"""select label, {block} as block, {labels}, count(*) as rows, {counts}
            from ({series.rows.format(condition=condition)}) group by label, block""",
    ).join(hosts, on=["cluster", "host"])


def _batch(series: Series, survey: pl.DataFrame, condition: str, clocked: bool) -> Batch:
    measures = [name for name in series.measures if survey[name].sum()]
    return Batch(condition, survey.drop(series.measures).unique("label"), measures, clocked)


def _halves(survey: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Split by time down to a day, which files of any layout can skip to, and then by host."""
    start = pl.col("block_ms")
    stale = survey.filter(start + _BLOCK_MS > pl.col("since_ms"), start < pl.col("until_ms"))
    if stale.is_empty():
        return
    first, last = stale.select(start.min(), last=start.max()).row(0)
    survey = survey.join(stale, on=_HOST, how="semi").filter(start.is_between(first, last))
    names = survey.select(_HOST).unique().sort(_HOST)
    size = (survey["rows"] + _SLICE_ROWS * survey["rows"].clip(0, _BLOCK_MS // HOUR_MS)).sum()
    if size <= BATCH_ROWS or (first == last and names.height == 1):
        yield survey
    elif last - first >= 24 * HOUR_MS or names.height == 1:
        yield from _halves(survey.filter(start <= (first + last) // 2))
        yield from _halves(survey.filter(start > (first + last) // 2))
    else:
        for half in names.iter_slices(-(-names.height // 2)):
            yield from _halves(survey.join(half, on=_HOST, how="semi"))


def _named(hosts: pl.DataFrame) -> str:
    return f"host in ({', '.join(map(literal, hosts['host'].unique()))})"


def _within(hosts: pl.DataFrame) -> str:
    since, until = hosts.select(pl.min("since_ms") - REACH_MS, pl.max("until_ms") + REACH_MS).row(0)
    return f"{_named(hosts)} and ts between to_timestamp({since / 1000}) and to_timestamp({until / 1000})"
