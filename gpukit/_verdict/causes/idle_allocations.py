"""Allocated GPUs that sit at 0% for hours."""

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict.stalls import mean, measure, ranked
from gpukit._verdict.telemetry import Explanation, Telemetry, TelemetryCause, requires

_NO_JOBS = "No job on record names a sampled host at a sampled time."


def find(pool: Telemetry) -> pl.DataFrame:
    least_s = pool.thresholds.idle_hours * 3600
    idle = pool.rows.filter(pl.col("stretch_s") >= least_s, (pl.col("held_s") >= least_s).fill_null(True))
    return idle.with_columns(lost_share=pl.col("idle_s") / pl.col("seconds"))


def explain(pool: Telemetry, rows: pl.DataFrame) -> Explanation:
    hours = words.duration(pool.thresholds.idle_hours * 3600)
    evidence = [f"The longest stretch lasted {words.duration(measure(rows, pl.max('stretch_s')))}."]
    if holding := measure(rows, mean(pl.col("mem_used_mib") > Thresholds.mem_held_gib * 1024)):
        evidence.append(
            f"For {words.share(holding)} of the idle time a process kept memory on the GPU, as an open "
            "notebook or a hung job does."
        )
    owners = ranked(rows, "user_name")
    first = f" Start with {words.listing(owners[:3])}." if owners else ""
    return Explanation(
        f"Jobs held GPUs that sat idle for {hours} or more",
        evidence,
        f"End jobs whose GPUs have been idle for {hours}, after a warning, and give interactive sessions a "
        f"short time limit.{first}",
    )


CAUSE = TelemetryCause(
    name="idle_allocations",
    title="Idle allocations",
    remedy="release idle GPUs",
    order=10,
    find=find,
    explain=explain,
    missing_log=requires("attribution", why=_NO_JOBS, needs=_recipes.JOBS),
    in_inference=False,  # a service waits for requests
    estimated=False,
)
