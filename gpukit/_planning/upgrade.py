"""Is an upgrade worth it, and up to what price?

Where the verdict adds GPUs, the new card competes with the cheapest way to add them. Otherwise it is compared
with the old card for each unit of work, which is what counts at the next purchase.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from gpukit import _text as words
from gpukit._checks import given
from gpukit._errors import MissingDataError
from gpukit._measures.catalogue import Gpu
from gpukit._measures.scope import optional
from gpukit._measures.usage import communication_share
from gpukit._planning.answer import Answer, applicable
from gpukit._planning.pool import Card, Pool, replay_notes, size_of
from gpukit._planning.prices import DEPRECIATION_YEARS, MissingPriceError, PriceList
from gpukit._planning.shortage import Option, Shortage, cheapest_first, shortage
from gpukit._planning.speedup import WORKLOADS, Comparison, compare_gpus
from gpukit._thresholds import Thresholds
from gpukit._verdict.cause import cause_named

_REPLAYS = {"case": pl.String, "speedup": pl.Float64, "on_time_share": pl.Float64, "gpus_needed": pl.Int64}
_IS = {"Yes": "is worth it", "No": "is not worth it", "Not now": "is not needed now"}


def _bottleneck(pool: Pool, communication: float | None) -> tuple[str | None, str]:
    """What holds the pool's work back, and the evidence."""
    for finding in pool.verdict.findings:
        costly = (finding.share or 0) >= pool.thresholds.waste_floor_share
        if costly and (bottleneck := cause_named(finding.cause).bottleneck):
            return bottleneck, finding.summary
    if communication and communication > pool.thresholds.communication_share:
        return "scaling", f"Training runs communicate for {words.share(communication)} of each step."
    dram, tensor = pool.telemetry.dram_share, pool.telemetry.tensor_share
    if dram is None:
        return None, "No bottleneck was measured: that takes samples of DRAM and tensor activity."
    if max(dram, tensor or 0) < Thresholds.limiting_activity_share:
        return None, "Neither memory nor tensor cores are near their limit, so no bottleneck stands out."
    activity = f"memory is active {words.share(dram)} of the time, and tensor cores {words.share(tensor)}"
    return "bandwidth" if dram > (tensor or 0) else "compute", f"While busy, {activity}."


def compare_for(pool: Pool, new: Gpu, **work: Any) -> tuple[Comparison, str | None]:
    """`compare_gpus` for the pool, and its bottleneck. Measurements fill in what `work` leaves out."""
    old, work = pool.card.known(), given(**work)
    serving, stalled = pool.workload == "inference", pool.telemetry.stalled_share
    steps = None if serving else optional(communication_share, pool.scope)
    logged = steps.share if steps else None
    kind, evidence = _bottleneck(pool, logged)
    measured = {
        "workload": "llm_decode" if serving else "llm_train",
        "bottleneck": kind,
        # An inference server that has no requests is idle, not stalled.
        "stalled_share": 0 if serving else min(stalled or 0, 0.99),
        "communication_share": min(logged or 0, 0.99),
        "across_nodes": True,
    }
    used: dict[str, Any] = measured | work
    used["communication_share"] *= 1 - used["stalled_share"]
    comparison = compare_gpus(old, new, **used)
    guess = f"{WORKLOADS[used['workload']]} at {comparison.move.precision}"
    notes = {
        f"The logs do not say what runs, so it is taken to be {guess}.": "workload" not in work,
        evidence: True,
        "No samples show how busy allocated GPUs are, so all of a job's time speeds up.": stalled is None,
    }
    if "measured_speedup" not in work:
        comparison = replace(comparison, assumptions=(*applicable(notes), *comparison.assumptions))
    return comparison, kind


class NewCard:
    """It draws the same share of its power limit as the old one. With no price, a year costs its running."""

    def __init__(self, prices: PriceList, comparison: Comparison, old_w: float | None = None) -> None:
        old, new = comparison.move.old, comparison.move.new
        power_w = old_w * new.tdp_w / old.tdp_w if old_w and new.tdp_w and old.tdp_w else None
        self.prices, self.comparison, self.old_w = prices, comparison, old_w
        self.card = Card(new.id, new, on_hand=False)
        self.purchase = prices.of(self.card).purchase
        self.per_gpu_year = prices.owned(self.card, power_w, bought=self.purchase is not None).per_gpu_year

    def options(self, lack: Shortage) -> list[Option]:
        """Adding new cards beside the old ones, and replacing them all."""
        speed, node = self.comparison, lack.replay.model.node_size
        lack.warnings += speed.warnings
        lack.notes += [
            f"The {self.card.label} runs the work {speed.speedup:.1f}x as fast "
            f"({speed.low:.1f}-{speed.high:.1f}x), and draws the same share of its power limit.",
            *speed.assumptions,
            "Added cards of another model are counted by their speed, not replayed as a mixed pool.",
        ]

        def option(name: str, step: str, counts: list[Any], saved: float = 0) -> Option:
            costs = (count and count * self.per_gpu_year - saved for count in counts)
            return lack.option(name, step, counts[0], counts[0] * (self.purchase or 0), *costs)

        ratios = lack.most / speed.speedup, lack.least / speed.high, lack.most / speed.low
        added = [math.ceil(round(gpus / node, 6)) * node for gpus in ratios]
        add = option("add", f"Add {words.number(added[0])} {self.card.label}", added)
        speeds = speed.speedup, speed.high, speed.low
        size, best, worst = (size_of(lack.pool.replay(growth=lack.growth, speedup=each)) for each in speeds)
        if size is None:
            lack.notes.append(f"No number of {self.card.label} alone reaches the target.")
            return [add]
        lack.notes.append("Replaced cards are switched off, not sold. The new pool fits the largest job.")
        running = lack.prices.owned(lack.pool.card, lack.pool.telemetry.power_w, bought=False).per_gpu_year
        counts = [size.high, min((best or size).low, size.high), worst and max(worst.high, size.high)]
        step = f"Replace all {words.number(lack.today)} with {words.number(size.high)} {self.card.label}"
        swap = option("upgrade", step, counts, lack.today * running)
        return [add, swap._replace(on_time_share=size.on_time_share)]


class Worth(NamedTuple):
    answer: str  # Yes, No, Not now or Unknown
    reason: str
    break_even: float | None = None  # the purchase price of one GPU below which it pays


@dataclass(frozen=True, kw_only=True)
class Upgrade(Answer):
    comparison: Comparison
    worth: Worth
    replays: pl.DataFrame  # case, speedup, on_time_share, gpus_needed; empty where nothing can be replayed
    bottleneck: str | None = None  # as measured: memory, bandwidth, scaling, compute or host


def upgrade(pool: Pool, prices: PriceList, name: str, **work: Any) -> Upgrade:
    (speed, bottleneck), enough = compare_for(pool, pool.cards.gpu(name), **work), pool.verdict.enough
    new = NewCard(prices, speed, pool.telemetry.power_w)
    worth = _worth(new, shortage(pool, prices) if enough == "no" else None)
    if worth.answer == "Yes" and enough != "no" and speed.outcome != "memory_limited":
        answer, why = "Not now", "The verdict calls for no purchase."
        if enough == "unknown":
            answer, why = "Unknown", "The logs cannot show whether you need more."
        worth = Worth(answer, f"{why} {worth.reason}", worth.break_even)
    try:
        replays, notes = _replays(pool, speed), replay_notes(pool.replay())
        shares = {ratio: words.share(share) for ratio, share in replays["speedup", "on_time_share"].rows()}
        said = f"A one-for-one swap would start {shares[speed.speedup]} of jobs on time, against {shares[1]}."
    except MissingDataError as error:
        why = "An inference pool has no queue." if pool.workload == "inference" else error.message
        replays, notes, said = pl.DataFrame(schema=_REPLAYS), [], f"Nothing was replayed. {why}"
    return Upgrade(
        comparison=speed,
        bottleneck=bottleneck,
        worth=worth,
        replays=replays,
        summary=f"The {_summary(new, worth)} {said}",
        warnings=speed.warnings,
        assumptions=(prices.note, *speed.assumptions, *notes, *pool.notes),
    )


def between(old: str, name: str, prices: PriceList, **work: Any) -> Upgrade:
    """Any two cards, with no logs."""
    speed = compare_gpus(prices.cards.gpu(old), prices.cards.gpu(name), **work)
    worth = _worth(new := NewCard(prices, speed))
    return Upgrade(
        comparison=speed,
        worth=worth,
        replays=pl.DataFrame(schema=_REPLAYS),
        summary=f"In place of a new {speed.move.old.label}, the {_summary(new, worth)} That compares the "
        "cards, and does not say that you need more.",
        warnings=speed.warnings,
        assumptions=(prices.note, *speed.assumptions),
    )


def _summary(new: NewCard, worth: Worth) -> str:
    headline, prices = f"{new.card.label} {_IS.get(worth.answer, 'may be worth it')}", new.prices
    if worth.break_even:
        price = "has no price yet" if new.purchase is None else f"costs {prices.money(new.purchase)} a GPU"
        when = "at the next purchase " * (worth.answer == "Not now")
        pays = f"{when}would pay off below {prices.money(worth.break_even)}"
        headline += f": it {price}, and {pays}{prices.mark}"
    return f"{headline}. {worth.reason} {new.comparison.summary}"


def _replays(pool: Pool, speed: Comparison) -> pl.DataFrame:
    cases = {speed.low: "new, at worst", speed.high: "new, at best"}
    cases |= {speed.speedup: "new", 1: "the same cards"}
    rows = []
    for speedup, case in sorted(cases.items()):
        size = size_of(replay := pool.replay(speedup=speedup))
        rows.append((case, speedup, replay.as_configured.on_time_share(), size and math.ceil(size.high)))
    return pl.DataFrame(rows, schema=_REPLAYS, orient="row")


def _worth(new: NewCard, lack: Shortage | None = None) -> Worth:
    speed, old, prices, money = new.comparison, new.comparison.move.old, new.prices, new.prices.money
    if old.id == new.card.name:
        return Worth("No", "It is the same card.")
    if speed.blocked:
        return Worth("No", "It does not relieve what holds the work back, at any price.")
    if speed.outcome == "memory_limited":
        return Worth("Yes", "The work needs its memory, which today's card lacks at any price.")
    if lack and (rival := lack.ways[0]).per_year is not None:
        # What each way could spend on one new GPU a year, and still match the plan.
        gaps = {way: (rival.per_year - (way.per_year or 0)) / way.bought_gpus for way in new.options(lack)}
        way, gap = cheapest_first(list(gaps))[0], max(gaps.values())
        said = f"The plan costs {money(rival.per_year)} a year: {words.lower(rival.action)}."
        own = f" It costs {money(way.per_year)} a year to {words.lower(way.action)}."
    else:
        try:
            same = speed.speedup * prices.owned(Card(old.id, old), new.old_w).per_gpu_year
        except MissingPriceError as error:
            return Worth("Unknown", str(error))
        gap = same - new.per_gpu_year
        said = f"One does the work of {speed.speedup:.1f} {old.label}, which cost {money(same)} a year."
        own = f" It costs {money(new.per_gpu_year)} a year."
    # With no price, the year's cost has not counted the resale value yet.
    start = (prices.of(new.card).resale or 0) if new.purchase is None else new.purchase
    even = start + gap * (prices.prices.depreciation_years or DEPRECIATION_YEARS)
    said += own * (new.purchase is not None)
    if even <= 0:
        return Worth("No", f"{said} Its running cost alone is higher{prices.mark}, so no price would do.", 0)
    return Worth("Unknown" if new.purchase is None else "Yes" if gap > 0 else "No", said, even)
