"""Keeps the rollups of samples, and their attribution to jobs, up to date, in batches of bounded size."""

from collections.abc import Iterator

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.connection import fetch_once, insert, literal, one_of, one_row, registered, streaming
from gpukit._store.schema import script
from gpukit._store.slices import GPUS, HOUR_MS, REACH_MS, SERIES, Series, as_cards, cells, roll

BATCH_ROWS = 1_500_000
_SLICE_ROWS = 8  # a slice takes the memory of so many samples, which matters where they are sparse
_BLOCK_MS = 6 * HOUR_MS
_HOST = ("cluster", "short_name")
_LATEST_MS = 1 << 43  # in the 23rd century
# For each table and host, gone or not, the whole hours whose slices may change.
_STALE_HOURS = f"""
with spans as (
    select table_name, cluster, short_name, since_ms is not null as clocked,
        greatest(min(since_ms) - {REACH_MS}, {2 * HOUR_MS}) as first_ms,
        least(max(until_ms) + {REACH_MS}, {_LATEST_MS}) as last_ms
    from _dirty group by all
)
select * exclude (first_ms, last_ms),
    if(clocked, first_ms - (first_ms + hour_offset_ms) % {HOUR_MS}, null) as since_ms,
    if(clocked, last_ms - (last_ms + hour_offset_ms) % {HOUR_MS} + {HOUR_MS}, null) as until_ms
from spans join (
    from _hosts_now union all from _moved_hosts anti join _hosts_now using (table_name, cluster, host)
) using (table_name, cluster, short_name)"""


def roll_up(connection: Connection, *, zone_changed: bool) -> None:
    """Roll up again the hours that `_stale` lists, and those whose host or jobs have changed."""
    connection.execute(script("refresh/changed_hosts"))
    moved, processes, jobs = one_row(
        connection,
        """
        select exists (from _moved_hosts), exists (from _dirty where table_name = '_gpu_processes'),
            exists (from _stale where host is null) and exists (from _hosts_now)""",
    )
    if processes:
        connection.execute(script("refresh/claims"))
    if moved or processes or jobs:
        connection.execute(script("refresh/holds"))
    stale = fetch_once(connection, _STALE_HOURS)
    with streaming(connection):
        for series in SERIES:
            for (clocked,), hosts in stale.filter(table_name=series.source).group_by("clocked"):
                if clocked or series is GPUS:
                    _redo(connection, series, hosts, clocked)

    since = 1 if zone_changed else stale["since_ms"].min()  # another zone has other days
    if since and one_row(connection, "select exists (from _holds) or exists (from _job_samples)")[0]:
        connection.execute(script("refresh/job_samples").format(since_ms=since))
    gpus = stale.filter(table_name=GPUS.source)["since_ms"]
    if zone_changed or len(gpus):
        days = f"hour >= date_trunc('day', to_timestamp({gpus.min()!r} / 1000))"
        whole = zone_changed or gpus.has_nulls()
        connection.execute(script("refresh/summaries").format(stale="true" if whole else days))


def _redo(connection: Connection, series: Series, hosts: pl.DataFrame, clocked: bool) -> None:
    stale = f"hour >= to_timestamp({hosts['since_ms'].min()!r} / 1000)" if clocked else "hour is null"
    stale += " and epoch_ms(hour) >= since_ms and epoch_ms(hour) < until_ms" if clocked else ""
    with registered(connection, stale=hosts):
        for table, name in [(series.target, "short_name"), *[("_gpu_cells", "host")] * (series is GPUS)]:
            same_host = f"t.cluster = stale.cluster and t.{name} = stale.{name}"
            connection.execute(f"delete from {table} t using stale where {same_host} and {stale}")
    survey = _survey(connection, series, hosts)
    if not clocked:
        parts = -(-int(survey["rows"].sum()) // BATCH_ROWS)
        for number in range(parts):
            ours = f"label in {survey['label'].to_list()}::ubigint[]"
            _write(connection, series, survey, f"coalesce(line, 0) % {parts} = {number} and {ours}")
    for part in _halves(survey) if clocked else ():
        first, last = part.select(pl.min("block_ms"), last=pl.max("block_ms")).row(0)
        chosen = survey.join(part, on=_HOST, how="semi").with_columns(
            pl.col("since_ms").clip(lower_bound=first), pl.col("until_ms").clip(upper_bound=last + _BLOCK_MS)
        )
        _write(connection, series, chosen)


def _write(connection: Connection, series: Series, survey: pl.DataFrame, part: str = "true") -> None:
    # Single precision halves the memory that is moved, and is what the slices keep.
    known = [name for name in series.measures if survey[name].sum()]
    measures = "".join(f", {name}{'' if name in series.exact else '::float'} as {name}" for name in known)
    ms = f"coalesce(epoch_us(ts) // 1000, {HOUR_MS})"
    query = f"select label, {ms} as ms{measures} from ({_rows(series, survey)})"
    samples = pl.DataFrame(connection.sql(f"{query} where {part}")).rechunk()
    if samples.is_empty():
        return
    since, until = map(literal, survey.select(pl.min("since_ms"), pl.max("until_ms")).row(0))
    holds = fetch_once(connection, f"from _holds where started_ms < {until} and ended_ms > {since}")
    labels = survey.drop(*series.measures, "rows", "block", "block_ms", "table_name").unique("label")
    samples, slices, holders = roll(series, samples, labels, holds)
    if series is GPUS:
        slices = _attribute(connection, as_cards(slices), holders)
        placed = cells(samples).join(slices.drop("samples"), on="slice", maintain_order="left")
        clocked_seconds = pl.when(pl.col("hour").is_not_null()).then("seconds")
        _insert(connection, "_gpu_cells", placed.with_columns(sampled_s=clocked_seconds))
    _insert(connection, series.target, slices)


def _attribute(connection: Connection, slices: pl.DataFrame, holders: pl.DataFrame) -> pl.DataFrame:
    if holders.is_empty():  # the query's fixed cost would be much of a small ingest
        nobody = dict.fromkeys(("attribution", "job_id", "attempt", "user_name"), pl.lit(None, pl.String))
        return slices.with_columns(**nobody)
    clues = slices.select("slice", "stint", "card", "^(gpu|is_).*$", "installed", "busy_pct", "mem_used_mib")
    with registered(connection, devices=clues, holders=holders):
        owners = fetch_once(connection, script("refresh/attribution"))
    return slices.join(owners, on="slice", maintain_order="left")


def _insert(connection: Connection, table: str, rows: pl.DataFrame) -> None:
    insert(connection, table, rows.select(connection.table(table).columns))


def _survey(connection: Connection, series: Series, hosts: pl.DataFrame) -> pl.DataFrame:
    """How many samples each device has in each block of time, and of which measures."""
    offset = hosts["hour_offset_ms"][0]
    labels = ", ".join(f"any_value({name}) as {name}" for name in series.labels)
    counts = ", ".join(f"count({name}) as {name}" for name in series.measures)
    query = f"""
        select label, (epoch_us(ts) + {offset * 1000}) // {_BLOCK_MS * 1000} as block,
            block * {_BLOCK_MS} - {offset} as block_ms, {labels}, count(*) as rows, {counts}
        from ({_rows(series, hosts)}) group by label, block"""
    return fetch_once(connection, query).join(hosts, on=["cluster", "host"])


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


def _rows(series: Series, hosts: pl.DataFrame) -> str:
    """A query for the samples that these hosts' stale hours depend on."""
    since, until = hosts.select(pl.min("since_ms") - REACH_MS, pl.max("until_ms") + REACH_MS).row(0)
    period = f"between to_timestamp({since} / 1000) and to_timestamp({until} / 1000)" if since else "is null"
    return series.rows.format(condition=f"{one_of('host', hosts['host'].unique())} and ts {period}")
