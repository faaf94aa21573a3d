"""Text to times in UTC, in every spelling that tools, locales and spreadsheets use.

Readers call `Log.times`. `ticks` gives times to rows that carry none.
"""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import product
from typing import Literal
from zoneinfo import ZoneInfo

import polars as pl
from babel import Locale

from gpukit._formats.numbers import ROUNDED

UTC_TIME = pl.Datetime("us", "UTC")
_LOCAL_TIME = pl.Datetime("us")
# The common spellings by length, which Polars parses without a regular expression.
_QUICK = {
    19: ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M:%S"),
    23: ("%Y/%m/%d %H:%M:%S.%3f", "%Y-%m-%d %H:%M:%S.%3f"),
    24: ("%Y-%m-%dT%H:%M:%S%z",),
}
_MINUTE_US = 60_000_000

_ORDER_NAMES = {"mdy": "month first", "dmy": "day first", "ymd": "year first"}
_PLACES = {"mdy": (2, 0, 1), "dmy": (2, 1, 0), "ymd": (0, 1, 2)}  # of year, month and day

_DAY_NUMBERS = (36_526, 60_000)  # a spreadsheet's count of days for the years 2000 to 2064
_DAY_NUMBER_OF_1970 = 25_569

# Those in which `date` names the month. English comes first.
_LANGUAGES = "en de fr es it pt nl sv da nb pl cs ru uk tr ro el id hu"
# Abbreviations with one meaning. CST, IST and BST have several, so the file's zone decides those.
_ZONES = (
    "z+0 utc+0 gmt+0 est-5 edt-4 cdt-5 mst-7 mdt-6 pst-8 pdt-7 wet+0 west+1 cet+1 cest+2 mez+1 mesz+2 eet+2 "
    "eest+3 msk+3 hkt+8 sgt+8 jst+9 kst+9 aest+10 aedt+11 nzst+12 nzdt+13"
)
# Replaced before any pattern is tried.
_TRANSLATIONS = {
    **dict(zip("۰۱۲۳۴۵۶۷۸۹٠١٢٣٤٥٦٧٨٩", "0123456789" * 2, strict=True)),
    **dict.fromkeys(("上午", "午前", "오전"), " am "),
    **dict.fromkeys(("下午", "午後", "오후"), " pm "),
    **{f"{half}.{gap}m.": f"{half}m" for half in "ap" for gap in ("", " ")},
    "Mrz": "Mär",
}
_CLOCK = (
    r"(?P<hour>\d{1,2})(?::|[时時시] ?)(?P<minute>\d\d)(?:(?::|[分분] ?)(?P<second>\d\d(?:[.,]\d+)?)[秒초]?)?"
    r" ?(?:[ap]m)? ?(?:\(?(?:utc|gmt)?(?P<sign>[+-])(?P<offset_h>\d\d):?(?P<offset_m>\d\d)?\b)?"
)
_WEEKDAY = r"(?:[^\W\d]{1,12}(?:-feira)?\.?,? +)?"
_MONTH = r"(?P<month>[^\W\d]{3,12}|\d\d?[月월])\.?"
_LATER_YEAR = r",?(?: \d\d?:\S+(?: \S+){0,2}?| de)?,? (?P<a>\d{4})(?:\D|$)"
# The first that matches is taken. A month is known by its place, since `mar` is also Tuesday.
_DATES = (
    rf"^{_WEEKDAY}(?P<a>\d{{1,4}})(?P<mark>[-/.年년]) ?(?P<b>\d\d?)[-/.月월] ?(?P<c>\d{{1,4}})(?:\D|$)",
    r"^(?P<a>(?:19|20)\d\d)(?P<b>\d\d)(?P<c>\d\d)(?:\D|$)",
    rf"^{_WEEKDAY}(?P<c>\d\d?)\.?[ /-](?:de )?{_MONTH}[ /-](?P<a>\d{{4}}|\d\d)(?:[^\d:]|$)",
    rf"^{_WEEKDAY}(?P<c>\d\d?)\.? (?:de )?{_MONTH}{_LATER_YEAR}",
    rf"^{_WEEKDAY}{_MONTH} (?P<c>\d\d?){_LATER_YEAR}",
    rf"^(?P<a>\d{{4}})\.?[ /-]{_MONTH}[ /-](?P<c>\d\d?)(?:[^\d:]|$)",
)
# Respelled before those are tried: 20260302T010039, and a time of day with dots or dashes.
_RESPELLINGS = {
    r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[t_ -]?([0-2]\d)([0-5]\d)([0-5]\d)?(\D|$)": "$1-$2-$3 $4:$5:$6$7",
    r"(\d\.?[ t_]\d\d?)[.-](\d\d)[.-](\d\d)( |$)": "$1:$2:$3$4",
}

# Patterns for readers that must find the times in a line.
DATE_START = (
    rf"^\s*{_WEEKDAY}(?:\d{{1,4}}[-/.年년] *\d\d?[-/.月월] *\d{{1,4}}|(?:19|20)\d{{6}}[ T_-]\d\d:?\d\d"
    r"|\d{1,4}\.?[ /-](?:de )?[^\W\d]{3,12}\.?(?:[/-]\d\d|\. +\d\d?\.| .{0,24}\b\d{4}\b)"
    r"|(?:[^\W\d]{3,12}|\d\d?[月월])\.? +\d\d?,? (?:[\d:]{4,}.{0,14} )?\d{4}\b)"
)
EPOCH = r"^1\d{9}(?:\.\d+)?$"
TIME_OF_DAY = (
    r"^(?:(?:上午|下午|午前|午後|오전|오후) ?)?\d\d?[:.时時시] ?\d\d[:.分분] ?\d\d[秒초]?"
    r"(?: (?:[APap][Mm]|上午|下午))?(?: (?:UTC|[A-Z]{2,3}T|[+-]\d{2,4}))?(?: |$)"
)


class DateOrderChangedError(Exception):
    """Later dates overturned the order in which earlier ones were read. Its text is the new order."""


@dataclass
class ClockMemory:
    """What a file's earlier times say about its later ones. It is kept while a log grows."""

    dates: list[list[int]] = field(default_factory=list)
    order: str | None = None
    order_in_doubt: bool = False
    zone_needed: bool = False
    skipped_hour_times: int = 0
    # By day and series: the latest time in the repeated hour, and whether the clock has gone back.
    repeated_hours: dict[str, tuple[int, bool]] = field(default_factory=dict)
    numbers: str | None = None  # what bare numbers count: "seconds", "days", "dates", or "seconds or days"
    rounded_times: int = 0

    def warnings(self, zone: str) -> list[str]:
        said = []
        if self.order and self.order_in_doubt:
            other = "dmy" if self.order == "mdy" else "mdy"
            said.append(
                f"day and month are ambiguous in its dates; read as {_ORDER_NAMES[self.order]}. "
                f"If that is wrong, ingest it again with --date-order {other}"
            )
        if self.skipped_hour_times:
            said.append(
                f"{self.skipped_hour_times:,} times fall in an hour that daylight saving skips in {zone}, "
                "and were moved on by an hour. Check --tz"
            )
        if self.numbers == "seconds or days":
            said.append(
                "its times were read as seconds since 1970, but may be a spreadsheet's day numbers. "
                "If so, format the column as dates and save it again"
            )
        if self.rounded_times:
            said.append("times lost their digits to a spreadsheet's scientific notation. Use the original")
        return said


@dataclass
class Clock:
    zone: str
    given_order: str | None
    memory: ClockMemory

    def read(self, stamps: pl.Series, by: pl.Series | None, not_before: pl.Series | None) -> pl.Series:
        if isinstance(stamps.dtype, pl.Datetime) and stamps.dtype.time_zone:
            return stamps.cast(UTC_TIME)
        if stamps.dtype.is_temporal():
            return self._localize(stamps.cast(_LOCAL_TIME), by, not_before)
        local, absolute = self._count(stamps) if stamps.dtype.is_numeric() else self._parse(stamps)
        moments = self._localize(local, by, not_before)
        return (moments if absolute is None else moments.fill_null(absolute)).alias(stamps.name)

    def _parse(self, stamps: pl.Series) -> tuple[pl.Series, pl.Series | None]:
        """The local times, and the times that carry their own offset."""
        quick = _parse_quickly(stamps := stamps.cast(pl.String))
        nothing = pl.repeat(None, len(stamps), dtype=_LOCAL_TIME, eager=True)
        local, absolute = (nothing, quick) if quick.dtype == UTC_TIME else (quick, None)
        if quick.null_count() == stamps.null_count():
            return local, absolute
        rest = stamps.filter(quick.is_null()).drop_nulls().unique()
        parsed = stamps.to_frame("text").join(self._parse_any(rest), "text", "left", maintain_order="left")
        absolute = parsed["absolute"] if absolute is None else absolute.fill_null(parsed["absolute"])
        return local.fill_null(parsed["local"]), absolute

    def _parse_any(self, stamps: pl.Series) -> pl.DataFrame:
        counts = stamps.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
        counted = pl.DataFrame({"text": stamps, "count": counts}).drop_nulls()
        scientific = counted["text"].str.contains("[eE]")
        # A program that drops only trailing zeros leaves some longer numbers among the short ones.
        if scientific.any() and counted["text"].filter(scientific).str.contains(ROUNDED).all():
            self.memory.rounded_times += int(scientific.sum())
            counted = counted.filter(~scientific)
        local, absolute = self._count(counted["count"])
        counted = counted.select("text", local=local, absolute=absolute)
        written = stamps.filter(counts.is_null())
        return pl.concat([counted, self._parse_written(written)]) if len(written) else counted

    def _count(self, counts: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Bare numbers, as `_parse` returns them. A file's first ones settle what they count."""
        frame, count = counts.cast(pl.Float64).to_frame("count"), pl.col("count")
        digits = count.cast(pl.Int64, strict=False).cast(pl.String).str.pad_end(14, "0")
        dated = digits.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
        is_date, is_day = count.is_between(1990_0101, 2099_1231), count.is_between(*_DAY_NUMBERS)
        if self.memory.numbers is None and len(first := frame.filter(count > 0)):
            days = pl.when((count % 1 > 0).any()).then(pl.lit("days")).otherwise(pl.lit("seconds or days"))
            kind = pl.when(is_day.all()).then(days).when(is_date.all() & dated.is_not_null().all())
            self.memory.numbers = first.select(kind.then(pl.lit("dates"))).item() or "seconds"
        # As milliseconds, 202603020100 would lie in 1976, and 20260302010039 in 2612.
        is_date &= self.memory.numbers == "dates"
        is_date |= count.is_between(1990e8, 2100e8) | count.is_between(1990e10, 2100e10)
        is_day &= self.memory.numbers == "days"
        day = (((count - _DAY_NUMBER_OF_1970) * 86_400).round() * 1e6).cast(pl.Int64, strict=False)
        local: pl.Expr = pl.when(is_day).then(day.cast(_LOCAL_TIME))
        if frame.select(is_date.any()).item():
            local = pl.when(is_date).then(dated).otherwise(local)
        times = frame.select(local=local, absolute=pl.when(~is_date & ~is_day).then(_from_epoch(count)))
        return times["local"], times["absolute"]

    def _parse_written(self, stamps: pl.Series) -> pl.DataFrame:
        parts = _take_apart(stamps, self.zone)
        since_midnight = pl.duration(microseconds=(pl.col("seconds") * 1e6).round().cast(pl.Int64))
        wall = _midnight(self._order(parts)) + since_midnight
        return parts.select(
            text=stamps,
            local=pl.when(pl.col("offset_s").is_null()).then(wall),
            absolute=(wall - pl.duration(seconds="offset_s")).cast(UTC_TIME),
        )

    def _order(self, parts: pl.DataFrame) -> str:
        memory = self.memory
        open_dates = parts.filter(~pl.col("year_first")).select("a", "b", "c", "mark").drop_nulls().unique()
        if self.given_order or open_dates.is_empty():
            return self.given_order or "ymd"
        known = {tuple(date) for date in memory.dates} | set(open_dates.drop("mark").iter_rows())
        memory.dates = sorted(map(list, known))
        order, memory.order_in_doubt = _decide_order(memory.dates, max(open_dates["mark"]))
        if memory.order not in (None, order):
            raise DateOrderChangedError(order)
        memory.order = order
        return order

    def _localize(self, local: pl.Series, by: pl.Series | None, not_before: pl.Series | None) -> pl.Series:
        self.memory.zone_needed |= local.null_count() < len(local)
        if self.zone == "UTC":
            return local.cast(UTC_TIME)
        moments = self._in_zone(local, "null")
        if moments.null_count() == local.null_count():
            return moments
        places = (moments.is_null() & local.is_not_null()).arg_true()
        odd = local.gather(places)
        early, late = self._in_zone(odd, "earliest"), self._in_zone(odd, "latest")
        if not_before is not None:
            second_pass = (early < not_before.gather(places).cast(UTC_TIME)).fill_null(False)
        else:
            second_pass = self._went_back(odd, by.gather(places) if by is not None else None)
        self.memory.skipped_hour_times += early.null_count()
        moved_on = self._in_zone(odd.dt.offset_by("1h"), "latest")
        return moments.scatter(places, late.zip_with(second_pass, early).fill_null(moved_on))

    def _in_zone(self, local: pl.Series, ambiguous: Literal["null", "earliest", "latest"]) -> pl.Series:
        return local.dt.replace_time_zone(self.zone, ambiguous=ambiguous, non_existent="null").cast(UTC_TIME)

    def _went_back(self, times: pl.Series, series: pl.Series | None) -> pl.Series:
        """For times in a repeated hour: whether the clock has been seen to jump back before each."""
        hours, answers = self.memory.repeated_hours, []
        names = series.to_list() if series is not None else [""] * len(times)
        for name, day, time in zip(names, times.dt.date(), times.cast(pl.Int64), strict=True):
            latest, went_back = hours.get(f"{day} {name}", (time, False))
            went_back = went_back or time < latest - _MINUTE_US
            hours[f"{day} {name}"] = (max(latest, time), went_back)
            answers.append(went_back)
        return pl.Series(answers, dtype=pl.Boolean)


def seconds_into_day(times: pl.Series) -> pl.Series:
    """Times of day, such as `3:04:05 PM` or `15.04.05`, as whole `seconds`; NULL where there is none."""
    spellings = times.unique()
    parts = _with_clock_parts(spellings.str.replace(r"(\d)\.(\d\d)\.", "$1:$2:"))
    seconds = parts.select(pl.when(pl.col("hour").is_not_null()).then(_seconds())).to_series()
    return times.replace_strict(spellings, seconds).cast(pl.Int64).alias("seconds")


def _parse_quickly(stamps: pl.Series) -> pl.Series:
    sample = stamps.head(1000).drop_nulls()
    sample = sample.filter(sample.str.contains(r"^(19|20)\d\d[-/]")).head(1)
    for pattern in _QUICK.get(len(sample[0]), ()) if len(sample) else ():
        if not sample.str.to_datetime(pattern, strict=False).has_nulls():
            parsed = stamps.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
            # A cut or two-digit year would otherwise pass as the year 26.
            return parsed.set(parsed.cast(pl.Int64) < 0, None)
    return pl.repeat(None, len(stamps), dtype=_LOCAL_TIME, eager=True)


def _from_epoch(count: pl.Expr) -> pl.Expr:
    """Seconds; or milli-, micro- or nanoseconds, where seconds would lie past the year 5000."""
    scale = pl.coalesce(pl.when(count < 1e17 / micros).then(micros) for micros in (1e6, 1e3, 1.0, 1e-3))
    return pl.when(count >= 0).then((count * scale).round().cast(pl.Int64, strict=False)).cast(UTC_TIME)


def _take_apart(stamps: pl.Series, zone: str) -> pl.DataFrame:
    """Per stamp: the date's parts `a`, `b`, `c` as written, `mark` between them, `year_first` where the
    spelling settles the order, `seconds` into the day, and `offset_s` from UTC where one is written."""
    found = _with_clock_parts(stamps)
    unmatched, dates = found["text"], []
    for pattern in _DATES:
        dates.append(unmatched.str.extract_groups(pattern).struct.unnest())
        unmatched = unmatched.set(dates[-1]["a"].is_not_null(), None)
    found = found.with_columns(
        pl.coalesce(date[part] for date in dates if part in date) for part in ("a", "b", "c", "mark", "month")
    )
    months = {name: _month_named(name) for name in found["month"].drop_nulls().unique()}
    named = pl.col("month").replace_strict(months, default=None, return_dtype=pl.Int64)
    return found.select(
        _whole(pl.col("a", "c")),
        "mark",
        b=_whole(pl.col("b")).fill_null(named),
        year_first=(pl.col("a").str.len_chars() > 2) | pl.col("mark").is_in(["年", "년"]).fill_null(True),
        seconds=_seconds(),
        offset_s=_offset(zone),
    )


@lru_cache(maxsize=1024)
def _month_named(word: str) -> int | None:
    """By the first language in which the word starts the names of just one month."""
    if word[0].isdecimal():
        return int(word[:-1])
    for language in _LANGUAGES.split():
        forms = product(Locale(language).months.values(), ("wide", "abbreviated"))
        names = (pair for context, width in forms for pair in context[width].items())
        if len(months := {month for month, name in names if name.lower().startswith(word)}) == 1:
            return months.pop()
    return None


def _with_clock_parts(stamps: pl.Series) -> pl.DataFrame:
    text = stamps.str.normalize("NFKC").str.replace_many(_TRANSLATIONS).str.to_lowercase()
    text = text.str.strip_chars(" \t\"'[]").str.replace_all(r"\s+", " ")
    for pattern, respelled in _RESPELLINGS.items():
        text = text.str.replace(pattern, respelled)
    return text.to_frame("text").hstack(text.str.extract_groups(_CLOCK).struct.unnest())


def _whole(digits: pl.Expr) -> pl.Expr:
    return digits.cast(pl.Int64, strict=False)


def _seconds() -> pl.Expr:
    text, hour, minute = pl.col("text"), _whole(pl.col("hour")), _whole(pl.col("minute"))
    half = text.str.extract(r"(?:\b|\d)([ap])m\b")
    hour = pl.when(half == "a").then(hour % 12).when(half == "p").then(hour % 12 + 12).otherwise(hour)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    # A line that was cut in its stamp, and joined to the next.
    glued = text.str.contains(r":.*\d{4}[-/]\d\d[-/]\d\d.*:")
    valid = (hour < 24) & (minute < 60) & (second < 61) & ~glued
    date_alone = ~text.str.contains(r"[:时時시]|\d[t ]\d+$")
    return pl.when(valid).then(hour * 3600 + minute * 60 + second).when(date_alone).then(0.0)


def _offset(zone: str) -> pl.Expr:
    """As written or named, unless the name means something else in the file's zone, as PST does in Manila."""
    hours = {name: int(offset) for name, offset in re.findall(r"([a-z]+)(\S+)", _ZONES)}
    for season in (datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)):
        name, offset = season.strftime("%Z").lower(), season.utcoffset()
        if name in hours and offset != timedelta(hours=hours[name]):
            del hours[name]
    written = _whole(pl.col("offset_h")) * 3600 + _whole(pl.col("offset_m")).fill_null(0) * 60
    named = pl.col("text").str.extract(rf"(?:\d| )({'|'.join(hours)})\b")
    signed = pl.when(pl.col("sign") == "-").then(-written).otherwise(written)
    return pl.coalesce(signed, named.replace_strict(hours, default=None, return_dtype=pl.Int64) * 3600)


def _midnight(order: str) -> pl.Expr:
    """The start of the day that the parts `a`, `b` and `c` name."""
    year, month, day = (
        pl.when("year_first").then(usual).otherwise("abc"[place])
        for usual, place in zip("abc", _PLACES[order], strict=True)
    )
    year += pl.when(year < 70).then(2000).when(year < 100).then(1900).otherwise(0)
    return pl.format("{}-{}-{}", year, month, day).str.to_datetime("%F", time_unit="us", strict=False)


def _decide_order(dates: list[list[int]], mark: str) -> tuple[str, bool]:
    """Whether 01/02/03 puts the day, the month or the year first, and whether that is in doubt."""
    customary = ["mdy", "dmy", "ymd"] if mark == "/" else ["dmy", "mdy", "ymd"]
    parts = pl.DataFrame(dates, list("abc"), orient="row").with_columns(year_first=False)
    readings = {one: parts.select(_midnight(one).dt.epoch("d")).to_series().drop_nulls() for one in customary}
    # A log covers a short stretch, and a wrong order scatters its days over months.
    misfit = {order: (-len(days), days.sort().diff().sum()) for order, days in readings.items()}
    best = min(customary, key=misfit.__getitem__)
    rivals = {
        one for one in customary if misfit[one] == misfit[best] and (readings[one] != readings[best]).any()
    }
    # No locale writes dots with the month first, and hardly any a two-digit year first.
    return best, mark != "." and bool(rivals - {"ymd"})
