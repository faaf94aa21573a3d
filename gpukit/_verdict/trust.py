"""How well each policy's replay matches the record. A wrong model can match any one figure."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

import numpy as np

from gpukit._replay import POLICIES, Policy
from gpukit._verdict.result import Grade
from gpukit._verdict.study import Figures, Outcome, Study, Trial

GRADES: tuple[Grade, ...] = get_args(Grade)

_FEWEST_LATE_JOBS = 10
_LEAST_LATE_SHARE = 0.01
_FEWEST_WEEKS = 4
_LEAST_WEEKLY_SPREAD = 0.05
_WEEKS_TO_HOLD_OUT = 6


@dataclass(frozen=True)
class Fit:
    policy: Policy
    figures: Figures
    correlation: float | None
    grade: Grade
    error: float


@dataclass(frozen=True)
class Trust:
    grade: Grade
    recorded: Figures
    fits: tuple[Fit, ...]  # the best first
    held_out: Grade | None  # on alternate weeks, of the policy that was best on the others
    overfull: bool  # jobs held far more GPUs than the stated capacity

    @property
    def policies(self) -> tuple[Policy, ...]:
        """Those that fit, the best first."""
        usable = ("green", "amber")
        return tuple(fit.policy for fit in self.fits if fit.grade in usable and self.grade in usable)


def grade_replay(study: Study, overfull: bool) -> Trust:
    outcomes = study.outcomes(map(Trial, POLICIES), "Checking the replay against the record")
    recorded = study.recorded
    fits = _best_first(
        _fit(study, policy, recorded.overall, outcome.overall, _correlation(study, outcome))
        for policy, outcome in zip(POLICIES, outcomes, strict=True)
    )
    late = 1 - recorded.overall.on_time_share
    contended = late >= _LEAST_LATE_SHARE and late * len(study.rows) >= _FEWEST_LATE_JOBS
    grade: Grade = "red" if overfull else fits[0].grade if contended else "untestable"
    return Trust(grade, recorded.overall, fits, _held_out(study, outcomes) if contended else None, overfull)


def _best_first(fits: Iterable[Fit]) -> tuple[Fit, ...]:
    return tuple(sorted(fits, key=lambda fit: (GRADES.index(fit.grade), fit.error)))


def _fit(
    study: Study, policy: Policy, recorded: Figures, replayed: Figures, correlation: float | None
) -> Fit:
    limits, target_s = study.site.thresholds, max(study.site.target.wait_s, 1)
    gap = abs(replayed.on_time_share - recorded.on_time_share)
    # Waits far inside the target are all alike: 10 s against 40 s is no failure.
    ratios = (
        _ratio(replayed.mean_wait_s, recorded.mean_wait_s, target_s / 10),
        _ratio(replayed.p95_wait_s, recorded.p95_wait_s, target_s),
    )
    tests: dict[Grade, tuple[float, float, float]] = {
        "green": (limits.green_gap_share, limits.green_wait_ratio, limits.green_correlation),
        "amber": (limits.amber_gap_share, limits.amber_wait_ratio, limits.amber_correlation),
    }
    passed = [
        grade
        for grade, (share, ratio, least) in tests.items()
        if gap <= share and max(ratios) <= ratio and (correlation is None or correlation >= least)
    ]
    # Ten points of share count for as much as a mean and a p95 that are each off by a factor of 1.65.
    error = 10 * gap + sum(map(math.log, ratios))
    return Fit(policy, replayed, correlation, passed[0] if passed else "red", error)


def _ratio(one: float, other: float, floor: float) -> float:
    return max(one, other, floor) / max(min(one, other), floor)


def _correlation(study: Study, outcome: Outcome) -> float | None:
    """Of the on-time share by week, weighted by jobs. None with too few weeks, or weeks too alike."""
    jobs = study.weekly_jobs
    # The stubs at either end of a period are not weeks.
    if (jobs >= np.median(jobs) / 3).sum() < _FEWEST_WEEKS:
        return None
    (recorded, both), (_, replayed) = np.cov(
        study.recorded.weekly_share, outcome.weekly_share, aweights=jobs, ddof=0
    )
    if math.sqrt(recorded) < _LEAST_WEEKLY_SPREAD:
        return None
    return float(both / math.sqrt(recorded * replayed)) if replayed > 1e-12 else 0.0


def _held_out(study: Study, outcomes: list[Outcome]) -> Grade | None:
    if len(study.weeks) < _WEEKS_TO_HOLD_OUT:
        return None
    picking, testing = (
        [
            _fit(study, policy, study.recorded.alternate_weeks[half], outcome.alternate_weeks[half], None)
            for policy, outcome in zip(POLICIES, outcomes, strict=True)
        ]
        for half in (0, 1)
    )
    return testing[POLICIES.index(_best_first(picking)[0].policy)].grade
