"""The one reader of tables: lines of text to cells that are found by the names in their header.

A format finds its headers, or has `sections` do it, and calls `cut`.
"""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from unicodedata import normalize

import polars as pl

from gpukit._errors import UnreadableError, suggest
from gpukit._formats import Log
from gpukit._formats.blocks import TEXT, Block, count_byte

SEPARATORS = ",;\t|"
ALIGNED = " "  # the separator of columns that blanks line up, once each run of blanks is a single one
_MAX_CELL_LINES = 50
_THOUSANDS = re.compile(r"[1-9]\d?\d?\.\d{3}")


@dataclass(frozen=True)
class Cells:
    """Rows whose cells are found by the header's names, never by position."""

    log: Log
    rows: pl.DataFrame  # `line`, and columns "0", "1", ... in the order of `names`
    names: list[str]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    def text(self, *names: str) -> pl.Series:
        """The first of these columns that the header has, trimmed. NULL where empty or absent."""
        return self.as_written(*names).str.strip_chars().replace("", None)

    def number(self, *names: str) -> pl.Series:
        return self.log.numbers(self.as_written(*names))

    def as_written(self, *names: str) -> pl.Series:
        if (name := self.first_of(*names)) is None:
            return pl.repeat(None, len(self.rows), dtype=pl.String, eager=True)
        return self.rows[str(self.names.index(name))].alias(name)


def simplify(heading: str) -> str:
    """A heading without its unit, letter case or punctuation: `Memory Used [MiB]` is `memoryused`."""
    return re.sub(r"[\W_]+", "", re.sub(r"\[.*?\]|\(.*?\)", "", normalize("NFKC", heading[:200]))).lower()


def some_of(headings: Sequence[str]) -> str:
    """For a message, however wide the table is."""
    more = f" and {len(headings) - 30:,} more" if len(headings) > 30 else ""
    return ", ".join(heading[:120] for heading in headings[:30] if heading) + more


def find_heading(name: str, names: Sequence[str]) -> int | None:
    spellings: tuple[Callable[[str], str], ...] = (str, lambda text: text.strip().lower(), simplify)
    for spell in spellings:
        if spell(name) and spell(name) in (spelled := [spell(other) for other in names]):
            return spelled.index(spell(name))
    return None


def mapped_places(log: Log, format: str, columns: Collection[str], names: Sequence[str]) -> dict[str, int]:
    """Where `--map` puts our `columns` in a header; -1 for one that is left out, as by `--map queue=`."""
    places = {}
    for ours, theirs in (log.options.map or {}).items():
        if ours not in columns:
            swapped = f"Write ours first: --map {theirs}={ours}" if theirs in columns else None
            raise UnreadableError(f"a {format} has no column {ours!r}. {swapped or suggest(ours, columns)}")
        if (place := find_heading(theirs, names) if theirs else -1) is None:
            raise UnreadableError(f"the file has no column {theirs!r}. {suggest(theirs, names)}")
        places[ours] = place
    return places


def separator_of(text: str, separators: str = SEPARATORS) -> str:
    return max(separators, key=text.count)


def uses_decimal_comma(log: Log, separator: str) -> bool:
    """Whether the cells near the top can only be read with a decimal comma, and points between thousands."""
    if separator == "," and '"' not in log.head_text:
        return False
    rows = [cells_of(text, separator) for text in log.head[:200]]
    if any(re.fullmatch(r"-?[\d. ]+,(\d{1,2}|\d{4,}) ?[%A-Za-z]*", cell) for cell in chain(*rows)):
        return True
    pointed = {(at, cell) for row in rows for at, cell in enumerate(row) if re.fullmatch(r"\d+\.\d+", cell)}
    if separator != ";" or not pointed or not all(_THOUSANDS.fullmatch(cell) for _, cell in pointed):
        return False
    # A program that writes three decimals does so for 283 too.
    whole = {at for row in rows for at, cell in enumerate(row) if cell.isdecimal()}
    if not (grouped := any(at in whole for at, _ in pointed)):
        log.warn(f"{min(pointed)[1]} was read as a decimal. If its point groups thousands, save it without")
    return grouped


def opening_header(log: Log, pattern: str, separator: str = ALIGNED) -> str | None:
    """The header for rows above the first one, as in a rotated log: `--fields`, else that first one."""
    if names := log.options.field_names:
        return separator.join(names)
    head = pl.Series(log.head[:500], dtype=pl.String)
    if separator == ALIGNED:
        head = head.str.replace_all(r"[\s,;]+", " ").str.strip_chars()
    return next(iter(head.filter(head.str.contains(pattern))), None)


def sections(
    log: Log, lines: pl.DataFrame, is_header: pl.Expr, default: str | None = None
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each distinct header with the lines under it, wherever in the chunk they lie."""
    lines = lines.with_columns(is_header=is_header)
    headers = log.carried("header", lines.select(pl.when("is_header").then(TEXT)).to_series(), default)
    rows = lines.with_columns(headers).filter(~pl.col("is_header"))
    reason = "has no header above it; --fields names the columns of a log that has none"
    rows = log.keep(rows, pl.col("header").is_not_null(), reason)
    for (header,), section in rows.group_by("header", maintain_order=True):
        yield header, section


def cut(
    log: Log,
    lines: Block | pl.DataFrame,
    names: list[str],
    separator: str = ALIGNED,
    *,
    free_text: Sequence[str] = (),
) -> Cells:
    """The lines as cells. Those of another width are rejected, unless `free_text` takes the surplus."""
    width = len(names)
    rows, others = split(lines, separator, width)
    if (closed := others["text"].str.ends_with(separator)).any():  # a separator after each cell
        more, _ = split(others.filter(closed).with_columns(TEXT.str.head(-1)), separator, width)
        rows = pl.concat([rows, more.select(rows.columns)]).sort("line")
        others = others.join(more, "line", "anti")
    place = next((place for place, name in enumerate(names) if name in free_text), None)
    if place is not None and len(others):
        mark = re.escape(separator)
        parts = ["(.*)" if at == place else f"([^{mark}]*)" for at in range(width)]
        groups = TEXT.str.extract_groups(f"^{mark.join(parts)}$").struct.rename_fields(_places(width))
        wide = others.with_columns(groups.struct.unnest())
        others = others.filter(wide["0"].is_null())
        rows = pl.concat([rows, wide.drop_nulls("0").select(rows.columns)]).sort("line")
    log.reject_all(others, wrong_width(separator, width))
    return Cells(log, rows, names)


def wrong_width(separator: str, width: int) -> pl.Expr:
    """The reason for rejecting a `text` that does not have `width` cells."""
    found = TEXT.str.count_matches(separator, literal=True) + 1
    return pl.format(
        "has {} fields where {} were expected; it may be cut short or joined", found, pl.lit(width)
    )


def split(
    lines: Block | pl.DataFrame,
    separator: str,
    width: int,
    *,
    quotes: bool = True,
    numbers: Sequence[int] = (),
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The lines that have `width` cells, with text columns "0", "1", ... added; and the other lines.

    Cells keep their spaces. A `Block` is quicker than a frame: its rows have no `text`, its empty cells are
    NULL, and its blank lines are dropped. If it is clean, the columns at the places `numbers` are floats.
    """
    if isinstance(lines, Block):
        if (rows := _split_regular(lines, separator, width, numbers)) is not None:
            return rows, pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})
        written = lines.frame().filter(TEXT.str.strip_chars_start(f' \t"{separator}') != "")
        rows, others = split(written, separator, width, quotes=quotes)
        return rows.select("line", pl.col(_places(width)).replace("", None)), others
    if quotes and separator != ALIGNED and lines["text"].str.contains('"', literal=True).any():
        return _split_quoted(lines, separator, width)
    cells = lines.select(TEXT.str.split(separator))
    fits = cells["text"].list.len() == width
    columns = cells.filter(fits).select(TEXT.list.get(place).alias(str(place)) for place in range(width))
    return lines.filter(fits).hstack(columns), lines.filter(~fits)


def _split_regular(block: Block, separator: str, width: int, numbers: Sequence[int]) -> pl.DataFrame | None:
    """The quick way, for a block in which every line has `width` cells and no quotes."""
    expected = len(block.numbers) * (width - 1)
    if not expected or b'"' in block.data or count_byte(block.data, separator.encode()) != expected:
        return None
    try:
        # With the total right, a short line implies a long one, which Polars refuses.
        rows = pl.read_csv(
            block.data,
            has_header=False,
            separator=separator,
            quote_char=None,
            schema={str(at): pl.Float64 if at in numbers else pl.String for at in range(width)},
            truncate_ragged_lines=False,
        ).insert_column(0, block.numbers.alias("line"))
    except (pl.exceptions.PolarsError, OSError):  # OSError: text that starts like a zlib stream
        return _split_regular(block, separator, width, ()) if numbers else None
    return rows.filter(pl.any_horizontal(pl.exclude("line").is_not_null())) if rows["0"].has_nulls() else rows


def _split_quoted(lines: pl.DataFrame, separator: str, width: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    starts, texts = zip(*joined_records(lines["text"].to_list()), strict=True)
    records = lines[list(starts)].with_columns(text=pl.Series(texts))
    cells = [[cell or None for cell in cells_of(text, separator)] for text in texts]
    fits = pl.Series([len(row) == width for row in cells])
    schema = dict.fromkeys(_places(width), pl.String)
    fitting = pl.DataFrame([row for row in cells if len(row) == width], schema, orient="row")
    return records.filter(fits).hstack(fitting), records.filter(~fits)


def joined_records(texts: list[str]) -> Iterator[tuple[int, str]]:
    """Each record with the place of its first line. A quoted cell may span lines, but not a stray quote."""
    start = 0
    while start < len(texts):
        end = start
        if texts[start].count('"') % 2 and re.search(rf'(^|[{SEPARATORS}]) *"', texts[start]):
            following = range(start + 1, min(start + _MAX_CELL_LINES, len(texts)))
            end = next((place for place in following if texts[place].count('"') % 2), start)
        yield start, "\n".join(texts[start : end + 1])
        start = end + 1


def cells_of(text: str, separator: str) -> list[str]:
    """One line's cells, without their quotes and spaces."""
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        cells = text.split(separator)
    return [cell.strip() for cell in cells]


def _places(width: int) -> list[str]:
    return [str(place) for place in range(width)]
