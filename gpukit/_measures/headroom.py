"""Supply against demand: headroom in GPU-days, and the alarm that says when to expand."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._checks import check_non_negative, check_positive, check_share, given
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.allocation import known_sum, weighted_mean
from gpukit._measures.demand import demand_curve
from gpukit._measures.scope import Scope
from gpukit._measures.spans import coverage, covered_sql, no_history, queued_pools, spans_sql, too_short
from gpukit._measures.waits import waits
from gpukit._store.connection import literal

_SUMS = ("on_record", "installed", "down", "allocated", "running_jobs")
_ALARM_SETTINGS = attrgetter(
    "thresholds.alarm_days", "thresholds.alarm_allocated_share", "thresholds.alarm_wait_hours", "target.share"
)


@dataclass(frozen=True)
class Headroom:
    """The selected pools together, in GPU-days. Backlog and abandoned work need a job history."""

    availability_share: float
    measured: bool  # whether every pool's availability comes from its outages
    supply_gpu_days: float
    served_gpu_days: float
    backlog_gpu_days: float | None
    abandoned_gpu_days: float | None
    growth_gpu_days: float
    margin_gpu_days: float
    demand_gpu_days: float  # served, backlog, abandoned and growth
    headroom_gpu_days: float  # before the margin
    spare_gpu_days: float  # after it
    low_gpu_days: float  # the headroom over the range of an assumed availability
    high_gpu_days: float
    usual_gpu_days: float | None  # the headroom if demand were mean duration x job count
    spare_gpus: float | None  # `spare_gpu_days` as GPUs installed throughout
    pools: pl.DataFrame
    data: pl.DataFrame
    sql: str

    def by_pool(self) -> list[tuple[str, "Headroom"]]:
        parts = self.data.partition_by("cluster", "pool")
        return [(rows["pool"][0], _added_up(rows, self.sql)) for rows in parts]

    @cached_property
    def weeks(self) -> pl.DataFrame:
        """Each week's headroom, as GPUs so that part weeks compare."""
        gpus = (pl.col("headroom_gpu_days") / pl.col("days")).sum()
        by_week = self.data.drop_nulls("week").group_by("week")
        weeks = by_week.agg(pl.max("days"), pl.sum("headroom_gpu_days"), headroom_gpus=gpus)
        # The backlog of a whole queue would swamp a week of which only hours are on record.
        return weeks.filter(pl.col("days") >= pl.max("days") / 2).sort("week")

    @property
    def range(self) -> str:
        low, high = (words.number(end, signed=True) for end in (self.low_gpu_days, self.high_gpu_days))
        return f"{low if low == high else f'{low} to {high}'} GPU-days"

    @property
    def uncertain(self) -> bool:
        """Whether the assumed range of availability holds both a surplus and a shortfall."""
        return self.low_gpu_days < 0 < self.high_gpu_days

    @property
    def short_lately(self) -> bool:
        """Whether most of the last four weeks fell short, which a long period's total can hide."""
        return len(self.weeks) > 4 and (self.weeks["headroom_gpus"].tail(4) < 0).sum() >= 3

    @property
    def reading(self) -> str:
        short = int((self.weeks["headroom_gpus"] < 0).sum())
        lately = ", and in most of the last four" if self.short_lately else ""
        weekly = f" Headroom was negative in {short} of {len(self.weeks)} weeks{lately}."
        return self._overall + (weekly if short and len(self.weeks) > 1 else "")

    @property
    def _overall(self) -> str:
        if self.high_gpu_days == 0:
            return "Jobs held all of the supply."
        if self.high_gpu_days < 0:
            return (
                "Demand exceeds supply. If that lasts and the work is not wasteful, there are too few GPUs."
            )
        if self.uncertain:
            return "Whether supply covers demand depends on availability, which is not recorded."
        if self.short_lately:
            return "Supply covers demand over the whole period, but not lately."
        return (
            "Supply covers demand. If jobs still queue, look at walls between pools, scheduling and "
            "data loading."
        )


def headroom(
    scope: Scope, *, availability: float | None = None, growth: float = 0, margin: float | None = None
) -> Headroom:
    """Supply and demand of each pool of known size but inference pools: by `week`, and in all (NULL).

    Backlog is the work still waiting at the end, so it counts in every week that it outlasts. Abandoned jobs
    are those cancelled after the target wait. Unless given, the margin is each cluster's own.
    """
    check_positive(**given(availability=availability))
    check_share(**given(availability=availability))
    check_non_negative(**given(margin=margin))
    if not growth > -1:
        raise UsageError(f"`growth` is {growth}; give a share above -1, like 0.2 for 20% more work.")
    scope = queued_pools(scope)
    kept_spare = scope.by_cluster(lambda site: site.thresholds.margin_share if margin is None else margin)
    target_s = scope.by_cluster(lambda site: site.target.wait_s)
    # A job that never ran has no host, so it counts only where all of its pool is selected.
    never_run = "false" if scope.selection.host else scope.where("_never_run")
    overlap_days = "(least(t1, last_s) - greatest(t0, first_s)) / 86400"
    sql = f"""{spans_sql(scope, "allocated", "running_jobs", "backlog")},
weeks as (
    select cluster, pool, week, bool_or(basis = 'jobs' and has_pending) as has_queue,
        _seconds(min(greatest(since, week))) as first_s,
        _seconds(max(least(until, week + interval 1 week))) as last_s
    from (
        select *, unnest(range(date_trunc('week', since), until, interval 1 week)) as week
        from ({covered_sql(scope)})
    ) group by grouping sets ((cluster, pool, week), (cluster, pool))
),
totals as (
    select weeks.*, {", ".join(f"sum({name} * {overlap_days}) as {name}" for name in _SUMS)},
        sum(backlog) filter (t1 >= last_s) / 86400 as backlog
    from spans join weeks using (cluster, pool) where t0 < last_s and t1 > first_s group by all
),
unstarted as (
    select cluster, pool, first_s, last_s,
        sum(gpus * estimated_run_s) filter (state = 'pending') / 86400 as still_pending,
        sum(gpus * estimated_run_s) filter (
            state != 'pending' and censored_wait_s > {target_s} and _seconds(queued_at) >= first_s
        ) / 86400 as abandoned
    from _never_run join (select distinct cluster, pool, first_s, last_s from weeks) using (cluster, pool)
    where _seconds(queued_at) < last_s and {never_run} group by all
)
select cluster, pool, week, on_record as days, installed as installed_gpu_days,
    measured_share, availability_share,
    installed * availability_share as supply_gpu_days,
    allocated as served_gpu_days,
    case when has_queue then coalesce(backlog, 0) + coalesce(still_pending, 0) end as backlog_gpu_days,
    case when has_queue then coalesce(abandoned, 0) end as abandoned_gpu_days,
    (allocated + coalesce(backlog_gpu_days, 0) + coalesce(abandoned_gpu_days, 0)) * {1 + growth}
        as demand_gpu_days,
    round(supply_gpu_days - demand_gpu_days, 6) as headroom_gpu_days,
    round(installed * low_share - demand_gpu_days, 6) as low_gpu_days,
    round(installed * high_share - demand_gpu_days, 6) as high_gpu_days,
    demand_gpu_days * {kept_spare} as margin_gpu_days,
    supply_gpu_days - demand_gpu_days - margin_gpu_days as spare_gpu_days,
    spare_gpu_days / nullif(days * availability_share, 0) as spare_gpus,
    supply_gpu_days - running_jobs as usual_gpu_days
from ({_with_availability(scope, availability)}) left join unstarted using (cluster, pool, first_s, last_s)
order by cluster, pool, week nulls first"""
    return _added_up(*scope.query(sql, if_empty=_no_supply), growth)


def _with_availability(scope: Scope, share: float | None) -> str:
    """The rows of `totals` for pools of known size, with their availability and its range.

    Unless given, it is measured from outages, or else assumed, but never under the share that jobs held.
    """
    measured, low, high = "null::double", literal(share), literal(share)
    if share is None:
        measured = "case when down is not null then 1 - least(down / installed, 1) end"
        low, high = (f"greatest({scope.threshold('availability_share', end)}, held_share)" for end in (0, 1))
    return f"""
    select *, coalesce(measured_share, {low}) as low_share, coalesce(measured_share, {high}) as high_share,
        (low_share + high_share) / 2 as availability_share
    from (
        select *, {measured} as measured_share,
            max(least(allocated / installed, 1)) filter (week is null) over (partition by cluster, pool)
                as held_share
        from totals where installed > 0 and allocated is not null
    )"""


def _added_up(rows: pl.DataFrame, sql: str, growth: float = 0) -> Headroom:
    pools = rows.filter(pl.col("week").is_null()).drop("week")
    sums = [name for name in Headroom.__annotations__ if name in pools.columns and "_gpu" in name]
    totals = pools.select(
        *map(known_sum, sums),
        weighted_mean("availability_share", "installed_gpu_days"),
        measured=pl.col("measured_share").is_not_null().all(),
        growth_gpu_days=pl.sum("demand_gpu_days") * growth / (1 + growth),
    )
    return Headroom(**totals.row(0, named=True), pools=pools, data=rows, sql=sql)


def _no_supply(scope: Scope) -> MissingDataError:
    if coverage(scope)["has_allocated"].any():
        return MissingDataError("Headroom needs the number of GPUs installed.", _recipes.NODES)
    return no_history(scope)


@dataclass(frozen=True)
class Alarm:
    days: pl.DataFrame  # the means over the `alarm_days` that each ends, and whether it is `ringing`
    late_days_missed: int  # on which those missed the wait target, and the alarm stayed silent
    never_started: int

    @property
    def days_rung(self) -> int:
        return int(self.days["ringing"].sum())

    @property
    def latest(self) -> str:
        share, wait_s = self.days.select("allocated_share", "mean_wait_s").row(-1)
        return f"{words.share(share)} allocated, with a mean wait of {words.duration(wait_s)}"

    @property
    def reading(self) -> str:
        days = words.count(len(self.days), "day")
        rung = f"rang on {self.days_rung} of {days}" if self.days_rung else f"stayed silent on all {days}"
        now = f", and is {'ringing' if self.days['ringing'][-1] else 'silent'} at the end"
        missed = f" It missed {words.count(self.late_days_missed, 'day')} with too many late starts."
        return f"The alarm {rung}{now if self.days_rung else ''}.{missed if self.late_days_missed else ''}"


def expansion_alarm(scope: Scope, **pool: str) -> Alarm:
    """Rings on each day that ends `alarm_days` of both high allocation and long waits.

    With a `cluster` and a `pool` it judges that one, from the queries that serve them all.
    """
    scope = queued_pools(scope)
    if scope.agreed(_ALARM_SETTINGS) is None:
        raise MissingDataError("The selected clusters have different targets or alarms. Choose one cluster.")
    limits, jobs = scope.site.thresholds, pl.col("jobs")
    curves = demand_curve(scope, "day", measures=("allocated",), by_pool=True).data
    held, waited = (rows.filter(True, **pool) for rows in (curves, waits(scope, "pool,day").data))
    gpu_hours = (pl.col("allocated_gpus", "available_gpus") * pl.col("hours")).sum()
    wait_sums = (pl.col("mean_wait_s", "on_time_share") * jobs).sum()
    days = (
        curves.select(day=pl.col("ts").unique().sort())
        .join(held.group_by(day="ts").agg(gpu_hours, on_record=pl.max("hours").sign()), "day", "left")
        .join(waited.group_by("day").agg(wait_sums, jobs.sum()), "day", "left")
        .sort("day")
        .with_columns(pl.exclude("day").cast(pl.Float64).fill_null(0).rolling_sum(limits.alarm_days).round(6))
        .filter(pl.col("on_record") == limits.alarm_days, pl.col("available_gpus") > 0)
        .select(
            "day",
            (pl.col("allocated_gpus") / pl.col("available_gpus")).alias("allocated_share"),
            pl.when(jobs > 0).then(pl.col("mean_wait_s", "on_time_share") / jobs),
        )
        .with_columns(
            ringing=(pl.col("allocated_share") > limits.alarm_allocated_share)
            & (pl.col("mean_wait_s").fill_null(0) > limits.alarm_wait_hours * 3600)
        )
    )
    if days.is_empty():
        if not held["available_gpus"].count():
            raise MissingDataError("The alarm needs the number of GPUs installed.", _recipes.NODES)
        raise too_short(scope, f"The alarm needs {limits.alarm_days} days of jobs on end")
    missed = days.filter(~pl.col("ringing"), pl.col("on_time_share") < scope.site.target.share)
    return Alarm(days, len(missed), int((waited["pending_jobs"] + waited["abandoned_jobs"]).sum()))
