"""DCGM's fields under all their names, and `dcgmi dmon`."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from gpukit._formats import TEXT, Format, Log, Rows, changes, column, not_a_row
from gpukit._formats.table import Cells, cut, opening_header, sections
from gpukit._formats.ticks import dated_lines, sample_times


class Field(NamedTuple):
    column: str
    scale: float
    names: str  # its id, dcgmi's short name, then its long names without DCGM_FI_


_MIB = 1 / (1 << 20)
_FIELDS = (
    Field("sm_clock_mhz", 1, "100 SMCLK DEV_SM_CLOCK dcgm_sm_clock"),
    Field("throttle_reasons", 1, "112 DVCCTR DEV_CLOCK_THROTTLE_REASONS DEV_CLOCKS_EVENT_REASONS"),
    Field("temp_c", 1, "150 TMPTR DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS dcgm_gpu_temp"),
    Field("power_w", 1, "155 POWER DEV_POWER_USAGE DEV_BOARD_POWER_WATTS dcgm_power_usage"),
    Field("energy_j", 1e-3, "156 TOTEC DEV_TOTAL_ENERGY_CONSUMPTION dcgm_total_energy_consumption"),
    Field("instant_power_w", 1, "157 POWINST DEV_POWER_USAGE_INSTANT DEV_BOARD_POWER_RAW_WATTS"),
    Field("power_limit_w", 1, "160 PMLMT DEV_POWER_MGMT_LIMIT DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS"),
    # 0-100, even under the name that says ratio.
    Field("util_pct", 1, "203 GPUTL DEV_GPU_UTIL DEV_GPU_UTIL_RATIO dcgm_gpu_utilization"),
    Field("mem_io_pct", 1, "204 MCUTL DEV_MEM_COPY_UTIL dcgm_mem_copy_utilization"),
    Field("xid", 1, "230 XIDER DEV_XID_ERRORS DEV_XID_ERROR dcgm_xid_errors"),
    Field("mem_total_mib", 1, "250 FBTTL DEV_FB_TOTAL"),
    Field("mem_free_mib", 1, "251 FBFRE DEV_FB_FREE dcgm_fb_free"),
    Field("mem_used_mib", 1, "252 FBUSD DEV_FB_USED dcgm_fb_used"),
    Field("mem_reserved_mib", 1, "253 FBRSV DEV_FB_RESERVED"),
    Field("mem_used_share", 1, "254 FBUSP DEV_FB_USED_PERCENT DEV_FB_USED_RATIO"),  # 0-1 under both names
    Field("engine_active_pct", 100, "1001 GRACT PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO"),
    Field("sm_active_pct", 100, "1002 SMACT PROF_SM_ACTIVE PROF_SM_UTIL_RATIO"),
    Field("sm_occupancy_pct", 100, "1003 SMOCC PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO"),
    Field("tensor_active_pct", 100, "1004 TENSO PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO"),
    Field("dram_active_pct", 100, "1005 DRAMA PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO"),
    # Rates, even where an exporter types them as counters.
    Field("pcie_tx_mib_s", _MIB, "1009 PCITX PROF_PCIE_TX_BYTES"),
    Field("pcie_rx_mib_s", _MIB, "1010 PCIRX PROF_PCIE_RX_BYTES"),
    Field("nvlink_tx_mib_s", _MIB, "1011 NVLTX PROF_NVLINK_TX_BYTES"),
    Field("nvlink_rx_mib_s", _MIB, "1012 NVLRX PROF_NVLINK_RX_BYTES"),
)
_NAMED = {name.lower(): field for field in _FIELDS for name in field.names.split()}
_BLANK, _BLANK_32_BITS = 2**47, 2147483632
PER_CARD = ("power_w", "energy_j")

_HEADER = r"(?i)^# ?entity "
_UNITS = r"(?i)^id(?: |$)"
_OTHER_ENTITY = r"(?i)^(?:switch|link|cpu|vgpu|connectx)\b"


def field_named(name: str) -> Field | None:
    return _NAMED.get(name.lower().removeprefix("dcgm_fi_"))


def column_of(name: str) -> str | None:
    return field.column if (field := field_named(name)) else None


def in_our_units(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    """Converts DCGM's own values. Blanks become NULL, and so do the measures that the rows lack."""
    measures = []
    for field in _FIELDS:
        values = column(rows, pl.col(field.column) if field.column in rows else pl.lit(None, pl.Float64))
        # Millijoules and bytes, which are scaled down, really do pass 32 bits.
        blank = (values >= (_BLANK if field.scale < 1 else _BLANK_32_BITS)).fill_null(False)
        log.tally("readings that DCGM marks as blank, taken as unknown", blank)
        measures.append((values.set(blank, None) * field.scale).alias(field.column))
    used, share = pl.col("mem_used_mib"), pl.col("mem_used_share")
    parts = used + pl.col("mem_free_mib") + pl.col("mem_reserved_mib").fill_null(0)
    total = pl.coalesce("mem_total_mib", parts, pl.when(share > 0).then((used / share).round()))
    return rows.with_columns(measures).with_columns(total, pl.coalesce("power_w", "instant_power_w"))


def xid_events(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    """The field keeps the last XID's code for ever, so only a change from the row before is an event."""
    card = pl.col("gpu").str.replace(r"/.*", "")
    rows = rows.filter(pl.col("xid").is_not_null())
    rows = rows.with_columns(gpu=card, card=pl.concat_str("host", card, separator=" ", ignore_nulls=True))
    events = changes(log, "xids", rows, "card", "xid").filter(pl.col("xid") > 0)
    code = pl.col("xid").cast(pl.Int64).cast(pl.String)
    return events.select("line", "ts", "host", "gpu", kind=pl.lit("xid"), detail="XID " + code)


def read(log: Log) -> Iterator[Rows]:
    # A compute instance lies within a GPU instance, which would count it again.
    others = _OTHER_ENTITY + (r"|^GPU-CI " if log.has(r"\bGPU-I\s") else "")
    for lines in dated_lines(log):
        is_other = lines["text"].str.contains(others)
        log.tally("rows of links, switches, CPUs or compute instances, passed over", is_other)
        lines = lines.remove(is_other | lines["text"].str.contains(_UNITS))
        for header, rows in sections(log, lines, TEXT.str.contains(_HEADER), opening_header(log, _HEADER)):
            fields = header.lstrip("# ").lower().split()
            names = [column_of(name) or "" for name in fields if name != "entity"]
            rows = log.keep(rows, TEXT.str.contains(r"(?i)^GPU(?:-C?I)? \d+ "), not_a_row("dcgmi dmon"))
            samples = _samples(cut(log, rows, ["entity", "id", *names]))
            yield Rows("gpu_samples", samples.drop("host"))
            yield Rows("gpu_events", xid_events(log, samples))


def _samples(cells: Cells) -> pl.DataFrame:
    log = cells.log
    sliced = cells.text("entity").str.to_lowercase() != "gpu"
    gpus = ("mig/" + cells.text("id")).zip_with(sliced, cells.text("id"))
    rows = cells.rows.select(
        "line",
        sample_times(log, cells.rows, gpus),
        gpu=gpus,
        host=pl.lit(None, pl.String),
        # dcgmi prints three decimals and never groups thousands.
        **{name: log.numbers(cells.text(name).str.replace(",", ".")) for name in cells.names[2:] if name},
    )
    if sliced.any():
        log.warn(
            "dcgmi names neither the card nor the size of a MIG instance, so each counts as a whole GPU and "
            "its power is left out. dcgm-exporter names both"
        )
    return in_our_units(log, rows).with_columns(pl.when(~sliced).then(pl.col(*PER_CARD, "util_pct")))


FORMAT = Format(
    "dcgmi-dmon",
    "GPU",
    "SM, tensor and DRAM activity, from dcgmi dmon",
    "dcgmi dmon -e 203,252,250,155,1001,1002,1003,1004,1005 -d 60000 "
    '| while read -r row; do echo "$(date -Is) $row"; done >> $(hostname -s).dcgm',
    lambda log: log.has(r"#\s*Entity\s+\w"),
    read,
    precedence=30,
    resumable=True,
)
