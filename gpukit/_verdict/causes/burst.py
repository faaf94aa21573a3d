"""One user's sweep, or a few days, make most of the lateness in a pool that otherwise has room."""

import math
from dataclasses import replace

import numpy as np

from gpukit import _text as words
from gpukit._replay.changes import Change, remove_jobs, replacing
from gpukit._replay.history import as_dates
from gpukit._replay.model import Model
from gpukit._replay.sizing import held_over_time
from gpukit._replay.world import Floats, Ints, Mask
from gpukit._thresholds import Thresholds
from gpukit._verdict.cause import Finding
from gpukit._verdict.pool import Pool
from gpukit._verdict.queue import Fix, QueueCause, Waited


def examine(waited: Waited) -> Fix | None:
    """A cap on one user comes first, since it costs nothing."""
    if waited.pool.target_met:
        return None
    model, fixes = waited.model, [fix for fix in (_capped_users(waited), _bad_days(waited)) if fix]
    sure = (fix for fix in fixes if model.trust.tested and model.forecast([fix.change]).surely())
    return next(sure, next(iter(fixes), None))


def _sweeps(pool: Pool, model: Model) -> list[Mask]:
    """For each user who has one, the jobs of a few days on which they asked for more than all usually do."""
    history, own = model.history, model.history.covered(model.pool)
    users, days, work = history.asked.user, history.day - history.day.min(), history.gpu_hours
    _, cell = np.unique((users * (days.max() + 1) + days)[own], return_inverse=True)
    jobs, hours = np.bincount(cell), np.bincount(cell, work[own])
    usual_jobs, usual_hours = _usual_day(days[own], work[own])
    heavy = np.zeros(len(own), bool)
    unusual = (jobs > usual_jobs * Thresholds.burst_ratio) | (hours > usual_hours)
    heavy[own] = (unusual & (jobs >= Thresholds.sweep_jobs))[cell]
    sweeps = [heavy & (users == user) for user in history.groups("user", heavy)]
    most_days = max(Thresholds.sweep_days_share * pool.hours.days, 1)
    rare = [sweep for sweep in sweeps if len(np.unique(days[sweep])) <= most_days]
    return sorted(rare, key=lambda sweep: -work[sweep].sum())


def _would_set_the_size(model: Model, sweep: Mask) -> bool:
    """Too many jobs for the target to overlook, which to start at once would take a multiple of the pool."""
    jobs = model.history.asked.take(sweep)
    _, wanted = held_over_time(jobs.queued_s, jobs.queued_s + np.nan_to_num(jobs.run_s), jobs.gpus)
    many = len(jobs) > (1 - model.target) / 2 * model.scored.sum()
    return bool(many and wanted.max() > Thresholds.burst_ratio * model.gpus)


def _capped_users(waited: Waited) -> Fix | None:
    pool, model, history, work = waited.pool, waited.model, waited.history, waited.history.gpu_hours
    if not (sweeps := _sweeps(pool, model)):
        return None
    oversized = [sweep for sweep in sweeps if _would_set_the_size(model, sweep)]
    sweep = np.any(oversized or sweeps[:1], axis=0)
    users = history.groups("user", sweep)
    theirs, names = np.isin(history.asked.user, list(users)), list(users.values())
    if (model.scored & ~theirs).sum() < pool.thresholds.min_jobs:
        return None
    mostly_its_own = model.late[sweep].sum() >= Thresholds.burst_late_share * model.late.sum()
    if not (oversized or mostly_its_own or _is_to_blame(waited, sweep, theirs)):
        return None
    who = f"user{'s' * (len(names) > 1)} {words.listing(names)}"
    summary = (
        f"{words.capital(who)} submitted {words.count(sweep.sum(), 'job')} "
        f"({words.count(round(work[sweep].sum()), 'GPU-hour')}) on {_named(np.unique(history.day[sweep]))}, "
        "which filled the queue."
    )
    found, size, site = _finding(waited, sweep, summary), model.node_size, history.policy

    def fix(share: float) -> Fix:
        gpus = math.ceil(max(share * model.gpus // size * size, history.asked.gpus[theirs].max()))
        action = f"cap {who} at {words.count(gpus, 'GPU')}"
        advice = f"{words.capital(action)}, or give sweeps a low, preemptible QOS. They will take longer."
        caps = (site.limit("user", n, site.having(pool=model.pool, user=n), "gpus", gpus) for n in names)
        change = replacing(f"burst cap {gpus}", site, (), caps, unscored=theirs, last=True)
        settings = {"user_gpus": dict.fromkeys(names, gpus)}
        return Fix(replace(found, advice=advice), change, action, settings, excludes={"users": names})

    *milder, strictest = map(fix, Thresholds.cap_shares)
    return replace(strictest, milder=tuple(milder))


def _bad_days(waited: Waited) -> Fix | None:
    """The worst one day in twenty, among those on which far more than usual was asked for."""
    model, history, work = waited.model, waited.history, waited.history.gpu_hours
    own, first = history.covered(model.pool), history.day.min()
    days = history.day - first
    jobs, hours, late = (np.bincount(days[own], each[own]) for each in (own, work, model.late))
    usual_jobs, usual_hours = _usual_day(days[own], work[own])
    heavy = np.maximum(jobs / usual_jobs, hours / usual_hours) > Thresholds.burst_ratio
    most = max(math.ceil(Thresholds.burst_days_share * waited.pool.hours.days - 0.5), 1)
    worst = np.argsort(-late * heavy, kind="stable")[: min(most, np.count_nonzero(late * heavy))]

    def fix(count: int) -> Fix:
        dates = np.sort(worst[:count]) + first
        rows, listed = own & np.isin(history.day, dates), [str(day) for day in as_dates(dates)]
        when = _named(dates)
        summary = f"The jobs submitted on {when} asked for far more than usual, and filled the queue."
        advice = "Rent GPUs for such days, or spread that work out with a per-user cap or a low QOS."
        change = Change.of(f"burst days {count}", remove_jobs(rows), unscored=rows)
        found = _finding(waited, rows, summary, advice)
        return Fix(found, change, f"rent GPUs for days like {when}", {"rent_days": listed}, {"days": listed})

    rows = own & np.isin(days, worst)
    if not len(worst) or not _is_to_blame(waited, rows, rows):
        return None
    fewer = [count for count in (1, 2, 3, 5, 8) if count < len(worst)]
    return replace(fix(len(worst)), milder=tuple(map(fix, fewer)))


def _usual_day(days: Ints, work: Floats) -> tuple[float, float]:
    """The jobs and GPU-hours of a busy ordinary day, so that weekends do not make weekdays bursts."""
    jobs, hours = np.bincount(days), np.bincount(days, work)
    usual = (float(np.quantile(each[jobs > 0], Thresholds.usual_day_share)) for each in (jobs, hours))
    return max(next(usual), 1), max(next(usual), 1e-9)


def _is_to_blame(waited: Waited, burst: Mask, unscored: Mask) -> bool:
    """Whether the pool has room without it, and the other jobs would be on time or far fewer of them late."""
    model, hours = waited.model, waited.pool.hours
    late, rest = model.history.late, model.scored & ~unscored
    left = (hours.allocated_gpu_hours or 0) - model.history.gpu_hours[burst].sum()
    room = waited.pool.thresholds.burst_allocated_share * (hours.available_gpu_hours or 0)
    if left >= room or not rest.any():
        return False
    pairs = [((~late[model.scored]).mean(), (~late[rest]).mean())]
    if model.trust.tested:
        without = Change.of(f"without {hash(burst.tobytes())}", remove_jobs(burst), unscored=unscored)
        # Lateness that limits cause must not hide what the burst does to the rest.
        lifted = replacing("no limits", model.history.policy, model.limits)
        worlds = [[], [lifted]] if model.limits else [[]]
        pairs = [tuple(model.forecast([*w, *more]).strict_share for more in ([], [without])) for w in worlds]
    return any(
        before < model.target
        and (after >= model.target or after - before >= Thresholds.burst_late_share * (1 - before))
        for before, after in pairs
    )


def _finding(waited: Waited, rows: Mask, summary: str, advice: str = "") -> Finding:
    hours, late, work = waited.pool.hours, waited.model.late, waited.history.gpu_hours * rows
    rest = ((hours.allocated_gpu_hours or 0) - work.sum()) / (hours.available_gpu_hours or math.nan)
    evidence = [
        f"Those jobs are {words.share(late[rows].sum() / max(late.sum(), 1))} of the late ones.",
        f"Without them the pool is {words.share(max(rest, 0))} allocated.",
    ]
    return waited.finding(summary, evidence, advice, gpu_hours=float(work[late].sum()), by_job=work)


def _named(days: Ints) -> str:
    return words.listing(map(words.day, as_dates(days)), 3)


CAUSE = QueueCause(name="burst", title="A burst of work", remedy="cap the burst", order=7, examine=examine)
