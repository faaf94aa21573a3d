delete from capacity;
insert into capacity by name
with ranked as (
    select *, min(coalesce(since, '-infinity')) filter (basis = 'declared') over pool as declared_from,
        row_number() over (partition by cluster, pool, basis = 'declared' order by since nulls first) = 1 as earliest
    from sizes left join pool_starts using (cluster, pool) window pool as (partition by cluster, pool)
),
dated as (
    select * replace (
        case when earliest and (basis != 'declared' or since is null) then least(since, first_at) else since end as since)
    from ranked
),
-- Other evidence fills in only where work ran before the first declared size.
in_force as (
    from dated
    where basis = 'declared' or declared_from is null or since < declared_from and first_run_at < declared_from
    qualify row_number() over (partition by cluster, pool, since order by gpus desc) = 1
),
steps as (
    from in_force
    qualify (gpus, gpus_per_node, gpu_model, basis) is distinct from
        lag((gpus, gpus_per_node, gpu_model, basis)) over (partition by cluster, pool order by since nulls first)
),
node_sizes as (
    select cluster, pool, arg_max(gpus, (n, gpus)) as listed
    from (select cluster, pool, gpus, count(*) as n from nodes where gpus > 0 group by all) group by cluster, pool
)
select cluster, pool, since, lead(since) over (partition by cluster, pool order by since nulls first) as until,
    gpus, coalesce(gpus_per_node, listed) as gpus_per_node, coalesce(steps.gpu_model, pools.gpu_model) as gpu_model, basis
from steps left join node_sizes using (cluster, pool) left join pools using (cluster, pool)
order by cluster, pool, since;
