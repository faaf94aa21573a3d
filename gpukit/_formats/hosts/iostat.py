"""`iostat`, in every layout since sysstat 5 and as JSON, with its CPU block."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from gpukit import _recipes
from gpukit._formats import Format, Log, Rows, before, column, not_a_row
from gpukit._formats.blocks import MAX_LINE_BYTES, TEXT
from gpukit._formats.clock import UTC_TIME
from gpukit._formats.decoding import clean
from gpukit._formats.hosts import sysstat
from gpukit._formats.hosts.sysstat import DEVICE, disk_parts, names_in, own_host, samples, with_await
from gpukit._formats.table import Cells, cut, sections
from gpukit._formats.ticks import dated_lines, own_times, tick_times

_CPU_HEADER = r"(?i)^avg-cpu:? "
_OPENING_HEADER = r"(?i)^(?:device:? \D|(?:r/s|tps) )"
# With -h or --pretty, a report is up to four tables with the device last.
_FURTHER_HEADER = r"(?i)^(?:[wdf]/s|rrqm/s|r_await|aqu-sz) |^filesystem:? \D"
_NUMBERS = r"^(?:\S+ )?-?\d"
_UNFINISHED = "unfinished"
_LINES_FROM_BANNER_WITH_Y = 3
_GROUP_TOTALS = "group totals (iostat -g) passed over, since they repeat their disks"

# An object that holds flat objects only. A host holds reports, so it never matches.
_REPORT = re.compile(r'(\{(?=\s*"(?:timestamp|avg-cpu|disk)")(?:[^{}]++|\{[^{}]*+\})*+\})')
_HOST = r'"nodename"\s*:\s*("(?:[^"\\]|\\u[0-9a-fA-F]{4})*")'
_CPU_COUNT = r'"number-of-cpus"\s*:\s*"?([0-9]{1,6})'
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_FACTS = pl.Schema({"line": int, "host": str, "cpu_count": int, "since_boot": bool, "tick": int})

Record = dict[str, Any]


def detect(log: Log) -> bool:
    return log.has(r"\bavg-cpu:\s+%|\bdevice:?\s+(r/s|rrqm/s|tps)\s|\s(r/s|tps)\s.{,300}\sdevice:?\s*$")


def read(log: Log) -> Iterator[Rows]:
    fields = " ".join(log.options.field_names or []) or None
    # Up to sysstat 8, -t printed `Time: 15:04:05`, and left the date to the banner.
    times_only = log.has(r"^Time: +\d\d?:\d\d:\d\d")
    for lines in dated_lines(log, dates=sysstat.BANNER_DATE if times_only else None, parts=times_only):
        lines = _with_reports(log, sysstat.with_banner(log, _unwrapped(log, lines)))
        parts = []
        for header, rows in sections(log, lines, pl.col("kind").is_not_null(), fields):
            names = names_in(header)
            rows = log.keep(rows, TEXT.str.contains(_NUMBERS), not_a_row("iostat"))
            if names[0] == "avg-cpu":
                yield samples(cut(log, rows, names[1:]), "cpu_samples")
            elif "device" not in names:
                log.reject_all(rows, "is under a header with no Device column")
            elif _is_whole(names):
                yield samples(_disks(log, rows, names), "disk_samples")
            else:
                parts.append(_disks(log, rows, names))
        if parts:
            log.note("each report is several tables, and a device is taken once its last one is there")
            yield Rows("disk_samples", with_await(_merged(log, parts)))


def _is_whole(names: list[str]) -> bool:
    return names[-1] != "device" or "tps" in names or {"r/s", "util"} <= set(names)


def _unwrapped(log: Log, lines: pl.DataFrame) -> pl.DataFrame:
    """Old versions put a long name on a line of its own, and its numbers on the next."""
    lone = column(lines, pl.when(TEXT.str.contains(r"^[A-Za-z][^ ]*$") & (not log.torn)).then(TEXT))
    lines = lines.with_columns(before(log, "lone_name", lone), lone=lone.is_not_null())
    wrapped = pl.col("lone_name").is_not_null() & TEXT.str.contains(r"^\d")
    lines = lines.with_columns(
        wrapped=wrapped,
        text=pl.when(wrapped).then(pl.col("lone_name") + " " + TEXT).otherwise(TEXT),
        indent=pl.col("indent") * ~wrapped,
    )
    return lines.filter(~(pl.col("lone") & pl.col("wrapped").shift(-1, fill_value=True)))


def _with_reports(log: Log, lines: pl.DataFrame) -> pl.DataFrame:
    """The lines less banners, with the `kind` of each header, and each report's `ts` and `since_boot`."""
    kind = pl.coalesce(
        pl.when("is_banner").then(pl.lit("banner")),
        pl.when(TEXT.str.contains(_CPU_HEADER)).then(pl.lit("cpu")),
        pl.when(TEXT.str.contains(_OPENING_HEADER)).then(pl.lit("disk")),
        pl.when(TEXT.str.contains(_FURTHER_HEADER)).then(pl.lit("further")),
    )
    lines = lines.with_columns(kind=kind)
    marks = _opening_marks(log, lines.filter(pl.col("kind").is_not_null()))
    lines = lines.join(marks, on="line", how="left", maintain_order="left").filter(~pl.col("is_banner"))
    opens = lines["report"].is_not_null()
    if log.options.field_names and "report" not in log.state:
        # Rows picked out with grep have no header to open a report.
        return lines.with_columns(ts="stamp", since_boot=False)
    return lines.with_columns(
        tick_times(log, lines, opens, since_boot=True),
        log.carried("report", lines["report"]),
        log.carried("since_boot", lines["since_boot"], False),
    )


def _opening_marks(log: Log, marks: pl.DataFrame) -> pl.DataFrame:
    marks = marks.with_columns(before(log, "mark", marks["kind"]), before(log, "mark_line", marks["line"]))
    kind, previous, banner = pl.col("kind"), pl.col("mark"), pl.col("mark_line")
    marks = marks.filter((kind == "cpu") | ((kind == "disk") & previous.ne_missing("cpu")))
    # -y leaves only an extra blank line. That is too weak a sign for one report, but under cron every
    # report follows a banner, and all of them would be taken for averages since boot.
    first_line = pl.when(pl.col("stamp_line") > banner).then("stamp_line").otherwise("line")
    repeated = before(log, "opened", pl.repeat(True, len(marks), eager=True)).fill_null(False)
    with_y = (first_line - banner == _LINES_FROM_BANNER_WITH_Y) & repeated
    if len(marks):
        log.state.setdefault("report", None)
    return marks.select("line", report="line", since_boot=previous.eq_missing("banner") & ~with_y)


def _disks(log: Log, rows: pl.DataFrame, names: list[str]) -> Cells:
    # The total of a group is set in by a space, under disks that are not.
    if rows["indent"].sum() and log.has(r"^device:?\s.*\n\S"):
        log.tally(_GROUP_TOTALS, int(rows["indent"].sum()))
        rows = rows.filter(indent=0)
    return cut(log, rows, names)


def _merged(log: Log, parts: list[Cells]) -> pl.DataFrame:
    """One row per device from the tables of a report. Those that await their last table stay in the state."""
    facts = ("line", pl.col("ts").cast(pl.Int64), "host", "since_boot", "report")
    rows = pl.concat(
        part.rows.select(*facts, part.text("device"), *disk_parts(part), last="util" in part.names)
        for part in parts
    )
    rows = pl.concat([pl.DataFrame(log.state.get(_UNFINISHED, []), rows.schema, orient="row"), rows])
    known = (pl.col("line", "last").max(), pl.exclude("line", "last").first(ignore_nulls=True))
    merged = rows.group_by("report", "device").agg(known).select(rows.columns).sort("line")
    waiting = ~pl.col("last") & pl.col("report").eq_missing(log.state.get("report"))
    log.state[_UNFINISHED] = merged.filter(waiting).rows()
    return merged.filter(~waiting).drop("report", "last").with_columns(pl.col("ts").cast(UTC_TIME))


def read_json(log: Log) -> Iterator[Rows]:
    """Picks out the reports one by one, because several versions write invalid documents.

    They do so with decimal commas, with -y, and after Ctrl-C.
    """
    text = ""
    facts: Record = {"line": 1, "host": None, "cpu_count": None, "since_boot": False, "tick": 0}
    if not log.has(r'"nodename"(?s:.*)"statistics"'):  # a tool has put the keys in another order
        for piece in log.pieces(4 << 20):
            _take_host(clean(piece).decode(), facts)
    for piece in log.pieces(4 << 20):
        # With its group, the pattern splits text into what lies between reports, a report, and so on.
        *parts, text = _REPORT.split(text + clean(piece).decode())
        found: dict[str, list[Record]] = {"cpu_samples": [], "disk_samples": []}
        for between, report in zip(parts[::2], parts[1::2], strict=True):
            _pass_over(log, between, facts)
            _take_report(log, report, facts, found)
            facts["line"] += report.count("\n")
        if len(text) > MAX_LINE_BYTES:
            _pass_over(log, text, facts)
            text = ""
        yield from (samples(_as_cells(log, records), table) for table, records in found.items() if records)
    _pass_over(log, text, facts)


def _pass_over(log: Log, text: str, facts: Record) -> None:
    """What lies between reports: a host's facts, or the remains of a report."""
    if remains := re.search(r'"(timestamp|avg-cpu|disk_device)"', text):
        log.reject(facts["line"] + text.count("\n", 0, remains.start()), "this report is cut short")
    _take_host(text, facts)
    facts["since_boot"] |= '"statistics"' in text
    facts["line"] += text.count("\n")


def _take_host(text: str, facts: Record) -> None:
    if hosts := re.findall(_HOST, text):
        facts["host"] = json.loads(hosts[-1], strict=False)
    if cpus := re.findall(_CPU_COUNT, text):
        facts["cpu_count"] = int(cpus[-1])


def _take_report(log: Log, text: str, facts: Record, found: dict[str, list[Record]]) -> None:
    """Adds a report's CPU and disks, each with the facts."""
    try:
        report = json.loads(_DECIMAL_COMMA.sub(".", text), parse_float=str, parse_int=str)
        dated = facts | {"timestamp": report.get("timestamp")}
        disks = [disk | dated for disk in report.get("disk", [])]
        found["cpu_samples"] += [report["avg-cpu"] | dated] if "avg-cpu" in report else []
    except (ValueError, TypeError, RecursionError) as error:
        log.reject(facts["line"], f"this report is not valid JSON ({error})")
        return
    # The total of iostat -g has a space before its name.
    named = [disk for disk in disks if not str(disk.get("disk_device", " ")).startswith(" ")]
    log.tally(_GROUP_TOTALS, len(disks) - len(named))
    found["disk_samples"] += named
    facts.update(since_boot=False, tick=facts["tick"] + 1)


def _as_cells(log: Log, records: list[Record]) -> Cells:
    names = list(dict.fromkeys(name for record in records for name in record))
    texts = {str(at): [str(record.get(name) or "") for record in records] for at, name in enumerate(names)}
    rows = pl.DataFrame(records, _FACTS).with_columns(pl.DataFrame(texts))
    rows = rows.with_columns(own_host(log, rows["host"]))
    cells = Cells(log, rows, [name.lower().strip("%") for name in names])
    stamps = cells.text("timestamp")
    return replace(cells, rows=own_times(log, rows, stamps, cells.text(*DEVICE))) if stamps.count() else cells


IOSTAT = Format("iostat", "Hosts", "Disks and CPU from iostat", _recipes.DISKS, detect, read, resumable=True)
IOSTAT_JSON = Format(
    "iostat-json",
    "Hosts",
    "Disks and CPU from iostat, as JSON",
    "S_TIME_FORMAT=ISO iostat -xt -o JSON 60 1440 >> $(hostname -s).json",
    lambda log: log.has(r'"sysstat"\s*:') and log.has(r'"(avg-cpu|disk_device)"\s*:'),
    read_json,
    precedence=1,
)
