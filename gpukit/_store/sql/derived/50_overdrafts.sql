-- A stretch in which a pool's jobs held more GPUs than it had.
create or replace table _overdrafts as
with sized as (
    select cluster, pool, gpus, until,
        if(row_number() over (partition by cluster, pool order by since nulls first) > 1, since, null)
            as since
    from capacity where gpus is not null and basis <> 'inferred'
),
pools as (
    select cluster, pool, basis, row_number() over () as id
    from (select distinct cluster, pool, basis from _coverage) semi join sized using (cluster, pool)
),
spans as (
    select id, started_at as since, held_until as until, gpus as excess
    from jobs join pools using (cluster, pool) where basis = 'jobs' and gpus > 0 and held_until > started_at
    union all
    select id, since, until, allocated_gpus
    from _pool_spells join pools using (cluster, pool) where basis <> 'jobs' and allocated_gpus > 0
    union all
    select id, coalesce(since, '-infinity'), coalesce(until, 'infinity'), -gpus
    from sized join pools using (cluster, pool)
),
steps as (
    -- A pool's changes add up to nothing, so one running sum over the sorted rows serves them all.
    select id, lag(ts) over () as since, ts as until,
        sum(move) over (rows unbounded preceding) - move as excess_gpus
    from (
        select id, if(direction = 1, since, until) as ts, direction * excess as move
        from spans, (values (1), (-1)) ends(direction) order by id, ts
    )
)
select cluster, pool, since, until, round(excess_gpus, 6) as excess_gpus
from steps join pools using (id) where excess_gpus > 1e-6 and until > since;
