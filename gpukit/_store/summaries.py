"""Keeps the coarser sums of the GPU rollups up to date."""

from duckdb import DuckDBPyConnection as Connection

_SUMS = "gpu_share, sum(samples) as samples, sum(sampled_s) as sampled_s"


def _mean(name: str) -> str:
    return (
        f"coalesce(sum({name}::double * sampled_s) / nullif(sum(sampled_s), 0), "
        f"sum({name}::double * samples) / sum(samples)) as {name}"
    )


# A known mean and an unknown one stay in rows of their own, so that each keeps its true weight.
_SUMMARIES = {
    "_gpu_cell_days": f"""
        select cluster, pool, gpu_model, day as hour, util_cell, mem_pct_cell, mem_mib_cell, {_SUMS}
        from _gpu_cells left join _days using (hour) where {{stale}}
        group by cluster, pool, gpu_model, day, util_cell, mem_pct_cell, mem_mib_cell, gpu_share""",
    "_gpu_days": f"""
        select cluster, pool, host, gpu, gpu_model, day as hour, min(started_at) as started_at,
            max(ended_at) as ended_at, {_SUMS}, {_mean("busy_pct")}, {_mean("mem_used_pct")}
        from _gpu_slices s left join _days using (hour) where {{stale}}
        group by cluster, pool, host, gpu, gpu_model, day, gpu_share, s.busy_pct is null,
            s.mem_used_pct is null""",
    "_gpu_pool_hours": f"""
        select cluster, pool, gpu_model, hour, {_SUMS}, {_mean("busy_pct")}
        from _gpu_slices s where {{stale}}
        group by cluster, pool, gpu_model, hour, gpu_share, s.busy_pct is null""",
}


def refresh(connection: Connection, *, everything: bool) -> None:
    """Sum again the days that `_stale` reaches, or every day if hosts may have changed pools."""
    zone = "(select coalesce(max(value), 'UTC') from _meta where key = 'timezone')"
    midnight = f"timezone({zone}, date_trunc('day', timezone({zone}, {{}})))"
    # A new sample changes the weight of those shortly before it.
    ((changes, unclocked, since_s),) = connection.execute(
        "select count(*), count(*) - count(first_at), "
        f"epoch({midnight.format('min(first_at) - interval 3 hour')}) "
        "from _stale where table_name = '_gpu_samples'"
    ).fetchall()
    if not (everything or changes):
        return
    stale = "true" if everything or unclocked else f"hour >= to_timestamp({since_s})"
    connection.execute(f"""
        create or replace temp table _days as select hour, {midnight.format("hour")} as day
        from (select distinct hour from _gpu_slices where {stale})""")
    for table, rows in _SUMMARIES.items():
        connection.execute(f"delete from {table} where {stale}")
        connection.execute(f"insert into {table} by name {rows.format(stale=stale)} order by hour")
    connection.execute("drop table _days")
