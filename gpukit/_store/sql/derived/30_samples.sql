-- Sample tables read through `_live_<name>`, which the store defines: no duplicates, the cluster filled in,
-- and rows in Parquet files included.

-- A device at a moment.
create or replace view gpu_samples as
select
    cluster,
    pool,
    ts,
    host,
    gpu,
    gpu_uuid,
    gpu_model,
    coalesce(gpu_share, 1) as gpu_share, -- 1 for a card; a MIG slice's share of its card.
    util_pct, -- Busy: the share of time in which a kernel ran (utilization.gpu).
    mem_io_pct, -- The share of time in which memory was read or written (utilization.memory).
    mem_used_mib, -- Device memory in use, which includes what frameworks merely reserve.
    mem_total_mib, -- Device memory installed.
    100 * mem_used_mib / nullif(mem_total_mib, 0) as mem_used_pct, -- How full the memory is.
    power_w, -- Board power, on one row per card.
    power_limit_w, -- The power cap in force.
    energy_j, -- A counter: energy since the driver was loaded.
    temp_c, -- Core temperature.
    sm_clock_mhz, -- The SM clock.
    throttle_reasons, -- NVML's mask: 1 idle, 4 power cap, 8 hardware slowdown, 32 and 64 heat, 128 power brake.
    engine_active_pct, -- The share of time in which the graphics engine was busy; stands in for util_pct under MIG.
    sm_active_pct, -- Effective: the share of cycles in which an SM had work.
    sm_occupancy_pct, -- Resident warps over the most that fit.
    tensor_active_pct, -- The share of cycles in which a tensor pipe was busy.
    dram_active_pct, -- The share of cycles that moved memory data.
    pcie_tx_mib_s, -- PCIe traffic out of the GPU.
    pcie_rx_mib_s, -- PCIe traffic into the GPU.
    nvlink_tx_mib_s, -- NVLink traffic out of the GPU.
    nvlink_rx_mib_s, -- NVLink traffic into the GPU.
    source_id,
    line
from _live_gpu_samples left join hosts using (cluster, host);

-- A process on a device at a moment.
create or replace view gpu_processes as
select
    cluster,
    pool,
    ts,
    host,
    gpu,
    gpu_uuid,
    pid, -- NULL where the log names only the job.
    command, -- The program, as the driver names it.
    sm_pct, -- The share of time in which its kernels ran.
    mem_used_mib, -- Device memory that it holds.
    job_id, -- The Slurm job or pod that it belongs to, where that was recorded.
    pod_uid -- Its pod's UID, where that was recorded.
from _live_gpu_processes left join hosts using (cluster, host);

-- Something that went wrong on a device.
create or replace view gpu_events as
select
    cluster,
    pool,
    ts,
    host,
    gpu,
    kind, -- lost, xid or error.
    detail -- What the driver said.
from _live_gpu_events left join hosts using (cluster, host);

-- A block device in one report.
create or replace view disk_samples as
select
    cluster,
    pool,
    ts,
    host,
    device, -- The block device. Partitions and dm devices repeat the I/O of the disks under them.
    read_kib_s, -- Data read.
    write_kib_s, -- Data written.
    await_ms, -- Mean time of a request, queueing included.
    queue_length, -- Mean number of requests outstanding.
    util_pct, -- The share of time with a request outstanding; no sign of a limit on NVMe or RAID.
    coalesce(since_boot, false) as since_boot
from _live_disk_samples left join hosts using (cluster, host);

-- One CPU, or all, in one report.
create or replace view cpu_samples as
select
    cluster,
    pool,
    ts,
    host,
    cpu, -- Its number, or all.
    user_pct, -- Time in user code.
    system_pct, -- Time in the kernel.
    iowait_pct, -- Time idle while waiting for I/O.
    steal_pct, -- Time taken by the hypervisor.
    idle_pct, -- Time idle.
    cpu_count, -- Logical CPUs in the host.
    coalesce(since_boot, false) as since_boot
from _live_cpu_samples left join hosts using (cluster, host);

-- A network interface in one report.
create or replace view net_samples as
select
    cluster,
    pool,
    ts,
    host,
    interface, -- Its name.
    rx_kib_s, -- Data received.
    tx_kib_s, -- Data sent.
    util_pct -- The share of the link's speed in use.
from _live_net_samples left join hosts using (cluster, host);

-- A logged training step.
create or replace view train_steps as
select
    cluster,
    ts,
    run, -- The training run; by default, the log's name.
    job_id,
    step, -- Its number.
    step_s, -- Time per step.
    comm_s, -- Time per step spent in communication.
    tokens_per_s, -- Throughput of the whole job.
    tokens_per_gpu_s, -- Throughput of one GPU.
    samples_per_s, -- Throughput of the whole job, in sequences.
    tflops_per_gpu, -- As the framework counts them.
    mfu_pct, -- As the framework reports it.
    gpus -- GPUs in the run.
from _live_train_steps;

-- An inference service's latency over one interval.
create or replace view latency_samples as
select
    cluster,
    coalesce(pool, 'default') as pool,
    ts,
    service, -- Its name.
    p50_ms, -- Median latency.
    p99_ms, -- 99th-percentile latency.
    requests_per_s, -- Load.
    timeout_share -- The share of requests that timed out.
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
select
    cluster,
    pool,
    ts,
    max(capacity_gpus) as capacity_gpus, -- GPUs in the pool.
    max(allocated_gpus) as allocated_gpus, -- GPUs held by jobs.
    max(pending_gpus) as pending_gpus, -- GPUs asked for by waiting jobs.
    max(pending_jobs) as pending_jobs -- Jobs waiting.
from per_tool group by cluster, pool, ts, snapshot;

-- An ingested file.
create or replace view sources as
select
    source_id,
    path, -- Where it was last seen.
    format, -- The reader that took it.
    row_count, -- Rows read from it, those that another source also holds included.
    reject_count, -- Lines not taken.
    array_to_string(notes, chr(10)) as notes, -- What was assumed or noticed, a line each.
    ingested_at -- When it was last read.
from _sources;

-- A line not taken.
create or replace view rejects as
select
    path, -- The file.
    line,
    reason -- Why it was not taken.
from _rejects join _sources using (source_id);
