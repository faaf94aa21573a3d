"""Jobs wait behind one that does not fit, or behind best-effort work."""

from dataclasses import replace

import numpy as np

from gpukit import _text as words
from gpukit._replay.changes import Change, ordering, turning_on, yielding
from gpukit._replay.world import POLICY_NAMES, Policy
from gpukit._thresholds import Thresholds
from gpukit._verdict.queue import Fix, QueueCause, Waited, best_of, held_up


def examine(waited: Waited) -> Fix | None:
    return best_of(waited.model, [*_other_policies(waited), *_putting_best_effort_last(waited)])


def _putting_best_effort_last(waited: Waited) -> list[Fix]:
    """By preempting it or, if that does as well, by its priority. It takes an export to know it is not so."""
    pool, model, history, site = waited.pool, waited.model, waited.history, waited.history.policy
    classes = history.best_effort_classes.get("qos", [])
    known = site.scheduler and not site.scheduler["preemption"] and model.trust.tested and not pool.target_met
    if not known or not (preempting := yielding(site, classes)):
        return []
    held, who = waited.held_by(history.best_effort), f"QOS {words.listing(classes)}"
    summary = f"Jobs wait while best-effort work in {who} holds GPUs."
    evidence = [f"It held {words.count(round(held.sum()), 'GPU-hour')}, and no job may preempt it."]
    found = waited.finding(summary, evidence, gpu_hours=held_up(model), by_job=held)

    def fix(change: Change, action: str, **settings: object) -> Fix:
        advised = replace(found, advice=f"{words.capital(action)}.")
        return Fix(advised, change, action, settings, at_any_size=True)

    tiers = {name: int(name not in classes) for name in site.names("qos")}
    last = fix(ordering(site, tiers, history.by_qos(tiers)), f"serve {who} last", tiers=tiers)
    return [replace(fix(preempting, f"let other jobs preempt {who}", preemptible=classes), milder=(last,))]


def _other_policies(waited: Waited) -> list[Fix]:
    model, current, site = waited.model, waited.model.trust.best, waited.history.policy
    strict = current.cluster.policy == "fifo" and not current.contradicted
    if not waited.share or current.cluster.policy == "fairshare" or not (strict or model.trust.tested):
        return []
    evidence = waited.sentence("by jobs that had room to start, while another job could not")
    evidence.append(f"The record is closest to a replay under {POLICY_NAMES[current.policy]}.")
    jobs = model.history.asked.take(model.scored)
    used = jobs.run_s / jobs.limit_s
    if np.isfinite(used).any() and (median := float(np.nanmedian(used))) < Thresholds.loose_limit_share:
        evidence.append(f"The median job uses {words.share(median)} of its time limit, which hides gaps.")

    def fix(policy: Policy) -> Fix:
        name = POLICY_NAMES[policy] if strict else "fair share"
        advice = f"Turn on {name}, ask for realistic time limits, and give short jobs their own queue."
        found = waited.finding("Jobs that would fit wait behind one that does not.", evidence, advice)
        milder = (fix("backfill"),) if strict and policy == "fairshare" else ()
        change = turning_on(site, policy)
        return Fix(found, change, f"turn on {name}", {"policy": policy}, direct=strict, milder=milder)

    # First fit is never a remedy: it reserves nothing, so it starves large jobs.
    return [fix("backfill"), fix("fairshare")] if strict else [fix("fairshare")]


CAUSE = QueueCause(
    name="scheduling",
    title="Scheduling",
    remedy="change the scheduling policy",
    order=4,
    explains=lambda queue, _left: queue.had_gpus & queue.has_room & ~queue.before_maintenance,
    examine=examine,
)
