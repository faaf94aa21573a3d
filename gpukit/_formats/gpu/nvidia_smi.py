"""nvidia-smi's plain table, `-q`, `dmon`, `pmon` and `--query-compute-apps`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from gpukit._formats import TEXT, Format, Log, Rows, matches, not_a_row, table
from gpukit._formats.clock import seconds_into_day
from gpukit._formats.gpu.delimited import IS_DRIVER_ERROR, driver_events
from gpukit._formats.gpu.text import device_lines, in_boxes, named_samples, read_pairs
from gpukit._formats.numbers import text_or_null
from gpukit._formats.table import Cells, cells_of, cut, opening_header, sections, separator_of, simplify
from gpukit._formats.ticks import dated_lines, day_times, own_times, sample_times

# In the plain table, a device takes two lines. The rows of MIG devices hold sizes too, but no bus id.
_FIRST = (
    r"(?i)^\| (?P<gpu>\d+) (?P<gpu_model>[^|]*?)(?: (?:On|Off|WDDM|TCC|MCDM|N/A|ERR!))? "
    r"\| [0-9a-f]+:[0-9a-f]+:[0-9a-f]"
)
_SECOND = (
    r"(?i)^\| \S+ (?P<temp_c>\S+) \S+ (?P<power_w>\S+) / (?P<power_limit_w>\S+) "
    r"\| (?:(?:\d+% )?(?P<mem_used_mib>\S+) ?/ ?(?P<mem_total_mib>\S+)|[^|]*) \| (?P<util_pct>\S+) "
)
_PROCESS = (
    r"(?i)^\| (?P<gpu>\d+) (?:(?:N/A|\d+) (?:N/A|\d+) )?(?P<pid>\d+) (?:(?:[CGM](?:\+[CGM])*) )?"
    r"(?P<command>[^|]*?) ?(?P<mem_used_mib>\d+Mi?B|N/A) \|$"
)

_REPORT_DEVICE = r"^GPU ([0-9A-Fa-f]+:[0-9A-Fa-f:.]+)$"
# The module's and the memory's power have sections of their own.
_REPORT_HEADINGS = {
    "/product name|/gpu uuid|(gpu )?power readings/(.*power draw|(current |enforced )?power limit)": "",
    "fb memory usage/total": "mem_total_mib",
    "fb memory usage/used": "mem_used_mib",
    "utilization/gpu": "util_pct",
    "utilization/memory": "mem_io_pct",
    "temperature/gpu current temp": "temp_c",
    "clocks/sm": "sm_clock_mhz",
}

_MONITOR_HEADER = r"(?i)^# ?(?:date )?(?:time )?gpu "
_MONITOR_UNITS = r"(?i)^# ?(?:yyyymmdd |hh:mm:ss |idx )"
_MONITOR_START = r"#[\s,;]*(date[\s,;]+)?(time[\s,;]+)?gpu[\s,;]+"
_DMON_MEASURES = {
    "util_pct": ("sm",),  # utilization.gpu, and not DCGM's SM activity
    "mem_io_pct": ("mem",),
    "mem_used_mib": ("fb",),
    "power_w": ("pwr",),
    "temp_c": ("gtemp", "temp"),
    "sm_clock_mhz": ("pclk",),
    "engine_active_pct": ("gract",),
    "sm_active_pct": ("smutil",),
    "sm_occupancy_pct": ("smocc",),
    "tensor_active_pct": ("mmaact",),
    "dram_active_pct": ("dram",),
    "pcie_tx_mib_s": ("txpci", "pcitx"),
    "pcie_rx_mib_s": ("rxpci", "pcirx"),
    "nvlink_tx_mib_s": ("nvltx",),
    "nvlink_rx_mib_s": ("nvlrx",),
}
_POWER_CAP_BIT, _THERMAL_BIT = 0x4, 0x20

_APP_HEADER = r'(?im)(?:^|[,;|\t])[ "]*pid[ "]*(?:[,;|\t]|$)'
_APP_NAMES = ("processname", "name")
_APP_SIZES = ("usedgpumemory", "usedmemory")
_APP_DEVICES = ("gpuuuid", "gpubusid")
_Parser = Callable[[Log, pl.DataFrame], Iterator[Rows]]


def _read(rows_in: _Parser, log: Log, *, aligned: bool = True) -> Iterator[Rows]:
    """The rows in each block of dated lines, with the driver's errors taken out as events."""
    for lines in dated_lines(log, aligned=aligned, stamped=aligned):
        log.tally("driver errors, kept in gpu_events", len(errors := lines.filter(IS_DRIVER_ERROR)))
        yield driver_events(errors)
        yield from rows_in(log, lines.remove(IS_DRIVER_ERROR))


def _boxes(log: Log, lines: pl.DataFrame) -> Iterator[Rows]:
    lines = in_boxes(log, lines)
    cards = named_samples(log, device_lines(log, lines, _FIRST, _SECOND))
    yield Rows("gpu_samples", cards)
    faulty = cards.filter(TEXT.str.contains("ERR!", literal=True))
    yield Rows("gpu_events", faulty.with_columns(kind=pl.lit("error"), detail=TEXT))
    processes = matches(lines, _PROCESS)
    yield Rows("gpu_processes", processes.with_columns(log.numbers(processes["mem_used_mib"]), ts="stamp"))


def _monitor(log: Log, lines: pl.DataFrame) -> Iterator[Rows]:
    """dmon and pmon print two header lines, which recur."""
    if log.has(r"#.*gpu ?[,;]"):  # from --format csv, or a spreadsheet
        lines = lines.with_columns(TEXT.str.replace_all(r"[ ,;]+", " ").str.strip_chars())
    lines = lines.filter(~TEXT.str.contains(_MONITOR_UNITS))
    opening = opening_header(log, _MONITOR_HEADER)
    for header, rows in sections(log, lines, TEXT.str.contains(_MONITOR_HEADER), opening):
        rows = log.keep(rows, TEXT.str.contains(r"^\d[\d:]* "), not_a_row("nvidia-smi dmon or pmon"))
        cells = cut(log, rows, header.lower().lstrip("# ").split(), free_text=["command"])
        rows = cells.rows.with_columns(gpu=cells.text("gpu").fill_null("0"))
        if "date" in cells.names:  # -o DT
            rows = own_times(log, rows, cells.text("date") + " " + cells.text("time"))
        elif "time" in cells.names:  # -o T
            rows = day_times(log, rows.with_columns(seconds_into_day(cells.text("time"))), "gpu")
        yield (_processes if "pid" in cells.names else _devices)(replace(cells, rows=rows))


def _devices(cells: Cells) -> Rows:
    measures = {
        ours: cells.number(*names) for ours, names in _DMON_MEASURES.items() if cells.first_of(*names)
    }
    if "pviol" in cells.names and "tviol" in cells.names:
        capped, hot = ((cells.number(name) > 0).cast(pl.Int64) for name in ("pviol", "tviol"))
        measures["throttle_reasons"] = capped * _POWER_CAP_BIT + hot * _THERMAL_BIT
    times = sample_times(cells.log, cells.rows, cells.rows["gpu"])
    return Rows("gpu_samples", cells.rows.select("line", "gpu", times, **measures))


def _processes(cells: Cells) -> Rows:
    rows = cells.rows.with_columns(
        sample_times(cells.log, cells.rows, cells.rows["gpu"] + " " + cells.text("pid")),
        pid=cells.number("pid"),
        command=cells.text("command").replace("-", None),
        sm_pct=cells.number("sm"),
        mem_used_mib=cells.number("fb"),
    )
    return Rows("gpu_processes", rows.drop_nulls("pid"))  # a row of dashes says that the GPU has no process


def detect_apps(log: Log) -> bool:
    header = opening_header(log, _APP_HEADER, ",") or ""
    names = set(map(simplify, cells_of(header, separator_of(header))))
    return "pid" in names and not names.isdisjoint(("processname", "gpuname", *_APP_SIZES, *_APP_DEVICES))


def _apps(log: Log, lines: pl.DataFrame) -> Iterator[Rows]:
    opening = opening_header(log, _APP_HEADER, separator_of(log.head_text))
    lines = lines.filter(~TEXT.str.starts_with("No running processes"))
    for header, below in sections(log, lines, TEXT.str.contains(_APP_HEADER), opening):
        separator = separator_of(header)
        names = list(map(simplify, log.options.field_names or cells_of(header, separator)))
        log.decimal_comma = table.uses_decimal_comma(log, separator)
        # nvidia-smi quotes nothing, and a program's path may hold a comma.
        cells = cut(log, below, names, separator, free_text=_APP_NAMES)
        rows = cells.rows.with_columns(
            pid=cells.number("pid").cast(pl.Int64, strict=False),
            gpu=cells.text(*_APP_DEVICES),
            gpu_uuid=cells.text("gpuuuid"),
            command=cells.text(*_APP_NAMES),
            mem_used_mib=cells.number(*_APP_SIZES),
        )
        if "timestamp" in cells.names:
            rows = own_times(log, rows, cells.text("timestamp"))
        # Two joined rows look like one with a long path, which holds a size, a UUID or a pid.
        path = pl.col("command").fill_null("")
        joined = path.str.contains(r"[,;|\t]") & path.str.contains(r"MiB|GPU-|, \d+,")
        rows = log.keep(rows, pl.col("pid").is_not_null() & ~joined, not_a_row("nvidia-smi"))
        times = sample_times(log, rows, rows["gpu"].fill_null("") + " " + rows["pid"].cast(pl.String))
        labels = text_or_null(pl.col("gpu", "gpu_uuid", "command"))
        yield Rows("gpu_processes", rows.with_columns(times, labels))


TABLE = Format(
    "nvidia-smi-table",
    "GPU",
    "The plain nvidia-smi table",
    "nvidia-smi -l 60 >> $(hostname -s).log",
    lambda log: log.has(r"\|\s*Fan\s+Temp\s+Perf\s"),
    partial(_read, _boxes),
    precedence=10,  # job scripts often print one table above the log that matters
    resumable=True,
)
REPORT = Format(
    "nvidia-smi-q",
    "GPU",
    "The full report of nvidia-smi -q",
    "nvidia-smi -q -d UTILIZATION,MEMORY,POWER -l 60 >> $(hostname -s).log",
    lambda log: log.has(r"(^|\s)Attached GPUs +: \d"),
    lambda log: read_pairs(log, _REPORT_DEVICE, _REPORT_HEADINGS),
    precedence=15,
)
DMON = Format(
    "nvidia-smi-dmon",
    "GPU",
    "Devices from nvidia-smi dmon",
    "nvidia-smi dmon -s pucvmt -o DT -d 60 >> $(hostname -s).dmon",
    lambda log: log.has(rf"{_MONITOR_START}(pwr|sm|mclk|pviol|fb|sbecc|rxpci|gract|smutil)\b"),
    partial(_read, _monitor),
    precedence=30,
    resumable=True,
)
PMON = Format(
    "nvidia-smi-pmon",
    "GPU",
    "Processes from nvidia-smi pmon",
    "nvidia-smi pmon -s um -o DT -d 10 >> $(hostname -s).pmon",
    lambda log: log.has(rf"{_MONITOR_START}pid\b"),
    partial(_read, _monitor),
    precedence=30,
    resumable=True,
)
APPS = Format(
    "nvidia-smi-apps",
    "GPU",
    "Processes from nvidia-smi --query-compute-apps",
    "nvidia-smi --query-compute-apps=timestamp,gpu_uuid,pid,process_name,used_gpu_memory --format=csv -l 60 "
    ">> $(hostname -s).apps.csv",
    detect_apps,
    partial(_read, _apps, aligned=False),
    precedence=30,
    resumable=True,
)
