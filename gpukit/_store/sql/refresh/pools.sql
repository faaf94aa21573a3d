create or replace temp table sampled_hosts as
select distinct coalesce(cluster, (from _default_cluster)) as cluster, table_name, host, pool, gpu_model from _extents;

-- A host is in the pool that it was ingested with, else its listing's, else the one whose jobs it mostly ran.
delete from hosts;
insert into hosts by name
with claims as (
    select cluster, host, pool, 3 as standing, 1 as weight from sampled_hosts where host is not null
    union all
    select cluster, host, pool, if(pool = 'default' and queues is null, 0, 2), 1 from nodes
    union all
    select cluster, host, pool, 1, coalesce(sum(gpus), 0)
    from (select cluster, unnest(hosts) as host, pool, gpus from _jobs) group by cluster, host, pool
    union all
    select distinct coalesce(cluster, (from _default_cluster)), host, null, 0, 0 from _node_events
)
select distinct cluster, host, short_host(host) as short_name,
    coalesce(arg_max(pool, (standing, weight, pool)) over (partition by cluster, short_host(host)), 'default') as pool
from claims where host is not null;

-- A listing with no partitions leaves the pool to the jobs.
update nodes set pool = hosts.pool from hosts
where nodes.cluster = hosts.cluster and nodes.host = hosts.host and nodes.pool != hosts.pool;

create or replace temp table model_sightings as
select cluster, pool, gpu_model, 1 as standing, 1 as weight from site_pools
union all
select cluster, hosts.pool, gpu_model, 4, count(*) from sampled_hosts join hosts using (cluster, host)
where table_name = '_gpu_samples' group by cluster, hosts.pool, gpu_model
union all
select cluster, pool, gpu_model, 3, count(*) from nodes where gpus > 0 group by cluster, pool, gpu_model
union all
select cluster, pool, gpu_model, 2, count(*) from _jobs where gpus > 0 group by cluster, pool, gpu_model;

delete from _pool_models;
insert into _pool_models
select distinct cluster, pool, gpu_model, max(spellings) over (partition by cluster, pool) = 1
from (
    select *, count(*) over (partition by cluster, pool, standing) as spellings
    from model_sightings where gpu_model is not null
);

delete from pools;
insert into pools by name
with members as (
    select cluster, pool, null::varchar as queue from model_sightings
    union select cluster, pool, queue from _jobs
    union select cluster, pool, unnest(queues) from nodes
    union select cluster, pool, null from pool_samples
    union select cluster, pool, null from latency_samples
),
models as (
    select cluster, pool, arg_max(gpu_model, (standing = 1, standing, weight, gpu_model)) as gpu_model
    from model_sightings group by cluster, pool
)
select cluster, pool, workload, m.queues, models.gpu_model, max_jobs_per_user, max_gpus_per_user
from (select cluster, pool, list_sort(list_distinct(list(queue))) as queues from members group by cluster, pool) m
left join models using (cluster, pool) left join site_pools using (cluster, pool);

delete from clusters;
insert into clusters by name
with named as (
    select cluster from pools union select cluster from hosts union select cluster from sampled_hosts
    union select cluster from site_clusters where cluster is not null
)
select named.cluster, s.* exclude (cluster)
from named join site_clusters s on s.cluster = named.cluster or s.cluster is null
qualify row_number() over (partition by named.cluster order by s.cluster nulls last) = 1;
