"""The verdict's plan and its runner-up, with a price for each way to carry them out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gpukit import _text as words
from gpukit._measures.waits import waits_over_time
from gpukit._planning.answer import Answer
from gpukit._planning.pool import Pool, UnknownCardError, promised, replay_notes, under_growth
from gpukit._planning.prices import HOURS_PER_YEAR, MissingPriceError, PriceList
from gpukit._planning.shortage import Option, Shortage, WaitingCost, cheapest_first, shortage
from gpukit._planning.upgrade import NewCard, compare_for
from gpukit._verdict.presenter import promise
from gpukit._verdict.result import Plan
from gpukit._verdict.what_if import Scenario

DEFAULT_NEW = "h100-sxm"
FIX_NOT_COSTED = "A fix buys nothing, and the work of making it is not costed."


@dataclass(frozen=True, kw_only=True)
class Choice(Answer):
    best: str | None  # the cheapest option that meets the target
    options: pl.DataFrame
    waiting: WaitingCost | None  # a year of people's waiting against the recommended option
    keep: Option
    recommended: Option  # the verdict's plan, at its cheapest
    runner_up: Option | None  # the same for the verdict's runner-up or spare GPUs, else the next way
    advice: str  # on how to add GPUs, if the plan does


class _Plans(NamedTuple):
    """Each has its ways, the cheapest first."""

    unchanged_share: float | None
    first: list[Option]
    second: list[Option]
    reachable: bool  # whether some option meets the target
    no_purchase: str  # the summary, if the first plan adds no GPUs


def choice(
    pool: Pool, prices: PriceList, *, new: str | None = None, growth: float = 0, **work: Any
) -> Choice:
    lack = shortage(pool, prices, growth)
    rent, on_rent = _burst_rent(pool, prices, growth)
    plans = _grown(pool.replay(growth=growth), lack, rent) if growth else _planned(pool, prices, lack, rent)
    keep = Option("keep", "Change nothing", plans.unchanged_share)
    others = _other_cards(lack, new, work) if lack and new else []
    best = recommended = (plans.first or [keep])[0]
    summary, advice, waiting = plans.no_purchase, "", None
    if lack and plans.first is lack.ways:
        best, advice = cheapest_first(lack.ways + others)[0], lack.advice
        waiting = None if recommended.per_year is None else lack.waiting(recommended.per_year)
        summary = " ".join([advice, *_remarks(lack, best, waiting)])
    options = [keep, *plans.first, *plans.second, *others]
    notes = [*pool.notes, *[prices.note] * any(option.per_year for option in options)]
    notes += [FIX_NOT_COSTED] * any(option.option == "fix" for option in options)
    notes += [*replay_notes(lack.replay), *lack.notes] if lack else []
    return Choice(
        best=best.option if plans.reachable and (best.per_year is not None or best.option == "fix") else None,
        options=as_frame(options),
        waiting=waiting,
        keep=keep,
        recommended=recommended,
        runner_up=next(iter(plans.second or plans.first[1:]), None),
        advice=advice,
        summary=summary,
        warnings=(*(lack.warnings if lack else ()), *on_rent),
        assumptions=tuple(dict.fromkeys(notes)),
    )


def as_frame(options: Iterable[Option]) -> pl.DataFrame:
    schema = dict.fromkeys(Option._fields[:2], pl.String) | dict.fromkeys(Option._fields[2:], pl.Float64)
    return pl.DataFrame(list(options), schema=schema, orient="row")


def _burst_rent(pool: Pool, prices: PriceList, growth: float) -> tuple[float | None, list[str]]:
    """A year's rent for the burst days that a plan leaves out, and a sentence on it."""
    plans = filter(None, (pool.verdict.plan, pool.verdict.runner_up))
    if not (days := [day for plan in plans for day in plan.excludes.get("days", ())]):
        return 0, []
    decision, numbers = pool.replay().decision, np.array(days, "datetime64[D]").astype(int)
    history, years = decision.model.history, (decision.pool.hours.hours or 1) / HOURS_PER_YEAR
    burst = history.covered(decision.model.pool) & np.isin(history.day, numbers)
    hours = float(history.gpu_hours[burst].sum()) / years * (1 + growth)
    said = f"If burst days recur as often, their jobs take {words.number(hours)} rented GPU-hours a year"
    if (price := prices.of(pool.card).rental_per_hour) is None:
        return None, [f"{said}. Give `rental_per_hour` to cost them."]
    said += f", for {prices.money(hours * price)}{prices.mark} on top of any added GPUs."
    return hours * price, [said]


def _planned(pool: Pool, prices: PriceList, lack: Shortage | None, rent: float | None) -> _Plans:
    def ways(plan: Plan | None) -> list[Option]:
        if plan is None:
            return []
        if (added := pool.added_by(plan)) > 0 and lack:
            return lack.ways
        action = words.capital(plan.action) + (f", for {promise(plan)}" if plan.excludes else "")
        if not added:
            cost = rent if "days" in plan.excludes else 0
            return [Option("fix", action, plan.on_time_share, per_year=cost)]
        running = prices.owned(pool.card, pool.telemetry.power_w, bought=False).per_gpu_year
        return [Option("spare", action, plan.on_time_share, per_year=added * running or None)]

    verdict = pool.verdict
    if verdict.enough != "yes" and not (verdict.plan or verdict.target_met):
        pool.replay()  # raises if there is nothing to plan from
    return _Plans(
        verdict.on_time_share,
        ways(verdict.plan),
        ways(verdict.runner_up or verdict.spare),
        bool(verdict.plan) or (verdict.enough != "no" and verdict.cause != "pool_walls"),
        f"{verdict.headline.answer} {verdict.headline.action}",
    )


def _grown(replay: Scenario, lack: Shortage | None, rent: float | None) -> _Plans:
    """The GPUs that growth takes, and the verdict's changes of configuration alone."""
    action, size = words.listing((fix.order for fix in replay.fixes), len(replay.fixes)), replay.size()
    rent = rent if any("days" in fix.excludes for fix in replay.fixes) else 0
    fixing = [Option("fix", words.capital(action), replay.on_time_share(), per_year=rent)] if action else []
    needs = "no number of GPUs reaches the target. Look at the scheduler's limits in the what-if"
    if size:
        needs = f"nothing needs buying{f' if you {action}' * bool(action)}. {words.count(size.high, 'GPU')} "
        needs += f"would start {promised(replay, size.on_time_share)}"
    first, second = (lack.ways, fixing) if lack else (fixing, [])
    said = f"{under_growth(replay.what_if.growth)}, {needs}."
    return _Plans(replay.as_configured.on_time_share(), first, second, bool(size), said)


def _other_cards(lack: Shortage, name: str, work: dict[str, Any]) -> list[Option]:
    pool, card = lack.pool, lack.pool.cards.gpu(name)
    if card.id == pool.card.name:
        return []
    try:
        new = NewCard(lack.prices, compare_for(pool, card, **work)[0], pool.telemetry.power_w)
        lack.prices.required(new.card, "purchase")
    except (MissingPriceError, UnknownCardError) as error:
        lack.warnings.append(f"Upgrading is not costed. {error}")
        return []
    if new.comparison.blocked:
        lack.warnings.append(new.comparison.summary)
        return []
    return new.options(lack)


def _remarks(lack: Shortage, best: Option, waiting: WaitingCost | None) -> Iterator[str]:
    size, money, growth = lack.size, lack.prices.money, lack.growth
    reached = size.on_time_share >= lack.replay.model.target
    needs = "the target needs" if reached else "unexplained waits put the target out of reach. Others need"
    yield (
        f"{under_growth(growth)}, {needs} {words.span(size.low, size.high)} GPUs "
        f"against {words.number(lack.today)} today, and {words.number(size.high)} would start "
        f"{promised(lack.replay, size.on_time_share)}."
    )
    if best not in lack.ways:
        other = f"{words.lower(best.action)}: {money(best.per_year)} a year"
        yield f"If a trial confirms the speed-up, it is cheaper to {other}."
    if waiting:
        worth, than = money(waiting.waiting_cost), "more" if waiting.pays else "less"
        yield f"Shorter waits would save {worth} a year in staff time, {than} than the plan costs."
    limit_s = lack.pool.thresholds.costly_wait_hours * 3600
    weekly = waits_over_time(lack.pool.scope, "week")[1].data["mean_wait_s"].drop_nulls()
    if long := (weekly > limit_s).sum():
        often = f"{long} of {words.count(len(weekly), 'week')}"
        yield f"The mean wait was over {words.duration(limit_s)} in {often}."
