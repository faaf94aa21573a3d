-- From slices to jobs. A macro's `slices` names `_gpu_slices`, or the part of it that a refresh needs.

-- A hold, once for each hour that it touches, so that it joins to slices by equality.
create or replace view _hold_hours as
select
    cluster, short_name, job_id, attempt, user_name, gpus / host_count as gpus,
    to_timestamp(started_ms / 1000) as held_from, to_timestamp(ended_ms / 1000) as held_until,
    to_timestamp(
        unnest(range(started_ms - (started_ms + hour_offset_ms) % 3600000, ended_ms, 3600000)) / 1000
    ) as hour
from _holds;

-- Allocated devices' idle time, and the unbroken stretch that it belongs to. Which of a host's idle devices a job
-- holds is often unknown, so a stretch follows a lane: the host's idlest allocated device, its next idlest, and so on.
create or replace macro _idle_slices_of(slices) as table
with lanes as (
    select cluster, short_name, gpu, started_at, ended_at, sampled_s, busy_pct < 5 as is_idle,
        sampled_s * case when is_idle then 1 - busy_pct / 100 else idle_share end as idle_s,
        row_number() over (partition by cluster, short_name, started_at order by busy_pct, gpu) as lane
    from query_table(slices) where attribution is not null and idle_share > 0 and sampled_s > 0
), neighboured as (
    -- A slice shorter than the sampling interval may hold no sample, which must not break a stretch.
    select *,
        coalesce(epoch(started_at) - epoch(lag(ended_at) over along) < 900, false) as follows,
        follows and lag(is_idle) over along as follows_idle,
        coalesce(epoch(lead(started_at) over along) - epoch(ended_at) < 900 and lead(is_idle) over along, false)
            as precedes_idle
    from lanes window along as (partition by cluster, short_name, lane order by started_at)
), numbered as (
    -- A partly idle slice ends the stretch before it, or else begins the one after it.
    select *,
        case when is_idle then not follows or lag(not is_idle and follows_idle) over along else not follows_idle end as opens
    from neighboured where is_idle or follows_idle or precedes_idle
    window along as (partition by cluster, short_name, lane order by started_at)
), stretches as (
    select *, count(*) filter (opens) over (partition by cluster, short_name, lane order by started_at) as stretch
    from numbered
)
select cluster, short_name, gpu, started_at, idle_s, hash(short_name, lane, stretch) as stretch_id, lane,
    sum(idle_s) over (partition by cluster, short_name, lane, stretch) as stretch_s
from stretches;

-- The jobs among which a slice's ambiguous devices are shared.
create or replace macro _sharers_of(slices) as table
select cluster, short_name, started_at, h.job_id, h.attempt, h.user_name, h.gpus, held_from
from (select distinct cluster, short_name, hour, started_at from query_table(slices) where attribution = 'ambiguous') s
join _hold_hours h using (cluster, short_name, hour)
anti join query_table(slices) own using (cluster, short_name, started_at, job_id, attempt)
where started_at >= held_from and started_at < held_until;

-- What was sampled of each job. On a shared node it is known only when every shared device is idle.
create or replace macro _job_slices_of(slices) as table
with shared as (
    select cluster, short_name, started_at, avg(sampled_s) as sampled_s, max(busy_pct) < 5 as all_idle,
        avg(busy_pct) as busy_pct, avg(idle_share) as idle_share, arg_min(gpu, (busy_pct, gpu)) as gpu
    from query_table(slices) where attribution = 'ambiguous' group by all
)
select cluster, job_id, attempt, short_name, gpu, started_at, attribution, sampled_s,
    sampled_s * gpu_share / 3600 as gpu_hours, busy_pct, idle_share, sm_active_pct, tensor_active_pct,
    peak_mem_mib, peak_mem_pct, power_w
from query_table(slices) where job_id is not null
union all by name
select cluster, job_id, attempt, short_name, gpu, started_at, 'ambiguous' as attribution, sampled_s,
    sampled_s * gpus / 3600 as gpu_hours,
    case when all_idle then busy_pct end as busy_pct, case when all_idle then idle_share end as idle_share
from _sharers_of(slices) join shared using (cluster, short_name, started_at);

create or replace view _idle_slices as from _idle_slices_of('_gpu_slices');
create or replace view _sharers as from _sharers_of('_gpu_slices');
create or replace view _job_slices as from _job_slices_of('_gpu_slices');

-- The mean of what is known, by weight.
create or replace macro _weighted(value, weight) as
    sum(value * weight) / nullif(sum(case when value is null then 0 else weight end), 0);

-- A GPU job that ran, over its sampled time.
create or replace view job_usage as
select cluster, job_id, attempt, name, user_name, account, pool, gpu_model,
    state, -- As in jobs.
    submitted_at, started_at,
    held_until, gpus, node_count, -- As in jobs.
    gpus * held_s / 3600 as allocated_gpu_hours, -- GPUs x time held; NULL if it is over and the log has no end.
    case when sampled > allocated_gpu_hours then allocated_gpu_hours else coalesce(sampled, 0) end
        as sampled_gpu_hours, -- The part that samples cover.
    sampled_gpu_hours / nullif(allocated_gpu_hours, 0) as coverage_share, -- Sampled over allocated.
    how as attribution, -- exact (by process or whole node), inferred (the busiest devices) or ambiguous (a shared node with no record of who held which device).
    sampled_gpu_hours * measured / sampled as measured_gpu_hours, -- The sampled part known to be its own.
    busy as busy_share, -- Share of measured GPU-hours with a kernel running.
    effective as effective_share, -- Mean SM activity.
    sampled_gpu_hours * profiled / sampled as profiled_gpu_hours, -- Private: the GPU-hours behind effective_share.
    tensor as tensor_share, -- Mean tensor activity.
    top_mib as peak_mem_mib, -- The most memory used on one device.
    top_pct as peak_mem_pct, -- The most memory used on one device.
    sampled_gpu_hours * idle / sampled as idle_gpu_hours, -- Measured GPU-hours below 5% busy.
    case when busy is not null then coalesce(longest, 0) end as longest_idle_s, -- Longest stretch with an idle device, ignoring pauses within a busy hour.
    energy as energy_kwh, -- Board energy of its own devices.
    cpu as host_cpu_pct, -- Mean of its hosts, neighbours included.
    iowait as host_iowait_pct, -- Mean of its hosts, neighbours included.
    reads as host_read_kib_s, -- Mean of each host's busiest disk or interface.
    writes as host_write_kib_s, -- Mean of each host's busiest disk or interface.
    awaits as host_await_ms, -- Mean of each host's slowest working disk.
    net as host_net_kib_s -- Mean of each host's busiest disk or interface.
from _jobs left join _job_samples using (cluster, job_id, attempt)
where started_at is not null and gpus is distinct from 0;

-- A user's jobs, weighted by GPU-hours.
create or replace view user_usage as
select cluster, user_name,
    count(*) as jobs, -- GPU attempts that ran.
    sum(u.allocated_gpu_hours) as allocated_gpu_hours, -- As in job_usage.
    sum(u.sampled_gpu_hours) / nullif(sum(u.allocated_gpu_hours), 0) as coverage_share, -- As in job_usage.
    1 - sum(coalesce(measured_gpu_hours, 0)) / nullif(sum(sampled_gpu_hours), 0)
        as ambiguous_share, -- Share of sampled GPU-hours left out, since they may be another user's.
    _weighted(u.busy_share, measured_gpu_hours) as busy_share, -- As in job_usage.
    _weighted(u.effective_share, profiled_gpu_hours) as effective_share, -- As in job_usage.
    max(u.peak_mem_mib) as peak_mem_mib, -- As in job_usage.
    sum(u.idle_gpu_hours) as idle_gpu_hours, -- As in job_usage.
    max(u.longest_idle_s) as longest_idle_s, -- As in job_usage.
    sum(u.energy_kwh) as energy_kwh -- As in job_usage.
from job_usage u group by cluster, user_name;

-- The figures of job_usage for a pool, shared nodes included.
create or replace view pool_usage as
with devices as (
    select cluster, pool, sum(hours) as sampled, sum(hours) filter (held) as sampled_held,
        sum(case when attribution = 'ambiguous' then hours else 0 end) as shared,
        _weighted(busy_pct, weight) / 100 as busy, _weighted(sm_active_pct, weight) / 100 as effective,
        _weighted(busy_pct, case when held then weight else 0 end) / 100 as held_busy,
        max(peak_mem_mib)::double as top_mib, sum(idle_share * hours) filter (held) as idle,
        max(stretch_s) as longest, sum(power_w * sampled_s) / 3.6e6 as energy
    from (
        select *, sampled_s * gpu_share / 3600 as hours, attribution is not null as held,
            case when count(sampled_s) over (partition by cluster, pool) > 0 then hours else samples * gpu_share end as weight
        from _gpu_slices left join _idle_slices using (cluster, short_name, gpu, started_at)
    ) group by all
), allocations as (
    select cluster, pool, sum(gpus * held_s) / 3600 as allocated from _jobs where gpus > 0 group by all
)
select cluster, pool,
    allocated as allocated_gpu_hours, -- Over allocated GPUs.
    sampled as sampled_gpu_hours, -- Over all GPUs, allocated or not.
    case when sampled_held > allocated then 1 else coalesce(sampled_held, 0) / nullif(allocated, 0) end
        as coverage_share, -- Share of allocated GPU-hours that samples cover.
    shared / nullif(sampled_held, 0) as ambiguous_share, -- Share of those whose job is uncertain.
    busy as busy_share, -- Over all GPUs, allocated or not.
    held_busy as allocated_busy_share, -- busy_share of allocated GPUs.
    effective as effective_share, -- Over all GPUs, allocated or not.
    top_mib as peak_mem_mib, -- Over all GPUs, allocated or not.
    idle as idle_gpu_hours, -- Over allocated GPUs.
    case when idle is not null then coalesce(longest, 0) end as longest_idle_s, -- Over allocated GPUs.
    energy as energy_kwh -- Over all GPUs, allocated or not.
from devices full join allocations using (cluster, pool);
