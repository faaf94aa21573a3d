"""What is rolled up from each kind of sample."""

from dataclasses import dataclass, field

import polars as pl

_IDLE_PCT = 5  # as in the views over these tables
_DIP_PCT = 25
_HEAT_OR_HARDWARE = 0x8 | 0x20 | 0x40 | 0x80
_POWER_CAP = 0x4


@dataclass(frozen=True)
class Series:
    """`rows` selects the samples that meet `{condition}`, with `label`, `labels`, `ts` and `measures`."""

    source: str
    target: str
    rows: str
    measures: tuple[str, ...]
    labels: tuple[str, ...] = ("cluster", "host")
    exact: tuple[str, ...] = ()  # measures that need more than single precision
    derived: dict[str, pl.Expr] = field(default_factory=dict)  # further measures, row by row
    peaks: dict[str, str] = field(default_factory=dict)  # column -> the measure whose maximum it is


_busy = pl.col("busy_pct")
_reasons = pl.col("throttle_reasons").cast(pl.Int64)

GPUS = Series(
    source="_gpu_samples",
    target="_gpu_slices",
    rows="""
        select *, gpu_share as share, coalesce(util_pct, engine_active_pct) as busy_pct,
            100 * mem_used_mib / nullif(mem_total_mib, 0) as mem_used_pct
        from (
            select * replace (if(gpu_share < 1, coalesce(engine_active_pct, util_pct), util_pct) as util_pct)
            from _live_gpu_samples where {condition}
        )""",
    labels=("cluster", "host", "gpu", "gpu_uuid", "gpu_model", "share"),
    measures=(
        "busy_pct",
        "mem_used_mib",
        "mem_used_pct",
        "sm_active_pct",
        "tensor_active_pct",
        "dram_active_pct",
        "power_w",
        "power_limit_w",
        "temp_c",
        "sm_clock_mhz",
        "throttle_reasons",
    ),
    exact=("busy_pct", "throttle_reasons"),
    derived={
        "idle_share": _busy < _IDLE_PCT,
        "dip_share": _busy < _DIP_PCT,
        "swing_pct": pl.when("follows").then(_busy.diff().abs()),
        "sm_clock_mhz": pl.when((_busy >= _DIP_PCT).fill_null(True)).then("sm_clock_mhz"),
        "throttled_share": _reasons & _HEAT_OR_HARDWARE != 0,
        "capped_share": _reasons & _POWER_CAP != 0,
    },
    peaks={"peak_mem_mib": "mem_used_mib", "peak_mem_pct": "mem_used_pct"},
)

CPUS = Series(
    source="_cpu_samples",
    target="_cpu_slices",
    rows="""
        select label, cluster, host, ts,
            coalesce(max(working) filter (cpu = 'all'), avg(working)) as cpu_pct,
            max(working) filter (cpu != 'all') as hottest_core_pct,
            coalesce(max(iowait_pct) filter (cpu = 'all'), avg(iowait_pct)) as iowait_pct,
            coalesce(max(steal_pct) filter (cpu = 'all'), avg(steal_pct)) as steal_pct
        from (
            select *, coalesce(100 - idle_pct - coalesce(iowait_pct, 0), user_pct + system_pct) as working
            from _live_cpu_samples where {condition} and since_boot is not true
        ) group by all""",
    measures=("cpu_pct", "hottest_core_pct", "iowait_pct", "steal_pct"),
    derived={"cpu_full_share": pl.col("cpu_pct") >= 95, "core_full_share": pl.col("hottest_core_pct") >= 98},
)

# Partitions, RAID members and bonded links repeat each other's traffic, so devices are never added up.
DISKS = Series(
    source="_disk_samples",
    target="_disk_slices",
    rows="""
        select label, cluster, host, ts, max(read_kib_s) as read_kib_s, max(write_kib_s) as write_kib_s,
            max(util_pct) as disk_util_pct,
            -- A nearly idle disk's few requests can be slow without anyone waiting for them.
            coalesce(
                max(await_ms) filter (util_pct >= 50), arg_max(await_ms, read_kib_s + write_kib_s)
            ) as await_ms
        from _live_disk_samples where {condition} and since_boot is not true group by all""",
    measures=("read_kib_s", "write_kib_s", "disk_util_pct", "await_ms"),
    peaks={"peak_read_kib_s": "read_kib_s"},
)

NETWORKS = Series(
    source="_net_samples",
    target="_net_slices",
    rows="""
        select label, cluster, host, ts, max(greatest(rx_kib_s, tx_kib_s)) as net_kib_s,
            nullif(max(util_pct), 0) as net_util_pct -- sar prints 0 where it cannot tell the link's speed
        from _live_net_samples where {condition} and interface != 'lo' group by all""",
    measures=("net_kib_s", "net_util_pct"),
    peaks={"peak_net_kib_s": "net_kib_s"},
)

ALL = (GPUS, CPUS, DISKS, NETWORKS)
