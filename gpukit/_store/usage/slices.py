"""Turns one batch of raw samples into slices, and into cells of busy share against memory."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from duckdb import DuckDBPyConnection as Connection
from numpy.typing import NDArray

from gpukit._store.usage.batches import HOUR_MS, Batch
from gpukit._store.usage.series import Series
from gpukit._store.usage.weights import REACH_MS, seconds_covered

_CELL_PCT = 5
_CELL_MIB = 256
# Hosts and devices are laid end to end on one axis, this far apart, so that one search serves them all.
_STRIDE_MS = 5_000_000 * HOUR_MS

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Rolled:
    samples: pl.DataFrame  # each with its `slice` and its weight in `seconds`
    slices: pl.DataFrame  # each with its `stint`: the stretch of time, which a host's devices share
    holders: pl.DataFrame  # the jobs on the host during each stint


def roll(connection: Connection, series: Series, batch: Batch, holds: pl.DataFrame) -> Rolled | None:
    labels = _numbered(batch.labels)
    samples = _read(connection, series, batch, labels)
    if samples.is_empty():
        return None
    moments = samples["moment"].to_numpy()
    samples = samples.with_columns(
        seconds=seconds_covered(moments) if batch.clocked else pl.lit(1.0),
        follows=(pl.col("moment").diff() <= REACH_MS) & batch.clocked,
    ).with_columns(**series.derived)

    holds = holds.join(labels.select("cluster", "short_name", "node").unique(), on=["cluster", "short_name"])
    hours = _sampled_hours(moments, labels)
    cuts = _cuts(hours, holds)
    stints = _stints(hours, cuts, moments)
    numbers = np.repeat(stints["slice"].to_numpy(), stints["samples"].to_numpy())
    samples = samples.with_columns(slice=pl.Series(numbers).set_sorted())
    slices = stints.join(_means(series, samples), on="slice").join(_described(samples, labels), on="slice")
    slices = _dated(slices) if batch.clocked else _undated(slices)
    return Rolled(samples, slices.sort("slice"), _holders(holds, cuts))


def cells(samples: pl.DataFrame) -> pl.DataFrame:
    def lower_edge(column: str) -> pl.Expr:
        return pl.col(column).clip(0, 100 - _CELL_PCT).cast(pl.UInt8, strict=False) // _CELL_PCT * _CELL_PCT

    mib = pl.col("mem_used_mib").cast(pl.Int32, strict=False) // _CELL_MIB * _CELL_MIB
    return (
        samples.lazy()
        .group_by(
            "slice",
            util_cell=lower_edge("busy_pct"),
            mem_pct_cell=lower_edge("mem_used_pct"),
            mem_mib_cell=pl.when(pl.col("mem_used_pct").is_null()).then(mib),
        )
        .agg(samples=pl.len(), seconds=pl.sum("seconds"))
        .drop_nulls("util_cell")
        .sort("slice", "mem_pct_cell", "mem_mib_cell", "util_cell")
        .collect()
    )


def _numbered(labels: pl.DataFrame) -> pl.DataFrame:
    host = ["cluster", "short_name"]
    device = [*host, "gpu"] if "gpu" in labels.columns else host
    ranks = {"node": pl.struct(host).rank("dense"), "device": pl.struct(device).rank("dense")}
    numbers = {name: rank.cast(pl.Int64) for name, rank in ranks.items()}
    return labels.sort("label").with_columns(place=pl.int_range(pl.len(), dtype=pl.Int32), **numbers)


def _read(connection: Connection, series: Series, batch: Batch, labels: pl.DataFrame) -> pl.DataFrame:
    """The samples, in order of `moment`: their place on the axis of devices and time."""
    ms = "epoch_us(ts) // 1000" if batch.clocked else "0::bigint"
    # Single precision halves the memory that is moved, and is what the slices keep.
    measures = [name if name in series.exact else f"{name}::float as {name}" for name in batch.measures]
    columns = ", ".join(["label", f"{ms} as ms", *measures])
    rows = series.rows.format(condition=batch.condition)
    samples = pl.DataFrame(connection.sql(f"select {columns} from ({rows})")).rechunk()
    hashes, known = samples["label"].to_numpy(), labels["label"].to_numpy()
    place = np.searchsorted(known[:-1], hashes).astype(np.int32)
    # NumPy sorts 16-bit keys in linear time, which leaves the sort by time long runs that are in order.
    order = np.argsort(labels["device"].to_numpy().astype(np.uint16)[place], kind="stable")
    # Rows of another cluster's host of the same name have no label here.
    if not (ours := known[place] == hashes).all():
        order = order[ours[order]]
    moment = (labels["device"] * _STRIDE_MS).to_numpy()[place]
    moment += samples["ms"].to_numpy()
    order = order[np.argsort(moment[order], kind="stable")]
    samples = samples.drop("label", "ms").hstack(pl.DataFrame({"place": place, "moment": moment}))[order]
    unknown = [name for name in series.measures if name not in batch.measures]
    return samples.with_columns(pl.lit(None, pl.Float32).alias(name) for name in unknown)


def _sampled_hours(moments: Integers, labels: pl.DataFrame) -> pl.DataFrame:
    """Each device's sampled hours, as starts on the axis of hosts; `shift` leads to that of devices."""
    offset = labels["hour_offset_ms"][0]
    firsts = pl.DataFrame({"moment": moments[np.diff((moments + offset) // HOUR_MS, prepend=-1) != 0]})
    ms = pl.col("moment") % _STRIDE_MS
    return (
        firsts.select(device=pl.col("moment") // _STRIDE_MS, hour=ms - (ms + offset) % HOUR_MS)
        .join(labels.select("device", "node").unique(), on="device")
        .select(
            start=pl.col("node") * _STRIDE_MS + pl.col("hour"),
            shift=(pl.col("device") - pl.col("node")) * _STRIDE_MS,
            node="node",
        )
        .sort(pl.col("start") + pl.col("shift"))
    )


def _cuts(hours: pl.DataFrame, holds: pl.DataFrame) -> Integers:
    """Every start and end of a job, and both ends of every sampled hour, on the axis of hosts."""
    starts = hours["start"].to_numpy()
    edges = [_on_axis(holds, edge) for edge in ("started_ms", "ended_ms")]
    return np.unique(np.concatenate([starts, starts + HOUR_MS, *edges]))


def _stints(hours: pl.DataFrame, cuts: Integers, moments: Integers) -> pl.DataFrame:
    """The stretches between cuts in which a device has samples, with how many."""
    starts = hours["start"].to_numpy()
    spans = hours.with_columns(stint=_between(cuts, starts, starts + HOUR_MS)).explode("stint")
    stint, shift, node = (spans[name].to_numpy() for name in ("stint", "shift", "node"))
    return (
        pl.DataFrame(
            {
                "stint": stint,
                "started_ms": cuts[stint] - node * _STRIDE_MS,
                "ended_ms": cuts[stint + 1] - node * _STRIDE_MS,
                "samples": np.diff(np.searchsorted(moments, cuts[stint] + shift), append=len(moments)),
            }
        )
        .filter(pl.col("samples") > 0)
        .with_row_index("slice")
    )


def _means(series: Series, samples: pl.DataFrame) -> pl.DataFrame:
    # A lone sample stands for no time, but is still the best guess at its slice.
    weight = pl.col("seconds") + 1e-9
    sources = {name: name for name in (*series.measures, *series.derived)} | series.peaks
    known = {name: source for name, source in sources.items() if samples[source].count()}

    def figure(name: str, source: str) -> pl.Expr:
        if name in series.peaks:
            return pl.max(source)
        counted = pl.col(source).is_not_null() * weight if samples[source].has_nulls() else weight
        return (pl.col(source) * weight).sum() / counted.sum()

    return (
        samples.lazy()
        .group_by("slice")
        .agg(sampled_s=pl.sum("seconds"), **{name: figure(name, source) for name, source in known.items()})
        .with_columns(pl.col(pl.Float64).fill_nan(None))
        .with_columns(pl.lit(None, pl.Float64).alias(name) for name in sources if name not in known)
        .collect()
    )


def _described(samples: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """Two logs of a device may spell its host differently, and only one of them may name its model."""
    keys = pl.col("slice", "place")
    return (
        samples.select(keys)
        .filter(pl.any_horizontal(keys.ne_missing(keys.shift())))
        .unique()
        .join(labels, on="place")
        .group_by("slice")
        .agg(pl.exclude("label", "place").min())
    )


def _dated(slices: pl.DataFrame) -> pl.DataFrame:
    """Drops the slices that were read only to weigh their neighbours."""
    start, offset = pl.col("started_ms"), pl.col("hour_offset_ms")
    moments = {
        "hour": start - (start + offset) % HOUR_MS,
        "started_at": start,
        "ended_at": pl.col("ended_ms"),
    }
    return slices.filter(start.is_between("since_ms", "until_ms", closed="left")).with_columns(
        **{name: (ms * 1000).cast(pl.Datetime("us", "UTC")) for name, ms in moments.items()}
    )


def _undated(slices: pl.DataFrame) -> pl.DataFrame:
    never = pl.lit(None, pl.Datetime("us", "UTC"))
    return slices.with_columns(
        hour=never, started_at=never, ended_at=never, sampled_s=pl.lit(None, pl.Float64)
    )


def _holders(holds: pl.DataFrame, cuts: Integers) -> pl.DataFrame:
    stints = _between(cuts, _on_axis(holds, "started_ms"), _on_axis(holds, "ended_ms"))
    return holds.with_row_index("hold").with_columns(stint=stints).explode("stint")


def _on_axis(holds: pl.DataFrame, edge: str) -> Integers:
    return (holds["node"] * _STRIDE_MS + holds[edge]).to_numpy()


def _between(cuts: Integers, starts: Integers, ends: Integers) -> pl.Expr:
    return pl.int_ranges(pl.Series(np.searchsorted(cuts, starts)), pl.Series(np.searchsorted(cuts, ends)))
