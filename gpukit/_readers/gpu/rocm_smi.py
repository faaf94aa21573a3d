"""AMD's `rocm-smi --csv`."""

from collections.abc import Iterator

import polars as pl

from gpukit._readers.format import Format, Rows
from gpukit._readers.gpu.looped import device_tables, with_times
from gpukit._readers.log import Log
from gpukit._readers.numbers import text_or_null

_HEADER = r'(?i)^(?:"?timestamp"? *[,;|\t] *)?"?device"? *[,;|\t]'
_MIB = 1 << 20
# `GFX Activity` is a counter, and no share of time.
_MEASURES = {
    "util_pct": ("gpu use (%)",),
    "mem_io_pct": ("gpu memory read/write activity (%)",),
    "power_w": ("average graphics package power (w)", "current socket graphics package power (w)"),
    "power_limit_w": ("max graphics package power (w)",),
    "temp_c": ("temperature (sensor edge) (c)", "temperature (sensor junction) (c)"),
}


def detect(log: Log) -> bool:
    return log.has(r'\bdevice"? *[,;|\t].*(GPU use \(%\)|VRAM Total|Package Power \(W\)|\(Sensor \w+\))')


def read(log: Log) -> Iterator[Rows]:
    for cells in device_tables(log, _HEADER, "device", "rocm-smi"):
        rows = with_times(cells, cells.rows["gpu"]).with_columns(
            gpu=cells.rows["gpu"],
            gpu_model=cells.text("card series", "device name"),
            gpu_uuid=cells.text("unique id"),
            mem_used_mib=cells.number("vram total used memory (b)") / _MIB,
            mem_total_mib=cells.number("vram total memory (b)") / _MIB,
            sm_clock_mhz=log.numbers(cells.text("sclk clock speed:").str.strip_chars("()")),
            **{ours: pl.coalesce(map(cells.number, names)) for ours, names in _MEASURES.items()},
        )
        yield Rows(
            "gpu_samples",
            rows.with_columns(text_or_null(pl.col(n)).alias(n) for n in ("gpu_model", "gpu_uuid")),
        )


FORMAT = Format(
    "rocm-smi",
    "GPU",
    "AMD devices from rocm-smi",
    "while sleep 60; do date -Is; rocm-smi --showuse --showmeminfo vram --showpower --showtemp "
    "--showproductname --csv; done >> $(hostname -s).csv",
    detect,
    read,
    resumable=True,
)
