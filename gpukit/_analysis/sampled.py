"""The selected GPU samples, read from their hourly rollups."""

from zoneinfo import ZoneInfo

from gpukit import _recipes
from gpukit._errors import MissingDataError
from gpukit._scope import Scope


def rollup_sql(scope: Scope, table: str) -> str:
    """The selected rows of a rollup, such as `_gpu_slices`. An hour that the period touches counts whole."""
    if since := scope.selection.since:
        local = since.astimezone(ZoneInfo(scope.timezone))
        scope = scope.narrow(since=local.replace(minute=0, second=0, microsecond=0))
    return f"select * from {table} where {scope.where(table)}"


def hour_or_day(scope: Scope, time: str, rows: str) -> str:
    """The step in which the `time` of `rows` is best drawn."""
    return scope.frame(
        f"select if(max({time}) - min({time}) > interval 14 day, 'day', 'hour') from {rows}"
    ).item()


def no_samples(scope: Scope) -> MissingDataError:
    """Why the selection holds no utilization, and what would help."""
    samples, busy = scope.frame("select count(*), count(busy_pct) from _gpu_slices").row(0)
    if busy:
        return MissingDataError("No GPU sample matches these filters. Widen them.")
    if samples:
        return MissingDataError("The GPU samples hold no utilization.", _recipes.GPU_SAMPLES)
    return MissingDataError(
        "There are no GPU samples yet. Job records say when a GPU was held, not whether it was busy.",
        _recipes.GPU_SAMPLES,
    )
