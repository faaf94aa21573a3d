"""Figures and tests that several causes share: whether GPUs do worse than a baseline, and by how much."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from gpukit import _text as words
from gpukit._thresholds import Thresholds
from gpukit._verdict.telemetry import Telemetry, first_that_holds

steady = pl.col("steady_pct")
working = pl.col("busy_pct") >= Thresholds.idle_busy_pct
_swinging = pl.col("swing_pct") >= Thresholds.sawtooth_swing_pct
sawtooth = (_swinging & (pl.col("dip_share") >= Thresholds.sawtooth_dip_share)).fill_null(False)
_ACTIVITY = {"sm_active_pct": "SM activity", "tensor_active_pct": "tensor activity"}
_LINE_RATES_GBIT = (1, 10, 25, 40, 50, 56, 100, 200, 400, 800)
_KIB_PER_GBIT = 1e9 / 8 / 1024


def mean(value: str | pl.Expr, weight: str | pl.Expr = "gpu_hours") -> pl.Expr:
    """The weighted mean of what is known; null if nothing is."""
    value, weight = (pl.col(x) if isinstance(x, str) else x for x in (value, weight))
    return ((value * weight).sum() / (value.is_not_null() * weight).sum()).fill_nan(None)


def measure(rows: pl.DataFrame, figure: str | pl.Expr) -> Any:
    """An aggregate's value; a column's name stands for its mean by GPU-hours."""
    return rows.select(mean(figure) if isinstance(figure, str) else figure).item()


def ranked(rows: pl.DataFrame, name: str | pl.Expr, by: str = "lost_hours") -> tuple[str, ...]:
    """The distinct names, most costly first. A sum's last digits vary from run to run, so are rounded."""
    totals = rows.group_by(key=name).agg(pl.sum(by).round(9)).drop_nulls("key")
    return tuple(totals.sort(by, "key", descending=[True, False])["key"])


@dataclass(frozen=True)
class Signal:
    """A sign that a host is strained. Baselines come from the rows where it is clearly `off`."""

    name: str
    on: pl.Expr
    off: pl.Expr
    # Healthy jobs show some signals too, so the GPUs must do this much worse with it than without.
    contrast: float = Thresholds.strong_contrast_share
    low_pct: float = 0  # a busy share below it needs no contrast
    job_share: float = 0  # the least share of a whole job that it must cost


def stalled(pool: Telemetry, signals: list[Signal]) -> pl.DataFrame:
    """The rows that stall under a signal, with `signal`, `baseline`, `baseline_of` and `lost_share`."""
    rows = examined(pool, working).with_columns(value=steady)
    found = [_stalled_under(pool, rows, signal) for signal in signals]
    return pl.concat(found).unique("row", keep="first", maintain_order=True)


def with_baseline(rows: pl.DataFrame, unaffected: pl.Expr, norm: float, *alike: str) -> pl.DataFrame:
    """Adds the `value` of unaffected rows: those of the same job, else program, else pool, else `norm`.

    Rows are compared only with those of the same GPU model, and the same in the columns `alike`.
    """
    value, unaffected_s, judged_s = pl.col("value"), pl.col("unaffected_s"), pl.sum("judged_s")
    unaffected = (unaffected & value.is_not_null()).fill_null(False)
    rows = rows.with_columns(unaffected_s=pl.col("judged_s") * unaffected)
    least_s = (Thresholds.own_baseline_share * judged_s).clip(Thresholds.own_baseline_hours * 3600)
    usual = pl.when(unaffected_s.sum() >= least_s).then(mean(value, unaffected_s))
    healthy = (unaffected_s > 0) & (value >= Thresholds.healthy_floor_ratio * norm)
    enough = (unaffected_s * healthy).sum() >= Thresholds.pool_baseline_share * judged_s
    typical = pl.when(enough).then(value.filter(healthy).median())

    def within(group: str, known_by: str) -> pl.Expr:
        return pl.when(pl.col(known_by).is_not_null()).then(usual.over(group, "gpu_model", *alike))

    baselines = {
        "the same jobs at other times": within("run", "job_id"),
        "other runs of the same programs": within("program", "program"),
        "the pool's unaffected work": typical.over("gpu_model", *alike),
        "an assumed healthy level": pl.lit(norm, pl.Float64),
    }
    found = rows.with_columns(**baselines)
    source = first_that_holds({name: pl.col(name).is_not_null() for name in baselines})
    return found.with_columns(baseline=pl.coalesce(*baselines), baseline_of=source).drop(*baselines)


def with_lost_share(rows: pl.DataFrame) -> pl.DataFrame:
    """The shortfall against the baseline, over a whole run: hour by hour, noise would count as loss."""
    shortfall = mean(1 - pl.col("value") / pl.col("baseline"), "judged_s").over("run")
    return rows.with_columns(lost_share=shortfall.clip(0, 1).cast(pl.Float64))


def sustained(rows: pl.DataFrame, condition: pl.Expr, hours: float) -> pl.Series:
    """Where the condition holds on a device for `hours` in a row, or for most of its run."""
    device = ("run", "short_name", "gpu")
    marked = rows.select(*device, "seconds", "judged_s", on=condition.fill_null(False))
    spell = marked.with_columns(spell=pl.struct(*device, "on").rle_id())
    long = pl.sum("seconds").over("spell") >= hours * 3600
    mostly = mean("on", "judged_s").over(device) >= 0.5
    return spell.select(pl.col("on") & (long | mostly).fill_null(False)).to_series()


def examined(pool: Telemetry, condition: pl.Expr) -> pl.DataFrame:
    """The rows that meet the condition, without those of short jobs."""
    long_enough = pl.col("held_s") >= pool.thresholds.short_job_minutes * 60
    return pool.rows.filter(condition, long_enough.fill_null(True))


def on_any_peer(column: str) -> pl.Expr:
    """A job's GPUs wait for each other, so what holds on one of its hosts holds on all."""
    anywhere = pl.col(column).any().over("peer_group")
    return pl.when(pl.col("job_id").is_null()).then(column).otherwise(anywhere)


def more_common(rows: pl.DataFrame, symptom: pl.Expr, group: pl.Expr) -> bool:
    """Whether runs in the group show the symptom clearly more often than the rest, beyond chance."""
    runs = rows.group_by("run", inside=group).agg(share=mean(symptom.fill_null(False)))
    inside, outside = (runs.filter(inside=side)["share"] for side in (True, False))
    rate = (float(outside.sum()) + Thresholds.chance_share) / (len(outside) + 1)
    expected = rate * len(inside)
    variance = expected * (1 - rate) * (1 + len(inside) / (len(outside) + 1) * bool(len(outside)))
    beyond_chance = expected + Thresholds.chance_sigmas * variance**0.5
    return float(inside.sum()) > max(Thresholds.more_common_ratio * expected, beyond_chance)


def link_is_full(pool: Telemetry) -> pl.Expr:
    """By the share of the link's speed, or where that is not logged, by a plateau just under a line rate."""
    top = pl.col("net_kib_s").quantile(Thresholds.link_top_quantile)
    full = pool.thresholds.link_full_pct
    at_line_rate = pl.any_horizontal(
        (top / (rate * _KIB_PER_GBIT)).is_between(full / 100, 1.01) for rate in _LINE_RATES_GBIT
    )
    on_plateau = at_line_rate & (pl.col("net_kib_s") >= Thresholds.ceiling_share * top)
    return pl.coalesce(pl.col("net_util_pct") >= full, on_plateau)


def _stalled_under(pool: Telemetry, rows: pl.DataFrame, signal: Signal) -> pl.DataFrame:
    rows = rows.with_columns(strained=signal.on.fill_null(False)).with_columns(on=on_any_peer("strained"))
    if not rows["on"].any():
        rows = rows.clear()
    rows = with_baseline(rows, signal.off & ~pl.col("on"), Thresholds.healthy_busy_pct)
    under = measure(rows, mean("value", pl.col("judged_s") * pl.col("on")))
    without = measure(rows, mean("value", "unaffected_s"))
    worse = under is not None and without and 1 - under / without >= signal.contrast
    low = under is not None and not pool.is_inference and under < signal.low_pct

    rows = rows.with_columns(whole_hours=pl.sum("gpu_hours").over("run"), signal=pl.lit(signal.name))
    lost_hours = (pl.col("lost_share") * pl.col("gpu_hours")).sum().over("run")
    hit = with_lost_share(rows.filter(sustained(rows, pl.col("on"), Thresholds.stall_hours))).filter(
        pl.col("lost_share") >= Thresholds.stall_share, lost_hours >= signal.job_share * pl.col("whole_hours")
    )
    return hit if worse or low else hit.clear()


def describe_baseline(rows: pl.DataFrame) -> str:
    return (
        f"The GPUs were {words.percent(measure(rows, 'busy_pct'))} busy meanwhile, against "
        f"{words.percent(measure(rows, 'baseline'))} for {ranked(rows, 'baseline_of')[0]}."
    )


def describe_intensity(rows: pl.DataFrame, basis: str) -> str:
    """How hard the devices worked, by one measure."""
    level = measure(rows, basis)
    if basis == "power_share":
        return f"power at {words.share(level)} of the limit"
    return f"{_ACTIVITY[basis]} at {words.percent(level)}"


def describe_rate(kib_s: float | None) -> str:
    if kib_s is not None and kib_s >= 2**20:
        return f"{words.number(kib_s / 2**20)} GiB/s"
    return f"{words.number(None if kib_s is None else kib_s / 1024)} MiB/s"
