"""The tables that Slurm's commands print: delimited, in fixed columns or between blanks.

Slurm neither quotes nor escapes, so a row with too many separators can only be split by knowing which
columns may hold them. Each command therefore lists its `Columns` with the shape of their values.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any
from unicodedata import normalize

import polars as pl

from gpukit._errors import UnreadableError
from gpukit._formats import TEXT, Log
from gpukit._formats.json_stream import is_json
from gpukit._formats.numbers import each_distinct
from gpukit._formats.schedulers.listings import Listings, date_line, without_totals, written_lines
from gpukit._formats.table import cells_of, sections, separator_of, split, wrong_width

MAX_RECORD_LINES = 500
_SAMPLE_LINES = 200
_HEADER_WITHIN_LINES = 40
_LONGEST_HEADER = 10_000
_COMMAND_OPTION = re.compile(r" --?[A-Za-z]")  # a pasted command names the same columns
_RULE = re.compile(r" *-+(?: +-+)+ *")
_NO_TIME = ["Unknown", "UNKNOWN", "unknown", "None", "NONE", "none", "N/A", "n/a", "NA", "NULL", "-", "0"]

# The shapes of values: patterns over a row in which every separator has become `GAP`.
GAP = "\x1f"
_ANY = rf"[^{GAP}\n]*"
_HOST = rf"(?:[A-Za-z0-9_.+-]|\[[0-9{GAP}-]+\])"
_GRES = rf"[A-Za-z][^{GAP}\n(]*:[^{GAP}\n(]*(?:\([^)]*\)[^{GAP}\n(]*)*"
_ITEM = rf"(?:billing|mem|node|energy|pages|vmem|[a-z]+/[^{GAP}=\n]+)={_ANY}"

WORD = _ANY
USER = rf"[^{GAP}=\n]*"
FREE_TEXT = "(?s:.*)"
NUMBER = rf"(?:[-+]?\d{_ANY})?"
TIME = rf"(?:(?:[A-Za-z]{{3}} +){{0,2}}[0-9]{_ANY}[0-9]{{2}}{_ANY}|(?i:unknown|none|n/a))"
STATE = rf"(?:[A-Za-z]{_ANY})?"
# These hold commas, which matters only where the comma is the separator too.
JOB_ID = rf"[0-9](?:\[[0-9{GAP}%:.-]*|[^{GAP}\n])*"
WORDS = rf"{_ANY}(?:{GAP}{_ANY})*?"
HOSTS = rf"(?:{_HOST}+(?:{GAP}[A-Za-z]{_HOST}*[0-9\]]{_HOST}*)*|{_ANY})"
TRES = rf"(?:(?:{_ITEM}{GAP})*cpu={_ANY}(?:{GAP}{_ITEM})*|(?:{_ITEM}(?:{GAP}{_ITEM})*)?)"
GRES = rf"{_GRES}(?:{GAP}{_GRES})*?|(?:[^{GAP}:\n]*)"
_WITHOUT_COMMAS = {JOB_ID: f"[0-9]{_ANY}", WORDS: WORD, HOSTS: WORD, TRES: WORD, GRES: WORD}


@dataclass(frozen=True)
class Columns:
    """The columns that one command can print."""

    command: str
    used: dict[str, str]  # the columns that are read, and their shapes
    aliases: dict[str, str]
    unused: dict[str, str]  # patterns of the other columns' names, and their shapes
    accepts: Callable[[set[str]], bool]  # whether these columns can only be this command's
    looks_like_row: str  # a pattern that recognises its rows where there is no header

    def name_of(self, heading: str) -> str:
        name = re.sub(r'[\s"]|[%:][-.]?\d+$', "", heading.lower())
        return self.aliases.get(name, name)

    def shape_of(self, name: str) -> str | None:
        """None for a name that the command does not print."""
        others = (shape for pattern, shape in self.unused.items() if re.fullmatch(pattern, name))
        return self.used.get(name) or next(others, None)

    def knows(self, names: list[str]) -> bool:
        named = [name for name in names if name]
        known = (self.shape_of(name) is not None for name in named)
        return self.accepts(set(named)) and sum(known) >= max(2, 0.6 * len(named))

    def detect(self, log: Log) -> bool:
        if is_json(log) or log.options.map:
            return False
        if _find_header(log, self):
            return True
        if fields := log.options.field_names:
            return self.knows([self.name_of(name) for name in fields])
        rows = [text[:_LONGEST_HEADER] for text in log.head[:_HEADER_WITHIN_LINES] if text.strip()]
        alike = [re.search(self.looks_like_row, text) is not None for text in rows]
        # A first line with no digit is some other table's header.
        return 2 * sum(alike) > len(rows) and any(map(str.isdigit, rows[0]))


@dataclass(frozen=True)
class _Layout:
    names: list[str]
    separator: str | None = None  # None where blanks separate
    spans: list[tuple[int, int]] = field(default_factory=list)  # of fixed columns
    header: str = ""


class SlurmTable:
    """A command's output. Several exports may follow one another, each under a header of its own."""

    def __init__(self, log: Log, columns: Columns) -> None:
        self._log = log
        self._columns = columns
        self._header_line, self._first = _find_layout(log, columns)
        self.names = set(self._first.names)
        self.listings = Listings(log)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Frames of `line`, `listing` and those of the used columns that the table has, as text."""
        cutters = {self._first.header.rstrip(): _Cutter(self._log, self._first, self._columns)}
        for chunk in self._log.chunks():
            is_wordy = ~TEXT.str.contains("[0-9]") & (pl.col("line") > self._header_line)
            wordy = chunk.with_row_index().filter(is_wordy)
            for place, _, text in wordy.unique("text", keep="first").iter_rows():
                below = chunk["text"].slice(place, _SAMPLE_LINES).to_list()
                if text.rstrip() not in cutters and (layout := _under_header(below, self._columns)):
                    cutters[text.rstrip()] = _Cutter(self._log, layout, self._columns)
            is_header = TEXT.str.strip_chars_end().is_in(list(cutters))
            lines = without_totals(self._log, self._without_title(written_lines(chunk)), "text")
            lines = self.listings.label(lines, is_header)
            for header, section in sections(self._log, lines, is_header, self._first.header):
                if len(rows := cutters[header.rstrip()].cut(section.select("line", "listing", "text"))):
                    yield rows
        for cutter in cutters.values():
            cutter.close()

    def _without_title(self, lines: pl.DataFrame) -> pl.DataFrame:
        if not len(lines) or lines["line"][0] > self._header_line:
            return lines
        is_title = (pl.col("line") < self._header_line) & date_line().is_null()
        if mark := self._first.separator:
            # A rotated log can begin with rows.
            cells = TEXT.str.strip_chars(f"{mark} ").str.count_matches(mark, literal=True) + 1
            is_title &= (2 * cells <= len(self._first.names)) | ~TEXT.str.contains("[0-9]")
        note = f"the lines above the header on line {self._header_line} were taken as a title"
        return self._log.pass_over(lines, is_title, note)


def first_of(rows: pl.DataFrame, *names: str) -> pl.Series:
    """The first value that a row has in these columns, any of which the table may lack."""
    present = [rows[name] for name in names if name in rows.columns]
    cells = reduce(pl.Series.fill_null, present) if present else pl.Series(dtype=pl.String).clear(len(rows))
    return cells.alias(names[0])


def whole_numbers(log: Log, rows: pl.DataFrame, *names: str) -> pl.Series:
    """As `first_of`. Slurm's counts have no decimals, so a spreadsheet's 1.193 is 1,193. Words are NULL."""
    cells = first_of(rows, *names)
    if (plain := cells.cast(pl.UInt32, strict=False)).count() == cells.count():
        return plain.cast(pl.Float64)
    cells = cells.set(~cells.str.contains(r"^-?\d[\d.,' ]*(?:K|[Ee]\+?\d+)?$").fill_null(True), None)
    return log.numbers(cells.str.replace_all(r"\.(\d{3})\b", "$1"), {"k": 1024})


def time_cells(rows: pl.DataFrame, name: str) -> pl.Series:
    cells = first_of(rows, name)
    return cells.set(cells.is_in(_NO_TIME).fill_null(False), None)


def _find_layout(log: Log, columns: Columns) -> tuple[int, _Layout]:
    """The header's line, or 0, and the layout."""
    names = [columns.name_of(name) for name in log.options.field_names or []]
    if found := _find_header(log, columns):
        line, layout = found
        return line, replace(layout, names=names) if len(names) == len(layout.names) else layout
    numbered = [(n, text) for n, text in zip(log.head_numbers, log.head, strict=True) if text.strip()]
    if not names:
        raise UnreadableError(
            f"it looks like {columns.command} output with no header. Name its columns with --fields, "
            f"as they were given to {columns.command}: --fields {','.join(list(columns.used)[:3])},..."
        )
    layout = _from_rows(names, [text for _, text in numbered[:_SAMPLE_LINES]])
    if len(numbered) > 1 and not any(map(str.isdigit, numbered[0][1])):
        return numbered[0][0], replace(layout, header=numbered[0][1])
    return 0, layout


def _under_header(lines: list[str], columns: Columns) -> _Layout | None:
    """The layout, if the first of these lines is a header."""
    header = lines[0]
    if len(header) > _LONGEST_HEADER or _COMMAND_OPTION.search(header):
        return None
    for separator in (_separator_of(header), None):
        if columns.knows(names := [columns.name_of(one) for one in header.lstrip("# ").split(separator)]):
            break
    else:
        return None
    if separator:
        return _Layout(names, separator, header=header)
    below = [text for text in lines[1:_SAMPLE_LINES] if text.strip()]
    rows = [text for text in below if not _RULE.fullmatch(text)]
    for mark in "\t|":
        if 2 * sum(text.count(mark) >= len(names) - 1 for text in rows) > len(rows):
            return _Layout(names, mark, header=header)
    if below and _RULE.fullmatch(below[0]):
        spans = [found.span() for found in re.finditer("-+", below[0])]
        if len(spans) != len(names):
            names = [columns.name_of(header[start:end]) for start, end in spans]
        return _Layout(names, spans=spans, header=header)
    return _Layout(names, spans=_left_aligned_spans(header, rows, len(names)), header=header)


def _find_header(log: Log, columns: Columns) -> tuple[int, _Layout] | None:
    for place, number in enumerate(log.head_numbers[:_HEADER_WITHIN_LINES]):
        if layout := _under_header(log.head[place : place + _SAMPLE_LINES], columns):
            return number, layout
    return None


def _separator_of(header: str) -> str | None:
    bare = re.sub(r'\([\w/]*\)|(?i:S:C:T)|"|(?<=\w)-(?=\w)', "", header.lstrip("# "))
    marks = Counter(re.findall(r"[^\w ]+", bare))
    return max(marks, key=lambda mark: (marks[mark], -len(mark)), default=None)


def _left_aligned_spans(header: str, rows: list[str], width: int) -> list[tuple[int, int]]:
    """The columns of `-O`, which may be empty or full. Other tables between blanks have none."""
    starts = [found.start() for found in re.finditer(r"\S+", header)]
    if "  " not in header or starts[0] or len(starts) != width:
        return []
    spans = list(zip(starts, [*starts[1:], len(header) if header.endswith(" ") else 10**6], strict=True))

    def fits(text: str) -> bool:
        cells = [text[start:end].rstrip() for start, end in spans]
        return " " not in cells[0] and not any(cell.startswith(" ") for cell in cells)

    return spans if sum(map(fits, rows)) >= 0.8 * len(rows) else []


def _from_rows(names: list[str], rows: list[str]) -> _Layout:
    gaps = len(names) - 1
    runs = Counter(run for text in rows[:20] for run in re.findall(r"[|#^@~!$&;]{2,}", text))
    for mark in [*(run for run, _ in runs.most_common(3)), "|", "\t", ";", ","]:
        full = [text for text in rows if text.count(mark) >= gaps]
        blank_separated = mark == "," and any(len(text.split()) > gaps > 1 for text in rows[:1])
        if gaps and 2 * len(full) > len(rows) and not blank_separated:
            closed = all(text.rstrip(" ").endswith(mark) and text.count(mark) > gaps for text in full)
            return _Layout([*names, ""] if closed else names, mark)
    mark = separator_of("".join(rows), "|\t;")
    widths = {text.count(mark) + 1 for text in rows}
    if len(widths) == 1 and 1 < (width := min(widths)) < len(names):
        raise UnreadableError(f"its rows have {width} fields, but --fields names {len(names)}. Correct it")
    ascii_rows = [text for text in rows if text.isascii() and len(text) < _LONGEST_HEADER]
    taken = {place for text in ascii_rows for place, character in enumerate(text) if character != " "}
    ends = sorted(place + 1 for place in taken if place + 1 not in taken)
    if len(ends) != len(names):
        return _Layout(names)
    return _Layout(names, spans=list(zip([0, *(end + 1 for end in ends)], ends, strict=False)))


class _Cutter:
    """Cuts lines into cells, and mends the rows that free text has widened or broken over several lines."""

    def __init__(self, log: Log, layout: _Layout, columns: Columns) -> None:
        self._log, self._layout = log, layout
        self._separator = layout.separator or GAP
        self._width = len(layout.names)
        shapes = [columns.shape_of(name) or WORD for name in layout.names]
        self._shapes = shapes if self._separator == "," else [_WITHOUT_COMMAS.get(one, one) for one in shapes]
        self._places = {name: str(layout.names.index(name)) for name in columns.used if name in layout.names}
        self._lines_seen = 0
        self._open: list[dict[str, Any]] = []  # the lines so far of a record that has line breaks

    def cut(self, lines: pl.DataFrame) -> pl.DataFrame:
        """`line`, `listing` and the used columns, trimmed, and NULL where empty."""
        mark, width = self._separator, self._width
        if not self._layout.separator:
            lines = lines.with_columns(text=_delimit(lines["text"], self._layout, self._log.encoding))
        lines = lines.with_row_index("place", self._lines_seen)
        self._lines_seen += len(lines)
        # Only a spreadsheet quotes cells; Slurm's own quotes are part of a value.
        quoted = TEXT.str.contains(f'(?:^|{pl.escape_regex(mark)} ?)"') & (len(mark) == 1)
        is_quoted = lines.select(quoted).to_series()
        rows, odd = split(lines.filter(~is_quoted), mark, width, quotes=False)
        parts = [rows]
        if len(odd := pl.concat([odd, lines.filter(is_quoted)]).sort("line")):
            records = self._rejoined(odd)
            quoted &= TEXT.str.count_matches('"', literal=True) % 2 == 0
            unquoted, misfits = split(records.filter(quoted), mark, width)
            misfits = misfits.with_columns(each_distinct(misfits["text"], self._unquoted, pl.String))
            parts += [unquoted, self._fit_to_shapes(pl.concat([misfits, records.filter(~quoted)]))]
        rows = pl.concat(part.select("line", "listing", **self._places) for part in parts).sort("line")
        return rows.with_columns(pl.col(list(self._places)).str.strip_chars().replace("", None))

    def _unquoted(self, text: str) -> str:
        """A spreadsheet spreads free text over several cells, and then quotes the row like any other."""
        cells = cells_of(text, self._separator)
        return self._separator.join(cells) if len(cells) > self._width else text

    def close(self) -> None:
        """Give up on a record that was never completed."""
        if self._open:
            self._log.reject_all(pl.DataFrame(self._open), wrong_width(self._separator, self._width))
        self._open = []

    def _rejoined(self, odd: pl.DataFrame) -> pl.DataFrame:
        """The lines, with each short one joined to those that follow it."""
        is_short = TEXT.str.count_matches(self._separator, literal=True) < self._width - 1
        # A line break lies in free text, so a record's first line fits its columns up to there.
        may_break = self._layout.separator and FREE_TEXT in self._shapes
        leading = self._shapes[: self._shapes.index(FREE_TEXT)] if may_break else ["(?!)"]
        opening = re.compile("".join(f' *"?(?:{shape}) *{GAP}' for shape in leading))
        records, strays = [], []
        for line in odd.filter(is_short).iter_rows(named=True):
            follows = self._open and line["place"] == self._open[-1]["place"] + 1
            if not follows or len(self._open) >= MAX_RECORD_LINES:
                self.close()
            if not self._open and not opening.match(line["text"][:2000].replace(self._separator, GAP)):
                strays.append(line)
                continue
            self._open.append(line)
            text = "\n".join(part["text"] for part in self._open)
            if text.count(self._separator) >= self._width - 1:
                records.append(self._open[0] | {"text": text})
                self._open = []
        self._log.reject_all(pl.DataFrame(strays, odd.schema), wrong_width(self._separator, self._width))
        return pl.concat([odd.filter(~is_short), pl.DataFrame(records, odd.schema)])

    def _fit_to_shapes(self, records: pl.DataFrame) -> pl.DataFrame:
        """The records whose surplus separators can all lie in the columns that may hold them."""
        fitting = "^" + GAP.join(f" *({shape}) *" for shape in self._shapes) + "$"
        gapped = pl.col("gapped")
        # More times than there are columns for them: two rows have run together.
        glued = gapped.str.count_matches(rf"{GAP}\d{{4}}-\d\d-\d\dT") > self._shapes.count(TIME)
        is_wide = gapped.str.count_matches(GAP, literal=True) >= self._width
        records = self._log.keep(
            records.with_columns(gapped=TEXT.str.replace_many([self._separator], [GAP])),
            gapped.str.contains(fitting) & ~glued,
            pl.when(is_wide)
            .then(wrong_width(self._separator, self._width))
            .otherwise(pl.lit("its values do not fit their columns")),
        )
        cells = gapped.str.extract_groups(fitting).struct.rename_fields([*map(str, range(self._width))])
        restored = pl.col(self._places.values()).str.replace_many([GAP], [self._layout.separator or " "])
        return records.with_columns(cells.struct.unnest()).with_columns(restored)


def _delimit(texts: pl.Series, layout: _Layout, encoding: str | None) -> pl.Series:
    """Lines in fixed columns or between blanks, with `GAP` between their cells."""
    frame = texts.to_frame("text")
    squeezed = (
        TEXT.str.strip_chars()
        .str.replace_all(r"(?i)\b(none) assigned\b|\b(cancelled) by \d+", "${1}${2}")
        .str.replace_all(r"(\d{4}-\d\d-\d\d) (\d\d:)", "${1}T${2}")
        .str.replace_all(r"\s+", GAP)
    )
    if not layout.spans:
        return frame.select(squeezed).to_series()
    *inner, (last, _) = layout.spans
    cells = [*(TEXT.str.slice(start, end - start) for start, end in inner), TEXT.str.slice(last)]
    if inner and inner[0][1] == layout.spans[1][0]:
        placed = zip(cells, layout.spans, strict=True)
        # A value that fills its column runs into the next, with nothing to say that it was cut.
        full = (cell.str.strip_chars_end().str.len_chars() == end - start for cell, (start, end) in placed)
        marked = (
            pl.when(cut).then(cell + "+").otherwise(cell) for cell, cut in zip(cells, full, strict=True)
        )
        return frame.select(pl.concat_str(marked, separator=GAP)).to_series()
    aligned = pl.all_horizontal(TEXT.str.slice(end, 1).is_in(["", " "]) for _, end in layout.spans)
    is_ascii = TEXT.str.len_bytes() == TEXT.str.len_chars()
    cut = frame.select(pl.when(aligned & is_ascii).then(pl.concat_str(cells, separator=GAP))).to_series()
    if len(wide := frame.select(~is_ascii).to_series().arg_true()):
        by_bytes = [_cut_bytes(text, layout.spans, encoding or "utf-8") for text in texts.gather(wide)]
        cut = cut.scatter(wide, pl.Series(by_bytes, dtype=pl.String))
    return cut.fill_null(frame.select(squeezed).to_series()) if cut.has_nulls() else cut


def _cut_bytes(text: str, spans: list[tuple[int, int]], encoding: str) -> str | None:
    """Slurm pads by bytes, and may cut a character after its first or second."""
    for written, stump in product((text, normalize("NFD", text)), ("\0", "\0\0")):
        data = written.replace("\ufffd", stump).encode(encoding, "replace")
        if not any(data[end : end + 1].strip() for _, end in spans):
            cells = (data[start:end].replace(b"\0", b"") for start, end in spans)
            return normalize("NFC", GAP.join(cell.decode(encoding, "ignore") for cell in cells))
    return None
