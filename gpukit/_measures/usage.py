"""What became of the GPU-hours: the waterfall, waste by job, and signs that work is held up."""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from gpukit import _recipes
from gpukit._errors import MissingDataError
from gpukit._measures.allocation import known_sum, pool_hours_sql
from gpukit._measures.sampled import hours_sql, no_samples, rollup_sql
from gpukit._measures.scope import Result, Scope
from gpukit._measures.spans import IS_INFERENCE, no_history
from gpukit._thresholds import Thresholds

STEPS = ("installed", "available", "allocated", "busy", "effective")


@dataclass(frozen=True)
class Waterfall:
    """`steps` has a row for each of STEPS.

    - `gpu_hours` is null where the step is unknown. For busy and effective it scales each pool's sampled
      time up to all its allocated time; `measured_gpu_hours` is the part that samples show.
    - `unknown_gpu_hours` is the most that pools with no data for the step could add to it.
    - `kept_share` is its share of the nearest known step above, over the pools that have both.
    """

    steps: pl.DataFrame
    pools: pl.DataFrame  # as `pool_steps`
    left_out: tuple[str, ...]  # sampled pools with no record of allocation, where others have one
    sql: str

    def hours(self, step: str) -> float | None:
        return self.steps.filter(step=step)["gpu_hours"].item()

    @property
    def largest_drop(self) -> tuple[str, float] | None:
        """The step that loses most from the nearest known one above it, and how many GPU-hours."""
        drops = self.steps.select("step", lost=pl.col("gpu_hours") * (1 / pl.col("kept_share") - 1))
        drops = drops.filter(pl.col("lost").is_finite(), pl.col("lost") > 0)
        return drops.sort("lost").row(-1) if drops.height else None


def pool_steps(scope: Scope) -> Result:
    """A row per pool, with `<step>_gpu_hours` for each step, null where it is unknown."""
    sql = f"""with recorded as ({pool_hours_sql(scope)}),
slices as (
    select cluster, pool, attribution, busy_pct, sm_active_pct, sampled_s * gpu_share / 3600 as hours,
        coalesce(sm_active_pct, tensor_active_pct) as active_pct
    from ({hours_sql(scope)})
    left join (select cluster, pool, since, until from recorded) using (cluster, pool)
    where busy_pct is not null and sampled_s > 0 and coalesce(ended_at > since and started_at < until, true)
),
sums as (
    select cluster, pool, attribution is not null as held, sum(hours) as sampled,
        sum(hours * busy_pct) / 100 as busy, sum(hours * active_pct) / 100 as active,
        sum(hours * busy_pct) filter (active_pct is not null) / 100 as busy_while_profiled,
        count(sm_active_pct) > 0 as by_sm
    from slices group by cluster, pool, held
    qualify held or not bool_or(held) over (partition by cluster, pool)
),
scaled as (
    -- Samples that no job can be joined to stand for all the pool's GPUs, allocated or not.
    select *, coalesce(if(held, allocated_gpu_hours, available_gpu_hours), sampled) as whole,
        least(sampled / nullif(whole, 0), 1) as coverage_share
    from recorded full join sums using (cluster, pool)
)
select cluster, pool, installed_gpu_hours,
    if(availability_share is not null, available_gpu_hours, null) as available_gpu_hours,
    allocated_gpu_hours,
    if(busy is not null, least(whole * busy / sampled, allocated_gpu_hours), null) as busy_gpu_hours,
    busy_gpu_hours * if(active > busy_while_profiled, 1, active / nullif(busy_while_profiled, 0))
        as effective_gpu_hours,
    sampled as sampled_gpu_hours,
    if(busy is not null, coverage_share, null) as coverage_share,
    coverage_share * busy_while_profiled / nullif(busy, 0) as profiled_share,
    case when by_sm then 'SM activity' when active is not null then 'tensor activity' end as effective_basis
from scaled order by cluster, pool"""
    return scope.query(sql, if_empty=no_history)


def waterfall(scope: Scope) -> Waterfall:
    pools, sql = pool_steps(scope)
    recorded = pl.col("allocated_gpu_hours").is_not_null()
    counted = pools.filter(recorded | ~recorded.any())
    steps = pl.concat([_step(counted, place) for place in range(len(STEPS))])
    return Waterfall(steps, pools, tuple(pools.filter(~recorded & recorded.any())["pool"]), sql)


def _step(pools: pl.DataFrame, place: int) -> pl.DataFrame:
    step = STEPS[place]
    hours = pl.col(f"{step}_gpu_hours")
    above = pl.coalesce(*(f"{name}_gpu_hours" for name in reversed(STEPS[:place])), pl.lit(None, pl.Float64))
    seen = {"busy": pl.col("coverage_share"), "effective": pl.col("profiled_share")}.get(step, pl.lit(1))
    both = hours.is_not_null() & pl.col("above").is_not_null()
    return pools.with_columns(gpu_hours=hours, measured_gpu_hours=hours * seen, above=above).select(
        pl.lit(step).alias("step"),
        known_sum("gpu_hours"),
        known_sum("measured_gpu_hours"),
        unknown_gpu_hours=pl.col("above").filter(hours.is_null()).sum(),
        kept_share=(hours.filter(both).sum() / pl.col("above").filter(both).sum()).fill_nan(None),
    )


def job_usage(scope: Scope) -> Result:
    """The selected jobs whose own GPUs were sampled, by the GPU-hours in which no kernel ran.

    `waste` is idle, low, watch or null. Short jobs and inference pools are never marked.
    """
    own = scope.threshold
    sql = f"""with judged as (
    select *, _seconds(held_until) - _seconds(started_at) >= {own("short_job_minutes")} * 60
        and not {IS_INFERENCE} as judged
    from job_usage where busy_share is not null and {scope.where("job_usage")}
)
select cluster, pool, job_id, attempt, user_name, name, gpus, started_at, allocated_gpu_hours, busy_share,
    peak_mem_mib, longest_idle_s, measured_gpu_hours * (1 - busy_share) as lost_gpu_hours, measured_gpu_hours,
    case when not judged then null
        when longest_idle_s >= {own("idle_hours")} * 3600 then 'idle'
        when busy_share < {own("low_util_pct")} / 100 then 'low'
        when busy_share < {own("watch_util_pct")} / 100 then 'watch'
    end as waste,
    coalesce(
        judged and gpus = 1 and waste = 'low' and busy_share >= 0.01
            and peak_mem_mib < {own("mig_mem_gb")} * 1024 and coalesce(peak_mem_pct < 50, true),
        false
    ) as mig_candidate
from judged order by lost_gpu_hours desc, job_id, attempt"""
    return scope.query(sql, if_empty=no_joined_samples)


def no_joined_samples(scope: Scope) -> MissingDataError:
    """Why no job has samples of its own."""
    sampled, held, owned = scope.frame(
        "select count(busy_pct), count(attribution), count(job_id) from _gpu_slices"
    ).row(0)
    if not sampled or owned:
        return no_samples(scope)
    if held:
        return MissingDataError(
            "Every sampled job shared its node, and the logs do not say which held which GPU.",
            _recipes.GPU_ACTIVITY,
        )
    return MissingDataError("No job names a sampled host at a sampled time.", _recipes.JOBS)


def slower_jobs(scope: Scope) -> Result:
    """Repeated jobs' median run time in the last two weeks, against three to eight weeks before the end.

    A repeated job has one owner, name, size and pool, completes, and takes much the same time on each run. It
    is `slower` if its quicker recent runs are `slowdown_share` behind its slower earlier ones.
    """
    result = scope.query(f"""with runs as (
    select cluster, pool, user_name, name, gpus, (epoch_us(ended_at) - epoch_us(started_at)) / 1e6 as seconds,
        (max(epoch_us(ended_at)) over () - epoch_us(started_at)) / 86400e6 as days_ago
    from jobs where state = 'completed' and gpus > 0 and name is not null and seconds >= 300
        and {scope.where("jobs")}
),
repeated as (
    select cluster, pool, user_name, name, gpus,
        quantile_cont(seconds, [0.25, 0.5, 0.75]) filter (days_ago > 14) as earlier,
        quantile_cont(seconds, [0.25, 0.5, 0.75]) filter (days_ago <= 14) as recent
    from runs where days_ago <= 14 or days_ago between 21 and 56 group by all
    having count(*) filter (days_ago > 14) >= {Thresholds.repeated_min_runs}
        and count(*) filter (days_ago <= 14) >= {Thresholds.repeated_min_runs}
)
select * exclude (earlier, recent), earlier[2] as earlier_run_s, recent[2] as recent_run_s,
    recent[2] / earlier[2] - 1 as slowdown_share,
    recent[1] > earlier[3] * (1 + {scope.threshold("slowdown_share")}) as slower
from repeated where earlier[3] < 1.25 * earlier[1] and recent[3] < 1.5 * recent[1]
order by slower desc, slowdown_share desc, user_name, name""")
    if result.data.is_empty():
        needs = None if scope.frame("select count(name) from jobs").item() else _recipes.JOBS
        raise MissingDataError("No named job repeats steadily, both now and a month ago.", needs)
    return result


class Spread(NamedTuple):
    """A share over all hosts or runs, and the one with the highest."""

    share: float
    highest: str | None
    highest_share: float
    declared: bool = False  # whether the site file gives the whole that it is a share of


def read_share(scope: Scope) -> Spread:
    """Read bandwidth in use: of the site's ceiling, else of each host's highest rate."""
    ceiling = scope.threshold("storage_read_mib_s")
    share, host, busiest = scope.frame(f"""with ceilings as (
    select cluster, short_name, coalesce({ceiling} * 1024, max(peak_read_kib_s)) as ceiling
    from _disk_slices
    where (cluster, short_name) in (select cluster, short_name from hosts where {scope.where("hosts")})
    group by all
),
used as (
    select short_name as host, sum(read_kib_s * sampled_s) as read, sum(ceiling * sampled_s) as possible
    from ({rollup_sql(scope, "_disk_slices")}) join ceilings using (cluster, short_name)
    where read_kib_s is not null group by cluster, short_name having possible > 0
)
select sum(read) / sum(possible), arg_max(host, read / possible), max(read / possible) from used""").row(0)
    if share is None:
        raise MissingDataError("No disk reads are recorded.", _recipes.DISKS)
    declared = scope.agreed(lambda site: site.thresholds.storage_read_mib_s is not None)
    return Spread(share, host, busiest, declared=bool(declared))


def communication_share(scope: Scope) -> Spread:
    """The share of step time spent in communication."""
    share, run, worst = scope.frame(f"""with runs as (
    select run, sum(comm_s) as comm_s, sum(step_s) as step_s from train_steps
    where comm_s is not null and step_s > 0 and {scope.where("train_steps")} group by run
)
select sum(comm_s) / sum(step_s), arg_max(run, comm_s / step_s), max(comm_s / step_s) from runs""").row(0)
    if share is None:
        raise MissingDataError("No training log gives time in communication.", _recipes.TRAINING)
    return Spread(share, run, worst)
