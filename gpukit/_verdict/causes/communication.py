"""Multi-node jobs whose GPUs are busy waiting for each other."""

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict import stalls
from gpukit._verdict.cause import MissingLog
from gpukit._verdict.stalls import describe_intensity, describe_rate, mean, measure, ranked
from gpukit._verdict.telemetry import Explanation, Telemetry, TelemetryCause, missing_utilization

_multi_node = pl.col("node_count") > 1


def missing_log(pool: Telemetry) -> MissingLog | None:
    if pool.has("comm_share"):
        return None
    if missing := missing_utilization(pool):
        return missing._replace(needs=_recipes.GPU_ACTIVITY)
    if pool.has("net_kib_s"):
        return None
    if not pool.has("attribution"):
        return MissingLog("Neither multi-node jobs nor network samples are on record.", _recipes.NETWORK)
    if pool.rows.select(_multi_node.any()).item() and not pool.has("intensity"):
        return MissingLog("Neither SM activity, power nor traffic is on record.", _recipes.GPU_ACTIVITY)
    return None


def find(pool: Telemetry) -> pl.DataFrame:
    limits = pool.thresholds
    rows = stalls.examined(pool, stalls.working.fill_null(True))
    # Waiting shows as less work done while busy, as less busy time, or both.
    rows = rows.with_columns(value=pl.col("intensity").fill_null(1) * stalls.steady / limits.healthy_busy_pct)
    full = stalls.link_is_full(pool) & _multi_node.fill_null(pl.col("attribution").is_null())
    rows = rows.with_columns(
        full=stalls.sustained(rows, full, Thresholds.stall_hours), weak=_weaker_than_single(pool, rows)
    ).with_columns(full=stalls.on_any_peer("full"))
    suspect = pl.col("full") | pl.col("weak")
    rows = stalls.with_baseline(rows, ~suspect & (stalls.steady >= limits.training_band_pct[0]), 1, "basis")
    logged = pl.col("comm_share") > limits.communication_share
    # If the work done is not recorded, assume that a full link costs the least that counts as a problem.
    assumed = pl.col("full") & pl.col("intensity").is_null() & (pl.col("lost_share") < limits.stall_share)
    lost = (
        pl.when(logged)
        .then(pl.col("comm_share") - Thresholds.usual_communication_share)
        .when(pl.col("comm_share").is_not_null())
        .then(0)
        .when(assumed)
        .then(limits.communication_share)
        .otherwise("lost_share")
    )
    found = stalls.with_lost_share(rows.filter(suspect | logged))
    found = found.with_columns(lost_share=lost, assumed=assumed)
    return found.filter(pl.col("lost_share") >= limits.stall_share)


def _weaker_than_single(pool: Telemetry, rows: pl.DataFrame) -> pl.Series:
    """Busy multi-node rows that do less than single-node ones, beyond how the pool's jobs vary."""
    busy = (stalls.steady >= pool.thresholds.training_band_pct[0]) & pl.col("intensity").is_not_null()
    single = busy & ~_multi_node.fill_null(False)
    work, weak = pl.col("intensity"), pl.col("weak")
    usual = work.filter(single).quantile(Thresholds.single_node_quantile).over("gpu_model", "basis")
    rows = rows.with_columns(weak=busy & (work < Thresholds.multi_node_intensity_ratio * usual))
    significant = stalls.more_common(rows.filter(busy), weak, _multi_node.fill_null(False))
    # If single-node jobs do as little, the network is not the cause.
    as_weak = work < Thresholds.as_weak_ratio * work.filter(weak & _multi_node).median()
    single_share = measure(rows, mean(as_weak, pl.col("gpu_hours") * single)) or 0
    significant &= single_share < Thresholds.weak_single_share
    return stalls.sustained(rows, weak & _multi_node & significant, pool.thresholds.idle_hours)


def explain(pool: Telemetry, rows: pl.DataFrame) -> Explanation:
    evidence = []
    if bases := ranked(rows.filter("weak"), "basis"):
        weak = rows.filter("weak", basis=bases[0])
        busy = stalls.steady >= pool.thresholds.training_band_pct[0]
        single = pool.rows.filter(busy, ~_multi_node.fill_null(False))
        evidence.append(
            f"Multi-node jobs were {words.percent(measure(weak, 'busy_pct'))} busy with "
            f"{describe_intensity(weak, bases[0])}; "
            f"single-node jobs had {describe_intensity(single, bases[0])}."
        )
    if rows["full"].any():
        rate = describe_rate(measure(rows.filter("full"), "net_kib_s"))
        evidence.append(f"The network ran at its ceiling, {rate} a host.")
    if (share := measure(rows, "comm_share")) is not None:
        evidence.append(f"Training logs show {words.share(share)} of each step spent in communication.")
    if rows["assumed"].any():
        evidence.append("With no SM activity or power on record, the size of the loss is assumed.")
    return Explanation(
        "Multi-node jobs waited for the network",
        evidence + _across_racks(pool),
        "Place each job's nodes under one switch, overlap communication with compute, and try a parallel "
        "split that keeps more traffic inside a node. Check that the jobs really use the fast fabric.",
    )


def _across_racks(pool: Telemetry) -> list[str]:
    jobs = pool.rows.filter(_multi_node).drop_nulls(["rack", "intensity"])
    jobs = jobs.with_columns(across=pl.col("rack").n_unique().over("run") > 1)
    across, within = (measure(jobs.filter(across=side), "intensity") for side in (True, False))
    if across and within and across < Thresholds.across_racks_ratio * within:
        return [f"Jobs across racks did {words.share(1 - across / within)} less work than those within one."]
    return []


CAUSE = TelemetryCause(
    name="communication",
    title="Communication",
    remedy="cut communication stalls",
    order=50,
    find=find,
    explain=explain,
    missing_log=missing_log,
    check="Network",
    bottleneck="scaling",
    in_inference=False,
)
