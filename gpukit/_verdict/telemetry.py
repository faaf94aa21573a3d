"""A pool's samples, joined to its jobs, and the kind of cause that is found in them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from gpukit import _recipes
from gpukit._measures.catalogue import Catalogue, Gpu, catalogue
from gpukit._measures.scope import Scope
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds
from gpukit._verdict.cause import Cause, MissingLog

JOB = ("job_id", "attempt")
SLICE = ("short_name", "started_at")
DEVICE = pl.col("host") + ":" + pl.col("gpu")


@dataclass(frozen=True)
class Telemetry:
    """One pool's samples: a row for each allocated GPU over each slice of time.

    If no job can be joined to them, the rows are of all its sampled GPUs. Besides the columns of the slice
    tables, a row has:
    - `gpu_hours` and `seconds`: its length. A sample with no timestamp counts as a second.
    - `run`: a key for its job, or if that is unknown, for its GPU and day
    - `peer_group`: a key for the GPUs that may be waiting for each other in that hour
    - `steady_pct`: its busy share, not counting a pause at start-up
    - `judged_s`: its weight in deciding whether the run stalls
    - `intensity`: how hard the GPU works while busy, where 1 is typical of healthy training
    - `basis`: the column that `intensity` comes from: sm_active_pct, power_share or tensor_active_pct
    """

    cluster: str
    name: str
    thresholds: Thresholds  # of its own cluster
    is_inference: bool
    rows: pl.DataFrame
    sharers: pl.DataFrame  # the jobs on shared hosts, where it is unknown which held which GPU
    hostless_jobs: list[tuple[str, int]]  # if no row has a job: the pool's jobs that name no host
    examined_hours: float  # what a finding's share is of

    def has(self, *columns: str) -> bool:
        """Whether any of the columns has a value."""
        return any(self.rows[column].count() for column in columns)


class Explanation(NamedTuple):
    summary: str  # a sentence with no full stop: the hours lost are added to it
    evidence: list[str]
    advice: str


LogTest = Callable[[Telemetry], MissingLog | None]


def missing_utilization(pool: Telemetry, *, clock: bool = True) -> MissingLog | None:
    if not pool.has("busy_pct"):
        return MissingLog("There are no samples of GPU utilization.", _recipes.GPU_SAMPLES)
    if clock and not pool.has("started_at"):
        return MissingLog("The GPU samples have no timestamps.", _recipes.GPU_SAMPLES)
    gpus = pool.rows.n_unique(["short_name", "gpu"])
    if pool.rows["samples"].sum() < Thresholds.min_samples_per_gpu * gpus:
        return MissingLog("There are too few samples of each GPU.", _recipes.GPU_SAMPLES)
    return None


def requires(*columns: str, why: str, needs: str, clock: bool = True, unless: str = "") -> LogTest:
    """A `missing_log` for utilization and any of the columns. The column `unless` stands in for them."""

    def missing_log(pool: Telemetry) -> MissingLog | None:
        if unless and pool.has(unless):
            return None
        lacking = None if pool.has(*columns) else MissingLog(why, needs)
        return missing_utilization(pool, clock=clock) or lacking

    return missing_log


@dataclass(frozen=True, kw_only=True)
class TelemetryCause(Cause):
    # The affected rows, each with the `lost_share` of its hours. If some of them only wait for the others,
    # a `culprit` column marks those at fault.
    find: Callable[[Telemetry], pl.DataFrame]
    explain: Callable[[Telemetry, pl.DataFrame], Explanation]
    missing_log: LogTest = missing_utilization
    check: Literal["Cards", "Storage", "Network"] = "Cards"  # which of the four checks it fails
    in_inference: bool = True  # False if it is normal in an inference pool
    of_owner: bool = True  # False if a job's owner can do nothing about it
    floor_share: float = Thresholds.finding_floor_share  # of the hours examined; less is not reported
    estimated: bool = True


def first_that_holds(conditions: Mapping[str, pl.Expr]) -> pl.Expr:
    return pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in conditions.items())


def pools(scope: Scope) -> Iterator[Telemetry]:
    """Each selected pool that has GPUs, even if it has no samples."""
    slices, all_sharers = _slices(scope), scope.frame("from _sharers")
    for cluster, pool, serves, has_job_log, allocated in _gpu_pools(scope, slices).iter_rows():
        site = scope.site_of(cluster)
        rows = _rows_of(slices, cluster, pool)
        sharers = all_sharers.filter(cluster=cluster).join(rows.select(SLICE), on=SLICE, how="semi")
        rows = _with_start_ups(_with_keys(rows), sharers, site.thresholds.startup_minutes * 60)
        rows = _with_intensity(rows, catalogue(site.catalogue))
        hours, hostless = float(rows["gpu_hours"].sum()), []
        if rows["attribution"].count():
            # A few sampled hosts or logged runs do not speak for a whole pool.
            hours = max(hours, Thresholds.min_coverage_share * (allocated or 0))
        elif has_job_log and rows.height:
            hostless = _hostless_jobs(scope.narrow(cluster=cluster, pool=pool), rows)
        yield Telemetry(cluster, pool, site.thresholds, serves, rows, sharers, hostless, hours)


# A training log belongs to the job, running at the time, whose id or name it carries.
_TRAINING = """
logs as (
    select cluster, run, job_id, min(ts) as first_at, max(ts) as last_at,
        sum(comm_s) / nullif(sum(step_s) filter (comm_s is not null), 0) as comm_share,
        median(mfu_pct) as mfu_pct, median(tflops_per_gpu) as tflops_per_gpu
    from train_steps group by cluster, run, job_id
), training as (
    select cluster, j.job_id, attempt,
        avg(comm_share) as comm_share, avg(mfu_pct) as mfu_pct, avg(tflops_per_gpu) as tflops_per_gpu
    from (select *, unnest(if(job_id is null, [run] || regexp_extract_all(run, '\\d{3,}'), [job_id])) as key
        from logs) l
    join (select *, unnest([job_id, name] || coalesce(aliases, [])) as key from _jobs) j using (cluster, key)
    where started_at is not null and if(
        first_at is null, key != coalesce(name, ''),
        last_at > started_at and first_at < coalesce(ended_at, 'infinity')
    )
    group by all having count(coalesce(comm_share, mfu_pct, tflops_per_gpu)) > 0
)"""


def _slices(scope: Scope) -> pl.DataFrame:
    """Each GPU's slices with the figures of its job and host, and the jobs that have only a training log."""
    return scope.frame(f"""
with {_TRAINING}, ran as (
    select cluster, job_id, attempt, name, started_at as held_from,
        coalesce(node_count, len(hosts)) as node_count, epoch(held_until) - epoch(started_at) as held_s
    from jobs join (select cluster, job_id, attempt, hosts from _jobs) using (cluster, job_id, attempt)
), seen as (
    select s.* exclude (sampled_s, gpu_model, dram_active_pct, peak_mem_pct),
        coalesce(s.gpu_model, listed_model) as gpu_model,
        coalesce(s.sampled_s, samples)::double as seconds, seconds * gpu_share / 3600 as gpu_hours, rack,
        idle_s, stretch_s, c.* exclude (cluster, short_name, hour, started_at, sampled_s),
        d.* exclude (cluster, short_name, hour, started_at, sampled_s),
        n.* exclude (cluster, short_name, hour, started_at, sampled_s)
    from (from _gpu_slices where {scope.where("_gpu_slices")} and gpu_share > 0) s
    left join _idle_slices using (cluster, short_name, gpu, started_at)
    left join _cpu_slices c using (cluster, short_name, started_at)
    left join _disk_slices d using (cluster, short_name, started_at)
    left join _net_slices n using (cluster, short_name, started_at)
    left join (
        select cluster, short_host(host) as short_name, min(rack) as rack, min(gpu_model) as listed_model
        from nodes group by all
    ) using (cluster, short_name)
), logged as (
    select cluster, pool, job_id, attempt, user_name, gpu_model, started_at, 'exact' as attribution,
        epoch(held_until) - epoch(started_at) as seconds, gpus * seconds / 3600 as gpu_hours
    from (from jobs where {scope.where("jobs")} and gpus > 0)
    semi join training using (cluster, job_id, attempt)
    anti join _job_slices using (cluster, job_id, attempt)
)
from (from seen union all by name from logged)
left join ran using (cluster, job_id, attempt)
left join training using (cluster, job_id, attempt)""")


def _hostless_jobs(scope: Scope, rows: pl.DataFrame) -> list[tuple[str, int]]:
    """The jobs that name no host, and ran while `rows` were sampled."""
    since, until = rows.select(pl.min("started_at"), pl.max("ended_at")).row(0)
    return scope.frame(f"""select job_id, attempt from jobs
anti join job_hosts using (cluster, job_id, attempt)
where gpus > 0 and started_at < {literal(until)} and held_until > {literal(since)}
    and {scope.where("jobs", time=False)}""").rows()


def _gpu_pools(scope: Scope, rows: pl.DataFrame) -> pl.DataFrame:
    """The selected pools that have GPUs, with the GPU-hours allocated in them while they were sampled."""
    spans = rows.group_by("cluster", "pool").agg(since=pl.min("started_at"), until=pl.max("ended_at"))
    return scope.frame(
        f"""
with held as (
    select cluster, pool, sum(gpus * greatest(
        epoch(least(held_until, until)) - epoch(greatest(started_at, since)), 0)) / 3600 as allocated
    from (from jobs where {scope.where("jobs", time=False)} and gpus is distinct from 0
        and started_at is not null)
    left join spans using (cluster, pool) group by all
), sized as (
    select distinct cluster, pool from capacity where gpus > 0
        and {scope.narrow(gpu_model=None).where("capacity")}
)
select cluster, pool, workload is not distinct from 'inference' as serves,
    held.pool is not null as has_job_log, allocated
from held full join spans using (cluster, pool) full join sized using (cluster, pool)
left join pools using (cluster, pool) order by cluster, pool""",
        spans=spans,
    )


def _rows_of(rows: pl.DataFrame, cluster: str, pool: str) -> pl.DataFrame:
    """A pool's allocated and timed rows if it has any, by device and time. The wide frame is copied once."""
    order = ("short_name", "gpu", "started_at", *JOB)
    keys = rows.select("cluster", "pool", "attribution", "seconds", *order).with_row_index("row")
    keys = keys.filter(pl.col("seconds") > 0, cluster=cluster, pool=pool)
    for better in ("started_at", "attribution"):
        if keys[better].count():
            keys = keys.drop_nulls(better)
    return rows.drop("cluster", "pool")[keys.sort(order)["row"]].with_row_index("row")


def _with_keys(rows: pl.DataFrame) -> pl.DataFrame:
    def unless_job(*columns: str | pl.Expr) -> pl.Expr:
        own = pl.struct(JOB).hash()
        return pl.when(pl.col("job_id").is_null()).then(pl.struct(columns).hash()).otherwise(own)

    return rows.with_columns(
        run=unless_job("short_name", "gpu", pl.col("hour").dt.date()),
        peer_group=pl.struct(unless_job("short_name"), "hour").hash(),
        program=pl.when(pl.col("name").is_not_null()).then(pl.struct("user_name", "name").hash()),
    )


def _with_start_ups(rows: pl.DataFrame, sharers: pl.DataFrame, start_up_s: float) -> pl.DataFrame:
    """A job is judged on the time after its start-up, or if it has too little, with the pause taken out."""
    starts = sharers.group_by(SLICE).agg(pl.max("held_from"))
    newest = rows.select(SLICE).join(starts, on=SLICE, how="left", maintain_order="left")["held_from"]
    age_s = (pl.col("started_at") - pl.col("held_from").fill_null(newest)).dt.total_seconds()
    seconds = pl.col("seconds")
    # Without jobs, memory that was held for only part of the slice shows a start or an end.
    vacant = (1 - pl.col("mem_used_mib") / pl.col("peak_mem_mib")).fill_nan(0)
    allowance = (
        pl.when(age_s.is_not_null())
        .then((start_up_s - age_s).clip(0))
        .when(vacant > Thresholds.vacant_share)
        .then(vacant * seconds + start_up_s)
        .otherwise(0)
    )
    working_s = seconds - pl.min_horizontal("allowance", pl.col("dip_share").fill_null(0) * seconds)
    settled = pl.col("allowance") == 0
    settled_s = (seconds * settled).sum().over("run", "short_name", "gpu")
    has_settled = settled_s >= Thresholds.min_settled_minutes * 60
    return rows.with_columns(allowance=allowance).with_columns(
        steady_pct=pl.when(working_s > 0).then((pl.col("busy_pct") * seconds / working_s).clip(0, 100)),
        judged_s=working_s * (settled | ~has_settled),
    )


def _with_intensity(rows: pl.DataFrame, known: Catalogue) -> pl.DataFrame:
    models = rows["gpu_model"].drop_nulls().unique()
    cards = {model: known.gpus[found] for model in models if (found := known.matches(model))}

    def of_card(figure: Callable[[Gpu], float | None]) -> pl.Expr:
        figures = {model: figure(card) for model, card in cards.items()}
        return pl.col("gpu_model").replace_strict(figures, default=None, return_dtype=pl.Float64)

    # An unknown card's limit is at least the most that it drew. Assuming that raises no false alarm.
    most_drawn = pl.max("power_w").over("gpu_model")
    limit = pl.coalesce("power_limit_w", of_card(lambda card: card.tdp_w), most_drawn)
    busy = pl.when(pl.col("busy_pct") >= Thresholds.idle_busy_pct).then(pl.col("busy_pct") / 100)
    working_power = pl.col("power_share") - Thresholds.idle_power_share - Thresholds.spin_power_share * busy
    levels = {
        "sm_active_pct": pl.col("sm_active_pct") / Thresholds.healthy_sm_pct,
        "power_share": working_power.clip(0) / Thresholds.healthy_power_share,
        "tensor_active_pct": pl.col("tensor_active_pct") / Thresholds.healthy_tensor_pct,
    }
    peaks = of_card(lambda card: card.peak_tflops.get("bf16") or card.peak_tflops.get("fp16"))
    return rows.with_columns(
        power_share=pl.when(pl.col("gpu_share") == 1, limit > 0).then(pl.col("power_w") / limit),
        mfu_pct=pl.coalesce("mfu_pct", 100 * pl.col("tflops_per_gpu") / peaks),
    ).with_columns(
        intensity=pl.coalesce(levels.values()) / busy,
        basis=first_that_holds({name: pl.col(name).is_not_null() for name in levels}),
    )
