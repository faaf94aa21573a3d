"""Each pool's busy share against the reference band of its workload, and inference latency under load."""

from gpukit import _recipes
from gpukit._errors import MissingDataError, UsageError, suggest
from gpukit._measures.sampled import devices_sql, hour_or_day, hours_sql, no_samples
from gpukit._measures.scope import Result, Scope
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds

WORKLOADS = ("training", "inference", "mixed")

# By time, or where there is no clock, by samples.
_MEAN = """coalesce(sum(busy_pct * sampled_s * gpu_share) / nullif(sum(sampled_s * gpu_share), 0),
            sum(busy_pct * samples) / sum(samples))"""


def bands(scope: Scope, *, workload: str | None = None) -> Result:
    """A row per pool. Time below, inside and above is judged on the pool's hourly means, over sampled GPUs.

    A pool whose workload the site file does not name is taken as training if it runs jobs, else as mixed.
    """
    sql = f"""{_hourly_sql(scope, workload)},
totals as (
    select cluster, pool, workload, assumed, low_pct, high_pct, overload_pct,
        coalesce(sum(hourly_pct * gpu_hours) / nullif(sum(gpu_hours), 0),
            sum(hourly_pct * samples) / sum(samples)) as busy_pct,
        quantile_cont(hourly_pct, 0.1) filter (hour is not null) as p10_pct,
        quantile_cont(hourly_pct, 0.9) filter (hour is not null) as p90_pct,
        sum(gpu_hours * (hourly_pct < low_pct)::int) / sum(gpu_hours) as below_share,
        sum(gpu_hours * (hourly_pct between low_pct and high_pct)::int) / sum(gpu_hours) as inside_share,
        sum(gpu_hours * (hourly_pct > high_pct)::int) / sum(gpu_hours) as above_share,
        sum(gpu_hours * (hourly_pct > overload_pct)::int) / sum(gpu_hours) as overload_share,
        sum(gpu_hours) as gpu_hours, count(hour) as hours
    from hourly group by all
)
select *, case when busy_pct < low_pct then 'below' when busy_pct > high_pct then 'above' else 'inside' end
    as position
from totals order by gpu_hours desc nulls last, cluster, pool"""
    return scope.query(sql, if_empty=no_samples)


def busy(scope: Scope) -> Result:
    """One row: the busy share of all the sampled time, and how many GPUs were sampled."""
    cards = "count(distinct (cluster, host, split_part(gpu, '/', 1)))"
    result = scope.query(f"""select {_MEAN} as busy_pct,
    count(sampled_s) < count(*) and coalesce(sum(sampled_s * gpu_share), 0) > 0 as leaves_out_clockless,
    if(leaves_out_clockless, {cards} filter (sampled_s is not null), {cards}) as gpus
from ({devices_sql(scope)}) where busy_pct is not null""")
    if not result.data["gpus"].item():
        raise no_samples(scope)
    return result


def busy_over_time(scope: Scope) -> tuple[str, Result]:
    """Each pool's busy share by hour or by day, whichever suits, with the range of the hourly means."""
    step = hour_or_day(scope, "hour", f"({hours_sql(scope)})")
    return step, scope.query(f"""{_hourly_sql(scope, None)}
select cluster, pool, date_trunc('{step}', hour) as ts,
    sum(hourly_pct * gpu_hours) / sum(gpu_hours) as busy_pct,
    min(hourly_pct) as lowest_pct, max(hourly_pct) as highest_pct
from hourly where gpu_hours > 0 group by all order by all""")


def _hourly_sql(scope: Scope, workload: str | None) -> str:
    """A `with` clause that defines `hourly`: each pool's hourly means, with its own cluster's band."""
    if workload is not None and workload not in WORKLOADS:
        raise UsageError(f"{workload!r} is not a workload. {suggest(workload, WORKLOADS)}")
    low, high = (
        " ".join(f"when '{name}' then {scope.threshold(f'{name}_band_pct', end)}" for name in WORKLOADS)
        for end in (0, 1)
    )
    return f"""with means as (
    select cluster, pool, hour, nullif(sum(sampled_s * gpu_share), 0) / 3600 as gpu_hours,
        sum(samples) as samples,
        round({_MEAN}, 4) as hourly_pct
    from ({hours_sql(scope)}) where busy_pct is not null group by cluster, pool, hour
),
judged as (
    select * exclude (workload), coalesce({literal(workload)}, workload) is null as assumed,
        coalesce({literal(workload)}, workload,
            if((cluster, pool) in (select cluster, pool from _coverage), 'training', 'mixed')) as workload
    from means left join (select cluster, pool, workload from pools) using (cluster, pool)
),
hourly as (
    select *, case workload {low} end as low_pct, case workload {high} end as high_pct,
        {scope.threshold("overload_pct")} as overload_pct
    from judged
)"""


def latency(scope: Scope) -> Result:
    """A row per service: median P99 in the lighter half of its load, and in the heaviest tenth.

    Load is its request rate, else its pool's busy share, else P99 itself. It is `stable` if load multiplies
    P99 by at most `latency_growth` and the site's target, if any, holds 95% of the time; NULL on too few
    samples. Timeouts are compared between the halves of the period.
    """
    target_ms, growth = scope.threshold("latency_p99_ms"), scope.threshold("latency_growth")
    result = scope.query(f"""{_loaded_sql(scope)},
ranked as (
    select *,
        percent_rank() over (partition by cluster, pool, service order by load, ts) as load_rank,
        percent_rank() over (partition by cluster, pool, service order by ts) >= 0.5 as recent
    from loaded where load is not null
)
select cluster, pool, service, count(p99_ms) as samples,
    median(p99_ms) filter (load_rank <= 0.5) as rest_p99_ms,
    median(p99_ms) filter (load_rank >= 0.9) as load_p99_ms,
    avg((p99_ms > {target_ms})::int) as over_target_share,
    case when samples >= {Thresholds.latency_min_samples} then load_p99_ms <= rest_p99_ms * {growth}
        and coalesce(over_target_share, 0) <= {Thresholds.latency_over_target_share} end as stable,
    avg(timeout_share) filter (not recent) as earlier_timeout_share,
    avg(timeout_share) filter (recent) as recent_timeout_share
from ranked group by all order by stable nulls last, cluster, pool, service""")
    if result.data.is_empty():
        raise MissingDataError("No inference latency is recorded for this selection.", _recipes.LATENCY)
    return result


def latency_by_busy(scope: Scope) -> Result:
    """Each service's P99 at each 5 points of its pool's hourly busy share."""
    return scope.query(f"""{_loaded_sql(scope)}
select cluster, pool, service, least(floor(busy_pct)::int // 5, 19) * 5 + 2.5 as busy_pct,
    count(*) as samples, median(p99_ms) as p99_ms
from loaded where loaded.busy_pct is not null and p99_ms is not null group by all order by all""")


def latency_over_time(scope: Scope) -> tuple[str, Result]:
    """Each service's median P99 by hour or by day, whichever suits."""
    rows = f"latency_samples where ts is not null and p99_ms is not null and {scope.where('latency_samples')}"
    step = hour_or_day(scope, "ts", rows)
    return step, scope.query(f"""select cluster, pool, service, date_trunc('{step}', ts) as ts,
    median(p99_ms) as p99_ms
from {rows} group by all order by all""")


def _loaded_sql(scope: Scope) -> str:
    return f"""with measured as (
    select *, date_trunc('hour', ts) as hour from latency_samples where {scope.where("latency_samples")}
),
busy as (
    select cluster, pool, hour, {_MEAN} as busy_pct
    from ({hours_sql(scope)})
    where busy_pct is not null and (cluster, pool) in (select cluster, pool from measured) group by all
),
loaded as (
    select *, case when count(requests_per_s) over service > count(*) over service / 2 then requests_per_s
        when count(busy_pct) over service > count(*) over service / 2 then busy_pct else p99_ms end as load
    from measured left join busy using (cluster, pool, hour)
    window service as (partition by cluster, pool, service)
)"""
