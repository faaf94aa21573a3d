"""How long GPU jobs waited to start, and how many never did."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._errors import MissingDataError, UsageError, suggest
from gpukit._measures.scope import Result, Scope, optional
from gpukit._measures.selection import SIZES, size_sql
from gpukit._measures.spans import coverage, no_history, too_short, window
from gpukit._store.connection import literal, one_of
from gpukit._thresholds import Thresholds

SIZE = f"case {' '.join(f'when {size_sql(size)} then {literal(size)}' for size in SIZES)} end"
PERIODS = ("hour", "day", "week", "month", "quarter")

# The columns to group by, and what to order by.
_GROUPS = {
    **{unit: (unit, unit) for unit in PERIODS},
    "size": ("size", "min(gpus)"),
    **{name: (name, f"jobs desc, {name}") for name in ("user_name", "account", "qos", "state")},
    "cluster": ("cluster", "cluster"),
    "pool": ("cluster, pool", "cluster, pool"),
}


@dataclass(frozen=True)
class Waits:
    """GPU jobs submitted in a selection. `jobs` have a known wait and a target; others count apart."""

    jobs: int
    on_time_share: float | None
    on_time_gpu_share: float | None
    on_time_gpu_hour_share: float | None
    mean_wait_s: float | None
    median_wait_s: float | None
    p95_wait_s: float | None
    pending_jobs: int
    abandoned_jobs: int
    censored_late_jobs: int
    censored_mean_wait_s: float | None
    strict_on_time_share: float | None
    unknown_gpu_jobs: int
    best_effort_jobs: int
    hostless_jobs: int  # never ran, so a host filter leaves them out
    unknown_wait_jobs: int  # the log lacks their start or their submission

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Waits":
        return cls(**{name: row[name] for name in cls.__annotations__})

    @property
    def never_started(self) -> str:
        """A short form of `censored`."""
        count = self.pending_jobs + self.abandoned_jobs + self.hostless_jobs
        return f" {words.count(count, 'more job')} never started." if count else ""

    @property
    def censored(self) -> str:
        """A sentence on the jobs that never started, to go beside every wait figure."""
        counts = {"still pending": self.pending_jobs, "cancelled while waiting": self.abandoned_jobs}
        parts = [f"{words.count(count, 'job')} {fate}" for fate, count in counts.items() if count]
        if self.hostless_jobs:
            return hostless_note(self.hostless_jobs)
        if not parts:
            return "No job was left pending or cancelled while waiting."
        return (
            f"Not counted: {words.listing(parts)}, after {words.duration(self.censored_mean_wait_s)} on "
            f"average. If the {self.censored_late_jobs:,} that waited past the target count as late, "
            f"{words.share(self.strict_on_time_share, 1)} were on time."
        )


def best_effort_sql(scope: Scope) -> str:
    """SQL that is true of a row of `jobs` that the target does not cover. This is the one rule for that."""
    declared = {cluster: site.target.best_effort for cluster, site in scope.sites.items()}
    classes = [(cluster, "qos", qos) for cluster, names in declared.items() for qos in names or ()]
    classes += [each for each in _preemptible(scope.unfiltered()) if declared.get(each[0]) is None]
    qos, queue = (one_of(f"(jobs.cluster, '{name}', jobs.{name})", classes) for name in ("qos", "queue"))
    return f"coalesce({qos} or {queue}, false)"


def _preemptible(scope: Scope) -> list[tuple[str, str, str]]:
    """The cluster, column and name of each QOS or queue whose jobs the policy lets other GPU jobs preempt."""
    if not scope.lookup("select count(*) > 0 from _policy_records").item():
        return []
    return scope.lookup("""with used as (
    select distinct cluster, unnest(['qos', 'partition']) as kind, unnest([qos, queue]) as name
    from jobs where gpus > 0
)
select distinct p.cluster, if(p.kind = 'qos', 'qos', 'queue'), victim.name from _preemption p
join used taker on (taker.cluster, taker.kind, lower(taker.name)) = (p.cluster, p.kind, lower(p.name))
join used victim on (victim.cluster, victim.kind, lower(victim.name)) = (p.cluster, p.kind, lower(p.victim))
where is_on order by all""").rows()


def hostless_sql(scope: Scope) -> str:
    """SQL that is true of the `_jobs` that waited for the selected hosts' pools and never ran."""
    if not scope.selection.host:
        return "false"
    pools = f"(cluster, pool) in (select cluster, pool from hosts where {scope.where('hosts')})"
    return f"(censored_wait_s is not null and {pools} and {scope.narrow(host=None).where('_jobs')})"


def hostless_note(jobs: int) -> str:
    return f"A job that never ran has no host, so the host filter leaves out {words.count(jobs, 'such job')}."


def group_keys(by: str | Sequence[str] | None, known: Collection[str], subject: str) -> list[str]:
    """The names in a list, or in text with commas. `user` stands for `user_name`."""
    text = by if isinstance(by, str) else ",".join(map(str, by or ()))
    typed = (part.strip().replace("-", "_") for part in text.lower().split(","))
    keys = list(dict.fromkeys("user_name" if name == "user" else name for name in typed if name))
    for key in keys:
        if key not in known:
            raise UsageError(f"{subject} cannot be grouped by {key!r}. {suggest(key, known)}")
    return keys


def waited_sql(scope: Scope, *, with_best_effort: bool) -> str:
    """The selected jobs. Those that ran have `wait_s` and `prompt`, others `censored_s` and `overdue`."""
    target = scope.by_cluster(lambda site: site.target.wait_s)
    return f"""
    select *, {best_effort_sql(scope)} as best_effort,
        gpus > 0 and not hostless and ({with_best_effort} or not best_effort) as counted,
        case when counted then queue_wait_s end as wait_s,
        case when counted then censored_wait_s end as censored_s,
        wait_s <= {target} as prompt, censored_s > {target} as overdue
    from (
        select *, {hostless_sql(scope)} as hostless from _jobs
        where gpus is distinct from 0 and ({scope.where("_jobs")} or hostless)
    ) jobs"""


def waits(
    scope: Scope,
    by: str | Sequence[str] | None = None,
    *,
    percentiles: Sequence[float] = (),
    or_best_effort: bool = False,
) -> Result:
    """The fields of `Waits`, and further `percentiles`, in all or for each group.

    Each job has its own cluster's target wait. Best-effort jobs are only counted, unless the groups are by
    QOS, where they have rows of their own, or `or_best_effort` is set and no other job is selected.
    """
    by = group_keys(by, _GROUPS, "Waits")
    result = _waits(scope, by, percentiles, with_best_effort="qos" in by)
    totals = result.data.select(pl.sum("jobs", "^.*_jobs$")).row(0, named=True)
    started, unstarted = totals["jobs"], totals["pending_jobs"] + totals["abandoned_jobs"]
    if totals["best_effort_jobs"] and not started + unstarted and "qos" not in by:
        if or_best_effort:
            return _waits(scope, by, percentiles, with_best_effort=True)
        raise MissingDataError(
            "Every selected job is best-effort, so no target applies. Group the waits by QOS to see them."
        )
    # If all the jobs that ran have unknown waits, those that did not run are no measure of the rest.
    if not started and (not unstarted or totals["unknown_wait_jobs"]):
        raise _no_waits(scope)
    return result


def _waits(scope: Scope, by: list[str], percentiles: Sequence[float], *, with_best_effort: bool) -> Result:
    keys = dict.fromkeys(key for name in by for key in _GROUPS[name][0].split(", "))
    levels = {"median_wait_s": 50, **{percentile_column(level): level for level in (95, 90, *percentiles)}}
    quantiles = f"quantile_cont(wait_s, {literal([level / 100 for level in levels.values()])})"
    median, p95, *others = (f"{quantiles}[{place}] as {name}" for place, name in enumerate(levels, 1))
    return scope.query(f"""with waited as (
    select *, {f"{SIZE} as size, " * ("size" in by)}
        gpus * (epoch_us(held_until) - epoch_us(started_at)) / 3.6e9 as held_gpu_hours
    from ({waited_sql(scope, with_best_effort=with_best_effort)}){_calendar(by, scope.calendar_step_s)}
)
select {"".join(f"{key}, " for key in keys)}count(wait_s) as jobs,
    avg(prompt::int) as on_time_share,
    sum(gpus * prompt::int) / sum(gpus) filter (wait_s is not null) as on_time_gpu_share,
    sum(held_gpu_hours * prompt::int) / nullif(sum(held_gpu_hours) filter (wait_s is not null), 0)
        as on_time_gpu_hour_share,
    avg(wait_s) as mean_wait_s, {median}, {p95},
    count(censored_s) filter (state = 'pending') as pending_jobs,
    count(censored_s) - pending_jobs as abandoned_jobs,
    count(*) filter (overdue) as censored_late_jobs,
    avg(censored_s) as censored_mean_wait_s,
    count(*) filter (prompt) / nullif(count(wait_s) + censored_late_jobs, 0) as strict_on_time_share,
    count(*) - count(gpus) as unknown_gpu_jobs,
    {", ".join(others)},
    count(gpus) filter (best_effort and not hostless) as best_effort_jobs,
    count(gpus) filter (hostless) as hostless_jobs,
    count(gpus) filter (queue_wait_s is null and censored_wait_s is null) as unknown_wait_jobs
from waited{f" group by all order by {', '.join(_GROUPS[name][1] for name in by)}" if by else ""}""")


def percentile_column(level: float) -> str:
    """`p99_wait_s` for 99, and `p99_9_wait_s` for 99.9."""
    if not isinstance(level, int | float) or not 1 <= level <= 100:
        raise UsageError(f"`percentile` is {level!r}; give a number from 1 to 100, like 90.")
    return f"p{level:g}_wait_s".replace(".", "_")


def _calendar(by: list[str], step_s: int) -> str:
    """A join that adds a column for each unit."""
    if not (units := [name for name in by if name in PERIODS]):
        return ""
    slot = f"epoch_us(coalesce(submitted_at, started_at)) // {step_s * 10**6}"
    starts = ", ".join(f"date_trunc('{unit}', to_timestamp(slot * {step_s})) as {unit}" for unit in units)
    return f"""
    left join (select slot, {starts} from (select distinct {slot} as slot from _jobs)) on slot = {slot}"""


def wait_summary(scope: Scope) -> Waits:
    return Waits.of(waits(scope).data.row(0, named=True))


def target_met(scope: Scope, total: Waits) -> bool | None:
    """Whether the jobs of `total` that have a target meet it; each cluster's own, where those differ.

    Jobs that never started count as late once they have waited past the target.
    """
    if scope.agreed(lambda site: site.target.share) is None:
        parts = [scope.narrow(cluster=cluster) for cluster in scope.sites]
        met = {target_met(part, own) for part in parts if (own := optional(wait_summary, part))} - {None}
        return all(met) if met else None
    share = total.strict_on_time_share
    return None if share is None else share >= scope.site.target.share


def waits_over_time(scope: Scope, unit: str | None, *groups: str, **options: Any) -> tuple[str, Result]:
    """The unit used, and waits by it: `unit` or one that suits the period, made coarser to fit a chart.

    It leaves out the time before an export starts, of which only the longest waits survive.
    """
    since, until = coverage(scope).select(pl.min("since"), pl.max("until")).row(0)
    days = (until.timestamp() - since.timestamp()) / 86400 if since else 0
    fitting = "hour" if days <= 3 else "day" if days <= 70 else "week" if days <= 700 else "month"
    unit = max(unit or fitting, "hour" if days <= 45 else "day", key=PERIODS.index)
    first = scope.frame(f"select date_trunc('{unit}', {literal(since)}::timestamptz)").item()
    starts = [moment for moment in (first, scope.selection.since) if moment]

    def by_unit(part: Scope) -> Result:
        return waits(part, [unit, *groups], **options)

    # The filters may select nothing but such early jobs.
    return unit, optional(by_unit, scope.narrow(since=max(starts, default=None))) or by_unit(scope)


def worst_served(groups: pl.DataFrame, share: str) -> dict[str, Any] | None:
    """Of the groups with many jobs whose `share` is under their `target`, the one with the lowest."""
    many = pl.col("jobs") >= pl.min_horizontal(Thresholds.group_min_jobs, pl.max("jobs"))
    missing = groups.drop_nulls(share).filter(many, pl.col(share) < pl.col("target"))
    return missing.sort(share, maintain_order=True).row(0, named=True) if len(missing) else None


def wait_trend(scope: Scope) -> tuple[float, float, float]:
    """A number of days, and the mean wait in as many at the start and at the end of the last quarter."""
    wait_summary(scope)  # says why, where there are no waits at all
    period = window(scope)
    length = min(timedelta(weeks=4), (period.until - period.since) / 2)
    if length < timedelta(weeks=1):
        raise too_short(scope, "A trend in waits needs two weeks of jobs")
    first = max(period.since, period.until - timedelta(weeks=13))
    quarter = waited_sql(scope.narrow(since=first, until=period.until), with_best_effort=False)
    earlier, recent = scope.frame(f"""select
    avg(wait_s) filter (sent < {literal(first + length)}) as earlier_wait_s,
    avg(wait_s) filter (sent >= {literal(period.until - length)}) as recent_wait_s
from (select wait_s, coalesce(submitted_at, started_at) as sent from ({quarter}))""").row(0)
    if earlier is None or recent is None:
        raise MissingDataError("No job started in one of the two periods that a trend compares.")
    return length / timedelta(days=1), earlier, recent


def _no_waits(scope: Scope) -> MissingDataError:
    jobs = f"from jobs where gpus > 0 and {scope.where('jobs')}"
    if scope.frame(f"select count(*) > 0 and count(queued_at) = 0 {jobs}").item():
        return MissingDataError("The job history has no submit times, so waits are unknown.", _recipes.JOBS)
    if scope.frame("select count(*) = 0 from jobs").item():
        return MissingDataError("Waits need a history of jobs, and there is none yet.", _recipes.JOBS)
    return no_history(scope)
