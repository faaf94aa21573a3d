-- A host with GPUs, once however it is spelled.
create or replace table _gpu_hosts as
with worked as (
    select cluster, short_host(host) as short_name, max(gpus) > 0 as ran_gpu_jobs
    from (
        select cluster, host, max(gpus) as gpus
        from (select cluster, gpus, unnest(hosts) as host from _jobs where started_at is not null)
        group by all
    ) group by cluster, short_name
),
named as (
    select cluster, short_name, min(host) as host, min(pool) as pool, rtrim(short_name, '0123456789') as stem
    from hosts group by cluster, short_name
),
listed as (
    select cluster, short_host(host) as short_name, max(gpus) as gpus, min(gpu_model) as gpu_model
    from nodes group by all
),
-- A host that was down throughout is in no job, so it is known by hosts that are named like it.
kin as (
    select cluster, stem, min(pool) as pool from named join worked using (cluster, short_name) group by all
    having bool_and(ran_gpu_jobs) and count(distinct pool) = 1
),
typical as (
    select cluster, pool, arg_max(gpus_per_node, coalesce(since, '-infinity')) as gpus,
        arg_max(gpu_model, coalesce(since, '-infinity')) as gpu_model
    from capacity group by all
),
placed as (
    select cluster, host, listed.gpus, listed.gpu_model,
        if(listed.short_name is null and worked.short_name is null, kin.pool, named.pool) as pool
    from named
    left join listed using (cluster, short_name)
    left join worked using (cluster, short_name)
    left join kin using (cluster, stem)
    where coalesce(listed.gpus > 0, ran_gpu_jobs, kin.pool is not null)
)
select cluster, pool, host, coalesce(placed.gpus, typical.gpus) as gpus,
    coalesce(placed.gpu_model, typical.gpu_model) as gpu_model
from placed left join typical using (cluster, pool);

-- A spell in which a GPU host was down or drained, with overlaps merged. `until` is NULL while it lasts.
create or replace table _outages as
with events as (
    select cluster, h.pool, h.host, h.gpus, h.gpu_model, started_at, coalesce(ended_at, 'infinity') as back_at
    from (select * replace (short_host(host) as host) from node_events) e
    join (select *, short_host(host) as short_name from _gpu_hosts) h using (cluster)
    where e.host = h.short_name and started_at < back_at
),
marked as (
    select *, coalesce(started_at > max(back_at) over (
        partition by cluster, host order by started_at, back_at
        rows between unbounded preceding and 1 preceding
    ), true) as opens
    from events
)
select cluster, pool, host, gpus, gpu_model,
    min(started_at) as since, nullif(max(back_at), 'infinity') as until
from (
    select *, sum(opens::int) over (partition by cluster, host order by started_at, back_at) as spell
    from marked
)
group by cluster, pool, host, gpus, gpu_model, spell;
