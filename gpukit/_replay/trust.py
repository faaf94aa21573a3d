"""How well each policy's replay matches the record. A wrong model can match any one figure."""

import math
from typing import Literal, NamedTuple, get_args

import numpy as np

from gpukit._replay.calibration import Calibration, by_row, in_parallel, job_errors, schedulers
from gpukit._replay.history import History
from gpukit._replay.outcomes import by_role
from gpukit._replay.simulate import replay
from gpukit._replay.world import Cluster, Floats, Mask, Policy
from gpukit._thresholds import Thresholds

Grade = Literal["green", "amber", "red", "untestable"]
GRADES: tuple[Grade, ...] = get_args(Grade)


class Figures(NamedTuple):
    on_time_share: float
    mean_wait_s: float
    p95_wait_s: float


class Fit:
    """One scheduler's replay of the unchanged history, graded on the `scored` jobs and the `unseen` weeks."""

    def __init__(self, calibration: Calibration, pool: int, cluster: Cluster, scored: Mask, unseen: Mask):
        history, held, limits = calibration.history, calibration.held, calibration.history.site.thresholds
        self.cluster = cluster
        self.policy: Policy = "site" if cluster.priority else cluster.policy
        outcome = replay(calibration.workload, cluster, pool)
        self.replayed_s = outcome.wait_s  # by job of the workload
        self.by_role = by_role(history, (calibration.workload, cluster), outcome, pool)
        wait_s = by_row(history, calibration.workload, outcome.wait_s)
        # A job that never fits has waited at least to the end of the record.
        end_s = history.waited_until_s.max() + history.site.target.wait_s + 1
        wait_s = np.where(np.isinf(wait_s), end_s - history.asked.queued_s, wait_s)
        self.wait_s = wait_s = np.where(held | history.resumed, history.wait_s, wait_s)  # by row
        self.figures = _figures(history, wait_s[scored])
        # Held jobs match by construction. They earn no credit, and their share bounds the grade.
        rows = scored & ~held & ~history.resumed
        self.error = float(job_errors(history, wait_s)[rows].sum())
        self.correlation = _correlation(history, wait_s, rows)
        self.worst_group, self.group_gap = _worst_group(history, wait_s, rows)
        self.contradicted = calibration.contradicts(self.policy, pool)
        gap, ratio = _distance(history, wait_s, rows)
        gap = max(gap, float(held[scored].mean()))
        unseen_gap, unseen_ratio = _distance(history, wait_s, rows & unseen)
        fits = _grade(limits, max(gap, unseen_gap), max(ratio, unseen_ratio), self.correlation) != "red"
        green = _grade(limits, max(gap, self.group_gap), ratio, self.correlation) == "green"
        self.grade: Grade = "red" if self.contradicted or not fits else "green" if green else "amber"


class Trust:
    """Each scheduler's fit, the best first. A pool is `overfull` if jobs held far more than its capacity."""

    def __init__(self, calibration: Calibration, pool: int, overfull: bool) -> None:
        history, limits = calibration.history, calibration.history.site.thresholds
        scored = history.covered(pool) & history.started
        self.overfull, self.recorded = overfull, _figures(history, history.wait_s[scored])
        # Given enough weeks, settings are chosen on alternate ones, and tested on the others.
        weeks = _full_weeks(history, scored)
        self.held_out = len(weeks) >= limits.weeks_to_hold_out
        unseen = np.isin(history.week, weeks[1::2] if self.held_out else ())
        clusters = [*schedulers(calibration, pool, scored & ~unseen & ~calibration.held).values()]
        fits = in_parallel(lambda each: Fit(calibration, pool, each, scored, unseen), clusters, len(scored))
        self.fits = sorted(fits, key=lambda fit: (GRADES.index(fit.grade), fit.error))
        self.best, late = self.fits[0], history.late[scored]
        contended = late.mean() >= limits.least_late_share and late.sum() >= limits.fewest_cases
        self.grade: Grade = "red" if overfull else self.best.grade if contended else "untestable"
        self.tested = self.grade in ("green", "amber")
        # Predictions rest on these. Job by job, the record rules out a policy far less close than another.
        most = self.best.error * limits.clearly_closer_ratio + 1e-9
        self.used = [fit for fit in self.fits if fit.error <= most and "red" not in (fit.grade, self.grade)]


def _grade(limits: Thresholds, gap: float, ratio: float, correlation: float | None) -> Grade:
    agreement = 1 if correlation is None else correlation
    green = gap <= limits.green_gap_share and ratio <= limits.green_wait_ratio
    if green and agreement >= limits.green_correlation:
        return "green"
    amber = gap <= limits.amber_gap_share and ratio <= limits.amber_wait_ratio
    return "amber" if amber and agreement >= limits.amber_correlation else "red"


def _figures(history: History, wait_s: Floats) -> Figures:
    on_time = wait_s <= history.site.target.wait_s
    return Figures(float(on_time.mean()), float(wait_s.mean()), float(np.quantile(wait_s, 0.95)))


def without_longest(wait_s: Floats, share: float) -> Mask:
    kept, count = np.ones(len(wait_s), bool), math.ceil(share * len(wait_s))
    longest = np.flatnonzero(wait_s >= np.partition(wait_s, -count)[-count])
    kept[longest[np.argsort(-wait_s[longest], kind="stable")[:count]]] = False
    return kept


def _distance(history: History, wait_s: Floats, rows: Mask) -> tuple[float, float]:
    """The gap in the on-time share, and the larger ratio of the mean and the p95 waits."""
    if rows.sum() < 2:
        return 0, 1
    target_s, trimmed = max(history.site.target.wait_s, 1), history.site.thresholds.longest_waits_share
    both = history.wait_s[rows], wait_s[rows]
    shares, _, p95s = zip(*(_figures(history, waits) for waits in both), strict=True)
    means = [float(waits[without_longest(waits, trimmed)].mean()) for waits in both]
    # Waits far inside the target are all alike: 10 s against 40 s is no failure.
    floors = (means, target_s / 3), (p95s, target_s)
    ratios = (max(*pair, floor) / max(min(pair), floor) for pair, floor in floors)
    return abs(shares[0] - shares[1]), max(ratios)


def _worst_group(history: History, wait_s: Floats, rows: Mask) -> tuple[str, float]:
    """The large account or QOS that the replay misses most, if there is one, and by what share."""
    limits, gaps = history.site.thresholds, {}
    difference = (wait_s > history.site.target.wait_s).astype(float) - history.late
    for kind, label in (("account", "account"), ("qos", "QOS")):
        numbers = getattr(history.asked, kind)[rows] + 1
        jobs, off = np.bincount(numbers), np.bincount(numbers, difference[rows])
        for number, name in history.groups(kind, rows).items():
            if jobs[number + 1] >= max(limits.large_group_share * rows.sum(), limits.min_jobs):
                gaps[f"{label} {name}"] = abs(float(off[number + 1] / jobs[number + 1]))
    return max(gaps.items(), key=lambda item: item[1], default=("", 0))


def _full_weeks(history: History, rows: Mask) -> np.ndarray:
    """The stubs at either end of a period are not weeks."""
    weeks, jobs = np.unique(history.week[rows], return_counts=True)
    return weeks[jobs >= np.median(jobs) / 3] if len(weeks) else weeks


def weekly_shares(history: History, wait_s: Floats, rows: Mask) -> tuple[np.ndarray, np.ndarray, Floats]:
    """Each week's Monday, jobs and on-time share."""
    weeks, week, jobs = np.unique(history.week[rows], return_inverse=True, return_counts=True)
    return weeks, jobs, np.bincount(week, wait_s[rows] <= history.site.target.wait_s) / jobs


def _correlation(history: History, wait_s: Floats, rows: Mask) -> float | None:
    """Of the on-time share by week, weighted by jobs. None with too few weeks, or weeks too alike."""
    limits = history.site.thresholds
    if len(_full_weeks(history, rows)) < limits.weeks_to_correlate:
        return None
    _, jobs, recorded = weekly_shares(history, history.wait_s, rows)
    _, _, replayed = weekly_shares(history, wait_s, rows)
    (ours, both), (_, theirs) = np.cov(recorded, replayed, aweights=jobs, ddof=0)
    if math.sqrt(ours) < limits.least_weekly_spread:
        return None
    return float(both / math.sqrt(ours * theirs)) if theirs > 1e-12 else 0.0
