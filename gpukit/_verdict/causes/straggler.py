"""One slow device or host, for which the rest of each job waits at 100% busy."""

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict import stalls
from gpukit._verdict.stalls import mean, measure, ranked
from gpukit._verdict.telemetry import (
    DEVICE,
    Explanation,
    Telemetry,
    TelemetryCause,
    first_that_holds,
    requires,
)

_COLUMNS = ("sm_clock_mhz", "throttled_share", "temp_c", "power_w", "sm_active_pct")
_NO_COLUMNS = "The GPU samples have no clocks, throttle reasons, temperature or power."
_clock, _memory, _heat = pl.col("sm_clock_mhz"), pl.col("mem_used_mib"), pl.col("temp_c")
_job_known = pl.col("job_id").is_not_null()
_fully_busy = stalls.steady >= Thresholds.full_busy_pct


def find(pool: Telemetry) -> pl.DataFrame:
    rows = _with_peers(stalls.examined(pool, stalls.steady >= Thresholds.straggler_busy_pct))
    rows = rows.with_columns(symptom=_symptom(pool))
    has_symptom, culprit = pl.col("symptom").is_not_null(), pl.col("culprit")
    rows = rows.with_columns(culprit=stalls.sustained(rows, has_symptom, Thresholds.straggler_hours))
    # Where jobs are unknown, the devices of one job use much the same memory.
    apart = (_memory / _memory.filter(culprit).mean().over("peer_group") - 1).abs()
    waiting = _job_known | ((apart < Thresholds.alike_memory_share).fill_null(True) & _fully_busy)
    rows = rows.with_columns(
        value="intensity",
        held=culprit | (culprit.any().over("peer_group") & waiting),
        by_clock=(1 - _clock / pl.col("usual_mhz")).filter(culprit).max().over("peer_group"),
        by_peers=pl.col("unevenness").filter(culprit).max().over("peer_group"),
    )
    rows = stalls.with_lost_share(stalls.with_baseline(rows, ~pl.col("held"), 1, "basis").filter("held"))
    least, most = Thresholds.straggler_min_loss_share, Thresholds.straggler_max_loss_share
    slow = pl.max_horizontal("by_clock", pl.when(pl.col("basis") == "sm_active_pct").then("lost_share"))
    uneven = pl.max_horizontal("lost_share", "by_peers").fill_null(Thresholds.straggler_assumed_loss_share)
    lost = pl.when(pl.col("by_clock") >= least).then(slow).otherwise(uneven)
    return rows.with_columns(lost_share=lost.clip(0, most)).filter(pl.col("lost_share") >= least)


def _with_peers(rows: pl.DataFrame) -> pl.DataFrame:
    """How each device compares with those that it works with, and with its model across the pool."""
    same_memory = _memory.min() > Thresholds.in_step_memory_ratio * _memory.max()
    one_job = _job_known | (pl.col("attribution").is_null() & same_memory)
    enough = pl.struct("short_name", "gpu").n_unique() >= Thresholds.in_step_gpus
    level = pl.coalesce("sm_active_pct", "power_w") / pl.col("busy_pct")
    unevenness = (level / level.quantile(0.5, "higher") - 1).abs().fill_nan(None)
    return rows.with_columns(
        usual_mhz=_clock.quantile(Thresholds.usual_clock_quantile).over("gpu_model"),
        peers_mhz=_clock.max().over("peer_group", "gpu_model"),
        peers_c=_heat.quantile(0.5, "lower").over("peer_group"),
        peers_capped=pl.col("capped_share").quantile(0.5, "lower").over("peer_group"),
        in_step=(one_job & enough & _fully_busy.all()).over("peer_group"),
    ).with_columns(unevenness=pl.when("in_step").then(unevenness.over("peer_group", "gpu_model", "basis")))


def _symptom(pool: Telemetry) -> pl.Expr:
    slowed = (_clock < Thresholds.slowed_clock_ratio * pl.col("usual_mhz")).fill_null(True)
    throttled = pl.col("throttled_share") >= Thresholds.straggler_throttled_share
    capped = pl.col("capped_share") >= Thresholds.capped_share
    # A card at its power limit lowers its clock by design.
    at_limit = pl.coalesce(capped, pl.col("power_share") >= Thresholds.capped_power_share, False)
    behind_peers = _job_known & (_clock < (1 - Thresholds.slow_clock_share) * pl.col("peers_mhz"))
    behind_pool = ~at_limit & (_clock < (1 - Thresholds.behind_pool_share) * pl.col("usual_mhz"))
    behind_pool &= behind_pool.mean() < Thresholds.most_behind_share
    hot_c = pl.max_horizontal(
        pool.thresholds.hot_c,
        pl.col("peers_c") + Thresholds.hotter_than_peers_c,
        _heat.median() + Thresholds.hotter_than_pool_c,
    )
    # Healthy cards differ too, so an outlier is judged against the pool's own scatter.
    scatter = Thresholds.uneven_scatter_ratio * pl.col("unevenness").median()
    symptoms = {
        "throttled": throttled & slowed & (throttled.mean() < Thresholds.most_throttled_share),
        "capped": capped & slowed & pl.col("in_step") & (pl.col("peers_capped") < Thresholds.uncapped_share),
        "slow": (behind_peers & slowed) | (behind_pool & _fully_busy),
        "hot": (_heat >= hot_c) & _clock.is_null() & pl.col("throttled_share").is_null(),
        "uneven": pl.col("unevenness") >= pl.max_horizontal(Thresholds.uneven_power_share, scatter),
    }
    return first_that_holds(symptoms)


def explain(pool: Telemetry, rows: pl.DataFrame) -> Explanation:
    culprits = rows.filter("culprit").with_columns(device=DEVICE)
    names = ranked(culprits, "device")
    evidence = [_describe(name, culprits.filter(device=name)) for name in names[:3]]
    if (waiting := measure(rows.filter(~pl.col("culprit")), "busy_pct")) is not None:
        evidence.append(f"The other GPUs of the same jobs waited at {words.percent(waiting)} busy.")
    if not rows.select(pl.col("by_clock", "basis").count()).sum_horizontal().item():
        evidence.append("With no clocks, power or SM activity on record, the size of the loss is assumed.")
    return Explanation(
        f"{words.count(len(names), 'slow GPU')} held back whole jobs",
        evidence,
        f"Drain {words.listing(ranked(culprits, 'host'), 3)}, and check the cooling, power supply and clock "
        f"settings of {words.listing(names, 4)}.",
    )


def _describe(name: str, rows: pl.DataFrame) -> str:
    columns = ("sm_clock_mhz", "usual_mhz", "throttled_share", "temp_c", "peers_c", "unevenness")
    clock, usual, throttled, heat, peers, uneven = rows.select(map(mean, columns)).row(0)
    seen = set(rows["symptom"])
    signs = []
    if clock and clock < Thresholds.slowed_clock_ratio * usual:
        signs.append(f"ran at {words.number(clock)} MHz against the usual {words.number(usual)}")
    if "throttled" in seen:
        signs.append(f"was throttled {words.share(throttled)} of the time")
    if "capped" in seen:
        signs.append("was alone in hitting its power limit")
    if heat and heat >= peers + Thresholds.warm_c:
        signs.append(f"averaged {heat:.0f} °C against its peers' {peers:.0f} °C")
    if "uneven" in seen:
        signs.append(f"differed from its peers by {words.share(uneven)} in power or SM activity")
    return f"{name} {words.listing(signs) or 'ran hot or slow beside its peers'}."


CAUSE = TelemetryCause(
    name="straggler",
    title="Stragglers",
    of_owner=False,
    remedy="drain the straggler",
    order=20,
    find=find,
    explain=explain,
    missing_log=requires(*_COLUMNS, why=_NO_COLUMNS, needs=_recipes.GPU_SAMPLES, clock=False),
    floor_share=Thresholds.straggler_floor_share,
)
