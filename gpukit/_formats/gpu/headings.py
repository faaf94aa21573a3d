"""Which heading is which column of `gpu_samples`, by its meaning and its unit."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from gpukit._errors import UnreadableError
from gpukit._formats import Log, units
from gpukit._formats.gpu.dcgm import field_named
from gpukit._formats.table import Cells, find_heading, mapped_places, some_of

# A heading's words are run together, without its unit, and respelled. Then one pattern must match all of it.
_RESPELLINGS = {
    "": "gpu|nvidia|cuda|显卡|current|average|avg|mean|sensor|socket|graphicspackage",
    "mem": "(?:fb|video)?(?:mem(?:ory)?|v?ram|hbm)|^fb|speicher|显存",
    "util": "utili[sz]ation|utils|auslastung|dutycycle|利用率|使用率",
    "use": "usage|consumption",
    "temp": "temperature?|温度",
    "power": "pwr|leistung|功耗|功率",
    "clock": "clocks|clk|freq(?:uency)?",
    "active": "activity",
    "time": "zeit(?:stempel)?|时间",
}
_CLOCKS = r"(?:utc|gmt)\d*|iso\d*|local|unix|epoch"
# Patterns are in order of preference. A heading is the first column that fits both its words and its unit.
LABELS = {
    "ts": f"(?:date|sample|wall|log|query|resource|{_CLOCKS})(?:time(?:stamp)?|ts)|timestamp(?:{_CLOCKS})? "
    f"(?:(?:date)?time|ts)(?:{_CLOCKS})?|(?:collected|recorded|sampled|logged|created)at|utc|unix|dt "
    r"t|when|runtime|elapsed(?:time)?|timeelapsed|relativetime\w*",
    "date": "date|datum|day|日期",
    "host": "(?:host|node|server|machine)(?:name|id)?|instance|主机名?|节点",
    "gpu": "index|(?:device|card|npu)?(?:id|idx|index|num|number|no|ididx)? minor(?:number)? (?:local)?rank",
    "gpu_uuid": "uuid|uniqueid",
    "bus_id": "(?:pci)?busid",
    "gpu_model": "(?:device|product|model)?name|cardseries model",
    "throttle_reasons": "clock(?:event|throttle)reasonsactive",
    "cluster": "cluster",
    "pool": "pool",
}
MEASURES = {
    "util_pct": "util(?:rate)? (?:core|compute)(?:util|load|use)|aicore use|load|busy| "
    "gfx(?:active|use|util)? smutil",
    "mem_io_pct": "utilmem|memio|umcactive|memreadwriteactive|mem(?:bw|bandwidth|copy|controller)(?:util)? "
    "memutil",
    "mem_used_mib": "memused|usedmem|memtotalusedmem mem(?:use|util|占用)?|memalloc(?:ated)?",
    "mem_total_mib": "memtotal(?:mem)?|totalmem|memcapacity",
    "power_w": "power(?:draw|use|usecap)?| powerdrawinstant|instantaneouspowerdraw",
    "power_limit_w": "enforcedpowerlimit power(?:limit|cap) powerrequestedlimit|maxpower",
    "temp_c": "(?:core)?temp|(?:temp)?(?:die)?edge (?:temp)?(?:junction|hotspot)(?:temp)?",
    "sm_clock_mhz": "clocksm|sm?clock(?:clockspeed)?|gfx0?clock clock(?:gr|graphics)?|graphicsclock",
    "energy_j": "(?:total)?energy(?:use)?",
    "engine_active_pct": "(?:gr)?engineactive",
    "sm_active_pct": "smactive",
    "sm_occupancy_pct": "smoccupancy",
    "tensor_active_pct": "(?:pipe)?tensoractive",
    "dram_active_pct": "dmemactive",
    **{f"{link}_{way}_mib_s": link + way for link in ("pcie", "nvlink") for way in ("tx", "rx")},
    "gpu_share": "gpu_share",
    # These only help to work out the memory in use, or its total.
    "mem_free_mib": "memfree|freemem",
    "mem_reserved_mib": "memreserved",
    "mem_used_pct": "mem(?:used?|allocated)?|usedmem",
}
MOST_GPUS = 16  # on one host
COLUMNS = LABELS | MEASURES
HELPERS = ("mem_free_mib", "mem_reserved_mib", "mem_used_pct")
_HAVE_STAND_INS = ("power_w", "power_limit_w", "temp_c", "sm_clock_mhz")  # some cards lack the first sensor
# For the hint on a heading that was not read.
_RESEMBLES = {
    "mem_total_mib": "(?:mem|vram).*(?:tot|cap|size)",
    "mem_used_mib": "mem|vram",
    "mem_used_pct": "mem|vram",
    "tensor_active_pct": "tensor",
    "sm_active_pct": "^sm(?![a-z])",
    "util_pct": "util|load|us(?:e|age)|busy|activ|^gpu$",
    "power_w": "pow|watt|draw",
    "temp_c": "temp|heat|therm",
    "ts": "time|date|when|stamp",
    "sm_clock_mhz": "clock|clk|freq|mhz",
    "gpu_model": "model|product|type",
    "gpu": "dev|card|slot|rank",
    "host": "host|node.|machine|server|box|^rig",
}
_ESSENTIAL = ("ts", "host", "gpu", "util_pct", "mem_used_mib", "power_w", "temp_c")
OF_GPU = re.compile(
    r"(?i)gpu|npu|vram|nvidia|cuda|dcgm|显|utilization\.|(?:memory|power|temperature|clocks)\."
)
OF_HOST = re.compile(r"(?i)cpu|(?<![a-z])ram|swap|disk|await|%util|iface|rss")
# In a table of jobs or of a queue, utilization is a summary or the share that is allocated.
_OF_JOBS = re.compile(r"(?i)submit|duration|(start|end)_?time|pending|queued|running")
_OWN_FIELD = re.compile(
    r"(?i)[a-z]\w*\.[a-z_]|(?:pstate|serial|\w+_(?:version|mode)|count)?$|.*__M(?:IN|AX)$"
)

# A wide table has a column for each device: `GPU 0`, `gpu0_util`, `run - system/gpu.0.temp`, `util_0`.
_DEVICE = re.compile(
    r"(?i)(.*?)(?:system[./]|resource/)?(?:gpu|card|cuda|nvidia|device)[ ._:#\[-]{0,2}(\d\d?)(?!\d)(.*)"
)
_LAST_NUMBER = re.compile(r"(.*)[ ._:/\[](\d\d?)\]?()")
_HOST_AND_NUMBER = re.compile(r"(?i)(?!(?:gpu|card|cuda|device) ?[:/])([a-z][\w.-]*) ?[:/] ?(\d\d?)")
_SERIES_LABEL = r'(?i)\b(?:{})="?([^",}}:]+)'
_OTHER_PANEL = re.compile(r"(?i)mem|vram|tensor|[ed][ne]coder|free|total|limit|(?<![a-z])(?:fan|sm(?![a-z]))")
_WANDB = {".gpu": "util", ".memory": "mem_io", ".memoryAllocated": "mem_used_pct"}


class Meaning(NamedTuple):
    column: str  # empty where a heading names only a device
    rank: int = 0  # lower is better; below 0 where the column was named outright
    scale: float | None = None  # from the heading's unit
    device: tuple[str, str] | None = None  # host and GPU, in a wide table


Sources = dict[int, Meaning]  # by their place in the header


def _meanings(heading: str) -> Iterator[Meaning]:
    """The columns that a heading may be, the likeliest first."""
    words, unit = units.split_heading(heading)
    key = "".join(words)
    if (ours := "_".join(heading.lower().split())) in COLUMNS and ours != "gpu":
        yield Meaning(ours, -1, 1.0)
    field = field_named(heading) if len(heading) > 4 and key != "power" else None
    if field and field.column in COLUMNS:
        yield Meaning(field.column, 0, field.scale)
    if not (key or unit) or (OF_HOST.search(heading) and not OF_GPU.search(heading)):
        return
    named_gpu = OF_GPU.search(key)
    for respelled, pattern in _RESPELLINGS.items():
        key = re.sub(pattern, respelled, key)
    for column, patterns in COLUMNS.items():
        scales = units.SECONDS if column == "ts" else units.of_column(column)
        fits = unit in scales or (not unit and (key or column == "gpu"))
        ranks = [rank for rank, pattern in enumerate(patterns.split()) if re.fullmatch(pattern, key)]
        if fits and ranks and (key or named_gpu or unit == "watts"):
            yield Meaning(column, ranks[0], scales.get(unit))


@lru_cache(maxsize=4096)
def meaning_of(heading: str) -> Meaning | None:
    heading = heading[:300]
    if gpu := re.search(_SERIES_LABEL.format("gpu"), heading):
        hosts = re.findall(_SERIES_LABEL.format("hostname|node|instance"), heading)
        host = next((host for host in hosts if host != "localhost"), "")
        metric = re.search(r"(?i)dcgm_\w+", heading)
        return ((metric and meaning_of(metric[0])) or Meaning(""))._replace(device=(host, gpu[1]))
    if plain := next(_meanings(heading), None):
        return plain
    if not (wide := _DEVICE.fullmatch(heading) or _LAST_NUMBER.fullmatch(heading)):
        return None
    before, after = wide[1].strip(" -_:/.,"), _WANDB.get(wide[3], wide[3]).strip(" ]")
    # What stands before the device is a part of the measure's name, or else the host.
    for host, name in (("", f"{before} {after}"), (before, after)):
        if (found := next(_meanings(name), None)) and found.column in MEASURES:
            return found._replace(device=(host, wide[2]))
    if numbered := _HOST_AND_NUMBER.fullmatch(heading):
        return Meaning("", device=(numbered[1], numbered[2]))
    return None if after or wide.re is _LAST_NUMBER else Meaning("", device=(before, wide[2]))


def match(log: Log, headings: Sequence[str], own: Mapping[str, str] = {}) -> Sources:
    """`own` has the names that mean something else in one tool than they do elsewhere."""
    found = {at: meaning_of(own.get(heading.lower(), heading)) for at, heading in enumerate(headings)}
    sources = {at: meaning for at, meaning in found.items() if meaning}
    if any(map(OF_HOST.search, headings)):
        sources = _without_the_hosts_own(sources, headings)
    for ours, theirs in (log.options.map or {}).items():
        if not theirs:
            sources = {at: meaning for at, meaning in sources.items() if meaning.column != ours}
        elif ours in COLUMNS and (at := find_heading(theirs, headings)) is not None:
            scale = units.of_column(ours).get(units.split_heading(headings[at])[1])
            known = sources.get(at, Meaning("?"))
            # In a wide table, one device's column stands for the same column of them all.
            alike = {i: m.device for i, m in sources.items() if m.device and m.column == known.column}
            devices = alike if known.device else {at: None}
            sources |= {i: Meaning(ours, -2, scale, device) for i, device in devices.items()}

    def preference(at: int) -> tuple[int, bool, int, int]:
        return min(sources[at].rank, 0), not OF_GPU.search(headings[at]), sources[at].rank, len(headings[at])

    return {at: sources[at] for at in sorted(sources, key=preference)}


def _without_the_hosts_own(sources: Sources, headings: Sequence[str]) -> Sources:
    """Beside `cpu_util`, `mem_used` may be the host's. It is the GPU's only in a row for each GPU."""
    sources = {at: m for at, m in sources.items() if not ("cpu" in headings and headings[at] == "gpu")}
    certain = {at: m for at, m in sources.items() if m.rank < 0 or OF_GPU.search(headings[at])}
    taken = {meaning.column for meaning in certain.values()}
    return certain | {
        at: meaning
        for at, meaning in sources.items()
        if meaning.column in LABELS or ("gpu" in taken and meaning.column not in taken)
    }


def check(log: Log, headings: Sequence[str]) -> None:
    """Refuses a faulty `--map`, and a header with no measure."""
    mapped_places(log, "gpu-table", COLUMNS, headings)
    if not has_measure(match(log, headings)):
        raise UnreadableError(
            f"it has no known measure. Add --map util_pct=COLUMN. Its columns are {some_of(headings)}"
        )


def are_of_gpus(log: Log, headings: Sequence[str]) -> bool:
    """Temperature, power and memory are a GPU's only where the header speaks of one."""
    if any(get_close_matches(ours, MEASURES, 1, 0.8) for ours in log.options.map or {}):
        return True  # a faulty map is reported by `check`
    measures = {headings[at]: m for at, m in match(log, headings).items() if m.column in (*MEASURES, "")}
    if any(meaning.rank < 0 for meaning in measures.values()):
        return True
    header = " ".join([*headings, log.name if any(not m.column for m in measures.values()) else ""])
    is_gpus = OF_GPU.search(header) or ("util" in " ".join(measures).lower() and not OF_HOST.search(header))
    return bool(measures and is_gpus and not _OF_JOBS.search(header))


def has_measure(sources: Sources) -> bool:
    return any(meaning.column not in LABELS for meaning in sources.values())


def choose(cells: Cells, own: Mapping[str, str]) -> Sources:
    """The columns to read. The receipt names the others."""
    sources = match(cells.log, cells.names, own)
    for at, meaning in list(sources.items()):
        values, heading = cells.rows[str(at)], cells.names[at]
        if not meaning.column:
            sources[at] = meaning._replace(column=_measure_of_panel(cells.log, values, heading))
        elif meaning.column == "gpu" and meaning.rank >= 0 and re.fullmatch("(?i)id|index|idx|no", heading):
            numbers_rows = len(values) > MOST_GPUS and values.head(100).is_unique().all()
            if cells.log.state.setdefault("numbers rows", numbers_rows):
                del sources[at]
    _report(cells.log, cells.names, sources := _best(sources))
    return sources


def _best(sources: Sources) -> Sources:
    """One source for each column of each device, with its stand-ins."""
    first = {(meaning.column, meaning.device): at for at, meaning in reversed(sources.items())}
    is_wide = any(device for _, device in first)
    helps = any(column in ("mem_used_mib", "mem_total_mib") for column, _ in first)
    return {
        at: m
        for at, m in sources.items()
        if (at in first.values() or m.column in _HAVE_STAND_INS)
        and (helps or m.column not in HELPERS)
        and (m.device or not is_wide or m.column in LABELS)
    }


def _measure_of_panel(log: Log, cells: pl.Series, heading: str) -> str:
    """Grafana names a series after its device alone, and the file after the panel."""
    title = log.name.partition("-data")[0]
    written = next(iter(cells.drop_nulls().cast(pl.String)), "")
    unit = re.sub(r"^[^%A-Za-z]*", "", written) if re.search(r"\d", written) else ""
    choices = [f"{title} {unit}"]
    # A percentage under another title, such as `Fan speed`, is not utilization.
    if unit and not _OTHER_PANEL.search(title):
        choices += [f"{measure} {unit}" for measure in ("util", "power", "temp", "mem")]
    found = next((m.column for m in map(meaning_of, choices) if m and m.column in MEASURES), None)
    if not (found := log.state.setdefault("panel", {}).get(heading, found)) or found in HELPERS:
        if not written:
            return "util_pct"  # there is nothing to read yet
        raise UnreadableError(
            f"its columns name devices, but no measure. Add --map util_pct={shlex.quote(heading)}"
            ", or power_w, mem_used_mib or temp_c in place of util_pct"
        )
    log.state["panel"][heading] = found
    log.note(f"its columns are devices, and were read as {found}; --map OURS=COLUMN says otherwise")
    return found


def _resembled(heading: str) -> str | None:
    """The column that a heading most likely is, going by a part of its name and by its unit."""
    unit = units.split_heading(heading)[1]
    alike = (ours for ours, like in _RESEMBLES.items() if re.search(like, heading.lower()))
    fitting = (ours for ours in alike if not unit or ours == "ts" or unit in units.of_column(ours))
    return None if OF_HOST.search(heading) else next(fitting, None)


def _report(log: Log, headings: Sequence[str], sources: Sources) -> None:
    columns = {meaning.column for meaning in sources.values()}
    unread = [name for at, name in enumerate(headings) if at not in sources and not _OWN_FIELD.match(name)]
    for place, name in enumerate(unread[:30]):
        if ours := _resembled(name):
            flag = f"--map {ours}={shlex.quote(name)}"
            unread[place] = f"{name} ({flag})"
            if ours in _ESSENTIAL and ours not in columns:
                log.warn(f"the column {name} was not read; {flag} would read it")
                unread[place] = ""
    if unread := list(filter(None, unread)):
        log.note(
            f"columns not read: {some_of(unread)}. --map OURS=COLUMN reads one as a column of gpu_samples"
        )
    guessed = [
        f"{headings[at]} as {meaning.column}"
        for at, meaning in sources.items()
        if meaning.rank > 0 and meaning.column in MEASURES and not _OWN_FIELD.match(headings[at])
    ]
    if guessed:
        log.note(f"read {some_of(guessed)}; --map OURS=COLUMN says otherwise")
