"""GPU, memory, disk, CPU and network figures on one time axis, for some hosts or for one job."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from gpukit import _recipes
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.allocation import weighted_mean
from gpukit._measures.sampled import devices_sql, no_samples, rollup_sql, sampled_ends
from gpukit._measures.scope import Result, Scope
from gpukit._measures.spans import IS_INFERENCE
from gpukit._store import slices as kinds
from gpukit._store.connection import literal, one_of, table_sql
from gpukit._thresholds import Thresholds

_POINTS = 240
_STEPS_S = (1, 5, 15, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_RAW_HOST_HOURS = 2000  # beyond which the hourly rollups are fine enough, and far quicker

# Each series' kind of sample, track and value.
_LINES = {
    "Busy": (kinds.GPUS, "gpu", "busy_pct"),
    "SM active": (kinds.GPUS, "gpu", "sm_active_pct"),
    "SM clock": (kinds.GPUS, "clock", "sm_clock_mhz"),
    "Memory in use": (kinds.GPUS, "memory", "mem_used_mib / 1024"),
    "Reads": (kinds.DISKS, "disk", "read_kib_s / 1024"),
    "Writes": (kinds.DISKS, "disk", "write_kib_s / 1024"),
    "CPU busy": (kinds.CPUS, "cpu", "cpu_pct"),
    "Busiest core": (kinds.CPUS, "cpu", "hottest_core_pct"),
    "iowait": (kinds.CPUS, "cpu", "iowait_pct"),
    "Traffic": (kinds.NETWORKS, "network", "net_kib_s / 1024"),
}
NEEDS = {"gpu": _recipes.GPU_SAMPLES, "disk": _recipes.DISKS, "cpu": _recipes.CPUS}


@dataclass(frozen=True)
class Timeline:
    """`data` has ts, track, series, the value's mean, low and high over devices or hosts, and a weight."""

    data: pl.DataFrame
    sql: str
    step_s: int

    def mean(self, series: str) -> Any:
        return self.data.filter(series=series).select(weighted_mean("value", "weight")).item()

    @property
    def opposed(self) -> str | None:
        """The host's figure that rises most clearly when the GPUs' busy share falls, if any does."""
        rivals = self.data.filter(pl.col("series").is_in(["iowait", "CPU busy", "Busiest core"]))
        links = (
            rivals.join(self.data.filter(series="Busy"), on="ts")
            .group_by("series")
            .agg(pl.len(), link=pl.corr("value", "value_right"))
            .filter(pl.col("len") >= Thresholds.opposed_min_points)
            .filter(pl.col("link") <= Thresholds.opposed_correlation)
        )
        return links.sort("link")["series"].first()  # type: ignore[return-value]


def sampled_hosts(scope: Scope) -> list[str]:
    """The selected hosts that have timed GPU samples, by allocated time unused; inference hosts last."""
    hosts = scope.frame(f"""select min(host) as host from ({devices_sql(scope)})
where hour is not null group by short_name
order by bool_or({IS_INFERENCE}),
    sum(sampled_s * (100 - busy_pct)) filter (attribution is not null) desc nulls last, 1""")
    return hosts["host"].to_list()


def host_timeline(scope: Scope) -> Timeline:
    slices = rollup_sql(scope, "_gpu_slices")
    hosts = scope.frame(f"""select cluster, short_name, min(started_at) as since, max(ended_at) as until
        from ({slices}) where hour is not null group by all""")
    if hosts.is_empty():
        if scope.frame(f"select exists ({slices})").item():
            way_out = "Ingest them with --start and --interval, or record the time."
            raise MissingDataError(f"These GPU samples have no clock. {way_out}", _recipes.GPU_SAMPLES)
        raise no_samples(scope)
    since, until = sampled_ends(scope, *hosts.select(pl.min("since"), pl.max("until")).row(0))
    return _timeline(scope, hosts, since, until, slices)


def find_job(scope: Scope, job_id: str, attempt: int | None = None) -> Result:
    """One row of `job_usage`, with the job's hosts: its latest attempt that ran, unless another is named."""
    wanted = f"job_id = {literal(job_id)}" + (f" and attempt = {attempt:d}" if attempt else "")
    if clusters := scope.selection.cluster:
        wanted += f" and {one_of('cluster', clusters)}"
    result = scope.query(f"""select * from (from job_usage where {wanted})
left join (select cluster, job_id, attempt, list(host order by host) as hosts from job_hosts where {wanted}
    group by all)
    using (cluster, job_id, attempt)
order by started_at desc limit 1""")
    if result.data.height:
        return result
    if scope.frame(f"select exists (from jobs where {wanted})").item():
        raise UsageError(f"Job {job_id} never held a GPU, so there is nothing to draw.")
    which = f" with attempt {attempt}" if attempt else ""
    raise UsageError(f"There is no job {job_id}{which}. Use its id as in `jobs`.")


def job_timeline(scope: Scope, job: dict[str, Any]) -> Timeline:
    """The job's own devices, and where a node was shared, all those that it may have held."""
    if not job["hosts"]:
        raise MissingDataError("The job history does not say on which hosts it ran.", _recipes.JOBS)
    key = " and ".join(f"{name} = {literal(job[name])}" for name in ("cluster", "job_id", "attempt"))
    hosts = scope.frame(f"select cluster, short_name from _holds where {key}")
    if hosts.is_empty():
        raise MissingDataError("None of this job's hosts has samples.", _recipes.GPU_SAMPLES)
    since, until = job["started_at"], job["held_until"]
    slices = f"""from _gpu_slices
        where started_at >= {literal(since)} and started_at < {literal(until)}
            and (({key}) or attribution = 'ambiguous'
            and (cluster, short_name, started_at) in (select cluster, short_name, started_at from _sharers
                where {key}))"""
    return _timeline(scope, hosts, since, until, slices)


def _timeline(scope: Scope, hosts: pl.DataFrame, since: datetime, until: datetime, slices: str) -> Timeline:
    span_s = until.timestamp() - since.timestamp()
    step_s = next((step for step in _STEPS_S if span_s / step <= _POINTS), 7 * 86400)
    raw = step_s < 3600 and hosts.height * span_s / 3600 <= _RAW_HOST_HOURS
    step_s = step_s if raw else max(step_s, 3600)
    chosen = table_sql(hosts.select("cluster", "short_name").rows(), cluster="varchar", short_name="varchar")
    clock = "ts" if raw else "started_at"
    period = f"{clock} >= {literal(since)} and {clock} < {literal(until)}"
    rows = _raw_rows if raw else _rolled_rows
    parts = [_binned(kind, rows(kind, period), step_s) for kind in kinds.SERIES]
    sql = f"""with chosen as {chosen},
spelled as (select cluster, host, short_name from hosts semi join chosen using (cluster, short_name)),
devices as ({slices}),
points as ({" union all ".join(parts)})
select ts, track, series, sum(total) / sum(weight) as value, min(total / weight) as low,
    max(total / weight) as high, sum(weight) as weight
from points where weight > 0 and total is not null group by all order by track, series, ts"""
    data = scope.frame(sql)
    if data.is_empty():
        raise MissingDataError("No sample falls in this time on these hosts.", _recipes.GPU_SAMPLES)
    return Timeline(data, sql, step_s)


def _raw_rows(kind: kinds.Series, period: str) -> str:
    samples = kind.rows.format(condition=f"{period} and host in (select host from spelled)")
    rows = f"select *, 1 as weight from ({samples}) join spelled using (cluster, host)"
    if kind is not kinds.GPUS:
        return f"select *, short_name as part from ({rows})"
    return f"""select s.*, (s.short_name, s.gpu) as part from ({rows}) s semi join devices d
        on (s.cluster, s.short_name, s.gpu) = (d.cluster, d.short_name, d.gpu) and ts >= started_at
            and ts < ended_at"""


def _rolled_rows(kind: kinds.Series, period: str) -> str:
    columns = "*, started_at as ts, sampled_s as weight"
    if kind is kinds.GPUS:
        return f"select {columns}, (short_name, gpu) as part from devices where {period}"
    return f"""select {columns}, short_name as part from {kind.target}
        semi join chosen using (cluster, short_name) where {period}"""


def _binned(kind: kinds.Series, rows: str, step_s: int) -> str:
    """Each device's or host's sums by step. Steps start at the site's midnight."""
    sums = ", ".join(
        f"{{track: '{track}', series: '{series}', total: sum(({value}) * weight), "
        f"weight: sum(weight) filter (({value}) is not null)}}"
        for series, (source, track, value) in _LINES.items()
        if source is kind
    )
    origin = "epoch(timestamptz '2024-01-01')"
    start = f"to_timestamp(floor((epoch_us(ts) / 1e6 - {origin}) / {step_s}) * {step_s} + {origin})"
    return f"""
select start as ts, unnest(sums, recursive := true)
from (select {start} as start, [{sums}] as sums from ({rows}) group by start, part)"""
