"""Each selected pool taken to its verdict, and the fleet's verdict from theirs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from gpukit import _recipes
from gpukit import _text as words
from gpukit._measures.allocation import allocation, over_capacity
from gpukit._measures.cache import remembered
from gpukit._measures.scope import Scope, optional
from gpukit._measures.waits import wait_summary
from gpukit._replay.calibration import calibrate, load_engine
from gpukit._replay.history import load_history, siblings
from gpukit._replay.model import Model
from gpukit._thresholds import Thresholds
from gpukit._verdict import without_replay
from gpukit._verdict.cause import NotChecked, costliest_first
from gpukit._verdict.decision import Decision, decide_on
from gpukit._verdict.from_jobs import judge
from gpukit._verdict.pool import open_pools
from gpukit._verdict.presenter import yes
from gpukit._verdict.result import GpusNeeded, Headline, Verdict


def decide(scope: Scope) -> Verdict:
    return assess(scope)[0]


@remembered
def assess(scope: Scope) -> tuple[Verdict, list[Decision]]:
    """The verdict, and the decision on each pool that was replayed."""
    history = cache(partial(load_history, scope))
    calibration = cache(lambda cluster, pools: calibrate(history(cluster, pools)))
    # Everything is read first, so that the database is not held while the replays run.
    verdicts, to_replay, decisions = [], [], []
    with scope.database.reading():
        for pool in open_pools(scope):
            if verdict := without_replay.judge(pool):
                verdicts.append(verdict)
                continue
            load_engine()
            history(pool.cluster, pools := siblings(scope, pool.cluster, pool.name))
            excess = over_capacity(pool.scope.whole_pools()).data["excess_share"].sum()
            to_replay.append((pool, pools, excess > Thresholds.overfull_share))
    for pool, pools, overfull in to_replay:
        index, gpus, constant = pools.index(pool.name), pool.hours.gpus or 0, not pool.hours.growth_gpu_hours
        model = Model(calibration(pool.cluster, pools), index, gpus, constant=constant, overfull=overfull)
        decisions.append(decide_on(pool, model))
    return _combine(scope, [*verdicts, *map(judge, decisions)]), decisions


def _combine(scope: Scope, pools: Sequence[Verdict]) -> Verdict:
    if not pools:
        empty = "The database holds no GPU jobs or samples.", f"Export and ingest the jobs: {_recipes.JOBS}"
        unmatched = "No GPU job or sample matches these filters.", "Widen them."
        reason, action = unmatched if scope.selection.given() else empty
        said = Headline("Unknown: there is nothing to judge.", reason, action)
        gaps = tuple(NotChecked(cause, log.needs, log.why) for cause, log in without_replay.no_jobs().items())
        return Verdict(headline=said, enough="unknown", cause="unknown", confidence="None.", not_checked=gaps)
    if len(pools) == 1:
        return replace(pools[0], pools=tuple(pools))
    ranked = worst_first(sorted(pools, key=lambda pool: (pool.cluster, pool.pool)))
    worst = ranked[0]
    waits, hours = optional(wait_summary, scope), optional(allocation, scope.whole_pools())
    judged = [worst, *(pool for pool in ranked if pool.enough != "unknown")]
    met = [pool.target_met for pool in judged if pool.target_met is not None]
    return replace(
        worst,
        headline=_headline(ranked),
        cluster=worst.cluster if len({pool.cluster for pool in pools}) == 1 else None,
        pool=None,
        since=hours.since if hours else None,
        until=hours.until if hours else None,
        gpus=hours.gpus if hours else None,
        target_met=all(met) if met else None,
        on_time_share=waits.on_time_share if waits else None,
        allocated_share=hours.allocated_share if hours else None,
        gpus_needed=_gpus_needed(ranked),
        findings=costliest_first(finding for pool in ranked for finding in pool.findings),
        remedies=tuple(remedy for pool in ranked for remedy in pool.remedies),
        signs=tuple(sign for pool in ranked for sign in pool.signs),
        warnings=tuple(dict.fromkeys(warning for pool in ranked for warning in pool.warnings)),
        not_checked=tuple(check for pool in ranked for check in pool.not_checked),
        pools=tuple(ranked),
    )


def _headline(ranked: Sequence[Verdict]) -> Headline:
    """The worst pool's headline, saying which pool that is."""
    worst = ranked[0]
    answer, reason, action = worst.headline
    alike = [pool.pool for pool in ranked[1:] if (pool.enough, pool.cause) == (worst.enough, worst.cause)]
    unjudged = [pool.pool for pool in ranked if pool.enough == "unknown"]
    if worst.enough == "yes":
        condition = answer.partition(" enough")[2].removesuffix(".")
        answer = yes(sum(pool.gpus or 0 for pool in ranked if pool.enough == "yes") or None, condition)
        if worst.target_met is not None:
            reason = f"In pool {worst.pool}, {words.lower(reason)}"
    else:
        answer = answer.replace(": ", f": in pool {worst.pool}, ", 1)
    if alike and worst.cause not in ("none", "unknown"):
        reason += f" The same cause is at work in {words.listing(alike, 3)}."
    if unjudged and worst.enough != "unknown":
        answer += f" Not judged: {words.listing(unjudged, 3)}."
    return Headline(answer, reason, action)


def worst_first(pools: Sequence[Verdict]) -> list[Verdict]:
    """A small pool that cannot be judged does not hide the answer for the rest."""
    total = sum(pool.gpus or 0 for pool in pools) or 1
    unjudged = sum(pool.gpus or 0 for pool in pools if pool.enough == "unknown") / total

    def rank(pool: Verdict) -> tuple[int, bool, float]:
        weighty = pool.trust == "red" or (pool.gpus or 0) / total >= Thresholds.troubled_pool_share
        unknown, missed = pool.enough == "unknown", pool.target_met is False
        strained = pool.target_met is None and pool.cause == "unknown" and bool(pool.evidence)
        standings = (  # the first that holds counts
            pool.enough == "no",
            pool.enough == "marginal",
            unknown and weighty and missed,
            pool.enough == "yes" and missed,
            # A strain that nothing explains must not hide another pool's measured miss and its cure.
            unknown and weighty and strained,
            unknown and unjudged > Thresholds.unjudged_share,
            pool.enough == "yes",
            unknown,
        )
        at_stake = sum(finding.gpu_hours or 0 for finding in pool.findings if finding.cause == pool.cause)
        return standings.index(True), pool.cause in ("none", "unknown"), -(at_stake or pool.gpus or 0)

    return sorted(pools, key=rank)


def _gpus_needed(ranked: Sequence[Verdict]) -> GpusNeeded | None:
    """All that is installed, and what each pool lacks. Pools that are to be merged lack it only once.

    The shares are those of the worst pool.
    """
    short = [pool for pool in ranked if pool.enough in ("no", "marginal")]
    if (worst := ranked[0].gpus_needed) is None or any(pool.gpus_needed is None for pool in short):
        return None
    lacking: dict[object, tuple[float, float]] = {}
    assumes: list[str] = []
    for pool in ranked:
        if (needed := pool.gpus_needed) and pool.gpus:
            merged = "pool_walls" in needed.assumes
            # One pool's spare GPUs do not make up for another's lack.
            least = -math.inf if ranked[0].enough == "yes" and not merged else 0
            key = (pool.cluster, None if merged else pool.pool)
            low, high = lacking.get(key, (least, least))
            lacking[key] = max(low, needed.low - pool.gpus), max(high, needed.high - pool.gpus)
            assumes += needed.assumes
    installed = sum(pool.gpus or 0 for pool in ranked)
    low, high = (round(installed + sum(ends)) for ends in zip(*lacking.values(), strict=True))
    return replace(worst, low=low, high=high, assumes=tuple(dict.fromkeys(assumes)))
