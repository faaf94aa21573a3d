"""From "too few GPUs" to a costed choice between buying, upgrading and renting.

Every option is sized to meet the target in the replay, and costed as what it adds to a year's spending.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gpukit import _words as words
from gpukit._analysis.window import window
from gpukit._hardware.answer import Answer, given
from gpukit._hardware.cost import HOURS_PER_YEAR, OwnedCost, WaitingCost, waiting_cost
from gpukit._hardware.upgrade import Comparison
from gpukit._planning.pool import Pool, planned_pool, telemetry
from gpukit._planning.prices import Card, MissingPriceError, PriceList, UnknownCardError
from gpukit._planning.upgrade import compare_for, replay_notes, replayed
from gpukit._planning.waiting import overflow, person_hours
from gpukit._scope import Scope
from gpukit._verdict import Scenario
from gpukit._verdict.result import GpusNeeded
from gpukit._verdict.study import Progress

DEFAULT_NEW = "h100-sxm"


class Option(NamedTuple):
    option: str  # keep, buy, rent, mix, add or upgrade
    action: str
    on_time_share: float | None
    upfront: float = 0
    per_year: float = 0  # on top of today's, depreciation included
    low_per_year: float | None = None
    high_per_year: float | None = None


@dataclass(frozen=True, kw_only=True)
class Choice(Answer):
    best: str | None  # the cheapest option that meets the target
    options: pl.DataFrame
    waiting: WaitingCost | None  # a year of people's waiting against the best option


@dataclass
class _Shortage:
    scope: Scope
    pool: Pool
    prices: PriceList
    replay: Scenario
    needed: GpusNeeded
    growth: float
    progress: Progress | None
    notes: list[str]

    @cached_property
    def power_w(self) -> float | None:
        return telemetry(self.pool).power_w

    @cached_property
    def owned(self) -> OwnedCost:
        cost = self.prices.owned(self.pool.card, self.power_w)
        self.notes += [*self.prices.power_notes(self.pool.card, self.power_w), *cost.assumptions]
        return cost

    @property
    def share(self) -> float:
        return self.replay.on_time_share(self.needed.high)

    @property
    def lacking(self) -> tuple[float, float]:
        return max(self.needed.low - self.replay.gpus, 0), self.needed.high - self.replay.gpus

    def price(self, card: Card, gpus: float) -> float:
        return gpus * (self.prices.of(card).purchase or 0)

    def whole_nodes(self, gpus: float) -> float:
        return math.ceil(round(gpus / self.replay.node_size, 6)) * self.replay.node_size

    def buy(self) -> list[Option]:
        (least, most), card, year = self.lacking, self.pool.card, self.owned.per_gpu_year
        action = f"Buy {words.number(most)} more {card.name}"
        return [
            Option("buy", action, self.share, self.price(card, most), most * year, least * year, most * year)
        ]

    def rent(self) -> list[Option]:
        """Renting all that is lacking; and buying a part, where that beats both renting and buying all."""
        card, period, size = self.pool.card, window(self.pool.scope), self.replay.node_size
        peaks = [
            overflow(self.replay.jobs(gpus), period, self.replay.gpus, size)
            for gpus in (self.needed.low, self.needed.high)
        ]
        hourly = 0 if self.prices.of(card).purchase is None else self.owned.per_gpu_hour
        least, most = (
            self.prices.mix(card, np.minimum(peak, lacking), hourly)
            for peak, lacking in zip(peaks, self.lacking, strict=True)
        )
        self.notes += [
            "Rented GPUs are like your own, join the queue at once, and are paid in whole nodes and hours, or by "
            "the month where that is cheaper.",
            *most.assumptions,
        ]
        costs, used = most.cost_by_owned_gpus, words.share(float(np.mean(peaks[1] > 0)))
        action = f"Rent up to {words.number(self.lacking[1])} {card.name}, in {used} of the hours"
        options = [
            Option("rent", action, self.share, 0, costs[0], *sorted((least.cost_by_owned_gpus[0], costs[0])))
        ]
        own = min(range(0, len(costs), max(round(size), 1)), key=costs.__getitem__)
        if hourly and 0 < own < self.lacking[1]:
            action = f"Buy {own:,} more {card.name}, and rent the peaks"
            low = min(least.cost_per_year, costs[own])
            options.append(
                Option("mix", action, self.share, self.price(card, own), costs[own], low, costs[own])
            )
        return options

    def upgrade(self, new: Card, work: dict[str, Any]) -> list[Option]:
        """Adding new cards beside the old ones, and replacing them all."""
        speed, _ = compare_for(self.scope, self.pool, new.known(), **work)
        old_limit, limit = self.pool.card.known().tdp_w, new.known().tdp_w
        power_w = self.power_w * limit / old_limit if self.power_w and limit and old_limit else None
        year = self.prices.owned(new, power_w).per_gpu_year
        self.notes += [
            f"The {new.name} runs the work {speed.speedup:.1f}x as fast ({speed.low:.1f}-{speed.high:.1f}x), and "
            "draws the same share of its power limit.",
            *speed.assumptions,
            "Added cards of another model are counted by their speed, not replayed as a mixed pool.",
        ]
        least, most = self.lacking
        added, *ends = (
            self.whole_nodes(gpus / speedup)
            for gpus, speedup in ((most, speed.speedup), (least, speed.high), (most, speed.low))
        )
        action = f"Add {words.number(added)} {new.name}"
        add = Option("add", action, self.share, self.price(new, added), *(n * year for n in (added, *ends)))
        return [add, *self._replace_all(new, speed, year)]

    def _replace_all(self, new: Card, speed: Comparison, year: float) -> list[Option]:
        replay, best, worst = (
            replayed(self.scope, self.pool, self.progress, growth=self.growth, speedup=speedup)
            for speedup in (speed.speedup, speed.high, speed.low)
        )
        if (needed := replay.gpus_needed()) is None:
            self.notes.append(f"No number of {new.name} alone reaches the target.")
            return []
        parts = self.owned.parts_per_gpu_year
        saved = self.replay.gpus * (self.owned.per_gpu_year - parts["depreciation"])
        fewest, most = best.gpus_needed(), worst.gpus_needed()
        sizes = (needed.high, min((fewest or needed).low, needed.high), most and max(most.high, needed.high))
        self.notes.append(
            "Replacing the cards saves their running cost. They are not sold, and have years left."
        )
        return [
            Option(
                "upgrade",
                f"Replace all {words.number(self.replay.gpus)} with {needed.high:,} {new.name}",
                replay.on_time_share(needed.high),
                self.price(new, needed.high),
                *(size and size * year - saved for size in sizes),  # type: ignore[arg-type]
            )
        ]

    def waiting(self, nodes_cost: float) -> WaitingCost | None:
        site = self.prices.prices
        before, after = (person_hours(self.replay.jobs(gpus)) for gpus in (None, self.needed.high))
        if before is None or after is None or site.person_per_hour is None:
            self.notes.append(
                "People's waiting has no cost here: that takes user names, and `person_per_hour`."
            )
            return None
        cost = waiting_cost(
            hours_saved=max(before - after, 0) * HOURS_PER_YEAR / window(self.pool.scope).hours,
            person_per_hour=site.person_per_hour,
            nodes_cost=max(nodes_cost, 0),
            **given(blocked_share=site.blocked_share),
        )
        self.notes += cost.assumptions
        return cost


def choice(
    scope: Scope,
    prices: PriceList,
    *,
    new: str | None = DEFAULT_NEW,
    growth: float = 0,
    progress: Progress | None = None,
    **work: Any,
) -> Choice:
    pool = planned_pool(scope, progress)
    if growth == 0 and (verdict := pool.verdict(scope, progress)) and verdict.enough == "yes":
        keep = _keep(verdict.gpus, verdict.on_time_share)
        return _unspent(keep, f"Nothing needs buying. {' '.join(verdict.headline)}", pool.notes)
    replay = replayed(scope, pool, progress, growth=growth)
    needed, notes = replay.gpus_needed(), [*pool.notes, *replay_notes(replay)]
    keep = _keep(replay.gpus, replay.on_time_share())
    if needed is None:
        return replace(
            _unspent(keep, "No number of GPUs reaches the target. Buying is not the answer.", notes),
            best=None,
        )
    if needed.high <= replay.gpus:
        return _unspent(
            keep, f"Nothing needs buying. The target takes {words.count(needed.high, 'GPU')}.", notes
        )
    shortage = _Shortage(scope, pool, prices, replay, needed, growth, progress, [prices.note, *notes])
    ways: dict[str, Callable[[], list[Option]]] = {"Buying": shortage.buy, "Renting": shortage.rent}
    card = Card.named(prices.cards.gpu(new).id, prices.cards, on_hand=False) if new else None
    if card and card.name != pool.card.name:
        ways["Upgrading"] = lambda: shortage.upgrade(card, work)
    options, warnings = [], []
    for name, way in ways.items():
        try:
            options += way()
        except (MissingPriceError, UnknownCardError) as error:
            warnings.append(f"{name} is not costed. {error}")
    options.sort(key=lambda option: option.per_year)
    waiting = shortage.waiting(options[0].per_year) if options else None
    return Choice(
        best=options[0].option if options else None,
        options=_frame([keep, *options]),
        waiting=waiting,
        summary=_summary(shortage, options, waiting),
        warnings=(*_cheaper_first(scope, pool, growth), *warnings),
        assumptions=tuple(dict.fromkeys(shortage.notes)),
    )


def _frame(options: list[Option]) -> pl.DataFrame:
    schema = dict.fromkeys(Option._fields[:2], pl.String) | dict.fromkeys(Option._fields[2:], pl.Float64)
    return pl.DataFrame(options, schema=schema, orient="row")


def _keep(gpus: float | None, on_time_share: float | None) -> Option:
    return Option("keep", f"Keep the {words.count(gpus, 'GPU')}" if gpus else "Keep the GPUs", on_time_share)


def _unspent(keep: Option, summary: str, notes: Sequence[str]) -> Choice:
    return Choice(
        best="keep", options=_frame([keep]), waiting=None, summary=summary, assumptions=tuple(notes)
    )


def _cheaper_first(scope: Scope, pool: Pool, growth: float) -> list[str]:
    verdict = pool.verdict(scope)
    if verdict is None or verdict.enough == "no":
        return []
    return [
        f"The verdict{' before growth' if growth else ''} does not call for a purchase yet. {verdict.headline.action}"
    ]


def _summary(shortage: _Shortage, options: list[Option], waiting: WaitingCost | None) -> str:
    needed, prices = shortage.needed, shortage.prices
    size = f"{needed.low:,}-{needed.high:,}" if needed.low < needed.high else f"{needed.high:,}"
    grown = f"With {shortage.growth:+.0%} jobs, the" if shortage.growth else "The"
    lack = f"{grown} target takes {size} GPUs, and there are {words.number(shortage.replay.gpus)}."
    if not options:
        return f"{lack} No way to get there has a price yet."
    best = options[0]
    people = ""
    if waiting:
        people = f" The waiting that it ends is worth {prices.money(waiting.waiting_cost)} a year, "
        people += "more than it costs." if waiting.pays else "less than it costs."
    action = best.action[0].lower() + best.action[1:]
    return f"Cheapest: {action}, for {prices.money(best.per_year)} a year{prices.mark}. {lack}{people}"
