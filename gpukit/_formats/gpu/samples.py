"""The cells of any GPU tool as samples: in our units, each with its time and its device."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from statistics import median
from typing import cast

import polars as pl

from gpukit._formats import Log, before, column, host_named, units
from gpukit._formats.clock import UTC_TIME, seconds_into_day
from gpukit._formats.gpu.headings import HELPERS, LABELS, MEASURES, MOST_GPUS, Meaning, Sources, choose
from gpukit._formats.numbers import converted, distinct, is_missing, text_or_null
from gpukit._formats.table import Cells, simplify
from gpukit._formats.tables.generic import as_time
from gpukit._formats.ticks import TIME_ALONE, counted_times, day_times, places_in_series

_BEFORE_ANY_GPU = datetime(2000, 1, 1, tzinfo=UTC)
# A summary, a spreadsheet's error, or a date line.
_NO_DEVICE = r"(?i)^(?:total|sum|average|avg|mean|all)\b|^#\D|\d:\d\d:\d\d(?:[^.]|$)"
_OUT_OF = {"mem_used_mib": "mem_total_mib", "power_w": "power_limit_w"}
_THROTTLE_BITS = (
    *("gpuidle", "applicationsclockssetting", "swpowercap", "hwslowdown", "syncboost"),
    *("swthermalslowdown", "hwthermalslowdown", "hwpowerbrakeslowdown"),
)


def to_samples(cells: Cells, own: Mapping[str, str] = {}) -> pl.DataFrame:
    """Rows of `gpu_samples`, from dated rows under their headings as written. For `own`, see `match`."""
    log, sources = cells.log, choose(cells, own)
    rows = _without_strays(log, _to_columns(cells, sources), cells.rows, sources)
    clock = next((at for at, meaning in sources.items() if meaning.column == "ts"), None)
    is_declared = clock is not None and sources[clock].rank < 0
    if clock is not None:
        rows = _with_own_times(log, rows, sources[clock], cells.names[clock])
    elif "date" in rows:
        rows = _with_own_times(log, rows.rename({"date": "ts"}), Meaning("ts"), "")
    if "gpu" in rows and rows["gpu"].has_nulls():
        rows = log.keep(rows, pl.col("gpu").is_not_null(), "names no GPU")
    elif "gpu" not in rows and len(rows):
        rows = rows.with_columns(gpu=_number_devices(log, rows, by_time=is_declared))
    labels = (pl.col(name).fill_null("") for name in ("host", "gpu") if name in rows)
    device = pl.concat_str(pl.lit(""), *labels, separator=" ")
    if "borrowed" in rows:
        is_first = pl.struct("ts", device.alias("device")).is_first_distinct()
        rows = log.keep(rows, ~pl.col("borrowed") | is_first, "has no timestamp")
    if "ts" not in rows and rows["stamp"].count():
        rows = rows.with_columns(counted_times(log, rows, device))
    if "ts" in rows and len(rows):
        log.state["last_us"] = rows["ts"].dt.epoch("us")[-1]
    return rows.drop("header_line", "stamp", "stamp_line", "date", "seconds", "borrowed", strict=False)


def _without_strays(log: Log, rows: pl.DataFrame, cells: pl.DataFrame, sources: Sources) -> pl.DataFrame:
    """Rejects lines that have the right number of fields by chance, as any text has in a one-field log."""
    measures = [name for name in MEASURES if name in rows]
    if not measures or not all(rows[name].has_nulls() for name in measures):
        return rows
    written = pl.col([str(at) for at, meaning in sources.items() if meaning.column in MEASURES])
    is_cell = is_missing(written.cast(pl.String)) | written.cast(pl.String).str.contains(r"^ *[\d.]+\D+$")
    marked = cells.filter(pl.any_horizontal(is_cell))["line"].implode()
    has_reading = pl.any_horizontal(pl.col(measures).is_not_null(), pl.col("line").is_in(marked))
    return log.keep(rows, has_reading, "it holds no readings")


def _with_own_times(log: Log, rows: pl.DataFrame, meaning: Meaning, heading: str) -> pl.DataFrame:
    written, hosts = rows["ts"], rows.get_column("host", default=None)
    blank = written.is_null() if written.dtype != pl.String else written.fill_null("") == ""
    first = written.filter(~blank).head(1).cast(pl.String)
    if first.str.contains(r"^\d\d:\d\d[.,]\d$").any():
        log.warn("a spreadsheet cut its times to minutes and seconds, so they are unknown. Use the original")
        return rows.drop("ts")
    if "date" in rows and len(first):
        written = _with_dates(rows["date"].cast(pl.String), written.cast(pl.String), first.item())
    elif first.str.contains(TIME_ALONE).any():
        return day_times(log, rows.with_columns(seconds_into_day(written.cast(pl.String))), "gpu")
    zone = re.search(r"(?i)(?:utc|gmt) ?(?:([+-]\d\d?):?(\d\d)?)?", heading)
    if zone and (zone[1] or log.options.timezone) and first.str.contains(":").any():
        written = written.cast(pl.String) + f" {(zone[1] or '+').ljust(2, '0').zfill(3)}:{zone[2] or '00'}"
    times = log.times(written, by=hosts)
    if "elapsed" not in log.state and times.count():
        log.state["elapsed"] = (times < _BEFORE_ANY_GPU).all()
    is_elapsed = log.state.get("elapsed", False)
    valid = times.is_not_null() if is_elapsed else times > _BEFORE_ANY_GPU
    rows = rows.with_columns(ts=times, written=written.cast(pl.String))
    if blank.any():  # `date` led only the first GPU's row
        earlier = pl.lit(log.state.get("last_us"), pl.Int64).cast(UTC_TIME)
        rows = rows.with_columns(ts=pl.col("ts").forward_fill().fill_null(earlier), borrowed=blank)
        valid |= blank & rows["ts"].is_not_null()
        if hosts is not None:
            rows = rows.with_columns(log.carried("host", hosts).zip_with(blank, hosts))
    if is_elapsed:
        # A column that the user named counts from 1970, as in published traces, unless --start is given.
        start = pl.col("stamp").cast(pl.Int64).fill_null(pl.lit(0 if meaning.rank < 0 else None, pl.Int64))
        elapsed = (pl.col("ts").cast(pl.Int64) * (meaning.scale or 1)).cast(pl.Int64, strict=False)
        rows = rows.with_columns(ts=(start + elapsed).cast(UTC_TIME))
    reason = pl.format("its timestamp, '{}', is not a date and time", pl.col("written").fill_null(""))
    return log.keep(rows, pl.lit(valid), reason).drop("written")


def _with_dates(dates: pl.Series, times: pl.Series, first: str) -> pl.Series:
    """One column of stamps, from a date and a time that is a time of day, 100000 or a fraction of a day."""
    if pl.Series([first]).str.contains(rf"{TIME_ALONE}|^\d{{6}}$").item():
        times = times.str.replace(r"^(\d\d)(\d\d)(\d\d)$", "$1:$2:$3")
        return dates.str.replace(" 00:00:00$", "") + " " + times
    if re.fullmatch(r"0([.,]\d+)?", first) and dates.str.contains(r"^\d{5}$").any():
        return dates + "." + times.str.replace(r"^0[.,]?", "") + "0"
    return dates if re.fullmatch(r"[\d.]{1,8}", first) and dates.str.contains(":").any() else times


def _number_devices(log: Log, rows: pl.DataFrame, *, by_time: bool) -> pl.Series:
    """In a log with no device column, a row's device is its place in its tick."""
    if by_time and not log.options.gpus_per_node:
        log.note("no device column, so rows that share a time are different GPUs; --map gpu=COLUMN names one")
        moments = rows.with_columns(stamp_line=pl.col("ts").cast(pl.Int64))
        hosts = pl.col("host").fill_null("") if "host" in rows else None
        return places_in_series(log, "devices", moments, hosts).cast(pl.String)
    above = column(rows, pl.max_horizontal("^(header|stamp)_line$"))
    opens = above.ne_missing(before(log, "opening", above))
    if "host" in rows:
        opens |= rows["host"].ne_missing(before(log, "host above", rows["host"]))
    if "tick rule" not in log.state:
        log.state["tick rule"] = _find_tick_rule(log, rows.with_columns(opens=opens))
    size, pause_s = log.state["tick rule"]
    if pause_s is not None and "ts" in rows:
        micros = rows["ts"].dt.epoch("us")
        opens |= ((micros - before(log, "micros", micros)).abs() > pause_s * 1e6).fill_null(True)
    numbers = pl.int_range(len(rows), eager=True) + log.state.get("rows", 0)
    log.state["rows"] = numbers[-1] + 1
    places = numbers - log.carried("first of tick", numbers.set(~opens, None))
    return (places % size if size else places).cast(pl.String)


def _find_tick_rule(log: Log, rows: pl.DataFrame) -> tuple[int | None, float | None]:
    """The rows in a tick, or else the pause that starts one. A header or date line always starts one."""
    if log.options.gpus_per_node:
        return log.options.gpus_per_node, None
    rows = rows.filter(pl.col("line") <= log.head_numbers[-1])
    sizes = rows.group_by(pl.col("opens").cum_sum(), maintain_order=True).len()["len"].to_list()
    gaps = (rows["ts"].dt.epoch("us").diff().drop_nulls() / 1e6).to_list()[:400] if "ts" in rows else []
    is_marked = len(sizes) > 1 and max(sizes) <= MOST_GPUS
    count, pause_s = (max(sizes), None) if is_marked else _by_pauses(gaps)
    devices = "one GPU" if count == 1 else f"{count} GPUs, in the order of their rows"
    log.note(f"no device column, so it was read as {devices}; --gpus-per-node says otherwise")
    return None if is_marked or pause_s else 1, pause_s


def _by_pauses(gaps: list[float]) -> tuple[int, float | None]:
    """The rows of one tick are milliseconds apart, and a far longer pause follows them."""
    if 0 < len(gaps) < MOST_GPUS and max(gaps) < 0.05:
        return len(gaps) + 1, 0.05
    for count in range(2, min(MOST_GPUS, len(gaps)) + 1):
        *within, between = (median(gaps[phase::count]) for phase in range(count))
        if between > 4 * max(within) and between > 0:
            return count, (between + max(within)) / 2
    return 1, None


def _to_columns(table: Cells, sources: Sources) -> pl.DataFrame:
    """The cells as columns of `gpu_samples`. `ts` is not yet read, and other columns are kept."""
    log, cells = table.log, table.rows
    rest = cells.select(pl.exclude(r"^\d+$", "text"))
    shared = _values(log, cells, {at: meaning for at, meaning in sources.items() if not meaning.device})
    shared = _throttle_flags(table) | shared
    rows, parts = rest.with_columns(**shared), []
    for host, gpu in dict.fromkeys(m.device for _, m in sorted(sources.items()) if m.device):
        values = _values(log, cells, {at: m for at, m in sources.items() if m.device == (host, gpu)})
        labels = {"gpu": pl.lit(gpu)} | ({"host": pl.lit(host)} if host else {})
        # A row of a wide table is empty for the devices that had no sample then.
        has_sample = pl.any_horizontal(pl.col(list(values)).is_not_null())
        parts.append(rows.with_columns(**values, **labels).filter(has_sample))
    return pl.concat(parts, how="diagonal").sort("line", maintain_order=True) if parts else rows


def _values(log: Log, cells: pl.DataFrame, sources: Sources) -> dict[str, pl.Series]:
    values: dict[str, pl.Series] = {}
    unitless = {}
    for at, (name, rank, scale, _) in sources.items():
        if name in values and not values[name].has_nulls():
            continue
        column = cells[str(at)].alias(name)
        if name in LABELS:
            values[name] = _label(log, column)
            continue
        first = str(column.first(ignore_nulls=True))
        if name in _OUT_OF and re.search(r"\d\D*/ *\d", first):  # 0.3/192.0 GB, or 70W / 300W
            parts = column.str.extract_groups(r"([\d.]+) ?(\w*) */ *([\d.]+) ?(\w*)").struct.unnest()
            column = (parts["1"] + parts["2"].zip_with(parts["2"] != "", parts["4"])).alias(name)
            whole = log.numbers(parts["3"] + parts["4"], units.of_column(name), scale or 1)
            values.setdefault(_OUT_OF[name], whole)
        elif scale is None and first.rstrip()[-1:].isdigit():
            unitless[name] = rank
        if column.dtype == pl.String and first.startswith("("):  # rocm-smi's clocks
            column = column.str.strip_chars("()")
        numbers = log.numbers(column, units.of_column(name), scale or 1)
        values[name] = values[name].fill_null(numbers) if name in values else numbers
    if device := next((name for name in ("gpu", "gpu_uuid", "bus_id") if name in values), None):
        values["gpu"] = values[device]
    return _with_memory(log, values, unitless)


def _with_memory(log: Log, values: dict[str, pl.Series], unitless: dict[str, int]) -> dict[str, pl.Series]:
    size = "mem_total_mib" if "mem_total_mib" in values else "mem_used_mib"
    if size in unitless and "memory unit" not in log.state and (most := cast(float, values[size].max())):
        # No card has under 256 MiB or over 10 TiB, and no tool counts fractions of a MiB.
        in_gib = most < 256 and (size == "mem_total_mib" or most % 1 > 0)
        log.state["memory unit"] = "bytes" if most > 1e7 else "GiB" if in_gib else "MiB"
        log.note(f"memory has no unit, and was taken as {log.state['memory unit']} by its size")
        if size == "mem_used_mib" and unitless[size] > 0 and most <= 100:
            log.warn("memory in use never passes 100. If it is a percentage, put % in its heading")
    if (scale := units.MIB[log.state.get("memory unit", "MiB").lower()]) != 1:
        values |= {name: values[name] * scale for name in unitless if name.endswith("_mib")}
    free, reserved, share = (values.pop(name, None) for name in HELPERS)
    if "mem_used_mib" in values:
        if free is not None:
            total = values["mem_used_mib"] + free + (0 if reserved is None else reserved.fill_null(0))
            values.setdefault("mem_total_mib", total)
    elif free is not None and "mem_total_mib" in values:
        log.note("memory in use is total less free, so it includes what the driver reserves")
        values["mem_used_mib"] = values["mem_total_mib"] - free
    elif share is not None and "mem_total_mib" in values:
        values["mem_used_mib"] = values["mem_total_mib"] * share / 100
    return values


def _label(log: Log, cells: pl.Series) -> pl.Series:
    cells = cells if cells.dtype == pl.String else as_time(cells)
    if cells.name in ("ts", "date"):
        if cells.dtype != pl.String or (cells.str.len_bytes() == len(str(cells.first()).strip())).all():
            return cells
        return cells.str.strip_chars()
    # A log has few devices, so each label is cleaned once and not once a row.
    text = converted(cells, pl.first().cast(pl.String).str.strip_chars())
    seen = distinct(text)
    tidy = seen.to_frame().select(text_or_null(pl.first()).str.replace(r"^(\d+)[.,]0+$", "$1")).to_series()
    if cells.name == "throttle_reasons":
        hexadecimal = tidy.str.extract(r"(?i)^0x(\w+)$").str.to_integer(base=16, strict=False)
        return text.replace_strict(seen, hexadecimal.fill_null(tidy.str.to_integer(strict=False)))
    if cells.name == "gpu":
        tidy = tidy.str.normalize("NFKC").str.replace(r"(?i)^(?:card|gpu|cuda|nvidia)[ :_]?(\d+)$", "$1")
        index = tidy.cast(pl.Float64, strict=False).cast(pl.Int16, strict=False).cast(pl.String)
        tidy = index.zip_with(tidy.str.contains(r"^[\d.]+[eE]\+\d+$").fill_null(False), tidy)
        tidy = tidy.set(tidy.str.contains(_NO_DEVICE).fill_null(False), None)
    elif cells.name == "host":
        tidy = host_named(tidy.str.replace(r":\d+$", ""))
    return text if tidy.equals(seen) else text.replace(seen, tidy)


def _throttle_flags(cells: Cells) -> dict[str, pl.Series]:
    """NVML's bit mask, where there is a column for each reason."""
    reasons = {re.sub(r"^clocks(event|throttle)reasons", ":", simplify(name)): name for name in cells.names}
    flags = [
        cells.text(name)
        .str.to_lowercase()
        .replace_strict({"active": 1 << bit, "not active": 0}, default=None)
        for bit, reason in enumerate(_THROTTLE_BITS)
        if (name := reasons.get(f":{reason}"))
    ]
    mask = pl.when(pl.coalesce(flags).is_not_null()).then(pl.sum_horizontal(flags)) if flags else None
    return {} if mask is None else {"throttle_reasons": column(cells.rows, mask)}
