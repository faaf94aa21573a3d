"""Turns a batch of samples into slices: each device's means over an hour, cut where a job starts or ends."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

HOUR_MS = 3_600_000
# A weight depends on no sample farther away than this, which bounds what a grown log makes stale.
# It is also the longest sampling interval that is recognised: hourly, with some slack.
REACH_MS = 65 * 60_000
_GAP_INTERVALS = 3
_CELL_PCT = 5
_CELL_MIB = 256
# Hosts and devices are laid end to end on one axis, this far apart, so that one search serves them all.
_STRIDE_MS = 5_000_000 * HOUR_MS
_IDLE_PCT = 5  # as in the views over these tables
_DIP_PCT = 25
_HEAT_OR_HARDWARE = 0x8 | 0x20 | 0x40 | 0x80
_POWER_CAP = 0x4

Frame = pl.DataFrame
Integers = NDArray[np.int64]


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
        *("busy_pct", "mem_used_mib", "mem_used_pct", "power_w", "power_limit_w", "temp_c", "sm_clock_mhz"),
        *("sm_active_pct", "tensor_active_pct", "dram_active_pct", "throttle_reasons"),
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
)

SERIES = (GPUS, CPUS, DISKS, NETWORKS)


def roll(series: Series, samples: Frame, labels: Frame, holds: Frame) -> tuple[Frame, Frame, Frame]:
    """`samples` has `label`, a hash of the texts in `labels`, then `ms` and any of the series' measures.

    Slices are made for each label's `since_ms` up to `until_ms`. Where those are NULL, there is no clock.
    Returns the samples, each with its `slice` and its weight in `seconds`; the slices, each with its `stint`:
    the stretch of time, which a host's devices share; and the jobs on the host during each stint.
    """
    clocked = not labels["since_ms"].has_nulls()
    host = ["cluster", "short_name"]
    ranks = {"node": host, "device": [*host, "gpu"] if "gpu" in labels else host}
    labels = labels.sort("label").with_columns(
        place=pl.int_range(pl.len(), dtype=pl.Int32),
        **{name: pl.struct(keys).rank("dense").cast(pl.Int64) for name, keys in ranks.items()},
    )
    samples = _in_order(samples, labels)
    holds = holds.join(labels.select(*host, "node").unique(), on=host)
    slices, holders = _cut(samples, labels, holds)
    counts = slices["samples"].to_numpy()
    samples = samples.with_columns(
        *(pl.lit(None, pl.Float32).alias(name) for name in series.measures if name not in samples),
        seconds=seconds_covered(samples["moment"].to_numpy()) if clocked else pl.lit(1.0),
        follows=(pl.col("moment").diff() <= REACH_MS) & clocked,
        slice=pl.Series(np.repeat(slices["slice"].to_numpy(), counts)).set_sorted(),
    ).with_columns(**series.derived)
    slices = slices.with_columns(*_means(series, samples, counts.cumsum() - counts), *_names(samples, labels))
    if clocked:  # the others were read only to weigh their neighbours
        slices = slices.filter(pl.col("hour").is_between("since_ms", "until_ms", closed="left"))
    times = (pl.col("hour", "started_at", "ended_at") * 1000).cast(pl.Datetime("us", "UTC"))
    slices = slices.with_columns(
        pl.when(clocked).then(known).name.keep() for known in (times, pl.col("sampled_s"))
    )
    return samples, slices, holders


def as_cards(slices: Frame) -> Frame:
    """Each GPU once, with its `gpu_share`. One log may name a card by its index, and another by its UUID.

    One that is sampled both whole and as MIG slices counts through them, and its power through itself.
    """
    gpu, is_mig, power = pl.col("gpu"), pl.col("is_mig"), pl.col("power_w")
    slices = slices.with_columns(
        card=gpu.str.replace("/.*", ""), is_mig=gpu.str.contains("/").fill_null(False)
    )
    devices = slices.select("short_name", "gpu", "gpu_uuid", "is_mig").unique()
    if not devices["is_mig"].any() and devices["gpu_uuid"].drop_nulls().is_unique().all():
        return slices.with_columns(is_split=False, gpu_share=pl.col("share").fill_null(1))
    whole = slices.filter(~is_mig).select("slice", "stint", "gpu", "gpu_uuid").drop_nulls("gpu_uuid")
    twins = whole.sort(gpu.str.len_chars(), gpu).filter(~pl.struct("stint", "gpu_uuid").is_first_distinct())
    migs = is_mig.sum().over("stint", "card")
    powered = (~is_mig & power.is_not_null()).any().over("stint", "card")
    return slices.join(twins, on="slice", how="anti", maintain_order="left").with_columns(
        is_split=(is_split := ~is_mig & (migs > 0)),
        gpu_share=pl.when(is_split).then(0).otherwise(pl.coalesce("share", 1 / migs.clip(1))),
        power_w=pl.when(~(is_mig & powered)).then(power),
    )


def cells(samples: Frame) -> Frame:
    def lower_edge(column: str) -> pl.Expr:
        return pl.col(column).clip(0, 100 - _CELL_PCT).cast(pl.UInt8, strict=False) // _CELL_PCT * _CELL_PCT

    mib = pl.col("mem_used_mib").cast(pl.Int32, strict=False) // _CELL_MIB * _CELL_MIB
    return (
        samples.lazy()
        .group_by(
            "slice",
            util_cell=lower_edge("busy_pct"),
            mem_pct_cell=lower_edge("mem_used_pct"),
            mem_mib_cell=pl.when(pl.col("mem_used_pct").is_null()).then(mib),
        )
        .agg(samples=pl.len(), seconds=pl.sum("seconds"))
        .drop_nulls("util_cell")
        .sort("slice", "mem_pct_cell", "mem_mib_cell", "util_cell")
        .collect()
    )


def _in_order(samples: Frame, labels: Frame) -> Frame:
    """With each sample's `place` in `labels`, and sorted by its `moment` on the axis of devices and time."""
    hashes, known = samples["label"].to_numpy(), labels["label"].to_numpy()
    place = np.searchsorted(known[:-1], hashes).astype(np.int32)
    # NumPy sorts 16-bit keys in linear time, which leaves the sort by time long runs that are in order.
    order = np.argsort(labels["device"].to_numpy().astype(np.uint16)[place], kind="stable")
    # Rows of another cluster's host of the same name have no label here.
    if not (ours := known[place] == hashes).all():
        order = order[ours[order]]
    moment = (labels["device"] * _STRIDE_MS).to_numpy()[place]
    moment += samples["ms"].to_numpy()
    order = order[np.argsort(moment[order], kind="stable")]
    return samples.drop("label", "ms").hstack(pl.DataFrame({"place": place, "moment": moment}))[order]


def _cut(samples: Frame, labels: Frame, holds: Frame) -> tuple[Frame, Frame]:
    """The slices, with their times in milliseconds, and the holders. Jobs lie on the axis of hosts."""
    moments, place = samples["moment"].to_numpy(), samples["place"].to_numpy()
    starts, ends = ((holds["node"] * _STRIDE_MS + holds[ms]).to_numpy() for ms in ("started_ms", "ended_ms"))
    edges = np.unique(np.concatenate([[0, np.iinfo(np.int64).max], starts, ends]))
    on_host = moments + ((labels["node"] - labels["device"]) * _STRIDE_MS).to_numpy()[place]
    next_edge = np.searchsorted(edges, on_host, side="right")
    offset = labels["hour_offset_ms"][0]
    firsts = np.flatnonzero(
        np.diff((moments + offset) // HOUR_MS, prepend=-1) | np.diff(next_edge, prepend=-1)
    )

    on_host, next_edge = on_host[firsts], next_edge[firsts]
    hour, origin = on_host - (on_host + offset) % HOUR_MS, on_host - on_host % _STRIDE_MS
    started, ended = np.maximum(hour, edges[next_edge - 1]), np.minimum(hour + HOUR_MS, edges[next_edge])
    stints, stint = np.unique(started, return_inverse=True)
    times = {"hour": hour - origin, "started_at": started - origin, "ended_at": ended - origin}
    slices = pl.DataFrame({**times, "stint": stint, "samples": np.diff(firsts, append=len(moments))})
    held = pl.int_ranges(*(pl.Series(np.searchsorted(stints, edge)) for edge in (starts, ends)))
    holders = holds.with_row_index("hold").with_columns(stint=held).explode("stint").drop_nulls("stint")
    return slices.with_row_index("slice"), holders


def _means(series: Series, samples: Frame, firsts: Integers) -> Iterator[pl.Series]:
    """The figures of each slice, whose samples run from its place in `firsts` to the next."""
    seconds = samples["seconds"].to_numpy()
    yield pl.Series("sampled_s", np.add.reduceat(seconds, firsts))
    weight = seconds + 1e-9  # a lone sample stands for no time, but is still the best guess at its slice
    for name, source in ({name: name for name in (*series.measures, *series.derived)} | series.peaks).items():
        if not (values := samples[source]).count():
            figures = np.full(len(firsts), np.nan)
        elif name in series.peaks:
            figures = np.fmax.reduceat(values.to_numpy(), firsts)
        else:
            counted = weight * values.is_not_null().to_numpy() if values.has_nulls() else weight
            totals = np.add.reduceat(values.fill_null(strategy="zero").to_numpy() * weight, firsts)
            figures = (pl.Series(totals) / pl.Series(np.add.reduceat(counted, firsts))).to_numpy()
        yield pl.Series(name, figures, nan_to_null=True)


def _names(samples: Frame, labels: Frame) -> Frame:
    """Two logs of a device may spell its host differently, and only one of them may name its model."""
    keys = pl.col("slice", "place")
    runs = samples.select(keys).filter(pl.any_horizontal(keys.ne_missing(keys.shift())))
    return runs.join(labels, on="place").drop("label", "place").group_by("slice").min().sort("slice")


def seconds_covered(moments_ms: Integers) -> NDArray[np.float64]:
    """The time from each sample to the next, for sorted moments; series must lie beyond each other's reach.

    A gap of more than a few intervals counts as one interval, judged from the samples on either side.
    Samples of one moment share its time. A sample with no neighbour stands for no time.
    """
    gaps = np.diff(moments_ms, append=moments_ms[-1] + 2 * REACH_MS)
    if gaps.all():
        return _cap(gaps) / 1000
    lasts = np.flatnonzero(gaps)
    repeats = np.diff(lasts, prepend=-1)
    return np.repeat(_cap(gaps[lasts]) / 1000 / repeats, repeats)


def _cap(gaps: Integers) -> Integers:
    padded = np.pad(gaps, 2, constant_values=2 * REACH_MS)
    # Most gaps are much like the one before, and need no closer look.
    doubtful = np.flatnonzero(
        (2 * gaps > _GAP_INTERVALS * padded[1:-3]) | (padded[1:-3] > REACH_MS) | (gaps > REACH_MS)
    )
    gap = gaps[doubtful]
    before = _interval(padded[doubtful + 1], padded[doubtful], REACH_MS)
    after = _interval(padded[doubtful + 3], padded[doubtful + 4], REACH_MS - gap)
    longest = np.maximum(before, after)
    is_whole = (gap <= REACH_MS) & ((gap <= _GAP_INTERVALS * longest) | (longest == 0))
    gaps[doubtful] = np.where(is_whole, gap, np.where(before > 0, before, after))
    return gaps


def _interval(near: Integers, far: Integers, reach: Integers | int) -> Integers:
    """The mean of two gaps, since two logs of a device interleave unevenly; 0 if out of reach."""
    return np.where(near + far <= reach, (near + far) // 2, np.where(near <= reach, near, 0))
