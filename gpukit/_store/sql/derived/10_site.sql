-- The cluster of rows that name none. The `_live_` views repeat it.
create or replace table _default_cluster as select 'default' as cluster;

-- Which pool a scheduler's queue draws on.
create or replace table _queue_pools (cluster varchar, queue varchar, pool varchar);

-- A cluster's settings.
create or replace table clusters (
    cluster varchar,
    timezone varchar, -- The site's zone, else UTC.
    target_wait_s double, -- The longest wait that is on time.
    target_share double -- The share that should be on time.
);

-- A set of GPUs that no other pool shares.
create or replace table pools (
    cluster varchar, pool varchar,
    workload varchar, -- training, inference or mixed.
    queues varchar[], -- Its partitions, queues or namespaces.
    gpu_model varchar, -- Its commonest model.
    max_jobs_per_user integer, max_gpus_per_user double -- The site file's limit on what one user runs at once.
);

-- A host named in any log.
create or replace table hosts (
    cluster varchar, host varchar, pool varchar,
    short_name varchar -- Private: in lower case and without the domain, as logs are joined.
);

-- A pool's size from a date.
create or replace table capacity (
    cluster varchar, pool varchar,
    since timestamptz, -- When it took effect; a pool's first row reaches back to its first data.
    until timestamptz, -- When the next took effect; NULL for the latest.
    gpus double, -- Installed GPUs, outages included.
    gpus_per_node double, -- GPUs in a typical node.
    gpu_model varchar,
    basis varchar -- declared (site file), observed (node listings, pool samples) or inferred (from allocation).
);

create or replace macro short_host(name) as
    case when regexp_matches(name, '^[0-9.]+(:\d+)?$') then split_part(name, ':', 1)
    else lower(split_part(split_part(name, ':', 1), '.', 1)) end;

-- Every spelling of a pool's GPU models, and whether they all mean one model.
create or replace table _pool_models (cluster varchar, pool varchar, gpu_model varchar, only_model boolean);
