"""What is on record for a selection: its period, and its capacity, outages and jobs as spans of time."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from gpukit import _recipes
from gpukit._errors import MissingDataError
from gpukit._measures.scope import Scope
from gpukit._store.connection import literal, one_of

IS_INFERENCE = "(cluster, pool) in (select cluster, pool from pools where workload = 'inference')"

# The kind of a job's span in `_spans` that adds to an amount, where their names differ.
_KINDS = {"allocated": "held", "running_jobs": "held", "pending": "waiting", "backlog": "waiting"}


@dataclass(frozen=True)
class Window:
    """A period in UTC that includes `since` and not `until`."""

    since: datetime
    until: datetime

    @property
    def days(self) -> float:
        return (self.until - self.since) / timedelta(days=1)


def covered_sql(scope: Scope) -> str:
    """The selected stretches in which each pool's use is on record: cluster, pool, basis, since, until."""
    pools = whole_pools_sql(scope, "_coverage")
    if _splits_pools(scope):
        chosen = f"select cluster, pool from _gpu_hosts where {scope.where('_gpu_hosts')}"
        pools = f"({pools} or basis = 'jobs' and (cluster, pool) in ({chosen}))"
    if scope.selection.picks_jobs:
        pools += " and basis = 'jobs'"  # a pool's samples name no jobs
    since, until = literal(scope.selection.since), literal(scope.selection.until)
    return f"""select * replace (greatest(since, {since}) as since, least(until, {until}) as until)
    from _coverage where {pools} and greatest(since, {since}) < least(until, {until})"""


def coverage(scope: Scope) -> pl.DataFrame:
    """The rows of `covered_sql`, and whether each pool is `serving` inference."""
    return scope.lookup(f"select *, {IS_INFERENCE} as serving from ({covered_sql(scope)}) order by all")


def _splits_pools(scope: Scope) -> bool:
    """Whether the filters take only some of a pool's hosts."""
    if scope.selection.host or not scope.selection.gpu_model:
        return bool(scope.selection.host)
    parts = f"{scope.where('_gpu_hosts')} and not ({whole_pools_sql(scope, '_coverage')})"
    return scope.lookup(
        f"select count(*) > 0 from _gpu_hosts join _coverage using (cluster, pool) where {parts}"
    ).item()


def whole_pools_sql(scope: Scope, relation: str) -> str:
    """True of the rows of those pools of which every GPU is selected."""
    return "false" if scope.selection.host else scope.all_jobs().where(relation)


def window(scope: Scope) -> Window:
    """The selected period, cut to what jobs or pool samples cover, or else GPU samples."""
    since, until = coverage(scope).select(pl.min("since"), pl.max("until")).row(0)
    if since is None:
        sampled = f"select min(ts), max(ts) from gpu_samples where {scope.where('gpu_samples')}"
        since, until = scope.frame(sampled).row(0)
    if since is None or since == until:
        raise no_history(scope)
    return Window(since.astimezone(UTC), until.astimezone(UTC))


def previous(scope: Scope) -> Scope:
    """The same selection over the period before: as many calendar months, or else as much wall-clock time."""
    since, until = scope.selection.since or window(scope).since, scope.selection.until or window(scope).until
    zone = ZoneInfo(scope.timezone)
    first, last = (moment.astimezone(zone).replace(tzinfo=None) for moment in (since, until))
    if all(moment == datetime(moment.year, moment.month, 1) for moment in (first, last)):
        months = 2 * (first.year * 12 + first.month - 1) - (last.year * 12 + last.month - 1)
        return scope.narrow(since=datetime(months // 12, months % 12 + 1, 1), until=since)
    length = last - first if last - first >= timedelta(days=1) else until - since
    return scope.narrow(since=first - length, until=since)


def queued_pools(scope: Scope) -> Scope:
    """Without the inference pools, whose replicas hold their GPUs whether or not there is work for them."""
    pools = coverage(scope)
    if not pools["serving"].any():
        return scope
    if pools["serving"].all():
        raise MissingDataError(
            "An inference pool holds its GPUs whatever its load, so judge it by its band and its latency."
        )
    return scope.narrow(pool=sorted({*pools.filter(serving=False)["pool"]}))


def too_short(scope: Scope, need: str, recipe: str = _recipes.JOBS) -> MissingDataError:
    """`need` says how much time a figure takes. More logs help only if no period cuts them short."""
    if scope.selection.since or scope.selection.until:
        return MissingDataError(f"{need}. Choose a longer period.")
    return MissingDataError(f"{need}, and the logs hold less.", recipe)


def no_history(scope: Scope) -> MissingDataError:
    """Why the selection holds no GPU jobs, and what would help."""
    jobs, counted, covered = scope.frame(
        "select count(*), count(gpus), (select count(*) from _coverage) from jobs"
    ).row(0)
    unstarted = f"""select count(started_at) = 0 and bool_or(start_unknown) from _jobs
where gpus > 0 and {scope.where("_jobs")}"""
    if scope.frame(unstarted).item():
        return MissingDataError(
            "The job history has no start times, so it cannot tell how long jobs waited or what they held.",
            _recipes.JOBS,
        )
    if jobs and not counted:
        return MissingDataError(
            "The job history does not say how many GPUs each job had. If every node has the same number, "
            "ingest it again with --gpus-per-node N.",
            needs=_recipes.JOBS,
        )
    if covered and scope.selection.given():
        return MissingDataError("No GPU job or pool sample matches these filters. Widen them.")
    return MissingDataError("There is no history of GPU jobs yet.", needs=_recipes.JOBS)


def spans_sql(scope: Scope, *measures: str) -> str:
    """A `with` clause that defines `spans`: the selected rows of `_spans`, cut to the period.

    Where filters take a part of a pool, its size is that of the chosen hosts, and a job counts by the share
    of its hosts that are among them.
    """
    since, until = (bound and bound.timestamp() for bound in (scope.selection.since, scope.selection.until))
    rows = [one_of("kind", {"pool", *(_KINDS.get(name, name) for name in measures)})]
    rows += [f"t1 > {since}"] * bool(since) + [f"t0 < {until}"] * bool(until)
    if scope.selection.picks_jobs:
        jobs = scope.narrow(host=None, gpu_model=None).where("_spans")
        rows.append(f"basis = 'jobs' and (kind = 'pool' or {jobs})")
    chosen, whole = " and ".join(rows), whole_pools_sql(scope, "_spans")
    columns = f"""key, cluster, pool, basis, capacity_model, capacity_basis, on_record,
        greatest(t0, {literal(since)})::double as t0, least(t1, {literal(until)})::double as t1"""
    amounts = ("down", *measures)
    spans = f"select {columns}, installed, {', '.join(amounts)}\n    from _spans where {chosen} and {whole}"
    if _splits_pools(scope):
        hosts = f"from _gpu_hosts where {scope.where('_gpu_hosts')}"
        if scope.selection.host:
            chosen += f" and coalesce(list_has_any(hosts, {literal([*scope.host_spellings])}), true)"
        spans += f"""
    union all
    select {columns}, case when installed > most then most when most is not null then installed end,
        {", ".join(f"{name} / shares" for name in amounts)}
    from (
        select *, unnest(coalesce(hosts, [null])) as host, coalesce(len(hosts), 1) as shares
        from _spans join (select cluster, pool, sum(gpus) as most {hosts} group by all) using (cluster, pool)
        where {chosen} and basis = 'jobs' and not ({whole})
    ) where kind = 'pool' and host is null
        or (cluster, host) in (select cluster, unnest(spellings) {hosts})"""
    return f"with spans as (\n    {spans}\n)"
