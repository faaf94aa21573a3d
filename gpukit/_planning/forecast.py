"""Demand ahead: when a pool's headroom runs out, when to order, and with what budget.

The intervals come from the errors that the same method made on the same history.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpukit import _text as words
from gpukit._checks import check_count, check_non_negative
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.allocation import allocation
from gpukit._measures.headroom import headroom
from gpukit._measures.scope import Scope
from gpukit._planning.answer import Answer, applicable
from gpukit._planning.cost import usual_budget
from gpukit._planning.own_or_rent import wanted
from gpukit._planning.pool import Pool, gpu_pools, replay_notes, size_of, under_growth
from gpukit._planning.prices import PriceList
from gpukit._planning.shortage import Option, shortage
from gpukit._thresholds import Thresholds

Series = NDArray[np.float64]
Method = Callable[[Series, int], Series]
NAIVE = "last week"
QUARTER_WEEKS = 13
_INTERVAL_SHARE = 0.8
GROWTHS = (0.0, 0.1, 0.2, 0.5)
_WHOLE_WEEK_H = 160  # allows for a change of the clocks, and a ragged first or last hour
_DAYS_PER_MONTH = 365.25 / 12
_FARTHEST_WEEKS = 156
_SCENARIO = {"scenario": pl.String, "runs_out": pl.Date, "order_by": pl.Date, "on_time_share": pl.Float64}
_SCENARIO |= {"gpus_needed_low": pl.Int64, "gpus_needed_high": pl.Int64}
_SCENARIO |= {"buy_gpus": pl.Float64, "budget": pl.Float64}


def _damped_trend(history: Series, weeks: int) -> Series:
    recent = history[-Thresholds.forecast_trend_weeks :]
    slope, start = np.polyfit(np.arange(len(recent)), recent, 1)
    steps = np.cumsum(Thresholds.forecast_damping ** np.arange(1, weeks + 1))
    return np.maximum(start + slope * (len(recent) - 1 + steps), 0)


METHODS: dict[str, Method] = {
    NAIVE: lambda history, weeks: np.full(weeks, history[-1]),
    "mean of four weeks": lambda history, weeks: np.full(weeks, history[-4:].mean()),
    "damped trend": _damped_trend,
}


@dataclass(frozen=True, kw_only=True)
class Forecast(Answer):
    method: str
    ahead: pl.DataFrame  # weeks_ahead, demand, low, high, naive
    backtest: pl.DataFrame  # method, weeks_ahead, trials, error_share


def forecast(*, weekly_demand: Iterable[float], weeks: int = QUARTER_WEEKS) -> Forecast:
    """Weekly demand ahead, with 80% intervals."""
    check_count(weeks=weeks)
    if not isinstance(weekly_demand, Iterable):
        raise UsageError("`weekly_demand` must list the demand of each week.")
    demands = list(weekly_demand)
    for value in demands:
        check_non_negative(weekly_demand=value)
    history, weeks = np.asarray(demands, dtype=float), int(weeks)
    if len(history) < Thresholds.forecast_min_weeks:
        short = f"{words.count(len(history), 'whole week')}, and needs {Thresholds.forecast_min_weeks}"
        raise UsageError(f"The history is too short to forecast from: it has {short}.")
    errors = {name: _backtest(method, history, weeks) for name, method in METHODS.items()}
    totals = {name: sum(trials.mean() for trials in by_step) for name, by_step in errors.items()}
    best = min(totals, key=totals.__getitem__)
    if totals[best] < Thresholds.forecast_win_ratio * totals[NAIVE]:
        gain = words.share(1 - totals[best] / totals[NAIVE])
        why = f"In the backtest, the {best} had {gain} less error than repeating the last week."
    else:
        best, why = NAIVE, "This repeats the last week, since no method has proved clearly better."
    demand = METHODS[best](history, weeks)
    spread = _spread(errors[best], demand)
    low, high = np.maximum(demand - spread, 0), demand + spread
    ahead = pl.DataFrame({"weeks_ahead": range(1, weeks + 1), "demand": demand, "low": low, "high": high})
    return Forecast(
        method=best,
        ahead=ahead.with_columns(naive=history[-1]),
        backtest=_scores(errors, history),
        warnings=_warnings(len(history), len(errors[best]), weeks),
        summary=f"In {words.count(weeks, 'week')}, demand should be about {words.number(demand[-1])} "
        f"(80% interval: {words.number(low[-1])} to {words.number(high[-1])}). {why}",
        assumptions=("Future errors will be like past ones. Terms, deadlines and new projects are unknown.",),
    )


def _backtest(method: Method, history: Series, weeks: int) -> list[Series]:
    """Absolute errors one week ahead, two weeks ahead, and so on, as far as there are trials enough."""
    starts = range(Thresholds.forecast_min_weeks, len(history))
    made = {known: method(history[:known], weeks) for known in starts}
    errors = (
        [abs(made[known][step] - history[known + step]) for known in made if known + step < len(history)]
        for step in range(weeks)
    )
    return [np.array(trials) for trials in errors if len(trials) >= Thresholds.forecast_min_trials]


def _spread(errors: list[Series], demand: Series) -> Series:
    if not errors:
        return Thresholds.forecast_untested_error * demand
    # It never narrows further ahead, and beyond the tested weeks it grows as a random walk does.
    tested = np.maximum.accumulate([np.quantile(each, _INTERVAL_SHARE, method="higher") for each in errors])
    further = np.arange(len(tested) + 1, len(demand) + 1)
    return np.append(tested, tested[-1] * np.sqrt(further / len(tested)))


def _scores(errors: dict[str, list[Series]], history: Series) -> pl.DataFrame:
    rows = []
    for name, by_step in errors.items():
        for step, trials in enumerate(by_step, start=1):
            actual = history[-len(trials) :].sum()
            rows.append((name, step, len(trials), trials.sum() / actual if actual else None))
    schema = {"method": pl.String, "weeks_ahead": pl.Int64, "trials": pl.Int64, "error_share": pl.Float64}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _warnings(known: int, tested: int, weeks: int) -> tuple[str, ...]:
    if tested == weeks:
        return ()
    short = f"The history is too short: {known} weeks, where testing this far ahead takes "
    short += f"{Thresholds.forecast_min_weeks + Thresholds.forecast_min_trials + weeks - 1}."
    if tested:
        return (f"{short} Beyond {words.count(tested, 'week')} ahead, the interval is extrapolated.",)
    assumed = f"±{Thresholds.forecast_untested_error:.0%}"
    return (f"{short} Nothing could be tested, so the interval is an assumed {assumed}.",)


@dataclass(frozen=True, kw_only=True)
class Outlook(Answer):
    forecast: Forecast
    weeks: pl.DataFrame  # week, then gpus as recorded, or demand, low, high and naive ahead
    today: date  # the end of the record
    limit_gpus: float  # the mean demand at which the margin is used up
    runs_out: date | None  # by the forecast; None if it lasts the quarter
    order_by: date | None
    scenarios: pl.DataFrame
    budget: dict[str, float]  # for the purchase, by item; empty if nothing is bought, or it has no price


class _Headroom:
    """The rule of thumb: it lasts until mean demand, which is at `level` today, passes `limit`."""

    def __init__(self, pool: Pool, scope: Scope, weekly: pl.Series, margin: float, months: float) -> None:
        held, supply = allocation(scope), headroom(scope)
        self.level = float(weekly.tail(4).sum()) / 4
        self.limit = (held.gpus or 0) * supply.availability_share / (1 + margin)
        self.today = held.until.astimezone(ZoneInfo(scope.timezone)).date()  # the end of the record
        self.lead = timedelta(round(months * _DAYS_PER_MONTH))
        self.enough = pool.verdict.enough  # a "no" leaves no headroom, whatever the mean says
        level, share, weeks = words.number(self.level), held.allocated_share or 0, len(weekly)
        queues = self.enough == "no" and self.level <= self.limit
        full = share >= pool.thresholds.full_allocated_share
        self.warnings = {
            f"A mean demand of {level} leaves room, but the peaks queue, so follow the replay.": queues,
            f"A pool {words.share(share)} allocated hides demand: read the forecast as a floor.": full,
        }
        self.basis = (
            f"Demand is the mean GPUs that jobs wanted, over all {weeks} whole weeks to the period's end.",
            f"By the rule of thumb, headroom runs out at a mean of {words.number(self.limit)}: "
            f"{words.count(held.gpus, 'GPU')}, {'measured' if supply.measured else 'assumed'} to be "
            f"{words.share(supply.availability_share)} available, with a margin of {words.share(margin)}.",
            f"Delivery takes {words.count(months, 'month')}. Dates count from the end of the record.",
            f"Growth compounds from the last four weeks' mean of {level}, for up to three years. Shares and "
            "sizes are for one quarter of it; where that takes more GPUs, headroom ends by then.",
        )

    def dates(self, weeks: float | None) -> tuple[date | None, date | None]:
        """When it runs out, and when to order."""
        weeks = 0 if self.enough == "no" else weeks
        if weeks is None or weeks > _FARTHEST_WEEKS:
            return None, None
        runs_out = self.today + timedelta(weeks=weeks)
        return runs_out, runs_out - self.lead

    def along(self, demand: pl.Series) -> tuple[date | None, date | None]:
        return self.dates((demand > self.limit).index_of(True))

    def under(self, growth: float, short: bool) -> tuple[date | None, date | None]:
        """It lasts a quarter at most, if the replay finds the pool `short` after that much growth."""
        if self.level > self.limit:
            return self.dates(0)
        quarters = math.log(self.limit / self.level, 1 + growth) if min(growth, self.level) > 0 else math.inf
        return self.dates(QUARTER_WEEKS * (min(quarters, 1) if short else quarters))

    def advice(self, ahead: pl.DataFrame) -> str:
        (likely, order_by), (earliest, _) = self.along(ahead["demand"]), self.along(ahead["high"])
        arrival = f"an order on {words.day(self.today)} arrives by {words.day(self.today + self.lead)}"
        if self.enough == "no":
            return f"There is no headroom left, and {arrival}."
        if likely == self.today and self.enough != "unknown":
            return "Mean demand reaches into the margin, but follow the verdict's advice before you order."
        if likely == self.today:
            return f"Demand already reaches into the margin, and {arrival}."
        if likely and order_by:
            when = f"by {words.day(order_by)}" if order_by > self.today else "now"
            return f"Headroom runs out around {words.day(likely)}, so order {when}."
        if earliest:
            return f"Headroom should last the quarter, but could run out by {words.day(earliest)}; {arrival}."
        return "Headroom lasts the quarter, even at the upper end of the forecast."


class _Needs(NamedTuple):
    """Under one growth."""

    on_time_share: float | None = None  # on today's GPUs
    low: int | None = None
    high: int | None = None
    purchase: Option | None = None

    @property
    def budget(self) -> dict[str, float]:
        return usual_budget(self.purchase.upfront) if self.purchase and self.purchase.upfront else {}

    @property
    def row(self) -> tuple[float | None, ...]:
        if self.purchase is None:
            return *self[:3], *[None if self.high is None else 0] * 2
        total = None if self.purchase.upfront is None else sum(self.budget.values())
        return *self[:3], self.purchase.bought_gpus, total


def next_quarter(
    pool: Pool,
    prices: PriceList,
    growths: Sequence[float] = GROWTHS,
    margin_share: float | None = None,
    lead_time_months: float | None = None,
    budgeted_growth: float = 0,
) -> Outlook:
    if pool.workload == "inference":
        why = f"Pool {pool.name} serves inference, so its allocation forecasts nothing."
        raise MissingDataError(f"{why} Judge it by its band and its latency.")
    margin_share = pool.thresholds.margin_share if margin_share is None else margin_share
    months = max(pool.thresholds.lead_time_months) if lead_time_months is None else lead_time_months
    check_non_negative(margin_share=margin_share, lead_time_months=months)
    shared, whose = _sharing(pool)
    history = _whole_weeks(shared)
    predicted = forecast(weekly_demand=history["gpus"].to_list())
    ahead = predicted.ahead.with_columns(week=history["week"][-1] + pl.duration(weeks="weeks_ahead"))
    room = _Headroom(pool, shared, history["gpus"], margin_share, months)
    needs, notes = _needs(pool, prices, sorted({*growths, budgeted_growth}))
    (runs_out, order_by), budgeted = room.along(ahead["demand"]), needs[budgeted_growth]
    rows = [("the forecast", runs_out, order_by, *_Needs().row)]
    rows += [("its upper end", *room.along(ahead["high"]), *_Needs().row)]
    for growth in growths:
        dates = room.under(growth, short=needs[growth].purchase is not None)
        rows.append((f"{growth:+.0%} a quarter", *dates, *needs[growth].row))
    when = f"In {whose}, {words.lower(room.advice(ahead))}" if pool.notes else room.advice(ahead)
    said = when, _budget_words(budgeted, budgeted_growth, prices), predicted.summary
    rise = ahead["demand"][-1] / room.level - 1 if room.level else 0
    rising = runs_out and budgeted.on_time_share is not None and rise > budgeted_growth + margin_share
    warnings = {f"The forecast is {words.share(rise)} above today's demand, so budget for growth.": rising}
    return Outlook(
        forecast=predicted,
        weeks=pl.concat([history, ahead.drop("weeks_ahead")], how="diagonal_relaxed"),
        today=room.today,
        limit_gpus=room.limit,
        runs_out=runs_out,
        order_by=order_by,
        scenarios=pl.DataFrame(rows, schema=_SCENARIO, orient="row"),
        budget=budgeted.budget,
        summary=" ".join(filter(None, said)),
        warnings=(*applicable(warnings | room.warnings), *predicted.warnings),
        assumptions=(*pool.notes * (shared is pool.scope), *room.basis, *notes, *predicted.assumptions),
    )


def _needs(pool: Pool, prices: PriceList, growths: list[float]) -> tuple[dict[float, _Needs], list[str]]:
    try:
        notes = replay_notes(pool.replay())
    except MissingDataError as error:
        why = f"The scenarios were not replayed, so there is no budget. {error.message}"
        return dict.fromkeys(growths, _Needs()), [why]
    needs = {}
    for growth in growths:
        size = size_of(replay := pool.replay(growth=growth))
        lack = shortage(pool, prices, growth) if growth or pool.verdict.enough == "no" else None
        low, high = (math.ceil(size.low), math.ceil(size.high)) if size else (None, None)
        purchase = lack.ways[0] if lack else None
        needs[growth] = _Needs(replay.as_configured.on_time_share(), low, high, purchase)
    if (shares := [each.on_time_share or 0 for each in needs.values()]) != sorted(shares, reverse=True):
        notes.append("Each growth copies other jobs, so a larger one can come out slightly better.")
    if any(each.purchase for each in needs.values()):
        notes += ["A budget adds storage, network and operations in their usual shares.", prices.note]
    return needs, notes


def _sharing(pool: Pool) -> tuple[Scope, str]:
    """The GPUs to forecast for, and their name: pools that the verdict would merge count as one."""
    pools = gpu_pools(pool.selection) if pool.verdict.cause == "pool_walls" else []
    alike = [p.name for p in pools if (p.cluster, p.card.name) == (pool.cluster, pool.card.name)]
    if len(alike) > 1:
        return pool.scope.narrow(pool=alike), f"the {len(alike)} pools taken as one"
    return pool.scope, f"pool {pool.name}"


def _whole_weeks(scope: Scope) -> pl.DataFrame:
    """The last unbroken run of whole weeks. It reaches back before the selected period."""
    curve = wanted(scope.narrow(since=None), "week")
    weeks = curve.filter(pl.col("hours") >= _WHOLE_WEEK_H).select(
        "gpus", week=pl.col("ts").dt.convert_time_zone(scope.timezone).dt.date()
    )
    spell = (pl.col("week").diff() > timedelta(weeks=1)).fill_null(False).cum_sum()
    return weeks.filter(spell == spell.max()).select("week", "gpus")


def _budget_words(needs: _Needs, growth: float, prices: PriceList) -> str:
    if needs.on_time_share is None:
        return ""
    basis = under_growth(growth)
    if needs.purchase is None:
        return f"{basis}, {'no GPUs need a budget' if needs.high else 'more GPUs are not the answer'}."
    said = f"{basis}, {words.lower(needs.purchase.action)}"
    if needs.purchase.per_year is None:
        return f"{said}. A budget needs their `purchase` price."
    costs = {
        f"{prices.money(sum(needs.budget.values()))} once ({prices.money(needs.purchase.upfront)} for the "
        "GPUs, the rest for storage, network and operations)": needs.budget,
        f"{prices.money(needs.purchase.rent_per_year / 4)} a quarter in rent": needs.purchase.rent_per_year,
    }
    return f"{said}: budget {words.listing(applicable(costs)) or 'nothing'}{prices.mark}."
