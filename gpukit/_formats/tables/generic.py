"""Any CSV or Parquet file: which of its columns are ours, and their cells as values."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain

import polars as pl

from gpukit._errors import UnreadableError
from gpukit._formats import Log, Rows, table, units
from gpukit._formats.clock import DATE_START
from gpukit._formats.numbers import text_or_null
from gpukit._formats.schedulers.listings import without_totals
from gpukit._formats.schedulers.slurm_values import duration_s, parse_gres, resources
from gpukit._formats.table import SEPARATORS, cells_of, find_heading, simplify
from gpukit._formats.ticks import own_times

_PARQUET_ROWS = 250_000
_SAMPLE_ROWS = 20
_TIME = rf"{DATE_START}|1\d{{9}}(\d{{3}})?\b"
_MISSING = r"(?i:n/?a|na[nt]|none|\(?null\)?|unknown|unlimited|-)$"
_MULTIPLES = {"m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
# Alibaba's traces count GPUs and CPUs in thousandths or hundredths.
_FRACTIONAL_COUNTS = {"gpumilli": 1e-3, "cpumilli": 1e-3, "plangpu": 1e-2, "plancpu": 1e-2}


@dataclass(frozen=True)
class Header:
    names: list[str]  # as written, without quotes and spaces
    rows: list[list[str]]  # the first few
    separator: str = ""
    line: int = 0

    @property
    def regular(self) -> bool:
        """Whether at least half of the rows are as wide as the header."""
        return 2 * sum(len(row) == len(self.names) for row in self.rows) >= len(self.rows)

    def sample(self, place: int) -> list[str]:
        return [row[place] for row in self.rows if len(row) == len(self.names) and row[place]]

    def holds(self, place: int, pattern: str) -> bool:
        """Whether at least half of a column's first cells match."""
        cells = self.sample(place)
        return 2 * sum(re.match(pattern, cell) is not None for cell in cells) >= len(cells)

    def times(self) -> list[int]:
        """The places of the columns that look like times."""
        return [at for at in range(len(self.names)) if self.sample(at) and self.holds(at, _TIME)]

    def listed(self, places: Iterable[int] | None = None) -> str:
        return table.some_of(self.names if places is None else [self.names[at] for at in places])

    def flags(self, places: dict[str, int]) -> str:
        return " ".join(f"--map {shlex.quote(f'{ours}={self.names[at]}')}" for ours, at in places.items())


@dataclass(frozen=True)
class GenericTable:
    """The columns of one kind of table, under our names."""

    name: str
    texts: tuple[str, ...]
    numbers: tuple[str, ...]
    others: tuple[str, ...]  # times and lists, which the reader converts
    needs: tuple[tuple[str, ...], ...]  # a column from each group
    # The usual headings of a column, the likeliest first: patterns of their words, joined in lower case.
    synonyms: dict[str, str] = field(default_factory=dict)
    usual: tuple[str, ...] = ()  # the columns that a suggested command maps, beside those that are needed

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.others, *self.texts, *self.numbers)

    def detect(self, log: Log) -> bool:
        return not self._lacking(self.present(log))

    def present(self, log: Log) -> set[str]:
        """The columns that the file's names and the map's give. A faulty map is reported by `read`."""
        try:
            header = self.header(log)
        except UnreadableError:
            return set(self.columns)
        meant = [get_close_matches(ours, self.columns, 1, 0.8) for ours in log.options.map or {}]
        return {*self.recognised(header), *chain(*meant)} if header and (header.regular or meant) else set()

    def header(self, log: Log) -> Header | None:
        names = {simplify(name) for name in (*self.columns, *(log.options.map or {}).values())} - {""}
        usual = re.compile("|".join([*map(re.escape, names), *" ".join(self.synonyms.values()).split()]))
        return _find_header(log, lambda name: usual.fullmatch(simplify(name)) is not None)

    def recognised(self, header: Header, mapped: dict[str, int] | None = None) -> dict[str, int]:
        """The places of our columns: as mapped, else by our own name, else by a synonym."""
        places = dict(mapped or {})
        spellings = [
            ("".join(words), "".join(words) + unit, simplify(name))
            for name, (words, unit) in zip(header.names, map(units.split_heading, header.names), strict=True)
        ]
        for ours in dict.fromkeys((*self.synonyms, *self.columns)):
            look = r"[-+.]?\d|[\w/]*gpu:" if ours in self.numbers else r".*\d" if ours.endswith("_at") else ""
            similar = (
                at
                for pattern in self.synonyms.get(ours, "").split()
                for at, spelled in enumerate(spellings)
                if any(re.fullmatch(pattern, one) for one in spelled)
                if header.holds(at, f"{look}|{_MISSING}")
            )
            candidates = chain([find_heading(ours, header.names)], similar)
            place = next((at for at in candidates if at is not None and at not in places.values()), None)
            if place is not None:
                places.setdefault(ours, place)
        return places

    def read(self, log: Log) -> Iterator[pl.DataFrame]:
        """Batches with `line` and those of our columns that the file has."""
        if (header := self.header(log)) is None:
            raise UnreadableError(f"a {self.name} is CSV with a header, or Parquet, and this is neither")
        places = self._places(log, header)
        for batch in _batches(log, header):
            rows = batch.select("line", **{ours: str(at) for ours, at in places.items()})
            texts = [as_text(rows[name]) for name in self.texts if name in places]
            counted = {name: header.names[places[name]] for name in self.numbers if name in places}
            numbers = [_as_number(log, rows[name], heading) for name, heading in counted.items()]
            yield rows.with_columns(*texts, *numbers)

    def _lacking(self, present: Iterable[str]) -> list[tuple[str, ...]]:
        return [group for group in self.needs if set(group).isdisjoint(present)]

    def _places(self, log: Log, header: Header) -> dict[str, int]:
        mapped = table.mapped_places(log, self.name, self.columns, header.names)
        places = {ours: at for ours, at in self.recognised(header, mapped).items() if at >= 0}
        if lacking := self._lacking(places):
            wanted = ", and ".join(" or ".join(group[:3]) for group in lacking)
            raise UnreadableError(f"a {self.name} needs {wanted}. {self.suggestion(log, header, places)}")
        renamed = {ours: at for ours, at in places.items() if simplify(ours) != simplify(header.names[at])}
        if guessed := {ours: at for ours, at in renamed.items() if ours not in mapped}:
            log.note(f"columns were read as {header.flags(guessed)}. --map changes that")
        if unread := header.listed(at for at in range(len(header.names)) if at not in places.values()):
            log.note(f"columns not read: {unread}")
        return places

    def suggestion(self, log: Log, header: Header, places: dict[str, int]) -> str:
        """A whole command to correct and run. Columns with unknown names are guessed from their cells."""
        places, needed = dict(places), [group[0] for group in self._lacking(places)]
        missing = [ours for ours in dict.fromkeys([*self.usual, *needed]) if ours not in places]
        times = [at for at in header.times() if at not in places.values()]
        timed = [ours for ours in missing if ours in self.others]
        # Two times are a start and an end, unless a duration gives the end.
        places |= zip(timed if "run_s" in places else timed[-len(times) :], times, strict=False)
        for ours in (ours for ours in missing if ours not in places):
            look = r"(?!\d+\.\d*$)" if ours in self.texts else r"\d"
            free = [at for at in range(len(header.names)) if at not in (*places.values(), *times)]
            free = [at for at in free if header.sample(at) and header.holds(at, look)]
            named = [at for at in free if ours.removeprefix("job_")[:3] in header.names[at].lower()]
            # An id comes first, and an end that is a bare number comes only under its name.
            placed = [at for at in free if at == 0 or ours != "job_id"] if ours not in timed[1:] else []
            places |= zip([ours], named or placed, strict=False)
        unknown = "".join(f" --map {group[0]}=COLUMN" for group in self._lacking(places))
        command = f"gpukit ingest {shlex.quote(str(log.path))} --format {self.name} {header.flags(places)}"
        return f"Its columns are {header.listed()}. Correct this guess and run it: {command}{unknown}"


def _find_header(log: Log, is_known: Callable[[str], bool]) -> Header | None:
    """The line with the most known names, so that a title is passed over; else the first of regular rows."""
    if log.is_parquet:
        first = _collect(_scan(log).head(_SAMPLE_ROWS))
        return Header(first.columns, [[str(cell or "") for cell in row] for row in first.rows()])
    numbered = ((log.head_numbers[at], text) for at, text in table.joined_records(log.head[:200]))
    lines = [(number, text[:20_000]) for number, text in numbered if text.strip(f" {SEPARATORS}")]
    found, best = None, (0, False)
    for separator in [mark for mark in SEPARATORS if mark in log.head_text] or [","]:
        rows = [cells_of(text, separator) for _, text in lines[: 3 * _SAMPLE_ROWS]]
        for place, names in enumerate(rows[: 2 * _SAMPLE_ROWS]):
            header = Header(names, rows[place + 1 : place + 1 + _SAMPLE_ROWS], separator, lines[place][0])
            known = sum(is_known(name) for name in names if not name[:1].isdigit())
            if (fit := (known, place < 5 and len(names) > 1 and bool(header.rows) and header.regular)) > best:
                found, best = header, fit
    if not (fields := log.options.field_names):
        return found
    # `--fields` replaces a home-made header, if there is one.
    if found and not any(name[:1].isdigit() for name in found.names):
        return Header(fields, found.rows, found.separator, found.line)
    separator = found.separator if found else table.separator_of(log.head_text)
    return Header(fields, [cells_of(text, separator) for _, text in lines[:_SAMPLE_ROWS]], separator)


def _batches(log: Log, header: Header) -> Iterator[pl.DataFrame]:
    """The rows as `line`, and columns "0", "1", ... in the header's order."""
    if log.is_parquet:
        yield from (cells.rows for cells in parquet_batches(log))
        return
    log.decimal_comma = table.uses_decimal_comma(log, header.separator)
    if any(text.strip() for at, text in zip(log.head_numbers, log.head, strict=True) if at < header.line):
        log.note(f"the lines above the header on line {header.line} were taken as a title")
    repeats = pl.all_horizontal(pl.col(str(i)).fill_null("") == name for i, name in enumerate(header.names))
    for block in log.blocks():
        cells = table.cut(log, block.after(header.line), header.names, header.separator)
        rows = cells.rows.with_columns(pl.exclude("line").str.strip_chars()).filter(~repeats)
        if len(rows := without_totals(log, rows, "0")):
            yield rows


def parquet_batches(log: Log) -> Iterator[table.Cells]:
    """Each row's number stands in for its `line`."""
    for start in range(0, _collect(_scan(log).select(pl.len())).item(), _PARQUET_ROWS):
        batch = _collect(_scan(log).slice(start, _PARQUET_ROWS))
        rows = batch.rename({name: str(place) for place, name in enumerate(batch.columns)})
        yield table.Cells(log, rows.with_row_index("line", start + 1).cast({"line": pl.Int64}), batch.columns)


def _scan(log: Log) -> pl.LazyFrame:
    return pl.scan_parquet(log.path, glob=False, hive_partitioning=False)


def _collect(parquet: pl.LazyFrame) -> pl.DataFrame:
    try:
        return parquet.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UnreadableError(f"the Parquet file is damaged ({cause}). Write it again") from None


def as_text(cells: pl.Series) -> pl.Series:
    """Ids that passed through a float lose their `.0`."""
    if (kind := cells.dtype).is_nested() or kind in (pl.Binary, pl.Duration):
        raise UnreadableError(f"the column for {cells.name} holds {kind}, not plain values. Map another")
    text = cells.cast(pl.String).str.replace(r"^(\d+)\.0$", "$1")
    return text.to_frame().select(text_or_null(pl.first())).to_series()


def _as_number(log: Log, cells: pl.Series, heading: str) -> pl.Series:
    """In the unit of our name for the column, from the one that a cell or the heading names."""
    name = cells.name
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / (1e3 if name.endswith("_ms") else 1e6)
    cells = cells if cells.dtype.is_numeric() or cells.dtype == pl.String else as_text(cells)
    if scale := _FRACTIONAL_COUNTS.get(simplify(heading)):
        return log.numbers(cells) * scale
    is_duration = name.endswith("_s") and not re.search("_per_|_mib_", name)
    factors = units.SECONDS if is_duration else units.of_column(name)
    bare = factors.get(units.split_heading(heading)[1], 1.0)
    if cells.dtype != pl.String or (factors and not is_duration):
        return log.numbers(cells, factors, bare)
    if "gpus" in name and cells.str.contains("[:x×(]").any():  # `gpu:a100:4`, or `4x A100`
        gres = resources(cells.str.extract(r"(.*[:(].*)"), parse_gres)["gpus"]
        return log.numbers(cells.set(gres.is_not_null(), None).str.replace(" ?[x×].*", "")).fill_null(gres)
    if not is_duration:
        # `12k`, or Kubernetes' `500m`. Any other word after a number only names the thing.
        letter = cells.str.extract(r"\d ?([mkKMG])(?:$|[ /])")
        return log.numbers(cells) * letter.replace_strict(_MULTIPLES, default=1.0, return_dtype=pl.Float64)
    # pandas and PostgreSQL write "3 days 04:05:06", and a limit may have days but no seconds.
    clocked = duration_s(cells.str.replace(r" days?,? ", "-").str.replace(r"^(\d+-\d+:\d\d)$", "${1}:00"))
    no_number = clocked.is_not_null() | cells.str.contains("(?i)^(unlimited|partition_limit)$")
    return log.numbers(cells.set(no_number.fill_null(False), None), factors, bare).fill_null(clocked)


def with_scale_checked(log: Log, batches: Iterable[Rows]) -> Iterator[Rows]:
    """Scripts such as GPUtil's write shares of 1 under the names of percentages."""
    is_share = log.state.setdefault("is share", {})
    for rows in batches:
        for values in rows.frame.select("^.*_pct$"):
            if is_share.get(values.name, True) and ((values > 0) & (values != 1)).any():
                is_share[values.name] = not (values > 1).any()
        yield rows
    for name in sorted(filter(is_share.get, is_share)):
        log.warn(f"{name} never passes 1. It is read as 0-100; if the column is 0-1, multiply it by 100")


def as_time(cells: pl.Series) -> pl.Series:
    """In a type that `Log.times` takes."""
    return cells if cells.dtype.is_numeric() or cells.dtype in (pl.Datetime, pl.Date) else as_text(cells)


def counting_repeats(log: Log, batches: Iterable[Rows], what: str, time: str, *keys: str) -> Iterator[Rows]:
    """Counts the rows that have the `time` of an earlier one, and those of its `keys` that the table has."""
    hashes = pl.Series(dtype=pl.UInt64)
    for rows in batches:
        present = [key for key in keys if key in rows.frame]
        hashes.append(rows.frame.select(time, *present).drop_nulls(time).hash_rows())
        yield rows
    log.tally(what, len(hashes) - hashes.n_unique())


def timed(log: Log, rows: pl.DataFrame, *series: str) -> pl.DataFrame:
    """The rows with `ts` read, if they have one. The columns `series` tell one series from another."""
    if "ts" not in rows.columns:
        return rows
    keys = [pl.col(name).fill_null("") for name in series if name in rows.columns]
    by = rows.select(pl.concat_str(keys, separator=" ")).to_series() if keys else None
    return own_times(log, rows, as_time(rows["ts"]), by)
