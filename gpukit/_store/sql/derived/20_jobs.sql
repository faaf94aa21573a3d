-- Attempts, merged from every export.
create or replace table _jobs (
    cluster varchar, job_id varchar, attempt integer, aliases varchar[], name varchar, user_name varchar,
    account varchar, queue varchar, pool varchar, qos varchar, state varchar, reason varchar,
    submitted_at timestamptz, eligible_at timestamptz, started_at timestamptz, ended_at timestamptz,
    seen_at timestamptz, gpus double, requested_gpus double, gpu_model varchar, node_count integer,
    cpus double, mem_mib double, time_limit_s double, hosts varchar[], priority double, log_order bigint,
    start_unknown boolean, -- it may have run, but the log does not say when
    target_wait_s double, -- its cluster's, which spares every query a join
    queued_at timestamptz, held_until timestamptz, submit_wait_s double, queue_wait_s double,
    censored_wait_s double, run_s double,
    held_s double -- start to held_until; NULL if it is over and the log has no end
);

-- One attempt of one job; never a step.
create or replace view jobs as
select cluster, job_id, attempt, name, user_name, account,
    queue, -- Partition, queue or namespace.
    pool,
    qos, -- QOS or priority class.
    state, -- pending, running, completed, failed, cancelled, timeout, out_of_memory, node_fail, preempted, requeued or unknown.
    reason, -- Why the scheduler last held it; often stale on finished jobs.
    priority, -- The scheduler's; higher starts first.
    submitted_at,
    eligible_at, -- When holds and dependencies first let it run.
    started_at,
    ended_at, -- NULL while pending or running.
    queued_at, -- When it became eligible, else was submitted.
    held_until, -- ended_at; while running, the export's last time, at most 10 minutes past its limit.
    gpus, -- Allocated, else requested; may be fractional; 0 for CPU jobs; NULL if the log cannot tell.
    requested_gpus, -- Less than gpus where it held whole nodes.
    gpu_model,
    node_count, -- Hosts allocated, else requested.
    cpus, mem_mib, -- Total over its hosts.
    time_limit_s, -- NULL if unlimited or unknown.
    submit_wait_s, -- Submission to start.
    queue_wait_s, -- queued_at to start: the wait that is judged.
    censored_wait_s, -- The wait of a job that never ran, until cancelled or last seen.
    queue_wait_s <= target_wait_s as on_time, -- Whether it started within the target wait.
    run_s, -- Start to end, once finished.
    gpus * run_s / 3600 as gpu_hours, -- GPUs x run time, once finished.
    target_wait_s as on_time_within_s, -- The target wait.
    log_order -- Private: its place in the logs, which breaks ties between equal times.
from _jobs;

-- A host that an attempt ran on.
create or replace view job_hosts as
select cluster, job_id, attempt, unnest(hosts) as host from _jobs where started_at is not null;

-- A host, as last listed.
create or replace table nodes (
    cluster varchar, host varchar, pool varchar,
    queues varchar[], -- Its partitions.
    gpus double, -- Installed.
    gpu_model varchar,
    cpus double, mem_mib double, -- Installed.
    state varchar, -- As the scheduler lists it.
    rack varchar -- Its rack or switch.
);

-- A spell of a host being down or drained; spells may overlap.
create or replace view node_events as
with merged as (
    select coalesce(cluster, (from _default_cluster)) as cluster, host, started_at,
        max(state) as state, max(ended_at) as ended_at, max(reason) as reason
    from _node_events group by 1, 2, 3
)
select cluster, host, pool,
    state, -- As the scheduler gives it.
    started_at, -- When it left service.
    ended_at, -- NULL until it returns.
    reason -- As the scheduler gives it.
from merged left join hosts using (cluster, host);
