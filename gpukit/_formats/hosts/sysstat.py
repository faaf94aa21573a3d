"""`sar`, `mpstat` and `sadf -d`, and the banner and columns that they share with `iostat`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from gpukit import _recipes
from gpukit._errors import UnreadableError
from gpukit._formats import TEXT, Format, Log, Rows, column, host_named, not_a_row
from gpukit._formats.clock import TIME_OF_DAY, seconds_into_day
from gpukit._formats.table import Cells, cut, sections
from gpukit._formats.ticks import dated_lines, day_times, own_times
from gpukit._formats.units import KIB

_BANNER = r"(?i)^Linux \S+ \(([^)]*)\)"
BANNER_DATE = r"(?i)^Linux \S+ \([^)]*\) (.+?)(?: _\w+_.*)?$"
# Each spelling of a rate, with its unit in KiB.
_READ = {"rkb/s kb_read/s": 1, "rmb/s mb_read/s": 1024, "rsec/s rd_sec/s blk_read/s": 0.5}
_WRITE = {"wkb/s kb_wrtn/s": 1, "wmb/s mb_wrtn/s": 1024, "wsec/s wr_sec/s blk_wrtn/s": 0.5}
DEVICE = ("dev", "device", "disk_device")
_WAIT_PARTS = ("await", "r/s", "w/s", "r_await", "w_await")
_CPU_SHARES = ("user usr", "system sys kernel", "iowait", "steal", "idle")  # each with its other names
_LEAST_CPU_TOTAL_PCT = 5

# `Average:` and `Summary:`, in any language.
_SUMMARY = r"^[^\d%/:：]{2,20}[:：] "
_EVENT = r"(?i)^(?:LINUX RESTART|COM )"
_NUMBER = r"(?:^| )-?\d[\d.,]*[%BkMGTP]?(?: |$)"
_SADF_HEADER = r"(?i)^#? ?hostname ?([;,|\t]) ?interval"
_OTHER_TABLES = "only the tables of CPU, disk and network use were read"


def names_in(header: str, separator: str = " ") -> list[str]:
    names = header.lower().split(separator)
    return [name.strip("#%: ").replace(" b/", "b/").replace(" ", "-") for name in names]


def with_banner(log: Log, lines: pl.DataFrame) -> pl.DataFrame:
    """The lines with `is_banner`, and the `host` and `cpu_count` of the banner above them."""
    lines = lines.with_columns(is_banner=TEXT.str.contains(_BANNER))
    banner = pl.when("is_banner").then(TEXT)
    cpus = banner.str.extract(r"(?i)\((\d{1,6}) CPU\)").cast(pl.Int64, strict=False)
    hosts = log.carried("host", column(lines, banner.str.extract(_BANNER)))
    return lines.with_columns(own_host(log, hosts), log.carried("cpu_count", column(lines, cpus)))


def own_host(log: Log, names: pl.Series) -> pl.Series:
    """The host that sysstat names, unless the user gave one."""
    return host_named(names.clear(len(names)) if log.options.host else names)


def _number(cells: Cells, *names: str, units: Mapping[str, float] = {}, bare: float = 1) -> pl.Series:
    plain = (written := cells.as_written(*names)).cast(pl.Float64, strict=False)
    if plain.is_finite().sum() == written.count():
        return plain * bare
    # These tools never group thousands, so a comma is always a decimal one.
    return cells.log.numbers(cells.text(*names).str.replace(",", ".", literal=True), units, bare)


def _kib_s(cells: Cells, spellings: dict[str, float]) -> pl.Series:
    scales = {name: scale for names, scale in spellings.items() for name in names.split()}
    name = cells.first_of(*scales) or ""
    return _number(cells, name, units=KIB, bare=scales.get(name, 1))


def disk_parts(cells: Cells) -> pl.DataFrame:
    """The measures of a disk, with the wait still apart for reads and writes."""
    if cells.first_of("kb/s", "mb/s", "sec/s"):
        cells.log.note("iostat -s adds reads and writes together, so neither rate is known")
    return pl.select(
        *(_number(cells, name).alias(name) for name in _WAIT_PARTS),
        read_kib_s=_kib_s(cells, _READ),
        write_kib_s=_kib_s(cells, _WRITE),
        queue_length=_number(cells, "aqu-sz", "avgqu-sz"),
        util_pct=_number(cells, "util"),
    )


def with_await(disks: pl.DataFrame) -> pl.DataFrame:
    """Later versions print no `await`. It is the mean over reads and writes, and 0 where there are none."""
    reads, writes = pl.col("r/s"), pl.col("w/s")
    waited = reads * pl.col("r_await") + writes * pl.col("w_await")
    mean = pl.when(reads + writes > 0).then(waited / (reads + writes)).otherwise(waited)
    return disks.with_columns(await_ms=pl.coalesce("await", mean)).drop(_WAIT_PARTS)


def _cpu_measures(cells: Cells) -> pl.DataFrame:
    shares = pl.select(
        _number(cells, *names).alias(f"{names[0]}_pct") for names in map(str.split, _CPU_SHARES)
    )
    # An offline CPU prints zeros throughout, and its 0% idle would pass for saturation.
    others = [_number(cells, name) for name in {"nice", "irq", "soft", "guest", "gnice"} & set(cells.names)]
    total = pl.sum_horizontal(pl.all(), *others)
    empty = column(shares, (total < _LEAST_CPU_TOTAL_PCT) & pl.col("idle_pct").is_not_null())
    cells.log.tally("CPU rows whose shares add up to almost nothing, taken as unknown", empty)
    return shares.select(pl.when(~empty).then(pl.all()))


def _table_of(names: list[str]) -> str | None:
    """Where the rows under a header go. Tables of errors have IFACE too, and those of interrupts have CPU."""
    if "idle" in names and "node" not in names[:1]:
        return "cpu_samples"
    if "iface" in names and "rxpck/s" in names:
        return "net_samples"
    return "disk_samples" if "dev" in names and "await" in names else None


def samples(cells: Cells, table: str) -> Rows:
    if table == "cpu_samples":
        cpus = cells.text("cpu").str.to_lowercase().fill_null("all").replace("-1", "all")
        measures = _cpu_measures(cells).with_columns(cpu=cpus)
    elif table == "disk_samples":
        measures = with_await(disk_parts(cells)).with_columns(device=cells.text(*DEVICE))
    else:
        measures = pl.select(
            interface=cells.text("iface"),
            rx_kib_s=_kib_s(cells, {"rxkb/s": 1, "rxbyt/s": 1 / 1024}),
            tx_kib_s=_kib_s(cells, {"txkb/s": 1, "txbyt/s": 1 / 1024}),
            util_pct=_number(cells, "ifutil"),
        )
        # Where the link's speed is unknown, sar prints 0.00 however heavy the traffic.
        share = pl.col("util_pct")
        speed_known = (share > 0) | (pl.max_horizontal("rx_kib_s", "tx_kib_s") < 10_000)
        measures = measures.with_columns(util_pct=pl.when(speed_known).then(share))
    return Rows(table, cells.rows.with_columns(measures))


def read_sar(log: Log) -> Iterator[Rows]:
    """mpstat prints its tables as sar does."""
    for lines in dated_lines(log, dates=BANNER_DATE):
        lines = _timed_lines(log, with_banner(log, lines))
        is_header = ~TEXT.str.contains(_NUMBER)
        lines = _with_times(log, lines, is_header)
        for header, rows in sections(log, lines, is_header, " ".join(log.options.field_names or []) or None):
            names = names_in(header)
            if table := _table_of(names):
                yield samples(cut(log, rows, names), table)
            else:
                log.note(_OTHER_TABLES)
                if not {"product", "device"} & set(names):  # those hold free text; in others, reject cut rows
                    cut(log, rows, names)


def _timed_lines(log: Log, lines: pl.DataFrame) -> pl.DataFrame:
    """The headers and rows, with their time of day moved from `text` to `seconds`."""
    lines = lines.filter(~pl.col("is_banner") & ~TEXT.str.contains(_SUMMARY))
    lines = lines.with_columns(seconds_into_day(column(lines, TEXT.str.extract(TIME_OF_DAY, 0))))
    lines = log.keep(lines, pl.col("seconds").is_not_null(), not_a_row("sar or mpstat"))
    return lines.with_columns(TEXT.str.replace(TIME_OF_DAY, "")).filter(~TEXT.str.contains(_EVENT))


def _with_times(log: Log, lines: pl.DataFrame, is_header: pl.Expr) -> pl.DataFrame:
    """A header's time starts an interval and a row's ends it, so equal times mean "since boot"."""
    headers = column(lines, pl.when(is_header).then(TEXT))
    tables = {header: _table_of(names_in(header)) or "" for header in headers.drop_nulls().unique()}
    opening = _table_of(names_in(" ".join(log.options.field_names or [])))
    lines = lines.with_columns(
        log.carried("table", headers.replace_strict(tables, default=None, return_dtype=pl.String), opening),
        log.carried("header_seconds", column(lines, pl.when(is_header).then("seconds"))),
    ).with_columns(since_boot=pl.col("seconds").eq_missing(pl.col("header_seconds")))
    # Read from a day's file, each table runs through the whole day before the next starts.
    by_table = lines.with_columns(ts="stamp").group_by("table")
    timed = [day_times(log, rows, table) if table else rows for (table,), rows in by_table]
    return pl.concat(timed).sort("line") if timed else lines


def read_sadf(log: Log) -> Iterator[Rows]:
    for lines in log.chunks():
        lines = lines.with_columns(TEXT.str.replace_all('"', "").str.strip_chars())
        # Restarts and comments have an interval of -1.
        lines = lines.filter(TEXT.str.contains(r"\w") & ~TEXT.str.contains(r"^[^;,|\t]*[;,|\t] ?-1\b"))
        for header, rows in sections(log, lines, TEXT.str.contains(_SADF_HEADER)):
            if "[...]" in header:
                raise UnreadableError("sadf -h puts all devices on one line. Export it again without -h")
            separator = re.findall(_SADF_HEADER, header)[0]
            names = names_in(header.rstrip(separator), separator)
            if (table := _table_of(names)) is None:
                log.note(_OTHER_TABLES)
                continue
            cells = cut(log, rows.with_columns(TEXT.str.strip_chars_end(f"{separator} ")), names, separator)
            hosts = cells.text("hostname")
            rows = cells.rows.with_columns(own_host(log, hosts))
            rows = own_times(log, rows, cells.text("timestamp"), hosts + table)
            yield samples(replace(cells, rows=rows), table)


SAR = Format(
    "sar",
    "Hosts",
    "CPU, network and disks from sar",
    _recipes.NETWORK,
    lambda log: log.has(r"\sCPU\s.{,200}%idle|\srxpck/s\s+txpck/s\s|\stps\s.{,200}\sawait\s.{,50}%util"),
    read_sar,
    precedence=-1,  # its patterns also match mpstat and iostat
    resumable=True,
)
MPSTAT = Format(
    "mpstat",
    "Hosts",
    "Each CPU from mpstat",
    _recipes.CPUS,
    # sar -u ALL has the same columns, with %steal before %irq.
    lambda log: log.has(r"\sCPU\s.{,200}%iowait\s+%irq\s"),
    read_sar,
    resumable=True,
)
SADF = Format(
    "sadf",
    "Hosts",
    "CPU, network and disks from sysstat's daily files",
    "sadf -d /var/log/sa/saDD -- -u -P ALL -d -p -n DEV > $(hostname -s).sadf",
    lambda log: log.has(r"^\W{,9}hostname\W+interval\W+timestamp\W"),
    read_sadf,
    resumable=True,
)
