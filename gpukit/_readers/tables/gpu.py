"""A table of GPU samples."""

from collections.abc import Iterator

import polars as pl

from gpukit._readers.format import Format, Rows
from gpukit._readers.log import Log
from gpukit._readers.tables.table import Table, as_text, timed

_MEASURES = (
    *("util_pct", "mem_used_mib", "power_w", "sm_active_pct", "engine_active_pct", "mem_io_pct"),
    *("mem_total_mib", "power_limit_w", "energy_j", "temp_c", "sm_clock_mhz", "sm_occupancy_pct"),
    *("tensor_active_pct", "dram_active_pct", "pcie_tx_mib_s", "pcie_rx_mib_s"),
    *("nvlink_tx_mib_s", "nvlink_rx_mib_s", "gpu_share"),
)
TABLE = Table(
    "gpu-table",
    texts=("cluster", "pool", "host", "gpu", "gpu_uuid", "gpu_model"),
    numbers=_MEASURES,
    others=("ts", "throttle_reasons"),
    needs=(_MEASURES[:-1],),
)


def read(log: Log) -> Iterator[Rows]:
    highest, fractions = 0.0, False
    for rows in TABLE.read(log):
        if "throttle_reasons" in rows.columns:
            rows = rows.with_columns(_mask(as_text(rows["throttle_reasons"])))
        if "gpu" not in rows.columns:
            rows = rows.with_columns(gpu=_devices(log, rows))
        if "util_pct" in rows.columns:
            highest = max(highest, rows.select(pl.col("util_pct").max()).item() or 0)
            fractions |= rows["util_pct"].is_between(0, 1, closed="none").any()
        yield Rows("gpu_samples", timed(log, rows, "host", "gpu"))
    if fractions and highest <= 1:
        log.warn("util_pct never passes 1. It is read as 0-100; if the column is 0-1, multiply it by 100")


def _devices(log: Log, rows: pl.DataFrame) -> pl.Expr:
    """Where no column names the device: its UUID, else its place among the rows of one moment."""
    if "gpu_uuid" in rows.columns:
        return pl.col("gpu_uuid")
    place = pl.int_range(pl.len())
    if per_node := log.options.gpus_per_node:
        earlier = log.state.get("rows", 0)
        log.state["rows"] = earlier + len(rows)
        return ((place + earlier) % per_node).cast(pl.String)
    log.note(
        "no device column, so rows that share a time are read as different GPUs; --map gpu=COLUMN names one"
    )
    moment = [name for name in ("host", "ts") if name in rows.columns]
    return (place.over(moment) if "ts" in moment else pl.lit(0)).cast(pl.String)


def _mask(cells: pl.Series) -> pl.Series:
    hexadecimal = cells.str.extract(r"(?i)^0x(\w+)$").str.to_integer(base=16, strict=False)
    return hexadecimal.fill_null(cells.str.to_integer(strict=False))


FORMAT = Format(
    TABLE.name,
    "Tables",
    "GPU samples, from any CSV or Parquet file",
    "gpukit ingest gpu.csv --format gpu-table --map ts=TIME --map gpu=DEVICE --map util_pct=LOAD",
    TABLE.detect,
    read,
)
