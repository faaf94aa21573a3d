"""Own, commit or rent: the cheapest way to serve an hourly demand, such as a pool's under its plan.

Think of the demand as layers, one GPU thick. A layer is owned for the whole period, or month by month either
committed or rented by the hour. Lower layers are used more, so the owned ones are a base.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from gpukit import _text as words
from gpukit._checks import check_non_negative, check_part, check_positive, given
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.allocation import allocation
from gpukit._measures.demand import demand_curve, is_steady
from gpukit._measures.scope import Scope
from gpukit._planning.answer import Answer, applicable
from gpukit._planning.pool import Card, Pool, replay_notes
from gpukit._planning.prices import HOURS_PER_YEAR, PriceList
from gpukit._replay.world import Floats
from gpukit._verdict.what_if import Scenario

_HOURS_PER_MONTH = HOURS_PER_YEAR // 12
_USUAL_COMMITTED_SHARE = 0.65
_MOST_GPUS = 10**6
_SOME_OF_EACH = "own the base and rent the peaks"
_INFERENCE = "Inference holds its GPUs whatever the load; scaling down at quiet times would favour renting."
_WANTED = "Demand is what jobs would have held had each started at once, which is stricter than the target."
_ALLOCATED = "Demand is what was allocated. With no job history, work that had to wait is hidden."


@dataclass(frozen=True, kw_only=True)
class Mix(Answer):
    own_gpus: int
    committed_gpus: float  # in the mean month
    rented_gpu_hours_per_year: float
    cost_per_year: float
    all_owned_per_year: float  # enough for the peak
    all_rented_per_year: float
    break_even_share: float  # of the time that a GPU must be used for owning to beat renting by the hour
    commit_break_even_share: float  # the same for a commitment, within its month
    cost_by_owned_gpus: tuple[float, ...]  # a year's cost with 0, 1, ... GPUs owned, and the rest hired


def own_or_rent(
    *,
    demand: ArrayLike,
    owned_per_hour: float,
    rental_per_hour: float,
    committed_per_hour: float | None = None,
    transfer_per_gpu_hour: float = 0,
    lost_work_share: float = 0,
) -> Mix:
    """The cheapest mix for an hourly GPU demand."""
    check_non_negative(owned_per_hour=owned_per_hour, transfer_per_gpu_hour=transfer_per_gpu_hour)
    check_positive(rental_per_hour=rental_per_hour, **given(committed_per_hour=committed_per_hour))
    check_part(lost_work_share=lost_work_share)
    hourly = _checked(demand)
    committed = committed_per_hour or _USUAL_COMMITTED_SHARE * rental_per_hour
    rental = rental_per_hour / (1 - lost_work_share)
    layers, yearly = math.ceil(hourly.max()), HOURS_PER_YEAR / len(hourly)

    months = np.array_split(hourly, max(round(len(hourly) / _HOURS_PER_MONTH), 1))
    length = np.array([[len(month)] for month in months])
    used = np.array([_hours_by_layer(month, layers) for month in months])
    commits = committed * length < rental * used
    hired = (np.where(commits, committed * length, rental * used) + transfer_per_gpu_hour * used).sum(axis=0)
    hired_above = np.append(np.cumsum(hired[::-1])[::-1], 0)
    costs = yearly * (owned_per_hour * len(hourly) * np.arange(layers + 1) + hired_above)

    own = int(costs.argmin())
    committed_gpus = float((commits * length)[:, own:].sum() / len(hourly))
    rented = float((used * ~commits)[:, own:].sum() * yearly)
    break_even = owned_per_hour / (rental + transfer_per_gpu_hour)
    stated = {
        "The demand repeats as it is, and each month's is known in time to commit for it.": True,
        f"A commitment costs the usual {_USUAL_COMMITTED_SHARE:.0%} of the rent.": not committed_per_hour,
        "Data transfer is not priced, so renting looks cheaper than it is.": not transfer_per_gpu_hour,
        "No rented work is lost to reclaimed instances.": not lost_work_share,
    }
    return Mix(
        own_gpus=own,
        committed_gpus=committed_gpus,
        rented_gpu_hours_per_year=rented,
        cost_per_year=float(costs[own]),
        all_owned_per_year=float(costs[-1]),
        all_rented_per_year=float(hourly.sum() * yearly * (rental + transfer_per_gpu_hour)),
        break_even_share=break_even,
        commit_break_even_share=committed / rental,
        cost_by_owned_gpus=tuple(costs.tolist()),
        summary=_summary(own, committed_gpus, rented, break_even),
        assumptions=applicable(stated),
    )


def _checked(demand: ArrayLike) -> NDArray[np.float64]:
    wanted = "`demand` must list the GPUs wanted in each hour"
    try:
        hourly = np.asarray(demand, dtype=float)
    except (TypeError, ValueError):
        raise UsageError(f"{wanted}, as numbers.") from None
    if hourly.ndim != 1 or not hourly.size:
        raise UsageError(f"{wanted}, for one hour at least.")
    if (wrong := hourly[~((hourly >= 0) & (hourly <= _MOST_GPUS))]).size:
        raise UsageError(f"{wanted}, from 0 to {_MOST_GPUS:,}, and it holds {wrong[0]:g}.")
    return hourly


def _hours_by_layer(hourly: NDArray[np.float64], layers: int) -> NDArray[np.float64]:
    """The hours of use of the first GPU, the second, and so on. A demand of 2.5 uses half of the third."""
    whole = hourly.astype(int)
    ending_at = np.bincount(whole, minlength=layers + 1)
    partly = np.bincount(whole, weights=hourly - whole, minlength=layers + 1)
    return (len(hourly) - np.cumsum(ending_at, dtype=np.float64) + partly)[:layers]


def _summary(own: int, committed: float, rented: float, break_even: float) -> str:
    parts = {
        f"own {words.count(own, 'GPU')}": own,
        f"commit to {words.count(round(committed, 1), 'GPU')} in an average month": committed,
        f"rent {words.number(rented)} GPU-hours a year": rented,
    }
    said = f"Cheapest: {words.listing(applicable(parts)) or 'no GPU at all'}."
    if break_even > 1:
        return f"{said} Owning costs more than renting even for a GPU that never idles."
    return f"{said} Owning beats hourly rent for a GPU used over {words.share(break_even)} of the time."


def priced_mix(prices: PriceList, card: Card, demand: ArrayLike, owned_per_hour: float) -> Mix:
    return own_or_rent(
        demand=demand,
        owned_per_hour=owned_per_hour,
        rental_per_hour=prices.required(card, "rental_per_hour"),
        committed_per_hour=prices.of(card).committed_per_hour,
        transfer_per_gpu_hour=prices.prices.transfer_per_gpu_hour or 0,
        lost_work_share=prices.prices.lost_work_share or 0,
    )


def hourly_gpus(replay: Scenario, gpus: float) -> Floats:
    """The GPUs to have in each hour, in whole nodes, for the pool to work as one of `gpus` does."""
    model, hours = replay.model, replay.decision.pool.hours
    assert hours.since and hours.hours
    edges_s = hours.since.timestamp() + 3600 * np.arange(max(round(hours.hours), 1) + 1)
    # To a pool that starts with none, every GPU is an added one.
    _, peaks = replay.sweep.added_gpus_held(gpus, gpus, edges_s)
    return (model.gpus + np.ceil((peaks - model.gpus) / model.node_size) * model.node_size).clip(0, gpus)


def wanted(scope: Scope, step: str) -> pl.DataFrame:
    """The demand curve with `gpus`: what jobs would have held had none waited, else what was held."""
    curve = demand_curve(scope, step).data
    curve = curve.with_columns(gpus=pl.coalesce("wanted_gpus", "allocated_gpus").clip(0)).drop_nulls("gpus")
    if curve.is_empty():
        raise MissingDataError("The logs do not say how many GPUs were in use.")
    return curve


def cheapest_mix(pool: Pool, prices: PriceList) -> tuple[Mix, Floats]:
    """The mix as if the pool owned no GPUs yet, and the demand by the hour."""
    cost, verdict = prices.owned(pool.card, pool.telemetry.power_w), pool.verdict
    plan, today = verdict.plan or verdict.spare, verdict.gpus
    gpus = plan.gpus if plan else None
    try:
        replay = pool.replay()
        gpus = gpus or replay.model.gpus
        demand = hourly_gpus(replay, gpus)
        peaks = f"Demand is each hour's peak, in whole nodes, on {words.count(gpus, 'GPU')}."
        basis = [peaks, *replay_notes(replay)]
    except MissingDataError:
        curve = wanted(pool.scope, "hour")
        demand, basis = curve["gpus"].to_numpy(), [_WANTED if curve["wanted_gpus"].count() else _ALLOCATED]
    mix = priced_mix(prices, pool.card, demand, cost.per_gpu_hour)
    said = (
        mix.summary,
        f"The mix costs {prices.money(mix.cost_per_year)} a year{prices.mark}.",
        _against_plan(mix.own_gpus, today, gpus) if today else "",
        _rule_of_thumb(pool, mix, demand.max()),
    )
    notes = (
        *pool.notes,
        prices.note,
        *[_INFERENCE] * (pool.workload == "inference"),
        *basis,
        f"An owned GPU costs {prices.money(cost.per_gpu_hour)} an hour, as if all were bought new.",
        *mix.assumptions,
        *cost.assumptions,
    )
    return replace(mix, summary=" ".join(filter(None, said)), assumptions=notes), demand


def _against_plan(own: int, today: float, planned: float | None) -> str:
    have = f"You have {words.count(today, 'GPU')}"
    if planned is None:
        return f"{have}. No replay tests this mix, so it is no size to buy."
    if planned > today:
        buy = max(own - today, 0)
        split = f"{words.number(buy) if buy else 'none'}{' and rent the rest' * (today + buy < planned)}"
        return f"{have}, and the verdict adds {words.number(planned - today)}: of those, buy {split}."
    enough = f"finds that {words.number(planned)} would do" if planned < today else "adds none"
    return f"{have}, and the verdict {enough}. This is how many are worth owning when they are renewed."


def _rule_of_thumb(pool: Pool, mix: Mix, peak: float) -> str:
    share, limits = allocation(pool.scope).allocated_share, pool.thresholds
    if share is None:
        return ""
    basis, advice = f"At {words.share(share)} allocated", _SOME_OF_EACH
    if share < limits.rent_below_share:
        advice = "rent"
    elif share > limits.own_above_share:
        # One burst can keep a pool allocated for weeks, so a high share alone is no reason to own.
        steady = is_steady(pool.scope)
        if steady is None:
            return f"{basis}, the rule of thumb is to own if demand is steady. The logs cannot tell that yet."
        basis += f", with {'steady' if steady else 'uneven'} demand"
        advice = "own" if steady else advice
    priced = "rent" if not mix.own_gpus else "own" if mix.own_gpus >= peak else _SOME_OF_EACH
    differs = " It ignores your prices, so follow the mix." * (priced != advice)
    return f"{basis}, the rule of thumb says: {advice}.{differs}"
