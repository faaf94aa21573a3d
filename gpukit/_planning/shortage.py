"""The GPUs that a pool lacks, and what it costs to buy them, rent them, or go on waiting."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from gpukit import _text as words
from gpukit._checks import check_non_negative, check_share, given
from gpukit._planning.answer import Answer
from gpukit._planning.own_or_rent import hourly_gpus, priced_mix
from gpukit._planning.pool import Pool, size_of
from gpukit._planning.prices import HOURS_PER_YEAR, MissingPriceError, PriceList
from gpukit._replay.sizing import Size
from gpukit._verdict.what_if import Scenario

_BLOCKED_SHARE = 0.1  # of the time that a person has a job waiting, the part lost as paid work


@dataclass(frozen=True, kw_only=True)
class WaitingCost(Answer):
    hours_saved: float
    waiting_cost: float  # of the waiting that the nodes would end
    pays: bool
    break_even_per_hour: float | None  # what an hour's wait must cost for the nodes to pay


def waiting_cost(
    *, hours_saved: float, person_per_hour: float, nodes_cost: float, blocked_share: float = _BLOCKED_SHARE
) -> WaitingCost:
    """Waiting's cost against more nodes."""
    check_non_negative(hours_saved=hours_saved, person_per_hour=person_per_hour, nodes_cost=nodes_cost)
    check_share(blocked_share=blocked_share)
    cost = hours_saved * blocked_share * person_per_hour
    return WaitingCost(
        hours_saved=hours_saved,
        waiting_cost=cost,
        pays=cost > nodes_cost,
        break_even_per_hour=nodes_cost / hours_saved if hours_saved else None,
        summary=f"The waiting costs {words.money(cost, '')}, and the nodes {words.money(nodes_cost, '')}: "
        f"they {'pay' if cost > nodes_cost else 'do not pay'} for themselves in people's time alone.",
        assumptions=(f"{words.share(blocked_share)} of a person's waiting is lost as paid work.",),
    )


class Option(NamedTuple):
    """A cost that has no price is None."""

    option: str  # keep, fix, spare, buy, rent, mix, add or upgrade
    action: str
    on_time_share: float | None
    bought_gpus: float = 0
    upfront: float | None = 0
    per_year: float | None = 0  # on top of today's, depreciation included
    low_per_year: float | None = None
    high_per_year: float | None = None
    rent_per_year: float = 0  # a part of `per_year`


def cheapest_first(options: list[Option]) -> list[Option]:
    return sorted(options, key=lambda option: math.inf if option.per_year is None else option.per_year)


class Shortage:
    """A pool that lacks from `least` to `most` GPUs. Working out an option adds to `notes` and `warnings`."""

    def __init__(self, pool: Pool, prices: PriceList, replay: Scenario, size: Size) -> None:
        self.pool, self.prices, self.replay, self.size = pool, prices, replay, size
        self.today, self.growth = replay.model.gpus, replay.what_if.growth
        self.least, self.most = max(size.low - self.today, 0), size.high - self.today
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def option(self, name: str, step: str, *figures: Any) -> Option:
        steps = [step, *(fix.order for fix in self.replay.fixes)]
        return Option(name, words.listing(steps, len(steps)), self.size.on_time_share, *figures)

    @cached_property
    def ways(self) -> list[Option]:
        """Buying the lacking GPUs, renting them, and some of each if that beats both. Cheapest first."""
        most, prices, card = self.most, self.prices, self.pool.card
        add, purchase, year = f"Add {words.count(most, 'GPU')}", prices.of(card).purchase, 0.0
        try:
            owned = prices.owned(card, self.pool.telemetry.power_w)
            self.notes += owned.assumptions
            year = owned.per_gpu_year
            costs = (most * (purchase or 0), most * year, self.least * year, most * year)
            ways = [self.option("buy", f"{add} (buy all)", most, *costs)]
        except MissingPriceError as error:
            self.warnings.append(f"Buying is not costed. {error}")
            ways = [self.option("buy", add, most, None, None)]
        if prices.of(card).rental_per_hour is None:
            self.warnings.append("Renting is not costed: that takes a `rental_per_hour` price.")
            return ways
        hour = year / HOURS_PER_YEAR
        low, mix = (
            priced_mix(prices, card, (hourly_gpus(self.replay, gpus) - self.today).clip(0), hour)
            for gpus in (self.size.low, self.size.high)
        )
        self.notes += [
            "Rented GPUs are like your own, join the queue at once, and are paid in whole nodes "
            "and hours, or by the month where that is cheaper.",
            *mix.assumptions,
        ]
        rent, own = mix.cost_by_owned_gpus[0], mix.own_gpus
        ends = sorted((low.cost_by_owned_gpus[0], rent))
        ways.append(self.option("rent", f"{add} (rent as needed)", 0, 0, rent, *ends, rent))
        if purchase and 0 < own < most:
            step = f"{add} (buy {own:,}, rent up to {words.number(most - own)})"
            cost = mix.cost_per_year
            ends = sorted((low.cost_per_year, cost))
            ways.append(self.option("mix", step, own, own * purchase, cost, *ends, cost - own * year))
        return cheapest_first(ways)

    @property
    def advice(self) -> str:
        """The cheapest way and, unless that is to buy them all, why not."""
        first, prices, needed = self.ways[0], self.prices, self.pool.verdict.gpus_needed
        if first.per_year is None:
            return f"{first.action}."
        said = f"{first.action}, for {prices.money(first.per_year)} a year{prices.mark}."
        buy = next(way for way in self.ways if way.option == "buy")
        if buy is first or buy.per_year is None:
            return said
        used = needed.added_allocated_share if needed and not self.growth else None
        why = "" if used is None else f": they would be allocated only {words.share(used)} of the time"
        return f"{said} Buying them all would cost {prices.money(buy.per_year)} a year{why}."

    def waiting(self, nodes_cost: float) -> WaitingCost | None:
        site, hours = self.prices.prices, self.replay.decision.pool.hours.hours
        before = person_hours(self.replay.as_configured.jobs())
        after = person_hours(self.replay.jobs(self.size.high))
        if before is None or after is None or site.person_per_hour is None or not hours:
            self.notes.append("Waiting is not costed: that needs user names and `person_per_hour`.")
            return None
        cost = waiting_cost(
            hours_saved=max(before - after, 0) * HOURS_PER_YEAR / hours,
            person_per_hour=site.person_per_hour,
            nodes_cost=max(nodes_cost, 0),
            **given(blocked_share=site.blocked_share),
        )
        self.notes += cost.assumptions
        return cost


def person_hours(jobs: pl.DataFrame) -> float | None:
    """The time in which each user had a job waiting, however many. None if the jobs name no users."""
    if not jobs["user_name"].count():
        return None
    start = pl.col("started_at").dt.epoch("ms") / 1000
    spells = jobs.select("user_name", since=start - pl.col("queue_wait_s"), until=start).drop_nulls()
    counted_to = pl.col("until").cum_max().shift().over("user_name")
    fresh = (pl.col("until") - pl.max_horizontal("since", counted_to)).clip(0)
    return float(spells.sort("since").select(fresh.sum()).item()) / 3600


def shortage(pool: Pool, prices: PriceList, growth: float = 0) -> Shortage | None:
    """With no growth there is one only if the verdict's plan or its runner-up adds GPUs."""
    if not growth and max(map(pool.added_by, (pool.verdict.plan, pool.verdict.runner_up))) <= 0:
        return None
    size = size_of(replay := pool.replay(growth=growth))
    return Shortage(pool, prices, replay, size) if size and size.high > replay.model.gpus else None
