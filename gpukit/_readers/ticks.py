"""Times for tools that print none, or no date: from `date` lines, stamps before each line, or `--start`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gpukit._moments import to_moment
from gpukit._readers.blocks import Block
from gpukit._readers.clock import UTC_TIME
from gpukit._readers.log import Log
from gpukit._readers.sections import TEXT, carried, column
from gpukit._readers.stamps import DATE_LINE

_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[APap][Mm]\b)?"
_ZONE = r"(?: ?(?:Z|UTC|[A-Z]{2,3}T|[+-]\d\d(?::?\d\d)?)\b)?"
_LEADING_STAMP = (
    rf"^\[?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}[ T_]{_TIME}{_ZONE}"
    rf"|[A-Z][a-z]{{2}} [A-Z][a-z]{{2}} \d\d? {_TIME}{_ZONE} \d{{4}}"
    rf"|1\d{{9}}(?:\.\d+)?)\]?(?: ?[:|,-])?(?: |$)"
)
_DECORATION = r'(?i)^[-=#*\[" ]*(?:(?:date|time|timestamp) ?: )?|[-=#*\]",;|\t ]+$'
_LONGEST_DATE_LINE = 80
_DAY_S = 86_400
_CLOCK_CHANGE_S = 7200
_UNREADABLE = -1

TIME_OF_DAY = (
    r"^(?:(?P<early>上午|下午|午前|午後|오전|오후) ?)?(?P<h>\d\d?)[:.时時시] ?"
    r"(?P<m>\d\d)[:.分분] ?(?P<s>\d\d)[秒초]?"
    r"(?: (?P<late>[APap][Mm]|上午|下午))?(?: (?:UTC|[A-Z]{2,3}T|[+-]\d{2,4}))?(?: |$)"
)


def dated_lines(log: Log, *, aligned: bool = True, dates: str | None = None) -> Iterator[pl.DataFrame]:
    """The lines that hold something, each with the last `stamp` at or above it and that `stamp_line`.

    In `aligned` text, runs of spaces become one, and a stamp may lead each line. `dates` is a pattern that
    captures a date from other lines, which stay.
    """
    for block in log.blocks():
        lines = (_squeezed(block) if aligned else block).frame()
        lines = lines.with_columns(indented=TEXT.str.starts_with(" "), text=TEXT.str.strip_chars(" "))
        lines = _lift_date_lines(_lift_stamps(lines) if aligned else lines.with_columns(written=None))
        if dates:
            lines = lines.with_columns(written=pl.coalesce(TEXT.str.extract(dates), "written"))
        lines = _stamp(log, lines).filter(TEXT.str.strip_chars('-=#*+,;|"\t ') != "")
        if len(lines):
            yield lines


def _squeezed(block: Block) -> Block:
    data = np.frombuffer(block.data.replace(b"\t", b" "), np.uint8)
    wanted = data != ord(" ")
    wanted[1:] |= wanted[:-1].copy()
    wanted[:1] = True
    return Block(data[wanted].tobytes(), block.numbers)


def _lift_stamps(lines: pl.DataFrame) -> pl.DataFrame:
    return lines.with_columns(
        written=TEXT.str.extract(_LEADING_STAMP), text=TEXT.str.replace(_LEADING_STAMP, "")
    )


def _lift_date_lines(lines: pl.DataFrame) -> pl.DataFrame:
    short = pl.when(TEXT.str.len_bytes() <= _LONGEST_DATE_LINE).then(TEXT)
    timed = pl.when(short.str.contains(r"\d[:时時시] ?\d\d|^\W*1\d{9}")).then(TEXT)
    bare = pl.col("bare")
    more_cells = r":\d\d(?:\.\d+)?[,;|\t] ?(?:\D|\d+[,;|\t])|(?: \S+){7}"
    is_date = (bare.str.contains(DATE_LINE) & ~bare.str.contains(more_cells)) | bare.str.contains(
        r"^1\d{9}(?:\.\d+)?$"
    )
    lines = lines.with_columns(bare=timed.str.replace_all(_DECORATION, "")).with_columns(is_date=is_date)
    return lines.with_columns(
        written=pl.when("is_date").then(bare).otherwise(pl.col("written").cast(pl.String)),
        text=pl.when("is_date").then(pl.lit("")).otherwise(TEXT),
    ).drop("bare", "is_date")


def _stamp(log: Log, lines: pl.DataFrame) -> pl.DataFrame:
    # A last line that holds only a date may be cut anywhere, and dates no row yet.
    places = column(lines, pl.col("written").is_not_null() & ((TEXT != "") | (not log.torn))).arg_true()
    stamped = lines[places]
    moments = log.times(stamped["written"])
    log.reject_all(stamped.filter(moments.is_null()), pl.format("{} is not a valid time", "written"))
    nothing = pl.repeat(None, len(lines), dtype=pl.Int64, eager=True)
    micros = nothing.clone().scatter(places, moments.cast(pl.Int64).fill_null(_UNREADABLE))
    micros = carried(log, "stamp", micros, _start_micros(log))
    return lines.drop("written").with_columns(
        micros.replace(_UNREADABLE, None).cast(UTC_TIME),
        carried(log, "stamp_line", nothing.scatter(places, stamped["line"]), 0),
    )


def _start_micros(log: Log) -> int | None:
    if log.options.start is None:
        return None
    return round(to_moment(log.options.start, log.options.timezone or "UTC", "start").timestamp() * 1e6)


def opens_tick(log: Log, rows: pl.DataFrame, keys: pl.Series) -> pl.Series:
    """Whether each row starts a round of sampling: it follows a stamp, or repeats a key of this round."""
    last_stamp, known = log.state.get("tick", (None, []))
    seen, opens = set(known), []
    for stamp, key in zip(rows["stamp_line"].to_list(), keys.to_list(), strict=True):
        opens.append(stamp != last_stamp or key in seen)
        if opens[-1]:
            last_stamp, seen = stamp, set()
        if key is not None:
            seen.add(key)
    log.state["tick"] = (last_stamp, sorted(seen))
    return pl.Series("opens", opens, pl.Boolean)


def tick_times(log: Log, rows: pl.DataFrame, opens: pl.Series, *, since_boot: bool = False) -> pl.Series:
    """The first round after a stamp takes its time. Later ones need `--interval`, and have none without it.

    Where the first round is an average `since_boot`, the second is put a second after the stamp.
    """
    first = rows.select("stamp", "stamp_line").filter(opens)
    last_stamp, count = log.state.get("ticks_since_stamp", (None, 0))
    earlier = pl.when(pl.col("stamp_line").eq_missing(last_stamp)).then(count).otherwise(0)
    first = first.with_columns(nth=pl.int_range(pl.len()).over("stamp_line") + earlier)
    if len(first):
        log.state["ticks_since_stamp"] = (first["stamp_line"][-1], first["nth"][-1] + 1)
    nth, interval = pl.col("nth"), log.options.interval_s
    seconds = nth * interval if interval else pl.when(nth <= int(since_boot)).then(nth)
    micros = column(first, pl.col("stamp").cast(pl.Int64) + (seconds * 1e6).round().cast(pl.Int64))
    log.tally(
        "rounds of sampling left with no time, since only the first after a date has one (give --interval)",
        micros.null_count() - first["stamp"].null_count(),
    )
    spread = pl.repeat(None, len(rows), dtype=pl.Int64, eager=True)
    spread = spread.scatter(opens.arg_true(), micros.fill_null(_UNREADABLE))
    return carried(log, "tick_time", spread).replace(_UNREADABLE, None).cast(UTC_TIME).alias("ts")


def sample_times(log: Log, rows: pl.DataFrame, keys: pl.Series) -> pl.Series:
    """Times for rows that each round of sampling holds once per key."""
    if rows["stamp"].null_count() == len(rows):
        return rows["stamp"].alias("ts")
    return tick_times(log, rows, opens_tick(log, rows, keys))


def seconds_into_day(times: pl.Series) -> pl.Series:
    """From text that starts with a `TIME_OF_DAY`."""
    spellings = times.unique()
    parts = spellings.str.extract_groups(TIME_OF_DAY).struct.unnest()
    hour, minute, second = (pl.col(part).cast(pl.Int64, strict=False) for part in "hms")
    half = pl.coalesce("early", "late").str.to_lowercase()
    afternoon = half.is_in(["pm", "下午", "午後", "오후"]).cast(pl.Int64)
    seconds = pl.coalesce(hour % 12 + 12 * afternoon, hour) * 3600 + minute * 60 + second
    valid = pl.when((hour < 24) & (minute < 60) & (second <= 60)).then(seconds)
    return times.replace_strict(spellings, column(parts, valid)).cast(pl.Int64).alias("seconds")


def day_times(log: Log, rows: pl.DataFrame, table: str) -> pl.Series:
    """Times for one table's rows, which give only `seconds` into the day. Each step back is a midnight."""
    local = pl.col("stamp").dt.convert_time_zone(log.options.timezone or "UTC").dt.replace_time_zone(None)
    rows = rows.select("line", "stamp", "stamp_line", "seconds", anchor=local.cast(pl.Int64) // 1_000_000)
    last_stamp, last_seconds, days_so_far = log.state.get(f"{table} day", (None, 0, 0))
    goes_on, seconds = pl.col("stamp_line").eq_missing(last_stamp), pl.col("seconds")
    opening = pl.when(goes_on).then(last_seconds).otherwise(pl.col("anchor") % _DAY_S)
    midnight = seconds < seconds.shift().over("stamp_line").fill_null(opening) - _CLOCK_CHANGE_S
    rows = rows.with_columns(midnight=midnight.fill_null(False).cast(pl.Int64)).with_columns(
        days=pl.col("midnight").cum_sum().over("stamp_line") + pl.when(goes_on).then(days_so_far).otherwise(0)
    )
    if len(rows):
        log.state[f"{table} day"] = rows.select("stamp_line", "seconds", "days").row(-1)
    if rows["stamp"].has_nulls():
        log.warn(
            "some rows have a time of day but no date above them, and so no time; --start gives the date"
        )
    wall = ((pl.col("anchor") // _DAY_S + pl.col("days")) * _DAY_S + seconds) * 1_000_000
    moments = log.times(column(rows, wall.cast(pl.Datetime("us"))), by=column(rows, pl.lit(table)))
    return rows["stamp"].zip_with(rows["line"] == rows["stamp_line"], moments).alias("ts")


def own_times(log: Log, rows: pl.DataFrame, written: pl.Series, by: pl.Series | None = None) -> pl.DataFrame:
    """The rows with a `ts` from their own stamps. Those whose stamp is no time are rejected."""
    rows = rows.with_columns(ts=log.times(written, by=by), written=written.cast(pl.String).fill_null(""))
    log.reject_all(rows.filter(pl.col("ts").is_null()), pl.format("'{}' is not a time", "written"))
    return rows.filter(pl.col("ts").is_not_null()).drop("written")
