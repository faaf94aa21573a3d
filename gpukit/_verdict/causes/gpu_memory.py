"""GPUs whose full memory keeps them from staying busy."""

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict import stalls
from gpukit._verdict.stalls import mean, measure
from gpukit._verdict.telemetry import Explanation, Telemetry, TelemetryCause, requires

_NO_MEMORY = "The GPU samples do not say how full the memory was."


def find(pool: Telemetry) -> pl.DataFrame:
    limits = pool.thresholds
    rows = stalls.examined(pool, stalls.working).drop_nulls("mem_used_pct")
    # Memory fills during start-up, so a job's first slice is judged by the next.
    settled = pl.when(pl.col("judged_s") > 0).then("mem_used_pct").backward_fill().over("run")
    used = pl.coalesce(settled, "mem_used_pct")
    rows = rows.with_columns(value=stalls.steady, full=used > limits.mem_full_pct)
    full = pl.col("full")
    low, high = limits.memory_bound_pct
    # A sawtooth is a wait for data, unless the host's logs rule that out.
    middling = stalls.steady.is_between(low, high) & ~(stalls.sawtooth & pl.col("iowait_pct").is_null())
    rows = rows.with_columns(bound=stalls.sustained(rows, full & middling, limits.idle_hours))
    # Frameworks reserve memory, so it must be the full cards in particular that are held back.
    significant = stalls.more_common(rows.filter(stalls.steady >= low), middling, full)
    if (measure(rows, "full") or 0) > Thresholds.nearly_all_full_share:
        significant |= measure(rows, "bound") > 0.5  # with too few others to compare, most cards must show it
    rows = stalls.with_baseline(rows, stalls.steady > high, limits.healthy_busy_pct)
    bound = stalls.with_lost_share(rows.filter(pl.col("bound") & significant))
    # The band is wide enough for an hour's noise. A whole run has less, and must lie well inside it.
    inside = mean("value", "judged_s").over("run") <= high - Thresholds.memory_bound_margin_pct
    return bound.filter(inside, pl.col("lost_share") >= limits.stall_share)


def explain(pool: Telemetry, rows: pl.DataFrame) -> Explanation:
    logs = {"storage": "iowait_pct", "CPU": "cpu_pct"}
    others = "Neither storage nor the CPUs were strained at the time."
    if unseen := [name for name, column in logs.items() if not rows[column].count()]:
        others = f"No host log rules out {words.listing(unseen, conjunction='or')} as the real cause."
    level = f"Memory stayed at {words.percent(measure(rows, 'mem_used_pct'))}."
    return Explanation(
        "Jobs were held back by full GPU memory",
        [level, stalls.describe_baseline(rows), others],
        "Use mixed precision, compile the model, shard the optimizer state and tune the batch size. If you "
        "buy, choose more memory or more cards before faster ones.",
    )


CAUSE = TelemetryCause(
    name="gpu_memory",
    title="GPU memory",
    remedy="relieve GPU memory",
    order=70,
    find=find,
    explain=explain,
    missing_log=requires("mem_used_pct", why=_NO_MEMORY, needs=_recipes.GPU_SAMPLES, clock=False),
    bottleneck="memory",
    in_inference=False,  # a server fills the memory with its cache, and is as busy as its load
)
