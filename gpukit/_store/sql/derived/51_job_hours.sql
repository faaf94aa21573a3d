-- What a pool's jobs held and waited for, on average, in each hour of the site's clock that is on record.
-- Totals over whole hours come from here, so that they do not take longer as jobs grow in number.
create or replace table _job_hours as
with stretches as (
    select row_number() over () as id, cluster, pool, epoch_us(since) as first_us, epoch_us(until) as last_us,
        epoch_us(date_trunc('hour', since)) as origin_us
    from _coverage where basis = 'jobs'
),
spans as (
    select cluster, pool, started_at as since, held_until as until, gpus as allocated, 1 as running_jobs
    from _gpu_jobs
    union all by name
    select cluster, pool, queued_at as since, waited_until as until, gpus as pending, 1 as pending_jobs
    from _gpu_jobs
    union all by name
    select cluster, pool, wanted_since as since, wanted_until as until, gpus as wanted from _gpu_jobs
),
changes as (
    select id, if(direction = 1, greatest(epoch_us(since), first_us), least(epoch_us(until), last_us)) as at_us,
        (at_us - origin_us) // 3600000000 as hour,
        (at_us - greatest(origin_us + hour * 3600000000, first_us)) / 1e6 as late_s,
        direction * columns(['allocated', 'running_jobs', 'pending', 'pending_jobs', 'wanted'])
    from spans join stretches using (cluster, pool), (values (1), (-1)) ends(direction)
    where until > since and epoch_us(since) < last_us and epoch_us(until) > first_us
),
-- A change counts for the rest of its hour, and for all of each later one.
moves as (
    select id, hour, sum(columns('^(allocated|.*_jobs|pending|wanted)$')),
        sum(late_s * columns('^(allocated|.*_jobs|pending|wanted)$')) as "\1_late"
    from changes group by id, hour
),
hours as (
    select *, greatest(origin_us + hour * 3600000000, first_us) as since_us,
        least(origin_us + (hour + 1) * 3600000000, last_us) as until_us, (until_us - since_us) / 1e6 as seconds
    from (select *, unnest(range((last_us - origin_us - 1) // 3600000000 + 1)) as hour from stretches)
),
means as (
    select cluster, pool, make_timestamptz(since_us) as since, make_timestamptz(until_us) as until,
        sum(allocated) over in_time - coalesce(allocated_late, 0) / seconds as allocated,
        sum(running_jobs) over in_time - coalesce(running_jobs_late, 0) / seconds as running_jobs,
        sum(pending) over in_time - coalesce(pending_late, 0) / seconds as pending,
        sum(pending_jobs) over in_time - coalesce(pending_jobs_late, 0) / seconds as pending_jobs,
        sum(wanted) over in_time - coalesce(wanted_late, 0) / seconds as wanted
    from hours left join moves using (id, hour) window in_time as (partition by id order by hour)
)
-- Fractions of GPUs leave a rounding error behind when they end.
select cluster, pool, since, until,
    case when columns(* exclude (cluster, pool, since, until)) > 1e-9
    then columns(* exclude (cluster, pool, since, until)) end
from means where greatest(running_jobs, pending_jobs, wanted) > 1e-9 order by since;
