"""GPUs that are always busy, and do little."""

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict import stalls
from gpukit._verdict.stalls import describe_intensity, mean, measure, ranked
from gpukit._verdict.telemetry import Explanation, Telemetry, TelemetryCause, requires

_NO_WORK = "The GPU samples have neither SM activity nor power."


def find(pool: Telemetry) -> pl.DataFrame:
    limits = pool.thresholds
    fully_busy = stalls.steady >= limits.full_busy_pct
    rows = stalls.examined(pool, fully_busy.fill_null(pl.col("busy_pct").is_null()))
    # Thresholds are for a card that is always busy, so a start-up pause must not lower its level.
    scale = stalls.steady / pl.col("busy_pct")
    weak = pl.coalesce(
        pl.col("sm_active_pct") * scale < limits.low_sm_pct,
        (pl.col("power_share") * scale < limits.low_power_share)
        & (pl.col("tensor_active_pct") < Thresholds.working_tensor_pct).fill_null(True),
        pl.col("tensor_active_pct") * scale < limits.low_tensor_pct,
    )
    # Cards differ in how much power full work takes, so far less than the pool's best counts too.
    best = pl.col("intensity").quantile(Thresholds.best_intensity_quantile).over("gpu_model", "basis")
    weak |= (pl.col("basis") == "power_share") & (pl.col("intensity") < Thresholds.low_intensity_ratio * best)
    rows = rows.with_columns(value="intensity", weak=stalls.sustained(rows, weak, limits.idle_hours))
    rows = stalls.with_baseline(rows, ~weak & ~pl.col("weak"), 1, "basis")
    by_samples = stalls.with_lost_share(rows.filter("weak"))
    by_logs = rows.filter(~pl.col("weak"), pl.col("mfu_pct") < limits.mfu_fault_pct).with_columns(
        lost_share=1 - pl.col("mfu_pct") / limits.mfu_good_pct[0]
    )
    return pl.concat([by_samples.filter(pl.col("lost_share") >= limits.stall_share), by_logs])


def explain(pool: Telemetry, rows: pl.DataFrame) -> Explanation:
    evidence = []
    if bases := ranked(rows.filter("weak"), "basis"):
        weak = rows.filter("weak", basis=bases[0])
        evidence.append(
            f"They were {words.percent(measure(weak, 'busy_pct'))} busy with "
            f"{describe_intensity(weak, bases[0])}: "
            f"{words.share(measure(weak, 'lost_share'))} less work than {ranked(weak, 'baseline_of')[0]}."
        )
        if bases[0] == "power_share":
            evidence.append("Power is a rough guide to useful work; SM activity would settle it.")
    if (mfu := measure(rows, "mfu_pct")) is not None:
        good = words.percent(pool.thresholds.mfu_good_pct[0])
        evidence.append(f"Their training logs give an MFU of {words.percent(mfu)}, where {good} is good.")
    if single := measure(rows, mean(pl.col("node_count") == 1)):
        evidence.append(f"{words.share(single)} of it is in single-node jobs, so not from the network.")
    programs = ranked(rows, "name")
    first = f" Profile {words.listing(programs[:3])} first." if programs else ""
    return Explanation(
        "GPUs were busy but did little work",
        evidence,
        f"Use larger batches, fused kernels and mixed precision; a faster GPU would be as underused.{first}",
    )


CAUSE = TelemetryCause(
    name="low_efficiency",
    title="Inefficient jobs",
    remedy="make jobs efficient",
    order=60,
    find=find,
    explain=explain,
    missing_log=requires(
        "intensity", why=_NO_WORK, needs=_recipes.GPU_ACTIVITY, clock=False, unless="mfu_pct"
    ),
    in_inference=False,
)
