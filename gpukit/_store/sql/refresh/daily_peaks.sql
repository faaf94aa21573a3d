-- The most GPUs that one pool is seen to have had on each day, and whether it sat at that level while jobs queued.
with own as (from _jobs where cluster = {cluster} and pool = {pool}),
work as (from own where gpus > 0),
spans as (
    select 0 as key, epoch(started_at) as t0, epoch(held_until) as t1, gpus as level, 0 as late_jobs from work
    union all
    select 0, epoch(queued_at) + $plateau_wait_s, epoch(started_at), 0, 1 from work
    union all -- Each day starts a step of its own.
    select 0, epoch(unnest(range(date_trunc('day', min(started_at)), max(held_until), interval 1 day))), epoch(max(held_until)), 0, 0
    from work
),
levels as (
    select date_trunc('day', to_timestamp(t0)) as day, t1 - t0 as seconds, level, late_jobs > 0 as queue from _sweep('spans')
    union all
    select date_trunc('day', ts), epoch(lead(ts) over (order by ts)) - epoch(ts), allocated_gpus, pending_gpus > 0
    from pool_samples where cluster = {cluster} and pool = {pool} and ts is not null and not exists (from work)
),
-- A second's overlap between an end and the next start is clock jitter, not a larger pool.
peaks as (select day, coalesce(max(level) filter (seconds > 2), max(level)) as held from levels group by day),
placed as (select unnest(hosts) as key, epoch(started_at) as t0, epoch(held_until) as t1, gpus / len(hosts) as level from work),
-- Hosts that ran jobs around a day were there, even if they were never all busy at once.
machines as (
    select greatest(floor(max(level) filter (t1 - t0 > 2) + 0.01), 1) as gpus,
        to_timestamp(min(t0)) - interval $host_before_days day as first_at,
        to_timestamp(max(t1)) + interval $host_after_days day as last_at
    from _sweep('placed') group by key
)
select {cluster} as cluster, {pool} as pool, day as since, 'inferred' as basis,
    greatest(ceil(round(held, 3)), (select sum(gpus) from machines where day between first_at and last_at)) as peak,
    coalesce(sum(seconds) filter (queue and level >= $plateau_share * held), 0) >= $plateau_hours * 3600 as plateau,
    coalesce(
        (select gpus from machines group by gpus order by count(*) desc, gpus desc limit 1),
        (select max(ceil(gpus / nullif(node_count, 0))) from own)
    ) as gpus_per_node
from levels join peaks using (day) where held is not null group by day, held order by day
