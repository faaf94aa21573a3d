-- Each pool's use and outages over time. Built again whenever jobs, nodes or pool samples change.

-- A stretch in which a pool's samples did not change. Each holds until the next, for at most 3 intervals.
create or replace table _pool_spells as
with spaced as (
    select *, lead(epoch_us(ts)) over (partition by cluster, pool order by ts) - epoch_us(ts) as gap_us
    from pool_samples where ts is not null
),
usual as (select cluster, pool, quantile_disc(gap_us, 0.5) as interval_us from spaced group by all),
held as (
    select cluster, pool, ts, allocated_gpus, pending_gpus,
        make_timestamptz(epoch_us(ts) + least(coalesce(gap_us, interval_us), 3 * interval_us)) as until,
        (ts, allocated_gpus, pending_gpus) is distinct from lag((until, allocated_gpus, pending_gpus)) over in_time as changed
    from spaced join usual using (cluster, pool) where interval_us is not null
    window in_time as (partition by cluster, pool order by ts)
),
numbered as (select *, sum(changed::int) over (partition by cluster, pool order by ts) as spell from held)
select cluster, pool, min(ts) as since, max(until) as until, allocated_gpus, pending_gpus
from numbered group by cluster, pool, spell, allocated_gpus, pending_gpus;

-- A stretch in which a GPU pool's use is on record, from its jobs or else from its samples.
create or replace table _coverage as
with logged as (
    -- Pools that share a kind of log share its period: a quiet pool was idle, not unrecorded.
    select cluster, coalesce(format, 'one') as format, pool, gpus, queued_at,
        epoch_us(least(submitted_at, started_at)) as first_us,
        epoch_us(ended_at) as end_us,
        epoch_us(greatest(ended_at, held_until, submitted_at, started_at)) as last_us
    from jobs left join (
        select distinct coalesce(cluster, (from _default_cluster)) as cluster, job_id, format
        from _job_records join _sources using (source_id)
        where (select count(distinct format) from _sources semi join _job_records using (source_id)) > 1 -- or spare the join
    ) using (cluster, job_id)
    where first_us is not null and (started_at is not null or censored_wait_s is not null)
),
days as (
    select cluster, format, end_us // 86400000000 as day, count(*) as jobs,
        day - lag(day) over (partition by cluster, format order by day) as gap
    from logged where end_us is not null group by cluster, format, day
),
usual as (select cluster, format, median(gap) / median(jobs) as days_per_job from days group by all),
exports as (
    -- No job ends between two exports. A week and more in which 50 were due is such a hole.
    select cluster, format, day, sum(coalesce(gap > greatest(7, 50 * days_per_job), false)::int)
        over (partition by cluster, format order by day) as export
    from days join usual using (cluster, format)
),
placed as (
    select logged.*, coalesce(export, last_export, 0) as export
    from logged
    left join exports
        on (exports.cluster, exports.format, day) = (logged.cluster, logged.format, end_us // 86400000000)
    left join (select cluster, format, max(export) as last_export from exports group by all) newest
        on (newest.cluster, newest.format) = (logged.cluster, logged.format)
),
bounds as (
    select cluster, format, export, min(end_us) as first_end_us, max(first_us) as last_submit_us
    from placed group by all
),
periods as (
    -- An export holds only those earlier jobs that outlived its start, and none submitted after its end.
    select cluster, format, count(*) as jobs,
        count(*) >= 20 and avg((first_us > first_end_us)::int) > 0.5
            and avg(coalesce(end_us < last_submit_us, false)::int) > 0.25 as steady,
        case when steady then min(end_us) else min(first_us) end as since_us,
        case when steady then max(first_us) else max(last_us) end as until_us
    from placed join bounds using (cluster, format, export) group by cluster, format, export
    qualify jobs >= least(20, 0.01 * sum(jobs) over (partition by cluster, format))
),
stretches as (
    select cluster, pool, 'jobs' as basis,
        make_timestamptz(since_us) as since, make_timestamptz(until_us) as until, has_allocated, has_pending
    from periods join (
        select cluster, format, pool, count(gpus) > 0 as has_allocated,
            has_allocated and count(queued_at) > 0 as has_pending, max(gpus) as most_gpus
        from logged group by cluster, format, pool
    ) using (cluster, format)
    where until_us > since_us
        and (most_gpus > 0 or (cluster, pool) in (select cluster, pool from capacity where gpus > 0))
    union all
    select cluster, pool, 'pool_samples', since, until, allocated_gpus is not null, pending_gpus is not null
    from _pool_spells
    where (cluster, pool) not in (
        select cluster, pool from capacity group by all having max(gpus) = 0
    )
),
keyed as (select *, (cluster, pool, basis) as key from stretches),
merged as (
    select cluster, pool, basis, min(since) as since, max(until) as until,
        bool_or(has_allocated) as has_allocated, bool_or(has_pending) as has_pending
    from _islands('keyed') group by cluster, pool, basis, island
),
chosen as (
    -- Jobs say more than samples, unless they are a mere snapshot beside them.
    select cluster, pool, basis from merged group by cluster, pool, basis
    qualify row_number() over (partition by cluster, pool order by bool_or(has_allocated) desc,
        sum(epoch_us(until) - epoch_us(since)) * if(basis = 'jobs', 4, 1) desc) = 1
)
select * from merged semi join chosen using (cluster, pool, basis) order by cluster, pool, since;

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
    select cluster, short_name, min(host) as host, list(host) as spellings, min(pool) as pool,
        rtrim(short_name, '0123456789') as stem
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
    select cluster, host, spellings, listed.gpus, listed.gpu_model,
        if(listed.short_name is null and worked.short_name is null, kin.pool, named.pool) as pool
    from named
    left join listed using (cluster, short_name)
    left join worked using (cluster, short_name)
    left join kin using (cluster, stem)
    where coalesce(listed.gpus > 0, ran_gpu_jobs, kin.pool is not null)
)
select cluster, pool, host, spellings, coalesce(placed.gpus, typical.gpus) as gpus,
    coalesce(placed.gpu_model, typical.gpu_model) as gpu_model
from placed left join typical using (cluster, pool);

-- A spell in which a GPU host was down or drained, with overlaps merged. `until` is NULL while it lasts.
create or replace table _outages as
with events as (
    select (cluster, h.host) as key, h.*, started_at as since, coalesce(ended_at, 'infinity') as until
    from node_events e join _gpu_hosts h using (cluster)
    where short_host(e.host) = short_host(h.host) and since < until
)
select cluster, pool, host, gpus, gpu_model, min(since) as since, nullif(max(until), 'infinity') as until
from _islands('events') group by cluster, pool, host, gpus, gpu_model, island;

-- A GPU job that waited and never started, with the run time that it is taken to have needed.
-- Backfill starts short jobs first, so those left waiting are longer than the mean: a job is taken to use as much
-- of its time limit as its owner's jobs did. Work that was cancelled and sent again counts once.
create or replace table _never_run as
with work as not materialized (
    select *, nullif(time_limit_s, 0) as limit_s, _seconds(submitted_at) as sent_s,
        case when state != 'pending' then _seconds(ended_at) end as left_s, hash(cluster, pool, user_name) as owner
    from _jobs where gpus > 0
), alike as (
    select cluster, pool, owner, limit_s, sum(held_s) as total_s, nullif(count(held_s), 0) as ran from work group by all
), usual as (
    select owner, limit_s, least(limit_s, coalesce(
        total_s / ran,
        limit_s * sum(total_s) filter (limit_s > 0) over own / sum(limit_s * ran) over own,
        sum(total_s) over own / sum(ran) over own,
        sum(total_s) over in_pool / sum(ran) over in_pool)) as usual_s
    from alike window own as (partition by owner), in_pool as (partition by cluster, pool)
), waited as (
    select *, count(*) over (
        partition by owner order by left_s range between $sent_again_s preceding and $sent_again_s following
    ) as cancelled
    from work where censored_wait_s is not null
), again as (
    -- Equal steps of time make this a hash join.
    select cluster, job_id, attempt, count(*) as sent
    from (select * exclude (sent_s), unnest([0, 1]) + floor(left_s / $sent_again_s) as step from waited)
    join (select owner, sent_s, floor(sent_s / $sent_again_s) as step from work) using (owner, step)
    where sent_s - left_s between 1 and $sent_again_s group by all
)
select cluster, pool, job_id, attempt, user_name, account, qos, state, gpus, queued_at, censored_wait_s,
    usual_s * greatest(1 - coalesce(sent, 0) / cancelled, 0) as estimated_run_s
from waited left join again using (cluster, job_id, attempt)
join usual on usual.owner = waited.owner and usual.limit_s is not distinct from waited.limit_s;

-- What adds to a pool's figures, jobs aside, from second `t0` until `t1`, cut to the stretches on record. Each such
-- stretch is a span too, and adds 0 to the amounts that its logs tell, so that only unknown amounts sum to NULL.
create or replace table _pool_spans as
with recorded as (
    select cluster, pool, basis, has_allocated, has_pending,
        dense_rank() over (order by cluster, pool)::integer as key, _seconds(since) as first_s, _seconds(until) as last_s,
        cluster in (select cluster from node_events)
            and (cluster, pool) in (select cluster, pool from _gpu_hosts where gpus > 0) as has_outages
    from _coverage
),
unclipped as (
    select cluster, pool, 'pool_samples' as source, _seconds(since) as t0, _seconds(until) as t1,
        allocated_gpus as allocated, pending_gpus as pending, allocated_gpus + coalesce(pending_gpus, 0) as wanted
    from _pool_spells
    union all by name
    select cluster, pool, [host] as hosts, _seconds(since) as t0, _seconds(until) as t1, gpus as down from _outages
    union all by name
    select cluster, pool, lag(_seconds(until)) over (partition by cluster, pool order by until) as t0,
        _seconds(until) as t1, gpus as installed, gpu_model as capacity_model, basis as capacity_basis
    from capacity
    union all by name
    select cluster, pool, first_s as t0, last_s as t1, 1 as on_record, if(has_outages, 0, null) as down,
        if(has_allocated, 0, null) as allocated, allocated as wanted, if(basis = 'jobs', 0, null) as running_jobs,
        if(has_pending, 0, null) as pending
    from recorded
)
select key, basis, 'pool' as kind, u.* exclude (source) replace (greatest(t0, first_s) as t0, least(t1, last_s) as t1)
from unclipped u join recorded using (cluster, pool)
where coalesce(source, basis) = basis and least(u.t1, last_s) > greatest(u.t0, first_s);

-- A job's three spans in each such stretch: it held GPUs, it waited, and it wanted the run that it would have had by
-- starting at once. They share a row, since text is slow to store.
create or replace table _job_spans as
with work as (
    select *, _seconds(queued_at) as queued_s, _seconds(started_at) as start_s, least(queued_s, start_s) as asked_s,
        coalesce(start_s, queued_s + censored_wait_s) as waited_s
    from _jobs where gpus > 0
), recorded as (select key, basis, cluster, pool, t0, t1 from _pool_spans where on_record and basis = 'jobs')
select key, basis, cluster, pool, user_name, account, qos, state, gpus, hosts, gpus * held_s as work_s,
    _within(start_s, t0, t1) as held_t0, _within(start_s + held_s, t0, t1) as held_t1,
    _within(queued_s, t0, t1) as waiting_t0, _within(waited_s, t0, t1) as waiting_t1,
    _within(asked_s, t0, t1) as wanted_t0, _within(asked_s + held_s, t0, t1) as wanted_t1
from work join recorded using (cluster, pool) where held_t1 > held_t0 or waiting_t1 > waiting_t0 or wanted_t1 > wanted_t0;

create or replace view _spans as
select *, 'held' as kind, held_t0 as t0, held_t1 as t1, gpus as allocated, 1 as running_jobs from _job_spans where t1 > t0
union all by name
select *, 'waiting' as kind, waiting_t0 as t0, waiting_t1 as t1, gpus as pending, work_s as backlog
from _job_spans where t1 > t0
union all by name
select *, 'wanted' as kind, wanted_t0 as t0, wanted_t1 as t1, gpus as wanted from _job_spans where t1 > t0
union all by name
from _pool_spans;

-- A stretch in which a pool's jobs held more GPUs than it is stated to have.
create or replace table _overdrafts as
with amounts as (
    select key, t0, t1, coalesce(allocated, -installed) as excess, (capacity_basis != 'inferred')::int as stated
    from _spans where kind in ('pool', 'held') and key in (select key from _pool_spans where capacity_basis != 'inferred')
)
select cluster, pool, t0, t1, excess as excess_gpus
from _sweep('amounts') join (select distinct key, cluster, pool from _pool_spans where on_record) using (key)
where stated > 0 and excess > 1e-6;
