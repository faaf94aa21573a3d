"""A figure's table. DataTables draws it, and the rows are found here, so that a table may be of any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from gpukit._measures.ordering import sort_key

MOST_REPORT_ROWS = 1000  # a report holds one page of a longer table
_PLACE = "__place"


@dataclass(frozen=True)
class Table:
    """Rows to read, a page at a time. A column's name decides its heading and its format, unless `raw`."""

    frame: pl.DataFrame
    title: str = ""
    limit: int = 12  # rows on a page
    hide: Sequence[str] = ()  # columns that only `opens` needs
    opens: Callable[[dict[str, Any]], Any] | None = None  # gives the `Figure` or `Open` for a chosen row
    raw: bool = False
    key: str = ""  # by which the browser asks for it
    # What the reader has chosen.
    order: Sequence[tuple[str, str]] = ()  # columns, each with "asc" or "desc"
    search: str = ""
    page: int = 0

    @cached_property
    def _found(self) -> pl.DataFrame:
        rows = self.frame.with_row_index(_PLACE)
        visible = ~cs.by_name(_PLACE, *self.hide, require_all=False)
        texts = visible - cs.nested() - cs.binary() - cs.duration() - cs.object()
        parts = [pl.lit(""), texts.cast(pl.String), (visible & cs.list(cs.string())).list.join(" ")]
        parts.append((visible & (cs.date() | cs.datetime())).dt.strftime("%-d %b"))  # as it is shown
        line = pl.concat_str(parts, separator=" ", ignore_nulls=True).str.to_lowercase()
        for word in self.search.lower().split():
            rows = rows.filter(line.str.contains(word, literal=True))
        if order := {name: way == "desc" for name, way in self.order if name in rows.columns}:
            keys = [sort_key(rows[name]) for name in order]
            rows = rows.sort(keys, descending=[*order.values()], nulls_last=True, maintain_order=True)
        return rows

    @property
    def rows(self) -> pl.DataFrame:
        """All that the search finds, in order."""
        return self._found.drop(_PLACE)

    @property
    def start(self) -> int:
        return min(self.page, max(len(self._found) - 1, 0) // max(self.limit, 1)) * self.limit

    def shown(self, whole: bool) -> tuple[pl.DataFrame, pl.Series]:
        """The visible columns of the page, or of every page, and where each row lies in `frame`."""
        rows = self._found if whole else self._found.slice(self.start, self.limit)
        shown = rows.drop(_PLACE, *self.hide, strict=False)
        days = (each for each in shown.select(cs.datetime()) if (each == each.dt.truncate("1d")).all())
        return shown.with_columns(each.dt.date() for each in days), rows[_PLACE]


@cache
def datatables_javascript() -> str:
    """One script of about 600 kB, which sets `$`."""
    from itables.options import dt_bundle

    return Path(dt_bundle).read_text(encoding="utf-8")
