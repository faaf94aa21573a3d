"""The limits on users, accounts and QOS, and the order of QOS, as the record shows them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np
import polars as pl

from gpukit._replay.history import History
from gpukit._replay.waiting import Queue, held_under
from gpukit._replay.world import GROUPS, Floats, Limit, Mask
from gpukit._thresholds import Thresholds

# Slurm's reasons for a job that waits at a limit on what runs at once. Budgets end in "Minutes".
_REASONS = {
    ("user", "gpus"): r"(QOS)?Max(GRES|Node|Cpu)PerUser(Limit)?",
    ("user", "jobs"): r"QOSMaxJobsPerUserLimit|AssocMaxJobsLimit",
    ("account", "gpus"): r"AssocGrp(GRES|NodeLimit|CpuLimit)|Max(GRES|Node|Cpu)PerAccount",
    ("account", "jobs"): r"AssocGrpJobsLimit|MaxJobsPerAccount",
    ("qos", "gpus"): r"QOSGrp(GRES|NodeLimit|CpuLimit)",
    ("qos", "jobs"): r"QOSGrpJobsLimit",
}


def broken_share(history: History, limit: Limit) -> float:
    """The share of the selected starts that passed a stated limit, which was then not yet in force."""
    rows = history.started & history.selected & (limit.tallies(history.asked) >= 0)
    jobs, gpus = _held_at_starts(history, limit, rows)
    return float(((jobs if limit.unit == "jobs" else gpus) > limit.level + 1e-4).sum() / max(len(jobs), 1))


def find_limits(queue: Queue, stated: list[Limit]) -> tuple[list[Limit], list[Limit]]:
    """The stated ones, and each level that a group reaches, waits at beside free GPUs, and seldom passes.

    Where the jobs have reasons, those choose between levels that explain the same waiting. Where Slurm's
    limits were exported, it takes a reason to show one more. The second list has the levels that groups
    often wait at, but too seldom beside free GPUs to tell.
    """
    history = queue.history
    stated = history.policy.binding_in(queue.pool, stated)
    found = list(stated)
    if not len(queue.row):
        return found, []
    known = {(limit.kind, limit.name) for limit in stated if limit.basis == "declared"}
    options = [each for each in _candidates(history, queue.pool) if (each.kind, each.name) not in known]
    options = [each for each in options if each.basis == "reason" or not history.policy.scheduler]
    # Behind a job that does not fit, it may have been the scheduler that held it.
    clear = queue.total(queue.possible & ~queue.fits & ~queue.at(*found, *options)) == 0
    open_cases = queue.fits & ~queue.at(*found)

    def strength(option: Limit) -> tuple[bool, bool, int]:
        explained = open_cases & queue.at(option) & (clear | (option.basis == "reason"))
        jobs = len(np.unique(queue.row[explained]))
        if option.basis == "reason":
            return jobs > Thresholds.fewest_cases * bool(stated), True, int(explained.sum())
        enough = explained.sum() >= Thresholds.limit_explains_share * (open_cases & clear).sum()
        return bool(enough and jobs >= Thresholds.fewest_cases), False, int(explained.sum())

    while options and strength(best := max(options, key=strength))[0]:
        found.append(best)
        open_cases = open_cases & ~queue.at(best)
        options.remove(best)
    # A group that may take nearly all of the pool stops there with or without a quota.
    unbound = ~queue.at(*found)
    quotas = (option for option in options if option.kind != "user" and option.unit == "gpus")
    waited = {q: (queue.at(q) & unbound & (q.level + queue.gpus <= queue.installed)).mean() for q in quotas}
    return found, [quota for quota, share in waited.items() if share >= Thresholds.suspected_quota_share]


def _held_at_starts(history: History, limit: Limit, rows: Mask) -> tuple[Floats, Floats]:
    """What was counted with each job once it had started, itself included. Of very many jobs, a sample."""
    some = np.flatnonzero(rows)[:: 1 + rows.sum() // Thresholds.long_history_jobs]
    start_s, end_s = history.start_s[some], history.end_s[some]
    # One job often starts a moment before another's end is written down.
    at_s = np.minimum(start_s + Thresholds.longest_latency_s, (start_s + end_s) / 2)
    return held_under(history, limit, some, at_s)


def _candidates(history: History, pool: int) -> Iterator[Limit]:
    """A possible limit on jobs and on GPUs, for all users alike and for each account and QOS."""
    own, policy = history.asked.pool == pool, history.policy
    ran, reason = history.ran_in(pool), pl.col("reason").cast(pl.String)
    reasons = history.jobs.select(reason, role=history.asked.role).unique()
    for kind in GROUPS:
        names: list[str | None] = [*history.groups(kind, own & history.late).values()]
        if kind == "user":
            names = [None] if np.ptp(history.asked.user[own]) else []
        patterns = {unit: f"(?i)^({_REASONS[kind, unit]})$" for unit in ("gpus", "jobs")}
        named = {unit: set(reasons.filter(reason.str.contains(p))["role"]) for unit, p in patterns.items()}
        for name in names:
            roles = policy.having(pool=pool, **({kind: name} if name else {}))
            members = np.isin(history.asked.role, roles)
            jobs, gpus = _held_at_starts(history, policy.limit(kind, name, roles, "gpus", 0), members & ran)
            # A user's one large job may pass a limit that was set later, or waived for it.
            for unit, held in (("gpus", gpus[(jobs > 1) | (kind != "user")]), ("jobs", jobs[jobs > 0])):
                stated = not named[unit].isdisjoint(roles)
                # A level that the whole pool stops at may as well be GPUs that are down, or never were.
                distinct = stated or kind == "user" or not members[ran].all()
                if distinct and (level := _ceiling(held, stated)):
                    limit = policy.limit(kind, name, roles, unit, level)
                    yield replace(limit, basis="reason" if stated else "level")


def _ceiling(held: Floats, stated: bool) -> float | None:
    """The lowest level that starts pile up at, with hardly any above."""
    levels, counts = np.unique(held, return_counts=True)
    above, fewest = len(held) - counts.cumsum(), 1 if stated else Thresholds.fewest_cases
    sharp = (above <= Thresholds.limit_broken_share * len(held)) & (counts >= np.maximum(fewest, 3 * above))
    return float(levels[sharp][0]) if sharp.any() else None


def overtook(history: History, starters: Mask, waiters: Mask) -> Mask:
    """By row: the starters that started while an older job of the waiters went on waiting."""
    order = np.flatnonzero(waiters)[np.argsort(history.asked.queued_s[waiters], kind="stable")]
    latest = np.concatenate([[-np.inf], np.maximum.accumulate(history.waited_until_s[order])])
    margin_s = history.start_margin_s
    older = np.searchsorted(history.asked.queued_s[order], history.asked.queued_s - margin_s)
    return starters & (latest[older] > history.start_s + margin_s)


def find_tiers(history: History, rows: Mask) -> dict[int, int]:
    """Each QOS's place from the bottom, if some go before others. `rows` are jobs that no limit held."""
    qos, gpus = history.asked.qos, history.asked.gpus
    counts = {number: (rows & (qos == number)).sum() for number in history.groups("qos", rows)}
    common = sorted(counts, key=counts.__getitem__, reverse=True)[: Thresholds.most_tiers]
    if len(common) < 2:
        return {}
    priority = history.jobs["priority"].cast(pl.Float64).to_numpy()
    sizes = np.unique(np.quantile(gpus[rows], np.linspace(0, 1, 5), method="lower"))

    def passes(first: int, second: int) -> int:
        """Backfill lets a smaller job past, so only one of at least the same size shows priority."""
        starters, waiters = rows & (qos == first), rows & (qos == second)
        passed = (overtook(history, starters & (gpus >= size), waiters & (gpus <= size)) for size in sizes)
        return int(np.any(list(passed), axis=0).sum())

    passed = {pair: passes(*pair) for pair in permutations(common, 2)}

    def goes_before(first: int, second: int) -> bool:
        ours, theirs = (priority[rows & (qos == number) & (priority > 0)] for number in (first, second))
        if len(ours) and len(theirs) and np.quantile(ours, 0.05) > np.quantile(theirs, 0.95):
            return True
        rate, reverse = passed[first, second] / counts[first], passed[second, first] / counts[second]
        return passed[first, second] >= Thresholds.fewest_cases and rate > Thresholds.tier_ratio * reverse

    before = [pair for pair in passed if goes_before(*pair)]
    tiers = dict.fromkeys(common, 0)
    for _ in common if before else ():
        tiers |= {first: max(tiers[b] + 1 for a, b in before if a == first) for first, _ in before}
    return tiers if before else {}
