"""Keeps the rollups of samples, and their attribution to jobs, up to date."""

from pathlib import Path

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.frames import insert, registered
from gpukit._store.memory import streaming
from gpukit._store.usage import series as kinds
from gpukit._store.usage.batches import HOUR_MS, Batch, clocked_batches, unclocked_batches
from gpukit._store.usage.series import Series
from gpukit._store.usage.slices import Rolled, cells, roll
from gpukit._store.usage.weights import REACH_MS

_LATEST_MS = 1 << 43  # in the 23rd century
_NO_HOLDS = "from _holds limit 0"


def refresh(connection: Connection) -> None:
    """Roll up again the hours that `_stale` lists, and those whose host or jobs have changed."""
    connection.execute(_script("changed_hosts"))
    [(moved, processes, jobs)] = connection.sql("""
        select exists (from _moved_hosts), exists (from _dirty where table_name = '_gpu_processes'),
            exists (from _stale where host is null) and exists (from _hosts_now)""").fetchall()
    if moved:
        connection.execute("delete from _sampled_hosts; insert into _sampled_hosts from _hosts_now")
    if processes:
        connection.execute(_script("claims"))
    if moved or processes or jobs:
        connection.execute(_script("holds"))
    stale = _stale_hours(connection)
    with streaming(connection):
        for series in kinds.ALL:
            hosts = stale.filter(table_name=series.source)
            _redo_clocked(connection, series, hosts.filter("clocked"))
            if series is kinds.GPUS:
                _redo_unclocked(connection, hosts.filter(~pl.col("clocked")))


def _script(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sql").read_text(encoding="utf-8")


def _stale_hours(connection: Connection) -> pl.DataFrame:
    """For each table and host, gone or not, the whole hours whose slices may change."""
    return pl.DataFrame(
        connection.sql(f"""
            with spans as (
                select table_name, cluster, short_name, since_ms is not null as clocked,
                    greatest(min(since_ms) - {REACH_MS}, {2 * HOUR_MS}) as first_ms,
                    least(max(until_ms) + {REACH_MS}, {_LATEST_MS}) as last_ms
                from _dirty group by all
            )
            select * exclude (first_ms, last_ms),
                first_ms - (first_ms + hour_offset_ms) % {HOUR_MS} as since_ms,
                last_ms - (last_ms + hour_offset_ms) % {HOUR_MS} + {HOUR_MS} as until_ms
            from spans join (
                from _hosts_now
                union all from _moved_hosts anti join _hosts_now using (table_name, cluster, host)
            ) using (table_name, cluster, short_name)""")
    )


def _redo_clocked(connection: Connection, series: Series, hosts: pl.DataFrame) -> None:
    if hosts.is_empty():
        return
    since = hosts.select(pl.min("since_ms")).item() / 1000
    stale = f"hour >= to_timestamp({since}) and epoch_ms(hour) >= since_ms and epoch_ms(hour) < until_ms"
    _delete(connection, series, hosts, stale)
    for batch in clocked_batches(connection, series, hosts):
        _write(connection, series, batch)


def _redo_unclocked(connection: Connection, hosts: pl.DataFrame) -> None:
    if hosts.is_empty():
        return
    _delete(connection, kinds.GPUS, hosts, "hour is null")
    for batch in unclocked_batches(connection, kinds.GPUS, hosts):
        _write(connection, kinds.GPUS, batch)


def _delete(connection: Connection, series: Series, hosts: pl.DataFrame, condition: str) -> None:
    tables = {series.target: "short_name"} | ({"_gpu_cells": "host"} if series is kinds.GPUS else {})
    with registered(connection, stale=hosts):
        for table, name in tables.items():
            connection.execute(f"""
                delete from {table} t using stale
                where t.cluster = stale.cluster and t.{name} = stale.{name} and {condition}""")


def _write(connection: Connection, series: Series, batch: Batch) -> None:
    since, until = batch.labels.select(pl.min("since_ms"), pl.max("until_ms")).row(0)
    holds = f"""
        select * replace (greatest(started_ms, {since}) as started_ms, least(ended_ms, {until}) as ended_ms)
        from _holds where started_ms < {until} and ended_ms > {since}"""
    rolled = roll(
        connection, series, batch, pl.DataFrame(connection.sql(holds if batch.clocked else _NO_HOLDS))
    )
    if rolled is None:
        return
    if series is not kinds.GPUS:
        _insert(connection, series.target, rolled.slices)
        return
    slices = _attribute(connection, rolled)
    _insert(connection, series.target, slices)
    placed = cells(rolled.samples).join(slices.drop("samples"), on="slice", maintain_order="left")
    clocked_seconds = pl.when(pl.col("hour").is_not_null()).then("seconds")
    _insert(connection, "_gpu_cells", placed.with_columns(sampled_s=clocked_seconds))


def _attribute(connection: Connection, rolled: Rolled) -> pl.DataFrame:
    slices = rolled.slices
    has_twins = slices.drop_nulls("gpu_uuid").select("stint", "gpu_uuid").is_duplicated().any()
    if rolled.holders.is_empty() and not has_twins and not slices["gpu"].str.contains("/").any():
        # There is nothing to decide, and the query's fixed cost would be much of a small ingest.
        nobody = dict.fromkeys(("attribution", "job_id", "attempt", "user_name"), pl.lit(None, pl.String))
        return slices.with_columns(gpu_share=pl.col("share").fill_null(1), **nobody)
    clues = slices.select(
        "slice", "stint", "gpu", "gpu_uuid", "share", "installed", "busy_pct", "mem_used_mib", "power_w"
    )
    with registered(connection, rolled=clues, holders=rolled.holders):
        decided = pl.DataFrame(connection.sql(_script("attribution")))
    return slices.drop("power_w").join(decided, on="slice", maintain_order="left")


def _insert(connection: Connection, table: str, rows: pl.DataFrame) -> None:
    insert(connection, table, rows.select(connection.table(table).columns))
