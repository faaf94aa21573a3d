"""GPUs that wait for their host's CPUs."""

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict import stalls
from gpukit._verdict.stalls import Signal, describe_baseline, measure, ranked
from gpukit._verdict.telemetry import Explanation, Telemetry, TelemetryCause, requires

_ADVICE = {
    "all": "Make the data loaders on {hosts} cheaper: decode once or on the GPU, use pinned memory and "
    "prefetch, and bind workers to the GPU's NUMA node. Rule out locks and memory bandwidth before buying "
    "cores.",
    "core": "One thread is the limit on {hosts}: add loader workers, use pinned memory and prefetch, and "
    "look for a lock. More cores would not help.",
    "steal": "The hypervisor withholds CPU time from {hosts}: give them dedicated cores, pinned to the GPUs' "
    "NUMA nodes.",
}


def find(pool: Telemetry) -> pl.DataFrame:
    limits = pool.thresholds
    steal, low = pl.col("steal_pct"), limits.training_band_pct[0]
    stolen = steal >= limits.steal_pct, steal < Thresholds.calm_ratio * limits.steal_pct
    all_cores = _saturation("cpu_pct", "cpu_full_share", limits.cpu_saturated_pct)
    one_core = _saturation("hottest_core_pct", "core_full_share", limits.core_saturated_pct)
    signals = [
        Signal("steal", *stolen, low_pct=low),
        Signal("all", *all_cores, low_pct=low),
        # A healthy job may spin one core while it waits for its GPU.
        Signal("core", *one_core, Thresholds.weak_contrast_share, low - Thresholds.one_core_margin_pct),
    ]
    return stalls.stalled(pool, signals)


def _saturation(level: str, full_share: str, limit_pct: float) -> tuple[pl.Expr, pl.Expr]:
    """Where it is saturated, on average or for a good part of the time; and where it clearly is not."""
    use, full = pl.col(level), pl.col(full_share)
    calm = (use < limit_pct - Thresholds.cpu_calm_margin_pct) & (full < Thresholds.cpu_calm_share)
    return (use >= limit_pct) | (full >= Thresholds.cpu_saturated_share), calm


def explain(pool: Telemetry, rows: pl.DataFrame) -> Explanation:
    signal = ranked(rows, "signal")[0]
    strained = rows.filter(pl.col("strained") | ~pl.col("strained").any(), signal=signal)
    level = {
        "all": f"the CPUs were {words.percent(measure(strained, 'cpu_pct'))} busy",
        "core": f"the busiest core was {words.percent(measure(strained, 'hottest_core_pct'))} busy, "
        f"and all together {words.percent(measure(strained, 'cpu_pct'))}",
        "steal": f"the hypervisor took {words.percent(measure(strained, 'steal_pct'))} of the CPU time",
    }
    return Explanation(
        "GPUs waited for their hosts' CPUs",
        [f"On the hosts concerned, {level[signal]}.", describe_baseline(rows)],
        _ADVICE[signal].format(hosts=words.listing(ranked(strained, "host"), 3)),
    )


CAUSE = TelemetryCause(
    name="cpu",
    title="Host CPUs",
    remedy="end CPU stalls",
    order=40,
    find=find,
    explain=explain,
    missing_log=requires(
        "cpu_pct", why="There are no CPU samples from the same hosts and times.", needs=_recipes.CPUS
    ),
    bottleneck="host",
)
