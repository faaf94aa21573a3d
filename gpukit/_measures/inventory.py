"""What the database holds: the values to filter by, the logs and their days, the files, and the schema."""

from collections.abc import Collection
from datetime import date
from typing import NamedTuple

import polars as pl

from gpukit import _recipes
from gpukit._measures.allocation import known_sum
from gpukit._measures.sampled import hours_sql
from gpukit._measures.scope import Result, Scope
from gpukit._measures.selection import JOB_FILTERS, SIZES
from gpukit._measures.waits import SIZE, hostless_note, hostless_sql
from gpukit._store.connection import literal


class Log(NamedTuple):
    name: str
    relation: str
    answers: str = ""  # what cannot be known without it; empty if it is only a help
    recipe: str = ""


LOGS = (
    Log("Jobs", "jobs", "waits, allocation and the verdict", _recipes.JOBS),
    Log("Pool samples", "pool_samples"),
    Log("GPU samples", "gpu_samples", "busy share, memory and idle allocations", _recipes.GPU_SAMPLES),
    Log("SM activity", "gpu_samples", "effective share", _recipes.GPU_ACTIVITY),
    Log("GPU processes", "gpu_processes"),
    Log("Node listings", "nodes", "capacity and placement", _recipes.NODES),
    Log("Node outages", "node_events", "availability", _recipes.NODE_EVENTS),
    Log("Disks", "disk_samples", "storage stalls", _recipes.DISKS),
    Log("CPUs", "cpu_samples", "CPU stalls", _recipes.CPUS),
    Log("Network", "net_samples", "communication stalls", _recipes.NETWORK),
    Log("Training steps", "train_steps", "MFU", _recipes.TRAINING),
    Log("Inference latency", "latency_samples"),
)
_CLOCKS = {"jobs": "coalesce(submitted_at, started_at)", "nodes": "null", "node_events": "null"}


def has_data(scope: Scope) -> bool:
    return scope.frame("select exists (from sources)").item()


def filter_values(scope: Scope, names: Collection[str] = ("cluster",)) -> dict[str, list[str]]:
    """For each filter, the values that exist under the filters before it."""
    by_pool = scope.whole_pools()
    by_model = scope.all_jobs().narrow(host=None)
    jobs = f"from jobs where gpus is distinct from 0 and {by_model.where('jobs')}"
    queries = {
        "cluster": "select cluster from pools union select cluster from hosts",
        "pool": f"select pool from pools where {by_pool.narrow(pool=None).where('pools')}",
        "gpu_model": f"select [cluster, pool] from pools where {by_pool.where('pools')}",
        "host": f"select min(host) from hosts where {by_model.where('hosts')} group by cluster, short_name",
        **{name: f"select {column} {jobs}" for name, column in (JOB_FILTERS | {"size": SIZE}).items()},
    }
    lists = ", ".join(
        f'array(select distinct v from ({query}) t(v) where v not null order by v) as "{name}"'
        for name, query in queries.items()
        if name in names
    )
    values = scope.frame(f"select {lists}").row(0, named=True)
    if pools := values.get("gpu_model"):
        values["gpu_model"] = sorted({s.model for s in scope.gpu_spellings if [s.cluster, s.pool] in pools})
    values.get("size", []).sort(key=SIZES.index)
    return {name: values[name] for name in names}


def filter_notes(scope: Scope) -> list[str]:
    """What the filters leave out that a reader might not expect."""
    if not scope.selection.host:
        return []
    jobs = scope.frame(f"select count(*) from _jobs where gpus > 0 and {hostless_sql(scope)}").item()
    return [hostless_note(jobs)] if jobs else []


def days_with_data(scope: Scope) -> list[date]:
    """The days, in order, on which a job was submitted or some file of samples was running."""
    jobs = scope.unfiltered().narrow(cluster=scope.selection.cluster).where("jobs")
    days = scope.frame(f"""select coalesce(submitted_at, started_at)::date as day from jobs where {jobs}
union select unnest(generate_series(first_day, last_day, interval 1 day))::date
from (select distinct first_at::date as first_day, last_at::date as last_day from _extents)""")
    return days["day"].drop_nulls().sort().to_list()


def log_spells(scope: Scope) -> Result:
    """Each unbroken run of days on which a kind of log has rows. The days are NULL for rows with no clock."""
    steps = "\n    union all ".join(
        f"select {place} as place, {literal(log.name)} as log, {_rows_by_step(scope, log)} group by all"
        for place, log in enumerate(LOGS)
    )
    return scope.query(f"""with steps as (
    {steps}
),
daily as (select place, log, to_timestamp(step_s)::date as day, sum(n) as n from steps group by all)
select log, min(day) as first_day, max(day) as last_day, sum(n) as row_count
from (select *, row_number() over (partition by log order by day)::int as nth from daily)
where n is distinct from 0 group by place, log, day - nth order by place, first_day""")


def _rows_by_step(scope: Scope, log: Log) -> str:
    clock, count = _CLOCKS.get(log.relation, "ts"), "count(*)"
    rows = f"{log.relation} where {scope.where(log.relation)}"
    if log.name == "GPU samples":
        clock, count, rows = "hour", "sum(samples)", f"({hours_sql(scope)})"
    if log.name == "SM activity":  # its rows are among the GPU samples, and no rollup counts them apart
        clock, count, rows = "hour", "sum(null::int)", f"({hours_sql(scope)}) where sm_active_pct is not null"
    step = scope.calendar_step_s
    return f"epoch_us({clock}::timestamptz) // {step * 10**6} * {step} as step_s, {count} as n from {rows}"


def log_totals(spells: pl.DataFrame) -> pl.DataFrame:
    """`log_spells`, added up for each kind of log."""
    days = ((pl.col("last_day") - pl.col("first_day")).dt.total_days() + 1).sum()
    return spells.group_by("log", maintain_order=True).agg(
        known_sum("row_count"), pl.min("first_day"), pl.max("last_day"), days_with_rows=days.replace(0, None)
    )


def sources(scope: Scope) -> Result:
    return scope.query(
        "select path, format, row_count, reject_count, notes from sources order by format, path"
    )


def format_totals(files: pl.DataFrame) -> pl.DataFrame:
    """`sources`, added up for each format."""
    return files.group_by("format", maintain_order=True).agg(
        pl.len().alias("files"), pl.sum("row_count", "reject_count"), pl.first("path").alias("first_file")
    )


def remarks(files: pl.DataFrame) -> pl.DataFrame:
    """What was assumed or noticed in `sources`, commonest first."""
    notes = files.select("path", note=pl.col("notes").str.split("\n")).explode("note")
    by_note = notes.filter(pl.col("note") != "").group_by("note", maintain_order=True)
    counted = by_note.agg(files=pl.len(), first_file=pl.first("path"))
    return counted.sort("files", descending=True, maintain_order=True)


def rejects(scope: Scope) -> Result:
    """The reasons for which lines were not taken, commonest first."""
    return scope.query(
        "select path, reason, count(*) as lines, min(line) as first_line from rejects "
        "group by all order by lines desc, path, first_line"
    )


def capacity(scope: Scope) -> Result:
    """The pools' sizes that were in force at some time in the selection."""
    since, until = literal(scope.selection.since), literal(scope.selection.until)
    return scope.query(
        "select cluster, pool, since, gpus, gpus_per_node, gpu_model, basis from capacity\n"
        f"where {scope.where('capacity')} and gpus > 0\n"
        f"and coalesce(since < {until}, true) and coalesce(until > {since}, true)\n"
        "order by cluster, pool, since"
    )


def schema(scope: Scope) -> Result:
    """Every column of every table and view that is not private, with the comments."""
    return scope.query("""select table_name, relations.comment as table_comment, column_name,
    replace(lower(data_type), 'timestamp with time zone', 'timestamptz') as type, columns.comment
from duckdb_columns() columns join (
    select schema_name, table_name, comment from duckdb_tables()
    union all select schema_name, view_name, comment from duckdb_views() where not internal
) relations using (schema_name, table_name)
where not starts_with(table_name, '_')
order by table_name, column_index""")
