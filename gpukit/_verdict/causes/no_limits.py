"""Nothing keeps the heaviest users, accounts or jobs from filling the pool. It takes an export to know so."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpukit import _text as words
from gpukit._replay.changes import Change, capping_users, limiting_time, setting_quota
from gpukit._replay.model import Model
from gpukit._replay.world import Floats, Mask
from gpukit._thresholds import Thresholds
from gpukit._verdict.queue import Fix, QueueCause, Waited, best_of, held_up


def examine(waited: Waited) -> Fix | None:
    pool, model, history = waited.pool, waited.model, waited.history
    if not history.policy.scheduler or not model.trust.tested or pool.target_met:
        return None
    held = waited.held_by(own := history.ran_in(model.pool))
    summary = "Many jobs wait behind the heaviest use, which nothing holds back."
    evidence = ["A new limit moves the waiting to those that it binds."]
    found = waited.finding(summary, evidence, gpu_hours=held_up(model), by_job=held)
    fixes = tuple(
        Fix(replace(found, advice=f"{words.capital(action)}."), change, action, setting, direct=False)
        for change, action, setting in _new_limits(model, own, held / (pool.hours.hours or 1))
    )
    best = best_of(model, fixes)
    return best and replace(best, rivals=fixes)


def _new_limits(model: Model, own: Mask, mean: Floats) -> Iterator[tuple[Change, str, dict[str, object]]]:
    """None is so low that a job could never start, or that its owner would fall ever further behind."""
    history, site, size = model.history, model.history.policy, model.node_size

    def level(share: float, bound: Mask, mean_gpus: float) -> int:
        keeps_up = math.ceil(mean_gpus / Thresholds.imposed_use_share / size) * size
        return math.ceil(max(share * model.gpus // size * size, history.asked.gpus[bound].max(), keeps_up))

    heaviest = np.bincount(history.asked.user, mean).max()
    caps = {level(share, own, heaviest) for share in Thresholds.imposed_shares}
    for cap in (cap for cap in sorted(caps, reverse=True) if cap < model.gpus):
        change = capping_users(site, model.limits, model.pool, cap)
        yield change, f"cap each user at {words.count(cap, 'GPU')}", {"max_gpus_per_user": cap}
    for name in history.costliest("account", mean, limit=1):
        theirs = own & np.isin(history.asked.role, site.under(name))
        quota = level(Thresholds.imposed_shares[0], theirs, mean[theirs].sum())
        if quota < model.gpus and not any(limit.name == name for limit in model.limits):
            action = f"give account {name} a quota of {words.count(quota, 'GPU')}"
            yield setting_quota(site, (), name, quota), action, {"account_gpus": {name: quota}}
    run_s = history.asked.run_s[own]
    hours = math.ceil(np.quantile(run_s, 1 - Thresholds.long_jobs_share) / 3600)
    if site.names("qos") and 0 < 3600 * hours < run_s.max() / 2:
        action = f"limit jobs to {words.count(hours, 'hour')}, so that longer ones checkpoint and queue again"
        yield limiting_time(site, 60 * hours), action, {"time_limit_hours": hours}


CAUSE = QueueCause(
    name="no_limits", title="No limit on heavy use", remedy="set the new limit", order=8, examine=examine
)
