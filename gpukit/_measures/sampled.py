"""The selected GPU samples, read from the coarsest rollup that can answer the filters."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from gpukit import _recipes
from gpukit import _text as words
from gpukit._errors import MissingDataError
from gpukit._measures.cache import stored
from gpukit._measures.scope import Scope


def rollup_sql(scope: Scope, table: str) -> str:
    """The selected rows of a rollup, such as `_gpu_slices`. An hour that the period touches counts whole."""
    if since := scope.selection.since:
        local = since.astimezone(ZoneInfo(scope.timezone))
        scope = scope.narrow(since=local.replace(minute=0, second=0, microsecond=0))
    return f"select * from {table} where {scope.where(table)}"


def cells_sql(scope: Scope) -> str:
    """The selected `_gpu_cells`. Host, job and hour may have been summed away."""
    fine = scope.selection.host or scope.selection.picks_jobs
    return rollup_sql(scope, "_gpu_cells") if fine else _by_day(scope, "_gpu_cell_days", "_gpu_cells")


def devices_sql(scope: Scope) -> str:
    """The selected `_gpu_slices` by device. Jobs may have been summed away, and hours into days."""
    fine = scope.selection.picks_jobs
    return rollup_sql(scope, "_gpu_slices") if fine else _by_day(scope, "_gpu_days", "_gpu_slices")


def hours_sql(scope: Scope) -> str:
    """The selected `_gpu_slices` by hour. Host and job may have been summed away."""
    fine = scope.selection.host or scope.selection.picks_jobs
    return rollup_sql(scope, "_gpu_slices" if fine else "_gpu_pool_hours")


def hour_or_day(scope: Scope, time: str, rows: str) -> str:
    """The step in which the `time` of `rows` is best drawn."""
    long = scope.frame(f"select max({time}) - min({time}) > interval 14 day from {rows}").item()
    return "day" if long else "hour"


def sampled_ends(scope: Scope, since: datetime, until: datetime) -> tuple[datetime, datetime]:
    """The selected part of a rollup's extent. A rollup knows it to the hour, so a short one is looked up."""
    since, until = max(since, scope.selection.since or since), min(until, scope.selection.until or until)
    if until - since < timedelta(days=1):
        ends = f"select min(ts), max(ts) from gpu_samples where {scope.where('gpu_samples')}"
        first, last = scope.lookup(ends).row(0)
        return (first, last + timedelta.resolution) if first else (since, until)
    return since, until


def peak_memory_mib(scope: Scope) -> float | None:
    return scope.frame(f"select max(peak_mem_mib) from ({devices_sql(scope)})").item()


def left_out_notes(scope: Scope, *, by_pool: bool = False) -> list[str]:
    shared, clockless = scope.lookup(
        "select bool_or(attribution = 'ambiguous'), bool_or(sampled_s is null) from _gpu_pool_hours"
    ).row(0)
    unowned = "Left out: the chosen jobs' time on shared nodes, where the logs do not say whose GPU it was."
    notes = [unowned] if shared and scope.selection.picks_jobs else []
    # Samples with no clock stand for no known time, so beside samples that do they are left out.
    beside = f"""select sum(samples) filter (sampled_s is null) as clockless
    from ({hours_sql(scope)}) where busy_pct is not null {"group by cluster, pool" * by_pool}
    having sum(sampled_s * gpu_share) > 0"""
    if left_out := clockless and scope.frame(f"select sum(clockless) from ({beside})").item():
        notes.append(
            f"Left out: {words.count(left_out, 'sample')} with no clock, which cannot be weighed against the "
            "rest. Ingest them with --start and --interval to count them."
        )
    return notes


def no_samples(scope: Scope) -> MissingDataError:
    """Why the selection holds no utilization, and what would help."""
    samples, busy = scope.frame("select count(*), count(busy_pct) from _gpu_pool_hours").row(0)
    if busy:
        return MissingDataError("No GPU sample matches these filters. Widen them.")
    if samples:
        return MissingDataError("The GPU samples hold no utilization.", _recipes.GPU_SAMPLES)
    return MissingDataError(
        "There are no GPU samples yet. Job records say when a GPU was held, not whether it was busy.",
        _recipes.GPU_SAMPLES,
    )


def _by_day(scope: Scope, days: str, hours: str) -> str:
    """Whole days from one table, and the odd hours at either end from the other."""
    since, until = scope.selection.since, scope.selection.until

    def midnight(moment: datetime, days_later: int = 0) -> datetime:
        day = moment.astimezone(scope.rollup_zone).date() + timedelta(days_later)
        return datetime.combine(day, time(), scope.rollup_zone).astimezone(UTC)

    first, last = since and midnight(since - timedelta.resolution, 1), until and midnight(until)
    if first and last and first >= last:
        return rollup_sql(scope, hours)
    parts = [(days, first, last), *([(hours, since, first)] if first != since else [])]
    parts += [(hours, last, until)] if last != until else []
    columns = ", ".join(stored(scope.database).columns[days])
    return "\n    union all ".join(
        f"select {columns} from ({rollup_sql(scope.narrow(since=start, until=end), table)})"
        for table, start, end in parts
    )
