"""Signs: problems worth a look that are never the verdict's cause."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from gpukit import _text as words
from gpukit._measures.sampled import rollup_sql
from gpukit._measures.scope import Result, Scope, optional
from gpukit._measures.usage import job_usage, slower_jobs
from gpukit._thresholds import Thresholds
from gpukit._verdict import stalls
from gpukit._verdict.stalls import mean, measure, ranked
from gpukit._verdict.telemetry import DEVICE, Telemetry

_UNFINISHED = ["failed", "node_fail", "requeued", "preempted", "out_of_memory"]


@dataclass(frozen=True)
class Sign:
    """Its hours may overlap a finding's, or another sign's."""

    kind: str
    cluster: str = field(default="", kw_only=True)
    pool: str = field(default="", kw_only=True)
    summary: str
    advice: str
    gpu_hours: float | None = None
    concerned: tuple[str, ...] = ()


def signs_in_samples(pool: Telemetry) -> list[Sign]:
    found = (*_sawtooth(pool), *_throttling(pool))
    return [replace(sign, cluster=pool.cluster, pool=pool.name) for sign in found]


def signs_in_records(scope: Scope) -> Iterator[Sign]:
    """Each query has a function that finds signs in one pool's rows of it."""
    looks = {_absent_gpus: _vanished, slower_jobs: _slower, _end_states: _failures, job_usage: _wasteful}
    for query, look in looks.items():
        if result := optional(query, scope):  # the causes already say which logs are missing
            for (cluster, pool), rows in result.data.group_by("cluster", "pool", maintain_order=True):
                yield from (replace(sign, cluster=cluster, pool=str(pool)) for sign in look(scope, rows))


def _sawtooth(pool: Telemetry) -> Iterator[Sign]:
    rows = stalls.examined(pool, pl.col("judged_s") > 0)
    dips = (pl.col("samples") * pl.col("dip_share")).sum().over("run", "short_name", "gpu")
    rows = rows.filter(
        stalls.sustained(rows, stalls.sawtooth, pool.thresholds.idle_hours),
        dips >= Thresholds.sawtooth_min_dips,
        mean("dip_share").over("run") >= Thresholds.sawtooth_run_dip_share,
        (pl.col("write_kib_s") <= pl.col("read_kib_s")).fill_null(True),
    )
    hours = float(rows["gpu_hours"].sum())
    if not pool.is_inference and hours > Thresholds.finding_floor_share * pool.examined_hours:
        yield Sign(
            "sawtooth",
            f"Utilization is a sawtooth for {words.count(hours, 'GPU-hour')}: it swings by "
            f"{measure(rows, 'swing_pct'):.0f} points between samples, around "
            f"{words.percent(measure(rows, 'busy_pct'))}.",
            "The GPUs wait for each batch. If local disks and CPUs look calm, suspect a network file system, "
            "which iostat does not see.",
            measure(rows, (pl.col("gpu_hours") * (1 - pl.col("busy_pct") / 100)).sum()),
            ranked(rows, "job_id", by="gpu_hours") or ranked(rows, "host", by="gpu_hours"),
        )


def _throttling(pool: Telemetry) -> Iterator[Sign]:
    rows = pool.rows.with_columns(throttled=pl.col("gpu_hours") * pl.col("throttled_share")).filter(
        (pl.sum("throttled") >= Thresholds.throttled_share * pl.sum("gpu_hours")).over("short_name", "gpu"),
        pl.col("throttled") > 0,
    )
    if names := ranked(rows, DEVICE, by="throttled"):
        hours = float(rows["throttled"].sum()) if pool.has("started_at") else None
        length = "" if hours is None else f" for {words.count(hours, 'GPU-hour')}"
        slowed = f"{words.count(len(names), 'GPU')} slowed down for heat or a hardware fault{length}"
        advice = "Check the airflow, fans and power supplies."
        yield Sign("throttling", f"{slowed}: {words.listing(names, 3)}.", advice, hours, names)


def _absent_gpus(scope: Scope) -> Result:
    """Cards that the driver reported lost, or that left the log while their host went on reporting others."""
    return scope.query(f"""with hours as (
    select cluster, pool, short_name, min(host) as host, gpu, hour, sum(sampled_s) as seconds,
        sum(samples) as samples
    from ({rollup_sql(scope.all_jobs(), "_gpu_slices")}) where hour is not null and gpu not like '%/%'
    group by cluster, pool, short_name, gpu, hour
), host_hours as (
    select cluster, short_name, hour, max(seconds) as expected,
        arg_max(seconds / samples, seconds) as interval_s
    from hours group by all
), cards as (
    select cluster, pool, short_name, min(host) as host, gpu, min(hour) as first_hour from hours group by all
), absent as (
    select c.cluster, c.pool, c.host, c.gpu, min(e.hour) as since,
        sum(expected - coalesce(seconds, 0)) / 3600 as gpu_hours
    from cards c join host_hours e using (cluster, short_name)
    left join hours h using (cluster, short_name, gpu, hour)
    where e.hour >= first_hour and expected - coalesce(seconds, 0) >
            greatest({Thresholds.vanished_samples} * interval_s, {Thresholds.vanished_share} * expected)
        and (e.hour > first_hour or (select max(hour) from hours) = first_hour)
    group by all
), reported as (
    select cluster, pool, host, gpu, min(ts) as since from gpu_events
    where kind = 'lost' and {scope.all_jobs().where("gpu_events")} group by all
)
select cluster, pool, concat_ws(':', host, gpu) as device, min(since) as since, sum(gpu_hours) as gpu_hours
from (
    from absent union all by name
    from reported r where gpu is not null or not exists (from absent a where a.host = r.host)
) group by all order by since, device""")


def _vanished(scope: Scope, gpus: pl.DataFrame) -> Iterator[Sign]:
    names, first = tuple(gpus["device"]), gpus["since"][0]
    when = f", first on {words.day(first, scope.timezone)}" if first else ""
    summary = f"{words.count(len(names), 'GPU')} vanished from a live host{when}: {words.listing(names, 3)}."
    advice = "Look for Xid 79 in the kernel log, and drain the host until the card is reseated or replaced."
    yield Sign("vanished_gpu", summary, advice, float(gpus["gpu_hours"].sum()) or None, names)


def _slower(scope: Scope, jobs: pl.DataFrame) -> Iterator[Sign]:
    if len(slower := jobs.filter("slower")):
        name, before, now = slower["name", "earlier_run_s", "recent_run_s"].row(0)
        yield Sign(
            "slower_jobs",
            f"{words.count(len(slower), 'repeated job')} ran slower than a month ago; {name} went "
            f"from {words.duration(before)} to {words.duration(now)}.",
            "If their code and data are unchanged, look for contention on storage, CPUs or the network.",
            concerned=tuple(slower["name"].unique(maintain_order=True)),
        )


def _end_states(scope: Scope) -> Result:
    return scope.query(f"""select cluster, pool, state, count(*) as jobs, sum(gpu_hours) as gpu_hours,
    max_by(job_id, (gpu_hours, job_id), 100) as ids
from jobs where gpu_hours > 0 and {scope.where("jobs")} group by all
order by gpu_hours desc, cluster, pool, state""")


def _failures(scope: Scope, states: pl.DataFrame) -> Iterator[Sign]:
    """Jobs that ran out of memory, and the work that failed or was interrupted."""
    for jobs, hours, ids in states.filter(state="out_of_memory")["jobs", "gpu_hours", "ids"].rows():
        rate = jobs / states["jobs"].sum()
        if jobs >= Thresholds.sign_min_jobs and rate >= Thresholds.out_of_memory_share:
            summary = f"{words.count(jobs, 'job')}, {words.share(rate, 1)} of those run, ran out of memory."
            advice = "Schedulers record this for host memory: raise the default per GPU, or their requests."
            yield Sign("out_of_memory", summary, advice, hours, tuple(ids))
    failed = states.filter(pl.col("state").is_in(_UNFINISHED))
    hours = float(failed["gpu_hours"].sum())
    if (share := hours / float(states["gpu_hours"].sum())) >= Thresholds.finding_floor_share:
        by_state = failed["state", "gpu_hours"].rows()
        parts = ", ".join(f"{state} {words.number(part)}" for state, part in by_state)
        yield Sign(
            "failed_work",
            f"Failed and interrupted attempts used {words.count(hours, 'GPU-hour')}, "
            f"{words.share(share)} of the total ({parts.replace('_', ' ')}).",
            "What they had not checkpointed is lost. Checkpoint regularly, and try a short run first.",
            hours,
            tuple(dict.fromkeys(failed["ids"].explode())),
        )


def _wasteful(scope: Scope, jobs: pl.DataFrame) -> Iterator[Sign]:
    limits = scope.site_of(jobs["cluster"][0]).thresholds
    if len(small := jobs.filter("mig_candidate")) >= Thresholds.sign_min_jobs:
        hours = float(small["measured_gpu_hours"].sum())
        yield Sign(
            "mig_candidates",
            f"{words.count(len(small), 'one-GPU job')} stayed under {words.percent(limits.low_util_pct)} "
            f"busy and {words.number(limits.mig_mem_gb)} GB, for {words.count(hours, 'GPU-hour')}.",
            "They would fit on MIG slices or a shared GPU, several to a card.",
            hours,
            tuple(small["job_id"].unique(maintain_order=True)),
        )
    low = jobs.filter(pl.col("waste").is_in(["low", "watch"]))
    hours = float(low["lost_gpu_hours"].sum())
    if len(low) and hours >= Thresholds.low_use_floor_share * float(jobs["measured_gpu_hours"].sum()):
        owners = words.listing(ranked(low, "user_name", by="lost_gpu_hours")[:3]) or "their owners"
        yield Sign(
            "low_use_jobs",
            f"{words.count(len(low), 'job')} kept their GPUs under {words.percent(limits.watch_util_pct)} "
            f"busy, leaving {words.count(hours, 'GPU-hour')} unused.",
            f"Show {owners} these jobs' figures; fewer GPUs may serve as well.",
            hours,
            tuple(low["job_id"].unique(maintain_order=True)),
        )
