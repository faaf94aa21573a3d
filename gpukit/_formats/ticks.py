"""Times for the rows of a tool that runs in a loop. A tick is one round of its sampling.

A row takes its time from the first of these that it has:

1. its own timestamp (`own_times`), or its time of day and the date above it (`day_times`);
2. a stamp that the shell put before its line, or on a line above (`dated_lines`);
3. `--start`, which is a stamp above the first line.

A stamp times one tick, and `--interval` times those that follow (`counted_times`).
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from gpukit._formats import Log, column
from gpukit._formats.blocks import TEXT, Block
from gpukit._formats.clock import DATE_START, EPOCH, TIME_OF_DAY, UTC_TIME, seconds_into_day
from gpukit._text import to_moment

_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[APap][Mm]\b)?"
_ZONE = r"(?: ?(?:Z|UTC|[A-Z]{2,3}T|[+-]\d\d(?::?\d\d)?)\b)?"
_LEADING_STAMP = (
    rf"^ ?\[?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}[ T_]{_TIME}{_ZONE}"
    rf"|[A-Z][a-z]{{2}} [A-Z][a-z]{{2}} +\d\d? {_TIME}{_ZONE} \d{{4}}"
    rf"|1\d{{9}}(?:\.\d+)?)\]?(?: ?[:,-])?(?:[ \t]|$)"
)
# `ts` and syslog write no year, so their stamps are only taken off.
_YEARLESS_STAMP = r"^[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d (?:\S+ \S+: ?)?"
# What people put around a date on a line of its own.
_LABEL = r"[^\W\d][\w /#-]{0,30}?(?: *: +|：| = |\] | (?:at|is|on|time|date) )"
_WORD_FIRST = r"^[^\W\d][\w.-]* +(\d{4}[-/]\d\d[-/])"
_DECORATION = rf'^[-=#*>\[",;\t ]*(?:{_LABEL})?|[-=#*<\]",;|\t ]+$'
_MORE_CELLS = (
    r":\d\d(?:\.\d+)?[,;|\t] ?(?:\D|\d+[,;|\t])|(?: +\S+){8}|:\d\d.* (?:\d{1,3}|\d+\.\d+|\d+ +\d+)(?: |$)"
)
_HAS_TIME = r"\d[:时時시] ?\d\d|\b1\d{9}|\d[ T_]\d\d?[.-]?\d\d[.-]?\d\d\b"
_DAY_ALONE = rf"{DATE_START}(?:\d\d)?$"
_OF_THE_FILE = "(?i)export|generated|created|printed|saved"  # such a day is not that of the samples
TIME_ALONE = rf"{TIME_OF_DAY}$|(?i)^\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?$"
_LONGEST_DATE_LINE = 80
_DAY_S = 86_400
_CLOCK_CHANGE_S = 7200  # a step back of up to this much is daylight saving, not midnight
_NO_TIME = -1


def own_times(log: Log, rows: pl.DataFrame, written: pl.Series, by: pl.Series | None = None) -> pl.DataFrame:
    """The rows with a `ts` from their own timestamps. A row whose timestamp is not a time is rejected."""
    rows = rows.with_columns(ts=log.times(written, by=by), written=written)
    reason = pl.format("'{}' is not a time", pl.col("written").cast(pl.String).fill_null(""))
    return log.keep(rows, pl.col("ts").is_not_null(), reason).drop("written")


def day_times(log: Log, rows: pl.DataFrame, series: str) -> pl.DataFrame:
    """As `own_times`, for rows that give `seconds` into the day under a `stamp`. A step back is midnight."""
    rows = log.keep(rows, pl.col("seconds").is_not_null(), "has no valid time of day")
    anchor = pl.col("stamp").dt.convert_time_zone(log.zone).dt.replace_time_zone(None).dt.epoch("s")
    last_stamp, last_seconds, days_so_far = log.state.get(f"{series} day", (None, 0, 0))
    goes_on, seconds = pl.col("stamp_line").eq_missing(last_stamp), pl.col("seconds")
    opening = pl.when(goes_on).then(last_seconds).otherwise(anchor % _DAY_S)
    midnight = seconds < seconds.shift().fill_null(opening) - _CLOCK_CHANGE_S
    days = column(rows, midnight.fill_null(False).cum_sum().over("stamp_line") + goes_on * days_so_far)
    if len(rows):
        log.state[f"{series} day"] = rows.select("stamp_line", "seconds", days).row(-1)
    if rows["stamp"].has_nulls():
        log.warn("some rows have a time of day but no date above them, so no time; --start gives the date")
    wall = pl.from_epoch((anchor // _DAY_S + days) * _DAY_S + seconds)
    moments = log.times(column(rows, wall), by=column(rows, pl.lit(series)))
    return rows.with_columns(ts=rows["stamp"].zip_with(rows["line"] == rows["stamp_line"], moments))


def dated_lines(
    log: Log, *, aligned: bool = True, stamped: bool = True, dates: str | None = None, parts: bool = False
) -> Iterator[pl.DataFrame]:
    """Blocks of `line`, `indent` and `text`, with the last `stamp` at or above each and its `stamp_line`.

    Date lines, rules and blank lines are left out. In `aligned` text, runs of spaces become one. If
    `stamped`, a stamp may lead each line. The pattern `dates` captures a date from other lines, such as
    a banner. For `parts`, see `date_alone`.
    """
    indent = TEXT.str.len_bytes() - TEXT.str.strip_chars_start(" ").str.len_bytes()
    for block in log.blocks():
        lines = (_squeezed(block) if aligned else block).frame()
        if log.has(rf"{_YEARLESS_STAMP}[|+#]"):
            lines = lines.with_columns(TEXT.str.replace(_YEARLESS_STAMP, ""))
        written = lines["text"].clear(len(lines))
        if stamped and (written := lines["text"].str.extract(_LEADING_STAMP)).count():
            # A bar after the stamp is a separator, unless it is the side of a box.
            bare = TEXT.str.replace(_LEADING_STAMP, "").str.strip_chars_end(" ")
            bare = bare.str.replace(r"^\| (\|.*|[^|]*)$", "$1")
            lines = lines.with_columns(text=pl.when(written.is_null()).then(TEXT).otherwise(bare))
        lines = lines.with_columns(indent=indent, text=TEXT.str.strip_chars(" "))
        is_row = pl.col("indent") > 3  # far to the right, a labelled date is a value of the report
        if dates:
            found = pl.coalesce(TEXT.str.extract_groups(dates).struct.unnest())
            written, is_row = column(lines, found).fill_null(written), is_row | found.is_not_null()
        if len(lines := dated(log, lines, written, is_row=is_row, parts=parts)):
            yield lines


def dated(
    log: Log,
    lines: pl.DataFrame,
    written: pl.Series | None = None,
    *,
    is_row: pl.Expr | None = None,
    parts: bool = False,
) -> pl.DataFrame:
    """One block of `dated_lines`. `written` are stamps found already; `is_row` marks lines with no date."""
    alone = date_alone(column(lines, TEXT if is_row is None else pl.when(~is_row).then(TEXT)), parts=parts)
    lines = lines.with_columns(
        written=alone if written is None else alone.fill_null(written),
        text=pl.when(alone.is_null()).then(TEXT).otherwise(pl.lit("")),
    )
    # A last line that holds only a date may be cut anywhere, and dates no row yet.
    places = column(lines, pl.col("written").is_not_null() & ((TEXT != "") | (not log.torn))).arg_true()
    times = _read_stamps(log, lines.select("line", "written")[places])
    lines = _carry(log, "stamp", lines.drop("written"), places, times)
    return lines.filter(TEXT.str.strip_chars('-=#*+,;|"\t ') != "")


def under_last_stamp(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    """As `dated`, for rows that are known to have no date lines between them."""
    nowhere = pl.Series(dtype=pl.Int64)
    first = _carry(log, "stamp", rows.head(1), nowhere, nowhere)
    return rows.with_columns(pl.lit(first[name]).first() for name in ("stamp", "stamp_line"))


def date_alone(lines: pl.Series, *, parts: bool = False) -> pl.Series:
    """The date and time on a line that holds nothing else, without decoration; NULL on other lines.

    With `parts`, a day or a time of day counts too. Elsewhere such a line is a stamp or a row cut short.
    """
    short = (lines.str.len_bytes() <= _LONGEST_DATE_LINE).arg_true()
    places = short.filter(lines.gather(short).str.contains(r"\d" if parts else _HAS_TIME))
    bare = lines.gather(places).str.replace_all(_DECORATION, "").str.replace(_WORD_FIRST, "$1")
    bare = bare.str.replace(r", ([A-Z]{2,3}T)$", " $1").str.replace(r"(:\d\d),(\d{3}\]? \D)", "$1.$2")
    whole = bare.str.contains(DATE_START) & bare.str.contains(_HAS_TIME) & ~bare.str.contains(_MORE_CELLS)
    # After any other label, ten digits may be a count.
    is_stamp = whole | (bare.str.contains(EPOCH) & lines.gather(places).str.contains(r"(?i)^\W*\d|time|date"))
    if parts:
        is_day = bare.str.contains(_DAY_ALONE) & ~lines.gather(places).str.contains(_OF_THE_FILE)
        is_stamp |= is_day | bare.str.contains(TIME_ALONE)
    return lines.clear(len(lines)).scatter(places, bare.set(~is_stamp, None))


def _read_stamps(log: Log, stamps: pl.DataFrame) -> pl.Series:
    """Windows and old iostat print the time of day on a line of its own, somewhere below the date."""
    # 14.03.26 is a day, though some locales write times like that.
    timeless = stamps["written"].str.contains(TIME_ALONE) & ~stamps["written"].str.contains(_DAY_ALONE)
    places = (~timeless).arg_true()
    dates = log.times(stamps["written"][places], by=pl.repeat("stamps", len(places), eager=True))
    stamps = _carry(log, "date", stamps, places, dates)
    invalid = stamps.filter(~timeless & stamps["stamp"].is_null())
    log.reject_all(invalid, pl.format("{} is not a valid time", "written"))
    if not len(clocks := stamps.filter(timeless)):
        return stamps["stamp"]
    clocks = day_times(log, clocks.with_columns(seconds_into_day(clocks["written"])), "stamps")
    times = stamps.select("line").join(clocks, "line", "left", maintain_order="left")["ts"]
    return times.zip_with(timeless, stamps["stamp"])


def _carry(log: Log, key: str, rows: pl.DataFrame, places: pl.Series, times: pl.Series) -> pl.DataFrame:
    """Carries each time down from its place, as `stamp`. An unknown time hides the one above it."""
    nothing = pl.repeat(None, len(rows), dtype=pl.Int64, eager=True)
    micros = nothing.clone().scatter(places, times.cast(pl.Int64).fill_null(_NO_TIME))
    return rows.with_columns(
        stamp=log.carried(key, micros, _start(log)).replace(_NO_TIME, None).cast(UTC_TIME),
        stamp_line=log.carried(f"{key} line", nothing.scatter(places, rows["line"][places]), 0),
    )


def _start(log: Log) -> int | None:
    if log.options.start is None:
        return None
    return round(to_moment(log.options.start, log.zone, "start").timestamp() * 1e6)


def _squeezed(block: Block) -> Block:
    data = np.frombuffer(block.data.replace(b"\t", b" "), np.uint8)
    wanted = data != ord(" ")
    wanted[1:] |= wanted[:-1].copy()
    wanted[:1] = True
    return Block(pl.Series(data).filter(pl.Series(wanted)).to_numpy().tobytes(), block.numbers)


def counted_times(
    log: Log, rows: pl.DataFrame, series: pl.Expr | None = None, *, since_boot: bool = False
) -> pl.Series:
    """Times for dated rows of which each is a tick of its `series`: the stamp, plus an interval per tick.

    Without `--interval` only the first has a time. If that is an average `since_boot`, the second is put a
    second later.
    """
    times = _after(log, rows["stamp"], places_in_series(log, "ticks", rows, series), since_boot=since_boot)
    log.tally(
        "samples left with no time, since a date times only the first one below it (give --interval)",
        times.null_count() - rows["stamp"].null_count(),
    )
    return times


def times_from_start(log: Log, rows: pl.DataFrame, table: str, keys: Sequence[str]) -> pl.Series:
    """Times from `--start` and `--interval` alone. `rows` has a `tick`, or `keys` that name its series."""
    series = pl.concat_str(pl.lit(""), *keys, separator="|", ignore_nulls=True)
    ticks = rows.get_column("tick", default=None)
    if ticks is None:
        ticks = places_in_series(log, f"{table} ticks", rows.with_columns(stamp_line=0), series)
    if log.options.interval_s is None and ticks.max():
        log.warn("--start times only the first report; add --interval for the others")
    return _after(log, pl.Series([_start(log)], dtype=pl.Int64), ticks)


def _after(log: Log, stamps: pl.Series, ticks: pl.Series, *, since_boot: bool = False) -> pl.Series:
    interval = log.options.interval_s
    seconds = ticks * float(interval) if interval else ticks.set(ticks > int(since_boot), None)
    elapsed = (seconds * 1e6).round().cast(pl.Int64, strict=False)
    return (elapsed + stamps.cast(pl.Int64)).cast(UTC_TIME).alias("ts")


def places_in_series(log: Log, key: str, rows: pl.DataFrame, series: pl.Expr | None) -> pl.Series:
    """Each row's number in its series since the last stamp, counting on from earlier blocks."""
    last_stamp, counts = log.state.get(key, (None, {}))
    rows = rows.with_columns(series=pl.lit("") if series is None else series).select("stamp_line", "series")
    earlier = pl.col("series").replace_strict(counts, default=0, return_dtype=pl.Int64)
    goes_on = pl.col("stamp_line").eq_missing(last_stamp)
    rows = rows.with_columns(tick=pl.int_range(pl.len()).over("stamp_line", "series") + earlier * goes_on)
    if len(rows):
        stamp = rows["stamp_line"][-1]
        latest = rows.filter(stamp_line=stamp).group_by("series").agg(pl.max("tick") + 1).sort("series")
        log.state[key] = (stamp, (counts if stamp == last_stamp else {}) | dict(latest.iter_rows()))
    return rows["tick"]


def tick_times(log: Log, rows: pl.DataFrame, opens: pl.Series, *, since_boot: bool = False) -> pl.Series:
    """Times for dated rows, where a tick runs from each row that `opens` one to the next."""
    times = counted_times(log, rows.select("stamp", "stamp_line").filter(opens), since_boot=since_boot)
    return _carry(log, "tick time", rows.select("line"), opens.arg_true(), times)["stamp"].alias("ts")


def _opens_tick(log: Log, rows: pl.DataFrame, keys: pl.Series) -> pl.Series:
    """Whether each row starts a tick: it follows a stamp, or repeats a key of the tick so far."""
    last_stamp, known = log.state.get("tick keys", (None, []))
    seen, opens = set(known), []
    for stamp, key in zip(rows["stamp_line"].to_list(), keys.to_list(), strict=True):
        opens.append(stamp != last_stamp or key in seen)
        if opens[-1]:
            last_stamp, seen = stamp, set()
        if key is not None:
            seen.add(key)
    log.state["tick keys"] = (last_stamp, sorted(seen))
    return pl.Series("opens", opens, pl.Boolean)


def numbered_ticks(log: Log, rows: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
    """Adds `opens` and `tick`. Where each line was stamped as it arrived, the stamps do not divide ticks."""
    stamps = pl.when(pl.col("stamp_line") != pl.col("line")).then("stamp_line").otherwise(-1)
    opens = _opens_tick(log, rows.select(stamp_line=stamps), keys)
    return rows.with_columns(opens, log.carried("tick", rows["line"].set(~opens, None)))


def whole_ticks(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same rows, in frames that split no `tick`."""
    held: list[pl.DataFrame] = []
    for frame in frames:
        rows, is_last = pl.concat([*held, frame]), pl.col("tick") == pl.col("tick").max()
        held = [rows.filter(is_last)]
        yield from filter(len, [rows.filter(~is_last)])
    yield from filter(len, held)


def sample_times(log: Log, rows: pl.DataFrame, keys: pl.Series) -> pl.Series:
    """Times for rows that a tick holds once per key, such as a device. Rows that have a `ts` keep it."""
    if "ts" in rows.columns:
        return rows["ts"]
    if rows["stamp"].null_count() == len(rows):
        return rows["stamp"].alias("ts")
    return tick_times(log, rows, _opens_tick(log, rows, keys))
