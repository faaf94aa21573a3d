"""Utilization against memory: where the sampled time lies, and whose it is."""

from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from gpukit._errors import MissingDataError
from gpukit._measures.sampled import cells_sql, no_samples, rollup_sql
from gpukit._measures.scope import Result, Scope
from gpukit._site import Site
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds

Memory = Literal["pct", "gib", "none"]  # how a log records memory: as a share, an amount, or not at all
Edges = tuple[float, float]

CELL_PCT = 5
_CELL_GIB = 0.25
_MOST_ROWS = 21

# The rollup's memory cell in the axis's unit, and the rows that have it.
_MEMORY = {
    "pct": ("mem_pct_cell", "mem_pct_cell is not null"),
    "gib": ("mem_mib_cell / 1024", "mem_mib_cell is not null"),
    "none": ("0", "mem_pct_cell is null and mem_mib_cell is null"),
}
_SUMS = """sum(sampled_s * gpu_share) / 3600 as gpu_hours, sum(samples * gpu_share) as gpu_samples,
        sum(samples) as every, sum(samples) filter (sampled_s is not null) as clocked"""


@dataclass(frozen=True)
class Plane:
    """Cells of utilization by memory. Shares are of time or, only where none is known, of samples."""

    memory: Memory
    cell_height: float
    top: float
    samples: int
    left_out: int  # samples that record memory in another way
    timed: bool
    default_edges: bool  # since the selected clusters set different ones
    cells: pl.DataFrame
    regimes: pl.DataFrame  # each one's rectangle, share and GPU-hours
    sql: str


@dataclass(frozen=True)
class Inside:
    """What lies in a rectangle. `share` is of all the time drawn, `inside_share` of a row's own."""

    share: float
    hosts: Result
    users: Result
    jobs: Result


def memory_kinds(scope: Scope) -> dict[Memory, dict[str, Any]]:
    """The ways in which the samples record memory, with the extent of each; most time first."""
    return scope.frame(f"""select case when pct then 'pct' when gib then 'gib' else 'none' end as kind, *
from (
    select mem_pct_cell is not null as pct, mem_mib_cell is not null as gib, sum(samples) as samples,
        coalesce(sum(sampled_s * gpu_share), 0) as seconds, max(mem_mib_cell) / 1024 as highest_gib
    from ({cells_sql(scope)}) group by all
) order by seconds desc, samples desc, kind desc""").rows_by_key("kind", named=True, unique=True)


def plane(scope: Scope, memory: Memory | None = None) -> Plane:
    # The whole fleet's kinds are quick to find, and will do for a host or a user if there is only one.
    kinds = memory_kinds(scope.all_jobs().narrow(host=None))
    if len(kinds) > 1 and (scope.selection.host or scope.selection.picks_jobs):
        kinds = memory_kinds(scope)
    if not kinds:
        raise no_samples(scope)
    memory = memory or next(iter(kinds))
    if memory not in kinds:
        raise MissingDataError("No selected sample records memory in that way.")
    height, top = _grid(memory, kinds[memory]["highest_gib"])
    edges = scope.agreed(_edges)
    areas = _regime_areas(edges or _edges(Site()), memory, top, height)
    regime = " ".join(
        f"when util_pct < {util_to} and memory < {memory_to} and util_pct >= {util_from} "
        f"and memory >= {memory_from} then {literal(name)}"
        for name, util_from, util_to, memory_from, memory_to in areas.iter_rows()
    )
    sql = f"""with cells as (
    select util_cell + {CELL_PCT / 2}::double as util_pct, {_centre(memory, height)} as memory, {_SUMS}
    from ({cells_sql(scope)}) where {_MEMORY[memory][1]} group by all
)
select util_pct, memory, case {regime} end as regime, samples, gpu_hours,
    weight / sum(weight) over () as share
from ({_weighed("cells")}) order by util_pct, memory"""
    cells = scope.query(sql, if_empty=no_samples).data
    totals = cells.group_by("regime").agg(pl.sum("share", "gpu_hours"))
    timed = cells["gpu_hours"].sum() > 0
    regimes = areas.join(totals, on="regime", how="left", maintain_order="left").with_columns(
        pl.col("share").fill_null(0), gpu_hours=pl.col("gpu_hours").fill_null(0) if timed else None
    )
    others = (extent for kind, extent in kinds.items() if kind != memory)
    left_out = sum(extent["samples"] for extent in others if extent["seconds"] or not timed)
    samples = int(cells["samples"].sum())
    return Plane(memory, height, top, samples, left_out, timed, edges is None, cells, regimes, sql)


def _edges(site: Site) -> tuple[float, ...]:
    limits = site.thresholds
    return limits.low_util_pct, limits.inference_band_pct[0], limits.saturated_pct, limits.mem_full_pct


def _regime_areas(edges: tuple[float, ...], memory: Memory, top: float, height: float) -> pl.DataFrame:
    """The regimes as rectangles that tile the plane. With no memory total, no card is known to be full."""
    low, light, saturated, full = (CELL_PCT * round(edge / CELL_PCT) for edge in edges)
    saturated = max(low, saturated)
    light = min(max(low, light), saturated)
    held = {"pct": Thresholds.mem_held_pct, "gib": max(Thresholds.mem_held_gib, height), "none": top}[memory]
    held, roomy = min(top, height * round(held / height)), full if memory == "pct" else top
    areas = [
        ("idle", 0, low, 0, held),
        ("holding memory", 0, low, held, top),
        ("underused", low, light, 0, roomy),
        ("healthy", light, saturated, 0, roomy),
        ("memory-bound", low, saturated, roomy, top),
        ("saturated", saturated, 100, 0, top),
    ]
    sides = dict.fromkeys(("util_from", "util_to", "memory_from", "memory_to"), pl.Float64)
    return pl.DataFrame(areas, {"regime": pl.String, **sides}, orient="row").filter(
        pl.col("util_to") > pl.col("util_from"), pl.col("memory_to") > pl.col("memory_from")
    )


def inside(scope: Scope, drawn: Plane, util_pct: Edges, memory: Edges | None = None) -> Inside:
    """The hosts, users and jobs with most time in the cells whose centres lie within the edges."""
    low, high = memory if memory and drawn.memory != "none" else (0, drawn.top)
    chosen = (
        f"util_cell + {CELL_PCT / 2} between {literal(util_pct[0])} and {literal(util_pct[1])} "
        f"and {_centre(drawn.memory, drawn.cell_height)} between {literal(low)} and {literal(high)}"
    )
    cells = f"from ({rollup_sql(scope, '_gpu_cells')}) where {_MEMORY[drawn.memory][1]}"

    def ranked(keys: str, known: str) -> str:
        return f"""with cells as (select {keys}, {chosen} as chosen, {_SUMS} {cells} and {known} group by all)
select {keys}, sum(gpu_hours) filter (chosen) as gpu_hours, sum(samples) filter (chosen)::bigint as samples,
    sum(weight) filter (chosen) / sum(weight) as inside_share
from ({_weighed("cells")}) group by all having bool_or(chosen)
order by sum(weight) filter (chosen) desc, {keys}"""

    jobs = f"""select cluster, job_id, attempt, name, user_name, gpus, listed.gpu_hours, inside_share
from ({ranked("cluster, job_id, attempt", "job_id is not null")}) listed
join jobs using (cluster, job_id, attempt) order by listed.gpu_hours desc, job_id"""
    within = pl.col("util_pct").is_between(*util_pct) & pl.col("memory").is_between(low, high)
    with scope.database.reading():
        return Inside(
            share=float(drawn.cells.filter(within)["share"].sum()),
            hosts=scope.query(ranked("cluster, pool, host", "true")),
            users=scope.query(ranked("user_name", "user_name is not null")),
            jobs=scope.query(jobs),
        )


def _weighed(cells: str) -> str:
    """As for the busy share: by time, without the samples that have no clock, unless no time is known."""
    return f"""select *, if(timed, clocked, every)::bigint as samples,
        if(timed, gpu_hours, gpu_samples) as weight
    from (select *, coalesce(sum(gpu_hours) over (), 0) > 0 as timed from {cells}) where samples > 0"""


def _centre(memory: Memory, height: float) -> str:
    return f"(floor({_MEMORY[memory][0]} / {height}) + 0.5)::double * {height}"


def _grid(memory: Memory, highest: float) -> tuple[float, float]:
    """A cell's height, and the top of the memory axis."""
    if memory != "gib":
        return (CELL_PCT, 100) if memory == "pct" else (1, 1)
    height = _CELL_GIB
    while highest / height >= _MOST_ROWS:
        height *= 2
    return height, max(highest // height + 4, 8) * height
