-- Sample tables read through `_live_<name>`, which the store defines: no duplicates, the cluster filled in,
-- and rows in Parquet files included.

-- A device at a moment.
create or replace view gpu_samples as
select cluster, pool, ts, host, gpu, gpu_uuid, gpu_model,
    coalesce(gpu_share, 1) as gpu_share, -- 1, or a MIG slice's share of its card.
    util_pct, -- Share of time with a kernel running (utilization.gpu).
    mem_io_pct, -- Share of time accessing memory (utilization.memory).
    mem_used_mib, -- Memory in use, or reserved by frameworks.
    mem_total_mib, -- Memory installed.
    100 * mem_used_mib / nullif(mem_total_mib, 0) as mem_used_pct, -- Memory in use, or reserved by frameworks.
    power_w, -- Board power, once per card.
    power_limit_w, -- The power cap.
    energy_j, -- A counter of energy since the driver loaded.
    temp_c, -- Core temperature.
    sm_clock_mhz, -- The SM clock.
    throttle_reasons, -- NVML's mask: 1 idle, 4 power cap, 8 hardware slowdown, 32 and 64 heat, 128 power brake.
    engine_active_pct, -- Graphics engine busy; replaces util_pct under MIG.
    sm_active_pct, -- Cycles in which an SM had work.
    sm_occupancy_pct, -- Resident warps over the maximum.
    tensor_active_pct, -- Cycles with a tensor pipe busy.
    dram_active_pct, -- Cycles moving memory data.
    pcie_tx_mib_s, pcie_rx_mib_s, nvlink_tx_mib_s, nvlink_rx_mib_s, -- Sent (tx) or received (rx) by the GPU.
    source_id,
    line
from _live_gpu_samples left join hosts using (cluster, host);

-- A process on a device at a moment.
create or replace view gpu_processes as
select cluster, pool, ts, host, gpu, gpu_uuid,
    pid, -- NULL if only the job is known.
    command, -- The program's name.
    sm_pct, -- Share of time running its kernels.
    mem_used_mib, -- Device memory held.
    job_id, -- Its Slurm job or pod.
    pod_uid -- Its pod's UID.
from _live_gpu_processes left join hosts using (cluster, host);

-- A fault on a device.
create or replace view gpu_events as
select cluster, pool, ts, host, gpu,
    kind, -- lost, xid or error.
    detail -- The driver's message.
from _live_gpu_events left join hosts using (cluster, host);

-- A block device in one report.
create or replace view disk_samples as
select cluster, pool, ts, host,
    device, -- Its name. Partitions and dm devices repeat their disks' I/O.
    read_kib_s, write_kib_s, -- Throughput.
    await_ms, -- Mean request time, queueing included.
    queue_length, -- Mean requests outstanding.
    util_pct, -- Share of time with a request outstanding; NVMe and RAID can do more at 100.
    coalesce(since_boot, false) as since_boot
from _live_disk_samples left join hosts using (cluster, host);

-- One CPU, or all, in one report.
create or replace view cpu_samples as
select cluster, pool, ts, host,
    cpu, -- Its number, or all.
    user_pct, system_pct, iowait_pct, steal_pct, idle_pct, -- Share of time in that state.
    cpu_count, -- The host's logical CPUs.
    coalesce(since_boot, false) as since_boot
from _live_cpu_samples left join hosts using (cluster, host);

-- A network interface in one report.
create or replace view net_samples as
select cluster, pool, ts, host,
    interface, -- Its name.
    rx_kib_s, tx_kib_s, -- Received (rx) or sent (tx).
    util_pct -- Share of the link's speed in use.
from _live_net_samples left join hosts using (cluster, host);

-- A logged training step.
create or replace view train_steps as
select cluster, ts,
    run, -- The training run; by default, the log's name.
    job_id,
    step, -- Its number.
    step_s, -- Time per step.
    comm_s, -- Communication time per step.
    tokens_per_s, -- The whole job's throughput.
    tokens_per_gpu_s, -- One GPU's throughput.
    samples_per_s, -- The whole job's throughput.
    tflops_per_gpu, mfu_pct, -- As the framework reports it.
    gpus -- GPUs in the run.
from _live_train_steps;

-- An inference service's latency over one interval.
create or replace view latency_samples as
select cluster,
    coalesce(pool, 'default') as pool,
    ts,
    service, -- Its name.
    p50_ms, p99_ms, -- Latency percentile.
    requests_per_s, -- Load.
    timeout_share -- Requests that timed out.
from _live_latency_samples;

-- A pool at a moment.
create or replace view pool_samples as
with per_tool as (
    select s.cluster, coalesce(s.pool, q.pool, s.queue, 'default') as pool, ts,
        case when ts is null then (source_id::bigint << 32) + line end as snapshot,
        sum(columns('_gpus$|pending_jobs'))
    from _live_pool_samples s left join _queue_pools q using (cluster, queue)
        join (select source_id, format from _sources) using (source_id)
    group by 1, 2, 3, 4, format
)
select cluster, pool, ts,
    max(capacity_gpus) as capacity_gpus, -- Installed.
    max(allocated_gpus) as allocated_gpus, -- Held by jobs.
    max(pending_gpus) as pending_gpus, -- Waiting.
    max(pending_jobs) as pending_jobs -- Waiting.
from per_tool group by cluster, pool, ts, snapshot;

-- An ingested file.
create or replace view sources as
select source_id,
    path, -- Where it was last seen.
    format, -- Its reader.
    row_count, -- Rows read, duplicates included.
    reject_count, -- Lines rejected.
    array_to_string(notes, chr(10)) as notes, -- Assumptions and warnings.
    ingested_at -- When last read.
from _sources;

-- A line not taken.
create or replace view rejects as
select
    path, -- The file.
    line,
    reason -- Why it was not taken.
from _rejects join _sources using (source_id);
