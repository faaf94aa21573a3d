"""Tables of samples over time: pools, and an inference service's latency."""

from collections.abc import Iterator

from gpukit import _recipes
from gpukit._formats import Format, Log, Rows
from gpukit._formats.tables.generic import GenericTable, counting_repeats, timed

_COUNTS = ("allocated_gpus", "capacity_gpus", "pending_gpus", "pending_jobs")
_POOLS = GenericTable("pools-table", ("cluster", "pool", "queue"), _COUNTS, ("ts",), needs=(("ts",), _COUNTS))
_LATENCY = GenericTable(
    "latency-table",
    texts=("cluster", "pool", "service"),
    numbers=("p50_ms", "p99_ms", "requests_per_s", "timeout_share"),
    others=("ts",),
    needs=(("ts",), ("p99_ms", "p50_ms", "timeout_share")),
)


def _read_pools(log: Log) -> Iterator[Rows]:
    samples = (Rows("pool_samples", timed(log, rows, *_POOLS.texts)) for rows in _POOLS.read(log))
    repeats = "rows with the time and pool of another, which are added to it (map pool)"
    return counting_repeats(log, samples, repeats, "ts", *_POOLS.texts)


def _read_latency(log: Log) -> Iterator[Rows]:
    for rows in _LATENCY.read(log):
        yield Rows("latency_samples", timed(log, rows, *_LATENCY.texts))


POOLS_TABLE = Format(
    _POOLS.name,
    "Tables",
    "Pools over time",
    "gpukit ingest pools.csv --format pools-table --map ts=TIME --map allocated_gpus=HELD",
    _POOLS.detect,
    _read_pools,
    precedence=-22,
)
LATENCY_TABLE = Format(
    _LATENCY.name,
    "Tables",
    "Inference latency",
    _recipes.LATENCY,
    _LATENCY.detect,
    _read_latency,
    precedence=-23,
)
