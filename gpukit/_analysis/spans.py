"""Capacity, outages, allocation and queueing as intervals, clipped once for every figure that uses them."""

from gpukit._analysis.window import covered_sql
from gpukit._scope import Scope

# What jobs add to each measure: its amount, from when, until when.
_FROM_JOBS = {
    "allocated": ("gpus", "started_at", "held_until"),
    "pending": ("gpus", "queued_at", "waited_until"),
    "pending_jobs": ("1", "queued_at", "waited_until"),
    # What would have been held had each job started at once. Unlike `pending`, it counts a job's work only once.
    "wanted": (
        "gpus",
        "least(queued_at, started_at)",
        "make_timestamptz(epoch_us(held_until) - (coalesce(queue_wait_s, 0) * 1e6)::bigint)",
    ),
}
_FROM_SAMPLES = {
    "allocated": "allocated_gpus",
    "pending": "pending_gpus",
    "pending_jobs": "pending_jobs",
    "wanted": "allocated_gpus + coalesce(pending_gpus, 0)",
}
_NEEDS = {"wanted": "allocated"}


def spans_sql(scope: Scope, measures: tuple[str, ...], split: str | None = None) -> str:
    """A `with` clause that defines `covered`, `work` (the selected GPU jobs) and `spans`.

    A span adds to `installed`, `down` or one of `measures` in a pool, from epoch second `t0` until `t1`. Each
    covered stretch is a span too, with `on_record` set and with 0 for what its log can tell, so that only the
    rest sums to NULL. `split` cuts everything at a unit of the calendar, which `period` then names.
    """
    partial = bool(scope.selection.host or scope.selection.gpu_model)
    covered = (
        _part_of_pools(scope) if partial else f"select *, null::double as most from ({covered_sql(scope)})"
    )
    from_jobs = "".join(
        f"""
    union all by name
    select cluster, pool, 'jobs' as basis, {since} as since, {until} as until, {amount} as {name}
    from work where until > since"""
        for name in measures
        for amount, since, until in [_FROM_JOBS[name]]
    )
    zeros = "".join(f", case when has_{_NEEDS.get(name, name)} then 0 end as {name}" for name in measures)
    from_samples = "".join(f", {_FROM_SAMPLES[name]} as {name}" for name in measures)
    return f"""with covered as ({_split(covered, split)}),
work as ({_part_of_jobs(scope) if partial else _whole_jobs(scope)}),
unclipped as (
    select cluster, pool, since, until, least(gpus, most) as installed
    from (
        select cluster, pool, gpus, until,
            case when row_number() over (partition by cluster, pool order by since nulls first) > 1
            then since end as since
        from capacity
    ) join (select distinct cluster, pool, most from covered) using (cluster, pool)
    union all by name
    select cluster, pool, since, until, gpus as down from _outages where {scope.where("_outages")}{from_jobs}
    union all by name
    select cluster, pool, 'pool_samples' as basis, since, until{from_samples}
    from _pool_spells
),
spans as (
    select cluster, pool, period, epoch_us(greatest(u.since, c.since)) / 1e6 as t0,
        epoch_us(least(u.until, c.until)) / 1e6 as t1, {", ".join(("installed", "down", *measures))}
    from unclipped u join covered c using (cluster, pool)
    where coalesce(u.basis, c.basis) = c.basis and greatest(u.since, c.since) < least(u.until, c.until)
    union all by name
    select cluster, pool, period, epoch_us(since) / 1e6 as t0, epoch_us(until) / 1e6 as t1, 1 as on_record
        {zeros}
    from covered
)"""


def changes_sql(scope: Scope, measures: tuple[str, ...]) -> str:
    """`spans_sql`, and `changes`: by how much each column of `spans` moves at second `t`."""
    signed = ", ".join(
        f"direction * {name} as {name}" for name in ("on_record", "installed", "down", *measures)
    )
    return f"""{spans_sql(scope, measures)},
changes as (
    select cluster, pool, if(direction = 1, t0, t1) as t, {signed}
    from spans, (values (1), (-1)) ends(direction)
)"""


def steps_sql(scope: Scope, measures: tuple[str, ...], *, by_pool: bool) -> str:
    """`changes_sql`, and `steps`: the level of `installed` and each of `measures` for the `seconds` after each change."""
    keys = "cluster, pool, " if by_pool else ""
    levels = ", ".join(
        f"round(sum(sum({name})) over in_time, 6) as {name}" for name in ("installed", *measures)
    )
    return f"""{changes_sql(scope, measures)},
steps as (
    select {keys}lead(t) over in_time - t as seconds, {levels}
    from changes group by {keys}t
    window in_time as ({"partition by cluster, pool " if by_pool else ""}order by t rows unbounded preceding)
    qualify sum(sum(on_record)) over in_time > 0
)"""


_JOB_FACTS = """user_name, state, time_limit_s, started_at, held_until, queued_at, queue_wait_s, censored_wait_s,
    coalesce(started_at, make_timestamptz(epoch_us(queued_at) + (censored_wait_s * 1e6)::bigint)) as waited_until"""


def _split(covered: str, unit: str | None) -> str:
    if unit is None:
        return f"select *, timestamptz 'epoch' as period from ({covered})"
    return f"""select * replace (greatest(since, period) as since, least(until, period + interval 1 {unit}) as until)
    from (select *, unnest(range(date_trunc('{unit}', since), until, interval 1 {unit})) as period from ({covered}))"""


def _whole_jobs(scope: Scope) -> str:
    return f"select cluster, pool, gpus, {_JOB_FACTS} from jobs where gpus > 0 and {scope.where('jobs', time=False)}"


def _part_of_pools(scope: Scope) -> str:
    """The covered stretches of pools that a host or model filter touches. `most` caps a part of a pool."""
    whole = "false" if scope.selection.host else scope.where("_coverage")
    return f"""select *, case when (cluster, pool) not in (select cluster, pool from _coverage where {whole})
        then chosen_gpus end as most
    from ({covered_sql(scope)}) left join (
        select cluster, pool, sum(gpus) as chosen_gpus from _gpu_hosts where {scope.where("_gpu_hosts")} group by all
    ) using (cluster, pool)
    where (cluster, pool) in (select cluster, pool from _coverage where {whole})
        or (basis = 'jobs' and chosen_gpus is not null)"""


def _part_of_jobs(scope: Scope) -> str:
    """In a part of a pool, a job counts by the share of its hosts that are in that part."""
    jobs = scope.narrow(host=None, gpu_model=None).where("jobs", time=False)
    return f"""select cluster, pool, gpus * if(most is null, 1, host_share) as gpus, {_JOB_FACTS}
    from jobs join (select distinct cluster, pool, most from covered) using (cluster, pool)
    left join (
        select cluster, job_id, attempt, count(chosen.host) / count(*) as host_share
        from job_hosts left join (
            select cluster, host from hosts where (cluster, short_name) in (
                select cluster, short_host(host) from _gpu_hosts where {scope.where("_gpu_hosts")}
            )
        ) chosen using (cluster, host)
        group by cluster, job_id, attempt
    ) using (cluster, job_id, attempt)
    where jobs.gpus > 0 and (most is null or host_share > 0) and {jobs}"""
