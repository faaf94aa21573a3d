"""What is known about one pool before it is judged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gpukit import _text as words
from gpukit._measures.allocation import capacity_warnings, pool_hours
from gpukit._measures.demand import is_steady
from gpukit._measures.scope import Scope, optional
from gpukit._measures.waits import wait_summary
from gpukit._replay.world import Floats
from gpukit._verdict.cause import Finding, MissingLog, NotChecked, costliest_first
from gpukit._verdict.examination import examine
from gpukit._verdict.result import Enough, Headline, Verdict


@dataclass(frozen=True)
class Hours:
    """The pool's row of `pool_hours`."""

    basis: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    hours: float | None = None
    gpus: float | None = None
    capacity_basis: str | None = None
    installed_gpu_hours: float | None = None
    available_gpu_hours: float | None = None
    allocated_gpu_hours: float | None = None
    allocated_share: float | None = None

    @property
    def growth_gpu_hours(self) -> int:
        """What today's GPUs would have supplied, less what was installed."""
        return round((self.gpus or 0) * (self.hours or 0) - (self.installed_gpu_hours or 0))

    @property
    def period_s(self) -> tuple[float, float]:
        assert self.since and self.until
        return self.since.timestamp(), self.until.timestamp()

    @property
    def days(self) -> float:
        return (self.hours or 0) / 24


class Pool:
    def __init__(self, selection: Scope, cluster: str, name: str, workload: str | None, hours: Hours) -> None:
        self.scope = selection.narrow(cluster=cluster, pool=name)
        self.cluster, self.name, self.workload, self.hours = cluster, name, workload, hours
        self.site = selection.site_of(cluster)
        self.thresholds, whole = self.site.thresholds, self.scope.whole_pools()
        # For the end of a title. A site with no pools of its own has no use for the name.
        self.in_pool = "" if name == "default" else f" in pool {name}"
        self.telemetry = examine(selection).of_pool(cluster, name)
        self.warnings = optional(capacity_warnings, whole) if hours.basis else None
        self.waits = optional(wait_summary, self.scope)
        share = self.waits.strict_on_time_share if self.waits else None
        self.target_met = None if share is None else share >= self.site.target.share
        full = self.waits and (hours.allocated_share or 0) >= self.thresholds.own_above_share
        self.full_and_steady = bool(full and optional(is_steady, whole))

    def hours_within(self, start_s: Floats, end_s: Floats) -> Floats:
        """The hours of each interval that lie in the period."""
        return (end_s.clip(*self.hours.period_s) - start_s.clip(*self.hours.period_s)) / 3600

    def finding(self, cause: str, hours: float, summary: str, evidence: list[str], advice: str) -> Finding:
        share = hours / allocated if (allocated := self.hours.allocated_gpu_hours) else None
        return Finding(cause, self.cluster, self.name, hours, summary, tuple(evidence), advice, share)

    def is_costly(self, finding: Finding) -> bool:
        return (finding.share or 0) >= self.thresholds.waste_floor_share

    def costliest_waste(self, others: Iterable[Finding] = ()) -> Finding | None:
        return next(filter(self.is_costly, costliest_first([*others, *self.telemetry.findings])), None)

    @property
    def heading(self) -> str:
        period = words.period(self.hours.since, self.hours.until, self.scope.timezone)
        return period if self.name == "default" else f"Pool {self.name}, {period}"

    def record(self) -> Iterator[str]:
        """The measured figures, with the waits that have no end beside them."""
        if (waits := self.waits) and waits.jobs:
            yield (
                f"{self.heading}: {words.count(waits.jobs, 'GPU job')} started, "
                f"{words.share(waits.on_time_share, 1)} on time ({words.share(waits.on_time_gpu_hour_share)} "
                f"by GPU-hours). The mean wait was {words.duration(waits.mean_wait_s)}, and 95% "
                f"started within {words.duration(waits.p95_wait_s)}."
            )
        if waits and (never := waits.pending_jobs + waits.abandoned_jobs):
            pending = f", {words.number(waits.pending_jobs)} of them still pending" * bool(waits.pending_jobs)
            late = words.number(waits.censored_late_jobs)
            yield f"{words.count(never, 'more job')} never ran{pending}; {late} had waited past the target."
        if (allocated := self.hours.allocated_share) is not None:
            yield f"Jobs{self.in_pool} held {words.share(allocated, 1)} of the available GPU time."

    def verdict(
        self,
        enough: Enough,
        cause: str,
        headline: Headline,
        *,
        findings: Iterable[Finding] = (),
        missing: Mapping[str, MissingLog | None] = {},
        warnings: Iterable[str] = (),
        **more: Any,
    ) -> Verdict:
        """The findings, the logs that are `missing` for each cause, and the warnings join the pool's own."""
        unchecked = (NotChecked(c, m.needs, m.why, self.cluster, self.name) for c, m in missing.items() if m)
        return Verdict(
            headline=headline,
            enough=enough,
            cause=cause,
            cluster=self.cluster,
            pool=self.name,
            since=self.hours.since,
            until=self.hours.until,
            gpus=self.hours.gpus,
            target_met=more.pop("target_met", self.target_met),
            on_time_share=self.waits.on_time_share if self.waits else None,
            allocated_share=self.hours.allocated_share,
            findings=costliest_first(dict.fromkeys([*findings, *self.telemetry.findings])),
            signs=self.telemetry.signs,
            warnings=(*warnings, *(self.warnings or ())),
            not_checked=(*unchecked, *self.telemetry.not_checked),
            **more,
        )


def open_pools(scope: Scope) -> list[Pool]:
    """Each selected pool that has GPU jobs, jobs that may be such, or samples."""
    names = scope.frame(f"""with seen as (
    select distinct cluster, pool from jobs where gpus is distinct from 0 and {scope.where("jobs")}
    union select cluster, pool from latency_samples where {scope.where("latency_samples")}
    union select cluster, pool from _gpu_slices where {scope.all_jobs().where("_gpu_slices")}
        and {not scope.selection.picks_jobs}
    union select cluster, pool from _coverage where {scope.where("_coverage")}
        and basis = 'pool_samples' and {not (scope.selection.picks_jobs or scope.selection.host)}
)
select cluster, pool, workload from seen left join pools using (cluster, pool)
where pool is not null order by cluster, pool""")
    measured = optional(pool_hours, scope.whole_pools())
    rows = measured.data.select("cluster", "pool", *Hours.__annotations__).iter_rows() if measured else ()
    hours = defaultdict(Hours, {(cluster, pool): Hours(*figures) for cluster, pool, *figures in rows})
    return [Pool(scope, cluster, name, kind, hours[cluster, name]) for cluster, name, kind in names.rows()]
