"""Busy share by GPU and time, on a grid that a chart can hold whatever the size of the fleet."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import polars as pl

from gpukit import _recipes
from gpukit._errors import MissingDataError
from gpukit._measures.ordering import sort_key
from gpukit._measures.sampled import devices_sql, hours_sql, no_samples, rollup_sql, sampled_ends
from gpukit._measures.scope import Result, Scope
from gpukit._store.connection import literal, one_of, table_sql

Measure = Literal["busy_pct", "mem_used_pct"]
RowUnit = Literal["GPU", "host", "group of hosts"]

_MOST_GPUS = 64
_MOST_ROWS = 48
_MOST_CELLS = 4800  # Altair refuses more than 5,000 rows to a user who restyles the chart
_MOST_COLUMNS = 130
_MOST_RAW_SAMPLES = 2_000_000
_MOST_GPU_HOURS = 200_000  # for steps under a day, which read the hourly rollup
_STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, *(3600 * hours for hours in (1, 2, 3, 6, 12, 24)))
_RAW = {"busy_pct": "coalesce(util_pct, engine_active_pct)", "mem_used_pct": "mem_used_pct"}


@dataclass(frozen=True)
class Heatmap:
    """`cells` has a `row`, `since`, `until` and the measure. With no clock, the two count samples instead."""

    unit: RowUnit
    step_s: int | None
    devices: pl.DataFrame  # cluster, host, gpu, its `row`, and its mean; in the order drawn
    mean_pct: float
    cells: pl.DataFrame
    sql: str


def heatmap(scope: Scope, measure: Measure = "busy_pct") -> Heatmap:
    found = scope.frame(f"""select cluster, pool, host, gpu, min(started_at) as since, max(ended_at) as until,
    sum(samples)::bigint as samples, sum(sampled_s) as seconds, sum(sampled_s * gpu_share) as weight,
    coalesce(sum({measure} * sampled_s) / nullif(seconds, 0), sum({measure} * samples) / sum(samples))
        as mean_pct
from ({devices_sql(scope)}) where {measure} is not null and gpu_share > 0 group by all""")
    if found.is_empty():
        if measure == "mem_used_pct" and scope.frame(f"select count(*) from ({devices_sql(scope)})").item():
            raise MissingDataError("The samples do not say how full the memory was.", _recipes.GPU_SAMPLES)
        raise no_samples(scope)
    if timed := bool(found["weight"].sum()):
        found = found.filter(pl.col("weight") > 0)
    unit, devices = _rows(found)
    columns = min(_MOST_COLUMNS, _MOST_CELLS // devices["row"].n_unique())
    if not (step_s := _step_s(scope, devices, columns) if timed else None):
        step = math.ceil(devices.select(pl.max("samples")).item() / columns)
        place = "(row_number() over (partition by cluster, host, gpu order by source_id, line) - 1)"
        cells = _from_samples(scope, measure, f"{place} // {step} * {step}", f"{step}", "true")
    elif step_s < 3600:
        start = f"to_timestamp(epoch_ms(ts) // {step_s * 1000} * {step_s})"
        cells = _from_samples(scope, measure, start, f"interval {step_s} second", "ts is not null")
    else:
        cells = _from_slices(scope, measure, step_s)
    data, sql = _in_rows(scope, devices, cells, measure, by_gpu=unit == "GPU")
    weight = pl.col("weight" if timed else "samples")
    mean = devices.select((pl.col("mean_pct") * weight).sum() / weight.sum()).item()
    return Heatmap(unit, step_s, devices, mean, data, sql)


def jobs_in(scope: Scope, drawn: Heatmap, row: str, since: datetime, until: datetime) -> Result:
    """The jobs that held a row's GPUs in a stretch of time, with their busy share there."""
    devices = drawn.devices.filter(pl.col("row") == row).select("cluster", "host", "gpu").rows()
    return scope.query(f"""select cluster, job_id, attempt, name, jobs.user_name, gpus,
    sum(sampled_s * gpu_share) / 3600 as gpu_hours, sum(busy_pct * sampled_s) / sum(sampled_s) as busy_pct
from ({rollup_sql(scope, "_gpu_slices")}) s join jobs using (cluster, job_id, attempt)
where {one_of("(cluster, host, gpu)", devices)}
    and s.started_at < {literal(until)} and s.ended_at > {literal(since)} and busy_pct is not null
group by all order by gpu_hours desc, job_id""")


def _rows(devices: pl.DataFrame) -> tuple[RowUnit, pl.DataFrame]:
    """Each device's row: its own, its host's, or one for a run of hosts that are named in sequence."""
    devices = devices.sort("cluster", "pool", sort_key(devices["host"]), sort_key(devices["gpu"]))
    host = pl.col("host") if devices["cluster"].n_unique() == 1 else pl.format("{}/{}", "cluster", "host")
    hosts = devices.select(host).n_unique()
    if len(devices) <= _MOST_GPUS:
        gpu = pl.concat_str(pl.lit("GPU"), "gpu", separator=" ", ignore_nulls=True)
        return "GPU", devices.with_columns(row=gpu if hosts == 1 else pl.format("{} {}", host, gpu))
    if hosts <= _MOST_ROWS:
        return "host", devices.with_columns(row=host)
    grouped = devices.with_columns(name=host).with_columns(
        run=pl.col("name").rle_id().over("cluster", "pool") // math.ceil(hosts / _MOST_ROWS)
    )
    first, last = pl.first("name"), pl.last("name")
    label = pl.when(first == last).then(first).otherwise(pl.format("{} to {}", first, last))
    if devices["pool"].n_unique() > 1:  # a run skips the hosts of other pools
        label = pl.concat_str(pl.first("pool"), label, separator=": ", ignore_nulls=True)
    labelled = grouped.with_columns(row=label.over("cluster", "pool", "run"))
    return "group of hosts", labelled.drop("name", "run")


def _step_s(scope: Scope, devices: pl.DataFrame, columns: int) -> int:
    since, until = sampled_ends(scope, *devices.select(pl.min("since"), pl.max("until")).row(0))
    span = until.timestamp() - since.timestamp()
    samples, seconds = devices.select(pl.sum("samples", "weight")).row(0)
    interval = devices.select((pl.col("seconds") / pl.col("samples")).max()).item()
    # A step under the samples' own interval would draw gaps that are not there.
    least = max(span / columns, interval * 0.99, 3600 if samples > _MOST_RAW_SAMPLES else 0)
    if seconds > _MOST_GPU_HOURS * 3600 and span >= 14 * 86400:
        least = max(least, 86400)
    return next((step for step in _STEPS_S if step >= least), math.ceil(least / 86400) * 86400)


def _from_slices(scope: Scope, measure: Measure, step_s: int) -> str:
    slices = f"({rollup_sql(scope, '_gpu_slices') if step_s < 86400 else devices_sql(scope)})"
    step = f"interval {step_s // 3600} hour" if step_s < 86400 else f"interval {step_s // 86400} day"
    return f"""select cluster, host, gpu, since, until, {measure} as value, sampled_s * gpu_share as weight
    from {slices} join (
        select hour, time_bucket({step}, hour::timestamp) as local, local::timestamptz as since,
            (local + {step})::timestamptz as until
        from (select distinct hour from ({hours_sql(scope.all_jobs().narrow(host=None))}))
    ) using (hour) where value is not null"""


def _from_samples(scope: Scope, measure: Measure, start: str, step: str, rows: str) -> str:
    return f"""select cluster, host, gpu, {start} as since, since + {step} as until,
        {_RAW[measure]} as value, gpu_share as weight
    from gpu_samples where {rows} and value is not null and {scope.where("gpu_samples")}"""


def _in_rows(scope: Scope, devices: pl.DataFrame, cells: str, measure: Measure, *, by_gpu: bool) -> Result:
    keys = ["cluster", "host", "gpu"] if by_gpu else ["cluster", "host"]
    rows = devices.select(*keys, "row").unique(maintain_order=True).rows()
    matched = " and ".join(f"cells.{key} is not distinct from named.{key}" for key in keys)
    return scope.query(f"""with cells as ({cells}),
named as {table_sql(rows, **dict.fromkeys([*keys, "row"], "varchar"))}
select "row", since, until, sum(value * weight) / sum(weight) as {measure}
from cells join named on {matched} where weight > 0 group by all order by all""")
