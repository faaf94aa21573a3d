"""GPUs that wait for their host's storage."""

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict import stalls
from gpukit._verdict.stalls import Signal, describe_baseline, describe_rate, mean, measure, ranked
from gpukit._verdict.telemetry import Explanation, Telemetry, TelemetryCause, requires

_ADVICE = {
    "reads": "Cache the data on local NVMe or stripe it over more disks, starting with {hosts}; prefetch in "
    "the loader, and write checkpoints asynchronously.",
    "writes": "Write checkpoints asynchronously or less often, and stripe the disks, starting with {hosts}.",
    "network": "Single-node jobs fill the network, most on {hosts}, which points to a network file "
    "system. Cache the data on local disks, and prefetch in the loader.",
}
_NO_DISKS = "There are no disk samples from the same hosts and times."


def find(pool: Telemetry) -> pl.DataFrame:
    limits = pool.thresholds
    iowait, wait, read = pl.col("iowait_pct"), pl.col("await_ms"), pl.col("read_kib_s")
    writing = (pl.col("write_kib_s") > read).fill_null(False)
    # %util alone proves nothing, but a disk that is mostly idle stalls no job.
    in_use = (pl.col("disk_util_pct") >= Thresholds.disk_in_use_pct).fill_null(True)
    blocked = (iowait >= limits.iowait_pct) | ((wait >= limits.await_ms) & in_use)
    calm = pl.all_horizontal(
        (iowait < Thresholds.calm_ratio * limits.iowait_pct).fill_null(wait.is_not_null()),
        ((wait < Thresholds.calm_ratio * limits.await_ms) | ~in_use).fill_null(True),
    )
    ceiling = pl.col("peak_read_kib_s").quantile(Thresholds.read_top_quantile)
    at_ceiling = (
        (pl.col("peak_read_kib_s") >= Thresholds.ceiling_share * ceiling)
        & (read >= Thresholds.ceiling_mean_share * ceiling)
        & (ceiling > Thresholds.least_ceiling_kib_s)
    )
    raised = _raised(iowait, Thresholds.raised_iowait_ratio, Thresholds.raised_iowait_pct)
    raised |= in_use & _raised(wait, Thresholds.raised_await_ratio, Thresholds.raised_await_ms)
    saturated = pl.col("disk_util_pct") >= Thresholds.disk_saturated_pct
    remote = stalls.link_is_full(pool) & (pl.col("node_count") == 1)
    low, weak = limits.training_band_pct[0], Thresholds.weak_contrast_share
    signals = [
        Signal("reads", blocked & ~writing, calm, low_pct=low),
        Signal("writes", blocked & writing, calm, low_pct=low, job_share=Thresholds.checkpoint_share),
        Signal("reads", raised & ~writing, calm & ~raised.fill_null(False), contrast=weak),
        Signal("ceiling", at_ceiling & saturated & stalls.sawtooth, calm & ~at_ceiling, low_pct=low),
        Signal("ceiling", at_ceiling & in_use, calm & ~at_ceiling, contrast=weak),
        Signal("network", remote, ~remote, contrast=weak),
    ]
    return stalls.stalled(pool, signals)


def _raised(figure: pl.Expr, ratio: float, least: float) -> pl.Expr:
    """On a host with many cores, or on NVMe, a stall shows as a multiple of a small usual figure."""
    return figure >= pl.max_horizontal(least, ratio * figure.quantile(Thresholds.usual_disk_quantile))


def explain(pool: Telemetry, rows: pl.DataFrame) -> Explanation:
    strained = rows.filter("strained") if rows["strained"].any() else rows
    figures = {
        "iowait_pct": lambda value: f"iowait averaged {words.percent(value)}",
        "await_ms": lambda value: f"a request took {words.number(value)} ms",
        "read_kib_s": lambda value: f"reads ran at {describe_rate(value)}",
    }
    known = [say(value) for name, say in figures.items() if (value := measure(strained, name)) is not None]
    evidence = [f"On the hosts concerned, {words.listing(known)}."] * bool(known) + [describe_baseline(rows)]
    if measure(rows, mean(stalls.sawtooth)) >= 0.5:
        evidence.append("Utilization is a sawtooth, as it is when each batch waits for its data.")
    advice = _ADVICE.get(ranked(rows, "signal")[0], _ADVICE["reads"])
    hosts = words.listing(ranked(strained, "host")[:3])
    return Explanation("GPUs waited for storage", evidence, advice.format(hosts=hosts))


CAUSE = TelemetryCause(
    name="storage",
    title="Storage",
    remedy="end storage stalls",
    order=30,
    find=find,
    explain=explain,
    missing_log=requires("iowait_pct", "await_ms", "read_kib_s", why=_NO_DISKS, needs=_recipes.DISKS),
    check="Storage",
    bottleneck="host",
)
