-- Every policy export, dated and given to a cluster. One with no date of its own has its file's.
create or replace view _policy_exports as
with dated as (
    select r.*, coalesce(ts, try(to_timestamp((bookmark ->> '$.stat[1]')::double / 1e9)), ingested_at) as as_of,
        count(distinct named_cluster) over (partition by kind, source_id) = 1
            or named_cluster in (select named_cluster from _policy_records where kind = 'scheduler') as is_local
    from _policy_records r join _sources using (source_id)
)
-- Jobs that name no cluster go by the site file's name for it, or by none, and their policy must follow them.
select * exclude (is_local) replace (
    case when named_cluster is null or is_local and named_cluster not in (select distinct cluster from jobs)
        and (cluster is not null or not exists (from _job_records where cluster is not null))
    then coalesce(cluster, (from _default_cluster)) else named_cluster end as cluster
), (as_of, source_id) as recency
from dated;

-- The present policy: each thing as last exported. Where newer exports list at least half of an export's things
-- again, the rest were deleted. So one file for each partition, or a listing of one user, takes nothing away.
create or replace view _policy as
with listed as (
    select *, (recency, line) < max((recency, line)) over same as repeated, recency < max(recency) over same as outdated
    from _policy_exports where kind != 'reservation'
    window same as (partition by kind, cluster, export, name, user_name, queue)
)
from listed window whole as (partition by kind, cluster, export, recency)
qualify not repeated and coalesce(
    count(distinct if(user_name is null and outdated, line, null)) over whole
    / nullif(count(distinct if(user_name is null, line, null)) over whole, 0), 0) < 0.5;

-- Exports whose file now holds a newer one. A daily pull would pile them up.
create or replace view _overwritten_policy as
select source_id from _sources
where path != 'stdin' and source_id in (select source_id from _policy_records where kind != 'reservation')
qualify ingested_at < max(ingested_at) over (partition by path, format);

-- A setting of the scheduler or of one of its parts, as last exported. What is not set has no row.
create or replace view policy_settings as
select
    cluster,
    kind, -- scheduler, accounting, partition, qos, association, local_queue or namespace.
    name, -- The partition, QOS, account or namespace.
    user_name, -- Set for a user's association.
    queue, -- An association's partition, a LocalQueue or a ResourceQuota.
    setting, -- As the scheduler spells it.
    resource, -- gpu, cpu, mem and so on, where it is set per resource.
    gpu_model, -- A typed GPU, or Kueue's flavor.
    value, -- As exported.
    amount, -- As a number; durations in seconds, memory in MiB, yes as 1.
    as_of
from _policy where setting is not null and kind not in ('switch', 'viewer')
qualify rank() over (partition by cluster, kind, name, user_name, queue, setting order by recency desc) = 1;

-- A limit or quota on a QOS, account, user, queue or namespace: part of policy_settings.
create or replace view limits as
select cluster,
    kind, -- qos, association or namespace.
    name, user_name, queue, setting, resource, -- As in policy_settings.
    gpu_model,
    amount, -- As in policy_settings.
    as_of
from policy_settings
where kind in ('qos', 'association', 'namespace') and (resource is not null or regexp_matches(setting, '(?i)^(Grp|Max|Min)'));

-- Each thing of the present policy on one row, with its settings by name.
create or replace view _policy_things as
select cluster, kind, name, user_name, queue, any_value(hosts) as hosts, max(as_of) as as_of,
    map_from_entries(list((setting, value)) filter (setting is not null and resource is null)) as texts,
    map_from_entries(list((setting, amount)) filter (setting is not null and resource is null)) as amounts
from (
    from _policy qualify row_number() over (
        partition by cluster, kind, name, user_name, queue, setting order by recency desc) = 1
)
where name is not null group by cluster, kind, name, user_name, queue;

create or replace macro _listed(text) as coalesce(string_split(text, ','), []);

-- A Slurm partition.
create or replace view partitions as
select
    cluster,
    name as "partition", -- A job's queue.
    coalesce(hosts, []) as hosts, -- Its nodes.
    amounts['Default'] = 1 as is_default, -- Whether it takes jobs that name none.
    amounts['PriorityTier'] as priority_tier, -- A higher tier is scheduled first.
    amounts['PriorityJobFactor'] as priority_factor, -- Its part in a job's priority.
    texts['QoS'] as qos, -- The QOS whose limits it imposes.
    texts['PreemptMode'] as preempt_mode, -- What befalls its preempted jobs.
    amounts['GraceTime'] as grace_s, -- Their notice.
    amounts['MaxTime'] as max_time_s, -- NULL if unlimited.
    texts['State'] as state, -- As Slurm gives it.
    as_of
from _policy_things where kind = 'partition';

-- A QOS or priority class.
create or replace view qos as
select
    cluster,
    name as qos, -- As in jobs.
    amounts['Priority'] as priority, -- Higher starts first.
    _listed(texts['Preempt']) as preempts, -- The QOS that it may preempt.
    texts['PreemptMode'] as preempt_mode, -- What befalls its preempted jobs; in Kubernetes, preemptionPolicy.
    amounts['GraceTime'] as grace_s, -- Their notice.
    amounts['PreemptExemptTime'] as preempt_exempt_s, -- How long they run first.
    amounts['UsageFactor'] as usage_factor, -- Scales the usage that fair share counts.
    _listed(texts['Flags']) as flags, -- As Slurm gives them.
    as_of
from _policy_things where kind = 'qos';

-- An account, or a user in one. In Kubernetes: a ClusterQueue, a Volcano queue, or `cohort/NAME`.
create or replace view associations as
select
    cluster,
    name as account,
    user_name, -- NULL on the account's own row.
    queue, -- The partition that it is bound to, if any.
    if(user_name is null, texts['ParentName'], null) as parent_account, -- NULL at the root, or if not exported.
    amounts['Fairshare'] as shares, -- NULL where it uses its parent's.
    amounts['Priority'] as priority, -- Its part in a job's priority.
    _listed(texts['QOS']) as allowed_qos, -- What its jobs may ask for.
    texts['DefaultQOS'] as default_qos, -- What they get otherwise.
    amounts['RawUsage'] as raw_usage, -- Decayed usage, from sshare.
    as_of
from _policy_things where kind = 'association';

-- A LocalQueue of Kueue's, which leads the jobs of one account (namespace) and queue to their quota.
create or replace view local_queues as
select
    cluster,
    name as account,
    queue, -- As in jobs.
    texts['clusterQueue'] as cluster_queue, -- An account in associations.
    as_of
from _policy_things where kind = 'local_queue';

-- A switch or block.
create or replace view topology as
select
    cluster,
    name as switch, -- Its name.
    coalesce(amounts['Level'], if(texts['Switches'] is null, 0, null))::integer as level, -- 0 for a leaf.
    coalesce(hosts, []) as hosts, -- The nodes below it.
    _listed(texts['Switches']) as switches, -- The switches below it.
    as_of
from _policy_things where kind = 'switch';

-- A reservation, past or planned, merged from every export.
create or replace view reservations as
with exported as (
    select cluster, name, started_at, ended_at, recency, as_of, any_value(hosts) as hosts,
        coalesce(max(amount) filter (resource = 'gpu' and gpu_model is null), sum(amount) filter (resource = 'gpu')) as gpus,
        max(amount) filter (resource = 'cpu') as cpus,
        max(value) filter (setting = 'Flags') as flags,
        max(value) filter (setting = 'Accounts') as accounts,
        max(value) filter (setting = 'Users') as users
    from (select *, max(as_of) over (partition by cluster, export) as last_export from _policy_exports where kind = 'reservation')
    -- One that was only planned, and that a later export no longer lists, was cancelled.
    where name is not null and not (started_at > as_of and export = 'scontrol reservation' and as_of < last_export)
    group by cluster, name, started_at, ended_at, recency, as_of
)
select
    cluster,
    name as reservation, -- Its name.
    started_at, -- When it begins.
    arg_max(ended_at, recency) as ended_at, -- When it ends.
    coalesce(arg_max(hosts, recency), []) as hosts, -- Its nodes.
    arg_max(gpus, recency) as gpus, -- NULL unless it names GPUs.
    arg_max(cpus, recency) as cpus, -- Fewer than its nodes have, if it holds only part of them.
    _listed(arg_max(flags, recency)) as flags, -- MAINT for maintenance.
    _listed(arg_max(accounts, recency)) as accounts, -- Who may use it, if exported.
    _listed(arg_max(users, recency)) as users, -- Who may use it, if exported.
    max(as_of) as as_of
from exported group by cluster, name, started_at;

-- What Slurm's PrivateData hid from whoever made the exports.
create or replace view hidden_records as
with viewers as (
    select cluster, arg_max(is_operator, as_of) as see_all,
        list(name order by name) filter (not is_operator) as users,
        flatten(list(_listed(texts['Coordinators']))) as accounts
    from (select *, name = 'root' or texts['AdminLevel'] is not null as is_operator from _policy_things)
    where kind = 'viewer' group by cluster
),
private as (
    select distinct cluster, unnest(_listed(lower(value))) as records, kind from _policy
    where kind in ('scheduler', 'accounting') and setting = 'PrivateData'
),
seen as (
    -- A user sees their own jobs, and those of accounts that they coordinate.
    -- Other jobs, up to the history's last day, show that someone else exported the rest.
    select cluster, min(user_name) as first_user, if(
        any_value(users) is null,
        count(distinct user_name) > 1,
        max(submitted_at) filter (not list_contains(users, user_name) and not list_contains(accounts, coalesce(account, '')))
            > max(submitted_at) - interval 1 day
    ) as others
    from jobs left join viewers using (cluster) where cluster in (select cluster from private) group by cluster
)
select distinct
    cluster,
    records, -- jobs, events, nodes, reservations, usage and so on.
    coalesce(array_to_string(users, ', '), first_user) as seen_by -- Who exported; for jobs, whose they are.
from private left join viewers using (cluster) left join seen using (cluster)
where see_all is not true and records != 'cloud' and if(
    records = 'jobs',
    -- sacct obeys slurmdbd.conf, where that is known, and not slurm.conf.
    others is not true and (kind = 'accounting' or cluster not in (select cluster from _policy where kind = 'accounting')),
    users is not null or others is not true
);
