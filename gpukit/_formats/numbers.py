"""Numbers as tools and spreadsheets write them, and the many spellings of "missing"."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

# Any bracketed text, since drivers keep inventing new ones.
_MISSING = (
    r"(?i)^(?:|-+|\?+|\[.*\]|<<<.*>>>|#?n/?a|nan|\(?null\)?|none"
    r"|unknown|undefined|err!|(?:not |un)supported)$"
)
ROUNDED = r"^\s*\d(?:[.,]\d{1,6})?[eE]\+?\d\d?\s*$"  # a long number as a spreadsheet saves it: 1.23457E+11
_QUANTITY = re.compile(r"([-+]?(?:\d[\d., ']*|[.,]\d+))([eE][-+]?\d+)?\s*(?:[%°A-Za-z][%°A-Za-z/ ]*)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '])\d{3}(?:\1\d{3})*")
_UNIT = re.compile(r"\d ?°?([A-Za-z]+|%)(?:/s)?\s*$")
_PLAIN = re.compile(r"( *)-?[\d.]+( ?[%A-Za-z]* *)")


def is_missing(text: pl.Expr) -> pl.Expr:
    return text.is_null() | text.str.strip_chars().str.contains(_MISSING)


def text_or_null(text: pl.Expr) -> pl.Expr:
    return pl.when(~is_missing(text)).then(text.str.strip_chars())


def distinct(cells: pl.Series) -> pl.Series:
    """Over twice as quick as `unique` where few texts differ."""
    return cells[cells.hash().arg_unique()]


def factorized(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct cells, NULL among them, and each cell's place in those. A million jobs share a few."""
    firsts = (hashes := cells.hash()).arg_unique()
    places = pl.int_range(len(firsts), eager=True)
    return cells[firsts], hashes.replace_strict(hashes[firsts], places, return_dtype=pl.Int64)


def each_distinct(cells: pl.Series, parse: Callable[[str], Any], dtype: Any) -> pl.Series:
    """Parse each distinct text once."""
    texts, places = factorized(cells)
    return pl.Series(cells.name, [None if text is None else parse(text) for text in texts], dtype)[places]


def converted(cells: pl.Series, conversion: pl.Expr) -> pl.Series:
    """`conversion` of each cell, worked out once where all are the same, as a model or a size usually is."""
    if len(cells) > 1000 and cells.head(64).n_unique() == 1 and cells.eq_missing(cells.head(1)).all():
        return converted(cells.head(1), conversion).new_from_index(0, len(cells))
    return cells.to_frame().select(conversion).to_series()


def number(text: str | None, decimal_comma: bool = False) -> float | None:
    """One cell, with any unit after it dropped; None if it is no number.

    `decimal_comma` settles 1,234 and 1.234, which are otherwise 1234 and 1.234.
    """
    found = _QUANTITY.fullmatch(unicodedata.normalize("NFKC", text or "").strip()[:400])
    if not found:
        return None
    digits, exponent = found[1].strip(), found[2] or ""
    grouped = _GROUPED.fullmatch(digits)
    point = "," if decimal_comma else "."
    if grouped and (grouped[1] != point or digits.count(point) > 1):
        whole, fraction = digits, ""
    else:
        whole, fraction = re.fullmatch(r"(.*?)(?:[.,](\d*))?", digits).groups("")  # type: ignore[union-attr]
    if _GROUPED.fullmatch(whole):
        whole = re.sub(r"[., ']", "", whole)
    try:
        value = float(f"{whole or 0}.{fraction}{exponent}")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def parse_numbers(
    cells: pl.Series, decimal_comma: bool, units: Mapping[str, float], bare: float
) -> tuple[pl.Series, pl.Series]:
    """A column as floats, and those of its cells that are neither numbers nor marked as missing."""
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64, strict=False).fill_nan(None) * bare, cells.clear().cast(pl.String)

    def factor(cell: str) -> float | None:
        unit = _UNIT.search(unicodedata.normalize("NFKC", cell)) if units else None
        return units.get(unit[1].lower()) if unit else bare

    values = _parse_like_the_first(cells, factor)
    if not decimal_comma and values.null_count() == cells.null_count() and math.isfinite(values.sum()):
        return values, cells.clear()
    doubtful = ~values.is_finite().fill_null(False) & cells.is_not_null()
    if decimal_comma:
        doubtful |= cells.str.contains(".", literal=True).fill_null(False)
    odd = cells.filter(doubtful)
    spellings = odd.unique()
    decimal_comma = decimal_comma or spellings.str.contains(r"\d,(\d{1,2}|\d{4,})(\D|$)").any()
    parsed = pl.Series([number(cell, decimal_comma) for cell in spellings], dtype=pl.Float64)
    parsed *= pl.Series([factor(cell) for cell in spellings], dtype=pl.Float64)
    mended = odd.replace_strict(spellings, parsed, return_dtype=pl.Float64)
    unread = spellings.filter(parsed.is_null() & ~spellings.str.strip_chars().str.contains(_MISSING))
    return values.scatter(doubtful.arg_true(), mended), odd.filter(odd.is_in(unread.implode()))


def _parse_like_the_first(cells: pl.Series, factor: Callable[[str], float | None]) -> pl.Series:
    """The quick way: nearly all cells have the same unit after their number. The others are left NULL."""
    plain = next(filter(None, (_PLAIN.fullmatch(cell or "") for cell in cells.head(20))), None)
    cell, (indent, unit) = pl.first(), plain.groups() if plain else ("", "")
    if factor(f"0{unit}") != factor("0"):
        cell = pl.when(cell.str.ends_with(unit)).then(cell)
    if indent:  # one space is quicker to take off than any number
        is_padded = indent != " " or cells.head(1000).str.starts_with("  ").any()
        cell = cell.str.strip_chars_start(" ") if is_padded else cell.str.strip_prefix(" ")
    if unit:
        cell = cell.str.strip_suffix(unit)
    values, scale = converted(cells, cell.cast(pl.Float64, strict=False)), factor(f"0{unit}")
    return values if scale == 1 else values * pl.Series([scale], dtype=pl.Float64)
