"""Demand: over time, sorted by size, how steady it is, and whether it would fit if pools were one."""

from dataclasses import dataclass

import polars as pl

from gpukit import _text as words
from gpukit._checks import check_choice
from gpukit._measures.scope import Result, Scope
from gpukit._measures.spans import Window, covered_sql, no_history, spans_sql, window
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds

# The most days that each step is chosen for, so that a chart has at most about 1,500 points.
_STEPS = {"minute": 1, "hour": 45, "day": 1500, "week": 10_000, "month": float("inf")}

# Each curve's level, and the measures in it.
_CURVES = {
    "allocated": ("allocated", ("allocated",)),
    "demand": ("allocated + coalesce(pending, 0)", ("allocated", "pending")),
    "wanted": ("wanted", ("wanted",)),
    "pending": ("pending", ("pending",)),
}


def step_for(period: Window, finest: str | None = None) -> str:
    """The finest step that a chart of `period` can hold. One that is asked for may be more crowded."""
    steps = list(_STEPS)[list(_STEPS).index(finest) if finest else 0 :]
    return next(step for step in steps if period.days <= _STEPS[step] * (4 if finest else 1))


def demand_curve(
    scope: Scope, step: str, *, measures: tuple[str, ...] = ("allocated", "wanted"), by_pool: bool = False
) -> Result:
    """Mean GPUs in each step of the site's calendar, over the `hours` of it on record; NULL in a gap."""
    period = window(scope)
    check_choice("step", step, _STEPS)
    unit, cell = ("minute", 60) if step == "minute" else ("hour", 3600)
    origin = f"epoch(date_trunc('{unit}', {literal(period.since)}))"
    curves = (f"sum({level}) as {n}_gpus" for n, (level, needs) in _CURVES.items() if {*needs} <= {*measures})
    amounts = ("installed", "down", *measures)
    means = ", ".join(f"round(sum({n}) / nullif(round(sum(on_record), 3), 0), 6) as {n}" for n in amounts)
    sql = f"""{spans_sql(scope, *measures)},
keyed as (select key, t0 - {origin} as t0, t1 - {origin} as t1, on_record, {", ".join(amounts)} from spans),
pools as (select distinct key, cluster, pool from _pool_spans),
cells as (
    select cell, date_trunc('{step}', to_timestamp({origin} + cell * {cell})) as ts
    from range(ceil(({period.until.timestamp()} - {origin}) / {cell})::bigint) numbers(cell)
),
means as (
    select key, ts, round(sum(on_record), 3) / 3600 as hours, {means}
    from cells left join _sweep_cells('keyed', {cell}) using (cell) group by all
)
select ts, {"cluster, pool, " * by_pool}coalesce(max(hours), 0) as hours,
    sum(installed) as capacity_gpus,
    sum(installed - least(coalesce(down, 0), installed)) as available_gpus,
    {", ".join(curves)}
from means left join pools using (key) group by all order by all"""
    result = scope.query(sql)
    if not result.data["hours"].sum():
        raise no_history(scope)
    return result


@dataclass(frozen=True)
class Levels:
    """The `seconds` spent at each level of `gpus`, from the highest down."""

    spent: pl.DataFrame

    @property
    def days(self) -> float:
        return float(self.spent["seconds"].sum()) / 86400

    @property
    def mean(self) -> float:
        return self._mean_of(pl.col("gpus"))

    @property
    def peak(self) -> float:
        """The level reached 1% of the time, since one burst of submissions is no peak to size on."""
        return self.reached(Thresholds.peak_time_share).item()

    def reached(self, *time_shares: float) -> pl.Series:
        """The level held for at least each share of the time; 0 gives the highest."""
        above = self.spent["seconds"].cum_sum() / self.spent["seconds"].sum()
        places = above.search_sorted(pl.Series(time_shares, dtype=pl.Float64) + 1e-12, "right")
        return self.spent["gpus"][places.clip(upper_bound=len(above) - 1)]

    def met_share(self, gpus: float) -> float:
        """Of the time, in which a fleet of this size is large enough."""
        return self._mean_of(pl.col("gpus") <= gpus + 1e-6)

    def used_share(self, gpus: float) -> float:
        """Of a fleet of this size, by the work that fits in it."""
        return self._mean_of(pl.col("gpus").clip(upper_bound=gpus)) / gpus if gpus else 1

    @property
    def reading(self) -> str:
        return (
            f"A fleet sized on the mean would queue {words.share(1 - self.met_share(self.mean))} of the "
            f"time, and one sized on the peak would stand {words.share(1 - self.used_share(self.peak))} idle."
        )

    def _mean_of(self, value: pl.Expr) -> float:
        return self.spent.select(value.cast(pl.Float64).dot("seconds") / pl.sum("seconds")).item()


def levels(scope: Scope, measure: str = "wanted") -> Levels:
    """Of the GPUs `allocated`, or `wanted`: those that would have been held had every job started at once."""
    sql = f"""{spans_sql(scope, measure)},
amounts as (select 0 as key, t0, t1, {measure} as gpus, on_record from spans where gpus is not null)
select abs(gpus)::double as gpus, sum(t1 - t0) as seconds from _sweep('amounts') where on_record > 0
group by all order by all desc"""
    return Levels(scope.query(sql, if_empty=no_history).data)


def daily_jobs(scope: Scope) -> pl.DataFrame:
    """The `jobs` that were wanted on each `day`, and the run time of the longest."""
    step_s = scope.calendar_step_s
    return scope.frame(f"""select date_trunc('day', to_timestamp(step * {step_s})) as day, sum(jobs) as jobs,
    max(longest_s) as longest_s
from (
    select epoch_us(least(queued_at, started_at)) // {step_s * 10**6} as step, count(*) as jobs,
        max(held_s) as longest_s
    from _jobs join ({covered_sql(scope)}) using (cluster, pool)
    where gpus > 0 and least(queued_at, started_at) between since and until
        and {scope.where("_jobs", time=False)}
    group by all
) group by all order by all""")


def is_steady(scope: Scope) -> bool | None:
    """Whether demand would keep a fleet of its mean size in use day after day; None on too few days.

    A full pool is no proof: one burst of submissions can keep it allocated for weeks.
    """
    curve = demand_curve(scope, "day", measures=("wanted",)).data
    days = curve.filter(pl.col("hours") >= 23).drop_nulls("wanted_gpus")  # 23 when the clocks go forward
    wanted = pl.col("wanted_gpus")
    used = days.select((wanted.clip(upper_bound=wanted.mean()).sum() / wanted.sum()).fill_nan(None)).item()
    known = used is not None and len(days) >= Thresholds.steady_days
    return used >= Thresholds.steady_used_share if known else None


@dataclass(frozen=True)
class DemandFit:
    """For what share of the time running and pending demand fitted: in each pool, and in all as one."""

    apart: dict[str, float]
    together: float
    idle_gpu_hours: dict[str, float]  # that a pool's pending jobs could have borrowed
    lenders: tuple[str, ...]  # the idlest first


def demand_fit(scope: Scope) -> DemandFit | None:
    """None where the samples do not tell the pending GPUs or the capacity."""
    pools = scope.frame(f"""{spans_sql(scope, "allocated", "pending")},
amounts as (
    select pool as key, t0, t1, on_record + allocated + pending as known,
        (installed is not null)::int as sized,
        coalesce(installed, 0) - coalesce(down, 0) - coalesce(allocated, 0) - coalesce(pending, 0) as spare
    from spans
),
own as (select key as pool, t0, t1, spare from _sweep('amounts') where known > 0 and sized > 0),
sides as (select 0 as key, t0, t1, greatest(spare, 0) as idle, greatest(-spare, 0) as short from own),
-- Running totals in seconds, so that a pool's share of them is a difference between two moments.
pooled as (
    select t1 as t, sum((t1 - t0) * (idle >= short)::int) over (order by t0) as fitted,
        sum((t1 - t0) * if(short > idle, idle / short, 1)) over (order by t0) as lent
    from _sweep('sides')
)
select pool, sum((t1 - t0) * (spare >= 0)::int) / sum(t1 - t0) as apart,
    sum(late.fitted - coalesce(early.fitted, 0)) / sum(t1 - t0) as together,
    sum(greatest(-spare, 0) * (late.lent - coalesce(early.lent, 0))) / 3600 as borrowable,
    sum((t1 - t0) * greatest(spare, 0)) as idle
from own join pooled late on late.t = t1 left join pooled early on early.t = t0
group by pool order by idle desc, pool""")
    if pools.is_empty():
        return None
    return DemandFit(
        apart=dict(pools.select("pool", "apart").iter_rows()),
        together=min(pools["together"]),
        idle_gpu_hours=dict(pools.select("pool", "borrowable").iter_rows()),
        lenders=tuple(pools["pool"]),
    )
