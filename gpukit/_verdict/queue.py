"""The kind of cause that is found in the job history, and the waiting that each explains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from gpukit import _text as words
from gpukit._replay.changes import Change, shorten
from gpukit._replay.model import Model
from gpukit._replay.waiting import Queue
from gpukit._replay.world import Floats, Limit, Mask
from gpukit._verdict.cause import Cause, Finding, MissingLog, cause_named, causes
from gpukit._verdict.pool import Pool

_BASES = {
    "exported": "is in the exported policy.",
    "declared": "is declared.",
    "reason": "is named by the jobs' Reason; that level is the most that was ever held.",
    "level": "is inferred: jobs reach that level, wait there, and hardly ever pass it. "
    "Confirm it with gpukit pull, or in gpukit.toml.",
}


@dataclass(frozen=True, eq=False)
class Fix:
    """A finding, and the change to replay as its remedy."""

    finding: Finding
    change: Change
    action: str = ""  # an order in lower case, if it can be more exact than the cause's remedy
    settings: Mapping[str, object] = field(default_factory=dict)  # the change, for a program to read
    excludes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the work that it gives up on
    direct: bool = True  # whether the record shows a fault, and not merely room to do better
    at_any_size: bool = False  # it may matter on a larger pool, though it hardly does on this one
    milder: tuple["Fix", ...] = ()  # smaller steps that may do as well, the smallest first
    rivals: tuple["Fix", ...] = ()  # the new limits, this among them, that may make a purchase smaller

    @property
    def cause(self) -> str:
        return self.finding.cause

    @property
    def order(self) -> str:
        return self.action or cause_named(self.cause).remedy

    @property
    def is_configuration(self) -> bool:
        return cause_named(self.cause).configuration


class Waited:
    """The waiting that one cause explains in one pool: its `sightings` in the pool's `Queue`."""

    def __init__(self, cause: str, pool: Pool, model: Model, sightings: Mask) -> None:
        self.cause, self.pool, self.model, self.history = cause, pool, model, model.history
        queue = model.queue
        covered = self.history.covered(model.pool)[queue.row]
        self.sightings = sightings & covered
        self.share = float(self.sightings.sum() / max(covered.sum(), 1))  # of all the waiting
        self.hours = queue.hours(self.sightings)  # by row of the record
        # What those jobs could have had meanwhile. However many wait, each free GPU is at stake only once.
        served = queue.served_from(queue.free + queue.down + queue.lendable, self.sightings)
        self.gpu_hours = float(queue.gpus[served].sum() * queue.step_s / 3600)

    def sentence(self, when: str) -> list[str]:
        lost = words.count(round(self.gpu_hours), "GPU-hour")
        said = f"{words.share(self.share)} of all waiting was {when}; those jobs could have had {lost}."
        return [said] if self.share else []

    def binding(self, *kinds: str) -> list[Limit]:
        """The limits of these kinds that held jobs back, the one that did so most first."""
        limits = (limit for limit in self.model.limits if limit.kind in kinds)
        held = {limit: (self.model.queue.at(limit) & self.sightings).sum() for limit in limits}
        return sorted((limit for limit in held if held[limit]), key=held.__getitem__, reverse=True)

    def held_by(self, rows: Mask) -> Floats:
        """By row: the GPU-hours that those of these jobs that ran in the pool held in the period."""
        history = self.history
        hours = self.pool.hours_within(history.start_s, history.end_s)
        return np.where(rows & history.ran_in(self.model.pool), history.asked.gpus * hours, 0)

    def finding(
        self,
        summary: str,
        evidence: list[str],
        advice: str = "",
        *,
        gpu_hours: float | None = None,
        by_job: Floats | None = None,
        hosts: tuple[str, ...] = (),
    ) -> Finding:
        """Unless they are given, the GPU-hours at stake and the jobs concerned are those of the waiting."""
        hours = self.gpu_hours if gpu_hours is None else gpu_hours
        by_job = self.hours if by_job is None else by_job
        jobs, users = (self.history.costliest(column, by_job) for column in ("job_id", "user_name"))
        found = self.pool.finding(self.cause, hours, summary, evidence, advice)
        return replace(found, jobs=jobs, users=users, hosts=hosts)


@dataclass(frozen=True, kw_only=True)
class QueueCause(Cause):
    # Of the sightings of waiting jobs that no earlier cause took, those that this one explains.
    explains: Callable[[Queue, Mask], Mask] = lambda _queue, left: left & False
    examine: Callable[[Waited], Fix | None] = lambda _: None
    missing_log: Callable[[Model], MissingLog | None] = lambda _: None
    configuration: bool = True
    wastes: bool = False


def requires(*columns: str, why: str) -> Callable[[Model], MissingLog | None]:
    """A `missing_log` for a value in any of these columns of the jobs."""
    return lambda model: None if any(model.history.jobs[c].count() for c in columns) else MissingLog(why)


def best_of(model: Model, fixes: Sequence[Fix]) -> Fix | None:
    """The one that gives most without starving large jobs or, where no replay can tell, the first."""
    if not model.trust.tested:
        return next(iter(fixes), None)
    model.prepare((([fix.change], None) for fix in fixes), "Replaying each remedy")
    forecasts = {fix: model.forecast([fix.change]) for fix in fixes}
    return max(fixes, key=lambda fix: (not forecasts[fix].starves, forecasts[fix].share), default=None)


def held_up(model: Model) -> float:
    """The GPU-hours of the late jobs."""
    return float(model.history.gpu_hours[model.late].sum())


def basis(limit: Limit) -> str:
    return f"The limit of {limit} {_BASES[limit.basis]}"


def split_waiting(pool: Pool, model: Model) -> dict[str, Waited]:
    """Each sighting goes to one cause, or is unexplained."""
    left, parts = ~model.queue.unexplained, {}
    for cause in causes(QueueCause):
        parts[cause.name] = left & cause.explains(model.queue, left)
        left = left & ~parts[cause.name]
    parts["unexplained"] = left | model.queue.unexplained
    return {name: Waited(name, pool, model, seen) for name, seen in parts.items()}


def find_fixes(pool: Pool, model: Model, waiting: Mapping[str, Waited]) -> tuple[Fix, ...]:
    """A fix for every cause that left a trace, however small."""
    found = (cause.examine(waiting[cause.name]) for cause in causes(QueueCause))
    return *filter(None, found), *(_shorter_jobs(pool, model, finding) for finding in pool.telemetry.findings)


def _shorter_jobs(pool: Pool, model: Model, finding: Finding) -> Fix:
    """The remedy of a cause in the telemetry shortens the jobs that it affects."""
    jobs = model.history.jobs
    schema = {"job_id": pl.String(), "attempt": jobs.schema["attempt"], "share": pl.Float64()}
    saved = pl.DataFrame([(*job, share) for job, share in finding.savings.items()], schema, orient="row")
    share = jobs.join(saved, on=["job_id", "attempt"], how="left", maintain_order="left")["share"]
    change = Change.of(finding.cause, shorten(np.clip(share.fill_null(0).to_numpy(), 0, 1)))
    return Fix(finding, change, direct=pool.is_costly(finding))
