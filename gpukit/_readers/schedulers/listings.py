"""A file of listings taken one after another, each below a header or a line from `date`."""

import polars as pl

from gpukit._readers.log import Log
from gpukit._readers.stamps import DATE_LINE

_ENDS_AS_A_TIME = r"(?i)\d:\d\d(?:[.,]\d+)? ?(?:[ap]m)? ?(?:[a-z]{1,5}|[+-]\d\d:?\d\d)?(?: \d{4})?$"
_PADDING = ' \t",;|'


def written_lines(chunk: pl.DataFrame) -> pl.DataFrame:
    """Without the lines that are blank, ruled, a code fence, or a spreadsheet's empty row."""
    return chunk.filter(pl.col("text").str.strip_chars_start(_PADDING + "-`") != "")


class Listings:
    """Tells which listing each line belongs to. A listing is known by the number of its first line."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._stamps: dict[int, str | None] = {}
        self._awaits_header = False

    def label(self, lines: pl.DataFrame, is_header: pl.Expr) -> pl.DataFrame:
        """The lines that are neither dates nor headers, with their `listing`."""
        lines = lines.with_columns(is_header=is_header, stamp=_stamp())
        is_marker = pl.col("is_header") | pl.col("stamp").is_not_null()
        first = next(reversed(self._stamps), 0)
        starts = []
        for number, stamp in lines.filter(is_marker).select("line", "stamp").iter_rows():
            if stamp or not self._awaits_header:
                self._stamps[number] = stamp
                starts.append(number)
            self._awaits_header = stamp is not None
        opened = pl.when(pl.col("line").is_in(starts)).then("line")
        labelled = lines.select("line", "text", "is_header", "stamp", listing=opened.forward_fill())
        return labelled.filter(~is_marker).select("line", "text", pl.col("listing").fill_null(first))

    def times(self) -> pl.DataFrame:
        """Every `listing` so far, empty ones too, and its `ts`."""
        stamps = pl.Series("ts", list(self._stamps.values()), pl.String)
        listings = pl.Series(list(self._stamps), dtype=pl.Int64)
        return pl.DataFrame({"listing": listings, "ts": self._log.times(stamps)})


def _stamp() -> pl.Expr:
    text = pl.col("text")
    short = pl.when(text.str.len_bytes() < 100).then(text).str.strip_chars(_PADDING + "#")
    is_date = short.str.contains(DATE_LINE) & short.str.contains(_ENDS_AS_A_TIME)
    alone = (short.str.len_bytes() < 40) & ~short.str.contains(r"[|;\t]")
    return pl.when((is_date & alone) | short.str.contains(r"^1\d{9}$")).then(short)
