"""What is known about one pool before it is judged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from gpukit._measures.allocation import capacity_warnings, pool_hours
from gpukit._measures.demand import is_steady
from gpukit._measures.scope import Scope, optional
from gpukit._measures.waits import Waits, wait_summary
from gpukit._replay.world import Floats
from gpukit._site import Site
from gpukit._verdict.cause import Finding, NotChecked
from gpukit._verdict.examination import Examination, examine
from gpukit._verdict.result import Enough, Headline, Verdict
from gpukit._verdict.signs import Sign

Item = TypeVar("Item", Finding, NotChecked, Sign)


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
    def has_grown(self) -> bool:
        return self.growth_gpu_hours > 0

    @property
    def days(self) -> float:
        return (self.hours or 0) / 24


@dataclass(frozen=True)
class Pool:
    scope: Scope  # narrowed to the pool
    cluster: str
    name: str
    workload: str | None
    hours: Hours
    waits: Waits | None
    telemetry: Examination
    warnings: tuple[str, ...]
    steady: bool  # whether it is full, and its demand is steady over time

    @property
    def site(self) -> Site:
        return self.scope.site_of(self.cluster)

    @property
    def target_met(self) -> bool | None:
        share = self.waits.strict_on_time_share if self.waits else None
        return None if share is None else share >= self.site.target.share

    @property
    def in_pool(self) -> str:
        """For the end of a title. A site with no pools of its own has no use for the name."""
        return "" if self.name == "default" else f" in pool {self.name}"

    def hours_within(self, start_s: Floats, end_s: Floats) -> Floats:
        """The hours of each interval that lie in the period."""
        assert self.hours.since and self.hours.until
        period = self.hours.since.timestamp(), self.hours.until.timestamp()
        return (end_s.clip(*period) - start_s.clip(*period)) / 3600

    def costliest_waste(self, others: Iterable[Finding] = ()) -> Finding | None:
        floor, findings = self.site.thresholds.waste_floor_share, [*others, *self.telemetry.findings]
        return next((finding for finding in costliest_first(findings) if (finding.share or 0) >= floor), None)

    def verdict(
        self,
        enough: Enough,
        cause: str,
        headline: Headline,
        *,
        findings: Iterable[Finding] = (),
        not_checked: Iterable[NotChecked] = (),
        warnings: Iterable[str] = (),
        **more: Any,
    ) -> Verdict:
        """The findings, checks and warnings are added to the pool's own."""
        unchecked = (*not_checked, *self.telemetry.not_checked)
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
            warnings=(*warnings, *self.warnings),
            not_checked=tuple(replace(check, cluster=self.cluster, pool=self.name) for check in unchecked),
            **more,
        )


def costliest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (f.gpu_hours or 0, f.share or 0), reverse=True))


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
    telemetry, measured = examine(scope), optional(pool_hours, scope.whole_pools())
    rows = measured.data.select("cluster", "pool", *Hours.__annotations__).iter_rows() if measured else ()
    all_hours = {(cluster, pool): Hours(*figures) for cluster, pool, *figures in rows}

    def pool(cluster: str, name: str, workload: str | None) -> Pool:
        def about(items: Iterable[Item]) -> tuple[Item, ...]:
            return tuple(
                item for item in items if item.cluster in (cluster, None) and item.pool in (name, None)
            )

        own, hours = scope.narrow(cluster=cluster, pool=name), all_hours.get((cluster, name), Hours())
        examined = Examination(
            about(telemetry.findings), about(telemetry.not_checked), about(telemetry.signs)
        )
        warnings = optional(capacity_warnings, own.whole_pools()) if hours.basis else None
        waits, full = optional(wait_summary, own), own.site.thresholds.own_above_share
        demand = (
            optional(is_steady, own.whole_pools()) if waits and (hours.allocated_share or 0) >= full else None
        )
        steady = bool(demand)
        return Pool(own, cluster, name, workload, hours, waits, examined, tuple(warnings or ()), steady)

    return [pool(*row) for row in names.iter_rows()]
