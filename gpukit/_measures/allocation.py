"""Installed, available and allocated GPU-hours."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from gpukit import _text as words
from gpukit._measures.scope import Result, Scope
from gpukit._measures.spans import no_history, spans_sql
from gpukit._thresholds import Thresholds


@dataclass(frozen=True)
class Allocation:
    """The selected pools together. Shares weigh pools by GPU-hours, and leave out those of unknown size."""

    since: datetime
    until: datetime
    hours: float
    gpus: float | None
    installed_gpu_hours: float | None
    available_gpu_hours: float | None
    allocated_gpu_hours: float | None
    pending_gpu_hours: float | None
    allocated_share: float | None
    availability_share: float | None
    allocated_gpus: float | None  # on average
    pending_gpus: float | None
    pools: pl.DataFrame

    @property
    def assumptions(self) -> list[str]:
        if self.availability_share is not None:
            return []
        return ["No outages are recorded, so every installed GPU counts as available."]


def pool_hours(scope: Scope) -> Result:
    """A row per GPU pool. Where no outages are recorded, all that is installed counts as available."""
    return scope.query(pool_hours_sql(scope), no_history)


def pool_hours_sql(scope: Scope) -> str:
    sums = ", ".join(
        f"sum({name} * (t1 - t0)) / 3600 as {name}"
        for name in ("on_record", "installed", "down", "allocated", "pending")
    )
    return f"""{spans_sql(scope, "allocated", "pending")},
totals as (
    select cluster, pool, basis, to_timestamp(min(t0)) as since, to_timestamp(max(t1)) as until, {sums},
        arg_max(struct_pack(installed, capacity_model, capacity_basis), t0)
            filter (installed is not null) as latest
    from spans group by all
)
select cluster, pool, basis, since, until, on_record as hours,
    latest.installed as gpus, latest.capacity_model as gpu_model, latest.capacity_basis,
    installed as installed_gpu_hours,
    installed - least(coalesce(down, 0), installed) as available_gpu_hours,
    allocated as allocated_gpu_hours,
    pending as pending_gpu_hours,
    allocated / on_record as allocated_gpus,
    pending / on_record as pending_gpus,
    allocated / nullif(available_gpu_hours, 0) as allocated_share,
    case when down is not null then available_gpu_hours / nullif(installed, 0) end as availability_share
from totals order by cluster, pool"""


def allocation(scope: Scope) -> Allocation:
    pools = pool_hours(scope).data
    sums = [name for name in pools.columns if name.endswith(("gpus", "_gpu_hours"))]
    totals = pools.select(
        pl.min("since"),
        pl.max("until", "hours"),
        *map(known_sum, sums),
        weighted_mean("allocated_share", "available_gpu_hours"),
        weighted_mean("availability_share", "installed_gpu_hours"),
    )
    return Allocation(**totals.row(0, named=True), pools=pools)


def known_sum(name: str) -> pl.Expr:
    """The sum of the known values; null if there are none."""
    return pl.when(pl.col(name).count() > 0).then(pl.sum(name)).alias(name)


def weighted_mean(value: str, weight: str) -> pl.Expr:
    """The mean of the known values; null if there are none."""
    total = pl.col(weight).filter(pl.col(value).is_not_null()).sum()
    return pl.when(total > 0).then((pl.col(value) * pl.col(weight)).sum() / total).alias(value)


def over_capacity(scope: Scope) -> Result:
    """Pools in which more GPUs were held than installed, whoever held them: how long, and by how much."""
    return scope.query(f"""{spans_sql(scope.whole_pools())},
totals as (
    select cluster, pool, min(t0) as first_s, max(t1) as last_s, sum(on_record * (t1 - t0)) as recorded_s,
        sum(installed * (t1 - t0)) as installed_s
    from spans group by all
)
select cluster, pool, sum(over_s) / recorded_s as over_share, max(excess_gpus) as peak_excess_gpus,
    sum(excess_gpus * over_s) / nullif(installed_s, 0) as excess_share
from (
    select *, least(t1, last_s) - greatest(t0, first_s) as over_s
    from _overdrafts join totals using (cluster, pool) where over_s > 0
) group by cluster, pool, recorded_s, installed_s
having over_share > {Thresholds.over_capacity_share} order by over_share desc, cluster, pool""")


def capacity_warnings(scope: Scope) -> list[str]:
    """What a reader must know before trusting an allocated share."""
    warnings = [
        f"Jobs in pool {pool} held more GPUs than its stated capacity {words.share(over, 1)} of the time, by "
        f"up to {words.number(peak)}. Check [[capacity]] in gpukit.toml, and whether jobs share GPUs."
        for _, pool, over, peak, _ in over_capacity(scope).data.iter_rows()
    ]
    inferred, unrecorded = scope.frame(f"""{spans_sql(scope)}
select array(select distinct pool from spans where capacity_basis = 'inferred' order by pool), array(
    select distinct pool from capacity anti join _coverage using (cluster, pool)
    where gpus > 0 and until is null and {scope.where("capacity")} order by pool
)""").row(0)
    if inferred:
        warnings.append(
            f"The size of {words.listing(inferred)} is inferred from what jobs held, so GPUs that were never "
            "used are missing. Declare it under [[capacity]] in gpukit.toml."
        )
    if unrecorded:
        warnings.append(
            f"Allocation leaves out {words.listing(unrecorded)}: no jobs or pool samples are recorded."
        )
    return warnings
